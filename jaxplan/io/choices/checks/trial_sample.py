"""The sample of trials on which the unused columns are checked."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float, Int

# With fewer trials than this, a pattern in a column is not evidence.
MIN_TRIAL_COUNT = 8


class TrialSample(NamedTuple):
    """The first trials of a table, in order of time.

    Attributes:
        cells: The cells of the columns that have no role, as text.
        block: A code for each participant's block.
        stimulus: A code for each stimulus.
        action: The chosen option, or -1 for a missed trial.
        reward: The net outcome, or NaN if there is none.
    """

    cells: pd.DataFrame
    block: Int[np.ndarray, " trials"]
    stimulus: Int[np.ndarray, " trials"]
    action: Int[np.ndarray, " trials"]
    reward: Float[np.ndarray, " trials"]

    @property
    def has_choice(self) -> Bool[np.ndarray, " trials"]:
        """Whether each trial has a response."""
        return self.action >= 0

    @property
    def continues_block(self) -> Bool[np.ndarray, " trials"]:
        """Whether each trial is in the same block as the previous trial."""
        return np.diff(self.block, prepend=-1) == 0

    def find_changes(self, column_name: str) -> Bool[np.ndarray, " trials"]:
        """Returns a mask of the trials on which a column changes within a block."""
        codes, _ = self.cells[column_name].factorize()
        return (np.diff(codes, prepend=codes[0]) != 0) & self.continues_block

    def is_determined_by(self, column_name: str, *keys: Int[np.ndarray, " trials"]) -> bool:
        """Returns whether a column has one value for each combination of `keys` in a block."""
        groups = self.cells[column_name].groupby([self.block, *keys], dropna=False)
        return bool(groups.nunique().max() <= 1)

    def parse_counter(self, column_name: str) -> pd.Series | None:
        """Returns a column as numbers if it holds an integer on every trial, and else `None`."""
        numbers = pd.to_numeric(self.cells[column_name], errors="coerce")
        return numbers if (numbers % 1 == 0).all() else None
