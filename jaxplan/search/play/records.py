"""Game records: moves with a `result` column, and the table that has one row per game."""

import numpy as np
from jaxtyping import Float, Int
lazy import pandas as pd

from jaxplan import board as boards
from jaxplan.core.errors import InputError
from jaxplan.core.trials import Trials, check_trials

RESULT_COLUMN = "result"
RESULT_ADVICE = "It must be 1 if Black won, -1 if White won and 0 for a draw."


def compute_results(
    board: Int[np.ndarray, "moves 36"], move: Int[np.ndarray, " moves"]
) -> Float[np.ndarray, " moves"]:
    """Returns the result for Black of the game that each move ends, or NaN if it continues."""
    piece_count = np.count_nonzero(board, axis=1)
    is_movers_piece = (board == 1) | (np.arange(boards.SQUARES) == move[:, None])
    mover_sign = np.where(piece_count % 2, -1, 1)
    fills_board = piece_count == boards.SQUARES - 1
    return np.select([boards.has_four(is_movers_piece), fills_board], [mover_sign, 0], np.nan)


def _get_game_values(table: pd.DataFrame, column: str, game_labels: pd.Series) -> pd.Series:
    """Returns each game's value of `column`, or raises `InputError` if a game has several."""
    groups = table.groupby("game_index")[column]
    is_ambiguous = groups.nunique() > 1
    if is_ambiguous.any():
        game_index = is_ambiguous.idxmax()
        values = groups.get_group(game_index).dropna().unique().tolist()
        raise InputError(
            f"Game {game_labels[game_index]} has several values of {column}: {values}."
        )
    return groups.first().reindex(game_labels.index)


def _merge_recorded_results(
    table: pd.DataFrame, board_results: pd.Series, game_labels: pd.Series
) -> pd.Series:
    """Returns each game's result from its final board, or else from the `result` column."""
    recorded = _get_game_values(table, RESULT_COLUMN, game_labels)
    is_invalid = recorded.notna() & ~recorded.isin((-1, 0, 1))
    contradicts_board = recorded.notna() & board_results.notna() & (recorded != board_results)
    if (is_invalid | contradicts_board).any():
        game_index = (is_invalid | contradicts_board).idxmax()
        board_clause = ""
        if contradicts_board[game_index]:
            board_clause = f", and its final board gives {board_results[game_index]:g}"
        raise InputError(
            f"Game {game_labels[game_index]} has the result {recorded[game_index]}{board_clause}. "
            f"{RESULT_ADVICE}"
        )
    return board_results.fillna(recorded.astype(float))


def tabulate_games(moves: Trials) -> pd.DataFrame:
    """Returns a table with one row per game.

    Args:
        moves: The moves of both players, as from `play_games` or `read_moves`. A `result` column,
            if there is one, decides the games that end on an unfinished board, as by a timeout.

    Returns:
        The label of the `game`, the participants who played `black` and `white`, the `result` for
        Black (1, 0 or -1), whether the board `is_finished`, and the `move_count`. A player who has
        no recorded move is missing, and so is the result of a game that nothing decides.

    Raises:
        InputError: If two participants have one colour in a game, or a `result` is invalid or
            contradicts the final board.
    """
    check_trials(moves)
    boards.check_positions(moves.observation)
    board = np.asarray(moves.observation.board)
    is_white = np.count_nonzero(board, axis=1) % 2 == 1
    participant = pd.Series(moves.column("participant"), dtype=object)
    table = pd.DataFrame(
        {
            "game_index": moves.game,
            "game": moves.column("game"),
            "black": participant.mask(is_white),
            "white": participant.where(is_white),
            "board_result": compute_results(board, moves.action),
        }
    )
    groups = table.groupby("game_index")
    game_labels = groups["game"].first()
    results = board_results = groups["board_result"].last()
    if RESULT_COLUMN in moves.columns:
        table[RESULT_COLUMN] = moves.column(RESULT_COLUMN)
        results = _merge_recorded_results(table, board_results, game_labels)
    games = {
        "game": game_labels,
        "black": _get_game_values(table, "black", game_labels),
        "white": _get_game_values(table, "white", game_labels),
        RESULT_COLUMN: results,
        "is_finished": board_results.notna(),
        "move_count": groups.size(),
    }
    return pd.DataFrame(games).reset_index(drop=True)
