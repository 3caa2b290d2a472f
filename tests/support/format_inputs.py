"""The simulated data and the models behind tests/formats, in calls that every release accepts."""

import jax
import jax.numpy as jnp
import numpy as np

import jaxplan
from jaxplan import nets

PLANNER_PARAMS = {
    "pruning_threshold": 2.5,
    "stopping_probability": 0.125,
    "feature_drop": 0.25,
    "lapse_rate": 0.1,
    "passive_scale": 1.2,
    "center": 0.8,
    "connected_two": 1.0,
    "unconnected_two": 0.4,
    "three": 3.5,
    "four": 10.0,
}
RUN_SETTINGS = {"seed": 0, "data": "simulated"}


def simulate_moves(game_count, seed=0):
    """Returns the first six moves of `game_count` random games, too few for a player to win."""
    random = np.random.RandomState(seed)  # Unlike that of a Generator, its stream never changes.
    boards = []
    squares = []
    for _ in range(game_count):
        board = np.zeros(36, np.int8)
        for square in random.permutation(36)[:6]:
            boards.append(board.copy())
            squares.append(square)
            board[square] = 1
            board = -board
    index = np.arange(len(squares))
    participants = np.array(["007", "p2"])[index % 2]
    return jaxplan.make_moves(np.array(boards), squares, participant=participants, game=index // 6)


def train_network(checkpoint):
    """Trains a small network for three epochs, saving each to the directory `checkpoint`."""
    network = nets.residual_mlp(1, 4, recipe=nets.Recipe(epochs=3))
    training = simulate_moves(200)
    validation = simulate_moves(10, seed=1)
    key = jax.random.key(0)
    return jaxplan.train(
        network, training, validation, key=key, checkpoint=checkpoint, save_every=0
    )


def fit_coin(journal):
    """Fits a Bernoulli simulator to 14 heads in 20 tosses with BADS, logging to `journal`."""
    coin = jaxplan.Model(
        spec={"heads": jaxplan.Param(0.5, (0.1, 0.9))},
        sample=lambda params, key, *_: jax.random.bernoulli(key, params["heads"]).astype(int),
    )
    tosses = jaxplan.make_trials(np.zeros(20, int), (np.arange(20) < 14).astype(int))
    key = jax.random.key(0)
    return jaxplan.fit(coin, tosses, key=key, evaluations=50, repeats=0, journal=journal)


def emulate_habit(path):
    """Returns a model that prefers the first empty square, with its emulator stored at `path`."""

    def sample_move(params, key, position, state=None):
        is_empty = position.board == 0
        bonus = params["habit"] * (jnp.arange(36) == is_empty.argmax())
        return jax.random.categorical(key, jnp.where(is_empty, bonus, -1e9))

    model = jaxplan.Model(spec={"habit": jaxplan.Param(2.0, (0, 5))}, sample=sample_move)
    return jaxplan.train_emulator(model, key=jax.random.key(0), examples=2000, path=path)
