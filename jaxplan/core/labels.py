"""Tables of the user's labels, such as participant and session, and matching their rows."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Int
lazy import pandas as pd

from jaxplan.core.errors import InputError
from jaxplan.core.trials import Trials


def build_label_frame(trials: Trials, columns: Sequence[str]) -> pd.DataFrame:
    """Returns the `columns` of `trials` with the user's labels, and a row for each trial."""
    values = {name: trials.column(name) for name in columns}
    return pd.DataFrame(values, index=range(len(trials))).infer_objects()


def format_label_row(labels: pd.DataFrame, row_index: int) -> str:
    """Returns a row of `labels` as text, such as `participant 7, fold 2`."""
    return ", ".join(f"{name} {labels[name].iloc[row_index]}" for name in labels) or "these trials"


def match_rows(labels: pd.DataFrame, queries: pd.DataFrame) -> Int[np.ndarray, " queries"]:
    """Returns, for each row of `queries`, the index of the equal row among distinct `labels`."""
    if labels.columns.empty:
        return np.zeros(len(queries), int)
    query_index = pd.MultiIndex.from_frame(queries[labels.columns])
    row_indices = pd.MultiIndex.from_frame(labels).get_indexer(query_index)
    if row_indices.min(initial=0) < 0:
        missing = format_label_row(queries, int(row_indices.argmin()))
        raise InputError(f"There are no parameters for {missing}.")
    return row_indices
