"""Monte Carlo tree search with greedy playouts, in the version that treats both players alike.

Only visited nodes have a row. Unvisited children all have the same score, so a node's children are
first visited in order of decreasing gain, and their statistics are stored by that rank. A node's
scores change only when a backup passes through it, so the backup also selects the next leaf.
"""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Bool, Float, Int, UInt8

from jaxplan.board import SQUARES
from jaxplan.core.params import Normal, Param
from jaxplan.search.algorithms import best_first, move_order, packing
from jaxplan.search.algorithms.inputs import Leaf, SearchContext, SearchInputs, evaluate_leaf
from jaxplan.search.algorithms.interface import Algorithm, Candidates, PruningRule, Summary
from jaxplan.search.algorithms.move_order import BEFORE_FIRST_MOVE, NO_MOVE
from jaxplan.search.algorithms.playouts import (
    EVALUATIONS_PER_ITERATION,
    NO_WINNER,
    play_out,
    update_winner,
)
from jaxplan.search.heuristic.evaluation import Gains
from jaxplan.search.heuristic.layout import SIMD_LANE_COUNT, add_opponent_piece, swap_sides
from jaxplan.search.kernel import (
    Table,
    compile_as_one_kernel,
    prevent_fusion,
    read_row,
    write_row,
)
from jaxplan.search.parameters import SPECS

_UNVISITED_SCORE = np.float32(0.5)
_RANKS = np.arange(SIMD_LANE_COUNT, dtype=np.int32)


class MctsTree(NamedTuple):
    """Tables with one row per iteration. The columns are the children's ranks, unless noted.

    Attributes:
        move_keys: By square, the key of each child. Its flag is set if the move completes a line.
        lines: By line, the node's encoded board, from the perspective of its children's mover.
        visits: The number of playouts through each child.
        rewards: Their total reward for the node's mover, with 1 for a win and 0.5 for a draw.
        next_parents: For each visited child, the node at which selection through it would end.
        squares: The square of each visited child.
        link: The node's parent and its rank among its siblings, from `packing.pack_leaf_id`.
        next_key: The key of its first unvisited child, or `NO_MOVE`.
        visited_child_count: The number of its children that have been visited.
        ply: Its distance from the root.
        winner: The player who has a line on its board, as `playouts.update_winner` defines it.
    """

    move_keys: Int[Table, "_ 48"]
    lines: UInt8[Table, "_ 48"]
    visits: Float[Table, "_ 48"]
    rewards: Float[Table, "_ 48"]
    next_parents: Int[Table, "_ 36"]
    squares: UInt8[Table, "_ 36"]
    link: Int[Table, " _"]
    next_key: Int[Table, " _"]
    visited_child_count: Int[Table, " _"]
    ply: Int[Table, " _"]
    winner: Int[Table, " _"]


class MctsBackup(NamedTuple):
    """The progress of a backup.

    Attributes:
        node_index: The row of the node that the backup has reached.
        reward: The playout's reward for the player who moved to that node.
        next_parent: The node whose first unvisited child selection would reach from that node.
        exploration_constant: The parameter of that name.
    """

    node_index: Int[Array, " ..."]
    reward: Float[Array, " ..."]
    next_parent: Int[Array, " ..."]
    exploration_constant: Float[Array, " ..."]


class MctsState(NamedTuple):
    """The `SearchState` of Monte Carlo tree search, which a stopping rule receives.

    Attributes:
        node_count: The number of iterations, of which the first expands the root.
        backup: The current backup. It is at the root whenever the stopping rule applies.
        best_move: The square of the root's most visited child.
        stable_count: The number of consecutive backups that have not changed `best_move`.
        visit_lead: That child's visits minus those of the next most visited one.
        is_solved: Whether the search ends early because the remaining budget cannot change the
            move. It stays false if the caller needs the statistics of the complete search.
    """

    node_count: Int[Array, " ..."]
    backup: MctsBackup
    best_move: Int[Array, " ..."]
    stable_count: Int[Array, " ..."]
    visit_lead: Int[Array, " ..."]
    is_solved: Bool[Array, " ..."]


class _Selection(NamedTuple):
    """The child that an iteration visits, and the next sibling to be visited after it."""

    leaf: Leaf
    square: Int[Array, ""]
    rank: Int[Array, ""]
    winner: Int[Array, ""]
    sibling_key: Int[Array, ""]


class _EdgeUpdate(NamedTuple):
    """The new statistics of the edge with `rank`, and the backup after it has passed that edge."""

    rank: Int[Array, ""]
    visit_count: Float[Array, ""]
    total_reward: Float[Array, ""]
    parent_backup: MctsBackup


def get_tree_shapes(capacity: int) -> MctsTree:
    """Returns the shapes of a tree with `capacity` rows."""
    scalar_table = jax.ShapeDtypeStruct((capacity,), jnp.int32)
    statistics_table = jax.ShapeDtypeStruct((capacity, SIMD_LANE_COUNT), jnp.float32)
    return MctsTree(
        move_keys=jax.ShapeDtypeStruct((capacity, SIMD_LANE_COUNT), jnp.int32),
        lines=jax.ShapeDtypeStruct((capacity, SIMD_LANE_COUNT), jnp.uint8),
        visits=statistics_table,
        rewards=statistics_table,
        next_parents=jax.ShapeDtypeStruct((capacity, SQUARES), jnp.int32),
        squares=jax.ShapeDtypeStruct((capacity, SQUARES), jnp.uint8),
        link=scalar_table,
        next_key=scalar_table,
        visited_child_count=scalar_table,
        ply=scalar_table,
        winner=scalar_table,
    )


def _write_node(
    tree: MctsTree,
    context: SearchContext,
    node_index: Int[Array, ""],
    leaf: Leaf,
    gains: Gains,
    select_children: PruningRule,
) -> tuple[MctsTree, Int[Array, ""]]:
    """Gives `leaf` its unvisited children in row `node_index`, and returns the first one's key."""
    max_gain = prevent_fusion(lambda: gains.max_relative)()
    candidates = Candidates(gains.relative, max_gain, leaf.ply, node_index)
    is_child = select_children(context.inputs, candidates)
    keys = move_order.pack_move_keys(gains.relative - max_gain, is_child, gains.is_win)
    move_keys = write_row(tree.move_keys, keys, node_index)
    first_key = prevent_fusion(move_order.find_next_key)(
        read_row(move_keys, node_index), jnp.asarray(BEFORE_FIRST_MOVE)
    )
    zeros = jnp.zeros(SIMD_LANE_COUNT, jnp.float32)
    return tree._replace(
        move_keys=move_keys,
        lines=write_row(tree.lines, swap_sides(leaf.lines), node_index),
        visits=write_row(tree.visits, zeros, node_index),
        rewards=write_row(tree.rewards, zeros, node_index),
        next_key=write_row(tree.next_key, first_key, node_index),
        visited_child_count=write_row(tree.visited_child_count, 0, node_index),
        ply=write_row(tree.ply, leaf.ply, node_index),
    ), first_key


def expand_root(
    tree: MctsTree, context: SearchContext, gains: Gains, select_children: PruningRule
) -> tuple[MctsTree, MctsState]:
    """Runs the first iteration. It omits the playout, whose result no score depends on."""
    inputs = context.inputs
    zero = jnp.int32(0)
    tree, first_key = _write_node(tree, context, zero, inputs.root, gains, select_children)
    tree = tree._replace(winner=write_row(tree.winner, NO_WINNER, zero))
    exploration_constant = inputs.algorithm_params["exploration_constant"]
    return tree, MctsState(
        node_count=jnp.int32(1),
        backup=MctsBackup(zero, jnp.float32(0), zero, exploration_constant),
        best_move=move_order.get_square(first_key),
        stable_count=zero,
        visit_lead=zero,
        is_solved=jnp.bool_(False),
    )


def _select_child(tree: MctsTree, inputs: SearchInputs, parent_index: Int[Array, ""]) -> _Selection:
    """Returns the first unvisited child of the node `parent_index`."""
    key = read_row(tree.next_key, parent_index)
    square = move_order.get_square(key)
    parent_ply = read_row(tree.ply, parent_index)
    parent_lines = read_row(tree.lines, parent_index).astype(jnp.int32)
    parent_winner = read_row(tree.winner, parent_index)
    sibling_key = move_order.find_next_key(read_row(tree.move_keys, parent_index), key)
    # A full board has no children, so every visit selects it again, as its parent's only child.
    fills_board = parent_ply == inputs.last_ply
    return _Selection(
        leaf=Leaf(add_opponent_piece(parent_lines, square), jnp.float32(0), parent_ply + 1),
        square=square,
        rank=jnp.where(fills_board, 0, read_row(tree.visited_child_count, parent_index)),
        winner=update_winner(inputs, parent_winner, parent_ply, move_order.get_flag(key)),
        sibling_key=jnp.where(fills_board, key, sibling_key),
    )


def expand_leaf(
    tree: MctsTree, context: SearchContext, state: MctsState, select_children: PruningRule
) -> tuple[MctsTree, MctsState]:
    """Plays out from the leaf that the last backup selected, and gives that leaf its children."""
    inputs = context.inputs
    node_index = state.node_count
    parent_index = state.backup.next_parent
    child = prevent_fusion(lambda: _select_child(tree, inputs, parent_index))()
    tree = tree._replace(
        squares=write_row(tree.squares, child.square, parent_index, child.rank),
        next_key=write_row(tree.next_key, child.sibling_key, parent_index),
        visited_child_count=write_row(tree.visited_child_count, child.rank + 1, parent_index),
        link=write_row(tree.link, packing.pack_leaf_id(parent_index, child.rank), node_index),
        winner=write_row(tree.winner, child.winner, node_index),
    )
    noise_index = node_index * EVALUATIONS_PER_ITERATION
    # As in the lab's program, a node gets children even if its game is over.
    gains = evaluate_leaf(context, child.leaf, noise_index)
    tree, _ = _write_node(tree, context, node_index, child.leaf, gains, select_children)
    backup = state.backup._replace(
        node_index=node_index,
        reward=play_out(context, child.leaf, child.winner, noise_index + 1),
        next_parent=jnp.where(child.leaf.ply > inputs.last_ply, parent_index, node_index),
    )
    return tree, state._replace(node_count=node_index + 1, backup=backup)


def _update_edge(tree: MctsTree, backup: MctsBackup) -> _EdgeUpdate:
    """Returns the edge to the backup's node after the playout, and the parent's next selection."""
    parent_index, rank = packing.unpack_leaf_id(read_row(tree.link, backup.node_index))

    @prevent_fusion
    def add_playout() -> tuple[Float[Array, " 48"], Float[Array, " 48"]]:
        is_updated = rank == _RANKS
        return (
            read_row(tree.visits, parent_index) + is_updated,
            read_row(tree.rewards, parent_index) + is_updated * backup.reward,
        )

    visits, rewards = add_playout()
    # The parent's own first visit passed through none of its children.
    log_parent_visits = prevent_fusion(lambda: jnp.log(move_order.sum_counts(visits) + 1))()

    @prevent_fusion
    def compute_packed_scores() -> Int[Array, " 48"]:
        bonuses = backup.exploration_constant * jnp.sqrt(log_parent_visits / visits)
        # A tie goes to the lower rank, which has the higher tag.
        scores = packing.pack_value(rewards / visits + bonuses, packing.MAX_TAG - _RANKS)
        return jnp.where(visits > 0, scores, NO_MOVE)

    best_score = prevent_fusion(move_order.find_max)(compute_packed_scores())
    best_rank = packing.MAX_TAG - packing.get_tag(best_score)
    parent_through_best = jnp.where(
        best_rank == rank, backup.next_parent, read_row(tree.next_parents, parent_index, best_rank)
    )
    has_unvisited_child = read_row(tree.next_key, parent_index) != NO_MOVE
    is_unvisited_best = has_unvisited_child & (packing.unpack_value(best_score) < _UNVISITED_SCORE)
    return _EdgeUpdate(
        rank=rank,
        visit_count=read_row(visits, rank),
        total_reward=read_row(rewards, rank),
        parent_backup=backup._replace(
            node_index=parent_index,
            reward=1 - backup.reward,
            next_parent=jnp.where(is_unvisited_best, parent_index, parent_through_best),
        ),
    )


def backup_step(tree: MctsTree, backup: MctsBackup) -> tuple[MctsTree, MctsBackup]:
    """Adds the playout to the node's edge in its parent, and moves to the parent."""
    # Without the mark, XLA would split the search's kernel at this loop body.
    update = compile_as_one_kernel(lambda: _update_edge(tree, backup))()
    index = update.parent_backup.node_index, update.rank
    tree = tree._replace(
        visits=write_row(tree.visits, update.visit_count, *index),
        rewards=write_row(tree.rewards, update.total_reward, *index),
        next_parents=write_row(tree.next_parents, backup.next_parent, *index),
    )
    return tree, update.parent_backup


def track_best_move(tree: MctsTree, context: SearchContext, state: MctsState) -> MctsState:
    """Updates the fields of `state` that describe the root's most visited child."""
    inputs = context.inputs

    @prevent_fusion
    def update_state() -> MctsState:
        # A tie goes to the lower rank, which has the higher tag.
        visit_counts = read_row(tree.visits, 0).astype(jnp.int32)
        keys = visit_counts * (packing.MAX_TAG + 1) + (packing.MAX_TAG - _RANKS)
        best_key = move_order.find_max(keys)
        second_key = move_order.find_next_key(keys, best_key)
        best_rank = packing.MAX_TAG - packing.get_tag(best_key)
        best_move = read_row(tree.squares, 0, best_rank).astype(jnp.int32)
        visit_lead = best_key // (packing.MAX_TAG + 1) - second_key // (packing.MAX_TAG + 1)
        is_move_final = visit_lead > inputs.budget - state.node_count
        return state._replace(
            best_move=best_move,
            stable_count=jnp.where(best_move == state.best_move, state.stable_count + 1, 0),
            visit_lead=visit_lead,
            is_solved=is_move_final & (inputs.target_mask is not None),
        )

    return update_state()


def select_all_moves(inputs: SearchInputs, candidates: Candidates) -> Bool[Array, " 48"]:
    """Selects every legal move."""
    return candidates.is_legal


def summarize_search(tree: MctsTree, context: SearchContext, state: MctsState) -> Summary:
    """Returns the move and the statistics of a search that has stopped."""
    return Summary(
        move=state.best_move,
        lapsed=context.inputs.is_lapse,
        expansions=state.node_count,
        solved=jnp.bool_(False),
        depth=read_row(tree.ply, state.backup.next_parent),
    )


MCTS = Algorithm(
    get_tree_shapes=get_tree_shapes,
    expand_root=expand_root,
    expand_leaf=expand_leaf,
    backup_step=backup_step,
    finish_iteration=track_best_move,
    summarize_search=summarize_search,
    should_continue=best_first.should_continue,
    select_children=select_all_moves,
    spec={
        # An iteration costs about ten expansions, so the prior favours smaller budgets.
        "stopping_probability": dataclasses.replace(
            SPECS["wide"]["stopping_probability"],
            prior=Normal(0.013, 1.2, "log"),
            population_bounds=(0.005, 1),
        ),
        "exploration_constant": Param(
            0.5, (0.05, 10), (0.2, 2), "log", Normal(0.5, 0.7, "log"), domain=(0, 1e3)
        ),
    },
    replaced_params=("pruning_threshold", "stopping_probability"),
    # Each step writes only the edges in its parent's row, and no later step reads those.
    has_independent_backup_steps=True,
)
"""Monte Carlo tree search, with an `exploration_constant` instead of a `pruning_threshold`."""
