"""The HTML report on a discovery."""

import functools
from os import PathLike
from typing import Any, NamedTuple

import jax
import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from jaxplan.analysis.discovery.discover import Discovery
from jaxplan.analysis.plots.boards import plot_board
from jaxplan.analysis.plots.figures import panels
from jaxplan.analysis.reports.page import write_page
from jaxplan.board import Position
from jaxplan.core.signals import compute_net_reward
from jaxplan.core.trials import Trials
from jaxplan.inference.evaluation.comparison import compare

# An example of a choice shows this many of the trials before it.
_CONTEXT_LENGTH = 10


class _Section(NamedTuple):
    """One mechanism's row of `Discovery.mechanisms`, its definitions, and its examples."""

    row: Any
    definitions: list[str]
    figure: Figure | None
    table: pd.DataFrame | None


def _draw_move_examples(moves: Trials, examples: pd.DataFrame) -> Figure:
    plots = [
        functools.partial(
            plot_board,
            board=moves.observation.board[row],
            played=int(moves.action[row]),
            last=int(moves.observation.previous[row, 0]),
            title=f"probability {before:.2f} \N{RIGHTWARDS ARROW} {after:.2f}",
        )
        for _, row, before, after in examples.itertuples(index=False)
    ]
    return panels(plots, size=(2.7, 1.5))


def _tabulate_choice_examples(trials: Trials, examples: pd.DataFrame) -> pd.DataFrame:
    rewards = np.asarray(jax.vmap(compute_net_reward)(trials.outcome))

    def format_option(row: int) -> str:
        action = trials.action[row]
        return str(trials.options[action] if trials.options else action)

    def format_context(row: int) -> str:
        is_earlier = (trials.block[:row] == trials.block[row]) & trials.teach[:row]
        rows = np.flatnonzero(is_earlier)[-_CONTEXT_LENGTH:].tolist()
        return "  ".join(f"{format_option(index)} ({rewards[index]:g})" for index in rows)

    columns = {
        "participant": trials[examples["row"].to_numpy()].column("participant"),
        "earlier choices (rewards)": examples["row"].map(format_context),
        "choice": examples["row"].map(format_option),
        "probability before": examples["before"],
        "after": examples["after"],
    }
    return pd.DataFrame(columns)


def _build_section(discovery: Discovery, row: Any) -> _Section:
    factors = discovery.terms[row.term].product.factors
    definitions = list(filter(None, (factor.format_definition() for factor in factors)))
    examples = discovery.examples[discovery.examples["term"] == row.term]
    if examples.empty:
        return _Section(row, definitions, None, None)
    if isinstance(discovery.test.observation, Position):
        return _Section(row, definitions, _draw_move_examples(discovery.test, examples), None)
    return _Section(row, definitions, None, _tabulate_choice_examples(discovery.test, examples))


def write_discovery_report(
    path: str | PathLike[str],
    discovery: Discovery,
    *,
    title: str = "discovery",
    overwrite: bool = False,
) -> None:
    """Writes an HTML page that compares a discovery's models and describes each mechanism.

    Args:
        path: The path of the HTML file.
        discovery: The result of `discover`.
        title: The title of the page.
        overwrite: Whether to replace an existing file at `path`.
    """
    differences = compare(discovery.likelihoods, baseline="baseline", trials=discovery.test)
    write_page(
        path,
        "discovery.html",
        overwrite,
        title=title,
        discovery=discovery,
        has_moves=isinstance(discovery.test.observation, Position),
        differences=differences,
        rows=differences.set_index("model").to_dict("index"),
        sections=[_build_section(discovery, row) for row in discovery.mechanisms.itertuples()],
        covariates=None,
        methods=None,
    )
