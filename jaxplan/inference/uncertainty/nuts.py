"""Full hierarchical posteriors, by BlackJAX's No-U-Turn sampler."""

import dataclasses
import functools
import importlib.util
import warnings
from collections.abc import Mapping
from typing import Any, Literal, NamedTuple

import jax
import numpy as np
from jax import Array
from jaxtyping import Bool, Int, Key
lazy import arviz
lazy import blackjax
lazy import xarray

from jaxplan.core.binding import bind_params
from jaxplan.core.errors import InputError, check_count
from jaxplan.core.model import Model
from jaxplan.core.transforms import BoundedTransform
from jaxplan.core.trials import Trials, factorize_labels
from jaxplan.inference.methods import choose_method
from jaxplan.inference.options import FitOptions
from jaxplan.inference.outcome_scaling import scale_to_outcomes
from jaxplan.inference.partitions import FitPartition, is_constant, partition_by_group
from jaxplan.inference.uncertainty.covariates import build_posterior_covariates
from jaxplan.inference.uncertainty.group_priors import GroupPrior, LatentModel, build_latent_model
from jaxplan.inference.uncertainty.hierarchical_density import (
    Position,
    Study,
    build_study,
    compute_log_density,
    decode_position,
)
from jaxplan.inference.uncertainty.posterior_variables import (
    DRAW_DIMENSIONS,
    Dimensions,
    Draws,
    build_posterior_variables,
    check_unique_names,
)
from jaxplan.inference.uncertainty.unit_likelihood import score_trials, score_units
from jaxplan.inference.unconstrained import get_unconstrained_model
from jaxplan.runtime.batching import map_rows
from jaxplan.runtime.prng import KeyStream, derive_stream_key

_MAX_VALUE_COUNT = 2 * 10**8
_MAX_R_HAT = 1.01
_MIN_GROUP_SIZE = 3
# Chains that are vectorized together share the overhead of each pass over the trials.
_CHAIN_BATCH_SIZE = 2


class _ChainConfig(NamedTuple):
    """The static arguments of a chain."""

    latent: LatentModel
    warmup_count: int
    draw_count: int
    target_acceptance_rate: float


class _ChainInputs(NamedTuple):
    """The arrays that all chains share. Each chain starts at a random point around `center`."""

    key: Key[Array, ""]
    study: Study
    center: Position


def _run_chain(
    config: _ChainConfig,
    inputs: _ChainInputs,
    chain_index: Int[Array, ""],
    is_valid: Bool[Array, ""],
) -> Draws:
    """Tunes the sampler and returns the draws of one chain. This is a function for `map_rows`."""
    chain_key = jax.random.fold_in(inputs.key, chain_index)
    start_key, warmup_key, draw_key = jax.random.split(chain_key, 3)
    # The starting points are dispersed, so that R-hat can detect chains that have not mixed.
    field_keys = jax.random.split(start_key, len(inputs.center))
    initial_position = Position._make(
        center + jax.random.uniform(field_key, center.shape, minval=-1, maxval=1)
        for center, field_key in zip(inputs.center, field_keys, strict=True)
    )
    compute_chain_log_density = functools.partial(compute_log_density, config.latent, inputs.study)
    adaptation = blackjax.window_adaptation(
        blackjax.nuts,
        compute_chain_log_density,
        target_acceptance_rate=config.target_acceptance_rate,
        adaptation_info_fn=blackjax.adaptation.base.get_filter_adapt_info_fn(),
    )
    warmup_result, _ = adaptation.run(warmup_key, initial_position, config.warmup_count)
    kernel = blackjax.nuts(compute_chain_log_density, **warmup_result.parameters)

    def advance_chain(state: Any, step_key: Key[Array, ""]) -> tuple[Any, Draws]:
        state, info = kernel.step(step_key, state)
        sample_stats = {
            "diverging": info.is_divergent,
            "energy": info.energy,
            "lp": state.logdensity,
            "n_steps": info.num_integration_steps,
            "acceptance_rate": info.acceptance_rate,
        }
        position = state.position
        coordinates, _ = decode_position(config.latent, inputs.study, position)
        population = (
            position.mean,
            position.log_std,
            position.coefficients,
            position.cluster_log_std,
        )
        return state, Draws(*population, coordinates, sample_stats)

    step_keys = jax.random.split(draw_key, config.draw_count)
    _, draws = jax.lax.scan(advance_chain, warmup_result.state, step_keys)
    return draws


def _build_log_likelihood(
    latent: LatentModel, study: Study, partition: FitPartition, draws: Draws, pointwise: str
) -> xarray.Dataset:
    """Returns the log likelihood of each scored trial or of each participant, for each draw."""
    model = get_unconstrained_model(latent.model)
    coordinates = draws.coordinates.reshape(-1, *draws.coordinates.shape[2:])
    if pointwise == "trial":
        values = score_trials(model, study.batches, coordinates)
        labels = np.flatnonzero(partition.is_scored)
    else:
        participant_index, participants = factorize_labels(partition.labels["participant"])
        labels = np.array(participants, object)
        values = np.zeros((len(coordinates), len(labels)))
        np.add.at(values.T, participant_index, score_units(model, study.batches, coordinates).T)
    values = values.reshape(*draws.coordinates.shape[:2], -1)
    return xarray.Dataset(
        {"response": ((*DRAW_DIMENSIONS, pointwise), values)}, {pointwise: labels}
    )


def _build_data_tree(groups: dict[str, xarray.Dataset], draws: Draws) -> xarray.DataTree:
    """Returns `groups` and the group `sample_stats`, in the layout that ArviZ reads."""
    chain_count, draw_count = np.shape(draws.sample_stats["lp"])
    draw_labels = {"chain": np.arange(chain_count), "draw": np.arange(draw_count)}
    sample_stats = {name: (DRAW_DIMENSIONS, values) for name, values in draws.sample_stats.items()}
    groups = {**groups, "sample_stats": xarray.Dataset(sample_stats)}
    return xarray.DataTree.from_dict(
        {name: dataset.assign_coords(draw_labels) for name, dataset in groups.items()}
    )


def _warn_about_diagnostics(result: xarray.DataTree) -> None:
    """Warns if the chains in `result` have not mixed, or if any transition diverged."""
    max_r_hat = max(float(r_hat.max()) for r_hat in arviz.rhat(result).data_vars.values())
    # The negated comparison also warns for NaN.
    if not max_r_hat <= _MAX_R_HAT:
        warnings.warn(
            f"The chains differ: R-hat is up to {max_r_hat:.3f}. Increase draws.", stacklevel=3
        )
    divergence_count = int(result.sample_stats["diverging"].sum())
    if divergence_count:
        warnings.warn(
            f"{divergence_count} draws diverged, which may bias the result. Increase acceptance.",
            stacklevel=3,
        )


def _check_sampler_options(
    chain_count: int, draw_count: int, warmup_count: int, acceptance: float
) -> None:
    """Raises `InputError` if an optional dependency is missing or an option is out of range."""
    if not all(map(importlib.util.find_spec, ("arviz", "blackjax"))):
        raise InputError(
            "sample_posterior needs BlackJAX and ArviZ. Run pip install '.[posteriors]' in the "
            "jaxplan repository."
        )
    check_count("chains", chain_count, minimum=2)
    check_count("draws", draw_count, minimum=10)
    check_count("warmup", warmup_count, minimum=50)
    if not 0.5 <= acceptance < 1:
        raise InputError(f"acceptance must be at least 0.5 and below 1, not {acceptance}.")


def _partition_units(
    model: Model, trials: Trials, group: str | None, session: str | None
) -> tuple[FitPartition, tuple[Any, ...]]:
    """Returns a fit for each unit, with its group as the population, and the groups' labels."""
    partition = partition_by_group(model, trials, ["participant", *filter(None, (group, session))])
    participant_index, participants = factorize_labels(partition.labels["participant"])
    group_index, group_labels = factorize_labels(
        partition.labels[group] if group else partition.population_index
    )
    if not is_constant(group_index, participant_index):
        raise InputError(f"'{group}' changes within a participant. For conditions, use vary.")
    _, first_unit_index, unit_counts = np.unique(
        participant_index, return_index=True, return_counts=True
    )
    # Only participants with repeated sessions separate the two variances.
    is_informative = unit_counts > 1 if session else unit_counts > 0
    min_group_size = int(np.bincount(group_index[first_unit_index], is_informative).min())
    is_single_participant = len(participants) == 1 and not (group or session)
    if min_group_size < _MIN_GROUP_SIZE and not is_single_participant:
        requirement = f" with two or more values of '{session}'" if session else ""
        raise InputError(
            f"A hierarchical posterior needs {_MIN_GROUP_SIZE} or more participants{requirement} "
            f"in each group, not {min_group_size}."
        )
    return dataclasses.replace(partition, population_index=group_index), group_labels


def _limit_pointwise(pointwise: str | None, draw_count: int, trial_count: int) -> str | None:
    """Returns `pointwise`, or `None` after a warning if the result would exceed the limit."""
    if pointwise not in ("trial", "participant", None):
        raise InputError(f"pointwise must be 'trial', 'participant' or None, not {pointwise!r}.")
    if pointwise == "trial" and draw_count * trial_count > _MAX_VALUE_COUNT:
        warnings.warn(
            f"The log likelihood is not stored, because chains * draws * trials exceeds "
            f"{_MAX_VALUE_COUNT:,}. Use fewer draws, or pointwise='participant' or None.",
            stacklevel=3,
        )
        return None
    return pointwise


def sample_posterior(
    model: Model,
    trials: Trials,
    *,
    key: Array,
    group: str | None = None,
    formula: str | None = None,
    session: str | None = None,
    priors: Mapping[str, GroupPrior] | None = None,
    pointwise: Literal["trial", "participant"] | None = "trial",
    chains: int = 4,
    draws: int = 1000,
    warmup: int = 400,
    acceptance: float = 0.9,
) -> xarray.DataTree:
    """Samples the joint posterior of all participants' parameters and their group distribution.

    The group distribution replaces the priors in the model's `spec`. A warning is issued for
    divergent transitions, and for an R-hat above 1.01.

    Args:
        model: A model with an exact likelihood and named parameters.
        trials: The trials of three or more participants. They may also be those of only one, whose
            parameters then have the prior of the population's mean.
        key: A JAX random key.
        group: The name of a column that divides the participants into groups. Each group then has
            a separate distribution, along a last dimension of that name.
        formula: The covariates on which the mean depends, as in `estimate_effects`.
        session: The name of a column of repeated sessions. Each session of each participant then
            has its own parameters, and each session its own mean.
        priors: A `GroupPrior` by name, for each parameter that is not to have the default one.
        pointwise: Whether the group `log_likelihood` has a value for each scored `"trial"` or for
            each `"participant"`. With `None`, it is omitted.
        chains: The number of Markov chains.
        draws: The number of draws per chain, excluding the warmup.
        warmup: The number of initial steps per chain, which tune the sampler and are discarded.
        acceptance: The target acceptance rate. A higher rate is slower, and diverges less often.

    Returns:
        The draws in ArviZ's format. For a parameter `alpha`, the group `posterior` has `alpha` with
        the dimensions `(chain, draw, participant)`, and the population's `mean_alpha` and
        `sd_alpha` with the dimensions `(chain, draw)`. With `formula` or `session`, it has
        `effect_alpha` with the last dimension `term`. With `session`, it has `reliability_alpha`,
        and the last dimension of `alpha` is `unit`, which is labelled by participant and session.
    """
    _check_sampler_options(chains, draws, warmup, acceptance)
    if choose_method(model, FitOptions()) != "newton":
        raise InputError("sample_posterior needs a model with log_probs and named parameters.")
    partition, group_labels = _partition_units(model, trials, group, session)
    # Binding runs the model's input checks.
    bind_params(model, model.init(key), len(trials), partition.trials.observation)
    covariates = build_posterior_covariates(partition, formula, session)
    names = BoundedTransform(model.spec).get_column_names(trials)
    dimensions = Dimensions(names, "unit" if session else "participant", group)
    labels: dict[str, Any] = {
        "participant": (dimensions.unit, partition.labels["participant"].to_numpy(object))
    }
    if session:
        labels[session] = dimensions.unit, partition.labels[session].to_numpy()
        labels["unit"] = np.arange(len(partition))
    if len(covariates.columns):
        labels["term"] = covariates.columns.to_numpy(object)
    check_unique_names(dimensions, list(labels))
    if group:
        labels[group] = np.array(group_labels)
    value_count = chains * draws * len(partition) * len(names)
    if value_count > _MAX_VALUE_COUNT:
        raise InputError(
            f"chains * draws * participants * parameters is {value_count:,}, and the limit is "
            f"{_MAX_VALUE_COUNT:,}."
        )
    stored_points = _limit_pointwise(pointwise, chains * draws, len(partition.trial_index))

    key = derive_stream_key(key, KeyStream.POSTERIOR)
    latent = build_latent_model(scale_to_outcomes(model, trials), priors)
    study, center = build_study(latent, partition, covariates.to_numpy(float), key)
    config = _ChainConfig(latent, warmup, draws, acceptance)
    inputs = _ChainInputs(key, study, center)
    chain_draws = map_rows(_run_chain, config, inputs, np.int32, chains, _CHAIN_BATCH_SIZE)

    variables = build_posterior_variables(latent, study, covariates, chain_draws, dimensions)
    groups = {"posterior": xarray.Dataset(variables, labels)}
    if stored_points:
        groups["log_likelihood"] = _build_log_likelihood(
            latent, study, partition, chain_draws, stored_points
        )
    result = _build_data_tree(groups, chain_draws)
    _warn_about_diagnostics(result)
    return result
