"""Converting a table of moves from jaxplan's native layout to the other layouts."""

import numpy as np
import pandas as pd

from jaxplan.board.geometry import SQUARES
from jaxplan.core.errors import InputError
from jaxplan.io.moves import games
from jaxplan.io.moves.games import BitboardMoves
from jaxplan.io.moves.move_layouts import LAB_COLUMNS_BY_WIDTH, PREVIOUS_MOVE_COLUMNS, MoveLayout
from jaxplan.io.tables.values import convert_to_text

_ALL_LAB_COLUMNS = LAB_COLUMNS_BY_WIDTH[8]
# The header of the OSF table, in order. Its first column is an unnamed row index.
_OSF_COLUMN_NAMES = {
    "column_1": "",
    "black": "black_pieces",
    "white": "white_pieces",
    "move": "move",
    "color": "color",
    "response_time": "response_time",
    "participant": "participant",
    "fold": "cross-validation group",
    "experiment": "experiment",
}


def encode_native_moves(table: pd.DataFrame) -> BitboardMoves:
    """Returns the moves of a `table` in the native layout as bitboards."""
    columns = (table[name].to_numpy(np.int64) for name in ("black", "white", "move"))
    return BitboardMoves.from_squares(*columns)


def _reorder_columns(table: pd.DataFrame, leading_names: tuple[str, ...]) -> pd.DataFrame:
    """Moves the columns of `table` that are in `leading_names` to the front, in that order."""
    names = [name for name in leading_names if name in table]
    return table[[*names, *table.columns.drop(names)]]


def _convert_to_osf(table: pd.DataFrame) -> pd.DataFrame:
    """Returns `table` with binary strings as boards, and with the header of the OSF table."""
    format_binary = f"{{:0{SQUARES}b}}".format
    table = table.assign(
        black=table["black"].map(format_binary), white=table["white"].map(format_binary)
    )
    if "experiment" in table:
        # The reader turns ids that occur in two experiments into `experiment/id`. This undoes it.
        id_parts = table["participant"].str.partition("/")
        id_parts.columns = ["prefix", "separator", "id"]
        is_prefixed = id_parts["prefix"].equals(convert_to_text(table["experiment"]))
        if is_prefixed and (id_parts["id"] != "").all():
            table["participant"] = id_parts["id"]
    return _reorder_columns(table, tuple(_OSF_COLUMN_NAMES)).rename(columns=_OSF_COLUMN_NAMES)


def _build_records(moves: BitboardMoves, game: pd.Series) -> pd.Series:
    """Returns the record of each move's game, such as `13-22-4`, from both players' moves."""
    plies = pd.DataFrame(
        {"game": game, "ply": moves.count_pieces(), "square": games.find_square(moves.move)}
    )
    plies = plies.sort_values("ply", kind="stable")
    has_every_ply = (plies.groupby("game").cumcount() == plies["ply"]).all()
    game_codes, _ = game.factorize()
    if not (has_every_ply and games.has_consistent_games(moves, game_codes)):
        raise InputError(
            "The layout 'games' needs both players' moves from the start of each game, or moves "
            "that were read from game records. Use the layout 'own' for these moves."
        )
    return game.map(plies["square"].astype("str").groupby(plies["game"]).agg("-".join))


def _convert_to_records(table: pd.DataFrame, moves: BitboardMoves, game: pd.Series) -> pd.DataFrame:
    """Collapses `table` to one row per game and side, and raises if that would lose data."""
    if "record" not in table:
        table = table.assign(record=_build_records(moves, game))
    game_columns = table.drop(columns=["black", "white", "move"])
    is_duplicate = pd.concat([game, game_columns], axis=1).duplicated()
    records = game_columns[~is_duplicate].rename(columns={"color": "side"})
    ply_counts = records["record"].str.count("-") + 1
    # Black makes the extra move in a game with an odd number of plies.
    move_counts = (ply_counts + (records["side"] == "Black")) // 2
    if move_counts.sum() != len(table):
        raise InputError(
            "A record contains an entire game, with one value per column. Only moves that were "
            "read from game records, or that have no per-move column, fit the layout 'games'."
        )
    return _reorder_columns(records, ("record",))


def _convert_to_lab(table: pd.DataFrame) -> pd.DataFrame:
    """Returns the 6 to 8 columns of the lab's table, and raises if `table` has any other."""
    for name in table:
        if name not in _ALL_LAB_COLUMNS:
            raise InputError(
                f"The layout 'lab' cannot store the column '{name}'. Use the layout 'header'."
            )
    if "row_id" in table:
        return table.reindex(columns=_ALL_LAB_COLUMNS)
    return table.reindex(columns=LAB_COLUMNS_BY_WIDTH[7 if "fold" in table else 6])


def convert_layout(table: pd.DataFrame, layout: MoveLayout) -> pd.DataFrame:
    """Converts a native `table` to another `layout`, and raises if that cannot store its data."""
    moves = encode_native_moves(table)
    game = table["game"]
    table = table.drop(columns=["game", *PREVIOUS_MOVE_COLUMNS])
    table.insert(2, "color", np.where(moves.is_white, "White", "Black"))
    if layout == "osf":
        return _convert_to_osf(table)
    if layout == "games":
        return _convert_to_records(table, moves, game)
    table["move"] = moves.move
    if layout == "header":
        return _reorder_columns(table, _ALL_LAB_COLUMNS)
    return _convert_to_lab(table)
