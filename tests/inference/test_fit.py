"""The estimates, intervals and errors of `fit`, mostly for a coin."""

import dataclasses

import jax.numpy as jnp
import numpy as np
import pytest
from scipy import optimize, stats
from scipy.special import expit, logit

import jaxplan
from jaxplan import InputError, Normal, Param, nets, rl, search
from tests.support.coins import (
    COIN,
    SIMULATED_COIN,
    compute_coin_log_probs,
    compute_heads_fractions,
    make_tosses,
)

NAN_GRADIENT_COIN = dataclasses.replace(
    COIN, log_probs=lambda params, *_: compute_coin_log_probs(jnp.sqrt(0 * params["bias"]))
)


@pytest.fixture(scope="module")
def coin_fit(key):
    return jaxplan.fit(COIN, make_tosses([0.5, -1, 30], 200), by="participant", key=key)


def test_estimates_match_closed_form_within_bounds(coin_fit):
    fractions = compute_heads_fractions(coin_fit.trials)[:2]
    np.testing.assert_allclose(coin_fit.params["bias"], [*logit(fractions), 5], atol=1e-3)
    assert coin_fit.table.at_bound.tolist() == ["", "", "bias"]
    assert coin_fit.table.participant.tolist() == ["p0", "p1", "p2"]


def test_intervals_match_wald_intervals(coin_fit):
    fractions = compute_heads_fractions(coin_fit.trials)[:2]
    intervals = coin_fit.intervals(0.95)
    half_width = 1.96 / np.sqrt(200 * fractions * (1 - fractions))
    np.testing.assert_allclose((intervals.high - intervals.estimate)[:2], half_width, rtol=1e-3)


def test_params_for_matches_participants_by_label(coin_fit):
    trials = jaxplan.make_trials(rl.Cue([0, 0]), [0, 1], participant=["p2", "p0"])
    np.testing.assert_array_equal(coin_fit.params_for(trials)["bias"], coin_fit.table.bias[[2, 0]])
    with pytest.raises(InputError, match="no parameters for participant p3"):
        coin_fit.params_for(make_tosses([0] * 4, 1))


def test_only_unidentifiable_parameters_are_flagged(key):
    def compute_log_probs(params, covariate, state=None):
        return compute_coin_log_probs(params["a"] + params["b"] + params["slope"] * covariate)

    spec = dict.fromkeys(["a", "b", "slope", "unused"], COIN.spec["bias"])
    model = jaxplan.Model(spec=spec, log_probs=compute_log_probs)
    trials = make_tosses([0.5], 400).replace(observation=np.resize([-1.0, 1.0], 400))
    assert jaxplan.fit(model, trials, key=key).table.unidentified[0] == "a b unused"


def test_prior_shifts_estimate_and_is_excluded_from_nll(key):
    trials = make_tosses([1.5], 20)
    model = jaxplan.with_prior(COIN, bias=Normal(-1, 0.5))
    fraction = compute_heads_fractions(trials)[0]
    mode = optimize.brentq(lambda bias: 20 * (fraction - expit(bias)) - (bias + 1) / 0.25, -5, 5)
    row = jaxplan.fit(model, trials, key=key).table.iloc[0]
    assert row.bias == pytest.approx(mode, abs=1e-3)
    expected_nll = -stats.bernoulli.logpmf(trials.action, expit(mode)).mean()
    assert row.nll == pytest.approx(expected_nll, 1e-3)
    without_prior = jaxplan.fit(model, trials, key=key, prior="none")
    assert without_prior.params["bias"] == pytest.approx(logit(fraction), abs=1e-3)


def test_group_prior_recovers_population_and_reduces_error(key):
    true_biases = np.random.default_rng(1).normal(0.7, 0.4, 400)
    trials = make_tosses(true_biases, 40)
    separate = jaxplan.fit(COIN, trials, by="participant", key=key, prior="none")
    hierarchical = jaxplan.fit(COIN, trials, by="participant", key=key, prior="group")
    population = hierarchical.group.iloc[0]
    assert population.center == pytest.approx(0.7, abs=0.06)
    assert population.high - population.center == pytest.approx(0.4, abs=0.06)
    separate_mse = np.mean((separate.params["bias"] - true_biases) ** 2)
    hierarchical_mse = np.mean((hierarchical.params["bias"] - true_biases) ** 2)
    assert hierarchical_mse < 0.7 * separate_mse


def test_group_prior_with_surrogate_recovers_rate_of_rare_event(key):
    bias = Param(-3.0, (-30, 5), (-6, 0), prior=Normal(-3, 1))
    coin = dataclasses.replace(COIN, spec={"bias": bias})
    simulator = jaxplan.Model(spec=coin.spec, sample=coin.sample, surrogate=coin)
    trials = make_tosses([-4] * 400, 10)
    fitted = jaxplan.fit(simulator, trials, by="participant", key=key, prior="group", repeats=0)
    assert fitted.group.center[0] == pytest.approx(logit(trials.action.mean()), abs=0.2)


@pytest.mark.parametrize(
    "param, scale",
    [(Param(1.0, (0, 1000)), 0.2), (Param(500.0, (0, np.inf)), 600), (Param(0.0), 1000)],
)
def test_parameter_of_any_magnitude_is_estimated_without_flags(param, scale, key):
    model = jaxplan.Model(
        spec={"x": param}, log_probs=lambda params, *_: compute_coin_log_probs(params["x"] / scale)
    )
    trials = make_tosses([1], 500)
    row = jaxplan.fit(model, trials, key=key).table.iloc[0]
    assert row.x == pytest.approx(scale * logit(compute_heads_fractions(trials)[0]), rel=1e-3)
    assert (row.at_bound, row.unidentified, row.converged) == ("", "", True)


def test_pooled_intervals_include_variance_between_participants(key):
    # There are 200 studies of 12 participants, from a population whose mean bias is 0.
    biases = np.random.default_rng(0).normal(0, 1, 2400)
    trials = make_tosses(biases, 30, study=np.arange(200).repeat(12 * 30))
    intervals = jaxplan.fit(COIN, trials, by="study", key=key).intervals()
    coverage = ((intervals.low < 0) & (intervals.high > 0)).mean()
    assert 0.84 < coverage < 0.96


@pytest.mark.slow
def test_fit_trains_network(moves, key):
    network = nets.residual_mlp(1, 32, recipe=nets.Recipe(epochs=8, batch_size=64))
    fitted = jaxplan.fit(network, moves, key=key)
    chance_nll = np.log((moves.observation.board == 0).sum(axis=1)).mean()
    assert fitted.method == "train"
    assert fitted.table.nll[0] < chance_nll - 0.2
    expected = jaxplan.log_likelihood(network, fitted.params, moves).nll
    assert fitted.table.nll[0] == pytest.approx(expected)


def test_model_without_free_parameters_is_scored(key):
    trials = make_tosses([0, 1], 20)
    fitted = jaxplan.fit(jaxplan.fix(COIN, bias=0), trials, by="participant", key=key)
    np.testing.assert_allclose(fitted.table.nll, np.log(2), rtol=1e-6)


@pytest.mark.parametrize(
    "model, options, message",
    [
        (COIN, {"by": "subject"}, "no column 'subject'"),
        (COIN, {"methods": "bads"}, "no option 'methods'"),
        (COIN, {"method": "adam"}, "method must be 'newton'"),
        (COIN, {"method": "surrogate"}, "no surrogate"),
        (SIMULATED_COIN, {"method": "newton"}, "only be simulated"),
        (SIMULATED_COIN, {"prior": "group"}, "cannot learn a group prior"),
        (NAN_GRADIENT_COIN, {}, "not finite at any start"),
        (search.planner(), {}, "not moves"),
        (jaxplan.mix(a=search.planner(), b=nets.residual_mlp(1, 8)), {}, "hold it with fix"),
        (dataclasses.replace(COIN, spec={"bias": Param(1.0, scale="log")}), {}, "other bounds"),
    ],
)
def test_fit_raises_for_invalid_model_or_options(model, options, message, key):
    with pytest.raises(InputError, match=message):
        jaxplan.fit(model, make_tosses([0], 20), key=key, **options)


def test_group_prior_raises_for_single_pooled_fit(key):
    with pytest.raises(InputError, match="three fits or more"):
        jaxplan.fit(COIN, make_tosses([0, 0], 20), key=key, prior="group")
