"""The structure of a hierarchical model: its design matrix, its clusters and its hyperprior."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

# The prior standard deviation of a covariate's effect, per standard deviation of the covariate, as
# a multiple of the hyperprior's standard deviation.
_EFFECT_PRIOR_SCALE = 2.0


class Hyperprior(NamedTuple):
    """The prior of a population's mean, in the unconstrained space.

    Attributes:
        mean: The mean of the prior.
        std: Its standard deviation, which also scales the priors of effects and covariances.
        is_shared: Whether each entry has one value for all units.
        bounds: The lower and upper limits of the population's mean, which are infinite by default.
    """

    mean: Float[np.ndarray, " entries"]
    std: Float[np.ndarray, " entries"]
    is_shared: Bool[np.ndarray, " entries"]
    bounds: Float[np.ndarray, "2 entries"]


class Design(NamedTuple):
    """The covariates and the participant of each unit. A unit is one fit.

    Attributes:
        covariates: The value of each term, without an intercept.
        cluster: The index of each unit's cluster, consecutive from 0. The units of a cluster share
            a random intercept.
    """

    covariates: Float[np.ndarray, "units terms"]
    cluster: Int[np.ndarray, " units"]

    @property
    def predictors(self) -> Float[np.ndarray, "units predictors"]:
        """The design matrix: an intercept and the centered covariates."""
        centered = self.covariates - self.covariates.mean(axis=0)
        return np.column_stack([np.ones(len(centered)), centered])

    @property
    def cluster_count(self) -> int:
        """The number of clusters."""
        return int(self.cluster.max()) + 1

    @property
    def has_repeated_measures(self) -> bool:
        """Whether any cluster has several units."""
        return self.cluster_count < len(self.cluster)

    def sum_by_cluster(
        self, values: Float[np.ndarray, " units *shape"]
    ) -> Float[np.ndarray, " clusters *shape"]:
        """Returns the sum of `values` over the units of each cluster."""
        order = np.argsort(self.cluster, kind="stable")
        starts = np.searchsorted(self.cluster[order], np.arange(self.cluster_count))
        return np.add.reduceat(values[order], starts)


def compute_coefficient_scales(
    design: Design, hyperprior: Hyperprior
) -> Float[np.ndarray, "predictors entries"]:
    """Returns the prior standard deviations of the intercept and the effects.

    A shared parameter does not depend on covariates, so the scale of its effects is 0.
    """
    effect_std = _EFFECT_PRIOR_SCALE * hyperprior.std * ~hyperprior.is_shared
    return np.vstack([hyperprior.std, effect_std / design.covariates.std(axis=0)[:, None]])


class Loadings:
    """The linear maps `Z[unit]` from the standardized coefficients to the units' means.

    There is a coefficient for each predictor and entry, with an independent standard normal prior.
    A unit's prior mean is `hyperprior.mean + Z[unit] @ coefficients`, with centered covariates.
    Each `Z` is a row of diagonal blocks, so products with it need no matrix multiplication.
    """

    def __init__(self, design: Design, hyperprior: Hyperprior) -> None:
        predictors = design.predictors
        self._scales = compute_coefficient_scales(design, hyperprior)
        self._diagonals = predictors[:, :, None] * self._scales
        self._predictor_products = predictors[:, :, None] * predictors[:, None, :]

    def to_dense(self) -> Float[np.ndarray, "units entries coefficients"]:
        """Returns `Z` as a dense array."""
        return self.multiply_left(np.eye(self._scales.shape[1]))

    def multiply_right(
        self, coefficients: Float[np.ndarray, " coefficients"]
    ) -> Float[np.ndarray, "units entries"]:
        """Returns `Z @ coefficients`."""
        return (self._diagonals * coefficients.reshape(self._scales.shape)).sum(axis=1)

    def multiply_left(
        self, matrices: Float[np.ndarray, "*batch rows entries"]
    ) -> Float[np.ndarray, "units rows coefficients"]:
        """Returns `matrices @ Z`, for one matrix or for a matrix per unit."""
        products = matrices[..., None, :] * self._diagonals[:, None]
        return products.reshape(*products.shape[:2], -1)

    def sum_information(
        self, precision: Float[np.ndarray, "units entries entries"]
    ) -> Float[np.ndarray, "coefficients coefficients"]:
        """Returns the sum of `Z.T @ precision @ Z` over the units."""
        blocks = np.tensordot(self._predictor_products, precision, axes=(0, 0))
        scales = self._scales.ravel()
        return blocks.swapaxes(1, 2).reshape(len(scales), -1) * np.outer(scales, scales)

    def project_covariance(
        self, covariance: Float[np.ndarray, "coefficients coefficients"]
    ) -> Float[np.ndarray, "units entries entries"]:
        """Returns `Z @ covariance @ Z.T` for each unit."""
        scaled = covariance * np.outer(self._scales, self._scales)
        blocks = scaled.reshape(*self._scales.shape, *self._scales.shape).swapaxes(1, 2)
        return np.tensordot(self._predictor_products, blocks)
