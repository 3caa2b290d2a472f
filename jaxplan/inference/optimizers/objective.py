"""The negative log likelihood and log prior of many fits at once, with gradients and Hessians."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float, Int

from jaxplan.core.components import ExactLikelihood, Learning
from jaxplan.core.model import Model
from jaxplan.core.params import log_prior
from jaxplan.core.transforms import BoundedTransform
from jaxplan.core.trials import Trials
from jaxplan.inference.optimizers.runs import (
    SMALL_BATCH_SIZE,
    RunInputs,
    RunLoader,
    RunTable,
    choose_batch_size,
    compute_run_nll,
)
from jaxplan.inference.simulation.replay import TrialRecord
from jaxplan.runtime.batching import map_rows
from jaxplan.runtime.pytrees import take_rows
from jaxplan.runtime.xla import call_fused


class Quadratic(NamedTuple):
    """The second-order Taylor expansion of a function at several points.

    The fields are JAX arrays within compiled code, and NumPy arrays elsewhere.
    """

    value: Float[Any, " points"]
    gradient: Float[Any, "points entries"]
    hessian: Float[Any, "points entries entries"]

    @classmethod
    def zeros(cls, point_count: int, dimension: int) -> Quadratic:
        """Returns the expansion of the zero function."""
        return cls(
            value=np.zeros(point_count),
            gradient=np.zeros((point_count, dimension)),
            hessian=np.zeros((point_count, dimension, dimension)),
        )

    def add(self, other: Quadratic) -> Quadratic:
        """Returns the sum of this expansion and `other`, which is at the same points."""
        return Quadratic(
            value=self.value + other.value,
            gradient=self.gradient + other.gradient,
            hessian=self.hessian + other.hessian,
        )


# A cost as a function `(x, fit_indices)` of some points and the fit that each belongs to.
Objective = Callable[[Float[np.ndarray, "points entries"], Int[np.ndarray, " points"]], Quadratic]


def _compute_expansion(
    function: Callable[[Array], Array], x: Float[Array, "points entries"]
) -> Quadratic:
    """Returns the expansion of a batched `function`, by forward-over-reverse differentiation."""

    def compute_gradient_and_value(x: Array) -> tuple[Array, Array]:
        value, pullback = jax.vjp(function, x)
        (gradient,) = pullback(jnp.ones_like(value))
        return gradient, value

    def compute_hessian_row(direction: Array) -> tuple[Array, Array, Array]:
        tangent = jnp.broadcast_to(direction, x.shape)
        return jax.jvp(compute_gradient_and_value, (x,), (tangent,), has_aux=True)

    # The directions form the outer axis, so that XLA vectorizes across the points.
    directions = jnp.eye(x.shape[1])
    gradient, hessian, value = jax.vmap(compute_hessian_row, out_axes=(None, 1, None))(directions)
    return Quadratic(value, gradient, hessian)


def _compute_run_nll_and_gradient(
    model: Model, shared: None, run: RunInputs, is_valid: Array
) -> tuple[Array, Array]:
    """Returns the NLL of one run and its gradient, as a function for `map_rows`."""
    return jax.value_and_grad(compute_run_nll, argnums=1)(model, *run)


def _compute_run_expansions(
    model: Model, shared: None, runs: RunInputs, is_valid: Array
) -> Quadratic:
    """Returns the expansion of each run's NLL, as a batched function for `map_rows`."""
    compute_nlls = jax.vmap(functools.partial(compute_run_nll, model))

    def expand_nlls(x: Array, records: TrialRecord, is_scored: Array) -> Quadratic:
        return _compute_expansion(lambda x: compute_nlls(x, records, is_scored), x)

    return call_fused(expand_nlls, *runs)


def _evaluate_runs(model: Model, get_inputs: RunLoader, pair_count: int) -> Quadratic:
    """Returns the expansion of the NLL for each pair of a point and a run."""
    if model.supports(ExactLikelihood) or model.supports(Learning):
        batch_size = choose_batch_size(model, take_rows(get_inputs(np.arange(1)), 0))
        return map_rows(
            _compute_run_expansions,
            model,
            None,
            get_inputs,
            pair_count,
            batch_size,
            is_batched=True,
        )
    # A surrogate's second derivatives are slow and noisy. The outer product of each trial's
    # gradient approximates the Hessian at no further cost.
    value, gradient = map_rows(
        _compute_run_nll_and_gradient, model, None, get_inputs, pair_count, SMALL_BATCH_SIZE
    )
    return Quadratic(value, gradient, gradient[:, :, None] * gradient[:, None, :])


def build_likelihood_cost(
    model: Model,
    trials: Trials,
    fit_index: Int[np.ndarray, " pairs"],
    trial_index: Int[np.ndarray, " pairs"],
) -> Objective:
    """Returns each fit's summed NLL, as a function of the coordinates of `BoundedTransform`.

    Args:
        model: The model. Its surrogate is used if it has no exact likelihood.
        trials: The trials of all fits.
        fit_index: The fit of each pair of a fit and one of its training trials, sorted.
        trial_index: The trial of each such pair.
    """
    runs = RunTable(model, trials, fit_index, trial_index)

    def compute_cost(x: np.ndarray, fit_indices: np.ndarray) -> Quadratic:
        total = Quadratic.zeros(*x.shape)
        runs.accumulate_terms(total, functools.partial(_evaluate_runs, model), x, fit_indices)
        return total

    return compute_cost


@functools.partial(jax.jit, static_argnums=0)
def _compute_prior_expansion(model: Model, x: Float[Array, "points entries"]) -> Quadratic:
    """Returns the expansion of the negative log prior at one batch of points."""
    to_params = BoundedTransform(model.spec).to_params
    return _compute_expansion(jax.vmap(lambda x: -log_prior(model.spec, to_params(x))), x)


def compute_prior_cost(
    model: Model, x: Float[np.ndarray, "points entries"], fit_indices: np.ndarray | None
) -> Quadratic:
    """Returns the negative log density of the priors in `model.spec`, which all fits share."""
    # This avoids `map_rows`, whose code would round differently for several devices than for one.
    padded_x = np.pad(x, [(0, -len(x) % SMALL_BATCH_SIZE), (0, 0)])
    batches = padded_x.reshape(-1, SMALL_BATCH_SIZE, x.shape[1])
    costs = [_compute_prior_expansion(model, batch) for batch in batches]
    return jax.tree.map(lambda *leaves: np.concatenate(leaves, dtype=float)[: len(x)], *costs)


def compute_flat_cost(
    x: Float[np.ndarray, "points entries"], fit_indices: Int[np.ndarray, " points"]
) -> Quadratic:
    """Returns the cost of a flat prior, which is 0."""
    return Quadratic.zeros(*x.shape)


def build_normal_cost(
    mean: Float[np.ndarray, " entries"], std: Float[np.ndarray, " entries"]
) -> Objective:
    """Returns the negative log density of independent normal distributions, up to a constant."""

    def compute_cost(x: np.ndarray, fit_indices: np.ndarray) -> Quadratic:
        z_scores = (x - mean) / std
        hessian = np.tile(np.diag(1 / std**2), (len(x), 1, 1))
        return Quadratic(np.vecdot(z_scores, z_scores) / 2, z_scores / std, hessian)

    return compute_cost
