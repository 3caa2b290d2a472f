"""Best-first search with a user-defined rule for selecting the next leaf.

Best-first search caches its next leaf, which is valid only for its own rule. The steps here keep
its tree and its backup, and descend from the root after every iteration instead.
"""

import collections
import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple, cast

import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Bool, Float, Int

from jaxplan.board import SQUARES
from jaxplan.core.errors import InputError
from jaxplan.search.algorithms import best_first, packing
from jaxplan.search.algorithms import tree as trees
from jaxplan.search.algorithms.best_first import BEST_FIRST, BestFirstState
from jaxplan.search.algorithms.inputs import SearchContext, SearchInputs, sample_uniform
from jaxplan.search.algorithms.interface import Algorithm, PruningRule, Summary
from jaxplan.search.algorithms.tree import NO_CHILD, BackupState, MinimaxTree
from jaxplan.search.heuristic.evaluation import Gains
from jaxplan.search.heuristic.layout import SIMD_LANE_COUNT
from jaxplan.search.kernel import compile_as_one_kernel, read_row, write_row

# The tables of `MinimaxTree`, then each child's row and its `Children.expansions`, by square.
_TABLE_NAMES = (*MinimaxTree._fields, "child_indices", "expansions")
SelectionTree = cast(Any, collections.namedtuple)("SelectionTree", _TABLE_NAMES, module=__name__)


class Children(NamedTuple):
    """The children of a node, as a selection rule receives them. The arrays are indexed by square.

    Attributes:
        values: The backed-up value of each child, for the player to move at the node. A win is
            10,000. It is 0 where `is_selectable` is false.
        expansions: The number of expanded nodes in each child's subtree, which is 0 for a leaf.
        is_selectable: Whether each entry is a child that is not solved.
        uniform: Random numbers between 0 and 1, which are new at every step of every descent.
        ply: The node's distance from the root.
    """

    values: Float[Array, " 48"]
    expansions: Float[Array, " 48"]
    is_selectable: Bool[Array, " 48"]
    uniform: Float[Array, " 48"]
    ply: Int[Array, ""]


type SelectionRule = Callable[[SearchInputs, Children], Float[Array, " 48"]]


class _Descent(NamedTuple):
    """The last edge of a descent, and the row of its child, which is 0 for a leaf."""

    leaf_id: Int[Array, ""]
    child_index: Int[Array, ""]


def _get_minimax_tree(tree: Any) -> MinimaxTree:
    """Returns the tables of a `SelectionTree` that best-first search uses."""
    return MinimaxTree(*tree[: len(MinimaxTree._fields)])


def _get_tree_shapes(capacity: int) -> Any:
    """Returns the shapes of a `SelectionTree` with `capacity` rows."""
    table = jax.ShapeDtypeStruct((capacity, SIMD_LANE_COUNT), jnp.int32)
    return SelectionTree(*trees.get_tree_shapes(capacity), table, table)


def _select_child(
    rule: SelectionRule,
    tree: Any,
    inputs: SearchInputs,
    node_count: Int[Array, ""],
    node_index: Int[Array, ""],
) -> _Descent:
    """Returns the edge to the unsolved child of `node_index` to which `rule` gives most score."""
    packed_values = read_row(tree.values, node_index)
    bounds = read_row(tree.bounds, node_index)
    expansions = read_row(tree.expansions, node_index)
    ply = read_row(tree.ply, node_index)
    is_selectable = packing.get_lower_bound(bounds) != packing.get_upper_bound(bounds)
    # Pruning rules use the counters from 0, so these count down.
    lanes = jnp.arange(SIMD_LANE_COUNT, dtype=jnp.int32)
    counters = -((node_count * SQUARES + ply) * SIMD_LANE_COUNT + lanes)
    children = Children(
        values=jnp.where(is_selectable, packing.unpack_value(packed_values), 0),
        expansions=expansions.astype(jnp.float32),
        is_selectable=is_selectable,
        uniform=jnp.maximum(sample_uniform(inputs, counters), 2.0**-25),
        ply=ply,
    )
    scores = jnp.asarray(rule(inputs, children), jnp.float32)
    if scores.shape != is_selectable.shape:
        raise InputError(
            "A selection rule must return an array with the shape of children.values, "
            f"{is_selectable.shape}, not {scores.shape}."
        )
    scores = jnp.where(is_selectable, jnp.nan_to_num(scores, nan=-jnp.inf), -jnp.inf)
    # A tie goes to the higher value and then to the higher gain, as the packed values are ordered.
    is_best = is_selectable & (scores == scores.max())
    square = lax.argmax(jnp.where(is_best, packed_values, NO_CHILD), 0, jnp.int32)
    child_index = read_row(tree.child_indices, node_index, square)
    # A child's row always follows its parent's. Requiring that also ends the descent in an idle
    # slot of the batched backend, whose stale rows may form a cycle.
    is_expanded = (read_row(expansions, square) > 0) & (child_index > node_index)
    return _Descent(
        packing.pack_leaf_id(node_index, square), jnp.where(is_expanded, child_index, 0)
    )


def _select_leaf(
    rule: SelectionRule, tree: Any, context: SearchContext, state: BestFirstState
) -> BestFirstState:
    """Returns `state` with the leaf that a descent by `rule` reaches as the next to expand."""

    @compile_as_one_kernel
    def select_child(node_index: Int[Array, ""]) -> _Descent:
        return _select_child(rule, tree, context.inputs, state.node_count, node_index)

    descent = lax.while_loop(
        lambda descent: descent.child_index != 0,
        lambda descent: select_child(descent.child_index),
        select_child(jnp.int32(0)),
    )
    return state._replace(backup=state.backup._replace(next_leaf_id=descent.leaf_id))


def _clear_expansions(tree: Any, minimax_tree: MinimaxTree, node_index: Int[Array, ""]) -> Any:
    """Returns `tree` with the tables of `minimax_tree`, in which `node_index` is a new row."""
    zeros = jnp.zeros(SIMD_LANE_COUNT, jnp.int32)
    expansions = write_row(tree.expansions, zeros, node_index)
    return SelectionTree(*minimax_tree, tree.child_indices, expansions)


def _expand_leaf(
    tree: Any, context: SearchContext, state: BestFirstState, select_children: PruningRule
) -> tuple[Any, BestFirstState]:
    """Runs the step of best-first search, and links the parent's edge to the new row."""
    edge = packing.unpack_leaf_id(state.backup.next_leaf_id)
    node_index = state.node_count
    tree = tree._replace(child_indices=write_row(tree.child_indices, node_index, *edge))
    minimax_tree, state = best_first.expand_leaf(
        _get_minimax_tree(tree), context, state, select_children
    )
    return _clear_expansions(tree, minimax_tree, node_index), state


def _backup_step(tree: Any, backup: BackupState) -> tuple[Any, BackupState]:
    """Runs the step of best-first search, and counts the expansion on the edge that it passes."""
    # These two lines fuse to one operation. With more, XLA would split the search's kernel here.
    edge = packing.unpack_leaf_id(read_row(tree.leaf_id, backup.node_index))
    expansions = write_row(tree.expansions, read_row(tree.expansions, *edge) + 1, *edge)
    minimax_tree, backup = trees.backup_step(_get_minimax_tree(tree), backup)
    return SelectionTree(*minimax_tree, tree.child_indices, expansions), backup


def _is_decided_at_root(tree: Any, context: SearchContext, state: BestFirstState) -> Array:
    return best_first.is_decided_at_root(_get_minimax_tree(tree), context, state)


def _summarize_search(tree: Any, context: SearchContext, state: BestFirstState) -> Summary:
    return best_first.summarize_search(_get_minimax_tree(tree), context, state)


def with_selection(rule: SelectionRule, algorithm: Algorithm = BEST_FIRST) -> Algorithm:
    """Returns best-first search with another rule for selecting the leaf to expand.

    Each iteration descends from the root through the unsolved child of highest score. The rule
    `lambda inputs, children: children.values` gives best-first search itself.

    Args:
        rule: A function `(inputs, children) -> scores` in JAX, with a score for each entry of
            `children`, a `search.Children`. A NaN score counts as the lowest.
        algorithm: Best-first search, optionally with other parameters or with another pruning or
            stopping rule, such as `search.ALGORITHMS["fixed_branching"]`.

    Raises:
        InputError: If `rule` is not a function, or `algorithm` has another type of tree.
    """
    if not callable(rule):
        raise InputError(f"rule must be a function, not {rule!r}.")
    if not isinstance(algorithm, Algorithm) or algorithm.expand_leaf != BEST_FIRST.expand_leaf:
        raise InputError(
            "algorithm must be a search.Algorithm with the steps of best-first search."
        )

    def expand_root(
        tree: Any, context: SearchContext, gains: Gains, select_children: PruningRule
    ) -> tuple[Any, BestFirstState]:
        minimax_tree, state = best_first.expand_root(
            _get_minimax_tree(tree), context, gains, select_children
        )
        tree = _clear_expansions(tree, minimax_tree, jnp.int32(0))
        return tree, _select_leaf(rule, tree, context, state)

    # A saved fit or emulator identifies the algorithm by the names of its steps.
    @functools.wraps(rule, assigned=("__name__",), updated=())
    def finish_iteration(tree: Any, context: SearchContext, state: BestFirstState) -> Any:
        tracked_state: Any = algorithm.finish_iteration(_get_minimax_tree(tree), context, state)
        return _select_leaf(rule, tree, context, tracked_state)

    return dataclasses.replace(
        algorithm,
        get_tree_shapes=_get_tree_shapes,
        expand_root=expand_root,
        expand_leaf=_expand_leaf,
        backup_step=_backup_step,
        finish_iteration=finish_iteration,
        summarize_search=_summarize_search,
        is_decided_at_root=algorithm.is_decided_at_root and _is_decided_at_root,
    )
