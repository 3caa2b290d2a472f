"""Identifying a model's search algorithms, so that a stored emulator serves no other algorithm.

Functions cannot be compared across processes. A fingerprint therefore holds their names, and the
results of a constant set of deep searches, which also reveal constants inside the functions.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import jax
import numpy as np

from jaxplan.board import LINES, SQUARES, Position
from jaxplan.core.model import Model
from jaxplan.core.params import get_initial_values
from jaxplan.search import parameters
from jaxplan.search.algorithms.best_first import BEST_FIRST
from jaxplan.search.algorithms.interface import Algorithm
from jaxplan.search.composition import find_planners
from jaxplan.search.model import SearchConfig, search_position

_SEARCH_COUNT = 400
_MAX_PIECE_COUNT = 30
# With the fixed budget, this gives the 1,001 expansions of the parameter's lower bound.
_STOPPING_PROBABILITY = 0.001
_CAPACITY = 1024
# Rounding on another processor changes a few searches.
_MAX_MISMATCH_FRACTION = 0.02


def _generate_boards() -> np.ndarray:
    """Returns the same `_SEARCH_COUNT` boards on every call, from all stages of a game."""
    # Unlike that of a `Generator`, this stream is the same in all versions of NumPy.
    random_state = np.random.RandomState(0)
    boards: list[np.ndarray] = []
    while len(boards) < _SEARCH_COUNT:
        piece_count = len(boards) % (_MAX_PIECE_COUNT + 1)
        board = np.zeros(SQUARES, np.int8)
        board[random_state.permutation(SQUARES)[:piece_count]] = np.resize([-1, 1], piece_count)
        has_winner = (np.abs(board[LINES].sum(axis=1)) == LINES.shape[1]).any()
        if not has_winner:
            boards.append(board)
    return np.stack(boards)


def _compute_fingerprint(algorithm: Algorithm) -> dict[str, Any]:
    """Returns the names of the steps of `algorithm`, and the results of its searches."""
    config = SearchConfig(algorithm, "fixed", algorithm.capacity or _CAPACITY)
    params = get_initial_values(parameters.build_main_spec(algorithm)) | {"lapse_rate": 0.0}
    if "stopping_probability" in params:
        params["stopping_probability"] = _STOPPING_PROBABILITY
    keys = jax.random.split(jax.random.key(0), _SEARCH_COUNT)
    search_boards = jax.vmap(
        lambda key, board: search_position(config, params, key, Position(board))
    )
    summaries = search_boards(keys, _generate_boards())
    return {
        "steps": {
            field: getattr(step, "__name__", type(step).__name__)
            for field, step in algorithm.get_steps().items()
        },
        "searches": np.column_stack(
            [summaries.move, summaries.expansions, summaries.depth]
        ).tolist(),
    }


def compute_algorithm_fingerprints(model: Model) -> list[dict[str, Any]]:
    """Returns a JSON fingerprint for each planner in `model` that does not use `BEST_FIRST`."""
    algorithms = [nested.planner.algorithm for nested in find_planners(model)]
    return [_compute_fingerprint(algorithm) for algorithm in algorithms if algorithm != BEST_FIRST]


def has_same_algorithms(
    stored: Sequence[Mapping[str, Any]], current: Sequence[Mapping[str, Any]]
) -> bool:
    """Returns whether two results of `compute_algorithm_fingerprints` match, up to rounding."""

    def is_match(first: Mapping[str, Any], second: Mapping[str, Any]) -> bool:
        is_different = np.not_equal(first["searches"], second["searches"]).any(axis=1)
        return first["steps"] == second["steps"] and is_different.mean() <= _MAX_MISMATCH_FRACTION

    return len(stored) == len(current) and all(
        is_match(*pair) for pair in zip(stored, current, strict=True)
    )
