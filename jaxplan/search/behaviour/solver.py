"""An exact solver for short forced wins, on arrays of bitboards.

The length of a win is the number of moves that the attacker makes, including the one that completes
the line. The solver runs on the host, because the number of positions at each ply depends on the
data.
"""

from typing import Any, NamedTuple, Self

import numpy as np
from jaxtyping import Bool, Int

from jaxplan.board.geometry import LINE_LENGTH, LINES, SQUARES

Bitboards = Int[np.ndarray, " positions"]

_SQUARE_BITS = 1 << np.arange(SQUARES, dtype=np.int64)
_ALL_SQUARES = _SQUARE_BITS.sum()
_LINE_STRIDES = LINES[:, 1] - LINES[:, 0]
# For the stride of each direction, the bitboard of the first squares of its lines.
_LINE_STARTS = {
    int(stride): _SQUARE_BITS[LINES[stride == _LINE_STRIDES, 0]].sum()
    for stride in np.unique(_LINE_STRIDES)
}
# The number of positions that are expanded at once, which bounds the memory of each ply.
_CHUNK_SIZE = 4096


class Sides(NamedTuple):
    """The pieces of the player who tries to force a win, and those of the opponent."""

    attacker: Bitboards
    defender: Bitboards

    @classmethod
    def from_boards(cls, boards: Int[np.ndarray, "positions 36"]) -> Self:
        """Returns the bitboards of `boards`, with the player to move as the attacker."""
        return cls((boards == 1) @ _SQUARE_BITS, (boards == -1) @ _SQUARE_BITS)

    @property
    def empty(self) -> Bitboards:
        """The squares that neither player occupies."""
        return _ALL_SQUARES & ~(self.attacker | self.defender)

    def select(self, rows: np.ndarray | slice) -> Sides:
        """Returns the positions `rows`."""
        return Sides(self.attacker[rows], self.defender[rows])


def unpack_squares(bitboards: Bitboards) -> Bool[np.ndarray, "positions 36"]:
    """Returns whether each square is in each of `bitboards`."""
    return bitboards[:, None] & _SQUARE_BITS != 0


def _list_moves(moves: Bitboards) -> tuple[Int[np.ndarray, " moves"], Int[np.ndarray, " moves"]]:
    """Returns the row and the single bit of every square in `moves`."""
    rows, squares = np.nonzero(unpack_squares(moves))
    return rows, _SQUARE_BITS[squares]


def _find_line_squares(pieces: Bitboards, empty: Bitboards, min_piece_count: int) -> Bitboards:
    """Returns the empty squares of the unblocked lines that have 2, or 3, or more of `pieces`."""
    available = pieces | empty
    squares = np.zeros_like(pieces)
    for stride, starts in _LINE_STARTS.items():
        shifts = range(0, LINE_LENGTH * stride, stride)
        # Each shift aligns one square of every line with the bit of the line's first square.
        a, b, c, d = (pieces >> shift for shift in shifts)
        lines: Any
        if min_piece_count == 3:
            lines = (a & b & (c | d)) | (c & d & (a | b))
        else:
            lines = (a & b) | (c & d) | ((a | b) & (c | d))
        lines &= starts
        for shift in shifts:
            lines &= available >> shift
        for shift in shifts:
            squares |= lines << shift
    return squares & empty


def find_completing_squares(pieces: Bitboards, empty: Bitboards) -> Bitboards:
    """Returns the empty squares on which a move would complete a line of `pieces`."""
    return _find_line_squares(pieces, empty, 3)


def find_threatening_squares(pieces: Bitboards, empty: Bitboards) -> Bitboards:
    """Returns the empty squares on which a move would threaten to complete a line of `pieces`."""
    return _find_line_squares(pieces, empty, 2)


def find_winning_moves(sides: Sides, length: int, threats_only: bool = False) -> Bitboards:
    """Returns the attacker's moves that force a win of at most `length` moves.

    Where a move wins at once, only such moves are returned.

    Args:
        sides: Unfinished positions with the attacker to move.
        length: The maximum length of the win.
        threats_only: Whether every move of the attacker must threaten to complete a line. This is
            much faster, and finds a subset of the wins.
    """
    position_count = len(sides.attacker)
    if position_count > _CHUNK_SIZE:
        starts = range(0, position_count, _CHUNK_SIZE)
        chunks = (sides.select(slice(start, start + _CHUNK_SIZE)) for start in starts)
        return np.concatenate([find_winning_moves(chunk, length, threats_only) for chunk in chunks])
    empty = sides.empty
    winning_moves = find_completing_squares(sides.attacker, empty)
    if length == 1 or not position_count:
        return winning_moves

    # The attacker must block a threat of the defender, and cannot block two.
    threats = find_completing_squares(sides.defender, empty)
    candidates = np.where(threats != 0, threats, empty)
    candidates[(winning_moves != 0) | (np.bitwise_count(threats) > 1)] = 0
    if threats_only or length == 2:
        candidates &= find_threatening_squares(sides.attacker, empty)
    rows, moves = _list_moves(candidates)
    children = Sides(sides.attacker[rows] | moves, sides.defender[rows])
    is_winning = _is_defence_lost(children, length - 1, threats_only)
    np.bitwise_or.at(winning_moves, rows[is_winning], moves[is_winning])
    return winning_moves


def can_force_win(
    sides: Sides, length: int, threats_only: bool = False
) -> Bool[np.ndarray, " rows"]:
    """Returns whether `find_winning_moves` would find any move, but stops at an easy proof."""
    can_win = find_winning_moves(sides, length, threats_only=True) != 0
    if not threats_only and length > 2:
        can_win[~can_win] = find_winning_moves(sides.select(~can_win), length) != 0
    return can_win


def _is_defence_lost(sides: Sides, length: int, threats_only: bool) -> Bool[np.ndarray, " rows"]:
    """Returns whether the defender, who is to move and has no win, loses within `length` moves."""
    empty = sides.empty
    threats = find_completing_squares(sides.attacker, empty)
    has_double_threat = np.bitwise_count(threats) > 1
    if length == 1:
        return has_double_threat
    untried_replies = np.where(threats != 0, threats, empty)
    is_lost = untried_replies != 0
    untried_replies[has_double_threat] = 0

    # One reply that holds is enough, so the likeliest ones are tried first.
    blocks = find_threatening_squares(sides.attacker, empty) & untried_replies
    blocks = np.where(blocks != 0, blocks, untried_replies)
    # In two's complement, `x & -x` is the lowest set bit of `x`.
    for replies in (blocks & -blocks, blocks, empty):
        rows, moves = _list_moves(np.where(is_lost, replies & untried_replies, 0))
        children = Sides(sides.attacker[rows], sides.defender[rows] | moves)
        is_lost[rows[~can_force_win(children, length, threats_only)]] = False
        untried_replies &= ~replies
    return is_lost
