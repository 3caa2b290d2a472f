"""Finding and parsing the columns of a task's file, with errors that name the invalid line."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float

from jaxplan.core.errors import InputError, format_first_values
from jaxplan.io.choices import choice_codes
from jaxplan.io.choices.choice_table import ChoiceTable
from jaxplan.io.choices.column_names import find_column
from jaxplan.io.tables.values import check_cells, normalize_name, parse_floats
from jaxplan.rl.response_times import MAX_MEDIAN_SECONDS

type Column = Float[np.ndarray, " trials"]

# Other conventional names of a column, in normalized form. They apply if its own name is absent.
_ALTERNATIVE_NAMES = {
    "reward": ("outcome", "feedback"),
    "stimulus": ("stim", "cue"),
    "choice2": ("level2choice",),
    "rt": ("responsetime", "reactiontime"),
}
_FALSE_CELLS = (0, "false", "no", "nogo", "no-go", "no_go", "no go", "incorrect")
_TRUE_CELLS = (1, "true", "yes", "go", "correct")


class TaskTable:
    """A table with one row per trial, in order of time, whose columns are parsed on request.

    Attributes:
        used_columns: The file's names of the columns that have been parsed.
    """

    def __init__(
        self, table: ChoiceTable, names: Mapping[str, str | Literal[False]], missed: Sequence[Any]
    ) -> None:
        self.origin = table.origin
        self.used_columns: set[str] = set()
        self._cells = table.cells
        self._names = names
        self._missed = tuple(missed)

    def find_name(self, name: str) -> str | None:
        """Returns the file's name for the standard column `name`, or `None` if it is absent."""
        header = list(self._cells)
        if name in self._names:
            file_name = self._names[name]
            return None if file_name is False else find_column(self.origin, header, file_name)
        header = [column for column in header if column not in self._names.values()]
        for candidate in (name, *_ALTERNATIVE_NAMES.get(name, ())):
            if normalize_name(candidate) in map(normalize_name, header):
                return find_column(self.origin, header, candidate)
        return None

    def __contains__(self, name: str) -> bool:
        return self.find_name(name) is not None

    def _get_cells(self, name: str) -> pd.Series:
        file_name = self.find_name(name)
        if file_name is None:
            raise InputError(
                f"{self.origin} has no column '{name}', only: {', '.join(self._cells)}. Name it "
                f"with columns={{'{name}': NAME}} (--columns {name} NAME)."
            )
        self.used_columns.add(file_name)
        return self._cells[file_name]

    def check(self, name: str, is_valid: Bool[np.ndarray, " trials"], advice: str) -> None:
        """Raises `InputError` with the first cell of the column `name` that is not valid."""
        check_cells(self.origin, self._get_cells(name), is_valid, advice)

    def require(self, name: str, values: Column, is_required: Bool[np.ndarray, " trials"]) -> None:
        """Raises `InputError` if one of the `values` of the column `name` is required and NaN."""
        self.check(name, ~(is_required & np.isnan(values)), "A trial with a response needs it.")

    def parse_numbers(self, name: str) -> Column:
        """Returns a column of numbers, with NaN for a missing value."""
        cells = self._get_cells(name)
        values = parse_floats(self.origin, cells.mask(choice_codes.is_no_response(cells), ""))
        self.check(name, ~np.isinf(values.to_numpy(float)), "It must be finite.")
        return values.to_numpy(float)

    def parse_times(self, name: str, has_response: Bool[np.ndarray, " trials"]) -> Column:
        """Returns a column of response times, which must be in seconds."""
        times = self.parse_numbers(name)
        recorded_times = times[has_response & ~np.isnan(times)]
        if recorded_times.size and np.median(recorded_times) > MAX_MEDIAN_SECONDS:
            raise InputError(
                f"{self.origin}: the median of '{self.find_name(name)}' is "
                f"{np.median(recorded_times):g}. Convert it to seconds, or ignore it with "
                f"columns={{'{name}': False}} (--columns {name} none)."
            )
        return times

    def parse_flags(self, name: str) -> Column:
        """Returns a column of responses as 0 and 1, with NaN on a missed trial."""
        markers = (*choice_codes.NO_RESPONSE_MARKERS, *self._missed)
        codes = choice_codes.encode_cells(
            self._get_cells(name), _FALSE_CELLS + _TRUE_CELLS, markers
        )
        advice = "It must be 0 or 1. If it marks a missed trial, pass it as missed= (--missed)."
        self.check(name, codes != choice_codes.UNKNOWN_CODE, advice)
        return np.where(codes < 0, np.nan, codes >= len(_FALSE_CELLS))

    def find_levels(self, names: Sequence[str], is_response: bool = True) -> list[Any]:
        """Returns the sorted distinct values of the columns `names`, except the missing ones."""
        markers = (*choice_codes.NO_RESPONSE_MARKERS, *(self._missed if is_response else ()))
        cells = pd.concat(map(self._get_cells, names)).rename(self.find_name(names[0]))
        return choice_codes.find_levels(self.origin, cells, markers)

    def parse_codes(
        self, names: Sequence[str], count: int | None = None, is_response: bool = True
    ) -> dict[str, Column]:
        """Returns the columns `names` as indices into their common values, or NaN where missing.

        Args:
            names: Columns that use the same values for the same things.
            count: The number of distinct values that the task has, if that is fixed.
            is_response: Whether the caller's markers of a missed trial apply.
        """
        levels = self.find_levels(names, is_response)
        if count is not None:
            # A value that never occurs keeps its index, in a coding from 0 or from 1.
            for coding in (range(count), range(1, count + 1)):
                if all(level in coding for level in levels):
                    levels = list(coding)
                    break
            if len(levels) != count:
                file_names = " and ".join(str(self.find_name(name)) for name in names)
                raise InputError(
                    f"{self.origin}: {file_names} must have {count} values, not "
                    f"{format_first_values(levels, 8)}. If some mark a missed "
                    "trial, pass them as missed= (--missed). Otherwise number the values from 0."
                )
        codes = {
            name: choice_codes.encode_cells(self._get_cells(name), levels, ()) for name in names
        }
        return {name: np.where(values < 0, np.nan, values) for name, values in codes.items()}
