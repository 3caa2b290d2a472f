"""The iteration that fits the hierarchical model to one population of units.

It alternates two steps. It approximates each unit's likelihood around the unit's current posterior,
which needs the model. It then solves the linear mixed model with those sites, which does not. A
unit is evaluated again only if its posterior has moved since its site was computed.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from jaxplan.inference.hierarchical.covariance import estimate_covariances
from jaxplan.inference.hierarchical.design import Design, Hyperprior
from jaxplan.inference.hierarchical.expected_cost import ExpectedCost
from jaxplan.inference.hierarchical.linear_model import Covariances, MixedModelPosterior, Sites
from jaxplan.inference.hierarchical.sites import SiteTracker

MAX_ITERATIONS = 100
_MAX_PRELIMINARY_ITERATIONS = 30
# The longest step of a unit along one axis, in standard deviations of the hyperprior.
_TRUST_RADIUS = 2.0
_MAX_DAMPING_ROUNDS = 20
# These first passes over the trials evaluate each trial at one point only, which is cheaper.
_WARMUP_PASSES = 2


class PopulationFit(NamedTuple):
    """The result for one population.

    Attributes:
        posterior: The joint posterior of its units.
        converged: Whether each unit has converged, which also requires that the covariances have.
        is_bounded: The entries in which the population's mean is held at one of its bounds.
        plug_in_error: The covariance that each unit's posterior lacks because the population's
            covariances are estimates, or `None` if it has not been computed.
    """

    posterior: MixedModelPosterior
    converged: Bool[np.ndarray, " units"]
    is_bounded: Bool[np.ndarray, " entries"]
    plug_in_error: Float[np.ndarray, "units entries entries"] | None = None


def bound_population_mean(
    posterior: MixedModelPosterior, trial_counts: Int[np.ndarray, " units"]
) -> tuple[MixedModelPosterior, Bool[np.ndarray, " entries"]]:
    """Returns `posterior` with its population mean clipped, and the mask of the active bounds.

    A Lagrange multiplier adds one gradient to the log likelihood of every trial. A prior could
    hold the mean as well, but would move the units with few trials further than the others.
    """
    mean = posterior.population_mean
    correction = np.clip(mean, *posterior.hyperprior.bounds) - mean
    is_bounded = correction != 0
    if not is_bounded.any():
        return posterior, is_bounded
    directions = np.eye(len(mean))[is_bounded]
    mean_changes = [
        posterior.add_gradients(np.outer(trial_counts, direction)).population_mean - mean
        for direction in directions
    ]
    multipliers = np.linalg.solve(directions @ np.transpose(mean_changes), correction[is_bounded])
    return posterior.add_gradients(np.outer(trial_counts, multipliers @ directions)), is_bounded


def _solve_within_trust_radius(
    posterior: MixedModelPosterior, expansion_points: Float[np.ndarray, "units entries"]
) -> tuple[MixedModelPosterior, Bool[np.ndarray, " units"]]:
    """Returns `posterior` with the damping that keeps each unit near its expansion point.

    A site is accurate only locally, and one that is flat along its gradient would otherwise move
    the whole population. This is the Levenberg-Marquardt rule. The second result is the mask
    of the damped units.
    """
    sites = posterior.sites
    std = posterior.hyperprior.std
    damping = np.zeros(len(expansion_points))
    for _ in range(_MAX_DAMPING_ROUNDS):
        steps = (posterior.mean - expansion_points) / std
        relative_lengths = np.abs(steps).max(axis=1) / _TRUST_RADIUS
        if relative_lengths.max() <= 1:
            break
        increased_damping = np.maximum(damping, 0.25) * np.clip(relative_lengths, 2, 8)
        damping = np.where(relative_lengths > 1, increased_damping, damping)
        precision = damping[:, None, None] * np.diag(std**-2)
        shift = np.matvec(precision, expansion_points)
        posterior = posterior.replace_sites(Sites(sites.precision + precision, sites.shift + shift))
    return posterior, damping > 0


def fit_population(
    compute_expected_cost: ExpectedCost,
    design: Design,
    hyperprior: Hyperprior,
    prior_covariances: Covariances,
    trial_counts: Int[np.ndarray, " units"],
    start: Float[np.ndarray, " entries"],
    initial_scale: float,
    tolerance: float,
    subset_count: int = 1,
    is_preliminary: bool = False,
) -> PopulationFit:
    """Iterates the sites and the covariances to a fixed point.

    Args:
        compute_expected_cost: The function that evaluates the likelihoods of the units.
        design: The covariates and the cluster of each unit.
        hyperprior: The prior of the population's mean.
        prior_covariances: The covariances that the penalty of the random effects favours.
        trial_counts: The number of trials of each unit.
        start: The initial coordinates of every unit.
        initial_scale: The initial standard deviations of the random effects, relative to those of
            `prior_covariances`.
        tolerance: A unit has converged when its posterior is this close to the distribution over
            which its site was averaged, in squared standard deviations per parameter.
        subset_count: The number of iterations into which a warm-up pass is divided. Each evaluates
            another subset of the trials, so the population takes many steps for the cost of one.
        is_preliminary: Whether another method continues from the result. The iteration then does
            not wait for the covariances, and has a lower limit.
    """
    tracker = SiteTracker(compute_expected_cost, start, len(trial_counts))
    covariances = Covariances._make(initial_scale**2 * matrix for matrix in prior_covariances)
    has_converged = False
    is_stale = np.ones(len(trial_counts), bool)
    warmup_iterations = _WARMUP_PASSES * subset_count

    for iteration in range(_MAX_PRELIMINARY_ITERATIONS if is_preliminary else MAX_ITERATIONS):
        is_warmup = iteration < warmup_iterations
        population_std = np.sqrt(np.diag(covariances.unit + covariances.cluster))
        prior_std = np.where(hyperprior.is_shared, hyperprior.std, population_std)
        if is_warmup and subset_count > 1:
            subset = slice(iteration % subset_count, None, subset_count)
            tracker.evaluate_subset(subset, prior_std, is_averaged=iteration > 1)
        else:
            tracker.evaluate_units(np.flatnonzero(is_stale), prior_std, is_averaged=not is_warmup)
        if iteration > warmup_iterations:
            tracker.adapt_step_sizes(np.flatnonzero(is_stale))
        tracker.update_sites()

        posterior = MixedModelPosterior(tracker.sites, design, hyperprior, covariances)
        posterior, is_damped = _solve_within_trust_radius(posterior, tracker.mean)
        posterior, is_bounded = bound_population_mean(posterior, trial_counts)
        # The first sites are all expanded at `start`, too far away to estimate the covariances.
        if iteration > 0:
            posterior, has_converged = estimate_covariances(posterior, prior_covariances)
            # A larger variance lengthens the steps, and a longer step would raise it again.
            posterior, is_damped_again = _solve_within_trust_radius(posterior, tracker.mean)
            is_damped |= is_damped_again
        has_converged &= not is_damped.any()
        covariances = posterior.covariances

        is_stale = tracker.measure_distance(posterior) > tolerance * len(start)
        # A damped unit must move its expansion point, however wide its posterior is.
        is_stale |= is_damped | is_warmup
        if (has_converged or is_preliminary) and not is_stale.any():
            break
        tracker.move_units(np.flatnonzero(is_stale), posterior)
    return PopulationFit(posterior, ~is_stale & has_converged, is_bounded)
