"""The likelihood, gradients and rollouts of Q-learning."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize, special

import jaxplan
from jaxplan import rl

PARAMS = {"alpha": 0.1, "beta": 1}


@given(st.integers(0, 2**32))
def test_likelihood_matches_reference_loop(seed):
    # Participants and blocks are interleaved, some trials are missed, and alpha varies by trial.
    rng = np.random.default_rng(seed)
    participant, block, stimulus = rng.integers(0, 2, (3, 60))
    action = rng.integers(-1, 3, 60)
    alpha = rng.random(60)
    reward = np.where(action < 0, np.nan, rng.normal(0, 100, 60))
    trials = jaxplan.make_trials(
        rl.Cue(stimulus), action, reward, participant=participant, block=block
    )
    trials = trials.replace(teach=trials.teach & (rng.random(60) < 0.8))

    value_table = np.full((2, 2, 2, 3), 0.5)
    expected = np.zeros(60)
    for trial in np.flatnonzero(action >= 0):
        values = value_table[participant[trial], block[trial], stimulus[trial]]
        expected[trial] = special.log_softmax(2 * values)[action[trial]]
        prediction_error = reward[trial] - values[action[trial]]
        values[action[trial]] += trials.teach[trial] * alpha[trial] * prediction_error

    model = rl.q_learning(options=3, states=2, initial_value=0.5)
    likelihood = jaxplan.log_likelihood(model, {"alpha": alpha, "beta": 2}, trials)
    np.testing.assert_allclose(likelihood.value, expected, atol=1e-3)


def compute_nll(parameter_vector, trials):
    alpha, beta = parameter_vector
    return jaxplan.log_likelihood(rl.q_learning(), {"alpha": alpha, "beta": beta}, trials).nll


def test_gradient_descent_recovers_parameters(choices):
    compute_value_and_gradient = jax.jit(jax.value_and_grad(lambda x: compute_nll(x, choices)))

    def evaluate_objective(parameter_vector):
        nll, gradient = compute_value_and_gradient(parameter_vector)
        return float(nll), np.array(gradient, float)

    result = optimize.minimize(evaluate_objective, [0.7, 1], jac=True, bounds=[(0, 1), (0, 20)])
    np.testing.assert_allclose(result.x, [0.3, 4], rtol=0.15)


def test_likelihood_supports_vmap_over_parameters(choices):
    parameter_vectors = jnp.array([[0.1, 1], [0.5, 3]])
    expected = [compute_nll(vector, choices) for vector in parameter_vectors]
    actual = jax.vmap(lambda vector: compute_nll(vector, choices))(parameter_vectors)
    np.testing.assert_allclose(actual, expected, rtol=1e-5)


def test_gradient_is_finite_with_missed_trial():
    trials = jaxplan.make_trials(None, [0, -1, 0], [1, np.nan, 1])
    gradient = jax.grad(lambda alpha: compute_nll((alpha, 1), trials))(0.5)
    assert gradient == pytest.approx(-special.expit(-0.5) / 2)


def test_rollout_uses_per_participant_parameters(key):
    task = rl.bandit([[0.9, 0.1], [0.1, 0.9]], trials=400)
    params = {"alpha": 0.2, "beta": [0, 8]}
    trials = jaxplan.rollout(rl.q_learning(states=2), params, task, key=key, participants=2)
    is_correct = trials.action == trials.observation.stimulus
    assert is_correct[trials.participant == 0].mean() == pytest.approx(0.5, abs=0.08)
    assert is_correct[trials.participant == 1].mean() > 0.9
    assert trials.outcome[is_correct].mean() == pytest.approx(0.9, abs=0.04)


def test_likelihood_rejects_trials_that_do_not_match_model():
    for message, trials in {
        "has 2 actions": jaxplan.make_trials(None, [1, 2], [0, 1]),
        "stimuli must be": jaxplan.make_trials(rl.Cue([0, 1]), [0, 1], [0, 1]),
        "needs the outcome": jaxplan.make_trials(None, [0, 1]),
    }.items():
        with pytest.raises(ValueError, match=message):
            jaxplan.log_likelihood(rl.q_learning(), PARAMS, trials)


def test_rollout_rejects_task_with_different_option_count(key):
    with pytest.raises(ValueError, match="5 actions, and the task 2"):
        jaxplan.rollout(rl.q_learning(options=5), PARAMS, rl.bandit([0, 1], 30), key=key)
    with pytest.raises(ValueError, match="2 actions, and the task 3"):
        jaxplan.rollout(rl.q_learning(), PARAMS, rl.bandit([0, 1, 1], 30), key=key)


def test_rollout_rejects_task_with_more_stimuli_than_model():
    two_stimulus_task = rl.bandit([[0, 1], [1, 0]], 30)
    for seed in range(4):
        with pytest.raises(ValueError, match="stimuli must be"):
            jaxplan.rollout(rl.q_learning(), PARAMS, two_stimulus_task, key=jax.random.key(seed))
