"""The posteriors of exact hierarchical fits, against quadrature and in repeated studies."""

import jax
import numpy as np
import pytest
from scipy import special, stats

import jaxplan
from jaxplan import Param, rl
from jaxplan.inference.hierarchical.covariance import (
    build_covariances,
    estimate_covariances,
    estimate_plug_in_error,
)
from jaxplan.inference.hierarchical.design import Design, Hyperprior
from jaxplan.inference.hierarchical.linear_model import MixedModelPosterior, Sites
from tests.support.coins import compute_coin_log_probs, make_tosses

# With this plausible range and no bounds, a parameter equals its unconstrained coordinate.
WEIGHT = Param(0.0, plausible=(-2, 2))
SLOPED_COIN = jaxplan.Model(
    spec={"bias": WEIGHT, "slope": WEIGHT},
    log_probs=lambda params, stimulus, state=None: compute_coin_log_probs(
        6 * params["bias"] + params["slope"] * stimulus
    ),
)


@pytest.mark.parametrize("shared", [(), ["slope"]])
def test_one_sided_posteriors_match_quadrature(shared, key):
    # Most of these participants always give the same response, so their likelihood has no peak.
    stimulus = np.resize([0.0, 1.0], (100, 30))
    true_biases = np.random.default_rng(0).normal(0, 1, (100, 1))
    trials = make_tosses(6 * true_biases + stimulus, 30).replace(observation=stimulus.ravel())
    fitted = jaxplan.fit(SLOPED_COIN, trials, by="participant", key=key, shared=shared)
    posterior = fitted.solution.populations[0].posterior
    assert np.sqrt(posterior.population_covariance[0, 0]) == pytest.approx(1, abs=0.15)

    biases, slopes = np.mgrid[-5:5:201j, -4:6:101j].reshape(2, -1)
    if shared:
        biases = np.linspace(-5, 5, 1001)
        slopes = np.full_like(biases, posterior.population_mean[1])
    population = stats.multivariate_normal(
        posterior.population_mean, posterior.population_covariance + 1e-6 * np.eye(2)
    )
    log_weights = population.logpdf(np.c_[biases, slopes])
    heads_counts = trials.action.reshape(100, 15, 2).sum(axis=1)
    for level in (0, 1):
        probabilities = special.expit(6 * biases + level * slopes)
        log_weights = log_weights + stats.binom.logpmf(heads_counts[:, [level]], 15, probabilities)
    weights = special.softmax(log_weights, axis=1)
    expected_mean = weights @ biases
    expected_std = np.sqrt(weights @ biases**2 - expected_mean**2)
    assert np.abs((posterior.mean[:, 0] - expected_mean) / expected_std).mean() < 0.1
    std_ratio = np.sqrt(posterior.covariance[:, 0, 0]) / expected_std
    assert np.abs(std_ratio - 1).mean() < 0.07


def test_plug_in_error_restores_the_mean_squared_error():
    generator = np.random.default_rng(0)
    unbounded = np.outer([-1, 1], np.full(5, np.inf))
    hyperprior = Hyperprior(np.zeros(5), np.ones(5), np.zeros(5, bool), unbounded)
    design = Design(np.zeros((30, 0)), np.arange(30))
    prior = build_covariances(design, hyperprior, 1.0)
    moments = []
    for _ in range(150):
        true_values = generator.normal(size=5) + generator.normal(size=(30, 5))
        observed = true_values + generator.normal(size=(30, 5))
        sites = Sites(np.tile(np.eye(5), (30, 1, 1)), observed)
        posterior = MixedModelPosterior(sites, design, hyperprior, prior)
        posterior, _ = estimate_covariances(posterior, prior)
        squared_error = ((posterior.mean - true_values) ** 2).sum()
        covariances = [posterior.covariance, estimate_plug_in_error(posterior)]
        moments.append([squared_error, *np.linalg.trace(covariances).sum(axis=1)])
    squared_error, variance, correction = np.sum(moments, axis=0)
    assert squared_error / variance > 1.06
    assert 0.9 < squared_error / (variance + correction) < 1.02


@pytest.mark.slow
def test_intervals_of_a_weakly_identified_task_model_are_calibrated(key):
    design = rl.sample_design("iowa", key=key, participants=30)
    model = rl.build_task_model("orl", design.trials)
    coverages = [
        jaxplan.recover(model, design, key=jax.random.key(seed), prior="group").table["coverage"]
        for seed in range(10)
    ]
    assert 0.85 < np.mean(coverages) < 0.95
