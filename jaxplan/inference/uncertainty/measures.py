"""Derived measures: named functions of a model's parameters."""

from collections.abc import Callable, Collection, Mapping

import numpy as np
from jaxtyping import Float, Real
from numpy.typing import ArrayLike

from jaxplan.core.components import Params
from jaxplan.core.errors import InputError
from jaxplan.core.transforms import BoundedTransform

# By name, functions that map parameters with a leading batch axis to one number per parameter set.
Measures = Mapping[str, Callable[[Params], ArrayLike]]


def check_measures(measures: Measures | None, parameter_names: Collection[str]) -> Measures:
    """Returns `measures`, or `{}` for `None`. Raises `InputError` for an invalid name or value."""
    if measures is None:
        return {}
    if not (isinstance(measures, Mapping) and all(map(callable, measures.values()))):
        raise InputError("measures must be a dict from names to functions of the parameters.")
    for name in measures:
        if name in parameter_names:
            raise InputError(f"The measure '{name}' has the name of a parameter. Rename it.")
    return measures


def evaluate_measures(
    measures: Measures, transform: BoundedTransform, values: Real[np.ndarray, "sets entries"]
) -> Float[np.ndarray, "sets measures"]:
    """Returns each of `measures` for each set of parameter `values`."""
    results = np.empty((len(values), len(measures)))
    for index, (name, measure) in enumerate(measures.items()):
        result = np.asarray(measure(transform.unflatten_params(values)), float)
        if result.shape != (len(values),):
            raise InputError(
                f"The measure '{name}' must return one number for each of {len(values)} sets of "
                f"parameters, and returned an array of shape {result.shape}."
            )
        if not np.isfinite(result).all():
            raise InputError(f"The measure '{name}' is not finite for some parameter values.")
        results[:, index] = result
    return results
