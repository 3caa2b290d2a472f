"""The line network's layers, which pass messages between the 45 lines and the 36 squares.

The `name` of every layer and parameter is a key in stored weights, so it must not change.
"""

import itertools

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike
from jaxtyping import Float, Int, UInt32

from jaxplan import board as boards
from jaxplan.board import DIRECTION_OF_LINE, LINES, MIRRORS, SQUARES, Position
from jaxplan.board.geometry import SQUARE_COORDINATES
from jaxplan.core.model import masked_log_softmax
from jaxplan.nets.dropout import sample_dropout_mask

EMBEDDING_SIZE = 16
# The history is 0 in most positions, so its weights need larger steps than the others.
_HISTORY_GAIN = 8
_DIRECTION_CLASS_COUNT = 3
_SQUARE_CLASS_COUNT = 10
_OFFSET_CLASS_COUNT = 20


def _build_line_matrix(entries: ArrayLike) -> Float[np.ndarray, "45 36"]:
    """Returns a matrix with the four `entries` on each line's squares, and 0 elsewhere."""
    matrix = np.zeros((len(LINES), SQUARES), np.float32)
    np.put_along_axis(matrix, LINES, np.atleast_2d(entries), axis=1)
    return matrix


def _classify_patterns() -> Int[np.ndarray, " 81"]:
    """Returns a class index for each base-3 line code. A pattern shares it with its reverse."""
    patterns = [digits[::-1] for digits in itertools.product(range(3), repeat=4)]
    canonical_patterns = [min(pattern, pattern[::-1]) for pattern in patterns]
    _, class_indices = np.unique(canonical_patterns, axis=0, return_inverse=True)
    return class_indices.ravel()


def _classify_offsets() -> Int[np.ndarray, "36 36"]:
    """Returns a class index for each pair of squares: 0-3 rows by 0-4 (or more) columns apart."""
    distances = np.abs(SQUARE_COORDINATES[:, None] - SQUARE_COORDINATES)
    row_distances, column_distances = np.moveaxis(distances, -1, 0)
    return 5 * row_distances + np.minimum(column_distances, 4)


# 1 where a square is an end of a line, and -1 where it is in the line's interior.
_SIGNED_INCIDENCE = _build_line_matrix(np.array([1, -1, -1, 1]))
# The weight of each square's digit in a line's base-3 code.
_DIGIT_WEIGHTS = _build_line_matrix(3 ** np.arange(4))

# Mirror images share a class in all four tables, so these inputs are invariant to reflection.
_PATTERN_CLASS = _classify_patterns()
_OFFSET_CLASS = _classify_offsets()
_, _DIRECTION_CLASS = np.unique(np.char.replace(DIRECTION_OF_LINE, "anti", ""), return_inverse=True)
_, _SQUARE_CLASS = np.unique(MIRRORS.min(axis=0), return_inverse=True)
_LINE_CLASS_COUNT = _DIRECTION_CLASS_COUNT * (_PATTERN_CLASS.max() + 1)


def _encode_lines(board: Int[Array, " 36"]) -> Int[Array, " 45"]:
    """Returns each line's class index, which combines its pattern of pieces and its direction."""
    digits = board % 3  # The opponent's -1 becomes 2.
    line_codes = (_DIGIT_WEIGHTS * digits).sum(axis=1).astype(int)
    return _DIRECTION_CLASS_COUNT * jnp.asarray(_PATTERN_CLASS)[line_codes] + _DIRECTION_CLASS


def _encode_squares(position: Position) -> Float[Array, "36 52"]:
    """One-hot encodes each square's occupant, symmetry class and offsets from the last moves."""
    board = jnp.asarray(position.board)
    previous_moves = jnp.asarray(position.previous)
    # The class -1 encodes as all zeros.
    offset_classes = jnp.where(
        previous_moves[:, None] == boards.UNKNOWN, -1, jnp.asarray(_OFFSET_CLASS)[previous_moves]
    )
    encodings = [
        jnp.stack([board == 1, board == -1], axis=1),
        jax.nn.one_hot(_SQUARE_CLASS, _SQUARE_CLASS_COUNT),
        *jax.nn.one_hot(offset_classes, _OFFSET_CLASS_COUNT),
    ]
    return jnp.concatenate(encodings, axis=1)


def _encode_game_stage(board: Int[Array, " 36"]) -> Float[Array, " 2"]:
    """Returns the piece count and its parity, both roughly centered on 0."""
    piece_count = boards.pieces(board)
    return jnp.stack([piece_count / 12 - 1, piece_count % 2 - 0.5])


def _aggregate_messages(
    incidence: Float[np.ndarray, "receivers senders"], features: Float[Array, "senders width"]
) -> Float[Array, "receivers width"]:
    """Sums `features` over neighbors. Only the second half of the channels uses the signs."""
    unsigned_channels, signed_channels = jnp.split(features, 2, axis=1)
    return jnp.concatenate(
        [np.abs(incidence) @ unsigned_channels, incidence @ signed_channels], axis=1
    )


def _pool_nodes(features: Float[Array, "nodes width"]) -> Float[Array, " width"]:
    """Returns the root mean square of the positive `features`, which the best moves dominate."""
    return jnp.sqrt(jnp.square(nn.relu(features)).mean(axis=0) + 0.01)


class _NodeUpdate(nn.Module):
    """A residual feed-forward block for all lines or all squares, with FiLM conditioning."""

    dropout_rate: float

    @nn.compact
    def __call__(
        self,
        features: Float[Array, "nodes width"],
        messages: Float[Array, "nodes width"],
        context: Float[Array, " width"],
        dropout_seed: UInt32[Array, " 2"] | None,
    ) -> Float[Array, "nodes width"]:
        width = features.shape[1]
        modulation = nn.Dense(4 * width, kernel_init=nn.initializers.zeros, name="steer")(context)
        scale, shift = jnp.split(modulation, 2)
        hidden = nn.Dense(2 * width, use_bias=False, name="up")(features + messages)
        if dropout_seed is not None:
            # Dropping whole channels folds into the modulation, so it costs nothing per node.
            keep_mask = sample_dropout_mask(dropout_seed, 2 * width, self.dropout_rate)
            dropout_scale = keep_mask / (1 - self.dropout_rate)
            scale = dropout_scale * (1 + scale) - 1
            shift = dropout_scale * shift
        hidden = nn.relu(hidden * (1 + scale) + shift)
        return features + nn.Dense(width, kernel_init=nn.initializers.zeros, name="down")(hidden)


class LineLayers(nn.Module):
    """One ensemble member of the line network.

    Attributes:
        width: The number of channels of each line, each square and the context.
        round_count: The number of message-passing rounds.
        dropout_rate: The fraction of hidden channels that training drops.
        uses_previous_moves: Whether the last two moves are among the inputs.
    """

    width: int
    round_count: int
    dropout_rate: float = 0.0
    uses_previous_moves: bool = True

    @nn.compact
    def __call__(
        self,
        position: Position,
        embedding: Float[Array, " 16"],
        dropout_seeds: UInt32[Array, "rounds 2 2"] | None = None,
    ) -> Float[Array, " 36"]:
        """Returns the log probability of each square.

        Args:
            position: The position before the move.
            embedding: The embedding of the participant who moves.
            dropout_seeds: Each round's seed for the lines and seed for the squares. `None`
                disables dropout.
        """
        board = jnp.asarray(position.board)
        if not self.uses_previous_moves:
            position = Position(board, history=position.history)
        line_embeddings = self.param(
            "lines", nn.initializers.normal(0.5), (_LINE_CLASS_COUNT, self.width)
        )
        lines = line_embeddings[_encode_lines(board)]
        squares = nn.Dense(self.width, name="squares")(_encode_squares(position))
        # Only this positional embedding distinguishes mirror images, so it models side biases.
        squares += self.param("places", nn.initializers.zeros, (SQUARES, self.width))
        # These weights are optional, so that they can be added to pretrained ones.
        if position.history is not None and self.has_variable("params", "history"):
            history = _HISTORY_GAIN * jnp.asarray(position.history)
            squares += history @ self.get_variable("params", "history")
        context_inputs = jnp.concatenate([embedding, _encode_game_stage(board)])
        context = nn.Dense(self.width, name="person")(context_inputs)

        for round_index in range(self.round_count):
            line_seed, square_seed = (
                (None, None) if dropout_seeds is None else dropout_seeds[round_index]
            )
            summary = jnp.concatenate([_pool_nodes(squares), _pool_nodes(lines), context])
            context += nn.gelu(nn.Dense(self.width, name=f"context_{round_index}")(summary))
            # In the first round, the lines' embeddings already describe their squares' pieces.
            if round_index > 0:
                update_lines = _NodeUpdate(self.dropout_rate, name=f"line_{round_index}")
                messages = _aggregate_messages(_SIGNED_INCIDENCE / 4, squares)
                lines = update_lines(lines, messages, context, line_seed)
            update_squares = _NodeUpdate(self.dropout_rate, name=f"square_{round_index}")
            messages = _aggregate_messages(_SIGNED_INCIDENCE.T / 2, lines)
            squares = update_squares(squares, messages, context, square_seed)

        readout = nn.Dense(self.width, kernel_init=nn.initializers.zeros, name="read_out")(context)
        logits = (squares * readout).sum(axis=1) / self.width**0.5
        return masked_log_softmax(logits, boards.legal(board))
