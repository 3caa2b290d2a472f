"""Separating host code, which can inspect values, from code that JAX is tracing."""

import functools
from collections.abc import Callable
from types import ModuleType

import jax
import jax.numpy as jnp
import numpy as np

from jaxplan.runtime.pytrees import PyTree


def is_traced(*trees: PyTree) -> bool:
    """Returns whether the caller is inside `jit`, or a leaf of `trees` is a tracer."""
    # Inside `jit`, even a new constant is a tracer.
    leaves = [*jax.tree.leaves(trees), jnp.zeros(())]
    return any(isinstance(leaf, jax.core.Tracer) for leaf in leaves)


def get_array_namespace(*trees: PyTree) -> ModuleType:
    """Returns `jax.numpy` under tracing, and otherwise NumPy, which compiles nothing per shape."""
    return jnp if is_traced(*trees) else np


def skip_when_traced[**Arguments](check: Callable[Arguments, None]) -> Callable[Arguments, None]:
    """Decorates a check of values so that it does nothing under `jit`, `vmap` or `grad`."""

    @functools.wraps(check)
    def check_on_host(*args: Arguments.args, **kwargs: Arguments.kwargs) -> None:
        if not is_traced(args, kwargs):
            check(*args, **kwargs)

    return check_on_host
