"""Plots of behaviour in learning tasks."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from jaxplan.analysis.plots.style import COLOURS, add_legend, set_axis_labels
from jaxplan.core.errors import InputError
from jaxplan.rl.approach_avoid_study import SET_COUNT

_APPROACH_LABELS = {
    "good": "good blocks approached",
    "bad": "bad blocks approached",
    "positive_reward": "cumulative positive reward",
    "net_reward": "cumulative net reward",
    "trapped": "participants in the learning trap",
}
_CHOICE_LABELS = {
    "best": {"xlabel": "trial in the block", "ylabel": "chose the best option so far"},
    "stay": {"xlabel": "last outcome with this stimulus", "ylabel": "repeated that choice"},
    "option": {"xlabel": "option", "ylabel": "fraction of choices"},
}


def plot_approach(
    axes: Axes, behaviours: Mapping[str, pd.DataFrame], measure: str, title: str = ""
) -> Axes:
    """Plots one measure of the approach-avoid task against the trial set.

    Args:
        axes: The axes to draw on, which are returned.
        behaviours: Tables from `approach_behaviour`, by legend label. Each is drawn as one line.
        measure: The measure to plot: `good`, `bad`, `positive_reward`, `net_reward` or `trapped`.
        title: The title of the axes.
    """
    for index, (name, table) in enumerate(behaviours.items()):
        rows = table[table["measure"] == measure]
        colour = COLOURS[index % len(COLOURS)]
        axes.errorbar(rows["set"], rows["mean"], rows["se"], fmt="o-", ms=4, c=colour, label=name)
    axes.set_xticks(range(1, SET_COUNT + 1))
    if "reward" not in measure:
        axes.set_ylim(-0.03, 1.03)
    return set_axis_labels(axes, title=title, xlabel="trial set", ylabel=_APPROACH_LABELS[measure])


def plot_choice_behaviour(axes: Axes, table: pd.DataFrame, measure: str) -> Axes:
    """Plots one behavioural measure for the participants and for the model.

    Args:
        axes: The axes to draw on, which are returned.
        table: The result of `choice_behaviour`.
        measure: The measure to plot: `best`, `stay` or `option`.
    """
    if measure not in _CHOICE_LABELS:
        raise InputError(f"measure must be one of {', '.join(_CHOICE_LABELS)}, not {measure!r}.")
    is_categorical = measure == "option"
    line_format = "o" if is_categorical else "o-"
    measure_rows = table[table["measure"] == measure]
    for source, colour, offset in [("people", "black", -0.05), ("model", COLOURS[0], 0.05)]:
        rows = measure_rows[measure_rows["source"] == source]
        x = np.arange(len(rows)) + offset if is_categorical else rows["x"].astype(float)
        axes.vlines(x, rows["mean"] - rows["se"], rows["mean"] + rows["se"], color=colour, lw=1)
        axes.plot(x, rows["mean"], line_format, c=colour, ms=4, label=source)
    if is_categorical:
        option_names = measure_rows["x"][measure_rows["source"] == "model"]
        axes.set_xticks(range(len(option_names)), option_names, parse_math=False)
        axes.set(xlim=(-0.5, len(option_names) - 0.5), ylim=(0, 1.25 * measure_rows["mean"].max()))
    return set_axis_labels(add_legend(axes), **_CHOICE_LABELS[measure])
