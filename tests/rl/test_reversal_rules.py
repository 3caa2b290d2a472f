"""The rules for restless bandits and reversals, against values that follow from their equations."""

import numpy as np
import pytest

import jaxplan
from jaxplan import rl

# Option 0 pays 1 and then -1, and option 1 pays 1.
TRIALS = [(0, 1.0), (0, -1.0), (1, 1.0)]


@pytest.mark.parametrize(
    ("rule", "params", "expected"),
    [
        # The value of option 0 is 0.5, 0.5 - 0.2 * 1.5 and 0.2 - 0.5 * 1.2.
        (
            rl.make_fictive_rule(rates="sign"),
            {"alpha_positive": 0.5, "alpha_negative": 0.2},
            [-0.4, 0.4],
        ),
        (rl.make_experience_rule(), {"phi": 0.4, "rho": 0.5}, [(0.4 - 1) / 1.5, 1]),
        # The rewards of option 0 are 0.5, 0.25 and 0.125. Its punishments are 0, 0.2 and 0.16.
        (
            rl.reward_and_punishment(fictive=True),
            {"alpha_reward": 0.5, "alpha_punishment": 0.2},
            [0.125 - 0.16, 0.5],
        ),
        (
            rl.reward_and_punishment(forgetting=True),
            {"alpha_reward": 0.5, "alpha_punishment": 0.2, "forgetting": 0.1},
            [0.9 * (0.25 - 0.2), 0.5],
        ),
        # The gains are 1/2, 1/9 and 1/17. Before the last trial, both means are 1.5.
        (
            rl.kalman_filter(noise_variance=1, drift_variance=0, decay=0.5, decay_center=2),
            {},
            [1.75, (1.5 - 0.5 / 17 + 2) / 2],
        ),
    ],
)
def test_values_after_three_trials(rule, params, expected):
    params = {**rule.settings, **params}
    state = rule.start(params)
    for action, reward in TRIALS:
        state, _ = rule.learn(params, state, 0, action, reward)
    belief = rule.predict(params, state, 0)
    values = belief.value if belief.punishment is None else belief.value - belief.punishment
    np.testing.assert_allclose(values, expected, atol=1e-6)


def test_delta_rule_learns_from_every_reward_that_is_shown():
    rule = rl.delta_rule(options=3)
    params = {"alpha": 0.5, "initial_value": 0}
    outcome = rl.FullFeedback(4.0, np.array([2.0, 8.0, 4.0]), np.array([True, False, True]))
    state, errors = rule.learn(params, rule.start(params), 0, 2, outcome)
    assert rule.predict(params, state, 0).value.tolist() == [1, 0, 2]
    assert errors["prediction_error"] == 4


def test_unchosen_values_decay_in_only_one_way():
    with pytest.raises(jaxplan.InputError, match="Use one of them"):
        rl.reward_and_punishment(forgetting=True, fictive=True)
