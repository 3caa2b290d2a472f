"""Pretrains the line network's bundled weights on the planner's self-play.

Each simulated participant's embedding is their ten standardized planner parameters, so the
embedding dimensions are already informative when training on human data starts.
"""

import dataclasses
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import tyro
from flax import traverse_util
from jax import Array
from jax.typing import ArrayLike
from jaxtyping import Float, Int, PRNGKeyArray

import jaxplan
from jaxplan import Position, nets, search
from jaxplan.core.transforms import BoundedTransform
from jaxplan.nets.line_layers import EMBEDDING_SIZE
from jaxplan.nets.recipes import build_training
from jaxplan.runtime.prng import make_numpy_generator
from jaxplan.runtime.pytrees import PyTree

WEIGHTS_PATH = Path(nets.__file__).with_name("line_net.npz")


class Example(NamedTuple):
    """A position, and the fixed embedding of the simulated participant who moves in it."""

    position: Position
    embedding: Float[ArrayLike, "*batch 16"]


def simulate_examples(key: PRNGKeyArray, game_count: int) -> jaxplan.Trials:
    """Returns moves that observe an `Example`, from one game of each of `game_count` planners."""
    planner = search.planner()
    transform = BoundedTransform(planner.spec)
    coordinates = transform.sample(make_numpy_generator(key), game_count, std_factor=1.3)
    params = transform.to_params(coordinates)
    moves = jaxplan.rollout(
        planner, params, jaxplan.FOUR_IN_A_ROW, key=key, participants=game_count
    )
    standardized = (coordinates - coordinates.mean(axis=0)) / coordinates.std(axis=0)
    embeddings = np.pad(standardized, [(0, 0), (0, EMBEDDING_SIZE - len(transform))])
    move_embeddings = embeddings[moves.participant].astype(np.float16)
    return moves.replace(observation=Example(moves.observation, move_embeddings))


def build_pretraining_model(recipe: nets.Recipe) -> jaxplan.Model:
    """Returns a line network that reads the embedding from each `Example` and does not train it."""
    network: Any = nets.line_net(["simulated"], pretrained=False, recipe=recipe)

    def build_network_inputs(member_weights: PyTree, example: Example) -> tuple[PyTree, Position]:
        """Returns parameters and a position that make `example` the only participant's."""
        params = {"members": member_weights, "people": jnp.float32(example.embedding)[None]}
        return params, example.position._replace(known_as=0)

    def compute_log_probs(
        member_weights: PyTree, example: Example, state: None = None
    ) -> Float[Array, " 36"]:
        params, position = build_network_inputs(member_weights, example)
        return network.log_probs(params, position)

    def compute_loss(
        member_weights: PyTree, key: PRNGKeyArray, example: Example, move: Int[Array, ""]
    ) -> Float[Array, ""]:
        params, position = build_network_inputs(member_weights, example)
        return network.training.loss(params, key, position, move)

    return jaxplan.Model(
        init=lambda key: network.init(key)["members"],
        log_probs=compute_log_probs,
        training=build_training(recipe, lambda example_count: {}, compute_loss, {}),
    )


def main(games: int = 150_000, epochs: int = 1, batch: int = 256, out: Path = WEIGHTS_PATH) -> None:
    """Simulates games, trains the line network on them, and writes its weights.

    Args:
        games: The number of games. Each has its own parameters, from the planner's widened prior.
        epochs: The number of passes over the moves.
        batch: The number of moves per training step.
        out: The path of the `.npz` file to write.
    """
    jaxplan.use_all_cores()
    key = jax.random.key(0)
    examples = simulate_examples(key, games)
    recipe = dataclasses.replace(
        nets.LINE_RECIPE,
        learning_rate=5e-3,
        weight_decay=0.02,
        dropout=0,
        epochs=epochs,
        batch_size=batch,
    )
    trained = jaxplan.train(build_pretraining_model(recipe), examples, key=key, progress=True)
    print(f"{len(examples):,} moves on {jax.devices()}\n{trained.history}")
    flat_weights: Any = traverse_util.flatten_dict(trained.params, sep=".")
    arrays = {name: weights.astype(np.float16) for name, weights in flat_weights.items()}
    np.savez_compressed(out, **arrays)


if __name__ == "__main__":
    tyro.cli(main)
