"""The board's geometry, rules and bitboards."""

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import jaxplan
from jaxplan import board
from tests.support import reference_search


def test_lines_match_brute_force():
    assert sorted(map(tuple, board.LINES)) == sorted(reference_search.LINES)
    assert len(reference_search.LINES) == 45


@given(st.integers(0, 2**32), st.booleans())
def test_rules_match_brute_force(seed, avoid_wins):
    squares = reference_search.sample_game(np.random.default_rng(seed), avoid_wins)
    cells = board.empty()
    for move_count, square in enumerate(squares):
        assert not jax.jit(board.is_over)(cells)
        np.testing.assert_array_equal(cells, reference_search.build_board(squares[:move_count]))
        cells = jax.jit(board.play)(cells, square)
    assert board.is_over(cells)
    assert board.is_lost(cells) == reference_search.has_four(set(squares[::-2]))
    assert board.pieces(cells) == len(squares)
    assert set(np.flatnonzero(~board.legal(cells))) == set(squares)


def test_vmap_equals_batch_axes(moves):
    cells = moves.observation.board
    next_boards = jax.vmap(board.play)(cells, moves.action)
    np.testing.assert_array_equal(next_boards, board.play(cells, moves.action))
    is_last_move = np.diff(moves.game, append=-1) != 0
    np.testing.assert_array_equal(jax.vmap(board.is_over)(next_boards), is_last_move)


def test_from_bitboards_reads_squares_beyond_32_bits():
    cells = board.from_bitboards(2**35 + 1, 2**33)
    assert board.to_text(cells).split("\n")[::3] == ["x . . . . . . . .", ". . . . . . o . x"]
    assert (cells[33], cells[35]) == (1, -1)
    assert np.flatnonzero(board.planes(cells)).tolist() == [33, 36, 71]


@pytest.mark.parametrize("bitboards", [(1, 1), (0, 1), (3, 0), (2**36, 0), (-1, 0)])
def test_from_bitboards_rejects_impossible_positions(bitboards):
    with pytest.raises(ValueError, match="Bitboards must"):
        board.from_bitboards(*bitboards)


def test_mirror_reflects_board_move_and_previous_moves():
    position = jaxplan.Position(reference_search.build_board([1]), np.array([1, -1], np.int8))
    for image, (expected_square, expected_move) in enumerate([(1, 9), (7, 17), (28, 18), (34, 26)]):
        reflected, move = board.mirror(position, 9, image)
        assert np.flatnonzero(reflected.board).tolist() == [expected_square]
        assert move == expected_move
        assert reflected.previous.tolist() == [expected_square, -1]


@pytest.mark.parametrize(
    ("cells", "move", "message"),
    [
        (reference_search.build_board([4]), [4], "not on an empty"),
        (reference_search.build_board([4]), [36], "not on an empty"),
        (-reference_search.build_board([4]), None, "piece counts"),
        (reference_search.build_board([0, 9, 1, 10, 2, 11, 3]), None, "finished"),
        (np.zeros(35), None, "36 squares"),
    ],
)
def test_make_moves_rejects_invalid_boards_and_moves(cells, move, message):
    with pytest.raises(ValueError, match=message):
        jaxplan.make_moves(cells, move)
