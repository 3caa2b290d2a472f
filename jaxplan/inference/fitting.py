"""`fit` and `cross_validate`, which fit any model and score it on training or held-out trials."""

import dataclasses
import functools
from typing import Any, overload

import jax
import numpy as np
from jax import Array
from jaxtyping import Bool, Float, Int

from jaxplan.core.components import ExactLikelihood, Learning, Params, Training
from jaxplan.core.errors import InputError, check_count
from jaxplan.core.model import Model, get_parameter_shapes
from jaxplan.core.streams import TrialStream
from jaxplan.core.trials import Trials
from jaxplan.inference import partitions, splits
from jaxplan.inference.likelihood.scoring import MAX_REPEATS, Likelihood, log_likelihood
from jaxplan.inference.methods import choose_method, solve_fits
from jaxplan.inference.options import FitOptions, run_in_jobs
from jaxplan.inference.outcome_scaling import scale_to_outcomes
from jaxplan.inference.partitions import NO_FIT, By, FitPartition
from jaxplan.inference.results import CrossValidation, Fit
from jaxplan.inference.training.loop import Trained, train
from jaxplan.runtime.executors import run_jobs
from jaxplan.runtime.prng import KeyStream, derive_stream_key
from jaxplan.runtime.pytrees import take_rows

# The default number of inverse binomial sampling repeats per trial.
REPEATS = 8
# The approximate number of single-trial repeats that a core scores in a minute, which sizes jobs.
_REPEATS_PER_MINUTE = 5 * 10**4


def check_options(model: Model, repeats: int, options: dict[str, Any]) -> FitOptions:
    """Returns the keyword `options` of a fit as `FitOptions`, or raises `InputError`."""
    get_parameter_shapes(model)  # This raises an error for an invalid model.
    check_count("repeats", repeats, minimum=0, maximum=MAX_REPEATS)
    valid_names = [field.name for field in dataclasses.fields(FitOptions)]
    if unknown_names := [name for name in options if name not in valid_names]:
        raise InputError(
            f"There is no option '{unknown_names[0]}'. The options are: {', '.join(valid_names)}."
        )
    return FitOptions(**options)


def _assign_scoring_passes(model: Model, partition: FitPartition) -> Int[np.ndarray, " fits"]:
    """Returns a pass index for each fit. The fits of one pass are scored in a single call."""
    if model.supports(Training):
        # Trained weights are too large to be copied for each trial.
        return np.arange(len(partition))
    if model.supports(Learning):
        # Several folds may share a block, which is replayed under one fold's parameters at a time.
        return partition.population_index
    return np.zeros(len(partition), int)


def _extend_fits_to_blocks(
    partition: FitPartition, is_scored: Bool[np.ndarray, " trials"]
) -> Int[np.ndarray, " trials"]:
    """Returns for each trial the fit of the `is_scored` trials in its block, or `NO_FIT`."""
    block_index = partitions.index_participant_blocks(partition.trials)
    block_fit = np.full(block_index.max() + 1, NO_FIT)
    block_fit[block_index[is_scored]] = partition.scoring_fit_index[is_scored]
    return block_fit[block_index]


def _score_selected_trials(
    model: Model,
    partition: FitPartition,
    params: Params,
    key: Array,
    repeats: int,
    trial_indices: Int[np.ndarray, " selected"],
) -> Likelihood:
    """Returns the likelihood of the trials `trial_indices`, each under its fit's parameters."""
    trials = partition.trials
    is_scored = partition.is_scored
    is_selected = np.isin(np.arange(len(trials)), trial_indices)
    value = np.zeros(len(trials))
    variance = np.zeros(len(trials))
    fit_pass = _assign_scoring_passes(model, partition)
    for pass_index in np.unique(fit_pass):
        is_in_pass = is_scored & (fit_pass[partition.scoring_fit_index] == pass_index)
        if model.supports(Learning):
            trial_fit = _extend_fits_to_blocks(partition, is_in_pass)
            is_included = trial_fit != NO_FIT
        else:
            trial_fit = partition.scoring_fit_index
            is_included = is_in_pass
        # Unselected trials are masked instead of removed. A trial's random draws depend on its row
        # index, and must not depend on the division into jobs.
        pass_trials = trials.replace(scored=is_in_pass & is_selected)[is_included]
        if not pass_trials.scored.any():
            continue
        param_rows = pass_index if model.supports(Training) else trial_fit[is_included]
        pass_key = jax.random.fold_in(key, pass_index)
        result = log_likelihood(
            model, take_rows(params, param_rows), pass_trials, key=pass_key, repeats=repeats
        )
        value[is_included] += result.value
        variance[is_included] += result.variance
    return take_rows(Likelihood(value, variance, is_scored), trial_indices)


def _score_fits(
    model: Model,
    partition: FitPartition,
    params: Params,
    key: Array,
    repeats: int,
    options: FitOptions,
) -> Likelihood | None:
    """Returns each trial's likelihood under the model itself, or `None` if `repeats` is 0."""
    if repeats == 0:
        return None
    score_trials = functools.partial(_score_selected_trials, model, partition, params, key, repeats)
    trial_count = len(partition.trials)
    if model.supports(ExactLikelihood):
        return score_trials(np.arange(trial_count))
    minutes = trial_count * repeats / _REPEATS_PER_MINUTE
    return run_in_jobs(options, score_trials, trial_count, minutes)


def _score_replicate(
    model: Model,
    partition: FitPartition,
    params: Params,
    key: Array,
    repeats: int,
    replicate_index: int,
) -> Likelihood:
    """Scores all trials in this process, with independent draws for each `replicate_index`."""
    stream_key = derive_stream_key(key, KeyStream.LIKELIHOOD)
    replicate_key = jax.random.fold_in(stream_key, replicate_index)
    trial_indices = np.arange(len(partition.trials))
    return _score_selected_trials(model, partition, params, replicate_key, repeats, trial_indices)


@overload
def fit(model: Model, trials: Trials, *, key: Array, **options: Any) -> Fit: ...
@overload
def fit(model: Model, trials: TrialStream, *, key: Array, **options: Any) -> Trained: ...
def fit(
    model: Model,
    trials: Trials | TrialStream,
    *,
    by: By = None,
    key: Array,
    repeats: int = REPEATS,
    **options: Any,
) -> Fit | Trained:
    """Fits a model by a method that it supports, and scores the result with the model itself.

    Args:
        model: The model to fit.
        trials: The trials, of which the scored ones are fitted. A `TrialStream` needs a model with
            `training`, such as a network.
        by: The name of a column, such as `"participant"`, or a list of names. Each combination of
            their values gets a separate fit. The default is one fit to all trials.
        key: The JAX random key.
        repeats: The number of inverse binomial sampling repeats per trial with which a simulator
            is scored. With 0, no model is scored.
        **options: The fields of `FitOptions`, such as `method` and `prior`.

    Returns:
        A `Fit` or, for a `TrialStream`, the result of `train`.

    Raises:
        InputError: If an option is invalid, or the model cannot be fitted to these trials.
    """
    fit_options = check_options(model, repeats, options)
    if isinstance(trials, TrialStream):
        if by or choose_method(model, fit_options) != "train":
            raise InputError(
                "A stream can be fitted only by one model with `training`, without by. For other "
                "fits, read it into memory with its load method."
            )
        job = functools.partial(train, model, trials, key=key, progress=fit_options.progress)
        (trained,) = run_jobs(fit_options.executor, [job])
        return trained
    partition = partitions.partition_by_group(model, trials, by)
    return fit_partition(model, partition, key, repeats, fit_options)


def fit_partition(
    model: Model,
    partition: FitPartition,
    key: Array,
    repeats: int,
    options: FitOptions,
    covariates: Float[np.ndarray, "fits terms"] | None = None,
) -> Fit:
    """Solves and scores the fits of `partition`, whose prior means may depend on `covariates`."""
    model = scale_to_outcomes(model, partition.trials)
    fit_key = derive_stream_key(key, KeyStream.FIT)
    solution = solve_fits(model, partition, fit_key, options, covariates)
    likelihood = _score_fits(model, partition, solution.params, key, repeats, options)
    return Fit(model, partition, solution, likelihood)


def build_fold_partition(
    model: Model,
    groups: FitPartition,
    split: splits.Split | None,
    fold_count: int | None,
    key: Array,
) -> FitPartition:
    """Returns the fits of `cross_validate`, from a partition with one fit for each group."""
    if "fold" in groups.labels:
        raise InputError("by must not include 'fold', since cross_validate adds that column.")
    if split is None:
        split = splits.choose_default_split(model, groups)
    is_chronological = split == "forward" or model.supports(Learning)
    split_key = derive_stream_key(key, KeyStream.SPLIT)
    fold = splits.assign_folds(groups, split, fold_count, split_key, is_chronological)
    return partitions.partition_by_fold(groups, fold, split, is_chronological)


def cross_validate(
    model: Model,
    trials: Trials,
    *,
    by: By = None,
    key: Array,
    split: splits.Split | None = None,
    folds: int | None = None,
    repeats: int = REPEATS,
    **options: Any,
) -> CrossValidation:
    """Fits a model with each fold held out, and scores that fold with the model itself.

    Where each fit has one participant, the default is the hierarchical model, which is refitted
    for each fold. Under no split is a learner fitted to a participant's later trials to predict
    earlier ones.

    Args:
        model: The model to fit.
        trials: The trials, of which the scored ones are fitted and held out.
        by: The name of a column or a list of names. Each combination of their values gets separate
            fits.
        key: The JAX random key. The same `key`, `split` and `by` give the same folds.
        split: The method by which folds are made. `"file"` uses `trials.fold`, and is the default
            if the trials have folds. `"games"` holds out whole games or blocks, and is otherwise
            the default for a model that does not learn. `"people"` holds out whole participants,
            and is the default for a learner. `"forward"` predicts each segment of a participant's
            trials from the earlier ones, and is the default for a learner with a fit for each
            participant.
        folds: The number of folds to make, which defaults to 5.
        repeats: The number of inverse binomial sampling repeats per trial with which a simulator
            is scored. With 0, no model is scored.
        **options: The fields of `FitOptions`, such as `method` and `prior`.

    Returns:
        The fits, with the held-out likelihood of each trial.

    Raises:
        InputError: If an option is invalid, or a fold leaves a group without training trials.
    """
    fit_options = check_options(model, repeats, options)
    groups = partitions.partition_by_group(model, trials, by)
    partition = build_fold_partition(model, groups, split, folds, key)
    model = scale_to_outcomes(model, trials)
    solution = solve_fits(model, partition, derive_stream_key(key, KeyStream.FIT), fit_options)
    params = solution.params
    likelihood = _score_fits(model, partition, params, key, repeats, fit_options)
    rescore = functools.partial(_score_replicate, model, partition, params, key, repeats)
    return CrossValidation(model, partition, solution, likelihood, rescore)
