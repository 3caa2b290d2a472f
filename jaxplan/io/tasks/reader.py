"""Reading the file of a standard task as `Trials`."""

from collections.abc import Mapping, Sequence
from os import PathLike
from typing import Any, Literal

import numpy as np
import pandas as pd
from jaxtyping import Int

from jaxplan.core.errors import InputError
from jaxplan.core.trials import Trials, factorize_labels
from jaxplan.io.choices import reader
from jaxplan.io.choices.choice_table import ChoiceTable, Query
from jaxplan.io.choices.column_names import (
    ColumnArgument,
    find_column,
    find_known_columns,
    list_column_names,
)
from jaxplan.io.tables.sources import convert_to_source
from jaxplan.io.tables.values import normalize_name
from jaxplan.io.tasks.layouts import LAYOUTS, Grouping
from jaxplan.io.tasks.task_table import TaskTable
from jaxplan.rl.paradigms.interface import get_paradigm

_COMMON_NAMES = ("participant", "session", "block", "trial")

type ColumnNames = Mapping[str, str | Literal[False]]


def _check_column_names(columns: ColumnNames, valid_names: Sequence[str], task: str) -> None:
    if not isinstance(columns, Mapping):
        raise InputError(f"columns must be a dict, not a {type(columns).__name__}.")
    for name, file_name in columns.items():
        if name not in valid_names:
            raise InputError(f"{task} has no column '{name}', only: {', '.join(valid_names)}.")
        if file_name is not False and not isinstance(file_name, str):
            raise InputError(f"columns['{name}'] must be a name or False, not {file_name!r}.")


def _get_role_arguments(columns: ColumnNames, response_name: str) -> dict[str, ColumnArgument]:
    """Returns the arguments with which the general reader selects and sorts the rows."""
    block_names = [
        name for role in ("session", "block") for name in list_column_names(columns.get(role))
    ]
    return {
        "participant": columns.get("participant"),
        "trial": columns.get("trial"),
        "block": block_names or None,
        "choice": columns.get(response_name, response_name),
        "outcome": False,
        "stimulus": False,
    }


def _find_grouping_columns(table: ChoiceTable, columns: ColumnNames) -> tuple[list[str], list[str]]:
    """Returns the columns that identify a session, and those that identify a block within it."""
    header = list(table.cells)
    has_explicit_names = "block" in table.explicit_roles
    candidates = find_known_columns("block", header) if has_explicit_names else table.roles["block"]
    sessions = [name for name in candidates if normalize_name(name).startswith("session")]
    inferred = {"session": sessions, "block": [name for name in candidates if name not in sessions]}
    session_columns, block_columns = (
        [find_column(table.origin, header, name) for name in list_column_names(columns[role])]
        if role in columns
        else names
        for role, names in inferred.items()
    )
    return session_columns, [name for name in block_columns if name not in session_columns]


def _index_groups(*labels: pd.Series | None, row_count: int) -> Int[np.ndarray, " trials"]:
    """Returns a code for each row's combination of `labels`, in order of first appearance."""
    codes = np.zeros(row_count, np.int64)
    for values in labels:
        if values is not None:
            codes, _ = factorize_labels(codes.astype(np.int64) * row_count + values.factorize()[0])
    return codes


def read_task(
    source: str | PathLike[str] | pd.DataFrame,
    task: str,
    *,
    columns: ColumnNames | None = None,
    missed: Sequence[Any] = (),
    query: Query = None,
) -> Trials:
    """Reads the trials of a standard task, for the models of `rl.build_task_model`.

    Args:
        source: A DataFrame, a directory or a file, as for `read_choices`.
        task: The task: `two_step`, `go_no_go`, `rlwm`, `iowa` or `selection`.
        columns: The file's name for each standard column that it names differently, as in
            `{"choice1": "level1_choice"}`. The value `False` ignores a column.
        missed: The responses that mark a missed trial, in addition to an empty cell and markers
            such as `NA`.
        query: A pandas expression that selects rows, as for `read_choices`.

    Returns:
        The trials, sorted by participant and then by time, with all of the file's columns.

    Raises:
        InputError: If a column is missing, or its values do not describe the task.
    """
    paradigm = get_paradigm(task)
    layout = LAYOUTS[task]
    columns = {} if columns is None else columns
    _check_column_names(columns, (*_COMMON_NAMES, *layout.column_names), task)
    role_arguments = _get_role_arguments(columns, layout.column_names[0])
    table = reader.read_trial_table(convert_to_source(source), role_arguments, query)
    table, participant_ids = reader.sort_trial_rows(table)

    session_columns, block_columns = _find_grouping_columns(table, columns)
    if layout.resets_in_blocks and not block_columns and "block" not in columns:
        raise InputError(
            f"{table.origin} has no column of blocks. Name it with columns={{'block': NAME}} "
            "(--columns block NAME)."
        )
    sessions = reader.join_labels(table, session_columns)
    blocks = reader.join_labels(table, session_columns + block_columns)
    grouping = Grouping(
        session=_index_groups(participant_ids, sessions, row_count=len(table.cells)),
        block=_index_groups(participant_ids, blocks, row_count=len(table.cells)),
    )
    task_table = TaskTable(table, columns, reader.convert_to_list(missed))
    task_columns = layout.parse(task_table, grouping)

    reset_columns = session_columns + block_columns if layout.resets_in_blocks else session_columns
    unused_cells = table.cells.drop(columns=task_table.used_columns - set(table.roles["trial"]))
    other_columns = reader.collect_extra_columns(
        table._replace(cells=unused_cells, roles={**table.roles, "block": reset_columns})
    )
    trials = paradigm.make_trials(
        task_columns,
        other_columns,
        participant=participant_ids,
        block=blocks if layout.resets_in_blocks else sessions,
        fold=reader.parse_folds(table),
    )
    if not trials.scored.any():
        raise InputError(f"{table.origin}: every trial is missed.")
    return trials
