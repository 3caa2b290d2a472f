"""Parsing one table of moves, in any layout, into a common set of columns."""

import warnings
from typing import NamedTuple

import numpy as np
import pandas as pd
lazy from jaxtyping import Bool, Int

from jaxplan.board.geometry import SQUARES
from jaxplan.core.errors import InputError
from jaxplan.io.format_detection import reject_choice_tables
from jaxplan.io.moves.games import BitboardMoves, replay_records
from jaxplan.io.moves.move_layouts import (
    DASH_PATTERN,
    IS_WHITE_BY_COLOR,
    MOVE_COLUMNS,
    PREVIOUS_MOVE_COLUMNS,
    RECORD_PATTERN,
    MoveLayout,
    MoveSchema,
    find_table,
    infer_schema,
)
from jaxplan.io.tables import sources, values
from jaxplan.io.tables.cells import CellTable, read_cells
from jaxplan.io.tables.sources import Origin, Source
from jaxplan.io.tables.values import check_cells, convert_to_text, factorize_cells, parse_integers

_RECORDS_PER_CHUNK = 2**15
_FOLD_LIMIT = 2**31
_BYTES_PER_BITBOARD = 8
# The columns that hold the fields of `BitboardMoves`, in the same order.
_BITBOARD_COLUMNS = ("black", "white", "move", "color")


class MoveFile(NamedTuple):
    """The parsed moves of one file.

    Attributes:
        table: One row per move, indexed by line. `black`, `white` and `move` are bitboards, and
            `color` is true if White made the move.
        origin: The source of the table, for error messages.
        layout: The layout of the file.
    """

    table: pd.DataFrame
    origin: Origin
    layout: MoveLayout


def get_bitboard_moves(table: pd.DataFrame) -> BitboardMoves:
    """Returns the boards and moves of a `MoveFile`'s table."""
    return BitboardMoves(*(table[name].to_numpy() for name in _BITBOARD_COLUMNS))


def _parse_binary_strings(origin: Origin, column: pd.Series) -> pd.Series:
    """Parses bitboards that are written in binary, with one digit per square and square 0 last."""
    text = convert_to_text(column)
    if origin.is_typed and pd.api.types.infer_dtype(column) == "integer":
        text = text.str.zfill(SQUARES)  # pandas parsed them as integers, dropping leading zeros.
    advice = (
        f"It must be {SQUARES} characters of 0 and 1. If a spreadsheet or pandas parsed it as a "
        "number, digits are lost: go back to the original file, and read it as text."
    )
    check_cells(origin, text, text.str.fullmatch(f"[01]{{{SQUARES}}}"), advice)
    # The lowest bit of the ASCII codes for "0" and "1" is the value of the digit.
    bits = values.get_text_bytes(text).reshape(-1, SQUARES) & 1
    packed = np.packbits(bits, axis=1)
    padded = np.pad(packed, ((0, 0), (0, _BYTES_PER_BITBOARD - packed.shape[1])))
    # As a big-endian integer, a row has the board in its highest bits, above the padding.
    padding_bit_count = 8 * _BYTES_PER_BITBOARD - SQUARES
    bitboards = padded.view(">u8")[:, 0] >> padding_bit_count
    return pd.Series(bitboards.astype(np.int64), column.index)


def _parse_bitboards(origin: Origin, column: pd.Series) -> pd.Series:
    """Parses bitboards that are written as decimal integers."""
    if column.dtype == "str":
        advice = (
            f"For boards of {SQUARES} characters, name the columns black_pieces and white_pieces."
        )
        check_cells(origin, column, column.str.len() != SQUARES, advice)
    return parse_integers(origin, column)


def _parse_colors(origin: Origin, column: pd.Series) -> pd.Series:
    """Parses a column of colors as booleans that are true for White."""
    codes, cells = factorize_cells(column)
    # The codes 0 and 1 may be written as floats, such as `1.0` or `1.000e+00`.
    colors = cells.str.lower().str.replace(r"[.,]0+(e\+?0+)?$", "", regex=True)
    is_white = colors.map(IS_WHITE_BY_COLOR)
    check_cells(origin, cells, is_white.notna(), "It must be Black, White, 0 or 1.")
    return pd.Series(is_white.to_numpy(bool)[codes], column.index)


def _parse_move_columns(chunk: CellTable, schema: MoveSchema) -> pd.DataFrame:
    """Renames the columns of `chunk` as in `schema`, and parses those in `MOVE_COLUMNS`."""
    cells = chunk.cells.set_axis(schema.column_names, axis=1)
    # Error messages refer to a column by its name in the file, if it has one.
    file_names = chunk.cells.columns if chunk.layout.has_header else schema.column_names
    display_names = dict(zip(schema.column_names, file_names, strict=True))
    parse_board = _parse_binary_strings if schema.layout == "osf" else _parse_bitboards
    parsers = {
        "black": parse_board,
        "white": parse_board,
        "color": _parse_colors,
        "move": parse_integers,
    }
    parsed_columns = {
        name: parse(chunk.origin, cells[name].rename(display_names[name]))
        for name, parse in parsers.items()
        if name in cells
    }
    return cells.assign(**parsed_columns)


def _check_move_encoding(origin: Origin, move: pd.Series, expects_squares: bool) -> None:
    """Raises `InputError` if most moves are bitboards where squares are expected, or vice versa.

    Otherwise `drop_invalid` would keep the moves 1, 2, 4 and so on, which are valid in both
    encodings, and misread them.
    """
    is_square = move < SQUARES
    is_bitboard = np.bitwise_count(move) == 1
    is_only_square = is_square & ~is_bitboard
    is_only_bitboard = is_bitboard & ~is_square
    if expects_squares and is_only_bitboard.sum() > is_only_square.sum():
        advice = (
            "The moves look like 2**square, but in this layout they must be from 0 to "
            f"{SQUARES - 1}. For 2**square, the header is black, white, color, move."
        )
        check_cells(origin, move, ~is_only_bitboard, advice)
    if not expects_squares and is_only_square.sum() > is_only_bitboard.sum():
        advice = (
            "The moves look like squares, but with a color column they must be 2**square. "
            "Convert them, or replace the color column with a game column."
        )
        check_cells(origin, move, ~is_only_square, advice)


def _parse_records(origin: Origin, column: pd.Series) -> pd.Series:
    """Validates game records, and returns them with a plain hyphen between squares."""
    records = convert_to_text(column)
    advice = f"It must be squares from 0 to {SQUARES - 1} separated by dashes, as in 13-22-4-14."
    check_cells(origin, records, records.str.fullmatch(RECORD_PATTERN), advice)
    records = records.str.replace(DASH_PATTERN, "-", regex=True)
    # This condition concerns the entire column, so the error cites its first line.
    has_several_moves = np.array([records.str.contains("-").any()])
    advice = "No game here has two moves. If another column contains the games, name it record."
    check_cells(origin, records, has_several_moves, advice)
    return records


def _replay_in_chunks(
    records: pd.Series, is_white: Bool[np.ndarray, " records"]
) -> tuple[Int[np.ndarray, " moves"], BitboardMoves]:
    """Applies `replay_records` to chunks of `records`, which bounds its temporary arrays."""
    index_chunks = []
    move_chunks = []
    for offset in range(0, len(records), _RECORDS_PER_CHUNK):
        rows = slice(offset, offset + _RECORDS_PER_CHUNK)
        chunk = records.iloc[rows]
        squares = np.fromstring("-".join(chunk.tolist()).replace("-", " "), int, sep=" ")
        lengths = chunk.str.count("-").to_numpy() + 1
        record_index, moves = replay_records(squares, lengths, is_white[rows])
        index_chunks.append(offset + record_index)
        move_chunks.append(moves)
    columns = map(np.concatenate, zip(*move_chunks, strict=True))
    return np.concatenate(index_chunks), BitboardMoves(*columns)


def _expand_records(origin: Origin, table: pd.DataFrame) -> pd.DataFrame:
    """Expands a `table` with one row per game record to one row per move of the participant."""
    records = _parse_records(origin, table["record"])
    is_white = table["color"].to_numpy()
    record_index, moves = _replay_in_chunks(records, is_white)
    lines_without_moves = table.index[np.bincount(record_index, minlength=len(table)) == 0]
    if len(lines_without_moves):
        if not len(record_index):
            raise InputError(f"{origin} has no moves: every game ends before the participant's.")
        warnings.warn(
            f"{origin.format_location(lines_without_moves[0])}: {len(lines_without_moves)} games "
            "end before the participant's first move.",
            stacklevel=2,
        )
    # Both players of a game have the same record. So the nth occurrence of a record for Black and
    # its nth occurrence for White get the same game id.
    records = records.astype("category")
    occurrence_index = records.groupby([records.cat.codes, is_white]).cumcount()
    game_id = records.cat.codes.astype(np.int64) * len(table) + occurrence_index
    table = table.assign(record=records, game=game_id)
    # Categorical columns are cheaper than text to repeat for every move.
    table = table.astype(dict.fromkeys(table.select_dtypes("str"), "category")).iloc[record_index]
    return table.assign(**dict(zip(_BITBOARD_COLUMNS, moves, strict=True)))


def _parse_metadata_column(origin: Origin, column: pd.Series, layout: MoveLayout) -> pd.Series:
    """Parses a column that is not in `MOVE_COLUMNS`, according to the role that its name gives."""
    match column.name:
        case "participant":
            return values.parse_participant_ids(origin, column)
        case "game":
            return values.parse_labels(origin, column)
        case "experiment" if layout == "osf":
            return values.parse_labels(origin, column, merge_variants=True)
        case "fold":
            return values.parse_optional_indices(origin, column, _FOLD_LIMIT)
        case name if name in PREVIOUS_MOVE_COLUMNS:
            return values.parse_optional_indices(origin, column, SQUARES)
        case "response_time":
            times = values.parse_floats(origin, column)
            check_cells(origin, column, ~np.isinf(times), "Leave it empty if there is no time.")
            return times
        case _:
            return values.infer_numeric_column(origin, column)


def _check_metadata(origin: Origin, table: pd.DataFrame, layout: MoveLayout) -> None:
    """Raises for an unknown format version, or for a participant name that was split in two."""
    if layout == "own" and sources.VERSION_KEY in table:
        version = table[sources.VERSION_KEY]
        is_supported = version == sources.FORMAT_VERSION
        check_cells(origin, version, is_supported, "Upgrade jaxplan to read it.")
    if layout == "lab" and origin.separator == " " and "row_id" in table:
        is_unique = ~table.duplicated(["participant", "row_id"])
        advice = "It occurs twice, so it may be part of a name. Put names with a space in quotes."
        check_cells(origin, table["row_id"], is_unique, advice)


def read_move_file(source: Source, reserved_names: tuple[str, ...]) -> MoveFile:
    """Parses the cells of one table of moves, without checking them against the rules of the game.

    Args:
        source: The file or DataFrame to read.
        reserved_names: Names that a column without a role cannot keep. They get the prefix `file_`.
    """
    schema: MoveSchema | None = None

    def parse_chunk(chunk: CellTable) -> pd.DataFrame:
        nonlocal schema
        if schema is None:
            schema = infer_schema(chunk, reserved_names)
        return _parse_move_columns(chunk, schema)

    table, origin, _ = read_cells(source, reject_choice_tables(find_table, "moves"), parse_chunk)
    if schema is None:
        raise InputError(f"{origin} has a header and no moves.")
    layout = schema.layout
    # These columns are not parsed in chunks, because one cell may disambiguate another.
    for name in table.columns.drop([*MOVE_COLUMNS, "record"], errors="ignore"):
        table[name] = _parse_metadata_column(origin, table[name], layout)
    _check_metadata(origin, table, layout)
    if layout == "games":
        return MoveFile(_expand_records(origin, table), origin, layout)

    has_squares = layout in ("own", "osf")
    _check_move_encoding(origin, table["move"], expects_squares=has_squares)
    if has_squares:
        moves = BitboardMoves.from_squares(
            table["black"].to_numpy(), table["white"].to_numpy(), table["move"].to_numpy()
        )
        table = table.assign(move=moves.move, color=table.get("color", moves.is_white))
    return MoveFile(table, origin, layout)
