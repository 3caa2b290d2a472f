"""Exact inference in a multivariate linear mixed model whose likelihoods are Gaussian.

A unit's parameters are `x = mean(covariates) + cluster_effect + unit_effect`. Both random effects
are normal. All formulas are in information form, so a likelihood may be flat in some directions
and a covariance may be singular, as it is for shared parameters.
"""

import functools
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from jaxplan.inference.hierarchical.design import Design, Hyperprior, Loadings
from jaxplan.inference.optimizers.matrices import compute_matrix_power


class Sites(NamedTuple):
    """Gaussian approximations `log L(x) = shift @ x - x @ precision @ x / 2` of likelihoods.

    Attributes:
        precision: The positive semi-definite precision of each unit's site.
        shift: The gradient of each site's log likelihood at 0.
    """

    precision: Float[np.ndarray, "units entries entries"]
    shift: Float[np.ndarray, "units entries"]


class Covariances(NamedTuple):
    """The covariances of the random effects of a `unit` and of a `cluster`."""

    unit: Float[np.ndarray, "entries entries"]
    cluster: Float[np.ndarray, "entries entries"]


class Scores(NamedTuple):
    """The statistics of one kind of random effect, summed over its levels.

    The gradient of the log marginal likelihood with respect to the effect's covariance is
    `(observed - expected) / 2`.
    """

    observed: Float[np.ndarray, "entries entries"]
    expected: Float[np.ndarray, "entries entries"]


class ClusterContributions(NamedTuple):
    """Each cluster's Fisher `information` and `score` for the coefficients, at their mean."""

    information: Float[np.ndarray, "clusters coefficients coefficients"]
    score: Float[np.ndarray, "clusters coefficients"]


def _sum_products(
    left: Float[np.ndarray, "batch inner rows"], right: Float[np.ndarray, "batch inner columns"]
) -> Float[np.ndarray, "rows columns"]:
    """Returns `sum(left[i].T @ right[i])` as one matrix product."""
    return left.reshape(-1, left.shape[-1]).T @ right.reshape(-1, right.shape[-1])


class _ClusterLevel(NamedTuple):
    """The clusters' sites on their random effects, conditional on the coefficients.

    Attributes:
        precision: The precision of each site.
        shift: The shift of each site when the coefficients are 0.
        coupling: The negative derivative of `shift` with respect to the coefficients.
        gain: The posterior covariance of an effect, times the inverse of its prior covariance.
        jacobian: The negative derivative of an effect's posterior mean with respect to the
            coefficients.
    """

    precision: Float[np.ndarray, "clusters entries entries"]
    shift: Float[np.ndarray, "clusters entries"]
    coupling: Float[np.ndarray, "clusters entries coefficients"]
    gain: Float[np.ndarray, "clusters entries entries"]
    jacobian: Float[np.ndarray, "clusters entries coefficients"]


class MixedModelPosterior:
    """The joint posterior of the coefficients and of every unit's parameters.

    Attributes:
        sites: The approximation of each unit's likelihood.
        design: The covariates and the cluster of each unit.
        hyperprior: The prior of the population's mean.
        covariances: The covariances of the random effects.
        loadings: The maps from the coefficients to the units' means.
        coefficients: The posterior mean of the standardized coefficients.
        coefficient_covariance: Their posterior covariance.
    """

    coefficients: Float[np.ndarray, " coefficients"]
    coefficient_covariance: Float[np.ndarray, "coefficients coefficients"]

    def __init__(
        self, sites: Sites, design: Design, hyperprior: Hyperprior, covariances: Covariances
    ) -> None:
        self.sites = sites
        self.design = design
        self.hyperprior = hyperprior
        self.covariances = covariances
        self.loadings = Loadings(design, hyperprior)
        identity = np.eye(len(hyperprior.mean))

        # Integrating a unit's effect out leaves a site on the unit's predicted offset from the
        # hyperprior's mean. The gain is the derivative of the unit's mean by that prediction.
        self._unit_gain = np.linalg.inv(identity + covariances.unit @ sites.precision)
        self._unit_precision = sites.precision @ self._unit_gain
        centered_shift = sites.shift - sites.precision @ hyperprior.mean
        self._unit_shift = np.vecmat(centered_shift, self._unit_gain)

        information = self.loadings.sum_information(self._unit_precision)
        shift = self.loadings.multiply_left(self._unit_shift[:, None]).sum(axis=(0, 1))

        # Integrating the clusters' effects out subtracts the information that they absorb.
        clusters = self._integrate_clusters()
        self._clusters = clusters
        if clusters:
            information -= _sum_products(clusters.coupling, clusters.jacobian)
            shift -= np.vecmat(clusters.shift, clusters.jacobian).sum(axis=0)
        self.coefficient_covariance = np.linalg.inv(information + np.eye(len(shift)))
        self.coefficients = self.coefficient_covariance @ shift

        self._predictions = self.loadings.multiply_right(self.coefficients)
        if clusters:
            residuals = clusters.shift - clusters.coupling @ self.coefficients
            self._cluster_scores = np.vecmat(residuals, clusters.gain)
            self._predictions += (self._cluster_scores @ covariances.cluster)[design.cluster]
        self._unit_scores = self._unit_shift - np.matvec(self._unit_precision, self._predictions)

    def _integrate_clusters(self) -> _ClusterLevel | None:
        """Returns the sites of the clusters, or `None` if each has a single unit."""
        if not self.design.has_repeated_measures:
            return None
        covariance = self.covariances.cluster
        precision = self.design.sum_by_cluster(self._unit_precision)
        shift = self.design.sum_by_cluster(self._unit_shift)
        coupling = self.design.sum_by_cluster(self.loadings.multiply_left(self._unit_precision))
        gain = np.linalg.inv(np.eye(len(covariance)) + covariance @ precision)
        return _ClusterLevel(precision, shift, coupling, gain, gain @ covariance @ coupling)

    @functools.cached_property
    def _prediction_jacobian(self) -> Float[np.ndarray, "units entries coefficients"]:
        """The derivatives of the predictions with respect to the coefficients."""
        jacobian = self.loadings.to_dense()
        if self._clusters:
            return jacobian - self._clusters.jacobian[self.design.cluster]
        return jacobian

    @functools.cached_property
    def _prediction_covariance(self) -> Float[np.ndarray, "units entries entries"]:
        """The posterior covariances of the predictions."""
        if not self._clusters:
            return self.loadings.project_covariance(self.coefficient_covariance)
        jacobian = self._prediction_jacobian
        cluster_term = self._clusters.gain @ self.covariances.cluster
        coefficient_term = jacobian @ self.coefficient_covariance @ jacobian.mT
        return cluster_term[self.design.cluster] + coefficient_term

    @functools.cached_property
    def mean(self) -> Float[np.ndarray, "units entries"]:
        """Each unit's posterior mean."""
        return self.hyperprior.mean + self._predictions + self._unit_scores @ self.covariances.unit

    @functools.cached_property
    def covariance(self) -> Float[np.ndarray, "units entries entries"]:
        """Each unit's posterior covariance."""
        gain = self._unit_gain
        return gain @ (self._prediction_covariance @ gain.mT + self.covariances.unit)

    @property
    def population_mean(self) -> Float[np.ndarray, " entries"]:
        """The mean of the population, at the mean of the covariates."""
        offsets = self.loadings.multiply_right(self.coefficients)
        return self.hyperprior.mean + offsets.mean(axis=0)

    @property
    def population_covariance(self) -> Float[np.ndarray, "entries entries"]:
        """The covariance of the parameters of units with equal covariates."""
        return self.covariances.unit + self.covariances.cluster

    def replace_sites(self, sites: Sites) -> MixedModelPosterior:
        """Returns the posterior of the same model under other `sites`."""
        return MixedModelPosterior(sites, self.design, self.hyperprior, self.covariances)

    def add_gradients(self, gradients: Float[np.ndarray, "units entries"]) -> MixedModelPosterior:
        """Returns the posterior after `gradients` are added to the log likelihoods."""
        return self.replace_sites(self.sites._replace(shift=self.sites.shift + gradients))

    def compute_unit_scores(self) -> Scores:
        """Returns the statistics from which the covariance of the unit effects is estimated."""
        precision = self._unit_precision
        explained = _sum_products(precision, self._prediction_covariance @ precision)
        return Scores(self._unit_scores.T @ self._unit_scores, precision.sum(axis=0) - explained)

    def compute_cluster_scores(self) -> Scores:
        """Returns the statistics from which the covariance of the cluster effects is estimated."""
        assert self._clusters
        precision = self._clusters.precision @ self._clusters.gain
        jacobian = self._clusters.coupling.mT @ self._clusters.gain
        explained = _sum_products(jacobian, self.coefficient_covariance @ jacobian)
        observed = self._cluster_scores.T @ self._cluster_scores
        return Scores(observed, precision.sum(axis=0) - explained)

    def compute_cluster_contributions(self) -> ClusterContributions:
        """Returns the terms of the sandwich estimator, with the random effects integrated out."""
        loadings = self.loadings.to_dense()
        information = self.design.sum_by_cluster(loadings.mT @ self._unit_precision @ loadings)
        if self._clusters:
            information -= self._clusters.coupling.mT @ self._clusters.jacobian
        scores = self.design.sum_by_cluster(np.vecmat(self._unit_scores, loadings))
        return ClusterContributions(information, scores)

    def sample_coordinates(
        self, generator: np.random.Generator, draw_count: int
    ) -> Float[np.ndarray, "draws units entries"]:
        """Returns `draw_count` joint posterior draws of the coordinates of all units."""

        def sample_normal(
            covariance: Float[np.ndarray, "*batch size size"],
        ) -> Float[np.ndarray, "*batch size draws"]:
            noise = generator.standard_normal((*covariance.shape[:-1], draw_count))
            return compute_matrix_power(covariance, 0.5) @ noise

        predictions = self._prediction_jacobian @ sample_normal(self.coefficient_covariance)
        if self._clusters:
            cluster_effects = sample_normal(self._clusters.gain @ self.covariances.cluster)
            predictions += cluster_effects[self.design.cluster]
        offsets = self._unit_gain @ predictions
        offsets += sample_normal(self._unit_gain @ self.covariances.unit)
        return self.mean + np.moveaxis(offsets, -1, 0)
