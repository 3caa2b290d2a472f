"""Parsing and validating the rewards and punishments in a table of choices."""

import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from jaxplan.core.errors import InputError
from jaxplan.io.choices.choice_codes import is_no_response
from jaxplan.io.choices.choice_table import ChoiceTable
from jaxplan.io.tables.values import check_cells, parse_floats

_MAX_OUTCOME_MAGNITUDE = 1e15


class Outcomes(NamedTuple):
    """The outcome of each trial, with NaN in both fields on a trial that has none.

    Attributes:
        reward: The reward.
        punishment: The magnitude of the punishment, or `None` if the table has no such column.
    """

    reward: Float[np.ndarray, " trials"]
    punishment: Float[np.ndarray, " trials"] | None = None

    @property
    def net_reward(self) -> Float[np.ndarray, " trials"]:
        """The reward minus any punishment."""
        return self.reward if self.punishment is None else self.reward - self.punishment


def _parse_outcome_column(
    table: ChoiceTable, column_name: str, is_missed: Bool[np.ndarray, " trials"]
) -> Float[np.ndarray, " trials"]:
    """Parses a column of numbers or booleans, with NaN for a missing value."""
    cells = table.cells[column_name]
    # On a missed trial, the outcome may be a word such as `timeout`.
    cells = cells.mask(is_missed & is_no_response(cells), "")
    numeric_cells = cells.str.lower().map({"true": "1", "false": "0"}).fillna(cells)
    values = parse_floats(table.origin, numeric_cells.astype("str"))
    is_too_large = values.abs() > _MAX_OUTCOME_MAGNITUDE
    check_cells(table.origin, cells, ~is_too_large, "That is too large for a reward.")
    return values.to_numpy()


def parse_outcomes(table: ChoiceTable, is_missed: Bool[np.ndarray, " trials"]) -> Outcomes:
    """Returns the outcomes in `table`, where `is_missed` marks the trials without a choice."""
    if not table.roles["outcome"]:
        return Outcomes(np.full(len(is_missed), np.nan))
    reward_column = table.roles["outcome"][0]
    reward = _parse_outcome_column(table, reward_column, is_missed)
    if not table.roles["punishment"]:
        return Outcomes(reward)

    punishment_column = table.roles["punishment"][0]
    punishment = _parse_outcome_column(table, punishment_column, is_missed)
    if (punishment > 0).any() and (punishment < 0).any():
        raise InputError(f"{table.origin}: the punishments in {punishment_column} have both signs.")
    if (reward < 0).any():
        raise InputError(
            f"{table.origin}: {reward_column} has negative values, and may already include "
            f"{punishment_column}. Specify the column of outcomes with outcome= (--columns)."
        )
    # Files often fill in only the outcome that occurred, and the other one is then 0.
    has_outcome = ~(np.isnan(reward) & np.isnan(punishment))
    return Outcomes(
        reward=np.where(has_outcome, np.nan_to_num(reward), np.nan),
        punishment=np.where(has_outcome, np.nan_to_num(np.abs(punishment)), np.nan),
    )


def check_missing_outcomes(
    table: ChoiceTable,
    action: Int[np.ndarray, " trials"],
    has_outcome: Bool[np.ndarray, " trials"],
    inferred_options: Sequence[Any] | None,
) -> None:
    """Warns of choices without an outcome, or raises `InputError` if they suggest a misread.

    Args:
        table: A table with one row per trial.
        action: The chosen option, or -1 for a missed trial.
        has_outcome: Whether each trial has an outcome.
        inferred_options: The options' labels if they were inferred from the choice column, and
            otherwise `None`. One that never has an outcome may be the code for a missed trial.
    """
    has_choice = action >= 0
    lacks_outcome = has_choice & ~has_outcome
    if not table.roles["outcome"] or not lacks_outcome.any():
        return
    column_name = table.roles["outcome"][0]
    if not has_outcome[has_choice].any():
        raise InputError(
            f"{table.origin}: {column_name} is missing on every trial. Name another column with "
            "outcome=, or pass outcome=False for a task without feedback."
        )
    actions_without_outcome = np.setdiff1d(action[lacks_outcome], action[has_outcome])
    if inferred_options and actions_without_outcome.size:
        label = inferred_options[actions_without_outcome[0]]
        raise InputError(
            f"{table.origin}: {column_name} is missing whenever the choice is {label}. "
            "If that marks a missed trial, pass it in missed= (--missed). If those rows are not "
            "trials, exclude them with query= (--query). Otherwise pass options= (--options)."
        )
    first_line = table.cells.index[lacks_outcome.argmax()]
    warnings.warn(
        f"{table.origin}: {lacks_outcome.sum():,} choices have no {column_name}, the first on "
        f"{table.origin.format_line(first_line)}. They are scored, and do not update a learner's "
        "values.",
        stacklevel=4,
    )
