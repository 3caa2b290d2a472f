"""The definition of the heuristic: its features, their weights, and the gain formula.

A feature is a pattern of one player's pieces in a line that holds none of the other's. The search
kernel (`evaluation.py`) and the feature counts (`counts.py`) both build on this module.
"""

import functools
from collections.abc import Iterable, Mapping
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike
from jaxtyping import Float, Int

from jaxplan.board import DIRECTION_OF_LINE

# The patterns of each feature class, where `x` is a piece and `.` an empty square.
PATTERNS = {
    "connected_two": ("xx..", ".xx.", "..xx"),
    "unconnected_two": ("x.x.", ".x.x", "x..x"),
    "three": ("xxx.", "xx.x", "x.xx", ".xxx"),
    "four": ("xxxx",),
}
# A pattern's code is a 4-bit integer, in which bit `offset` is set if that square holds a piece.
PATTERN_CODES = {
    name: [
        sum(1 << offset for offset, symbol in enumerate(pattern) if symbol == "x")
        for pattern in patterns
    ]
    for name, patterns in PATTERNS.items()
}

# A scalar for one search. The backends stack those of many searches.
_Weight = Float[Array, " ..."]


class OrientationScales(NamedTuple):
    """The factors on the weights of vertical and diagonal lines. Horizontal lines have 1."""

    vertical: _Weight
    diagonal: _Weight


class SideScales(NamedTuple):
    """The factors on the features of the player to move and on those of the opponent."""

    mover: _Weight
    opponent: _Weight


class Weights(NamedTuple):
    """The parameters of the heuristic. An unused extension is `None`, and adds no operations.

    Attributes:
        active: The weight of each feature class, in the order of `PATTERNS`.
        passive_scale: The factor that turns an attack weight into a passive weight.
        center: The weight of a square's centrality.
        root_player_scale: The factor on the root player's features, `2 / (1 + opponent_scale)`.
        orientation_scales: The factors on the weights of vertical and diagonal lines.
        attack: The weights that `passive_scale` multiplies, if they differ from `active`.
        overlap: `overlap_scale - 1`.
        defensive_bonus: An addition to the active weight of a three, which `active` includes.
            If it is present, a four whose feature was dropped is not recognized as a win.
    """

    active: tuple[_Weight, ...]
    passive_scale: _Weight
    center: _Weight
    root_player_scale: _Weight
    orientation_scales: OrientationScales | None
    attack: tuple[_Weight, ...] | None
    overlap: _Weight | None
    defensive_bonus: _Weight | None

    @property
    def attacking(self) -> Weights:
        """These weights, with `active` replaced by those that `passive_scale` multiplies."""
        return self._replace(active=self.attack or self.active)

    @classmethod
    def from_params(cls, params: Mapping[str, ArrayLike]) -> Weights:
        """Extracts the heuristic's weights from the planner's `params`."""
        values = {name: jnp.asarray(value, jnp.float32) for name, value in params.items()}
        neutral_scale = jnp.float32(1)
        orientation_scales = OrientationScales(
            vertical=values.get("vertical_scale", neutral_scale),
            diagonal=values.get("diagonal_scale", neutral_scale),
        )
        has_orientation_scales = "vertical_scale" in values or "diagonal_scale" in values

        active = {name: values[name] for name in PATTERNS}
        attack = tuple(
            weight * values.get(f"{name}_attack", neutral_scale) for name, weight in active.items()
        )
        has_attack_scales = any(f"{name}_attack" in values for name in PATTERNS)
        defensive_bonus = values.get("defensive_bonus")
        if defensive_bonus is not None:
            active["three"] += defensive_bonus
        return cls(
            active=tuple(active.values()),
            passive_scale=values["passive_scale"],
            center=values["center"],
            root_player_scale=jnp.asarray(2 / (1 + values.get("opponent_scale", 1.0)), jnp.float32),
            orientation_scales=orientation_scales if has_orientation_scales else None,
            attack=attack if has_attack_scales or defensive_bonus is not None else None,
            overlap=values["overlap_scale"] - 1 if "overlap_scale" in values else None,
            defensive_bonus=defensive_bonus,
        )


def select_by_orientation(
    line_indices: Int[np.ndarray, " ..."],
    horizontal: ArrayLike,
    vertical: ArrayLike,
    diagonal: ArrayLike,
) -> Float[Array, " ..."]:
    """Returns one of the three values for each of `line_indices`, which index `LINES`."""
    direction = DIRECTION_OF_LINE[line_indices]
    vertical_or_diagonal = jnp.where(direction == "vertical", vertical, diagonal)
    return jnp.where(direction == "horizontal", horizontal, vertical_or_diagonal)


def compute_side_scales(weights: Weights, ply: Int[ArrayLike, ""]) -> SideScales:
    """Returns the factors on each player's features at `ply`. They sum to 2."""
    # The lowest bit of `ply` is its parity, and the root player moves at even plies.
    is_root_player = jnp.asarray(ply) & 1 == 0
    mover = jnp.where(is_root_player, weights.root_player_scale, 2 - weights.root_player_scale)
    return SideScales(mover, 2 - mover)


def compute_line_gain(
    weights: Weights,
    side_scales: SideScales,
    attack_change: Float[Array, " ..."],
    blocked_weight: Float[Array, " ..."],
) -> Float[Array, " ..."]:
    """Returns what one line contributes to the gain of a move in it. This is the gain formula.

    Args:
        weights: The parameters of the heuristic.
        side_scales: The factors on each player's features.
        attack_change: The attack weight of the mover's feature after the move minus before.
        blocked_weight: The active weight of the opponent's feature, which the move destroys.
    """
    attack_gain = side_scales.mover * weights.passive_scale * attack_change
    return attack_gain + side_scales.opponent * blocked_weight


def sum_excluding_max(line_gains: Iterable[Float[Array, " ..."]]) -> Float[Array, " ..."]:
    """Returns the sum of a square's `line_gains`, minus the largest if that is positive."""
    line_gains = list(line_gains)
    total = functools.reduce(jnp.add, line_gains)
    return total - functools.reduce(jnp.maximum, line_gains, jnp.float32(0))
