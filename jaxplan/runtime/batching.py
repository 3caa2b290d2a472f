"""Applying a function to many rows, on every device, in bounded memory."""

import collections
import contextlib
import functools
import itertools
import operator
from collections.abc import Callable, Hashable, Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, PartitionSpec
from jaxtyping import Bool, Int

from jaxplan.runtime.deferral import track_deferral
from jaxplan.runtime.devices import (
    count_fallback_devices,
    get_local_devices,
    has_accelerator,
    prefer_cpu,
)
from jaxplan.runtime.prefetch import prefetch_map
from jaxplan.runtime.pytrees import PyTree
from jaxplan.runtime.tracing import is_traced
from jaxplan.runtime.xla import jit_with_cpu_options, use_full_precision

# The number of rows per device in one call. It is fixed, so that neither the row count nor the
# device count changes the compiled code, or with it the results.
BATCH_SIZE = 2048
# A smaller batch indicates rows that are too expensive to pad, such as whole Markov chains.
_MIN_PADDED_BATCH_SIZE = 32
_MIN_ACCELERATOR_BATCH_SIZE = 4096
# This refills an accelerator's search slots many times before it waits for the last searches.
_ACCELERATOR_SEARCH_BATCH_SIZE = 2**20
# A larger batch is transferred in chunks of this size, so that the host need not build its padding.
_MAX_CHUNK_SIZE = 2**16
# One core runs this many default searches in about the time that an accelerator needs to compile
# its program and to finish its longest search. A smaller call therefore stays on the CPU.
_MAX_ROWS_PER_FALLBACK_DEVICE = 2**18
# A row of a network with this many weights takes about as long as a default search.
_WEIGHTS_PER_ROW = 2**20
_PREFETCH_THREAD_COUNT = 4
_MAX_PENDING_CHUNKS = 4
_ROW_AXIS = "rows"


class _Chunk(NamedTuple):
    """Rows that are transferred together, and which of them are not padding."""

    rows: PyTree
    is_valid: Bool[jax.typing.ArrayLike, " rows"]


class _RowFunction(NamedTuple):
    """The arguments of `map_rows` that determine the compiled code."""

    function: Callable[..., PyTree]
    static: Hashable
    is_batched: bool
    allows_deferral: bool = False

    def apply(self, shared: PyTree, chunk: _Chunk) -> PyTree:
        """Returns the function's results for all rows of `chunk`. This is a pure function."""
        function: Callable[..., PyTree] = functools.partial(self.function, self.static)
        if self.allows_deferral:
            function = track_deferral(function)
        if not self.is_batched:
            function = jax.vmap(function, in_axes=(None, 0, 0))
        with use_full_precision():
            return function(shared, chunk.rows, chunk.is_valid)


def get_search_batch_size() -> int:
    """Returns the `batch_size` of `map_rows` for rows that each run a search."""
    return _ACCELERATOR_SEARCH_BATCH_SIZE if has_accelerator() else BATCH_SIZE


def get_min_accelerator_row_count() -> int:
    """Returns the number of searches from which `map_rows` uses an accelerator, if it has one."""
    return _MAX_ROWS_PER_FALLBACK_DEVICE * count_fallback_devices()


@functools.lru_cache(maxsize=512)
def _compile_row_function(row_function: _RowFunction, mesh: Mesh) -> Callable[..., list[PyTree]]:
    """Returns a compiled function from `(shared, chunks)` to the results of each chunk."""

    def apply_to_chunks(shared: PyTree, chunks: list[_Chunk]) -> list[PyTree]:
        batch = jax.tree.map(lambda *leaves: jnp.concatenate(leaves), *chunks)
        outputs = row_function.apply(shared, batch)
        chunk_size = len(batch.is_valid) // len(chunks)
        starts = range(0, len(batch.is_valid), chunk_size)
        slices = [slice(start, start + chunk_size) for start in starts]
        return [jax.tree.map(operator.itemgetter(rows), outputs) for rows in slices]

    sharded = jax.shard_map(
        apply_to_chunks,
        mesh=mesh,
        in_specs=(PartitionSpec(), PartitionSpec(_ROW_AXIS)),
        out_specs=PartitionSpec(_ROW_AXIS),
        check_vma=False,
    )
    return jit_with_cpu_options(sharded, allows_library_fusion=not row_function.is_batched)


def map_rows(
    function: Callable[..., PyTree],
    static: Any,
    shared: PyTree,
    get_rows: Callable[[np.ndarray], PyTree],
    row_count: int,
    batch_size: int = BATCH_SIZE,
    is_batched: bool = False,
) -> Any:
    """Returns `function(static, shared, row, is_valid)` for each row, stacked on a leading axis.

    On the host, rows go to the devices in batches of one shape and the results are NumPy arrays.
    Under `jit`, `vmap` or `grad`, all rows form one batch. If there is an accelerator, the CPU
    takes a call with few rows, and any rows that the accelerator defers.

    Args:
        function: A pure function of one row. `is_valid` is false for a row of padding, whose result
            is discarded.
        static: A hashable value that the compiled code depends on, such as a `Model`.
        shared: The arrays that are the same for all rows.
        get_rows: A function from indices to those rows, so that only one batch exists at a time.
        row_count: The number of rows, which is at least 1.
        batch_size: The number of rows per device in one call. It must not depend on the device
            count. An accelerator may take more.
        is_batched: Whether `function` takes a whole batch instead of one row.
    """
    row_function = _RowFunction(function, static, is_batched)
    if is_traced(shared, get_rows(np.arange(1))):
        all_rows = _Chunk(get_rows(np.arange(row_count)), jnp.ones(row_count, bool))
        return row_function.apply(shared, all_rows)

    weight_count = sum(getattr(leaf, "size", 1) for leaf in jax.tree.leaves(shared))
    cost = row_count * max(weight_count / _WEIGHTS_PER_ROW, 1)
    with prefer_cpu(cost < get_min_accelerator_row_count()):
        if is_batched or not count_fallback_devices():
            return _collect_rows(row_function, shared, get_rows, row_count, batch_size)

    results, is_deferred = _collect_rows(
        row_function._replace(allows_deferral=True), shared, get_rows, row_count, batch_size
    )
    if len(deferred := np.flatnonzero(is_deferred)):
        with prefer_cpu():
            finished = _collect_rows(
                row_function,
                shared,
                lambda rows: get_rows(deferred[rows]),
                len(deferred),
                batch_size,
            )
        for result, values in zip(jax.tree.leaves(results), jax.tree.leaves(finished), strict=True):
            result[deferred] = values
    return results


def _collect_rows(
    row_function: _RowFunction,
    shared: PyTree,
    get_rows: Callable[[np.ndarray], PyTree],
    row_count: int,
    batch_size: int,
) -> Any:
    """Returns the results of all rows as NumPy arrays, computed on the current platform."""
    if has_accelerator() and batch_size >= _MIN_PADDED_BATCH_SIZE:
        batch_size = max(batch_size, _MIN_ACCELERATOR_BATCH_SIZE)
    elif batch_size == _ACCELERATOR_SEARCH_BATCH_SIZE:  # The searches fell back to the CPU.
        batch_size = BATCH_SIZE
    results = None
    for indices, outputs in _run_batches(row_function, shared, get_rows, row_count, batch_size):
        if results is None:
            results = jax.tree.map(lambda x: np.empty((row_count, *x.shape[1:]), x.dtype), outputs)
        is_valid = indices < row_count
        for result, output in zip(jax.tree.leaves(results), jax.tree.leaves(outputs), strict=True):
            result[indices[is_valid]] = np.asarray(output)[is_valid]
    return results


def _run_batches(
    row_function: _RowFunction,
    shared: PyTree,
    get_rows: Callable[[np.ndarray], PyTree],
    row_count: int,
    batch_size: int,
) -> Iterator[tuple[Int[np.ndarray, " rows"], PyTree]]:
    """Yields the row indices and the outputs of each chunk, while later chunks are running."""
    mesh = Mesh(np.array(get_local_devices()), (_ROW_AXIS,))
    compiled = _compile_row_function(row_function, mesh)
    row_sharding = jax.NamedSharding(mesh, PartitionSpec(_ROW_AXIS))
    shared = jax.device_put(shared, jax.NamedSharding(mesh, PartitionSpec()))
    rows_per_device = min(batch_size, _MAX_CHUNK_SIZE)
    chunks_per_call = batch_size // rows_per_device
    chunk_size = rows_per_device * mesh.size
    # Adjacent rows have similar costs, so they are assigned to the devices round-robin.
    offsets = np.arange(chunk_size).reshape(rows_per_device, -1).T.ravel()

    def load_chunk(start: int) -> _Chunk:
        indices = start + offsets
        chunk = _Chunk(get_rows(np.minimum(indices, row_count - 1)), indices < row_count)
        return jax.device_put(chunk, row_sharding) if chunks_per_call > 1 else chunk

    starts = range(0, row_count, chunk_size)
    if chunks_per_call > 1:
        chunks = prefetch_map(load_chunk, starts, chunks_per_call, _PREFETCH_THREAD_COUNT)
    else:
        chunks = (load_chunk(start) for start in starts)

    # JAX dispatches asynchronously, so the devices stay busy while the host stores earlier results.
    pending: collections.deque[tuple[np.ndarray, PyTree]] = collections.deque()
    with contextlib.closing(chunks):
        for first_chunk in range(0, len(starts), chunks_per_call):
            call_starts = starts[first_chunk : first_chunk + chunks_per_call]
            batch = list(itertools.islice(chunks, chunks_per_call))
            if missing_count := chunks_per_call - len(batch):
                is_valid = jax.device_put(np.zeros(chunk_size, bool), row_sharding)
                batch += [_Chunk(batch[0].rows, is_valid)] * missing_count
            for start, outputs in zip(call_starts, compiled(shared, batch), strict=False):
                pending.append((start + offsets, outputs))
            while len(pending) > _MAX_PENDING_CHUNKS:
                yield pending.popleft()
    yield from pending
