"""The division of trials into subsets, for validation and cross-validation."""

from collections.abc import Sequence
from typing import Literal, cast, get_args

import jax
import numpy as np
from jax import Array
from jaxtyping import Int

from jaxplan.core.components import Learning
from jaxplan.core.errors import InputError, check_count
from jaxplan.core.labels import format_label_row
from jaxplan.core.model import Model
from jaxplan.core.streams import TrialStream
from jaxplan.core.trials import NO_FOLD, Trials, check_trials
from jaxplan.inference.partitions import (
    FitPartition,
    has_interleaved_folds,
    index_histories,
    index_participant_blocks,
    is_constant,
    rank_within_runs,
)
from jaxplan.runtime.prng import (
    KeyStream,
    derive_stream_key,
    make_numpy_generator,
    sample_permutation,
)

Split = Literal["file", "games", "people", "forward"]
MAX_FOLDS = 1000
_DEFAULT_FOLD_COUNT = 5
_TIE_BREAKING_NOISE = 1e-9


def split_games[Source: (Trials, TrialStream)](
    trials: Source, *, key: Array, shares: Sequence[float] = (0.9, 0.05, 0.05)
) -> list[Source]:
    """Assigns whole games, or blocks, at random to subsets such as training, validation and test.

    Args:
        trials: The trials to split. Their order is preserved within each subset.
        key: The JAX random key.
        shares: The fraction of the games for each subset, which gets at least one game. The games
            of a `TrialStream` are assigned independently, so its fractions hold only on average.

    Returns:
        One subset for each entry of `shares`, with the type of `trials`.

    Raises:
        InputError: If `shares` are not positive or do not sum to 1, or there are too few games.
    """
    if np.ndim(shares) != 1 or min(shares, default=0) <= 0 or not np.isclose(sum(shares), 1):
        raise InputError(f"shares must be a list of numbers above 0 that sum to 1, not {shares}.")
    if isinstance(trials, TrialStream):
        seed = np.asarray(jax.random.key_data(derive_stream_key(key, KeyStream.SPLIT)))
        return cast(list[Source], trials.split(seed, shares))

    check_trials(trials)
    blocks, block_index = np.unique(trials.block, return_inverse=True)
    block_count = len(blocks)
    subset_sizes = np.maximum(np.round(np.array(shares) * block_count), 1).astype(int)
    # The largest subset absorbs the rounding error.
    subset_sizes[subset_sizes.argmax()] += block_count - subset_sizes.sum()
    if subset_sizes.min() < 1:
        raise InputError(f"{block_count} games are too few for {len(shares)} subsets.")
    permutation = sample_permutation(derive_stream_key(key, KeyStream.SPLIT), int(block_count))
    block_subset = np.repeat(np.arange(len(shares)), subset_sizes)[np.asarray(permutation)]
    trial_subset = block_subset[block_index]
    return [trials[trial_subset == index] for index in range(len(shares))]


def choose_default_split(model: Model, groups: FitPartition) -> Split:
    """Returns the default `split` for `model` and the groups that it is fitted to."""
    trials = groups.trials
    has_folds = (trials.fold != NO_FOLD).any()
    if not model.supports(Learning):
        return "file" if has_folds else "games"
    if has_folds and not has_interleaved_folds(groups, trials.fold):
        return "file"
    return "forward" if is_constant(trials.participant, groups.scoring_fit_index) else "people"


def _count_existing_folds(trials: Trials, expected_count: int | None) -> int:
    """Returns the number of folds in `trials.fold`, which every scored trial must have."""
    if missing_count := np.sum(trials.scored & (trials.fold == NO_FOLD)):
        raise InputError(
            f"{missing_count:,} trials have no fold. Use another split, such as 'games'."
        )
    fold_count = len(np.unique(trials.fold[trials.scored]))
    if expected_count not in (None, fold_count):
        raise InputError(
            f"These trials have {fold_count} folds. For folds={expected_count}, use another split."
        )
    return fold_count


def assign_folds(
    groups: FitPartition, split: Split, fold_count: int | None, key: Array, is_chronological: bool
) -> Int[np.ndarray, " trials"]:
    """Returns the fold of each trial. New folds are numbered from 1.

    Args:
        groups: A partition with one fit for each group.
        split: The method of assignment, as in `cross_validate`.
        fold_count: The number of folds, or `None` for the default.
        key: The key for a random assignment.
        is_chronological: Whether `"games"` assigns each participant's blocks to the folds in
            their order, instead of at random.
    """
    trials = groups.trials
    if split not in get_args(Split):
        raise InputError(f"split must be one of {', '.join(get_args(Split))}, not {split!r}.")
    if split == "file":
        fold_count = _count_existing_folds(trials, fold_count)
    elif fold_count is None:
        fold_count = _DEFAULT_FOLD_COUNT
    check_count("The number of folds", fold_count, minimum=2)
    if fold_count > MAX_FOLDS:
        raise InputError(f"There are {fold_count:,} folds, and the limit is {MAX_FOLDS:,}.")

    if split == "file":
        return trials.fold
    if split == "forward":
        return _assign_forward_folds(groups, fold_count)
    if split == "games" and is_chronological and not is_constant(trials.block, trials.participant):
        return _assign_consecutive_blocks(groups, fold_count)
    unit_codes = trials.block if split == "games" else trials.participant
    return _assign_balanced_folds(unit_codes, groups, fold_count, key)


def _assign_forward_folds(groups: FitPartition, fold_count: int) -> Int[np.ndarray, " trials"]:
    """Splits each history into `fold_count + 1` segments, of which the first is in no fold."""
    trials = groups.trials
    participant_count = int(trials.participant.max()) + 1
    history_keys = groups.fit_index * participant_count + trials.participant[groups.trial_index]
    order = np.argsort(history_keys, kind="stable")
    trial_index = groups.trial_index[order]
    _, history_index, history_lengths = np.unique(
        history_keys[order], return_inverse=True, return_counts=True
    )
    if history_lengths.min() <= fold_count:
        example_index = trial_index[history_lengths[history_index].argmin()]
        participant = trials.column("participant")[example_index]
        label = format_label_row(groups.labels, groups.scoring_fit_index[example_index])
        raise InputError(
            f"Participant {participant} has {history_lengths.min()} scored trials in the fit to "
            f"{label}, too few for {fold_count} forward folds. Exclude that participant, or fit "
            "without cross-validation."
        )
    segment = rank_within_runs(history_index) * (fold_count + 1) // history_lengths[history_index]
    fold = np.full(len(trials), NO_FOLD)
    fold[trial_index] = np.where(segment > 0, segment, NO_FOLD)
    return fold


def _assign_consecutive_blocks(groups: FitPartition, fold_count: int) -> Int[np.ndarray, " trials"]:
    """Splits each history into at most `fold_count` segments of whole blocks."""
    _, first_trial_index, block_index = np.unique(
        index_participant_blocks(groups.trials), return_index=True, return_inverse=True
    )
    block_history = index_histories(groups)[first_trial_index]
    order = np.lexsort((first_trial_index, block_history))
    block_rank = np.empty_like(first_trial_index)
    block_rank[order] = rank_within_runs(block_history[order])
    # A history with fewer blocks than folds fills the first folds, with one block in each.
    block_count = np.bincount(block_history)[block_history].clip(min=fold_count)
    block_fold = 1 + block_rank * fold_count // block_count
    return block_fold[block_index]


def _assign_balanced_folds(
    unit_codes: Int[np.ndarray, " trials"], groups: FitPartition, fold_count: int, key: Array
) -> Int[np.ndarray, " trials"]:
    """Assigns whole units to folds in random order, balancing the folds within every group.

    A unit is the set of trials with one value of `unit_codes`, and may span several groups.
    """
    generator = make_numpy_generator(key)
    units, unit_index = np.unique(unit_codes, return_inverse=True)
    pair_unit, pair_group = np.unique([unit_index[groups.trial_index], groups.fit_index], axis=1)
    pair_offsets = np.searchsorted(pair_unit, np.arange(len(units) + 1))
    unit_fold = np.full(len(units), NO_FOLD)
    assigned_counts = np.zeros((len(groups), fold_count))
    for unit in generator.permutation(np.unique(pair_unit)):
        unit_groups = pair_group[pair_offsets[unit] : pair_offsets[unit + 1]]
        # The unit goes to the fold whose largest fraction in any of its groups is the smallest.
        counts = assigned_counts[unit_groups]
        fractions = counts / counts.sum(axis=1, keepdims=True).clip(1)
        noise = _TIE_BREAKING_NOISE * generator.random(fold_count)
        fold_index = np.argmin(fractions.max(axis=0) + noise)
        assigned_counts[unit_groups, fold_index] += 1
        unit_fold[unit] = fold_index + 1
    return unit_fold[unit_index]
