"""Trains the bundled emulators of fixed branching, fixed depth and MCTS on self-play.

Each starts from the emulator of best-first search, and takes about 5 minutes on one core. The
examples are cached in the work directory, so the same command resumes after an interruption.
"""

import functools
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np
import tyro
from jaxtyping import PRNGKeyArray

import jaxplan
from jaxplan import Normal, search
from jaxplan.runtime.prng import make_numpy_generator
from jaxplan.runtime.pytrees import PyTree
from jaxplan.search.emulator.examples import (
    Examples,
    concatenate_examples,
    simulate_participants,
)
from jaxplan.search.emulator.surrogate import get_weights_path, load_bundled_weights
from jaxplan.search.emulator.training import train_weights
from scripts.train_emulator import (
    Budget,
    build_training_planner,
    label_without_lapses,
    load_or_compute,
    sample_broad_params,
    write_weights,
)


class TrainingSize(NamedTuple):
    """The number of examples of one algorithm, and the number of passes over them."""

    example_count: int
    epoch_count: int


# The distributions that replace or extend `TRAINING_PRIOR`.
ALGORITHM_PRIORS = {
    "fixed_branching": {"branching_factor": Normal(5, 0.5, "log")},
    "fixed_depth": {"depth": Normal(3.8, 0.9)},
    "mcts": {
        "exploration_constant": Normal(0.6, 0.8, "log"),
        "stopping_probability": Normal(0.015, 1, "log"),
    },
}
# Searches cost more than training here, so they are spread over many positions.
SAMPLES_PER_POSITION = 3
SELF_PLAY_MOVE_COUNT = 72_000
FIXED_BUDGET_FRACTION = 0.15
TRAINING_SIZES = {
    "fixed_branching": TrainingSize(120_000, epoch_count=2),
    "fixed_depth": TrainingSize(90_000, epoch_count=1),
    "mcts": TrainingSize(90_000, epoch_count=1),
}


def simulate_varied_games(key: PRNGKeyArray) -> jaxplan.Trials:
    """Returns the self-play moves of many different best-first planners."""
    planner = build_training_planner(
        extension=("orientation_weights", "class_drop", "opponent_scale")
    )
    return simulate_participants(planner, key, SELF_PLAY_MOVE_COUNT)


def label_random_positions(
    planner: search.Planner, params: PyTree, moves: jaxplan.Trials, key: PRNGKeyArray
) -> Examples:
    """Returns an example for each row of `params`, in a position that is drawn from `moves`."""
    position_key, label_key = jax.random.split(key)
    example_count = len(params["center"])
    indices = make_numpy_generator(position_key).permutation(max(example_count, len(moves)))
    positions = moves[indices[:example_count] % len(moves)]
    return label_without_lapses(planner, params, positions, label_key, SAMPLES_PER_POSITION)


def generate_broad_examples(algorithm: str, moves: jaxplan.Trials, key: PRNGKeyArray) -> Examples:
    """Returns examples throughout the bounds of the parameters, with random lesions."""
    training_planner = jaxplan.with_prior(
        build_training_planner(algorithm=algorithm), ALGORITHM_PRIORS[algorithm]
    )
    fractions: dict[Budget, float] = {"geometric": 1}
    if "stopping_probability" in training_planner.spec:
        fractions = {"geometric": 1 - FIXED_BUDGET_FRACTION, "fixed": FIXED_BUDGET_FRACTION}
    shards = []
    for budget, shard_key in zip(fractions, jax.random.split(key, len(fractions)), strict=True):
        example_count = round(fractions[budget] * TRAINING_SIZES[algorithm].example_count)
        params = sample_broad_params(
            make_numpy_generator(shard_key), example_count, training_planner
        )
        planner = search.planner(budget, algorithm=algorithm)
        shards.append(label_random_positions(planner, params, moves, shard_key))
    return concatenate_examples(*shards)


def train_algorithm_emulator(
    algorithm: str, moves: jaxplan.Trials, key: PRNGKeyArray, directory: Path
) -> PyTree:
    """Returns the weights of best-first search after training on examples of `algorithm`."""
    example_key, training_key = jax.random.split(key)
    generate_examples = functools.partial(generate_broad_examples, algorithm, moves, example_key)
    return train_weights(
        load_bundled_weights(is_extended=False),
        load_or_compute(directory / f"{algorithm}-broad.pickle", generate_examples),
        training_key,
        epoch_count=TRAINING_SIZES[algorithm].epoch_count,
        learning_rate=7e-4,
        progress=True,
    )


def main(
    algorithms: tuple[str, ...] = tuple(ALGORITHM_PRIORS),
    work_directory: Path = Path("results/algorithm-emulators"),
) -> None:
    """Trains the bundled emulators, and replaces their files.

    Args:
        algorithms: The algorithms whose emulators to train.
        work_directory: The directory for cached examples.
    """
    self_play_key, *algorithm_keys = jax.random.split(jax.random.key(0), 1 + len(ALGORITHM_PRIORS))
    keys = dict(zip(ALGORITHM_PRIORS, algorithm_keys, strict=True))
    simulate_moves = functools.partial(simulate_varied_games, self_play_key)
    moves = load_or_compute(work_directory / "self-play.pickle", simulate_moves)
    for algorithm in algorithms:
        weights = train_algorithm_emulator(algorithm, moves, keys[algorithm], work_directory)
        # Half precision halves the file, and its rounding is far below the emulator's error.
        half_weights = jax.tree.map(lambda leaf: np.asarray(leaf, np.float16), weights)
        write_weights(get_weights_path(False, algorithm), half_weights)


if __name__ == "__main__":
    tyro.cli(main)
