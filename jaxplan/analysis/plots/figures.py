"""Complete figures, composed of the plots that each draw on one axes."""

import functools
import math
from collections.abc import Callable, Mapping, Sequence

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from jaxplan.analysis import statistics
from jaxplan.analysis.differences import ExampleKind, disagreements, examples
from jaxplan.analysis.discovery.ranking import Ranking
from jaxplan.analysis.plots import move_plots
from jaxplan.analysis.plots.boards import plot_example
from jaxplan.analysis.plots.fit_plots import plot_intervals
from jaxplan.analysis.predictions import Prediction
from jaxplan.inference.results import Fit
from jaxplan.runtime.pytrees import flatten_by_name

PlotFunction = Callable[[Axes], object]
# A figure with more parameters is unreadable.
MAX_PARAMETER_PANELS = 24
# A move number with fewer moves is too noisy for a point on a curve.
_MIN_MOVES_PER_POINT = 10


def panels(
    each: Sequence[PlotFunction], columns: int = 4, size: Sequence[float] = (3.1, 2.9)
) -> Figure:
    """Returns a figure with a grid of panels.

    Args:
        each: A function for each panel, which is called with the panel's axes.
        columns: The maximum number of panels in a row.
        size: The width and the height of one panel, in inches.
    """
    column_count = min(len(each), columns)
    row_count = math.ceil(len(each) / column_count)
    width, height = size
    figure = Figure(figsize=(width * column_count, height * row_count), layout="constrained")
    for panel_number, plot_panel in enumerate(each, start=1):
        plot_panel(figure.add_subplot(row_count, column_count, panel_number))
    return figure


def parameter_figure(fitted: Fit) -> Figure:
    """Returns a figure of the estimates and intervals of up to 24 parameters, one per panel.

    Args:
        fitted: The result of `fit`.
    """
    intervals = fitted.intervals()
    min_estimates = intervals.groupby("parameter")["estimate"].min()
    log_scale_names = {
        name
        for name, param in flatten_by_name(fitted.model.spec).items()
        if param.scale == "log" and min_estimates.get(name, 0) > 0
    }
    plot_functions = [
        functools.partial(
            plot_intervals, intervals=intervals, parameter=name, log=name in log_scale_names
        )
        for name in intervals["parameter"].unique()[:MAX_PARAMETER_PANELS]
    ]
    return panels(plot_functions)


def board_figure(
    model: Prediction,
    reference: Prediction,
    rows: Mapping[str, Sequence[int] | pd.Index],
    columns: int = 4,
) -> Figure:
    """Returns a figure with a row of example boards under each heading.

    Args:
        model: The predictions whose most probable move is marked with a dashed ring.
        reference: The predictions whose probabilities shade the squares.
        rows: The indices of the moves to draw, as in `disagreements`, by heading.
        columns: The number of boards in a row. Any further indices are ignored.
    """
    figure = Figure(figsize=(3.1 * columns, 1.95 * len(rows)), layout="constrained")
    subfigures = figure.subfigures(len(rows), squeeze=False).ravel()
    for subfigure, (heading, move_indices) in zip(subfigures, rows.items(), strict=True):
        subfigure.suptitle(heading, x=0.005, ha="left", fontsize="medium", parse_math=False)
        for column, axes in enumerate(subfigure.subplots(1, columns, squeeze=False).ravel()):
            axes.set_axis_off()
            if column < len(move_indices):
                plot_example(axes, model, reference, int(move_indices[column]))
    return figure


def gap_tables(model: Prediction, reference: Prediction) -> dict[str, pd.DataFrame]:
    """Returns the tables that `gap_figures` plots.

    Args:
        model: The predictions of the model under study.
        reference: The predictions of another model for the same moves.

    Returns:
        The tables `statistics`, `accuracy`, `entropy` and `disagreements`, by name.
    """
    return {
        "statistics": statistics.statistics_by_move(model, reference),
        "accuracy": statistics.accuracy_by_move(model, reference),
        "entropy": statistics.entropy_by_move(model, reference),
        "disagreements": disagreements(model, reference),
    }


def _drop_rare_move_numbers(table: pd.DataFrame) -> pd.DataFrame:
    """Drops the rows with fewer than `_MIN_MOVES_PER_POINT` moves, but at most half of all rows."""
    return table[table["moves"] >= min(_MIN_MOVES_PER_POINT, table["moves"].median())]


def _make_statistics_figure(table: pd.DataFrame) -> Figure:
    """Returns a panel for each statistic of `statistics_by_move`, with a legend in the first."""
    table = _drop_rare_move_numbers(table)
    plot_functions = [
        functools.partial(move_plots.plot_statistic, table=table, statistic=name)
        for name in statistics.STATISTICS
    ]
    figure = panels(plot_functions, columns=3, size=(4, 2.7))
    for axes in figure.axes[1:]:
        axes.legend([], [], frameon=False)
    return figure


def _make_differences_figure(tables: Mapping[str, pd.DataFrame]) -> Figure:
    """Returns the histogram of differences, the accuracy and the entropy from `gap_tables`."""
    accuracy = _drop_rare_move_numbers(tables["accuracy"])
    entropy = _drop_rare_move_numbers(tables["entropy"])
    plot_functions = [
        functools.partial(move_plots.plot_differences, table=tables["disagreements"]),
        functools.partial(move_plots.plot_accuracy, table=accuracy),
        functools.partial(move_plots.plot_entropy, table=entropy),
    ]
    return panels(plot_functions, size=(4.1, 3.2))


def _sort_moves_by_gain(disagreement_table: pd.DataFrame, ranking: Ranking) -> dict[str, pd.Index]:
    """Returns the indices of moves with distinct boards for each finding, largest gain first.

    If `ranking` has no finding, its top mechanism is used.
    """
    move_indices = {}
    for name in ranking.findings or ranking.table["mechanism"][:1]:
        gains = disagreement_table[["position"]].assign(gain=ranking.gains[name])
        gains = gains.sort_values("gain", ascending=False).drop_duplicates("position")
        move_indices[name] = gains.index
    return move_indices


def gap_figures(
    model: Prediction, reference: Prediction, ranking: Ranking | None = None
) -> dict[str, Figure]:
    """Returns the figures of Kuperwajs, Schütt and Ma (2022) for two models.

    Curves omit the move numbers that have fewer than 10 moves.

    Args:
        model: The predictions of the model under study.
        reference: The predictions of another model for the same moves.
        ranking: The result of `rank_mechanisms`, which adds the figures `ranking` and `findings`.

    Returns:
        The figures by name: `statistics` (the paper's figure 5), `differences` (6A, 6B and the
        entropy), `right-and-wrong` (6C) and `divergences` (7).
    """
    tables = gap_tables(model, reference)

    def make_examples_figure(headings: Mapping[ExampleKind, str]) -> Figure:
        rows = {
            heading: examples(tables["disagreements"], kind).index
            for kind, heading in headings.items()
        }
        return board_figure(model, reference, rows)

    figures = {
        "statistics": _make_statistics_figure(tables["statistics"]),
        "differences": _make_differences_figure(tables),
        "right-and-wrong": make_examples_figure(
            {
                "reference_right": f"Only {reference.name} is right",
                "model_right": f"Only {model.name} is right",
            }
        ),
        "divergences": make_examples_figure(
            {
                "kl": "The models are furthest apart",
                "model_nll": f"The move is least likely for {model.name}",
            }
        ),
    }
    if ranking is not None:
        plot_ranking = functools.partial(move_plots.plot_ranking, table=ranking.table)
        figures["ranking"] = panels([plot_ranking], size=(7, 1 + 0.27 * len(ranking.table)))
        move_indices = _sort_moves_by_gain(tables["disagreements"], ranking)
        figures["findings"] = board_figure(model, reference, move_indices)
    return figures
