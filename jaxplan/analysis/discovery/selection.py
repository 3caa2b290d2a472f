"""Selecting terms from a grammar: screening, stepwise selection and refitting, in turn."""

import functools
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float
from scipy import stats

from jaxplan.analysis.discovery import mixed_logit
from jaxplan.analysis.discovery.families.interface import Family, Grammar
from jaxplan.analysis.discovery.mixed_logit import Choices, Weights
from jaxplan.analysis.discovery.screening import Gains, Screen
from jaxplan.analysis.discovery.stepwise import Rules, select_structure
from jaxplan.core.combinators.terms import Factor, Product, Term
from jaxplan.core.errors import InputError
from jaxplan.core.trials import Trials
from jaxplan.inference.hierarchical.linear_model import Sites
from jaxplan.inference.partitions import index_participant_blocks

_MAX_PASSES = 10
# Screening uses whole participants, up to this many pairs of a trial and an action.
_MAX_SCREENED_ELEMENTS = 600_000
_MAX_SCREENED_PARTICIPANTS = 1000
# The number of candidates that each field of `Gains` adds to a shortlist.
_SHORTLIST_SIZES = {"shared": 24, "individual": 10, "reference": 16}
# A term must also gain this much per trial, so that a large study still gets a short model.
_MIN_GAIN_PER_TRIAL = 2e-4
# A model's log probabilities are clipped to this when they serve as a feature.
_MIN_LOG_PROB = -12.0


class Limits(NamedTuple):
    """The numbers of `individual` and `shared` parameters that may be added to a model."""

    individual: int
    shared: int


class TrialFeatures:
    """The scored ones of some trials, sorted by participant, and the values of factors on them.

    Attributes:
        rows: The indices of those trials.
    """

    def __init__(self, family: Family, trials: Trials) -> None:
        self._family = family
        self._trials = trials
        self._values: dict[Factor, np.ndarray] = {}
        scored_rows = np.flatnonzero(trials.scored)
        self.rows = scored_rows[np.argsort(trials.participant[scored_rows], kind="stable")]

    def make_choices(self, log_probs: Float[np.ndarray, "trials actions"]) -> Choices:
        """Returns the trials, with a model's `log_probs` of all trials as their starting point."""
        return Choices(
            np.ascontiguousarray(log_probs[self.rows].T, np.float32),
            self._trials.action[self.rows],
            self._trials.participant[self.rows],
            len(self._trials.labels["participant"]),
        )

    def evaluate_factors(self, factors: Iterable[Factor]) -> Mapping[Factor, np.ndarray]:
        """Returns the values of `factors` and of all that were evaluated before."""
        if new_factors := [
            factor for factor in dict.fromkeys(factors) if factor not in self._values
        ]:
            results = self._family.evaluate_factors(new_factors, self._trials)
            for factor in reversed(new_factors):
                self._values[factor] = results.pop().take(self.rows, axis=-1)
                if not np.isfinite(self._values[factor]).all():
                    raise InputError(f"The factor {factor} is not finite on every trial.")
        return self._values

    def compute_products(self, products: Sequence[Product]) -> list[np.ndarray]:
        """Returns the values of `products`."""
        values = self.evaluate_factors(factor for product in products for factor in product.factors)
        return [
            math.prod(
                map(values.__getitem__, product.gates), start=np.float32(values[product.feature])
            )
            for product in products
        ]


def get_temperature_feature(choices: Choices) -> Float[np.ndarray, "actions trials"]:
    """Returns the feature whose weight sharpens or flattens a model's predictions."""
    return np.maximum(choices.log_probs, _MIN_LOG_PROB)


def _choose_screened_trials(trials: Trials, action_count: int) -> Bool[np.ndarray, " trials"]:
    """Returns the mask of whole blocks, of evenly spaced participants, within the limits."""
    participants = np.unique(trials.participant)
    fraction = min(_MAX_SCREENED_ELEMENTS / (action_count * len(trials)), 1)
    count = min(math.ceil(fraction * len(participants)), _MAX_SCREENED_PARTICIPANTS)
    indices = np.linspace(0, len(participants) - 1, count).round().astype(int)
    is_selected = np.isin(trials.participant, participants[indices])
    block_index = index_participant_blocks(trials)
    block_sizes = np.bincount(block_index, is_selected)
    preceding_counts = np.cumsum(block_sizes) - block_sizes
    return is_selected & (preceding_counts * action_count < _MAX_SCREENED_ELEMENTS)[block_index]


class _Model(NamedTuple):
    """A mixed logit. Its first column is the temperature, and the others are `products`."""

    products: list[Product]
    stds: Float[np.ndarray, " columns"]
    weights: Weights


class TermSelector:
    """Selects terms of `grammar` on the scored `trials`.

    Args:
        family: The family of the model.
        grammar: The candidates.
        trials: The training trials.
        level: The maximum probability of selecting any term, if none would improve the model.
    """

    def __init__(self, family: Family, grammar: Grammar, trials: Trials, level: float) -> None:
        self._family = family
        self._grammar = grammar
        self._all_trials = TrialFeatures(family, trials)
        # Each candidate is tested twice: for a shared weight and for a variance.
        critical_gain = stats.chi2.isf(level / (2 * len(grammar)), 1) / 2
        self.threshold = max(critical_gain, _MIN_GAIN_PER_TRIAL * trials.scored.sum())

        self._is_screened = _choose_screened_trials(trials, family.action_count)
        self._screened_trials = self._all_trials
        if not self._is_screened.all():
            self._screened_trials = TrialFeatures(family, trials[self._is_screened])
        self._screened_trials.evaluate_factors([*grammar.features, *grammar.gates])
        self._get_factor_scale = functools.cache(self._measure_factor_scale)

    def _measure_factor_scale(self, factor: Factor) -> float:
        """Returns the root mean square of the factor's nonzero values, or 1 if there are none."""
        values = self._screened_trials.evaluate_factors([factor])[factor]
        nonzero_count = np.count_nonzero(values)
        squares = np.square(values, dtype=np.float32)
        return math.sqrt(squares.sum(dtype=float) / nonzero_count) if nonzero_count else 1.0

    def _get_scale(self, product: Product) -> float:
        return math.prod(map(self._get_factor_scale, product.factors))

    def _compute_columns(
        self, products: Sequence[Product], trials: TrialFeatures, choices: Choices
    ) -> list[np.ndarray]:
        """Returns the temperature feature, and the values of `products` scaled to about 1."""
        columns = trials.compute_products(products)
        for index, product in enumerate(products):
            columns[index] = columns[index] / self._get_scale(product)
        return [get_temperature_feature(choices), *columns]

    def _build_screen(self, log_probs: np.ndarray, reference: np.ndarray | None) -> Screen:
        features, gates = self._grammar.features, self._grammar.gates
        values = self._screened_trials.evaluate_factors([*features, *gates])
        rows = self._screened_trials.rows
        if reference is not None:
            reference = np.ascontiguousarray(reference[self._is_screened][rows].T, np.float32)
        return Screen(
            self._screened_trials.make_choices(log_probs[self._is_screened]),
            [values[feature] for feature in features],
            [np.ones(len(rows)), *(values[gate] for gate in gates)],
            np.outer(
                [self._get_factor_scale(feature) for feature in features],
                [1, *(self._get_factor_scale(gate) for gate in gates)],
            ),
            reference,
        )

    def _build_shortlist(self, gains: Gains, excluded: set[Product]) -> list[Product]:
        """Returns the best candidates by each kind of gain, with each feature once per kind."""
        gates = [(), *((gate,) for gate in self._grammar.gates)]
        shortlist: list[Product] = []
        for name, size in _SHORTLIST_SIZES.items():
            table = getattr(gains, name)
            best_by_feature: dict[Factor, Product] = {}
            for flat_index in np.argsort(-table, axis=None):
                feature_index, gate_index = np.unravel_index(flat_index, table.shape)
                if len(best_by_feature) == size or table[feature_index, gate_index] <= 0:
                    break
                product = Product(self._grammar.features[feature_index], gates[gate_index])
                if product not in excluded:
                    best_by_feature.setdefault(product.feature, product)
            shortlist += best_by_feature.values()
        # A feature without its gate is simpler, so it always competes.
        shortlist += [Product(product.feature) for product in shortlist[:8]]
        return [product for product in dict.fromkeys(shortlist) if product not in excluded]

    def _revise_model(
        self,
        model: _Model,
        shortlist: Sequence[Product],
        choices: Choices,
        locked_count: int,
        limits: Limits,
    ) -> _Model:
        """Returns the fitted model after one stepwise selection among its terms and `shortlist`."""
        products = [*model.products, *shortlist]
        columns = self._compute_columns(products, self._all_trials, choices)
        weights = model.weights.pad(len(shortlist))
        _, sites = mixed_logit.expand_likelihood(choices, columns, weights.total)

        def count_constants(indices: Sequence[int]) -> int:
            factors = [factor for index in indices for factor in products[index - 1].factors]
            return len(self._family.list_constants(factors))

        def fits_budget(shared: Sequence[int], individual: Sequence[int]) -> bool:
            locked = range(1, locked_count)
            constant_count = count_constants([*locked, *shared, *individual])
            return len(shared) + constant_count - count_constants(locked) <= limits.shared

        rules = Rules(self.threshold, locked_count, limits.individual, fits_budget)
        indices, stds = select_structure(sites, range(1 + len(model.products)), rules)
        while True:
            kept_columns = [columns[index] for index in indices]
            kept_sites = Sites(sites.precision[:, indices][:, :, indices], sites.shift[:, indices])
            start = mixed_logit.solve_weights(kept_sites, stds)
            weights = mixed_logit.fit_weights(choices, kept_columns, stds, start)
            # A Gaussian expansion overstates the evidence of a few improbable responses.
            losses = mixed_logit.compute_removal_losses(choices, kept_columns, weights.total)
            is_kept = (losses >= self.threshold) | (np.array(indices) < locked_count)
            if is_kept.all():
                return _Model([products[index - 1] for index in indices[1:]], stds, weights)
            indices, stds = np.array(indices)[is_kept].tolist(), stds[is_kept]

    def select_terms(
        self,
        log_probs: Float[np.ndarray, "trials actions"],
        reference: Float[np.ndarray, "trials actions"] | None,
        existing: Sequence[Product],
        limits: Limits,
    ) -> list[Term]:
        """Returns the terms that improve on a model, with their weights in log odds.

        Args:
            log_probs: The model's predictions.
            reference: The probabilities of a better model, which then guides the screening too.
            existing: The products that the model already has.
            limits: The numbers of parameters that may be added.
        """
        screen = self._build_screen(log_probs, reference)
        choices = self._all_trials.make_choices(log_probs)
        locked_count = 1 + len(existing)
        zeros = np.zeros((choices.participant_count, locked_count))
        revise_model = functools.partial(
            self._revise_model, choices=choices, locked_count=locked_count, limits=limits
        )
        model = revise_model(_Model(list(existing), zeros[0], Weights(zeros[0], zeros)), [])
        # A candidate enters only once, so that the passes cannot cycle.
        used_products = set(existing)
        for _ in range(_MAX_PASSES):
            columns = self._compute_columns(model.products, self._screened_trials, screen.choices)
            gains = screen.estimate_gains(columns, model.weights.total)
            model = revise_model(model, self._build_shortlist(gains, used_products))
            if used_products.issuperset(model.products):
                break
            used_products.update(model.products)
        else:
            # This tests the last additions again, at their fitted weights.
            model = revise_model(model, [])
        estimates = zip(model.products, model.weights.shared[1:], model.stds[1:], strict=True)
        terms = [self._make_term(*estimate) for estimate in estimates]
        # As in an analysis of variance, main effects precede interactions and get credit first.
        return sorted(terms[len(existing) :], key=lambda term: len(term.product.gates))

    def _make_term(self, product: Product, weight: float, std: float) -> Term:
        """Returns a term with two significant digits, in the units of the unscaled `product`."""
        prior_std = std or max(abs(weight) / 2, 0.1)
        weight, prior_std = (
            float(f"{x / self._get_scale(product):.2g}") for x in (weight, prior_std)
        )
        return Term(product if product.gates else product.feature, bool(std), weight, prior_std)
