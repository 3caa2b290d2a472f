"""Continuing separate fits from further starting points: integer levels, or a global search."""

import functools
import math

import jax
import numpy as np
from jax import Array
from jaxtyping import Bool, Float

from jaxplan.core.errors import InputError, check_count
from jaxplan.core.params import check_known_names
from jaxplan.core.transforms import BoundedTransform
from jaxplan.inference.likelihood.scoring import log_likelihood
from jaxplan.inference.optimizers import newton, objective
from jaxplan.inference.results import Fit
from jaxplan.inference.uncertainty.unit_likelihood import build_block_batches, score_units
from jaxplan.runtime.prng import KeyStream, derive_stream_key, make_numpy_generator
from jaxplan.runtime.pytrees import take_rows

_MAX_LEVEL_COUNT = 50
_TOLERANCE = 1e-5
# Independent small populations end in different optima, and so miss fewer than one large one.
_POPULATION_COUNT = 8
_POPULATION_SIZE = 24
_CROSSOVER_RATE = 0.4
_MAX_GENERATION_COUNT = 10**5


def _check_separate_fits(fitted: Fit) -> None:
    if not isinstance(fitted, Fit) or fitted.method != "newton" or not fitted.solution.minimum:
        raise InputError("This needs a result of fit by Newton's method that is not hierarchical.")


def _refit_from_starts(
    fitted: Fit,
    starts: Float[np.ndarray, "fits starts entries"],
    is_fixed: Bool[np.ndarray, " entries"],
) -> Fit:
    """Returns the best minimum from each fit's `starts`, whose entries `is_fixed` do not change."""
    model = fitted.model
    partition = fitted.partition
    transform = BoundedTransform(model.spec)
    fit_count, start_count, _ = starts.shape
    points = transform.clip(np.concatenate(starts))
    bounds = (
        np.where(is_fixed, points, transform.lower),
        np.where(is_fixed, points, transform.upper),
    )
    likelihood_cost = objective.build_likelihood_cost(
        model, partition.trials, partition.fit_index, partition.trial_index
    )
    prior_cost: objective.Objective = objective.compute_flat_cost
    if not fitted.solution.is_maximum_likelihood:
        prior_cost = functools.partial(objective.compute_prior_cost, model)
    fit_indices = np.arange(fit_count).repeat(start_count)
    minima = newton.minimize(likelihood_cost, prior_cost, points, fit_indices, bounds, _TOLERANCE)

    total = minima.likelihood.add(minima.prior)
    costs = np.where(newton.is_finite(total), total.value, np.inf).reshape(fit_count, start_count)
    minimum = take_rows(minima, np.arange(fit_count) * start_count + costs.argmin(axis=1))
    params = transform.to_params(minimum.x)
    solution = fitted.solution._replace(
        params=params, coordinates=minimum.x, converged=minimum.converged, minimum=minimum
    )
    trial_params = take_rows(params, partition.scoring_fit_index)
    return Fit(model, partition, solution, log_likelihood(model, trial_params, fitted.trials))


def restrict_to_integers(fitted: Fit, name: str) -> Fit:
    """Returns the best fit in which one parameter is an integer, such as a memory's capacity.

    For each integer within the parameter's bounds, the other parameters are optimized again from
    their estimates in `fitted`. Intervals of the result still treat the parameter as continuous.

    Args:
        fitted: A result of `fit` by Newton's method, which is not hierarchical.
        name: The name of the parameter. With `vary`, it must not be one of those that vary.

    Raises:
        InputError: If the fit is of another kind, or the bounds hold no integer or more than 50.
    """
    _check_separate_fits(fitted)
    transform = BoundedTransform(fitted.model.spec)
    entry_names = transform.get_column_names(fitted.trials)
    check_known_names([name], entry_names)
    entry_index = entry_names.index(name)
    low, high = transform.entry_specs[entry_index].bounds
    if not high - low < _MAX_LEVEL_COUNT or math.ceil(low) > high:
        raise InputError(
            f"The bounds {(low, high)} of '{name}' must hold 1 to {_MAX_LEVEL_COUNT} integers."
        )

    levels = np.arange(math.ceil(low), math.floor(high) + 1)
    values = transform.to_values(fitted.solution.coordinates)[:, None].repeat(len(levels), axis=1)
    values[..., entry_index] = levels
    is_fixed = np.arange(len(transform)) == entry_index
    result = _refit_from_starts(fitted, transform.from_values(values), is_fixed)
    # The transform reproduces an integer only up to rounding.
    result.table[name] = result.table[name].round().astype(int)
    return result


def _propose_points(
    generator: np.random.Generator, points: Float[np.ndarray, "members *batch entries"]
) -> Float[np.ndarray, "members *batch entries"]:
    """Returns a challenger for each member, by the differential evolution scheme rand/1/bin."""
    member_count = len(points)
    shifts = generator.choice(np.arange(1, member_count), 3, replace=False)
    base, first, second = (np.roll(points, shift, axis=0) for shift in shifts)
    mutants = base + generator.uniform(0.3, 0.9, (*points.shape[:-1], 1)) * (first - second)
    return np.where(generator.random(points.shape) < _CROSSOVER_RATE, mutants, points)


def search_globally(fitted: Fit, *, key: Array, generations: int = 200) -> Fit:
    """Returns maximum likelihood fits that are at least as good, after a search of the whole box.

    This is for a likelihood with many local optima. Eight populations of 24 points evolve by
    differential evolution, and Newton's method continues from the best point of each.

    Args:
        fitted: A maximum likelihood fit by Newton's method.
        key: A JAX random key.
        generations: The number of generations, each of which evaluates every point once.
    """
    _check_separate_fits(fitted)
    check_count("generations", generations, maximum=_MAX_GENERATION_COUNT)
    if not fitted.solution.is_maximum_likelihood:
        raise InputError("search_globally maximizes the likelihood, so fit with prior='none'.")
    transform = BoundedTransform(fitted.model.spec)
    batches = jax.device_put(build_block_batches(fitted.model, fitted.partition))
    generator = make_numpy_generator(derive_stream_key(key, KeyStream.FIT))

    def score_points(points: np.ndarray) -> np.ndarray:
        scores = score_units(fitted.model, batches, np.concatenate(points))
        return np.nan_to_num(scores, nan=-np.inf).reshape(points.shape[:-1])

    bounds = np.array([transform.lower, transform.upper])
    low, high = np.where(np.isfinite(bounds), bounds, transform.plausible)
    shape = _POPULATION_SIZE, _POPULATION_COUNT, len(fitted.partition), len(transform)
    points = generator.uniform(low, high, shape)
    scores = score_points(points)
    for _ in range(generations):
        challengers = transform.clip(_propose_points(generator, points))
        challenger_scores = score_points(challengers)
        points = np.where((challenger_scores > scores)[..., None], challengers, points)
        scores = np.maximum(challenger_scores, scores)
    best_points = np.take_along_axis(points, scores.argmax(axis=0)[None, ..., None], axis=0)[0]
    starts = np.stack([np.asarray(fitted.solution.coordinates), *best_points], axis=1)
    return _refit_from_starts(fitted, starts, np.zeros(len(transform), bool))
