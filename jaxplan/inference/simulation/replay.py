"""Evaluating a model on recorded trials, with a learner's state following the recorded history."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike
from jaxtyping import Bool, Float
lazy import chex

from jaxplan.core.binding import BoundParams, merge_params
from jaxplan.core.components import (
    ActionTable,
    ExactLikelihood,
    Learning,
    Observation,
    Outcome,
    Params,
    Response,
    State,
)
from jaxplan.core.model import Model, get_initial_state
from jaxplan.core.responses import get_action, replace_action
from jaxplan.core.trials import Trials
from jaxplan.inference.simulation.probability_checks import check_probabilities
from jaxplan.runtime.batching import map_rows
from jaxplan.runtime.devices import prefer_cpu
from jaxplan.runtime.pytrees import PyTree, concatenate_rows, select_tree, take_rows
from jaxplan.runtime.tracing import get_array_namespace, is_traced
from jaxplan.runtime.xla import use_full_precision

# The number of trials in one compiled call. It is fixed, so that no trial count compiles again.
_CHUNK_SIZE = 4096


class TrialRecord(NamedTuple):
    """What a model sees of one trial or, with leading axes, of several.

    Attributes:
        observation: What the participant saw.
        response: The recorded response. Its action is -1 on a missed trial.
        outcome: What followed the response, or 0 on a trial that does not teach.
        teach: Whether a learner learns from the outcome.
    """

    observation: Observation
    response: Response
    outcome: Outcome
    teach: Bool[ArrayLike, " *batch"]

    @property
    def valid_response(self) -> Response:
        """The response with the action 0 in place of a missing one, so that a model can take it."""
        return replace_action(self.response, jnp.maximum(get_action(self.response), 0))


class _ReplayRow(NamedTuple):
    """The inputs of one trial to the scan over all blocks."""

    is_block_start: Bool[ArrayLike, " *batch"]
    row_params: Params
    record: TrialRecord


# A function `(model, params, state, record)` of one trial, where `state` precedes the trial.
type TrialFunction = Callable[[Model, Params, State, TrialRecord], PyTree]


def get_trial_records(trials: Trials) -> TrialRecord:
    """Returns the records of all trials, with finite placeholders for what is missing."""
    # A NaN would reach the gradient even from the branch of `where` that is not selected.
    xp = get_array_namespace(trials)
    outcome = jax.tree.map(lambda leaf: xp.where(trials.teach, leaf.T, 0).T, trials.outcome)
    response = trials.response
    if trials.structured_response is not None:
        # Zeros may be invalid, as for a response time, so a missed trial copies a recorded one.
        has_response = trials.action >= 0
        source_index = xp.where(has_response, xp.arange(len(trials)), has_response.argmax())
        response = take_rows(jax.tree.map(xp.asarray, response), source_index)
        response = replace_action(response, trials.action)
    return TrialRecord(trials.observation, response, outcome, trials.teach)


def _advance_state(model: Model, params: Params, state: State, record: TrialRecord) -> State:
    """Returns a learner's state after a trial, which may be missed or may not teach."""
    learning = model.require(Learning)
    response = record.valid_response
    untaught_state = state
    if learning.remember:
        remembered_state = learning.remember(params, state, record.observation, response)
        untaught_state = select_tree(get_action(record.response) >= 0, remembered_state, state)
    taught_state = learning.update(params, state, record.observation, response, record.outcome)
    return select_tree(record.teach, taught_state, untaught_state)


def _compute_log_prob(model: Model, params: Params, state: State, record: TrialRecord) -> Array:
    log_prob = model.require(ExactLikelihood).log_prob
    return log_prob(params, record.observation, record.valid_response, state)


def compute_block_nll(
    model: Model, params: Params, records: TrialRecord, is_scored: Bool[Any, " length"]
) -> Float[Array, ""]:
    """Returns the summed NLL of the scored trials of one block. This is a pure function.

    For a model that does not learn, a block is a single trial.
    """
    chex.assert_equal_shape([records.teach, is_scored])

    def compute_trial_nll(state: State, record: TrialRecord, is_scored: Array) -> Array:
        return -jnp.where(is_scored, _compute_log_prob(model, params, state, record), 0)

    def add_trial(carry: tuple[State, Array], trial: tuple[TrialRecord, Array]) -> Any:
        state, total_nll = carry
        record, is_scored = trial
        total_nll += compute_trial_nll(state, record, is_scored)
        return (_advance_state(model, params, state, record), total_nll), None

    if not model.supports(Learning):
        return compute_trial_nll(None, *take_rows((records, is_scored), 0))
    initial_carry = get_initial_state(model, params), jnp.zeros(())
    (_, total_nll), _ = lax.scan(add_trial, initial_carry, (records, is_scored))
    return total_nll


def compute_block_log_probs(
    model: Model, params: Params, records: TrialRecord
) -> Float[Array, " length"]:
    """Returns the `log_prob` of each trial of one block. This is a pure function."""
    if not model.supports(Learning):
        return jax.vmap(functools.partial(_compute_log_prob, model, params, None))(records)

    # For a gradient alone, recomputing a trial is twice as fast as storing its intermediate values.
    @functools.partial(jax.checkpoint, prevent_cse=False)
    def score_trial(state: State, record: TrialRecord) -> tuple[State, Array]:
        log_prob = _compute_log_prob(model, params, state, record)
        return _advance_state(model, params, state, record), log_prob

    _, log_probs = lax.scan(score_trial, get_initial_state(model, params), records)
    return log_probs


@functools.partial(jax.jit, static_argnums=(0, 1))
def _scan_trials(
    model: Model, function: TrialFunction, shared_params: Params, state: State, rows: _ReplayRow
) -> tuple[State, PyTree]:
    """Returns the state after `rows`, and `function` of each row. This is a pure function."""

    def replay_trial(state: State, row: _ReplayRow) -> tuple[State, PyTree]:
        params = merge_params(shared_params, row.row_params)
        state = select_tree(row.is_block_start, get_initial_state(model, params), state)
        next_state = _advance_state(model, params, state, row.record)
        return next_state, function(model, params, state, row.record)

    with use_full_precision():
        return lax.scan(replay_trial, state, rows)


def replay_trials(
    model: Model, bound_params: BoundParams, trials: Trials, function: TrialFunction
) -> PyTree:
    """Runs a learner through each block, and returns `function` of each trial, in their order."""
    xp = get_array_namespace(bound_params, trials)
    # The sort is stable, so the rows of different participants or blocks may be interleaved.
    order = xp.lexsort((trials.block, trials.participant))
    is_new_participant = xp.diff(xp.asarray(trials.participant)[order], prepend=-1) != 0
    is_new_block = xp.diff(xp.asarray(trials.block)[order], prepend=-1) != 0
    inverse_order = xp.argsort(order)
    is_block_start = (is_new_participant | is_new_block)[inverse_order]
    rows = _ReplayRow(is_block_start, bound_params.per_row, get_trial_records(trials))
    state = get_initial_state(model, bound_params.get_row(0))
    if is_traced(bound_params, trials):
        sorted_rows = take_rows(jax.tree.map(jnp.asarray, rows), order)
        _, results = _scan_trials(model, function, bound_params.shared, state, sorted_rows)
        return take_rows(results, inverse_order)

    chunk_results = []
    state = jax.device_get(state)
    for start in range(0, len(order), _CHUNK_SIZE):
        # The last chunk is padded with copies of the last row.
        indices = order[np.arange(start, start + _CHUNK_SIZE).clip(max=len(order) - 1)]
        # A scan over single trials would launch several kernels per trial on an accelerator.
        with prefer_cpu():
            outputs = _scan_trials(
                model, function, bound_params.shared, state, take_rows(rows, indices)
            )
        state, results = jax.device_get(outputs)
        chunk_results.append(results)
    return take_rows(concatenate_rows(chunk_results), inverse_order)


def _get_state(model: Model, params: Params, state: State, record: TrialRecord) -> State:
    return state


def compute_states(model: Model, bound_params: BoundParams, trials: Trials) -> State:
    """Returns a learner's state before each trial, or `None` for a model that does not learn."""
    return (
        replay_trials(model, bound_params, trials, _get_state) if model.supports(Learning) else None
    )


def _compute_row_log_prob(model: Model, shared_params: Params, row: Any, is_valid: Array) -> Array:
    row_params, record = row
    return _compute_log_prob(model, merge_params(shared_params, row_params), None, record)


def compute_response_log_probs(
    model: Model, bound_params: BoundParams, trials: Trials
) -> Float[ArrayLike, " trials"]:
    """Returns the `log_prob` of each trial's response. That of a missed trial is arbitrary."""
    if model.supports(Learning):
        return replay_trials(model, bound_params, trials, _compute_log_prob)
    get_rows = functools.partial(take_rows, (bound_params.per_row, get_trial_records(trials)))
    return map_rows(_compute_row_log_prob, model, bound_params.shared, get_rows, len(trials))


def _compute_trial_table(model: Model, params: Params, state: State, record: TrialRecord) -> Array:
    return model.require(ActionTable).log_probs(params, record.observation, state)


def _compute_row_table(model: Model, shared_params: Params, row: Any, is_valid: Array) -> Array:
    row_params, observation, state = row
    params = merge_params(shared_params, row_params)
    return model.require(ActionTable).log_probs(params, observation, state)


def compute_log_probs_from_states(
    model: Model, bound_params: BoundParams, observation: Observation, state: State, row_count: int
) -> Float[Any, "rows actions"]:
    """Returns the checked `log_probs` for `row_count` observations and states."""
    get_rows = functools.partial(take_rows, (bound_params.per_row, observation, state))
    log_probs = map_rows(_compute_row_table, model, bound_params.shared, get_rows, row_count)
    check_probabilities(model, log_probs, observation)
    return log_probs


def compute_log_probs(
    model: Model, bound_params: BoundParams, trials: Trials
) -> Float[Any, "trials actions"]:
    """Returns the checked `log_probs` of each trial."""
    if not model.supports(Learning):
        return compute_log_probs_from_states(
            model, bound_params, trials.observation, None, len(trials)
        )
    log_probs = replay_trials(model, bound_params, trials, _compute_trial_table)
    check_probabilities(model, log_probs, trials.observation)
    return log_probs
