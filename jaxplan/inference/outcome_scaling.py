"""Rescaling of parameters, which makes a fit independent of the units of the outcomes."""

import dataclasses
import functools
import math

import jax
import numpy as np
from jaxtyping import Float

from jaxplan.core.components import Outcome
from jaxplan.core.model import Model
from jaxplan.core.params import Param, map_named_spec
from jaxplan.core.signals import Feedback
from jaxplan.core.trials import Trials
from jaxplan.runtime.pytrees import flatten_by_name


def scale_to_outcomes(model: Model, trials: Trials) -> Model:
    """Returns `model` with its `per_outcome` parameters rescaled to the outcomes in `trials`."""
    names = [name for name, param in flatten_by_name(model.spec).items() if param.per_outcome]
    if not names:
        return model
    outcome = jax.tree.map(lambda leaf: np.asarray(leaf[trials.teach], float), trials.outcome)
    exponents = {name: _compute_exponent(_select_outcomes(name, outcome)) for name in names}
    if not any(exponents.values()):
        return model
    return _rescale_model(model, tuple(exponents.items()))


def _select_outcomes(name: str, outcome: Outcome) -> Float[np.ndarray, " values"]:
    """Returns the outcomes that the parameter `name` multiplies, as a flat array."""
    values = np.concatenate([np.zeros(0), *map(np.ravel, jax.tree.leaves(outcome))])
    suffix = name.rpartition("_")[2]
    if suffix not in Feedback._fields:
        return values
    if isinstance(outcome, Feedback):
        selected = np.ravel(getattr(outcome, suffix))
    else:
        selected = np.maximum(values if suffix == "reward" else -values, 0)
    return selected if selected.any() else values


def _compute_exponent(outcomes: Float[np.ndarray, " values"]) -> int:
    """Returns the base-10 logarithm of the typical magnitude of `outcomes`, rounded down."""
    if not outcomes.any():
        return 0
    # If the outcomes vary little around a large mean, their range is the relevant magnitude.
    magnitude = min(np.abs(outcomes[outcomes != 0]).mean(), np.ptp(outcomes) or math.inf)
    # Rounding lets nearly all data sets of one task share a model, and so its compiled code.
    return math.floor(math.log10(magnitude) + 1e-6)


def _rescale_param(param: Param, factor: float) -> Param:
    """Returns `param` with its initial value and its ranges multiplied by `factor`."""
    return dataclasses.replace(
        param,
        init=np.multiply(param.init, factor).tolist(),
        plausible=np.multiply(param.plausible or (), factor).tolist(),
        bounds=np.multiply(param.bounds, factor).tolist(),
        per_outcome=False,
    )


@functools.lru_cache(maxsize=512)
def _rescale_model(model: Model, exponent_items: tuple[tuple[str, int], ...]) -> Model:
    """Returns `model` with each parameter in `exponent_items` divided by that power of ten."""
    exponents = dict(exponent_items)

    def rescale_named_param(name: str, param: Param) -> Param:
        return _rescale_param(param, 10.0 ** -exponents[name]) if name in exponents else param

    return dataclasses.replace(model, spec=map_named_spec(rescale_named_param, model.spec))
