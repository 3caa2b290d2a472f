"""Correction of a surrogate's fit by simulating the model itself.

Near an estimate, the surrogate's error in the log likelihood is close to linear. Its gradient is
estimated by regression, from inverse binomial sampling at random points around the estimate.
"""

import jax
import numpy as np
from jax import Array
from jaxtyping import Float

from jaxplan.core.model import Model, Surrogate
from jaxplan.core.transforms import BoundedTransform
from jaxplan.core.trials import Trials
from jaxplan.inference.likelihood.scoring import log_likelihood
from jaxplan.runtime.prng import make_numpy_generator

# The standard deviation of the points, in standard errors of the estimate. A larger value reduces
# the variance of the gradient, but assumes that the error is linear over a larger region.
_POINT_STD = 1.5
_MAX_CHUNK_ROWS = 2**16


def _measure_surrogate_errors(
    model: Model, trials: Trials, points: Float[np.ndarray, "points entries"], key: Array
) -> Float[np.ndarray, " points"]:
    """Returns the model's summed NLL minus its surrogate's, at each of `points`."""
    point_index, trial_index = np.divmod(np.arange(len(points) * len(trials)), len(trials))
    # Each point gets a copy of the trials with distinct block numbers, so that no state is shared.
    _, block_index = np.unique(trials.block, return_inverse=True)
    repeated_block = block_index[trial_index] + point_index * len(trials)
    repeated_trials = trials[trial_index].replace(block=repeated_block.astype(np.int32))
    params = BoundedTransform(model.spec).to_params(points[point_index])
    simulated = log_likelihood(model, params, repeated_trials, key=key)
    approximated = log_likelihood(model.require(Surrogate).model, params, repeated_trials)
    return np.bincount(point_index, approximated.value - simulated.value)


def estimate_gradient_correction(
    model: Model,
    trials: Trials,
    x: Float[np.ndarray, " entries"],
    covariance: Float[np.ndarray, "entries entries"],
    key: Array,
    point_count: int,
) -> Float[np.ndarray, " entries"]:
    """Returns the term to add to the gradient of the surrogate's NLL near an estimate.

    The term is shrunk toward 0 in proportion to its sampling noise, so it is 0 for a surrogate
    without a detectable error.

    Args:
        model: A model with a surrogate.
        trials: The training trials of one fit.
        x: The estimate, in the coordinates of `BoundedTransform`.
        covariance: The covariance of the estimate.
        key: The random key for the points and the simulations.
        point_count: The number of points at which the error is measured.
    """
    dimension = len(x)
    cholesky = np.linalg.cholesky(covariance)
    z_scores = _POINT_STD * make_numpy_generator(key).standard_normal((point_count, dimension))
    points = BoundedTransform(model.spec).clip(x + z_scores @ cholesky.T)
    chunk_size = max(_MAX_CHUNK_ROWS // len(trials), 1)
    chunk_errors = []
    for start in range(0, point_count, chunk_size):
        chunk = points[start : start + chunk_size]
        chunk_key = jax.random.fold_in(key, start)
        chunk_errors.append(_measure_surrogate_errors(model, trials, chunk, chunk_key))
    errors = np.concatenate(chunk_errors)

    # Ordinary least squares on the whitened points estimates the noise and signal variances.
    design = np.linalg.solve(cholesky, (points - points.mean(axis=0)).T).T
    errors -= errors.mean()
    gram = design.T @ design
    gradient, *_ = np.linalg.lstsq(design, errors)
    noise_variance = np.sum((errors - design @ gradient) ** 2) / (point_count - dimension - 1)
    signal_variance = np.mean(gradient**2 - noise_variance * np.diag(np.linalg.pinv(gram)))
    if signal_variance <= 0:
        return np.zeros(dimension)

    # Their ratio is the penalty of a ridge regression, whose result is mapped back from whitening.
    penalty = noise_variance / signal_variance * np.eye(dimension)
    ridge_gradient = np.linalg.solve(gram + penalty, design.T @ errors)
    return np.linalg.solve(cholesky.T, ridge_gradient)
