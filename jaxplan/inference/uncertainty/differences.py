"""Differences in parameters between groups or conditions, as contrasts of a hierarchical fit."""

import itertools
from collections.abc import Hashable, Iterator, Mapping
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Bool, Float, Int
lazy import pandas as pd

from jaxplan.core.components import ExactLikelihood
from jaxplan.core.errors import InputError
from jaxplan.core.model import Model, Surrogate
from jaxplan.core.transforms import BoundedTransform
from jaxplan.core.trials import factorize_labels
from jaxplan.inference.hierarchical.contrasts import PARAMETER_DRAW_COUNT, estimate_contrasts
from jaxplan.inference.hierarchical.solver import find_clusters
from jaxplan.inference.methods import Solution, solve_fits
from jaxplan.inference.options import FitOptions
from jaxplan.inference.partitions import FitPartition
from jaxplan.inference.uncertainty.covariates import check_covariates, get_fit_columns
from jaxplan.inference.uncertainty.fit_posterior import build_fit_posterior
from jaxplan.inference.uncertainty.laplace import check_level, get_std_factor
from jaxplan.inference.unconstrained import get_unconstrained_transform

# `Fit.differences` takes no key, because its draws only integrate over known distributions.
_SEED = 0
_DRAW_COUNT = 4000


class _Operand(NamedTuple):
    """One of the two values in a difference.

    Attributes:
        label: The user's label of the group or condition.
        group_index: The index of the group, or 0 for a condition of `vary`.
        entry_index: The index of the entry in the parameter vector.
    """

    label: Hashable
    group_index: int
    entry_index: int


class _Pair(NamedTuple):
    """The difference `second - first` in the named `parameter`."""

    parameter: str
    first: _Operand
    second: _Operand

    @property
    def group_indices(self) -> tuple[int, int]:
        """The groups of `first` and `second`."""
        return self.first.group_index, self.second.group_index

    @property
    def entry_indices(self) -> tuple[int, int]:
        """The entries of `first` and `second`."""
        return self.first.entry_index, self.second.entry_index


class _Difference(NamedTuple):
    """The estimate of a difference, its interval, and a description of how it was computed."""

    estimate: float
    low: float
    high: float
    method: str


class Comparisons(NamedTuple):
    """The differences that `Fit.differences` estimates.

    Attributes:
        pairs: The difference in each row of the table.
        group_index: The group of each fit.
    """

    pairs: list[_Pair]
    group_index: Int[np.ndarray, " fits"]

    @property
    def group_count(self) -> int:
        """The number of groups."""
        return int(self.group_index.max()) + 1

    @property
    def has_one_fit_per_group(self) -> bool:
        """Whether each group is a single estimate, so that there is no population to compare."""
        return self.group_count == len(self.group_index)

    @property
    def covariates(self) -> Float[np.ndarray, "fits terms"]:
        """The indicator variables of all groups except the first."""
        return np.eye(self.group_count)[self.group_index, 1:]


def plan_comparisons(
    transform: BoundedTransform, partition: FitPartition, between: str
) -> Comparisons:
    """Returns the comparisons for the column `between`, or raises `InputError` if it has none.

    If parameters vary by `between`, their entries are compared within fits. Otherwise `between`
    divides the fits into groups, which are compared in every entry.
    """
    column_names = transform.get_column_names(partition.trials)
    varied_entry_indices = [
        index for index, param in enumerate(transform.entry_specs) if param.varies_by == between
    ]
    operands_by_parameter: dict[str, list[_Operand]] = {}
    if varied_entry_indices:
        group_index = np.zeros(len(partition), int)
        for entry_index in varied_entry_indices:
            name = transform.entries[entry_index].name
            label = column_names[entry_index].removeprefix(f"{name}[").removesuffix("]")
            operands_by_parameter.setdefault(name, []).append(_Operand(label, 0, entry_index))
    else:
        group_index, labels = factorize_labels(get_fit_columns(partition, [between])[between])
        if len(labels) < 2:
            raise InputError(f"'{between}' is the same for all fits, so it has no differences.")
        for entry_index, name in enumerate(column_names):
            operands_by_parameter[name] = [
                _Operand(label, index, entry_index) for index, label in enumerate(labels)
            ]
    pairs = [
        _Pair(name, first, second)
        for name, operands in operands_by_parameter.items()
        for first, second in itertools.combinations(operands, 2)
    ]
    comparisons = Comparisons(pairs, group_index)
    if not comparisons.has_one_fit_per_group:
        check_covariates(partition, pd.DataFrame(comparisons.covariates))
    return comparisons


def _compare_single_fits(
    comparisons: Comparisons,
    estimates: Float[np.ndarray, "fits entries"],
    draws: Float[np.ndarray, "draws fits entries"],
    level: float,
) -> Iterator[_Difference]:
    """Yields each difference between `estimates`, with an interval from their posterior `draws`."""
    for pair in comparisons.pairs:
        first, second = estimates[pair.group_indices, pair.entry_indices]
        first_draws, second_draws = draws[:, pair.group_indices, pair.entry_indices].T
        low, high = np.quantile(second_draws - first_draws, [(1 - level) / 2, (1 + level) / 2])
        yield _Difference(second - first, low, high, "posterior draws")


def _compare_populations(
    comparisons: Comparisons,
    model: Model,
    partition: FitPartition,
    shared_names: list[str],
    level: float,
) -> Iterator[_Difference]:
    """Yields each difference from a new hierarchical fit that has a mean for each group."""
    options = FitOptions(prior="group", shared=shared_names)
    solution = solve_fits(model, partition, jax.random.key(_SEED), options, comparisons.covariates)
    transform = get_unconstrained_transform(model)

    # Between groups, a quantity is one entry and a contrast is a pair of groups. Between the
    # conditions of `vary`, a quantity is the difference of two entries and the contrast selects
    # the intercept.
    is_within_fits = comparisons.group_count == 1
    group_pairs = sorted({pair.group_indices for pair in comparisons.pairs})
    entry_pairs = sorted({pair.entry_indices for pair in comparisons.pairs})
    first_entry_indices, second_entry_indices = np.transpose(entry_pairs)
    indicators = np.eye(comparisons.group_count)
    contrasts = np.array([indicators[second] - indicators[first] for first, second in group_pairs])
    contrasts[:, 0] = is_within_fits

    def compute_quantities(
        coordinates: Float[np.ndarray, "points entries"],
    ) -> Float[np.ndarray, "points quantities"]:
        values = transform.to_values(coordinates)
        return values[:, second_entry_indices] - is_within_fits * values[:, first_entry_indices]

    result = estimate_contrasts(
        solution.populations[0].posterior,
        compute_quantities,
        contrasts,
        np.random.default_rng(_SEED),
        PARAMETER_DRAW_COUNT,
        level,
        get_std_factor(model, is_hierarchical=True),
    )
    method = f"hierarchical, {find_clusters(partition).max() + 1} participants"
    for pair in comparisons.pairs:
        index = group_pairs.index(pair.group_indices), entry_pairs.index(pair.entry_indices)
        yield _Difference(result.estimate[index], result.low[index], result.high[index], method)


def _compute_flagged_fraction(
    is_flagged: Bool[np.ndarray, "fits entries"], group_index: Int[np.ndarray, " fits"], pair: _Pair
) -> float:
    """Returns the fraction of the estimates in both operands of `pair` that are flagged."""
    operand_flags = [
        is_flagged[group_index == operand.group_index, operand.entry_index]
        for operand in (pair.first, pair.second)
    ]
    return np.concatenate(operand_flags).mean()


def compute_differences(
    model: Model,
    partition: FitPartition,
    solution: Solution,
    flags: Mapping[str, Bool[np.ndarray, "fits entries"]],
    between: str,
    level: float,
) -> pd.DataFrame:
    """Returns the table of `Fit.differences`, which has a column for each mask in `flags`."""
    check_level(level)
    transform = BoundedTransform(model.spec)
    comparisons = plan_comparisons(transform, partition, between)
    is_shared = solution.get_shared_entries(len(transform))
    # A shared parameter has one value for all groups, but may still differ between conditions.
    pairs = [
        pair
        for pair in comparisons.pairs
        if pair.first.entry_index != pair.second.entry_index
        or not is_shared[pair.first.entry_index]
    ]
    if not pairs:
        raise InputError("Every parameter is shared by all fits, so none can differ between them.")
    comparisons = comparisons._replace(pairs=pairs)

    if comparisons.has_one_fit_per_group:
        posterior = build_fit_posterior(model, partition, solution)
        draws = posterior.sample_values(np.random.default_rng(_SEED), _DRAW_COUNT)
        estimates = transform.to_values(solution.coordinates)
        differences = _compare_single_fits(comparisons, estimates, draws, level)
    elif model.supports(ExactLikelihood) or model.supports(Surrogate):
        shared_names = [entry.name for entry in itertools.compress(transform.entries, is_shared)]
        differences = _compare_populations(comparisons, model, partition, shared_names, level)
    else:
        raise InputError(
            "Differences come from a hierarchical fit, which needs a model with log_probs or a "
            "surrogate, such as a trained emulator."
        )

    rows = []
    for pair, difference in zip(pairs, differences, strict=True):
        flagged_fractions = {
            name: _compute_flagged_fraction(is_flagged, comparisons.group_index, pair)
            for name, is_flagged in flags.items()
        }
        rows.append(
            {
                "parameter": pair.parameter,
                "first": pair.first.label,
                "second": pair.second.label,
                "difference": difference.estimate,
                "low": difference.low,
                "high": difference.high,
                **flagged_fractions,
                "method": difference.method,
            }
        )
    return pd.DataFrame(rows)
