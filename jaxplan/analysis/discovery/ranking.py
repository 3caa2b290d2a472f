"""Ranking the mechanisms that a model of moves lacks.

Each mechanism's features are added to the model's log probabilities, with cross-validated weights.
Forward selection then picks the mechanisms whose held-out gain is significant.
"""

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from jax import Array
from jaxtyping import Float, Int
from scipy import stats

from jaxplan.analysis.discovery.conditional_logit import FOLD_COUNT, ConditionalLogit
from jaxplan.analysis.predictions import Prediction, get_common_moves
from jaxplan.board import SQUARES, Position
from jaxplan.core.errors import InputError
from jaxplan.inference.evaluation.comparison import compute_clustered_error, find_independent_units
from jaxplan.runtime.batching import map_rows
from jaxplan.runtime.prng import KeyStream, derive_stream_key, make_numpy_generator
from jaxplan.runtime.pytrees import take_rows
from jaxplan.search.mechanisms import Mechanism, as_mechanisms
from jaxplan.search.move_features import MECHANISMS

# One or more mechanisms, each a `Mechanism` or the name of a built-in one.
MechanismsLike = str | Mechanism | Sequence[str | Mechanism]

# The limit on the number of float32 elements in the feature and probability arrays.
_MAX_ELEMENT_COUNT = 10**9
_BATCH_SIZE = 256
# A smaller standard error indicates a mechanism with no effect, whose gain is rounding error.
_MIN_STANDARD_ERROR = 1e-7


@dataclasses.dataclass(frozen=True, eq=False)
class Ranking:
    """The result of `rank_mechanisms`.

    Attributes:
        table: A row for each `mechanism`, sorted by `nll_gain`, its held-out gain per move when it
            is added alone, which has a standard error `se` and a `share_of_gap`. `added_gain` is
            its gain on top of the findings that were selected before it, with `added_se` and a
            Bonferroni-corrected `p`. `finding` is the order of selection from 1, or 0 if it was
            not selected.
        weights: The fitted `weight` of each `mechanism` and `parameter`, in log odds, when that
            mechanism is added alone.
        gains: The held-out gain on each move, with a column for each mechanism added alone.
        mechanisms: The mechanisms that were tested.
        across: The unit of the folds and standard errors: participants, blocks or trials.
        gap: The model's NLL per move minus the reference's, or `None` without a reference.
        joint_gain: The held-out gain per move of all the findings together.
        joint_se: The standard error of `joint_gain`.
    """

    table: pd.DataFrame
    weights: pd.DataFrame = dataclasses.field(repr=False)
    gains: pd.DataFrame = dataclasses.field(repr=False)
    mechanisms: tuple[Mechanism, ...] = dataclasses.field(repr=False)
    across: str
    gap: float | None
    joint_gain: float
    joint_se: float

    @property
    def findings(self) -> list[str]:
        """The names of the selected mechanisms, in the order of their selection."""
        return self.table.query("finding > 0").sort_values("finding")["mechanism"].tolist()


class _Evaluation(NamedTuple):
    """The effect of adding one mechanism to some probabilities.

    Attributes:
        weights: The mechanism's weights, averaged over the folds.
        gains: The held-out increase in each move's log probability.
        mean_gain: The mean of `gains`.
        standard_error: The clustered standard error of `mean_gain`.
        p_value: The one-sided p-value of `mean_gain`, with a Bonferroni correction.
    """

    weights: Float[np.ndarray, " features"]
    gains: Float[np.ndarray, " moves"]
    mean_gain: float
    standard_error: float
    p_value: float


class _Selection(NamedTuple):
    """The result of forward selection.

    Attributes:
        mechanisms: The selected mechanisms, in order.
        evaluations: Each candidate's evaluation on top of the mechanisms selected before it.
        probabilities: The probabilities with all the selected mechanisms added.
    """

    mechanisms: list[Mechanism]
    evaluations: dict[Mechanism, _Evaluation]
    probabilities: Float[np.ndarray, "folds moves 36"]


def _compute_position_features(
    mechanism: Mechanism, shared: None, position: Position, is_needed: Array
) -> Float[Array, "36 features"]:
    """Returns the features of one position, with the signature that `map_rows` requires."""
    return mechanism.table(position)


def compute_mechanism_features(
    mechanism: Mechanism, positions: Position
) -> Float[np.ndarray, "features moves 36"]:
    """Returns a mechanism's features for every square, or raises if any is not finite."""
    get_rows = functools.partial(take_rows, positions)
    move_count = np.shape(positions.board)[0]
    features = map_rows(
        _compute_position_features, mechanism, None, get_rows, move_count, _BATCH_SIZE
    )
    is_finite = np.isfinite(features).all(axis=(1, 2))
    if not is_finite.all():
        raise InputError(
            f"The mechanism '{mechanism.name}' is not finite on move {is_finite.argmin()}."
        )
    return np.ascontiguousarray(features.transpose(2, 0, 1))


def _get_prior_stds(mechanisms: Sequence[Mechanism]) -> Float[np.ndarray, " features"]:
    """Returns the prior standard deviation of every weight of `mechanisms`."""
    return np.array([mechanism.spread for mechanism in mechanisms for _ in mechanism.spec], float)


@dataclasses.dataclass(frozen=True)
class _MechanismSelector:
    """Evaluates and selects candidate mechanisms on one set of moves.

    Attributes:
        logit: The conditional logit model of the moves.
        unit: The independent unit of each move, by which standard errors are clustered.
        features: The features of each candidate.
    """

    logit: ConditionalLogit
    unit: Int[np.ndarray, " moves"]
    features: Mapping[Mechanism, Float[np.ndarray, "_ moves 36"]]

    def evaluate_mechanism(
        self, mechanism: Mechanism, base_probabilities: Float[np.ndarray, "folds moves 36"]
    ) -> _Evaluation:
        """Adds `mechanism` to `base_probabilities`, and tests its held-out gain."""
        fitted = self.logit.fit_weights(
            base_probabilities, self.features[mechanism], _get_prior_stds([mechanism])
        )
        gains = self.logit.compute_gains(base_probabilities, fitted.probabilities)
        mean_gain = gains.mean()
        standard_error = compute_clustered_error(gains, self.unit)
        p_value = 1.0
        if standard_error > _MIN_STANDARD_ERROR:
            degrees_of_freedom = self.unit.max()  # Units are numbered from 0.
            p_value = stats.t.sf(mean_gain / standard_error, degrees_of_freedom)
        corrected_p_value = min(len(self.features) * p_value, 1.0)
        mean_weights = fitted.weights.mean(axis=0)
        return _Evaluation(mean_weights, gains, mean_gain, standard_error, corrected_p_value)

    def select_mechanisms(
        self,
        base_probabilities: Float[np.ndarray, "folds moves 36"],
        initial_evaluations: Mapping[Mechanism, _Evaluation],
        level: float,
    ) -> _Selection:
        """Repeatedly adds the mechanism with the largest gain among those with p below `level`."""
        evaluations = dict(initial_evaluations)
        remaining = list(evaluations)
        selected: list[Mechanism] = []
        probabilities = base_probabilities
        while True:
            significant = [
                mechanism for mechanism in remaining if evaluations[mechanism].p_value < level
            ]
            if not significant:
                return _Selection(selected, evaluations, probabilities)
            best = max(significant, key=lambda mechanism: evaluations[mechanism].mean_gain)
            selected.append(best)
            remaining.remove(best)
            joint_features = np.concatenate([self.features[mechanism] for mechanism in selected])
            probabilities = self.logit.fit_weights(
                base_probabilities, joint_features, _get_prior_stds(selected)
            ).probabilities
            for mechanism in remaining:
                evaluations[mechanism] = self.evaluate_mechanism(mechanism, probabilities)


def get_candidate_mechanisms(mechanisms: MechanismsLike, move_count: int) -> tuple[Mechanism, ...]:
    """Resolves `mechanisms`, and raises `InputError` if `move_count` is too small or too large."""
    candidates = as_mechanisms(mechanisms, MECHANISMS)
    if not candidates or move_count < FOLD_COUNT:
        raise InputError(
            f"A ranking needs at least 1 mechanism and {FOLD_COUNT} moves, not {len(candidates)} "
            f"and {move_count}."
        )
    # Each square has its features, and up to four arrays of probabilities per fold.
    elements_per_move = SQUARES * (len(_get_prior_stds(candidates)) + 4 * FOLD_COUNT)
    max_move_count = _MAX_ELEMENT_COUNT // elements_per_move
    if move_count > max_move_count:
        raise InputError(
            f"These mechanisms can be ranked on up to {max_move_count:,} moves, not "
            f"{move_count:,}. Use a sample of the moves."
        )
    return candidates


def _tabulate_ranking(
    evaluations: Mapping[Mechanism, _Evaluation], selection: _Selection, gap: float | None
) -> pd.DataFrame:
    """Returns `Ranking.table`, from the `evaluations` of each mechanism alone."""
    finding_numbers = {
        mechanism: number for number, mechanism in enumerate(selection.mechanisms, start=1)
    }
    rows = []
    for mechanism, individual in evaluations.items():
        incremental = selection.evaluations[mechanism]
        row = {
            "mechanism": mechanism.name,
            "nll_gain": individual.mean_gain,
            "se": individual.standard_error,
        }
        if gap is not None and gap > 0:
            row["share_of_gap"] = individual.mean_gain / gap
        row["added_gain"] = incremental.mean_gain
        row["added_se"] = incremental.standard_error
        row["p"] = incremental.p_value
        row["finding"] = finding_numbers.get(mechanism, 0)
        rows.append(row)
    return pd.DataFrame(rows).sort_values("nll_gain", ascending=False, ignore_index=True)


def _tabulate_weights(evaluations: Mapping[Mechanism, _Evaluation]) -> pd.DataFrame:
    """Returns `Ranking.weights`, from the `evaluations` of each mechanism alone."""
    rows = [
        (mechanism.name, parameter, weight)
        for mechanism, evaluation in evaluations.items()
        for parameter, weight in zip(mechanism.spec, evaluation.weights, strict=True)
    ]
    return pd.DataFrame(rows, columns=["mechanism", "parameter", "weight"])


def rank_mechanisms(
    model: Prediction,
    reference: Prediction | None = None,
    *,
    key: Array,
    mechanisms: MechanismsLike = tuple(MECHANISMS),
    level: float = 0.05,
) -> Ranking:
    """Adds each mechanism to a model's predictions, and ranks them by their held-out gain.

    Args:
        model: The predictions to improve, such as the planner's.
        reference: The predictions of a better model, such as a network. If it is passed, each gain
            is also reported as a fraction of the gap between the two models.
        key: A JAX random key, which assigns the folds.
        mechanisms: The candidates, as names in `search.MECHANISMS` or user-defined mechanisms. The
            default is all of `search.MECHANISMS`.
        level: The family-wise error rate, which is the maximum probability of any finding if the
            model lacks none of the mechanisms.
    """
    moves = get_common_moves([model] if reference is None else [model, reference])
    candidates = get_candidate_mechanisms(mechanisms, len(moves))
    if not 0 < level < 1:
        raise InputError(f"level must be between 0 and 1, not {level}.")

    across, unit = find_independent_units(moves, min_count=FOLD_COUNT)
    generator = make_numpy_generator(derive_stream_key(key, KeyStream.SPLIT))
    unit_order = generator.permutation(unit.max() + 1)
    logit = ConditionalLogit(moves.action, fold=unit_order[unit] % FOLD_COUNT)
    features = {
        mechanism: compute_mechanism_features(mechanism, moves.observation)
        for mechanism in candidates
    }
    selector = _MechanismSelector(logit, unit, features)
    base_probabilities = np.broadcast_to(
        model.probabilities.astype(np.float32), (FOLD_COUNT, len(moves), SQUARES)
    )

    evaluations = {
        mechanism: selector.evaluate_mechanism(mechanism, base_probabilities)
        for mechanism in candidates
    }
    selection = selector.select_mechanisms(base_probabilities, evaluations, level)
    joint_gains = logit.compute_gains(base_probabilities, selection.probabilities)
    gap = None if reference is None else float(model.likelihood.nll - reference.likelihood.nll)
    gains = {mechanism.name: evaluation.gains for mechanism, evaluation in evaluations.items()}
    return Ranking(
        table=_tabulate_ranking(evaluations, selection, gap),
        weights=_tabulate_weights(evaluations),
        gains=pd.DataFrame(gains),
        mechanisms=candidates,
        across=across,
        gap=gap,
        joint_gain=float(joint_gains.mean()),
        joint_se=compute_clustered_error(joint_gains, unit),
    )
