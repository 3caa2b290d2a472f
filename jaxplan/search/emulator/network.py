"""The emulator's message-passing network, which is conditioned on the planner's parameters.

The `name` of every layer and parameter is a key in stored weights, so it must not change.
"""

import math

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float

from jaxplan.board.geometry import COLUMNS, LINE_BLOCKS, ROWS, SQUARES
from jaxplan.core.model import masked_log_softmax
from jaxplan.search.emulator.inputs import Inputs

# These layers are added to a trained network and start at 0. Scaling their outputs raises their
# effective learning rate.
_ADDED_PARAMETER_SCALE = 10
_EXTENSION_SCALE = 3


def _apply_smooth_relu(x: Float[Array, " *shape"]) -> Float[Array, " *shape"]:
    """Applies a smooth approximation of ReLU (squareplus), which needs no exponential."""
    return 0.5 * (x + jnp.sqrt(x * x + 0.5)) - 0.35


def _sum_over_lines(squares: Float[Array, "4 9 width"]) -> Float[Array, "45 width"]:
    """Returns the sum of `squares` along each line.

    Under `vmap`, a product with the incidence matrix would transpose every batch twice.
    """
    sums = [sum(squares[block] for block in blocks) for blocks in LINE_BLOCKS]
    return jnp.concatenate([jnp.reshape(total, (-1, squares.shape[-1])) for total in sums])


class _MessagePassingRound(nn.Module):
    """Passes messages from squares to lines and back, and updates the squares and the context."""

    hidden_width: int

    @nn.compact
    def __call__(
        self, squares: Float[Array, "4 9 width"], inputs: Inputs, context: Float[Array, " context"]
    ) -> tuple[Float[Array, "4 9 width"], Float[Array, " context"]]:
        width = squares.shape[-1]
        empty_squares = jnp.where(inputs.is_empty.reshape(ROWS, COLUMNS, 1), squares, 0)
        line_gate = nn.Dense(width, name="line_gate")(inputs.lines)
        line_bias = nn.Dense(width, name="line")(inputs.lines)
        lines = _apply_smooth_relu(_sum_over_lines(empty_squares) * line_gate + line_bias)

        # Pooling by the L2 norm lets the best moves dominate the summary of the board.
        pooled_squares = jnp.sqrt(jnp.square(nn.relu(empty_squares)).sum(axis=(0, 1)) + 0.1) / 4
        summary = jnp.concatenate([pooled_squares, context])
        context = context + _apply_smooth_relu(nn.Dense(len(context), name="context")(summary))

        # The context modulates the hidden units (FiLM).
        scale, shift = jnp.split(nn.Dense(2 * self.hidden_width, name="steer")(context) / 2, 2)
        (messages,) = jax.linear_transpose(_sum_over_lines, squares)(lines / 2)
        block_inputs = jnp.concatenate([squares, messages], axis=-1)
        hidden = nn.Dense(self.hidden_width, use_bias=False, name="up")(block_inputs)
        hidden = _apply_smooth_relu(hidden * (1 + scale) + shift)
        residual = nn.Dense(width, kernel_init=nn.initializers.zeros, name="down")(hidden)
        return squares + residual, context


class Network(nn.Module):
    """The emulator's network.

    Attributes:
        width: The number of channels of each square and line.
        hidden_width: The number of hidden units in each round's feed-forward block.
        context_width: The size of the global context vector.
        round_count: The number of message-passing rounds.
    """

    width: int = 32
    hidden_width: int = 64
    context_width: int = 96
    round_count: int = 4

    @nn.compact
    def __call__(
        self, inputs: Inputs, added_coordinates: Float[Array, " added"]
    ) -> Float[Array, " 36"]:
        """Returns the log probability of each square, excluding lapses.

        Args:
            inputs: The features of the board and of the planner's parameters.
            added_coordinates: The parameters of a modified planner, in the optimizer's
                coordinates. It is empty for the bundled emulators.
        """

        def project_added_coordinates(name: str, *shape: int) -> Array | float:
            """Returns an affine function of `added_coordinates` with `shape`, or 0 if empty."""
            if not len(added_coordinates):
                return 0.0
            kernel_shape = (len(added_coordinates) + 1, math.prod(shape))
            kernel = self.param(name, nn.initializers.zeros, kernel_shape)
            projection = jnp.append(added_coordinates, 1) @ kernel
            return _ADDED_PARAMETER_SCALE * projection.reshape(shape)

        def project_extension_features(name: str, features: Array, width: int) -> Array:
            layer = nn.Dense(width, use_bias=False, kernel_init=nn.initializers.zeros, name=name)
            return _EXTENSION_SCALE * layer(features)

        context = nn.Dense(self.context_width, name="settings")(inputs.settings)
        context += project_added_coordinates("added_context", self.context_width)
        if inputs.extension is not None:
            context += project_extension_features(
                "extra_settings", inputs.extension.settings, self.context_width
            )
        context = nn.Dense(self.context_width, name="mixed")(_apply_smooth_relu(context))

        squares = nn.Dense(self.width, name="squares")(inputs.squares)
        if inputs.extension is not None:
            squares += project_extension_features(
                "extra_squares", inputs.extension.squares, self.width
            )
        # The positional embedding.
        squares += self.param("places", nn.initializers.zeros, (SQUARES, self.width))
        squares += project_added_coordinates("added_places", SQUARES, self.width)
        squares = squares.reshape(ROWS, COLUMNS, self.width)

        for round_index in range(self.round_count):
            apply_round = _MessagePassingRound(self.hidden_width, name=f"round_{round_index}")
            squares, context = apply_round(squares, inputs, context)

        readout = nn.Dense(self.width, kernel_init=nn.initializers.zeros, name="read_out")(context)
        logits = (squares * readout).sum(axis=-1).ravel()
        logits += project_added_coordinates("added_logits", SQUARES)
        return masked_log_softmax(logits, inputs.is_empty)
