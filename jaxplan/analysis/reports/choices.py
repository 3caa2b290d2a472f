"""The HTML report on a learning task."""

import functools
from collections.abc import Mapping
from os import PathLike

import jax
import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from jaxplan.analysis.choices import choice_behaviour
from jaxplan.analysis.plots.choice_plots import plot_choice_behaviour
from jaxplan.analysis.plots.figures import panels, parameter_figure
from jaxplan.analysis.plots.fit_plots import plot_comparison
from jaxplan.analysis.plots.task_plots import draw_task_figure
from jaxplan.analysis.reports.covariates import CovariateStudy
from jaxplan.analysis.reports.methods import describe_methods
from jaxplan.analysis.reports.page import write_page
from jaxplan.analysis.task_behaviour import compute_task_behaviour, predict_task_behaviour
from jaxplan.core.components import ActionTable
from jaxplan.core.errors import InputError
from jaxplan.core.trials import TASK
from jaxplan.inference.evaluation.comparison import compare
from jaxplan.inference.likelihood.scoring import log_probs
from jaxplan.inference.results import CrossValidation, Fit
from jaxplan.rl.paradigms.interface import build_design


def _draw_task_behaviour(best_fit: Fit) -> tuple[Figure, str]:
    """Returns a standard task's figure, and the reason if it cannot include simulations."""
    try:
        design = build_design(best_fit.trials)
    except InputError as error:
        return draw_task_figure(compute_task_behaviour(best_fit.trials)), str(error)
    # A fixed key makes the figure a function of the fit alone.
    behaviour = predict_task_behaviour(best_fit, key=jax.random.key(0), design=design)
    return draw_task_figure(behaviour), ""


def _draw_choice_behaviour(best_fit: Fit) -> Figure:
    """Returns the general measures of a learning task, for the participants and the model."""
    trials = best_fit.trials
    probabilities = np.exp(log_probs(best_fit.model, best_fit.params_for(trials), trials))
    behaviour = choice_behaviour(trials, probabilities)
    behaviour_plots = [
        functools.partial(plot_choice_behaviour, table=behaviour, measure=measure)
        for measure in ("best", "stay", "option")
    ]
    return panels(behaviour_plots, size=(4.1, 3.2))


def _make_figures(comparison: pd.DataFrame, best_fit: Fit) -> dict[str, Figure]:
    """Returns the figures of the comparison and of the best model's behaviour and parameters."""
    comparison_plot = functools.partial(plot_comparison, comparison=comparison)
    figures = {"comparison": panels([comparison_plot], size=(7, 1.2 + 0.35 * len(comparison)))}
    if TASK not in best_fit.trials.labels and best_fit.model.supports(ActionTable):
        figures["behaviour"] = _draw_choice_behaviour(best_fit)
    if best_fit.free_parameters:
        figures["parameters"] = parameter_figure(best_fit)
    return figures


def write_learning_report(
    path: str | PathLike[str],
    fits: Mapping[str, Fit],
    held_out: Mapping[str, CrossValidation],
    *,
    title: str = "choices",
    covariates: CovariateStudy | None = None,
    overwrite: bool = False,
) -> None:
    """Writes an HTML page that compares learners and describes the best one on held-out trials.

    Args:
        path: The path of the HTML file.
        fits: The results of `fit`, by model name.
        held_out: Two or more results of `cross_validate`, by model name. A model such as a network
            may be in `held_out` without being in `fits`.
        title: The title of the page.
        covariates: The result of `study_covariates`, which adds a section.
        overwrite: Whether to replace an existing file at `path`.
    """
    comparison = compare(held_out)
    ranked_names = [name for name in comparison["model"] if name in fits]
    if not ranked_names:
        raise InputError(
            f"None of the models in held_out, {list(held_out)}, is among the fits, {list(fits)}."
        )
    best_name = ranked_names[0]
    best_fit = fits[best_name]
    figures = _make_figures(comparison, best_fit)
    simulation_error = ""
    if TASK in best_fit.trials.labels:
        figures["task"], simulation_error = _draw_task_behaviour(best_fit)
    _, trial_counts = np.unique(best_fit.trials.participant, return_counts=True)
    has_criteria = len(fits) > 1 and all("aic" in fitted.table for fitted in fits.values())
    methods = None
    if best_fit.free_parameters:
        methods = describe_methods(
            best_fit,
            split=held_out[best_name].split,
            is_split_hierarchical=held_out[best_name].has_group_prior,
            covariates=covariates,
        )
    write_page(
        path,
        "choices.html",
        overwrite,
        title=title,
        covariates=covariates,
        methods=methods,
        trials=best_fit.trials,
        trial_counts=trial_counts,
        held_out=held_out[best_name],
        comparison=comparison,
        criteria=compare(fits) if has_criteria else None,
        best_name=best_name,
        fits=best_fit.table.drop(columns="mc_se", errors="ignore"),
        figures=figures,
        simulation_error=simulation_error,
    )
