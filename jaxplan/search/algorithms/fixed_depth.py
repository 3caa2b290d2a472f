"""Depth-first negamax with alpha-beta pruning, to a fixed depth.

The tree is the recursion's stack, so row `ply` holds the node at that ply of the current path. An
iteration visits one child, and its backup pops every node that has no child left to visit.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Bool, Float, Int

from jaxplan.core.params import Normal, Param
from jaxplan.search.algorithms import move_order
from jaxplan.search.algorithms.inputs import (
    Leaf,
    SearchContext,
    evaluate_leaf,
    round_stochastically,
    sample_uniform,
)
from jaxplan.search.algorithms.interface import Algorithm, Candidates, PruningRule, Summary
from jaxplan.search.algorithms.move_order import NO_MOVE
from jaxplan.search.algorithms.pruning import is_decided_by_children, select_within_threshold
from jaxplan.search.heuristic.evaluation import Gains
from jaxplan.search.heuristic.layout import SIMD_LANE_COUNT, add_opponent_piece, swap_sides
from jaxplan.search.kernel import (
    Reduction,
    Table,
    prevent_fusion,
    read_row,
    reduce_together,
    write_row,
)

# The cost is exponential in the depth. At this one, a search without pruning can take seconds.
MAX_DEPTH = 8
# A win is worth this minus its ply. It is also the half-width of the root's window.
_WIN_VALUE = np.float32(10_000)


class SearchStack(NamedTuple):
    """Tables with one row for each node on the path from the root to the current node.

    Attributes:
        move_keys: The key of the child at each square, from `move_order.pack_move_keys`. Its flag
            is set if the child is a leaf, whose value is final.
        values: The heuristic value of the child at each square, for the node's mover.
        lines: The node's encoded board, from the perspective of its children's mover.
        visited_key: The key of the child that is being visited.
        alpha: The lower limit of the node's window, before that visit.
        beta: The upper limit of the node's window.
    """

    move_keys: Int[Table, "_ 48"]
    values: Float[Table, "_ 48"]
    lines: Int[Table, "_ 48"]
    visited_key: Int[Table, " _"]
    alpha: Float[Table, " _"]
    beta: Float[Table, " _"]


class Frame(NamedTuple):
    """The node at the top of the stack, which is also the `Backup` of this algorithm.

    Attributes:
        ply: The node's distance from the root.
        alpha: The lower limit of its window. It is the node's result once the node is complete.
        beta: The upper limit of its window.
        next_key: The key of its next child, or `NO_MOVE` if the node is complete.
        best_move: The root's move that last raised the root's `alpha`.
    """

    ply: Int[Array, " ..."]
    alpha: Float[Array, " ..."]
    beta: Float[Array, " ..."]
    next_key: Int[Array, " ..."]
    best_move: Int[Array, " ..."]

    @property
    def node_index(self) -> Int[Array, " ..."]:
        """The row to pop, or 0 to end the backup at a node that has another child to visit."""
        return jnp.where(self.next_key == NO_MOVE, self.ply, 0)


class FixedDepthState(NamedTuple):
    """The `SearchState` of fixed-depth search, which a stopping rule receives.

    Attributes:
        backup: The node at the top of the stack.
        depth_limit: The ply of the leaves, which is `depth` rounded up or down at random.
        expansion_count: The number of expanded nodes, including the root.
        max_ply: The ply of the deepest expanded node.
    """

    backup: Frame
    depth_limit: Int[Array, " ..."]
    expansion_count: Int[Array, " ..."]
    max_ply: Int[Array, " ..."]

    @property
    def node_count(self) -> Int[Array, " ..."]:
        """The number of nodes on the stack."""
        return self.backup.ply + 1

    @property
    def is_solved(self) -> Bool[Array, " ..."]:
        """Whether the root is complete. Between iterations, no other complete node is on top."""
        return self.backup.next_key == NO_MOVE


class _ChildMaxima(NamedTuple):
    """The key of a node's first child, and the highest value among its children."""

    first_key: Int[Array, ""]
    value: Float[Array, ""]


def get_stack_shapes(capacity: int) -> SearchStack:
    """Returns the shapes of a stack with `capacity` rows."""
    return SearchStack(
        move_keys=jax.ShapeDtypeStruct((capacity, SIMD_LANE_COUNT), jnp.int32),
        values=jax.ShapeDtypeStruct((capacity, SIMD_LANE_COUNT), jnp.float32),
        lines=jax.ShapeDtypeStruct((capacity, SIMD_LANE_COUNT), jnp.int32),
        visited_key=jax.ShapeDtypeStruct((capacity,), jnp.int32),
        alpha=jax.ShapeDtypeStruct((capacity,), jnp.float32),
        beta=jax.ShapeDtypeStruct((capacity,), jnp.float32),
    )


def _push_node(
    stack: SearchStack,
    context: SearchContext,
    leaf: Leaf,
    gains: Gains,
    expansion_index: Int[Array, ""],
    select_children: PruningRule,
) -> tuple[SearchStack, _ChildMaxima]:
    """Writes the children of `leaf` to the row of its ply."""
    inputs = context.inputs
    max_gain, base_value = prevent_fusion(lambda: (gains.max_relative, leaf.value + gains.common))()
    is_child = select_children(
        inputs, Candidates(gains.relative, max_gain, leaf.ply, expansion_index)
    )
    fills_board = leaf.ply == inputs.last_ply
    # The published noise on a win is normal with a standard deviation of 0.1. It only orders the
    # wins of one ply at random, and uniform noise does the same at a lower cost.
    counters = expansion_index * SIMD_LANE_COUNT + jnp.arange(SIMD_LANE_COUNT, dtype=jnp.int32)
    win_values = _WIN_VALUE - (leaf.ply + 1) + (sample_uniform(inputs, counters) - 0.5)
    values = jnp.where(fills_board, 0, base_value + gains.relative)
    values = jnp.where(gains.is_win, win_values, values)
    keys = move_order.pack_move_keys(
        gains.relative - max_gain, is_child, gains.is_win | fills_board
    )
    stack = stack._replace(
        move_keys=write_row(stack.move_keys, keys, leaf.ply),
        values=write_row(stack.values, jnp.where(is_child, values, -jnp.inf), leaf.ply),
        lines=write_row(stack.lines, swap_sides(leaf.lines), leaf.ply),
    )
    first_key, max_value_bits = reduce_together(
        Reduction(jnp.maximum, NO_MOVE, read_row(stack.move_keys, leaf.ply)),
        Reduction(jnp.maximum, NO_MOVE, move_order.encode_floats(read_row(stack.values, leaf.ply))),
    )
    return stack, _ChildMaxima(first_key, move_order.decode_floats(max_value_bits))


def expand_root(
    stack: SearchStack, context: SearchContext, gains: Gains, select_children: PruningRule
) -> tuple[SearchStack, FixedDepthState]:
    """Draws the depth, and pushes the root. A search of depth 1 is then complete."""
    inputs = context.inputs
    zero = jnp.int32(0)
    # The counters from 0 belong to the noise on wins.
    depth_limit = round_stochastically(inputs, inputs.algorithm_params["depth"], jnp.int32(-1))
    stack, maxima = _push_node(stack, context, inputs.root, gains, zero, select_children)
    is_complete = depth_limit <= 1
    frame = Frame(
        ply=zero,
        alpha=jnp.where(is_complete, maxima.value, -_WIN_VALUE),
        beta=jnp.asarray(_WIN_VALUE),
        next_key=jnp.where(is_complete, NO_MOVE, maxima.first_key),
        best_move=jnp.where(
            is_complete,
            lax.argmax(read_row(stack.values, 0), 0, jnp.int32),
            move_order.get_square(maxima.first_key),
        ),
    )
    return stack, FixedDepthState(frame, depth_limit, expansion_count=jnp.int32(1), max_ply=zero)


def visit_child(
    stack: SearchStack, context: SearchContext, state: FixedDepthState, select_children: PruningRule
) -> tuple[SearchStack, FixedDepthState]:
    """Pushes the next child of the top node, and completes it if that needs no further visit."""
    parent = state.backup

    @prevent_fusion
    def read_child() -> Leaf:
        square = move_order.get_square(parent.next_key)
        return Leaf(
            lines=add_opponent_piece(read_row(stack.lines, parent.ply), square),
            value=-read_row(stack.values, parent.ply, square),
            ply=parent.ply + 1,
        )

    leaf = read_child()
    stack = stack._replace(
        visited_key=write_row(stack.visited_key, parent.next_key, parent.ply),
        alpha=write_row(stack.alpha, parent.alpha, parent.ply),
        beta=write_row(stack.beta, parent.beta, parent.ply),
    )
    # A step cannot branch around its writes, so a finished game is expanded too, without effect.
    gains = evaluate_leaf(context, leaf, state.expansion_count)
    stack, maxima = _push_node(stack, context, leaf, gains, state.expansion_count, select_children)

    @prevent_fusion
    def advance_state() -> FixedDepthState:
        is_game_over = move_order.get_flag(parent.next_key)
        # If all children are leaves, their maximum has the same effect as visiting them in order.
        has_only_leaves = leaf.ply + 1 >= state.depth_limit
        alpha = jnp.where(has_only_leaves, jnp.maximum(-parent.beta, maxima.value), -parent.beta)
        frame = Frame(
            ply=leaf.ply,
            alpha=jnp.where(is_game_over, leaf.value, alpha),
            beta=-parent.alpha,
            next_key=jnp.where(is_game_over | has_only_leaves, NO_MOVE, maxima.first_key),
            best_move=parent.best_move,
        )
        return state._replace(
            backup=frame,
            expansion_count=state.expansion_count + ~is_game_over,
            max_ply=jnp.maximum(state.max_ply, jnp.where(is_game_over, 0, leaf.ply)),
        )

    return stack, advance_state()


def pop_node(stack: SearchStack, child: Frame) -> tuple[SearchStack, Frame]:
    """Passes the result of the complete node `child` to its parent, and finds the next sibling."""
    ply = child.ply - 1
    visited_key = read_row(stack.visited_key, ply)
    previous_alpha = read_row(stack.alpha, ply)
    beta = read_row(stack.beta, ply)
    alpha = jnp.maximum(previous_alpha, -child.alpha)
    next_key = move_order.find_next_key(read_row(stack.move_keys, ply), visited_key)
    is_new_best_move = (ply == 0) & (alpha > previous_alpha)
    return stack, Frame(
        ply=ply,
        alpha=alpha,
        beta=beta,
        next_key=jnp.where(alpha >= beta, NO_MOVE, next_key),
        best_move=jnp.where(is_new_best_move, move_order.get_square(visited_key), child.best_move),
    )


def is_decided_at_root(
    stack: SearchStack, context: SearchContext, state: FixedDepthState
) -> Bool[Array, ""]:
    """Returns whether the root has only one child, or no child in `target_mask`."""
    return is_decided_by_children(context.inputs, read_row(stack.move_keys, 0) != NO_MOVE)


def summarize_search(stack: SearchStack, context: SearchContext, state: FixedDepthState) -> Summary:
    """Returns the move and the statistics of a search that has stopped."""
    return Summary(
        move=state.backup.best_move,
        lapsed=context.inputs.is_lapse,
        expansions=state.expansion_count,
        solved=jnp.bool_(False),
        depth=state.max_ply,
    )


FIXED_DEPTH = Algorithm(
    get_tree_shapes=get_stack_shapes,
    expand_root=expand_root,
    expand_leaf=visit_child,
    backup_step=pop_node,
    finish_iteration=lambda stack, context, state: state,
    summarize_search=summarize_search,
    should_continue=lambda inputs, state: True,
    select_children=select_within_threshold,
    spec={"depth": Param(4.0, (1, 6), (2, 5), prior=Normal(4, 1), domain=(1, MAX_DEPTH))},
    replaced_params=("stopping_probability", "stability_threshold"),
    lesions={"tree": {"depth": 1.0}},
    capacity=MAX_DEPTH + 1,
    is_decided_at_root=is_decided_at_root,
    # A backup writes nothing.
    has_independent_backup_steps=True,
)
"""Alpha-beta search to a given `depth`, which replaces `stopping_probability`."""
