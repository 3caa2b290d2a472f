"""Mechanisms: named features of a move, which can be ranked on data and added to the gains."""

import dataclasses
import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float, Int

from jaxplan.board import SQUARES, Position
from jaxplan.core.errors import InputError
from jaxplan.core.params import Normal, Param

_MAX_PART_COUNT = 100
# Maps a position and a square to one feature value, or to a sequence or array of them.
type FeatureFunction = Callable[[Position, Array], Any]


@dataclasses.dataclass(frozen=True)
class Mechanism:
    """A feature of a move that may make it more or less likely. `mechanism` creates one.

    Attributes:
        name: The mechanism's name, which is also the prefix of its weights' names.
        function: A function `(position, square)` that returns one value, or one for each part.
        parts: The names of the values. It is empty if there is only one value.
        spread: The standard deviation of each weight's normal prior.
        looks_ahead: Whether a planner applies the mechanism at every node of its tree, where
            `position` contains only the board. Otherwise it changes only the gains at the root.
        shared: Whether a hierarchical fit gives all participants the same weights by default.
        center: The mean of each weight's prior.
        uses_history: Whether `function` reads `position.history`.
    """

    name: str
    function: FeatureFunction = dataclasses.field(repr=False)
    parts: tuple[str, ...] = ()
    spread: float = 1.0
    looks_ahead: bool = False
    shared: bool = False
    center: float = 0.0
    uses_history: bool = False

    @property
    def description(self) -> str:
        """The docstring of `function`, joined into one line."""
        return " ".join((self.function.__doc__ or "").split())

    @functools.cached_property
    def spec(self) -> dict[str, Param]:
        """The mechanism's weights as planner parameters, by name."""
        prior = Normal(self.center, self.spread)
        weight = Param(0.0, (-10, 10), (-3, 3), prior=prior, domain=(-1e6, 1e6), shared=self.shared)
        weight_names = [f"{self.name}_{part}" for part in self.parts] or [self.name]
        return dict.fromkeys(weight_names, weight)

    def table(self, position: Position) -> Float[Array, "36 weights"]:
        """Returns the feature values for every square, with 0 for occupied squares.

        Args:
            position: A single position, without batch axes.

        Raises:
            InputError: If `function` does not return one value per weight.
        """
        position = jax.tree.map(jnp.asarray, position)

        def compute_features(square: Int[Array, ""]) -> Float[Array, " features"]:
            return jnp.asarray(self.function(position, square), jnp.float32).ravel()

        features = jax.vmap(compute_features)(jnp.arange(SQUARES))
        feature_count = features.shape[1]
        if feature_count != len(self.spec):
            raise InputError(
                f"The mechanism '{self.name}' gives {feature_count} numbers for a square, and has "
                f"{len(self.spec)} weights. Name one part per number, as in "
                "@search.mechanism('make', 'block')."
            )
        is_empty = jnp.expand_dims(position.board == 0, -1)
        return jnp.where(is_empty, features, 0)


def mechanism(
    *parts: object, spread: float = 1.0, looks_ahead: bool = False
) -> Callable[[FeatureFunction], Mechanism]:
    """Returns a decorator that converts a JAX function `(position, square)` to a `Mechanism`.

    The mechanism takes its name and description from the function's name and docstring. A function
    that returns one value can be used as a mechanism without the decorator.

    Args:
        *parts: The name of each value, if the function returns several.
        spread: The standard deviation of each weight's zero-mean normal prior.
        looks_ahead: Whether a planner applies the mechanism at every node of its tree, instead of
            only at the root.

    Raises:
        InputError: If `parts` has duplicates or more than 100 names, or `spread` is invalid.
    """
    if any(map(callable, parts)):
        raise InputError("The decorator needs brackets, as in @search.mechanism().")
    part_names = tuple(map(str, parts))
    if len(set(part_names)) < len(part_names) or len(part_names) > _MAX_PART_COUNT:
        raise InputError(
            f"parts must be at most {_MAX_PART_COUNT} distinct names, not {part_names}."
        )
    Normal(0, spread)  # Validates `spread`.

    def create_mechanism(function: FeatureFunction) -> Mechanism:
        name = getattr(function, "__name__", "")
        # A part is the suffix of a parameter's name, so it may start with a digit.
        if not name.isidentifier() or not all(f"_{part}".isidentifier() for part in part_names):
            raise InputError(
                "A mechanism must be a function made with def, and its parts must contain only "
                f"letters, digits and underscores. Got the name {name!r} and parts {part_names}."
            )
        return Mechanism(name, function, part_names, spread, looks_ahead)

    return create_mechanism


def as_list(value: Any) -> list[Any]:
    """Returns an iterable `value` as a list. A string or a single object becomes one element."""
    return list(value) if isinstance(value, Iterable) and not isinstance(value, str) else [value]


def _resolve_mechanism(reference: object, built_ins: Mapping[str, Mechanism]) -> Mechanism:
    """Returns the mechanism for `reference`: a `Mechanism`, a function or a key of `built_ins`."""
    if isinstance(reference, Mechanism):
        return reference
    if callable(reference):
        return mechanism()(reference)
    if not isinstance(reference, str) or reference not in built_ins:
        raise InputError(f"There is no mechanism {reference!r}, only: {', '.join(built_ins)}.")
    return built_ins[reference]


def _check_unique_names(names: Sequence[str]) -> None:
    """Raises `InputError` if `names`, of mechanisms or of their weights, has a duplicate."""
    for name in names:
        if names.count(name) > 1:
            raise InputError(f"Two mechanisms use the name '{name}'.")


def as_mechanisms(references: Any, built_ins: Mapping[str, Mechanism]) -> tuple[Mechanism, ...]:
    """Converts one or several `references` to distinct mechanisms, and checks their names.

    Args:
        references: A `Mechanism`, a function, a key of `built_ins`, or an iterable of those.
        built_ins: The built-in mechanisms by name.
    """
    resolved = (_resolve_mechanism(reference, built_ins) for reference in as_list(references))
    mechanisms = tuple(dict.fromkeys(resolved))
    for candidate in mechanisms:
        if built_ins.get(candidate.name, candidate) != candidate:
            raise InputError(
                f"jaxplan has its own mechanism named '{candidate.name}'. Rename the function."
            )
    _check_unique_names([candidate.name for candidate in mechanisms])
    _check_unique_names([name for candidate in mechanisms for name in candidate.spec])
    return mechanisms


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Bonus:
    """A weighted sum of mechanisms, which is added to the gain of each move.

    Attributes:
        weights: One weight vector for each mechanism.
        mechanisms: The mechanisms. They are static under `jax.jit`.
    """

    weights: tuple[Array, ...]
    mechanisms: tuple[Mechanism, ...] = dataclasses.field(metadata={"static": True})

    @classmethod
    def from_params(cls, params: Mapping[str, Any], mechanisms: Iterable[Mechanism]) -> Self | None:
        """Returns the bonus of those `mechanisms` with a weight in `params`, or `None` if none has.

        Any other weight of such a mechanism is 0.
        """
        active_mechanisms = tuple(
            mechanism for mechanism in mechanisms if params.keys() & mechanism.spec.keys()
        )
        if not active_mechanisms:
            return None
        weights = tuple(
            jnp.array([params.get(name, np.float32(0)) for name in mechanism.spec], jnp.float32)
            for mechanism in active_mechanisms
        )
        return cls(weights, active_mechanisms)

    def __call__(self, position: Position) -> Float[Array, " 36"]:
        """Returns the bonus for each square in `position`."""
        terms = [
            (mechanism.table(position) * weights).sum(axis=1)
            for mechanism, weights in zip(self.mechanisms, self.weights, strict=True)
        ]
        return functools.reduce(jnp.add, terms)
