"""Parameter recovery: how well fits estimate the parameters that generated the data."""

import dataclasses
from collections.abc import Collection
from typing import Any

import numpy as np
from jax import Array
from jaxtyping import Real
lazy import pandas as pd

from jaxplan.core.binding import bind_params, merge_params
from jaxplan.core.components import Params
from jaxplan.core.errors import InputError, check_count
from jaxplan.core.model import Model, get_parameter_shapes
from jaxplan.core.task import Design, Task
from jaxplan.core.transforms import BoundedTransform
from jaxplan.core.trials import Trials
from jaxplan.inference.fitting import check_options, fit
from jaxplan.inference.hierarchical.solver import get_shared_names
from jaxplan.inference.outcome_scaling import scale_to_outcomes
from jaxplan.inference.results import Fit
from jaxplan.inference.simulation.rollout import rollout, rollout_trials
from jaxplan.inference.uncertainty.laplace import build_long_table, check_level, count_min_draws
from jaxplan.inference.uncertainty.measures import Measures, check_measures, evaluate_measures
from jaxplan.runtime.prng import KeyStream, derive_stream_key, make_numpy_generator
from jaxplan.runtime.pytrees import flatten_by_name

_DEFAULT_PARTICIPANT_COUNT = 100
_DEFAULT_TRIAL_COUNT = 150
_MAX_TRIAL_COUNT = 10**7
_MISSING_SPEC_MESSAGE = "recover needs a model with free parameters, each in its spec."


@dataclasses.dataclass(frozen=True)
class Recovery:
    """The result of `recover`.

    Attributes:
        table: A row for each `parameter` and measure. It has the `correlation` of the true and
            estimated values and the mean error `bias`, both on the parameter's `scale`, the
            `coverage` of the intervals, and the fractions of fits that are `at_bound` and
            `unidentified`. A statistic that is undefined, such as the coverage with
            `method="bads"`, is missing, and the column `note` gives the reason.
        estimates: A row for each participant and parameter, with the `true` value, the `scale` and
            the columns of `Fit.intervals`.
        fit: The fit, whose `trials` are the simulated data.
    """

    table: pd.DataFrame
    estimates: pd.DataFrame = dataclasses.field(repr=False)
    fit: Fit = dataclasses.field(repr=False)


def _summarize_parameter(rows: pd.DataFrame) -> dict[str, Any]:
    """Returns one row of `Recovery.table` from a parameter's `rows` of `Recovery.estimates`."""
    scale = rows["scale"].iloc[0]
    values = rows[["true", "estimate"]].to_numpy().T
    true_values, estimates = np.log(values) if scale == "log" else values
    has_variance = np.ptp(true_values) > 0 and np.ptp(estimates) > 0
    summary = {
        "parameter": rows["parameter"].iloc[0],
        "scale": scale,
        "correlation": np.corrcoef(true_values, estimates)[0, 1] if has_variance else np.nan,
        "bias": np.mean(estimates - true_values),
    }
    notes = []
    if not has_variance:
        notes.append("no correlation: the true value or estimate is the same for all participants")
    if "low" in rows and rows["low"].notna().all():
        summary["coverage"] = rows["true"].between(rows["low"], rows["high"]).mean()
        summary |= {flag: rows[flag].mean() for flag in ("at_bound", "unidentified")}
    else:
        notes.append("no coverage or flags: there are no intervals")
    return {**summary, "note": "; ".join(notes)}


def _count_participants(task: Task | Design, participants: int | None, trials: int | None) -> int:
    """Returns the number of participants to simulate, after checking it and `trials`."""
    if isinstance(task, Design):
        if participants is not None or trials is not None:
            raise InputError("A Design has its own participants and trials, so omit both counts.")
        participants = len(np.unique(task.trials.participant))
    elif not isinstance(task, Task):
        raise InputError(
            f"task must be a Task or a Design, not {type(task).__name__}. Recovery simulates new "
            "trials from it. For recorded trials, pass rl.build_design(trials)."
        )
    participants = _DEFAULT_PARTICIPANT_COUNT if participants is None else participants
    check_count("participants", participants, minimum=3)
    if trials is not None:
        check_count("trials", trials)
    trial_count = participants * (trials or _DEFAULT_TRIAL_COUNT)
    if trial_count > _MAX_TRIAL_COUNT:
        raise InputError(
            f"participants * trials is {trial_count:,}, and the limit is {_MAX_TRIAL_COUNT:,}."
        )
    return participants


def simulate_participants(
    model: Model,
    task: Task | Design,
    key: Array,
    participants: int | None,
    trials_per_participant: int | None,
    params: Params,
    shared_names: Collection[str] = (),
) -> tuple[Params, Trials]:
    """Returns the true parameters of simulated participants, and their trials.

    If `params` is `None`, the parameters are sampled. Those in `shared_names` are then sampled once
    for all participants.
    """
    participant_count = _count_participants(task, participants, trials_per_participant)
    if get_parameter_shapes(model).keys() != flatten_by_name(model.spec).keys():
        raise InputError(_MISSING_SPEC_MESSAGE)

    if params is None:
        # The recorded outcomes of a design give the unit of parameters such as a temperature.
        scaled_model = scale_to_outcomes(model, task.trials) if isinstance(task, Design) else model
        transform = BoundedTransform(scaled_model.spec)
        coordinates = transform.sample(make_numpy_generator(key), participant_count)
        is_shared = [entry.name in shared_names for entry in transform.entries]
        params = transform.to_params(np.where(is_shared, coordinates[0], coordinates))
    bound_params = bind_params(model, params, participant_count, None, "participant")
    params = merge_params(bound_params.shared, bound_params.per_row)
    if isinstance(task, Design):
        return params, rollout(model, params, task, key=key)
    trial_count = trials_per_participant or _DEFAULT_TRIAL_COUNT
    return params, rollout_trials(model, params, task, key, participant_count, trial_count)


def _tabulate_estimates(
    fitted: Fit, transform: BoundedTransform, measures: Measures, level: float
) -> pd.DataFrame:
    """Returns a row for each participant and quantity, with intervals if the method has them."""
    if fitted.method != "bads":
        return fitted.intervals(level, measures=measures, draws=count_min_draws(level))
    values = transform.flatten_params(fitted.params)
    estimates = np.hstack([values, evaluate_measures(measures, transform, values)])
    names = [*transform.get_column_names(fitted.trials), *measures]
    return build_long_table(fitted.table[["participant"]], names, estimate=estimates)


def _choose_scales(
    transform: BoundedTransform, true_values: Real[np.ndarray, "participants entries"]
) -> list[str]:
    """Returns `"log"` for each entry that has a log scale and is positive, or else `"linear"`."""
    has_log_scale = np.array(
        [param.scale == "log" and param.bounds[0] > 0 for param in transform.entry_specs]
    )
    return np.where(has_log_scale & (true_values > 0).all(axis=0), "log", "linear").tolist()


def recover(
    model: Model,
    task: Task | Design,
    *,
    key: Array,
    participants: int | None = None,
    trials: int | None = None,
    params: Params = None,
    measures: Measures | None = None,
    level: float = 0.9,
    **options: Any,
) -> Recovery:
    """Simulates participants with known parameters, fits each, and compares the estimates.

    Args:
        model: A model with a `spec`.
        task: The task to simulate, such as `FOUR_IN_A_ROW`, or the `Design` of a study.
        key: A JAX random key.
        participants: The number of participants of a `Task`, which defaults to 100.
        trials: The number of trials per participant of a `Task`, which defaults to 150.
        params: The true parameters, with a leading axis of participants. By default, each
            parameter is sampled from its `Normal` prior, or else uniformly over its plausible
            range. A shared parameter is sampled once for all participants.
        measures: A dict from names to functions that map parameters with a leading axis of
            participants to one number per participant. Each is evaluated at the minimum number of
            posterior draws for an interval, which is 19 at the default `level`.
        level: The probability mass of the intervals.
        **options: The fields of `FitOptions`.

    Returns:
        The recovery statistics, the estimates and the fit.
    """
    check_level(level)
    if not get_parameter_shapes(model):
        raise InputError(_MISSING_SPEC_MESSAGE)
    key = derive_stream_key(key, KeyStream.RECOVER)
    repeats = options.pop("repeats", 0)
    fit_options = check_options(model, repeats, options)
    may_be_hierarchical = fit_options.prior in (None, "group")
    shared_names = get_shared_names(model, fit_options) if may_be_hierarchical else ()
    params, simulated_trials = simulate_participants(
        model, task, key, participants, trials, params, shared_names
    )
    transform = BoundedTransform(model.spec)
    measures = check_measures(measures, transform.get_column_names(simulated_trials))
    fitted = fit(model, simulated_trials, by="participant", key=key, repeats=repeats, **options)

    estimates = _tabulate_estimates(fitted, transform, measures, level)
    participants = len(fitted.table)
    true_values = np.broadcast_to(transform.flatten_params(params), (participants, len(transform)))
    true_measures = evaluate_measures(measures, transform, true_values)
    scales = _choose_scales(transform, true_values) + ["linear"] * len(measures)
    estimates = estimates.assign(
        true=np.hstack([true_values, true_measures]).ravel(), scale=np.tile(scales, participants)
    )
    rows_by_parameter = estimates.groupby("parameter", sort=False)
    table = pd.DataFrame(_summarize_parameter(rows) for _, rows in rows_by_parameter)
    return Recovery(table, estimates, fitted)
