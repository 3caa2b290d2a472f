"""Trains the bundled emulator of planners with mechanisms or reweightings on self-play.

It starts from the base planner's emulator, and resumes after an interruption.
"""

import functools
from pathlib import Path
from typing import NamedTuple

import jax
import tyro
from jaxtyping import PRNGKeyArray

import jaxplan
from jaxplan import search
from jaxplan.core.transforms import BoundedTransform
from jaxplan.runtime.prng import make_numpy_generator
from jaxplan.runtime.pytrees import PyTree, take_rows
from jaxplan.search.emulator.examples import (
    Examples,
    concatenate_examples,
    sample_params_near_fits,
    simulate_participants,
)
from jaxplan.search.emulator.surrogate import (
    EXTENDED_WEIGHTS_PATH,
    EmulatorSpec,
    init_weights,
    load_bundled_weights,
)
from jaxplan.search.emulator.training import attach_emulator, train_weights
from scripts.train_emulator import (
    Budget,
    build_training_planner,
    label_without_lapses,
    load_or_compute,
    sample_broad_params,
    subsample_examples,
    write_weights,
)


class Shard(NamedTuple):
    """A subset of the examples: its budget, its additional extensions and its relative size."""

    budget: Budget
    extensions: tuple[str, ...]
    fraction: float


# These barely slow the search, so every shard includes them.
COMMON_EXTENSIONS = (
    "attack_weights",
    "overlap",
    *(name for name, mechanism in search.MECHANISMS.items() if not mechanism.looks_ahead),
)
# The fraction of examples in which each common extension is active.
ACTIVE_FRACTIONS = (
    dict.fromkeys(COMMON_EXTENSIONS, 0.2)
    | dict.fromkeys(("attack_weights", "overlap", "squares"), 0.5)
    | dict.fromkeys(("first_move", "last_move"), 0.6)
)
SHARDS = [
    Shard("geometric", (), 0.45),
    Shard("geometric", ("defensive",), 0.3),
    Shard("geometric", ("phantom",), 0.08),
    Shard("geometric", ("defensive", "phantom"), 0.05),
    Shard("fixed", (), 0.08),
    Shard("fixed", ("defensive", "phantom"), 0.04),
]
FITTED_EXTENSIONS = (
    "attack_weights",
    "overlap",
    "squares",
    "first_move",
    "last_move",
    "interactions",
)


def generate_broad_examples(shard: Shard, positions: jaxplan.Trials, key: PRNGKeyArray) -> Examples:
    """Labels `positions` under random subsets of the extensions, with randomly scaled weights."""
    rng = make_numpy_generator(key)
    example_count = len(positions)
    params = sample_broad_params(rng, example_count)
    extensions = (*COMMON_EXTENSIONS, *shard.extensions)
    for name in extensions:
        transform = BoundedTransform(search.EXTENSIONS[name])
        is_active = rng.random(example_count) < ACTIVE_FRACTIONS.get(name, 1)
        scales = is_active * rng.lognormal(0, 0.5, example_count)
        coordinates = scales[:, None] * transform.sample(rng, example_count)
        params |= transform.to_params(transform.clip(coordinates))
    planner = search.planner(shard.budget, extension=extensions)
    return label_without_lapses(planner, params, positions, key)


def generate_examples_near_fits(
    weights: PyTree, extensions: tuple[str, ...], moves: jaxplan.Trials, key: PRNGKeyArray
) -> Examples:
    """Returns examples near fits to `moves`, of a planner with the additional `extensions`."""
    planner = search.planner(extension=(*FITTED_EXTENSIONS, *extensions))
    emulator_spec = EmulatorSpec(planner.spec, {}, planner.budget, is_bundled=True)
    emulated_planner = attach_emulator(planner, emulator_spec, weights)
    params = sample_params_near_fits(emulated_planner, moves, key, priors=["model"])
    return label_without_lapses(planner, params, moves, key)


def main(
    work_directory: Path = Path("results/extended-emulator"), examples: int = 1_000_000
) -> None:
    """Trains the bundled extended emulator, and replaces its file.

    Args:
        work_directory: The directory for cached examples and checkpoints.
        examples: The number of examples to sample throughout the parameter bounds.
    """
    jaxplan.use_all_cores()
    keys = iter(jax.random.split(jax.random.key(0), 100))
    # The extensions make the fitted planners misspecified, as they are for human data.
    generating_planner = build_training_planner(
        extension=("orientation_weights", "class_drop", "first_move", "last_move")
    )
    simulate_moves = functools.partial(
        simulate_participants, generating_planner, next(keys), examples // 4
    )
    moves = load_or_compute(work_directory / "self-play.pickle", simulate_moves)

    broad_shards = []
    for shard_index, shard in enumerate(SHARDS):
        rng = make_numpy_generator(next(keys))
        positions = moves[rng.choice(len(moves), int(shard.fraction * examples))]
        generate_shard = functools.partial(generate_broad_examples, shard, positions, next(keys))
        broad_shards.append(
            load_or_compute(work_directory / f"broad-{shard_index}.pickle", generate_shard)
        )
    broad_examples = concatenate_examples(*broad_shards)
    weights = init_weights(next(keys), take_rows(broad_examples.setting, 0))
    weights |= load_bundled_weights(is_extended=False)
    weights = train_weights(
        weights,
        broad_examples,
        next(keys),
        epoch_count=2,
        learning_rate=1e-3,
        checkpoint=work_directory / "broad",
        progress=True,
    )

    replayed_examples = subsample_examples(broad_examples, 0.2, next(keys))
    fitted_shards = []
    for shard_index, extensions in enumerate([(), ("defensive",)]):
        fitted_moves = moves[moves.participant % 4 == shard_index]
        generate_shard = functools.partial(
            generate_examples_near_fits, weights, extensions, fitted_moves, next(keys)
        )
        cache_path = work_directory / f"near-fits-{shard_index}.pickle"
        fitted_shards.append(load_or_compute(cache_path, generate_shard))
    weights = train_weights(
        weights,
        concatenate_examples(replayed_examples, *fitted_shards),
        next(keys),
        epoch_count=2,
        learning_rate=3e-4,
        checkpoint=work_directory / "near-fits",
        progress=True,
    )
    write_weights(EXTENDED_WEIGHTS_PATH, weights)


if __name__ == "__main__":
    tyro.cli(main)
