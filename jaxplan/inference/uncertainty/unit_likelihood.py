"""The exact likelihood of many units at once, each under its own parameters.

A unit is one fit of a `FitPartition`. Coordinates are those of the model's `BoundedTransform`.
"""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike
from jaxtyping import Bool, Float, Int

from jaxplan.core.model import Model
from jaxplan.inference.blocks import pad_blocks
from jaxplan.inference.partitions import FitPartition
from jaxplan.inference.simulation.replay import (
    TrialRecord,
    compute_block_log_probs,
    get_trial_records,
)
from jaxplan.inference.unconstrained import decode_coordinates
from jaxplan.runtime.batching import map_rows
from jaxplan.runtime.pytrees import take_rows

_DRAW_BATCH_SIZE = 4


class BlockBatch(NamedTuple):
    """Blocks of trials that are padded to one length."""

    unit_index: Int[ArrayLike, " _blocks"]
    trial_index: Int[ArrayLike, "_blocks _length"]
    records: TrialRecord
    is_scored: Bool[ArrayLike, "_blocks _length"]


def build_block_batches(model: Model, partition: FitPartition) -> list[BlockBatch]:
    """Returns the trials of all units, in one batch for each padded length."""
    records = get_trial_records(partition.trials)
    batches = []
    for blocks in pad_blocks(model, partition.trials, partition.fit_index, partition.trial_index):
        trial_index = blocks.trial_index[blocks.block_index]
        block_records = take_rows(records, trial_index)
        batches.append(BlockBatch(blocks.fit_index, trial_index, block_records, blocks.is_scored))
    return batches


def _compute_batch_log_probs(
    model: Model, batch: BlockBatch, coordinates: Float[Array, "units entries"]
) -> Float[Array, "blocks length"]:
    """Returns the log likelihood of each trial of `batch`, or 0 where it is not scored."""
    model, unit_params = decode_coordinates(model, coordinates)
    params = take_rows(unit_params, batch.unit_index)
    log_probs = jax.vmap(functools.partial(compute_block_log_probs, model))(params, batch.records)
    return jnp.where(batch.is_scored, log_probs, 0)


def compute_unit_log_likelihoods(
    model: Model,
    batches: list[BlockBatch],
    coordinates: Float[Array, "units entries"],
    is_valid: Array | None = None,
) -> Float[Array, " units"]:
    """Returns each unit's log likelihood. This is a pure function, and one for `map_rows`."""
    totals = jnp.zeros(len(coordinates))
    for batch in batches:
        block_totals = _compute_batch_log_probs(model, batch, coordinates).sum(axis=1)
        totals = totals.at[batch.unit_index].add(block_totals)
    return totals


def _compute_trial_log_likelihoods(
    model: Model,
    inputs: tuple[list[BlockBatch], Int[Array, " scored"]],
    coordinates: Float[Array, "units entries"],
    is_valid: Array,
) -> Float[Array, " scored"]:
    batches, offsets = inputs
    log_probs = [_compute_batch_log_probs(model, batch, coordinates).ravel() for batch in batches]
    return jnp.concatenate(log_probs)[offsets]


def score_units(
    model: Model, batches: list[BlockBatch], draws: Float[np.ndarray, "draws units entries"]
) -> Float[np.ndarray, "draws units"]:
    """Returns the log likelihood of each unit under each of `draws`."""
    get_rows = functools.partial(take_rows, draws)
    return map_rows(
        compute_unit_log_likelihoods, model, batches, get_rows, len(draws), _DRAW_BATCH_SIZE
    )


def score_trials(
    model: Model, batches: list[BlockBatch], draws: Float[np.ndarray, "draws units entries"]
) -> Float[np.ndarray, "draws scored"]:
    """Returns the log likelihood of each scored trial, in their order, under each of `draws`."""
    trial_index = np.concatenate([np.ravel(batch.trial_index) for batch in batches])
    offsets = np.flatnonzero(np.concatenate([np.ravel(batch.is_scored) for batch in batches]))
    inputs = batches, offsets[np.argsort(trial_index[offsets])]
    get_rows = functools.partial(take_rows, draws)
    return map_rows(
        _compute_trial_log_likelihoods, model, inputs, get_rows, len(draws), _DRAW_BATCH_SIZE
    )
