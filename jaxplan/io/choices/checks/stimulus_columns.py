"""Checking an inferred stimulus column, and detecting unused columns that identify the stimulus."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Int, Shaped

from jaxplan.core.errors import InputError
from jaxplan.io.choices.checks.column_words import (
    CONDITION_WORDS,
    MEASUREMENT_WORDS,
    POSITION_WORDS,
    RESPONSE_WORDS,
    SIDE_WORDS,
    STIMULUS_WORDS,
    TRIAL_COUNTER_WORDS,
    get_words,
)
from jaxplan.io.choices.checks.trial_sample import TrialSample
from jaxplan.io.choices.choice_codes import is_no_response
from jaxplan.io.choices.choice_table import ChoiceTable
from jaxplan.io.choices.column_names import format_argument

_NON_STIMULUS_WORDS = MEASUREMENT_WORDS | RESPONSE_WORDS | POSITION_WORDS | SIDE_WORDS
_MIN_TRIALS_PER_STIMULUS = 3
_MAX_MISSING_FRACTION = 0.1
_MIN_CHANGE_FRACTION = 0.25
_MIN_REPEATED_FRACTION = 0.1
# In standard deviations of a chi-square statistic, whose tail is heavier than the normal's.
_MIN_Z_SCORE = 5
_MIN_EFFECT_SIZE = 0.1
_MIN_LEARNING_Z_SCORE = 3


class _Association(NamedTuple):
    """The excess of Pearson's chi-square statistic over its mean under independence.

    Attributes:
        z_score: The excess in standard deviations.
        effect_size: The excess per trial, which is about twice the mutual information in nats.
    """

    z_score: float
    effect_size: float


def _measure_association(
    level: Int[np.ndarray, " trials"],
    target: Shaped[np.ndarray, " trials"],
    *strata: Int[np.ndarray, " trials"],
) -> _Association:
    """Measures the association of `level` and `target` within each combination of `strata`."""
    trials = pd.DataFrame({"level": level, "target": target})
    trials["stratum"] = trials.groupby(list(strata)).ngroup()

    def count_matches(*column_names: str) -> pd.Series:
        """Returns how many trials share each trial's stratum and its values of `column_names`."""
        return trials.groupby(["stratum", *column_names])["level"].transform("size")

    # The statistic is sum(observed**2 / expected) - n over the cells of the contingency tables.
    # A cell has `observed` trials, so that sum equals the sum of observed / expected over trials.
    ratio = count_matches("level", "target") / (count_matches("level") * count_matches("target"))
    statistic = (count_matches() * ratio).sum() - len(trials)
    by_stratum = trials.groupby("stratum")
    trial_counts = by_stratum.size()
    degrees_of_freedom = (by_stratum["level"].nunique() - 1) * (by_stratum["target"].nunique() - 1)
    # The statistic's exact mean when the levels are permuted within each stratum.
    null_mean = (degrees_of_freedom * trial_counts / (trial_counts - 1).clip(lower=1)).sum()
    # The variance of a chi-square is twice its mean. The constant keeps it positive.
    null_std = np.sqrt(2 * null_mean + 4)
    excess = statistic - null_mean
    return _Association(z_score=excess / null_std, effect_size=excess / len(trials))


def _measure_learning_by_level(sample: TrialSample, level: Int[np.ndarray, " trials"]) -> float:
    """Returns a z-score for win-stay, lose-shift within each `level`, relative to across levels.

    If the levels do not matter, the most recent trial has the larger effect on the next choice, so
    the score is negative.
    """
    trials = pd.DataFrame({"action": sample.action, "reward": sample.reward, "level": level})
    trials = trials.assign(block=sample.block, stimulus=sample.stimulus)
    trials = trials[sample.has_choice & ~np.isnan(sample.reward)]
    trials["is_win"] = trials["reward"] > trials["reward"].mean()

    def score_agreement(*keys: str) -> pd.Series:
        """Returns 1 where a choice is win-stay or lose-shift after the last trial with its `keys`.

        Other choices score 0, and those without such a trial NaN.
        """
        previous = trials.groupby(["block", "stimulus", *keys])[["action", "is_win"]].shift()
        is_consistent = (previous["action"] == trials["action"]) == previous["is_win"]
        return is_consistent.astype(float).where(previous["action"].notna())

    difference = (score_agreement("level") - score_agreement()).dropna()
    return difference.sum() / np.sqrt(difference.abs().sum() + 1)


def _are_pair_labels(column: pd.Series) -> bool:
    """Returns whether each cell of `column` names two consecutive options, as `12` and `CD` do."""
    return all(len(label) == 2 and ord(label[1]) - ord(label[0]) == 1 for label in column.unique())


def _is_derived_from_behaviour(sample: TrialSample, column_name: str) -> bool:
    """Returns whether a column is a function of the choice, of its repetition or of the reward."""
    if sample.is_determined_by(column_name, sample.stimulus, sample.action):
        return True
    column = sample.cells[column_name]
    is_repeated_choice = np.diff(sample.action) == 0
    if column.iloc[1:].groupby(is_repeated_choice).nunique().max() == 1:
        return True
    # As in a column of `win`, `loss` and `neutral`.
    return bool(column.nunique() <= 3 and column.groupby(sample.reward).nunique().max() == 1)


def _find_repetition_counter(
    sample: TrialSample, column_name: str, repetition_index: pd.Series
) -> str | None:
    """Returns a counter other than `column_name` that is `repetition_index` plus a constant."""
    for name in sample.cells.columns.drop(column_name):
        if not get_words(name) & TRIAL_COUNTER_WORDS:
            continue
        counter = sample.parse_counter(name)
        if counter is not None and (counter - repetition_index).nunique() == 1:
            return name
    return None


def _describe_statistical_evidence(
    sample: TrialSample, level: Int[np.ndarray, " trials"], is_condition: bool
) -> str | None:
    """Returns what the codes `level` predict, or `None` if they predict nothing.

    The association with the outcome is tested only if `is_condition`.
    """
    has_choice = sample.has_choice
    choice_association = _measure_association(
        level[has_choice],
        sample.action[has_choice],
        sample.block[has_choice],
        sample.stimulus[has_choice],
    )
    is_significant = choice_association.z_score > _MIN_Z_SCORE
    if is_significant and choice_association.effect_size > _MIN_EFFECT_SIZE:
        return "predicts the choice"
    if _measure_learning_by_level(sample, level) > _MIN_LEARNING_Z_SCORE:
        return "predicts which earlier outcome a choice follows"
    has_reward = has_choice & ~np.isnan(sample.reward)
    if is_condition and has_reward.any():
        reward = sample.reward[has_reward]
        is_win = reward > reward.mean()
        strata = [codes[has_reward] for codes in (sample.block, sample.stimulus, sample.action)]
        if _measure_association(level[has_reward], is_win, *strata).z_score > _MIN_Z_SCORE:
            return "predicts the outcome of each option"
    return None


def _describe_stimulus_evidence(sample: TrialSample, column_name: str) -> str | None:
    """Returns why a column seems to identify the stimulus, or `None` if it does not."""
    words = get_words(column_name)
    is_condition = bool(words & CONDITION_WORDS)
    if words & _NON_STIMULUS_WORDS or (words & TRIAL_COUNTER_WORDS and not is_condition):
        return None
    column = sample.cells[column_name]
    level, _ = column.factorize()
    repetition_index = column.groupby([sample.block, level]).cumcount()
    if (
        (repetition_index == 0).mean() > 1 / _MIN_TRIALS_PER_STIMULUS
        or is_no_response(column)[sample.has_choice].mean() > _MAX_MISSING_FRACTION
        or _is_derived_from_behaviour(sample, column_name)
    ):
        return None
    if words & STIMULUS_WORDS and not sample.stimulus.any():
        return "changes within blocks"
    if _are_pair_labels(column):
        return "holds pairs of options"

    # An experiment interleaves its stimuli, and shows them about equally often.
    frequencies = column.value_counts(normalize=True)
    is_balanced = is_condition or frequencies.min() > frequencies.max() / 2
    if not is_balanced or sample.find_changes(column_name).mean() < _MIN_CHANGE_FRACTION:
        return None
    counter_name = _find_repetition_counter(sample, column_name, repetition_index)
    if counter_name is not None:
        return f"has a separate trial count in '{counter_name}'"
    return _describe_statistical_evidence(sample, level, is_condition)


def check_unused_stimulus_columns(table: ChoiceTable, sample: TrialSample) -> None:
    """Raises `InputError` if a column of `sample` seems to identify the stimulus."""
    stimulus_columns = table.roles["stimulus"]
    # Columns that are named like a stimulus are reported first.
    for name in sorted(sample.cells, key=lambda name: not get_words(name) & STIMULUS_WORDS):
        evidence = _describe_stimulus_evidence(sample, name)
        if evidence:
            raise InputError(
                f"{table.origin}: the unused column '{name}' {evidence}, so it may identify the "
                f"stimulus. Pass {format_argument('stimulus', [*stimulus_columns, name])} to learn "
                f"separate values for each, {format_argument('offered', name)} if it lists the "
                f"offered options, or {format_argument('stimulus', stimulus_columns)} to ignore it."
            )


def check_inferred_stimulus(table: ChoiceTable, sample: TrialSample) -> None:
    """Raises `InputError` if the column that was inferred as the stimulus is unsuitable."""
    name = table.roles["stimulus"][0]
    labels = table.cells[name].head(len(sample.cells))[sample.has_choice].drop_duplicates()
    is_repeated = pd.DataFrame({"block": sample.block, "stimulus": sample.stimulus}).duplicated()
    is_markup = len(labels) > 1 and labels.str.contains(r"<\w+[^>]*>").any()
    if is_markup or is_repeated.mean() < _MIN_REPEATED_FRACTION:
        cause = "holds varying HTML" if is_markup else "almost never repeats within a block"
        raise InputError(
            f"{table.origin}: the column '{name}' {cause}, and a learner keeps separate values for "
            f"each stimulus. Pass {format_argument('stimulus', False)} if the values are shared, "
            f"or {format_argument('stimulus', name)} if they are not."
        )
    are_option_pairs = table.layout.sides and labels.str.fullmatch(r"\d\d").all()
    # Disjoint pairs have two distinct digits each.
    if are_option_pairs and len(set("".join(labels))) < 2 * len(labels):
        raise InputError(
            f"{table.origin}: the pairs in '{name}' share options, so they are not separate "
            f"stimuli. Pass {format_argument('offered', name)}."
        )
