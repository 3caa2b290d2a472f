"""Plots of fits, model comparisons, parameter recovery and network scaling."""

from collections.abc import Mapping
from typing import Literal

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.ticker import Locator, LogLocator, MaxNLocator, NullLocator

from jaxplan.analysis.plots.style import add_legend, set_axis_labels
from jaxplan.core.errors import InputError
from jaxplan.core.params import check_known_names
from jaxplan.inference.evaluation.parameter_recovery import Recovery

_BLUE = "#2f6690"


def _choose_log_locator(low: float, high: float) -> Locator:
    """Returns a locator that gives a few major ticks between `low` and `high` on a log scale."""
    if high < 5 * low:
        return MaxNLocator(3)
    return LogLocator(subs=(1, 2, 5) if high < 30 * low else (1,))


def _set_log_scale(axes: Axes, axis_name: Literal["x", "y"]) -> None:
    """Makes one axis logarithmic, with plain numbers as tick labels and no minor ticks."""
    axes.set(**{f"{axis_name}scale": "log"})
    axis = getattr(axes, f"{axis_name}axis")
    axis.set_major_locator(_choose_log_locator(*axis.get_view_interval()))
    axis.set_minor_locator(NullLocator())
    axis.set_major_formatter("{x:g}")


def _select_parameter_rows(table: pd.DataFrame, parameter: str) -> pd.DataFrame:
    """Returns the rows of `table` for `parameter`, or raises `InputError` if there are none."""
    check_known_names([parameter], table["parameter"].unique())
    return table[table["parameter"] == parameter]


def plot_levels(axes: Axes, levels: Mapping[str, float]) -> Axes:
    """Plots a dashed horizontal line at each model's NLL, labelled with its name and value.

    Args:
        axes: The axes to draw on, which are returned.
        levels: The NLL of each model, by name.
    """
    # The top label goes above its line and the bottom one below, so that close labels stay apart.
    alignments = {}
    if len(levels) > 1:
        alignments = {max(levels.values()): "bottom", min(levels.values()): "top"}
    for name, nll in levels.items():
        axes.axhline(nll, color="0.35", linestyle="--", linewidth=1)
        axes.annotate(
            f"{name}\n{nll:.3f}",
            (1, nll),
            xycoords=("axes fraction", "data"),
            xytext=(5, 0),
            textcoords="offset points",
            verticalalignment=alignments.get(nll, "center"),
            color="0.25",
            parse_math=False,
        )
    return axes


def plot_scaling(axes: Axes, networks: pd.DataFrame) -> Axes:
    """Plots test NLL against depth for each width, as in figure 4 of Kuperwajs et al. (2022).

    Args:
        axes: The axes to draw on, which are returned.
        networks: A table with a row for each network, and the columns `layers`, `units` and
            `test_nll`.
    """
    networks_by_width = networks.sort_values("layers").groupby("units")
    colours = colormaps["viridis"](np.linspace(0.8, 0.05, len(networks_by_width)))
    for (width, rows), colour in zip(networks_by_width, colours, strict=True):
        axes.plot(rows["layers"], rows["test_nll"], "o-", color=colour, label=f"{width:g} units")
    depths = sorted(set(networks["layers"]))
    axes.set_xscale("log")
    axes.set_xticks(depths, [f"{depth:g}" for depth in depths])
    axes.set_xticks([], minor=True)
    axes.margins(y=0.1)
    axes.legend(frameon=False, loc="upper center", bbox_to_anchor=(0.5, -0.12), ncols=5)
    return set_axis_labels(axes, xlabel="layers", ylabel="test NLL per move")


def plot_data_curve(axes: Axes, curve: pd.DataFrame) -> Axes:
    """Plots test NLL against the size of the training set, with a line for each network.

    A line that is still decreasing at its end shows that the network would improve with more data.

    Args:
        axes: The axes to draw on, which are returned.
        curve: A table with a row for each `network` and number of training `moves`, and the column
            `test_nll`.
    """
    for name, rows in curve.sort_values("moves").groupby("network"):
        axes.plot(rows["moves"], rows["test_nll"], "o-", label=name)
    _set_log_scale(axes, "x")
    axes.xaxis.set_major_formatter("{x:,.0f}")
    return set_axis_labels(add_legend(axes), xlabel="training moves", ylabel="test NLL per move")


def plot_comparison(axes: Axes, comparison: pd.DataFrame) -> Axes:
    """Plots each model's difference in held-out NLL from the baseline, with its standard error.

    Args:
        axes: The axes to draw on, which are returned.
        comparison: The result of `compare` for held-out scores.
    """
    y = np.arange(len(comparison))
    axes.barh(y, comparison["difference"], xerr=comparison["se"], color=_BLUE, ecolor="0.15")
    axes.set_yticks(y, comparison["model"].astype(str), parse_math=False)
    axes.axvline(0, color="0.15", linewidth=1)
    axes.invert_yaxis()
    return set_axis_labels(axes, xlabel="held-out NLL per trial above the baseline, ± paired SE")


def plot_intervals(axes: Axes, intervals: pd.DataFrame, parameter: str, log: bool = False) -> Axes:
    """Plots one parameter's estimates in ascending order, with their intervals.

    An estimate that is on a bound or unidentified has a hollow marker.

    Args:
        axes: The axes to draw on, which are returned.
        intervals: The result of `Fit.intervals`.
        parameter: The name of the parameter to plot.
        log: Whether the vertical axis is logarithmic.
    """
    rows = _select_parameter_rows(intervals, parameter).sort_values("estimate")
    ranks = np.arange(1, len(rows) + 1)
    face_colours = np.where(rows["at_bound"] | rows["unidentified"], "white", _BLUE)
    axes.vlines(ranks, rows["low"], rows["high"], color="0.75", linewidth=1, zorder=1)
    axes.scatter(ranks, rows["estimate"], s=14, facecolors=face_colours, edgecolors=_BLUE)
    if log:
        _set_log_scale(axes, "y")
    axes.set_xticks([])
    return set_axis_labels(axes, title=parameter, xlabel="fits, in order")


def plot_recovery(axes: Axes, recovery: Recovery, parameter: str) -> Axes:
    """Plots the estimates of one parameter or measure against its true values.

    Args:
        axes: The axes to draw on, which are returned.
        recovery: The result of `recover`.
        parameter: The name of the parameter or measure to plot.
    """
    rows = _select_parameter_rows(recovery.estimates, parameter)
    (summary,) = _select_parameter_rows(recovery.table, parameter).itertuples()
    if "low" in rows:
        axes.vlines(rows["true"], rows["low"], rows["high"], color="0.85", linewidth=0.7, zorder=1)
    axes.scatter(rows["true"], rows["estimate"], s=10, color=_BLUE)
    true_range = [rows["true"].min(), rows["true"].max()]
    axes.plot(true_range, true_range, color="0.15", linewidth=1)
    if summary.scale == "log":
        _set_log_scale(axes, "x")
        _set_log_scale(axes, "y")
    title = parameter
    if np.isfinite(summary.correlation):
        title += f"\nr = {summary.correlation:.2f}"
    return set_axis_labels(axes, title=title, xlabel="true", ylabel="estimate")


def plot_confusion(axes: Axes, confusion: pd.DataFrame) -> Axes:
    """Plots the confusion matrix of a model recovery.

    Args:
        axes: The axes to draw on, which are returned.
        confusion: The result of `recover_models`.
    """
    axes.imshow(confusion, cmap="Blues", vmin=0, vmax=1)
    for (row, column), fraction in np.ndenumerate(confusion):
        text_colour = "white" if fraction > 0.6 else "black"
        axes.text(column, row, f"{fraction:.2f}", ha="center", va="center", color=text_colour)
    ticks = range(len(confusion))
    model_names = confusion.index.astype(str)
    axes.set_xticks(ticks, model_names, rotation=30, ha="right", parse_math=False)
    axes.set_yticks(ticks, model_names, parse_math=False)
    return set_axis_labels(axes, xlabel="best model", ylabel="simulated model")


def plot_effort(axes: Axes, effort: pd.DataFrame, bins: int = 10) -> Axes:
    """Plots response time against the number of expansions in the planner's search.

    Both variables are log-transformed and centred on each participant's mean.

    Args:
        axes: The axes to draw on, which are returned.
        effort: The result of `search.effort`, for moves that have response times.
        bins: The number of quantile bins of the expansions. Each point is the mean of one bin.
    """
    timed_count = (effort["response_time"] > 0).sum() if "response_time" in effort else 0
    if not timed_count or timed_count < bins:
        raise InputError(
            f"effort has too few response times to plot: {timed_count} are positive, and bins is "
            f"{bins}."
        )
    rows = effort[effort["response_time"] > 0]
    values = rows[["expansions"]].clip(lower=1).assign(response_time=rows["response_time"])
    log_values = np.log2(values)
    log_values -= log_values.groupby(rows["participant"]).transform("mean")
    # Ranking breaks ties, which would otherwise give duplicate bin edges.
    binned = log_values.groupby(pd.qcut(log_values["expansions"].rank(method="first"), bins))
    means = binned.mean()
    axes.errorbar(
        means["expansions"],
        means["response_time"],
        yerr=binned.sem()["response_time"],
        fmt="o-",
        color=_BLUE,
    )
    return set_axis_labels(
        axes,
        title=f"r = {log_values.corr().iloc[0, 1]:.2f} over {len(log_values):,} moves",
        xlabel="log2 expansions, minus participant mean",
        ylabel="log2 response time, minus participant mean",
    )
