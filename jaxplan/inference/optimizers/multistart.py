"""Minimization from several starting points, since a likelihood may have several optima."""

import numpy as np
from jax import Array
from jaxtyping import Float, Int

from jaxplan.core.errors import InputError
from jaxplan.core.labels import format_label_row
from jaxplan.core.params import Normal
from jaxplan.core.transforms import BoundedTransform
from jaxplan.inference.optimizers import newton
from jaxplan.inference.optimizers.objective import Objective
from jaxplan.inference.partitions import FitPartition
from jaxplan.runtime.prng import make_numpy_generator

# Starts are compared at this multiple of the tolerance, and only the best is minimized further.
_COARSE_TOLERANCE_FACTOR = 20
# A restart puts one entry on a bound, and keeps the others this fraction of their range away from
# theirs, where gradients may vanish.
_BOUND_MARGIN_FRACTION = 0.05
# A model with more entries than this is not restarted from its bounds.
_MAX_RESTART_DIMENSION = 20


def count_default_starts(transform: BoundedTransform, is_exact: bool) -> int:
    """Returns the default number of starts, for an exact likelihood or else for a surrogate."""
    return min(2 + 4 * len(transform), 30) if is_exact else 3


def _sample_latin_hypercube(
    transform: BoundedTransform, generator: np.random.Generator, count: int
) -> Float[np.ndarray, "count entries"]:
    """Returns stratified points within the bounds on log and logit scales, where they are finite.

    Other entries, and those with a `Normal` prior, are sampled within their plausible range.
    """
    uses_plausible_range = np.isinf(transform.upper - transform.lower) | [
        param.scale == "linear" or isinstance(param.prior, Normal)
        for param in transform.entry_specs
    ]
    bounds = [transform.lower, transform.upper]
    low, high = np.where(uses_plausible_range, transform.plausible, bounds)
    strata = generator.random((count, len(transform))).argsort(axis=0)
    return low + (high - low) * (strata + generator.random(strata.shape)) / max(count, 1)


def _build_boundary_starts(
    transform: BoundedTransform, best_x: Float[np.ndarray, "fits entries"]
) -> Float[np.ndarray, "fits bounds entries"]:
    """Returns a copy of `best_x` for each finite bound, with one entry moved onto that bound."""
    margin = _BOUND_MARGIN_FRACTION * np.nan_to_num(transform.upper - transform.lower, posinf=0)
    interior_x = np.clip(best_x, transform.lower + margin, transform.upper - margin)
    bounds = np.array([transform.upper, transform.lower])
    side_index, entry_index = np.nonzero(np.isfinite(bounds))
    is_moved = entry_index[:, None] == np.arange(len(transform))
    return np.where(is_moved, bounds[side_index], interior_x[:, None])


def minimize_multistart(
    likelihood: Objective,
    prior: Objective,
    transform: BoundedTransform,
    partition: FitPartition,
    key: Array,
    start_count: int,
    tolerance: float,
    is_exact: bool,
    fit_indices: Int[np.ndarray, " fits"],
) -> newton.Minimum:
    """Returns the lowest minimum that Newton's method finds for each fit in `fit_indices`.

    Args:
        likelihood: The negative log likelihood.
        prior: The negative log prior.
        transform: The coordinates in which both costs are defined.
        partition: The source of the fits' labels, for error messages.
        key: The random key for the starting points.
        start_count: The number of starting points, the first of which is the initial values.
        tolerance: The convergence tolerance of `newton.minimize`.
        is_exact: Whether `likelihood` is the model's exact one. The best point is then also
            restarted from each bound.
        fit_indices: The fits to minimize.
    """
    bounds = transform.lower, transform.upper
    dimension = len(transform)
    fit_count = len(fit_indices)

    def find_best_point(starts: Float[np.ndarray, "fits starts entries"]) -> np.ndarray:
        minima = newton.minimize(
            likelihood,
            prior,
            starts.reshape(-1, dimension),
            fit_indices.repeat(starts.shape[1]),
            bounds,
            _COARSE_TOLERANCE_FACTOR * tolerance,
        )
        total = minima.likelihood.add(minima.prior)
        cost = np.where(newton.is_finite(total), total.value, np.inf).reshape(fit_count, -1)
        has_failed = np.isinf(cost.min(axis=1))
        if has_failed.any():
            label = format_label_row(partition.labels, fit_indices[has_failed.argmax()])
            raise InputError(
                f"For {label}, the likelihood, the prior or their gradient is not finite at any "
                "start. Run jaxplan.check_model to look for the cause."
            )
        return minima.x.reshape(starts.shape)[np.arange(fit_count), cost.argmin(axis=1)]

    # Every fit has the same starts, so that its result does not depend on the other fits.
    generator = make_numpy_generator(key)
    if is_exact:
        random_starts = _sample_latin_hypercube(transform, generator, start_count - 1)
    else:
        random_starts = transform.sample(generator, start_count - 1)
    shared_starts = np.vstack([np.zeros(dimension), random_starts])
    best_x = find_best_point(np.tile(shared_starts, (fit_count, 1, 1)))
    if is_exact and dimension <= _MAX_RESTART_DIMENSION:
        # The boundary starts come first and so win ties. An estimate that approaches a bound
        # asymptotically is then reported on that bound.
        boundary_starts = _build_boundary_starts(transform, best_x)
        best_x = find_best_point(np.concatenate([boundary_starts, best_x[:, None]], axis=1))
    return newton.minimize(likelihood, prior, best_x, fit_indices, bounds, tolerance)
