"""A learner's predictions and prediction errors on each trial, as a table."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from jax import Array
lazy import pandas as pd

from jaxplan.core.binding import bind_params, prepare_trials
from jaxplan.core.components import ActionTable, Learning, Params, State
from jaxplan.core.errors import InputError
from jaxplan.core.model import Model
from jaxplan.core.trials import Trials
from jaxplan.inference.simulation.probability_checks import check_log_probs, check_probabilities
from jaxplan.inference.simulation.replay import TrialRecord, replay_trials


class _TrialVariables(NamedTuple):
    """The `log_probs` of a trial, or `None`, and the two dicts of `latents`."""

    log_probs: Array | None
    before_choice: Mapping[str, Array]
    after_outcome: Mapping[str, Array]


def _compute_trial_variables(
    model: Model, params: Params, state: State, record: TrialRecord
) -> _TrialVariables:
    log_probs = None
    if model.supports(ActionTable):
        log_probs = model.require(ActionTable).log_probs(params, record.observation, state)
    latents = model.require(Learning).latents
    if latents is None:
        return _TrialVariables(log_probs, {}, {})
    before_choice, after_outcome = latents(
        params, state, record.observation, record.valid_response, record.outcome
    )
    return _TrialVariables(log_probs, dict(before_choice), dict(after_outcome))


def regressors(model: Model, params: Params, trials: Trials) -> pd.DataFrame:
    """Returns a learner's internal variables on each trial, beside the trials' own columns.

    Columns such as `probability` and `value` are from before the choice. They are given for the
    chosen option and, as in `value[left]`, for each option. `prediction_error` follows the outcome.
    A cell is empty if it depends on a missed choice, or on a trial that does not teach.

    Args:
        model: A learner with `log_probs` or `latents`.
        params: Its parameters. Any of them may have a leading axis with a value for each trial, as
            `Fit.params_for` returns.
        trials: The recorded trials.
    """
    trials = prepare_trials(model, trials)
    bound_params = bind_params(model, params, len(trials), trials.observation)
    if not model.supports(Learning) or not (
        model.supports(ActionTable) or model.require(Learning).latents
    ):
        raise InputError("regressors needs a learner with log_probs or latents.")
    variables = replay_trials(model, bound_params, trials, _compute_trial_variables)
    tables = {}
    if variables.log_probs is not None:
        check_probabilities(model, variables.log_probs, trials.observation)
        check_log_probs(variables.log_probs, trials)
        tables["probability"] = np.exp(variables.log_probs)
    # JAX sorts the names, and the reverse order puts `value` first.
    tables |= dict(reversed(variables.before_choice.items()))

    option_labels = dict(enumerate(trials.options))
    columns = {}
    for name, table in tables.items():
        chosen_values = table[np.arange(len(trials)), trials.action]
        columns[name] = np.where(trials.action >= 0, chosen_values, np.nan)
        for option, values in enumerate(table.T):
            columns[f"{name}[{option_labels.get(option, option)}]"] = values
    for name, values in variables.after_outcome.items():
        columns[name] = np.where(trials.teach, values, np.nan)
    trial_columns = trials.to_frame().drop(columns="fold")
    trial_columns = trial_columns.rename(columns={name: f"file_{name}" for name in columns})
    return pd.concat([trial_columns, pd.DataFrame(columns)], axis=1)
