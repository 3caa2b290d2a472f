"""Discovery in learning tasks: the grammar of histories, and its evaluation on recorded blocks."""

import dataclasses
import functools
import itertools
import operator
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import numpy as np
from scipy import special

from jaxplan import nets
from jaxplan.analysis.discovery.families.interface import Grammar
from jaxplan.core.combinators.terms import Factor, Term
from jaxplan.core.components import ActionTable
from jaxplan.core.errors import InputError
from jaxplan.core.model import Model
from jaxplan.core.signals import Cue, Feedback, compute_net_reward
from jaxplan.core.trials import Trials
from jaxplan.inference.likelihood.scoring import log_probs
from jaxplan.inference.partitions import index_participant_blocks, rank_within_runs
from jaxplan.rl import history
from jaxplan.rl.history.tracker import HistoryTracker

_RATES = (0.03, 0.1, 0.2, 0.35, 0.55, 0.8)
_LAGS = (1, 2, 3, 4, 5)
# The limits on the options, and on the pairs of a stimulus and an option.
_MAX_OPTION_COUNT = 20
_MAX_CELL_COUNT = 100
_MIN_MAGNITUDE = 1e-6


def _list_memories(by_stimulus: bool) -> list[history.Memory]:
    """Returns the memories of the default grammar."""
    outcomes = (history.reward, history.no_reward, history.loss)
    errors = (history.prediction_error, history.surprise)
    events = (history.choice, history.switch, *outcomes)
    arguments_by_class: dict[Any, Any] = {
        history.Trace: itertools.product((*events, history.repeat, *errors), _RATES),
        history.Average: itertools.product((history.reward, history.switch, *errors), _RATES),
        history.Lag: itertools.product(events, _LAGS),
        history.Streak: zip((history.repeat, history.switch, *outcomes), strict=True),
        history.Absence: zip(events, strict=True),
        history.Count: zip(events, strict=True),
    }
    return [
        memory_class(*arguments, by_stimulus=by_stimulus)
        for memory_class, all_arguments in arguments_by_class.items()
        for arguments in all_arguments
    ]


def _list_gates() -> list[Factor]:
    """Returns the gates of the default grammar."""
    overall_events = (history.reward, history.switch)
    overall_memories = [
        *itertools.starmap(history.Trace, itertools.product(overall_events, _RATES)),
        *itertools.starmap(history.Lag, itertools.product(overall_events, _LAGS[:3])),
        history.Count(history.choice),
    ]
    option_events = (history.choice, history.reward)
    option_memories = [
        *itertools.starmap(history.Trace, itertools.product(option_events, _RATES)),
        *(history.Average(history.reward, rate) for rate in _RATES[1::2]),
        *map(history.Streak, (history.repeat, history.switch, history.no_reward)),
        history.Absence(history.reward),
    ]
    return [*map(history.Total, overall_memories), *map(history.AtLastChoice, option_memories)]


class ChoiceFamily:
    """The `Family` of a `baseline` for a learning task, with the sizes of `trials`."""

    factor_type: type[Factor] = history.HistoryFactor
    default_max_individual = 12
    network_count = 3

    def __init__(self, baseline: Model, trials: Trials) -> None:
        if not baseline.supports(ActionTable):
            raise InputError("For a learning task, discover needs a model with `log_probs`.")
        if trials.outcome is None:
            raise InputError("For a learning task, discover needs the outcome of each trial.")
        self._baseline = baseline
        first_trial = trials[[trials.action.argmax()]]
        params = baseline.init(jax.random.key(0))
        self.action_count = log_probs(baseline, params, first_trial).shape[1]
        self._state_count = int(np.max(getattr(trials.observation, "stimulus", 0))) + 1
        cell_count = self.action_count * self._state_count
        if self.action_count > _MAX_OPTION_COUNT or cell_count > _MAX_CELL_COUNT:
            raise InputError(
                f"discover takes up to {_MAX_OPTION_COUNT} options and {_MAX_CELL_COUNT} pairs of "
                f"a stimulus and an option, not {self.action_count} and {cell_count:,}."
            )

    def prepare_trials(self, trials: Trials) -> Trials:
        """Returns `trials` with each block's first trial unscored, since it has no history."""
        _, first_indices = np.unique(index_participant_blocks(trials), return_index=True)
        return trials.replace(
            scored=trials.scored & ~np.isin(np.arange(len(trials)), first_indices)
        )

    def build_grammar(self) -> Grammar:
        """Returns the default grammar."""
        memories = _list_memories(by_stimulus=False)
        if self._state_count > 1:
            memories += _list_memories(by_stimulus=True)
        # With two options, one bias is the negative of the other.
        first_biased = 1 if self.action_count == 2 else 0
        biases = map(history.Option, range(first_biased, self.action_count))
        return Grammar().add_factors(*memories, *biases, *_list_gates())

    def evaluate_factors(self, factors: Sequence[Any], trials: Trials) -> list[np.ndarray]:
        """Returns each factor's values, by running all blocks in lockstep."""
        tracker = HistoryTracker(factors)
        stimuli = np.broadcast_to(getattr(trials.observation, "stimulus", 0), len(trials))
        is_shown = np.eye(self._state_count, dtype=np.float32)[:, None, stimuli]
        is_chosen = np.eye(self.action_count, dtype=np.float32)[:, trials.action]
        rewards = np.where(trials.teach, jax.vmap(compute_net_reward)(trials.outcome), 0)
        option_indices = np.arange(self.action_count)[:, None]
        values = [
            np.zeros(len(trials) if factor.is_gate else is_chosen.shape, np.float32)
            for factor in factors
        ]

        # With the longest blocks first, those that reach any offset are a prefix of all blocks.
        block_index = index_participant_blocks(trials)
        order = np.lexsort((block_index, -np.bincount(block_index)[block_index]))
        block_rank = np.cumsum(np.diff(block_index[order], prepend=-1) != 0)
        offsets = rank_within_runs(block_rank)
        rows_by_offset = np.split(
            order[np.argsort(offsets, kind="stable")], np.cumsum(np.bincount(offsets))[:-1]
        )
        shape = self._state_count, self.action_count, len(rows_by_offset[0])
        state = tracker.init_state(np.zeros(shape, np.float32))
        for rows in rows_by_offset:
            state = jax.tree.map(operator.itemgetter(np.s_[..., : len(rows)]), state)
            read_memory = functools.partial(tracker.read_memory, state, is_shown[..., rows])
            for factor, factor_values in zip(factors, values, strict=True):
                factor_values[..., rows] = factor.compute(read_memory, option_indices)
            inputs = is_shown[..., rows], is_chosen[:, rows], rewards[rows]
            next_state = tracker.update_state(state, *inputs)
            state = jax.tree.map(functools.partial(np.where, trials.teach[rows]), next_state, state)
        # A decayed trace would cause subnormal products, which are about 100 times slower.
        return [np.where(np.abs(array) < _MIN_MAGNITUDE, 0, array) for array in values]

    def list_constants(self, factors: Sequence[Any]) -> list[Factor]:
        """Returns the distinct traces in `factors`, each of which has a rate."""
        memories = HistoryTracker(factors).memories
        return [memory for memory in memories if isinstance(memory, history.Trace)]

    def shift_constants(self, factor: Any, steps: Mapping[Factor, float]) -> Factor:
        """Returns `factor` with `steps` added to the log odds of its rate."""
        if isinstance(factor, history.Total):
            memory: Any = self.shift_constants(factor.memory, steps)
            return dataclasses.replace(factor, memory=memory)
        if factor not in steps:
            return factor
        rate = special.expit(special.logit(factor.rate) + steps[factor])
        return dataclasses.replace(factor, rate=round(float(np.clip(rate, 0.002, 0.998)), 3))

    def make_term(self, term: Term) -> Term:
        """Returns `term`, since a learner's weights are in log odds too."""
        return term

    def extend_model(self, terms: Mapping[str, Term]) -> Model:
        """Returns the baseline with `terms` added to its log probabilities."""
        return history.add_terms(self._baseline, terms, self.action_count, self._state_count)

    def format_extension(self) -> tuple[str, str]:
        """Returns the source of `extend_model`."""
        sizes = f"options={self.action_count}, states={self._state_count}"
        return "rl", f"rl.history.add_terms(baseline, TERMS, {sizes})"

    def build_network(self, trials: Trials) -> Model | None:
        """Returns a recurrent network, unless the task has its own observations or outcomes."""
        has_feedback = isinstance(trials.outcome, Feedback)
        is_standard = has_feedback or isinstance(trials.outcome, np.ndarray)
        if not (isinstance(trials.observation, Cue) and is_standard):
            return None
        return nets.build_option_network(
            self.action_count,
            self._state_count,
            outcomes=2 if has_feedback else 1,
            participants=trials,
        )
