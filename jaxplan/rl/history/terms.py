"""Adding weighted features of the history to any model of a learning task."""

import functools
import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float

from jaxplan.core.combinators.terms import Term, check_terms
from jaxplan.core.components import ActionTable, Learning, Observation, Params, State
from jaxplan.core.errors import InputError, check_count
from jaxplan.core.model import Model, check_inputs, check_is_model, get_initial_state
from jaxplan.core.params import Param, check_param_values
from jaxplan.core.signals import compute_net_reward
from jaxplan.rl.history.factors import HistoryFactor
from jaxplan.rl.history.tracker import HistoryTracker, TrackerState


class _ExtendedState(NamedTuple):
    model_state: State
    history: TrackerState


def _make_weight_param(term: Term) -> Param:
    plausible = term.weight - 2 * term.scale, term.weight + 2 * term.scale
    return Param(term.weight, plausible=plausible, shared=not term.individual)


def add_terms(model: Model, terms: Mapping[str, Term], options: int = 2, states: int = 1) -> Model:
    """Returns `model` with weighted features of the history added to its log probabilities.

    The features learn only from trials that teach, and are reset at the start of each block.

    Args:
        model: A model of a learning task that has `log_probs` and a dict as its `spec`.
        terms: The terms by name, with factors from `rl.history`. Each adds a weight of that name.
        options: The number of options to choose from.
        states: The number of distinct stimuli, for memories that are `by_stimulus`.
    """
    check_is_model(model)
    check_count("options", options, minimum=2)
    check_count("states", states)
    if not (model.supports(ActionTable) and isinstance(model.spec, Mapping)):
        raise InputError("add_terms needs a model with `log_probs`, whose spec is a dict.")
    check_terms(terms, model.spec, HistoryFactor)
    if not terms:
        return model
    terms = dict(terms)
    factors: Any = {factor: None for term in terms.values() for factor in term.product.factors}
    tracker = HistoryTracker(factors)
    added_spec = {name: _make_weight_param(term) for name, term in terms.items()}
    learning = model.require(Learning) if model.supports(Learning) else None
    is_by_stimulus = any(memory.by_stimulus for memory in tracker.memories)

    def get_model_params(params: Params) -> Params:
        return {name: value for name, value in params.items() if name not in added_spec}

    def encode_stimulus(cue: Observation) -> Float[Array, "stimuli 1"]:
        stimulus = getattr(cue, "stimulus", 0) if states > 1 else 0
        return jax.nn.one_hot(stimulus, states)[:, None]

    def init_state(params: Params) -> _ExtendedState:
        model_state = get_initial_state(model, get_model_params(params))
        return _ExtendedState(model_state, tracker.init_state(jnp.zeros((states, options))))

    def compute_log_probs(params: Params, cue: Observation, state: State = None) -> Array:
        state = init_state(params) if state is None else state
        logits = model.require(ActionTable).log_probs(
            get_model_params(params), cue, state.model_state
        )
        if len(logits) != options:
            raise InputError(f"The model has {len(logits)} options, but options is {options}.")
        read_memory = functools.partial(tracker.read_memory, state.history, encode_stimulus(cue))
        values: Any = {
            factor: factor.compute(read_memory, jnp.arange(options)) for factor in factors
        }
        products = [math.prod(map(values.get, term.product.factors)) for term in terms.values()]
        weights = jnp.stack([params[name] for name in terms])
        logits += weights @ jnp.stack(products)
        return jax.nn.log_softmax(logits)

    def update_state(
        params: Params, state: _ExtendedState, cue: Observation, action: Array, outcome: Any
    ) -> _ExtendedState:
        model_state = state.model_state
        if learning:
            model_state = learning.update(
                get_model_params(params), model_state, cue, action, outcome
            )
        is_chosen = jax.nn.one_hot(action, options)
        history = tracker.update_state(
            state.history, encode_stimulus(cue), is_chosen, compute_net_reward(outcome)
        )
        return _ExtendedState(model_state, history)

    def record_choice(params: Params, state: _ExtendedState, *trial: Any) -> _ExtendedState:
        assert learning and learning.remember
        model_state = learning.remember(get_model_params(params), state.model_state, *trial)
        return state._replace(model_state=model_state)

    def check_extended_inputs(params: Params, cues: Any) -> None:
        check_inputs(model, get_model_params(params), cues)
        check_param_values(
            added_spec, {name: params[name] for name in added_spec if name in params}
        )
        max_stimulus = int(np.max(getattr(cues, "stimulus", 0)))
        if (is_by_stimulus or states > 1) and max_stimulus >= states:
            raise InputError(f"The stimuli go up to {max_stimulus}, but states is {states}.")

    return Model(
        spec={**model.spec, **added_spec},
        log_probs=compute_log_probs,
        legal=model.legal,
        start=init_state,
        update=update_state,
        remember=record_choice if learning and learning.remember else None,
        prepare=model.prepare,
        check=check_extended_inputs,
    )
