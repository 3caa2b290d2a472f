"""Reading the choices made in a learning task as `Trials`.

`read_trial_table` loads the cells, assigns roles to columns and selects one row per trial.
`build_trials` then sorts the rows, encodes them, and checks the result against the unused columns.
"""

import dataclasses
from collections.abc import Mapping, Sequence
from os import PathLike
from typing import Any, Literal

import numpy as np
lazy import pandas as pd

from jaxplan.core.columns import RESERVED_COLUMNS, make_unique_name
from jaxplan.core.errors import InputError
from jaxplan.core.signals import Cue, Feedback
from jaxplan.core.trials import OPTIONS, STIMULI, Labels, Trials, make_trials
lazy from jaxplan.io.choices import choice_codes, trial_order
lazy from jaxplan.io.choices.checks.blocks import check_blocks, check_files_are_blocks
lazy from jaxplan.io.choices.checks.design import check_design
lazy from jaxplan.io.choices.checks.responses import check_missed_codes, find_no_go_response
lazy from jaxplan.io.choices.choice_table import ChoiceTable, Query, read_table
lazy from jaxplan.io.choices.column_names import ColumnArgument
lazy from jaxplan.io.choices.offered import Sides, encode_offered_choices
lazy from jaxplan.io.choices.outcomes import check_missing_outcomes, parse_outcomes
lazy from jaxplan.io.choices.trial_rows import select_trial_rows
lazy from jaxplan.io.tables.sources import Source, convert_to_source
lazy from jaxplan.io.tables.values import (
    check_cells,
    infer_numeric_column,
    is_missing,
    parse_labels,
    parse_optional_indices,
    parse_participant_ids,
    reject_summary_rows,
)

# Folds are stored as int32.
_FOLD_LIMIT = 2**31


def join_labels(table: ChoiceTable, column_names: list[str]) -> pd.Series | None:
    """Returns each row's labels in `column_names` joined by `/`, or `None` if there are none."""
    are_participant_ids = column_names == table.roles["participant"]
    joined_labels = None
    for name in column_names:
        column = table.cells[name]
        reject_summary_rows(table.origin, column)
        if are_participant_ids:
            labels = parse_participant_ids(table.origin, column)
        else:
            labels = parse_labels(table.origin, column, merge_variants=True)
        labels = labels.astype("str")
        joined_labels = labels if joined_labels is None else joined_labels + "/" + labels
    return joined_labels


def _reject_note_rows(table: ChoiceTable, participant_ids: pd.Series) -> None:
    """Rejects a footnote or a placeholder id, which would be a participant with a single trial."""
    id_columns = table.roles["participant"]
    id_cells = table.cells[id_columns[0]]
    has_only_id = choice_codes.is_no_response(table.cells.drop(columns=id_columns)).all(axis=1)
    is_repeated_id = participant_ids.duplicated(keep=False)
    message = "Its row holds nothing else. If it is a note, remove it."
    check_cells(table.origin, id_cells, ~has_only_id | is_repeated_id, message)
    if is_repeated_id.any():
        single_ids = id_cells[~is_repeated_id]
        message = "No other row has this id. Fill it in, or remove the row if it is not a trial."
        check_cells(table.origin, single_ids, ~choice_codes.is_no_response(single_ids), message)


def convert_to_list(values: Any) -> list[Any]:
    """Returns an iterable as a list, and a string or a scalar as a list of one element."""
    return list(values) if np.iterable(values) and not isinstance(values, str) else [values]


def _encode_responses(
    table: ChoiceTable, options: Sequence[Any] | None, missed: Sequence[Any], sides: Sides
) -> choice_codes.EncodedChoices:
    """Encodes the choice column, and the offered options if `table` has them."""
    if table.roles["offered"]:
        return encode_offered_choices(table, options, missed, sides and convert_to_list(sides))
    if sides:
        raise InputError("sides needs offered=, the columns that hold the option on each side.")
    no_go_response = find_no_go_response(table, missed) if options is None else None
    return choice_codes.encode_choices(
        table.origin, table.choice_cells, options, missed, no_go_response
    )


def collect_extra_columns(table: ChoiceTable) -> dict[str, pd.Series]:
    """Returns the columns to store in `Trials.columns`, renamed where their name is reserved."""
    untyped_origin = dataclasses.replace(table.origin, is_typed=False)
    columns = {}
    for name, cells in table.cells.items():
        # `Trials` already has the fold, the participant and the block under their reserved names.
        is_only_label_column = [name] in (table.roles["participant"], table.roles["block"])
        if name == "fold" or (is_only_label_column and name.lower() in RESERVED_COLUMNS):
            continue
        is_id = name in table.roles["participant"]
        values = cells if is_id else infer_numeric_column(untyped_origin, cells)
        if name in RESERVED_COLUMNS:
            name = make_unique_name(name, {*RESERVED_COLUMNS, *table.cells})
        columns[name] = values.mask(values == "") if values.dtype.kind == "O" else values
    return columns


def parse_folds(table: ChoiceTable) -> pd.Series | None:
    """Returns the folds from a column named `fold` in any case, or `None` if there is none."""
    fold_columns = [name for name in table.cells if name.lower() == "fold"]
    if not fold_columns:
        return None
    column_name = "fold" if "fold" in fold_columns else fold_columns[-1]
    return parse_optional_indices(table.origin, table.cells[column_name], _FOLD_LIMIT)


def read_trial_table(
    source: Source, role_arguments: Mapping[str, ColumnArgument], query: Query
) -> ChoiceTable:
    """Returns the table in `source` with one row per trial. The arguments are `read_table`'s."""
    table = select_trial_rows(read_table(source, role_arguments, query))
    if "stimulus" not in table.explicit_roles and table.layout.screen_columns:
        # Programs that log every screen write a stimulus column even if the trials leave it empty.
        filled_columns = [
            name for name in table.roles["stimulus"] if is_missing(table.cells[name]).mean() < 0.5
        ]
        table = table._replace(roles={**table.roles, "stimulus": filled_columns})
    return trial_order.resolve_trial_counters(table)


def sort_trial_rows(table: ChoiceTable) -> tuple[ChoiceTable, pd.Series | None]:
    """Returns `table` sorted by participant and time, and each row's participant id, if any."""
    participant_ids = join_labels(table, table.roles["participant"])
    participant_codes = np.zeros(len(table.cells), int)
    if participant_ids is not None:
        _reject_note_rows(table, participant_ids)
        participant_codes, _ = participant_ids.factorize()
    check_files_are_blocks(table)
    row_order = trial_order.get_time_order(table, participant_codes)
    sorted_ids = None if participant_ids is None else participant_ids.iloc[row_order]
    return table._replace(cells=table.cells.iloc[row_order]), sorted_ids


def build_trials(
    table: ChoiceTable, options: Sequence[Any] | None, missed: Sequence[Any], sides: Sides
) -> Trials:
    """Sorts, encodes and validates `table`, which is a result of `read_trial_table`.

    The arguments `options`, `missed` and `sides` are those of `read_choices`.
    """
    table, participant_ids = sort_trial_rows(table)
    if options is not None:
        options = convert_to_list(options)
    choices = _encode_responses(table, options, convert_to_list(missed), sides)
    has_choice = choices.action >= 0
    stimulus_cells = table.cells[table.roles["stimulus"]]
    stimuli = choice_codes.encode_stimuli(table.origin, stimulus_cells, has_choice)
    outcomes = parse_outcomes(table, is_missed=~has_choice)
    has_outcome = ~np.isnan(outcomes.reward)

    # The checks that warn are called from here, so that their `stacklevel` of 4 refers to the
    # caller of `read_choices`.
    are_options_inferred = options is None and choices.offered is None
    inferred_options = choices.options if are_options_inferred else None
    check_missing_outcomes(table, choices.action, has_outcome, inferred_options)
    if are_options_inferred:
        check_missed_codes(table, choices.action, choices.options, outcomes.net_reward)
        choice_codes.warn_of_unlikely_options(table.origin, table.choice_cells, choices)

    outcome: Any = np.nan_to_num(outcomes.reward)
    if outcomes.punishment is not None:
        outcome = Feedback(outcome, np.nan_to_num(outcomes.punishment))
    trials = make_trials(
        Cue(stimuli.stimulus.astype(np.int32), offered=choices.offered),
        choices.action,
        outcome,
        columns=collect_extra_columns(table),
        participant=participant_ids,
        block=join_labels(table, table.roles["block"]),
        fold=parse_folds(table),
    )

    check_blocks(table, trials.block, trials.labels["block"])
    check_design(table, trials.block, stimuli.stimulus, choices.action, outcomes.net_reward)
    if "trial" not in table.explicit_roles and not table.roles["trial"]:
        trial_order.warn_of_unused_trial_numbers(table, trials)
    labels = {**trials.labels, OPTIONS: choices.options, STIMULI: tuple(stimuli.levels.items())}
    return trials.replace(teach=has_outcome, labels=Labels(labels))


def read_choices(
    source: str | PathLike[str] | pd.DataFrame,
    *,
    participant: ColumnArgument = None,
    choice: str | None = None,
    outcome: str | Literal[False] | None = None,
    punishment: ColumnArgument = None,
    block: ColumnArgument = None,
    stimulus: ColumnArgument = None,
    trial: ColumnArgument = None,
    offered: ColumnArgument = None,
    sides: Sequence[Any] | Literal[False] | None = None,
    options: Sequence[Any] | None = None,
    missed: Sequence[Any] = (),
    query: Query = None,
) -> Trials:
    """Reads the choices made in a learning task.

    The arguments from `participant` to `offered` assign columns to roles. By default a role's
    column is found by its conventional name, such as `subject` or `reward`. The value `False`
    declares that a role has no column.

    Args:
        source: A DataFrame, or the path of a directory or of a file in one of these formats:
            delimited text, optionally gzipped, a workbook, JSON, MATLAB or Parquet.
        participant: The column or columns of participant ids, which are kept as text.
        choice: The column of chosen options or sides, as numbers or words.
        outcome: The column of rewards. With `False`, trials are scored and do not update a
            learner's values.
        punishment: The column of punishments, if they are recorded separately from the rewards.
        block: The column or columns that identify a block. A learner's state is reset at the start
            of each block.
        stimulus: The column or columns that identify the stimulus.
        trial: The column of trial numbers, by which the rows are sorted.
        offered: The columns that hold the option in each position, or one column that lists the
            offered options.
        sides: The value of the choice column for each offered position, or `False` if that column
            holds the chosen option. By default this is inferred from the column's values.
        options: The values of the options, in order. By default they are sorted.
        missed: The values of the choice column that mark a missed trial, in addition to an empty
            cell and markers such as `NA`.
        query: A pandas expression that selects rows, such as `"phase == 'test'"`. With `False`,
            rows that are marked as practice are kept.

    Returns:
        The trials, sorted by participant and then by time. The observation is an `rl.Cue`, and the
        action is an index into `.options`, or -1 for a missed trial. The outcome is the reward, or
        an `rl.Feedback` if there are punishments.

    Raises:
        InputError: If the table is invalid, or conflicts with the task as it was read. For a
            conflict, the message names the argument that resolves it.
    """
    role_arguments = {
        "participant": participant,
        "choice": choice,
        "outcome": outcome,
        "block": block,
        "punishment": punishment,
        "stimulus": stimulus,
        "trial": trial,
        "offered": offered,
    }
    table = read_trial_table(convert_to_source(source), role_arguments, query)
    return build_trials(table, options, missed, sides)
