"""The built-in mechanisms.

A function's name is the public name of its mechanism, and its docstring is shown in reports.
"""

from collections.abc import Mapping

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike
from jaxtyping import Bool, Float, Int

from jaxplan.board import COLUMNS, DIRECTION_OF_LINE, SQUARES, UNKNOWN, Position, pieces
from jaxplan.board.geometry import (
    CENTRALITY,
    CORNERS,
    INCIDENCE,
    LINES_THROUGH_SQUARE,
    SHORT_DIAGONALS,
    SQUARE_DISTANCES,
    TRIPLES,
)
from jaxplan.search.heuristic.counts import classify_lines, count_move_effects
from jaxplan.search.mechanisms import Mechanism, mechanism

_MOVER = 1
_OPPONENT = -1

# Columns of `count_move_effects`: the mover's features that a move creates, and the opponent's
# features that it blocks.
_CREATED_COLUMNS = slice(0, 4)
_BLOCKED_COLUMNS = slice(12, 15)
# Columns of `classify_lines`. Each player has four: a single piece, a connected two, an
# unconnected two and a three. The last column is an empty line.
_MOVER_COLUMNS = slice(0, 4)
_OPPONENT_COLUMNS = slice(4, 8)
_SINGLE_AND_EMPTY_COLUMNS = np.array([0, 4, 8])


def _get_line_mask(square: Int[Array, " *batch"]) -> Float[Array, "45 ..."]:
    """Returns 1 for each line that contains `square`, and 0 for the other lines."""
    return jnp.asarray(INCIDENCE)[:, square]


def _count_created_and_blocked(position: Position, square: Int[Array, ""]) -> Float[Array, "2 7"]:
    """Counts the features that a move creates (row 0) and blocks (row 1) in each of its lines."""
    line_effects = count_move_effects(position.board)[:, square]
    created_counts = line_effects[:, _CREATED_COLUMNS].sum(axis=1)
    blocked_counts = line_effects[:, _BLOCKED_COLUMNS].sum(axis=1)
    return jnp.stack([created_counts, blocked_counts])


def _find_completed_triples(
    triples: Int[np.ndarray, "triples 3"], has_piece: Bool[ArrayLike, " 36"], square: Int[Array, ""]
) -> Float[Array, " triples"]:
    """Returns 1 for each of `triples` that contains `square` and two squares of `has_piece`."""
    membership = jnp.asarray((triples[:, :, None] == np.arange(SQUARES)).any(axis=1), jnp.float32)
    piece_counts = (membership * has_piece).sum(axis=1)
    return membership[:, square] * (piece_counts == 2)


@mechanism("left", "corner")
def opening(position: Position, square: Int[Array, ""]) -> Float[Array, " 2"]:
    """On each player's first move, a bias toward the left side and toward the corners."""
    is_first_move = pieces(position.board) < 2
    left_offset = 1 - square % COLUMNS / 4
    is_corner = jnp.any(square == CORNERS)
    return is_first_move * jnp.array([left_offset, is_corner])


@mechanism("top_left", "top_right", "bottom_left", "bottom_right", spread=2.0)
def corners(position: Position, square: Int[Array, ""]) -> Bool[Array, " 4"]:
    """On the empty board, a bonus for each corner."""
    return (pieces(position.board) == 0) & (square == CORNERS)


@mechanism(*range(SQUARES))
def first_move(position: Position, square: Int[Array, ""]) -> Bool[Array, " 36"]:
    """On the empty board, a bonus for each square."""
    return (pieces(position.board) == 0) & (square == np.arange(SQUARES))


@mechanism(*range(SQUARES), spread=0.3)
def squares(position: Position, square: Int[Array, ""]) -> Bool[Array, " 36"]:
    """A constant bonus for each square, which breaks ties between equally good moves."""
    return square == np.arange(SQUARES)


@mechanism("outer_columns", "outer_rows", "right", "bottom", spread=0.5)
def sides(position: Position, square: Int[Array, ""]) -> tuple[Array, ...]:
    """A bias toward the outer columns, the outer rows, the right side and the bottom."""
    # Both offsets range from -1 to 1.
    column_offset = square % COLUMNS / 4 - 1
    row_offset = square // COLUMNS / 1.5 - 1
    return jnp.abs(column_offset), jnp.abs(row_offset) > 0.5, column_offset, row_offset


@mechanism("other", "own")
def last_move(position: Position, square: Int[Array, ""]) -> Float[Array, " 2"]:
    """The inverse distance to the opponent's last move, and to the player's last move."""
    distances = jnp.asarray(SQUARE_DISTANCES)[position.previous, square]
    return jnp.asarray(position.previous != UNKNOWN) / jnp.maximum(distances, 1)


@mechanism("answer", "extend")
def last_lines(position: Position, square: Int[Array, ""]) -> Bool[Array, " 2"]:
    """Blocking a line through the opponent's last move, or extending one through the player's."""
    line_classes = classify_lines(position.board)
    previous_moves = jnp.asarray(position.previous)
    # Whether each line has pieces of only the opponent, and of only the mover.
    is_open = jnp.stack(
        [line_classes[:, columns].sum(axis=1) for columns in (_OPPONENT_COLUMNS, _MOVER_COLUMNS)],
        axis=1,
    )
    shared_line_counts = _get_line_mask(square) @ (is_open * _get_line_mask(previous_moves))
    return (previous_moves != UNKNOWN) & (shared_line_counts > 0)


@mechanism(
    "make_connected_two",
    "make_unconnected_two",
    "make_three",
    "make_four",
    "block_connected_two",
    "block_unconnected_two",
    "block_three",
    spread=0.5,
)
def attack_and_defence(position: Position, square: Int[Array, ""]) -> Float[Array, " 7"]:
    """The number of features of each class that a move creates, and the number that it blocks."""
    effect_counts = count_move_effects(position.board).sum(axis=0)[square]
    return jnp.concatenate([effect_counts[_CREATED_COLUMNS], effect_counts[_BLOCKED_COLUMNS]])


@mechanism("make", "block")
def double_threats(position: Position, square: Int[Array, ""]) -> tuple[Array, ...]:
    """Creating two winning threats at once, or occupying a square where the opponent could."""
    line_classes = classify_lines(position.board)
    is_empty_after_move = (position.board == 0) & (square != np.arange(SQUARES))

    def is_double_threat(player_columns: slice) -> Bool[Array, ""]:
        has_two = line_classes[:, player_columns][:, 1:3].sum(axis=1)
        becomes_three = _get_line_mask(square) * has_two
        is_winning_square = (becomes_three @ INCIDENCE > 0) & is_empty_after_move
        return jnp.sum(is_winning_square) > 1

    return is_double_threat(_MOVER_COLUMNS), is_double_threat(_OPPONENT_COLUMNS)


@mechanism("make_any", "block_any", "both", spread=0.5)
def interactions(position: Position, square: Int[Array, ""]) -> tuple[Array, ...]:
    """Non-additive effects: whether a move creates any feature, blocks any, or does both."""
    creates_any, blocks_any = _count_created_and_blocked(position, square).sum(axis=1) > 0
    return creates_any, blocks_any, creates_any & blocks_any


@mechanism("make", "block")
def dead_threes(position: Position, square: Int[Array, ""]) -> tuple[Array, ...]:
    """Creating or blocking three in a row that cannot be extended to four."""
    line_contains_triple = np.float32(INCIDENCE[:, TRIPLES].all(axis=-1))

    def count_dead_threes(player: int) -> Float[Array, ""]:
        is_line_open = INCIDENCE @ jnp.float32(position.board == -player) == 0
        is_dead = is_line_open @ line_contains_triple == 0
        return _find_completed_triples(TRIPLES, position.board == player, square) @ is_dead

    return count_dead_threes(_MOVER), count_dead_threes(_OPPONENT)


@mechanism(looks_ahead=True)
def phantom(position: Position, square: Int[Array, ""]) -> Float[Array, ""]:
    """Creating three in a row on a diagonal that is too short for four."""
    return _find_completed_triples(SHORT_DIAGONALS, position.board == _MOVER, square).sum()


@mechanism("own_side", "own_corner", "other_side", "other_corner", spread=0.3)
def neighbours(position: Position, square: Int[Array, ""]) -> Float[Array, "2 2"]:
    """The number of each player's pieces that are orthogonally or diagonally adjacent to a move."""
    distances = jnp.asarray(SQUARE_DISTANCES)[square]
    is_adjacent = jnp.stack([distances == 1, (distances > 1) & (distances < 2)], axis=1)
    has_piece = jnp.stack([position.board == _MOVER, position.board == _OPPONENT])
    return jnp.float32(has_piece) @ jnp.float32(is_adjacent)


@mechanism("make_vertical", "make_diagonal", "block_vertical", "block_diagonal", spread=0.5)
def orientation(position: Position, square: Int[Array, ""]) -> Float[Array, "2 2"]:
    """The number of features that a move creates and blocks in vertical and in diagonal lines."""
    directions = DIRECTION_OF_LINE[LINES_THROUGH_SQUARE]
    has_orientation = np.stack([directions == "vertical", np.char.endswith(directions, "diagonal")])
    line_orientations = jnp.float32(has_orientation)[..., square].T
    return _count_created_and_blocked(position, square) @ line_orientations


@mechanism("own_single", "other_single", "empty", spread=0.3)
def open_lines(position: Position, square: Int[Array, ""]) -> Float[Array, " 3"]:
    """The number of lines through a move that contain one piece of either player, or no piece."""
    return _get_line_mask(square) @ classify_lines(position.board)[:, _SINGLE_AND_EMPTY_COLUMNS]


@mechanism()
def early_center(position: Position, square: Int[Array, ""]) -> Float[Array, ""]:
    """A bias toward the centre that decays exponentially with the number of pieces."""
    return jnp.asarray(CENTRALITY)[square] * jnp.exp(-pieces(position.board) / 6)


MECHANISMS: Mapping[str, Mechanism] = {
    built_in.name: built_in
    for built_in in (
        opening,
        corners,
        first_move,
        squares,
        sides,
        early_center,
        last_move,
        last_lines,
        neighbours,
        attack_and_defence,
        orientation,
        open_lines,
        interactions,
        double_threats,
        dead_threes,
        phantom,
    )
}
