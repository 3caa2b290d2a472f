"""A damped Newton method with box constraints, for a batch of small independent problems."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int
from numpy.typing import ArrayLike

from jaxplan.inference.optimizers.matrices import map_eigenvalues
from jaxplan.inference.optimizers.objective import Objective, Quadratic
from jaxplan.runtime.pytrees import take_rows

_MAX_ITERATIONS = 200
_ACTIVE_SET_ITERATIONS = 3
# The trust radius limits the largest entry of a step.
_INITIAL_TRUST_RADIUS = 2.0
# This keeps the Newton system invertible where the Hessian is singular.
_MIN_DAMPING = 1e-8
# Thresholds on the gain ratio, which is the actual decrease in cost over the predicted decrease.
_POOR_GAIN_RATIO = 0.25
_GOOD_GAIN_RATIO = 0.6
_EXCELLENT_GAIN_RATIO = 0.9


class Minimum(NamedTuple):
    """The result of `minimize`.

    Attributes:
        x: The final point of each problem.
        likelihood: The expansion of the likelihood cost at `x`.
        prior: The expansion of the prior cost at `x`.
        converged: Whether each problem met the tolerance.
    """

    x: Float[np.ndarray, "problems entries"]
    likelihood: Quadratic
    prior: Quadratic
    converged: Bool[np.ndarray, " problems"]


class _Iterate(NamedTuple):
    """A point for each problem, with both costs and their sum at that point."""

    x: Float[np.ndarray, "problems entries"]
    likelihood: Quadratic
    prior: Quadratic
    total: Quadratic

    def get_arrays(self) -> list[np.ndarray]:
        """Returns every array of the record, in a fixed order."""
        return [self.x, *self.likelihood, *self.prior, *self.total]


class _Step(NamedTuple):
    """A proposed change in `x`, and the decrease in cost that the quadratic predicts for it."""

    delta: Float[np.ndarray, "problems entries"]
    predicted_decrease: Float[np.ndarray, " problems"]


def flip_negative_eigenvalues(
    hessian: Float[np.ndarray, "*batch entries entries"],
) -> Float[np.ndarray, "*batch entries entries"]:
    """Returns `hessian` with each eigenvalue replaced by its absolute value."""
    return map_eigenvalues(np.abs, hessian)


def is_finite(cost: Quadratic) -> Bool[np.ndarray, " points"]:
    """Returns whether the value, gradient and Hessian of `cost` are finite at each point."""
    return np.isfinite(cost.value + cost.gradient.sum(axis=1) + cost.hessian.sum(axis=(1, 2)))


def _compute_step(
    cost: Quadratic,
    min_delta: Float[np.ndarray, "problems entries"],
    max_delta: Float[np.ndarray, "problems entries"],
    damping: Float[np.ndarray, " problems"],
    trust_radius: Float[np.ndarray, " problems"],
) -> _Step:
    """Returns damped Newton steps from `min_delta` to `max_delta`, within `trust_radius`."""
    gradient = cost.gradient
    hessian = flip_negative_eigenvalues(cost.hessian)
    identity = np.eye(gradient.shape[1])
    damped_hessian = hessian + (_MIN_DAMPING + damping)[:, None, None] * identity

    # An entry is fixed if it is on a bound and the descent direction points outward.
    is_fixed = ((min_delta >= 0) & (gradient > 0)) | ((max_delta <= 0) & (gradient < 0))
    delta = np.zeros_like(gradient)
    for _ in range(_ACTIVE_SET_ITERATIONS):
        # Entries that would cross a bound are fixed on it, and the others are solved for again.
        system = np.where(is_fixed[..., None], identity, damped_hessian)
        right_hand_side = np.where(is_fixed, delta, -gradient)
        unclipped_delta = np.linalg.solve(system, right_hand_side[..., None])[..., 0]
        delta = np.clip(unclipped_delta, min_delta, max_delta)
        is_fixed |= delta != unclipped_delta

    delta *= (trust_radius / np.maximum(np.abs(delta).max(axis=1), trust_radius))[:, None]
    mean_gradient = gradient + 0.5 * (hessian @ delta[..., None])[..., 0]
    return _Step(delta, -np.vecdot(delta, mean_gradient))


def _update_damping(
    damping: Float[np.ndarray, " problems"], step: _Step, gain_ratio: Float[np.ndarray, " problems"]
) -> Float[np.ndarray, " problems"]:
    """Returns `damping`, increased where `gain_ratio` is low and decreased where it is high."""
    # Adding the damped second derivative along a step to the damping would halve that step.
    second_derivative = 2 * np.abs(step.predicted_decrease) / np.vecdot(step.delta, step.delta)
    increment = np.where(gain_ratio < 0, 2, 0.5) * (second_derivative + damping)
    damping = np.where(gain_ratio < _POOR_GAIN_RATIO, damping + increment, damping)
    return np.where(gain_ratio > _GOOD_GAIN_RATIO, damping / 3, damping)


def _update_trust_radius(
    trust_radius: Float[np.ndarray, " problems"],
    step: _Step,
    gain_ratio: Float[np.ndarray, " problems"],
) -> Float[np.ndarray, " problems"]:
    """Returns `trust_radius`, doubled where it truncated an accurately predicted step."""
    is_truncated = np.abs(step.delta).max(axis=1) > 0.99 * trust_radius
    should_expand = is_truncated & (gain_ratio > _EXCELLENT_GAIN_RATIO)
    return np.where(should_expand, 2 * trust_radius, trust_radius)


def minimize(
    likelihood: Objective,
    prior: Objective,
    start: Float[np.ndarray, "problems entries"],
    fit_indices: Int[np.ndarray, " problems"],
    bounds: tuple[ArrayLike, ArrayLike],
    tolerance: float,
) -> Minimum:
    """Minimizes the sum of two costs, for each problem independently.

    Args:
        likelihood: The negative log likelihood.
        prior: The negative log prior.
        start: The initial point of each problem. A problem whose cost is not finite there stays at
            that point, and is reported as not converged.
        fit_indices: The fit that each problem belongs to, which is passed to both costs.
        bounds: The lower and the upper bounds, which broadcast to the shape of `start`.
        tolerance: The predicted decrease in cost below which a problem has converged. It is then
            no longer evaluated.
    """

    def evaluate_costs(x: np.ndarray, indices: np.ndarray) -> _Iterate:
        likelihood_cost = likelihood(x, indices)
        prior_cost = prior(x, indices)
        return _Iterate(x, likelihood_cost, prior_cost, likelihood_cost.add(prior_cost))

    lower, upper = (np.broadcast_to(bound, start.shape) for bound in bounds)
    current = evaluate_costs(start.copy(), fit_indices)
    damping = np.zeros(len(start))
    trust_radius = np.full(len(start), _INITIAL_TRUST_RADIUS)
    converged = np.zeros(len(start), bool)
    active = np.flatnonzero(is_finite(current.total))
    for _ in range(_MAX_ITERATIONS):
        step = _compute_step(
            take_rows(current.total, active),
            min_delta=lower[active] - current.x[active],
            max_delta=upper[active] - current.x[active],
            damping=damping[active],
            trust_radius=trust_radius[active],
        )
        # Clipping can make a step increase the cost. That calls for more damping, and must not
        # count as convergence, so the absolute value is tested.
        has_converged = np.abs(step.predicted_decrease) < tolerance
        converged[active[has_converged]] = True
        active = active[~has_converged]
        step = take_rows(step, ~has_converged)
        if not len(active):
            break

        candidate_x = np.clip(current.x[active] + step.delta, lower[active], upper[active])
        candidate = evaluate_costs(candidate_x, fit_indices[active])
        decrease = current.total.value[active] - candidate.total.value
        decrease = np.where(is_finite(candidate.total), decrease, -np.inf)
        gain_ratio = decrease / np.abs(step.predicted_decrease)
        damping[active] = _update_damping(damping[active], step, gain_ratio)
        trust_radius[active] = _update_trust_radius(trust_radius[active], step, gain_ratio)

        is_accepted = decrease > 0
        for destination, source in zip(current.get_arrays(), candidate.get_arrays(), strict=True):
            destination[active[is_accepted]] = source[is_accepted]
    return Minimum(current.x, current.likelihood, current.prior, converged)
