"""Estimating the covariances of the random effects by penalized restricted maximum likelihood.

The penalty acts as pseudo-observations that have no correlations, which shrinks the correlations
toward 0. Their variances have a gamma prior, which keeps a weakly identified variance away from
both 0 and infinity. The updates are minorize-maximize steps, which need far fewer iterations than
EM where the likelihoods are weak.
"""

import numpy as np
from jaxtyping import Float

from jaxplan.inference.hierarchical.design import Design, Hyperprior
from jaxplan.inference.hierarchical.linear_model import Covariances, MixedModelPosterior, Scores
from jaxplan.inference.optimizers.matrices import compute_matrix_power

# The weight of the standard deviations that the penalty favours, in observations.
_VARIANCE_PRIOR_WEIGHT = 2.0
# The number of uncorrelated observations, as a multiple of one more than the free parameters.
_CORRELATION_PRIOR_WEIGHT = 2.0
_MAX_ITERATIONS = 10
# The largest relative change of a covariance at which it has converged.
_TOLERANCE = 5e-3
# Sites are local approximations, so one call may raise a variance by this factor at most.
_MAX_VARIANCE_GROWTH = 3.0


def build_covariances(design: Design, hyperprior: Hyperprior, std_fraction: float) -> Covariances:
    """Returns diagonal covariances, whose total standard deviations scale with the hyperprior's."""
    total_std = std_fraction * hyperprior.std * ~hyperprior.is_shared
    total = np.diag(total_std**2)
    cluster_fraction = 0.5 if design.has_repeated_measures else 0.0
    return Covariances(unit=(1 - cluster_fraction) * total, cluster=cluster_fraction * total)


def _update_covariance(
    covariance: Float[np.ndarray, "entries entries"],
    scores: Scores,
    prior_covariance: Float[np.ndarray, "entries entries"],
) -> Float[np.ndarray, "entries entries"]:
    """Returns `covariance` after one minorize-maximize step. Entries of no prior variance are 0."""
    is_free = np.diag(prior_covariance) > 0
    block = np.ix_(is_free, is_free)
    current = covariance[block]
    precision = np.linalg.inv(current)
    prior_variance = np.diag(prior_covariance)[is_free]

    # The variances of the uncorrelated observations, at their conditional mode.
    weight = _CORRELATION_PRIOR_WEIGHT * (len(current) + 1)
    denominator = weight * np.diag(precision) + _VARIANCE_PRIOR_WEIGHT / prior_variance
    target_variance = (weight + _VARIANCE_PRIOR_WEIGHT) / denominator

    # The new covariance solves the Riccati equation `new @ expected @ new = observed`.
    observed = current @ scores.observed[block] @ current + weight * np.diag(target_variance)
    expected = scores.expected[block] + weight * precision
    root = compute_matrix_power(expected, 0.5)
    inverse_root = np.linalg.inv(root)
    updated = np.zeros_like(covariance)
    updated[block] = inverse_root @ compute_matrix_power(root @ observed @ root, 0.5) @ inverse_root

    # The penalty on correlations slows that step for the variances too, on which it has no effect
    # at the optimum. Rescaling by the ratio of the two terms of their gradient compensates for it.
    observed_term = np.diag(current @ scores.observed[block]) + _VARIANCE_PRIOR_WEIGHT
    expected_term = np.diag(current @ scores.expected[block])
    expected_term = expected_term + _VARIANCE_PRIOR_WEIGHT * target_variance / prior_variance
    # Strong correlations multiply each second derivative by the variance inflation factor.
    inflation = np.diag(current) * np.diag(precision)
    second_derivative = inflation * np.maximum(expected_term, _VARIANCE_PRIOR_WEIGHT)
    ratio = 1 + (observed_term - expected_term) / second_derivative
    scale = np.clip(ratio, 1 / _MAX_VARIANCE_GROWTH, _MAX_VARIANCE_GROWTH) ** 0.25
    updated[block] *= np.outer(scale, scale)
    return (updated + updated.T) / 2


def _add_excess(
    scores: Scores,
    posterior: MixedModelPosterior,
    excess_covariance: Float[np.ndarray, "entries entries"] | None,
) -> Scores:
    """Returns the `scores` of units whose posteriors are wider by `excess_covariance` in total."""
    if excess_covariance is None:
        return scores
    precision = np.linalg.pinv(posterior.population_covariance, hermitian=True)
    return scores._replace(observed=scores.observed + precision @ excess_covariance @ precision)


def estimate_covariances(
    posterior: MixedModelPosterior,
    prior: Covariances,
    excess_covariance: Float[np.ndarray, "entries entries"] | None = None,
) -> tuple[MixedModelPosterior, bool]:
    """Returns `posterior` under improved covariances, and whether those have converged.

    Args:
        posterior: The posterior under the current covariances.
        prior: The diagonal covariances that the penalty favours.
        excess_covariance: The part of the units' true posterior covariances that their sites cannot
            represent, summed over the units.
    """
    sites = posterior.sites
    design = posterior.design
    hyperprior = posterior.hyperprior
    max_variance = _MAX_VARIANCE_GROWTH * np.diag(posterior.population_covariance)
    for _ in range(_MAX_ITERATIONS):
        previous = posterior.covariances
        scores = _add_excess(posterior.compute_unit_scores(), posterior, excess_covariance)
        unit = _update_covariance(previous.unit, scores, prior.unit)
        cluster = previous.cluster
        if design.has_repeated_measures:
            scores = _add_excess(posterior.compute_cluster_scores(), posterior, excess_covariance)
            cluster = _update_covariance(cluster, scores, prior.cluster)
        posterior = MixedModelPosterior(sites, design, hyperprior, Covariances(unit, cluster))

        variance = np.diag(posterior.population_covariance)
        change = np.abs(np.subtract(posterior.covariances, previous))
        if (change <= _TOLERANCE * np.sqrt(np.outer(variance, variance))).all():
            return posterior, True
        if (variance > max_variance).any():
            break
    return posterior, False


def estimate_plug_in_error(
    posterior: MixedModelPosterior,
) -> Float[np.ndarray, "units entries entries"]:
    """Returns the covariance that each posterior lacks because the covariances are estimates.

    Their sampling error moves a unit's mean, and on average also lowers the unit's variance by the
    variance of that movement (Prasad and Rao, 1990). This treats the two random effects as one, and
    approximates the information about their covariance from the units' mean precision.
    """
    is_free = ~posterior.hyperprior.is_shared
    if not is_free.any():
        return np.zeros_like(posterior.covariance)
    free_count = int(is_free.sum())
    covariance = posterior.population_covariance[np.ix_(is_free, is_free)]
    site_precision = posterior.sites.precision[:, is_free][:, :, is_free]
    gain = np.linalg.inv(np.eye(free_count) + covariance @ site_precision)

    # In this basis the covariance is the identity, and the errors of its entries are independent.
    root = compute_matrix_power(covariance, 0.5)
    reliability, axes = np.linalg.eigh(root @ (site_precision @ gain).mean(axis=0) @ root)
    basis = root @ axes
    is_variance = np.eye(free_count, dtype=bool)
    correlation_weight = _CORRELATION_PRIOR_WEIGHT * (free_count + 1)
    information = posterior.design.cluster_count * np.outer(reliability, reliability)
    information += np.where(is_variance, _VARIANCE_PRIOR_WEIGHT, correlation_weight)

    predictions = posterior.loadings.multiply_right(posterior.coefficients)
    effects = (posterior.mean - posterior.hyperprior.mean - predictions)[:, is_free]
    scores = effects @ np.linalg.inv(basis).T
    movement = scores[:, :, None] * scores[:, None, :] / information
    movement += is_variance * (scores**2 @ (1 / information))[:, None]
    jacobian = np.eye(len(is_free))[:, is_free] @ gain @ basis
    return 2 * jacobian @ movement @ jacobian.mT
