"""Best-first search, the algorithm of van Opheusden et al. (2023).

Each iteration follows the best unsolved children from the root to a leaf, expands that leaf, and
backs up the values and the outcome bounds by negamax.
"""

import functools
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array
from jaxtyping import Bool, Float, Int

from jaxplan.search.algorithms import packing
from jaxplan.search.algorithms import tree as trees
from jaxplan.search.algorithms.inputs import SearchContext, SearchInputs, evaluate_leaf
from jaxplan.search.algorithms.interface import Algorithm, PruningRule, Summary
from jaxplan.search.algorithms.pruning import is_decided_by_children, select_within_threshold
from jaxplan.search.algorithms.tree import BackupState, MinimaxTree
from jaxplan.search.heuristic.evaluation import Gains
from jaxplan.search.kernel import prevent_fusion, read_row


class BestFirstState(NamedTuple):
    """The `SearchState` of best-first search, which a stopping rule receives.

    Attributes:
        node_count: The number of expanded nodes, including the root.
        backup: The current backup. It is at the root whenever the stopping rule applies.
        best_move: The square that the search would play now. It is tracked only if the parameters
            include `stability_threshold`, and is 0 otherwise.
        stable_count: The number of consecutive backups that have not changed `best_move`. It is
            tracked under the same condition.
    """

    node_count: Int[Array, " ..."]
    backup: BackupState
    best_move: Int[Array, " ..."]
    stable_count: Int[Array, " ..."]

    @property
    def is_solved(self) -> Bool[Array, " ..."]:
        """Whether the root's outcome is known."""
        return self.backup.maxima.is_solved

    @property
    def root_value(self) -> Float[Array, " ..."]:
        """The backed-up heuristic value of the root, for the player to move."""
        return packing.unpack_value(self.backup.maxima.value)


def _find_best_move(
    tree: MinimaxTree, context: SearchContext, backup: BackupState
) -> Int[Array, ""]:
    """Returns the square to play, given a `backup` that has reached the root."""
    return prevent_fusion(trees.find_best_move)(tree, backup.maxima, context.root_gains)


def expand_root(
    tree: MinimaxTree, context: SearchContext, gains: Gains, select_children: PruningRule
) -> tuple[MinimaxTree, BestFirstState]:
    """Writes the root's children to row 0, and returns the initial state."""
    inputs = context.inputs
    zero = jnp.int32(0)
    tree, backup = trees.write_children(
        tree, zero, inputs.root, gains, inputs.last_ply, functools.partial(select_children, inputs)
    )
    is_tracking_best_move = inputs.stability_threshold is not None
    best_move = _find_best_move(tree, context, backup) if is_tracking_best_move else zero
    return tree, BestFirstState(jnp.int32(1), backup, best_move, stable_count=zero)


def expand_leaf(
    tree: MinimaxTree, context: SearchContext, state: BestFirstState, select_children: PruningRule
) -> tuple[MinimaxTree, BestFirstState]:
    """Expands the leaf that the last backup selected, and starts a backup from it."""
    inputs = context.inputs
    node_index = state.node_count
    tree, leaf = trees.attach_leaf(tree, state.backup.next_leaf_id, node_index)
    gains = evaluate_leaf(context, leaf, node_index)
    tree, backup = trees.write_children(
        tree, node_index, leaf, gains, inputs.last_ply, functools.partial(select_children, inputs)
    )
    return tree, state._replace(node_count=node_index + 1, backup=backup)


def track_best_move(
    tree: MinimaxTree, context: SearchContext, state: BestFirstState
) -> BestFirstState:
    """Updates `best_move` and `stable_count`, if there is a `stability_threshold`."""
    if context.inputs.stability_threshold is None:
        return state
    best_move = _find_best_move(tree, context, state.backup)
    stable_count = jnp.where(best_move == state.best_move, state.stable_count + 1, 0)
    return state._replace(best_move=best_move, stable_count=stable_count)


def should_continue(inputs: SearchInputs, state: BestFirstState) -> Bool[Array, " ..."] | bool:
    """Returns false once the best move has been stable for `stability_threshold` backups."""
    if inputs.stability_threshold is None:
        return True
    return state.stable_count < inputs.stability_threshold


def is_decided_at_root(
    tree: MinimaxTree, context: SearchContext, state: BestFirstState
) -> Bool[Array, ""]:
    """Returns whether the root has only one child, or no child in `target_mask`.

    The shortcut is exact because best-first search always plays a child of the root.
    """
    return is_decided_by_children(context.inputs, read_row(tree.values, 0) != trees.NO_CHILD)


def summarize_search(tree: MinimaxTree, context: SearchContext, state: BestFirstState) -> Summary:
    """Returns the move and the statistics of a search that has stopped."""
    is_solved = state.is_solved
    next_parent_index, _ = packing.unpack_leaf_id(state.backup.next_leaf_id)
    depth_node_index = jnp.where(is_solved, state.node_count - 1, next_parent_index)
    return Summary(
        move=_find_best_move(tree, context, state.backup),
        lapsed=context.inputs.is_lapse,
        expansions=state.node_count,
        solved=is_solved,
        depth=read_row(tree.ply, depth_node_index),
    )


BEST_FIRST = Algorithm(
    get_tree_shapes=trees.get_tree_shapes,
    expand_root=expand_root,
    expand_leaf=expand_leaf,
    backup_step=trees.backup_step,
    finish_iteration=track_best_move,
    summarize_search=summarize_search,
    should_continue=should_continue,
    select_children=select_within_threshold,
    is_decided_at_root=is_decided_at_root,
    # Each step writes only the edges in its parent's row, and no later step reads those.
    has_independent_backup_steps=True,
)
"""Best-first search, the default `Algorithm` of `search.planner`."""
