"""The probability of every square under a model, which for a simulator must be estimated."""

import numpy as np
from jax import Array
from jaxtyping import Float

from jaxplan.board import SQUARES
from jaxplan.core.components import ActionTable
from jaxplan.core.errors import InputError
from jaxplan.core.model import Model, Surrogate, get_parameter_shapes
from jaxplan.core.params import as_arrays
from jaxplan.core.trials import Trials
from jaxplan.inference.likelihood.scoring import Likelihood, log_probs
from jaxplan.inference.simulation.sampling import simulate
from jaxplan.runtime.pytrees import PyTree, take_rows

# Fewer draws take less time than compiling a surrogate.
_MIN_DRAWS_FOR_SURROGATE = 50_000
_CRITICAL_Z_SCORE = 2.0


def _simulate_probabilities(
    model: Model, params: PyTree, moves: Trials, key: Array | None, sample_count: int
) -> Float[np.ndarray, "moves 36"]:
    """Returns the frequencies of simulated moves, mixed with a uniform lapse distribution.

    Lapses are added analytically instead of being sampled, so no legal move has probability 0.
    """
    params = as_arrays(params)
    lapse_rate: np.ndarray = np.zeros(len(moves))
    if get_parameter_shapes(model).get("lapse_rate") == ():
        lapse_rate = lapse_rate + params["lapse_rate"]
        params = {**params, "lapse_rate": 0.0}
    # Without a known lapse rate, the uniform distribution has the weight of one extra draw.
    lapse_rate = np.where(lapse_rate > 0, lapse_rate, 1 / (sample_count + 1))[:, None]

    draws = simulate(model, params, moves, key=key, samples=sample_count)  # type: ignore[arg-type]
    # Offsetting each row's squares lets one `bincount` make the histograms of all rows.
    flat_indices = draws + SQUARES * np.arange(len(moves))[:, None]
    counts = np.bincount(flat_indices.ravel(), minlength=len(moves) * SQUARES).reshape(-1, SQUARES)
    is_empty = moves.observation.board == 0
    uniform = is_empty / is_empty.sum(axis=1, keepdims=True)
    return (1 - lapse_rate) * counts / sample_count + lapse_rate * uniform


def _is_more_accurate_than_draws(
    log_probabilities: Float[np.ndarray, " moves"], likelihood: Likelihood, sample_count: int
) -> bool:
    """Returns whether `log_probabilities` of the played moves beat `sample_count` draws.

    `likelihood` has unbiased estimates of the true values and of their variances, which gives the
    mean of `p * error**2`. For the log of a frequency, that mean is `(1 - p) / sample_count`.
    """
    probabilities = np.exp(log_probabilities)
    squared_errors = (log_probabilities - likelihood.value) ** 2 - likelihood.variance
    excess = probabilities * squared_errors - (1 - probabilities) / sample_count
    return bool(excess.mean() + _CRITICAL_Z_SCORE * excess.std() / np.sqrt(len(excess)) < 0)


def compute_probabilities(
    model: Model,
    params: PyTree,
    moves: Trials,
    likelihood: Likelihood,
    key: Array | None,
    sample_count: int,
) -> Float[np.ndarray, "moves 36"]:
    """Returns move probabilities that are at least as accurate as `sample_count` draws per move.

    They are exact if `model` has `log_probs`. Otherwise they are the surrogate's, if the simulated
    `likelihood` of these `moves` shows that it is accurate enough, or else frequencies of draws.
    """
    if model.supports(ActionTable):
        return np.exp(log_probs(model, params, moves), dtype=float)
    if model.supports(Surrogate) and len(moves) * sample_count >= _MIN_DRAWS_FOR_SURROGATE:
        try:
            table = log_probs(model.require(Surrogate).model, params, moves)
        except InputError:  # The surrogate does not cover these parameters.
            return _simulate_probabilities(model, params, moves, key, sample_count)
        played = table[np.arange(len(moves)), moves.action]
        played, likelihood = take_rows((played, likelihood), likelihood.scored)
        if _is_more_accurate_than_draws(played, likelihood, sample_count):
            return np.exp(table, dtype=float)
    return _simulate_probabilities(model, params, moves, key, sample_count)
