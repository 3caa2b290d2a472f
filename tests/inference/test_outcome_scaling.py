"""A fit does not depend on the units of rewards and punishments."""

import numpy as np
import pytest
from scipy.optimize import minimize
from scipy.special import log_softmax, softmax

import jaxplan
from jaxplan import rl

TRIAL_COUNT = 400
# For each action, the probabilities of a reward, a punishment and neither.
OUTCOME_PROBABILITIES = [[0.5, 0.3, 0.2], [0.3, 0.2, 0.5]]


def compute_preferences(values, weights):
    return weights[0] * values[0] - weights[1] * values[1]


@pytest.fixture(scope="module")
def simulated_choices():
    """Returns the actions and the (reward, punishment) pairs of a float64 learner."""
    generator = np.random.default_rng(0)
    values = np.zeros((2, 2))
    actions = np.zeros(TRIAL_COUNT, int)
    outcomes = np.zeros((TRIAL_COUNT, 2))
    for index in range(TRIAL_COUNT):
        action = generator.choice(2, p=softmax(compute_preferences(values, (3, 4))))
        # Reward and punishment never coincide, so one signed number can hold both.
        outcomes[index] = generator.multinomial(1, OUTCOME_PROBABILITIES[action])[:2]
        values[:, action] += 0.3 * (outcomes[index] - values[:, action])
        actions[index] = action
    return actions, outcomes


@pytest.fixture(scope="module")
def expected_aic(simulated_choices):
    actions, outcomes = simulated_choices

    def compute_nll(params):
        values = np.zeros((2, 2))
        preferences = []
        for action, outcome in zip(actions, outcomes, strict=True):
            preferences.append(compute_preferences(values, params[2:]))
            values[:, action] += params[:2] * (outcome - values[:, action])
        return -log_softmax(preferences, axis=1)[np.arange(TRIAL_COUNT), actions].sum()

    optimum = minimize(compute_nll, [0.3, 0.3, 3, 4], bounds=[(0, 1)] * 2 + [(0, 50)] * 2)
    return 2 * optimum.fun + 2 * 4


@pytest.mark.parametrize("is_signed", [False, True])
def test_rewards_and_punishments_have_separate_units(
    is_signed, simulated_choices, expected_aic, key
):
    actions, outcomes = simulated_choices
    reward, punishment = (outcomes * (1000, 1)).T
    outcome = reward - punishment if is_signed else rl.Feedback(reward, punishment)
    trials = jaxplan.make_trials(rl.Cue(0 * actions), actions, outcome)
    fitted = jaxplan.fit(rl.learner(rl.reward_and_punishment()), trials, key=key)
    assert fitted.table.aic[0] == pytest.approx(expected_aic, abs=0.01)


def test_scaling_rewards_only_rescales_beta(choices, key):
    learner = rl.q_learning()
    scaled_trials = choices.replace(outcome=choices.outcome * 1e-6)
    expected = jaxplan.fit(learner, choices, key=key)
    fitted = jaxplan.fit(learner, scaled_trials, key=key)
    assert fitted.params["beta"] == pytest.approx(expected.params["beta"] * 1e6, rel=1e-3)
    score = jaxplan.log_likelihood(learner, fitted.params, scaled_trials)
    assert score.nll == pytest.approx(expected.likelihood.nll, abs=1e-5)
    assert jaxplan.with_bounds(learner, beta=(0, 1e8)).spec["beta"].bounds == (0, 1e8)
