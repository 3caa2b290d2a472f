"""Reading and writing files of the planner's parameters."""

import dataclasses
import json
import warnings
from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike
lazy import pandas as pd
lazy from jaxtyping import Float

from jaxplan.core.errors import InputError, as_path, check_count
from jaxplan.core.labels import build_label_frame, format_label_row, match_rows
from jaxplan.core.params import Param, check_known_names, check_param_values
from jaxplan.core.trials import Trials, check_trials
from jaxplan.io.parameters import lab_rows
from jaxplan.io.parameters.algorithm_columns import check_param_names, get_file_spec
from jaxplan.io.tables.writer import reset_named_index, write_table, write_text
from jaxplan.runtime.files import write_new_file
from jaxplan.search.algorithms import find_algorithm_name
from jaxplan.search.inspection import check_planner
from jaxplan.search.model import Planner
lazy from jaxplan.io.choices.column_names import find_known_columns
lazy from jaxplan.io.parameters.param_cells import (
    FORMAT_VERSION,
    read_param_table,
    reject_misspelled_columns,
)
lazy from jaxplan.io.tables import sources
lazy from jaxplan.io.tables.sources import convert_to_source

# From this magnitude on, Python prints a float in scientific notation, which is shorter.
_MAX_PLAIN_INTEGER = 1e16


def _convert_if_integer(number: float) -> int | float:
    """Returns an integer-valued `number` as an int, which prints without a decimal point."""
    return int(number) if number.is_integer() and abs(number) < _MAX_PLAIN_INTEGER else number


def _write_lab_rows(path: Path, rows: Float[np.ndarray, "sets width"], overwrite: bool) -> None:
    """Writes `rows` as the lab's programs do: rows of 10 with commas, and rows of 58 with tabs."""
    table = pd.DataFrame(np.frompyfunc(_convert_if_integer, 1, 1)(rows))
    separator = "," if rows.shape[1] == 10 else "\t"
    with write_new_file(path, overwrite) as temporary_path:
        write_text(temporary_path, table, separator, has_header=False)


def _write_json(path: Path, table: pd.DataFrame, metadata: dict[str, Any], overwrite: bool) -> None:
    """Writes a JSON object with `metadata`, and with the rows of `table` in the list `fits`."""
    # JSON has neither NaN nor infinity.
    fits = table.astype(object).where(table.notna(), None).replace(np.inf, "inf")
    text = json.dumps({**metadata, "fits": fits.to_dict("records")}, indent=2, default=str)
    with (
        write_new_file(path, overwrite) as temporary_path,
        sources.open_binary(temporary_path, "wb") as file,
    ):
        file.write(f"{text}\n".encode())


@dataclasses.dataclass(frozen=True)
class ParamFile:
    """The content of a file of the planner's parameters.

    Attributes:
        table: One row per parameter set, with the parameters as numbers and other columns as text.
        budget: `"geometric"` or `"fixed"`, or `None` if the file does not specify it.
        algorithm: The name of the search algorithm that the parameters belong to.
    """

    table: pd.DataFrame
    budget: Any
    algorithm: str = "best_first"

    @property
    def _spec(self) -> dict[str, Param]:
        """The columns that are parameters of the file's algorithm."""
        return get_file_spec(self.algorithm)

    @property
    def params(self) -> dict[str, Any]:
        """The parameters: floats if there is one set, and otherwise arrays of shape `(sets,)`."""
        spec = self._spec
        columns = {name: self.table[name].to_numpy() for name in self.table if name in spec}
        return {
            name: values if len(values) > 1 else float(values[0])
            for name, values in columns.items()
        }

    def row(self, number: int) -> ParamFile:
        """Returns one parameter set without its labels, so that it applies to every trial.

        Args:
            number: The row to select, counted from 1.
        """
        check_count("row", number)
        if number > len(self.table):
            raise InputError(f"There is no row {number}, only {len(self.table)}.")
        return dataclasses.replace(self, table=self.table.iloc[[number - 1]][list(self.params)])

    def agreed_budget(self, asked: str | None) -> Any:
        """Returns the file's budget, or the requested one if the file specifies none.

        Args:
            asked: The budget that the caller requests, or `None` to accept any.

        Raises:
            InputError: If the file specifies a budget that differs from `asked`.
        """
        if self.budget and asked not in (None, self.budget):
            raise InputError(
                f"These parameters were made with the {self.budget} budget, not {asked!r}."
            )
        return self.budget or asked

    def write(
        self,
        path: str | PathLike[str],
        *,
        numbers: Literal[10, 58] | None = None,
        overwrite: bool = False,
    ) -> None:
        """Writes the parameter sets in one of the formats of `write_params`.

        Args:
            path: The output file. It is JSON if the extension is `.json`, and a table otherwise.
            numbers: The width of the lab's rows, 10 or 58, to write those instead of named columns.
            overwrite: Whether to replace an existing file.
        """
        path = as_path(path)
        table = self.table
        is_json = sources.get_format_suffix(path) == ".json"
        if numbers not in (None, 10, 58) or (numbers and is_json):
            raise InputError(f"numbers must be 10 or 58, and not for JSON. It is {numbers!r}.")
        if numbers and self.algorithm != "best_first":
            raise InputError(f"The lab's rows cannot store the parameters of {self.algorithm}.")
        if not numbers and "algorithm" in table:
            raise InputError("The label column 'algorithm' has a reserved name. Rename it.")
        spec = self._spec
        try:
            params = {name: table[name].to_numpy(float) for name in table if name in spec}
        except (TypeError, ValueError) as error:
            raise InputError(f"Each parameter must be a number: {error}.") from None
        check_param_values(spec, params)
        metadata = {"budget": self.budget} if self.budget else {}
        metadata |= {"algorithm": self.algorithm, "format_version": FORMAT_VERSION}
        if numbers:
            sources.check_text_suffix(path)
            reject_misspelled_columns("The table", table.columns)
            _write_lab_rows(path, lab_rows.encode_lab_rows(params, numbers), overwrite)
        elif is_json:
            _write_json(path, table, metadata, overwrite)
        else:
            write_table(path, table.assign(**metadata), overwrite=overwrite)

    def _find_key_columns(self, trials: Trials) -> list[str]:
        """Returns the label columns that `trials` also has, and checks that they can be matched."""
        trial_columns = {
            "participant",
            "game",
            "block",
            "fold",
            *trials.columns,
        } - self._spec.keys()
        key_columns = [name for name in self.table if name in trial_columns]
        id_columns = find_known_columns("participant", self.table)
        if id_columns and set(id_columns).isdisjoint(key_columns):
            warnings.warn(
                f"The parameters are not matched to participants by '{id_columns[0]}'. If they "
                "should be, rename it to participant.",
                stacklevel=3,
            )
        has_generated_folds = bool(set(self.table.get("split", [])) - {"file"})
        if "fold" in key_columns and has_generated_folds:
            raise InputError(
                "These fits held out folds that cross-validation generated, not the folds of the "
                "moves, so they cannot be matched to moves. Their held-out scores are in the table."
            )
        return key_columns

    def params_for(self, trials: Trials) -> dict[str, Float[np.ndarray, " trials"]]:
        """Returns the parameters of each trial.

        Args:
            trials: The trials. Each is matched to a parameter set by the label columns that both
                have, such as `participant`.

        Raises:
            InputError: If a trial matches no parameter set, or two sets have the same labels.
        """
        check_trials(trials)
        key_columns = self._find_key_columns(trials)
        set_labels = self.table[key_columns]
        trial_labels = build_label_frame(trials, key_columns)
        # The file's labels are text, so each pair of columns needs a common type.
        for name in trial_labels.select_dtypes("number"):
            set_labels[name] = pd.to_numeric(set_labels[name], errors="coerce")
        text_columns = trial_labels.select_dtypes(exclude="number")
        trial_labels = trial_labels.astype(dict.fromkeys(text_columns, str))

        if key_columns:
            is_duplicate = set_labels.duplicated().to_numpy()
        else:
            is_duplicate = np.arange(len(set_labels)) > 0
        if is_duplicate.any():
            duplicate_label = format_label_row(set_labels, int(is_duplicate.argmax()))
            raise InputError(
                f"There are several sets of parameters for {duplicate_label}. "
                "Choose a row, or add a column such as participant that distinguishes them."
            )
        set_index = match_rows(set_labels, trial_labels)
        return {name: self.table[name].to_numpy()[set_index] for name in self.params}


def read_params(path: str | PathLike[str] | pd.DataFrame) -> ParamFile:
    """Reads the planner's parameters.

    Args:
        path: A file or DataFrame with the lab's rows of 9, 10 or 58 numbers, or with one named
            column per parameter. A file with the extension `.json` is read as JSON.

    Raises:
        InputError: If the file cannot be parsed, or a parameter is missing or outside its domain.
    """
    return ParamFile(*read_param_table(convert_to_source(path)))


def _tabulate_params(
    params: Mapping[str, ArrayLike] | pd.DataFrame, algorithm_name: str
) -> pd.DataFrame:
    """Returns `params` as a table with one row per set, broadcasting scalars over the sets."""
    if isinstance(params, pd.DataFrame):
        return params
    if not hasattr(params, "keys"):
        raise InputError(
            f"params must be a dict or a table, such as Fit.table, not {type(params).__name__}."
        )
    params = dict(params)
    check_known_names(params, get_file_spec(algorithm_name))
    try:
        arrays = [np.array(values, float, ndmin=1) for values in params.values()]
        return pd.DataFrame(dict(zip(params, np.broadcast_arrays(*arrays), strict=True)))
    except TypeError, ValueError:
        raise InputError("Each parameter must be a number, or one number per set.") from None


def write_params(
    path: str | PathLike[str],
    planner: Planner,
    params: Mapping[str, ArrayLike] | pd.DataFrame,
    *,
    numbers: Literal[10, 58] | None = None,
    overwrite: bool = False,
) -> None:
    """Writes the planner's parameters as a table with named columns, JSON or the lab's rows.

    Args:
        path: The output file. It is JSON if the extension is `.json`, and a table otherwise.
        planner: The planner that the parameters belong to. Its algorithm, its budget and the
            values that its lesions fix are also written.
        params: A dict of numbers or of arrays of shape `(sets,)`, or a table such as `Fit.table`.
        numbers: The width of the lab's rows, 10 or 58, to write those instead of named columns.
            The lab's rows have no labels and no budget, and are for best-first search only.
        overwrite: Whether to replace an existing file.

    Raises:
        InputError: If a parameter is missing, invalid or in conflict with `planner`, if
            `planner` has a user-defined algorithm, or if the file exists and
            `overwrite` is false.
    """
    check_planner(planner)
    algorithm_name = find_algorithm_name(planner.algorithm)
    if algorithm_name is None:
        raise InputError(
            "A parameter file cannot record this planner's algorithm, so its values would be read "
            "as those of a built-in one. Use Fit.save instead."
        )
    table = _tabulate_params(params, algorithm_name)
    if table.empty:
        raise InputError("There are no parameters to write.")
    metadata = {
        "budget": planner.budget,
        "algorithm": algorithm_name,
        "format_version": FORMAT_VERSION,
    }
    for name, value in {**planner.fixed, **metadata}.items():
        if name in table and (table[name] != value).any():
            raise InputError(
                f"For this planner '{name}' is {value}, and the table has other values."
            )
    table = reset_named_index(table).assign(**planner.fixed)
    if missing_names := [name for name in planner.spec if name not in table]:
        raise InputError(f"These parameters are missing: {', '.join(missing_names)}.")
    check_param_names("params", algorithm_name, list(table))
    table = table.drop(columns=list(metadata), errors="ignore")
    ParamFile(table, planner.budget, algorithm_name).write(
        path, numbers=numbers, overwrite=overwrite
    )
