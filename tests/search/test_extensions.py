"""The planner's extensions, and user-defined mechanisms as extensions."""

import jax
import numpy as np
import pytest

import jaxplan
from jaxplan import InputError, Position, search
from tests.search.random_draws import extract_random_draws
from tests.support import reference_search

SHORT_DIAGONALS = [{9, 19, 29}, {2, 10, 18}, {6, 16, 26}, {17, 25, 33}]
EXTENSION_PARAMS = {
    "connected_two_attack": 0.6,
    "unconnected_two_attack": 1.5,
    "three_attack": 0.8,
    "defensive_bonus": 1.3,
    "overlap_scale": 0.5,
    "phantom": 2.0,
    "is_below_mover_piece": 0.7,
    "is_on_right_side": -0.9,
    "last_move_other": 1.5,
    "last_move_own": 0.0,
}


@search.mechanism(looks_ahead=True)
def is_below_mover_piece(position, square):
    return (square >= 9) & (position.board[square - 9] == 1)


def is_on_right_side(position, square):
    return square % 9 > 4


def make_named_function(name):
    def return_constant(position, square):
        return 1

    return_constant.__name__ = name
    return return_constant


@pytest.mark.slow
def test_every_type_of_extension_matches_the_reference_search(start):
    names = ["attack_weights", "defensive", "overlap", "phantom", "last_move"]
    planner = search.planner(extension=[*names, is_below_mover_piece, is_on_right_side])
    params = {**start, **EXTENSION_PARAMS, "lapse_rate": 0, "feature_drop": 0.4}
    assert planner.spec.keys() == params.keys()
    rng = np.random.default_rng(0)
    for seed in range(14):
        game = reference_search.sample_game(rng)
        game = game[: rng.integers(2, len(game))]

        def compute_bonus(leaf, square, last_move=game[-1]):
            phantom_count = sum(
                square in diagonal and diagonal <= leaf.mover | {square}
                for diagonal in SHORT_DIAGONALS
            )
            distance = np.hypot(square // 9 - last_move // 9, square % 9 - last_move % 9)
            root_bonus = 1.5 / distance - 0.9 * (square % 9 > 4)
            lookahead_bonus = 2 * phantom_count + 0.7 * (square - 9 in leaf.mover)
            return lookahead_bonus + (leaf.ply == 0) * root_bonus

        cells = reference_search.build_board(game)
        key = jax.random.key(seed)
        draws = extract_random_draws(planner, params, key, cells)
        expanded_nodes = reference_search.run_search(params, cells, draws, compute_bonus)
        position = Position(cells, previous=np.int8([game[-1], game[-2]]))
        result = search.inspect(planner, params, position, key=key)
        expected_values = reference_search.list_child_values(expanded_nodes)
        np.testing.assert_allclose(result.tree.value, expected_values, atol=3e-3)
        assert result.move == expanded_nodes[0].find_best_child().square


@pytest.mark.slow
def test_neutral_extensions_draw_the_moves_of_the_main_model(start, moves, key):
    planner = search.planner(extension="improved")
    expected = jaxplan.simulate(search.planner(), start, moves[:500], key=key)
    draws = jaxplan.simulate(planner, {**planner.init(key), **start}, moves[:500], key=key)
    # Only rounding differs.
    assert np.mean(draws == expected) > 0.99


@pytest.mark.slow
def test_extensions_do_not_bias_a_lapse(start, moves, key):
    planner = search.planner(extension="improved")
    overrides = {"lapse_rate": 1.0, "first_move_3": 50.0, "overlap_scale": 3.0}
    params = {**planner.init(key), **start, **overrides}
    draws = jaxplan.simulate(planner, params, moves[:1], key=key, samples=2000)
    assert np.bincount(draws.ravel(), minlength=36).max() < 90


def test_equivalent_extensions_return_the_same_planner():
    assert search.planner(extension=search.IMPROVED) is search.planner(extension="improved")
    assert search.planner(extension=is_on_right_side) is search.planner(
        extension=[is_on_right_side]
    )


@pytest.mark.parametrize(
    ("extension", "message"),
    [
        (make_named_function("center"), "reserves the name 'center'"),
        (make_named_function("my_drop"), "reserves the name"),
        (make_named_function("opening"), "has its own mechanism"),
        (lambda position, square: 1, "made with def"),
        ([make_named_function("twin"), make_named_function("twin")], "use the name 'twin'"),
        ("last_moves", "no extension 'last_moves'"),
    ],
)
def test_planner_rejects_an_invalid_extension(extension, message):
    with pytest.raises(InputError, match=message):
        search.planner(extension=extension)


def test_mechanism_decorator_raises_without_a_call():
    with pytest.raises(InputError, match="brackets"):
        search.mechanism(is_on_right_side)


def test_mechanism_raises_when_output_size_differs_from_parts():
    with pytest.raises(InputError, match="gives 1 numbers for a square, and has 2"):
        search.mechanism("a", "b")(is_on_right_side).table(Position(np.zeros(36, np.int8)))
