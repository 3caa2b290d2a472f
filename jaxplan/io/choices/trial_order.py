"""Sorting the rows of a table of choices by participant and by time."""

import warnings

import numpy as np
import pandas as pd
from jaxtyping import Int

from jaxplan.core.errors import InputError
from jaxplan.core.trials import Trials
from jaxplan.io.choices.choice_table import ChoiceTable
from jaxplan.io.choices.column_names import find_known_columns, format_argument
from jaxplan.io.choices.experiment_layouts import match_columns
from jaxplan.io.tables.values import NUMBER_PATTERN, check_cells, parse_floats

# Fewer blocks of one trial than this are not evidence that a block column counts trials.
MIN_SINGLE_TRIAL_BLOCKS = 4
# If the trial number increases on more than this fraction of rows, they are taken to be sorted.
_MIN_INCREASING_FRACTION = 0.7
# A column that changes on more than this fraction of rows is a stimulus rather than a block.
_MIN_STIMULUS_CHANGE_FRACTION = 0.3


def resolve_trial_counters(table: ChoiceTable) -> ChoiceTable:
    """Removes the role `block` from a column that counts trials, as E-Prime's `Block` does.

    The column gets the role `trial` if it is numeric and no other column numbers the trials.
    """
    if "block" in table.explicit_roles or len(table.cells) < MIN_SINGLE_TRIAL_BLOCKS:
        return table
    cells = table.cells
    for name in reversed(table.roles["block"]):
        other_block_columns = [column for column in table.roles["block"] if column != name]
        outer_block = table.group_rows([*table.roles["participant"], *other_block_columns])
        is_repeated = pd.DataFrame({"outer": outer_block, "inner": cells[name]}).duplicated()
        if is_repeated.any() or not outer_block.duplicated().any():
            continue
        roles = {**table.roles, "block": other_block_columns}
        has_trial_numbers = any(cells[column].nunique() > 1 for column in roles["trial"])
        is_numeric = cells[name].str.fullmatch(NUMBER_PATTERN).all()
        if is_numeric and not has_trial_numbers and "trial" not in table.explicit_roles:
            roles["trial"] = [name]
        return table._replace(roles=roles)
    return table


def _suggest_restart_column(table: ChoiceTable, sort_keys: pd.DataFrame) -> str:
    """Returns advice on the argument that would make the duplicated `sort_keys` unique."""
    level_counts = table.cells[table.get_unused_columns()].nunique().sort_values(kind="stable")
    for name in level_counts.index[level_counts <= len(sort_keys) / 2]:
        column = table.cells[name]
        if sort_keys.assign(candidate=column).duplicated().any():
            continue
        change_fraction = (column != column.shift()).mean()
        role = "stimulus" if change_fraction > _MIN_STIMULUS_CHANGE_FRACTION else "block"
        return (
            f"The count restarts for each '{name}', so pass "
            f"{format_argument(role, [*table.roles[role], name])}. If only some of those rows "
            "are trials, select them with query= (--query)."
        )
    return (
        "Remove one, select rows with query= (--query), or name the column that separates them "
        "with block=, stimulus= or participant= (--columns)."
    )


def _list_block_columns(
    table: ChoiceTable, participant: Int[np.ndarray, " trials"], trial_numbers: pd.Series
) -> list[str]:
    """Returns the columns that distinguish restarting `trial_numbers`, outermost first."""
    # A column that is named like a block orders the rows even if it does not have that role, as
    # when `block=False` carries a learner's values over.
    excluded_columns = (*table.roles["stimulus"], *table.roles["trial"])
    candidate_columns = [name for name in table.cells if name not in excluded_columns]
    conventional_columns = find_known_columns("block", candidate_columns)
    block_columns = list(dict.fromkeys([*table.roles["block"], *conventional_columns]))
    cells = table.cells.iloc[np.argsort(participant, kind="stable")]
    increasing_fraction = (trial_numbers[cells.index].diff() > 0).mean()
    if increasing_fraction > _MIN_INCREASING_FRACTION:
        # In sorted rows, an outer block changes less often than the blocks nested in it.
        block_columns.sort(key=lambda name: (cells[name] != cells[name].shift()).sum())
    return block_columns


def _rank_blocks(
    table: ChoiceTable, participant: Int[np.ndarray, " trials"], column_name: str
) -> pd.Series:
    """Returns a sort key for a block column: its numbers, or else the order of first appearance."""
    column = table.cells[column_name]
    if column.str.fullmatch(NUMBER_PATTERN).all():
        return parse_floats(table.origin, column)
    return table.cells.groupby([participant, column.str.lower()], sort=False).ngroup()


def _resolve_duplicate_keys(table: ChoiceTable, sort_keys: pd.DataFrame) -> pd.DataFrame:
    """Returns `sort_keys` for trials that are numbered per stimulus, and rejects other repeats."""
    stimulus_keys = sort_keys.assign(stimulus=table.group_rows(table.roles["stimulus"]))
    is_duplicate = stimulus_keys.duplicated()
    if is_duplicate.any():
        column_name = table.roles["trial"][0]
        line = is_duplicate.idxmax()
        first_line = (stimulus_keys == stimulus_keys.loc[line]).all(axis=1).idxmax()
        raise InputError(
            f"{table.origin.format_location(line)}: {column_name} {table.cells[column_name][line]} "
            f"is also on {table.origin.format_line(first_line)}, for the same participant and "
            f"block. {_suggest_restart_column(table, stimulus_keys)}"
        )
    # Only the row order shows how the stimuli interleave. It is used unless it contradicts the
    # trial numbers of a stimulus.
    sequences = stimulus_keys.groupby(list(stimulus_keys.columns.drop("trial")))
    if (sequences["trial"].diff() < 0).any():
        return sort_keys
    return sort_keys.assign(trial=np.arange(len(sort_keys)))


def get_time_order(
    table: ChoiceTable, participant: Int[np.ndarray, " trials"]
) -> Int[np.ndarray, " trials"]:
    """Returns the permutation that sorts `table` by the codes `participant`, and then by time."""
    if not table.roles["trial"]:
        return np.argsort(participant, kind="stable")
    trial_cells = table.cells[table.roles["trial"][0]]
    trial_numbers = parse_floats(table.origin, trial_cells)
    message = "Each row needs its trial number."
    check_cells(table.origin, trial_cells, trial_numbers.notna(), message)

    # The columns of `sort_keys` are in order of priority: participant, file, blocks and trial.
    sort_keys = pd.DataFrame({"participant": participant, "trial": trial_numbers})
    has_restarts = sort_keys.duplicated().groupby(participant).transform("any")
    block_columns = _list_block_columns(table, participant, trial_numbers)
    for block_index, column_name in enumerate(block_columns):
        # The key is 0 for a participant whose trial numbers alone determine the order.
        block_key = _rank_blocks(table, participant, column_name) * has_restarts
        sort_keys.insert(block_index + 1, f"block_{block_index}", block_key)
    # The numbers may also restart in each file. Files stay in the order in which they were read.
    if "block" in table.explicit_roles and table.origin.parts and sort_keys.duplicated().any():
        sort_keys.insert(1, "file", table.origin.get_file_index(table.cells.index))
    if sort_keys.duplicated().any():
        sort_keys = _resolve_duplicate_keys(table, sort_keys)
    # `lexsort` gives its last key the highest priority.
    return np.lexsort(sort_keys.to_numpy().T[::-1])


def warn_of_unused_trial_numbers(table: ChoiceTable, trials: Trials) -> None:
    """Warns if a numeric column such as `trial_id` has no role and would reorder `trials`."""
    # The columns that have labels hold text.
    skipped_columns = {*trials.labels, *match_columns(table.layout.ignored_columns, table.cells)}
    for name, values in trials.columns.items():
        if name in skipped_columns or "trial" not in name.lower() or np.isnan(values).any():
            continue
        row_order = np.lexsort((values, trials.block))
        is_tied = (np.diff(values[row_order]) == 0) & (np.diff(trials.block[row_order]) == 0)
        if not is_tied.any() and (np.diff(row_order) < 0).any():
            warnings.warn(
                f"{table.origin}: the rows are taken in the file's order, which is not that of "
                f"'{name}'. Pass {format_argument('trial', name)} to sort by it, or "
                f"{format_argument('trial', False)} to keep the file's order.",
                stacklevel=4,
            )
