"""Point estimates, intervals and flags from the posterior of a hierarchical fit."""

import numpy as np
from jaxtyping import Bool, Float

from jaxplan.core.transforms import UnconstrainedTransform
from jaxplan.inference.hierarchical.linear_model import MixedModelPosterior
from jaxplan.inference.uncertainty.laplace import is_unidentified
from jaxplan.inference.uncertainty.quadrature import build_normal_quadrature

_QUADRATURE_ORDER = 21


def _compute_marginal_std(posterior: MixedModelPosterior) -> Float[np.ndarray, "units entries"]:
    """Returns the posterior standard deviations in the unconstrained space."""
    return np.sqrt(np.diagonal(posterior.covariance, axis1=1, axis2=2))


def compute_posterior_mean(
    transform: UnconstrainedTransform, posterior: MixedModelPosterior
) -> Float[np.ndarray, "units entries"]:
    """Returns the posterior means in the coordinates of `BoundedTransform`."""
    std = _compute_marginal_std(posterior)
    quadrature = build_normal_quadrature(posterior.mean, std, _QUADRATURE_ORDER)
    mean = np.average(transform.to_bounded(quadrature.points), axis=0, weights=quadrature.weights)
    # Rounding must not give a shared parameter different values.
    return np.where(posterior.hyperprior.is_shared, mean[0], mean)


def find_unidentified_entries(posterior: MixedModelPosterior) -> Bool[np.ndarray, "units entries"]:
    """Returns where the likelihood alone gives a standard error above that of the hyperprior."""
    std = posterior.hyperprior.std
    # The data halve a prior's variance if they are exactly as informative as it is.
    flags = _compute_marginal_std(posterior) ** 2 > std**2 / 2
    is_free = ~posterior.hyperprior.is_shared
    information = posterior.sites.precision[:, is_free][:, :, is_free]
    flags[:, is_free] = is_unidentified(information, std[is_free])
    return flags
