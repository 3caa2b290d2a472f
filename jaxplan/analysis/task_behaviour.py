"""The standard behavioural measures of each task, for participants and for simulations."""

from collections.abc import Callable

import jax
import numpy as np
import pandas as pd
from jax import Array

from jaxplan.core.errors import InputError, check_count
from jaxplan.core.task import Design
from jaxplan.core.trials import Trials
from jaxplan.inference.results import Fit
from jaxplan.inference.simulation.rollout import rollout
from jaxplan.inference.uncertainty.laplace import check_level
from jaxplan.rl.paradigms.interface import build_design, get_trial_paradigm
from jaxplan.runtime.prng import as_key
from jaxplan.runtime.pytrees import take_rows

_KEY_COLUMNS = ["measure", "series", "x"]
_QUANTILES = (0.1, 0.3, 0.5, 0.7, 0.9)
_BIN_COUNT = 5
_MAX_REPLICATES = 10**4


def _bin_counts(counts: pd.Series) -> pd.Series:
    """Returns the last count in each of the equal bins of `counts`, which start at 1."""
    width = max(int(np.ceil(counts.max() / _BIN_COUNT)), 1)
    return (counts - 1) // width * width + width


def _count_rows(table: pd.DataFrame, *columns: str) -> pd.Series:
    """Returns each row's number, from 1, among those of its block with the same `columns`."""
    return table.groupby(["block", *columns], dropna=False).cumcount() + 1


def _measure_stays(table: pd.DataFrame) -> pd.DataFrame:
    """Returns whether each first choice repeats the one on the previous complete trial."""
    table = table.dropna(subset="choice1")
    previous = table.groupby("block").shift().dropna(subset="choice1")
    table = table.loc[previous.index]
    if "choice2" in table:
        is_common = previous["choice1"] == previous["state2"]
        series = np.where(is_common, "common transition", "rare transition")
    else:
        is_same = previous["state1"] == table["state1"]
        series = np.where(is_same, "same first state", "different first state")
    x = np.where(previous["reward"] > 0, "rewarded", "unrewarded")
    is_stay = table["choice1"] == previous["choice1"]
    return table.assign(measure="stay", series=series, x=x, value=is_stay)


def _measure_go_rates(table: pd.DataFrame) -> pd.DataFrame:
    table = table.dropna(subset="stimulus")
    series = "stimulus " + table["stimulus"].astype(int).astype(str)
    x = _bin_counts(_count_rows(table, "stimulus"))
    return table.assign(measure="go", series=series, x=x, value=table["go"])


def _measure_learning_curves(table: pd.DataFrame) -> pd.DataFrame:
    series = "set size " + table["set_size"].astype(int).astype(str)
    x = _count_rows(table, "stimulus")
    return table.assign(measure="learning", series=series, x=x, value=table["reward"])


def _measure_deck_choices(table: pd.DataFrame) -> pd.DataFrame:
    table = table.assign(measure="deck", x=_bin_counts(_count_rows(table))).dropna(subset="choice")
    return pd.concat(
        table.assign(series=f"deck {name}", value=table["choice"] == index)
        for index, name in enumerate("ABCD")
    )


def _measure_selections(table: pd.DataFrame) -> pd.DataFrame:
    series = table["better"].astype(str) + " against " + table["worse"].astype(str)
    x = _bin_counts(_count_rows(table, "block_index"))
    accuracy = table.assign(measure="accuracy", series=series, x=x, value=table["correct"])
    if "rt" not in table:
        return accuracy
    timed = table.dropna(subset=["correct", "rt"])
    timed = timed.assign(series=np.where(timed["correct"] == 1, "correct", "error"))
    quantiles = timed.groupby(["participant", "series"])["rt"].quantile(np.array(_QUANTILES))
    quantiles = quantiles.rename_axis(["participant", "series", "x"]).reset_index(name="value")
    return pd.concat([accuracy, quantiles.assign(measure="time")])


# Each function returns rows with the columns `participant`, `value` and those of `_KEY_COLUMNS`.
_MEASURES_BY_TASK: dict[str, Callable[[pd.DataFrame], pd.DataFrame]] = {
    "two_step": _measure_stays,
    "go_no_go": _measure_go_rates,
    "rlwm": _measure_learning_curves,
    "iowa": _measure_deck_choices,
    "selection": _measure_selections,
}


def compute_task_behaviour(trials: Trials) -> pd.DataFrame:
    """Returns the standard behavioural measures of a task, averaged over participants.

    Args:
        trials: Trials from `read_task`, or from a `rollout` on a task's design.

    Returns:
        A table with a row for each `measure`, `series` and `x`, which has the `mean` of the
        participants' values and its standard error `se`. A point is omitted if fewer than half of
        the participants have a value for it.
    """
    paradigm = get_trial_paradigm(trials)
    columns = {**trials.columns, **paradigm.decode(trials)}
    table = pd.DataFrame(columns | {"participant": trials.participant, "block": trials.block})
    rows = _MEASURES_BY_TASK[paradigm.name](table).astype({"value": float}).dropna(subset="value")
    by_participant = rows.groupby([*_KEY_COLUMNS, "participant"])["value"].mean()
    summary = by_participant.groupby(_KEY_COLUMNS).agg(mean="mean", se="sem", count="count")
    is_typical = 2 * summary.pop("count") >= table["participant"].nunique()
    return summary[is_typical].reset_index()


def predict_task_behaviour(
    fitted: Fit,
    *,
    key: Array,
    replicates: int = 20,
    level: float = 0.9,
    design: Design | None = None,
) -> pd.DataFrame:
    """Compares the behaviour of participants with that of their fits, on the same schedule.

    The model chooses freely, and learns from the outcomes of its own choices. A hierarchical fit
    uses a new posterior draw in each replicate, and any other fit uses its estimates.

    Args:
        fitted: A fit to the trials of a standard task.
        key: A JAX random key.
        replicates: The number of simulations of the whole study.
        level: The probability mass of the predictive interval.
        design: The schedule of the fitted trials. The default is `rl.build_design(fitted.trials)`.

    Returns:
        The table of `compute_task_behaviour`. It also has the mean of the replicates, `predicted`,
        and their interval from `low` to `high`.
    """
    if not isinstance(fitted, Fit):
        raise InputError(f"fitted must be a result of fit, not {type(fitted).__name__}.")
    check_count("replicates", replicates, maximum=_MAX_REPLICATES)
    check_level(level)
    observed = compute_task_behaviour(fitted.trials)
    design = build_design(fitted.trials) if design is None else design
    draws = fitted.sample_params(key, replicates) if fitted.has_group_prior else None
    tables = []
    for index, replicate_key in enumerate(jax.random.split(as_key(key), replicates)):
        fit_params = fitted.solution.params if draws is None else take_rows(draws, index)
        params = take_rows(fit_params, fitted.owner)
        simulated = rollout(fitted.model, params, design, key=replicate_key)
        tables.append(compute_task_behaviour(simulated))
    means = pd.concat(tables).groupby(_KEY_COLUMNS)["mean"]
    predictions = {
        "predicted": means.mean(),
        "low": means.quantile((1 - level) / 2),
        "high": means.quantile((1 + level) / 2),
    }
    return observed.join(pd.DataFrame(predictions), on=_KEY_COLUMNS)
