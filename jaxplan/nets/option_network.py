"""A recurrent network that tracks every option of a learning task with the same weights.

What it learns about one option therefore applies to all, so it needs less data than `recurrent`.
"""

import functools
from collections.abc import Iterable
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike
from jaxtyping import Float, Int, PRNGKeyArray

from jaxplan.core.errors import InputError
from jaxplan.core.model import Model, get_parameter_shapes, masked_log_softmax
from jaxplan.core.params import check_known_names
from jaxplan.core.signals import Cue, check_cues, get_legal_options, get_stimulus
from jaxplan.core.trials import Trials
from jaxplan.nets.embeddings import assign_embedding_indices, get_embedding, parse_participants
from jaxplan.nets.recipes import REFERENCE_SIZE, Recipe, build_training, choose_dense_defaults
from jaxplan.nets.recurrent_network import check_recurrent_arguments, encode_outcome
from jaxplan.runtime.pytrees import PyTree, flatten_by_name

OPTION_RECIPE = Recipe(
    learning_rate=0.02, weight_decay=0.2, dropout=0.0, mirrors=False, batch_size=16, epochs=20
)
_EMBEDDING_SIZE = 8
# Each embedding occurs in few batches, so it needs larger steps than the other weights.
_EMBEDDING_GAIN = 2


class _NetworkState(NamedTuple):
    """A hidden vector for each stimulus and option, and the one-hot previous choice."""

    hidden: Float[Array, "stimuli options units"]
    previous_choice: Float[Array, " options"]


class _OptionLayers(nn.Module):
    """A GRU cell and its readouts. The names of the layers are keys in stored weights."""

    option_count: int
    stimulus_count: int
    unit_count: int

    def setup(self) -> None:
        self.cell = nn.GRUCell(self.unit_count)
        self.readout = nn.Dense(self.unit_count, kernel_init=nn.initializers.normal(0.1))
        bias_shape = self.stimulus_count, self.option_count
        self.biases = nn.DenseGeneral(bias_shape, kernel_init=nn.initializers.zeros)

    def compute_logits(
        self, state: _NetworkState, stimulus: Int[ArrayLike, ""], embedding: Float[Array, " size"]
    ) -> Float[Array, " options"]:
        """Returns each option's logit, under a readout and biases that depend on `embedding`."""
        logits = state.hidden @ self.readout(embedding) + self.biases(embedding)
        return jax.nn.one_hot(stimulus, self.stimulus_count) @ logits

    def update_state(
        self,
        state: _NetworkState,
        stimulus: Int[ArrayLike, ""],
        action: Int[ArrayLike, ""],
        outcomes: Float[Array, " outcomes"],
        embedding: Float[Array, " size"],
    ) -> _NetworkState:
        """Returns the state after `action` for `stimulus` has led to `outcomes`."""
        choice = jax.nn.one_hot(action, self.option_count)
        is_switch = state.previous_choice @ (1 - choice)
        events = jnp.outer(jnp.append(jnp.arcsinh(outcomes), 1), jnp.append(is_switch, 1)).ravel()
        # Each cell sees the trial's events, and whether they concern its option and its stimulus.
        roles = [jnp.ones(()), choice]
        if self.stimulus_count > 1:
            is_shown = jax.nn.one_hot(stimulus, self.stimulus_count)[:, None]
            roles += [is_shown, is_shown * choice]
        inputs = [role[..., None] * events for role in roles] + [embedding]
        cell_shape = state.hidden.shape[:2]
        inputs = [jnp.broadcast_to(part, (*cell_shape, part.shape[-1])) for part in inputs]
        hidden, _ = self.cell(state.hidden, jnp.concatenate(inputs, axis=-1))
        return _NetworkState(hidden, choice)

    def __call__(self, state: _NetworkState, outcomes: Float[Array, " outcomes"]) -> Array:
        """Runs both methods once, so that `init` creates all weights."""
        embedding = jnp.zeros(_EMBEDDING_SIZE)
        return self.compute_logits(
            self.update_state(state, 0, 0, outcomes, embedding), 0, embedding
        )


def build_option_network(
    options: int = 2,
    states: int = 1,
    units: int = 24,
    *,
    outcomes: int = 1,
    participants: Trials | Iterable[Any] = (),
    recipe: Recipe = OPTION_RECIPE,
) -> Model:
    """Returns a recurrent network with one hidden vector for each stimulus and option.

    Args:
        options: The number of options to choose from.
        states: The number of distinct stimuli.
        units: The size of each hidden vector.
        outcomes: The number of values in an outcome: 1, or 2 for an `rl.Feedback`.
        participants: The labels of the participants who get an embedding, or trials that contain
            their choices. Any other participant gets the zero embedding.
        recipe: The training configuration, as for `recurrent`.

    Raises:
        InputError: If a size is out of range, or `recipe` has an unsupported setting.
    """
    check_recurrent_arguments(options, states, units, outcomes, recipe)
    return _build_model(options, states, units, outcomes, parse_participants(participants), recipe)


@functools.lru_cache(maxsize=64)  # Equal arguments share one Model, and so its compiled code.
def _build_model(
    options: int,
    states: int,
    units: int,
    outcomes: int,
    participant_labels: tuple[str, ...],
    recipe: Recipe,
) -> Model:
    layers = _OptionLayers(options, states, units)

    def init_state(params: PyTree) -> _NetworkState:
        return _NetworkState(jnp.zeros((states, options, units)), jnp.zeros(options))

    @jax.jit
    def init_params(key: PRNGKeyArray) -> PyTree:
        params = {"layers": layers.init(key, init_state(None), jnp.zeros(outcomes))["params"]}
        if participant_labels:
            params["people"] = jnp.zeros((len(participant_labels), _EMBEDDING_SIZE))
        return params

    def apply_method(name: str, params: PyTree, state: Any, cue: Cue | None, *inputs: Any) -> Any:
        embedding = _EMBEDDING_GAIN * get_embedding(params, cue, _EMBEDDING_SIZE)
        arguments = state, get_stimulus(cue), *inputs, embedding
        return layers.apply({"params": params["layers"]}, *arguments, method=name)

    def compute_log_probs(params: PyTree, cue: Cue | None, state: Any = None) -> Array:
        logits = apply_method("compute_logits", params, state or init_state(params), cue)
        return masked_log_softmax(logits, get_legal_options(options, cue))

    def update_state(
        params: PyTree, state: Any, cue: Cue | None, action: Array, outcome: Any
    ) -> Any:
        outcome_values = encode_outcome(outcome, outcomes)
        return apply_method("update_state", params, state, cue, action, outcome_values)

    def check_inputs(params: PyTree, cues: object) -> None:
        check_cues(cues, states, options)
        check_known_names(flatten_by_name(params), get_parameter_shapes(model))

    def prepare_trials(trials: Trials) -> Trials:
        if not isinstance(trials.observation, Cue):
            raise InputError("A network with participants needs trials that have an rl.Cue.")
        return assign_embedding_indices(participant_labels, trials)

    network_settings = {
        "network": "option_network",
        "options": options,
        "states": states,
        "units": units,
        "outcomes": outcomes,
        "participants": list(participant_labels),
    }
    choose_defaults = functools.partial(choose_dense_defaults, REFERENCE_SIZE)
    model = Model(
        init=init_params,
        log_probs=compute_log_probs,
        legal=functools.partial(get_legal_options, options),
        start=init_state,
        update=update_state,
        check=check_inputs,
        prepare=prepare_trials if participant_labels else None,
        training=build_training(recipe, choose_defaults, None, network_settings),
    )
    return model
