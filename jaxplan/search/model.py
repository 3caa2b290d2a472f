"""The planner of van Opheusden et al. (2023) as a `Model`."""

import dataclasses
import functools
import math
import typing
from collections.abc import Callable, Mapping, Sequence
from typing import Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Bool, Int

from jaxplan import board as boards
from jaxplan.board import Position
from jaxplan.core.components import ScreenedDraw
from jaxplan.core.errors import InputError, check_count
from jaxplan.core.model import NO_ACTION, Model
from jaxplan.core.params import check_param_values
from jaxplan.runtime import deferral
from jaxplan.runtime.pytrees import PyTree
from jaxplan.search import parameters
from jaxplan.search.algorithms import ALGORITHMS, describe_algorithm, find_algorithm_name
from jaxplan.search.algorithms.best_first import BEST_FIRST
from jaxplan.search.algorithms.inputs import (
    Budget,
    SearchInputs,
    compute_budget,
    sample_search_inputs,
)
from jaxplan.search.algorithms.interface import Algorithm, Summary
from jaxplan.search.backends import dispatch
from jaxplan.search.backends.batched import MAX_SLOT_COUNT
from jaxplan.search.backends.screening import screen_search
from jaxplan.search.emulator.surrogate import EmulatorSpec
from jaxplan.search.mechanisms import Mechanism

MAX_EXPANSIONS = 2**20


class SearchConfig(NamedTuple):
    """The static settings of a search. Each distinct value compiles its own program.

    Attributes:
        algorithm: The search algorithm.
        budget_type: How `stopping_probability` determines the number of expansions.
        capacity: The number of rows in the tree.
        slot_count: The number of search slots, or `None` for the device's default.
        user_mechanisms: The user-defined mechanisms.
    """

    algorithm: Algorithm
    budget_type: Budget
    capacity: int
    slot_count: int | None = None
    user_mechanisms: tuple[Mechanism, ...] = ()

    def sample_inputs(
        self,
        params: PyTree,
        key: Array,
        position: Position,
        target_mask: Bool[Array, " 36"] | None = None,
    ) -> SearchInputs:
        """Draws the inputs of one search with these settings."""
        return sample_search_inputs(
            self.budget_type,
            params,
            key,
            position,
            target_mask,
            self.user_mechanisms,
            algorithm_param_names=self.algorithm.spec,
        )


@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class Planner(Model):
    """A `Model` that also records the settings of its searches. `planner` creates one.

    Attributes:
        algorithm: The search algorithm.
        budget: The type of budget, `"geometric"` or `"fixed"`.
        max_expansions: The capacity of the tree, in expanded nodes.
        lanes: The number of searches that run in lockstep, or `None` for the device's default.
        fixed: The values that its lesions and its `optimum` fix. They are not free parameters.
        mechanisms: The user-defined mechanisms among its extensions.
        build_variant: A function that builds this planner for other settings of its searches.
    """

    algorithm: Algorithm = dataclasses.field(default=BEST_FIRST, repr=False)
    budget: Budget
    max_expansions: int
    lanes: int | None
    fixed: Mapping[str, float]
    mechanisms: tuple[Mechanism, ...]
    build_variant: Callable[[SearchConfig], Planner] = dataclasses.field(repr=False)

    def extend(self, mechanisms: Sequence[Mechanism]) -> Planner:
        """Returns the planner that `planner` builds with these further `mechanisms`.

        Args:
            mechanisms: The user-defined mechanisms to add.
        """
        _, user_mechanisms = parameters.split_extensions([*self.mechanisms, *mechanisms])
        return self.build_variant(get_search_config(self)._replace(user_mechanisms=user_mechanisms))

    def get_identity(self) -> dict[str, str]:
        """Returns the name of the `algorithm`. A user-defined one is named by its functions."""
        return {"algorithm": describe_algorithm(self.algorithm)}


def get_search_config(planner: Planner) -> SearchConfig:
    """Returns the static settings of the searches of `planner`."""
    return SearchConfig(
        planner.algorithm, planner.budget, planner.max_expansions, planner.lanes, planner.mechanisms
    )


def search_position(
    config: SearchConfig,
    params: PyTree,
    key: Array,
    position: Position,
    target_mask: Bool[Array, " 36"] | None = None,
) -> Summary:
    """Runs one search. Under `vmap`, it runs the whole batch on the device's backend."""
    defers_longest = deferral.can_defer()
    summary = _search_position(config, defers_longest, params, key, position, target_mask)
    if defers_longest:
        deferral.record_deferral(summary.move == NO_ACTION)
    return summary


@functools.partial(jax.jit, static_argnums=(0, 1))
def _search_position(
    config: SearchConfig,
    defers_longest: bool,
    params: PyTree,
    key: Array,
    position: Position,
    target_mask: Bool[Array, " 36"] | None,
) -> Summary:
    """Implements `search_position`. A deferred search has the move `NO_ACTION`."""
    inputs = config.sample_inputs(params, key, position, target_mask)
    summary = dispatch.run_search(
        config.algorithm, config.capacity, config.slot_count, defers_longest, inputs
    )
    has_nan_params = jnp.isnan(jnp.stack(jax.tree.leaves(params))).any()
    return summary._replace(move=jnp.where(has_nan_params, NO_ACTION, summary.move))


def count_max_expansions(budget_type: Budget, stopping_probability: PyTree) -> float:
    """Returns the largest budget that any value in `stopping_probability` can give."""
    min_probability = np.min(np.asarray(stopping_probability, np.float32))
    if min_probability > 0:
        return float(compute_budget(budget_type, min_probability, random_bits=np.int32(0)))
    return math.inf


def _check_capacity(config: SearchConfig, stopping_probability: PyTree) -> None:
    """Raises `InputError` if a search with `stopping_probability` could exceed the capacity."""
    required_capacity = count_max_expansions(config.budget_type, stopping_probability)
    if required_capacity <= config.capacity:
        return
    if required_capacity <= MAX_EXPANSIONS:
        remedy = f"Use search.planner(max_expansions={required_capacity:.0f})."
    else:
        remedy = f"The limit is {MAX_EXPANSIONS:,}, so raise stopping_probability."
    raise InputError(
        f"With stopping_probability {np.min(stopping_probability):g} a search may need "
        f"{required_capacity:,.0f} expansions, and this planner's max_expansions is "
        f"{config.capacity:,}. {remedy}"
    )


def _resolve_algorithm(algorithm: object) -> Algorithm:
    """Returns the `Algorithm` that the argument `algorithm` is or names."""
    if isinstance(algorithm, Algorithm):
        return algorithm
    if isinstance(algorithm, str) and algorithm in ALGORITHMS:
        return ALGORITHMS[algorithm]
    names = ", ".join(map(repr, ALGORITHMS))
    raise InputError(f"algorithm must be {names} or a search.Algorithm, not {algorithm!r}.")


def planner(
    budget: Budget = "geometric",
    *,
    algorithm: str | Algorithm = "best_first",
    lesion: str | Sequence[str] = (),
    extension: typing.Any = (),
    bounds: Literal["wide", "lab"] = "wide",
    optimum: Literal["best", "published"] = "best",
    max_expansions: int = 2**15,
    lanes: int | None = None,
) -> Planner:
    """Returns the tree-search model of four-in-a-row. It has no `log_probs`, only a simulator.

    Its parameters are a dict of ten scalars, without those that a lesion fixes, and with those of
    any extension. Its observation is a `Position`, and its action is a square.

    Args:
        budget: How the number of expansions is determined. `"geometric"` stops after each
            expansion with probability `stopping_probability`. `"fixed"` allows
            `floor(1 / stopping_probability) + 1` expansions.
        algorithm: The search algorithm. `"fixed_branching"` has `branching_factor` instead of
            `pruning_threshold`, `"fixed_depth"` has `depth` instead of `stopping_probability`,
            and `"mcts"` has `exploration_constant` instead of `pruning_threshold`. A planner with
            your own `search.Algorithm` has no `surrogate` until `jaxplan.train_emulator` trains
            one.
        lesion: The components to remove, as one or several names in `search.LESIONS`.
        extension: The components to add, one or several. Each is a name in `search.EXTENSIONS`,
            `"improved"` for all of `search.IMPROVED`, or a mechanism (see `search.mechanism`).
        bounds: The parameter bounds. `"lab"` selects those of the lab's later MATLAB code, which
            the published fits did not use. `"wide"` extends `lapse_rate` down to 0.001 and `four`
            up to 30.
        optimum: The optimum of the likelihood that a fit should find. `"best"` allows the one that
            predicts best. `"published"` fixes `pruning_threshold` at 5 and `passive_scale` at 1,
            where the published fits lie, so that planning depths are comparable with theirs.
        max_expansions: The capacity of the tree, in expanded nodes. Parameter values that could
            need more raise `InputError`.
        lanes: The number of searches that run in lockstep, which affects only speed and memory. By
            default, a CPU runs searches sequentially, and a GPU or TPU runs as many as fit in a
            third of its memory.

    Returns:
        The model. Equal arguments return the same object, and so reuse its compiled code.

    Raises:
        InputError: If an argument is invalid, or two components are incompatible.
    """
    if budget not in typing.get_args(Budget):
        raise InputError(f"budget must be 'geometric' or 'fixed', not {budget!r}.")
    if bounds not in parameters.SPECS:
        raise InputError(f"bounds must be 'wide' or 'lab', not {bounds!r}.")
    if optimum not in parameters.OPTIMA:
        raise InputError(f"optimum must be 'best' or 'published', not {optimum!r}.")
    check_count("max_expansions", max_expansions)
    if max_expansions > MAX_EXPANSIONS:
        raise InputError(
            f"max_expansions can be at most {MAX_EXPANSIONS:,}, not {max_expansions:,}."
        )
    if lanes is not None:
        check_count("lanes", lanes)
        if lanes > MAX_SLOT_COUNT:
            raise InputError(f"lanes can be at most {MAX_SLOT_COUNT:,}, not {lanes:,}.")
    lesions = parameters.parse_names("lesion", lesion, parameters.LESIONS)
    extensions, user_mechanisms = parameters.split_extensions(extension)
    algorithm = _resolve_algorithm(algorithm)
    if budget == "fixed" and "stopping_probability" not in parameters.get_accepted_spec(algorithm):
        raise InputError(
            "budget='fixed' does not apply to an algorithm that has no stopping_probability."
        )
    config = SearchConfig(
        algorithm=algorithm,
        # The lesion "tree" needs a single expansion, and a fixed budget is never below two.
        budget_type="geometric" if "tree" in lesions else budget,
        capacity=algorithm.capacity or max_expansions,
        slot_count=lanes,
        user_mechanisms=user_mechanisms,
    )
    return _build_planner(config, lesions, extensions, bounds, optimum)


@functools.cache
def _build_planner(
    config: SearchConfig,
    lesions: tuple[str, ...],
    extensions: tuple[str, ...],
    bounds: str,
    optimum: str,
) -> Planner:
    """Returns the planner for validated arguments. The cache lets JAX reuse compiled code."""
    spec, fixed = parameters.build_variant_spec(
        config.algorithm, bounds, optimum, lesions, extensions, config.user_mechanisms
    )
    accepted_spec = parameters.get_accepted_spec(config.algorithm)
    optional_spec = {
        name: accepted_spec[name] for name in accepted_spec if name in parameters.OPTIONAL
    }

    def probe_move(
        params: PyTree,
        key: Array,
        position: Position,
        target_mask: Bool[typing.Any, " 36"],
        state: None = None,
    ) -> Int[typing.Any, ""]:
        return search_position(config, {**params, **fixed}, key, position, target_mask).move

    def screen_move(
        params: PyTree, key: Array, position: Position, target_mask: Array, state: None = None
    ) -> ScreenedDraw:
        inputs = config.sample_inputs({**params, **fixed}, key, position, target_mask)
        return screen_search(config.algorithm, config.slot_count, inputs)

    def sample_move(
        params: PyTree, key: Array, position: Position, state: None = None
    ) -> Int[Array, ""]:
        return probe_move(params, key, position, jnp.ones(boards.SQUARES, bool))

    def check_inputs(params: PyTree, positions: object) -> None:
        boards.check_positions(positions)
        for name, value in fixed.items():
            if name in params:
                raise InputError(f"This planner fixes '{name}' at {value:g}. Omit it from params.")
        check_param_values({**optional_spec, **spec}, params)
        parameters.check_drops(params)
        # Without the extension, the positions would lack the history that these weights multiply.
        added_names = (params.keys() - spec.keys()) & parameters.EXTENSIONS["discovered"].keys()
        if added_names and positions is not None:
            raise InputError(f"'{min(added_names)}' needs search.planner(extension='discovered').")
        if "stopping_probability" in accepted_spec:
            _check_capacity(config, {**params, **fixed}["stopping_probability"])

    emulator_spec = EmulatorSpec(
        spec,
        fixed,
        config.budget_type,
        is_bundled=True,
        mechanisms=config.user_mechanisms,
        algorithm=config.algorithm,
    )
    # A bundled emulator would give wrong fits for any algorithm but the one it was trained on.
    has_bundled_emulator = config.algorithm == BEST_FIRST or (
        find_algorithm_name(config.algorithm) and not emulator_spec.is_extended
    )
    return Planner(
        spec=spec,
        sample=sample_move,
        probe=probe_move,
        screen=screen_move if config.algorithm.is_decided_at_root else None,
        legal=boards.legal_moves,
        check=check_inputs,
        prepare=emulator_spec.prepare,
        surrogate=emulator_spec.build_surrogate() if has_bundled_emulator else None,
        algorithm=config.algorithm,
        budget=config.budget_type,
        max_expansions=config.capacity,
        lanes=config.slot_count,
        fixed=fixed,
        mechanisms=config.user_mechanisms,
        build_variant=lambda config: _build_planner(config, lesions, extensions, bounds, optimum),
    )
