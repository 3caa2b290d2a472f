"""Memoization, parameter definitions and argument checks for the functions that build learners."""

import functools
import math
import numbers
from collections.abc import Callable, Hashable, Mapping
from typing import Any

import numpy as np

from jaxplan.core.errors import InputError, check_count
from jaxplan.core.params import Param

MAX_TABLE_SIZE = 10_000


def _build_cache_key(value: Any) -> tuple[Any, ...]:
    """Returns a hashable equivalent of `value`, which may contain mappings, lists and arrays."""
    if isinstance(value, Mapping):
        return dict, *map(_build_cache_key, value.items())
    if isinstance(value, list | tuple | set):
        return tuple(map(_build_cache_key, value))
    if np.ndim(value):
        return _build_cache_key(np.asarray(value).tolist())
    # The type distinguishes 1, 1.0 and True, which compare equal.
    return type(value), value


def memoize_factory[**Arguments, Result](
    factory: Callable[Arguments, Result],
) -> Callable[Arguments, Result]:
    """Caches `factory`, so that equal arguments share one object and its compiled code.

    Unlike with `functools.cache`, the arguments may be mappings, lists and arrays.
    """
    cache: dict[Hashable, Result] = {}

    @functools.wraps(factory)
    def call_with_cache(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        cache_key = _build_cache_key((args, kwargs))
        if cache_key not in cache:
            cache[cache_key] = factory(*args, **kwargs)
        return cache[cache_key]

    return call_with_cache


def make_rate_param(init: float = 0.3, plausible: tuple[float, float] = (0.05, 0.95)) -> Param:
    """Returns a parameter between 0 and 1 on the logit scale, such as a learning rate."""
    return Param(init, (0, 1), plausible, scale="logit", domain=(0, 1))


def make_reward_weight_param() -> Param:
    """Returns a parameter that multiplies values, such as an inverse temperature."""
    return Param(2.0, (0, 50), (0.1, 10), scale="log", domain=(-1e6, 1e6), per_outcome=True)


def check_setting(
    name: str, setting: Any, minimum: float = -math.inf, maximum: float = math.inf
) -> None:
    """Raises `InputError` unless `setting` is a finite number or a `Param` within the limits."""
    if isinstance(setting, Param):
        is_valid = all(minimum <= bound <= maximum for bound in setting.bounds)
    else:
        is_finite_number = isinstance(setting, numbers.Real) and math.isfinite(setting)
        is_valid = is_finite_number and minimum <= setting <= maximum
    if is_valid:
        return
    limits = f" of at least {minimum:g}" if minimum > -math.inf else ""
    if maximum < math.inf:
        limits += f" and at most {maximum:g}"
    raise InputError(f"{name} must be a finite number or a Param{limits}, not {setting!r}.")


def check_table_size(option_count: int, stimulus_count: int) -> None:
    """Raises `InputError` unless both counts are valid and their product is within the limit."""
    check_count("options", option_count, minimum=2)
    check_count("states", stimulus_count)
    table_size = option_count * stimulus_count
    if table_size > MAX_TABLE_SIZE:
        raise InputError(
            f"options * states must be at most {MAX_TABLE_SIZE:,}, not {table_size:,}."
        )
