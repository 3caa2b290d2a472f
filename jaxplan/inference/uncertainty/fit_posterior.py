"""The posterior of a fit's parameters, whether or not the fit is hierarchical."""

from typing import Protocol

import numpy as np
from jaxtyping import Float

from jaxplan.core.errors import InputError
from jaxplan.core.model import Model
from jaxplan.core.transforms import BoundedTransform
from jaxplan.inference.hierarchical.estimation import PopulationFit
from jaxplan.inference.methods import Solution
from jaxplan.inference.optimizers.matrices import compute_matrix_power
from jaxplan.inference.optimizers.newton import Minimum
from jaxplan.inference.partitions import FitPartition
from jaxplan.inference.uncertainty.laplace import (
    compute_critical_value,
    estimate_errors,
    get_std_factor,
)
from jaxplan.inference.unconstrained import get_unconstrained_transform

_LIMIT_SIGNS = np.array([-1, 1])[:, None, None]


class FitPosterior(Protocol):
    """A distribution over the parameter values of every fit."""

    def sample_values(
        self, generator: np.random.Generator, draw_count: int
    ) -> Float[np.ndarray, "draws fits entries"]:
        """Returns `draw_count` draws of the values."""

    def compute_limits(self, level: float) -> Float[np.ndarray, "2 fits entries"]:
        """Returns the lower and upper limits of the central intervals of probability `level`."""


class _HierarchicalPosterior:
    """A normal distribution in the unconstrained space, jointly over all fits."""

    def __init__(self, model: Model, population: PopulationFit) -> None:
        self._posterior = population.posterior
        self._transform = get_unconstrained_transform(model)
        self._std_factor = get_std_factor(model, is_hierarchical=True)
        self._plug_in_error = population.plug_in_error

    def sample_values(
        self, generator: np.random.Generator, draw_count: int
    ) -> Float[np.ndarray, "draws fits entries"]:
        draws = self._posterior.sample_coordinates(generator, draw_count)
        if self._plug_in_error is not None:
            noise = generator.standard_normal(draws.shape)
            draws += np.matvec(compute_matrix_power(self._plug_in_error, 0.5), noise)
        return self._decode_offsets(draws - self._posterior.mean)

    def compute_limits(self, level: float) -> Float[np.ndarray, "2 fits entries"]:
        covariance = self._posterior.covariance
        if self._plug_in_error is not None:
            covariance = covariance + self._plug_in_error
        std = np.sqrt(np.diagonal(covariance, axis1=1, axis2=2))
        return self._decode_offsets(_LIMIT_SIGNS * compute_critical_value(level) * std)

    def _decode_offsets(
        self, offsets: Float[np.ndarray, "batch fits entries"]
    ) -> Float[np.ndarray, "batch fits entries"]:
        """Returns the values at `offsets` from the mean, inflated for a surrogate's error."""
        return self._transform.to_values(self._posterior.mean + self._std_factor * offsets)


class _LaplacePosterior:
    """An independent Laplace approximation for each fit, clipped to the bounds."""

    def __init__(self, model: Model, partition: FitPartition, minimum: Minimum) -> None:
        self._errors = estimate_errors(model, partition, minimum)
        self._transform = BoundedTransform(model.spec)
        self._mode = minimum.x

    def sample_values(
        self, generator: np.random.Generator, draw_count: int
    ) -> Float[np.ndarray, "draws fits entries"]:
        return self._decode_offsets(self._errors.sample_offsets(generator, draw_count))

    def compute_limits(self, level: float) -> Float[np.ndarray, "2 fits entries"]:
        return self._decode_offsets(_LIMIT_SIGNS * self._errors.compute_half_width(level))

    def _decode_offsets(
        self, offsets: Float[np.ndarray, "batch fits entries"]
    ) -> Float[np.ndarray, "batch fits entries"]:
        """Returns the values at `offsets` from the mode, clipped to the bounds."""
        return self._transform.to_values(self._transform.clip(self._mode + offsets))


def build_fit_posterior(model: Model, partition: FitPartition, solution: Solution) -> FitPosterior:
    """Returns the posterior of a `solution` with at most one population, or raises `InputError`."""
    if solution.populations:
        return _HierarchicalPosterior(model, solution.populations[0])
    if solution.minimum is None:
        raise InputError(
            f"Intervals need the Hessian of the likelihood, which method={solution.method!r} does "
            "not compute."
        )
    return _LaplacePosterior(model, partition, solution.minimum)
