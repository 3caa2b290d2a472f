"""A caller's parameters and trials, checked against a model and aligned by row."""

import dataclasses
from typing import Any

import jax
import numpy as np

from jaxplan.core.components import Observation, Params, StructuredResponses
from jaxplan.core.errors import InputError
from jaxplan.core.model import Model, check_inputs, check_is_model, get_parameter_shapes
from jaxplan.core.params import as_arrays
from jaxplan.core.trials import Trials, check_trials
from jaxplan.runtime.pytrees import flatten_by_name, take_rows
from jaxplan.runtime.tracing import skip_when_traced


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class BoundParams:
    """Parameters in two trees of one structure, each with `None` where the other has the value.

    Attributes:
        shared: The values that apply to every row.
        per_row: The values that have a leading axis of rows.
    """

    shared: Params
    per_row: Params

    def get_row(self, index: Any) -> Params:
        """Returns the complete parameters of the row `index`."""
        return merge_params(self.shared, take_rows(self.per_row, index))


def merge_params(shared: Params, per_row: Params) -> Params:
    """Returns complete parameters from `BoundParams.shared` and a row of `BoundParams.per_row`."""
    return jax.tree.map(
        lambda shared_value, row_value: row_value if shared_value is None else shared_value,
        shared,
        per_row,
        is_leaf=lambda value: value is None,
    )


@skip_when_traced
def _check_values(model: Model, params: Params, observations: Observation) -> None:
    for name, value in flatten_by_name(params).items():
        if np.isnan(value).any():
            raise InputError(f"'{name}' is NaN.")
    check_inputs(model, params, observations)


def bind_params(
    model: Model, params: Params, row_count: int, observations: Observation, row_name: str = "trial"
) -> BoundParams:
    """Checks `params`, each of which is one value for all rows or has a value for each.

    Args:
        model: The model whose parameters these are.
        params: The caller's values.
        row_count: The number of rows.
        observations: The observations for the model's `check`, or `None`.
        row_name: What a row is, for error messages.
    """
    shapes = get_parameter_shapes(model)
    params = as_arrays(params)
    values = flatten_by_name(params)
    if missing_names := [name for name in shapes if name not in values]:
        message = f"These parameters are missing: {', '.join(missing_names[:10])}."
        if unknown_names := [name for name in values if name not in shapes]:
            message += f" These were given instead: {', '.join(unknown_names[:10])}."
        raise InputError(message)

    row_flags = []
    for name, value in values.items():
        shape = shapes.get(name, ())
        if value.shape not in (shape, (row_count, *shape)):
            raise InputError(
                f"'{name}' has shape {value.shape}. It must be {shape}, "
                f"or {(row_count, *shape)} for one value per {row_name}."
            )
        row_flags.append(value.shape != shape)
    _check_values(model, params, observations)

    has_rows = jax.tree.unflatten(jax.tree.structure(params), row_flags)
    return BoundParams(
        shared=jax.tree.map(lambda value, flag: None if flag else value, params, has_rows),
        per_row=jax.tree.map(lambda value, flag: value if flag else None, params, has_rows),
    )


def prepare_trials(model: Model, trials: Trials) -> Trials:
    """Checks `trials`, and returns them in the form in which `model` takes them.

    A model of single actions gets only the `action` of a structured response.
    """
    check_trials(trials)
    check_is_model(model)
    if trials.structured_response is not None and not model.supports(StructuredResponses):
        trials = dataclasses.replace(trials, structured_response=None)
    return model.prepare(trials) if model.prepare else trials
