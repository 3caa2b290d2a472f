"""Handing the longest rows of an accelerator's batch back to the CPU.

A batch in lockstep lasts as long as its longest row. Inside `track_deferral`, a computation may
therefore leave a few rows unfinished, and `map_rows` then computes those rows again on the CPU.
"""

import contextvars
import functools
import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array
from jax.extend.core import get_opaque_trace_state
from jaxtyping import Bool

from jaxplan.runtime.pytrees import PyTree


class _Scope(NamedTuple):
    """JAX's trace state at the start of a row's function, and the flags recorded since."""

    trace_state: object
    flags: list[Bool[Array, ""]]


_SCOPE: contextvars.ContextVar[_Scope | None] = contextvars.ContextVar("deferral", default=None)


def can_defer() -> bool:
    """Returns whether the caller may leave its result unfinished, and call `record_deferral`."""
    scope = _SCOPE.get()
    # A flag could not leave a nested `jit`, `vmap` or loop, each of which has its own trace state.
    return scope is not None and scope.trace_state == get_opaque_trace_state()


def record_deferral(is_unfinished: Bool[Array, ""]) -> None:
    """Has the current row computed again if `is_unfinished`. It requires `can_defer()`."""
    scope = _SCOPE.get()
    assert scope is not None
    scope.flags.append(is_unfinished)


def track_deferral(function: Callable[..., PyTree]) -> Callable[..., tuple[PyTree, Array]]:
    """Returns a function that gives the result of `function`, and whether that is unfinished."""

    def call_in_scope(*args: Any) -> tuple[PyTree, Bool[Array, ""]]:
        scope = _Scope(get_opaque_trace_state(), flags=[])
        token = _SCOPE.set(scope)
        try:
            result = function(*args)
        finally:
            _SCOPE.reset(token)
        return result, functools.reduce(operator.or_, scope.flags, jnp.zeros((), bool))

    return call_in_scope
