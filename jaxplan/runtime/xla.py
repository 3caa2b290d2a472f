"""Every experimental XLA option and marker that jaxplan uses.

XLA rejects an option that it does not know, so a new release of JAX may require changes here. That
is why `pyproject.toml` gives jax an upper bound.
"""

import contextlib
import functools
from collections.abc import Callable
from typing import Any, cast

import jax
from jax.experimental.xla_metadata import xla_metadata_call
from jax.extend import core

from jaxplan.runtime.devices import has_accelerator

_CPU_OPTIONS: dict[str, Any] = {
    "xla_cpu_prefer_vector_width": 512,
    # LLVM's higher levels take 50% longer to compile, and the code runs no faster.
    "xla_backend_optimization_level": 1,
}
_NO_LIBRARY_FUSION = {
    # By default XLA passes small reductions to a library, which is slower and splits a kernel.
    "xla_cpu_experimental_ynn_fusion_type": "",
    # Each core has its own device, so a small matrix product is not divided among threads.
    "xla_cpu_multi_thread_eigen": False,
}

# The primitives that XLA compiles inline. Others, such as a sort or a matrix product, call into a
# library, which a single kernel cannot do.
# fmt: off
_INLINE_PRIMITIVES = frozenset([
    "abs", "add", "add_any", "and", "broadcast_in_dim", "closed_call", "concatenate",
    "convert_element_type", "copy", "cos", "custom_jvp_call", "div", "eq", "erf", "erfc", "exp",
    "expm1", "ge", "gt", "integer_pow", "iota", "is_finite", "jit", "le", "log", "log1p",
    "logistic", "lt", "max", "min", "mul", "ne", "neg", "not", "or", "pad", "pow", "reduce_max",
    "reduce_sum", "rem", "reshape", "rev", "rsqrt", "scan", "select_n", "sign", "sin", "slice",
    "split", "sqrt", "square", "squeeze", "stack", "stop_gradient", "sub", "tanh", "transpose",
    "unstack",
])
# fmt: on


def jit_with_cpu_options(
    function: Callable[..., Any], allows_library_fusion: bool = True, **jit_options: Any
) -> Callable[..., Any]:
    """Returns `jax.jit(function)`, with jaxplan's compiler options if it runs on a CPU.

    The device is queried at each call, so that decorating a function does not initialize JAX.

    Args:
        function: The function to compile. It takes positional arguments only.
        allows_library_fusion: Whether XLA may replace reductions with library calls.
        **jit_options: Further arguments for `jax.jit`.
    """
    cpu_options = _CPU_OPTIONS if allows_library_fusion else _CPU_OPTIONS | _NO_LIBRARY_FUSION

    @functools.cache
    def get_jitted_function(is_accelerator: bool) -> Callable[..., Any]:
        compiler_options = None if is_accelerator else cpu_options
        return jax.jit(function, compiler_options=compiler_options, **jit_options)

    return functools.wraps(function)(lambda *args: get_jitted_function(has_accelerator())(*args))


def mark_single_kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Returns `function` marked for XLA's CPU compiler as a single kernel, loops included."""
    marked = xla_metadata_call(function, xla_cpu_small_call="true", inlineable="false")
    return cast(Function, marked)


def mark_not_inlined[Function: Callable[..., Any]](function: Function) -> Function:
    """Returns `function` marked so that XLA does not fuse a copy of it into each consumer."""
    return cast(Function, xla_metadata_call(function, inlineable="false"))


def _has_only_inline_primitives(jaxpr: core.Jaxpr) -> bool:
    return all(
        equation.primitive.name in _INLINE_PRIMITIVES
        and all(map(_has_only_inline_primitives, core.jaxprs_in_params(equation.params)))
        for equation in jaxpr.eqns
    )


def call_fused(function: Callable[..., Any], *args: Any) -> Any:
    """Returns `function(*args)`, compiled as a single CPU kernel if its primitives allow that.

    Elementwise arithmetic then compiles and runs about twice as fast.
    """
    jitted = jax.jit(function)
    if not has_accelerator() and _has_only_inline_primitives(jitted.trace(*args).jaxpr.jaxpr):
        return mark_single_kernel(jitted)(*args)
    return jitted(*args)


def use_full_precision() -> contextlib.AbstractContextManager[Any]:
    """Returns a context in which matrix products use full precision, unless the user set another.

    An accelerator's default precision of three decimal digits is too low for a likelihood.
    """
    configured_precision = jax.config.values["jax_default_matmul_precision"]
    return jax.default_matmul_precision(configured_precision or "highest")
