"""The components of a learner: the learning rule, the choice rule and its bonuses."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from jax import Array
from jax.typing import ArrayLike
from jaxtyping import Bool, Float

from jaxplan.core.errors import InputError
from jaxplan.core.params import Param
from jaxplan.runtime.pytrees import PyTree

# One trial's values of a learner's parameters and constants, by name.
type RuleParams = Mapping[str, Any]
type PredictionErrors = Mapping[str, Float[Array, ""]]


class Belief(NamedTuple):
    """A learner's prediction for each option on one trial.

    Attributes:
        value: The expected reward.
        uncertainty: The standard deviation of `value`, which `curiosity` and `thompson` require.
        punishment: The expected punishment, if the rule learns it separately from the reward.
        offered: The mask of offered options, or `None` if all are offered. The learner sets it
            for the bonuses, so a rule omits it.
    """

    value: Float[Array, " options"]
    uncertainty: Float[Array, " options"] | None = None
    punishment: Float[Array, " options"] | None = None
    offered: Bool[ArrayLike, " options"] | None = None


@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class Rule:
    """A learning rule, defined by pure functions of one trial.

    Attributes:
        settings: A `Param` for each free parameter and a number for each constant, by name. The
            functions receive the values of both in `params`.
        start: A function `(params) -> state` that gives the state at the start of a block.
        predict: A function `(params, state, stimulus) -> Belief`.
        learn: A function `(params, state, stimulus, action, outcome) -> (state, errors)`, where
            `errors` maps names to scalar prediction errors.
        states: The number of stimuli that the rule distinguishes.
        dimensions: The number of levels of each stimulus dimension, if the rule learns a value
            for each feature.
    """

    settings: Mapping[str, Param | float]
    start: Callable[[PyTree], PyTree]
    predict: Callable[[PyTree, PyTree, Any], Belief]
    learn: Callable[..., tuple[PyTree, PredictionErrors]]
    states: int = 1
    dimensions: Mapping[str, int] | None = None


@dataclasses.dataclass(frozen=True, eq=False)
class Bonus:
    """A term that a choice rule adds to each option's weighted value.

    Attributes:
        settings: A `Param` for each free parameter and a number for each constant, by name.
        amount: A function `(params, belief, previous)` that returns the bonus for each option.
            `previous` is the one-hot previous choice, or all zeros at the start of a block.
        by_stimulus: Whether `previous` is the most recent choice for the current stimulus instead.
    """

    settings: Mapping[str, Param | float]
    amount: Callable[[PyTree, Belief, Float[Array, " options"]], Float[Array, " options"]]
    by_stimulus: bool = False


def _check_bonuses(bonuses: tuple[Bonus, ...]) -> None:
    for bonus in bonuses:
        if not isinstance(bonus, Bonus):
            raise InputError(
                f"Each bonus must be an rl.Bonus, as in rl.softmax(rl.bias()), not {bonus!r}."
            )


@dataclasses.dataclass(frozen=True, eq=False)
class Choice:
    """A choice rule, which converts a learner's weighted values to choice probabilities.

    Attributes:
        link: A function from the options' preferences to their log probabilities.
        bonuses: The terms that are added to the weighted values to form the preferences.
        pairs: Whether `link` receives only the preferences of the two offered options.
    """

    link: Callable[[Float[Array, " options"]], Float[Array, " options"]]
    bonuses: tuple[Bonus, ...] = ()
    pairs: bool = False

    def __post_init__(self) -> None:
        _check_bonuses(self.bonuses)


class OfferedPair(NamedTuple):
    """The two options of one trial, in the order of their indices.

    Attributes:
        preferences: Each option's weighted value plus its bonuses.
        values: Each option's value.
    """

    preferences: Float[Array, " 2"]
    values: Float[Array, " 2"]


@dataclasses.dataclass(frozen=True, eq=False)
class TimedChoice:
    """A choice rule for two offered options that also produces a response time.

    Attributes:
        settings: A `Param` for each free parameter and a number for each constant, by name.
        log_density: A function `(params, pair, is_second, time)` that returns the log density of
            choosing the second or else the first option of an `OfferedPair` at that time.
        sample: A function `(params, key, pair)` that returns a draw of `(is_second, time)`.
        bonuses: The terms that are added to the weighted values to form the preferences.
    """

    settings: Mapping[str, Param | float]
    log_density: Callable[[RuleParams, OfferedPair, Array, Array], Float[Array, ""]]
    sample: Callable[[RuleParams, Array, OfferedPair], tuple[Array, Array]]
    bonuses: tuple[Bonus, ...] = ()
    pairs = True

    def __post_init__(self) -> None:
        _check_bonuses(self.bonuses)
