"""The typed components of a `Model`, and the signatures of the functions that they hold.

A component groups the functions that give a model one capability. Generic code asks for a component
with `Model.supports` or `Model.require`, and never infers a model's family from its fields.
Every function handles one trial, has no batch axis, and is called with positional arguments.
"""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, Protocol

from jax import Array
from jaxtyping import Bool, Float, Int, Key

from jaxplan.runtime.pytrees import PyTree

# These are pytrees whose structure the model defines.
type Params = PyTree
type Observation = PyTree
type Outcome = PyTree
type State = PyTree
# An integer action or, for a model with `log_prob`, a dict or named tuple with the field `action`.
type Response = PyTree
# By name, the predictions for each action before a choice, and the scalars computed after it.
type Latents = tuple[Mapping[str, Array], Mapping[str, Array]]


class SampleFunction(Protocol):
    """The signature of `Model.sample`."""

    def __call__(
        self, params: Params, key: Key[Array, ""], observation: Observation, state: State = None, /
    ) -> Response:
        """Returns one random response."""


class LogProbsFunction(Protocol):
    """The signature of `Model.log_probs`."""

    def __call__(
        self, params: Params, observation: Observation, state: State = None, /
    ) -> Float[Array, " actions"]:
        """Returns the log probability of every action."""


class LogProbFunction(Protocol):
    """The signature of `Model.log_prob`."""

    def __call__(
        self, params: Params, observation: Observation, response: Response, state: State = None, /
    ) -> Float[Array, ""]:
        """Returns the log probability or log density of `response`."""


class LegalFunction(Protocol):
    """The signature of `Model.legal`."""

    def __call__(self, observation: Observation, /) -> Bool[Array, " actions"]:
        """Returns the mask of the actions that may be taken."""


class ProbeFunction(Protocol):
    """The signature of `Model.probe`."""

    def __call__(
        self,
        params: Params,
        key: Key[Array, ""],
        observation: Observation,
        target_mask: Bool[Array, " actions"],
        state: State = None,
        /,
    ) -> Int[Array, ""]:
        """Returns `sample`'s action if it is in `target_mask`, or else any action outside it."""


class ScreenedDraw(NamedTuple):
    """The outcome of the cheap first stage of a draw.

    Attributes:
        action: What `probe` returns for the same arguments, or -1 if that needs the second stage.
        cost: The approximate run time of the second stage, as a multiple of that of the first.
    """

    action: Int[Any, " *draws"]
    cost: Float[Any, " *draws"]


class ScreenFunction(Protocol):
    """The signature of `Model.screen`."""

    def __call__(
        self,
        params: Params,
        key: Key[Array, ""],
        observation: Observation,
        target_mask: Bool[Array, " actions"],
        state: State = None,
        /,
    ) -> ScreenedDraw:
        """Runs only the first stage of the draw that `probe` makes with these arguments."""


class StartFunction(Protocol):
    """The signature of `Model.start`."""

    def __call__(self, params: Params, /) -> State:
        """Returns the state at the start of a block."""


class UpdateFunction(Protocol):
    """The signature of `Model.update`."""

    def __call__(
        self,
        params: Params,
        state: State,
        observation: Observation,
        response: Response,
        outcome: Outcome,
        /,
    ) -> State:
        """Returns the state after a trial with feedback."""


class RememberFunction(Protocol):
    """The signature of `Model.remember`."""

    def __call__(
        self, params: Params, state: State, observation: Observation, response: Response, /
    ) -> State:
        """Returns the state after a response without feedback."""


class LatentsFunction(Protocol):
    """The signature of `Model.latents`."""

    def __call__(
        self,
        params: Params,
        state: State,
        observation: Observation,
        response: Response,
        outcome: Outcome,
        /,
    ) -> Latents:
        """Returns the learner's internal variables on one trial."""


class CheckFunction(Protocol):
    """The signature of `Model.check`."""

    def __call__(self, params: Params, observations: Observation, /) -> None:
        """Raises `InputError` for invalid values, which may have any batch axes."""


@dataclasses.dataclass(frozen=True)
class ExactLikelihood:
    """The capability to score a response without simulation, from `log_probs` or `log_prob`."""

    log_prob: LogProbFunction


@dataclasses.dataclass(frozen=True)
class ActionTable:
    """The capability to compute the probabilities of all actions at once."""

    log_probs: LogProbsFunction


@dataclasses.dataclass(frozen=True)
class StructuredResponses:
    """The capability to sample and score a pytree, such as a choice with its response time."""

    log_prob: LogProbFunction


@dataclasses.dataclass(frozen=True)
class ActionMask:
    """The capability to list the legal actions from the observation alone."""

    legal: LegalFunction


@dataclasses.dataclass(frozen=True)
class Probing:
    """The capability to end a simulation as soon as it cannot produce a target action."""

    probe: ProbeFunction
    legal: LegalFunction


@dataclasses.dataclass(frozen=True)
class Screening:
    """The capability to run only the cheap first stage of a simulation."""

    screen: ScreenFunction
    legal: LegalFunction


@dataclasses.dataclass(frozen=True)
class Learning:
    """The capability to carry a state from trial to trial within a block."""

    start: StartFunction
    update: UpdateFunction
    remember: RememberFunction | None = None
    latents: LatentsFunction | None = None


class StdInflation(NamedTuple):
    """The factors by which a surrogate's approximation error widens posterior standard deviations.

    Attributes:
        separate: The factor for fits that are independent of one another.
        hierarchical: The factor for a hierarchical fit.
    """

    separate: float = 1.0
    hierarchical: float = 1.0


class Training(NamedTuple):
    """How a network is trained by minibatches.

    Attributes:
        loss: The scalar loss `(params, key, observation, action)` of one trial, with any dropout
            and augmentation. A learner has `None`, and is trained on the likelihood of its blocks.
        optimizer: A function from the total number of steps to an Optax optimizer.
        batch_size: The number of trials per step or, for a learner, of blocks.
        epochs: The number of passes over the data.
        patience: The number of epochs without a new best validation score after which the learning
            rate is divided by 10. With `None`, only the optimizer changes the rate.
        settings: The JSON values that define the network and its training. A checkpoint resumes
            only if they are unchanged.
        give_up_after: The number of epochs without a new best validation score after which
            training stops.
        activations: The number of values that the backward pass stores for one example.
        suited: An optional function from the number of examples to the `Training` to use for them.
        traces_steps: Whether `optimizer` accepts a traced number of steps. A data set of another
            size then reuses the compiled steps, if `settings` are the same.
        migrate_settings: An optional function that completes the `settings` stored in a checkpoint
            of format 1.
    """

    loss: Callable[..., Array] | None
    optimizer: Callable[[int], Any]
    batch_size: int
    epochs: int
    patience: int | None
    settings: Mapping[str, Any]
    give_up_after: int | None = None
    activations: int = 0
    suited: Callable[[int], Training] | None = None
    traces_steps: bool = False
    migrate_settings: Callable[[dict[str, Any]], dict[str, Any]] | None = None
