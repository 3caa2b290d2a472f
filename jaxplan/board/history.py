"""What a participant's earlier games say about each square of a position."""

import collections
import dataclasses

import numpy as np
from jaxtyping import Float, Int

from jaxplan.board.geometry import LINE_LENGTH, LINES, SQUARES, UNKNOWN
from jaxplan.board.rules import check_positions
from jaxplan.core.trials import Trials, check_trials

# The channels of `Position.history`, in order, each with a noun phrase for its value.
HISTORY_CHANNELS = {
    "played": "the fraction of earlier visits to this position on which this move was played",
    "played_last": "having played this move on the last visit to this position",
    "won_last": "having played this move on the last visit to this position, and won",
    "lost_last": "having played this move on the last visit to this position, and lost",
    "seen": "the fraction of earlier opponents who played this move in this position",
    "habit": "the log ratio of how often this square was played to how often chance would play it",
}
# Each fraction has this many pseudo-visits, on which nothing was played.
_PRIOR_VISIT_COUNT = 1
# The habit has this many pseudo-moves on each square, both played and expected.
_PRIOR_MOVE_COUNT = 3


def _find_result(board: Int[np.ndarray, " 36"], move: int) -> int:
    """Returns 1, 0 or -1 for a win, draw or loss, from a player's last recorded `move`."""
    has_piece = board == 1
    has_piece[move] = True
    if (has_piece[LINES].sum(axis=1) == LINE_LENGTH).any():
        return 1
    # With one square left, the opponent's reply is taken to fill the board without a win.
    return 0 if np.count_nonzero(board) >= SQUARES - 2 else -1


@dataclasses.dataclass
class _ParticipantHistory:
    """One participant's finished games. The dicts have the bytes of a board as their keys."""

    own_moves: dict[bytes, list[int]] = dataclasses.field(
        default_factory=lambda: collections.defaultdict(list)
    )
    opponent_moves: dict[bytes, list[int]] = dataclasses.field(
        default_factory=lambda: collections.defaultdict(list)
    )
    last_results: dict[bytes, int] = dataclasses.field(default_factory=dict)
    played_counts: np.ndarray = dataclasses.field(default_factory=lambda: np.zeros(SQUARES))
    expected_counts: np.ndarray = dataclasses.field(default_factory=lambda: np.zeros(SQUARES))

    def describe_squares(
        self, boards: Int[np.ndarray, "moves 36"]
    ) -> Float[np.ndarray, "moves 36 6"]:
        """Returns the `HISTORY_CHANNELS` of `boards`."""
        history = np.zeros((len(boards), SQUARES, len(HISTORY_CHANNELS)), np.float32)
        channels = dict(zip(HISTORY_CHANNELS, np.moveaxis(history, -1, 0), strict=True))
        channels["habit"][:] = np.log(
            (self.played_counts + _PRIOR_MOVE_COUNT) / (self.expected_counts + _PRIOR_MOVE_COUNT)
        )
        for index, board in enumerate(boards):
            key = board.tobytes()
            for name, moves in (("played", self.own_moves), ("seen", self.opponent_moves)):
                if key in moves:
                    counts = np.bincount(moves[key], minlength=SQUARES)
                    channels[name][index] = counts / (len(moves[key]) + _PRIOR_VISIT_COUNT)
            if key in self.own_moves:
                last_move = self.own_moves[key][-1]
                channels["played_last"][index, last_move] = 1
                channels["won_last"][index, last_move] = self.last_results[key] > 0
                channels["lost_last"][index, last_move] = self.last_results[key] < 0
        return history

    def add_game(
        self,
        boards: Int[np.ndarray, "moves 36"],
        moves: Int[np.ndarray, " moves"],
        opponent_moves: Int[np.ndarray, " moves"],
    ) -> None:
        """Records the participant's `moves` of one game, and the `opponent_moves` before them."""
        result = _find_result(boards[-1], moves[-1])
        for board, move, opponent_move in zip(boards, moves, opponent_moves, strict=True):
            self.own_moves[board.tobytes()].append(move)
            self.last_results[board.tobytes()] = result
            if opponent_move != UNKNOWN:
                opponent_board = -board
                opponent_board[opponent_move] = 0
                self.opponent_moves[opponent_board.tobytes()].append(opponent_move)
        is_empty = boards == 0
        self.played_counts += np.bincount(moves, minlength=SQUARES)
        self.expected_counts += (is_empty / is_empty.sum(axis=1, keepdims=True)).sum(axis=0)


def add_history(moves: Trials) -> Trials:
    """Returns `moves` with `Position.history`, which describes each participant's earlier games.

    Games are taken to be in the order of their first rows. Moves that already have a history are
    returned unchanged, so a subset keeps what it knows about the games that it omits.

    Args:
        moves: The moves of four-in-a-row.
    """
    check_trials(moves)
    check_positions(moves.observation)
    if moves.observation.history is not None:
        return moves
    boards = np.asarray(moves.observation.board, np.int8)
    actions = np.asarray(moves.action)
    opponent_moves = np.asarray(moves.observation.previous)[:, 0]
    rows_by_game = collections.defaultdict(list)
    for row, game in enumerate(zip(moves.participant.tolist(), moves.game.tolist(), strict=True)):
        rows_by_game[game].append(row)

    history = np.empty((len(moves), SQUARES, len(HISTORY_CHANNELS)), np.float32)
    participants: dict[int, _ParticipantHistory] = collections.defaultdict(_ParticipantHistory)
    for (participant, _), rows in rows_by_game.items():
        history[rows] = participants[participant].describe_squares(boards[rows])
        if played_rows := [row for row in rows if actions[row] >= 0]:
            participants[participant].add_game(
                boards[played_rows], actions[played_rows], opponent_moves[played_rows]
            )
    return dataclasses.replace(moves, observation=moves.observation._replace(history=history))
