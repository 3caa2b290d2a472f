"""Expectation propagation, which gives each unit's posterior its exact mean and covariance.

A variational posterior is too narrow where a likelihood is curved or flat on one side, and the
population's variances then shrink with it. Here the moments come from importance sampling instead
(Minka, 2001). A unit's *cavity* is its posterior without its own site, and so acts as its prior.
When the cavity changes, the unit's stored sample is reweighted without evaluating the model.
"""

import functools
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Bool, Float, Int
lazy from scipy import special

from jaxplan.core.model import Model
from jaxplan.inference.hierarchical import estimation
from jaxplan.inference.hierarchical.covariance import estimate_covariances
from jaxplan.inference.hierarchical.estimation import PopulationFit, bound_population_mean
from jaxplan.inference.hierarchical.expected_cost import is_evaluated_by_trial
from jaxplan.inference.hierarchical.linear_model import Covariances, MixedModelPosterior, Sites
from jaxplan.inference.hierarchical.node_likelihood import NodeLikelihood
from jaxplan.inference.optimizers.matrices import compute_matrix_power, map_eigenvalues
from jaxplan.runtime.pytrees import take_rows

# With more parameters per unit, a sample of affordable size cannot estimate a covariance matrix.
_MAX_DIMENSION = 24
_NODES_PER_DIMENSION = 128
_DEGREES_OF_FREEDOM = 4
# The nodes are a fixed quadrature rule, so that estimates do not depend on the caller's key.
_NODE_SEED = 0
# These two limits are Kullback-Leibler divergences per parameter. A unit gets a new sample if its
# posterior is further than the first from its proposal. It has converged if its last step was
# shorter than the second.
_MAX_PROPOSAL_DIVERGENCE = 0.04
_TOLERANCE = 2e-4
# This ends the cycles that a posterior with several modes can cause.
_MAX_SAMPLE_COUNT = 10
# The updates are damped once a step undoes more than this fraction of the previous one.
_MAX_REVERSAL = 0.3
_MIN_STEP_SIZE = 0.1


class _Rule(NamedTuple):
    """A quadrature rule for integrals over the whole space, which is accurate near the origin.

    Attributes:
        nodes: Antithetic draws from a heavy-tailed distribution.
        products: The flattened outer product of each node with itself.
        log_weights: The log weights, up to a constant.
    """

    nodes: Float[np.ndarray, "nodes free"]
    products: Float[np.ndarray, "nodes products"]
    log_weights: Float[np.ndarray, " nodes"]


class _Normal(NamedTuple):
    """A normal distribution for each unit."""

    mean: Float[np.ndarray, "units size"]
    covariance: Float[np.ndarray, "units size size"]


@functools.cache
def _make_rule(dimension: int) -> _Rule:
    """Returns a rule that gives the standard normal distribution its exact mean and covariance."""
    pair_count = dimension * _NODES_PER_DIMENSION // 2
    directions = np.random.default_rng(_NODE_SEED).standard_normal((pair_count, dimension))
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    # The radii are the quantiles of those of Student's t distribution.
    levels = (np.arange(pair_count) + 0.5) / pair_count
    squared_radii = dimension * special.fdtri(dimension, _DEGREES_OF_FREEDOM, levels)
    exponent = -(dimension + _DEGREES_OF_FREEDOM) / 2
    log_densities = exponent * np.log1p(squared_radii / _DEGREES_OF_FREEDOM)
    log_normal_weights = special.log_softmax(-squared_radii / 2 - log_densities)

    nodes = directions * np.sqrt(squared_radii)[:, None]
    nodes = nodes @ compute_matrix_power(nodes.T * np.exp(log_normal_weights) @ nodes, -0.5)
    log_weights = log_normal_weights + np.vecdot(nodes, nodes) / 2
    nodes = np.concatenate([nodes, -nodes])
    products = (nodes[:, :, None] * nodes[:, None, :]).reshape(len(nodes), -1)
    return _Rule(nodes, products, np.tile(log_weights, 2))


def _compute_divergence(first: _Normal, second: _Normal) -> Float[np.ndarray, " units"]:
    """Returns the Kullback-Leibler divergence of `first` from `second`, per dimension."""
    dimension = first.mean.shape[1]
    precision = np.linalg.inv(second.covariance)
    ratio = precision @ first.covariance
    difference = first.mean - second.mean
    total = np.linalg.trace(ratio) - dimension - np.linalg.slogdet(ratio).logabsdet
    return (total + np.vecdot(difference, np.matvec(precision, difference))) / (2 * dimension)


class _ImportanceSamples:
    """Each unit's likelihood at the points `center + basis @ node`, for the nodes of a `_Rule`.

    The shared entries are constant within a sample.
    """

    def __init__(
        self, likelihood: NodeLikelihood, unit_count: int, is_free: Bool[np.ndarray, " entries"]
    ) -> None:
        free_count = int(is_free.sum())
        self._likelihood = likelihood
        self._is_free = is_free
        self._rule = _make_rule(free_count)
        # Each unit rotates the rule differently, so that their errors cancel in the population.
        noise = np.random.default_rng(_NODE_SEED).normal(size=(unit_count, free_count, free_count))
        self._rotation = np.linalg.qr(noise).Q
        self.center = np.zeros((unit_count, len(is_free)))
        self.basis = np.zeros((unit_count, len(is_free), free_count))
        self._log_weights = np.zeros((unit_count, len(self._rule.nodes)))

    def evaluate_units(self, unit_indices: Int[np.ndarray, " selected"], proposal: _Normal) -> None:
        """Replaces the samples of `unit_indices`. `proposal` has a row for every unit."""
        mean, covariance = take_rows(proposal, unit_indices)
        free_precision = np.linalg.inv(covariance)[:, self._is_free][:, :, self._is_free]
        basis = np.zeros_like(self.basis[unit_indices])
        basis[:, self._is_free] = (
            compute_matrix_power(free_precision, -0.5) @ self._rotation[unit_indices]
        )
        nlls = np.hstack(
            [
                self._likelihood.compute_nlls(mean[:, None] + nodes @ basis.mT, unit_indices)
                for nodes in np.split(self._rule.nodes, basis.shape[-1])
            ]
        )
        self.center[unit_indices] = mean
        self.basis[unit_indices] = basis
        # A node in the far tails may overflow, and has a negligible weight.
        finite_nlls = np.where(np.isfinite(nlls), nlls, np.finfo(np.float32).max)
        self._log_weights[unit_indices] = self._rule.log_weights - finite_nlls

    def estimate_moments(self, cavity: Sites) -> _Normal:
        """Returns the moments of each likelihood times its `cavity`, in the nodes' coordinates."""
        nodes, products, _ = self._rule
        unit_count, _, dimension = self.basis.shape
        gradient = np.vecmat(cavity.shift - np.matvec(cavity.precision, self.center), self.basis)
        precision = (self.basis.mT @ cavity.precision @ self.basis).reshape(unit_count, -1)
        log_weights = self._log_weights + gradient @ nodes.T - precision / 2 @ products.T
        weights = special.softmax(log_weights, axis=1)

        # The proposal counts as one effective draw for each moment that is estimated.
        effective_count = 1 / np.vecdot(weights, weights)[:, None]
        fraction = effective_count / (effective_count + dimension * (dimension + 3) / 2)
        mean = fraction * (weights @ nodes)
        second_moment = fraction * (weights @ products) + (1 - fraction) * np.eye(dimension).ravel()
        covariance = second_moment.reshape(-1, dimension, dimension)
        return _Normal(mean, covariance - mean[:, :, None] * mean[:, None, :])


class _Approximation(NamedTuple):
    """The units' sites, and the sum of the posterior covariances that those cannot represent."""

    sites: Sites
    excess_covariance: Float[np.ndarray, "entries entries"]


def _match_sites(
    samples: _ImportanceSamples, sites: Sites, posterior: MixedModelPosterior
) -> _Approximation:
    """Returns the replacements for `sites` that give `posterior` the sampled moments.

    Only the distribution of the free entries, given the shared ones, changes. A site is
    log-concave, so it cannot make a posterior wider than its cavity.
    """
    precision = np.linalg.inv(posterior.covariance)
    cavity = Sites(precision - sites.precision, np.matvec(precision, posterior.mean) - sites.shift)
    mean, covariance = samples.estimate_moments(cavity)

    basis = samples.basis
    cavity_root = compute_matrix_power(basis.mT @ cavity.precision @ basis, 0.5)
    relative_precision = map_eigenvalues(
        lambda variances: 1 / variances.clip(max=1), cavity_root @ covariance @ cavity_root
    )
    matched_precision = cavity_root @ relative_precision @ cavity_root
    excess_covariance = basis @ (covariance - np.linalg.inv(matched_precision)) @ basis.mT

    # `projection` maps a point to the nodes' coordinates, less the part that its shared entries
    # predict.
    current_precision = basis.mT @ precision @ basis
    projection = np.linalg.solve(current_precision, basis.mT @ precision)
    matched_mean = mean + np.matvec(projection, samples.center)
    current_mean = np.matvec(projection, posterior.mean)
    shift = np.matvec(matched_precision, matched_mean) - np.matvec(current_precision, current_mean)
    matched_sites = Sites(
        sites.precision + projection.mT @ (matched_precision - current_precision) @ projection,
        sites.shift + np.vecmat(shift, projection),
    )
    return _Approximation(matched_sites, excess_covariance.sum(axis=0))


def _interpolate_approximations(
    first: _Approximation, second: _Approximation, fraction: float
) -> _Approximation:
    return jax.tree.map(lambda start, end: start + fraction * (end - start), first, second)


def _adapt_step_size(
    step_size: float, previous_step: Float[np.ndarray, " size"], step: Float[np.ndarray, " size"]
) -> float:
    """Returns a smaller `step_size` if `step` has undone much of `previous_step`, else a larger."""
    has_overshot = step @ previous_step < -_MAX_REVERSAL * (previous_step @ previous_step)
    return float(np.clip(step_size * (0.5 if has_overshot else 1.2), _MIN_STEP_SIZE, 1))


def _summarize_population(posterior: MixedModelPosterior) -> Float[np.ndarray, " size"]:
    """Returns the population's means and standard deviations, relative to the hyperprior's."""
    std = np.sqrt(np.diag(posterior.population_covariance))
    return np.ravel([posterior.population_mean, std] / posterior.hyperprior.std)


def can_match_moments(model: Model, is_shared: Bool[np.ndarray, " entries"]) -> bool:
    """Returns whether `match_moments` applies to `model`, with these shared entries."""
    return not is_evaluated_by_trial(model) and 0 < int(np.sum(~is_shared)) <= _MAX_DIMENSION


def match_moments(
    likelihood: NodeLikelihood,
    start: PopulationFit,
    prior_covariances: Covariances,
    trial_counts: Int[np.ndarray, " units"],
) -> PopulationFit:
    """Iterates the sites and the covariances from a variational fit to a new fixed point.

    Args:
        likelihood: The likelihoods of the units.
        start: The variational fit, which has at least one entry that is not shared.
        prior_covariances: The covariances that the penalty of the random effects favours.
        trial_counts: The number of trials of each unit.
    """
    posterior = start.posterior
    approximation = _Approximation(posterior.sites, np.zeros_like(posterior.population_covariance))
    samples = _ImportanceSamples(likelihood, len(trial_counts), ~posterior.hyperprior.is_shared)
    current = _Normal(posterior.mean, posterior.covariance)
    proposal = _Normal._make(map(np.copy, current))
    sample_counts = np.zeros(len(trial_counts), int)
    is_stale = np.ones(len(trial_counts), bool)
    step = np.zeros_like(_summarize_population(posterior))
    step_size = 1.0

    for _ in range(estimation.MAX_ITERATIONS):
        if is_stale.any():
            proposal.mean[is_stale] = current.mean[is_stale]
            proposal.covariance[is_stale] = current.covariance[is_stale]
            samples.evaluate_units(np.flatnonzero(is_stale), proposal)
            sample_counts += is_stale
        target = _match_sites(samples, approximation.sites, posterior)
        approximation = _interpolate_approximations(approximation, target, step_size)
        previous_population = _summarize_population(posterior)
        posterior = posterior.replace_sites(approximation.sites)
        posterior, is_bounded = bound_population_mean(posterior, trial_counts)
        posterior, has_converged = estimate_covariances(
            posterior, prior_covariances, approximation.excess_covariance
        )

        previous = current
        current = _Normal(posterior.mean, posterior.covariance)
        is_stale = _compute_divergence(current, proposal) > _MAX_PROPOSAL_DIVERGENCE
        is_stale &= sample_counts < _MAX_SAMPLE_COUNT
        is_stationary = _compute_divergence(current, previous) < _TOLERANCE * step_size**2
        converged = has_converged & is_stationary & ~is_stale
        if converged.all():
            break
        previous_step = step
        step = _summarize_population(posterior) - previous_population
        step_size = _adapt_step_size(step_size, previous_step, step)
    # The gradient that holds a shared entry at its bound is already part of the initial sites.
    is_bounded = np.where(posterior.hyperprior.is_shared, start.is_bounded, is_bounded)
    return PopulationFit(posterior, converged, is_bounded)
