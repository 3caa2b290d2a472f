"""The joint state of several memories, for one trial in JAX or for many blocks in NumPy."""

import functools
from collections.abc import Iterable
from typing import Any, NamedTuple

import jax

from jaxplan.rl.history.events import Trial
from jaxplan.rl.history.factors import HistoryFactor, Memory


class TrackerState(NamedTuple):
    """What a `HistoryTracker` carries from trial to trial.

    Attributes:
        previous_choice: The one-hot previous choice, or zeros.
        choice_counts: The number of choices of each stimulus and option.
        mean_rewards: Their mean rewards.
        memories: The state of each memory. One that is `by_stimulus` has a leading stimulus axis.
    """

    previous_choice: Any
    choice_counts: Any
    mean_rewards: Any
    memories: tuple[Any, ...]


def _blend_states(fraction: Any, old: Any, new: Any) -> Any:
    return old + fraction * (new - old)


class HistoryTracker:
    """Updates the memories of some factors, and computes those factors.

    Arrays have the shape `(options, *batch)` or `(stimuli, options, *batch)`. The argument
    `is_shown` is the one-hot stimulus, with the shape `(stimuli, 1, *batch)`.

    Attributes:
        memories: The distinct memories of the factors.
    """

    def __init__(self, factors: Iterable[HistoryFactor]) -> None:
        memories = (memory for factor in factors for memory in factor.list_memories())
        self.memories = tuple(dict.fromkeys(memories))
        self._index_by_memory = {memory: index for index, memory in enumerate(self.memories)}

    def init_state(self, zeros: Any) -> TrackerState:
        """Returns the state at the start of a block, given `zeros` for each stimulus and option."""
        states = tuple(
            memory.init_state(zeros if memory.by_stimulus else zeros[0]) for memory in self.memories
        )
        return TrackerState(zeros[0], zeros, zeros, states)

    def update_state(
        self,
        state: TrackerState,
        is_shown: Any,
        is_chosen: Any,
        reward: Any,
    ) -> TrackerState:
        """Returns the state after a trial."""
        is_updated = is_shown * is_chosen
        is_repeat = (state.previous_choice * is_chosen).sum(axis=0)
        is_switch = state.previous_choice.sum(axis=0) - is_repeat
        prediction_error = reward - (state.mean_rewards * is_updated).sum(axis=(0, 1))
        trial = Trial(reward, is_repeat, is_switch, prediction_error)

        memory_states = []
        for memory, old in zip(self.memories, state.memories, strict=True):
            new = memory.update_state(old, is_chosen, memory.event(trial))
            if memory.by_stimulus:
                new = jax.tree.map(functools.partial(_blend_states, is_shown), old, new)
            memory_states.append(new)
        step_sizes = is_updated / (state.choice_counts + 1)
        return TrackerState(
            previous_choice=is_chosen,
            choice_counts=state.choice_counts + is_updated,
            mean_rewards=state.mean_rewards + step_sizes * prediction_error,
            memories=tuple(memory_states),
        )

    def read_memory(self, state: TrackerState, is_shown: Any, memory: Memory) -> Any:
        """Returns the value of `memory` for each option."""
        values = memory.read_state(state.memories[self._index_by_memory[memory]])
        return (values * is_shown).sum(axis=0) if memory.by_stimulus else values
