"""The choice of a fitting method and a prior, and their application to a partition's fits."""

import dataclasses
import functools
import warnings
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array
from jaxtyping import Bool, Float
lazy from tqdm import tqdm

from jaxplan.core.binding import bind_params
from jaxplan.core.components import ExactLikelihood, Params, StructuredResponses, Training
from jaxplan.core.errors import InputError
from jaxplan.core.model import Model, Surrogate, check_inputs, get_parameter_shapes
from jaxplan.core.transforms import BoundedTransform
from jaxplan.core.trials import Trials
from jaxplan.inference.hierarchical.estimation import PopulationFit
from jaxplan.inference.hierarchical.solver import (
    fit_populations,
    get_shared_names,
    refine_population,
)
from jaxplan.inference.hierarchical.summaries import compute_posterior_mean
from jaxplan.inference.likelihood.scoring import log_likelihood
from jaxplan.inference.optimizers import bads, newton, objective, refinement
from jaxplan.inference.optimizers.multistart import count_default_starts, minimize_multistart
from jaxplan.inference.optimizers.newton import Minimum
from jaxplan.inference.optimizers.objective import Objective, Quadratic
from jaxplan.inference.options import FitOptions, remove_executor, run_in_jobs
from jaxplan.inference.partitions import FitPartition
from jaxplan.inference.training.loop import train
from jaxplan.inference.uncertainty.laplace import compute_covariance
from jaxplan.inference.unconstrained import get_unconstrained_transform
from jaxplan.runtime.pytrees import PyTree, flatten_by_name

MAX_PARAMETERS = 200
_MIN_POPULATION_SIZE = 3
# Tolerances on the summed log likelihood. A surrogate's approximation error is far above 0.01.
_TOLERANCES = {"newton": 1e-6, "surrogate": 0.01, "refine": 0.01}
# Refinement moves an estimate by at most this many standard errors.
_MAX_REFINEMENT_SHIFT = 3
# A model's probabilities are checked on this many trials before it is fitted.
_CHECKED_TRIAL_COUNT = 2000
# The approximate number of trials that a core fits in a minute, which sizes jobs.
_TRIALS_PER_MINUTE = {"newton": 10**6, "surrogate": 2 * 10**4, "refine": 2 * 10**4}


class Solution(NamedTuple):
    """The estimates of all fits in a partition. A field is `None` if the method has no such result.

    Attributes:
        method: The name of the method.
        params: The parameters, with a leading axis of fits.
        coordinates: The estimates under `BoundedTransform`.
        converged: Whether each fit has converged.
        minimum: The result of Newton's method, for fits that are not hierarchical.
        populations: The result for each population, for hierarchical fits.
        is_maximum_likelihood: Whether the estimates maximize the likelihood, without a prior.
    """

    method: str
    params: Params
    coordinates: Float[np.ndarray, "fits entries"] | None = None
    converged: Bool[np.ndarray, " fits"] | None = None
    minimum: Minimum | None = None
    populations: Sequence[PopulationFit] = ()
    is_maximum_likelihood: bool = False

    def get_shared_entries(self, dimension: int) -> Bool[np.ndarray, " entries"]:
        """Returns the mask of the entries that have one value for all fits."""
        if self.populations:
            return self.populations[0].posterior.hyperprior.is_shared
        return np.zeros(dimension, bool)


def find_surrogate_error(model: Model) -> str | None:
    """Returns why no surrogate covers all values within the model's bounds, or else `None`."""
    if not model.supports(Surrogate):
        return "This model has no surrogate."
    transform = BoundedTransform(model.spec)
    # The diagonal of the box reveals gaps between the ranges that the surrogate covers.
    diagonal = np.linspace(transform.lower.clip(min=-20), transform.upper.clip(max=20), 21)
    params = transform.to_params(np.vstack([transform.lower, transform.upper, diagonal]))
    try:
        check_inputs(model.require(Surrogate).model, params)
    except InputError as error:
        return str(error)
    return None


def _check_method(model: Model, method: str, surrogate_error: str | None) -> None:
    """Raises `InputError` if `model` lacks a capability that `method` needs."""
    if method == "bads" and model.supports(StructuredResponses):
        raise InputError("bads needs responses that are single actions. Use method='newton'.")
    if method == "newton" and not model.supports(ExactLikelihood):
        raise InputError("This model can only be simulated, so newton cannot fit it.")
    if method in ("surrogate", "refine") and (surrogate_error or model.supports(ExactLikelihood)):
        raise InputError(surrogate_error or "This model has log_probs, so it needs no surrogate.")


def choose_method(model: Model, options: FitOptions) -> str:
    """Returns the name of the fitting method, or raises `InputError` if none applies."""
    shapes = get_parameter_shapes(model)
    if model.supports(Training):
        if dataclasses.replace(remove_executor(options), progress=False) != FitOptions():
            raise InputError(
                "A model with `training` is trained by that configuration, and takes no options "
                "other than progress, executor and jobs."
            )
        return "train"
    if names_without_spec := sorted(shapes.keys() - flatten_by_name(model.spec).keys()):
        raise InputError(
            f"'{names_without_spec[0]}' has no Param in the model's spec, so no method can fit it. "
            "If it belongs to a model with `training`, train that alone and then hold it with fix."
        )
    dimension = len(BoundedTransform(model.spec))
    if dimension > MAX_PARAMETERS:
        raise InputError(f"There are {dimension} parameters, and the limit is {MAX_PARAMETERS}.")
    if dimension == 0:
        return "none"

    surrogate_error = find_surrogate_error(model)
    method = options.method
    if method is None and model.supports(ExactLikelihood):
        method = "newton"
    elif method is None:
        method = "bads" if surrogate_error else "surrogate"
        if surrogate_error and model.supports(Surrogate):
            message = f"{surrogate_error} Without a surrogate, each fit takes minutes, by BADS."
            warnings.warn(message, stacklevel=4)
    _check_method(model, method, surrogate_error)
    dataclasses.replace(options, method=method)  # This validates the other options for the method.
    return method


def choose_prior(model: Model, partition: FitPartition, method: Any, options: FitOptions) -> str:
    """Returns the name of the prior, or raises `InputError` if `partition` does not allow it."""
    prior: Any = options.prior
    if prior is None and options.shared is not None:
        prior = "group"
    if prior is None:
        # An exact fit defaults to separate estimates for AIC and BIC, unless it is cross-validated.
        is_cross_validated = method == "newton" and partition.split is not None
        prefers_group = method in ("surrogate", "refine") or is_cross_validated
        prior = "group" if prefers_group and partition.has_one_participant_per_fit else "model"
    dataclasses.replace(options, method=method, prior=prior)  # This validates the combination.
    if prior == "group":
        get_shared_names(model, options)  # This validates the names in `options.shared`.
        has_few_fits = np.bincount(partition.population_index).min() < _MIN_POPULATION_SIZE
        if has_few_fits and not partition.has_one_participant_per_fit:
            raise InputError(
                "A hierarchical fit needs a fit for each participant, as with by='participant', "
                "or else three fits or more."
            )
    return prior


def _check_model_before_fit(model: Model, initial_params: Params, trials: Trials) -> None:
    """Raises `InputError` for invalid probabilities, or for bounds that a simulator rejects."""
    if model.supports(ExactLikelihood):
        sample = trials[np.r_[: min(len(trials), _CHECKED_TRIAL_COUNT), trials.action.argmax()]]
        # This raises an error for probabilities that are NaN or do not sum to 1.
        log_likelihood(model, initial_params, sample.replace(scored=sample.action >= 0))
    else:
        transform = BoundedTransform(model.spec)
        corners = np.array([transform.lower, transform.upper])
        check_inputs(model, transform.to_params(np.where(np.isfinite(corners), corners, 0)))


class _Problem(NamedTuple):
    """The arguments that every method takes."""

    model: Model
    partition: FitPartition
    key: Array
    options: FitOptions

    def iterate_fits(
        self, fit_indices: np.ndarray, show_progress: bool
    ) -> Iterator[tuple[int, Trials, Array]]:
        """Yields the index, the training trials and the random key of each of `fit_indices`."""
        for index in tqdm(fit_indices.tolist(), unit="fit", disable=not show_progress):
            trials = self.partition.get_training_trials(self.model, index)
            yield index, trials, jax.random.fold_in(self.key, index)

    def run_job_per_fit(self, function: Callable[..., PyTree], *args: Any) -> PyTree:
        """Returns `function(problem, *args, fit_indices)` for all fits, by default a job each."""
        job_problem = self._replace(options=remove_executor(self.options))
        job = functools.partial(function, job_problem, *args)
        return run_in_jobs(self.options, job, len(self.partition), minutes=len(self.partition))


def _train_fits(problem: _Problem, fit_indices: np.ndarray) -> Params:
    """Returns the stacked parameters from training the model for each of `fit_indices`."""
    params = [
        train(problem.model, trials, key=key, progress=problem.options.progress).params
        for _, trials, key in problem.iterate_fits(fit_indices, show_progress=False)
    ]
    return jax.tree.map(lambda *leaves: np.stack(leaves), *params)


def _run_bads(problem: _Problem, prior: Objective, fit_indices: np.ndarray) -> bads.BadsResult:
    """Returns the stacked results of BADS for each of `fit_indices`."""
    options = problem.options
    results = []
    for index, trials, key in problem.iterate_fits(fit_indices, options.progress):
        journal_path = None
        if options.journal is not None:
            journal_path = Path(options.journal).expanduser() / f"fit-{index}.jsonl"
        result = bads.minimize_by_bads(
            problem.model, trials, prior, key, options.evaluations, options.subsample, journal_path
        )
        results.append(result)
    return jax.tree.map(lambda *leaves: np.stack(leaves), *results)


def _refine_fits(
    problem: _Problem,
    likelihood: Objective,
    prior: Objective,
    minimum: Minimum,
    fit_indices: np.ndarray,
) -> Minimum:
    """Minimizes the surrogate's cost again, with a linear correction measured around `minimum`."""
    transform = BoundedTransform(problem.model.spec)
    covariance = compute_covariance(minimum, transform.prior_std)
    point_count = max(problem.options.evaluations, 5 * len(transform))
    corrections = np.zeros_like(minimum.x)
    for index, trials, key in problem.iterate_fits(fit_indices, problem.options.progress):
        corrections[index] = refinement.estimate_gradient_correction(
            problem.model, trials, minimum.x[index], covariance[index], key, point_count
        )

    def compute_corrected_cost(x: np.ndarray, indices: np.ndarray) -> Quadratic:
        cost = likelihood(x, indices)
        correction = corrections[indices]
        value = cost.value + np.vecdot(correction, x)
        return Quadratic(value, cost.gradient + correction, cost.hessian)

    start = minimum.x[fit_indices]
    std = np.sqrt(np.diagonal(covariance[fit_indices], axis1=1, axis2=2))
    half_width = _MAX_REFINEMENT_SHIFT * std
    bounds = transform.clip(start - half_width), transform.clip(start + half_width)
    tolerance = _TOLERANCES["refine"]
    return newton.minimize(compute_corrected_cost, prior, start, fit_indices, bounds, tolerance)


def _solve_separately(problem: _Problem, method: str, prior_name: str) -> Solution:
    """Returns independent estimates, under the priors in the model's `spec` or a flat prior."""
    model, partition, key, options = problem
    transform = BoundedTransform(model.spec)
    has_prior = prior_name == "model" and any(param.prior for param in transform.entry_specs)
    prior: Objective = objective.compute_flat_cost
    if has_prior:
        prior = functools.partial(objective.compute_prior_cost, model)
    if method == "bads":
        result = problem.run_job_per_fit(_run_bads, prior)
        return Solution(method, transform.to_params(result.x), result.x, result.converged)

    likelihood = objective.build_likelihood_cost(
        model, partition.trials, partition.fit_index, partition.trial_index
    )
    is_exact = method == "newton"
    start_count = options.starts or model.starts or count_default_starts(transform, is_exact)
    settings = transform, partition, key, start_count, _TOLERANCES[method], is_exact
    job = functools.partial(minimize_multistart, likelihood, prior, *settings)
    minutes = len(partition.trial_index) / _TRIALS_PER_MINUTE[method]
    minimum = run_in_jobs(options, job, len(partition), minutes)
    if method == "refine":
        minimum = problem.run_job_per_fit(_refine_fits, likelihood, prior, minimum)
    params = transform.to_params(minimum.x)
    return Solution(
        method, params, minimum.x, minimum.converged, minimum, is_maximum_likelihood=not has_prior
    )


def _solve_hierarchical(problem: _Problem, method: str, covariates: np.ndarray | None) -> Solution:
    """Returns the posterior means under a group prior, which is estimated for each population."""
    model, partition, key, options = problem
    populations = fit_populations(model, partition, options, covariates)
    if method == "refine":
        populations = [
            refine_population(model, partition, key, options, population, indices)
            for population, indices in zip(populations, partition.fits_by_population, strict=True)
        ]
    transform = get_unconstrained_transform(model)
    means = [compute_posterior_mean(transform, population.posterior) for population in populations]
    coordinates = partition.merge_populations(means)
    converged = partition.merge_populations([population.converged for population in populations])
    params = BoundedTransform(model.spec).to_params(coordinates)
    return Solution(method, params, coordinates, converged, populations=populations)


def solve_fits(
    model: Model,
    partition: FitPartition,
    key: Array,
    options: FitOptions,
    covariates: Float[np.ndarray, "fits terms"] | None = None,
) -> Solution:
    """Estimates every fit of `partition`. A group prior's mean is linear in the `covariates`."""
    problem = _Problem(model, partition, key, options)
    method = choose_method(model, options)
    if method == "train":
        return Solution(method, problem.run_job_per_fit(_train_fits))

    trials = partition.trials
    initial_params = model.init(key)
    # This raises an error for observations that the model rejects.
    bind_params(model, initial_params, len(trials), trials.observation)
    if method == "none":
        params = BoundedTransform(model.spec).to_params(np.zeros((len(partition), 0)))
        return Solution(method, params, is_maximum_likelihood=True)

    prior_name = choose_prior(model, partition, method, options)
    _check_model_before_fit(model, initial_params, trials)
    if prior_name == "group":
        return _solve_hierarchical(problem, method, covariates)
    return _solve_separately(problem, method, prior_name)
