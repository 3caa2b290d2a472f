"""The HTML report on a file of moves."""

from collections.abc import Sequence
from os import PathLike
from typing import Any

import numpy as np
import pandas as pd

from jaxplan.analysis.differences import disagreements, examples, mean_difference
from jaxplan.analysis.discovery.gap import Gap
from jaxplan.analysis.plots.boards import PROBABILITY_COLOURS
from jaxplan.analysis.plots.figures import gap_figures, parameter_figure
from jaxplan.analysis.reports.covariates import CovariateStudy
from jaxplan.analysis.reports.methods import describe_methods
from jaxplan.analysis.reports.page import write_page
from jaxplan.inference.evaluation.comparison import find_independent_units
from jaxplan.search.move_features import MECHANISMS

_MAX_EXAMPLE_COUNT = 100


def _serialize_examples(gap: Gap, disagreement_table: pd.DataFrame) -> list[dict[str, Any]]:
    """Returns the moves with the largest KL divergence as JSON values, for the board viewer."""
    positions = gap.planner.moves.observation
    rows = examples(disagreement_table, "kl", _MAX_EXAMPLE_COUNT)
    rows = rows.astype({"participant": str, "game": str}).round(2)
    return [
        {
            **row,
            "board": positions.board[index].tolist(),
            "last": int(positions.previous[index, 0]),
            "model": gap.planner.probabilities[index].round(4).tolist(),
            "reference": gap.network.probabilities[index].round(4).tolist(),
        }
        for index, row in rows.to_dict("index").items()
    ]


def _tabulate_scores(gap: Gap) -> pd.DataFrame:
    """Returns the held-out NLL and the accuracy of the planner, the network and random moves."""
    rows = []
    for prediction in (gap.planner, gap.network):
        likelihood = prediction.likelihood
        rows.append((prediction.name, likelihood.nll, likelihood.mc_se, prediction.hits.mean()))
    legal_move_counts = np.count_nonzero(gap.planner.moves.observation.board == 0, axis=1)
    rows.append(("random", np.log(legal_move_counts).mean(), 0.0, np.mean(1 / legal_move_counts)))
    return pd.DataFrame(rows, columns=["model", "heldout_nll", "mc_se", "accuracy"])


def write_report(
    path: str | PathLike[str],
    gap: Gap,
    *,
    title: str = "moves",
    extension: Sequence[str] = (),
    covariates: CovariateStudy | None = None,
    overwrite: bool = False,
) -> None:
    """Writes an HTML page that compares the planner with the network.

    Args:
        path: The path of the HTML file.
        gap: The result of `study_gap`.
        title: The title of the page.
        extension: The names of the extensions that the planner in `gap` has.
        covariates: The result of `study_covariates`, which adds a section.
        overwrite: Whether to replace an existing file at `path`.
    """
    moves = gap.planner.moves
    disagreement_table = disagreements(gap.planner, gap.network)
    mean_gap, gap_se = mean_difference(disagreement_table)
    across, _ = find_independent_units(moves)
    _, move_counts = np.unique(moves.participant, return_counts=True)
    figures = gap_figures(gap.planner, gap.network, gap.ranking)
    if gap.fit.method not in ("bads", "none"):
        figures["parameters"] = parameter_figure(gap.fit)
    # All weights stay at the prior mean of 0 only if the mechanism is 0 on every board.
    is_tested = gap.ranking.weights.groupby("mechanism", sort=False)["weight"].any()
    methods = None
    if gap.fit.free_parameters:
        methods = describe_methods(
            gap.fit, split=gap.split, repeats=gap.repeats, covariates=covariates
        )
    write_page(
        path,
        "moves.html",
        overwrite,
        title=title,
        covariates=covariates,
        methods=methods,
        gap=gap,
        move_counts=move_counts,
        game_count=len(np.unique(moves.game)),
        fold_count=len(np.unique(moves.fold)),
        scores=_tabulate_scores(gap),
        mean_gap=mean_gap,
        gap_se=gap_se,
        across=across,
        untested=is_tested.index[~is_tested].tolist(),
        extension=[extension] if isinstance(extension, str) else list(extension),
        figures=figures,
        builtin_findings=[name for name in gap.ranking.findings if name in MECHANISMS],
        examples=_serialize_examples(gap, disagreement_table),
        probability_colours=PROBABILITY_COLOURS,
    )
