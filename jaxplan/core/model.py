"""The one type that planners, networks and learners share."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike
from jaxtyping import Bool, Float, Int, Key, Shaped
lazy import chex

from jaxplan.core.components import (
    ActionMask,
    ActionTable,
    CheckFunction,
    ExactLikelihood,
    LatentsFunction,
    Learning,
    LegalFunction,
    LogProbFunction,
    LogProbsFunction,
    Observation,
    Params,
    ProbeFunction,
    Probing,
    RememberFunction,
    SampleFunction,
    ScreenFunction,
    Screening,
    StartFunction,
    State,
    StdInflation,
    StructuredResponses,
    Training,
    UpdateFunction,
)
from jaxplan.core.errors import InputError
from jaxplan.core.params import check_known_names, check_param_values, get_initial_values
from jaxplan.core.trials import Trials
from jaxplan.runtime.pytrees import PyTree, flatten_by_name

# The log probability of an illegal action. Its exponential is exactly 0 and, unlike -inf, it gives
# no NaN gradients.
ILLEGAL_LOG_PROB = -1e9

# What `sample` returns where compiled code cannot raise an error.
NO_ACTION = -1

_MAX_UNROLLED_ACTIONS = 4


@dataclasses.dataclass(frozen=True)
class Surrogate:
    """The capability to be fitted through a differentiable approximation, which is `model`."""

    model: Model


class InnerModel(NamedTuple):
    """A model from which a combinator has built another model.

    Attributes:
        model: The inner model.
        map_params: A function `(params, observation)` from the outer model's parameters to those
            of `model` on one trial.
    """

    model: Model
    map_params: Callable[[Params, Observation], Params]


class _SamplerFields(NamedTuple):
    """A model's `sample`, and the fields that are valid only for that function."""

    sample: SampleFunction
    probe: ProbeFunction | None
    screen: ScreenFunction | None
    surrogate: Model | None


def _raise_not_derived(*_: Any) -> Any:
    """Marks `init` or `sample` as a field that `Model.__post_init__` must derive."""
    raise NotImplementedError


@dataclasses.dataclass(frozen=True)
class _TableSampler:
    """The `sample` that is derived from `log_probs`."""

    log_probs: LogProbsFunction

    def __call__(
        self, params: Params, key: Key[Array, ""], observation: Observation, state: State = None
    ) -> Int[Array, ""]:
        return jax.random.categorical(key, self.log_probs(params, observation, state))


@dataclasses.dataclass(frozen=True)
class _TableScorer:
    """The `ExactLikelihood.log_prob` that is derived from `log_probs`."""

    log_probs: LogProbsFunction

    def __call__(
        self, params: Params, observation: Observation, action: Array, state: State = None
    ) -> Float[Array, ""]:
        log_probs = self.log_probs(params, observation, state)
        chex.assert_rank(log_probs, 1)
        if len(log_probs) <= _MAX_UNROLLED_ACTIONS:
            # XLA cancels these slices against a model's `stack`. A reduction over so short an axis
            # would keep it from using SIMD instructions for the whole trial.
            terms = [jnp.where(action == index, term, 0) for index, term in enumerate(log_probs)]
            return sum(terms[1:], start=terms[0])
        # A mask is several times faster than an index here, because XLA can vectorize it.
        return jnp.where(jnp.arange(len(log_probs)) == action, log_probs, 0).sum()


@dataclasses.dataclass(frozen=True)
class _SpecInitializer:
    """The `init` that is derived from `spec`."""

    spec: PyTree

    def __call__(self, key: Array) -> Params:
        return get_initial_values(self.spec)


# The constructor arguments that provide each component, for error messages.
_REQUIRED_ARGUMENTS: dict[type, str] = {
    ActionMask: "`legal`",
    ActionTable: "`log_probs`",
    ExactLikelihood: "`log_probs` or `log_prob`",
    Learning: "`start` and `update`",
    Probing: "`probe`",
    Screening: "`screen` and `probe`",
    StructuredResponses: "`log_prob`",
    Surrogate: "`surrogate`",
    Training: "`training`",
}


@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class Model:
    """A model of choices, as pure functions of one trial. Callers apply `vmap` to them.

    A model needs `spec` or `init`. It also needs `log_probs`, or `sample`, or both `sample` and
    `log_prob`. A learner has `start` and `update` as well.

    `probe`, `screen`, `surrogate` and `inner_models` describe `sample`, so replacing `sample` with
    `dataclasses.replace` removes them.

    Attributes:
        spec: A tree of `Param` with the structure of the parameters. Networks have none.
        init: A function from a key to initial parameters. The default returns the values in `spec`.
        sample: A function `(params, key, observation, state)` that returns one random response.
            The default draws an action from `log_probs`.
        log_probs: A function `(params, observation, state)` that returns the log probability of
            each action.
        log_prob: A function `(params, observation, response, state)` that returns the log
            probability or density of one response. It replaces `log_probs` where a response is more
            than an action: a dict or named tuple with the field `action` and any others.
        legal: A function from an observation to the boolean mask of legal actions. If a model with
            `log_probs` omits it, every action is legal.
        start: A function from the parameters to a learner's state at the start of a block.
        update: A function `(params, state, observation, response, outcome)` that returns the state
            after a trial.
        remember: An optional function `(params, state, observation, response)` that returns the
            state after a trial that does not teach, such as one without feedback.
        latents: An optional function with the arguments of `update`, which returns two dicts for
            `regressors`. The first holds a value for each action from before the choice, and the
            second holds scalars from after the outcome.
        probe: An optional faster sampler `(params, key, observation, target_mask, state)`. It
            returns the action of `sample` if that is in `target_mask`, and otherwise any action
            outside the mask, so it may stop as soon as no target can be drawn.
        screen: An optional function with the arguments of `probe`, for a simulator whose cheap
            first stage often decides a draw. It returns the action of `probe`, or -1 if the first
            stage does not decide it, and the relative cost of the rest. A likelihood then needs
            fewer complete draws. It is used only together with `probe`.
        check: A function `(params, observations)` that raises `InputError` for invalid values,
            including unknown parameter names. It runs on the host, on values with any batch axes.
            The default checks `params` against `spec`.
        prepare: An optional function from `Trials` to `Trials`, for a model that depends on their
            labels. It may reject them or fill in their observations, and must be idempotent.
        starts: The default number of starting points in `fit`, for a model that needs few.
        training: How a network is trained.
        surrogate: An optional `Model` with `log_probs` and the same parameters, which `fit`
            optimizes in place of this one. Its `check` rejects the values that it does not cover.
        std_inflation: The factors by which posterior standard deviations are widened when this
            model serves as a surrogate, to allow for its approximation error.
        inner_models: The models from which a combinator built this one.
    """

    spec: PyTree = None
    init: Callable[[Array], Params] = _raise_not_derived
    sample: SampleFunction = _raise_not_derived
    log_probs: LogProbsFunction | None = None
    log_prob: LogProbFunction | None = None
    legal: LegalFunction | None = None
    start: StartFunction | None = None
    update: UpdateFunction | None = None
    remember: RememberFunction | None = None
    latents: LatentsFunction | None = None
    probe: ProbeFunction | None = None
    screen: ScreenFunction | None = None
    check: CheckFunction | None = None
    prepare: Callable[[Trials], Trials] | None = None
    starts: int | None = None
    training: Training | None = None
    surrogate: Model | None = None
    std_inflation: StdInflation = dataclasses.field(default_factory=StdInflation)
    inner_models: tuple[InnerModel, ...] = dataclasses.field(default=(), repr=False)
    _sampler_fields: _SamplerFields | None = dataclasses.field(default=None, repr=False)

    def __post_init__(self) -> None:
        self._derive_default_functions()
        self._remove_stale_fields()
        self._check_fields()

    def _derive_default_functions(self) -> None:
        """Sets `init` and `sample`, which also keeps them current after `dataclasses.replace`."""
        is_init_derived = self.init is _raise_not_derived or isinstance(self.init, _SpecInitializer)
        if self.spec is not None and is_init_derived:
            object.__setattr__(self, "init", _SpecInitializer(self.spec))
        is_derived = self.sample is _raise_not_derived or isinstance(self.sample, _TableSampler)
        if self.log_probs and is_derived:
            object.__setattr__(self, "sample", _TableSampler(self.log_probs))

    def _remove_stale_fields(self) -> None:
        """Removes the fields that `dataclasses.replace` has copied from a different `sample`."""
        previous = self._sampler_fields
        if previous and previous.sample != self.sample:
            for name in ("probe", "screen", "surrogate"):
                if getattr(self, name) is getattr(previous, name):
                    object.__setattr__(self, name, None)
            object.__setattr__(self, "inner_models", ())
        current = _SamplerFields(self.sample, self.probe, self.screen, self.surrogate)
        object.__setattr__(self, "_sampler_fields", current)

    def _check_fields(self) -> None:
        if self.init is _raise_not_derived:
            raise InputError("A Model needs `spec` or `init`.")
        if self.log_prob and (self.log_probs or self.probe or self.surrogate):
            raise InputError(
                "A Model with `log_prob` cannot have `log_probs`, `probe` or `surrogate`, which "
                "are for responses that are a single action."
            )
        if self.sample is _raise_not_derived and self.log_prob:
            raise InputError("A Model with `log_prob` needs `sample`.")
        if self.sample is _raise_not_derived:
            raise InputError("A Model needs `log_probs` or `sample`.")
        if (self.start is None) != (self.update is None):
            raise InputError("A learner needs both `start` and `update`.")
        if self.probe and not self.legal:
            raise InputError("A Model with `probe` needs `legal`, which sizes its `target_mask`.")
        if self.surrogate and not getattr(self.surrogate, "log_probs", None):
            raise InputError("A surrogate must be a Model with `log_probs`.")

    @functools.cached_property
    def _components(self) -> dict[type, Any]:
        """The model's components by type. Only this property tests fields for `None`."""
        components: list[Any] = []
        if self.log_probs:
            components += [
                ActionTable(self.log_probs),
                ExactLikelihood(_TableScorer(self.log_probs)),
            ]
        if self.log_prob:
            components += [StructuredResponses(self.log_prob), ExactLikelihood(self.log_prob)]
        if self.legal:
            components.append(ActionMask(self.legal))
        if self.probe and self.legal:
            components.append(Probing(self.probe, self.legal))
            if self.screen:
                components.append(Screening(self.screen, self.legal))
        if self.start and self.update:
            components.append(Learning(self.start, self.update, self.remember, self.latents))
        if self.training:
            components.append(self.training)
        if self.surrogate:
            components.append(Surrogate(self.surrogate))
        return {type(component): component for component in components}

    def get_identity(self) -> dict[str, str]:
        """Returns the labels that distinguish this model from others with the same parameters.

        A saved fit records them. A planner has its `algorithm`, and other built-in models none.
        """
        labels: dict[str, list[str]] = {}
        for inner in self.inner_models:
            for name, value in inner.model.get_identity().items():
                labels.setdefault(name, []).append(value)
        return {name: ", ".join(values) for name, values in labels.items()}

    def supports(self, component_type: type) -> bool:
        """Returns whether the model has a capability.

        Args:
            component_type: A component's class, such as `Learning` or `ExactLikelihood`.
        """
        return component_type in self._components

    def require[Component](self, component_type: type[Component]) -> Component:
        """Returns the component that gives the model a capability.

        Args:
            component_type: A component's class, such as `Learning` or `ExactLikelihood`.

        Raises:
            InputError: If the model does not have that capability.
        """
        if not self.supports(component_type):
            arguments = _REQUIRED_ARGUMENTS[component_type]
            raise InputError(f"This needs a model with {arguments}, which this one does not have.")
        return self._components[component_type]


def masked_log_softmax(
    logits: Shaped[ArrayLike, "*#batch #actions"], legal: Shaped[ArrayLike, "*#batch #actions"]
) -> Float[Array, "*batch actions"]:
    """Returns log probabilities that give illegal actions zero probability and zero gradient.

    Args:
        logits: The unnormalized log probability of each action, along the last axis.
        legal: The boolean mask of the legal actions.
    """
    log_probs = jax.nn.log_softmax(jnp.where(legal, logits, ILLEGAL_LOG_PROB))
    return jnp.where(legal, log_probs, ILLEGAL_LOG_PROB)


def get_legal_action_mask(
    model: Model, params: Params, observation: Observation, state: State
) -> Bool[Array, " actions"]:
    """Returns the mask of the actions that `model` may take on one trial."""
    if model.supports(ActionMask):
        return model.require(ActionMask).legal(observation)
    if model.supports(ActionTable):
        log_probs = model.require(ActionTable).log_probs(params, observation, state)
        return jnp.ones(log_probs.shape, bool)
    raise InputError("This needs the model's `legal` or its `log_probs`, and it has neither.")


def get_initial_state(model: Model, params: Params) -> State:
    """Returns the state at the start of a block, which is `None` unless `model` learns."""
    return model.require(Learning).start(params) if model.supports(Learning) else None


def get_differentiable_model(model: Model) -> Model:
    """Returns `model` if it has an exact likelihood, and otherwise its surrogate."""
    return model if model.supports(ExactLikelihood) else model.require(Surrogate).model


def check_is_model(model: object) -> None:
    """Raises `InputError` unless `model` is a `Model`."""
    if not isinstance(model, Model):
        raise InputError(f"Expected a Model, not {type(model).__name__}.")


def get_parameter_shapes(model: Model) -> dict[str, tuple[int, ...]]:
    """Returns the shape of each parameter by its dotted name, without allocating any."""
    check_is_model(model)
    return _compute_parameter_shapes(model)


@functools.lru_cache(maxsize=512)
def _compute_parameter_shapes(model: Model) -> dict[str, tuple[int, ...]]:
    shapes = jax.eval_shape(lambda: model.init(jax.random.key(0)))
    return {name: leaf.shape for name, leaf in flatten_by_name(shapes).items()}


def check_inputs(model: Model, params: Params, observations: Observation = None) -> None:
    """Raises `InputError` if `model` rejects these values, which may have batch axes."""
    if model.check:
        model.check(params, observations)
    elif model.spec is not None:
        check_param_values(model.spec, params)
    else:
        check_known_names(flatten_by_name(params), get_parameter_shapes(model))
