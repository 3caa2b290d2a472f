"""The rules of the game on arrays of bitboards: validating moves, and grouping them into games.

A bitboard is an int64 in which bit `square` is set if a piece occupies that square.
"""

# `NamedTuple` would otherwise evaluate its annotations, and import jaxtyping for `jaxplan check`.
from __future__ import annotations

from typing import NamedTuple, Self

import numpy as np
import pandas as pd
lazy from jaxtyping import Bool, Int, Integer
lazy from scipy.sparse import coo_array
lazy from scipy.sparse.csgraph import connected_components

from jaxplan.board.geometry import LINES, SQUARES, UNKNOWN

_BITBOARD_WIDTH = 64
# With at least this many pieces, two different games almost never end in the same position.
_MIN_UNIQUE_PIECE_COUNT = 6
# Up to this many label changes may be coincidences, as when one game resembles the next.
_MAX_INCIDENTAL_CHANGES = 5


def _encode_squares(squares: Integer[np.ndarray, "*batch"]) -> Int[np.ndarray, "*batch"]:
    """Returns the bitboard `2**square` for each of `squares`, or 0 if it is off the board."""
    is_on_board = (squares >= 0) & (squares < SQUARES)
    # The modulo keeps the shift valid for squares that are off the board, where 0 is shifted.
    return is_on_board.astype(np.int64) << (squares.astype(np.int64) % _BITBOARD_WIDTH)


class BitboardMoves(NamedTuple):
    """Moves in the lab's representation.

    Attributes:
        black: The bitboard of Black's pieces before each move.
        white: The bitboard of White's pieces before each move.
        move: The bitboard of the square that was played.
        is_white: Whether White made the move.
    """

    black: Int[np.ndarray, " moves"]
    white: Int[np.ndarray, " moves"]
    move: Int[np.ndarray, " moves"]
    is_white: Bool[np.ndarray, " moves"]

    @classmethod
    def from_squares(
        cls,
        black: Int[np.ndarray, " moves"],
        white: Int[np.ndarray, " moves"],
        square: Integer[np.ndarray, " moves"],
    ) -> Self:
        """Builds moves from square indices, inferring the player from the piece counts."""
        is_white = np.bitwise_count(black) > np.bitwise_count(white)
        return cls(black, white, _encode_squares(square), is_white)

    def select_rows(self, mask: Bool[np.ndarray, " moves"]) -> BitboardMoves:
        """Returns the moves for which `mask` is true."""
        return BitboardMoves(*(column[mask] for column in self))

    def count_pieces(self) -> Int[np.ndarray, " moves"]:
        """Returns the number of pieces on each board, which is also the ply of the move."""
        return np.bitwise_count(self.black | self.white).astype(int)

    def apply_moves(self) -> tuple[Int[np.ndarray, " moves"], Int[np.ndarray, " moves"]]:
        """Returns Black's and White's bitboards after each move."""
        # Multiplying by a boolean zeroes the move for the player who did not make it.
        return self.black | (self.move * ~self.is_white), self.white | (self.move * self.is_white)

    def get_player_boards(self) -> Int[np.ndarray, "2 moves"]:
        """Returns the bitboards of the player to move, and of the opponent."""
        return np.where(self.is_white, (self.white, self.black), (self.black, self.white))


class _RowPairs(NamedTuple):
    """Pairs of row indices, in which each `later` row continues the game of its `earlier` row."""

    earlier: Int[np.ndarray, " pairs"]
    later: Int[np.ndarray, " pairs"]


def find_square(bitboard: Int[np.ndarray, " moves"]) -> Int[np.ndarray, " moves"]:
    """Returns the square of each bitboard's only piece, or `UNKNOWN` if it has none or several."""
    # Subtracting 1 from `2**square` sets exactly the `square` bits below it.
    square = np.bitwise_count(bitboard - 1).astype(np.int8)
    return np.where(np.bitwise_count(bitboard) == 1, square, UNKNOWN)


def _has_four(bitboard: Int[np.ndarray, " moves"]) -> Bool[np.ndarray, " moves"]:
    """Returns whether each bitboard contains four pieces in a line."""
    has_four = np.zeros(len(bitboard), bool)
    line_steps = LINES[:, 1] - LINES[:, 0]
    for step in np.unique(line_steps):
        # A bit of `twos` marks a piece with another one `step` squares further. A bit of `fours`
        # marks two such pairs in a row.
        twos = bitboard & (bitboard >> step)
        fours = twos & (twos >> (2 * step))
        # Only runs that begin on the first square of a line count. Others wrap around an edge.
        line_starts = _encode_squares(LINES[line_steps == step, 0]).sum()
        has_four |= (fours & line_starts) != 0
    return has_four


def find_rule_violations(
    moves: BitboardMoves, previous: Integer[np.ndarray, "moves 2"] | None = None
) -> dict[str, Bool[np.ndarray, " moves"]]:
    """Returns a mask of rows for each description of a violation. A row is in at most one mask.

    Args:
        moves: The moves to validate.
        previous: The squares of the opponent's and the player's last moves, if the file has them.
    """
    black, white, move, is_white = moves
    has_four = _has_four(black) | _has_four(white)
    # Black moves first, and so has one more piece exactly when White is to move.
    piece_difference = np.bitwise_count(black).astype(int) - np.bitwise_count(white)
    # Shifting right by `SQUARES` leaves only the bits that are off the board.
    violations = {
        f"a piece beyond square {SQUARES - 1}": ((black | white) >> SQUARES) != 0,
        "two pieces on one square": (black & white) != 0,
        "piece counts that do not fit the colour to move": piece_difference != is_white,
        "a game that is already over": has_four | (moves.count_pieces() == SQUARES),
        "a move that is not one square": (np.bitwise_count(move) != 1) | ((move >> SQUARES) != 0),
        "a move on an occupied square": (move & (black | white)) != 0,
    }
    if previous is not None:
        player, opponent = moves.get_player_boards()
        is_absent = (_encode_squares(previous.T) & (opponent, player)) == 0
        is_known = previous.T != UNKNOWN
        violations["a last move that is not on the board"] = (is_known & is_absent).any(axis=0)
    # Each row remains only in the first mask that contains it.
    is_valid = np.ones(len(black), bool)
    for mask in violations.values():
        mask &= is_valid
        is_valid &= ~mask
    return violations


def replay_records(
    squares: Int[np.ndarray, " plies"],
    lengths: Int[np.ndarray, " games"],
    is_white: Bool[np.ndarray, " games"],
) -> tuple[Int[np.ndarray, " moves"], BitboardMoves]:
    """Replays game records, and returns the game index and the bitboards of one player's moves.

    For a game that violates the rules, it returns only the first invalid move, by either player.

    Args:
        squares: The squares played in all games, concatenated.
        lengths: The number of plies in each game.
        is_white: Whether to return White's moves, rather than Black's, from each game.
    """
    game = np.repeat(np.arange(len(lengths)), lengths)
    game_offsets = lengths.cumsum() - lengths

    def sum_earlier_plies(values: Int[np.ndarray, " plies"]) -> Int[np.ndarray, " plies"]:
        """Returns the exclusive cumulative sum of `values` within each game."""
        totals = values.cumsum() - values
        return totals - totals[game_offsets][game]

    move = _encode_squares(squares)
    ply = np.arange(len(game)) - game_offsets[game]
    is_white_move = ply % 2 == 1
    # Until a square is repeated, the sum of a player's moves equals their bitwise union.
    black = sum_earlier_plies(move * ~is_white_move)
    white = sum_earlier_plies(move * is_white_move)
    moves = BitboardMoves(black, white, move, is_white_move)

    is_invalid = np.any(list(find_rule_violations(moves).values()), axis=0)
    is_valid_game = np.bincount(game, is_invalid)[game] == 0
    is_first_invalid = is_invalid & (sum_earlier_plies(is_invalid.astype(int)) == 0)
    is_selected = np.where(is_valid_game, is_white_move == is_white[game], is_first_invalid)
    return game[is_selected], moves.select_rows(is_selected)


def compute_ply_keys(
    moves: BitboardMoves, game: Integer[np.ndarray, " moves"]
) -> Int[np.ndarray, " moves"]:
    """Returns one integer per move that orders the moves by `game`, and then by ply."""
    return game.astype(np.int64) * _BITBOARD_WIDTH + moves.count_pieces()


def _argsort_plies(
    moves: BitboardMoves, game: Integer[np.ndarray, " moves"]
) -> Int[np.ndarray, " moves"]:
    """Returns the indices that sort `moves` by `game`, and then by ply."""
    return np.argsort(compute_ply_keys(moves, game), kind="stable")


def _is_continuation(
    moves: BitboardMoves, earlier: Int[np.ndarray, " pairs"], later: Int[np.ndarray, " pairs"]
) -> Bool[np.ndarray, " pairs"]:
    """Returns whether each `later` board contains the pieces and the move of its `earlier` row."""
    black, white = moves.apply_moves()
    # `a & ~b` is the set of pieces that are in `a` and not in `b`.
    missing_pieces = (black[earlier] & ~moves.black[later]) | (white[earlier] & ~moves.white[later])
    return missing_pieces == 0


def has_consistent_games(moves: BitboardMoves, game: Integer[np.ndarray, " moves"]) -> bool:
    """Returns whether all moves with the same code in `game` can belong to one game."""
    order = _argsort_plies(moves, game)
    earlier = order[:-1]
    later = order[1:]
    return bool((_is_continuation(moves, earlier, later) | (game[earlier] != game[later])).all())


def is_label_varying_within_games(
    moves: BitboardMoves, label: Integer[np.ndarray, " moves"]
) -> bool:
    """Returns whether `label` usually changes between consecutive moves of the same player."""
    piece_count = moves.count_pieces()
    change_masks = []
    for row_offset in (1, 2):  # The opponent's move may be in the row between them.
        earlier = np.flatnonzero(piece_count[row_offset:] - piece_count[:-row_offset] == 2)
        earlier = earlier[_is_continuation(moves, earlier, earlier + row_offset)]
        change_masks.append(label[earlier] != label[earlier + row_offset])
    has_changed = np.concatenate(change_masks)
    return bool(has_changed.sum() > max(len(has_changed) / 2, _MAX_INCIDENTAL_CHANGES))


def _link_participant_moves(
    moves: BitboardMoves, participant: Integer[np.ndarray, " moves"]
) -> _RowPairs:
    """Pairs each row with the same participant's next row, if that continues the game."""
    order = np.argsort(participant, kind="stable").astype(np.int32)
    earlier = order[:-1]
    later = order[1:]
    is_same_participant = participant[earlier] == participant[later]
    is_linked = is_same_participant & _is_continuation(moves, earlier, later)
    return _RowPairs(earlier[is_linked], later[is_linked])


def _link_adjacent_replies(moves: BitboardMoves, study: Integer[np.ndarray, " moves"]) -> _RowPairs:
    """Pairs each row with the next row, if that is the opponent's reply."""
    black, white = moves.apply_moves()
    is_reply = (
        (black[:-1] == moves.black[1:])
        & (white[:-1] == moves.white[1:])
        & (study[:-1] == study[1:])
    )
    earlier = np.flatnonzero(is_reply).astype(np.int32)
    return _RowPairs(earlier, earlier + 1)


def _link_final_replies(
    moves: BitboardMoves, study: Integer[np.ndarray, " moves"], is_final: Bool[np.ndarray, " moves"]
) -> _RowPairs:
    """Pairs two players' final moves of a game, if one is the only possible reply to the other."""
    black, white = moves.apply_moves()
    row_index = np.arange(len(black), dtype=np.int32)
    before = pd.DataFrame(
        {"study": study, "black": moves.black, "white": moves.white, "later": row_index}
    )[is_final]
    after = pd.DataFrame({"study": study, "black": black, "white": white, "earlier": row_index})[
        is_final
    ]
    keys = ["study", "black", "white"]
    pairs = before.drop_duplicates(keys, keep=False).merge(after.drop_duplicates(keys, keep=False))
    return _RowPairs(pairs["earlier"].to_numpy(), pairs["later"].to_numpy())


def recover_games(
    moves: BitboardMoves,
    participant: Integer[np.ndarray, " moves"],
    study: Integer[np.ndarray, " moves"],
) -> Int[np.ndarray, " moves"]:
    """Infers each move's game from the boards, and numbers the games in order of appearance.

    The games are the connected components of a graph that links moves of the same game. Two players
    are linked only within the same `study`.
    """
    participant_links = _link_participant_moves(moves, participant)
    adjacent_links = _link_adjacent_replies(moves, study)
    # In a file that is sorted by participant, the two players' moves are not in adjacent rows.
    is_final = moves.count_pieces() >= _MIN_UNIQUE_PIECE_COUNT
    is_final[participant_links.earlier] = False
    final_links = _link_final_replies(moves, study, is_final)

    edges = np.concatenate([participant_links, adjacent_links, final_links], axis=1)
    move_count = len(participant)
    graph = coo_array((np.ones(edges.shape[1], bool), tuple(edges)), shape=(move_count, move_count))
    _, component = connected_components(graph, directed=False)
    game, _ = pd.factorize(component)
    return game


def find_previous_moves(
    moves: BitboardMoves, game: Integer[np.ndarray, " moves"]
) -> Int[np.ndarray, "moves 2"]:
    """Returns the squares of the opponent's and the player's last moves, or `UNKNOWN`."""
    piece_count = moves.count_pieces()
    order = _argsort_plies(moves, game)
    predecessor = np.empty_like(order)
    predecessor[order] = np.roll(order, 1)
    ply_gap = np.where(game == game[predecessor], piece_count - piece_count[predecessor], 0)

    # A last move is known if exactly one of that player's pieces is new since the predecessor.
    player, opponent = moves.get_player_boards()
    old_pieces = np.where(ply_gap > 0, (moves.black | moves.white)[predecessor], 0)
    opponent_move = find_square(opponent & ~old_pieces)
    # One ply earlier, the roles were reversed, so that row's opponent is the current player.
    player_move = np.where(
        ply_gap == 1, opponent_move[predecessor], find_square(player & ~old_pieces)
    )
    return np.stack([opponent_move, player_move], axis=1).astype(np.int8)
