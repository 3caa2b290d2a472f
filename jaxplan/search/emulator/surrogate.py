"""The emulator as a planner's `surrogate` model, and the file format of its weights."""

import dataclasses
import functools
import json
import zipfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import traverse_util
from jax import Array
from jax.typing import ArrayLike
from jaxtyping import Float, Int, PRNGKeyArray

from jaxplan import board as boards
from jaxplan.board import Position
from jaxplan.core.components import StdInflation
from jaxplan.core.errors import InputError
from jaxplan.core.model import ILLEGAL_LOG_PROB, Model
from jaxplan.core.params import Param, get_initial_values
from jaxplan.core.transforms import BoundedTransform
from jaxplan.core.trials import Trials
from jaxplan.runtime.pytrees import PyTree, flatten_by_name
from jaxplan.search import parameters
from jaxplan.search.algorithms import find_base_algorithm_name
from jaxplan.search.algorithms.best_first import BEST_FIRST
from jaxplan.search.algorithms.interface import Algorithm
from jaxplan.search.emulator.algorithm_inputs import encode_algorithm_params
from jaxplan.search.emulator.inputs import build_inputs
from jaxplan.search.emulator.network import Network
from jaxplan.search.features.discovered import BUILT_IN_MECHANISMS
from jaxplan.search.mechanisms import Bonus, Mechanism
from jaxplan.search.move_features import MECHANISMS

FORMAT_VERSION = 1
_RETRAINING_ADVICE = "jaxplan.train_emulator can train one that covers it."
BASE_WEIGHTS_PATH = Path(__file__).with_name("weights.npz")
# The emulator of planners with mechanisms or reweightings.
EXTENDED_WEIGHTS_PATH = Path(__file__).with_name("extended.npz")

# These factors allow for the emulator's error. They were set on simulated planners, and the second
# also allows for the uncertainty of a hierarchical fit's covariances.
_STD_INFLATION = StdInflation(separate=1.1, hierarchical=1.25)

_DEFAULT_VALUES = {
    **{name: param.init for name, param in parameters.SPECS["wide"].items()},
    "lapse_rate": 0.0,
    "noise_scale": 1.0,
}
# The extension parameters that act at every node of the tree, and that the extended emulator has
# as inputs.
_TREE_EXTENSION_SPEC = {
    **{name: param for spec in parameters.REWEIGHTINGS.values() for name, param in spec.items()},
    **MECHANISMS["phantom"].spec,
}


class Setting(NamedTuple):
    """A planner's parameters in the form that the emulator takes.

    Attributes:
        values: The base planner's parameters, `noise_scale`, and any that change the gains.
        is_fixed: 1 for the fixed budget, and 0 for the geometric budget.
        added_coordinates: The parameters of a modified planner, in the optimizer's coordinates.
        bonus: The mechanisms' addition to the root's gains, or `None` for the base planner.
    """

    values: dict[str, Float[ArrayLike, " *batch"]]
    is_fixed: Float[ArrayLike, " *batch"]
    added_coordinates: Float[ArrayLike, " *batch added"]
    bonus: Float[Any, " *batch 36"] | None = None


def compute_log_probs(
    weights: PyTree, setting: Setting, board: Int[Array, " 36"]
) -> Float[Array, " 36"]:
    """Returns the emulator's log probability of each square, including lapses."""
    inputs = build_inputs(setting.values, setting.is_fixed, setting.bonus, board)
    search_log_probs = jnp.asarray(
        Network().apply({"params": weights}, inputs, setting.added_coordinates)
    )
    lapse_rate = setting.values["lapse_rate"]
    lapse_probability = lapse_rate / inputs.is_empty.sum()
    probabilities = (1 - lapse_rate) * jnp.exp(search_log_probs) + lapse_probability
    return jnp.where(inputs.is_empty, jnp.log(probabilities + 1e-20), ILLEGAL_LOG_PROB)


@jax.jit
def init_weights(key: PRNGKeyArray, setting: Setting) -> PyTree:
    """Returns untrained weights for settings with the structure of `setting`."""
    inputs = build_inputs(setting.values, setting.is_fixed, setting.bonus, boards.empty())
    return Network().init(key, inputs, setting.added_coordinates)["params"]


def _get_leaf_name(dotted_name: str) -> str:
    """Returns a parameter's name without the prefix that a mixture adds."""
    return dotted_name.rpartition(".")[2]


def _flatten_by_leaf_name(tree: PyTree) -> dict[str, Any]:
    """Returns the leaves of `tree` by the last component of their dotted names."""
    return {_get_leaf_name(name): leaf for name, leaf in flatten_by_name(tree).items()}


@dataclasses.dataclass(frozen=True, eq=False)
class EmulatorSpec:
    """Describes the planner that an emulator approximates.

    Attributes:
        spec: The model's free parameters.
        fixed: The known values of the base planner's other parameters.
        budget: The type of search budget, `"geometric"` or `"fixed"`.
        is_bundled: Whether the model is a `search.planner` that uses a bundled emulator.
        mechanisms: The user-defined mechanisms.
        expand_params: For a model that wraps a planner, a function `(params, position) -> params`
            that returns the planner's values, including those that `fix` and `tie` have removed
            from `spec`.
        algorithm: The planner's search algorithm.
    """

    spec: PyTree
    fixed: Mapping[str, float]
    budget: str
    is_bundled: bool
    mechanisms: tuple[Mechanism, ...] = ()
    expand_params: Callable[[PyTree, Position], PyTree] | None = None
    algorithm: Algorithm = BEST_FIRST

    @functools.cached_property
    def algorithm_name(self) -> str:
        """The built-in algorithm whose network inputs and bundled weights apply."""
        return find_base_algorithm_name(self.algorithm)

    @property
    def prepare(self) -> Callable[[Trials], Trials] | None:
        """The `prepare` of the planner and of its emulator."""
        uses_history = any(mechanism.uses_history for mechanism in self._active_mechanisms)
        return boards.add_history if uses_history else None

    def _collect_values(self, params: PyTree, position: Position) -> dict[str, Any]:
        """Returns the planner's values by name. `lapse_rate` is that of the outermost model."""
        values = {
            **self.fixed,
            **_flatten_by_leaf_name(params),
            "lapse_rate": params.get("lapse_rate", 0.0),
        }
        if self.expand_params:
            values |= self.expand_params(params, position)
        return values

    @functools.cached_property
    def _parameter_names(self) -> set[str]:
        """The names of the planner's free and fixed parameters."""
        return set(self._collect_values(get_initial_values(self.spec), Position(boards.empty())))

    @functools.cached_property
    def _active_mechanisms(self) -> list[Mechanism]:
        """The built-in and user-defined mechanisms that have a weight among the parameters."""
        return [
            mechanism
            for mechanism in (*BUILT_IN_MECHANISMS, *self.mechanisms)
            if self._parameter_names & mechanism.spec.keys()
        ]

    @functools.cached_property
    def _root_bonus_spec(self) -> dict[str, Param]:
        """The mechanism weights that affect the search only through the bonus at the root."""
        return {
            name: param
            for mechanism in self._active_mechanisms
            if not mechanism.looks_ahead
            for name, param in mechanism.spec.items()
        }

    @functools.cached_property
    def is_extended(self) -> bool:
        """Whether the planner has mechanisms or reweightings."""
        return bool(self._active_mechanisms or self._parameter_names & _TREE_EXTENSION_SPEC.keys())

    def _encode_added_coordinates(self, params: PyTree) -> Float[Array, " added"]:
        """Returns the coordinates of `params`, except for weights that the root's bonus covers."""
        if self.is_bundled:
            return jnp.zeros(0, jnp.float32)
        transform = BoundedTransform(self.spec)
        is_input = [
            _get_leaf_name(name) not in self._root_bonus_spec for name, _ in transform.entries
        ]
        coordinates = transform.from_values(transform.flatten_params(params))
        return coordinates[np.array(is_input)] / 2

    def build_setting(self, params: PyTree, position: Position) -> Setting:
        """Returns the `Setting` for one set of `params` in one `position`."""
        planner_values = self._collect_values(params, position)
        input_values: dict[str, Any] = dict(_DEFAULT_VALUES)
        bonus = None
        if self.is_extended:
            input_values |= {name: param.init for name, param in _TREE_EXTENSION_SPEC.items()}
            input_values["is_defensive"] = "defensive_bonus" in planner_values
            compute_bonus = Bonus.from_params(planner_values, self._active_mechanisms)
            if compute_bonus is None:
                bonus = jnp.zeros(boards.SQUARES, jnp.float32)
            else:
                bonus = compute_bonus(position)
        input_names = {*input_values, *parameters.OPTIONAL} - self._root_bonus_spec.keys()
        input_values |= {
            name: value for name, value in planner_values.items() if name in input_names
        }
        input_values |= encode_algorithm_params(self.algorithm_name, planner_values)
        is_fixed = input_values.pop("is_fixed", self.budget == "fixed")
        setting = Setting(
            values=input_values,
            is_fixed=is_fixed,
            added_coordinates=self._encode_added_coordinates(params),
            bonus=bonus,
        )
        return jax.tree.map(lambda leaf: jnp.asarray(leaf, jnp.float32), setting)

    def _get_trained_ranges(self) -> dict[str, list[tuple[float, float]]]:
        """Returns each parameter's closed intervals in the training data, the main one first."""
        if not self.is_bundled:
            return {name: [param.bounds] for name, param in flatten_by_name(self.spec).items()}
        trained_spec = parameters.build_main_spec(self.algorithm) | self._root_bonus_spec
        trained_spec |= {
            name: param for name, param in _TREE_EXTENSION_SPEC.items() if name in self.spec
        }
        ranges = {name: [param.bounds] for name, param in trained_spec.items()}
        ranges |= {"lapse_rate": [(0, 1)], "noise_scale": [(1, 1)]}
        for lesion_values in parameters.get_lesions(self.algorithm).values():
            for name, value in lesion_values.items():
                ranges[name].append((value, value))
        return ranges

    def check_inputs(self, params: PyTree, positions: Position | None) -> None:
        """Raises `InputError` for a parameter or a value that the emulator was not trained for."""
        boards.check_positions(positions)
        trained_ranges = self._get_trained_ranges()
        for name, value in flatten_by_name(params).items():
            if name not in trained_ranges:
                raise InputError(
                    f"The emulator was not trained with '{name}'. {_RETRAINING_ADVICE}"
                )
            values = np.array(value, np.float32).reshape(-1, 1)
            lower_bounds, upper_bounds = np.array(trained_ranges[name], np.float32).T
            is_in_range = ((lower_bounds <= values) & (values <= upper_bounds)).any(axis=1)
            if not is_in_range.all():
                raise InputError(
                    f"The emulator was trained for '{name}' from {lower_bounds[0]:g} to "
                    f"{upper_bounds[0]:g}, not for {values[~is_in_range][0, 0]:g}. "
                    f"{_RETRAINING_ADVICE}"
                )

    def build_surrogate(self, weights: PyTree = None) -> Model:
        """Returns the emulator as a `Model`. By default it loads the bundled weights lazily."""

        def compute_surrogate_log_probs(
            params: PyTree, position: Position, state: None = None
        ) -> Float[Array, " 36"]:
            network_weights = weights or load_bundled_weights(self.is_extended, self.algorithm_name)
            setting = self.build_setting(params, position)
            return compute_log_probs(network_weights, setting, jnp.asarray(position.board))

        return Model(
            spec=self.spec,
            log_probs=compute_surrogate_log_probs,
            legal=boards.legal_moves,
            check=self.check_inputs,
            prepare=self.prepare,
            std_inflation=_STD_INFLATION,
        )


def save_emulator(file: BinaryIO, weights: PyTree, metadata: Mapping[str, Any]) -> None:
    """Writes `weights` and the JSON-serializable `metadata` to `file` as an `.npz` archive."""
    metadata_json = json.dumps({"format_version": FORMAT_VERSION, **metadata})
    np.savez_compressed(file, notes=metadata_json, **traverse_util.flatten_dict(weights, sep="/"))


def load_emulator(path: Path) -> tuple[PyTree, dict[str, Any]]:
    """Returns the weights and the metadata that `save_emulator` wrote to `path`."""
    try:
        with np.load(path) as archive:
            arrays = dict(archive)
        metadata = json.loads(str(arrays.pop("notes")))
    except OSError, EOFError, KeyError, TypeError, ValueError, zipfile.BadZipFile:
        raise InputError(f"{path} is not an emulator file, or is damaged.") from None
    format_version = metadata.pop("format_version", None)
    if format_version != FORMAT_VERSION:
        raise InputError(
            f"{path} has emulator format {format_version}. Upgrade jaxplan to read it."
        )
    return traverse_util.unflatten_dict(arrays, sep="/"), metadata


def get_weights_path(is_extended: bool, algorithm_name: str = "best_first") -> Path:
    """Returns the file of a bundled emulator. Only best-first search has an extended one."""
    if algorithm_name != "best_first":
        return BASE_WEIGHTS_PATH.with_stem(algorithm_name)
    return EXTENDED_WEIGHTS_PATH if is_extended else BASE_WEIGHTS_PATH


@functools.cache
def load_bundled_weights(is_extended: bool, algorithm_name: str = "best_first") -> PyTree:
    """Returns the weights in `get_weights_path`, some of which are stored in half precision."""
    weights, _ = load_emulator(get_weights_path(is_extended, algorithm_name))
    return jax.tree.map(lambda leaf: leaf.astype(np.float32), weights)
