"""Each learning rule, choice rule and bonus against a NumPy reference loop."""

import numpy as np
import pytest
from scipy import special, stats

import jaxplan
from jaxplan import rl

RNG = np.random.default_rng(0)
STIMULI = RNG.integers(0, 6, 80)
ACTIONS = RNG.integers(0, 2, 80)
REWARDS = RNG.choice([-2.0, 1.0], 80)
TRIALS = jaxplan.make_trials(rl.Cue(STIMULI), ACTIONS, REWARDS)
TRIAL_ROWS = list(zip(STIMULI, ACTIONS, REWARDS, strict=True))


def assert_matches_reference(
    model, params, preferences, prediction_errors, link=special.log_softmax, trials=TRIALS
):
    """Asserts that `model` gives the reference's choice probabilities and prediction errors."""
    table = jaxplan.regressors(model, params, trials)
    expected = [link(row)[action] for row, action in zip(preferences, ACTIONS, strict=True)]
    np.testing.assert_allclose(np.log(table.probability), expected, atol=2e-4)
    actual_errors = table.filter(like="prediction_error").squeeze()
    np.testing.assert_allclose(actual_errors, prediction_errors, atol=2e-4)


@pytest.mark.parametrize("combine", ["product", "mean"])
def test_delta_rule_with_rates_by_sign_and_dimension_matches_reference(combine):
    rates = {
        "colour": {"positive": 0.5, "negative": 0.1},
        "shape": {"positive": 0.3, "negative": 0.7},
    }
    values = {"colour": np.full((2, 2), -0.5), "shape": np.full((3, 2), -0.5)}
    combine_features = np.prod if combine == "product" else np.mean
    preferences = []
    prediction_errors = []
    for stimulus, action, reward in TRIAL_ROWS:
        levels = dict(zip(values, divmod(stimulus, 3), strict=True))
        feature_values = [values[dimension][level] for dimension, level in levels.items()]
        preferences.append(2 * combine_features(feature_values, axis=0))
        trial_errors = [reward - option_values[action] for option_values in feature_values]
        prediction_errors.append(trial_errors)
        for (dimension, level), error in zip(levels.items(), trial_errors, strict=True):
            rate = rates[dimension]["negative" if error < 0 else "positive"]
            updated_value = values[dimension][level, action] + rate * error
            values[dimension] += 0.2 * (-0.5 - values[dimension])
            values[dimension][level, action] = updated_value

    params = {"beta": 2, "forgetting": 0.2}
    for dimension, rate_by_sign in rates.items():
        params |= {f"alpha_{dimension}_{sign}": rate for sign, rate in rate_by_sign.items()}
    rule = rl.delta_rule(
        states={"colour": 2, "shape": 3},
        initial_value=-0.5,
        rates=["sign", "dimension"],
        combine=combine,
        forgetting=True,
    )
    assert_matches_reference(rl.learner(rule), params, preferences, prediction_errors)


def test_reward_and_punishment_with_bonuses_matches_reference():
    outcomes = np.random.default_rng(1).integers(0, 2, (80, 2))
    values = np.zeros((2, 6, 2))  # Indexed by valence, stimulus and option.
    choice_counts = np.zeros((6, 2))
    previous_choice = np.zeros(2)
    previous_choice_by_stimulus = np.zeros((6, 2))
    preferences = []
    prediction_errors = []
    for stimulus, action, outcome in zip(STIMULI, ACTIONS, outcomes, strict=True):
        bias = np.array([0, 0.4])
        stickiness = 0.7 * previous_choice
        habit = -0.3 * previous_choice_by_stimulus[stimulus]
        curiosity = 1.5 / np.sqrt(1 + choice_counts[stimulus])
        preferences.append([3, -1] @ values[:, stimulus] + bias + stickiness + habit + curiosity)
        errors = outcome - values[:, stimulus, action]
        prediction_errors.append(errors[::-1])  # The table sorts punishment before reward.
        values[:, stimulus, action] += [0.2, 0.6] * errors
        choice_counts[stimulus, action] += 1
        previous_choice = np.eye(2)[action]
        previous_choice_by_stimulus[stimulus] = previous_choice

    choice = rl.softmax(rl.bias(), rl.stickiness(), rl.habit(), rl.curiosity())
    model = rl.learner(rl.reward_and_punishment(states=6), choice)
    params = dict(zip(model.spec, [0.2, 0.6, 3, 1, 0.4, 0.7, -0.3, 1.5], strict=True))
    trials = TRIALS.replace(outcome=rl.Feedback(*outcomes.T))
    assert_matches_reference(model, params, preferences, prediction_errors, trials=trials)


def compute_gaussian_posterior(trial_index, stimulus, option):
    """Returns the mean and variance of a drifting value, conditioned on all earlier rewards."""
    is_same_cell = (stimulus == STIMULI) & (option == ACTIONS)
    observed_indices = np.flatnonzero(is_same_cell[:trial_index])
    times = [*observed_indices, trial_index]
    covariance = 4 + 0.1 * np.minimum.outer(times, times)
    reward_covariance = covariance[:-1, :-1] + 2 * np.eye(len(observed_indices))
    weights = np.linalg.solve(reward_covariance, covariance[-1, :-1])
    mean = 0.5 + weights @ (REWARDS[observed_indices] - 0.5)
    variance = covariance[-1, -1] - weights @ covariance[-1, :-1]
    return mean, variance


def test_kalman_filter_matches_gaussian_process_regression():
    preferences = []
    prediction_errors = []
    for trial_index, (stimulus, action, reward) in enumerate(TRIAL_ROWS):
        means, variances = np.transpose(
            [compute_gaussian_posterior(trial_index, stimulus, option) for option in (0, 1)]
        )
        preferences.append((0.6 + 0.8 / variances.sum() ** 0.5) * means + 0.3 * variances**0.5)
        prediction_errors.append(reward - means[action])

    def apply_probit_link(preferences):
        return stats.norm.logcdf(preferences - preferences[::-1])

    rule = rl.kalman_filter(states=6, prior_mean=0.5, prior_variance=4)
    model = rl.learner(rule, rl.probit(rl.curiosity(), rl.thompson()))
    params = dict(zip(model.spec, [2, 0.1, 0.6, 0.3, 0.8], strict=True))
    assert_matches_reference(model, params, preferences, prediction_errors, apply_probit_link)


def test_bayesian_rule_matches_bayes_theorem():
    hypotheses = np.random.default_rng(2).random((5, 6, 2))
    trait_scores = np.arange(5)
    reward_probabilities = 0.9 * hypotheses + 0.1 * (1 - hypotheses)
    prior = special.softmax(0.4 * trait_scores)
    posterior = prior
    preferences = []
    prediction_errors = []
    for stimulus, action, reward in TRIAL_ROWS:
        approach_probabilities = reward_probabilities[:, stimulus, 1]
        expected_payoffs = 3 * approach_probabilities - 2
        mean = posterior @ expected_payoffs
        std = np.sqrt(posterior @ (expected_payoffs - mean) ** 2)
        preferences.append([0, 2 * mean + std])
        prediction_errors.append((reward - mean) * action)
        if action:
            posterior = posterior * stats.bernoulli.pmf(reward > 0, approach_probabilities)
        posterior = 0.95 * posterior / posterior.sum() + 0.05 * prior

    rule = rl.bayesian_rule(
        hypotheses, (-2, 1), traits={"size": trait_scores}, switching=True, avoid=True
    )
    model = rl.learner(rule, rl.softmax(rl.curiosity()))
    params = {"size": 0.4, "switching": 0.05, "doubt": 0.1, "beta": 2, "curiosity": 1}
    assert_matches_reference(model, params, preferences, prediction_errors)
