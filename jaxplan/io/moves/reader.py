"""Building `Trials` of four-in-a-row moves from files or arrays."""

from collections.abc import Hashable
from os import PathLike
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike
lazy import pandas as pd
lazy from jaxtyping import Int, Integer

from jaxplan.board import Position, check_playable, from_bitboards
from jaxplan.board.geometry import SQUARES, UNKNOWN
from jaxplan.core.errors import InputError
from jaxplan.core.trials import NO_FOLD, Labels, Trials, factorize_labels, make_trials
lazy from jaxplan.io.moves import games
lazy from jaxplan.io.moves.move_layouts import MOVE_COLUMNS, PREVIOUS_MOVE_COLUMNS
lazy from jaxplan.io.moves.move_table import read_move_table
lazy from jaxplan.io.tables.cells import TableLayout, read_cells
lazy from jaxplan.io.tables.sources import convert_to_source
lazy from jaxplan.io.tables.values import check_cells, convert_to_text, parse_floats

_BOARDS_PER_CHUNK = 2**16


def _attach_positions(
    trials: Trials,
    position: Position,
    game: Integer[np.ndarray, " moves"],
    game_labels: tuple[Hashable, ...] | None,
) -> Trials:
    """Returns `trials` with `position` as the observation and the `game` codes as the blocks."""
    labels = Labels({name: values for name, values in trials.labels.items() if name != "block"})
    if game_labels:
        labels["block"] = game_labels
    return trials.replace(observation=position, block=game.astype(np.int32), labels=labels)


def make_moves(
    board: ArrayLike,
    move: ArrayLike | None = None,
    *,
    participant: ArrayLike | None = None,
    game: ArrayLike | None = None,
) -> Trials:
    """Validates positions and the moves made in them, and returns them as `Trials`.

    Args:
        board: The positions, as integers of shape `(moves, 36)` from the perspective of the player
            to move. See `board.from_bitboards`.
        move: The square that was played in each position. Without it, the trials can only be used
            for simulation.
        participant: The participant label of each move. By default there is one participant.
        game: The game label of each move, which is the same for both players. By default each
            position is a separate game.

    Raises:
        InputError: If a position is not playable, or a move is not on an empty square.
    """
    boards = np.atleast_2d(board)
    check_playable(boards)
    move_count = len(boards)
    previous = np.full((move_count, 2), UNKNOWN, np.int8)
    position = Position(boards.astype(np.int8), previous, np.zeros(move_count, int))
    action = np.full(move_count, -1) if move is None else move
    trials = make_trials(position, action, participant=participant, block=game)

    is_played_square = trials.action[:, None] == np.arange(SQUARES)
    is_illegal = trials.scored & ~((boards == 0) & is_played_square).any(axis=1)
    if is_illegal.any():
        raise InputError(f"Move {is_illegal.argmax()} is not on an empty square.")
    position = position._replace(participant=trials.participant)
    if game is None:
        return _attach_positions(trials, position, np.arange(move_count), None)
    game_codes, game_labels = factorize_labels(game)
    return _attach_positions(trials, position, game_codes, game_labels)


def read_moves(
    path: str | PathLike[str] | pd.DataFrame,
    *,
    drop_invalid: bool = False,
    numbered_files: Literal["folds", "participants"] | None = None,
) -> Trials:
    """Reads four-in-a-row moves in any supported layout.

    If the file does not label its games, they are inferred from the boards. Participant ids remain
    text. For a directory, the column `study` names each move's file, and if an id occurs in two
    files, every id becomes `file/id`.

    Args:
        path: A text file (optionally gzipped), a workbook, a Parquet file, a directory or a
            DataFrame.
        drop_invalid: Whether to drop impossible rows and duplicated games, with a warning that
            lists them. By default they raise an `InputError`.
        numbered_files: Whether a directory's `1.csv`, `2.csv` and so on are `"folds"` or
            `"participants"`. By default this is inferred from the moves, and an ambiguous case
            raises an `InputError`.

    Returns:
        One trial per move, in file order. The observation is a `Position`, and the action is the
        square.

    Raises:
        InputError: If the file cannot be read or a cell is malformed, even with `drop_invalid`.
    """
    table, game_labels, _ = read_move_table(convert_to_source(path), drop_invalid, numbered_files)
    black, white, _, move = (table.pop(name).to_numpy() for name in MOVE_COLUMNS)
    # Unpacking in chunks bounds the size of the temporary arrays.
    board = np.empty((len(table), SQUARES), np.int8)
    for offset in range(0, len(table), _BOARDS_PER_CHUNK):
        rows = slice(offset, offset + _BOARDS_PER_CHUNK)
        board[rows] = from_bitboards(black[rows], white[rows])
    previous_columns = [table.pop(name).to_numpy(np.int8) for name in PREVIOUS_MOVE_COLUMNS]
    previous = np.stack(previous_columns, axis=1)
    participant = table.pop("participant")
    game = table.pop("game").to_numpy()
    fold = table.pop("fold").fillna(NO_FOLD) if "fold" in table else None
    trials = make_trials(
        None, games.find_square(move), participant=participant, fold=fold, columns=dict(table)
    )
    position = Position(board, previous, trials.participant)
    return _attach_positions(trials, position, game, game_labels)


def _find_outcome_table(name: str, lines: list[str]) -> TableLayout:
    """Returns the layout of a file of outcomes, which starts at its first non-blank line."""
    for index, line in enumerate(lines):
        if line.strip():
            return TableLayout("\t", index, has_header="outcome" in line.lower())
    raise InputError(f"{name} is empty. It needs -1, 0 or 1 on each line.")


def read_outcomes(path: str | PathLike[str] | pd.DataFrame) -> Int[np.ndarray, " positions"]:
    """Reads the outcome of each position under perfect play.

    Args:
        path: A file or DataFrame with -1, 0 or 1 in each row, and optionally the header `outcome`.

    Raises:
        InputError: If there are no outcomes, or a row has any other value.
    """
    cells, origin, _ = read_cells(convert_to_source(path), _find_outcome_table)
    if cells.empty:
        raise InputError(f"{origin} has no outcomes. It needs -1, 0 or 1 on each line.")
    # Joining a row's cells makes any extra value an error, while a trailing separator is allowed.
    lines = cells.apply(convert_to_text).agg(" ".join, axis=1)
    column = lines.str.strip(",; ").rename("outcome")
    outcomes = parse_floats(origin, column)
    check_cells(origin, column, outcomes.isin((-1, 0, 1)), "It must be -1, 0 or 1.")
    return outcomes.to_numpy(int)
