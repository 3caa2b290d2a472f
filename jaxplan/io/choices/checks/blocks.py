"""Checking that a table's blocks agree with its files, its row order and its trial counters."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Bool, Int

from jaxplan.core.errors import InputError
from jaxplan.io.choices.checks.column_words import (
    EVENT_COUNTER_WORDS,
    TRIAL_COUNTER_WORDS,
    get_words,
)
from jaxplan.io.choices.checks.trial_sample import TrialSample
from jaxplan.io.choices.choice_table import ChoiceTable
from jaxplan.io.choices.column_names import format_argument
from jaxplan.io.choices.trial_order import MIN_SINGLE_TRIAL_BLOCKS

# A trial counter increases by exactly 1 on more than this fraction of the trials in a block.
_MIN_UNIT_STEP_FRACTION = 0.7


def check_files_are_blocks(table: ChoiceTable) -> None:
    """Raises `InputError` if one participant's block continues in another file of a directory."""
    if not table.origin.parts or "block" in table.explicit_roles:
        return
    block_columns = table.roles["block"]
    block = table.group_rows([*table.roles["participant"], *block_columns])
    file_index = pd.Series(table.origin.get_file_index(block.index), block.index)
    first_file_index = file_index.groupby(block).transform("first")
    is_continued = file_index != first_file_index
    if is_continued.any():
        line = is_continued.idxmax()
        raise InputError(
            f"{table.origin.format_location(line)} has the same participant and block as "
            f"{table.origin.parts[first_file_index[line]]}. Pass "
            f"{format_argument('block', [*block_columns, 'file'])} if learning restarts in "
            f"each file, {format_argument('block', block_columns)} if it continues, or "
            f"{format_argument('participant', 'file')} if they are different participants."
        )


def check_blocks(
    table: ChoiceTable, block: Int[np.ndarray, " trials"], labels: Sequence[Any]
) -> None:
    """Raises `InputError` if a block recurs after another, or most blocks have a single trial.

    Args:
        table: A table with one row per trial, in order of time.
        block: A code for each participant's block, numbered in order of appearance.
        labels: The label of each code.
    """
    start_indices = np.flatnonzero(np.diff(block, prepend=-1))
    # If every block is contiguous, the i-th segment of equal codes has the code i.
    recurrence_indices = start_indices[block[start_indices] != np.arange(len(start_indices))]
    if len(recurrence_indices):
        row_index = recurrence_indices[0]
        raise InputError(
            f"{table.origin.format_location(table.cells.index[row_index])}: the block "
            f"'{labels[block[row_index]]}' recurs after another block. Give each block a unique "
            f"number. Or pass {format_argument('block', False)}, and if necessary name that column "
            "with stimulus=."
        )
    block_columns = table.roles["block"]
    single_trial_count = np.count_nonzero(np.bincount(block) == 1)
    has_many_single_trials = single_trial_count >= max(len(block) / 2, MIN_SINGLE_TRIAL_BLOCKS)
    if block_columns and table.roles["outcome"] and has_many_single_trials:
        raise InputError(
            f"{table.origin}: {single_trial_count:,} of {len(block):,} trials are alone in their "
            f"block of {', '.join(block_columns)}, where a learner cannot learn. If that column "
            f"counts trials, pass {format_argument('block', block_columns[:-1])}."
        )


def _find_restarts(sample: TrialSample, column_name: str) -> Bool[np.ndarray, " trials"] | None:
    """Returns where a column restarts within a block, or `None` if it is not such a counter."""
    if get_words(column_name) & EVENT_COUNTER_WORDS:
        return None
    counter = sample.parse_counter(column_name)
    if counter is None:
        return None
    continues_block = sample.continues_block
    step = counter.diff().to_numpy()
    is_restart = continues_block & (step < 0)
    is_restarting_counter = (
        is_restart.any()
        and (step[continues_block] != 0).all()
        and (step[continues_block] == 1).mean() > _MIN_UNIT_STEP_FRACTION
        and counter[is_restart].median() <= 1
    )
    return is_restart if is_restarting_counter else None


def check_counter_restarts(table: ChoiceTable, sample: TrialSample) -> None:
    """Raises `InputError` if a trial counter in `sample` restarts within a block."""
    block_columns = table.roles["block"]
    for counter_name in sample.cells:
        is_restart = _find_restarts(sample, counter_name)
        if is_restart is None:
            continue
        # A column that changes exactly at the restarts probably numbers the true blocks.
        boundary_columns = [
            name for name in sample.cells if np.array_equal(sample.find_changes(name), is_restart)
        ]
        if boundary_columns:
            suggestion = f"Pass {format_argument('block', [*block_columns, boundary_columns[0]])}"
        elif get_words(counter_name) & TRIAL_COUNTER_WORDS:
            suggestion = "Add a column that numbers the blocks"
        else:
            continue
        line = sample.cells.index[is_restart.argmax()]
        raise InputError(
            f"{table.origin.format_location(line)}: the trial count in '{counter_name}' restarts "
            f"within a block. {suggestion} if learning restarts there, or pass "
            f"{format_argument('block', block_columns)} if it continues."
        )
