"""The residual MLP of Kuperwajs, Schütt and Ma (2022).

The `name` of every layer is a key in stored weights, so it must not change.
"""

import functools

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike
from jaxtyping import Float, Int, PRNGKeyArray, UInt32

from jaxplan import board as boards
from jaxplan.board import Position
from jaxplan.core.errors import InputError, check_count
from jaxplan.core.model import Model, get_parameter_shapes, masked_log_softmax
from jaxplan.core.params import check_known_names
from jaxplan.nets.dropout import sample_dropout_mask
from jaxplan.nets.recipes import Recipe, build_training, choose_dense_defaults
from jaxplan.runtime.pytrees import PyTree, flatten_by_name

# From this value of `layers * units`, the backward pass recomputes each block's hidden units.
_MIN_REMATERIALIZED_SIZE = 40_000


def _build_dense_layer(
    width: int, name: str, recipe: Recipe, default_initializer: nn.initializers.Initializer
) -> nn.Dense:
    """Returns a dense layer that uses `default_initializer` unless `recipe.init_sd` is set."""
    if recipe.init_sd is None:
        return nn.Dense(width, kernel_init=default_initializer, name=name)
    return nn.Dense(width, kernel_init=nn.initializers.normal(recipe.init_sd), name=name)


class _ResidualBlock(nn.Module):
    """A dense layer, ReLU, dropout and a second dense layer, with a skip connection."""

    hidden_width: int
    recipe: Recipe

    @nn.compact
    def __call__(
        self, features: Float[Array, "*batch width"], dropout_seed: UInt32[Array, " 2"] | None
    ) -> Float[Array, "*batch width"]:
        first_layer = _build_dense_layer(
            self.hidden_width, "first", self.recipe, nn.initializers.he_normal()
        )
        second_layer = _build_dense_layer(
            features.shape[-1], "second", self.recipe, nn.initializers.zeros
        )
        hidden = nn.relu(first_layer(features))
        if dropout_seed is not None:
            keep_mask = sample_dropout_mask(dropout_seed, self.hidden_width, self.recipe.dropout)
            hidden = jnp.where(keep_mask, hidden / (1 - self.recipe.dropout), 0)
        return features + second_layer(hidden)


class _ResidualMLP(nn.Module):
    """Maps a board to the log probability of each square. `dropout_seeds` enables dropout."""

    block_count: int
    width: int
    hidden_width: int
    recipe: Recipe

    @property
    def is_rematerialized(self) -> bool:
        """Whether the backward pass recomputes the hidden units, to save memory."""
        return self.block_count * self.width >= _MIN_REMATERIALIZED_SIZE

    @nn.compact
    def __call__(
        self,
        board: Int[ArrayLike, "*batch 36"],
        dropout_seeds: UInt32[Array, "blocks 2"] | None = None,
    ) -> Float[Array, "*batch 36"]:
        input_layer = _build_dense_layer(
            self.width, "input", self.recipe, nn.initializers.he_normal()
        )
        features = input_layer(boards.planes(board))
        block_class = nn.remat(_ResidualBlock) if self.is_rematerialized else _ResidualBlock
        # The loop is unrolled because nn.scan copies each block's weights and gradients per step.
        for block_index in range(self.block_count):
            block = block_class(self.hidden_width, self.recipe, name=f"block_{block_index}")
            dropout_seed = None if dropout_seeds is None else dropout_seeds[block_index]
            features = block(features, dropout_seed)
        output_layer = _build_dense_layer(
            boards.SQUARES, "output", self.recipe, nn.initializers.zeros
        )
        return masked_log_softmax(output_layer(features), boards.legal(board))


def _count_activations(network: _ResidualMLP) -> int:
    """Returns the number of values that the backward pass stores for one example."""
    # Every block stores its input. With rematerialization, only one block at a time also stores
    # its hidden units and their masks.
    live_block_count = 1 if network.is_rematerialized else network.block_count
    return network.block_count * network.width + live_block_count * 3 * network.hidden_width


@functools.cache  # Equal arguments share one Model, and so its compiled code.
def residual_mlp(
    layers: int = 5, units: int = 200, *, inner: int | None = None, recipe: Recipe | None = None
) -> Model:
    """Returns a residual multilayer perceptron that predicts moves from the board.

    A dense layer maps the 72 inputs to `units` features. Each of the `layers` blocks applies a
    dense layer, a ReLU and a second dense layer, and adds its input. A final dense layer gives the
    logits. Occupied squares have probability 0.

    Args:
        layers: The number of residual blocks.
        units: The width of each block's input and output.
        inner: The width of each block's hidden layer. It defaults to `units`.
        recipe: The configuration that `jaxplan.train` uses. It defaults to `Recipe()`, and
            `PAPER_RECIPE` is the published one.

    Returns:
        A model that maps a `Position` to the log probabilities of the 36 squares.

    Raises:
        InputError: If a size is not a positive integer, or `recipe` is not a `Recipe`.
    """
    inner = units if inner is None else inner
    check_count("layers", layers)
    check_count("units", units)
    check_count("inner", inner)
    recipe = Recipe() if recipe is None else recipe
    if not isinstance(recipe, Recipe):
        raise InputError(f"recipe must be a nets.Recipe or nets.PAPER_RECIPE, not {recipe!r}.")
    network = _ResidualMLP(layers, units, inner, recipe)

    def init_params(key: PRNGKeyArray) -> PyTree:
        # This skips the forward pass, and runs initializers that all networks compile only once.
        board = jax.ShapeDtypeStruct((boards.SQUARES,), jnp.int8)
        return network.lazy_init(key, board)["params"]

    def compute_log_probs(
        params: PyTree, position: Position, state: None = None
    ) -> Float[Array, "*batch 36"]:
        return jnp.asarray(network.apply({"params": params}, position.board))

    def compute_loss(
        params: PyTree, key: PRNGKeyArray, position: Position, move: Int[ArrayLike, ""]
    ) -> Float[Array, ""]:
        mirror_key, dropout_key = jax.random.split(key)
        if recipe.mirrors:
            mirror_index = jax.random.randint(mirror_key, (), 0, len(boards.MIRRORS))
            position, move = boards.mirror(position, move, mirror_index)
        dropout_seeds = None
        if recipe.dropout:
            dropout_seeds = jax.random.bits(dropout_key, (layers, 2), jnp.uint32)
        log_probs = network.apply({"params": params}, position.board, dropout_seeds)
        return -jnp.asarray(log_probs)[move]

    def check_inputs(params: PyTree, positions: Position | None) -> None:
        boards.check_positions(positions)
        check_known_names(flatten_by_name(params), get_parameter_shapes(model))

    network_settings = {"network": "residual_mlp", "layers": layers, "units": units, "inner": inner}
    choose_defaults = functools.partial(choose_dense_defaults, layers * units)
    model = Model(
        init=init_params,
        log_probs=compute_log_probs,
        legal=boards.legal_moves,
        check=check_inputs,
        training=build_training(
            recipe, choose_defaults, compute_loss, network_settings, _count_activations(network)
        ),
    )
    return model
