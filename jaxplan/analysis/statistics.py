"""Summary statistics of participants' and models' moves, by move number."""

from collections.abc import Iterator, Mapping

import numpy as np
import pandas as pd
from jaxtyping import Float, Int
from scipy import special

from jaxplan.analysis.predictions import Prediction, check_moves, get_common_moves
from jaxplan.board.geometry import INCIDENCE, SQUARE_COORDINATES, SQUARES
from jaxplan.core.errors import InputError
from jaxplan.core.trials import Trials
from jaxplan.inference.evaluation.comparison import compute_clustered_error, find_independent_units

# The plot title of each statistic, in the order of `_iterate_square_statistics`.
STATISTICS = {
    "center_distance": "distance to the centre",
    "own_distance": "mean distance to own pieces",
    "other_distance": "mean distance to the opponent's",
    "own_mass_distance": "distance to own centre of mass",
    "other_mass_distance": "distance to the opponent's centre of mass",
    "own_neighbours": "own neighbours",
    "other_neighbours": "the opponent's neighbours",
    "makes_threat": "makes a threat",
    "parries_threat": "parries a threat",
}
# The values of the column `source` for the recorded moves and for uniformly random ones.
OBSERVED_SOURCE = "people"
RANDOM_SOURCE = "random"

_BOARD_CENTER = (1.5, 4)
_PAIRWISE_OFFSETS = np.abs(SQUARE_COORDINATES[:, None] - SQUARE_COORDINATES)
_MANHATTAN_DISTANCES = _PAIRWISE_OFFSETS.sum(axis=-1)
_IS_NEIGHBOUR = _PAIRWISE_OFFSETS.max(axis=-1) == 1


def _iterate_square_statistics(
    board: Int[np.ndarray, "moves 36"],
) -> Iterator[Float[np.ndarray, "moves 36"]]:
    """Yields each of `STATISTICS` for a move on every square, one at a time to save memory."""
    mover_pieces = (board == 1).astype(float)
    opponent_pieces = (board == -1).astype(float)
    # A product with these weights is a mean over one player's pieces, or 0 if there are none.
    piece_weights = [
        pieces / pieces.sum(axis=1, keepdims=True).clip(min=1)
        for pieces in (mover_pieces, opponent_pieces)
    ]

    yield np.broadcast_to(np.abs(SQUARE_COORDINATES - _BOARD_CENTER).sum(axis=1), board.shape)
    for weights in piece_weights:
        yield weights @ _MANHATTAN_DISTANCES
    for weights in piece_weights:
        center_of_mass = weights @ SQUARE_COORDINATES
        distance = np.abs(center_of_mass[:, None] - SQUARE_COORDINATES).sum(axis=-1)
        yield distance * weights.any(axis=1)[:, None]
    yield mover_pieces @ _IS_NEIGHBOUR
    yield opponent_pieces @ _IS_NEIGHBOUR

    # A threat is a line of four squares with three pieces of one player and none of the other.
    mover_line_counts = mover_pieces @ INCIDENCE.T
    opponent_line_counts = opponent_pieces @ INCIDENCE.T
    can_become_threat = (mover_line_counts == 2) & (opponent_line_counts == 0)
    is_opponent_threat = (opponent_line_counts == 3) & (mover_line_counts == 0)
    for line_mask in (can_become_threat, is_opponent_threat):
        yield (line_mask @ INCIDENCE > 0).astype(float)


def compute_move_numbers(moves: Trials) -> Int[np.ndarray, " moves"]:
    """Returns each move's number in its game, counted from 1 over both players."""
    return np.count_nonzero(moves.observation.board, axis=1) + 1


def move_statistics(moves: Trials) -> pd.DataFrame:
    """Returns the nine `STATISTICS` of each move that was played.

    Distances are Manhattan distances on the board before the move. A distance to a player's pieces
    is 0 if that player has none.

    Args:
        moves: The moves of four-in-a-row. Trials without a move are omitted.

    Returns:
        A table with a column for each statistic, indexed by the move's index in `moves`.
    """
    check_moves(moves)
    rows = np.flatnonzero(moves.action >= 0)
    square_values = _iterate_square_statistics(moves.observation.board)
    columns = {
        name: values[rows, moves.action[rows]]
        for name, values in zip(STATISTICS, square_values, strict=True)
    }
    return pd.DataFrame(columns, index=rows)


def _summarize_by_move_number(
    moves: Trials, values_by_source: Mapping[str, Float[np.ndarray, " moves"]]
) -> pd.DataFrame:
    """Returns the count, mean and standard error of each source's values at each move number."""
    move_numbers = compute_move_numbers(moves)
    _, unit = find_independent_units(moves)
    indices_by_move_number = pd.Series(move_numbers).groupby(move_numbers).indices
    rows = []
    for source, values in values_by_source.items():
        for move_number, indices in indices_by_move_number.items():
            standard_error = compute_clustered_error(values[indices], unit[indices])
            rows.append((source, move_number, len(indices), values[indices].mean(), standard_error))
    return pd.DataFrame(rows, columns=["source", "move_number", "moves", "mean", "se"])


def statistics_by_move(*predictions: Prediction) -> pd.DataFrame:
    """Returns the nine statistics of recorded, predicted and random moves in the same positions.

    Args:
        *predictions: One or more predictions of the same moves, none of which may be named
            `people` or `random`.

    Returns:
        A table with a row for each `statistic`, `source` and `move_number`. It has the number of
        `moves`, their `mean`, and its standard error `se` across participants, which is NaN where
        only one participant reached that move number.
    """
    moves = get_common_moves(predictions)
    if {OBSERVED_SOURCE, RANDOM_SOURCE} & {prediction.name for prediction in predictions}:
        raise InputError(
            f"A prediction cannot be named '{OBSERVED_SOURCE}' or '{RANDOM_SOURCE}', since "
            "statistics_by_move reserves those names."
        )
    is_empty = moves.observation.board == 0
    distributions = {
        OBSERVED_SOURCE: moves.action[:, None] == np.arange(SQUARES),
        **{prediction.name: prediction.probabilities for prediction in predictions},
        RANDOM_SOURCE: is_empty / is_empty.sum(axis=1, keepdims=True),
    }
    square_values = _iterate_square_statistics(moves.observation.board)
    tables = {}
    for name, values in zip(STATISTICS, square_values, strict=True):
        expectations = {
            source: np.vecdot(values, probabilities)
            for source, probabilities in distributions.items()
        }
        tables[name] = _summarize_by_move_number(moves, expectations)
    return pd.concat(tables, names=["statistic"]).reset_index(0).reset_index(drop=True)


def entropy_by_move(*predictions: Prediction) -> pd.DataFrame:
    """Returns the mean entropy of each prediction at each move number, in nats.

    Args:
        *predictions: One or more predictions of the same moves.

    Returns:
        A table with the columns `source`, `move_number`, `moves`, `mean` and `se`, as in
        `statistics_by_move`.
    """
    moves = get_common_moves(predictions)
    entropies = {
        prediction.name: special.entr(prediction.probabilities).sum(axis=1)
        for prediction in predictions
    }
    return _summarize_by_move_number(moves, entropies)


def accuracy_by_move(*predictions: Prediction) -> pd.DataFrame:
    """Returns how often each model's most probable move was played, at each move number.

    Args:
        *predictions: One or more predictions of the same moves.

    Returns:
        A table with the columns `source`, `move_number`, `moves`, `mean` and `se`, as in
        `statistics_by_move`.
    """
    moves = get_common_moves(predictions)
    hits = {prediction.name: prediction.hits for prediction in predictions}
    return _summarize_by_move_number(moves, hits)
