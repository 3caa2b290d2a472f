"""Hierarchical fits: their estimates, intervals, shared parameters and convergence."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import expit, logit

import jaxplan
from jaxplan import InputError, Normal, Param, rl, search
from jaxplan.inference.hierarchical import estimation
from tests import TESTS_DIRECTORY
from tests.support.coins import COIN, compute_coin_log_probs, make_tosses


def wrap_as_simulator(model):
    return jaxplan.Model(spec=model.spec, sample=model.sample, surrogate=model)


def fit_hierarchical(model, trials, key, **options):
    return jaxplan.fit(model, trials, by="participant", key=key, prior="group", **options)


@pytest.mark.parametrize("make_model", [lambda model: model, wrap_as_simulator])
def test_skewed_posteriors_match_quadrature(make_model, key):
    true_biases = np.random.default_rng(0).normal(-2, 0.8, 300)
    trials = make_tosses(true_biases, 40)
    coin = dataclasses.replace(COIN, spec={"bias": Param(0.0, plausible=(-3, 3))})
    fitted = fit_hierarchical(make_model(coin), trials, key, repeats=0)
    population = fitted.group.iloc[0]
    std = population.high - population.center
    assert (population.center, std) == pytest.approx((true_biases.mean(), 0.8), abs=0.08)

    grid = np.linspace(-7, 3, 1001)
    heads_counts = np.bincount(trials.participant, trials.action)[:, None]
    likelihoods = stats.binom.pmf(heads_counts, 40, expit(grid))
    weights = likelihoods * stats.norm.pdf(grid, population.center, std)
    expected_means = weights @ grid / weights.sum(axis=1)
    errors = fitted.params["bias"] - expected_means
    mode_errors = grid[weights.argmax(axis=1)] - expected_means
    assert abs(errors.mean()) < 0.015 < 0.04 < mode_errors.mean()
    assert np.abs(errors).mean() < 0.04


def test_small_studies_have_calibrated_intervals(key):
    generator = np.random.default_rng(0)
    is_covered = []
    for seed in range(60):
        true_biases = generator.normal(generator.normal(0, 0.8), 0.6, 6)
        intervals = fit_hierarchical(COIN, make_tosses(true_biases, 20, seed), key).intervals()
        is_covered.append((intervals.low < true_biases) & (true_biases < intervals.high))
    assert 0.85 < np.mean(is_covered) < 0.95


def test_shared_parameter_has_one_value_and_joint_draws(key):
    def compute_log_probs(params, stimulus, state=None):
        return compute_coin_log_probs(params["bias"] + params["slope"] * stimulus)

    spec = {"bias": COIN.spec["bias"], "slope": dataclasses.replace(COIN.spec["bias"], shared=True)}
    model = jaxplan.Model(spec=spec, log_probs=compute_log_probs)
    stimulus = np.resize([-1.0, 1.0], (30, 100))
    trials = make_tosses(np.linspace(-1, 1, 30)[:, None] + 0.7 * stimulus, 100)
    trials = trials.replace(observation=stimulus.ravel())
    fitted = fit_hierarchical(model, trials, key)
    assert fitted.table.slope.nunique() == 1
    assert fitted.table.slope[0] == pytest.approx(0.7, abs=0.1)
    draws = fitted.sample_params(key, 4000)
    assert draws["slope"].shape == (4000, 30)
    np.testing.assert_allclose(draws["slope"][:, 0], draws["slope"][:, 1], atol=1e-6)
    limits = fitted.intervals().query("parameter == 'bias'")[["low", "high"]].T
    np.testing.assert_allclose(np.quantile(draws["bias"], [0.05, 0.95], axis=0), limits, atol=0.04)

    assert fit_hierarchical(model, trials, key, shared=()).table.slope.nunique() == 30
    assert fit_hierarchical(model, trials, key, shared=list(spec)).table.bias.nunique() == 1
    with pytest.raises(InputError, match="Did you mean 'slope'"):
        fit_hierarchical(model, trials, key, shared="slop")
    with pytest.raises(InputError, match="shared needs a hierarchical fit"):
        jaxplan.fit(model, trials, by="participant", key=key, prior="none", shared="slope")


def test_population_bound_shifts_estimates_independently_of_trial_count(key):
    param = dataclasses.replace(COIN.spec["bias"], population_bounds=(0, 5))
    model = dataclasses.replace(COIN, spec={"bias": param})
    trials = make_tosses(np.tile(np.linspace(-1, 0.4, 100), 2), 200)
    trials = trials[(trials.participant >= 100) | (np.arange(len(trials)) % 200 < 50)]
    fitted = fit_hierarchical(model, trials, key)
    assert fitted.group.at_bound[0]
    assert fitted.group.center[0] == pytest.approx(0, abs=0.01)
    short_session_biases, long_session_biases = fitted.params["bias"].reshape(2, 100)
    assert abs(short_session_biases.mean() - long_session_biases.mean()) < 0.06
    assert long_session_biases.min() < -0.5


@pytest.mark.parametrize("prior", [Normal(1, 0.05), lambda value: -200 * (value - 1) ** 2])
def test_model_prior_is_used_as_hyperprior(prior, key):
    model = jaxplan.with_prior(COIN, bias=prior)
    fitted = fit_hierarchical(model, make_tosses([-1], 10), key)
    assert fitted.params["bias"][0] == pytest.approx(1, abs=0.04)


def test_unconverged_fit_warns_and_is_flagged(key, monkeypatch):
    monkeypatch.setattr(estimation, "MAX_ITERATIONS", 1)
    with pytest.warns(UserWarning, match="has not converged for . of 3 fits"):
        fitted = fit_hierarchical(COIN, make_tosses([-1, 0, 2], 50), key)
    assert not fitted.table.converged.all()


@pytest.mark.slow
def test_linear_scale_sensitivity_does_not_diverge_to_its_bound(key):
    def compute_log_probs(params, cue, state):
        action_values, state_values = state
        preference = action_values[cue, 1] - action_values[cue, 0] + params["go_bias"]
        go_probability = jax.nn.sigmoid(preference + params["pavlovian"] * state_values[cue])
        go_probability = (1 - params["lapse"]) * go_probability + params["lapse"] / 2
        return jnp.log(jnp.stack([1 - go_probability, go_probability]))

    def update_state(params, state, cue, action, outcome):
        action_values, state_values = state
        target = outcome * jnp.where(outcome > 0, params["rho_reward"], params["rho_punishment"])
        action_update = params["alpha"] * (target - action_values[cue, action])
        state_update = params["alpha"] * (target - state_values[cue])
        action_values = action_values.at[cue, action].add(action_update)
        return action_values, state_values.at[cue].add(state_update)

    spec = {
        "alpha": Param(0.3, (0, 1)),
        "go_bias": Param(0.0, (-5, 5)),
        "pavlovian": Param(0.0, (-5, 5)),
        "lapse": Param(0.1, (0.001, 1)),
        "rho_reward": Param(2.0, (0, 50)),
        "rho_punishment": Param(2.0, (0, 50)),
    }
    model = jaxplan.Model(
        spec=spec,
        log_probs=compute_log_probs,
        start=lambda params: (jnp.zeros((4, 2)), jnp.zeros(4)),
        update=update_state,
    )
    table = pd.read_csv(TESTS_DIRECTORY / "reference/go-no-go.csv")
    trials = jaxplan.make_trials(table.cue, table.choice, table.outcome, participant=table.subject)
    fitted = fit_hierarchical(model, trials, key)
    assert fitted.table.converged.all()
    # The true value is 10. The likelihood falls by only 2.5 nats from there to the bound of 50.
    # Rounding alone moves the estimate between 15 and 22 along that ridge, so the limit is the mean
    # of 28 that `sample_posterior` gives. A diverging fit ends above 40.
    population = fitted.group.set_index("parameter").loc["rho_reward"]
    assert 10 < population.center < 28
    intervals = fitted.intervals().query("parameter == 'rho_reward'")
    assert (intervals.low < 10).mean() >= 0.5


@pytest.mark.slow
def test_default_cross_validation_does_not_penalize_extra_parameters(key):
    task = rl.bandit([0.7, 0.3], trials=20)
    params = {"alpha": np.linspace(0.2, 0.6, 30), "beta": 4.0}
    trials = jaxplan.rollout(rl.q_learning(), params, task, key=key, participants=30, blocks=3)
    larger_model = rl.learner(rl.delta_rule(rates=["sign"]), rl.softmax(rl.stickiness()))
    scores = [
        jaxplan.cross_validate(model, trials, by="participant", key=key)
        for model in (rl.q_learning(), larger_model)
    ]
    assert scores[0].has_group_prior
    assert scores[1].likelihood.nll == pytest.approx(scores[0].likelihood.nll, abs=0.015)


@pytest.mark.parametrize("prior", ["none", "group"])
def test_measure_interval_matches_transformed_parameter_interval(prior, key):
    fitted = jaxplan.fit(COIN, make_tosses([-1, 0, 1], 200), by="participant", key=key, prior=prior)
    table = fitted.intervals(measures={"rate": lambda params: expit(params["bias"])}, draws=4000)
    bias, rate = (
        table[table.parameter == name][["estimate", "low", "high"]] for name in ("bias", "rate")
    )
    np.testing.assert_allclose(logit(rate), bias, atol=0.02)
    with pytest.raises(InputError, match="one number for each of 3 sets"):
        fitted.intervals(measures={"mean": lambda params: params["bias"].mean()})
    with pytest.raises(InputError, match="draws must be an integer of at least 19"):
        fitted.intervals(measures={"rate": lambda params: params["bias"]}, draws=5)


@pytest.mark.slow
def test_planner_fit_is_hierarchical_by_default(start, key):
    true_params = {**start, "center": np.linspace(0, 1.6, 6)}
    planner = search.planner()
    moves = jaxplan.rollout(
        planner, true_params, jaxplan.FOUR_IN_A_ROW, key=key, participants=6, blocks=8
    )
    fitted = jaxplan.fit(planner, moves, by="participant", key=key, repeats=0)
    assert fitted.has_group_prior
    assert fitted.table.converged.all()
    assert (fitted.table[["pruning_threshold", "passive_scale"]].nunique() == 1).all()
    assert (fitted.table.at_bound == "").all()
    assert np.corrcoef(fitted.params["center"], true_params["center"])[0, 1] > 0.8
    refitted = jaxplan.fit(planner, moves, by="participant", key=jax.random.key(1), repeats=0)
    pd.testing.assert_frame_equal(refitted.table, fitted.table)


def test_published_optimum_fixes_two_parameters():
    planner = search.planner(optimum="published")
    assert planner.fixed == {"pruning_threshold": 5, "passive_scale": 1}
    assert len(planner.spec) == 8
    assert search.planner(optimum="published", lesion="pruning").fixed["pruning_threshold"] > 5
    with pytest.raises(InputError, match="optimum must be"):
        search.planner(optimum="lab")


def test_recovery_samples_a_shared_parameter_once(key):
    task = rl.bandit([0.7, 0.3], trials=50)
    recovery = jaxplan.recover(rl.q_learning(), task, key=key, participants=8, shared="alpha")
    unique_counts = recovery.estimates.groupby("parameter")[["true", "estimate"]].nunique()
    assert unique_counts.to_numpy().tolist() == [[1, 1], [8, 8]]
