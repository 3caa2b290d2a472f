"""The figures of the expertise study."""

import functools

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from experiments.expertise.statistics import MEASURES
from jaxplan import analysis

BIN_COUNT = 10


def make_measure_figure(visits: pd.DataFrame, covariate: str) -> Figure:
    """Returns the rating and each measure against `covariate`, for the visits that have it."""
    names = [name for name in ("elo", *MEASURES) if name in visits and name != covariate]
    plot = functools.partial(analysis.plot_measure, table=visits, covariate=covariate)
    return analysis.panels([functools.partial(plot, measure=name) for name in names], columns=5)


def plot_calibration(axes: Axes, predicted: pd.Series, observed: pd.Series, label: str) -> None:
    """Plots the mean of `observed` against that of `predicted`, in quantile bins of the latter."""
    bins = pd.qcut(predicted.rank(method="first"), BIN_COUNT)
    means = predicted.groupby(bins).mean()
    axes.plot(means, observed.groupby(bins).mean(), "o-")
    limits = [means.min(), means.max()]
    axes.plot(limits, limits, ":", color="grey")
    axes.set(xlabel=f"predicted {label}", ylabel=f"observed {label}")
    axes.spines[["top", "right"]].set_visible(False)


def make_behaviour_figure(
    times: pd.DataFrame, choices: pd.DataFrame, evaluations: pd.DataFrame
) -> Figure:
    """Returns the observed against the predicted response times, choices and ratings."""
    pairs = {
        "log10 seconds": (np.log10(times["predicted_seconds"]), np.log10(times["seconds"])),
        "P(option 1)": (choices["prediction"], choices["move"] == choices["option1"]),
        "rating": (evaluations["prediction"], evaluations["rating"]),
    }
    return analysis.panels(
        [
            functools.partial(plot_calibration, predicted=predicted, observed=observed, label=label)
            for label, (predicted, observed) in pairs.items()
        ]
    )


def make_rating_figure(ratings: pd.DataFrame) -> Figure:
    """Returns each player's rating and its interval, with a panel for each group of players."""

    def plot_group(name: str, rows: pd.DataFrame, axes: Axes) -> None:
        has_published = "published_elo" in rows
        x = rows["published_elo"] if has_published else rows["elo"].rank()
        axes.errorbar(x, rows["elo"], rows["high"] - rows["elo"], fmt=".", ecolor="lightgrey")
        axes.set(title=name, xlabel="published elo" if has_published else "rank", ylabel="elo")
        axes.spines[["top", "right"]].set_visible(False)

    groups = ratings.groupby(ratings["player"].str.partition("/")[0])
    return analysis.panels([functools.partial(plot_group, name, rows) for name, rows in groups], 5)
