"""The emulator's training data: sampled parameters and positions, labelled by simulation."""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from jax import Array
from jax.typing import ArrayLike
from jaxtyping import Bool, Float, Int, PRNGKeyArray

from jaxplan.board import Position
from jaxplan.board.game import FOUR_IN_A_ROW
from jaxplan.core.binding import bind_params, merge_params
from jaxplan.core.model import Model
from jaxplan.core.transforms import BoundedTransform
from jaxplan.core.trials import Trials
from jaxplan.inference.fitting import fit
from jaxplan.inference.simulation.rollout import rollout_trials
from jaxplan.inference.simulation.sampling import simulate
from jaxplan.runtime.batching import map_rows
from jaxplan.runtime.prng import make_numpy_generator
from jaxplan.runtime.pytrees import PyTree, concatenate_rows, take_rows
from jaxplan.search.emulator.surrogate import EmulatorSpec, Setting

SAMPLES_PER_POSITION = 8
_MOVES_PER_PARTICIPANT = 120
# The standard deviation of the noise around a fit, in the optimizer's coordinates.
_FIT_JITTER_STD = 0.05


class Examples(NamedTuple):
    """Training examples for the emulator.

    Attributes:
        setting: The planner's parameters in each example.
        board: The board in each example.
        moves: Independent samples of the planner's move for that setting and board.
    """

    setting: Setting
    board: Int[ArrayLike, " *batch 36"]
    moves: Int[ArrayLike, " *batch samples"]


class _SettingInputs(NamedTuple):
    """The per-example arguments of `EmulatorSpec.build_setting`."""

    per_trial_params: PyTree
    position: Position


def concatenate_examples(*batches: Examples) -> Examples:
    """Returns the examples of all `batches`, in order."""
    return concatenate_rows(batches)


def sample_broad_coordinates(
    transform: BoundedTransform, rng: np.random.Generator, sample_count: int
) -> Float[np.ndarray, "samples parameters"]:
    """Samples coordinates from the widened prior, with some entries uniform within the bounds."""
    # The margin puts probability mass exactly on the bounds, where fits often converge.
    margin = 0.05 * (transform.upper - transform.lower)
    shape = (sample_count, len(transform))
    uniform_samples = rng.uniform(transform.lower - margin, transform.upper + margin, shape)
    # Most rows have few uniform entries, and a few rows have only uniform entries.
    uniform_fractions = rng.choice([0.03, 0.3, 1], size=(sample_count, 1), p=[0.85, 0.12, 0.03])
    is_uniform = rng.random(shape) < uniform_fractions
    prior_samples = transform.sample(rng, sample_count, std_factor=1.4)
    return transform.clip(np.where(is_uniform, uniform_samples, prior_samples))


def simulate_participants(model: Model, key: PRNGKeyArray, move_count: int) -> Trials:
    """Returns about `move_count` self-play moves of participants from the widened prior."""
    transform = BoundedTransform(model.spec)
    participant_count = max(move_count // _MOVES_PER_PARTICIPANT, 2)
    params = transform.to_params(
        transform.sample(make_numpy_generator(key), participant_count, std_factor=1.3)
    )
    return rollout_trials(
        model, params, FOUR_IN_A_ROW, key, participant_count, _MOVES_PER_PARTICIPANT
    )


def _build_example_setting(
    emulator_spec: EmulatorSpec,
    shared_params: PyTree,
    row: _SettingInputs,
    is_valid: Bool[Array, ""],
) -> Setting:
    """Returns the `Setting` of one example. The signature is the one that `map_rows` requires."""
    params = merge_params(shared_params, row.per_trial_params)
    return emulator_spec.build_setting(params, row.position)


def label_positions(
    model: Model,
    emulator_spec: EmulatorSpec,
    params: PyTree,
    positions: Trials,
    key: PRNGKeyArray,
    sample_count: int = SAMPLES_PER_POSITION,
) -> Examples:
    """Returns examples from simulating `model` in `positions`. `params` may vary by position."""
    moves = simulate(model, params, positions, key=key, samples=sample_count)
    bound_params = bind_params(model, params, len(positions), None)
    get_rows = functools.partial(
        take_rows, _SettingInputs(bound_params.per_row, positions.observation)
    )
    settings = map_rows(
        _build_example_setting, emulator_spec, bound_params.shared, get_rows, len(positions)
    )
    return Examples(settings, positions.observation.board, moves.astype(np.int8))


def sample_params_near_fits(
    model: Model, moves: Trials, key: PRNGKeyArray, priors: Sequence[Any] = ("model", "none")
) -> PyTree:
    """Fits each participant in `moves`, and returns the estimates plus noise for each move.

    Args:
        model: A model whose surrogate is the emulator in training.
        moves: The simulated moves to fit.
        key: The random key for the fits and the noise.
        priors: Values of `fit`'s `prior`, which are assigned to participants cyclically. A fit
            without a prior is the most likely to converge where the emulator is inaccurate.
    """
    transform = BoundedTransform(model.spec)
    coordinates = np.empty((len(moves), len(transform)))
    for prior_index, prior in enumerate(priors):
        uses_prior = moves.participant % len(priors) == prior_index
        subset = moves[uses_prior]
        fitted = fit(model, subset, by="participant", key=key, prior=prior, starts=1, repeats=0)
        coordinates[uses_prior] = transform.from_values(
            transform.flatten_params(fitted.params_for(subset))
        )
    jitter = _FIT_JITTER_STD * make_numpy_generator(key).standard_normal(coordinates.shape)
    return transform.to_params(transform.clip(coordinates + jitter))
