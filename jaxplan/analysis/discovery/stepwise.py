"""Stepwise selection among a few candidates, under Gaussian approximations of the likelihood."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from jaxplan.analysis.discovery.mixed_logit import integrate_weight, sum_sites
from jaxplan.analysis.discovery.screening import STD_GRID, compute_variance_gains
from jaxplan.inference.hierarchical.linear_model import Sites

# The approximation is local, so it is trusted for this many new shared weights at most.
_MAX_ADDITIONS = 8
# The log Bayes factor from which a weight that is in the model anyway differs by participant.
_MIN_VARIANCE_GAIN = 5.0


class Rules(NamedTuple):
    """What a selection may do. Columns are numbered as in the sites.

    Attributes:
        threshold: The gain in log likelihood that a column needs in order to enter and to stay.
        locked_count: The number of leading columns that are in every model, and count for nothing.
        max_individual: The number of other columns that may have a weight per participant.
        fits_budget: A function of the shared and the individual columns that are not locked. It
            returns whether they have few enough shared parameters.
    """

    threshold: float
    locked_count: int
    max_individual: int
    fits_budget: Callable[[Sequence[int], Sequence[int]], bool]


class Structure(NamedTuple):
    """The `columns` of a model, and each column's standard deviation across participants."""

    columns: list[int]
    stds: Float[np.ndarray, " columns"]


def _choose_individual_weights(
    sites: Sites, current: Sequence[int], rules: Rules
) -> tuple[Float[np.ndarray, " columns"], Sites]:
    """Greedily gives weights a variance. Returns the standard deviations and integrated sites."""
    size = sites.shift.shape[1]
    stds = np.zeros(size)
    thresholds = np.where(np.isin(np.arange(size), current), _MIN_VARIANCE_GAIN, rules.threshold)
    is_locked = np.arange(size) < rules.locked_count
    is_open = np.ones(size, bool)
    while True:
        # Every column has its shared weight here, so that no common effect passes for a variance.
        scores = sites.shift - sites.precision @ np.linalg.solve(*sum_sites(sites))
        gains = compute_variance_gains(scores, np.linalg.diagonal(sites.precision).clip(min=0))
        individual = np.flatnonzero((stds > 0) & ~is_locked).tolist()
        if len(individual) == rules.max_individual:
            is_open &= is_locked
        best_gains = np.where(is_open & (gains.max(axis=0) > thresholds), gains.max(axis=0), 0)
        if not best_gains.any():
            return stds, sites
        index = int(best_gains.argmax())
        is_open[index] = False
        if is_locked[index] or rules.fits_budget([], [*individual, index]):
            stds[index] = STD_GRID[gains[:, index].argmax()]
            sites = integrate_weight(sites, index, stds[index])


def _compute_shared_gains(sites: Sites, columns: Sequence[int]) -> Float[np.ndarray, " columns"]:
    """Returns the gain of adding each other column, and the loss of removing each of `columns`."""
    precision, shift = sum_sites(sites)
    covariance = np.linalg.inv(precision[np.ix_(columns, columns)])
    mean = covariance @ shift[columns]
    coupling = precision[:, columns]
    scores = shift - coupling @ mean
    information = np.diag(precision) - np.vecdot(coupling, coupling @ covariance)
    scores[columns] = mean / np.diag(covariance)
    information[columns] = 1 / np.diag(covariance)
    return scores**2 / (2 * information)


def select_structure(sites: Sites, current: Sequence[int], rules: Rules) -> Structure:
    """Returns the model that results from adding columns to `current`, and then removing some."""
    stds, sites = _choose_individual_weights(sites, current, rules)
    individual = [index for index in np.flatnonzero(stds).tolist() if index >= rules.locked_count]
    columns = list(dict.fromkeys([*current, *individual]))

    def list_shared_columns() -> list[int]:
        return [index for index in columns[rules.locked_count :] if not stds[index]]

    for _ in range(_MAX_ADDITIONS):
        gains = _compute_shared_gains(sites, columns)
        gains[columns] = 0
        if gains.max() < rules.threshold:
            break
        columns.append(int(gains.argmax()))
    while shared := list_shared_columns():
        losses = _compute_shared_gains(sites, columns)[shared]
        if losses.min() >= rules.threshold and rules.fits_budget(shared, individual):
            break
        columns.remove(shared[losses.argmin()])
    return Structure(columns, stds[columns])
