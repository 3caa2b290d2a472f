"""The exact log posterior density of the hierarchical model, parameterized for efficient MCMC.

A unit is a participant, or one session of a participant. Its coordinates are the sum of its group's
mean, the effects of its covariates, its own random effect and, with sessions, a random effect of
its cluster, which is the participant.
"""

import warnings
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.linalg import solve_triangular
from jax.scipy.stats import norm
from jax.typing import ArrayLike
from jaxtyping import Float, Int

from jaxplan.inference.hierarchical.solver import find_clusters
from jaxplan.inference.methods import solve_fits
from jaxplan.inference.options import FitOptions
from jaxplan.inference.partitions import FitPartition
from jaxplan.inference.uncertainty.group_priors import LatentModel
from jaxplan.inference.uncertainty.unit_likelihood import (
    BlockBatch,
    build_block_batches,
    compute_unit_log_likelihoods,
)
from jaxplan.inference.unconstrained import get_unconstrained_model

# The prior of an effect per standard deviation of its covariate, relative to that of the mean.
_EFFECT_PRIOR_FACTOR = 2


class Study(NamedTuple):
    """The data, and a normal approximation to each unit's likelihood.

    Attributes:
        batches: The trials, in one batch for each padded length.
        group_index: The group of each unit.
        covariates: The standardized covariates of each unit.
        cluster_index: The cluster of each unit.
        cluster_group_index: The group of each cluster.
        precision: The precision of the approximation.
        shift: The product of `precision` and the mean of the approximation.
    """

    batches: list[BlockBatch]
    group_index: Int[ArrayLike, " units"]
    covariates: Float[ArrayLike, "units terms"]
    cluster_index: Int[ArrayLike, " units"]
    cluster_group_index: Int[ArrayLike, " clusters"]
    precision: Float[ArrayLike, "units entries entries"]
    shift: Float[ArrayLike, "units entries"]


class Position(NamedTuple):
    """The variables that are sampled, all in the unconstrained space. Absent ones have no rows.

    Attributes:
        mean: The mean of each group. A study of one unit has no group.
        log_std: The log standard deviation of the units' random effects in each group.
        offset: Each unit's standardized offset, as `decode_position` defines it.
        coefficients: The effect of each standardized covariate.
        cluster_log_std: The log standard deviation of the clusters' random effects in each group.
        cluster_offset: Each cluster's standardized offset.
    """

    mean: Float[Array, "_groups entries"]
    log_std: Float[Array, "_groups entries"]
    offset: Float[Array, "units entries"]
    coefficients: Float[Array, "terms entries"]
    cluster_log_std: Float[Array, "_cluster_groups entries"]
    cluster_offset: Float[Array, "_clusters entries"]


def _transform_offsets(
    precision: Float[Array, "rows entries entries"],
    shift: Float[Array, "rows entries"],
    prior_mean: Float[Array, "rows entries"],
    prior_std: Float[Array, "rows entries"],
    offset: Float[Array, "rows entries"],
) -> tuple[Float[Array, "rows entries"], Float[Array, ""]]:
    """Returns the effects at `offset` in their approximate posterior, and the offsets' log prior.

    This change of variables is exact, and it removes the funnel geometry for units with few trials
    and with many.
    """
    prior_precision = prior_std**-2
    factor = jnp.linalg.cholesky(precision + prior_precision[..., None] * jnp.eye(shift.shape[1]))
    posterior_shift = shift + prior_precision * prior_mean
    whitened_mean = solve_triangular(factor, posterior_shift[..., None], lower=True)
    effects = solve_triangular(factor.mT, whitened_mean + offset[..., None])[..., 0]
    log_jacobian = -jnp.log(jnp.diagonal(factor, axis1=1, axis2=2)).sum()
    return effects, log_jacobian + norm.logpdf(effects, prior_mean, prior_std).sum()


def _decode_cluster_offsets(
    study: Study,
    position: Position,
    unit_mean: Float[Array, "units entries"],
    unit_std: Float[Array, "units entries"],
) -> tuple[Float[Array, "clusters entries"], Float[Array, ""]]:
    """Returns the clusters' random effects, and the log prior of their offsets."""
    # Integrating a unit's own effect out leaves an approximate likelihood of its cluster's effect.
    precision = jnp.asarray(study.precision)
    gain = jnp.linalg.inv(jnp.eye(unit_std.shape[1]) + precision * unit_std[:, None, :] ** 2)
    unit_shift = jnp.matvec(gain, study.shift - jnp.matvec(precision, unit_mean))
    cluster_count = len(position.cluster_offset)
    return _transform_offsets(
        jax.ops.segment_sum(gain @ precision, study.cluster_index, cluster_count),
        jax.ops.segment_sum(unit_shift, study.cluster_index, cluster_count),
        jnp.zeros_like(position.cluster_offset),
        jnp.exp(position.cluster_log_std)[study.cluster_group_index],
        position.cluster_offset,
    )


def decode_position(
    latent: LatentModel, study: Study, position: Position
) -> tuple[Float[Array, "units entries"], Float[Array, ""]]:
    """Returns the units' coordinates, and the log prior density of `position`."""
    if len(position.mean):
        unit_mean = position.mean[study.group_index] + study.covariates @ position.coefficients
        unit_std = jnp.exp(position.log_std)[study.group_index]
    else:
        unit_mean = jnp.asarray(latent.mean_center[None])
        unit_std = jnp.asarray(latent.mean_std[None])
    log_prior = (
        norm.logpdf(position.mean, latent.mean_center, latent.mean_std).sum()
        + norm.logpdf(position.coefficients, 0, _EFFECT_PRIOR_FACTOR * latent.mean_std).sum()
        + latent.compute_std_log_prior(
            jnp.concatenate([position.log_std, position.cluster_log_std])
        )
    )
    if len(position.cluster_offset):
        effects, cluster_log_prior = _decode_cluster_offsets(study, position, unit_mean, unit_std)
        unit_mean += effects[study.cluster_index]
        log_prior += cluster_log_prior
    coordinates, unit_log_prior = _transform_offsets(
        jnp.asarray(study.precision), jnp.asarray(study.shift), unit_mean, unit_std, position.offset
    )
    return coordinates, log_prior + unit_log_prior


def compute_log_density(latent: LatentModel, study: Study, position: Position) -> Float[Array, ""]:
    """Returns the unnormalized log posterior density at `position`."""
    coordinates, log_prior = decode_position(latent, study, position)
    model = get_unconstrained_model(latent.model)
    return log_prior + compute_unit_log_likelihoods(model, study.batches, coordinates).sum()


def build_study(
    latent: LatentModel,
    partition: FitPartition,
    covariates: Float[np.ndarray, "units terms"],
    key: Array,
) -> tuple[Study, Position]:
    """Returns the study and a position near the posterior mean, from a hierarchical fit."""
    with warnings.catch_warnings():
        # This fit affects only the efficiency of the sampler, which has its own diagnostics.
        warnings.filterwarnings("ignore", "The hierarchical fit has not converged")
        solution = solve_fits(latent.model, partition, key, FitOptions(prior="group", shared=()))
    posteriors = [population.posterior for population in solution.populations]
    precision = partition.merge_populations([posterior.sites.precision for posterior in posteriors])
    shift = partition.merge_populations([posterior.sites.shift for posterior in posteriors])
    cluster_index = find_clusters(partition)
    _, first_unit_index = np.unique(cluster_index, return_index=True)
    study = Study(
        batches=build_block_batches(latent.model, partition),
        group_index=partition.population_index,
        covariates=(covariates - covariates.mean(axis=0)) / covariates.std(axis=0),
        cluster_index=cluster_index,
        cluster_group_index=partition.population_index[first_unit_index],
        precision=precision,
        shift=shift,
    )

    mean = np.array([posterior.population_mean for posterior in posteriors])
    variance = np.array([np.diag(posterior.population_covariance) for posterior in posteriors])
    has_clusters = len(first_unit_index) < len(partition)
    # With clusters, the two random effects start with half of the variance each.
    log_std = np.log(variance / (1 + has_clusters)) / 2
    entry_count = shift.shape[1]
    no_rows = np.zeros((0, entry_count))
    center = Position(
        mean=jnp.asarray(mean if len(partition) > 1 else no_rows),
        log_std=jnp.asarray(log_std if len(partition) > 1 else no_rows),
        offset=jnp.zeros(shift.shape),
        coefficients=jnp.zeros((covariates.shape[1], entry_count)),
        cluster_log_std=jnp.asarray(log_std if has_clusters else no_rows),
        cluster_offset=jnp.zeros((len(first_unit_index) if has_clusters else 0, entry_count)),
    )
    return study, center
