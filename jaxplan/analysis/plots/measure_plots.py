"""Plots of a parameter or a derived measure against a session, condition or covariate."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from jaxplan.analysis.plots.style import COLOURS, set_axis_labels
from jaxplan.core.errors import InputError

# A numeric covariate with more values is plotted as continuous.
_MAX_LEVEL_COUNT = 10
_JITTER_WIDTH = 0.3


def plot_measure(axes: Axes, table: pd.DataFrame, measure: str, covariate: str) -> Axes:
    """Plots each fit's value of a measure against a covariate.

    A line joins the means at the covariate's levels. For a numeric covariate with more than 10
    values, it is the least-squares line instead.

    Args:
        axes: The axes to draw on, which are returned.
        table: A row for each fit, as in `Fit.table` with added columns.
        measure: The name of a numeric column of `table`.
        covariate: The name of another column, such as the session or the condition.
    """
    for name in (measure, covariate):
        if name not in table:
            raise InputError(f"table has no column '{name}', only {', '.join(map(str, table))}.")
    table = table.dropna(subset=[measure, covariate])
    values = table[measure].to_numpy(float)
    level_index, levels = table[covariate].factorize(sort=True)
    if pd.api.types.is_numeric_dtype(levels) and len(levels) > _MAX_LEVEL_COUNT:
        x = table[covariate].to_numpy(float)
        line_x = np.array([x.min(), x.max()])
        axes.plot(line_x, np.polyval(np.polyfit(x, values, 1), line_x), color=COLOURS[1])
    else:
        x = level_index + _JITTER_WIDTH * (np.random.default_rng(0).random(len(values)) - 0.5)
        means = np.bincount(level_index, values) / np.bincount(level_index)
        axes.plot(means, "o-", color=COLOURS[1])
        labels = [f"{level:g}" if isinstance(level, float) else str(level) for level in levels]
        axes.set_xticks(range(len(levels)), labels, parse_math=False)
    axes.scatter(x, values, s=10, color=COLOURS[0], alpha=0.4, linewidths=0)
    return set_axis_labels(axes, xlabel=covariate, ylabel=measure)
