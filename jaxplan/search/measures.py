"""Measures derived from a planner's parameters: planning depth, heuristic quality and effort."""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float, PRNGKeyArray
from numpy.typing import ArrayLike
lazy import pandas as pd

from jaxplan.board import Position
from jaxplan.core.binding import bind_params
from jaxplan.core.errors import InputError
from jaxplan.core.model import Model, get_parameter_shapes
from jaxplan.core.params import as_arrays
from jaxplan.core.trials import Trials, check_trials
from jaxplan.runtime.pytrees import PyTree, flatten_by_name
from jaxplan.search.composition import resolve_planner
from jaxplan.search.heuristic import evaluation
from jaxplan.search.heuristic.features import Weights
from jaxplan.search.inspection import summarize


def count_parameter_sets(model: Model, params: PyTree) -> int | None:
    """Returns the length of the leading batch axis of `params`, or `None` if it has none."""
    shapes = get_parameter_shapes(model)
    batch_sizes = [
        len(value)
        for name, value in flatten_by_name(as_arrays(params)).items()
        if value.ndim > len(shapes.get(name, ()))
    ]
    return max(batch_sizes, default=None)


def _map_parameter_sets(
    compute_measure: Callable[[PyTree], float], planner: Model, params: PyTree, moves: Trials
) -> Float[np.ndarray | np.float64, " *sets"]:
    """Applies `compute_measure` to `params`, or to each set along its leading batch axis."""
    resolve_planner(planner)  # Raises for a model that is not a planner.
    check_trials(moves)
    batch_size = count_parameter_sets(planner, params)
    set_count = batch_size or 1
    bound_params = bind_params(planner, params, set_count, moves.observation, "set")
    results = np.empty(set_count)
    for set_index in range(set_count):
        parameter_set = bound_params.get_row(set_index)
        results[set_index] = compute_measure(parameter_set)
    return results if batch_size else results[0]


def planning_depth(
    planner: Model, params: PyTree, moves: Trials, *, key: PRNGKeyArray, samples: int = 10
) -> Float[np.ndarray | np.float64, " *sets"]:
    """Returns the mean of `Summary.depth` over repeated searches of each position.

    Args:
        planner: A model from `search.planner`, optionally after `fix`, `tie` or `vary`. After
            `vary`, each position is searched with the parameter values of its condition.
        params: One parameter set, or several along a leading axis.
        moves: The moves whose positions are searched.
        key: A JAX random key.
        samples: The number of searches per position.

    Returns:
        A scalar for one parameter set, or an array with one value per set.
    """

    def compute_mean_depth(parameter_set: PyTree) -> float:
        summary = summarize(planner, parameter_set, moves, key=key, samples=samples)
        return float(summary.depth.mean())

    return _map_parameter_sets(compute_mean_depth, planner, params, moves)


@functools.partial(jax.jit, static_argnums=0)
def _evaluate_positions(
    planner: Model, params: PyTree, positions: Position
) -> tuple[Float[Array, " positions"], Float[Array, " positions"]]:
    """Returns each position's heuristic value, and the scale `w` that normalizes it."""

    def evaluate_position(position: Position) -> tuple[Float[Array, ""], Float[Array, ""]]:
        values = resolve_planner(planner).expand_params(params, position)
        scale = (values["three"] + values["passive_scale"] * values["connected_two"]) / 2
        board_value = evaluation.evaluate_board(Weights.from_params(values), position.board)
        return board_value, jnp.asarray(scale)

    return jax.lax.map(evaluate_position, positions, batch_size=1024)


def heuristic_quality(
    planner: Model, params: PyTree, moves: Trials, outcomes: ArrayLike
) -> Float[np.ndarray | np.float64, " *sets"]:
    """Returns the correlation between the heuristic's values and the outcomes of perfect play.

    As published, each value is first transformed by `tanh(0.4 * value / w)`, where `w` is the mean
    of `three` and `passive_scale * connected_two`.

    Args:
        planner: A model from `search.planner`, optionally after `fix`, `tie` or `vary`.
        params: One parameter set, or several along a leading axis.
        moves: The moves whose positions are evaluated.
        outcomes: The result of perfect play from each position for the player to move: 1 for a
            win, 0 for a draw and -1 for a loss.

    Returns:
        A scalar for one parameter set, or an array with one value per set.

    Raises:
        InputError: If `outcomes` is invalid or constant, or the correlation is undefined.
    """
    outcomes = np.asarray(outcomes)
    has_valid_values = outcomes.shape == (len(moves),) and np.isin(outcomes, (-1, 0, 1)).all()
    if not has_valid_values or not np.ptp(outcomes):
        raise InputError(
            f"outcomes must be -1, 0 or 1 for each of the {len(moves):,} moves, and must not be "
            f"constant. It has {outcomes.size:,} values."
        )

    def compute_correlation(parameter_set: PyTree) -> float:
        board_values, scales = np.array(
            _evaluate_positions(planner, parameter_set, moves.observation), float
        )
        if not scales.all() or not np.ptp(board_values):
            raise InputError(
                "Heuristic quality is undefined, because params gives w = 0 or the same value for "
                "every position."
            )
        return float(np.corrcoef(np.tanh(0.4 * board_values / scales), outcomes)[0, 1])

    return _map_parameter_sets(compute_correlation, planner, params, moves)


def effort(
    planner: Model, params: PyTree, moves: Trials, *, key: PRNGKeyArray, samples: int = 20
) -> pd.DataFrame:
    """Returns a table of the planner's search effort on each move.

    Args:
        planner: A model from `search.planner`, optionally after `fix`, `tie` or `vary`.
        params: The planner's parameters. Each may be one value or have one value per move.
        moves: The moves whose positions are searched.
        key: A JAX random key.
        samples: The number of searches per position.

    Returns:
        The columns of `moves`, including `response_time`, followed by the number of `pieces` on
        the board and the means of `expansions`, `depth` and `solved` over the searches.
    """
    summary = summarize(planner, params, moves, key=key, samples=samples)
    return tabulate_moves(
        moves,
        pieces=np.count_nonzero(moves.observation.board, axis=1),
        expansions=summary.expansions.mean(axis=1),
        depth=summary.depth.mean(axis=1),
        solved=summary.solved.mean(axis=1),
    )


def tabulate_moves(moves: Trials, **columns: ArrayLike) -> pd.DataFrame:
    """Returns `moves` as a table plus `columns`. A conflicting input column gets prefix `file_`."""
    table = moves.to_frame().drop(columns=["scored", "teach"])
    new_names = {name: f"file_{name}" for name in columns} | {"block": "game", "action": "move"}
    return table.rename(columns=new_names).assign(**columns)
