"""The layout of trials as padded blocks, over each of which a learner carries its state."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Int

from jaxplan.core.components import Learning
from jaxplan.core.model import Model
from jaxplan.core.trials import Trials
from jaxplan.inference.partitions import index_participant_blocks, rank_within_runs


class PaddedBlocks(NamedTuple):
    """Blocks of similar length, and the runs over them. A run is one block as used by one fit.

    Attributes:
        trial_index: The trial at each offset in each block. The last trial is repeated as padding.
        fit_index: The fit of each run, in ascending order.
        block_index: The row of `trial_index` for each run. Several runs may have the same block.
        is_scored: Whether the trial at each offset contributes to the likelihood of the run's fit.
    """

    trial_index: Int[np.ndarray, "blocks length"]
    fit_index: Int[np.ndarray, " runs"]
    block_index: Int[np.ndarray, " runs"]
    is_scored: Bool[np.ndarray, "runs length"]


def pad_blocks(
    model: Model,
    trials: Trials,
    fit_index: Int[np.ndarray, " pairs"],
    trial_index: Int[np.ndarray, " pairs"],
    max_padding_ratio: float = 4,
) -> list[PaddedBlocks]:
    """Returns the runs of all fits, in buckets of similar block length.

    Args:
        model: The model to be evaluated. Unless it learns, each trial is a block of length 1.
        trials: The trials of all fits.
        fit_index: The fit of each pair of a fit and one of its training trials, sorted.
        trial_index: The trial of each such pair.
        max_padding_ratio: The maximum ratio of a block's padded length to its true length. A
            smaller ratio makes more buckets, each of which is compiled separately.
    """
    if not model.supports(Learning):
        single_trials = np.arange(len(trials))[:, None]
        is_scored = np.ones((len(fit_index), 1), bool)
        return [PaddedBlocks(single_trials, fit_index, trial_index, is_scored)]

    trial_block = index_participant_blocks(trials)
    trial_order = np.argsort(trial_block, kind="stable")
    block_lengths = np.bincount(trial_block)
    block_starts = np.cumsum(block_lengths) - block_lengths
    block_count = len(block_lengths)
    trial_offset = np.empty(len(trials), int)
    trial_offset[trial_order] = rank_within_runs(trial_block[trial_order])

    pair_keys = fit_index * block_count + trial_block[trial_index]
    run_keys, pair_run = np.unique(pair_keys, return_inverse=True)
    run_fit, run_block = np.divmod(run_keys, block_count)
    # Bucket k holds the blocks that are shorter than the longest by a factor of ratio**k or more.
    run_bucket = np.log(block_lengths.max() / block_lengths[run_block]) // np.log(max_padding_ratio)

    def build_bucket(has_run: Bool[np.ndarray, " runs"]) -> PaddedBlocks:
        blocks, block_index = np.unique(run_block[has_run], return_inverse=True)
        lengths = block_lengths[blocks, None]
        padded_length = lengths.max()
        offsets = np.minimum(np.arange(padded_length), lengths - 1)
        padded_trials = trial_order[block_starts[blocks, None] + offsets]

        has_pair = has_run[pair_run]
        run_row = np.cumsum(has_run) - 1
        is_scored = np.zeros((len(block_index), padded_length), bool)
        is_scored[run_row[pair_run[has_pair]], trial_offset[trial_index[has_pair]]] = True
        return PaddedBlocks(padded_trials, run_fit[has_run], block_index, is_scored)

    return [build_bucket(run_bucket == bucket) for bucket in np.unique(run_bucket)]
