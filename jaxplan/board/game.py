"""Four-in-a-row as a `Task`."""

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike
from jaxtyping import Bool, Int

from jaxplan import board as boards
from jaxplan.board import Position
from jaxplan.core.task import Task


def _start_game(key: Array, participant: Int[ArrayLike, ""]) -> Position:
    """Returns the position before the first move."""
    return Position(boards.empty(), participant=participant)


def _observe_position(position: Position) -> Position:
    """Returns `position`, since the whole state of the game is observable."""
    return position


def _apply_move(
    position: Position, key: Array, square: Int[Array, ""]
) -> tuple[Position, None, Bool[Array, ""]]:
    """Returns the position after a move on `square`, no outcome, and whether the game is over."""
    board = boards.play(position.board, square)
    last_opponent_move = jnp.asarray(position.previous)[0]
    previous = jnp.stack([square, last_opponent_move]).astype(jnp.int8)
    return position._replace(board=board, previous=previous), None, boards.is_over(board)


# The model plays both sides. The number of squares is both the action count and the longest game.
FOUR_IN_A_ROW = Task(_start_game, _observe_position, _apply_move, boards.SQUARES, boards.SQUARES)
