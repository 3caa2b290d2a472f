"""Selecting the rows of a table of choices that are trials of the task."""

import re

import pandas as pd

from jaxplan.core.errors import InputError, format_first_values
from jaxplan.io.choices.choice_codes import is_no_response
from jaxplan.io.choices.choice_table import LOOP_COLUMN, ChoiceTable
from jaxplan.io.choices.column_names import format_argument, quote_column
from jaxplan.io.choices.experiment_layouts import match_columns
from jaxplan.io.choices.screens import merge_screens
from jaxplan.io.tables.row_query import evaluate_query, mentions_column
from jaxplan.io.tables.values import is_missing, split_words

_PRACTICE_WORD_PATTERN = re.compile(
    r"prac|pract|practi[cs]e\w*|instr|instructions?|tutorial|demo|warmup|familiari[sz]ation"
)
_NEGATION_WORDS = {"no", "non", "not", "post", "after"}
# Longer cells, or columns with more distinct cells, are free text rather than labels of a phase.
_MAX_LABEL_LENGTH = 40
_MAX_LABEL_COUNT = 200
_FALSE_CELLS = ("0", "0.0", "false", "no", "n")
_TRUE_CELLS = ("1", "1.0", "true", "yes", "y")


def _is_practice_label(label: str) -> bool:
    """Returns whether `label` denotes practice or instructions, as `pracTrials` does."""
    words = split_words(re.sub(r"(?i)warm.up", "warmup", label))
    has_practice_word = any(map(_PRACTICE_WORD_PATTERN.fullmatch, words))
    is_negated = not _NEGATION_WORDS.isdisjoint(words)
    return has_practice_word and not is_negated and len(label) <= _MAX_LABEL_LENGTH


def _apply_layout_filters(table: ChoiceTable) -> pd.DataFrame:
    """Returns the rows that match `layout.trial_rows`, ignoring columns that the query mentions."""
    cells = table.cells
    for column_pattern, cell_pattern in table.layout.trial_rows.items():
        name = match_columns(column_pattern, cells)[0]
        if mentions_column(table.query, name):
            continue
        trial_pattern = re.compile(cell_pattern, re.IGNORECASE | re.DOTALL)
        trial_labels = [label for label in cells[name].unique() if trial_pattern.fullmatch(label)]
        if not trial_labels:
            raise InputError(
                f"{table.origin} has no row whose {name} is a response in {table.layout.name}. "
                f"Select the trials with a query= (--query) on {quote_column(name)}."
            )
        cells = cells[cells[name].isin(trial_labels)]
    return cells


def _select_loop(table: ChoiceTable) -> pd.DataFrame:
    """Returns the rows of the loops that contain choices, excluding practice loops by default."""
    row_loops = table.cells[LOOP_COLUMN]
    has_choice = ~is_missing(table.choice_cells)
    # Each filter applies only if it leaves a loop. Rows outside all loops have an empty name.
    loop_names = row_loops[has_choice].unique().tolist() or list(row_loops.unique())
    loop_names = [name for name in loop_names if name] or loop_names
    keeps_practice = table.query is False or mentions_column(table.query, LOOP_COLUMN)
    if not keeps_practice:
        loop_names = [name for name in loop_names if not _is_practice_label(name)] or loop_names
    if len(loop_names) > 1 and table.query is None and "block" not in table.explicit_roles:
        raise InputError(
            f"{table.origin} has choices in the loops {format_first_values(loop_names)}. Select "
            f'one, as with query="{LOOP_COLUMN} == {loop_names[-1]!r}" (--query), or pass '
            f"{format_argument('block', LOOP_COLUMN)}. If they are one block, pass block=False."
        )
    return table.cells[row_loops.isin(loop_names)]


def _check_every_file_has_trials(table: ChoiceTable) -> None:
    """Raises `InputError` if only some files of a directory have choices, or outcomes."""
    file_index = table.origin.get_file_index(table.cells.index)
    for name in (*table.roles["choice"], *table.roles["outcome"]):
        has_values = (table.cells[name] != "").groupby(file_index).any()
        if has_values.any() and not has_values.all():
            raise InputError(
                f"{table.origin.parts[has_values.idxmin()]} has no value in the column '{name}', "
                "as other files do. Rename its column, move the file out of the directory, or "
                "exclude it with a query= (--query) on the column file."
            )


def _find_practice_labels(column_name: str, labels: pd.Series) -> pd.Series:
    """Returns a mask of the distinct `labels` of a column that denote practice or instructions."""
    if _is_practice_label(column_name):
        # The column is a flag, or is filled only during practice.
        lowercase_labels = labels.str.lower()
        is_flag = (lowercase_labels.isin(_FALSE_CELLS + _TRUE_CELLS) | is_missing(labels)).all()
        is_unset = is_missing(labels) | (lowercase_labels.isin(_FALSE_CELLS) & is_flag)
        if is_unset.any():
            return ~is_unset
    if len(labels) > _MAX_LABEL_COUNT:
        return pd.Series(False, labels.index)
    return labels.map(_is_practice_label).astype(bool)


def _format_exclusion_query(column_name: str, labels: pd.Series, is_excluded: pd.Series) -> str:
    """Returns a query that rejects `labels[is_excluded]`, listing as few labels as possible."""
    if is_excluded.sum() > (~is_excluded).sum():
        return f"{quote_column(column_name)} in {labels[~is_excluded].tolist()}"
    return f"{quote_column(column_name)} not in {labels[is_excluded].tolist()}"


def _check_practice_rows(table: ChoiceTable) -> None:
    """Raises `InputError` if a column marks some of a participant's choices as practice."""
    cells = table.cells
    has_choice = ~is_no_response(table.choice_cells)
    participant = table.group_rows(table.roles["participant"])[has_choice]
    skipped_columns = [*table.roles["participant"], *table.roles["choice"], *table.roles["outcome"]]
    skipped_columns += match_columns(table.layout.ignored_columns, cells)
    for name in cells.columns.drop(skipped_columns):
        labels = cells[name].drop_duplicates()
        is_practice_label = _find_practice_labels(name, labels)
        if mentions_column(table.query, name) or not is_practice_label.any():
            continue
        is_practice = cells[name][has_choice].isin(labels[is_practice_label])
        # A label that is constant within participants is a group, such as `instructions`.
        if (is_practice.groupby(participant).nunique() > 1).any():
            query = _format_exclusion_query(name, labels, is_practice_label)
            raise InputError(
                f"{table.origin.format_location(is_practice.idxmax())}: the column '{name}' marks "
                f"{is_practice.sum():,} rows as practice or instructions. Exclude them with "
                f'query="{query}" (--query), or keep them with query=False (--query none).'
            )


def select_trial_rows(table: ChoiceTable) -> ChoiceTable:
    """Returns `table` with one row for each trial that its layout and its query select."""
    table = table._replace(cells=_apply_layout_filters(table))
    is_selected = pd.Series(True, table.cells.index)
    if isinstance(table.query, str):
        is_selected = evaluate_query(table.origin, table.cells, table.query)
    selection = table._replace(cells=table.cells[is_selected])
    if table.origin.parts:
        _check_every_file_has_trials(selection)
    if table.layout.loop_columns:
        selection = table._replace(cells=_select_loop(selection))
    elif table.layout.screen_columns:
        # This takes the whole table, since outcomes may be on rows that the query excludes.
        selection = table._replace(cells=merge_screens(table, is_selected))
    if selection.cells.empty:
        raise InputError(
            f"{table.origin} has no row with a choice in '{table.roles['choice'][0]}'."
        )
    if table.query is not False:
        _check_practice_rows(selection)
    return selection
