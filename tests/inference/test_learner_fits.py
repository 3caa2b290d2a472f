"""Fits of learners, checked against reference implementations and published results."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from scipy import optimize, special

import jaxplan
from jaxplan import InputError, nets, rl

LEARNER = rl.q_learning()


def compute_reference_nll(params, trials):
    """Returns the summed NLL of Q-learning at `(alpha, beta)`, allowing for missed trials."""
    alpha, beta = params
    total_nll = 0
    for block in np.unique(trials.block):
        values = np.zeros(2)
        rows = trials[trials.block == block]
        for action, reward, is_scored in zip(rows.action, rows.outcome, rows.scored, strict=True):
            total_nll -= is_scored * special.log_softmax(beta * values)[action]
            values[action] += (action >= 0) * alpha * (reward - values[action])
    return total_nll


def compute_grid_nll(alpha, beta, trials):
    """Returns the summed NLL of Q-learning on one block, elementwise in `alpha` and `beta`."""
    values = [0 * alpha, 0 * alpha]
    total_nll = 0
    for action, reward in zip(trials.action, trials.outcome, strict=True):
        total_nll = total_nll + np.logaddexp(0, beta * (values[1 - action] - values[action]))
        values[action] = values[action] + alpha * (reward - values[action])
    return total_nll


def test_fits_match_scipy_with_unequal_lengths_and_missed_trials(choices, key):
    participant = choices.participant
    index = np.arange(len(choices))
    trial_counts = np.array([100, 62, 9] * 7)
    trials = choices.replace(action=np.where(index % 17 == 3, -1, choices.action))
    trials = trials[(participant < 3) & (index % 100 < trial_counts[participant])]
    fitted = jaxplan.fit(LEARNER, trials, by="participant", key=key)
    assert fitted.method == "newton"
    assert fitted.table.converged.all()
    for row in fitted.table.itertuples():
        rows = trials[trials.participant == row.participant]
        min_nll = min(
            optimize.minimize(compute_reference_nll, start, (rows,), bounds=[(0, 1), (0, 50)]).fun
            for start in [(0.1, 1), (0.8, 8)]
        )
        expected_nll = compute_reference_nll((row.alpha, row.beta), rows)
        assert row.trials == rows.scored.sum()
        assert row.nll * row.trials == pytest.approx(expected_nll, abs=1e-3)
        assert row.nll * row.trials < min_nll + 1e-3
    single_fit = jaxplan.fit(LEARNER, trials[trials.participant == 1], key=key)
    assert single_fit.params["alpha"] == pytest.approx(fitted.params["alpha"][1], abs=1e-3)


def test_each_fit_attains_minimum_of_grid_search(key):
    generator = np.random.default_rng(0)
    params = {"alpha": generator.random(100) ** 2, "beta": generator.uniform(0, 8, 100)}
    trials = jaxplan.rollout(LEARNER, params, rl.bandit([0.7, 0.3], 50), key=key, participants=100)
    table = jaxplan.fit(LEARNER, trials, by="participant", key=key).table
    grid = np.meshgrid(special.expit(np.linspace(-8, 8, 70)), np.geomspace(0.02, 50, 70))
    for row in table.itertuples():
        participant_trials = trials[trials.participant == row.participant]
        total_nll = compute_grid_nll(row.alpha, row.beta, participant_trials)
        assert total_nll < compute_grid_nll(*grid, participant_trials).min() + 1e-3
        assert row.aic == pytest.approx(2 * total_nll + 2 * 2, 1e-4)
        assert row.bic == pytest.approx(2 * total_nll + 2 * np.log(50), 1e-4)


@pytest.mark.slow
def test_fit_supports_sort_and_linear_solve_in_model(choices, key):
    def compute_log_probs(params, cue, values):
        logits = jnp.linalg.solve(jnp.eye(2) / params["beta"], values)
        return jax.nn.log_softmax(logits - jnp.sort(logits)[0])

    def update_values(params, values, cue, action, reward):
        return values.at[action].add(params["alpha"] * (reward - values[action]))

    model = jaxplan.Model(
        spec=jaxplan.with_bounds(LEARNER, beta=(0.1, 20)).spec,
        start=lambda _: jnp.zeros(2),
        update=update_values,
        log_probs=compute_log_probs,
    )
    expected = jaxplan.fit(LEARNER, choices, key=key).params
    assert jaxplan.fit(model, choices, key=key).params == pytest.approx(expected, rel=1e-3)


def test_fit_raises_when_group_changes_within_block(choices, key):
    trials = choices.replace(columns={"odd": np.arange(len(choices)) % 2})
    with pytest.raises(InputError, match="Use vary"):
        jaxplan.fit(LEARNER, trials, by="odd", key=key)


@pytest.mark.slow
def test_recurrent_network_outperforms_misspecified_learner(key):
    true_model = rl.learner(rl.delta_rule(), rl.softmax(rl.stickiness()))
    true_params = {"alpha": 0.4, "beta": 4, "stickiness": -1.5}
    task = rl.bandit([0.7, 0.3], 50)
    trials = jaxplan.rollout(true_model, true_params, task, key=key, participants=200)
    training_trials = trials[:5000]
    test_trials = trials[5000:]

    def compute_test_nll(model):
        params = jaxplan.fit(model, training_trials, key=key).params
        return jaxplan.log_likelihood(model, params, test_trials).nll

    network = nets.recurrent(recipe=dataclasses.replace(nets.RECURRENT_RECIPE, epochs=80))
    true_nll = jaxplan.log_likelihood(true_model, true_params, test_trials).nll
    assert true_nll - 0.005 < compute_test_nll(network) < true_nll + 0.02
    assert true_nll + 0.02 < compute_test_nll(LEARNER) - 0.05


@pytest.mark.slow
def test_fits_reproduce_gershman_2018(data, key):
    trials = jaxplan.read_choices(data.parent / "bandits/gershman2018.csv")
    rule = rl.kalman_filter(prior_variance=100, noise_variance=10, drift_variance=0)
    full_model = rl.learner(rule, rl.probit(rl.curiosity(), rl.thompson()))
    published_nlls = {
        ("curiosity", "thompson"): 3574.24,
        ("thompson",): 3494.12,
        ("beta", "curiosity"): 3356.81,
        (): 3329.49,
    }
    for fixed_names, expected_nll in published_nlls.items():
        model = jaxplan.fix(full_model, dict.fromkeys(fixed_names, 0))
        fitted = jaxplan.fit(model, trials, key=key)
        assert fitted.likelihood.nll * len(trials) == pytest.approx(expected_nll, abs=0.05)
    # The last fit is that of the full model.
    expected_params = {"beta": 0.0437, "curiosity": 0.0333, "thompson": 0.5595}
    assert fitted.params == pytest.approx(expected_params, abs=1e-4)


def test_nll_at_published_parameters_of_yamamori_2023(data):
    trials = jaxplan.read_choices(data.parent / "bandits/yamamori2023.csv")
    published = pd.read_csv(data.parent / "bandits/yamamori2023-parameters.csv", dtype={0: str})
    model = rl.learner(rl.reward_and_punishment())

    def compute_nll(rows, trials):
        # The file has two learning rates as logits, and then two weights as logs.
        logits, logs = rows.iloc[:, 2:].to_numpy().T.reshape(2, 2, -1)
        params = dict(zip(model.spec, [*special.expit(logits), *np.exp(logs)], strict=True))
        return jaxplan.log_likelihood(model, params, trials).nll

    # The IDs of two participants are missing from the table of parameters.
    matched_trials = trials[np.isin(trials.column("participant"), published.subject_nr)]
    rows_by_id = matched_trials.to_frame()[["subject_nr", "session"]].merge(published, how="left")
    assert compute_nll(rows_by_id, matched_trials) == pytest.approx(0.6215, abs=5e-5)
    assert compute_nll(published.iloc[trials.block], trials) == pytest.approx(0.5164, abs=5e-5)
