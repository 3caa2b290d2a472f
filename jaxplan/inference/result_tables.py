"""The tables of `Fit` and `CrossValidation`."""

from typing import Any

import numpy as np
from jaxtyping import Bool, Float, Int
lazy import pandas as pd

from jaxplan.core.components import ExactLikelihood
from jaxplan.core.errors import InputError
from jaxplan.core.model import Model
from jaxplan.core.transforms import BoundedTransform
from jaxplan.inference.hierarchical import summaries
from jaxplan.inference.likelihood.scoring import Likelihood
from jaxplan.inference.methods import Solution
from jaxplan.inference.partitions import FitPartition
from jaxplan.inference.uncertainty import laplace
from jaxplan.inference.uncertainty.laplace import build_long_table
from jaxplan.inference.unconstrained import get_unconstrained_transform

# Pairs of a name and values. Unlike a dict, a list keeps duplicate names until they are reported.
type _Columns = list[tuple[str, Any]]


def compute_flags(
    transform: BoundedTransform, partition: FitPartition, solution: Solution
) -> dict[str, Bool[np.ndarray, "fits entries"]]:
    """Returns the masks `at_bound` and `unidentified`, each if the fitting method provides it."""
    if solution.coordinates is None:
        return {}
    is_exact = solution.minimum is not None
    flags = {"at_bound": laplace.is_at_bound(transform, solution.coordinates, is_exact=is_exact)}
    if solution.minimum:
        flags["unidentified"] = laplace.find_unidentified_estimates(transform, solution.minimum)
    if solution.populations:
        posteriors = [population.posterior for population in solution.populations]
        masks = [summaries.find_unidentified_entries(posterior) for posterior in posteriors]
        flags["unidentified"] = partition.merge_populations(masks)
    return flags


def compute_information_criteria(
    log_likelihood: Float[np.ndarray, " fits"],
    trial_counts: Int[np.ndarray, " fits"],
    parameter_count: int,
    prefix: str = "",
) -> _Columns:
    """Returns the AIC and the BIC of each fit, in columns whose names start with `prefix`."""
    return [
        (f"{prefix}aic", 2 * parameter_count - 2 * log_likelihood),
        (f"{prefix}bic", parameter_count * np.log(trial_counts) - 2 * log_likelihood),
    ]


def _compute_score_columns(
    model: Model,
    partition: FitPartition,
    solution: Solution,
    likelihood: Likelihood | None,
    parameter_count: int,
) -> _Columns:
    """Returns each fit's number of scored trials and, if they were scored, its scores."""
    is_scored = partition.is_scored
    fit_index = partition.scoring_fit_index[is_scored]
    trial_counts = np.bincount(fit_index)
    columns: _Columns = [("trials", trial_counts)]
    if likelihood is None:
        return columns

    log_likelihood = np.bincount(fit_index, likelihood.value[is_scored])
    variance = np.bincount(fit_index, likelihood.variance[is_scored])
    columns.append(("heldout_nll" if partition.split else "nll", -log_likelihood / trial_counts))
    columns.append(("mc_se", np.sqrt(variance) / trial_counts))
    if not (solution.is_maximum_likelihood and model.supports(ExactLikelihood)):
        return columns
    if not partition.split:
        columns += compute_information_criteria(log_likelihood, trial_counts, parameter_count)
    elif solution.minimum:
        # These use the training trials, so that held-out scores can test a selection by them.
        columns += compute_information_criteria(
            -solution.minimum.likelihood.value,
            np.bincount(partition.fit_index),
            parameter_count,
            prefix="training_",
        )
    return columns


def build_fit_table(
    model: Model,
    transform: BoundedTransform,
    partition: FitPartition,
    solution: Solution,
    likelihood: Likelihood | None,
) -> pd.DataFrame:
    """Returns a row for each fit, with its labels, estimates, scores and diagnostics."""
    entry_names = transform.get_column_names(partition.trials)
    columns: _Columns = []
    if solution.coordinates is not None:
        columns += zip(entry_names, transform.to_values(solution.coordinates).T, strict=True)
    columns += _compute_score_columns(model, partition, solution, likelihood, len(transform))
    for flag_name, masks in compute_flags(transform, partition, solution).items():
        columns.append((flag_name, [" ".join(np.array(entry_names)[mask]) for mask in masks]))
    if solution.coordinates is not None:
        columns.append(("converged", solution.converged))
    if partition.split:
        columns.append(("split", partition.split))

    names = [*partition.labels.columns, *(name for name, _ in columns)]
    if duplicates := [name for name in names if names.count(name) > 1]:
        raise InputError(f"The table would have two columns called '{duplicates[0]}'. Rename one.")
    return partition.labels.join(pd.DataFrame(dict(columns), partition.labels.index))


def build_population_table(
    model: Model, partition: FitPartition, solution: Solution
) -> pd.DataFrame:
    """Returns a row for each population and parameter of a hierarchical fit."""
    posteriors = [population.posterior for population in solution.populations]
    mean = np.array([posterior.population_mean for posterior in posteriors])
    std = np.sqrt([np.diag(posterior.population_covariance) for posterior in posteriors])
    transform = get_unconstrained_transform(model)
    low, center, high = transform.to_values(np.array([mean - std, mean, mean + std]))
    at_bound = [population.is_bounded for population in solution.populations]

    _, first_fit_index = np.unique(partition.population_index, return_index=True)
    label_columns = ["fold"] if partition.split else []
    labels = partition.labels.iloc[first_fit_index][label_columns]
    names = transform.get_column_names(partition.trials)
    return build_long_table(
        labels, names, center=center, low=low, high=high, at_bound=np.array(at_bound)
    )
