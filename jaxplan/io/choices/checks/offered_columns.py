"""Detecting unused columns that hold the options offered on each trial, such as `arm_left`."""

import itertools

import pandas as pd

from jaxplan.core.errors import InputError
from jaxplan.io.choices.checks.column_words import (
    MEASUREMENT_WORDS,
    OPTION_WORDS,
    SIDE_WORDS,
    TRIAL_COUNTER_WORDS,
    get_words,
)
from jaxplan.io.choices.checks.trial_sample import MIN_TRIAL_COUNT, TrialSample
from jaxplan.io.choices.choice_codes import is_no_response
from jaxplan.io.choices.choice_table import ChoiceTable
from jaxplan.io.choices.column_names import format_argument
from jaxplan.io.tables.values import normalize_name

# Bounds the cost of comparing every pair of columns.
_MAX_CANDIDATE_COLUMNS = 40
_NON_INTEGER_PATTERN = r"-?\d*[.,]\d*[1-9]\d*"
# Two columns hold payoffs, not options, if one of them equals the reward on this fraction.
_MIN_PAYOFF_FRACTION = 0.9
# Two columns that are never equal are evidence only if chance would give this many equal trials.
_MIN_EXPECTED_MATCHES = 12
_MIN_CHANGE_FRACTION = 0.25


def _may_hold_options(sample: TrialSample, column_name: str) -> bool:
    """Returns whether a column holds labels that the stimulus does not already determine."""
    return not (
        get_words(column_name) & (MEASUREMENT_WORDS | TRIAL_COUNTER_WORDS)
        or sample.cells[column_name].str.fullmatch(_NON_INTEGER_PATTERN).any()
        or sample.is_determined_by(column_name, sample.stimulus)
    )


def _have_position_names(first_name: str, second_name: str) -> bool:
    """Returns whether two names differ only in a side or an option number, as in `arm1`, `arm2`."""
    first_words = get_words(first_name)
    differing_words = first_words ^ get_words(second_name)
    if len(differing_words) != 2:
        return False
    is_numbered = all(len(word) == 1 for word in differing_words)
    return differing_words <= SIDE_WORDS or (is_numbered and bool(first_words & OPTION_WORDS))


def _is_offered_pair(
    sample: TrialSample, choice: pd.Series, first_name: str, second_name: str
) -> bool:
    """Returns whether two columns seem to hold the options in two positions.

    Args:
        sample: The trials to check.
        choice: The cells of the choice column on those trials.
        first_name: A column of `sample.cells`.
        second_name: Another column of `sample.cells`.
    """
    first_column = sample.cells[first_name]
    second_column = sample.cells[second_name]
    is_filled = ~is_no_response(first_column) & ~is_no_response(second_column)
    # A trial never offers the same option in two positions.
    if is_filled.sum() < MIN_TRIAL_COUNT or (first_column == second_column)[is_filled].any():
        return False
    first_numbers = pd.to_numeric(first_column, errors="coerce")
    second_numbers = pd.to_numeric(second_column, errors="coerce")
    equals_reward = (sample.reward == first_numbers) | (sample.reward == second_numbers)
    if equals_reward.mean() > _MIN_PAYOFF_FRACTION:
        return False

    has_position_names = _have_position_names(first_name, second_name)
    first_labels = set(first_column[is_filled])
    second_labels = set(second_column[is_filled])
    labels = first_labels | second_labels
    if len(labels) == 2:
        # Two options that swap positions matter only if the choice column holds the side.
        choices_are_labels = choice[sample.has_choice].isin(labels).all()
        may_be_side = normalize_name(choice.name) != "choice" and first_numbers.notna().any()
        return has_position_names and bool(may_be_side or not choices_are_labels)
    if has_position_names:
        return True

    # Independent columns would be equal on about this many trials.
    expected_match_count = first_column.map(second_column.value_counts(normalize=True)).sum()
    # Two counters with a constant offset are never equal either.
    has_constant_offset = (first_numbers - second_numbers).nunique() == 1
    return bool(
        first_labels & second_labels
        and expected_match_count > _MIN_EXPECTED_MATCHES
        and not has_constant_offset
        and sample.find_changes(first_name).mean() > _MIN_CHANGE_FRACTION
        and sample.find_changes(second_name).mean() > _MIN_CHANGE_FRACTION
    )


def _find_offered_columns(table: ChoiceTable, sample: TrialSample) -> list[str]:
    """Returns the columns of `sample` that seem to hold the offered options."""
    choice = table.choice_cells.head(len(sample.cells))
    candidates = [name for name in sample.cells if _may_hold_options(sample, name)]
    paired_columns: list[str] = []
    for first_name, second_name in itertools.combinations(candidates[:_MAX_CANDIDATE_COLUMNS], 2):
        if _is_offered_pair(sample, choice, first_name, second_name):
            paired_columns += [first_name, second_name]
    offered_columns = list(dict.fromkeys(paired_columns))
    # Columns that are named like a side or an option take precedence over the others.
    preferred_columns = [
        name for name in offered_columns if get_words(name) & (SIDE_WORDS | OPTION_WORDS)
    ]
    return preferred_columns if len(preferred_columns) > 1 else offered_columns


def check_unused_offered_columns(table: ChoiceTable, sample: TrialSample) -> None:
    """Raises `InputError` if columns of `sample` seem to hold options that change by trial."""
    column_names = _find_offered_columns(table, sample)
    if column_names:
        raise InputError(
            f"{table.origin}: the columns {', '.join(column_names)} seem to hold options that "
            f"change by trial. Pass {format_argument('offered', column_names)}, or "
            f"{format_argument('offered', False)} if they do not."
        )
