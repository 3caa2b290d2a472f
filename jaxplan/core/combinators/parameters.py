"""Combinators that change a model's parameters: `fix`, `tie`, `vary`, and their priors and bounds.

Parameters have dotted names, so those of a mixture's component look like `planner.center`.
"""

import dataclasses
from collections.abc import Callable, Collection, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxplan.core.combinators.reparameterization import reparameterize
from jaxplan.core.components import Observation, Params
from jaxplan.core.errors import InputError, check_count
from jaxplan.core.model import Model, check_inputs, get_parameter_shapes
from jaxplan.core.params import Param, as_arrays, as_interval, check_known_names
from jaxplan.runtime.pytrees import PyTree, flatten_by_name


def _set_leaves(tree: PyTree, values: Mapping[str, Any]) -> PyTree:
    """Returns a copy of the nested dicts `tree`, with `values` set by dotted name."""
    tree = dict(tree)
    for name, value in values.items():
        head, _, tail = name.partition(".")
        tree[head] = _set_leaves(tree.get(head, {}), {tail: value}) if tail else value
    return tree


def _remove_leaves(tree: PyTree, names: Collection[str], prefix: str = "") -> PyTree:
    """Returns a copy of the nested dicts `tree` without the named leaves or any empty dict."""
    if not isinstance(tree, Mapping):
        return tree
    result = {}
    for key, subtree in tree.items():
        subtree = _remove_leaves(subtree, names, f"{prefix}{key}.")
        is_empty = isinstance(subtree, Mapping) and not subtree
        if prefix + key not in names and not is_empty:
            result[key] = subtree
    return result


def _get_named_spec(model: Model, required_names: Collection[str]) -> dict[str, Param]:
    """Returns each `Param` by dotted name, after checking that `required_names` are among them."""
    check_known_names(required_names, get_parameter_shapes(model))
    named_spec = flatten_by_name(model.spec)
    check_known_names(required_names, named_spec)
    return named_spec


@dataclasses.dataclass(frozen=True)
class _Removal:
    """The `ParamMapping` of a model whose parameters `names` are computed from the others.

    Attributes:
        names: The dotted names of the parameters that the outer model does not have.
        compute_values: A function from the outer parameters to the values of `names`.
        reason: Why they are absent, for error messages.
    """

    names: frozenset[str]
    compute_values: Callable[[Params], Mapping[str, Any]]
    reason: str
    uses_observation = False

    def to_inner(self, params: Params, observation: Observation) -> Params:
        return self.to_inner_at_start(params)

    def to_inner_at_start(self, params: Params) -> Params:
        return _set_leaves(params, self.compute_values(params))

    def build_spec(self, inner_model: Model) -> PyTree:
        has_free_params = bool(get_parameter_shapes(inner_model).keys() - self.names)
        return _remove_leaves(inner_model.spec, self.names) if has_free_params else {}

    def init_params(self, inner_model: Model, key: Array) -> Params:
        return _remove_leaves(inner_model.init(key), self.names)

    def check_inputs(self, inner_model: Model, params: Params, observations: Observation) -> None:
        if extra_names := sorted(self.names & flatten_by_name(params).keys()):
            raise InputError(f"'{extra_names[0]}' is {self.reason} in this model, so leave it out.")
        check_inputs(inner_model, self.to_inner_at_start(params), observations)


@dataclasses.dataclass(frozen=True)
class _ConditionLookup:
    """The `ParamMapping` of a model with a value of each of `names` for each condition."""

    names: tuple[str, ...]
    condition_count: int
    field_name: str
    uses_observation = True

    def _get_condition(self, observation: Observation) -> Any:
        if isinstance(observation, Mapping):
            condition = observation.get(self.field_name)
        else:
            condition = getattr(observation, self.field_name, None)
        if condition is None:
            raise InputError(
                f"The observations have no '{self.field_name}'. See Trials.with_condition."
            )
        return condition

    def to_inner(self, params: Params, observation: Observation) -> Params:
        return self._select_condition(params, self._get_condition(observation))

    def to_inner_at_start(self, params: Params) -> Params:
        return self._select_condition(params, 0)

    def _select_condition(self, params: Params, condition: Any) -> Params:
        values = flatten_by_name(params)
        # An index that is out of range gives NaN instead of another condition's value.
        selected = {
            name: jnp.asarray(values[name]).at[condition].get(mode="fill") for name in self.names
        }
        return _set_leaves(params, selected)

    def build_spec(self, inner_model: Model) -> PyTree:
        named_spec = _get_named_spec(inner_model, self.names)
        varied = {}
        for name in self.names:
            init: Any = (named_spec[name].init,) * self.condition_count
            varied[name] = dataclasses.replace(
                named_spec[name], init=init, varies_by=self.field_name
            )
        return _set_leaves(inner_model.spec, varied)

    def init_params(self, inner_model: Model, key: Array) -> Params:
        params = inner_model.init(key)
        values = flatten_by_name(params)
        repeated = {name: jnp.full(self.condition_count, values[name]) for name in self.names}
        return _set_leaves(params, repeated)

    def check_inputs(self, inner_model: Model, params: Params, observations: Observation) -> None:
        if observations is not None:
            conditions = np.asarray(self._get_condition(observations))
            is_integer = conditions.dtype.kind in "iu"
            if not is_integer or conditions.min() < 0 or conditions.max() >= self.condition_count:
                raise InputError(
                    f"'{self.field_name}' must be an integer from 0 to {self.condition_count - 1}."
                )
        # The inner model treats the axis of conditions as a batch axis.
        check_inputs(inner_model, params, observations)


def fix(model: Model, values: PyTree = None, /, **named: Any) -> Model:
    """Returns a model in which some parameters are constants.

    `fix(network, weights)` turns a trained network into a model without parameters, for `mix`.

    Args:
        model: Any model whose parameters are dicts.
        values: The constant values, as a dict that is nested or has dotted names.
        **named: Further constant values, by name.
    """
    constants = flatten_by_name(as_arrays(values)) | flatten_by_name(as_arrays(named))
    shapes = get_parameter_shapes(model)
    for name, value in constants.items():
        shape = shapes.get(name, ())
        if value.shape != shape or np.isnan(value).any():
            raise InputError(f"'{name}' must be a number or numbers of shape {shape}.")
    check_inputs(model, _set_leaves(model.init(jax.random.key(0)), constants))
    return reparameterize(model, _Removal(frozenset(constants), lambda params: constants, "fixed"))


def tie(model: Model, leader: str, *followers: str) -> Model:
    """Returns a model in which several parameters have one value.

    Args:
        model: Any model whose parameters are dicts.
        leader: The name of the parameter that remains, with its bounds and prior.
        *followers: The names of the parameters that are set equal to `leader`.
    """
    shapes = get_parameter_shapes(model)
    check_known_names([leader, *followers], shapes)
    is_one_shape = all(shapes[name] == shapes[leader] for name in followers)
    if not followers or leader in followers or not is_one_shape:
        raise InputError("tie needs two or more different parameters of one shape.")

    def copy_leader(params: Params) -> Mapping[str, Any]:
        return dict.fromkeys(followers, flatten_by_name(params)[leader])

    return reparameterize(model, _Removal(frozenset(followers), copy_leader, f"tied to '{leader}'"))


def vary(model: Model, *names: str, conditions: int, by: str = "condition") -> Model:
    """Returns a model in which some scalar parameters have a value for each condition.

    A learner starts each block with the parameters of the condition of its first trial.

    Args:
        model: Any model with a `spec`.
        *names: The names of the parameters that vary. Each gets the shape `(conditions,)`.
        conditions: The number of conditions.
        by: The field of the observation that holds the condition's index. `Trials.with_condition`
            fills the field `condition` from a column.
    """
    check_count("conditions", conditions)
    named_spec = _get_named_spec(model, names)
    if not names or any(np.ndim(named_spec[name].init) for name in names):
        raise InputError("vary needs the names of one or more scalar parameters.")
    return reparameterize(model, _ConditionLookup(names, conditions, by))


def with_prior(model: Model, priors: Mapping[str, Any] | None = None, /, **named: Any) -> Model:
    """Returns a model with other priors for some parameters.

    Args:
        model: Any model with a `spec`.
        priors: By dotted name, a function from a value to its log density, such as a `Normal`.
        **named: Further priors, by name.
    """
    priors = flatten_by_name(priors) | named
    named_spec = _get_named_spec(model, priors)
    changed = {
        name: dataclasses.replace(named_spec[name], prior=prior) for name, prior in priors.items()
    }
    return dataclasses.replace(model, spec=_set_leaves(model.spec, changed))


def with_bounds(model: Model, bounds: Mapping[str, Any] | None = None, /, **named: Any) -> Model:
    """Returns a model in which some parameters are fitted within other bounds.

    Args:
        model: Any model with a `spec`.
        bounds: By dotted name, the limits `(low, high)`, which must be within the domain.
        **named: Further limits, by name.
    """
    bounds = {**(bounds or {}), **named}
    named_spec = _get_named_spec(model, bounds)
    changed = {name: _replace_bounds(name, named_spec[name], bounds[name]) for name in bounds}
    return dataclasses.replace(model, spec=_set_leaves(model.spec, changed))


def _replace_bounds(name: str, param: Param, bounds: Any) -> Param:
    """Returns `param` with new `bounds`, into which its plausible range and `init` are clipped."""
    low, high = as_interval(f"The bounds of '{name}'", bounds)
    if low == high:
        raise InputError(
            f"The bounds of '{name}' are both {low:g}, which leaves no range to fit. "
            f"To hold it at that value, use fix(model, {{'{name}': {low:g}}})."
        )
    if low < param.domain[0] or high > param.domain[1]:
        raise InputError(
            f"The bounds of '{name}' must be within its domain {param.domain}, not {(low, high)}."
        )
    plausible = tuple(np.clip(np.array(param.plausible), low, high).tolist())
    if plausible[0] == plausible[1]:
        plausible = (low, high)
    init = np.clip(param.init, *plausible).tolist()
    return dataclasses.replace(
        param, init=init, bounds=(low, high), plausible=plausible, per_outcome=False
    )
