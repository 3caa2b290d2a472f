"""The rules of four-in-a-row, as pure functions of a board."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike
from jaxtyping import Bool, Float, Int, Shaped

from jaxplan.board.geometry import COLUMNS, LINE_LENGTH, LINES, MIRRORS, ROWS, SQUARES, UNKNOWN
from jaxplan.core.errors import InputError


class Position(NamedTuple):
    """What a model observes before a move. In `Trials`, each field has a leading axis of trials.

    Attributes:
        board: The 36 squares, from the perspective of the player to move.
        previous: The opponent's last move and the mover's last move, or `UNKNOWN` for either.
        participant: The index of the participant who is to move.
        condition: The index of the trial's condition, which `Trials.with_condition` sets.
        known_as: The participant's index in a network's list of participants, or `UNKNOWN`.
        history: What the participant's earlier games say about each square, which `add_history`
            sets.
    """

    board: Shaped[ArrayLike, "... 36"]
    previous: Int[ArrayLike, "... 2"] = np.full(2, UNKNOWN, np.int8)
    participant: Int[ArrayLike, " ..."] = np.int32(0)
    condition: Int[ArrayLike, " ..."] | None = None
    known_as: Int[ArrayLike, " ..."] | None = None
    history: Float[ArrayLike, "... 36 _channels"] | None = None


def empty() -> Int[Array, " 36"]:
    """Returns the board before the first move."""
    return jnp.zeros(SQUARES, jnp.int8)


def play(
    board: Shaped[ArrayLike, "... 36"], square: Int[ArrayLike, " ..."]
) -> Int[Array, "... 36"]:
    """Returns the board after a move, from the perspective of the next player.

    Args:
        board: The board before the move.
        square: The empty square to play. It broadcasts against the leading axes of `board`.
    """
    is_played_square = jnp.arange(SQUARES) == jnp.expand_dims(square, -1)
    return -jnp.where(is_played_square, 1, jnp.asarray(board)).astype(jnp.int8)


def legal(board: Shaped[ArrayLike, "*batch 36"]) -> Bool[Array, "*batch 36"]:
    """Returns which squares are empty.

    Args:
        board: One board, or an array of boards.
    """
    return jnp.asarray(board) == 0


def legal_moves(position: Position) -> Bool[Array, "*batch 36"]:
    """Returns which squares are empty. This is the `legal` function of every model of the game.

    Args:
        position: One position, or a batch of positions.
    """
    return legal(position.board)


def pieces(board: Shaped[ArrayLike, "*batch 36"]) -> Int[Array, " *batch"]:
    """Returns the number of pieces on the board. Black is to move when it is even.

    Args:
        board: One board, or an array of boards.
    """
    return jnp.sum(~legal(board), axis=-1, dtype=jnp.int32)


def has_four(occupied: Shaped[ArrayLike, "*batch 36"]) -> Bool[Array, " *batch"]:
    """Returns whether one player's pieces complete a line.

    Args:
        occupied: Whether each square holds a piece of that player.
    """
    return jnp.asarray(occupied)[..., LINES].all(axis=-1).any(axis=-1)


def is_lost(board: Shaped[ArrayLike, "*batch 36"]) -> Bool[Array, " *batch"]:
    """Returns whether the player who moved last has won.

    Args:
        board: One board, or an array of boards.
    """
    return has_four(jnp.asarray(board) == -1)


def is_over(board: Shaped[ArrayLike, "*batch 36"]) -> Bool[Array, " *batch"]:
    """Returns whether the game has been won or the board is full.

    Args:
        board: One board, or an array of boards.
    """
    return is_lost(board) | (pieces(board) == SQUARES)


def planes(board: Shaped[ArrayLike, "*batch 36"]) -> Float[Array, "*batch 72"]:
    """Returns 0/1 indicators of the mover's pieces, followed by those of the opponent's.

    Args:
        board: One board, or an array of boards.
    """
    cells = jnp.asarray(board)
    return jnp.concatenate([cells == 1, cells == -1], axis=-1).astype(jnp.float32)


def mirror(
    position: Position, move: Int[ArrayLike, " ..."], image: Int[ArrayLike, ""]
) -> tuple[Position, Int[Array, " ..."]]:
    """Reflects one position and its move.

    Args:
        position: The position to reflect, including its previous moves.
        move: The square to reflect.
        image: The reflection: 0 for none, 1 for left to right, 2 for top to bottom, 3 for both.

    Returns:
        The reflected position and the reflected move.
    """
    permutation = jnp.asarray(MIRRORS)[image]
    previous = jnp.asarray(position.previous)
    reflected_position = position._replace(
        board=jnp.asarray(position.board)[permutation],
        previous=jnp.where(previous == UNKNOWN, previous, permutation[previous].astype(jnp.int8)),
    )
    if position.history is not None:
        history = jnp.asarray(position.history)[permutation]
        reflected_position = reflected_position._replace(history=history)
    return reflected_position, permutation[move]


def check_positions(positions: object) -> None:
    """Checks that a model of the game has not received the observations of another task.

    Args:
        positions: The observations, or `None` if there are none to check.

    Raises:
        InputError: If `positions` is neither a `Position` nor `None`.
    """
    if positions is not None and not isinstance(positions, Position):
        raise InputError("This model plays four-in-a-row, and these trials are not moves.")


def check_playable(boards: np.ndarray) -> None:
    """Checks that a move can be made on each board.

    Args:
        boards: The boards, with the shape `(count, 36)`.

    Raises:
        InputError: If a board is malformed, has impossible piece counts, or is a finished game.
    """
    if boards.shape[1:] != (SQUARES,) or not np.isin(boards, (-1, 0, 1)).all():
        raise InputError(f"A board must have {SQUARES} squares, each 1 (the mover's), -1 or 0.")
    has_invalid_counts = ~np.isin(boards.sum(axis=-1), (-1, 0))
    if has_invalid_counts.any():
        raise InputError(
            f"Board {has_invalid_counts.argmax()} has piece counts that do not fit its mover, "
            "who must have as many pieces as the opponent or one fewer."
        )
    # `is_over` would dispatch to the device, which takes longer than a search of one board.
    has_line = (np.abs(boards[:, LINES].sum(axis=-1, dtype=np.int8)) == LINE_LENGTH).any(axis=-1)
    is_finished = has_line | boards.all(axis=-1)
    if is_finished.any():
        raise InputError(f"Board {is_finished.argmax()} is a finished game.")


def to_text(board: Shaped[ArrayLike, " 36"]) -> str:
    """Returns one board as four lines of text, with `x` for Black and `o` for White.

    Args:
        board: The board to format.
    """
    # The symbols are indexed by cell: 0 is empty, 1 is the mover and -1 is the opponent.
    symbols = ".ox" if pieces(board) % 2 else ".xo"
    rows = np.asarray(board).reshape(ROWS, COLUMNS)
    return "\n".join(" ".join(symbols[cell] for cell in row) for row in rows)
