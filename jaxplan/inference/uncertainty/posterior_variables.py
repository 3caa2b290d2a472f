"""Converting the draws of `sample_posterior` to named variables in the parameters' own units."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Float, Shaped
lazy import pandas as pd
lazy import xarray

from jaxplan.core.errors import InputError
from jaxplan.inference.uncertainty.group_priors import LatentModel
from jaxplan.inference.uncertainty.hierarchical_density import Study
from jaxplan.inference.uncertainty.quadrature import build_normal_quadrature

DRAW_DIMENSIONS = ("chain", "draw")
_PREFIXES = ("", "mean_", "sd_", "effect_", "reliability_")
_MOMENT_QUADRATURE_ORDER = 41
_EFFECT_QUADRATURE_ORDER = 9


class Draws(NamedTuple):
    """Posterior draws in the unconstrained space, and the sampler's statistics by ArviZ's names.

    The fields are those of `Position`, except that `coordinates` replaces the offsets.
    """

    mean: Float[Any, "*draws _groups entries"]
    log_std: Float[Any, "*draws _groups entries"]
    coefficients: Float[Any, "*draws terms entries"]
    cluster_log_std: Float[Any, "*draws _cluster_groups entries"]
    coordinates: Float[Any, "*draws units entries"]
    sample_stats: dict[str, Shaped[ArrayLike, " *draws"]]


class Dimensions(NamedTuple):
    """The names of the parameters and of the result's dimensions. `group` may be `None`."""

    parameters: Sequence[str]
    unit: str
    group: str | None


def check_unique_names(dimensions: Dimensions, other_names: Sequence[str]) -> None:
    """Raises `InputError` if two variables or dimensions of the result would have one name."""
    names = [prefix + name for name in dimensions.parameters for prefix in _PREFIXES]
    names += [dimensions.group or "", *DRAW_DIMENSIONS, *other_names]
    for name in names:
        if names.count(name) > 1:
            raise InputError(
                f"The result would use the name '{name}' twice. Rename the parameter or the group."
            )


def _compute_value_moments(
    latent: LatentModel,
    mean: Float[np.ndarray, "*batch entries"],
    std: Float[np.ndarray, "*batch entries"],
    order: int,
) -> dict[str, Float[np.ndarray, "*batch entries"]]:
    """Returns the `"mean"` and `"sd"` of the parameter values whose coordinates are normal."""
    quadrature = build_normal_quadrature(mean, std, order)
    values = latent.to_values(quadrature.points)
    value_mean = np.average(values, axis=0, weights=quadrature.weights)
    variance = np.average((values - value_mean) ** 2, axis=0, weights=quadrature.weights)
    return {"mean": value_mean, "sd": np.sqrt(variance)}


def _compute_effects(
    latent: LatentModel,
    study: Study,
    covariates: pd.DataFrame,
    draws: Draws,
    total_std: Float[np.ndarray, "chains draws groups entries"],
) -> Float[np.ndarray, "chains draws terms entries"]:
    """Regresses each unit's expected parameter values on the covariates, for each draw."""
    group_index = np.asarray(study.group_index)
    group_indicators = np.eye(group_index.max() + 1)[group_index]
    centered = (covariates - covariates.mean()).to_numpy(float)
    projector = np.linalg.pinv(np.hstack([centered, group_indicators]))[: centered.shape[1]]
    effects = np.zeros(draws.coefficients.shape)
    for index in np.ndindex(effects.shape[:2]):
        unit_mean = draws.mean[index][group_index] + study.covariates @ draws.coefficients[index]
        unit_std = total_std[index][group_index]
        moments = _compute_value_moments(latent, unit_mean, unit_std, _EFFECT_QUADRATURE_ORDER)
        effects[index] = projector @ moments["mean"]
    return effects


def build_posterior_variables(
    latent: LatentModel,
    study: Study,
    covariates: pd.DataFrame,
    draws: Draws,
    dimensions: Dimensions,
) -> dict[str, xarray.Variable]:
    """Returns the variables of the group `posterior`, by name."""
    variables: dict[str, xarray.Variable] = {}

    def add_variables(prefix: str, dimension: str | None, values: np.ndarray) -> None:
        for name, entry_values in zip(
            dimensions.parameters, np.moveaxis(values, -1, 0), strict=True
        ):
            if dimension:
                variables[prefix + name] = xarray.Variable(
                    (*DRAW_DIMENSIONS, dimension), entry_values
                )
            else:
                variables[prefix + name] = xarray.Variable(DRAW_DIMENSIONS, entry_values[..., 0])

    if draws.mean.size:
        cluster_variance = np.exp(2 * draws.cluster_log_std) if draws.cluster_log_std.size else 0
        total_std = np.sqrt(np.exp(2 * draws.log_std) + cluster_variance)
        moments = _compute_value_moments(latent, draws.mean, total_std, _MOMENT_QUADRATURE_ORDER)
        for name, values in moments.items():
            add_variables(f"{name}_", dimensions.group, values)
        if draws.coefficients.size:
            effects = _compute_effects(latent, study, covariates, draws, total_std)
            add_variables("effect_", "term", effects)
        if draws.cluster_log_std.size:
            add_variables("reliability_", dimensions.group, cluster_variance / total_std**2)
    add_variables("", dimensions.unit, latent.to_values(draws.coordinates))
    return variables
