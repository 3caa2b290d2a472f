"""The emulator's inputs: board features, and move gains under the planner's parameters.

Trained weights depend on the order and the scaling of every feature here. After any change, retrain
the bundled emulators and increase `FORMAT_VERSION`.
"""

from collections.abc import Mapping
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike
from jaxtyping import Bool, Float, Int

from jaxplan.board import DIRECTION_OF_LINE
from jaxplan.board.geometry import CENTRALITY, LINES_THROUGH_SQUARE
from jaxplan.search.heuristic.counts import (
    classify_lines,
    compute_effect_weights,
    count_move_effects,
)
from jaxplan.search.heuristic.features import (
    PATTERN_CODES,
    Weights,
    select_by_orientation,
    sum_excluding_max,
)

# The planner's scalar parameters, by name.
type PlannerValues = Mapping[str, ArrayLike]

# A larger threshold prunes almost no moves.
_MAX_PRUNING_THRESHOLD = 60.0
# Whether each line is vertical, and whether it is diagonal or antidiagonal.
_LINE_ORIENTATIONS = np.stack(
    [DIRECTION_OF_LINE == "vertical", np.char.endswith(DIRECTION_OF_LINE, "diagonal")], axis=1
)


class ExtensionInputs(NamedTuple):
    """The additional inputs for a planner with mechanisms or reweightings.

    Attributes:
        squares: Features of the mechanisms' bonus on each square.
        settings: Features of the parameters that reweight the heuristic.
    """

    squares: Float[Array, "36 bonus_features"]
    settings: Float[Array, " reweighting_features"]


class Inputs(NamedTuple):
    """The network's inputs for one board and one set of planner parameters.

    Attributes:
        squares: Each square's feature counts, gains and occupant.
        lines: Each line's pattern class and orientation.
        settings: Normalized features of the planner's parameters.
        is_empty: The mask of legal moves.
        extension: More inputs for an extended planner, or `None` for the base planner.
    """

    squares: Float[Array, "36 square_features"]
    lines: Float[Array, "45 line_features"]
    settings: Float[Array, " setting_features"]
    is_empty: Bool[Array, " 36"]
    extension: ExtensionInputs | None


class _GainTerms(NamedTuple):
    """The terms of each move's gain, without noise or feature dropping.

    Attributes:
        attack: The gain from the mover's features that the move creates or replaces.
        defence: The gain from the opponent's features that the move blocks.
        reply: The opponent's gain from playing the same square instead.
        center: The gain from the square's centrality.
        squared_weight_sum: The sum of the squared weights of the features that the move changes.
    """

    attack: Float[Array, " 36"]
    defence: Float[Array, " 36"]
    reply: Float[Array, " 36"]
    center: Float[Array, " 36"]
    squared_weight_sum: Float[Array, " 36"]


def _compress_range(x: Float[Array, " *shape"]) -> Float[Array, " *shape"]:
    """Returns about `x` near 0 and its signed square root far from 0, faster than `arcsinh`."""
    return x * jax.lax.rsqrt(jnp.sqrt(1 + x * x))


def _encode_settings(
    values: PlannerValues, threshold: Float[Array, ""], is_fixed_budget: Float[ArrayLike, ""]
) -> Float[Array, " setting_features"]:
    """Returns features of the planner's parameters, shifted and scaled to about unit range."""
    stopping_probability = values["stopping_probability"]
    drop_rate = values["feature_drop"]
    budget_features = jnp.stack(
        [
            jnp.log(stopping_probability) / 2 + 2,
            2 * jnp.sqrt(stopping_probability),
            stopping_probability,
        ]
    )
    # The interaction of the budget's type with its size, and the indicator of the type.
    fixed_budget_features = jnp.append(budget_features, 1) * is_fixed_budget
    search_features = jnp.stack(
        [
            jnp.log(threshold) - 1,
            jnp.exp(-threshold),
            4 * drop_rate - 1,
            jnp.log(drop_rate + 0.02) + 1.5,
            2 * jnp.log(values["passive_scale"]),
            1 - values["noise_scale"],
        ]
    )
    weights = jnp.stack([values[name] for name in ("center", *PATTERN_CODES)])
    scaled_weights = weights * jnp.array([0.3, 0.3, 0.3, 0.3, 0.1], jnp.float32)
    centered_weights = jnp.arcsinh(weights) - jnp.array([0.5, 0.8, 0.4, 1.8, 2.8], jnp.float32)
    return jnp.concatenate(
        [budget_features, fixed_budget_features, search_features, scaled_weights, centered_weights]
    )


def _encode_reweightings(values: PlannerValues) -> Float[Array, " reweighting_features"]:
    """Returns features of the extension parameters that change the heuristic at every node."""
    attack_scales = [value for name, value in sorted(values.items()) if name.endswith("_attack")]
    log_scales = [2 * jnp.log(scale) for scale in (*attack_scales, values["overlap_scale"])]
    return jnp.stack(
        [*log_scales, values["defensive_bonus"] / 3, values["is_defensive"], values["phantom"] / 2]
    )


def _compute_gain_terms(weights: Weights, line_effects: Float[Array, "7 36 16"]) -> _GainTerms:
    """Returns the terms of each move's gain, from the `line_effects` of `count_move_effects`."""
    if weights.orientation_scales:
        line_scales = select_by_orientation(LINES_THROUGH_SQUARE, 1, *weights.orientation_scales)
        line_effects *= line_scales[..., None]
    effects = sum(line_effects)
    attack_weights, defence_weights, reply_weights = compute_effect_weights(weights).T
    attack = (effects * attack_weights).sum(axis=-1)
    if weights.overlap is not None:
        line_gains = (line_effects * (attack_weights + defence_weights)).sum(axis=-1)
        attack += weights.overlap * sum_excluding_max(line_gains)
    return _GainTerms(
        attack=attack,
        defence=(effects * defence_weights).sum(axis=-1),
        reply=(effects * reply_weights).sum(axis=-1),
        center=weights.center * CENTRALITY,
        squared_weight_sum=(effects * (attack_weights**2 + defence_weights**2)).sum(axis=-1),
    )


def _compute_expected_ranks(
    gaps: Float[Array, " 36"], stds: Float[Array, " 36"], is_empty: Bool[Array, " 36"]
) -> Float[Array, " 36"]:
    """Returns about the mean rank of each move's noisy gain among the legal moves, from 1."""
    differences = gaps[:, None] - gaps
    variances = stds[:, None] ** 2 + stds**2
    # This algebraic sigmoid approximates the normal distribution function.
    probabilities = 0.5 + 0.5 * differences * jax.lax.rsqrt(differences**2 + variances)
    return 0.5 + (probabilities * is_empty).sum(axis=1)


def build_inputs(
    values: PlannerValues,
    is_fixed_budget: Float[ArrayLike, ""],
    bonus: Float[Array, " 36"] | None,
    board: Int[Array, " 36"],
) -> Inputs:
    """Returns the network's inputs for one board.

    Args:
        values: The planner's scalar parameters, including `noise_scale`. With a `bonus`, they
            also include every reweighting parameter.
        is_fixed_budget: 1 for the fixed budget, and 0 for the geometric budget.
        bonus: The mechanisms' addition to the root's gains, or `None` for the base planner.
        board: The board from the mover's perspective.
    """
    is_empty = board == 0
    line_effects = count_move_effects(board)
    terms = _compute_gain_terms(Weights.from_params(values), line_effects)
    drop_rate = values["feature_drop"]
    noise_scale = values["noise_scale"]
    threshold = jnp.minimum(values["pruning_threshold"], _MAX_PRUNING_THRESHOLD)
    drop_variance = drop_rate * (1 - drop_rate) * terms.squared_weight_sum
    gain_std = jnp.sqrt(0.01 + noise_scale**2 + drop_variance)

    def compute_gap(gains: Float[Array, " 36"]) -> Float[Array, " 36"]:
        """Returns each gain's distance below a smooth maximum of the legal moves' gains."""
        temperature = 0.03 + 0.25 * noise_scale
        legal_logits = jnp.where(is_empty, gains / temperature, -1e9)
        return temperature * jax.nn.logsumexp(legal_logits) - gains

    # The part of the gain that feature dropping does not affect.
    base_gain = terms.center
    extension_inputs = None
    if bonus is not None:
        centered_bonus = bonus - jnp.sum(bonus * is_empty) / is_empty.sum()
        base_gain = terms.center + centered_bonus
        gap_without_bonus = compute_gap(terms.center + terms.attack + terms.defence)
        bonus_features = [
            _compress_range(centered_bonus),
            jnp.tanh(2 * centered_bonus),
            _compress_range(gap_without_bonus) / 2,
            jnp.tanh(gap_without_bonus / 2),
        ]
        extension_inputs = ExtensionInputs(
            squares=jnp.stack(bonus_features, axis=-1), settings=_encode_reweightings(values)
        )

    gap = compute_gap(base_gain + terms.attack + terms.defence)
    expected_gap = compute_gap(base_gain + (1 - drop_rate) * (terms.attack + terms.defence))
    reply_gap = compute_gap(terms.center + terms.reply)
    # How far each move is from being pruned, without and with feature dropping.
    pruning_margins = [
        (threshold - gap) / (0.2 + noise_scale),
        (threshold - expected_gap) / gain_std,
    ]
    if "child_count" in values:
        # The algorithm selects moves by their rank, and not by their gap.
        ranks = _compute_expected_ranks(expected_gap, gain_std, is_empty)
        pruning_margins[1] = 3 * jnp.log((values["child_count"] + 0.5) / ranks)
    gains = [terms.attack, terms.defence, terms.center, terms.reply]
    gaps = [reply_gap, gap, expected_gap, expected_gap / gain_std]
    square_features = [
        *(_compress_range(feature) / 2 for feature in [*gains, *gaps, *pruning_margins]),
        *(jnp.tanh(feature / 2) for feature in [*pruning_margins, 6 * gap]),
        jnp.log(gain_std),
        board == 1,
        board == -1,
    ]
    return Inputs(
        squares=jnp.concatenate([sum(line_effects), jnp.stack(square_features, axis=-1)], axis=-1),
        lines=jnp.concatenate([classify_lines(board), _LINE_ORIENTATIONS], axis=-1),
        settings=_encode_settings(values, threshold, is_fixed_budget),
        is_empty=is_empty,
        extension=extension_inputs,
    )
