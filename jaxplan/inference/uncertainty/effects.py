"""The effects of groups, conditions, sessions and continuous covariates."""

import dataclasses
from typing import Any

import numpy as np
from jax import Array
from jaxtyping import Float
lazy import pandas as pd

from jaxplan.core.components import Training
from jaxplan.core.errors import InputError, check_count
from jaxplan.core.model import Model
from jaxplan.core.transforms import BoundedTransform
from jaxplan.core.trials import Trials
from jaxplan.inference import partitions
from jaxplan.inference.fitting import check_options, fit_partition
from jaxplan.inference.hierarchical.contrasts import (
    PARAMETER_DRAW_COUNT,
    QuantityFunction,
    estimate_contrasts,
)
from jaxplan.inference.results import Fit
from jaxplan.inference.uncertainty.covariates import build_covariates
from jaxplan.inference.uncertainty.laplace import check_level, get_std_factor
from jaxplan.inference.uncertainty.measures import Measures, check_measures, evaluate_measures
from jaxplan.inference.unconstrained import get_unconstrained_transform
from jaxplan.runtime.prng import KeyStream, derive_stream_key, make_numpy_generator
from jaxplan.runtime.pytrees import flatten_by_name

_MAX_DRAW_COUNT = 10**6
# The gradient of a measure is estimated by a regression on all entries of the parameter vector.
_MIN_DRAWS_PER_ENTRY = 8


@dataclasses.dataclass(frozen=True)
class Effects:
    """The result of `estimate_effects`.

    Attributes:
        table: A row for each `quantity` and `term`, with its `estimate`, `se`, the interval from
            `low` to `high`, and the two-sided `p_value`. An estimate is the change in the
            population mean of the quantity, in the quantity's units, for one unit of the term.
        fit: The hierarchical fit, in which each unit is pooled toward the mean for its covariates.
    """

    table: pd.DataFrame
    fit: Fit = dataclasses.field(repr=False)


def estimate_effects(
    model: Model,
    trials: Trials,
    formula: str,
    *,
    by: partitions.By = "participant",
    key: Array,
    level: float = 0.9,
    measures: Measures | None = None,
    draws: int = 128,
    repeats: int = 0,
    **options: Any,
) -> Effects:
    """Estimates how covariates change each parameter and measure, in one hierarchical model.

    Shared parameters have one value for the study, and so have no effects.

    Args:
        model: A model with named parameters, and with `log_probs` or a surrogate.
        trials: The trials to fit. Their columns hold the covariates.
        formula: The covariates in Formulaic's notation, such as `"group * C(session) + age"`.
            Strings are categorical and numbers are continuous. Each covariate must be constant
            within a unit.
        by: The columns that define a unit. The units of one participant share a random intercept.
            If `participant` is not among the columns, the first one identifies the participant.
        key: A JAX random key.
        level: The probability mass of the intervals.
        measures: A dict from names to functions that map parameters with a leading batch axis to
            one number per parameter set.
        draws: The minimum number of draws from the population. Each measure is evaluated twice
            for each draw, and every unit gets at least one draw.
        repeats: The number of inverse binomial sampling repeats with which `Effects.fit` is
            scored. With 0 it is not scored.
        **options: The fields of `FitOptions`, except `prior`.

    Returns:
        The table of effects, and the hierarchical fit.
    """
    check_level(level)
    if options.get("prior") not in (None, "group"):
        raise InputError(
            f"Effects come from the hierarchical model, so omit prior={options['prior']!r}."
        )
    fit_options = check_options(model, repeats, {**options, "prior": "group"})
    if model.supports(Training) or not flatten_by_name(model.spec):
        raise InputError("estimate_effects needs a model with named parameters.")
    partition = partitions.partition_by_group(model, trials, by)
    bounded_transform = BoundedTransform(model.spec)
    column_names = bounded_transform.get_column_names(partition.trials)
    measures = check_measures(measures, column_names)
    check_count("draws", draws, minimum=32, maximum=_MAX_DRAW_COUNT)
    covariates = build_covariates(partition, formula)

    fitted = fit_partition(model, partition, key, repeats, fit_options, covariates.to_numpy(float))
    posterior = fitted.solution.populations[0].posterior
    transform = get_unconstrained_transform(fitted.model)
    is_free = ~posterior.hyperprior.is_shared
    generator = make_numpy_generator(derive_stream_key(key, KeyStream.POSTERIOR))
    std_factor = get_std_factor(model, is_hierarchical=True)
    # Each contrast selects one term. The intercept is not reported.
    contrasts = np.eye(1 + len(covariates.columns))[1:]

    def tabulate_effects(
        quantity_names: list[str], compute_quantities: QuantityFunction, draw_count: int
    ) -> pd.DataFrame:
        result = estimate_contrasts(
            posterior, compute_quantities, contrasts, generator, draw_count, level, std_factor
        )
        index = pd.MultiIndex.from_product([quantity_names, covariates], names=["quantity", "term"])
        columns = {name: values.T.ravel() for name, values in result._asdict().items()}
        return pd.DataFrame(columns, index).reset_index()

    def compute_parameters(
        coordinates: Float[np.ndarray, "points entries"],
    ) -> Float[np.ndarray, "points free_entries"]:
        return transform.to_values(coordinates)[:, is_free]

    def compute_measures(
        coordinates: Float[np.ndarray, "points entries"],
    ) -> Float[np.ndarray, "points measures"]:
        return evaluate_measures(measures, bounded_transform, transform.to_values(coordinates))

    free_names = np.array(column_names)[is_free].tolist()
    tables = [tabulate_effects(free_names, compute_parameters, PARAMETER_DRAW_COUNT)]
    if measures:
        draw_count = max(draws, _MIN_DRAWS_PER_ENTRY * len(transform))
        tables.append(tabulate_effects(list(measures), compute_measures, draw_count))
    return Effects(pd.concat(tables, ignore_index=True), fitted)
