"""Board patterns and a participant's history, against direct enumeration."""

import itertools

import jax
import numpy as np
import pytest

import jaxplan
from jaxplan import InputError, Term, board, search
from jaxplan.board.history import HISTORY_CHANNELS
from jaxplan.search.features import BoardView, Earlier, Pattern, Pieces, make_mechanisms

DIRECTIONS = [step for step in itertools.product((-1, 0, 1), repeat=2) if any(step)]
DIAGONALS = [step for step in DIRECTIONS if all(step)]
# Each pattern, with the symbol at each offset from the move in each of its images.
IMAGES = {
    Pattern("x*o."): [{(-r, -c): "x", (r, c): "o", (2 * r, 2 * c): "."} for r, c in DIRECTIONS],
    Pattern("x*x", "diagonal"): [{(r, 1): "x", (-r, -1): "x"} for r in (-1, 1)],
    Pattern("*O#", "vertical"): [{(r, 0): "O", (2 * r, 0): "#"} for r in (-1, 1)],
    Pattern("o?/*X", "fixed"): [{(-1, 0): "o", (0, 1): "X"}],
    Pattern("x?/*x", "rotated"): [{(r, 0): "x", (0, c): "x"} for r, c in DIAGONALS],
    Pattern("*??/??o", "mirrored"): [{(r, 2 * c): "o"} for r, c in DIAGONALS],
}


def has_symbol(cells, previous, row, column, symbol):
    if not (0 <= row < 4 and 0 <= column < 9):
        return symbol == "#"
    square = 9 * row + column
    symbols = {
        ".xo"[cells[square]],
        *(s for s, m in zip("OX", previous, strict=True) if m == square),
    }
    return symbol in symbols


@pytest.mark.parametrize("pattern", IMAGES, ids=lambda pattern: pattern.diagram)
def test_pattern_counts_its_matching_images(pattern, moves):
    positions = moves[:60].observation
    expected = [
        [
            sum(
                all(
                    has_symbol(cells, previous, row + r, column + c, symbol)
                    for (r, c), symbol in image.items()
                )
                for image in IMAGES[pattern]
            )
            for row, column in np.ndindex(4, 9)
        ]
        for cells, previous in zip(positions.board, positions.previous, strict=True)
    ]
    assert np.any(expected)
    np.testing.assert_array_equal(pattern.compute(BoardView(positions)).T, expected)

    (mechanism,) = make_mechanisms({"pattern": Term(pattern * Pieces(3, 12))})
    piece_counts = np.count_nonzero(positions.board, axis=1, keepdims=True)
    is_active = (positions.board == 0) & (piece_counts >= 3) & (piece_counts <= 12)
    tables = jax.jit(jax.vmap(mechanism.table))(positions)
    np.testing.assert_array_equal(tables[..., 0], expected * is_active)


@pytest.fixture
def three_games(tmp_path):
    """One participant wins as Black from square 0, loses as White, and is Black again."""
    path = tmp_path / "games.csv"
    path.write_text("record,side\n0-9-1-10-2-11-3,B\n20-0-21-1-22-2-23,W\n5-9-6-10-7-11-8,B\n")
    return jaxplan.read_moves(path)


def test_history_describes_only_earlier_games(three_games):
    history = board.add_history(three_games).observation.history
    assert not history[:4].any()
    channels = dict(zip(HISTORY_CHANNELS, history[7].T, strict=True))
    squares = np.eye(36)
    np.testing.assert_array_equal(channels["played"], squares[0] / 2)
    np.testing.assert_array_equal(channels["played_last"], squares[0])
    np.testing.assert_array_equal(channels["won_last"], squares[0])
    assert not channels["lost_last"].any()
    np.testing.assert_array_equal(channels["seen"], squares[20] / 2)
    assert channels["habit"][0] > channels["habit"][3] > 0 > channels["habit"][30]


def test_planner_with_a_history_term_adds_the_history(three_games, start):
    terms = {"again": Term(Earlier("played_last"))}
    planner = search.planner().extend(make_mechanisms(terms))
    assert planner.spec["again"].shared
    table = jaxplan.log_probs(planner.surrogate, start | {"again": 8.0}, three_games)
    assert np.exp(table[0, 0]) < 0.05
    assert np.exp(table[7, 0]) > 0.5


@pytest.mark.parametrize(
    ("arguments", "message"),
    [(("xx",), "one '\\*'"), (("*y",), "some of"), (("*/x",), "one of fixed, mirrored, rotated")],
)
def test_invalid_pattern_raises(arguments, message):
    with pytest.raises(InputError, match=message):
        Pattern(*arguments)


def test_discovered_planner_stays_within_its_limits_and_needs_its_extension(three_games, key):
    planner = search.planner(extension="discovered")
    is_shared = [param.shared for param in planner.spec.values()]
    assert (is_shared.count(False), is_shared.count(True)) == (15, 40)
    assert all(term.weight == 0 for term in search.features.DISCOVERED.values())
    assert planner.prepare(three_games).observation.history.any()
    with pytest.raises(InputError, match="extension='discovered'"):
        jaxplan.simulate(search.planner(), planner.init(key), three_games, key=key)
