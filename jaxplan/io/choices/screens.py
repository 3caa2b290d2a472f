"""Reducing a table with one row per screen or event to one row per trial.

A trial's outcome is either on the row of its choice, or on a later row such as a feedback screen.
Rows are identified by their line numbers, which are the index of every Series here.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd

from jaxplan.core.errors import InputError
from jaxplan.io.choices.choice_codes import is_no_response
from jaxplan.io.choices.choice_table import ChoiceTable
from jaxplan.io.choices.experiment_layouts import match_columns

# If at least this fraction of the outcomes follow no choice, they belong to missed trials rather
# than to summary screens.
_MIN_UNANSWERED_FRACTION = 0.1


class _ScreenRows(NamedTuple):
    """A table's rows in order of time, and what each contains.

    Attributes:
        cells: The cells as text.
        recording: A code for each combination of participant and file.
        screen: A code for each type of screen.
        choice: The cells of the choice column.
        is_selected: Whether the caller's query selects the row.
        has_choice: Whether the row has a response, other than one that dismisses feedback.
        has_outcome: Whether the row has an outcome, other than a logged default.
    """

    cells: pd.DataFrame
    recording: pd.Series
    screen: pd.Series
    choice: pd.Series
    is_selected: pd.Series
    has_choice: pd.Series
    has_outcome: pd.Series


def _get_recordings_in_time_order(table: ChoiceTable) -> pd.Series:
    """Returns a code for each row's participant and file, with the rows sorted by it and time."""
    cells = table.cells
    recording = table.group_rows(table.roles["participant"]) * (len(table.origin.parts) + 1)
    recording += table.origin.get_file_index(cells.index)
    time_column = match_columns(table.layout.screen_order, cells)[0]
    time = pd.to_numeric(cells[time_column], errors="coerce")
    sort_keys = pd.DataFrame({"recording": recording, "time": time})
    # Times that restart belong to several runs, whose rows only the file's order separates.
    has_valid_times = time.notna().all() and not sort_keys.duplicated().any()
    sort_columns = ["recording", "time"] if has_valid_times else "recording"
    return sort_keys.sort_values(sort_columns, kind="stable")["recording"]


def _find_outcomes(outcomes: pd.DataFrame, has_choice: pd.Series, screen: pd.Series) -> pd.Series:
    """Returns a mask of the rows with `outcomes`, excluding a default logged on other screens."""
    has_outcome = ~is_no_response(outcomes).all(axis=1)
    if outcomes.empty:
        return has_outcome
    outcome_codes = outcomes.groupby(list(outcomes)).ngroup()
    is_response_screen = has_choice.groupby(screen).transform("any")
    response_screen_codes = outcome_codes[has_outcome & is_response_screen]
    other_screen_codes = outcome_codes[has_outcome & ~is_response_screen]
    # A value that is constant on one kind of screen is a default.
    if response_screen_codes.nunique() == 1 and other_screen_codes.nunique() > 1:
        return has_outcome & (outcome_codes != response_screen_codes.iloc[0])
    has_constant_other_screens = other_screen_codes.nunique() == 1
    if has_constant_other_screens and 0 < len(response_screen_codes) <= len(other_screen_codes):
        return has_outcome & is_response_screen
    return has_outcome


def _are_responses_to_feedback(
    choice: pd.Series, has_choice: pd.Series, has_outcome: pd.Series
) -> bool:
    """Returns whether the responses on rows with an outcome only dismiss a feedback screen."""
    return bool(
        choice[has_choice & has_outcome].nunique() == 1
        and has_choice[has_outcome].mean() > 0.9
        and choice[has_choice & ~has_outcome].nunique() > 1
    )


def _classify_rows(table: ChoiceTable, is_selected: pd.Series) -> _ScreenRows:
    """Sorts the rows of `table` by time, and finds those that have a choice or an outcome."""
    recording = _get_recordings_in_time_order(table)
    cells = table.cells.loc[recording.index]
    is_selected = is_selected[cells.index]
    choice = cells[table.roles["choice"][0]]
    screen = table.group_rows(match_columns(table.layout.screen_columns, cells))[cells.index]
    has_choice = ~is_no_response(choice)
    has_outcome = _find_outcomes(cells[table.outcome_columns], has_choice, screen)
    selects_outcomes = (has_outcome & is_selected).any()
    if selects_outcomes:
        has_outcome &= is_selected
    if not selects_outcomes or _are_responses_to_feedback(
        choice, has_choice & is_selected, has_outcome
    ):
        has_choice &= ~has_outcome
    return _ScreenRows(cells, recording, screen, choice, is_selected, has_choice, has_outcome)


def _link_outcomes(rows: _ScreenRows, is_choice_row: pd.Series) -> pd.Series:
    """Returns the line of each outcome that follows a choice, indexed by the choice's line."""
    lines = rows.cells.index.to_series()[is_choice_row | rows.has_outcome]
    is_next_outcome = ~is_choice_row[lines].shift(-1, fill_value=True)
    is_next_in_recording = rows.recording[lines] == rows.recording[lines].shift(-1)
    is_linked = is_choice_row[lines] & is_next_outcome & is_next_in_recording
    return lines.shift(-1, fill_value=0)[is_linked]


def _link_unanswered_outcomes(rows: _ScreenRows, linked_outcome_lines: pd.Series) -> pd.Series:
    """Returns the line of each outcome that follows no choice, indexed by its trial's line.

    The trial's line is that of the previous row, unless that row also has an outcome.
    """
    lines = rows.cells.index.to_series()
    is_unanswered = rows.has_outcome & ~lines.isin(linked_outcome_lines)
    if is_unanswered.sum() < _MIN_UNANSWERED_FRACTION * rows.has_outcome.sum():
        return lines.iloc[:0]
    follows_outcome = rows.has_outcome.shift(fill_value=True)
    trial_lines = lines.where(follows_outcome, lines.shift(fill_value=0))
    return lines[is_unanswered].set_axis(trial_lines[is_unanswered].to_numpy())


def _find_varying_responses(
    rows: _ScreenRows, is_candidate: pd.Series, is_linked: pd.Series
) -> pd.Series:
    """Returns a mask of the `is_candidate` rows on screens whose responses vary between trials.

    `is_linked` marks the rows that have a linked outcome, whose responses are the options.
    """
    responses = rows.choice.where(is_candidate & rows.has_choice)
    varies_by_screen = responses.groupby([rows.recording, rows.screen]).transform("nunique") > 1
    # If every trial has a different stimulus, each screen is shown once. The responses are then
    # compared across the screens of a recording.
    options = responses.where(responses.isin(rows.choice[is_linked]))
    varies_by_recording = options.groupby(rows.recording).transform("nunique") > 1
    return is_candidate & (varies_by_screen | (options.notna() & varies_by_recording))


def _exclude_screens_without_outcomes(
    table: ChoiceTable,
    rows: _ScreenRows,
    is_trial: pd.Series,
    is_linked: pd.Series,
    has_inline_outcomes: bool,
) -> pd.Series:
    """Returns `is_trial` without instructions: screens with no outcome and a constant response.

    Args:
        table: The table, for its query and its origin.
        rows: Its rows in order of time.
        is_trial: The rows that are candidates for trials.
        is_linked: The rows that have a linked outcome.
        has_inline_outcomes: Whether outcomes are on the rows of their choices.

    Raises:
        InputError: If a screen without outcomes has varying responses, and may be the choice.
    """
    is_screen_without_outcome = is_trial & ~rows.screen.isin(rows.screen[is_linked])
    is_varying = _find_varying_responses(rows, is_screen_without_outcome, is_linked)
    if is_varying.any() and is_linked.any():
        # The true choice may precede a screen, such as a rating, that is linked to its outcome.
        precedes_linked_row = is_linked[is_trial].shift(-1, fill_value=False)[is_varying[is_trial]]
        may_be_choice = not has_inline_outcomes and precedes_linked_row.mean() > 0.5
        if table.query is None or may_be_choice:
            raise InputError(
                f"{table.origin.format_location(is_varying.idxmax())}: this screen has varying "
                "responses and no outcome, so it may be a rating, another phase or the choice "
                "itself. Select the screen of the choice with query= (--query), as in "
                "query=\"task == 'choice'\"."
            )
    if not (is_linked | is_varying).any():
        return is_trial
    return is_trial & (~is_screen_without_outcome | is_varying)


def _exclude_screens_with_default_outcomes(
    table: ChoiceTable, rows: _ScreenRows, is_trial: pd.Series
) -> pd.Series:
    """Returns `is_trial` without instructions that have an outcome only as a logged default.

    Those are shown once, so they can be excluded if exactly one type of screen is repeated.
    """
    has_outcome_cell = ~is_no_response(rows.cells[table.outcome_columns]).all(axis=1)
    is_default_logged = (has_outcome_cell & ~rows.has_outcome & rows.is_selected).any()
    trial_screens = rows.screen[is_trial]
    is_repeated = trial_screens.groupby([rows.recording, rows.screen]).transform("size") > 1
    repeated_screens = trial_screens[is_repeated].unique()
    if is_default_logged and len(repeated_screens) == 1:
        return is_trial & (rows.screen == repeated_screens[0])
    return is_trial


def _fill_from_other_screens(
    cells: pd.DataFrame, trials: pd.DataFrame, last_lines: pd.Series
) -> pd.DataFrame:
    """Fills each column that is empty on all `trials` with its last value in each trial's rows.

    A trial's rows in `cells` extend from the end of the previous trial to its `last_lines` entry.
    """
    last_row_indices = cells.index.get_indexer(last_lines)
    trial_index = np.searchsorted(last_row_indices, np.arange(len(cells)))
    for name in trials.columns[is_no_response(trials).all()]:
        values = cells[name].mask(is_no_response(cells[name])).groupby(trial_index).last()
        trials[name] = values.reindex(range(len(trials))).fillna("").set_axis(trials.index)
    return trials


def merge_screens(table: ChoiceTable, is_selected: pd.Series) -> pd.DataFrame:
    """Returns the selected rows that are trials, each with the cells of its outcome.

    Args:
        table: A table whose layout has `screen_columns`.
        is_selected: The rows that the query selects. If it selects no outcome, as when it names
            the choice screen, the outcomes come from the other rows.
    """
    rows = _classify_rows(table, is_selected)
    lines = rows.cells.index.to_series()

    # A row without a response is a missed trial if its screen usually has a response.
    response_fraction = rows.has_choice.groupby(rows.screen).transform("mean")
    is_choice_row = rows.has_choice | (response_fraction > 0.5)
    is_choice_row &= rows.screen.isin(rows.screen[is_choice_row & rows.is_selected])

    # `outcome_lines` maps the line of a trial to the line of its outcome.
    has_inline_outcomes = bool(
        (rows.has_choice & rows.has_outcome).any() or not is_choice_row.any()
    )
    if has_inline_outcomes:
        outcome_lines = lines[rows.has_outcome]
    else:
        outcome_lines = _link_outcomes(rows, is_choice_row & ~rows.has_outcome)
        outcome_lines = pd.concat([outcome_lines, _link_unanswered_outcomes(rows, outcome_lines)])
    is_linked = lines.isin(outcome_lines.index)

    is_trial = (is_choice_row | is_linked) & rows.is_selected
    is_trial = _exclude_screens_without_outcomes(
        table, rows, is_trial, is_linked, has_inline_outcomes
    )
    if has_inline_outcomes:
        is_trial = _exclude_screens_with_default_outcomes(table, rows, is_trial)

    trials = rows.cells[is_trial]
    # A trial ends on the line of its outcome, or on its only line if it has no outcome.
    last_lines = outcome_lines.reindex(trials.index, fill_value=-1)
    last_lines = last_lines.mask(last_lines < 0, trials.index.to_series())
    outcomes = rows.cells.loc[last_lines, table.outcome_columns]
    trials[table.outcome_columns] = outcomes.set_axis(trials.index)
    # A key that only dismissed a feedback screen is not a choice.
    is_dismissal = ~rows.has_choice & ~is_no_response(rows.choice)
    trials[rows.choice.name] = rows.choice.mask(is_dismissal, "")[is_trial]
    return _fill_from_other_screens(rows.cells, trials, last_lines)
