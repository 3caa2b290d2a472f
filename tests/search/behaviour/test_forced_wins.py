import functools

import numpy as np
import pytest

from jaxplan import InputError, board, search
from jaxplan.search.behaviour import solver
from tests.analysis.center_model import CENTER_MODEL

LINES = [frozenset(line) for line in board.LINES.tolist()]


@functools.cache
def list_winning_moves(attacker, defender, length):
    """Plain minimax, in which either side may play any empty square."""
    empty = set(range(36)) - attacker - defender
    immediate_wins = {move for move in empty if any(line <= attacker | {move} for line in LINES)}
    if immediate_wins or length == 1:
        return immediate_wins
    return {
        move
        for move in empty
        if len(empty) > 2
        and all(
            not any(line <= defender | {reply} for line in LINES)
            and list_winning_moves(attacker | {move}, defender | {reply}, length - 1)
            for reply in empty - {move}
        )
    }


def solve_by_minimax(cells, length):
    attacker, defender = (frozenset(np.flatnonzero(cells == side).tolist()) for side in (1, -1))
    return sorted(list_winning_moves(attacker, defender, int(length)))


@pytest.fixture(scope="module")
def wins(key):
    return search.generate_forced_wins(key=key, max_length=3, count=20)


def test_solver_agrees_with_minimax():
    generator = np.random.default_rng(0)
    boards = generator.permuted(np.tile([1, -1] * 13 + [0] * 10, (3000, 1)), axis=1)
    boards = boards[(np.abs(boards[:, board.LINES].sum(axis=2)) < 3).all(axis=1)][:40]
    sides = solver.Sides.from_boards(boards)
    move_counts = []
    for length in (1, 2, 3, 4):
        is_winning = solver.unpack_squares(solver.find_winning_moves(sides, length))
        expected = [solve_by_minimax(cells, length) for cells in boards]
        assert [np.flatnonzero(row).tolist() for row in is_winning] == expected
        move_counts.append(is_winning.sum())
    assert (np.diff(move_counts) > 0).all()
    # Some of these wins start with a move that is no threat.
    assert np.bitwise_count(solver.find_winning_moves(sides, 4, True)).sum() < move_counts[-1]


def test_generated_wins_have_their_stated_length(wins):
    lengths = wins.moves.column("length")
    assert np.bincount(lengths).tolist() == [0, 20, 20, 20]
    for index in range(0, 60, 10):
        cells = wins.moves.observation.board[index]
        correct_moves = np.flatnonzero(wins.is_correct[index]).tolist()
        assert solve_by_minimax(cells, lengths[index]) == correct_moves
        assert lengths[index] == 1 or not solve_by_minimax(cells, lengths[index] - 1)


def test_random_moves_score_the_chance_level(wins, start, key):
    empty_counts = np.sum(wins.moves.observation.board == 0, axis=1)
    expected = np.sum(wins.is_correct.sum(axis=1) / empty_counts) / 20
    exact = search.measure_win_length(CENTER_MODEL, {"center_weight": 0.0}, wins, key=key)
    assert exact == pytest.approx(expected, rel=1e-5)
    lapsing = start | {"lapse_rate": 1.0}
    simulated = search.measure_win_length(search.planner(), lapsing, wins, key=key, samples=200)
    assert simulated == pytest.approx(expected, abs=0.02)


@pytest.mark.slow
def test_exhaustive_search_finds_the_wins_within_its_depth(wins, key):
    planner = search.planner(algorithm="fixed_depth")
    params = planner.init(key) | {"lapse_rate": 0.0, "feature_drop": 0.0, "pruning_threshold": 1e6}
    params["depth"] = np.array([1.0, 3.0, 5.0])
    lengths = search.measure_win_length(planner, params, wins, key=key, samples=2)
    assert 1 < lengths[0] < lengths[1] < lengths[2]
    assert lengths[1] > 2
    assert lengths[2] == pytest.approx(3)


def test_each_parameter_set_gets_its_own_value(wins, key):
    weights = np.array([0.0, 3.0])
    batched = search.measure_win_length(CENTER_MODEL, {"center_weight": weights}, wins, key=key)
    single = search.measure_win_length(CENTER_MODEL, {"center_weight": 3.0}, wins, key=key)
    assert batched[1] == pytest.approx(single)
    assert batched[0] != pytest.approx(single)


def test_length_beyond_the_limit_is_rejected(key):
    with pytest.raises(InputError, match="the limit is 5"):
        search.generate_forced_wins(key=key, max_length=6)
