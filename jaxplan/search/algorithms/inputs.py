"""The inputs of one search, and the noisy move gains that every algorithm builds on."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike
from jaxtyping import Bool, Float, Int, Integer, UInt32

from jaxplan import board as boards
from jaxplan.board import Position
from jaxplan.runtime import noise
from jaxplan.search.features.discovered import BUILT_IN_MECHANISMS
from jaxplan.search.heuristic import evaluation, layout
from jaxplan.search.heuristic.evaluation import Gains
from jaxplan.search.heuristic.feature_masks import sample_feature_masks
from jaxplan.search.heuristic.features import Weights
from jaxplan.search.heuristic.layout import SIMD_LANE_COUNT, SQUARE_LANE_COUNT
from jaxplan.search.kernel import compile_as_own_loop, prevent_fusion
from jaxplan.search.mechanisms import Bonus, Mechanism

Budget = Literal["geometric", "fixed"]

# An infinite threshold would not prune occupied squares, whose gain is finite.
_MAX_PRUNING_THRESHOLD = np.float32(1e20)
# With `noise_scale` 0, this much noise remains to break ties at random.
_MIN_NOISE_SCALE = np.float32(1e-3)
# Keeps a budget within `int32`.
_MAX_BUDGET = 2**30


class Leaf(NamedTuple):
    """A node that is about to be expanded.

    Attributes:
        lines: Its board, encoded by `layout.encode_lines`.
        value: Its heuristic value for the player to move.
        ply: Its distance from the root.
    """

    lines: Int[Array, "... 48"]
    value: Float[Array, " ..."]
    ply: Int[Array, " ..."]


class SearchInputs(NamedTuple):
    """The inputs of one search, or of a batch. An unused field is `None`, and adds no operations.

    Attributes:
        root: The position to search.
        last_ply: The ply at which one empty square remains.
        weights: The parameters of the heuristic. They are 0 in a lapse.
        root_bonus: What the mechanisms add to the root's gains.
        lookahead_bonus: The mechanisms that also apply below the root.
        drop_rates: The parameters whose names end in `_drop`.
        noise_scale: The standard deviation of the noise on the gains, if it is not 1.
        pruning_threshold: The parameter of that name. It is 0 in a lapse.
        budget: The maximum number of nodes to expand. It is 1 in a lapse.
        stability_threshold: The number of backups without a change of the best move after which
            the search stops.
        target_mask: The moves that the caller needs to distinguish. All others are equivalent.
        seed: The seed of the counter-based noise.
        is_lapse: Whether the move is to be uniformly random.
        algorithm_params: The values of the parameters in `Algorithm.spec`.
    """

    root: Leaf
    last_ply: Int[Array, " ..."]
    weights: Weights
    root_bonus: Float[Array, "... 48"] | None
    lookahead_bonus: Bonus | None
    drop_rates: dict[str, Float[Array, " ..."]]
    noise_scale: Float[Array, " ..."] | None
    pruning_threshold: Float[Array, " ..."]
    budget: Int[Array, " ..."]
    stability_threshold: Float[Array, " ..."] | None
    target_mask: Bool[Array, "... 48"] | None
    seed: UInt32[Array, "... 2"]
    is_lapse: Bool[Array, " ..."]
    algorithm_params: dict[str, Float[Array, " ..."]]


class SearchContext(NamedTuple):
    """What stays constant after the root's expansion.

    Attributes:
        inputs: The inputs of the search.
        feature_masks: The features of each line that were not dropped.
        root_gains: `Gains.relative` of the root's moves, noise included.
    """

    inputs: SearchInputs
    feature_masks: Int[Array, "... 48"]
    root_gains: Float[Array, "... 48"]


def compute_budget(
    budget_type: Budget, stopping_probability: ArrayLike, random_bits: Integer[ArrayLike, " ..."]
) -> Float[Array, " ..."]:
    """Returns the number of expansions, as a float. It is largest where `random_bits` is 0."""
    if budget_type == "fixed":
        # In float32, 1 / 0.001 is slightly less than 1000.
        return jnp.floor((1 + 3e-7) / jnp.asarray(stopping_probability)) + 1
    # Invert the geometric distribution's survival function at a uniform number in (0, 1].
    uniform = (jnp.asarray(random_bits).astype(jnp.float32) + 0.5) * 2.0**-32
    return jnp.floor(jnp.log(uniform) / jnp.log1p(-jnp.asarray(stopping_probability))) + 1


def sample_search_inputs(
    budget_type: Budget,
    params: Mapping[str, ArrayLike],
    key: Array,
    position: Position,
    target_mask: Bool[Array, " 36"] | None = None,
    user_mechanisms: Sequence[Mechanism] = (),
    algorithm_param_names: Iterable[str] = (),
) -> SearchInputs:
    """Draws the lapse, the budget and the seed of one search, and collects its other inputs."""
    mechanisms = [*BUILT_IN_MECHANISMS, *user_mechanisms]
    values = {name: jnp.asarray(value, jnp.float32) for name, value in params.items()}
    # Two words are the seed, the third decides the lapse, and the fourth the budget.
    random_bits = jax.random.bits(key, (4,), jnp.uint32)
    is_lapse = noise.bits_to_uniform(random_bits[2]) < values["lapse_rate"]
    # An algorithm may replace either of these parameters, which then sets no limit.
    budget: ArrayLike = _MAX_BUDGET
    if "stopping_probability" in values:
        budget = compute_budget(budget_type, values["stopping_probability"], random_bits[3])
    pruning_threshold = values.get("pruning_threshold", _MAX_PRUNING_THRESHOLD)

    # A lapse is a search with zero weights and one child, so the noise alone selects the move.
    def zero_if_lapse(value: Array) -> Array:
        return jnp.where(is_lapse, 0, value)

    weights = jax.tree.map(zero_if_lapse, Weights.from_params(values))
    bonus = Bonus.from_params(values, mechanisms)
    lookahead_mechanisms = [mechanism for mechanism in mechanisms if mechanism.looks_ahead]
    return SearchInputs(
        root=Leaf(
            lines=layout.encode_lines(position.board),
            value=evaluation.evaluate_board(weights, position.board),
            ply=jnp.int32(0),
        ),
        last_ply=boards.SQUARES - 1 - boards.pieces(position.board),
        weights=weights,
        root_bonus=layout.pad_to_lanes(zero_if_lapse(bonus(position))) if bonus else None,
        lookahead_bonus=Bonus.from_params(values, lookahead_mechanisms),
        drop_rates={name: value for name, value in values.items() if name.endswith("_drop")},
        noise_scale=values.get("noise_scale"),
        pruning_threshold=zero_if_lapse(jnp.minimum(pruning_threshold, _MAX_PRUNING_THRESHOLD)),
        budget=jnp.where(is_lapse, 1, jnp.minimum(budget, _MAX_BUDGET)).astype(jnp.int32),
        stability_threshold=values.get("stability_threshold"),
        target_mask=None if target_mask is None else layout.pad_to_lanes(target_mask),
        seed=random_bits[:2],
        is_lapse=is_lapse,
        algorithm_params={name: values[name] for name in algorithm_param_names},
    )


def sample_uniform(inputs: SearchInputs, counter: Int[Array, " *shape"]) -> Float[Array, " *shape"]:
    """Returns a number in [0, 1) for each `counter`, independent of the search's other noise."""
    # Inverting the seed's bits gives a stream that the gains and the feature drop do not use.
    return noise.bits_to_uniform(noise.generate_bits(~inputs.seed, counter))


def round_stochastically(
    inputs: SearchInputs, value: Float[Array, ""], counter: Int[Array, ""]
) -> Int[Array, ""]:
    """Rounds `value` up with the probability of its fractional part, and otherwise down."""
    whole_part = jnp.floor(value)
    return whole_part.astype(jnp.int32) + (sample_uniform(inputs, counter) < value - whole_part)


def _generate_square_noise(
    seed: UInt32[Array, " 2"], expansion_index: Int[Array, ""]
) -> Float[Array, " 40"]:
    """Returns `noise.generate_normals` for the first of an expansion's 48 counters."""
    lanes = jnp.arange(SQUARE_LANE_COUNT, dtype=jnp.int32)
    # As one loop, the chain of dependent instructions is too long for iterations to overlap.
    bits = compile_as_own_loop(
        lambda: noise.generate_bits(seed, expansion_index * SIMD_LANE_COUNT + lanes)
    )()
    argument = compile_as_own_loop(noise.compute_quantile_argument)(bits)
    return prevent_fusion(noise.evaluate_quantile)(bits, argument)


def _sample_gains(
    inputs: SearchInputs,
    feature_masks: Int[Array, " 48"],
    expansion_index: Int[Array, ""],
    leaf: Leaf,
    bonus: Float[Array, " 48"] | None,
) -> Gains:
    """Returns the gains of the moves from `leaf`, plus `bonus` and the expansion's noise."""
    offsets = _generate_square_noise(inputs.seed, expansion_index)
    if inputs.noise_scale is not None:
        offsets *= jnp.maximum(inputs.noise_scale, _MIN_NOISE_SCALE)
    if bonus is not None:
        offsets += bonus[: len(offsets)]
    return evaluation.compute_gains(inputs.weights, leaf.lines, feature_masks, leaf.ply, offsets)


def evaluate_root(inputs: SearchInputs) -> tuple[SearchContext, Gains]:
    """Draws the dropped features, and returns the search's context and the root's gains."""
    feature_masks = prevent_fusion(sample_feature_masks)(inputs.seed, inputs.drop_rates)
    gains = _sample_gains(inputs, feature_masks, jnp.int32(0), inputs.root, inputs.root_bonus)
    # The gains now include the root's bonus, so the search loop need not carry it.
    context = SearchContext(inputs._replace(root_bonus=None), feature_masks, gains.relative)
    return context, gains


def evaluate_leaf(context: SearchContext, leaf: Leaf, expansion_index: Int[Array, ""]) -> Gains:
    """Returns the gains of the moves from `leaf`. Each `expansion_index` has independent noise."""
    lookahead_bonus = context.inputs.lookahead_bonus

    @prevent_fusion
    def compute_bonus(mechanisms: Bonus) -> Float[Array, " 48"]:
        return layout.pad_to_lanes(mechanisms(Position(layout.decode_board(leaf.lines))))

    bonus = None if lookahead_bonus is None else compute_bonus(lookahead_bonus)
    return _sample_gains(context.inputs, context.feature_masks, expansion_index, leaf, bonus)
