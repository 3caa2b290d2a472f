"""The assignment of trials to fits, for training and for scoring."""

import dataclasses
from collections.abc import Sequence

import numpy as np
from jaxtyping import Bool, Int, Shaped
lazy import pandas as pd

from jaxplan.core.binding import prepare_trials
from jaxplan.core.components import Learning
from jaxplan.core.errors import InputError
from jaxplan.core.labels import build_label_frame, format_label_row, match_rows
from jaxplan.core.model import Model
from jaxplan.core.trials import NO_FOLD, Trials

# The argument `by`: the names of the columns whose groups are fitted separately.
By = str | Sequence[str] | None
NO_FIT = -1


@dataclasses.dataclass(frozen=True)
class FitPartition:
    """A set of fits, with the trials on which each is trained and scored.

    Attributes:
        trials: The trials of all fits.
        labels: A row for each fit, with its group's labels and, in cross-validation, its `fold`.
        population_index: The population of each fit. A population may share a group prior.
        fit_index: The fit of each pair of a fit and one of its training trials, sorted.
        trial_index: The trial of each such pair.
        scoring_fit_index: For each trial, the fit whose parameters score it, or `NO_FIT`.
        split: The method by which the folds were made, or `None` outside cross-validation.
    """

    trials: Trials
    labels: pd.DataFrame
    population_index: Int[np.ndarray, " fits"]
    fit_index: Int[np.ndarray, " pairs"]
    trial_index: Int[np.ndarray, " pairs"]
    scoring_fit_index: Int[np.ndarray, " trials"]
    split: str | None = None

    def __len__(self) -> int:
        return len(self.population_index)

    @property
    def fits_by_population(self) -> list[np.ndarray]:
        """The indices of the fits in each population."""
        populations = np.unique(self.population_index)
        return [np.flatnonzero(self.population_index == index) for index in populations]

    def merge_populations(self, arrays: Sequence[np.ndarray]) -> Shaped[np.ndarray, "fits ..."]:
        """Returns the rows of `arrays`, one array per population, in the order of the fits."""
        return np.concatenate(arrays)[np.argsort(np.concatenate(self.fits_by_population))]

    @property
    def has_one_participant_per_fit(self) -> bool:
        """Whether all training trials of each fit belong to one participant."""
        return is_constant(self.trials.participant[self.trial_index], self.fit_index)

    @property
    def is_scored(self) -> Bool[np.ndarray, " trials"]:
        """Whether each trial is scored by one of the fits."""
        return self.trials.scored & (self.scoring_fit_index != NO_FIT)

    @property
    def fold(self) -> Int[np.ndarray, " trials"]:
        """In cross-validation, the fold in which each trial is held out, or `NO_FOLD`."""
        fold = self.labels["fold"].to_numpy()[self.scoring_fit_index]
        return np.where(self.scoring_fit_index == NO_FIT, NO_FOLD, fold)

    def get_training_trials(self, model: Model, fit_index: int) -> Trials:
        """Returns one fit's training trials. A learner also gets their whole blocks, unscored."""
        start, end = np.searchsorted(self.fit_index, [fit_index, fit_index + 1])
        indices = self.trial_index[start:end]
        if not model.supports(Learning):
            return self.trials[indices]
        masked_trials = self.trials.replace(scored=np.isin(np.arange(len(self.trials)), indices))
        return masked_trials[np.isin(self.trials.block, self.trials.block[indices])]


def parse_group_columns(by: By) -> list[str]:
    """Returns the column names in `by`, which is one name, a list of names or `None`."""
    if by is None:
        return []
    names = list(by) if isinstance(by, list | tuple) else [by]
    if not all(isinstance(name, str) for name in names) or len(set(names)) < len(names):
        raise InputError(f"by must be a column name or a list of distinct names, not {by!r}.")
    return [str(name) for name in names]


def _index_pairs(
    first: Int[np.ndarray, " items"], second: Int[np.ndarray, " items"]
) -> Int[np.ndarray, " items"]:
    """Returns the index of each pair `(first, second)` among the sorted distinct pairs."""
    # One 64-bit key holds `first` in its high half and `second` in its low half.
    keys = first.astype(np.int64) << 32 | second
    _, indices = np.unique(keys, return_inverse=True)
    return indices


def index_participant_blocks(trials: Trials) -> Int[np.ndarray, " trials"]:
    """Returns an index for each participant's block, within which a learner keeps its state."""
    return _index_pairs(trials.participant, trials.block)


def index_histories(groups: FitPartition) -> Int[np.ndarray, " trials"]:
    """Returns an index for each history, which is one participant's trials in one group."""
    return _index_pairs(groups.scoring_fit_index, groups.trials.participant)


def is_constant(values: Int[np.ndarray, " items"], group_index: Int[np.ndarray, " items"]) -> bool:
    """Returns whether all `values` with the same `group_index` are equal."""
    group_values = np.zeros(group_index.max() + 1, values.dtype)
    group_values[group_index] = values
    return bool((group_values[group_index] == values).all())


def rank_within_runs(values: Int[np.ndarray, " items"]) -> Int[np.ndarray, " items"]:
    """Returns each item's offset within its run of equal, non-negative `values`."""
    index = np.arange(len(values))
    is_run_start = np.diff(values, prepend=-1) != 0
    return index - np.maximum.accumulate(np.where(is_run_start, index, 0))


def partition_by_group(model: Model, trials: Trials, by: By) -> FitPartition:
    """Returns one fit for each combination of the columns `by`, in order of first appearance."""
    trials = prepare_trials(model, trials)
    frame = build_label_frame(trials, parse_group_columns(by))
    is_missing = frame.isna().to_numpy()
    if is_missing.any():
        row, column = np.argwhere(is_missing)[0]
        raise InputError(f"Trial {row} has no '{frame.columns[column]}', so it is in no group.")

    labels = frame.drop_duplicates() if len(frame.columns) else frame.iloc[:1]
    group_index = match_rows(labels, frame)
    scored_counts = np.bincount(group_index, trials.scored)
    if not scored_counts.all():
        label = format_label_row(labels, int(scored_counts.argmin()))
        raise InputError(f"No trial is scored for {label}. Exclude those trials.")
    if model.supports(Learning) and not is_constant(group_index, index_participant_blocks(trials)):
        raise InputError(
            f"{by!r} changes within a block, and a learner carries its state through the block. "
            "Use vary to give each condition a separate value."
        )

    trial_index = np.flatnonzero(trials.scored)
    trial_index = trial_index[np.argsort(group_index[trial_index], kind="stable")]
    return FitPartition(
        trials=trials,
        labels=labels.reset_index(drop=True),
        population_index=np.zeros(len(labels), int),
        fit_index=group_index[trial_index],
        trial_index=trial_index,
        scoring_fit_index=group_index,
    )


def has_interleaved_folds(groups: FitPartition, fold: Int[np.ndarray, " trials"]) -> bool:
    """Returns whether the scored trials of some fold are not contiguous within a history."""
    has_fold = groups.trials.scored & (fold != NO_FOLD)
    # One 64-bit key holds the history in its high half and the fold in its low half.
    keys = (index_histories(groups) << 32 | fold.astype(np.uint32))[has_fold]
    # A stable sort by the high half keeps the trials of each history in their order.
    keys = keys[np.argsort(keys >> 32, kind="stable")]
    run_count = np.count_nonzero(np.diff(keys)) + 1
    return bool(len(keys) > 0 and run_count > len(np.unique(keys)))


def _mask_earlier_trials(
    history_index: Int[np.ndarray, " trials"], is_tested: Bool[np.ndarray, " trials"]
) -> Bool[np.ndarray, " trials"]:
    """Returns whether each trial precedes every tested trial of its history."""
    trial_count = len(history_index)
    tested_indices = np.flatnonzero(is_tested)
    first_tested_index = np.full(history_index.max() + 1, trial_count)
    np.minimum.at(first_tested_index, history_index[tested_indices], tested_indices)
    return np.arange(trial_count) < first_tested_index[history_index]


def partition_by_fold(
    groups: FitPartition, fold: Int[np.ndarray, " trials"], split: str, is_chronological: bool
) -> FitPartition:
    """Returns one fit for each group and each of its folds, trained on the group's other trials.

    Args:
        groups: A partition with one fit for each group.
        fold: The fold of each trial. Trials with `NO_FOLD` are used for training only.
        split: The name of the method by which `fold` was made.
        is_chronological: Whether a fit is trained only on the trials of each history that precede
            its held-out ones. A fold that nothing precedes is then used for training only.
    """
    if is_chronological and has_interleaved_folds(groups, fold):
        raise InputError(
            f"With split='{split}' a participant's later trials would be used to predict earlier "
            "ones. For a learner, use 'forward' or 'people'."
        )
    is_scored = groups.trials.scored
    group_index = groups.scoring_fit_index
    history_index = index_histories(groups)
    tested_pairs = np.stack([group_index, fold], axis=1)[is_scored & (fold != NO_FOLD)]
    fit_group, fit_fold = np.unique(tested_pairs, axis=0).T
    labels = groups.labels.iloc[fit_group].assign(fold=fit_fold).reset_index(drop=True)
    folds, population_index = np.unique(fit_fold, return_inverse=True)

    scoring_fit_index = np.full(len(fold), NO_FIT)
    training_pairs = []
    for held_out_fold in folds:
        fold_fits = np.flatnonzero(fit_fold == held_out_fold)
        group_fit = np.full(len(groups), NO_FIT)
        group_fit[fit_group[fold_fits]] = fold_fits
        trial_fit = group_fit[group_index]
        is_held_out = fold == held_out_fold
        scoring_fit_index[is_held_out] = trial_fit[is_held_out]
        is_training = is_scored & ~is_held_out & (trial_fit != NO_FIT)
        if is_chronological:
            is_training &= _mask_earlier_trials(history_index, is_scored & is_held_out)
        training_pairs.append(np.stack([trial_fit[is_training], np.flatnonzero(is_training)]))
    fit_index, trial_index = np.concatenate(training_pairs, axis=1)

    has_training_trials = np.bincount(fit_index, minlength=len(labels)) > 0
    if not has_training_trials.all():
        if is_chronological and np.isin(fit_group, fit_group[has_training_trials]).all():
            # Every group has another fit, so the folds that come first become training data.
            fold = np.where(has_training_trials[scoring_fit_index], fold, NO_FOLD)
            return partition_by_fold(groups, fold, split, is_chronological)
        label = format_label_row(labels, int(has_training_trials.argmin()))
        raise InputError(
            f"Holding out {label} leaves nothing to fit on. Each group needs trials in at least "
            "two folds: exclude this group, or use another split."
        )
    order = np.argsort(fit_index, kind="stable")
    return FitPartition(
        trials=groups.trials,
        labels=labels,
        population_index=population_index,
        fit_index=fit_index[order],
        trial_index=trial_index[order],
        scoring_fit_index=scoring_fit_index,
        split=split,
    )
