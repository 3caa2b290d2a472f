"""Models that follow one of several models on each trial: `mix` and `lapse`."""

import dataclasses
import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Bool, Float

from jaxplan.core.binding import prepare_trials
from jaxplan.core.components import (
    ActionMask,
    ActionTable,
    ExactLikelihood,
    Latents,
    Learning,
    LegalFunction,
    Observation,
    Params,
    Probing,
    Response,
    State,
    StdInflation,
    StructuredResponses,
)
from jaxplan.core.errors import InputError
from jaxplan.core.model import (
    ILLEGAL_LOG_PROB,
    InnerModel,
    Model,
    Surrogate,
    check_inputs,
    get_differentiable_model,
    get_initial_state,
    get_legal_action_mask,
    get_parameter_shapes,
    masked_log_softmax,
)
from jaxplan.core.params import Param, check_known_names, check_param_values, get_initial_values
from jaxplan.core.trials import Trials
from jaxplan.runtime.pytrees import PyTree
from jaxplan.runtime.tracing import skip_when_traced

_UNIT_INTERVAL = (0.0, 1.0)
# A model of weight 0 may exceed the others by any margin. Its exponential must stay finite.
_MAX_LOG_RATIO = 60


class _SplitParams(NamedTuple):
    """The parameters of each model of a mixture, and the probability of following each."""

    params: list[Params]
    weights: Float[Array, " models"]


def _mix_log_probs(
    log_probs: Float[Array, "models actions"], weights: Float[Array, " models"]
) -> Float[Array, " actions"]:
    """Returns `log(weights @ exp(log_probs))`, with a finite gradient where a weight is 0."""
    weights = weights[:, None]
    offset = lax.stop_gradient(jnp.where(weights > 0, log_probs, ILLEGAL_LOG_PROB).max(axis=0))
    ratios = jnp.exp(jnp.minimum(log_probs - offset, _MAX_LOG_RATIO))
    return offset + jnp.log((weights * ratios).sum(axis=0))


def _check_same_action_count(tables: Sequence[Array]) -> None:
    if len({table.shape for table in tables}) > 1:
        raise InputError("The models of a mixture must have the same number of actions.")


def _merge_legal(models: Sequence[Model]) -> LegalFunction | None:
    """Returns a `legal` that allows what any of `models` does, or `None` if none defines one."""
    masked_models = [model for model in models if model.supports(ActionMask)]
    functions = list(dict.fromkeys(model.require(ActionMask).legal for model in masked_models))
    if len(functions) < 2:
        return next(iter(functions), None)

    def compute_union(observation: Observation) -> Bool[Array, " actions"]:
        masks = [function(observation) for function in functions]
        _check_same_action_count(masks)
        return jnp.stack(masks).any(axis=0)

    return compute_union


@skip_when_traced
def _check_prepared_alike(models: Sequence[Model], trials: Trials) -> None:
    """Raises `InputError` if a model's `prepare` would undo that of a later model."""
    for model in models:
        prepared = prepare_trials(model, trials)
        if prepared is not trials and prepared.fingerprint() != trials.fingerprint():
            raise InputError("Networks that are mixed must have the same list of participants.")


@dataclasses.dataclass(frozen=True, eq=False)
class _Mixture:
    """The functions of a mixture. Each public method has the name of the `Model` field it fills.

    Attributes:
        models: The models that are mixed.
        latent_prefixes: For each model, the prefix of the names of its latent variables.
        split_params: A function that divides the mixture's parameters among the models.
    """

    models: Sequence[Model]
    latent_prefixes: Sequence[str]
    split_params: Callable[[Params], _SplitParams]

    def _iterate_models(self, params: Params, state: State) -> Iterator[tuple[Any, Params, State]]:
        """Returns each model along with its parameters and its state."""
        states = [None] * len(self.models) if state is None else state
        return zip(self.models, self.split_params(params).params, states, strict=True)

    def log_probs(self, params: Params, observation: Observation, state: State = None) -> Array:
        tables = [
            model.log_probs(model_params, observation, model_state)
            for model, model_params, model_state in self._iterate_models(params, state)
        ]
        _check_same_action_count(tables)
        return _mix_log_probs(jnp.stack(tables), self.split_params(params).weights)

    def log_prob(
        self, params: Params, observation: Observation, response: Response, state: State = None
    ) -> Array:
        values = [
            model.log_prob(model_params, observation, response, model_state)
            for model, model_params, model_state in self._iterate_models(params, state)
        ]
        return _mix_log_probs(jnp.stack(values)[:, None], self.split_params(params).weights)[0]

    def probe(
        self,
        params: Params,
        key: Array,
        observation: Observation,
        target_mask: Any,
        state: State = None,
    ) -> Response:
        choice_key, key = jax.random.split(key)
        chosen = jax.random.categorical(choice_key, jnp.log(self.split_params(params).weights))
        responses = []
        inputs = self._iterate_models(params, state)
        for index, (model, model_params, model_state) in enumerate(inputs):
            if model.supports(Probing):
                # A model that is not followed gets no target, so it stops at once.
                mask = target_mask & (chosen == index)
                responses.append(model.probe(model_params, key, observation, mask, model_state))
            else:
                responses.append(model.sample(model_params, key, observation, model_state))
        return jax.tree.map(lambda *leaves: jnp.stack(leaves)[chosen], *responses)

    def sample(
        self, params: Params, key: Array, observation: Observation, state: State = None
    ) -> Response:
        legal = _merge_legal(self.models)
        all_actions = jnp.ones_like(legal(observation)) if legal else None
        return self.probe(params, key, observation, all_actions, state)

    def start(self, params: Params) -> State:
        model_params = self.split_params(params).params
        return tuple(
            get_initial_state(*pair) for pair in zip(self.models, model_params, strict=True)
        )

    def update(self, params: Params, state: State, *trial: PyTree) -> State:
        return tuple(
            model.update(model_params, model_state, *trial) if model.supports(Learning) else None
            for model, model_params, model_state in self._iterate_models(params, state)
        )

    def remember(self, params: Params, state: State, *trial: PyTree) -> State:
        return tuple(
            model.remember(model_params, model_state, *trial) if model.remember else model_state
            for model, model_params, model_state in self._iterate_models(params, state)
        )

    def latents(self, params: Params, state: State, *trial: PyTree) -> Latents:
        before_choice: dict[str, Array] = {}
        after_outcome: dict[str, Array] = {}
        inputs = zip(self.latent_prefixes, self._iterate_models(params, state), strict=True)
        for prefix, (model, model_params, model_state) in inputs:
            if model.latents:
                before, after = model.latents(model_params, model_state, *trial)
                before_choice |= {prefix + name: value for name, value in before.items()}
                after_outcome |= {prefix + name: value for name, value in after.items()}
        return before_choice, after_outcome

    def prepare(self, trials: Trials) -> Trials:
        for model in self.models:
            trials = prepare_trials(model, trials)
        _check_prepared_alike(self.models, trials)
        return trials

    def _select_params(self, index: int, params: Params, observation: Observation) -> Params:
        return self.split_params(params).params[index]

    def build_model(self, **fields: Any) -> Model:
        """Returns the mixture as a `Model`, with the `fields` that describe its parameters."""
        models = self.models
        is_structured = {model.supports(StructuredResponses) for model in models}
        if len(is_structured) > 1:
            raise InputError(
                "A model with `log_prob` can be mixed only with other models that have it, since "
                "the probability of an action and the density of a response are not comparable."
            )
        for name in ("log_prob", "probe", "start", "update", "remember", "latents", "prepare"):
            if any(getattr(model, name) for model in models):
                fields[name] = getattr(self, name)
        if all(model.supports(ActionTable) for model in models):
            fields |= {"log_probs": self.log_probs, "probe": None}
        else:
            fields["sample"] = self.sample
        inner_models = tuple(
            InnerModel(model, functools.partial(self._select_params, index))
            for index, model in enumerate(models)
        )
        std_inflation = StdInflation(
            separate=max(model.std_inflation.separate for model in models),
            hierarchical=max(model.std_inflation.hierarchical for model in models),
        )
        legal = _merge_legal(models)
        return Model(legal=legal, inner_models=inner_models, std_inflation=std_inflation, **fields)


def _mix_surrogates(models: Mapping[str, Model]) -> Model | None:
    """Returns the surrogate of `mix(models)`, or `None` if it needs none or cannot have one."""
    simulators = [model for model in models.values() if not model.supports(ExactLikelihood)]
    if not simulators or not all(model.supports(Surrogate) for model in simulators):
        return None
    return mix({name: get_differentiable_model(model) for name, model in models.items()})


def mix(components: Mapping[str, Model] | None = None, /, **named: Model) -> Model:
    """Returns a model that follows one of several models on each trial.

    Every learner among them learns from every trial. The parameters are nested by the models'
    names, beside `weights`. That dict has an entry for each model except the last: the probability
    of following it, given that no earlier one is followed. In `mix(planner=..., net=...)`,
    `weights.planner` is therefore the fraction of trials that follow the planner.

    Args:
        components: The models, by name.
        **named: Further models, by name.
    """
    models = {**(components or {}), **named}
    if len(models) < 2 or not all(isinstance(model, Model) for model in models.values()):
        raise InputError("mix needs two or more models by name, as in mix(first=..., second=...).")
    if any(name == "weights" or "." in name for name in models):
        raise InputError("A component's name cannot be 'weights' or have a dot.")
    weight_spec = {
        name: Param(1 / (len(models) - index), _UNIT_INTERVAL, scale="logit", domain=_UNIT_INTERVAL)
        for index, name in enumerate(list(models)[:-1])
    }

    def split_params(params: Params) -> _SplitParams:
        weights = []
        remainder = 1.0
        for name in weight_spec:  # The stick-breaking construction.
            weights.append(remainder * params["weights"][name])
            remainder = remainder * (1 - params["weights"][name])
        model_params = [params.get(name, {}) for name in models]
        return _SplitParams(model_params, jnp.stack([*weights, remainder]))

    def init_params(key: Array) -> Params:
        keys = dict(zip(models, jax.random.split(key, len(models)), strict=True))
        params = {name: model.init(keys[name]) for name, model in models.items()}
        return params | {"weights": get_initial_values(weight_spec)}

    def check_params(params: Params, observations: Observation) -> None:
        check_known_names(params, [*models, "weights"])
        check_param_values({"weights": weight_spec}, {"weights": params["weights"]})
        for name, model in models.items():
            check_inputs(model, params.get(name, {}), observations)

    mixture = _Mixture(list(models.values()), [f"{name}." for name in models], split_params)
    return mixture.build_model(
        spec={name: model.spec for name, model in models.items()} | {"weights": weight_spec},
        init=init_params,
        check=check_params,
        surrogate=_mix_surrogates(models),
    )


def lapse(model: Model, rate: Param | None = None) -> Model:
    """Returns a model that chooses uniformly among the legal actions on some trials.

    Args:
        model: Any model of single actions that has `legal` or `log_probs`.
        rate: The description of the new parameter `lapse_rate`, which is the probability of such a
            trial. By default it starts at 0.05 and lies between 0 and 1.
    """
    rate = rate or Param(0.05, _UNIT_INTERVAL, (0, 0.5), domain=_UNIT_INTERVAL)
    if not isinstance(rate, Param):
        raise InputError("rate must be a Param. For a constant rate, use fix(..., lapse_rate=0.1).")
    if "lapse_rate" in get_parameter_shapes(model):
        raise InputError("This model already has a lapse_rate.")
    if model.supports(StructuredResponses):
        raise InputError(
            "lapse needs a model of single actions, and this one has `log_prob`. "
            "Use mix with a model of the responses on lapse trials."
        )
    lapse_spec = {"lapse_rate": rate}

    def remove_lapse_rate(params: Params) -> Params:
        return {name: value for name, value in params.items() if name != "lapse_rate"}

    def compute_uniform_log_probs(
        params: Params, observation: Observation, state: State = None
    ) -> Float[Array, " actions"]:
        # The mask depends on the state only through the shape of `log_probs`, so any state serves.
        legal = get_legal_action_mask(model, params, observation, get_initial_state(model, params))
        return masked_log_softmax(jnp.zeros(legal.shape), legal)

    def split_params(params: Params) -> _SplitParams:
        weights = jnp.stack([1 - params["lapse_rate"], params["lapse_rate"]])
        return _SplitParams([remove_lapse_rate(params)] * 2, weights)

    def check_params(params: Params, observations: Observation) -> None:
        check_param_values(lapse_spec, {"lapse_rate": params["lapse_rate"]})
        check_inputs(model, remove_lapse_rate(params), observations)

    uniform_model = Model(spec={}, log_probs=compute_uniform_log_probs)
    return _Mixture([model, uniform_model], ["", ""], split_params).build_model(
        spec={**(model.spec or {}), **lapse_spec},
        init=lambda key: {**model.init(key), **get_initial_values(lapse_spec)},
        check=check_params,
        surrogate=model.surrogate and lapse(model.surrogate, rate),
    )
