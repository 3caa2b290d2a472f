"""Inspecting the planner: its heuristic, the tree of one search, and summaries of many searches."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike
from jaxtyping import Bool, Float, Int
lazy import pandas as pd

from jaxplan import board as boards
from jaxplan.board import SQUARES, Position
from jaxplan.core.binding import bind_params, merge_params, prepare_trials
from jaxplan.core.errors import InputError, check_count
from jaxplan.core.model import Model, check_inputs
from jaxplan.core.trials import Trials
from jaxplan.runtime.batching import get_search_batch_size, map_rows
from jaxplan.runtime.devices import prefer_cpu
from jaxplan.runtime.prng import KeyStream, as_key, derive_draw_key, derive_stream_key
from jaxplan.runtime.pytrees import PyTree, take_rows
from jaxplan.runtime.tracing import skip_when_traced
from jaxplan.search.algorithms import packing
from jaxplan.search.algorithms.interface import Summary
from jaxplan.search.algorithms.tree import NO_CHILD, MinimaxTree
from jaxplan.search.backends import dispatch
from jaxplan.search.composition import resolve_planner
from jaxplan.search.features.discovered import BUILT_IN_MECHANISMS
from jaxplan.search.heuristic import evaluation
from jaxplan.search.heuristic.features import Weights
from jaxplan.search.mechanisms import Bonus
from jaxplan.search.model import (
    MAX_EXPANSIONS,
    Planner,
    SearchConfig,
    get_search_config,
    search_position,
)
from jaxplan.search.model import planner as make_planner

# Mechanisms that depend on the previous moves need a whole position.
Board = ArrayLike | Position
# Runs one search, given its settings, parameter values, key, position and any input of its task.
SearchFunction = Callable[[SearchConfig, PyTree, Array, Position, Any], Any]


@dataclasses.dataclass(frozen=True)
class Search:
    """The tree and the expansion order of a single search. `inspect` returns one.

    Attributes:
        move: The square that was played.
        lapsed: Whether the move was random, with no search.
        expansions: The number of expanded nodes, including the root. It is 0 for a lapse.
        solved: Whether the lower and upper bounds on the root's outcome are equal.
        depth: The planning depth, as in `Summary`.
        principal_line: The squares along the best children from the root, starting with `move`.
        tree: A table with a row for each node except the root, in the order of their creation.
            `parent` is the index of the expansion that created the node, where the root's is 0.
            `square` and `ply` locate it. `value`, `lower` and `upper` are its value and outcome
            bounds for the player who moved there, and `solved` is whether the bounds are equal.
            `expansion` is the index of the node's own expansion, or -1.
    """

    move: int
    lapsed: bool
    expansions: int
    solved: bool
    depth: int
    principal_line: list[int]
    tree: pd.DataFrame = dataclasses.field(repr=False)


class _SharedInputs(NamedTuple):
    """The values that all searches of a call to `map_searches` use."""

    key: Array
    params: PyTree


class _SearchRow(NamedTuple):
    """The values of one search in a call to `map_searches`, or of a batch of them."""

    per_trial_params: PyTree
    position: Position
    task_input: PyTree
    trial_index: Int[Any, " ..."]
    sample_index: Int[Any, " ..."]


@skip_when_traced
def _check_board(board: ArrayLike) -> None:
    boards.check_playable(np.asarray(board)[None])


@skip_when_traced
def _check_position(planner: Model, params: PyTree, position: Position) -> None:
    check_inputs(planner, params, jax.tree.map(lambda leaf: np.asarray(leaf)[None], position))


def _prepare_inputs(planner: Model, params: PyTree, board: Board) -> tuple[PyTree, Position]:
    """Returns the search's parameter values and position, and validates those not being traced."""
    position = board if isinstance(board, Position) else Position(board)
    board = position.board
    if np.shape(board) != (SQUARES,):
        raise InputError(
            f"board must have shape ({SQUARES},), not {np.shape(board)}. "
            "For several boards, use jax.vmap."
        )
    _check_board(board)
    bound_params = bind_params(planner, params, 1, None)
    params = bound_params.get_row(0)
    if position.condition is not None:
        _check_position(planner, params, position)
    params = resolve_planner(planner).expand_params(params, position)
    return params, position._replace(board=jnp.asarray(board, jnp.int8))


def _get_largest_planner() -> Planner:
    """Returns the planner that validates the heuristic's parameters, which need no tree."""
    return make_planner(max_expansions=MAX_EXPANSIONS)


@jax.jit
def _compute_board_value(params: PyTree, position: Position) -> Float[Array, ""]:
    """Implements `board_value` for validated inputs."""
    return evaluation.evaluate_board(Weights.from_params(params), position.board)


def board_value(params: PyTree, board: ArrayLike) -> Float[Array, ""]:
    """Returns the heuristic value of a board for the player to move, without noise.

    Args:
        params: One set of the planner's parameters.
        board: The 36 squares of one board whose game is not over.

    Raises:
        InputError: If `params` or `board` is invalid.
    """
    return _compute_board_value(*_prepare_inputs(_get_largest_planner(), params, board))


@jax.jit
def _compute_move_gains(
    params: PyTree, position: Position, as_opponent: ArrayLike
) -> Float[Array, " 36"]:
    """Implements `move_gains` for validated inputs."""
    ply = jnp.asarray(as_opponent, jnp.int32)
    weights = Weights.from_params(params)
    gains = evaluation.compute_differentiable_gains(weights, position.board, ply)
    if bonus := Bonus.from_params(params, BUILT_IN_MECHANISMS):
        gains += bonus(position)
    return jnp.where(boards.legal(position.board), gains, jnp.nan)


def move_gains(params: PyTree, board: Board, as_opponent: ArrayLike = False) -> Float[Array, " 36"]:
    """Returns the gain of a move on each square, without noise or feature drop.

    Args:
        params: One set of the planner's parameters.
        board: The 36 squares of one board whose game is not over, or a `Position`.
        as_opponent: Whether the player to move is the opponent of the root's player. It has an
            effect only if `params` includes `opponent_scale`.

    Returns:
        The gains, with NaN for occupied squares.

    Raises:
        InputError: If `params` or `board` is invalid.
    """
    params, position = _prepare_inputs(_get_largest_planner(), params, board)
    return _compute_move_gains(params, position, as_opponent)


def check_planner(planner: object) -> None:
    """Raises `InputError` unless `planner` is a direct result of `search.planner`."""
    if not isinstance(planner, Planner):
        raise InputError(
            "planner must be a model from search.planner(), not one built on top of it."
        )


def _search_row(
    static: tuple[Model, SearchFunction],
    shared: _SharedInputs,
    row: _SearchRow,
    is_valid: Bool[ArrayLike, ""],
) -> PyTree:
    """Runs the search of one `row`. `is_valid` is false for a row of padding."""
    model, run_search = static
    nested = resolve_planner(model)
    params = nested.expand_params(merge_params(shared.params, row.per_trial_params), row.position)
    # A row of padding always lapses, so it needs no search.
    params = {**params, "lapse_rate": jnp.where(is_valid, params["lapse_rate"], 1)}
    key = derive_draw_key(shared.key, row.trial_index, row.sample_index)
    return run_search(get_search_config(nested.planner), params, key, row.position, row.task_input)


def map_searches(
    run_search: SearchFunction,
    planner: Model,
    params: PyTree,
    moves: Trials,
    key: Array,
    samples: int,
    task_inputs: PyTree = None,
) -> Any:
    """Returns the results of `run_search`, with the leading axes `(trials, samples)`.

    Each search also receives its trial's row of `task_inputs`. The other arguments are those of
    `summarize`.
    """
    resolve_planner(planner)
    moves = prepare_trials(planner, moves)
    check_count("samples", samples)
    bound_params = bind_params(planner, params, len(moves), moves.observation)

    def get_rows(row_indices: Int[ArrayLike, " rows"]) -> _SearchRow:
        trial_indices, sample_indices = np.divmod(row_indices, samples)
        inputs = take_rows((bound_params.per_row, moves.observation, task_inputs), trial_indices)
        return _SearchRow._make([*inputs, trial_indices, sample_indices])

    shared = _SharedInputs(derive_stream_key(key, KeyStream.SIMULATE), bound_params.shared)
    row_count = len(moves) * samples
    results = map_rows(
        _search_row, (planner, run_search), shared, get_rows, row_count, get_search_batch_size()
    )
    return jax.tree.map(lambda field: field.reshape(len(moves), samples), results)


def summarize(
    planner: Model, params: PyTree, moves: Trials, *, key: Array, samples: int = 1
) -> Summary:
    """Searches each position several times, and returns the statistics of every search.

    Args:
        planner: A model from `search.planner`, optionally changed by `fix`, `tie` or `vary`.
        params: The model's parameters. Each has one value, or one per trial.
        moves: The positions to search.
        key: A JAX key. The moves equal those of `jaxplan.simulate` with the same key.
        samples: The number of searches per position.

    Returns:
        A `Summary` whose fields have the shape `(trials, samples)`.
    """
    return map_searches(search_position, planner, params, moves, key, samples)


@functools.partial(jax.jit, static_argnums=0)
def _build_tree(
    config: SearchConfig, params: PyTree, key: Array, position: Position
) -> tuple[MinimaxTree, Summary]:
    """Runs one complete search, and returns its tree and its summary."""
    inputs = config.sample_inputs(params, key, position)
    return dispatch.build_tree(config.algorithm, config.capacity, inputs)


def _tabulate_tree(tree: MinimaxTree, node_count: int) -> pd.DataFrame:
    """Returns `Search.tree` for the first `node_count` rows of `tree`."""
    expansion_indices = np.full((node_count, SQUARES), -1)
    expansion_indices[packing.unpack_leaf_id(tree.leaf_id[1:node_count])] = np.arange(1, node_count)
    parents, squares = np.nonzero(tree.values[:node_count] != NO_CHILD)
    bounds = tree.bounds[parents, squares]
    lower_bounds = packing.get_lower_bound(bounds)
    upper_bounds = packing.get_upper_bound(bounds)
    return pd.DataFrame(
        {
            "parent": parents,
            "square": squares,
            "ply": tree.ply[parents] + 1,
            "value": np.asarray(packing.unpack_value(tree.values))[parents, squares],
            "lower": lower_bounds,
            "upper": upper_bounds,
            "solved": lower_bounds == upper_bounds,
            "expansion": expansion_indices[parents, squares],
        }
    )


def _find_principal_line(table: pd.DataFrame, move: int) -> list[int]:
    """Returns the squares along the best children in `table`, starting with the root's `move`."""
    line = [move]
    best_children = table[(table.parent == 0) & (table.square == move)]
    while len(best_children) and best_children.expansion.iloc[0] > 0:
        children = table[table.parent == best_children.expansion.iloc[0]]
        is_solved = children.lower.max() == children.upper.max()
        scores = children.lower if is_solved else children.value
        # Among ties, the child that was expanded first has the highest gain. As an unsigned
        # integer, the -1 of an unexpanded child sorts last.
        best_children = children[scores == scores.max()].sort_values("expansion", key=np.uint32)
        line.append(int(best_children.square.iloc[0]))
    return line


def inspect(planner: Model, params: PyTree, board: Board, *, key: Array) -> Search:
    """Runs one search, and returns its whole tree.

    Args:
        planner: A model from `search.planner`, optionally changed by `fix`, `tie` or `vary`.
        params: One set of the model's parameters.
        board: The 36 squares of one board whose game is not over, or a `Position`.
        key: A JAX key. The move equals that of `planner.sample` with the same key.

    Raises:
        InputError: If an argument is invalid, or the planner's algorithm has another type of tree
            than `search.BEST_FIRST`.
    """
    config = get_search_config(resolve_planner(planner).planner)
    tree_type = type(config.algorithm.get_tree_shapes(config.capacity))
    if not set(MinimaxTree._fields) <= set(tree_type._fields):
        raise InputError(
            "search.inspect can read only the tree of best-first search, and the algorithm of "
            f"planner builds a {tree_type.__name__}. Use search.summarize."
        )
    params, position = _prepare_inputs(planner, params, board)
    with prefer_cpu():
        tree, summary = jax.device_get(_build_tree(config, params, as_key(key), position))
    fields = {name: value.item() for name, value in summary._asdict().items()}
    table = _tabulate_tree(tree, fields["expansions"])
    return Search(**fields, principal_line=_find_principal_line(table, fields["move"]), tree=table)
