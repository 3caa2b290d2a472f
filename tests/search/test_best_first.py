"""Best-first search, compared with a plain Python search and with exact results."""

import jax
import numpy as np
import pytest
from scipy import stats

import jaxplan
from jaxplan import board, search
from tests.search.random_draws import extract_random_draws
from tests.support import reference_search

PLANNER = search.planner()
FIXED_PLANNER = search.planner("fixed")


def assert_same_tree(tree, expanded_nodes):
    expected_rows = [
        [
            parent_index,
            child.square,
            child.ply,
            -child.upper,
            -child.lower,
            expanded_nodes.index(child) if child.children else -1,
        ]
        for parent_index, node in enumerate(expanded_nodes)
        for child in node.children
    ]
    columns = ["parent", "square", "ply", "lower", "upper", "expansion"]
    assert tree[columns].values.tolist() == expected_rows
    expected_values = reference_search.list_child_values(expanded_nodes)
    np.testing.assert_allclose(tree.value, expected_values, atol=3e-3)


def assert_follows_best_children(principal_line, root):
    node = root
    for square in principal_line:
        best_child = node.find_best_child()
        node = next(child for child in node.children if child.square == square)
        # Immediate wins are equally good, and the table does not hold their gains.
        assert node is best_child or (node.lower == best_child.lower and not node.children)
    assert not node.children


@pytest.mark.parametrize("name", ["typical", "geometric", "inattentive", "defensive", "huge four"])
def test_trees_equal_those_of_the_reference_search(parameter_sets, name):
    planner, params = parameter_sets.get(name, parameter_sets["typical"])
    params = {**params, "lapse_rate": 0, **({"four": 27846.0} if name == "huge four" else {})}
    rng = np.random.default_rng(1)
    for seed in range(30):
        game = reference_search.sample_game(rng, avoid_wins=seed % 2)
        is_endgame = seed % 4 >= 2
        if is_endgame:
            move_count = max(len(game) - rng.integers(1, 7), 0)
        else:
            move_count = rng.integers(len(game))
        cells = reference_search.build_board(game[:move_count])
        key = jax.random.key(seed)
        draws = extract_random_draws(planner, params, key, cells)
        expanded_nodes = reference_search.run_search(params, cells, draws)
        root = expanded_nodes[0]

        result = search.inspect(planner, params, cells, key=key)

        assert result.move == root.find_best_child().square
        assert result.expansions == len(expanded_nodes)
        assert result.solved == root.is_solved
        assert_same_tree(result.tree, expanded_nodes)
        assert_follows_best_children(result.principal_line, root)


def test_unlimited_search_finds_the_game_theoretic_outcome(start, key):
    def solve_by_negamax(mover, opponent, ply):
        if reference_search.has_four(opponent):
            return ply - reference_search.WIN_OUTCOME
        empty_squares = set(range(36)) - mover - opponent
        return max(
            (-solve_by_negamax(opponent, mover | {square}, ply + 1) for square in empty_squares),
            default=0,
        )

    params = {**start, "pruning_threshold": np.inf, "stopping_probability": 1e-4, "lapse_rate": 0}
    rng = np.random.default_rng(0)
    outcome_signs = set()
    for _ in range(25):
        game = reference_search.sample_game(rng, avoid_wins=True)
        if len(game) > 30:
            cells = reference_search.build_board(game[:30])
            result = search.inspect(FIXED_PLANNER, params, cells, key=key)
            expected = solve_by_negamax(*reference_search.split_pieces(cells), ply=0)
            assert result.solved
            played = result.tree.query("parent == 0 and square == @result.move")
            assert played.lower.item() == expected
            outcome_signs.add(np.sign(expected))
    assert len(outcome_signs) > 1


def count_opening_expansions(planner, start, stopping_probability, key, sample_count=1):
    """Returns the numbers of expansions in searches of the empty board, which none can solve."""
    params = {**start, "lapse_rate": 0, "pruning_threshold": 10}
    params["stopping_probability"] = stopping_probability
    opening = jaxplan.make_moves(board.empty())
    return search.summarize(planner, params, opening, key=key, samples=sample_count).expansions[0]


def test_geometric_budget_has_a_geometric_distribution(start, key):
    counts = count_opening_expansions(PLANNER, start, 0.2, key, sample_count=20_000)
    probabilities = np.append(stats.geom.pmf(range(1, 20), 0.2), stats.geom.sf(19, 0.2))
    histogram = np.bincount(np.minimum(counts, 20))[1:]
    assert stats.chisquare(histogram, probabilities * counts.size).pvalue > 1e-3


def test_geometric_budget_is_one_when_stopping_is_certain(start, key):
    assert (count_opening_expansions(PLANNER, start, 1, key, sample_count=50) == 1).all()


@pytest.mark.parametrize(
    ("stopping_probability", "expected"),
    [(1, 2), (0.3, 4), (0.02, 51), (0.005, 201), (0.001, 1001)],
)
def test_fixed_budget_is_the_reciprocal_plus_one(start, key, stopping_probability, expected):
    counts = count_opening_expansions(FIXED_PLANNER, start, stopping_probability, key)
    assert counts.item() == expected


def test_lapse_is_uniform_even_when_a_win_is_available(start, key):
    cells = reference_search.build_board([0, 9, 1, 10, 2, 11])
    params = {**start, "lapse_rate": 1}
    draws = jaxplan.simulate(PLANNER, params, jaxplan.make_moves(cells), key=key, samples=60_000)
    counts = np.bincount(draws[0], minlength=36)
    assert not counts[cells != 0].any()
    assert stats.chisquare(counts[cells == 0]).pvalue > 1e-3


def test_lapse_has_an_empty_tree(start, key):
    cells = reference_search.build_board([0, 9, 1, 10, 2, 11])
    result = search.inspect(PLANNER, {**start, "lapse_rate": 1}, cells, key=key)
    assert (result.lapsed, result.expansions, result.depth, len(result.tree)) == (True, 0, 0, 0)
