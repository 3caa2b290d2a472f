"""Tasks that offer some of their options on each trial."""

import jax
import numpy as np
import pandas as pd
import pytest
from scipy.stats import norm

import jaxplan
from jaxplan import InputError, nets, rl
from tests.support.reference_learner import compute_nll, compute_reference_nll

TRIAL_COUNT = 40
RNG = np.random.default_rng(0)
PAIRS = np.array([RNG.permutation(4)[:2] for _ in range(TRIAL_COUNT)])
CHOSEN_SIDE = RNG.integers(2, size=TRIAL_COUNT)
CHOSEN_OPTION = PAIRS[np.arange(TRIAL_COUNT), CHOSEN_SIDE]
REWARD = RNG.integers(2, size=TRIAL_COUNT)
EXPECTED_NLL = compute_reference_nll(
    zip([0] * TRIAL_COUNT, PAIRS, CHOSEN_OPTION, REWARD, strict=True)
)


def make_table(choice, labels=(1, 2, 3, 4)):
    """Returns the trials of `PAIRS`, with the options named by `labels`."""
    left, right = np.array(labels)[PAIRS].T
    columns = {"id": "a", "left": left, "right": right, "choice": choice, "reward": REWARD}
    return pd.DataFrame(columns)


@pytest.fixture(scope="module")
def trials():
    return jaxplan.read_choices(make_table(CHOSEN_OPTION + 1), offered=["left", "right"])


@pytest.mark.parametrize("labels", [(0, 1, 2, 3), (1, 2, 3, 4), ("A", "B", "C", "D")])
@pytest.mark.parametrize("sides", [None, (0, 1), (1, 2), ("left", "right"), ("f", "j"), (37, 39)])
def test_choice_may_be_an_option_or_a_side(labels, sides):
    choice = np.array(sides)[CHOSEN_SIDE] if sides else np.array(labels)[CHOSEN_OPTION]
    table = make_table(choice, labels)
    with pytest.raises(InputError, match="offered="):
        jaxplan.read_choices(table)
    trials = jaxplan.read_choices(table, offered=["left", "right"])
    assert trials.options == labels
    assert compute_nll(trials) == pytest.approx(EXPECTED_NLL, rel=1e-5)


@pytest.mark.parametrize("template", ["{}{}", "{}_{}", "[{}, {}]", "{} vs {}", "s_{};s_{}"])
def test_single_column_may_list_the_options(template):
    table = make_table(1 - CHOSEN_SIDE).drop(columns=["left", "right"])
    table["pair"] = [template.format(*pair) for pair in PAIRS + 1]
    with pytest.raises(InputError, match="sides="):
        jaxplan.read_choices(table, offered="pair")
    trials = jaxplan.read_choices(table, offered="pair", sides=[1, 0])
    np.testing.assert_array_equal(trials.action, CHOSEN_OPTION)


def test_side_words_follow_the_column_names():
    table = make_table(np.array(["f", "j"])[CHOSEN_SIDE])
    trials = jaxplan.read_choices(table, offered=["right", "left"])
    np.testing.assert_array_equal(trials.action, CHOSEN_OPTION)


def test_choice_that_fits_both_options_and_sides_raises():
    table = pd.DataFrame({"left": [1, 2, 2], "right": [2, 1, 1], "choice": [1, 1, 2], "reward": 1})
    with pytest.raises(InputError, match="option or its side"):
        jaxplan.read_choices(table, offered=["left", "right"])
    for sides, expected in [(False, [0, 0, 1]), ([1, 2], [0, 1, 0])]:
        trials = jaxplan.read_choices(table, offered=["left", "right"], sides=sides)
        assert trials.action.tolist() == expected


def test_choice_that_is_not_offered_raises():
    table = make_table(CHOSEN_OPTION + 1)
    table.loc[5, "choice"] = min({1, 2, 3, 4} - {*PAIRS[5] + 1})
    with pytest.raises(InputError, match=r"row 6: .*not offered"):
        jaxplan.read_choices(table, offered=["left", "right"])


def test_forced_and_missed_trials_add_no_nll():
    table = pd.DataFrame({"a": ["x", "y", ""], "b": ["z", "", ""], "choice": ["z", "y", ""]})
    trials = jaxplan.read_choices(table.assign(reward=1), offered=["a", "b"])
    assert trials.action.tolist() == [2, 1, -1]
    assert compute_nll(trials) == pytest.approx(np.log(2))


def apply_epsilon_greedy(preferences):
    is_best = jax.nn.one_hot(preferences.argmax(), len(preferences))
    return jax.numpy.log(0.1 / len(preferences) + 0.9 * is_best)


BONUSES = rl.bias(4), rl.stickiness(), rl.habit(), rl.curiosity(), rl.thompson()
MODEL_FACTORIES = {
    "bonuses": lambda: rl.learner(rl.kalman_filter(4), rl.softmax(*BONUSES)),
    "probit": lambda: rl.learner(rl.reward_and_punishment(4), rl.probit(pairs=True)),
    "user-defined link": lambda: rl.learner(rl.delta_rule(4), rl.Choice(apply_epsilon_greedy)),
    "lapse": lambda: jaxplan.lapse(rl.q_learning(4)),
    "network": lambda: nets.recurrent(4),
}


@pytest.mark.parametrize("model_name", MODEL_FACTORIES)
def test_only_offered_options_have_probability(model_name, trials, key):
    model = MODEL_FACTORIES[model_name]()
    probabilities = np.exp(jaxplan.log_probs(model, model.init(key), trials))
    assert not probabilities[~trials.observation.offered].any()
    np.testing.assert_allclose(probabilities.sum(axis=1), 1, atol=1e-5)


def test_probit_and_thompson_use_only_the_offered_pair(trials):
    model = rl.learner(rl.delta_rule(4), rl.probit(rl.thompson(), pairs=True))
    values = np.zeros(4)
    choice_counts = np.zeros(4)
    expected = []
    for pair, side, reward in zip(PAIRS, CHOSEN_SIDE, REWARD, strict=True):
        chosen = pair[side]
        total_std = np.sqrt(np.sum(1 / (1 + choice_counts[pair])))
        value_difference = values[chosen] - values[pair[1 - side]]
        expected.append(norm.logcdf(value_difference * (2 + 1 / total_std)))
        values[chosen] += 0.3 * (reward - values[chosen])
        choice_counts[chosen] += 1
    result = jaxplan.log_likelihood(model, {"alpha": 0.3, "beta": 2, "thompson": 1}, trials)
    np.testing.assert_allclose(result.value, expected, atol=1e-5)


def test_model_with_the_wrong_option_count_raises(trials):
    with pytest.raises(InputError, match="options=4"):
        jaxplan.log_likelihood(rl.q_learning(2), {"alpha": 0.3, "beta": 2}, trials)


def test_best_option_measure_considers_only_offered_options():
    # A pays most and B pays more than C. Every trial chooses the best offered option.
    pairs = [("A", "B", "A", 3), ("B", "C", "B", 2), ("C", "D", "C", 1)] * 10
    table = pd.DataFrame(pairs, columns=["left", "right", "choice", "reward"])
    trials = jaxplan.read_choices(table, offered=["left", "right"])
    behaviour = jaxplan.analysis.choice_behaviour(trials, np.eye(4)[trials.action])
    best_rows = behaviour[behaviour.measure == "best"]
    assert len(best_rows) > 0
    assert (best_rows["mean"] == 1).all()


@pytest.mark.parametrize("offered", ["left", ["left", "right"]])
def test_offered_columns_without_any_option_raise(offered):
    table = make_table(CHOSEN_OPTION + 1).assign(left="", right="")
    with pytest.raises(InputError, match="left"):
        jaxplan.read_choices(table, offered=offered)
