"""The tree of best-first search, and the operations on its rows.

Only expanded nodes have a row, in the order of their expansion. A row holds the edges to the
node's children, in the format that `packing.py` describes.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Bool, Float, Int, UInt8

from jaxplan.board import SQUARES
from jaxplan.search.algorithms import packing
from jaxplan.search.algorithms.inputs import Leaf
from jaxplan.search.algorithms.interface import Candidates
from jaxplan.search.heuristic.evaluation import Gains
from jaxplan.search.heuristic.layout import (
    SIMD_LANE_COUNT,
    SQUARE_LANE_COUNT,
    add_opponent_piece,
    swap_sides,
)
from jaxplan.search.kernel import (
    INT32_MIN,
    Reduction,
    Table,
    compile_as_one_kernel,
    compute_unless_cached,
    prevent_fusion,
    read_row,
    reduce_together,
    write_cache,
    write_row,
)

# The heuristic value of a winning move.
_WIN_VALUE = 10_000.0
# The outcome of a win is this, minus its ply. A faster win is therefore better.
_WIN_OUTCOME = 40
# The packed value of a square that is not a child.
NO_CHILD = INT32_MIN
# The columns of `MinimaxTree.sibling_maxima` are the fields of `EdgeMaxima`, and then this one.
_CACHED_SQUARE_COLUMN = 4


class MinimaxTree(NamedTuple):
    """Tables with one row per expanded node. Unused rows hold the data of an earlier search.

    Attributes:
        values: The packed value of the child at each square, or `NO_CHILD`.
        bounds: The packed bounds on the outcome of the child at each square.
        lines: The node's encoded board, from the perspective of its children's mover.
        next_leaf_ids: For each expanded child, by rank, the leaf that selection would reach
            through it. Selection therefore needs no descent.
        leaf_id: The node's identifier before its expansion, which holds its parent and square.
        rank: The number of its siblings that were expanded before it.
        expanded_child_count: The number of its children that have been expanded.
        ply: Its distance from the root.
        sibling_maxima: The `EdgeMaxima` of its children other than the one through which the last
            backup passed, followed by that child's square. Most backups take the same path as the
            previous one, and then need no reduction over the row.
    """

    values: Int[Table, "_ 48"]
    bounds: Int[Table, "_ 48"]
    lines: UInt8[Table, "_ 48"]
    next_leaf_ids: Int[Table, "_ 36"]
    leaf_id: Int[Table, " _"]
    rank: Int[Table, " _"]
    expanded_child_count: Int[Table, " _"]
    ply: Int[Table, " _"]
    sibling_maxima: Int[Table, "_ 5"]


class EdgeMaxima(NamedTuple):
    """The maxima over one node's packed edges. Each includes the tag of the child that attains it.

    Attributes:
        value: The maximum packed value.
        unsolved_value: The maximum packed value among the unsolved children.
        lower_bound_key: The maximum of `packing.to_lower_bound_key` of the bounds.
        bounds: The maximum packed bounds, which hold the maximum upper bound.
    """

    value: Int[Array, " ..."]
    unsolved_value: Int[Array, " ..."]
    lower_bound_key: Int[Array, " ..."]
    bounds: Int[Array, " ..."]

    @property
    def lower_bound(self) -> Int[Array, " ..."]:
        """The lower bound on the node's outcome, for its mover."""
        return packing.from_lower_bound_key(self.lower_bound_key)

    @property
    def upper_bound(self) -> Int[Array, " ..."]:
        """The upper bound on the node's outcome, for its mover."""
        return packing.get_upper_bound(self.bounds)

    @property
    def is_solved(self) -> Bool[Array, " ..."]:
        """Whether the node's outcome is known."""
        return self.lower_bound == self.upper_bound


class BackupState(NamedTuple):
    """The progress of a backup.

    Attributes:
        node_index: The row of the node that the backup has reached.
        maxima: The maxima over that node's edges.
        next_leaf_id: The leaf that selection would reach from that node.
    """

    node_index: Int[Array, " ..."]
    maxima: EdgeMaxima
    next_leaf_id: Int[Array, " ..."]


class _EdgeScalars(NamedTuple):
    """The scalars that all edges of a new row share. The packed bounds have no tag yet."""

    max_gain: Float[Array, ""]
    base_value: Float[Array, ""]
    unsolved_bounds: Int[Array, ""]
    win_bounds: Int[Array, ""]


class _EdgeUpdate(NamedTuple):
    """The location and the new contents of an edge, and the maxima over the edges beside it."""

    parent_index: Int[Array, ""]
    square: Int[Array, ""]
    rank: Int[Array, ""]
    value: Int[Array, ""]
    bounds: Int[Array, ""]
    siblings: Int[Array, " 5"]


def get_tree_shapes(capacity: int) -> MinimaxTree:
    """Returns the shapes of a tree with `capacity` rows."""
    scalar_table = jax.ShapeDtypeStruct((capacity,), jnp.int32)
    return MinimaxTree(
        values=jax.ShapeDtypeStruct((capacity, SIMD_LANE_COUNT), jnp.int32),
        bounds=jax.ShapeDtypeStruct((capacity, SIMD_LANE_COUNT), jnp.int32),
        lines=jax.ShapeDtypeStruct((capacity, SIMD_LANE_COUNT), jnp.uint8),
        next_leaf_ids=jax.ShapeDtypeStruct((capacity, SQUARES), jnp.int32),
        leaf_id=scalar_table,
        rank=scalar_table,
        expanded_child_count=scalar_table,
        ply=scalar_table,
        sibling_maxima=jax.ShapeDtypeStruct((capacity, _CACHED_SQUARE_COLUMN + 1), jnp.int32),
    )


def _get_edge_keys(values: Int[Array, " *edges"], bounds: Int[Array, " *edges"]) -> EdgeMaxima:
    """Returns the `EdgeMaxima` that each edge would give if it were its node's only edge."""
    is_solved = packing.get_lower_bound(bounds) == packing.get_upper_bound(bounds)
    unsolved_values = jnp.where(is_solved, NO_CHILD, values)
    return EdgeMaxima(values, unsolved_values, packing.to_lower_bound_key(bounds), bounds)


def _get_sibling_maxima(
    tree: MinimaxTree, node_index: Int[Array, ""], square: Int[Array, ""]
) -> Int[Array, " 5"]:
    """Returns the row of `tree.sibling_maxima` for the edges of a node other than `square`."""

    @compile_as_one_kernel
    def reduce_row() -> Int[Array, " 5"]:
        # XLA would turn a plain range into the loop's index, and compare that in 64-bit lanes.
        is_sibling = -square != -np.arange(SQUARE_LANE_COUNT, dtype=np.int32)
        values = read_row(tree.values, node_index)[:SQUARE_LANE_COUNT]
        bounds = read_row(tree.bounds, node_index)[:SQUARE_LANE_COUNT]
        keys = _get_edge_keys(values, jnp.where(is_sibling, bounds, packing.PRUNED_BOUNDS))
        keys = keys._replace(value=jnp.where(is_sibling, values, NO_CHILD))
        maxima = reduce_together(*(Reduction(jnp.maximum, INT32_MIN, key) for key in keys))
        return jnp.stack([*maxima, square])

    is_cached = read_row(tree.sibling_maxima, node_index, _CACHED_SQUARE_COLUMN) == square
    read_cache = functools.partial(read_row, tree.sibling_maxima, node_index)
    return compute_unless_cached(is_cached, read_cache, reduce_row)


def attach_leaf(
    tree: MinimaxTree, leaf_id: Int[Array, ""], node_index: Int[Array, ""]
) -> tuple[MinimaxTree, Leaf]:
    """Links the unused row `node_index` to the parent of `leaf_id`, and returns that leaf."""
    parent_index, square = packing.unpack_leaf_id(leaf_id)

    @prevent_fusion
    def read_parent() -> tuple[Array, ...]:
        return (
            # On bytes, this and the later `swap_sides` take a quarter of the instructions.
            add_opponent_piece(read_row(tree.lines, parent_index), square),
            -packing.unpack_value(read_row(tree.values, parent_index, square)),
            read_row(tree.ply, parent_index) + 1,
            read_row(tree.expanded_child_count, parent_index),
        )

    lines, value, ply, rank = read_parent()
    tree = tree._replace(
        leaf_id=write_row(tree.leaf_id, leaf_id, node_index),
        rank=write_row(tree.rank, rank, node_index),
        expanded_child_count=write_row(tree.expanded_child_count, rank + 1, parent_index),
    )
    return tree, Leaf(lines.astype(jnp.int32), value, ply)


def write_children(
    tree: MinimaxTree,
    node_index: Int[Array, ""],
    leaf: Leaf,
    gains: Gains,
    last_ply: Int[Array, ""],
    compute_child_mask: Callable[[Candidates], Bool[Array, " 48"]],
) -> tuple[MinimaxTree, BackupState]:
    """Fills a row with the children of `leaf`, and returns the start of their backup.

    Args:
        tree: The tree so far.
        node_index: The row to fill.
        leaf: The node to expand.
        gains: The gains of its moves.
        last_ply: The ply at which one empty square remains.
        compute_child_mask: Returns which moves are not pruned.
    """
    fills_board = leaf.ply == last_ply

    @prevent_fusion
    def compute_edge_scalars() -> _EdgeScalars:
        win_outcome = _WIN_OUTCOME - leaf.ply - 1
        # After any other move, a win takes at least one more ply. A full board is a draw.
        max_outcome = jnp.where(fills_board, 0, win_outcome - 1)
        return _EdgeScalars(
            max_gain=gains.max_relative,
            base_value=leaf.value + gains.common,
            unsolved_bounds=packing.pack_bounds(-max_outcome, max_outcome, 0),
            win_bounds=packing.pack_bounds(win_outcome, win_outcome, 0),
        )

    scalars = compute_edge_scalars()
    is_child = compute_child_mask(
        Candidates(gains.relative, scalars.max_gain, leaf.ply, node_index)
    )
    squares = jnp.arange(SIMD_LANE_COUNT, dtype=jnp.int32)
    values = jnp.where(fills_board, 0, scalars.base_value + gains.relative)
    values = jnp.where(gains.is_win, _WIN_VALUE, values)
    bounds = jnp.where(gains.is_win, scalars.win_bounds, scalars.unsolved_bounds)
    packed_values = jnp.where(is_child, packing.pack_value(values, squares), NO_CHILD)
    # The OR stores each child's square as its tag.
    packed_bounds = jnp.where(is_child, bounds | squares, packing.PRUNED_BOUNDS)
    tree = tree._replace(
        values=write_row(tree.values, packed_values, node_index),
        bounds=write_row(tree.bounds, packed_bounds, node_index),
        lines=write_row(tree.lines, swap_sides(leaf.lines.astype(jnp.uint8)), node_index),
        expanded_child_count=write_row(tree.expanded_child_count, 0, node_index),
        ply=write_row(tree.ply, leaf.ply, node_index),
        sibling_maxima=write_cache(tree.sibling_maxima, -1, node_index, _CACHED_SQUARE_COLUMN),
    )
    # The unexpanded children have equal bounds unless they win, and a win solves the node. So the
    # maximum bounds are those of one edge, and an unsolved node has only unsolved children.
    maxima = _get_edge_keys(
        *reduce_together(
            Reduction(
                jnp.maximum, INT32_MIN, read_row(tree.values, node_index)[:SQUARE_LANE_COUNT]
            ),
            Reduction(
                jnp.maximum, INT32_MIN, read_row(tree.bounds, node_index)[:SQUARE_LANE_COUNT]
            ),
        )
    )
    next_leaf_id = packing.pack_leaf_id(node_index, packing.get_tag(maxima.unsolved_value))
    return tree, BackupState(node_index, maxima, next_leaf_id)


def _find_next_leaf(
    tree: MinimaxTree, node_index: Int[Array, ""], maxima: EdgeMaxima
) -> Int[Array, ""]:
    """Returns the leaf that is reached by following the best unsolved children from a node."""
    tag = packing.get_tag(maxima.unsolved_value)
    # A tag below 36 is the square of an unexpanded child. Any other tag encodes a rank.
    return jnp.where(
        tag < SQUARES,
        packing.pack_leaf_id(node_index, tag),
        read_row(tree.next_leaf_ids, node_index, packing.MAX_TAG - tag),
    )


def backup_step(tree: MinimaxTree, backup: BackupState) -> tuple[MinimaxTree, BackupState]:
    """Writes a node's negated value and bounds to its parent's edge, and moves to the parent."""

    # With more than eight operations in this function, XLA would not compile it as one kernel.
    @compile_as_one_kernel
    def read_edge() -> _EdgeUpdate:
        parent_index, square = packing.unpack_leaf_id(read_row(tree.leaf_id, backup.node_index))
        rank = read_row(tree.rank, backup.node_index)
        tag = packing.MAX_TAG - rank
        return _EdgeUpdate(
            parent_index,
            square,
            rank,
            value=packing.negate_value(backup.maxima.value, tag),
            bounds=packing.pack_bounds(-backup.maxima.upper_bound, -backup.maxima.lower_bound, tag),
            siblings=_get_sibling_maxima(tree, parent_index, square),
        )

    parent_index, square, rank, value, bounds, siblings = read_edge()
    tree = tree._replace(
        values=write_row(tree.values, value, parent_index, square),
        bounds=write_row(tree.bounds, bounds, parent_index, square),
        next_leaf_ids=write_row(tree.next_leaf_ids, backup.next_leaf_id, parent_index, rank),
        sibling_maxima=write_cache(tree.sibling_maxima, siblings, parent_index),
    )

    @compile_as_one_kernel
    def move_to_parent() -> BackupState:
        edge_keys = _get_edge_keys(value, bounds)
        maxima = EdgeMaxima(*(jnp.maximum(siblings[i], key) for i, key in enumerate(edge_keys)))
        return BackupState(parent_index, maxima, _find_next_leaf(tree, parent_index, maxima))

    return tree, move_to_parent()


def find_best_move(
    tree: MinimaxTree, root_maxima: EdgeMaxima, root_gains: Float[Array, " 48"]
) -> Int[Array, ""]:
    """Returns the square with the best outcome if the root is solved, and else the best value."""
    has_best_outcome = packing.get_lower_bound(read_row(tree.bounds, 0)) == root_maxima.lower_bound
    has_best_value = read_row(tree.values, 0) == root_maxima.value
    is_best = jnp.where(root_maxima.is_solved, has_best_outcome, has_best_value)
    # A tie goes to the higher gain.
    return lax.argmax(jnp.where(is_best, root_gains, -jnp.inf), 0, jnp.int32)
