"""Parameters: how a model describes them, and how a caller's values are checked."""

import dataclasses
import difflib
import math
import numbers
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float

from jaxplan.core.errors import InputError
from jaxplan.runtime.pytrees import PyTree, flatten_by_name, format_leaf_path

Interval = tuple[float, float]
_REAL_LINE = (-math.inf, math.inf)
# The limit of a `per_outcome` parameter. Its product with an outcome is still finite in float32.
_MAX_OUTCOME_WEIGHT = 1e30


def _to_python(value: Any) -> Any:
    """Returns an array as Python numbers, and anything else unchanged."""
    return value.tolist() if hasattr(value, "tolist") else value


def as_interval(description: str, value: Any) -> Interval:
    """Returns a pair of numbers as `(low, high)`, or raises `InputError` with `description`."""
    limits = _to_python(value)
    if isinstance(limits, list | tuple):
        limits = list(map(_to_python, limits))
    match limits:
        case [numbers.Real(), numbers.Real()]:
            low, high = limits
            if low <= high:
                return low, high
            raise InputError(f"{description} must be (low, high) with low <= high, not {value!r}.")
    raise InputError(
        f"{description} must be two numbers (low, high), not {value!r}. They apply to every entry "
        "of a parameter. For different limits, define one Param per entry."
    )


def _as_initial_value(value: Any) -> Any:
    """Returns a number, or nested tuples of numbers, which keep a `Param` hashable."""
    value = _to_python(value)
    if isinstance(value, list | tuple) and value:
        return tuple(map(_as_initial_value, value))
    if not isinstance(value, numbers.Real):
        raise InputError(f"Param's init must be a number or a tuple of numbers, not {value!r}.")
    return value


@dataclasses.dataclass(frozen=True)
class Normal:
    """A prior that is normal in a value or in its log. Calling it returns the log density.

    Attributes:
        center: The most probable value.
        spread: The standard deviation, on the `scale`.
        scale: Either `"linear"` or `"log"`.
    """

    center: float
    spread: float
    scale: Literal["linear", "log"] = "linear"

    def __post_init__(self) -> None:
        min_center = {"linear": -math.inf, "log": 0}.get(self.scale, math.nan)
        if not (min_center < self.center < math.inf and 0 < self.spread < math.inf):
            raise InputError(
                "A Normal needs a spread above 0, and the scale 'linear' or, with a center "
                f"above 0, 'log'. This one is {self}."
            )

    def __call__(self, value: Array) -> Array:
        """Returns the log density of each value."""
        return -0.5 * self.standardize(value) ** 2 - math.log(self.spread * math.sqrt(math.tau))

    def standardize(self, value: Any, xp: Any = jnp) -> Any:
        """Returns how many standard deviations each value is above the center."""
        if self.scale == "log":
            return xp.log(xp.maximum(value, 1e-30) / self.center) / self.spread
        return (value - self.center) / self.spread

    def unstandardize(self, score: np.ndarray) -> np.ndarray:
        """Returns the values that are `score` standard deviations above the center."""
        offset = self.spread * score
        return self.center * np.exp(offset) if self.scale == "log" else self.center + offset


@dataclasses.dataclass(frozen=True)
class Param:
    """One parameter of a model. If `init` is a tuple, the other fields apply to each entry.

    Attributes:
        init: The initial value.
        bounds: The limits of a fit. They do not limit what can be simulated or scored.
        plausible: The range in which most estimates are expected. The default is `bounds`.
        scale: The scale on which equal steps matter equally.
        prior: A function from a value to its log density, or `None` for a flat prior.
        domain: The range of the values that are defined. Any other value is rejected.
        varies_by: The field of the observation that selects an entry, which `vary` sets.
        per_outcome: Whether the parameter multiplies rewards, and is described for rewards of
            about 1. A fit to rewards of another size then rescales `init` and `bounds`. If the
            parameter's name ends in `_reward` or `_punishment`, only that part of the outcome sets
            the size. Since the unit is arbitrary, `domain` restricts only the sign.
        shared: Whether a hierarchical fit estimates one value for the whole study by default.
        population_bounds: The limits of the population's median in a hierarchical fit, for a
            parameter whose likelihood has no finite optimum. Participants may lie beyond them.
    """

    init: float | tuple[float, ...]
    bounds: Interval = _REAL_LINE
    plausible: Interval | None = None
    scale: Literal["linear", "log", "logit"] = "linear"
    prior: Callable[[Array], Array] | None = None
    domain: Interval = _REAL_LINE
    varies_by: str | None = None
    per_outcome: bool = False
    shared: bool = False
    population_bounds: Interval = _REAL_LINE

    def __post_init__(self) -> None:
        object.__setattr__(self, "init", _as_initial_value(self.init))
        if self.plausible is None:
            object.__setattr__(self, "plausible", self.bounds)
        for name in ("bounds", "plausible", "domain", "population_bounds"):
            object.__setattr__(self, name, as_interval(f"Param's {name}", getattr(self, name)))
        if self.per_outcome:
            low = min(self.domain[0], -_MAX_OUTCOME_WEIGHT) if self.domain[0] < 0 else 0
            high = max(self.domain[1], _MAX_OUTCOME_WEIGHT) if self.domain[1] > 0 else 0
            object.__setattr__(self, "domain", (low, high))
        plausible: Any = self.plausible
        if self.scale not in ("linear", "log", "logit"):
            raise InputError(f"scale must be 'linear', 'log' or 'logit', not {self.scale!r}.")
        if self.prior is not None and not callable(self.prior):
            raise InputError("A prior must be a function from a value to its log density.")
        ranges = {"init": (np.min(self.init), np.max(self.init)), "plausible": plausible}
        for name, (low, high) in ranges.items():
            if not self.bounds[0] <= low <= high <= self.bounds[1]:
                raise InputError(
                    f"{name} {getattr(self, name)} is not within bounds {self.bounds}."
                )


def map_spec(function: Callable[[Param], Any], spec: PyTree) -> PyTree:
    """Returns a tree of `Param` with `function` applied to each, in the same order."""
    return map_named_spec(lambda name, param: function(param), spec)


def map_named_spec(function: Callable[[str, Param], Any], spec: PyTree, prefix: str = "") -> PyTree:
    """Returns `function(dotted_name, param)` for each `Param` of a tree, in the same order."""
    if isinstance(spec, Mapping):  # jax.tree.map would put the names in alphabetical order.
        return {
            key: map_named_spec(function, entry, f"{prefix}{key}.") for key, entry in spec.items()
        }
    return jax.tree.map_with_path(
        lambda path, param: function((prefix + format_leaf_path(path)).rstrip("."), param), spec
    )


def flatten_spec(spec: PyTree) -> dict[str, Param]:
    """Returns each `Param` by its dotted name, in the order in which the model lists them."""
    named_spec: dict[str, Param] = {}
    map_named_spec(named_spec.__setitem__, spec)
    return named_spec


def describe_priors(spec: PyTree) -> dict[str, dict[str, Any]]:
    """Returns each parameter's prior and limits by name, as JSON values. `None` is no limit."""

    def describe_prior(prior: Callable[[Array], Array] | None) -> dict[str, Any]:
        if isinstance(prior, Normal):
            return {"distribution": "normal", **dataclasses.asdict(prior)}
        name = "flat" if prior is None else getattr(prior, "__name__", type(prior).__name__)
        return {"distribution": name}

    def describe_interval(interval: Interval) -> list[float | None]:
        return [limit if math.isfinite(limit) else None for limit in interval]

    return {
        name: {
            **describe_prior(param.prior),
            "bounds": describe_interval(param.bounds),
            "shared": param.shared,
            "population_bounds": describe_interval(param.population_bounds),
        }
        for name, param in flatten_spec(spec).items()
    }


def get_initial_values(spec: PyTree) -> PyTree:
    """Returns the initial values of a tree of `Param`, as float arrays in the same tree."""
    return map_spec(lambda param: jnp.asarray(param.init, float), spec)


def log_prior(spec: PyTree, params: PyTree) -> Float[Array, ""]:
    """Returns the summed log prior density of one set of parameters.

    Args:
        spec: A model's tree of `Param`.
        params: The parameters, without batch axes.
    """
    values = flatten_by_name(as_arrays(params))
    total = jnp.zeros(())
    for name, param in flatten_by_name(spec).items():
        if param.prior is not None:
            total += jnp.sum(param.prior(jnp.asarray(values[name])))
    return total


def as_arrays(params: PyTree) -> PyTree:
    """Returns `params` with float arrays for leaves, and dicts for pandas rows and tables."""

    def is_vector(node: object) -> bool:
        return isinstance(node, list | tuple) and bool(node) and isinstance(node[0], numbers.Real)

    def unpack_table(node: Any) -> Any:
        is_table = hasattr(node, "keys") and all(isinstance(key, str) for key in node.keys())  # noqa: SIM118
        return dict(node) if is_table else node

    def convert_leaf(path: Any, leaf: Any) -> Any:
        if isinstance(leaf, jax.Array) and not jnp.issubdtype(leaf.dtype, jnp.integer):
            return leaf if isinstance(leaf, jax.core.Tracer) else np.asarray(leaf)
        if isinstance(leaf, jax.core.Tracer):
            return leaf.astype(float)
        try:
            return np.asarray(leaf, jnp.result_type(float))
        except TypeError, ValueError:
            name = format_leaf_path(path)
            requirement = (
                f"Parameter '{name}' must be a number" if name else "params must be a dict"
            )
            raise InputError(f"{requirement}, not a {type(leaf).__name__}.") from None

    params = jax.tree.map(unpack_table, params)
    return jax.tree.map_with_path(convert_leaf, params, is_leaf=is_vector)


def check_known_names(names: Iterable[str], known_names: Iterable[str]) -> None:
    """Raises `InputError`, with the closest match, if one of `names` is not in `known_names`."""
    candidates = list(known_names)
    for name in names:
        if name not in candidates:
            matches = difflib.get_close_matches(name, candidates, n=1)
            hint = (
                f"Did you mean '{matches[0]}'?" if matches else f"It has: {', '.join(candidates)}."
            )
            raise InputError(f"The model has no parameter '{name}'. {hint}")


def check_param_values(spec: PyTree, params: PyTree) -> None:
    """Raises `InputError` if `params` has a name not in `spec`, or a value outside its domain."""
    named_spec = flatten_by_name(spec)
    values = flatten_by_name(params)
    check_known_names(values, named_spec)
    for name, value in values.items():
        value = np.asarray(value)
        low, high = named_spec[name].domain
        invalid = value[~((low <= value) & (value <= high))]
        if invalid.size:
            raise InputError(f"'{name}' must be between {low:g} and {high:g}, not {invalid[0]:g}.")
