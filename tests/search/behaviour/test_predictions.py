import numpy as np
import pytest
from scipy import stats

import jaxplan
from jaxplan import InputError, search


@pytest.fixture(scope="module")
def positions(moves):
    return moves[:40]


@pytest.fixture(scope="module")
def options(positions):
    """The first and the last empty square."""
    return np.array([np.flatnonzero(cells == 0)[[0, -1]] for cells in positions.observation.board])


@pytest.fixture(scope="module")
def greedy(start):
    return start | {"stopping_probability": 1.0, "lapse_rate": 0.0, "feature_drop": 0.0}


def test_choice_without_lookahead_is_a_probit_of_the_gains(positions, options, greedy, key):
    params = greedy | {"lapse_rate": 0.3, "pruning_threshold": 0.1}
    actual = search.predict_choices(
        search.planner(), params, positions, options, key=key, samples=2000
    )
    gains = np.array([search.move_gains(params, cells) for cells in positions.observation.board])
    first, second = np.take_along_axis(gains, options, axis=1).T
    expected = 0.15 + 0.7 * stats.norm.cdf((first - second) / np.sqrt(2))
    np.testing.assert_allclose(actual, expected, atol=0.045)


def test_option_of_lower_gain_is_not_pruned(greedy, key):
    cells = np.zeros(36, int)
    cells[[0, 1, 30]] = 1
    cells[[9, 10, 11]] = -1
    # Making a three has by far the higher gain, and only lookahead shows that it loses.
    params = greedy | {"passive_scale": 4.0, "four": 30.0, "pruning_threshold": 0.1}
    params |= {"stopping_probability": np.array([1, 0.001])}
    positions = jaxplan.make_moves([cells, cells])
    blocks = search.predict_choices(search.planner(), params, positions, [[12, 2]] * 2, key=key)
    assert blocks[0] < 0.05
    assert blocks[1] > 0.95


def test_occupied_option_is_rejected(positions, options, start, key):
    options = np.vstack([options[:1], [[positions.action[0], 35]], options[2:]])
    with pytest.raises(InputError, match="on trial 1"):
        search.predict_choices(search.planner(), start, positions, options, key=key)


@pytest.mark.slow
def test_rating_without_lookahead_is_that_of_the_best_child(positions, greedy, key):
    params = greedy | {"noise_scale": 0.0, "lapse_rate": (np.arange(40) == 0) * 1.0}
    actual = search.predict_evaluations(search.planner(), params, positions, key=key, samples=2)
    expected = []
    for cells in positions.observation.board:
        value = search.board_value(greedy, cells) + np.nanmax(search.move_gains(greedy, cells))
        can_win = ((cells[jaxplan.board.LINES]).sum(axis=1) == 3).any()
        expected.append(7 if can_win else np.round(4 + 3 * np.tanh(value / 20)))
    np.testing.assert_array_equal(actual, [4, *expected[1:]])
    assert len(set(expected)) > 2


@pytest.fixture(scope="module")
def timed_moves(moves, start, key):
    """Moves by two participants whose times follow searches with `stability_threshold` 5."""
    moves = moves[:600]
    params = start | {"stability_threshold": 5.0}
    summary = search.summarize(search.planner(), params, moves, key=key, samples=50)
    participant = moves.game % 2
    log_effort = np.log(summary.expansions.mean(axis=1) + 0.5)
    noise = np.random.default_rng(0).normal(0, 0.1, len(moves))
    times = 1000 * np.exp(0.3 + np.where(participant, 0.5, 1) * log_effort + noise)
    times[:3] = np.nan, 0, -1
    return jaxplan.make_trials(
        moves.observation,
        moves.action,
        participant=np.array(["a", "b"])[participant],
        block=moves.game,
        columns={"response_time": times},
    )


@pytest.mark.slow
def test_threshold_and_coefficients_are_recovered(timed_moves, start, key):
    times = search.fit_response_times(
        search.planner(), start, timed_moves, time_unit="ms", key=key, thresholds=(1, 5, 25)
    )
    assert times.stability_threshold == 5
    assert times.coefficients.participant.tolist() == ["a", "b"]
    np.testing.assert_allclose(times.coefficients.slope, [1, 0.5], atol=0.06)
    np.testing.assert_allclose(times.coefficients.intercept, 0.3, atol=0.12)
    assert times.table.seconds.isna().sum() == 3
    for seconds in (
        times.table.predicted_seconds,
        times.predict_seconds(start, timed_moves, key=key),
    ):
        assert np.log(seconds / times.table.seconds).abs().mean() < 0.15


@pytest.mark.slow
def test_prediction_does_not_depend_on_the_time_that_it_predicts(timed_moves, start, key):
    def predict_first_game(factor):
        times = timed_moves.column("response_time") * np.where(timed_moves.game == 0, factor, 1)
        moves = timed_moves.replace(columns={"response_time": times})
        table = search.fit_response_times(
            search.planner(), start, moves, time_unit="ms", key=key, thresholds=(1, 5), samples=2
        ).table
        return table.predicted_seconds[timed_moves.game == 0]

    np.testing.assert_array_equal(predict_first_game(1), predict_first_game(100))


@pytest.mark.parametrize(
    ("algorithm", "move_count", "arguments", "message"),
    [
        ("best_first", 600, {"time_unit": "minutes"}, "time_unit must be"),
        ("best_first", 600, {"thresholds": [0]}, "thresholds must be"),
        ("best_first", 4, {}, "Participant 0 has 0 moves"),
        ("fixed_depth", 600, {}, "no stability_threshold"),
    ],
)
def test_invalid_time_fit_is_rejected(moves, start, key, algorithm, move_count, arguments, message):
    timed_moves = moves.replace(columns={"response_time": np.ones(len(moves))})
    planner = search.planner(algorithm=algorithm)
    arguments = {"time_unit": "ms", "key": key} | arguments
    with pytest.raises(InputError, match=message):
        search.fit_response_times(planner, start, timed_moves[:move_count], **arguments)
