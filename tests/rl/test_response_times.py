"""The drift-diffusion choice rule."""

import jax
import numpy as np
import pytest
from scipy import integrate, special, stats

import jaxplan
from jaxplan import rl
from jaxplan.rl.response_times import compute_passage_log_density, sample_passage

SEPARATION = 1.7
differentiate_density = jax.jit(
    jax.vmap(jax.value_and_grad(compute_passage_log_density), (0, None, None))
)


def compute_series_density(times, drift):
    """Returns the first-passage density from 401 terms of its short-time series."""
    scaled_times = times / SEPARATION**2
    distances = 2 * np.arange(-200, 201)[:, None] + 0.5
    series = (distances * np.exp(-(distances**2) / (2 * scaled_times))).sum(axis=0)
    factor = np.exp(drift * SEPARATION / 2 - drift**2 * times / 2) / SEPARATION**2
    return factor * series / np.sqrt(2 * np.pi * scaled_times**3)


def test_density_matches_the_long_series():
    times = np.geomspace(0.004, 8, 200)
    with jax.enable_x64():
        actual = jax.jit(compute_passage_log_density)(times, -1.3, SEPARATION)
    np.testing.assert_allclose(np.exp(actual), compute_series_density(times, -1.3), rtol=1e-9)


@pytest.mark.parametrize("drift", [1.0, 300.0, 3000.0])
def test_time_before_the_decision_has_zero_density_and_a_positive_gradient(drift):
    times = np.array([-1, 0, 1e-9], np.float32)
    log_density, gradient = differentiate_density(times, drift, SEPARATION)
    assert (np.exp(log_density) == 0).all()
    assert (np.isfinite(gradient) & (gradient > 0)).all()


@pytest.fixture(scope="module")
def sample_passages():
    return jax.jit(jax.vmap(sample_passage, (0, None, None)))


@pytest.mark.parametrize("drift", [0.0, -0.8, 12.0])
def test_draws_follow_the_density(drift, sample_passages, key):
    is_upper, times = sample_passages(jax.random.split(key, 20_000), drift, SEPARATION)
    grid = np.geomspace(1e-3, 15, 2000)
    density = compute_series_density(grid, drift) + compute_series_density(grid, -drift)
    cdf = integrate.cumulative_trapezoid(density, grid, initial=0)
    assert stats.kstest(np.asarray(times), lambda time: np.interp(time, grid, cdf)).pvalue > 1e-3
    assert is_upper.mean() == pytest.approx(special.expit(drift * SEPARATION), abs=0.012)


def make_timed_trials(times):
    cue = rl.Cue(np.zeros(3, int))
    return jaxplan.make_trials(cue, [1, 0, 1], [1.0, 0.0, 0.0], columns={"RT": times})


def test_drift_follows_the_values_of_any_learning_rule():
    model = rl.learner(rl.make_fictive_rule(), rl.make_diffusion_choice(timeout=5))
    params = {"alpha": 0.5, "beta": 2.0, "a": SEPARATION, "t0": 0.3, "outlier_rate": 0.1}
    times = np.array([0.9, 0.6, 1.4])
    # The values are (0, 0), (-0.5, 0.5) and (-0.25, 0.25) before the three trials.
    density = compute_series_density(times - 0.3, np.array([0, -2, 1]))
    actual = jaxplan.log_likelihood(model, params, make_timed_trials(times)).value
    np.testing.assert_allclose(np.exp(actual), 0.9 * density + 0.1 / 10, rtol=1e-5)


@pytest.mark.parametrize(
    ("times", "message"),
    [([900, 600, 700], "Convert it to seconds"), ([0.9, np.nan, 0.7], "is nan on trial 1")],
)
def test_invalid_response_times_are_rejected(times, message, key):
    model = rl.learner(rl.delta_rule(), rl.make_diffusion_choice())
    with pytest.raises(jaxplan.InputError, match=message):
        jaxplan.log_likelihood(model, model.init(key), make_timed_trials(times))
