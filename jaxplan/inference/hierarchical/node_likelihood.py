"""The likelihood of each unit at many points, which are the nodes of a quadrature rule.

The nodes of a unit share its trials, so they form the innermost axis and XLA vectorizes over them.
"""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float, Int

from jaxplan.core.model import Model
from jaxplan.core.trials import Trials
from jaxplan.inference.optimizers.runs import (
    RunInputs,
    RunLoader,
    RunTable,
    choose_batch_size,
    compute_run_nll,
)
from jaxplan.inference.unconstrained import get_unconstrained_model
from jaxplan.runtime.batching import map_rows
from jaxplan.runtime.pytrees import take_rows
from jaxplan.runtime.xla import call_fused

# Up to this dimension, forward-mode differentiation compiles and runs faster than reverse mode.
_MAX_FORWARD_MODE_DIMENSION = 8


def _compute_nlls(model: Model, runs: RunInputs) -> tuple[Float[Array, "runs nodes"]]:
    compute_node_nlls = jax.vmap(functools.partial(compute_run_nll, model), (0, None, None))
    return (jax.vmap(compute_node_nlls)(*runs),)  # type: ignore[arg-type]


def _compute_nlls_and_gradients(
    model: Model, runs: RunInputs
) -> tuple[Float[Array, "runs nodes"], Float[Array, "runs nodes entries"]]:
    points = jnp.asarray(runs.x)

    def compute_nlls(x: Array) -> Array:
        return _compute_nlls(model, runs._replace(x=x))[0]

    def differentiate_along(direction: Array) -> tuple[Array, Array]:
        return jax.jvp(compute_nlls, (points,), (jnp.broadcast_to(direction, points.shape),))

    dimension = points.shape[-1]
    if dimension <= _MAX_FORWARD_MODE_DIMENSION:
        return jax.vmap(differentiate_along, out_axes=(None, -1))(jnp.eye(dimension))
    nlls, pullback = jax.vjp(compute_nlls, points)
    (gradients,) = pullback(jnp.ones_like(nlls))
    return nlls, gradients


def _evaluate_batch(
    static: tuple[Model, bool], shared: None, runs: RunInputs, is_valid: Array
) -> tuple[Array, ...]:
    """Evaluates every node of every run, as a batched function for `map_rows`."""
    model, has_gradients = static
    function = _compute_nlls_and_gradients if has_gradients else _compute_nlls
    return call_fused(functools.partial(function, model), runs)


def _evaluate_runs(
    model: Model, has_gradients: bool, get_inputs: RunLoader, run_count: int
) -> tuple[np.ndarray, ...]:
    first_run = take_rows(get_inputs(np.arange(1)), 0)
    batch_size = choose_batch_size(model, first_run._replace(x=first_run.x[0]), len(first_run.x))
    static = model, has_gradients
    return map_rows(
        _evaluate_batch, static, None, get_inputs, run_count, batch_size, is_batched=True
    )


class NodeLikelihood:
    """The negative log likelihoods of some units, as functions in the unconstrained space.

    Args:
        model: A model with an exact likelihood or a surrogate.
        trials: The trials of all units.
        unit_index: The unit of each (unit, trial) pair, in ascending order.
        trial_index: The trial of each pair, which contributes to that unit's likelihood.
    """

    def __init__(
        self,
        model: Model,
        trials: Trials,
        unit_index: Int[np.ndarray, " pairs"],
        trial_index: Int[np.ndarray, " pairs"],
    ) -> None:
        self._model = get_unconstrained_model(model)
        self._runs = RunTable(self._model, trials, unit_index, trial_index)

    def compute_nlls(
        self,
        points: Float[np.ndarray, "units nodes entries"],
        unit_indices: Int[np.ndarray, " units"],
    ) -> Float[np.ndarray, "units nodes"]:
        """Returns the NLL of each of `unit_indices` at its `points`."""
        nlls = np.zeros(points.shape[:2])
        evaluate_runs = functools.partial(_evaluate_runs, self._model, False)
        self._runs.accumulate_terms([nlls], evaluate_runs, points, unit_indices)
        return nlls

    def compute_nlls_and_gradients(
        self,
        points: Float[np.ndarray, "units nodes entries"],
        unit_indices: Int[np.ndarray, " units"],
    ) -> tuple[Float[np.ndarray, "units nodes"], Float[np.ndarray, "units nodes entries"]]:
        """Returns the result of `compute_nlls`, and its gradient at each point."""
        totals = np.zeros(points.shape[:2]), np.zeros(points.shape)
        evaluate_runs = functools.partial(_evaluate_runs, self._model, True)
        self._runs.accumulate_terms(totals, evaluate_runs, points, unit_indices)
        return totals
