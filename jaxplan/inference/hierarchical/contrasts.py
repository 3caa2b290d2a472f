"""Contrasts of the population mean of any quantity, with cluster-robust standard errors.

A quantity is a parameter in its natural units or a function of the parameters. Its effects are the
coefficients of the linear regression of its population mean on the covariates. For two groups that
is the difference between their population means.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from jaxtyping import Float
lazy from scipy import stats
lazy from scipy.special import ndtri

from jaxplan.inference.hierarchical.design import compute_coefficient_scales
from jaxplan.inference.hierarchical.linear_model import MixedModelPosterior
from jaxplan.inference.optimizers.matrices import compute_matrix_power
from jaxplan.inference.uncertainty.laplace import compute_critical_value

# Maps points in the unconstrained space to the quantities at those points.
type QuantityFunction = Callable[
    [Float[np.ndarray, "points entries"]], Float[np.ndarray, "points quantities"]
]

# Parameters are cheap to evaluate, so their means are taken over many draws.
PARAMETER_DRAW_COUNT = 8192
_MIN_RESIDUAL_LEVERAGE = 1e-6


class Contrasts(NamedTuple):
    """Estimates with their standard errors, interval limits and two-sided p-values."""

    estimate: Float[np.ndarray, "contrasts quantities"]
    se: Float[np.ndarray, "contrasts quantities"]
    low: Float[np.ndarray, "contrasts quantities"]
    high: Float[np.ndarray, "contrasts quantities"]
    p_value: Float[np.ndarray, "contrasts quantities"]


class _Projection(NamedTuple):
    """The regression of quantities on the covariates.

    Attributes:
        coefficients: The mean at the mean covariates, followed by the effect of each term.
        variance: The Monte Carlo variance of `coefficients`.
        gradient: The gradient of each quantity, averaged over the population.
    """

    coefficients: Float[np.ndarray, "predictors quantities"]
    variance: Float[np.ndarray, "predictors quantities"]
    gradient: Float[np.ndarray, "entries quantities"]


def _project_quantities(
    posterior: MixedModelPosterior,
    compute_quantities: QuantityFunction,
    generator: np.random.Generator,
    draw_count: int,
) -> _Projection:
    """Regresses the quantities on the covariates, over `draw_count` or more population draws.

    Each draw is evaluated with a unit's covariates and with the mean covariates. The difference
    cancels most of the Monte Carlo noise.
    """
    covariates = posterior.design.covariates
    dimension = len(posterior.hyperprior.mean)
    # Every unit gets equally many draws, so that the regression has the study's design.
    unit_index = np.tile(np.arange(len(covariates)), math.ceil(draw_count / len(covariates)))
    predictors = posterior.design.predictors[unit_index]
    uniform_draws = stats.qmc.Halton(dimension, rng=generator).random(len(unit_index))
    normal_draws = ndtri(generator.permutation(uniform_draws))

    # The uncertainty of the mean gives shared parameters a range over which to take a gradient.
    loadings = posterior.loadings.to_dense()
    mean_loadings = loadings.mean(axis=0)
    mean_covariance = mean_loadings @ posterior.coefficient_covariance @ mean_loadings.T
    root = compute_matrix_power(posterior.population_covariance + mean_covariance, 0.5)
    baseline_points = posterior.population_mean + normal_draws @ root
    baseline = compute_quantities(baseline_points)
    points = baseline_points
    values = baseline
    if covariates.size:
        points = points + ((loadings - mean_loadings) @ posterior.coefficients)[unit_index]
        values = compute_quantities(points)

    projector = np.linalg.pinv(predictors)
    coefficients = projector @ (values - baseline)
    residuals = values - baseline - predictors @ coefficients
    coefficients[0] += baseline.mean(axis=0)
    gradient, *_ = np.linalg.lstsq(points - points.mean(axis=0), values - values.mean(axis=0))
    return _Projection(coefficients, projector**2 @ residuals**2, gradient)


def _compute_robust_variance(
    posterior: MixedModelPosterior, weights: Float[np.ndarray, "combinations coefficients"]
) -> tuple[Float[np.ndarray, " combinations"], Float[np.ndarray, " combinations"]]:
    """Returns the variances of `weights @ coefficients`, and their degrees of freedom.

    This is the bias-reduced sandwich estimator of Bell and McCaffrey (2002) across clusters. It
    reduces to Welch's test for two groups, and to the paired test for repeated measures. A
    direction that the data do not identify keeps its prior variance.
    """
    information, scores = posterior.compute_cluster_contributions()
    root = compute_matrix_power(posterior.coefficient_covariance, 0.5)
    leverage = root @ information @ root
    identity = np.eye(len(root))
    correction = compute_matrix_power((1 + _MIN_RESIDUAL_LEVERAGE) * identity - leverage, -0.5)
    directions = correction @ (root @ weights.T)
    data_variance = (np.vecmat(scores @ root, directions) ** 2).sum(axis=0)
    prior_variance = ((weights @ posterior.coefficient_covariance) ** 2).sum(axis=1)

    # Satterthwaite's approximation, from the expected covariance of the clusters' terms.
    projected = leverage @ directions
    diagonal = (directions * projected).sum(axis=1)
    norms = (projected**2).sum(axis=1)
    gram_norms = (np.linalg.svdvals(np.moveaxis(projected, -1, 0)) ** 4).sum(axis=1)
    sum_of_squares = (diagonal**2 - 2 * diagonal * norms).sum(axis=0) + gram_norms
    expected_variance = (diagonal - norms).sum(axis=0) + prior_variance
    min_denominator = np.finfo(float).tiny ** 0.5
    degrees_of_freedom = expected_variance**2 / np.maximum(sum_of_squares, min_denominator)
    return data_variance + prior_variance, np.maximum(degrees_of_freedom, 1)


def estimate_contrasts(
    posterior: MixedModelPosterior,
    compute_quantities: QuantityFunction,
    contrasts: Float[np.ndarray, "contrasts predictors"],
    generator: np.random.Generator,
    draw_count: int,
    level: float,
    std_factor: float,
) -> Contrasts:
    """Estimates linear combinations of the regression coefficients of each quantity.

    Args:
        posterior: The hierarchical fit.
        compute_quantities: The function that evaluates the quantities.
        contrasts: The weights of each contrast on the intercept and the covariates.
        generator: The source of the draws from the population.
        draw_count: The minimum number of draws over which a population mean is taken.
        level: The probability mass of the intervals.
        std_factor: The factor on standard errors that allows for a surrogate.
    """
    projection = _project_quantities(posterior, compute_quantities, generator, draw_count)
    estimate = contrasts @ projection.coefficients
    scales = compute_coefficient_scales(posterior.design, posterior.hyperprior)
    # By the delta method, an estimate is locally linear in the standardized coefficients.
    weights = np.einsum("ct,tj,jq->cqtj", contrasts, scales, projection.gradient)
    weights = weights.reshape(estimate.size, -1)
    variance, degrees_of_freedom = _compute_robust_variance(posterior, weights)
    variance = variance.reshape(estimate.shape)
    degrees_of_freedom = degrees_of_freedom.reshape(estimate.shape)
    se = np.sqrt(std_factor**2 * variance + contrasts**2 @ projection.variance)
    half_width = compute_critical_value(level, degrees_of_freedom) * se
    statistic = np.divide(np.abs(estimate), se, out=np.zeros_like(se), where=se > 0)
    p_value = 2 * stats.t.sf(statistic, degrees_of_freedom)
    return Contrasts(estimate, se, estimate - half_width, estimate + half_width, p_value)
