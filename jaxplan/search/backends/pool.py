"""A pool: one set of tables that holds the trees of many searches.

Under `vmap`, a step cannot write to a table that all searches share. It therefore receives each
table as a `TableView` that records its writes, which are then applied as scatters.
"""

import dataclasses
from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike
from jaxtyping import Bool, Int, Shaped

from jaxplan.runtime.pytrees import PyTree
from jaxplan.search.algorithms.interface import Tree
from jaxplan.search.kernel import read_row, write_row

# An index beyond every table, so a scatter drops it and a sort puts it last.
NO_ROW = np.int32(2**30)


class TreeLocation(NamedTuple):
    """The rows of a tree in the pool.

    Attributes:
        root_row: The row of the root, which equals the index of the search in its batch.
        start_row: The first of the consecutive rows for the other nodes, or `NO_ROW`.
    """

    root_row: Int[Array, " ..."]
    start_row: Int[Array, " ..."]

    def get_pool_row(self, node_index: Int[ArrayLike, ""]) -> Int[Array, ""]:
        """Returns the pool's row for the tree's node `node_index`."""
        return jnp.where(node_index == 0, self.root_row, self.start_row + node_index - 1)


class PendingWrite(NamedTuple):
    """The assignment `table[indices] = value`, with a row index and optionally a column index."""

    indices: tuple[Int[Array, " ..."], ...]
    value: Shaped[Array, " ..."]


# The pending writes of each table of a tree.
PendingWrites = tuple[tuple[PendingWrite, ...], ...]


@dataclasses.dataclass(frozen=True)
class TableView:
    """One search's rows of a shared `table`, as they will be after the pending `writes`."""

    table: Shaped[Array, " ..."]
    location: TreeLocation
    is_active: Bool[Array, ""]
    writes: tuple[PendingWrite, ...] = ()

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of the shared table."""
        return self.table.shape

    @property
    def dtype(self) -> np.dtype:
        """The dtype of the shared table."""
        return self.table.dtype


@read_row.register(TableView)
def _read_view(
    view: TableView, node_index: Int[ArrayLike, ""], *column: Int[ArrayLike, ""]
) -> Shaped[Array, " ..."]:
    """Reads from the shared table, and overlays the view's pending writes on the result."""
    # All inactive searches read row 0, which stays in the cache.
    pool_row = jnp.where(view.is_active, view.location.get_pool_row(node_index), 0)
    result = read_row(view.table, pool_row, *column)
    for (written_node_index, *written_column), value in view.writes:
        is_overwritten = written_node_index == node_index
        if written_column:
            read_columns = column[0] if column else jnp.arange(len(result), dtype=jnp.int32)
            is_overwritten &= written_column[0] == read_columns
        elif column:
            value = read_row(value, *column)
        result = jnp.where(is_overwritten, value, result)
    return result


@write_row.register(TableView)
def _write_view(view: TableView, value: ArrayLike, *index: Int[ArrayLike, ""]) -> TableView:
    """Returns `view` with one more pending write."""
    int32_index = tuple(jnp.asarray(component, jnp.int32) for component in index)
    write = PendingWrite(int32_index, jnp.asarray(value, view.dtype))
    return dataclasses.replace(view, writes=(*view.writes, write))


def map_step(
    step: Callable[..., tuple[Tree, PyTree]],
    pool: Tree,
    locations: TreeLocation,
    is_active: Bool[Array, " searches"],
    *args: PyTree,
) -> tuple[PendingWrites, PyTree]:
    """Maps `step(tree, *args) -> (tree, result)` over searches, without changing `pool`.

    Returns:
        The writes of the active searches, and the results, which are valid only for those.
    """

    def run_step(
        location: TreeLocation, is_search_active: Bool[Array, ""], *search_args: PyTree
    ) -> tuple[PendingWrites, PyTree]:
        def translate_write(write: PendingWrite) -> PendingWrite:
            node_index, *column = write.indices
            pool_row = jnp.where(is_search_active, location.get_pool_row(node_index), NO_ROW)
            return write._replace(indices=(pool_row, *column))

        views = pool._make(TableView(table, location, is_search_active) for table in pool)
        views, result = step(views, *search_args)
        return tuple(tuple(map(translate_write, view.writes)) for view in views), result

    return jax.vmap(run_step)(locations, is_active, *args)


def map_query(
    query: Callable[..., PyTree],
    pool: Tree,
    locations: TreeLocation,
    is_active: Bool[Array, " searches"],
    *args: PyTree,
) -> PyTree:
    """Maps the read-only `query(tree, *args)` over searches, as `map_step` maps a step."""

    def run_query(tree: Tree, *search_args: PyTree) -> tuple[Tree, PyTree]:
        return tree, query(tree, *search_args)

    _, results = map_step(run_query, pool, locations, is_active, *args)
    return results


def _scatter_writes(
    table: Shaped[Array, " *shape"], writes: Sequence[PendingWrite]
) -> Shaped[Array, " *shape"]:
    """Returns `table` after `writes`. Those to `NO_ROW` are dropped."""
    for write in writes:
        table = table.at[write.indices].set(
            write.value, mode="drop", unique_indices=True, wrap_negative_indices=False
        )
    return table


def commit_writes(pool: Tree, writes: PendingWrites, results: PyTree) -> tuple[Tree, PyTree]:
    """Applies `writes`, which may have extra leading axes, after `results` have been computed."""
    # A read that XLA moved past a write would force a copy of the whole pool.
    pool, writes, results = lax.optimization_barrier((pool, writes, results))
    return pool._make(_scatter_writes(*pair) for pair in zip(pool, writes, strict=True)), results


def find_free_blocks(
    start_rows: Int[ArrayLike, " trees"],
    end_rows: Int[ArrayLike, " trees"],
    row_range: range,
    block_size: Int[ArrayLike, ""],
    block_indices: Int[ArrayLike, " trees"],
) -> Int[Array, " trees"]:
    """Divides the gaps between trees into blocks, and returns the first row of the chosen blocks.

    Args:
        start_rows: The first row of each tree, in ascending order, or `NO_ROW` for no tree.
        end_rows: The row after the last one of each tree.
        row_range: The rows that trees can occupy.
        block_size: The number of rows in a block, at least 1.
        block_indices: Which free blocks to return, counted from 0 in the order of their rows.

    Returns:
        The first row of each chosen block, or `NO_ROW` if there are not that many free blocks.
    """
    gap_starts = jnp.minimum(jnp.append(row_range.start, end_rows), row_range.stop)
    gap_ends = jnp.minimum(jnp.append(start_rows, row_range.stop), row_range.stop)
    block_counts = (gap_ends - gap_starts) // block_size
    cumulative_counts = jnp.cumsum(block_counts)
    # This is a `searchsorted`: mark the block at which each gap ends, and count the marks.
    gap_end_marks = jnp.zeros_like(block_indices).at[cumulative_counts].add(1, mode="drop")
    gap_indices = jnp.cumsum(gap_end_marks)[block_indices]
    # The row at which block 0 would start if all earlier blocks were adjacent to the gap.
    gap_offsets = gap_starts - (cumulative_counts - block_counts) * block_size
    block_starts = gap_offsets[gap_indices] + block_indices * block_size
    return jnp.where(block_indices < cumulative_counts[-1], block_starts, NO_ROW)
