"""The linear mixed model and its covariance estimates, on Gaussian likelihoods."""

import numpy as np
import pytest
from scipy import linalg, stats

from jaxplan.inference.hierarchical.covariance import build_covariances, estimate_covariances
from jaxplan.inference.hierarchical.design import Design, Hyperprior
from jaxplan.inference.hierarchical.linear_model import Covariances, MixedModelPosterior, Sites

UNBOUNDED = np.array([[-np.inf] * 3, [np.inf] * 3])
HYPERPRIOR = Hyperprior(np.array([0.3, -1, 2]), np.array([1, 2, 0.5]), np.arange(3) == 2, UNBOUNDED)


@pytest.mark.parametrize("seed", range(4))
def test_mixed_model_equals_dense_gaussian_conditioning(seed):
    generator = np.random.default_rng(seed)
    has_clusters = seed % 2
    cluster = np.array([0, 0, 1, 2, 2, 2, 1]) if has_clusters else generator.permutation(7)
    design = Design(generator.normal(size=(7, 2)), cluster)
    factors = generator.normal(size=(7, 3, 2))  # Every likelihood is flat in one direction.
    sites = Sites(factors @ factors.mT, np.matvec(factors, generator.normal(size=(7, 2))))
    roots = generator.normal(size=(2, 3, 3)) * [[1], [1], [0]]
    covariances = Covariances(roots[0] @ roots[0].T, has_clusters * roots[1] @ roots[1].T)
    posterior = MixedModelPosterior(sites, design, HYPERPRIOR, covariances)

    predictors = np.column_stack([np.ones(7), stats.zscore(design.covariates)])
    effect_std = 2 * HYPERPRIOR.std * ~HYPERPRIOR.is_shared
    loadings = np.kron(predictors, np.eye(3)) * np.r_[HYPERPRIOR.std, effect_std, effect_std]
    prior = loadings @ loadings.T + np.kron(np.eye(7), covariances.unit)
    prior += np.kron(cluster[:, None] == cluster, covariances.cluster)
    precision = linalg.block_diag(*sites.precision)
    covariance = np.linalg.solve(np.eye(21) + prior @ precision, prior)
    prior_mean = np.tile(HYPERPRIOR.mean, 7)
    score = sites.shift.ravel() - precision @ prior_mean
    np.testing.assert_allclose(posterior.mean.ravel(), prior_mean + covariance @ score, atol=1e-9)
    blocks = covariance.reshape(7, 3, 7, 3)[range(7), :, range(7)]
    np.testing.assert_allclose(posterior.covariance, blocks, atol=1e-9)
    draws = posterior.sample_coordinates(generator, 40_000).reshape(-1, 21)
    np.testing.assert_allclose(np.cov(draws.T), covariance, atol=0.04 * covariance.max())

    # The gradient of the log marginal likelihood with respect to the joint prior covariance.
    residual = score - precision @ covariance @ score
    gradient = np.outer(residual, residual) - precision + precision @ covariance @ precision
    levels = [(posterior.compute_unit_scores(), np.eye(7))]
    if has_clusters:
        levels.append((posterior.compute_cluster_scores(), cluster[:, None] == cluster))
    for scores, mask in levels:
        expected = np.einsum("uv,uivj->ij", mask, gradient.reshape(7, 3, 7, 3))
        np.testing.assert_allclose(scores.observed - scores.expected, expected, atol=1e-8)


def test_unit_and_cluster_covariances_are_recovered():
    generator = np.random.default_rng(0)
    unit_covariance = np.array([[0.3, -0.1, 0], [-0.1, 0.5, 0], [0, 0, 0]])
    cluster_covariance = np.array([[0.6, 0.4, 0], [0.4, 1.0, 0], [0, 0, 0]])
    design = Design(np.zeros((4500, 0)), np.arange(1500).repeat(3))
    observed = generator.multivariate_normal(np.ones(3), cluster_covariance, 1500)[design.cluster]
    observed += generator.multivariate_normal(np.zeros(3), unit_covariance + np.eye(3) / 4, 4500)
    sites = Sites(np.tile(4 * np.eye(3), (4500, 1, 1)), 4 * observed)
    initial_covariances = build_covariances(design, HYPERPRIOR, 1.0)
    posterior = MixedModelPosterior(sites, design, HYPERPRIOR, initial_covariances)
    for _ in range(3):
        posterior, has_converged = estimate_covariances(posterior, initial_covariances)
    assert has_converged
    np.testing.assert_allclose(
        posterior.covariances, [unit_covariance, cluster_covariance], atol=0.07
    )
