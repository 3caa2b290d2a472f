"""The negative log likelihood of each unit and its derivatives, averaged over a posterior.

A Laplace approximation expands a likelihood at the posterior's mode, which is biased where the
likelihood is skewed or bounded, and more so with few trials. Averaging the gradient and the Hessian
over the posterior instead gives the Gaussian variational approximation (Opper and Archambeau,
2009), whose mean accounts for the skew.
"""

import functools
import math
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike
from jaxtyping import Float, Int, UInt32

from jaxplan.core.components import ActionTable, ExactLikelihood, Learning, Observation
from jaxplan.core.model import Model, Surrogate
from jaxplan.core.transforms import BoundedTransform
from jaxplan.core.trials import Trials
from jaxplan.inference.hierarchical.node_likelihood import NodeLikelihood
from jaxplan.inference.optimizers.matrices import compute_matrix_power
from jaxplan.inference.optimizers.objective import Quadratic
from jaxplan.inference.unconstrained import get_unconstrained_model, get_unconstrained_transform
from jaxplan.runtime.batching import map_rows
from jaxplan.runtime.pytrees import take_rows

# The nodes are a fixed quadrature rule, so that estimates do not depend on the caller's key.
_NODE_SEED = 0
_NODE_SET_COUNT = 64
# The number of nodes is rounded up to fill SIMD vectors of 8 lanes.
_NODE_PAIRS_PER_VECTOR = 4
_FINITE_DIFFERENCE_STEP = 0.01
_TRIAL_NODE_COUNT = 4099
# Small batches keep a network's activations in the processor's cache.
_BATCH_SIZE = 32


class ExpectedCost(Protocol):
    """The signature of a function that averages the costs of units over their posteriors."""

    def __call__(
        self,
        mean: Float[np.ndarray, "units entries"],
        unit_indices: Int[np.ndarray, " units"],
        root: Float[np.ndarray, "units entries entries"] | None = None,
        subset: slice | None = None,
        /,
    ) -> Quadratic:
        """Returns the NLL of some units and its derivatives, averaged over normal distributions.

        Args:
            mean: The mean of each distribution, in the unconstrained space.
            unit_indices: The unit to which each distribution belongs.
            root: The symmetric square root of each covariance. With `None`, the cost is evaluated
                at `mean` alone.
            subset: The trials of each unit that a rough evaluation includes, at one node each. It
                applies only to a model for which `is_evaluated_by_trial` is true.
        """


class _TrialNode(NamedTuple):
    """One trial at one quadrature node. `node_index` seeds the estimate of its information."""

    coordinates: Float[ArrayLike, "*batch entries"]
    observation: Observation
    action: Int[ArrayLike, " *batch"]
    node_index: UInt32[ArrayLike, " *batch"]


@functools.lru_cache(maxsize=16)
def _make_nodes(
    set_count: int, node_count: int, dimension: int
) -> Float[np.ndarray, "sets nodes entries"]:
    """Returns sets of normal nodes, each with an identity second moment."""
    nodes = np.random.default_rng(_NODE_SEED).standard_normal((set_count, node_count, dimension))
    return nodes @ compute_matrix_power(nodes.mT @ nodes / node_count, -0.5)


def build_exact_cost(likelihood: NodeLikelihood) -> ExpectedCost:
    """Returns a cost that averages each unit's NLL and its gradient over antithetic nodes."""

    def compute_expected_cost(
        mean: Float[np.ndarray, "units entries"],
        unit_indices: Int[np.ndarray, " units"],
        root: Float[np.ndarray, "units entries entries"] | None = None,
        subset: slice | None = None,
    ) -> Quadratic:
        dimension = mean.shape[1]
        if root is None:
            root = _FINITE_DIFFERENCE_STEP * np.eye(dimension)[None]
        pair_count = math.ceil((dimension + 2) / _NODE_PAIRS_PER_VECTOR) * _NODE_PAIRS_PER_VECTOR
        nodes = _make_nodes(_NODE_SET_COUNT, pair_count, dimension)[unit_indices % _NODE_SET_COUNT]
        nodes = np.concatenate([nodes, -nodes], axis=1)
        points = mean[:, None] + nodes @ root
        nlls, gradients = likelihood.compute_nlls_and_gradients(points, unit_indices)
        # By Stein's lemma, the regression of the gradient on the nodes is the mean Hessian. It is
        # smoother than a mean over the nodes, where a learner's Hessian can have narrow peaks.
        hessian = np.linalg.solve(root, nodes.mT @ gradients / (2 * pair_count))
        return Quadratic(nlls.mean(axis=1), gradients.mean(axis=1), (hessian + hessian.mT) / 2)

    return compute_expected_cost


def _differentiate_trial(
    model: Model, node: _TrialNode
) -> tuple[Float[Array, ""], Float[Array, " entries"], Float[Array, " entries"]]:
    """Returns a trial's NLL, its gradient, and a random factor of its information.

    The outer product of the factor is an unbiased estimate of the Fisher information, and costs one
    backward pass. That of the gradient would be far too small where a rare action was not seen.
    """

    def compute_log_probs(coordinates: Float[Array, " entries"]) -> Float[Array, " actions"]:
        log_probs = model.require(Surrogate).model.require(ActionTable).log_probs
        params = BoundedTransform(model.spec).to_params(coordinates)
        return log_probs(params, node.observation, None)

    log_probs, apply_vjp = jax.vjp(compute_log_probs, node.coordinates)
    key = jax.random.fold_in(jax.random.key(_NODE_SEED), node.node_index)
    signs = jax.random.rademacher(key, log_probs.shape, log_probs.dtype)
    # Two backward passes in turn are faster on a CPU than one under vmap.
    (gradient,) = apply_vjp(-jax.nn.one_hot(node.action, len(log_probs), dtype=log_probs.dtype))
    (factor,) = apply_vjp(signs * jnp.exp(log_probs / 2))
    return -log_probs[node.action], gradient, factor


def _differentiate_trials(model: Model, shared: None, nodes: _TrialNode, is_valid: Array) -> Any:
    """Applies `_differentiate_trial` to a batch, as a batched function for `map_rows`."""
    return jax.vmap(functools.partial(_differentiate_trial, model))(nodes)


def build_surrogate_cost(
    model: Model,
    trials: Trials,
    unit_index: Int[np.ndarray, " pairs"],
    trial_index: Int[np.ndarray, " pairs"],
) -> ExpectedCost:
    """Returns a cost that evaluates the surrogate at a separate antithetic node pair per trial.

    Two passes over the trials therefore average over many nodes. The arguments are those of
    `NodeLikelihood`.
    """
    transform = get_unconstrained_transform(model)
    unconstrained_model = get_unconstrained_model(model)

    def compute_expected_cost(
        mean: Float[np.ndarray, "units entries"],
        unit_indices: Int[np.ndarray, " units"],
        root: Float[np.ndarray, "units entries entries"] | None = None,
        subset: slice | None = None,
    ) -> Quadratic:
        dimension = mean.shape[1]
        nodes = _make_nodes(1, _TRIAL_NODE_COUNT, dimension)[0]
        node_count = 1 if root is None or subset else 2
        # Index `2 * i` is the first node of `trial_index[i]`, and `2 * i + 1` is its negation.
        indices_by_unit = []
        points_by_unit = []
        unit_ranges = np.searchsorted(unit_index, np.c_[unit_indices, unit_indices + 1])
        for row_index, (start, stop) in enumerate(unit_ranges):
            indices = np.arange(2 * start, 2 * stop, 2 // node_count)[subset or slice(None)]
            offsets = np.zeros((len(indices), dimension))
            if root is not None:
                offsets = nodes[indices // 2 % len(nodes)] @ root[row_index]
                offsets[indices % 2 == 1] *= -1
            indices_by_unit.append(indices)
            points_by_unit.append(mean[row_index] + offsets)
        node_index = np.concatenate(indices_by_unit)
        points = np.concatenate(points_by_unit)
        if not len(points):
            return Quadratic.zeros(*mean.shape)

        def get_rows(row_indices: Int[np.ndarray, " rows"]) -> _TrialNode:
            row_node_index = node_index[row_indices]
            row_trial_index = trial_index[row_node_index // 2]
            observation, action = take_rows((trials.observation, trials.action), row_trial_index)
            return _TrialNode(
                points[row_indices], observation, action, row_node_index.astype(np.uint32)
            )

        values, gradients, factors = map_rows(
            _differentiate_trials,
            unconstrained_model,
            None,
            get_rows,
            len(points),
            _BATCH_SIZE,
            is_batched=True,
        )
        unit_offsets = np.cumsum([len(indices) for indices in indices_by_unit])[:-1]

        def sum_by_unit(
            terms: Float[np.ndarray, " nodes *shape"],
        ) -> Float[np.ndarray, " units *shape"]:
            sums = [rows.sum(axis=0, dtype=float) for rows in np.split(terms, unit_offsets)]
            return np.array(sums) / node_count

        factors_by_unit = np.split(factors.astype(float), unit_offsets)
        information = np.array([rows.T @ rows for rows in factors_by_unit]) / node_count
        # Near a bound the Fisher information vanishes faster than the Hessian, most of which then
        # comes from the transform. Without that term, the population's variances diverge.
        diagonal = sum_by_unit(gradients * transform.compute_derivative_ratio(points))
        hessian = information + diagonal[..., None] * np.eye(dimension)
        return Quadratic(sum_by_unit(values), sum_by_unit(gradients), hessian)

    return compute_expected_cost


def is_evaluated_by_trial(model: Model) -> bool:
    """Returns whether `model` is fitted through a surrogate that has no state."""
    return not (model.supports(ExactLikelihood) or model.supports(Learning))
