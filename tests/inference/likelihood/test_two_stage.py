import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special

import jaxplan
from jaxplan import search
from jaxplan.inference.simulation.sampling import Sampler

# The probabilities that the first stage gives action 0, that it is undecided, and that the second
# stage then gives action 0, and the cost of the second stage.
CASES = np.array(
    [
        [0.0, 0.3, 0.4, 100],
        [0.9, 0.05, 0.5, 100],
        [0.01, 0.0, 0.5, 100],
        [0.01, 0.9, 0.03, 100],
        [0.2, 0.4, 0.9, 5],
    ],
    np.float32,
)
TRIALS_PER_CASE = 3000
REPEATS = 8


def screen_draw(params, key, case, target_mask, state=None):
    first, _ = jax.random.uniform(key, (2,))
    return jnp.where(first < case[0], 0, jnp.where(first < case[0] + case[1], -1, 1)), case[3]


def sample_draw(params, key, case, *_):
    action, _ = screen_draw(params, key, case, None)
    return jnp.where(action >= 0, action, jax.random.uniform(key, (2,))[1] >= case[2])


MODEL = jaxplan.Model(
    spec={},
    sample=sample_draw,
    probe=sample_draw,
    screen=screen_draw,
    legal=lambda case: jnp.ones(2, bool),
)
PROBABILITIES = CASES[:, 0] + CASES[:, 1] * CASES[:, 2]
TRIALS = jaxplan.make_trials(
    np.tile(CASES, (TRIALS_PER_CASE, 1)), np.zeros(len(CASES) * TRIALS_PER_CASE, int)
)


@pytest.fixture(scope="module")
def likelihood(key):
    return jaxplan.log_likelihood(MODEL, {}, TRIALS, key=key, repeats=REPEATS)


@pytest.mark.parametrize("case_index", range(len(CASES)))
def test_estimate_is_unbiased_with_calibrated_variance(likelihood, case_index):
    errors = likelihood.value[case_index :: len(CASES)] - np.log(PROBABILITIES[case_index])
    variance = likelihood.variance[case_index :: len(CASES)].mean()
    assert abs(errors.mean()) < 3.5 * np.sqrt(variance / TRIALS_PER_CASE)
    assert variance == pytest.approx(np.mean(errors**2), rel=0.12)


def test_variance_is_at_most_that_of_separate_repeats(likelihood):
    assert likelihood.variance.mean() < special.spence(PROBABILITIES).mean() / REPEATS


def test_fewer_draws_are_completed_than_in_one_stage(key, monkeypatch):
    draw_counts = []
    draw = Sampler.draw

    def count_draws(sampler, count, get_requests):
        draw_counts.append(count)
        return draw(sampler, count, get_requests)

    monkeypatch.setattr(Sampler, "draw", count_draws)
    trials = TRIALS[:: len(CASES)]
    jaxplan.log_likelihood(MODEL, {}, trials, key=key, repeats=REPEATS)
    assert sum(draw_counts) < 0.8 * len(trials) * REPEATS / CASES[0, 2]


def test_estimate_does_not_depend_on_which_other_trials_are_scored(likelihood, key):
    is_scored = np.arange(len(TRIALS)) // 100 == 20
    trials = TRIALS.replace(scored=is_scored)
    result = jaxplan.log_likelihood(MODEL, {}, trials, key=key, repeats=REPEATS)
    np.testing.assert_array_equal(result.value, np.where(is_scored, likelihood.value, 0))


def test_impossible_action_raises(key):
    trials = jaxplan.make_trials(np.tile(np.float32([0, 0.5, 0, 9]), (1000, 1)), [0] * 1000)
    with pytest.raises(jaxplan.InputError, match="was never drawn"):
        jaxplan.log_likelihood(MODEL, {}, trials, key=key, repeats=REPEATS, max_draws=500)


def test_planner_likelihood_agrees_with_one_stage(start, moves, key):
    planner = search.planner()
    two_stage, one_stage = (
        jaxplan.log_likelihood(model, start, moves[:1000], key=key, repeats=16)
        for model in (planner, dataclasses.replace(planner, screen=None))
    )
    differences = two_stage.value - one_stage.value
    variance = np.mean(two_stage.variance + one_stage.variance)
    assert abs(differences.mean()) < 3.5 * np.sqrt(variance / len(differences))
    assert np.mean(differences**2) == pytest.approx(variance, rel=0.25)


def test_nan_parameter_of_a_planner_raises(start, moves, key):
    params = {**start, "center": np.nan}
    with pytest.raises(jaxplan.InputError, match="center"):
        jaxplan.log_likelihood(search.planner(), params, moves[:1000], key=key, repeats=16)
