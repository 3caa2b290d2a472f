"""The priors in a model's `spec`, converted to a normal hyperprior in the unconstrained space."""

from collections.abc import Collection

import jax.numpy as jnp
import numpy as np
from jaxtyping import Float
lazy from scipy.special import ndtr
lazy from scipy.stats import truncnorm

from jaxplan.core.params import Normal, Param
from jaxplan.core.transforms import UnconstrainedTransform
from jaxplan.inference.hierarchical.design import Hyperprior
from jaxplan.runtime.pytrees import PyTree

# A prior other than `Normal` is integrated on this grid, where the plausible range is -2 to 2.
_GRID = np.linspace(-10, 10, 4001)
# A starting value may lie on a bound, which is at infinity in the unconstrained space.
_MAX_CENTER = 1.5


def _compute_central_interval(
    param: Param, grid_values: Float[np.ndarray, " grid"]
) -> Float[np.ndarray, " 2"]:
    """Returns the two values within the bounds that enclose the central 68% of `param.prior`."""
    levels = ndtr([-1.0, 1.0])
    prior = param.prior
    if isinstance(prior, Normal):
        limits = prior.standardize(np.array(param.bounds, float), np)
        return prior.unstandardize(truncnorm.ppf(levels, *limits))
    assert prior
    log_density = np.asarray(prior(jnp.asarray(grid_values)), np.float64)
    log_density = np.where(np.isfinite(log_density), log_density, -np.inf)
    mass = np.exp(log_density - log_density.max()) * np.gradient(grid_values)
    return np.interp(levels, (np.cumsum(mass) - mass / 2) / mass.sum(), grid_values)


def build_hyperprior(spec: PyTree, shared_names: Collection[str]) -> Hyperprior:
    """Returns the normal distribution that has the central 68% interval of each prior in `spec`.

    A parameter without a prior gets a normal around its starting value, whose standard deviation is
    a quarter of its plausible range.

    Args:
        spec: The model's tree of `Param`.
        shared_names: The dotted names of the parameters that have one value for all units.
    """
    transform = UnconstrainedTransform(spec)
    grid_values = transform.to_values(np.tile(_GRID[:, None], len(transform)))
    center_limits = transform.to_values(np.tile([[-_MAX_CENTER], [_MAX_CENTER]], len(transform)))
    initial_values = transform.bounded.to_values(np.zeros(len(transform)))
    center = transform.from_values(np.clip(initial_values, *center_limits))
    interval = transform.to_values(np.array([center - 1, center + 1]))
    for index, param in enumerate(transform.entry_specs):
        if param.prior:
            interval[:, index] = _compute_central_interval(param, grid_values[:, index])
    low, high = transform.from_values(interval)
    is_shared = np.array([entry.name in shared_names for entry in transform.entries])

    # A limit that is not strictly within the parameter's `bounds` has no effect.
    limits = np.transpose([param.population_bounds for param in transform.entry_specs])
    lower, upper = np.transpose([param.bounds for param in transform.entry_specs])
    is_limited = (lower < limits) & (limits < upper)
    encoded_limits = transform.from_values(np.where(is_limited, limits, interval))
    bounds = np.where(is_limited, encoded_limits, [[-np.inf], [np.inf]])
    return Hyperprior((low + high) / 2, (high - low) / 2, is_shared, bounds)
