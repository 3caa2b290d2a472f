"""The entry points of the backends, which select one when JAX lowers a program for a device."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.extend.core import Primitive
from jax.interpreters import mlir

from jaxplan.runtime.pytrees import PyTree
from jaxplan.search.algorithms.inputs import SearchInputs
from jaxplan.search.algorithms.interface import Algorithm, Summary, Tree
from jaxplan.search.backends import batched, sequential, steps
from jaxplan.search.kernel import allocate_scratch, compile_as_one_kernel, trace_for_accelerator


def _make_lowering_rule(branch_name: str) -> Callable[..., Any]:
    """Returns a rule that lowers the primitive as the function in its parameter `branch_name`."""
    return mlir.lower_fun(lambda *leaves, results, **branches: branches[branch_name](*leaves))


_PLATFORM_CALL = Primitive("platform_call")
_PLATFORM_CALL.multiple_results = True
_PLATFORM_CALL.def_abstract_eval(lambda *_, results, **branches: results)
_PLATFORM_CALL.def_impl(
    lambda *leaves, results, cpu, default: lax.platform_dependent(*leaves, cpu=cpu, default=default)
)
mlir.register_lowering(_PLATFORM_CALL, _make_lowering_rule("cpu"), platform="cpu")
mlir.register_lowering(_PLATFORM_CALL, _make_lowering_rule("default"))


def _call_by_platform(
    *args: PyTree, cpu: Callable[..., PyTree], default: Callable[..., PyTree], shapes: PyTree
) -> PyTree:
    """Calls `cpu(*args)` on a CPU and `default(*args)` elsewhere. Both return `shapes`.

    `lax.platform_dependent` would trace both functions, which adds seconds to every compilation.
    """
    leaves, structure = jax.tree.flatten(lax.stop_gradient(args))

    def flatten_function(function: Callable[..., PyTree]) -> Callable[..., list[Array]]:
        return lambda *leaves: jax.tree.leaves(function(*jax.tree.unflatten(structure, leaves)))

    result_shapes, result_structure = jax.tree.flatten(shapes)
    result_leaves = _PLATFORM_CALL.bind(
        *leaves,
        results=tuple(jax.core.ShapedArray(leaf.shape, leaf.dtype) for leaf in result_shapes),
        cpu=flatten_function(cpu),
        default=flatten_function(default),
    )
    return jax.tree.unflatten(result_structure, result_leaves)


def _call_as_batch(batch_function: Callable[[PyTree], PyTree], item: PyTree) -> PyTree:
    """Applies `batch_function` to one `item`. Under any nesting of `vmap`, it gets one batch."""

    @jax.custom_batching.custom_vmap
    def run_flat_batch(batch: PyTree) -> PyTree:
        return batch_function(batch)

    @run_flat_batch.def_vmap
    def run_nested_batch(
        axis_size: int, in_batched: list[PyTree], batch: PyTree
    ) -> tuple[PyTree, PyTree]:
        def merge_axes(is_batched: bool, leaf: Array) -> Array:
            if not is_batched:
                leaf = jnp.broadcast_to(leaf, (axis_size, *leaf.shape))
            return lax.collapse(leaf, 0, 2)

        (is_leaf_batched,) = in_batched
        results = run_flat_batch(jax.tree.map(merge_axes, is_leaf_batched, batch))
        results = jax.tree.map(lambda leaf: leaf.reshape(axis_size, -1, *leaf.shape[1:]), results)
        return results, jax.tree.map(lambda _: True, results)

    results = run_flat_batch(jax.tree.map(lambda leaf: jnp.asarray(leaf)[None], item))
    return jax.tree.map(lambda leaf: leaf[0], results)


def run_search(
    algorithm: Algorithm,
    capacity: int,
    slot_count: int | None,
    defers_longest: bool,
    inputs: SearchInputs,
) -> Summary:
    """Runs one search. Under `vmap`, all searches go to one call of a backend's `run_batch`.

    A CPU uses the sequential backend unless `slot_count` is set. Other devices use the batched one.
    """
    run_batched = functools.partial(
        batched.run_batch, algorithm, capacity, slot_count, defers_longest
    )
    run_sequentially = functools.partial(sequential.run_batch, algorithm, capacity)

    def run_batch(batch_inputs: SearchInputs) -> Summary:
        return _call_by_platform(
            batch_inputs,
            cpu=run_batched if slot_count else run_sequentially,
            default=run_batched,
            shapes=steps.get_summary_shapes(len(batch_inputs.budget)),
        )

    return _call_as_batch(run_batch, inputs)


def build_tree(algorithm: Algorithm, capacity: int, inputs: SearchInputs) -> tuple[Tree, Summary]:
    """Runs one search, and returns its tree of `capacity` rows as well as its summary."""
    tree_shapes = algorithm.get_tree_shapes(capacity)
    run_sequentially = functools.partial(sequential.run_search, algorithm)
    return _call_by_platform(
        allocate_scratch(tree_shapes),
        inputs,
        cpu=compile_as_one_kernel(run_sequentially),
        default=trace_for_accelerator(run_sequentially),
        shapes=(tree_shapes, steps.get_summary_shapes()),
    )
