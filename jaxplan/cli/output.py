"""Writing a command's tables to its output directory."""

from collections.abc import Mapping, Sequence
from pathlib import Path

lazy import pandas as pd

import jaxplan
from jaxplan.core.columns import make_unique_name
lazy from jaxplan.core.labels import build_label_frame, match_rows


def write_tables(directory: Path, tables: Mapping[str, pd.DataFrame]) -> None:
    """Writes each of `tables` to `directory` as `NAME.csv`, replacing any existing file."""
    for name, table in tables.items():
        jaxplan.write_table(directory / f"{name}.csv", table, overwrite=True)


def add_participant_columns(
    table: pd.DataFrame, trials: jaxplan.Trials, by: Sequence[str]
) -> pd.DataFrame:
    """Returns `table` with each column of `trials` that has one value per participant and fit.

    The rows of `table` are identified by the columns `by`. It is unchanged unless those are among
    its columns and include `participant`.
    """
    if "participant" not in by or not set(by) <= set(table):
        return table
    frame = build_label_frame(trials, [*by, *(name for name in trials.columns if name not in by)])
    is_constant = frame.groupby(list(by)).nunique(dropna=False).max() == 1
    fit_frame = frame.drop_duplicates(list(by))
    rows = fit_frame.iloc[match_rows(fit_frame[list(by)], table)].set_axis(table.index)
    columns = {
        make_unique_name(name, table.columns): rows[name]
        for name in is_constant.index[is_constant]
        if rows[name].notna().any() and not rows[name].equals(rows["participant"])
    }
    return table.assign(**columns)
