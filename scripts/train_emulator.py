"""Trains the bundled emulator of the base planner on self-play.

It takes about 45 minutes on two cores. Each stage is cached in the work directory, so the same
command resumes after an interruption.
"""

import functools
import pickle
from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal, NamedTuple

import jax
import numpy as np
import tyro
from jaxtyping import Float, PRNGKeyArray

import jaxplan
from jaxplan import Normal, search
from jaxplan.core.transforms import BoundedTransform
from jaxplan.runtime.files import write_atomically
from jaxplan.runtime.prng import make_numpy_generator
from jaxplan.runtime.pytrees import PyTree, take_rows
from jaxplan.search.composition import resolve_planner
from jaxplan.search.emulator.examples import (
    SAMPLES_PER_POSITION,
    Examples,
    concatenate_examples,
    label_positions,
    sample_broad_coordinates,
    sample_params_near_fits,
    simulate_participants,
)
from jaxplan.search.emulator.surrogate import (
    BASE_WEIGHTS_PATH,
    EmulatorSpec,
    init_weights,
    save_emulator,
)
from jaxplan.search.emulator.training import attach_emulator, train_weights
from jaxplan.search.parameters import get_lesions

type Budget = Literal["geometric", "fixed"]


class Variant(NamedTuple):
    """A planner to fit during training, and the number of simulated moves to fit it to."""

    budget: Budget
    lesions: tuple[str, ...]
    move_count: int


# The distribution of most training examples. It is independent of the planner's default prior.
TRAINING_PRIOR = {
    "pruning_threshold": Normal(2.5, 0.9, "log"),
    "stopping_probability": Normal(0.005, 1.5, "log"),
    "feature_drop": Normal(0.27, 0.15),
    "lapse_rate": Normal(0.04, 0.7, "log"),
    "passive_scale": Normal(0.8, 0.45, "log"),
    "center": Normal(0.6, 0.55),
    "connected_two": Normal(1, 0.55),
    "unconnected_two": Normal(0.6, 0.55),
    "three": Normal(4.2, 1.5),
    "four": Normal(14, 6),
}
# The fraction of examples that have each lesion.
LESION_FRACTIONS = dict.fromkeys(search.LESIONS, 0.015)
LESION_FRACTIONS |= {"tree": 0.05, "pruning": 0.05, "noise": 0.07}
SHARD_BUDGETS: tuple[Budget, ...] = ("geometric", "geometric", "fixed") * 2
EXAMPLES_PER_SHARD = 330_000
REFINEMENT_ROUND_COUNT = 2
FITTED_VARIANTS = [
    Variant("geometric", lesions=(), move_count=60_000),
    Variant("fixed", lesions=(), move_count=24_000),
    *(Variant("geometric", lesions=(lesion,), move_count=6000) for lesion in search.LESIONS),
]


def build_training_planner(*args: Any, **kwargs: Any) -> Any:
    """Returns `search.planner(*args, **kwargs)` with `TRAINING_PRIOR` as its prior."""
    planner = search.planner(*args, **kwargs)
    priors = {name: prior for name, prior in TRAINING_PRIOR.items() if name in planner.spec}
    return jaxplan.with_prior(planner, priors)


def label_without_lapses(
    planner: search.Planner,
    params: PyTree,
    positions: jaxplan.Trials,
    key: PRNGKeyArray,
    sample_count: int = SAMPLES_PER_POSITION,
) -> Examples:
    """Labels `positions` with `lapse_rate=0`, because the emulator adds lapses analytically."""
    params = {"noise_scale": 1.0, **params, "lapse_rate": 0.0}
    emulator_spec = EmulatorSpec(
        planner.spec, {}, planner.budget, is_bundled=True, algorithm=planner.algorithm
    )
    return label_positions(planner, emulator_spec, params, positions, key, sample_count)


def sample_broad_params(
    rng: np.random.Generator, sample_count: int, model: jaxplan.Model | None = None
) -> dict[str, Float[np.ndarray, " samples"]]:
    """Samples the parameters of `model`, by default the base planner, with random lesions."""
    model = model or build_training_planner()
    lesions = get_lesions(resolve_planner(model).planner.algorithm)
    transform = BoundedTransform(model.spec)
    params = transform.to_params(sample_broad_coordinates(transform, rng, sample_count))
    for lesion, fraction in LESION_FRACTIONS.items():
        has_lesion = rng.random(sample_count) < fraction
        for name, value in lesions.get(lesion, {}).items():
            # Only `noise_scale` is not in the spec, and its default is 1.
            params[name] = np.where(has_lesion, value, params.get(name, 1.0))
    return params


def generate_broad_examples(budget: Budget, key: PRNGKeyArray) -> Examples:
    """Returns one shard of self-play positions, labelled under `sample_broad_params`."""
    self_play_key, params_key, label_key = jax.random.split(key, 3)
    moves = simulate_participants(build_training_planner(), self_play_key, EXAMPLES_PER_SHARD // 4)
    positions = moves[np.arange(EXAMPLES_PER_SHARD) % len(moves)]
    params = sample_broad_params(make_numpy_generator(params_key), len(positions))
    return label_without_lapses(search.planner(budget), params, positions, label_key)


def generate_examples_near_fits(weights: PyTree, key: PRNGKeyArray) -> Examples:
    """Returns examples near the estimates of fits that use the emulator with `weights`."""
    # The extensions make the fitted planners misspecified, as they are for human data.
    generating_planner = build_training_planner(
        extension=("orientation_weights", "class_drop", "opponent_scale")
    )
    shards = []
    for variant_index, variant in enumerate(FITTED_VARIANTS):
        variant_key = jax.random.fold_in(key, variant_index)
        self_play_key, fit_key, label_key = jax.random.split(variant_key, 3)
        moves = simulate_participants(generating_planner, self_play_key, variant.move_count)
        planner = build_training_planner(variant.budget, lesion=variant.lesions)
        emulator_spec = EmulatorSpec(planner.spec, planner.fixed, variant.budget, is_bundled=True)
        emulated_planner = attach_emulator(planner, emulator_spec, weights)
        params = {**sample_params_near_fits(emulated_planner, moves, fit_key), **planner.fixed}
        shards.append(
            label_without_lapses(search.planner(variant.budget), params, moves, label_key)
        )
    return concatenate_examples(*shards)


def subsample_examples(examples: Examples, fraction: float, key: PRNGKeyArray) -> Examples:
    """Returns a random subset that contains each of `examples` with probability `fraction`."""
    example_count = np.shape(examples.board)[0]
    return take_rows(examples, make_numpy_generator(key).random(example_count) < fraction)


def load_or_compute[Result](cache_path: Path, compute_result: Callable[[], Result]) -> Result:
    """Returns the pickle in `cache_path`. If it is missing, `compute_result` creates it first."""
    if not cache_path.exists():
        with write_atomically(cache_path) as temporary_path:
            temporary_path.write_bytes(pickle.dumps(compute_result()))
    return pickle.loads(cache_path.read_bytes())


def write_weights(path: Path, weights: PyTree) -> None:
    """Atomically replaces the emulator file at `path` with `weights`."""
    with write_atomically(path) as temporary_path, temporary_path.open("wb") as file:
        save_emulator(file, weights, metadata={})


def main(work_directory: Path = Path("results/emulator")) -> None:
    """Trains the bundled emulator, and replaces its file.

    Args:
        work_directory: The directory for cached examples and checkpoints.
    """
    jaxplan.use_all_cores()
    keys = iter(jax.random.split(jax.random.key(0), 100))
    shards = []
    for shard_index, budget in enumerate(SHARD_BUDGETS):
        generate_shard = functools.partial(generate_broad_examples, budget, next(keys))
        shards.append(
            load_or_compute(work_directory / f"broad-{shard_index}.pickle", generate_shard)
        )
    broad_examples = concatenate_examples(*shards)

    weights = init_weights(next(keys), take_rows(broad_examples.setting, 0))
    weights = train_weights(
        weights,
        broad_examples,
        next(keys),
        epoch_count=5,
        learning_rate=3e-3,
        checkpoint=work_directory / "broad",
        progress=True,
    )

    fitted_shards = []
    for round_index in range(REFINEMENT_ROUND_COUNT):
        generate_shard = functools.partial(generate_examples_near_fits, weights, next(keys))
        cache_path = work_directory / f"near-fits-{round_index}.pickle"
        fitted_shards.append(load_or_compute(cache_path, generate_shard))
        replayed_examples = subsample_examples(broad_examples, 0.4, next(keys))
        weights = train_weights(
            weights,
            concatenate_examples(replayed_examples, *fitted_shards),
            next(keys),
            epoch_count=1,
            learning_rate=3e-4,
            checkpoint=work_directory / f"round-{round_index}",
            progress=True,
        )
    write_weights(BASE_WEIGHTS_PATH, weights)


if __name__ == "__main__":
    tyro.cli(main)
