"""Transforms between a model's parameters and the flat vectors on which optimizers work.

Every entry of a vector is an affine function of its value, of a log, or of a logit. A
`BoundedTransform` chooses among those by each parameter's `scale`, and keeps its bounds as a box.
An `UnconstrainedTransform` chooses by the bounds, which it moves to infinity.
"""

import dataclasses
import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Float
lazy from scipy.stats import truncnorm

from jaxplan.core.errors import InputError
from jaxplan.core.params import Interval, Normal, Param, flatten_spec
from jaxplan.core.trials import Trials
from jaxplan.runtime.pytrees import PyTree, flatten_by_name, format_leaf_path

# A pole of a log or logit is kept this fraction of the plausible range away from a finite value.
_MARGIN_FRACTION = 0.01
# The plausible range has this length in coordinates.
_PLAUSIBLE_LENGTH = 4
# Below this logit, the second derivative of the logistic function would overflow in float32.
_MIN_LOGIT = -25
_FINITE_DIFFERENCE_STEP = 0.01
_CURVATURE_GRID = np.linspace(-12, 12, 481)

# NumPy arrays keep their float64 precision, and JAX arrays can be traced.
type Vectors = Float[Any, "*batch entries"]


def _get_namespace(*arrays: Any) -> Any:
    return jnp if any(isinstance(array, jax.Array) for array in arrays) else np


class Entry(NamedTuple):
    """One entry of a vector: its parameter's dotted `name`, and its `index` in an array or None."""

    name: str
    index: int | None  # type: ignore[assignment]


@dataclasses.dataclass(frozen=True)
class _Axis:
    """The transform of one entry: `(link(value) - origin) / unit`.

    Attributes:
        lower_pole: The value at which the link is minus infinity, or `None`.
        upper_pole: The value at which the link is plus infinity, or `None`. The link is a logit
            with two poles, a log with one, and the identity with none.
        bounds: The interval to which decoded values are clipped, or `None`.
        origin: The link's value at the coordinate 0.
        unit: The change in the link's value per unit of the coordinate.
    """

    lower_pole: float | None
    upper_pole: float | None
    bounds: Interval | None = None
    origin: float = 0.0
    unit: float = 1.0

    def encode(self, value: Any) -> Any:
        xp = _get_namespace(value)
        if self.lower_pole is not None and self.upper_pole is not None:
            value = xp.log((value - self.lower_pole) / (self.upper_pole - value))
        elif self.lower_pole is not None:
            value = xp.log(value - self.lower_pole)
        elif self.upper_pole is not None:
            value = -xp.log(self.upper_pole - value)
        return (value - self.origin) / self.unit

    def decode(self, coordinate: Any) -> Any:
        xp = _get_namespace(coordinate)
        value = self.origin + self.unit * coordinate
        if self.lower_pole is not None and self.upper_pole is not None:
            odds_against = xp.exp(-xp.maximum(value, _MIN_LOGIT))
            value = self.lower_pole + (self.upper_pole - self.lower_pole) / (1 + odds_against)
        elif self.lower_pole is not None:
            value = self.lower_pole + xp.exp(value)
        elif self.upper_pole is not None:
            value = self.upper_pole - xp.exp(-value)
        if self.bounds is None:
            return value

        clipped = xp.clip(value, *self.bounds)
        if xp is jnp:
            # Clipping removes rounding error only, so the gradient passes through it.
            return jax.lax.stop_gradient(clipped) + (value - jax.lax.stop_gradient(value))
        # An estimate on a bound is reported as exactly that bound.
        lower, upper = self.encode(np.array(self.bounds, float))
        return np.select([coordinate <= lower, coordinate >= upper], self.bounds, clipped)


class ParameterTransform:
    """Maps between parameters and vectors that have one entry for each number in a `spec`.

    Attributes:
        spec: The tree of `Param`.
        entries: The parameter and index of each entry, in the order of `spec`.
        entry_specs: The `Param` of each entry.
    """

    _axes: Sequence[_Axis]

    def __init__(self, spec: PyTree) -> None:
        self.spec = spec
        self.entries: list[Entry] = []
        self.entry_specs: list[Param] = []
        for name, param in flatten_spec(spec).items():
            indices = range(np.size(param.init)) if np.ndim(param.init) else [None]
            self.entries += [Entry(name, index) for index in indices]
            self.entry_specs += [param] * len(indices)

    def __len__(self) -> int:
        return len(self.entries)

    def from_values(self, values: Vectors) -> Vectors:
        """Returns the coordinates of the entries' `values`."""
        columns = [axis.encode(values[..., index]) for index, axis in enumerate(self._axes)]
        return _get_namespace(values).stack(columns, axis=-1) if columns else values

    def to_values(self, coordinates: Any) -> Vectors:
        """Returns the entries' values at `coordinates`."""
        columns = [axis.decode(coordinates[..., index]) for index, axis in enumerate(self._axes)]
        return _get_namespace(coordinates).stack(columns, axis=-1) if columns else coordinates

    def to_params(self, coordinates: Vectors) -> PyTree:
        """Returns the parameters at `coordinates`, with the same leading axes."""
        return self.unflatten_params(self.to_values(coordinates))

    def flatten_params(self, params: PyTree) -> Vectors:
        """Returns the entries' values in `params`, which may have leading axes."""
        values = flatten_by_name(params)
        columns = [
            values[name] if index is None else values[name][..., index]
            for name, index in self.entries
        ]
        is_traced = any(isinstance(column, jax.core.Tracer) for column in columns)
        xp = jnp if is_traced else np
        return xp.stack(xp.broadcast_arrays(*columns), axis=-1) if columns else xp.zeros(0)

    def unflatten_params(self, values: Vectors) -> PyTree:
        """Returns the parameters whose entries have these `values`."""
        names = [entry.name for entry in self.entries]

        def extract_param(path: Any, param: Param) -> Any:
            start = names.index(format_leaf_path(path))
            if np.ndim(param.init):
                return values[..., start : start + np.size(param.init)]
            return values[..., start]

        return jax.tree.map_with_path(extract_param, self.spec)

    def get_column_names(self, trials: Trials) -> list[str]:
        """Returns a name for each entry, such as `beta` or `alpha[placebo]`."""
        field_labels = {"condition": trials.conditions, "participant": trials.labels["participant"]}
        names = []
        for (name, index), param in zip(self.entries, self.entry_specs, strict=True):
            labels = dict(enumerate(field_labels.get(str(param.varies_by), ())))
            names.append(name if index is None else f"{name}[{labels.get(index, index)}]")
        return names


def _build_bounded_axis(entry: Entry, param: Param) -> _Axis:
    """Returns the axis on `param.scale` that is 0 at the entry's initial value."""
    init = float(np.atleast_1d(param.init)[entry.index or 0])
    low, high = param.bounds
    required_bounds = {"linear": [], "log": [low], "logit": [low, high]}[param.scale]
    if not np.isfinite([init, *required_bounds]).all() or low == high:
        raise InputError(
            f"'{entry.name}' cannot be fitted from {init:g} within {param.bounds} on a "
            f"{param.scale} scale. Give it other bounds, or hold it with fix."
        )
    plausible_range = np.array(param.plausible)
    has_range = np.isfinite(plausible_range).all() and plausible_range[0] < plausible_range[1]
    margin = _MARGIN_FRACTION * (np.ptp(plausible_range) if has_range else max(abs(init), 1))
    match param.scale:
        case "linear":
            axis = _Axis(None, None, param.bounds)
        case "log":
            axis = _Axis(0 if low > 0 else low - margin, None, param.bounds)
        case "logit":
            axis = _Axis(low - margin, high + margin, param.bounds)
    if has_range:
        unit = np.ptp(axis.encode(plausible_range)) / _PLAUSIBLE_LENGTH
    else:
        unit = max(abs(init), 1) if param.scale == "linear" else 1
    return dataclasses.replace(axis, origin=float(axis.encode(init)), unit=float(unit))


def _compute_prior_std(param: Param, axis: _Axis) -> float:
    if isinstance(param.prior, Normal):
        interval = np.clip(param.prior.unstandardize(np.array([-1.0, 1.0])), *param.bounds)
        if interval[0] < interval[1]:
            return float(np.ptp(axis.encode(interval))) / 2
    return _PLAUSIBLE_LENGTH / math.sqrt(12)  # That of a uniform distribution.


class BoundedTransform(ParameterTransform):
    """Coordinates on each parameter's own `scale`, within a box. The initial values are at 0.

    Attributes:
        lower: The lower bound of each coordinate.
        upper: The upper bound of each coordinate.
        plausible: The lower and the upper ends of the plausible range, as two rows. An infinite
            range is replaced by -2 to 2.
        prior_std: The standard deviation of a `Normal` prior, or else of the plausible range.
        has_unknown_scale: The mask of the entries that have neither, so `prior_std` is a guess.
    """

    def __init__(self, spec: PyTree) -> None:
        super().__init__(spec)
        params = self.entry_specs
        self._axes = [_build_bounded_axis(*pair) for pair in zip(self.entries, params, strict=True)]
        self.lower, self.upper = self._encode_intervals([param.bounds for param in params])
        plausible_range = self._encode_intervals([param.plausible for param in params])
        has_range = np.isfinite(plausible_range).all(axis=0) & (
            plausible_range[0] < plausible_range[1]
        )
        self.plausible = np.where(has_range, plausible_range, self.clip(np.array([[-2.0], [2.0]])))
        self.prior_std = np.array(
            [_compute_prior_std(*pair) for pair in zip(params, self._axes, strict=True)]
        )
        has_normal_prior = [isinstance(param.prior, Normal) for param in params]
        self.has_unknown_scale = ~np.logical_or(has_range, has_normal_prior)

    def _encode_intervals(self, intervals: list[Any]) -> Float[np.ndarray, "2 entries"]:
        return self.from_values(np.array(intervals, float).reshape(-1, 2).T)

    def clip(self, coordinates: ArrayLike) -> Float[np.ndarray, "*batch entries"]:
        """Returns the nearest coordinates within the bounds."""
        return np.clip(coordinates, self.lower, self.upper)

    def sample(
        self, generator: np.random.Generator, count: int, std_factor: float = 1.0
    ) -> Float[np.ndarray, "count entries"]:
        """Returns coordinates from each `Normal` prior, or else from the plausible range.

        Args:
            generator: The source of the random numbers.
            count: The number of vectors.
            std_factor: A factor on the priors' standard deviations. They are truncated at the
                bounds.
        """
        coordinates = generator.uniform(*self.plausible, size=(count, len(self)))
        for index, (param, axis) in enumerate(zip(self.entry_specs, self._axes, strict=True)):
            if isinstance(prior := param.prior, Normal):
                limits = prior.standardize(np.array(param.bounds, float), np) / std_factor
                scores = truncnorm.rvs(*limits, size=count, random_state=generator)
                coordinates[:, index] = axis.encode(prior.unstandardize(std_factor * scores))
        return self.clip(coordinates)


class UnconstrainedTransform(ParameterTransform):
    """Coordinates without bounds, as hierarchical models need them. The plausible range is -2 to 2.

    Attributes:
        bounded: The `BoundedTransform` of the same parameters.
    """

    def __init__(self, spec: PyTree) -> None:
        super().__init__(spec)
        self.bounded = BoundedTransform(spec)
        bounds = [param.bounds for param in self.entry_specs]
        plausible_range = self.bounded.to_values(self.bounded.plausible)
        # A plausible range that ends on a bound would end at infinity, so it is shortened.
        margin = _MARGIN_FRACTION * np.ptp(plausible_range, axis=0)
        is_on_bound = np.isclose(
            plausible_range, np.transpose(bounds), rtol=1e-6, atol=1e-6 * margin
        )
        plausible_range += is_on_bound * [margin, -margin]
        self._axes = [
            self._build_axis(*pair) for pair in zip(bounds, plausible_range.T, strict=True)
        ]

    @staticmethod
    def _build_axis(bounds: Interval, plausible_range: Float[np.ndarray, " 2"]) -> _Axis:
        lower_pole, upper_pole = (bound if math.isfinite(bound) else None for bound in bounds)
        axis = _Axis(lower_pole, upper_pole)
        low, high = axis.encode(plausible_range).tolist()
        unit = (high - low) / _PLAUSIBLE_LENGTH
        return dataclasses.replace(axis, origin=(low + high) / 2, unit=unit)

    def to_bounded(self, coordinates: Vectors) -> Vectors:
        """Returns the coordinates under `bounded` of the same values."""
        return self.bounded.from_values(self.to_values(coordinates))

    def compute_derivative_ratio(self, coordinates: Vectors) -> Vectors:
        """Returns the second derivative of `to_bounded` divided by its first, for each entry."""
        columns = [
            np.interp(coordinates[..., index], _CURVATURE_GRID, ratios)
            for index, ratios in enumerate(self._derivative_ratios.T)
        ]
        return np.stack(columns, axis=-1)

    @functools.cached_property
    def _derivative_ratios(self) -> Float[np.ndarray, "grid entries"]:
        """The results of `compute_derivative_ratio` on a grid, by central finite differences."""
        step = _FINITE_DIFFERENCE_STEP
        grid = np.tile(_CURVATURE_GRID[:, None], len(self))
        low, center, high = (self.to_bounded(grid + offset) for offset in (-step, 0, step))
        first_derivative = np.maximum((high - low) / (2 * step), 1e-9)
        return (high - 2 * center + low) / step**2 / first_derivative
