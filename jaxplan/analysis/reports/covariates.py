"""The section of a report on parameters and measures by session, condition or covariate."""

import dataclasses
import functools
from collections.abc import Sequence

import jax
import numpy as np
import pandas as pd
from jax import Array
from matplotlib.figure import Figure

from jaxplan import search
from jaxplan.analysis.plots.figures import MAX_PARAMETER_PANELS, panels
from jaxplan.analysis.plots.measure_plots import plot_measure
from jaxplan.core.errors import InputError
from jaxplan.core.model import Model
from jaxplan.core.trials import Trials
from jaxplan.inference.partitions import partition_by_group
from jaxplan.inference.uncertainty.covariates import build_covariates
from jaxplan.inference.uncertainty.effects import Effects, estimate_effects
from jaxplan.inference.uncertainty.measures import Measures
from jaxplan.search.composition import find_planners

DEPTH_POSITION_COUNT = 200
WIN_COUNT = 50


@dataclasses.dataclass(frozen=True, eq=False)
class CovariateStudy:
    """The result of `study_covariates`.

    Attributes:
        covariates: The names of the covariates.
        effects: Their effects on each parameter and measure.
        table: The estimates and the measures of each participant, at each value of the covariates.
        measure_names: The columns of `table` that are derived measures.
    """

    covariates: tuple[str, ...]
    effects: Effects
    table: pd.DataFrame = dataclasses.field(repr=False)
    measure_names: tuple[str, ...]

    def make_figures(self) -> dict[str, Figure]:
        """Returns a figure for each covariate, with a panel for each measure and parameter."""
        names = list(dict.fromkeys([*self.measure_names, *self.effects.table["quantity"]]))
        plot = functools.partial(plot_measure, table=self.table)
        return {
            covariate: panels(
                [
                    functools.partial(plot, measure=name, covariate=covariate)
                    for name in names[:MAX_PARAMETER_PANELS]
                ]
            )
            for covariate in self.covariates
        }


def _build_design(covariates: Sequence[str]) -> tuple[list[str], str]:
    """Returns the columns that define a unit, and the formula that adds all `covariates`."""
    if isinstance(covariates, str) or not covariates or "participant" in covariates:
        raise InputError(
            f"covariates must be a list of columns other than participant, not {covariates!r}."
        )
    names = list(dict.fromkeys(covariates))
    if any("`" in name for name in names):
        raise InputError(f"The name of a covariate must have no backtick, unlike one of {names}.")
    # In backticks, a name is never evaluated as an expression.
    return ["participant", *names], " + ".join(f"`{name}`" for name in names)


def check_covariates(model: Model, trials: Trials, covariates: Sequence[str]) -> None:
    """Raises `InputError` if `study_covariates` could not estimate these effects."""
    by, formula = _build_design(covariates)
    build_covariates(partition_by_group(model, trials, by), formula)


def _make_planner_measures(planner: Model, moves: Trials, key: Array) -> Measures:
    """Returns planning depth in evenly spaced rows of `moves`, and the length of forced wins."""
    rows = np.linspace(0, len(moves) - 1, min(DEPTH_POSITION_COUNT, len(moves))).astype(int)
    # A constant key gives every study the same positions.
    wins = search.generate_forced_wins(key=jax.random.key(0), count=WIN_COUNT)
    return {
        "planning_depth": functools.partial(
            search.planning_depth, planner, moves=moves[rows], key=key, samples=2
        ),
        "win_length": functools.partial(search.measure_win_length, planner, wins=wins, key=key),
    }


def study_covariates(
    model: Model,
    trials: Trials,
    covariates: Sequence[str],
    *,
    key: Array,
    measures: Measures | None = None,
) -> CovariateStudy:
    """Estimates a model's parameters and measures by session, condition or any other covariate.

    Each participant gets one set of parameters for each combination of the covariates' values, and
    `estimate_effects` fits them all with additive effects.

    Args:
        model: A model with named parameters, and with `log_probs` or a surrogate.
        trials: The trials to fit.
        covariates: The names of columns of `trials`. Text is categorical, and a number has a slope.
        key: A JAX random key.
        measures: Derived measures, as in `estimate_effects`. The default for a planner is
            `planning_depth` and `win_length`, and other models have none.
    """
    check_covariates(model, trials, covariates)
    by, formula = _build_design(covariates)
    if measures is None:
        is_planner = any(not nested.is_mixed for nested in find_planners(model))
        measures = _make_planner_measures(model, trials, key) if is_planner else {}
    effects = estimate_effects(model, trials, formula, by=by, key=key, measures=measures)
    values = {name: measure(effects.fit.params) for name, measure in measures.items()}
    table = effects.fit.table.drop(columns=["nll", "mc_se"], errors="ignore").assign(**values)
    return CovariateStudy(tuple(by[1:]), effects, table, tuple(measures))
