"""The fit of one parameter vector to a whole population, from which a hierarchical fit starts."""

import numpy as np
from jaxtyping import Float, Int

from jaxplan.core.errors import InputError
from jaxplan.core.model import Model
from jaxplan.core.transforms import BoundedTransform
from jaxplan.core.trials import Trials
from jaxplan.inference.hierarchical.design import Hyperprior
from jaxplan.inference.hierarchical.expected_cost import ExpectedCost, build_surrogate_cost
from jaxplan.inference.optimizers import newton
from jaxplan.inference.optimizers.objective import Objective, Quadratic, build_normal_cost
from jaxplan.runtime.pytrees import take_rows

# A surrogate's optima are located on the first number of trials, and compared on the second.
_MAX_SEARCH_TRIALS = 256
_MAX_COMPARISON_TRIALS = 1024
# Any other model's are located on enough units to reach both of these numbers.
_MIN_POOLED_UNITS = 16
_MIN_POOLED_TRIALS = 4096
_TOLERANCE = 0.3
# Minima within this squared distance, in posterior standard deviations, are the same optimum.
_MAX_DUPLICATE_DISTANCE = 4.0
_START_SEED = 0


def _make_starts(
    model: Model, hyperprior: Hyperprior, start_count: int
) -> Float[np.ndarray, "starts entries"]:
    """Returns `start_count` starting points: the hyperprior's mean, and others around it."""
    generator = np.random.default_rng(_START_SEED)
    z_scores = generator.standard_normal((start_count, len(hyperprior.mean)))
    z_scores[0] = 0
    # A model marks parameters as shared where they trade off, so optima differ most along those.
    is_shared = np.array([param.shared for param in BoundedTransform(model.spec).entry_specs])
    if is_shared.any():
        z_scores[1:3] = np.outer([1, -1], is_shared)[: start_count - 1]
    return hyperprior.mean + hyperprior.std * z_scores


def _pool_trials(
    model: Model, trials: Trials, trial_index: Int[np.ndarray, " pairs"], max_trial_count: int
) -> Objective:
    """Returns a surrogate's summed NLL of an even subsample of `trial_index`."""
    if len(trial_index) > max_trial_count:
        trial_index = trial_index[np.linspace(0, len(trial_index) - 1, max_trial_count).astype(int)]
    return build_surrogate_cost(model, trials, np.zeros_like(trial_index), trial_index)


def _pool_units(compute_cost: ExpectedCost, trial_counts: Int[np.ndarray, " units"]) -> Objective:
    """Returns the summed NLL of an even subsample of the units."""
    count = max(_MIN_POOLED_UNITS, round(_MIN_POOLED_TRIALS / trial_counts.mean()))
    unit_indices = np.unique(np.linspace(0, len(trial_counts) - 1, count).astype(int))

    def compute_pooled_cost(x: np.ndarray, fit_indices: np.ndarray) -> Quadratic:
        costs = compute_cost(x.repeat(len(unit_indices), axis=0), np.tile(unit_indices, len(x)))
        return Quadratic._make(np.sum(np.split(terms, len(x)), axis=1) for terms in costs)

    return compute_pooled_cost


def _find_distinct_optima(minima: newton.Minimum) -> Float[np.ndarray, "optima entries"]:
    """Returns the points of `minima` in order of increasing cost, without near duplicates."""
    cost = minima.likelihood.add(minima.prior)
    is_finite = newton.is_finite(cost)
    if not is_finite.any():
        raise InputError(
            "The likelihood or its gradient is not finite at any start. "
            "jaxplan.check_model may identify the cause."
        )
    order = np.flatnonzero(is_finite)[np.argsort(cost.value[is_finite], kind="stable")]
    points, hessians = take_rows((minima.x, cost.hessian), order)
    differences = points[:, None] - points
    precisions = newton.flip_negative_eigenvalues(hessians)
    distances = np.vecdot(differences, np.matvec(precisions, differences))
    is_duplicate = np.tril(distances < _MAX_DUPLICATE_DISTANCE, -1).any(axis=1)
    return points[~is_duplicate]


def _find_optima(
    model: Model, compute_cost: Objective, hyperprior: Hyperprior, start_count: int
) -> Float[np.ndarray, "optima entries"]:
    """Returns the distinct posterior modes that `start_count` searches find, best first."""
    minima = newton.minimize(
        compute_cost,
        build_normal_cost(hyperprior.mean, hyperprior.std),
        _make_starts(model, hyperprior, start_count),
        np.zeros(start_count, int),
        (np.array(-np.inf), np.array(np.inf)),
        _TOLERANCE,
    )
    return _find_distinct_optima(minima)


def fit_pooled_units(
    model: Model,
    compute_cost: ExpectedCost,
    trial_counts: Int[np.ndarray, " units"],
    hyperprior: Hyperprior,
    start_count: int,
) -> Float[np.ndarray, " entries"]:
    """Returns a point near the posterior mode of one parameter vector for all units."""
    return _find_optima(model, _pool_units(compute_cost, trial_counts), hyperprior, start_count)[0]


def fit_pooled_trials(
    model: Model,
    trials: Trials,
    trial_index: Int[np.ndarray, " pairs"],
    hyperprior: Hyperprior,
    start_count: int,
) -> Float[np.ndarray, " entries"]:
    """Returns the same as `fit_pooled_units`, for a surrogate that is evaluated by trial."""
    compute_cost = _pool_trials(model, trials, trial_index, _MAX_SEARCH_TRIALS)
    optima = _find_optima(model, compute_cost, hyperprior, start_count)
    if len(optima) == 1 or len(trial_index) <= _MAX_SEARCH_TRIALS:
        return optima[0]

    # Each optimum is ranked by the cost that one Newton step on the larger sample would reach.
    compute_prior_cost = build_normal_cost(hyperprior.mean, hyperprior.std)
    compute_cost = _pool_trials(model, trials, trial_index, _MAX_COMPARISON_TRIALS)
    unit_indices = np.zeros(len(optima), int)
    cost = compute_cost(optima, unit_indices).add(compute_prior_cost(optima, unit_indices))
    covariance = np.linalg.inv(newton.flip_negative_eigenvalues(cost.hessian))
    minimum_costs = cost.value - np.vecdot(cost.gradient, np.matvec(covariance, cost.gradient)) / 2
    return optima[minimum_costs.argmin()]
