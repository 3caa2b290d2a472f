"""A model with one set of parameters, which plays one move at a time."""

import dataclasses
import functools
import numbers
from collections.abc import Sequence

import jax
import numpy as np
from jax import Array
from jaxtyping import Int
from numpy.typing import ArrayLike

from jaxplan.board import COLUMNS, ROWS, SQUARES, UNKNOWN, Position, check_playable
from jaxplan.core.binding import bind_params
from jaxplan.core.components import Learning, Params, StructuredResponses
from jaxplan.core.errors import InputError
from jaxplan.core.model import Model, check_is_model
from jaxplan.runtime.devices import prefer_cpu
from jaxplan.runtime.prng import as_key


def make_initial_positions(count: int) -> Position:
    """Returns `count` empty boards, with a leading axis on every field."""
    return Position(
        board=np.zeros((count, SQUARES), np.int8),
        previous=np.full((count, 2), UNKNOWN, np.int8),
        participant=np.zeros(count, np.int32),
    )


@functools.partial(jax.jit, static_argnums=0)
def _sample_move(model: Model, params: Params, key: Array, position: Position) -> Int[Array, ""]:
    """Draws one move, without the padded batch that `simulate` would run."""
    return model.sample(params, key, position, None)


def _parse_board(board: ArrayLike) -> Int[np.ndarray, " 36"]:
    """Returns `board` as 36 squares, or raises `InputError` if no move can be made on it."""
    try:
        cells = np.asarray(board)
    except ValueError:
        raise InputError(f"board has rows of unequal length. It needs {SQUARES} squares.") from None
    if cells.shape not in ((SQUARES,), (ROWS, COLUMNS)):
        raise InputError(
            f"board must have shape ({SQUARES},) or ({ROWS}, {COLUMNS}), not {cells.shape}."
        )
    check_playable(cells.reshape(1, SQUARES))
    return cells.reshape(SQUARES).astype(np.int8)


def _parse_previous_moves(
    previous: Sequence[int], board: Int[np.ndarray, " 36"]
) -> Int[np.ndarray, " 2"]:
    """Returns `Position.previous`, or raises `InputError` if `board` contradicts `previous`."""
    if np.shape(previous) != (2,):
        raise InputError(f"previous must be a pair of squares, not {previous!r}.")
    for square, piece, owner in zip(previous, (-1, 1), ("opponent", "mover"), strict=True):
        is_square = isinstance(square, numbers.Integral) and 0 <= square < SQUARES
        if square != UNKNOWN and not (is_square and board[square] == piece):
            raise InputError(
                f"previous gives {square!r} as the {owner}'s last move, and board has no piece of "
                f"the {owner} there. Use {UNKNOWN} for a move that is not known."
            )
    return np.asarray(previous, np.int8)


@dataclasses.dataclass(frozen=True, eq=False)
class Player:
    """A model of four-in-a-row with one set of parameters, which are validated once.

    Args:
        model: Any model of four-in-a-row, such as a planner, a network or a mixture. It must not
            have a state, structured responses or parameters that `vary` has split.
        params: One set of the model's parameters.

    Raises:
        InputError: If `model` does not play four-in-a-row, or `params` is invalid.
    """

    model: Model = dataclasses.field(repr=False)
    params: Params

    def __post_init__(self) -> None:
        check_is_model(self.model)
        if self.model.supports(Learning) or self.model.supports(StructuredResponses):
            raise InputError(
                "A Player needs a model of four-in-a-row without `update` or `log_prob`."
            )
        bound_params = bind_params(self.model, self.params, 1, make_initial_positions(1), "player")
        object.__setattr__(self, "params", bound_params.get_row(0))

    @functools.cached_property
    def _device_params(self) -> Params:
        """The parameters, transferred to the device only once."""
        return jax.device_put(self.params)

    def choose_move(
        self, board: ArrayLike, *, key: Array, previous: Sequence[int] = (UNKNOWN, UNKNOWN)
    ) -> int:
        """Returns the square that the player plays. The first call for a model compiles it.

        Args:
            board: The 36 squares, or 4 rows of 9, with 1 for the pieces of this player, -1 for the
                opponent's and 0 for an empty square. `board.from_bitboards` returns this form.
            key: A JAX key. The same key and board give the same move.
            previous: The opponent's last move and this player's last move, with -1 for one that is
                not known. Some extensions and networks depend on them.

        Raises:
            InputError: If `board` is malformed, has impossible piece counts, or is a finished game.
        """
        cells = _parse_board(board)
        position = Position(cells, _parse_previous_moves(previous, cells))
        with prefer_cpu():
            move = int(_sample_move(self.model, self._device_params, as_key(key), position))
        if not 0 <= move < SQUARES or cells[move]:
            raise InputError(f"The model chose {move}, which is not an empty square of board.")
        return move
