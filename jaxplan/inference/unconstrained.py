"""A model whose only parameter is a vector in the unconstrained space."""

import dataclasses
import functools

from jax import Array

from jaxplan.core.combinators.reparameterization import reparameterize
from jaxplan.core.components import Observation, Params
from jaxplan.core.model import Model
from jaxplan.core.params import Param, check_param_values, get_initial_values
from jaxplan.core.transforms import BoundedTransform, UnconstrainedTransform, Vectors
from jaxplan.runtime.pytrees import PyTree


class _UnconstrainedModel(Model):
    """The type of the results of `get_unconstrained_model`."""


@dataclasses.dataclass(frozen=True)
class _UnconstrainedMapping:
    """The `ParamMapping` from the coordinates `x` of `transform` to a model's parameters."""

    transform: UnconstrainedTransform
    uses_observation = False

    def to_inner(self, params: Params, observation: Observation) -> Params:
        return self.to_inner_at_start(params)

    def to_inner_at_start(self, params: Params) -> Params:
        return self.transform.to_params(params["x"])

    def build_spec(self, inner_model: Model) -> PyTree:
        return {"x": Param((0.0,) * len(self.transform), plausible=(-2, 2))}

    def init_params(self, inner_model: Model, key: Array) -> Params:
        return get_initial_values(self.build_spec(inner_model))

    def check_inputs(self, inner_model: Model, params: Params, observations: Observation) -> None:
        # Any coordinates give values within the bounds, which a fit has already checked.
        check_param_values(self.build_spec(inner_model), params)


@functools.lru_cache(maxsize=16)
def get_unconstrained_transform(model: Model) -> UnconstrainedTransform:
    """Returns the unconstrained transform of the parameters of `model`."""
    return UnconstrainedTransform(model.spec)


@functools.lru_cache(maxsize=16)
def get_unconstrained_model(model: Model) -> Model:
    """Returns `model` with one parameter `x`, the coordinates under its unconstrained transform.

    The result is cached, so that later fits of `model` reuse its compiled code.
    """
    mapped_model = reparameterize(model, _UnconstrainedMapping(get_unconstrained_transform(model)))
    return _UnconstrainedModel(**vars(mapped_model))


def decode_coordinates(model: Model, coordinates: Vectors) -> tuple[Model, Params]:
    """Returns a model and its parameters that equal `model` at its `BoundedTransform` coordinates.

    An unconstrained model is unwrapped, since it would otherwise transform its parameters on every
    trial. The backward pass of that takes longer than the model's own.
    """
    params = BoundedTransform(model.spec).to_params(coordinates)
    if not isinstance(model, _UnconstrainedModel):
        return model, params
    (inner,) = model.inner_models
    return inner.model, inner.map_params(params, None)
