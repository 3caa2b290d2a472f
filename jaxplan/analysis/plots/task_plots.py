"""The standard plot of each task."""

import functools

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from jaxplan.analysis.plots.figures import panels
from jaxplan.analysis.plots.style import COLOURS, set_axis_labels

_LABELS = {
    "stay": {"xlabel": "previous trial", "ylabel": "stay probability"},
    "go": {"xlabel": "presentations of the stimulus", "ylabel": "go rate"},
    "learning": {"xlabel": "presentation of the stimulus", "ylabel": "fraction correct"},
    "deck": {"xlabel": "trials", "ylabel": "fraction of choices"},
    "accuracy": {"xlabel": "trials in the block", "ylabel": "fraction correct"},
    "time": {"xlabel": "quantile", "ylabel": "response time (s)"},
}


def _plot_measure(axes: Axes, rows: pd.DataFrame, is_model: bool) -> Axes:
    """Plots the series of one measure, for the participants or else for the model."""
    measure = rows["measure"].iloc[0]
    categories = sorted(set(rows["x"])) if measure == "stay" else []
    for index, (name, series) in enumerate(rows.groupby("series")):
        colour = COLOURS[index % len(COLOURS)]
        x = (series["x"].map(categories.index) if categories else series["x"]).to_numpy(float)
        if is_model:
            axes.fill_between(x, series["low"], series["high"], color=colour, alpha=0.25, lw=0)
            axes.plot(x, series["predicted"], c=colour)
        else:
            axes.errorbar(x, series["mean"], series["se"], fmt="o-", ms=4, c=colour, label=name)
    if categories:
        axes.set_xticks(range(len(categories)), categories)
        axes.set_xlim(-0.3, len(categories) - 0.7)
    elif measure != "time":
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))

    # The two panels of a measure have the same limits.
    limits = [rows["mean"] + sign * rows["se"].fillna(0) for sign in (-1, 1)]
    limits += [rows[name] for name in ("low", "high") if name in rows]
    low, high = np.nanmin(limits), np.nanmax(limits)
    margin = 0.05 * (high - low) or 0.05
    axes.set_ylim(low - margin, high + margin)
    if not is_model:
        axes.legend(frameon=False, fontsize="small")
    return set_axis_labels(axes, title="model" if is_model else "participants", **_LABELS[measure])


def draw_task_figure(behaviour: pd.DataFrame) -> Figure:
    """Returns a task's standard plot, with a panel for the participants and one for the model.

    Args:
        behaviour: The result of `predict_task_behaviour`, or of `compute_task_behaviour` to plot
            only the participants.
    """
    plots = []
    for _, rows in behaviour.groupby("measure"):
        plots.append(functools.partial(_plot_measure, rows=rows, is_model=False))
        if "predicted" in rows and rows["predicted"].notna().any():
            plots.append(functools.partial(_plot_measure, rows=rows, is_model=True))
    return panels(plots, columns=2, size=(4.1, 3.3))
