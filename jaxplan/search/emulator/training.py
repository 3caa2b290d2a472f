"""Trains an emulator on a planner's self-play, and caches it in a file."""

import dataclasses
import functools
from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array
from jaxtyping import Float, Int, PRNGKeyArray

from jaxplan import board as boards
from jaxplan.board import Position
from jaxplan.core.components import Learning, Training
from jaxplan.core.errors import InputError, as_path, check_count
from jaxplan.core.model import Model, get_parameter_shapes
from jaxplan.core.transforms import BoundedTransform
from jaxplan.core.trials import make_trials
from jaxplan.inference.simulation.sampling import simulate
from jaxplan.inference.training.loop import train
from jaxplan.runtime.files import write_atomically
from jaxplan.runtime.prng import KeyStream, derive_stream_key, make_numpy_generator
from jaxplan.runtime.pytrees import PyTree, flatten_by_name, take_rows
from jaxplan.search.composition import NestedPlanner, find_planners
from jaxplan.search.emulator.examples import (
    Examples,
    concatenate_examples,
    label_positions,
    sample_broad_coordinates,
    sample_params_near_fits,
    simulate_participants,
)
from jaxplan.search.emulator.surrogate import (
    EmulatorSpec,
    compute_log_probs,
    init_weights,
    load_bundled_weights,
    load_emulator,
    save_emulator,
)
from jaxplan.search.fingerprints import compute_algorithm_fingerprints, has_same_algorithms

_MIN_EXAMPLE_COUNT = 2000
_MAX_EXAMPLE_COUNT = 10**7
_BATCH_SIZE = 128
# Every 50th example is held out for validation.
_VALIDATION_STRIDE = 50
# The smallest network input for a parameter on a log scale, as a fraction of its lower bound.
_MIN_LOG_SCALE_FRACTION = 0.1
_SIGNATURE_MOVE_COUNT = 1000
# Rounding on another processor changes a few of the signature's moves.
_MAX_SIGNATURE_MISMATCH_FRACTION = 0.005


def _build_optimizer(peak_rate: float, step_count: int) -> optax.GradientTransformation:
    """Returns Muon with a linear warmup to `peak_rate` and a linear decay to 0."""
    warmup_step_count = step_count // 30 + 1
    warmup_schedule = optax.linear_schedule(0, peak_rate, warmup_step_count)
    decay_schedule = optax.linear_schedule(peak_rate, 0, step_count - warmup_step_count)
    schedule = optax.join_schedules([warmup_schedule, decay_schedule], [warmup_step_count])
    # For this network, Muon reaches Adam's loss in a fraction of the steps.
    muon = optax.contrib.muon(schedule, consistent_rms=0.2, weight_decay=0.01)
    return optax.chain(optax.clip_by_global_norm(1.0), muon)


def train_weights(
    initial_weights: PyTree,
    examples: Examples,
    key: PRNGKeyArray,
    epoch_count: int,
    learning_rate: float,
    **train_options: Any,
) -> PyTree:
    """Returns `initial_weights` after training on `examples`. `train_options` go to `train`."""

    def compute_example_log_probs(
        weights: PyTree, example: Examples, state: None = None
    ) -> Float[Array, " 36"]:
        return compute_log_probs(weights, example.setting, jnp.asarray(example.board))

    def compute_loss(
        weights: PyTree, key: PRNGKeyArray, example: Examples, move: Int[Array, ""]
    ) -> Float[Array, ""]:
        # The loss averages over all sampled moves. `move` is only the first, for validation.
        return -compute_example_log_probs(weights, example)[example.moves].mean()

    network = Model(
        init=lambda key: jax.tree.map(jnp.array, initial_weights),
        log_probs=compute_example_log_probs,
        training=Training(
            loss=compute_loss,
            optimizer=functools.partial(_build_optimizer, learning_rate),
            batch_size=_BATCH_SIZE,
            epochs=epoch_count,
            patience=None,
            settings={"epochs": epoch_count, "rate": learning_rate},
        ),
    )
    trials = make_trials(examples, np.asarray(examples.moves)[:, 0])
    is_held_out = np.arange(len(trials)) % _VALIDATION_STRIDE == 0
    trained = train(network, trials[~is_held_out], trials[is_held_out], key=key, **train_options)
    return trained.params


def _check_emulator_support(model: Model) -> None:
    """Raises `InputError` unless `model` is stateless and has only bounded scalar parameters."""
    shapes = get_parameter_shapes(model)
    spec = flatten_by_name(model.spec)
    if model.supports(Learning) or not shapes or shapes.keys() != spec.keys():
        raise InputError(
            "An emulator needs a model that does not learn and has a spec for every parameter."
        )
    for name, param in spec.items():
        if shapes[name]:
            raise InputError(
                f"An emulator needs scalar parameters, and '{name}' has shape {shapes[name]}. "
                "Call train_emulator before vary."
            )
        if not np.isfinite(param.bounds).all():
            raise InputError(f"An emulator needs finite bounds, and '{name}' has {param.bounds}.")


def build_emulator_spec(model: Model) -> EmulatorSpec:
    """Describes the first planner in `model`, or the default planner if it contains none."""
    nested_planners = find_planners(model)
    if not nested_planners:
        return EmulatorSpec(model.spec, fixed={}, budget="geometric", is_bundled=False)
    # The network's inputs describe one planner. It learns any other from the model's parameters.
    nested = nested_planners[0]
    return EmulatorSpec(
        model.spec,
        fixed=nested.planner.fixed,
        budget=nested.planner.budget,
        is_bundled=False,
        mechanisms=nested.planner.mechanisms,
        expand_params=functools.partial(_expand_params, nested) if nested.path else None,
        algorithm=nested.planner.algorithm,
    )


def _expand_params(nested: NestedPlanner, params: PyTree, position: Position) -> PyTree:
    """Maps the enclosing model's `params` to the `nested` planner's values for the network."""
    values = nested.expand_params(params, position)
    if nested.is_mixed:
        del values["lapse_rate"]  # It applies to only some of the mixture's moves.
    for name, param in nested.planner.spec.items():
        # The network takes the logarithm of these values, and `fix` may set one to 0.
        if param.scale == "log" and name != "lapse_rate":
            lower_bound, _ = param.bounds
            values[name] = jnp.maximum(values[name], _MIN_LOG_SCALE_FRACTION * lower_bound)
    return values


def _compute_signature(model: Model) -> dict[str, Any]:
    """Returns the bounds of `model` and its seeded moves on fixed boards, which identify it."""
    move_count = _SIGNATURE_MOVE_COUNT
    rng = np.random.RandomState(0)  # The legacy generator's stream is the same in all versions.
    random_boards = np.zeros((move_count, boards.SQUARES), np.int8)
    for board_index, board in enumerate(random_boards):
        piece_count = board_index % 7  # Up to 6 pieces cannot form four in a row.
        occupied_squares = rng.permutation(boards.SQUARES)[:piece_count]
        board[occupied_squares] = np.resize([-1, 1], piece_count)
    positions = Position(
        board=random_boards,
        previous=np.full((move_count, 2), boards.UNKNOWN, np.int8),
        participant=np.zeros(move_count, int),
    )
    trials = make_trials(positions, np.full(move_count, -1))
    transform = BoundedTransform(model.spec)
    params = transform.to_params(transform.clip(rng.normal(0, 0.5, (move_count, len(transform)))))
    moves = simulate(model, params, trials, key=jax.random.key(0))
    bounds = {name: list(param.bounds) for name, param in flatten_by_name(model.spec).items()}
    return {"bounds": bounds, "moves": moves.ravel().tolist()}


def _check_signature(path: Path, stored: Mapping[str, Any], expected: Mapping[str, Any]) -> None:
    """Raises `InputError` unless the signature `stored` in `path` matches `expected`."""
    if not has_same_algorithms(stored.get("algorithms", []), expected.get("algorithms", [])):
        raise InputError(
            f"{path} contains the emulator of another search algorithm. Choose another path."
        )
    if (
        stored.get("bounds") != expected["bounds"]
        or np.not_equal(stored["moves"], expected["moves"]).mean()
        > _MAX_SIGNATURE_MISMATCH_FRACTION
    ):
        raise InputError(f"{path} contains the emulator of another model. Choose another path.")
    if stored.get("has_nested_planner", False) != expected["has_nested_planner"]:
        raise InputError(
            f"{path} contains an emulator that was trained on different inputs. Before jaxplan "
            "0.5.0, they omitted the budget, lesions and mechanisms of a planner inside fix, tie "
            "or mix. Choose another path to train it again."
        )


def attach_emulator(model: Model, emulator_spec: EmulatorSpec, weights: PyTree) -> Model:
    """Returns `model` with the emulator that has `weights` as its surrogate."""
    return dataclasses.replace(model, surrogate=emulator_spec.build_surrogate(weights))


def _fine_tune_weights(
    model: Model,
    emulator_spec: EmulatorSpec,
    key: PRNGKeyArray,
    example_count: int,
    show_progress: bool,
) -> PyTree:
    """Returns the bundled weights after two stages of training on simulations of `model`."""
    self_play_key, broad_key, broad_training_key, fit_key, label_key, final_training_key = (
        jax.random.split(key, 6)
    )
    # Layers that the bundled emulator lacks keep their initial weights.
    initial_setting = emulator_spec.build_setting(model.init(key), Position(boards.empty()))
    bundled_weights = load_bundled_weights(emulator_spec.is_extended, emulator_spec.algorithm_name)
    weights = init_weights(key, initial_setting) | bundled_weights

    # Stage 1 covers the whole parameter space, with three quarters of the examples.
    moves = simulate_participants(model, self_play_key, example_count // 4)
    positions = moves[np.arange(example_count - len(moves)) % len(moves)]
    transform = BoundedTransform(model.spec)
    coordinates = sample_broad_coordinates(
        transform, make_numpy_generator(broad_key), len(positions)
    )
    broad_params = transform.to_params(coordinates)
    broad_examples = label_positions(model, emulator_spec, broad_params, positions, broad_key)
    weights = train_weights(
        weights,
        broad_examples,
        broad_training_key,
        epoch_count=2,
        learning_rate=1e-3,
        progress="emulator" if show_progress else False,
    )

    # Stage 2 corrects the emulator where fits converge, because they exploit its errors.
    emulated_model = attach_emulator(model, emulator_spec, weights)
    fitted_params = sample_params_near_fits(emulated_model, moves, fit_key)
    fitted_examples = label_positions(model, emulator_spec, fitted_params, moves, label_key)
    replayed_examples = take_rows(broad_examples, slice(len(moves)))
    return train_weights(
        weights,
        concatenate_examples(fitted_examples, replayed_examples),
        final_training_key,
        epoch_count=2,
        learning_rate=3e-4,
        progress="emulator near fits" if show_progress else False,
    )


def train_emulator(
    model: Model,
    *,
    key: PRNGKeyArray,
    examples: int = 300_000,
    path: str | PathLike[str] | None = None,
    progress: bool = False,
) -> Model:
    """Trains an emulator for a modified planner, so that `fit` can use gradients.

    Training starts from the bundled emulator and uses the model's self-play. It first samples
    parameters throughout their bounds, and then near the estimates that fits converge to.

    Args:
        model: A model of four-in-a-row that observes only the board. Its parameters must be
            bounded scalars.
        key: A JAX random key.
        examples: The number of positions to simulate. The run time is proportional to it.
        path: The file in which to cache the emulator. If it exists, it is loaded instead.
        progress: Whether to show progress bars on standard error.

    Returns:
        A copy of `model` whose `surrogate` is the emulator.

    Raises:
        InputError: If `model` is not supported, or `path` contains the emulator of a model with
            different bounds or different moves.
    """
    check_count("examples", examples, minimum=_MIN_EXAMPLE_COUNT, maximum=_MAX_EXAMPLE_COUNT)
    _check_emulator_support(model)
    emulator_spec = build_emulator_spec(model)
    key = derive_stream_key(key, KeyStream.EMULATE)
    if path is None:
        weights = _fine_tune_weights(model, emulator_spec, key, examples, progress)
        return attach_emulator(model, emulator_spec, weights)

    path = as_path(path)
    has_nested_planner = emulator_spec.expand_params is not None
    signature = {**_compute_signature(model), "has_nested_planner": has_nested_planner}
    algorithm_fingerprints = compute_algorithm_fingerprints(model)
    if algorithm_fingerprints:
        signature["algorithms"] = algorithm_fingerprints
    if not path.exists():
        # The file is opened first, so that an unwritable path fails before training.
        with write_atomically(path) as temporary_path, temporary_path.open("wb") as file:
            weights = _fine_tune_weights(model, emulator_spec, key, examples, progress)
            save_emulator(file, weights, signature)
    weights, stored_signature = load_emulator(path)
    _check_signature(path, stored_signature, signature)
    return attach_emulator(model, emulator_spec, weights)
