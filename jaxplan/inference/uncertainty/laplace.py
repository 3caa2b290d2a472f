"""Standard errors from the Laplace approximation, and flags for unreliable estimates."""

import dataclasses
import math

import numpy as np
from jaxtyping import Bool, Float, Int, Shaped
lazy import pandas as pd
lazy from scipy import stats

from jaxplan.core.components import ExactLikelihood
from jaxplan.core.errors import InputError
from jaxplan.core.model import Model, Surrogate
from jaxplan.core.transforms import BoundedTransform
from jaxplan.inference.optimizers.newton import Minimum, flip_negative_eigenvalues
from jaxplan.inference.optimizers.objective import build_likelihood_cost
from jaxplan.inference.partitions import FitPartition

# The information matrix is regularized by a prior that is this many times as wide as the model's,
# so that one flat direction does not make the variance of every entry infinite.
_WEAK_PRIOR_SCALE = 3
# The distances from a bound, in coordinates, within which an estimate counts as on that bound.
_EXACT_BOUND_TOLERANCE = 1e-5
_INEXACT_BOUND_TOLERANCE = 0.01


def get_std_factor(model: Model, is_hierarchical: bool = False) -> float:
    """Returns the factor on posterior standard deviations that allows for a surrogate's error."""
    if model.supports(ExactLikelihood) or not model.supports(Surrogate):
        return 1.0
    inflation = model.require(Surrogate).model.std_inflation
    return inflation.hierarchical if is_hierarchical else inflation.separate


def compute_covariance(
    minimum: Minimum, max_std: float | Float[np.ndarray, " entries"] = 1e5
) -> Float[np.ndarray, "fits entries entries"]:
    """Returns the posterior covariances at `minimum`, with standard deviations below `max_std`."""
    hessian = flip_negative_eigenvalues(minimum.likelihood.hessian + minimum.prior.hessian)
    min_precision = np.eye(hessian.shape[1]) / np.square(max_std)
    return np.linalg.inv(hessian + min_precision)


def is_at_bound(
    transform: BoundedTransform, coordinates: Float[np.ndarray, "fits entries"], is_exact: bool
) -> Bool[np.ndarray, "fits entries"]:
    """Returns which `coordinates` lie on a bound or, unless `is_exact`, near one."""
    distance = np.minimum(coordinates - transform.lower, transform.upper - coordinates)
    return distance < (_EXACT_BOUND_TOLERANCE if is_exact else _INEXACT_BOUND_TOLERANCE)


def find_unidentified_estimates(
    transform: BoundedTransform, minimum: Minimum
) -> Bool[np.ndarray, "fits entries"]:
    """Returns where the likelihood alone gives a standard error above `transform.prior_std`."""
    # Without a plausible range or a prior, the estimate's magnitude is the only available scale.
    max_std = np.maximum(transform.prior_std, np.abs(minimum.x) * transform.has_unknown_scale)
    return is_unidentified(flip_negative_eigenvalues(minimum.likelihood.hessian), max_std)


def is_unidentified(
    information: Float[np.ndarray, "fits entries entries"],
    max_std: Float[np.ndarray, "*batch entries"],
) -> Bool[np.ndarray, "fits entries"]:
    """Returns where `information` implies a standard error above `max_std`."""
    prior_precision = np.eye(information.shape[1]) / (_WEAK_PRIOR_SCALE * max_std[..., None]) ** 2
    covariance = np.linalg.inv(information + prior_precision)
    return np.diagonal(covariance, axis1=1, axis2=2) > max_std**2


def check_level(level: object) -> None:
    """Raises `InputError` unless `level` is a number strictly between 0 and 1."""
    if not (isinstance(level, int | float) and 0 < level < 1):
        raise InputError(f"level must be between 0 and 1, such as 0.9, not {level!r}.")


def compute_critical_value(
    level: float, degrees_of_freedom: float | Shaped[np.ndarray, " *batch"] = np.inf
) -> float | Float[np.ndarray, " *batch"]:
    """Returns the half-width in standard errors of a two-sided Student's t interval."""
    check_level(level)
    return stats.t.ppf((1 + level) / 2, degrees_of_freedom)


def count_min_draws(level: float) -> int:
    """Returns the minimum number of draws whose range has a probability of at least `level`."""
    # The range of n draws contains another draw with probability (n - 1) / (n + 1).
    return math.ceil(round((1 + level) / (1 - level), 6))


@dataclasses.dataclass(frozen=True)
class ErrorDistribution:
    """The distribution of each fit's estimation error, in the coordinates of `BoundedTransform`.

    Attributes:
        laplace_covariance: The inverse Hessian, which assumes that all trials of a fit have the
            same parameters.
        sandwich_covariance: The sandwich estimate, clustered by participant. It is 0 for a fit to
            one participant.
        participant_counts: The number of participants in each fit.
    """

    laplace_covariance: Float[np.ndarray, "fits entries entries"]
    sandwich_covariance: Float[np.ndarray, "fits entries entries"]
    participant_counts: Int[np.ndarray, " fits"]

    @property
    def _degrees_of_freedom(self) -> Int[np.ndarray, "fits 1"]:
        """The degrees of freedom of `sandwich_covariance`."""
        return np.maximum(self.participant_counts - 1, 1)[:, None]

    def compute_half_width(self, level: float) -> Float[np.ndarray, "fits entries"]:
        """Returns the larger of the half-widths of the Laplace and the sandwich intervals."""
        laplace_std = np.sqrt(np.abs(np.linalg.diagonal(self.laplace_covariance)))
        sandwich_std = np.sqrt(np.abs(np.linalg.diagonal(self.sandwich_covariance)))
        return np.maximum(
            compute_critical_value(level) * laplace_std,
            compute_critical_value(level, self._degrees_of_freedom) * sandwich_std,
        )

    def sample_offsets(
        self, generator: np.random.Generator, draw_count: int
    ) -> Float[np.ndarray, "draws fits entries"]:
        """Returns `draw_count` draws of the errors.

        Along each generalized eigenvector of the two covariances, the larger variance applies.
        """
        cholesky_factor = np.linalg.cholesky(self.laplace_covariance)
        whitening = np.linalg.inv(cholesky_factor)
        whitened_covariance = whitening @ self.sandwich_covariance @ whitening.mT
        variance_ratios, eigenvectors = np.linalg.eigh(whitened_covariance)
        # Dividing by a chi-square draw gives the sandwich errors a Student's t distribution.
        degrees_of_freedom = self._degrees_of_freedom
        chi_square = generator.chisquare(
            degrees_of_freedom, (draw_count, *degrees_of_freedom.shape)
        )
        scales = np.sqrt(np.maximum(variance_ratios * degrees_of_freedom / chi_square, 1))
        noise = generator.standard_normal(scales.shape)
        return np.matvec(cholesky_factor @ eigenvectors, scales * noise)


def estimate_errors(model: Model, partition: FitPartition, minimum: Minimum) -> ErrorDistribution:
    """Returns the Laplace and the sandwich covariances of the estimates in `minimum`."""
    covariance = compute_covariance(minimum)
    # A cluster is the trials of one participant in one fit.
    participant_index = partition.trials.participant[partition.trial_index]
    participant_stride = int(participant_index.max()) + 1
    cluster_keys, cluster_index = np.unique(
        partition.fit_index * participant_stride + participant_index, return_inverse=True
    )
    cluster_fit_index = cluster_keys // participant_stride
    participant_counts = np.bincount(cluster_fit_index)

    scatter = np.zeros_like(covariance)
    if participant_counts.max() > 1:
        order = np.argsort(cluster_index, kind="stable")
        compute_cost = build_likelihood_cost(
            model, partition.trials, cluster_index[order], partition.trial_index[order]
        )
        costs = compute_cost(minimum.x[cluster_fit_index], np.arange(len(cluster_keys)))
        gradients = costs.gradient
        fit_offsets = np.cumsum(participant_counts) - participant_counts
        mean_gradients = np.add.reduceat(gradients, fit_offsets) / participant_counts[:, None]
        gradients -= mean_gradients[cluster_fit_index]
        np.add.at(scatter, cluster_fit_index, gradients[:, :, None] * gradients[:, None, :])
        bessel_correction = participant_counts / np.maximum(participant_counts - 1, 1)
        scatter *= bessel_correction[:, None, None]
    return ErrorDistribution(
        laplace_covariance=covariance * get_std_factor(model) ** 2,
        sandwich_covariance=covariance @ scatter @ covariance,
        participant_counts=participant_counts,
    )


def build_long_table(
    labels: pd.DataFrame, parameter_names: list[str], **columns: Shaped[np.ndarray, "rows names"]
) -> pd.DataFrame:
    """Returns a table of `columns`, with a row for each row of `labels` and each parameter."""
    label_index = np.arange(len(labels)).repeat(len(parameter_names))
    table = labels.iloc[label_index].reset_index(drop=True)
    flat_columns = {name: np.ravel(values) for name, values in columns.items()}
    return table.assign(parameter=parameter_names * len(labels), **flat_columns)
