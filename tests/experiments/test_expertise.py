import numpy as np
import pandas as pd
import pytest

from experiments.expertise import behaviour, statistics
from experiments.expertise.study import read_table


@pytest.fixture(autouse=True)
def few_resamples(monkeypatch):
    monkeypatch.setattr(statistics, "RESAMPLE_COUNT", 20)


def test_slope_is_within_participants():
    # Weak participants attend the later sessions, so a pooled slope would be negative.
    visits = pd.DataFrame({"person": [0, 0, 1, 1], "session": [1, 2, 4, 5]})
    visits["elo"] = 20 * visits.session - 500 * visits.person
    visits["feature_drop"] = -visits.elo / 1000
    result = statistics.compute_study_statistics("learn", "session", visits)
    assert result["slope_session_elo"] == pytest.approx(20)
    assert result["elo_multiple_correlation_learn"] == pytest.approx(1)


def test_gain_is_split_by_the_coefficients():
    generator = np.random.default_rng(0)
    session = np.repeat([1, 5], 10)
    depth, drop = np.tile(generator.normal(size=(2, 10)), 2) + np.outer([1, -2], session)
    visits = pd.DataFrame({"session": session, "planning_depth": depth, "feature_drop": drop})
    result = statistics.split_elo_gain(visits.assign(elo=3 * depth - 5 * drop + session))
    assert list(result.values()) == pytest.approx([56, 12, 40])


def test_link_does_not_use_responses_in_the_same_position():
    trials = pd.DataFrame({"black": np.arange(60) % 20, "white": 0})
    responses = np.where(trials.black == 3, 100.0, 1.0)
    predictions = behaviour.cross_validate_link(
        trials, np.ones((60, 1)), responses, lambda x, y: np.linalg.lstsq(x, y)[0]
    )
    np.testing.assert_allclose(predictions[trials.black == 3], 1)


def test_baselines_match_the_published_ones(data):
    choices = read_table(data / "generalization/2afc.csv", "gen")
    evaluations = read_table(data / "generalization/evaluation.csv", "gen")
    summaries = [
        statistics.summarize_choices(choices),
        statistics.summarize_evaluations(evaluations),
    ]
    estimates = pd.concat(summaries).estimate
    assert len(estimates) == 4
    for name, estimate in estimates.items():
        assert estimate == pytest.approx(statistics.PUBLISHED[name], abs=0.005)
