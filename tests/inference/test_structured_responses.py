"""Models whose response is a choice together with its response time."""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special, stats

import jaxplan
from jaxplan import InputError, Param, rl

LOG_TIME_STD = 0.3
PARAMS = {"alpha": 0.3, "beta": 4.0, "log_time": -0.5}


def compute_choice_log_probs(params, values):
    return jax.nn.log_softmax(params["beta"] * values)


def sample_response(params, key, cue, values):
    choice_key, time_key = jax.random.split(key)
    return {
        "action": jax.random.categorical(choice_key, compute_choice_log_probs(params, values)),
        "seconds": jnp.exp(params["log_time"] + LOG_TIME_STD * jax.random.normal(time_key)),
    }


def compute_log_prob(params, cue, response, values):
    log_seconds = jnp.log(response["seconds"])
    log_density = jax.scipy.stats.norm.logpdf(log_seconds, params["log_time"], LOG_TIME_STD)
    return compute_choice_log_probs(params, values)[response["action"]] + log_density - log_seconds


def update_values(params, values, cue, response, reward):
    return values.at[response["action"]].add(
        params["alpha"] * (reward - values[response["action"]])
    )


TIMED_LEARNER = jaxplan.Model(
    spec={**rl.q_learning().spec, "log_time": Param(0.0, (-3, 3))},
    sample=sample_response,
    log_prob=compute_log_prob,
    start=lambda params: jnp.zeros(2),
    update=update_values,
)


class Rating(NamedTuple):
    action: jax.Array
    value: jax.Array


RATER = jaxplan.Model(
    spec={"mean": Param(0.0, (-9, 9))},
    sample=lambda params, key, *_: Rating(0, params["mean"] + jax.random.normal(key)),
    log_prob=lambda params, cue, rating, _: jax.scipy.stats.norm.logpdf(
        rating.value, params["mean"]
    ),
)


@pytest.fixture(scope="module")
def trials(key):
    """Simulated trials, of which every tenth is missed and has no response time."""
    task = rl.bandit([0.7, 0.3], trials=100)
    played = jaxplan.rollout(TIMED_LEARNER, PARAMS, task, key=key, participants=8)
    is_missed = np.arange(len(played)) % 10 == 0
    response = {
        "action": np.where(is_missed, -1, played.action),
        "seconds": np.where(is_missed, np.nan, played.response["seconds"]),
    }
    return jaxplan.make_trials(
        played.observation, response, played.outcome, participant=played.participant
    )


def compute_reference_log_likelihood(params, trials):
    result = np.zeros(len(trials))
    values = np.zeros((trials.participant.max() + 1, 2))
    time_distribution = stats.lognorm(LOG_TIME_STD, scale=np.exp(params["log_time"]))
    for index in np.flatnonzero(trials.action >= 0):
        row = values[trials.participant[index]]
        action = trials.action[index]
        result[index] = special.log_softmax(params["beta"] * row)[action]
        row[action] += params["alpha"] * (trials.outcome[index] - row[action])
    return result + np.nan_to_num(time_distribution.logpdf(trials.response["seconds"]))


def test_likelihood_equals_a_plain_loop(trials):
    actual = jaxplan.log_likelihood(TIMED_LEARNER, PARAMS, trials).value
    np.testing.assert_allclose(actual, compute_reference_log_likelihood(PARAMS, trials), atol=2e-5)


def test_gradient_is_finite_despite_missed_trials(trials):
    def compute_nll(params, trials):
        return jaxplan.log_likelihood(TIMED_LEARNER, params, trials).nll

    gradient = jax.jit(jax.grad(compute_nll))(PARAMS, trials)
    residual = PARAMS["log_time"] - np.nanmean(np.log(trials.response["seconds"]))
    assert gradient["log_time"] == pytest.approx(residual / LOG_TIME_STD**2, abs=1e-4)


def test_fit_finds_the_closed_form_estimate_and_survives_saving(trials, key, tmp_path):
    fitted = jaxplan.fit(TIMED_LEARNER, trials, key=key)
    expected = np.nanmean(np.log(trials.response["seconds"]))
    assert fitted.params["log_time"] == pytest.approx(expected, abs=1e-3)
    assert expected == pytest.approx(PARAMS["log_time"], abs=0.04)

    # The response time is independent of the choice, so a model of choices gives the same rates.
    choice_fit = jaxplan.fit(rl.q_learning(), trials, key=key)
    assert fitted.params["alpha"] == pytest.approx(choice_fit.params["alpha"], abs=2e-3)
    with pytest.raises(InputError, match="not comparable"):
        jaxplan.compare({"timed": fitted, "untimed": choice_fit})

    fitted.save(tmp_path / "fit.npz")
    loaded = jaxplan.load_fit(tmp_path / "fit.npz", TIMED_LEARNER)
    assert loaded.trials.fingerprint() == trials.fingerprint()


def test_simulate_returns_every_field(trials, key):
    responses = jaxplan.simulate(TIMED_LEARNER, PARAMS, trials, key=key, samples=5)
    assert responses["action"].shape == responses["seconds"].shape == (len(trials), 5)
    distribution = stats.lognorm(LOG_TIME_STD, scale=np.exp(PARAMS["log_time"]))
    assert stats.kstest(responses["seconds"].ravel(), distribution.cdf).pvalue > 1e-3


def test_mixture_of_fixed_models_sums_their_densities(key):
    values = np.linspace(-3, 3, 2000)
    trials = jaxplan.make_trials(None, Rating(np.zeros(len(values), int), values))
    model = jaxplan.mix(low=jaxplan.fix(RATER, mean=-4), high=RATER)
    params = {"high": {"mean": 4}, "weights": {"low": 0.25}}
    expected = 0.25 * stats.norm.pdf(values, -4) + 0.75 * stats.norm.pdf(values, 4)
    actual = np.exp(jaxplan.log_likelihood(model, params, trials).value)
    np.testing.assert_allclose(actual, expected, rtol=1e-4)
    draws = jaxplan.simulate(model, params, trials, key=key).value
    assert stats.binomtest(int((draws < 0).sum()), draws.size, 0.25).pvalue > 1e-3


def test_replacing_the_action_changes_the_response(trials):
    replaced = trials.replace(action=np.ones(len(trials), int))
    assert (replaced.response["action"] == 1).all()


@pytest.mark.parametrize(
    "message, call",
    [
        ("needs the integer field 'action'", lambda: jaxplan.make_trials(None, {"seconds": [1]})),
        ("A response is NaN", lambda: jaxplan.make_trials(None, Rating([0], [np.nan]))),
        ("needs `sample`", lambda: jaxplan.Model(spec={}, log_prob=compute_log_prob)),
        ("can be mixed only", lambda: jaxplan.mix(timed=TIMED_LEARNER, plain=rl.q_learning())),
        ("lapse needs a model of single actions", lambda: jaxplan.lapse(TIMED_LEARNER)),
    ],
)
def test_invalid_uses_raise(message, call):
    with pytest.raises(InputError, match=message):
        call()


def test_a_structured_sampler_without_log_prob_raises(trials, key):
    with pytest.raises(InputError, match="needs `log_prob`"):
        jaxplan.simulate(dataclasses.replace(RATER, log_prob=None), {"mean": 0}, trials, key=key)
