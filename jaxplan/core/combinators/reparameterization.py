"""The one function through which a combinator gives a model other parameters."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import jax.numpy as jnp
from jax import Array
from jaxtyping import Bool

from jaxplan.core.components import Learning, Observation, Params, Response, State
from jaxplan.core.model import InnerModel, Model, check_inputs, get_initial_state
from jaxplan.core.params import check_param_values, get_initial_values
from jaxplan.runtime.pytrees import PyTree, select_tree


class ParamMapping(Protocol):
    """A change of parameters between an outer model and the inner model that it wraps."""

    @property
    def uses_observation(self) -> bool:
        """Whether the result of `to_inner` depends on the observation."""

    def to_inner(self, params: Params, observation: Observation) -> Params:
        """Returns the inner parameters on a trial with this `observation`."""

    def to_inner_at_start(self, params: Params) -> Params:
        """Returns the inner parameters at the start of a block, before any observation."""

    def build_spec(self, inner_model: Model) -> PyTree:
        """Returns the outer model's `spec`."""

    def init_params(self, inner_model: Model, key: Array) -> Params:
        """Returns the outer model's initial parameters."""

    def check_inputs(self, inner_model: Model, params: Params, observations: Observation) -> None:
        """Raises `InputError` if the outer `params` or the `observations` are invalid."""


class _DeferredState(NamedTuple):
    """A learner's state, when its `start` needs parameters that depend on the first observation."""

    is_started: Bool[Array, ""]
    inner_state: State


class _InnerInputs(NamedTuple):
    params: Params
    state: State


def _wrap_functions(model: Model, mapping: ParamMapping) -> dict[str, Callable[..., Any]]:
    """Returns, by field name, each function of `model` that takes parameters, with them mapped."""
    is_deferred = mapping.uses_observation and model.supports(Learning)
    inner: Any = model  # A wrapper is used only if the function that it calls is not None.

    def map_inputs(params: Params, observation: Observation, state: State) -> _InnerInputs:
        params = mapping.to_inner(params, observation)
        if is_deferred:
            # `start` sees no observation, so it is repeated on the first trial of a block.
            initial_state = get_initial_state(model, params)
            state = select_tree(state.is_started, state.inner_state, initial_state)
        return _InnerInputs(params, state)

    def wrap_state(state: State, is_started: bool) -> State:
        return _DeferredState(jnp.array(is_started), state) if is_deferred else state

    def sample(params: Params, key: Array, observation: Observation, state: State = None) -> Any:
        params, state = map_inputs(params, observation, state)
        return inner.sample(params, key, observation, state)

    def log_probs(params: Params, observation: Observation, state: State = None) -> Array:
        params, state = map_inputs(params, observation, state)
        return inner.log_probs(params, observation, state)

    def log_prob(
        params: Params, observation: Observation, response: Response, state: State = None
    ) -> Array:
        params, state = map_inputs(params, observation, state)
        return inner.log_prob(params, observation, response, state)

    def probe(
        params: Params,
        key: Array,
        observation: Observation,
        target_mask: Array,
        state: State = None,
    ) -> Array:
        params, state = map_inputs(params, observation, state)
        return inner.probe(params, key, observation, target_mask, state)

    def screen(
        params: Params, key: Array, observation: Observation, mask: Array, state: State = None
    ) -> Any:
        params, state = map_inputs(params, observation, state)
        return inner.screen(params, key, observation, mask, state)

    def start(params: Params) -> State:
        return wrap_state(inner.start(mapping.to_inner_at_start(params)), is_started=False)

    def update(params: Params, state: State, observation: Observation, *result: PyTree) -> State:
        params, state = map_inputs(params, observation, state)
        return wrap_state(inner.update(params, state, observation, *result), is_started=True)

    def remember(params: Params, state: State, observation: Observation, response: Response) -> Any:
        params, state = map_inputs(params, observation, state)
        return wrap_state(inner.remember(params, state, observation, response), is_started=True)

    def latents(params: Params, state: State, observation: Observation, *result: PyTree) -> Any:
        params, state = map_inputs(params, observation, state)
        return inner.latents(params, state, observation, *result)

    wrappers: list[Any] = [sample, log_probs, log_prob, probe, screen]
    wrappers += [start, update, remember, latents]
    return {wrapper.__name__: wrapper for wrapper in wrappers if getattr(model, wrapper.__name__)}


def reparameterize(model: Model, mapping: ParamMapping) -> Model:
    """Returns `model` with the outer parameters of `mapping`, and its surrogate likewise.

    Every field that does not depend on the parameters is copied, so a new field of `Model` is kept
    by every combinator. Only `training` is removed, since its optimizer and its checkpoints are
    defined for the original parameters.
    """
    fields = {
        field.name: getattr(model, field.name)
        for field in dataclasses.fields(Model)
        if not field.name.startswith("_")
    }
    fields |= _wrap_functions(model, mapping)
    fields |= {
        "spec": mapping.build_spec(model),
        "init": lambda key: mapping.init_params(model, key),
        "check": lambda params, observations: mapping.check_inputs(model, params, observations),
        "surrogate": model.surrogate and reparameterize(model.surrogate, mapping),
        "inner_models": (InnerModel(model, mapping.to_inner),),
        "training": None,
    }
    return Model(**fields)


@dataclasses.dataclass(frozen=True, eq=False)
class _Substitution:
    """The `ParamMapping` from the parameters in `spec` to those of the inner model."""

    spec: PyTree
    compute_inner_params: Callable[[Params], Params]
    uses_observation = False

    def to_inner(self, params: Params, observation: Observation) -> Params:
        return self.compute_inner_params(params)

    def to_inner_at_start(self, params: Params) -> Params:
        return self.compute_inner_params(params)

    def build_spec(self, inner_model: Model) -> PyTree:
        return self.spec

    def init_params(self, inner_model: Model, key: Array) -> Params:
        return get_initial_values(self.spec)

    def check_inputs(self, inner_model: Model, params: Params, observations: Observation) -> None:
        check_param_values(self.spec, params)
        check_inputs(inner_model, self.compute_inner_params(params), observations)


def substitute_params(
    model: Model, spec: PyTree, compute_inner_params: Callable[[Params], Params]
) -> Model:
    """Returns a model with the parameters in `spec`, from which those of `model` are computed.

    `compute_inner_params` must be elementwise, since it also receives values with batch axes.
    """
    return reparameterize(model, _Substitution(spec, compute_inner_params))
