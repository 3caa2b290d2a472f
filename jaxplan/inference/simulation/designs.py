"""Letting a model choose freely on the schedule of a study."""

import dataclasses
import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Int, UInt32

from jaxplan.core.binding import BoundParams, bind_params, prepare_trials
from jaxplan.core.components import (
    ActionTable,
    Learning,
    Observation,
    Outcome,
    Params,
    Response,
    State,
)
from jaxplan.core.errors import InputError
from jaxplan.core.model import Model, get_initial_state, get_parameter_shapes
from jaxplan.core.params import as_arrays
from jaxplan.core.responses import get_action, is_structured, replace_action
from jaxplan.core.task import Design
from jaxplan.core.trials import Trials, factorize_labels
from jaxplan.inference.simulation.replay import TrialRecord, replay_trials
from jaxplan.runtime.prng import make_numpy_generator
from jaxplan.runtime.pytrees import PyTree, flatten_by_name, take_rows

_KEY_TYPE = "threefry2x32"


class _ScheduledTrial(NamedTuple):
    """The inputs of one trial, from which its response and its outcome follow deterministically."""

    observation: Observation
    payoffs: PyTree
    response_key_data: UInt32[Any, "*trials 2"]
    outcome_key_data: UInt32[Any, "*trials 2"]


class _PlayerState(NamedTuple):
    """The model's state, and the number of outcomes of each action in the block."""

    model_state: State
    choice_counts: Int[Array, " actions"]


@dataclasses.dataclass(frozen=True)
class _Player:
    """A model and a payoff function. Equal instances share their compiled code."""

    model: Model
    draw_outcome: Any
    action_count: int

    def play_trial(
        self, params: Params, state: _PlayerState, trial: _ScheduledTrial
    ) -> tuple[Response, Outcome]:
        """Returns the model's response and its outcome."""
        response_key = jax.random.wrap_key_data(trial.response_key_data, impl=_KEY_TYPE)
        outcome_key = jax.random.wrap_key_data(trial.outcome_key_data, impl=_KEY_TYPE)
        response = self.model.sample(params, response_key, trial.observation, state.model_state)
        action = jnp.asarray(get_action(response)).astype(jnp.int32)
        if self.model.supports(ActionTable):
            table = self.model.require(ActionTable)
            log_probs = table.log_probs(params, trial.observation, state.model_state)
            if len(log_probs) != self.action_count:
                raise InputError(
                    f"The model has {len(log_probs)} actions, and the design {self.action_count}."
                )
            action = jnp.where(jnp.isnan(log_probs).any(), -1, action)
        outcome = self.draw_outcome(trial.payoffs, outcome_key, action, state.choice_counts[action])
        return replace_action(response, action), outcome

    def __call__(
        self, _: Model, params: Params, state: _PlayerState, record: TrialRecord
    ) -> tuple[Response, Outcome]:
        """This is the `TrialFunction` that records a simulation."""
        return self.play_trial(params, state, record.observation)


@functools.lru_cache(maxsize=64)
def _build_free_learner(player: _Player) -> Model:
    """Returns a learner that ignores the recorded responses, and learns from its own draws."""
    model = player.model
    learning = model.require(Learning) if model.supports(Learning) else None

    def init_state(params: Params) -> _PlayerState:
        return _PlayerState(get_initial_state(model, params), jnp.zeros(player.action_count, int))

    def update_state(
        params: Params, state: _PlayerState, trial: _ScheduledTrial, *_: PyTree
    ) -> _PlayerState:
        response, outcome = player.play_trial(params, state, trial)
        model_state = state.model_state
        if learning:
            model_state = learning.update(params, model_state, trial.observation, response, outcome)
        return _PlayerState(model_state, state.choice_counts.at[get_action(response)].add(1))

    def record_choice(
        params: Params, state: _PlayerState, trial: _ScheduledTrial, _: Response
    ) -> _PlayerState:
        if not (learning and learning.remember):
            return state
        response, _ = player.play_trial(params, state, trial)
        model_state = learning.remember(params, state.model_state, trial.observation, response)
        return state._replace(model_state=model_state)

    def sample_response(params: Params, key: Array, trial: Any, state: Any = None) -> Response:
        return model.sample(params, key, trial.observation, state.model_state)

    return Model(
        init=model.init,
        sample=sample_response,
        start=init_state,
        update=update_state,
        remember=record_choice,
    )


def _bind_design_params(model: Model, params: Params, trials: Trials) -> BoundParams:
    """Returns a row of parameters per trial, from values per trial or per participant."""
    shapes = get_parameter_shapes(model)
    values = flatten_by_name(as_arrays(params))
    if any(value.shape == (len(trials), *shapes.get(name, ())) for name, value in values.items()):
        return bind_params(model, params, len(trials), trials.observation)
    participant_index, participants = factorize_labels(trials.participant)
    bound_params = bind_params(model, params, len(participants), trials.observation, "participant")
    return BoundParams(bound_params.shared, take_rows(bound_params.per_row, participant_index))


def simulate_design(model: Model, params: Params, design: Design, key: Array) -> Trials:
    """Returns the trials of `design` with the responses of `model` and their outcomes.

    Parameters with a value per participant are in the order of the participants' first trials.
    """
    trials = prepare_trials(model, design.trials)
    bound_params = _bind_design_params(model, params, trials)
    # Keys that are drawn on the host make the compiled code smaller.
    key_data = make_numpy_generator(key).integers(2**32, size=(2, len(trials), 2), dtype=np.uint32)
    schedule = _ScheduledTrial(trials.observation, design.payoffs, *key_data)
    inputs = trials.replace(observation=schedule, outcome=None, structured_response=None)
    player = _Player(model, design.draw_outcome, design.actions)
    response, outcome = replay_trials(_build_free_learner(player), bound_params, inputs, player)

    action = get_action(response)
    is_invalid = (trials.action >= 0) & ((action < 0) | (action >= design.actions))
    if is_invalid.any():
        raise InputError(
            f"The model gave no valid action on trial {is_invalid.argmax()}. Its probabilities may "
            f"be NaN, or it may have more than the design's {design.actions} actions."
        )
    return trials.replace(
        action=np.where(trials.action >= 0, action, -1),
        outcome=outcome,
        structured_response=replace_action(response, None) if is_structured(response) else None,
    )
