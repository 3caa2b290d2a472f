"""Learners as models: simulation, user-defined components, regressors and argument checks."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special

import jaxplan
from jaxplan import InputError, Param, nets, rl

REVERSING_TASK = rl.reversing_bandit([0.8, 0.2], 12, every=5)
DRIFTING_TASK = rl.drifting_bandit(2, 12)
APPROACH_AVOID_TASK = rl.approach_avoid()
# Each learner, with a task to simulate it in.
MODELS = {
    **{
        name: (rl.approach_avoid_model(name), APPROACH_AVOID_TASK)
        for name in ("Baseline", *rl.STUDY_MODELS)
    },
    "Bayes": (
        rl.approach_avoid_model("Bayes", rl.bias(), rl.curiosity(), rl.habit()),
        APPROACH_AVOID_TASK,
    ),
    "mean": (rl.approach_avoid_model("RL-2D", combine="mean"), APPROACH_AVOID_TASK),
    "forgetting": (jaxplan.lapse(rl.learner(rl.delta_rule(forgetting=True))), REVERSING_TASK),
    "dual": (rl.learner(rl.reward_and_punishment(), rl.softmax(rl.stickiness())), DRIFTING_TASK),
    "kalman": (rl.learner(rl.kalman_filter(), rl.probit(rl.thompson())), DRIFTING_TASK),
    "switching": (
        rl.learner(rl.bayesian_rule([[0.8, 0.2], [0.2, 0.8]], switching=True)),
        REVERSING_TASK,
    ),
    "network": (nets.recurrent(), DRIFTING_TASK),
}


@pytest.mark.parametrize("name", MODELS)
def test_simulated_choice_frequencies_match_likelihood(name, key):
    model, task = MODELS[name]
    rng = np.random.default_rng(3)
    params = jax.tree.map(lambda leaf: leaf + rng.uniform(0, 0.4, leaf.shape), model.init(key))
    trials = jaxplan.rollout(model, params, task, key=key, participants=2000)
    probability = np.exp(jaxplan.log_probs(model, params, trials))[trials.scored, 1]
    residual = trials.action[trials.scored] - probability
    variance = probability * (1 - probability)
    previous_action = np.roll(trials.action, 1)[trials.scored]

    # In each stratum, the residuals must sum to 0 within four standard errors.
    probability_masks = [probability <= 0.5, probability >= 0.5]
    action_masks = [previous_action == 0, previous_action == 1]
    for probability_mask, action_mask in itertools.product(probability_masks, action_masks):
        stratum = probability_mask & action_mask
        assert abs(residual[stratum].sum()) <= 4 * np.sqrt(variance[stratum].sum())


@pytest.fixture(scope="module")
def win_stay_rule():
    def update_values(params, values, stimulus, action, outcome):
        return jax.nn.one_hot(action, 2) * jnp.sign(outcome), {}

    return rl.Rule(
        settings={},
        start=lambda params: jnp.zeros(2),
        predict=lambda params, values, stimulus: rl.Belief(values),
        learn=update_values,
    )


def test_learner_accepts_user_defined_rule_and_bonus(win_stay_rule):
    left_bonus = rl.Bonus({"left": 0.5}, lambda params, *_: jnp.array([params["left"], 0]))
    model = rl.learner(win_stay_rule, rl.softmax(left_bonus))
    trials = jaxplan.make_trials(None, [1, 1], [-3, 1])
    likelihood = jaxplan.log_likelihood(model, {"beta": 2}, trials)
    np.testing.assert_allclose(likelihood.value, special.log_expit([-0.5, -2.5]), atol=1e-6)


def test_curiosity_rejects_rule_without_uncertainty(win_stay_rule):
    with pytest.raises(InputError, match="has an uncertainty"):
        rl.learner(win_stay_rule, rl.softmax(rl.curiosity()))


@pytest.fixture(scope="module")
def trials_with_miss():
    columns = {"value": [7, 8, 9], "dose": list("aab")}
    trials = jaxplan.make_trials(rl.Cue([0] * 3), [0, -1, 0], [4, np.nan, 1], columns=columns)
    return trials.with_condition("dose")


def test_regressors_support_combinators_and_are_nan_on_missed_trials(trials_with_miss):
    fixed_model = jaxplan.fix(rl.q_learning(), beta=1)
    varied_model = jaxplan.vary(fixed_model, "alpha", conditions=2)
    model = jaxplan.mix(fast=jaxplan.lapse(varied_model), slow=rl.q_learning())
    params = {
        "fast": {"alpha": [0.5, 0.9], "lapse_rate": 0.1},
        "slow": {"alpha": 0.25, "beta": 1},
        "weights": {"fast": 0.5},
    }
    table = jaxplan.regressors(model, params, trials_with_miss)
    np.testing.assert_array_equal(table["fast.prediction_error"], [4, np.nan, -1])
    np.testing.assert_array_equal(table["slow.value"], [0, np.nan, 1])
    assert table["slow.value[0]"].tolist() == [0, 1, 1]


def test_regressors_prefix_conflicting_input_column(trials_with_miss):
    table = jaxplan.regressors(rl.q_learning(), {"alpha": 0.25, "beta": 1}, trials_with_miss)
    assert table.file_value.tolist() == [7, 8, 9]


@pytest.mark.parametrize(
    "build_component, message",
    [
        (lambda: rl.delta_rule(rates="dimension"), "if states has dimensions"),
        (lambda: rl.delta_rule(initial_value=np.nan), "finite number"),
        (lambda: rl.delta_rule(200, 200), "at most 10,000"),
        (lambda: rl.kalman_filter(noise_variance=0), "at least"),
        (lambda: rl.kalman_filter(drift_variance=Param(0.0)), "at least"),
        (lambda: rl.bayesian_rule([[0.5, 2]]), "from 0 to 1"),
        (lambda: rl.softmax(rl.bias), r"as in rl.softmax\(rl.bias\(\)\)"),
        (lambda: rl.learner(rl.delta_rule(3), rl.probit()), "two options"),
        (lambda: rl.learner(rl.delta_rule(3), rl.softmax(rl.bias())), "options=3"),
        (lambda: rl.learner(rl.delta_rule(), rl.softmax(rl.bias(), rl.bias())), "Two components"),
        (lambda: rl.approach_avoid_model("RL3"), "name must be one of"),
        (lambda: jaxplan.with_bounds(rl.q_learning(), alpha=(0, 2)), "within"),
        (lambda: nets.recurrent(recipe=nets.Recipe()), "no dropout"),
    ],
)
def test_invalid_arguments_raise(build_component, message):
    with pytest.raises(InputError, match=message):
        build_component()
