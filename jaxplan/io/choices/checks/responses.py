"""Checking which values of the choice column are options, and which mark missed trials."""

import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float, Int

from jaxplan.core.errors import InputError
from jaxplan.io.choices.checks.column_words import get_words
from jaxplan.io.choices.choice_codes import is_no_response
from jaxplan.io.choices.choice_table import ChoiceTable
from jaxplan.io.tables.values import infer_numeric_column, normalize_name

# These are fractions of all trials. Participants seldom miss a fifth of their trials.
_MAX_MISSED_FRACTION = 0.2
_MIN_NO_GO_FRACTION = 0.3
# The numbers of trials that an exact pattern, and a statistical one, need to be evidence.
_MIN_PATTERN_COUNT = 3
_MIN_STATISTIC_COUNT = 10
# A count or a rate is rare if it is this many times below that of the other options.
_RARITY_FACTOR = 4
_MISSED_FLAG_SUBSTRINGS = ("miss", "timeout", "timedout", "tooslow")
_RESPONSE_TIME_WORDS = {"rt", "latency"}
_RESPONSE_TIME_SUFFIXES = ("responsetime", "reactiontime", "resptime")


class _TimingEvidence(NamedTuple):
    """What timeout flags and response times show about one value of the choice column.

    Attributes:
        description: Why the value seems to mark a missed trial, or `None` if it does not.
        has_normal_times: Whether its response times show that the value is a real response.
    """

    description: str | None = None
    has_normal_times: bool = False


def find_no_go_response(table: ChoiceTable, missed: Sequence[Any]) -> str | None:
    """Returns `"none"` if that marker is clearly a no-go response, and otherwise `None`.

    Args:
        table: A table with one row per trial, read without explicit `options`.
        missed: The values that the caller has declared as missed, which are not checked.

    Raises:
        InputError: If a no-response marker has outcomes, and may be either an option or a miss.
    """
    outcomes = table.cells[table.outcome_columns]
    choice = table.choice_cells.str.lower()
    is_missed = is_no_response(choice)
    if outcomes.empty or not is_missed.any():
        return None
    has_one_option = choice[~is_missed].nunique() == 1
    has_outcome = ~is_no_response(outcomes).all(axis=1)
    undeclared_markers = set(choice[is_missed]) - {str(value).lower() for value in missed}
    no_go_response = None
    for marker in sorted(undeclared_markers):
        is_marker_with_outcome = (choice == marker) & has_outcome
        trial_count = is_marker_with_outcome.sum()
        if trial_count < _MIN_PATTERN_COUNT:
            continue
        trial_fraction = is_marker_with_outcome.mean()
        has_varied_outcomes = len(outcomes[is_marker_with_outcome].drop_duplicates()) > 1
        is_no_go = marker == "none" and trial_fraction >= _MIN_NO_GO_FRACTION
        is_frequent = trial_fraction >= _MAX_MISSED_FRACTION and trial_count > _MIN_PATTERN_COUNT
        if is_no_go and has_varied_outcomes:
            no_go_response = marker
        elif has_one_option or is_no_go or (has_varied_outcomes and is_frequent):
            first_line = is_marker_with_outcome.idxmax()
            label = table.choice_cells[is_marker_with_outcome].iloc[0]
            options = [label, *sorted(table.choice_cells[~is_missed].unique())]
            raise InputError(
                f"{table.origin.format_location(first_line)}: {choice.name} is {label!r} on "
                f"{trial_count:,} of {len(choice):,} trials that have an outcome, so it "
                f"may be a response such as no-go. If it is, pass options={options} (--options). "
                f"If those trials were missed, pass missed={[label]} (--missed). If those rows are "
                "not trials, exclude them with query= (--query)."
            )
    return no_go_response


def _parse_response_times(table: ChoiceTable) -> dict[str, Float[np.ndarray, " trials"]]:
    """Returns each column of response times by name, with NaN where a time is not positive."""
    times_by_column = {}
    for name, column in table.cells.items():
        has_time_word = bool(get_words(name) & _RESPONSE_TIME_WORDS)
        if has_time_word or normalize_name(name).endswith(_RESPONSE_TIME_SUFFIXES):
            values = infer_numeric_column(table.origin, column)
            times = pd.to_numeric(values, errors="coerce").to_numpy(float)
            times_by_column[name] = np.where(times > 0, times, np.nan)
    return times_by_column


def _assess_timing(
    table: ChoiceTable,
    is_candidate: Bool[np.ndarray, " trials"],
    is_other_choice: Bool[np.ndarray, " trials"],
) -> _TimingEvidence:
    """Compares the flags and response times of the trials `is_candidate` and `is_other_choice`."""
    for name, column in table.cells.items():
        is_flag = any(substring in normalize_name(name) for substring in _MISSED_FLAG_SUBSTRINGS)
        if (
            is_flag
            and column[is_candidate].nunique() == 1
            and not column[is_other_choice].isin(column[is_candidate]).any()
        ):
            return _TimingEvidence(f"is marked by the column '{name}'")

    has_normal_times = False
    for name, times in _parse_response_times(table).items():
        other_times = times[is_other_choice]
        # A column is informative only if the other choices have valid, varying times.
        if np.isnan(other_times).mean() > 0.1 or len(np.unique(other_times)) < _MIN_PATTERN_COUNT:
            continue
        candidate_times = times[is_candidate]
        if np.isnan(candidate_times).mean() > 0.9:
            return _TimingEvidence(f"has no response time in '{name}'")
        if len(candidate_times) < _MIN_PATTERN_COUNT:
            continue
        is_timeout = np.nanmin(candidate_times) >= np.nanmax(other_times)
        if is_timeout or np.ptp(candidate_times) == 0:
            return _TimingEvidence(f"has only a timeout or a constant in '{name}'")
        has_normal_times = True
    return _TimingEvidence(has_normal_times=has_normal_times)


def _is_rare_despite_rewards(
    action: Int[np.ndarray, " trials"],
    reward: Float[np.ndarray, " trials"],
    is_candidate: Bool[np.ndarray, " trials"],
) -> bool:
    """Returns whether a choice is rare and seldom repeated after a win, despite normal rewards."""
    candidate_rewards = pd.Series(reward[is_candidate]).dropna()
    other_rewards = pd.Series(reward[(action >= 0) & ~is_candidate]).dropna()
    other_option_count = action.max()
    max_rare_count = len(other_rewards) / (_RARITY_FACTOR * other_option_count)
    if not _MIN_STATISTIC_COUNT <= len(candidate_rewards) < max_rare_count:
        return False
    # A real option may be rare because its rewards are lower.
    standard_error = np.hypot(candidate_rewards.sem(), other_rewards.sem())
    if other_rewards.mean() - candidate_rewards.mean() > standard_error:
        return False
    is_repeated = pd.Series(np.diff(action) == 0)
    is_win = reward[:-1] >= other_rewards.mean()
    candidate_stay_rate = is_repeated[is_win & is_candidate[:-1]].mean()
    other_stay_rate = is_repeated[is_win & ~is_candidate[:-1]].mean()
    return bool(candidate_stay_rate < other_stay_rate / _RARITY_FACTOR)


def _find_unrewarded_options(
    action: Int[np.ndarray, " trials"], reward: Float[np.ndarray, " trials"]
) -> dict[int, float]:
    """Returns the outcome of each option whose `reward` is constant and not positive."""
    has_reward = (action >= 0) & ~np.isnan(reward)
    ranges = pd.Series(reward[has_reward]).groupby(action[has_reward]).agg(["min", "max"])
    is_unrewarded = (ranges["min"] == ranges["max"]) & (ranges["max"] <= 0)
    return ranges["max"][is_unrewarded].to_dict()


def _is_sample_sufficient(label: Any, choice_count: int, trial_count: int) -> bool:
    """Returns whether a constant outcome on `choice_count` choices justifies rejecting `label`."""
    # 0 is a common code for no response, so it needs only enough trials in total.
    sample_size = trial_count if label == 0 else choice_count
    is_rare_word = len(str(label)) > 1 and 1 < choice_count < trial_count / 10
    return sample_size >= _MIN_STATISTIC_COUNT or is_rare_word


def check_missed_codes(
    table: ChoiceTable,
    action: Int[np.ndarray, " trials"],
    options: Sequence[Any],
    reward: Float[np.ndarray, " trials"],
) -> None:
    """Raises `InputError` if one of three or more inferred options seems to mark missed trials.

    Args:
        table: A table with one row per trial.
        action: An index into `options`, or -1 for a missed trial.
        options: The options' labels, in sorted order.
        reward: The net outcome, or NaN if there is none.
    """
    if len(options) < 3:
        return
    unrewarded_outcomes = _find_unrewarded_options(action, reward)
    # A numeric code for no response lies outside the range of the true options.
    is_numeric = not isinstance(options[0], str)
    candidate_indices = (0, len(options) - 1) if is_numeric else range(len(options))
    for option_index in candidate_indices:
        label = options[option_index]
        # `find_no_go_response` has already established that this word is an option.
        if str(label).lower() == "none":
            continue
        is_candidate = action == option_index
        choice_count = np.count_nonzero(is_candidate)
        timing = _assess_timing(table, is_candidate, (action >= 0) & ~is_candidate)
        if timing.has_normal_times:
            continue
        if timing.description:
            evidence = timing.description
        elif list(unrewarded_outcomes) == [option_index]:
            evidence = f"always has the outcome {unrewarded_outcomes[option_index]:g}"
            if not _is_sample_sufficient(label, int(choice_count), len(action)):
                warnings.warn(
                    f"{table.origin}: the choice {label} {evidence}, and is read as an option. If "
                    "it marks a missed trial, list it as missed.",
                    stacklevel=4,
                )
                continue
        elif label == 0 and _is_rare_despite_rewards(action, reward, is_candidate):
            evidence = "is rare and seldom repeated although it pays as well as the others"
        else:
            continue
        first_line = table.cells.index[is_candidate.argmax()]
        raise InputError(
            f"{table.origin.format_location(first_line)}: the choice {label!r}, on "
            f"{choice_count:,} of {len(action):,} trials, {evidence}, so it may mean no "
            f"response. If it does, pass missed={[label]} (--missed {label}). If it is an "
            f"option, pass options={list(options)} (--options)."
        )
