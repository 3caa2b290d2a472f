"""Table indexing by masks, because a gather or a scatter makes a fit several times slower."""

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike
from jaxtyping import Bool, Float, Int

# A small table as separate scalars. In a batch of runs each is a contiguous vector, so XLA uses
# SIMD instructions, which it does not along the short last axis of a batch of arrays.
type Cells = tuple[Float[Array, ""], ...]


def select_row(
    table: Float[Array, " rows *row_shape"], row_index: Int[ArrayLike, ""]
) -> Float[Array, " *row_shape"]:
    """Returns `table[row_index]`, computed as a masked sum."""
    if len(table) == 1:
        return table[0]
    is_selected = jnp.arange(len(table)) == row_index
    return jnp.where(is_selected, table.T, 0).sum(axis=-1).T


def make_cell_mask(
    table: Float[Array, "rows columns"],
    row_index: Int[ArrayLike, ""],
    column_index: Int[ArrayLike, ""],
) -> Bool[Array, "rows columns"]:
    """Returns the mask of `table[row_index, column_index]`. A negative column selects no cell."""
    is_column = jnp.arange(table.shape[1]) == column_index
    if len(table) == 1:
        return is_column[None]
    is_row = jnp.arange(len(table)) == row_index
    return is_row[:, None] & is_column


def make_pair_mask(offered: Bool[ArrayLike, " options"]) -> Bool[Array, "2 options"]:
    """Returns one-hot rows for two `offered` options. With only one, the first row is empty."""
    offered = jnp.asarray(offered)
    indices = jnp.arange(len(offered))
    is_last = indices == jnp.where(offered, indices, -1).max()
    is_first = offered & ~is_last
    return jnp.stack([is_first, is_last])


def select_cell(cells: Cells, index: Int[ArrayLike, ""]) -> Float[Array, ""]:
    """Returns `cells[index]`, for an index that may be traced."""
    value = cells[0]
    for cell_index, cell in enumerate(cells[1:], start=1):
        value = jnp.where(index == cell_index, cell, value)
    return value


def replace_cell(cells: Cells, index: Int[ArrayLike, ""], value: ArrayLike) -> Cells:
    """Returns `cells` with `value` at `index`."""
    return tuple(
        jnp.where(index == cell_index, value, cell) for cell_index, cell in enumerate(cells)
    )


def fill_cells(count: int, value: ArrayLike = 0) -> Cells:
    """Returns `count` cells that hold `value`."""
    return (jnp.asarray(value, float),) * count
