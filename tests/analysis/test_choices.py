import numpy as np
import pytest

import jaxplan
from jaxplan import analysis, rl


@pytest.fixture(scope="module")
def behaviour():
    action = [0, 1, 1, -1, 0, 0, 0, 1]
    outcome = np.array([1, 0, 0, np.nan, 1, 0, 1, 1])
    cues = rl.Cue(np.zeros(8, int))
    trials = jaxplan.make_trials(cues, action, outcome, block=[1] * 6 + [2] * 2)
    return analysis.choice_behaviour(trials, np.tile([0.75, 0.25], (8, 1)))


def get_means(behaviour, measure, source):
    rows = behaviour[(behaviour["measure"] == measure) & (behaviour["source"] == source)]
    return rows.set_index("x")["mean"].to_dict()


def test_stay_rate_is_conditioned_on_previous_outcome(behaviour):
    assert get_means(behaviour, "stay", "people") == pytest.approx({0: 1 / 2, 1: 1 / 3})
    assert get_means(behaviour, "stay", "model") == {0: 0.25, 1: 0.75}


def test_best_rate_covers_only_trials_with_unique_best_option(behaviour):
    assert get_means(behaviour, "best", "people") == {3: 0, 5: 1, 6: 1}


def test_option_fraction_excludes_missed_trials(behaviour):
    assert get_means(behaviour, "option", "people")["1"] == pytest.approx(3 / 7)
