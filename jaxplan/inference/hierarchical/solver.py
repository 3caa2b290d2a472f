"""Fitting the hierarchical model to every population of a partition."""

import functools
import warnings
from collections.abc import Sequence

import jax
import numpy as np
from jax import Array
from jaxtyping import Float, Int

from jaxplan.core.components import ExactLikelihood
from jaxplan.core.model import Model
from jaxplan.core.params import check_known_names
from jaxplan.core.trials import factorize_labels
from jaxplan.inference.hierarchical.covariance import build_covariances, estimate_plug_in_error
from jaxplan.inference.hierarchical.design import Design
from jaxplan.inference.hierarchical.estimation import MAX_ITERATIONS, PopulationFit, fit_population
from jaxplan.inference.hierarchical.expected_cost import (
    build_exact_cost,
    build_surrogate_cost,
    is_evaluated_by_trial,
)
from jaxplan.inference.hierarchical.hyperprior import build_hyperprior
from jaxplan.inference.hierarchical.linear_model import MixedModelPosterior
from jaxplan.inference.hierarchical.moment_matching import can_match_moments, match_moments
from jaxplan.inference.hierarchical.node_likelihood import NodeLikelihood
from jaxplan.inference.hierarchical.pooled_fit import fit_pooled_trials, fit_pooled_units
from jaxplan.inference.optimizers import refinement
from jaxplan.inference.options import FitOptions, remove_executor, run_in_jobs
from jaxplan.inference.partitions import FitPartition
from jaxplan.inference.unconstrained import get_unconstrained_model
from jaxplan.runtime.executors import run_jobs
from jaxplan.runtime.pytrees import flatten_by_name

# In squared posterior standard deviations per parameter.
_EXACT_TOLERANCE = 2e-3
_ROUGH_TOLERANCE = 0.2
_SURROGATE_TOLERANCE = 0.06
# A tolerance applies to the last step, which leaves about a tenth of it as the error. For a fold,
# that error raises the held-out NLL by much less than the simulation error of the score.
_SURROGATE_FOLD_TOLERANCE = 0.4
# The population's standard deviation that its prior favours, as a fraction of the hyperprior's.
# The first is that of a population that is uniform over the plausible range. The second was
# calibrated together with the `std_inflation` of the surrogates.
_EXACT_STD_FRACTION = 1.15
_SURROGATE_STD_FRACTION = 0.85
_WARMUP_SUBSET_COUNT = 4
_DEFAULT_START_COUNT = 3
_VAGUE_INITIAL_SCALE = 0.2


def get_shared_names(model: Model, options: FitOptions) -> Sequence[str]:
    """Returns the dotted names of the parameters that have one value for all units."""
    param_by_name = flatten_by_name(model.spec)
    if options.shared is None:
        return [name for name, param in param_by_name.items() if param.shared]
    names = [options.shared] if isinstance(options.shared, str) else list(options.shared)
    check_known_names(names, param_by_name)
    return names


def find_clusters(partition: FitPartition) -> Int[np.ndarray, " fits"]:
    """Returns each fit's cluster index, which is equal for the fits of one participant.

    The participant is the column `participant` if it is in `by`, and otherwise the first column.
    """
    columns = [name for name in partition.labels if not (partition.split and name == "fold")]
    if not columns:
        return np.zeros(len(partition), int)
    column = "participant" if "participant" in columns else columns[0]
    cluster_index, _ = factorize_labels(partition.labels[column])
    return cluster_index


def _fit_units(
    model: Model,
    partition: FitPartition,
    options: FitOptions,
    design: Design,
    fit_indices: Int[np.ndarray, " units"],
) -> PopulationFit:
    """Fits the population that consists of the fits `fit_indices` of `partition`."""
    is_member = np.isin(partition.fit_index, fit_indices)
    unit_index = np.searchsorted(fit_indices, partition.fit_index[is_member])
    trial_index = partition.trial_index[is_member]
    hyperprior = build_hyperprior(model.spec, get_shared_names(model, options))
    start_count = options.starts or _DEFAULT_START_COUNT
    trial_counts = np.bincount(unit_index)
    # Without priors the hyperprior is vague. A population that starts that wide takes long to
    # recover from evaluations far from any optimum, so it grows from the pooled fit instead.
    has_priors = all(param.prior for param in flatten_by_name(model.spec).values())
    initial_scale = 1.0 if has_priors else _VAGUE_INITIAL_SCALE
    is_exact = model.supports(ExactLikelihood)
    std_fraction = _EXACT_STD_FRACTION if is_exact else _SURROGATE_STD_FRACTION
    prior_covariances = build_covariances(design, hyperprior, std_fraction)
    fit_variationally = functools.partial(
        fit_population,
        design=design,
        hyperprior=hyperprior,
        prior_covariances=prior_covariances,
        trial_counts=trial_counts,
        initial_scale=initial_scale,
    )
    tolerance = _SURROGATE_FOLD_TOLERANCE if partition.split else _SURROGATE_TOLERANCE
    if is_evaluated_by_trial(model):
        return fit_variationally(
            build_surrogate_cost(model, partition.trials, unit_index, trial_index),
            start=fit_pooled_trials(model, partition.trials, trial_index, hyperprior, start_count),
            tolerance=tolerance,
            subset_count=_WARMUP_SUBSET_COUNT,
        )

    likelihood = NodeLikelihood(model, partition.trials, unit_index, trial_index)
    compute_cost = build_exact_cost(likelihood)
    start = fit_pooled_units(model, compute_cost, trial_counts, hyperprior, start_count)
    matches_moments = can_match_moments(model, hyperprior.is_shared)
    if matches_moments and not hyperprior.is_shared.any():
        population = fit_variationally(
            compute_cost, start=start, tolerance=_ROUGH_TOLERANCE, is_preliminary=True
        )
        return match_moments(likelihood, population, prior_covariances, trial_counts)
    if is_exact:
        tolerance = _EXACT_TOLERANCE
    population = fit_variationally(compute_cost, start=start, tolerance=tolerance)
    if not matches_moments:
        return population
    # Shared parameters keep their variational estimates, so both stages must converge.
    matched = match_moments(likelihood, population, prior_covariances, trial_counts)
    return matched._replace(converged=matched.converged & population.converged)


def fit_populations(
    model: Model,
    partition: FitPartition,
    options: FitOptions,
    covariates: Float[np.ndarray, "fits terms"] | None = None,
) -> list[PopulationFit]:
    """Fits each population of `partition` independently, and warns if one has not converged.

    Args:
        model: A model with `log_probs` or a surrogate.
        partition: The fits, each of which is a unit.
        options: The options of the fit. Each population is one job of the executor.
        covariates: The terms on which the mean of a unit depends. The default is no terms.
    """
    if covariates is None:
        covariates = np.zeros((len(partition), 0))
    cluster_index = find_clusters(partition)
    jobs = []
    job_options = remove_executor(options)
    for fit_indices in partition.fits_by_population:
        _, consecutive_cluster_index = np.unique(cluster_index[fit_indices], return_inverse=True)
        design = Design(covariates[fit_indices], consecutive_cluster_index)
        jobs.append(
            functools.partial(_fit_units, model, partition, job_options, design, fit_indices)
        )
    populations = run_jobs(options.executor, jobs)
    # A surrogate's `std_inflation` already allows for this error, and a fold has no intervals.
    if model.supports(ExactLikelihood) and not partition.split:
        populations = [
            population._replace(plug_in_error=estimate_plug_in_error(population.posterior))
            for population in populations
        ]
    unconverged_count = sum(int((~population.converged).sum()) for population in populations)
    if unconverged_count:
        warnings.warn(
            f"The hierarchical fit has not converged for {unconverged_count} of {len(partition)} "
            f"fits after {MAX_ITERATIONS} iterations. The column 'converged' marks them.",
            stacklevel=5,
        )
    return populations


def _measure_surrogate_errors(
    model: Model,
    partition: FitPartition,
    key: Array,
    options: FitOptions,
    posterior: MixedModelPosterior,
    fit_indices: Int[np.ndarray, " units"],
    unit_indices: Int[np.ndarray, " selected"],
) -> Float[np.ndarray, "selected entries"]:
    """Returns the gradients of the surrogate's error in the NLL of the units `unit_indices`."""
    point_count = max(options.evaluations, 5 * posterior.mean.shape[1])
    # A shared parameter's error is measured over a range that one unit's trials can resolve.
    covariance = np.linalg.inv(posterior.sites.precision + np.diag(posterior.hyperprior.std**-2))
    return np.array(
        [
            refinement.estimate_gradient_correction(
                get_unconstrained_model(model),
                partition.get_training_trials(model, fit_index),
                posterior.mean[unit_index],
                covariance[unit_index],
                jax.random.fold_in(key, fit_index),
                point_count,
            )
            for unit_index, fit_index in zip(unit_indices, fit_indices[unit_indices], strict=True)
        ]
    )


def refine_population(
    model: Model,
    partition: FitPartition,
    key: Array,
    options: FitOptions,
    population: PopulationFit,
    fit_indices: Int[np.ndarray, " units"],
) -> PopulationFit:
    """Returns `population` with each site corrected for the surrogate's error, by simulation."""
    posterior = population.posterior
    measure_errors = functools.partial(
        _measure_surrogate_errors,
        model,
        partition,
        key,
        remove_executor(options),
        posterior,
        fit_indices,
    )
    gradients = run_in_jobs(options, measure_errors, len(fit_indices), minutes=len(fit_indices))
    return population._replace(posterior=posterior.add_gradients(-gradients))
