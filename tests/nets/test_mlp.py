"""The residual MLP's forward pass, gradients and initialization."""

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special

import jaxplan
from jaxplan import nets

NETWORK = nets.residual_mlp(3, 20, inner=7, recipe=nets.Recipe(init_sd=0.3))


@pytest.fixture(scope="module")
def params(key):
    """Random weights, offset so that the biases are nonzero too."""
    return jax.tree.map(lambda leaf: np.asarray(leaf) + 0.01, NETWORK.init(key))


def apply_dense(inputs, layer):
    return inputs @ layer["kernel"] + layer["bias"]


def test_forward_pass_matches_published_architecture(params, moves):
    boards = moves.observation.board
    features = apply_dense(np.hstack([boards == 1, boards == -1]), params["input"])
    for block_index in range(3):
        block = params[f"block_{block_index}"]
        hidden = np.maximum(apply_dense(features, block["first"]), 0)
        features = features + apply_dense(hidden, block["second"])
    logits = np.where(boards == 0, apply_dense(features, params["output"]), -np.inf)

    probabilities = np.exp(jaxplan.log_probs(NETWORK, params, moves))
    np.testing.assert_allclose(probabilities, special.softmax(logits, axis=1), atol=1e-4)
    assert not probabilities[boards != 0].any()
    assert params["block_0"]["first"]["kernel"].shape == (20, 7)


def test_occupied_squares_have_zero_gradient(params, moves):
    gradient = jax.grad(lambda params: jaxplan.log_likelihood(NETWORK, params, moves[5]).nll)(
        params
    )
    is_occupied = moves.observation.board[5] != 0
    np.testing.assert_array_equal(gradient["output"]["bias"] == 0, is_occupied)


def test_paper_recipe_initializes_small_weights_and_zero_biases(key):
    layer = nets.residual_mlp(1, 100, recipe=nets.PAPER_RECIPE).init(key)["block_0"]["second"]
    assert layer["kernel"].std() == pytest.approx(0.01, rel=0.05)
    assert not layer["bias"].any()


@pytest.mark.slow
def test_rematerialization_preserves_gradient(moves, key, monkeypatch):
    def compute_gradient():
        nets.residual_mlp.cache_clear()
        model = nets.residual_mlp(2, 12, recipe=nets.Recipe(init_sd=0.1))
        position = jax.tree.map(lambda leaf: jnp.asarray(leaf[5]), moves.observation)
        move = jnp.asarray(moves.action[5])
        return jax.jit(jax.grad(model.training.loss))(model.init(key), key, position, move)

    expected = compute_gradient()
    monkeypatch.setattr(nets.mlp, "_MIN_REMATERIALIZED_SIZE", 0)
    chex.assert_trees_all_close(compute_gradient(), expected, rtol=1e-7, atol=1e-6)
