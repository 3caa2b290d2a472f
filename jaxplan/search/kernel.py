"""The idioms that make XLA compile a whole search to one vectorized CPU kernel.

Each docstring names the behaviour of XLA's CPU compiler that the idiom works around. Inside
`trace_for_accelerator`, the idioms take the forms that suit many searches in lockstep.
"""

import contextvars
import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike
from jaxtyping import Bool, Float, Int, Shaped

from jaxplan.runtime.pytrees import PyTree
from jaxplan.runtime.xla import mark_not_inlined, mark_single_kernel

INT32_MIN = np.int32(-(2**31))

# An array, or a `backends.pool.TableView` of one. Access it only with `read_row` and `write_row`.
Table = Any

_IS_TRACING_FOR_ACCELERATOR = contextvars.ContextVar("is_tracing_for_accelerator", default=False)


class Reduction(NamedTuple):
    """The reduction of `operand` by the binary `operation`, whose identity is `initial_value`."""

    operation: Callable[..., Array]
    initial_value: ArrayLike
    operand: Shaped[Array, " _"]


def trace_for_accelerator[Function: Callable[..., Any]](function: Function) -> Function:
    """Returns `function`, traced with this module's idioms in their forms for a GPU or TPU."""

    @functools.wraps(function)
    def call_with_accelerator_idioms(*args: Any) -> Any:
        token = _IS_TRACING_FOR_ACCELERATOR.set(True)
        try:
            return function(*args)
        finally:
            _IS_TRACING_FOR_ACCELERATOR.reset(token)

    return cast(Function, call_with_accelerator_idioms)


def compile_as_one_kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compiles `function`, loops included, with no return to XLA's runtime between operations.

    On several cores, XLA ignores the marker if a loop's body has operations that could run
    concurrently. Such a body needs this decorator too.
    """
    if _IS_TRACING_FOR_ACCELERATOR.get():
        return function
    return cast(Function, mark_single_kernel(function))


def prevent_fusion[Function: Callable[..., Any]](function: Function) -> Function:
    """Has `function` computed once, where XLA would fuse a copy of it into each of its users.

    Such fusion repeats work, and a read of the tree that is fused past a write forces a copy of
    the tree. On a CPU, XLA removes an `optimization_barrier` before fusion, so this uses a call.
    """
    if _IS_TRACING_FOR_ACCELERATOR.get():
        return cast(Function, lambda *args: lax.optimization_barrier(function(*args)))
    return cast(Function, mark_not_inlined(function))


def compile_as_own_loop[Function: Callable[..., Any]](function: Function) -> Function:
    """Applies `prevent_fusion` on a CPU only. On an accelerator it would cost a kernel launch."""
    return function if _IS_TRACING_FOR_ACCELERATOR.get() else prevent_fusion(function)


def concatenate_chunks[Chunk](
    compute_chunk: Callable[[Chunk], Array], chunks: Iterable[Chunk], padding: np.ndarray
) -> Array:
    """Returns the results for `chunks`, followed by `padding`.

    On a CPU, a concatenation that is fused with its operands branches at every element.
    """

    @prevent_fusion
    def concatenate() -> Array:
        results = [
            compile_as_own_loop(functools.partial(compute_chunk, chunk))() for chunk in chunks
        ]
        return jnp.concatenate([*results, padding])

    return concatenate()


def compute_unless_cached(
    is_cached: Bool[Array, ""], read_cache: Callable[[], PyTree], compute: Callable[[], PyTree]
) -> PyTree:
    """Returns `compute()`, or on a CPU the equal result of `read_cache()` if `is_cached`.

    Searches in lockstep would have to run both functions.
    """
    if _IS_TRACING_FOR_ACCELERATOR.get():
        return compute()
    return lax.cond(is_cached, read_cache, compute)


def write_cache(table: Table, value: ArrayLike, *index: Int[ArrayLike, ""]) -> Table:
    """Does `write_row` on a table that only `compute_unless_cached` reads, if it will read it."""
    return table if _IS_TRACING_FOR_ACCELERATOR.get() else write_row(table, value, *index)


def allocate_scratch(shapes: PyTree) -> PyTree:
    """Returns arrays with arbitrary contents for a kernel to write to, one per leaf of `shapes`.

    XLA would merge equal arrays and then copy them inside the kernel, so arrays of the same dtype
    get different fill values.
    """
    leaves, structure = jax.tree.flatten(shapes)
    dtypes = [leaf.dtype for leaf in leaves]
    arrays = [
        jnp.full(leaf.shape, dtypes[:index].count(leaf.dtype), leaf.dtype)
        for index, leaf in enumerate(leaves)
    ]
    return jax.tree.unflatten(structure, arrays)


def _get_start_indices(table: Shaped[Array, " ..."], index: Sequence[ArrayLike]) -> list[Array]:
    """Returns `index`, padded with zeros to one start index per axis of `table`."""
    padded_index = (*index, *[0] * (table.ndim - len(index)))
    # Unsigned indices need only an upper bounds check.
    return [jnp.asarray(start).astype(jnp.uint32) for start in padded_index]


@functools.singledispatch
def read_row(table: Table, *index: Int[ArrayLike, ""]) -> Shaped[Array, " ..."]:
    """Returns `table[index]`, a row or one of its entries, as a dynamic slice and not a gather."""
    result_shape = table.shape[len(index) :]
    slice_sizes = (1,) * len(index) + result_shape
    block = lax.dynamic_slice(table, _get_start_indices(table, index), slice_sizes)
    return block.reshape(result_shape)


@functools.singledispatch
def write_row(table: Table, value: ArrayLike, *index: Int[ArrayLike, ""]) -> Table:
    """Returns `table` with `table[index] = value`, as an in-place update and not a scatter."""
    update_shape = (1,) * len(index) + table.shape[len(index) :]
    update = jnp.asarray(value, table.dtype).reshape(update_shape)
    return lax.dynamic_update_slice(table, update, _get_start_indices(table, index))


def _reduce_in_fixed_order(
    operation: Callable[..., Array], operand: Shaped[Array, " length"]
) -> Shaped[Array, ""]:
    """Reduces `operand` pairwise. A GPU's default order, and so its rounding, varies by shape."""
    while len(operand) % 2 == 0:
        operand = operation(*jnp.split(operand, 2))
    return functools.reduce(operation, [operand[index] for index in range(len(operand))])


def sum_reproducibly(operand: Float[Array, " length"]) -> Float[Array, ""]:
    """Returns the sum of `operand`, with the same rounding in a batch of any size."""
    sum_in_fixed_order = functools.partial(_reduce_in_fixed_order, jnp.add)
    return lax.platform_dependent(operand, cpu=jnp.sum, default=sum_in_fixed_order)


def reduce_together(*reductions: Reduction) -> list[Shaped[Array, ""]]:
    """Runs `reductions` in one loop, which XLA vectorizes. It leaves a single reduction scalar."""
    operations, initial_values, operands = zip(*reductions, strict=True)

    def reduce_separately() -> list[Array]:
        return [_reduce_in_fixed_order(each.operation, each.operand) for each in reductions]

    def combine_elements(left: Sequence[Array], right: Sequence[Array]) -> tuple[Array, ...]:
        return tuple(
            operation(x, y) for operation, x, y in zip(operations, left, right, strict=True)
        )

    has_floats = any(operand.dtype.kind == "f" for operand in operands)
    if _IS_TRACING_FOR_ACCELERATOR.get() and has_floats:
        return prevent_fusion(reduce_separately)()
    return list(lax.reduce(operands, initial_values, combine_elements, (0,)))
