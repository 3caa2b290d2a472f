"""Checking that no unused column describes a part of the task that the model would not see."""

import numpy as np
from jaxtyping import Float, Int

from jaxplan.io.choices.checks.blocks import check_counter_restarts
from jaxplan.io.choices.checks.offered_columns import check_unused_offered_columns
from jaxplan.io.choices.checks.stimulus_columns import (
    check_inferred_stimulus,
    check_unused_stimulus_columns,
)
from jaxplan.io.choices.checks.trial_sample import MIN_TRIAL_COUNT, TrialSample
from jaxplan.io.choices.choice_table import ChoiceTable
from jaxplan.io.choices.experiment_layouts import match_columns

_MAX_SAMPLE_SIZE = 20_000


def check_design(
    table: ChoiceTable,
    block: Int[np.ndarray, " trials"],
    stimulus: Int[np.ndarray, " trials"],
    action: Int[np.ndarray, " trials"],
    reward: Float[np.ndarray, " trials"],
) -> None:
    """Raises `InputError` if an unused column holds the options, the stimulus or the blocks.

    A role that the caller has named, or set to `False`, is not checked.

    Args:
        table: A table with one row per trial, in order of time.
        block: A code for each participant's block.
        stimulus: A code for each stimulus.
        action: The chosen option, or -1 for a missed trial.
        reward: The net outcome, or NaN if there is none.
    """
    cells = table.cells[table.get_unused_columns()].head(_MAX_SAMPLE_SIZE)
    cells = cells.drop(columns=match_columns(table.layout.ignored_columns, cells))
    sample = TrialSample(
        cells=cells,
        block=block[:_MAX_SAMPLE_SIZE],
        stimulus=stimulus[:_MAX_SAMPLE_SIZE],
        action=action[:_MAX_SAMPLE_SIZE],
        reward=reward[:_MAX_SAMPLE_SIZE],
    )
    if np.count_nonzero(sample.has_choice) < MIN_TRIAL_COUNT:
        return
    # A column that is constant within every block cannot affect learning.
    varying_columns = [name for name in cells if sample.find_changes(name).any()]
    sample = sample._replace(cells=cells[varying_columns])

    if "offered" not in table.explicit_roles:
        check_unused_offered_columns(table, sample)
    if "stimulus" not in table.explicit_roles:
        if table.roles["stimulus"]:
            check_inferred_stimulus(table, sample)
        if not table.roles["offered"]:
            check_unused_stimulus_columns(table, sample)
    if "block" not in table.explicit_roles:
        check_counter_restarts(table, sample)
