"""The grammar of candidates, and the protocol that each kind of trials implements."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Protocol

import numpy as np

from jaxplan.core.combinators.terms import Factor, Term
from jaxplan.core.errors import InputError
from jaxplan.core.model import Model
from jaxplan.core.trials import Trials


@dataclasses.dataclass(frozen=True, repr=False)
class Grammar:
    """The candidates of `discover`: each feature alone, and multiplied by each gate.

    Attributes:
        features: The factors that have a value for each action.
        gates: The factors that have one value per trial.
    """

    features: tuple[Factor, ...] = ()
    gates: tuple[Factor, ...] = ()

    def __len__(self) -> int:
        return len(self.features) * (1 + len(self.gates))

    def __repr__(self) -> str:
        return f"Grammar({len(self.features)} features, {len(self.gates)} gates)"

    def add_factors(self, *factors: Factor) -> Grammar:
        """Returns a grammar that also has `factors`.

        Args:
            *factors: Features and gates, in any order.
        """
        for factor in factors:
            if not isinstance(factor, Factor):
                raise InputError(f"A grammar consists of factors, and {factor!r} is not one.")
        all_factors = dict.fromkeys((*self.features, *self.gates, *factors))
        return Grammar(
            features=tuple(factor for factor in all_factors if not factor.is_gate),
            gates=tuple(factor for factor in all_factors if factor.is_gate),
        )


class Family(Protocol):
    """The steps of `discover` that depend on the task. An instance belongs to one baseline model.

    Attributes:
        factor_type: The base class of the task's factors.
        action_count: The number of actions.
        default_max_individual: The default limit on the parameters per participant.
        network_count: The number of networks whose predictions are averaged.
    """

    factor_type: type[Factor]
    action_count: int
    default_max_individual: int
    network_count: int

    def prepare_trials(self, trials: Trials) -> Trials:
        """Returns `trials` with the inputs and the `scored` mask that every model gets."""

    def build_grammar(self) -> Grammar:
        """Returns the default grammar."""

    def evaluate_factors(self, factors: Sequence[Factor], trials: Trials) -> list[np.ndarray]:
        """Returns an `(actions, trials)` array for each feature, and a vector for each gate."""

    def list_constants(self, factors: Sequence[Factor]) -> list[Factor]:
        """Returns the distinct parts of `factors` that have a constant to fit, such as a rate."""

    def shift_constants(self, factor: Factor, steps: Mapping[Factor, float]) -> Factor:
        """Returns `factor` with some constants moved by `steps`, on an unbounded scale."""

    def make_term(self, term: Term) -> Term:
        """Returns the model's counterpart of a `term` whose weight is in log odds."""

    def extend_model(self, terms: Mapping[str, Term]) -> Model:
        """Returns the baseline with `terms` added."""

    def format_extension(self) -> tuple[str, str]:
        """Returns a package of jaxplan, and an expression that adds `TERMS` to `baseline`."""

    def build_network(self, trials: Trials) -> Model | None:
        """Returns a network with an embedding for each participant, if the task has one."""
