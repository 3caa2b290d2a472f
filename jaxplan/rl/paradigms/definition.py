"""The description of a standard task, and the functions that all of them share."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Int

from jaxplan.core.errors import InputError
from jaxplan.core.model import Model
from jaxplan.core.task import Design
from jaxplan.core.trials import OPTIONS, STIMULI, TASK, Labels, Trials, make_trials
from jaxplan.runtime.pytrees import PyTree

# The columns of a task's standard table. All are numeric, and a missing value is NaN.
type Columns = Mapping[str, np.ndarray]


class EncodedTrials(NamedTuple):
    """What a model receives of a task's table.

    Attributes:
        observation: What the participant saw.
        action: The index of the action, or -1 on a missed trial.
        outcome: What followed the action. A trial whose outcome is NaN does not teach.
        options: The label of each action.
        stimulus_count: The number of stimuli that a general learner distinguishes.
    """

    observation: PyTree
    action: Int[np.ndarray, " trials"]
    outcome: PyTree
    options: tuple[Any, ...]
    stimulus_count: int = 1


@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class Paradigm:
    """A standard task.

    Attributes:
        name: The name by which users select the task.
        parts_by_model: For each model, the parts that may follow its name. The first is the
            default model.
        report_models: The models that a report compares by default.
        integer_params: The parameters that the published models restrict to integers.
        singular_params: The parameters in which a likelihood has singularities, and so many optima.
        encode: A function from the columns of the standard table to `EncodedTrials`.
        decode: A function from trials to the columns of that table that depend on the responses.
        build_model: A function `(model_name, parts, trials, initial_value)` that returns a model.
        build_design: A function from recorded trials to their `Design`.
        sample_design: A function `(generator, participant_count, **settings)` that returns a new
            `Design`.
    """

    name: str
    parts_by_model: Mapping[str, Sequence[str]]
    report_models: Sequence[str]
    integer_params: Sequence[str] = ()
    singular_params: Sequence[str] = ()
    encode: Callable[[Columns], EncodedTrials]
    decode: Callable[[Trials], Columns]
    build_model: Callable[[str, frozenset[str], Trials, float | None], Model]
    build_design: Callable[[Trials], Design]
    sample_design: Callable[..., Design]

    def make_trials(
        self, columns: Columns, other_columns: Mapping[str, Any] | None = None, **arguments: Any
    ) -> Trials:
        """Returns the trials of a standard table. `arguments` are for `jaxplan.make_trials`."""
        encoded = self.encode(columns)
        has_outcome = np.ones(len(encoded.action), bool)
        outcome = encoded.outcome
        for field in outcome if isinstance(outcome, tuple) else [outcome]:
            has_outcome &= ~np.isnan(field).reshape(len(field), -1).any(axis=1)
        if isinstance(outcome, tuple):
            outcome = type(outcome)(*map(np.nan_to_num, outcome))
        else:
            outcome = np.nan_to_num(outcome)
        all_columns = dict(other_columns or {})
        for name, values in columns.items():
            is_integer = np.array_equal(values, to_indices(np.clip(values, -(2**30), 2**30)))
            all_columns[name] = to_indices(values) if is_integer else values
        trials = make_trials(
            encoded.observation, encoded.action, outcome, columns=all_columns, **arguments
        )
        stimuli = (("stimulus", tuple(range(encoded.stimulus_count))),)
        labels = {TASK: (self.name,), OPTIONS: encoded.options}
        if encoded.stimulus_count > 1:
            labels[STIMULI] = stimuli
        return trials.replace(teach=has_outcome, labels=Labels(trials.labels | labels))

    def make_schedule(self, tables: Sequence[Columns]) -> Trials:
        """Returns the trials of one table per participant, which may have the column `block`."""
        columns = {name: np.concatenate([table[name] for table in tables]) for name in tables[0]}
        trial_counts = [len(next(iter(table.values()))) for table in tables]
        trial_numbers = np.concatenate([np.arange(count) + 1 for count in trial_counts])
        participant = np.repeat(np.arange(len(tables)) + 1, trial_counts)
        block = columns.pop("block", None)
        return self.make_trials(
            columns, {"trial": trial_numbers}, participant=participant, block=block
        )


def to_indices(values: np.ndarray, missing_index: int = 0) -> Int[np.ndarray, " trials"]:
    """Returns a column of codes as integers, with `missing_index` in place of NaN."""
    return np.nan_to_num(np.asarray(values, float), nan=missing_index).astype(np.int32)


def mask_missed(trials: Trials, columns: Columns) -> Columns:
    """Returns `columns` with NaN on the missed trials, where there are any."""
    has_choice = trials.action >= 0
    if has_choice.all():
        return columns
    return {name: np.where(has_choice, values, np.nan) for name, values in columns.items()}


def reject_initial_value(initial_value: float | None) -> None:
    """Raises `InputError` if a model that defines its own initial values is given another."""
    if initial_value is not None:
        raise InputError(
            f"This model defines its initial values, so omit the initial value {initial_value:g}."
        )
