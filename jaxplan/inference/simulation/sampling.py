"""Drawing a model's responses on recorded trials."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike
from jaxtyping import Float, Int

from jaxplan.core.binding import BoundParams, bind_params, merge_params, prepare_trials
from jaxplan.core.components import (
    ActionTable,
    Observation,
    Params,
    Probing,
    Response,
    ScreenedDraw,
    Screening,
    State,
    StructuredResponses,
)
from jaxplan.core.errors import InputError, check_count
from jaxplan.core.model import Model
from jaxplan.core.responses import get_action, is_structured, replace_action
from jaxplan.core.trials import Trials
from jaxplan.inference.simulation.probability_checks import check_log_probs
from jaxplan.inference.simulation.replay import compute_log_probs, compute_states
from jaxplan.runtime.batching import BATCH_SIZE, get_search_batch_size, map_rows
from jaxplan.runtime.prng import KeyStream, derive_draw_key, derive_stream_key
from jaxplan.runtime.pytrees import take_rows
from jaxplan.runtime.tracing import skip_when_traced

MAX_DRAWS = 10**9
ANY_ACTION = -1

# This model's observation is a row of log probabilities, so many draws need only one evaluation.
_TABLE_MODEL = Model(spec={}, log_probs=lambda params, observation, state=None: observation)


class DrawRequests(NamedTuple):
    """Which draws to make.

    Attributes:
        trial: The index of the trial.
        draw_index: The index of the draw in that trial's sequence.
        target: An action, if it only matters whether the draw equals it, or else `ANY_ACTION`.
    """

    trial: Int[ArrayLike, " *draws"]
    draw_index: Int[ArrayLike, " *draws"]
    target: Int[ArrayLike, " *draws"]


class _DrawInputs(NamedTuple):
    """The arguments of one call of a model's `sample`."""

    params: Params
    key: Array
    observation: Observation
    state: State


def _get_draw_inputs(shared: Any, row: Any) -> tuple[_DrawInputs, DrawRequests]:
    key, shared_params = shared
    row_params, observation, state, request = row
    params = merge_params(shared_params, row_params)
    key = derive_draw_key(key, request.trial, request.draw_index)
    return _DrawInputs(params, key, observation, state), request


def _make_target_mask(model: Model, observation: Observation, request: DrawRequests) -> Array:
    actions = jnp.arange(len(model.require(Probing).legal(observation)))
    return (actions == request.target) | (jnp.asarray(request.target) == ANY_ACTION)


def _screen_draw(model: Model, shared: Any, row: Any, is_valid: Array) -> ScreenedDraw:
    (params, key, observation, state), request = _get_draw_inputs(shared, row)
    target_mask = _make_target_mask(model, observation, request)
    return ScreenedDraw(
        *model.require(Screening).screen(params, key, observation, target_mask, state)
    )


def _draw_response(model: Model, shared: Any, row: Any, is_valid: Array) -> Response:
    (params, key, observation, state), request = _get_draw_inputs(shared, row)
    if model.supports(Probing):
        target_mask = is_valid & _make_target_mask(model, observation, request)
        response = model.require(Probing).probe(params, key, observation, target_mask, state)
    else:
        response = model.sample(params, key, observation, state)
    if is_structured(response) and not model.supports(StructuredResponses):
        raise InputError("A Model whose `sample` returns more than an action needs `log_prob`.")
    is_continuous = jnp.issubdtype(jnp.result_type(get_action(response)), jnp.floating)
    if is_continuous and model.supports(StructuredResponses):
        raise InputError(
            "The action from `sample` must be an integer. Return a continuous value beside it, as "
            "in {'action': 0, 'rating': value}."
        )
    return replace_action(response, jnp.asarray(get_action(response)).astype(jnp.int32))


@skip_when_traced
def _check_actions(actions: np.ndarray, get_requests: Callable[[np.ndarray], DrawRequests]) -> None:
    if actions.min() < 0:
        trial = np.ravel(get_requests(actions.argmin(keepdims=True)).trial)[0]
        raise InputError(
            f"The model gave no action on trial {trial}. A sampler returns a negative action when "
            "it fails, as it does when a parameter is NaN or exceeds one of the model's limits."
        )


@dataclasses.dataclass(frozen=True)
class Sampler:
    """An infinite, reproducible sequence of draws for each of some trials.

    Attributes:
        model: The model to draw from.
        key: The key from which each draw's key is derived, by its trial and its index.
        bound_params: The parameters.
        observation: The observation of each trial.
        state: A learner's state before each trial, or `None`.
    """

    model: Model
    key: Array
    bound_params: BoundParams
    observation: Observation
    state: State

    @property
    def batch_size(self) -> int:
        """The number of draws per device in one call. A `probe` indicates a variable run time."""
        return get_search_batch_size() if self.model.supports(Probing) else BATCH_SIZE

    def _map_requests(
        self,
        function: Callable[..., Any],
        count: int,
        get_requests: Callable[[np.ndarray], DrawRequests],
    ) -> Any:
        """Applies `function`, which has the signature for `map_rows`, to `count` requests."""

        def get_rows(indices: np.ndarray) -> Any:
            requests = jax.tree.map(lambda leaf: leaf.astype(np.int32), get_requests(indices))
            inputs = take_rows(
                (self.bound_params.per_row, self.observation, self.state), requests.trial
            )
            return *inputs, requests

        shared = self.key, self.bound_params.shared
        return map_rows(function, self.model, shared, get_rows, count, self.batch_size)

    def screen(
        self, count: int, get_requests: Callable[[np.ndarray], DrawRequests]
    ) -> ScreenedDraw:
        """Returns the first stage of the draws that `draw` makes with these arguments."""
        return self._map_requests(_screen_draw, count, get_requests)

    def draw(self, count: int, get_requests: Callable[[np.ndarray], DrawRequests]) -> Response:
        """Returns `count` responses, whose requests `get_requests` computes from their indices."""
        responses = self._map_requests(_draw_response, count, get_requests)
        _check_actions(get_action(responses), get_requests)
        return responses

    def draw_for_each_trial(self, trial_count: int, sample_count: int) -> Response:
        """Returns the first `sample_count` draws of each trial, with those two leading axes."""

        def get_requests(indices: np.ndarray) -> DrawRequests:
            trial, draw_index = np.divmod(indices, sample_count)
            return DrawRequests(trial, draw_index, np.full_like(indices, ANY_ACTION))

        responses = self.draw(trial_count * sample_count, get_requests)
        return jax.tree.map(
            lambda leaf: leaf.reshape(trial_count, sample_count, *leaf.shape[1:]), responses
        )


def make_table_sampler(log_probs: Float[ArrayLike, "trials actions"], key: Array) -> Sampler:
    """Returns the sampler that draws from precomputed `log_probs`."""
    return Sampler(_TABLE_MODEL, key, BoundParams({}, {}), log_probs, None)


def simulate(
    model: Model, params: Params, trials: Trials, *, key: Array, samples: int = 1
) -> Response:
    """Draws the model's response on each trial, given the recorded history.

    Args:
        model: Any model.
        params: Its parameters. Any of them may have a leading axis with a value for each trial.
        trials: The trials on which to draw.
        key: A JAX key. The draws do not depend on the number of devices, and a larger `samples`
            extends the same draws.
        samples: The number of draws for each trial.

    Returns:
        The actions, as an `int32` array of shape `(trials, samples)`. For a model with structured
        responses, each field has those leading axes.
    """
    trials = prepare_trials(model, trials)
    check_count("samples", samples)
    draw_count = len(trials) * int(samples)
    if draw_count > MAX_DRAWS:
        raise InputError(f"That is {draw_count:,} draws, and one call makes at most {MAX_DRAWS:,}.")
    key = derive_stream_key(key, KeyStream.SIMULATE)
    bound_params = bind_params(model, params, len(trials), trials.observation)
    if model.supports(ActionTable):
        log_probs = compute_log_probs(model, bound_params, trials)
        check_log_probs(log_probs, trials)
        sampler = make_table_sampler(log_probs, key)
    else:
        states = compute_states(model, bound_params, trials)
        sampler = Sampler(model, key, bound_params, trials.observation, states)
    return sampler.draw_for_each_trial(len(trials), int(samples))
