"""Keeping each unit's Gaussian site up to date as its posterior moves."""

import numpy as np
from jaxtyping import Float, Int

from jaxplan.inference.hierarchical.expected_cost import ExpectedCost
from jaxplan.inference.hierarchical.linear_model import MixedModelPosterior, Sites
from jaxplan.inference.optimizers.matrices import compute_matrix_power, map_eigenvalues
from jaxplan.inference.optimizers.newton import is_finite
from jaxplan.inference.optimizers.objective import Quadratic
from jaxplan.runtime.pytrees import take_rows

_MIN_STEP_SIZE = 0.05
_MAX_STEP_GROWTH = 1.5
# A site changes less with the covariance over which it is averaged than with the mean.
_COVARIANCE_WEIGHT = 1 / 8
_EPSILON = 1e-12


def _make_site_precision(
    hessian: Float[np.ndarray, "units entries entries"], std: Float[np.ndarray, " entries"]
) -> Float[np.ndarray, "units entries entries"]:
    """Returns `hessian` without negative eigenvalues.

    A negative eigenvalue becomes 0 if its magnitude is below the precision of a prior with the
    standard deviations `std`. A larger magnitude indicates that the unit is far from an optimum,
    and the excess then limits the step, as in Newton's method.
    """

    def rectify_eigenvalues(
        eigenvalues: Float[np.ndarray, "units entries"],
    ) -> Float[np.ndarray, "units entries"]:
        return np.maximum(eigenvalues, np.maximum(-eigenvalues - 1, 0))

    scales = np.outer(std, std)
    return map_eigenvalues(rectify_eigenvalues, hessian * scales) / scales


def _make_sites(
    cost: Quadratic, mean: Float[np.ndarray, "units entries"], std: Float[np.ndarray, " entries"]
) -> Sites:
    """Returns the sites for a `cost` that was evaluated around `mean`."""
    precision = _make_site_precision(cost.hessian, std)
    return Sites(precision, np.matvec(precision, mean) - cost.gradient)


class SiteTracker:
    """The sites of a population's units, as damped averages of their evaluations.

    Attributes:
        sites: The averages, which the linear model uses.
        mean: The mean of the normal distribution over which each unit is evaluated.
    """

    mean: Float[np.ndarray, "units entries"]

    def __init__(
        self, compute_cost: ExpectedCost, start: Float[np.ndarray, " entries"], unit_count: int
    ) -> None:
        self._compute_cost = compute_cost
        self.mean = np.tile(start, (unit_count, 1))
        self._covariance = np.zeros((unit_count, len(start), len(start)))
        self._root = np.zeros_like(self._covariance)
        self.sites = Sites(np.zeros_like(self._covariance), np.zeros_like(self.mean))
        self._latest = Sites._make(map(np.copy, self.sites))
        self._subset_sites: dict[int, Sites] = {}
        self._previous_change = self.sites
        self._step_size = np.ones(unit_count)
        self._has_failed = np.zeros(unit_count, bool)

    def evaluate_units(
        self,
        unit_indices: Int[np.ndarray, " selected"],
        prior_std: Float[np.ndarray, " entries"],
        is_averaged: bool,
    ) -> None:
        """Evaluates the model for `unit_indices`, at their means alone unless `is_averaged`."""
        if not len(unit_indices):
            return
        root = self._root[unit_indices] if is_averaged else None
        cost = self._compute_cost(self.mean[unit_indices], unit_indices, root)
        # A unit whose cost is not finite keeps its previous site.
        self._has_failed[unit_indices] = ~is_finite(cost)
        unit_indices, cost = take_rows((unit_indices, cost), is_finite(cost))
        sites = _make_sites(cost, self.mean[unit_indices], prior_std)
        self._latest.precision[unit_indices] = sites.precision
        self._latest.shift[unit_indices] = sites.shift

    def evaluate_subset(
        self, subset: slice, prior_std: Float[np.ndarray, " entries"], is_averaged: bool
    ) -> None:
        """Evaluates a `subset` of every unit's trials, and keeps the sites of the other subsets."""
        root = self._root if is_averaged else None
        cost = self._compute_cost(self.mean, np.arange(len(self.mean)), root, subset)
        # A unit whose cost is not finite gets no information from this subset.
        has_failed = ~is_finite(cost)
        cost.gradient[has_failed] = 0
        cost.hessian[has_failed] = 0
        self._subset_sites[subset.start] = _make_sites(cost, self.mean, prior_std)
        self._latest = Sites._make(map(sum, zip(*self._subset_sites.values(), strict=True)))

    def adapt_step_sizes(self, unit_indices: Int[np.ndarray, " selected"]) -> None:
        """Updates the step sizes by the secant rule, which reduces them after an overshoot."""
        previous = self._whiten_change(self._previous_change)
        overlap = np.vecdot(previous, self._whiten_change(self._compute_change()))
        remaining_fraction = overlap / (np.vecdot(previous, previous) + _EPSILON)
        step_size = self._step_size / np.maximum(1 - remaining_fraction, 1 / _MAX_STEP_GROWTH)
        self._step_size[unit_indices] = np.clip(step_size[unit_indices], _MIN_STEP_SIZE, 1)

    def update_sites(self) -> None:
        """Moves `sites` toward the latest evaluations."""
        change = self._compute_change()
        self._previous_change = change
        self.sites = Sites(
            self.sites.precision + self._step_size[:, None, None] * change.precision,
            self.sites.shift + self._step_size[:, None] * change.shift,
        )

    def measure_distance(self, posterior: MixedModelPosterior) -> Float[np.ndarray, " units"]:
        """Returns each unit's distance from a fixed point, in squared standard deviations.

        It is the distance of `posterior` from the distribution over which the unit was evaluated,
        plus the distance by which the part of the update that was damped would move it.
        """
        precision = np.linalg.inv(posterior.covariance)
        movement = posterior.mean - self.mean
        mismatch = precision @ self._covariance - np.eye(self.mean.shape[1])
        remainder = self._whiten_change(self._compute_change())
        distance = np.vecdot(movement, np.matvec(precision, movement))
        distance += _COVARIANCE_WEIGHT * (mismatch * mismatch.mT).sum(axis=(1, 2))
        distance += np.vecdot(remainder, remainder)
        return np.where(self._has_failed, np.inf, distance)

    def move_units(
        self, unit_indices: Int[np.ndarray, " selected"], posterior: MixedModelPosterior
    ) -> None:
        """Makes `posterior` the distribution over which `unit_indices` are evaluated next."""
        self.mean[unit_indices] = posterior.mean[unit_indices]
        self._covariance[unit_indices] = posterior.covariance[unit_indices]
        self._root[unit_indices] = compute_matrix_power(self._covariance[unit_indices], 0.5)

    def _compute_change(self) -> Sites:
        """Returns the latest evaluations minus the current `sites`."""
        latest = self._latest
        return Sites(latest.precision - self.sites.precision, latest.shift - self.sites.shift)

    def _whiten_change(self, change: Sites) -> Float[np.ndarray, "units statistics"]:
        """Returns the first-order effect of `change` on the posterior means and precisions."""
        mean_change = np.matvec(self._root, change.shift - np.matvec(change.precision, self.mean))
        precision_change = np.sqrt(_COVARIANCE_WEIGHT) * self._root @ change.precision @ self._root
        return np.hstack([mean_change, precision_change.reshape(len(self.mean), -1)])
