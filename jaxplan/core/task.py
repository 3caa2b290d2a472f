"""The environment in which a model is simulated: a game or a learning task."""

import dataclasses
from collections.abc import Callable

from jax import Array

from jaxplan.core.trials import Trials
from jaxplan.runtime.pytrees import PyTree


@dataclasses.dataclass(frozen=True, eq=False)
class Task:
    """One game or block, as pure functions of a pytree `world`.

    Attributes:
        reset: A function `(key, participant)` that returns the initial world, where `participant`
            is the index of the simulated participant.
        observe: A function from the world to the observation.
        step: A function `(world, key, action)` that returns the next world, the outcome, and
            whether the game or block has ended.
        length: The maximum number of trials.
        actions: The number of actions.
        forced: An optional function from the world to the action that must be taken, or to -1 for
            a free choice. A forced trial teaches, and is not scored.
    """

    reset: Callable[[Array, Array], PyTree]
    observe: Callable[[PyTree], PyTree]
    step: Callable[[PyTree, Array, Array], tuple[PyTree, PyTree, Array]]
    length: int
    actions: int
    forced: Callable[[PyTree], Array] | None = None


@dataclasses.dataclass(frozen=True, eq=False)
class Design:
    """The schedule of a whole study: each participant's stimuli, and what each action would pay.

    `rollout` and `recover` take it in place of a `Task`.

    Attributes:
        trials: The participants, blocks and observations. A simulation replaces the responses and
            the outcomes, and keeps the masks `scored` and `teach`, so a missed trial stays missed.
        payoffs: A pytree with a row for each trial.
        draw_outcome: A pure function `(payoffs, key, action, choice_count)` that returns the
            outcome of one trial. `payoffs` is that trial's row, and `choice_count` is the number of
            earlier outcomes of `action` in the block.
        actions: The number of actions.
    """

    trials: Trials
    payoffs: PyTree
    draw_outcome: Callable[[PyTree, Array, Array, Array], PyTree]
    actions: int
