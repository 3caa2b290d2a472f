"""The options for reading a file of choices, and summaries of the trials that were read."""

import dataclasses
import itertools
from pathlib import Path

import numpy as np
lazy import pandas as pd

import jaxplan
from jaxplan.core.errors import InputError, as_path, format_count, format_first_values
lazy from jaxplan.core.trials import TASK
lazy from jaxplan.io.choices.choice_table import ChoiceTable
lazy from jaxplan.io.choices.column_names import ROLE_COLUMN_NAMES, ColumnArgument
lazy from jaxplan.io.choices.reader import build_trials, read_trial_table

_MAX_PRINTED_OPTIONS = 20


@dataclasses.dataclass(frozen=True, kw_only=True)
class ChoiceReaderOptions:
    """Options for a file of choices."""

    columns: dict[str, str] = dataclasses.field(default_factory=dict)
    """Pairs of a role and its column, as in --columns choice key block day,run stimulus none. The
    roles are participant, choice, outcome, punishment, block, stimulus, trial and offered."""
    options: tuple[str, ...] = ()
    """The values of the choice column, in order. By default they are sorted."""
    missed: tuple[str, ...] = ()
    """The values that mark a missed trial, in addition to an empty cell and NA."""
    offered: tuple[str, ...] = ()
    """The columns that hold the option in each position, as in --offered left right, or one column
    that lists the options."""
    sides: tuple[str, ...] = ()
    """With --offered: the value of the choice column for each position, or none if that column
    holds the chosen option."""
    query: str | None = None
    """A pandas expression that selects rows, as in --query "phase == 'test'". The value none keeps
    the practice rows."""

    def has_explicit_options(self) -> bool:
        """Returns whether any option that applies only to choices differs from its default."""
        defaults = dataclasses.asdict(ChoiceReaderOptions())
        return any(getattr(self, name) != default for name, default in defaults.items())

    def read_table(self, path: Path) -> ChoiceTable:
        """Returns the cells of `path` with one row per trial, and the columns of each role."""
        # On the command line, the word `none` stands for the argument `False` of `read_choices`.
        role_arguments: dict[str, ColumnArgument] = {}
        columns = dict(self.columns)
        if self.offered:
            columns["offered"] = ",".join(self.offered)
        for role, names in columns.items():
            if role not in ROLE_COLUMN_NAMES:
                raise InputError(
                    f"--columns has no role '{role}', only: {', '.join(ROLE_COLUMN_NAMES)}."
                )
            role_arguments[role] = False if names == "none" else names.split(",")
        return read_trial_table(
            as_path(path), role_arguments, False if self.query == "none" else self.query
        )

    def build_trials(self, table: ChoiceTable) -> jaxplan.Trials:
        """Returns the trials in `table`, which is a result of `read_table`."""
        return build_trials(
            table,
            options=self.options or None,
            missed=self.missed,
            sides=False if self.sides == ("none",) else self.sides or None,
        )

    def read_trials(self, path: Path) -> jaxplan.Trials:
        """Returns the trials in the file or directory `path`."""
        return self.build_trials(self.read_table(path))


def tabulate_model_inputs(trials: jaxplan.Trials) -> pd.DataFrame:
    """Returns a model's inputs on each of `trials`, with the file's labels instead of codes."""
    cue = trials.observation
    # The action -1 of a missed trial selects the last label.
    action_labels = np.array([*map(str, trials.options), "(missed)"])
    columns = {name: trials.column(name) for name in ("participant", "block")}
    if trials.stimuli:
        combinations = itertools.product(*trials.stimuli.values())
        stimulus_labels = ["/".join(map(str, combination)) for combination in combinations]
        columns["stimulus"] = np.array(stimulus_labels)[cue.stimulus]
    if cue.offered is not None:
        option_labels = action_labels[:-1]
        columns["offered"] = np.array([", ".join(option_labels[mask]) for mask in cue.offered])
    columns["choice"] = action_labels[trials.action]
    is_feedback = isinstance(trials.outcome, tuple)
    outcomes = trials.outcome._asdict() if is_feedback else {"outcome": trials.outcome}
    for name, values in outcomes.items():
        columns[name] = np.where(trials.teach, values, np.nan)
    return pd.DataFrame(columns)


def describe_choices(trials: jaxplan.Trials) -> str:
    """Returns a one-line summary of the counts, the options and the stimuli of `trials`."""
    missed_count = np.sum(trials.action < 0)
    participant_count = len(np.unique(trials.participant))
    block_count = len(np.unique(trials.block))
    stimulus_summary = "".join(
        f"; {len(levels)} stimuli in {name}"
        for name, levels in trials.stimuli.items()
        if TASK not in trials.labels
    )
    return (
        f"Read {format_count(len(trials), 'trial')} ({missed_count:,} missed) of "
        f"{format_count(participant_count, 'participant')} in "
        f"{format_count(block_count, 'block')}. "
        f"Options: {format_first_values(trials.options, _MAX_PRINTED_OPTIONS)}{stimulus_summary}"
    )
