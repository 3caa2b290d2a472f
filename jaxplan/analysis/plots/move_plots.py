"""Plots that compare models of moves."""

import itertools

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from jaxplan.analysis.differences import mean_difference
from jaxplan.analysis.plots.style import COLOURS, add_legend, set_axis_labels
from jaxplan.analysis.statistics import OBSERVED_SOURCE, RANDOM_SOURCE, STATISTICS
from jaxplan.core.errors import InputError

_RESERVED_COLOURS = {OBSERVED_SOURCE: "black", RANDOM_SOURCE: "0.6"}


def _plot_by_move_number(
    axes: Axes, table: pd.DataFrame, ylabel: str, show_errors: bool = True
) -> Axes:
    """Plots each source's mean against the move number, with a band of one standard error."""
    model_colours = itertools.cycle(COLOURS)
    for source, rows in table.groupby("source", sort=False):
        colour = _RESERVED_COLOURS.get(source) or next(model_colours)
        axes.plot(rows["move_number"], rows["mean"], color=colour, linewidth=1.3, label=source)
        if show_errors:
            lower = rows["mean"] - rows["se"]
            upper = rows["mean"] + rows["se"]
            axes.fill_between(rows["move_number"], lower, upper, color=colour, alpha=0.2, lw=0)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, steps=[1, 2, 5, 10]))
    return set_axis_labels(add_legend(axes), xlabel="move number", ylabel=ylabel)


def plot_statistic(axes: Axes, table: pd.DataFrame, statistic: str) -> Axes:
    """Plots one statistic against the move number, as in figure 5 of Kuperwajs et al. (2022).

    Args:
        axes: The axes to draw on, which are returned.
        table: The result of `statistics_by_move`.
        statistic: The name of one of `STATISTICS`.
    """
    if statistic not in STATISTICS:
        raise InputError(f"statistic must be one of {', '.join(STATISTICS)}, not {statistic!r}.")
    _plot_by_move_number(axes, table[table["statistic"] == statistic], ylabel="")
    return set_axis_labels(axes, title=STATISTICS[statistic])


def plot_entropy(axes: Axes, table: pd.DataFrame) -> Axes:
    """Plots the entropy of each model's predictions against the move number.

    Args:
        axes: The axes to draw on, which are returned.
        table: The result of `entropy_by_move`.
    """
    return _plot_by_move_number(axes, table, "entropy of the prediction (nats)")


def plot_accuracy(axes: Axes, table: pd.DataFrame) -> Axes:
    """Plots accuracy against the move number, as in figure 6B of Kuperwajs et al. (2022).

    Args:
        axes: The axes to draw on, which are returned.
        table: The result of `accuracy_by_move`. The area between its first and its last model is
            shaded.
    """
    means = table.pivot(index="move_number", columns="source", values="mean")
    first_source, last_source = table["source"].iloc[[0, -1]]
    axes.fill_between(means.index, means[first_source], means[last_source], color="0.87", lw=0)
    _plot_by_move_number(axes, table, "likeliest move was played", show_errors=False)
    axes.yaxis.set_major_formatter("{x:.0%}")
    return axes


def plot_differences(axes: Axes, table: pd.DataFrame) -> Axes:
    """Plots a histogram of log-likelihood differences, as in figure 6A of Kuperwajs et al. (2022).

    Args:
        axes: The axes to draw on, which are returned.
        table: The result of `disagreements`. The title shows the mean of its column `difference`
            and the standard error.
    """
    mean, standard_error = mean_difference(table)
    axes.hist(table["difference"], bins=70, color="0.6")
    axes.axvline(0, color="0.15", linewidth=0.8)
    axes.axvline(mean, color=COLOURS[1], linestyle="--", linewidth=1.3)
    return set_axis_labels(
        axes,
        title=f"mean {mean:.3f} ± {standard_error:.3f}",
        xlabel="log likelihood, reference minus model",
        ylabel="moves",
    )


def plot_ranking(axes: Axes, table: pd.DataFrame) -> Axes:
    """Plots the gain of each mechanism added alone, with the selected mechanisms in colour.

    Args:
        axes: The axes to draw on, which are returned.
        table: The attribute `table` of the result of `rank_mechanisms`.
    """
    y = np.arange(len(table))
    colours = np.where(table["finding"] > 0, COLOURS[0], "0.75")
    axes.barh(y, table["nll_gain"], xerr=table["se"], color=colours, ecolor="0.15")
    axes.set_yticks(y, table["mechanism"], parse_math=False)
    axes.axvline(0, color="0.15", linewidth=1)
    axes.set_ylim(len(table) - 0.4, -0.6)
    return set_axis_labels(axes, xlabel="held-out gain in NLL per move, ± SE")
