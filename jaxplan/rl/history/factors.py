"""Features of each option's history within a block, and the gates that are derived from them.

Every array has the options on its first axis, and any batch axes after it. The functions use only
operators and array methods, so that they apply to NumPy and JAX arrays alike.
"""

import dataclasses
from collections.abc import Callable
from typing import Any, ClassVar

from jaxplan.core.combinators.terms import Factor
from jaxplan.core.errors import InputError, check_count
from jaxplan.rl.history.events import Event, choice

_MAX_LAG = 50

# A function that returns a memory's value for each option, on the current trial.
type MemoryReader = Callable[[Memory], Any]


@dataclasses.dataclass(frozen=True)
class HistoryFactor(Factor):
    """The base class of the factors of a learning task."""

    def list_memories(self) -> tuple[Memory, ...]:
        """Returns the memories on which the factor depends."""
        return ()

    def compute(self, read_memory: MemoryReader, option_indices: Any) -> Any:
        """Returns the factor's value before a choice.

        Args:
            read_memory: A function that returns the values of one of `list_memories`.
            option_indices: The index of each option, which broadcasts against those values.
        """
        raise NotImplementedError


@dataclasses.dataclass(frozen=True)
class Option(HistoryFactor):
    """1 for the option with this `index`, which is a constant bias."""

    index: int

    def describe(self) -> str:
        """Returns a noun phrase for the factor's value."""
        return f"a bias toward option {self.index}"

    def compute(self, read_memory: MemoryReader, option_indices: Any) -> Any:
        """Returns the indicator of the option."""
        return 1.0 * (option_indices == self.index)


@dataclasses.dataclass(frozen=True)
class Memory(HistoryFactor):
    """The base class of the features that keep a state for each option, which starts at 0.

    Attributes:
        event: The function of a trial that is remembered.
        by_stimulus: Whether each stimulus has a separate state.
    """

    event: Event
    by_stimulus: bool = dataclasses.field(default=False, kw_only=True)

    # Templates for `str.format`, with the fields of the memory.
    description: ClassVar[str] = "a memory of the option's {event}"
    equation: ClassVar[str] = ""

    def init_state(self, zeros: Any) -> Any:
        """Returns the state at the start of a block."""
        return zeros

    def update_state(self, state: Any, is_chosen: Any, amount: Any) -> Any:
        """Returns the state after a trial.

        Args:
            state: The state before the trial.
            is_chosen: 1 for the chosen option, and 0 for the others.
            amount: The value of `event`.
        """
        raise NotImplementedError

    def read_state(self, state: Any) -> Any:
        """Returns the feature's value for each option."""
        return state

    def list_memories(self) -> tuple[Memory, ...]:
        """Returns this memory alone."""
        return (self,)

    def compute(self, read_memory: MemoryReader, option_indices: Any) -> Any:
        """Returns the memory's value for each option."""
        return read_memory(self)

    def describe(self) -> str:
        """Returns a noun phrase for the factor's value."""
        event_text = " ".join((self.event.__doc__ or self.event.__name__).split())
        fields = vars(self) | {"event": event_text.rstrip(".").lower()}
        return self.description.format(**fields) + " with this stimulus" * self.by_stimulus

    def get_name(self) -> str:
        """Returns the names of the event and of the class."""
        return f"{self.event.__name__}_{super().get_name()}"

    def format_definition(self) -> str:
        """Returns the update, in which `chosen` is 1 for the chosen option and otherwise 0."""
        return self.equation.format(**vars(self) | {"event": self.event.__name__})


@dataclasses.dataclass(frozen=True)
class Trace(Memory):
    """An exponential average over all trials, to which an unchosen option contributes 0."""

    rate: float

    description = "a trace of the option's {event} (rate {rate:g})"
    equation = "x += {rate:g} * (chosen * {event} - x)"

    def __post_init__(self) -> None:
        if not 0 < self.rate < 1:
            raise InputError(f"rate must be between 0 and 1, not {self.rate}.")

    def update_state(self, state: Any, is_chosen: Any, amount: Any) -> Any:
        """Returns the state after a trial."""
        return state + self.rate * (is_chosen * amount - state)


@dataclasses.dataclass(frozen=True)
class Average(Trace):
    """An exponential average over the trials on which the option was chosen."""

    description = "an average of the option's {event} (rate {rate:g})"
    equation = "x += {rate:g} * chosen * ({event} - x)"

    def update_state(self, state: Any, is_chosen: Any, amount: Any) -> Any:
        """Returns the state after a trial."""
        return state + self.rate * is_chosen * (amount - state)


@dataclasses.dataclass(frozen=True)
class Lag(Memory):
    """The event of the trial that is `trials` back, for the option that was then chosen."""

    trials: int

    description = "the option's {event} at lag {trials}"
    equation = "x[t] = chosen[t - {trials}] * {event}[t - {trials}]"

    def __post_init__(self) -> None:
        check_count("trials", self.trials, maximum=_MAX_LAG)

    def init_state(self, zeros: Any) -> Any:
        """Returns a queue of zeros."""
        return (zeros,) * self.trials

    def update_state(self, state: Any, is_chosen: Any, amount: Any) -> Any:
        """Returns the queue with this trial appended."""
        return *state[1:], is_chosen * amount

    def read_state(self, state: Any) -> Any:
        """Returns the oldest entry of the queue."""
        return state[0]


@dataclasses.dataclass(frozen=True)
class Count(Memory):
    """The logarithm of 1 plus the number of the option's events so far."""

    description = "the log count of the option's {event}"
    equation = "n += chosen * ({event} != 0); x = log(1 + n)"

    def update_state(self, state: Any, is_chosen: Any, amount: Any) -> Any:
        """Returns the count after a trial."""
        return state + is_chosen * (amount != 0)

    def read_state(self, state: Any) -> Any:
        """Returns the logarithm of 1 plus the count."""
        return state.__array_namespace__().log1p(state)


@dataclasses.dataclass(frozen=True)
class Streak(Count):
    """The logarithm of 1 plus the number of the option's latest choices that all had the event."""

    description = "the log length of the option's latest run of {event}"
    equation = "if chosen, n = (n + 1) * ({event} != 0); x = log(1 + n)"

    def update_state(self, state: Any, is_chosen: Any, amount: Any) -> Any:
        """Returns the length after a trial."""
        return state + is_chosen * ((state + 1) * (amount != 0) - state)


@dataclasses.dataclass(frozen=True)
class Absence(Count):
    """The logarithm of 1 plus the number of trials since the option last had the event."""

    description = "the log number of trials since the last of the option's {event}"
    equation = "n = (n + 1) * (1 - chosen * ({event} != 0)); x = log(1 + n)"

    def update_state(self, state: Any, is_chosen: Any, amount: Any) -> Any:
        """Returns the number of trials after one more."""
        return (state + 1) * (1 - is_chosen * (amount != 0))


LAST_CHOICE = Lag(choice, 1)


@dataclasses.dataclass(frozen=True)
class Total(HistoryFactor):
    """A gate: the sum of `memory` over the options."""

    memory: Memory

    is_gate = True
    qualifier: ClassVar[str] = "summed over the options"

    def list_memories(self) -> tuple[Memory, ...]:
        """Returns the one memory."""
        return (self.memory,)

    def compute(self, read_memory: MemoryReader, option_indices: Any) -> Any:
        """Returns the sum."""
        return read_memory(self.memory).sum(axis=0)

    def describe(self) -> str:
        """Returns a noun phrase for the factor's value."""
        return f"{self.memory.describe()}, {self.qualifier}"

    def format_definition(self) -> str:
        """Returns the memory's equation."""
        return f"{self.memory.format_definition()}, {self.qualifier}"


@dataclasses.dataclass(frozen=True)
class AtLastChoice(Total):
    """A gate: the value of `memory` for the option that was chosen last."""

    qualifier = "for the option that was chosen last"

    def list_memories(self) -> tuple[Memory, ...]:
        """Returns the memory, and that of the last choice."""
        return self.memory, LAST_CHOICE

    def compute(self, read_memory: MemoryReader, option_indices: Any) -> Any:
        """Returns the value, which is 0 before the first choice."""
        return (read_memory(self.memory) * read_memory(LAST_CHOICE)).sum(axis=0)
