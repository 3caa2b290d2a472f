"""A planner's choices between two moves, and its ratings of positions."""

import numpy as np
from jax import Array
from jaxtyping import Float, Int
from numpy.typing import ArrayLike

from jaxplan.board import SQUARES, check_positions
from jaxplan.core.errors import InputError
from jaxplan.core.model import Model
from jaxplan.core.trials import Trials, check_trials
from jaxplan.runtime.pytrees import PyTree
from jaxplan.search.behaviour.task_searches import choose_between_options, compute_root_value
from jaxplan.search.inspection import map_searches

# The published scale of the heuristic values in a rating.
_VALUE_SCALE = 20


def _parse_options(options: ArrayLike, positions: Trials) -> Int[np.ndarray, "trials 2"]:
    """Returns `options` as squares, or raises `InputError` unless each row is two legal moves."""
    check_trials(positions)
    check_positions(positions.observation)
    squares = np.asarray(options)
    if squares.shape != (len(positions), 2) or not np.isin(squares, range(SQUARES)).all():
        raise InputError(
            f"options must have shape ({len(positions)}, 2) and hold squares from 0 to "
            f"{SQUARES - 1}. Its shape is {squares.shape}."
        )
    squares = squares.astype(np.int32)
    is_occupied = np.take_along_axis(positions.observation.board, squares, axis=1).any(axis=1)
    is_invalid = is_occupied | (squares[:, 0] == squares[:, 1])
    if is_invalid.any():
        trial = is_invalid.argmax()
        raise InputError(
            f"options is {squares[trial].tolist()} on trial {trial}. It must be two different "
            "empty squares."
        )
    return squares


def predict_choices(
    planner: Model,
    params: PyTree,
    positions: Trials,
    options: ArrayLike,
    *,
    key: Array,
    samples: int = 100,
) -> Float[np.ndarray, " trials"]:
    """Returns the probability that the planner prefers the first of two moves, on each trial.

    The root of each search has exactly the two options as children, and a lapse picks either with
    probability 1/2. Below the root, the search is the usual one.

    Args:
        planner: A model from `search.planner`, optionally after `fix`, `tie` or `vary`.
        params: The planner's parameters. Each may be one value or have one value per trial.
        positions: The trials whose positions are searched. Their actions are not used.
        options: The two squares on offer, with the shape `(trials, 2)`.
        key: A JAX key.
        samples: The number of searches per trial.
    """
    squares = _parse_options(options, positions)
    moves = map_searches(choose_between_options, planner, params, positions, key, samples, squares)
    return np.mean(moves == squares[:, :1], axis=1)


def predict_evaluations(
    planner: Model, params: PyTree, positions: Trials, *, key: Array, samples: int = 100
) -> Float[np.ndarray, " trials"]:
    """Returns the planner's mean rating of the mover's chance to win, from 1 to 7, on each trial.

    One search gives the rating `round(4 + 3 * tanh(value / 20))`, where `value` is the backed-up
    value of the root, or 0 in a lapse.

    Args:
        planner: A model from `search.planner`, optionally after `fix`, `tie` or `vary`. Its
            algorithm must back up heuristic values, as best-first search and fixed branching do.
        params: The planner's parameters. Each may be one value or have one value per trial.
        positions: The trials whose positions are searched. Their actions are not used.
        key: A JAX key.
        samples: The number of searches per trial.
    """
    values = map_searches(compute_root_value, planner, params, positions, key, samples)
    return np.round(4 + 3 * np.tanh(values / _VALUE_SCALE)).mean(axis=1, dtype=float)
