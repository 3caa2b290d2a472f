"""Behavioural measures of participants and a learner in any learning task."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float, Int, Real

from jaxplan.core.errors import InputError
from jaxplan.core.signals import Feedback, FullFeedback, get_offered, get_stimulus
from jaxplan.core.trials import Trials, check_trials
from jaxplan.inference.evaluation.comparison import compute_clustered_error, find_independent_units
from jaxplan.inference.partitions import index_participant_blocks

_TRIAL_BIN_COUNT = 10
_OUTCOME_BIN_COUNT = 5


class _Measure(NamedTuple):
    """A behavioural measure: the rate of choosing a target option, as a function of `x`.

    Attributes:
        name: The value for the column `measure`.
        target_mask: The options that count as a target, broadcastable to `[trials, options]`.
        x: The level of each trial that the measure applies to, indexed by the trial's index.
    """

    name: str
    target_mask: Bool[np.ndarray, "... options"]
    x: pd.Series


class _History(NamedTuple):
    """The record of each trial, from which the measures are computed.

    Attributes:
        is_chosen: The action, one-hot encoded. A missed trial has no true entry.
        outcome: The net outcome.
        episode: The index of the episode, within which a learner keeps its state.
        stimulus: The index of the stimulus.
    """

    is_chosen: Bool[np.ndarray, "trials options"]
    outcome: Real[np.ndarray, " trials"] | Bool[np.ndarray, " trials"]
    episode: Int[np.ndarray, " trials"]
    stimulus: Int[np.ndarray, " trials"]

    @property
    def group_keys(self) -> list[np.ndarray]:
        """The keys for `groupby` that put trials of one episode and stimulus together."""
        return [self.episode, self.stimulus]


def _bin_by_quantile(values: pd.Series, bin_count: int) -> pd.Series:
    """Replaces each value by its quantile bin's mean, if there are over `bin_count` levels."""
    if values.nunique() <= bin_count:
        return values
    return values.groupby(pd.qcut(values, bin_count, duplicates="drop")).transform("mean")


def _sum_earlier_trials(
    values: Float[np.ndarray, "trials options"], history: _History
) -> Float[np.ndarray, "trials options"]:
    """Returns the sum of `values` over the earlier trials with the same episode and stimulus."""
    totals = pd.DataFrame(values).groupby(history.group_keys).cumsum()
    return totals.groupby(history.group_keys).shift(fill_value=0).to_numpy()


def _make_best_measure(trials: Trials, history: _History) -> _Measure:
    """Returns the measure whose target is the option with the highest mean outcome so far."""
    is_observed = history.is_chosen & trials.teach[:, None]
    counts = _sum_earlier_trials(is_observed.astype(float), history)
    sums = _sum_earlier_trials(np.where(is_observed, history.outcome[:, None], 0.0), history)
    offered = get_offered(trials.observation)
    if offered is not None:
        counts = counts * offered
    means = np.where(counts > 0, sums / counts.clip(min=1), -np.inf)
    is_best = means == means.max(axis=1, keepdims=True)
    has_unique_best = ((counts > 0).sum(axis=1) > 1) & (is_best.sum(axis=1) == 1)
    trial_number = pd.Series(history.episode).groupby(history.episode).cumcount() + 1
    return _Measure(
        "best", is_best, _bin_by_quantile(trial_number[has_unique_best], _TRIAL_BIN_COUNT)
    )


def _make_stay_measure(trials: Trials, history: _History) -> _Measure:
    """Returns the measure whose target is the previous choice with the same stimulus."""
    records = pd.DataFrame({"action": trials.action, "outcome": history.outcome})
    learned = records.where(pd.Series(trials.teach), axis=0)
    previous = learned.groupby(history.group_keys).ffill().groupby(history.group_keys).shift()
    is_repeat = previous[["action"]].to_numpy() == np.arange(history.is_chosen.shape[1])
    return _Measure(
        "stay", is_repeat, _bin_by_quantile(previous["outcome"].dropna(), _OUTCOME_BIN_COUNT)
    )


def _make_option_measures(trials: Trials, option_count: int) -> list[_Measure]:
    """Returns one measure per option, whose target is that option on every trial."""
    options = np.arange(option_count)
    return [
        _Measure("option", options == index, pd.Series(str(name), pd.RangeIndex(len(trials))))
        for index, name in enumerate(trials.options or tuple(options))
    ]


def choice_behaviour(
    trials: Trials, probabilities: Float[np.ndarray, "trials options"]
) -> pd.DataFrame:
    """Returns behavioural measures of the participants' choices and of a model's predictions.

    The measures are:

    - `best`: choosing the option with the highest mean outcome so far, once two options have been
      tried with this stimulus. `x` is the trial number in the block.
    - `stay`: repeating the previous choice with this stimulus. `x` is that choice's outcome.
    - `option`: the fraction of choices of each option. `x` is the option's name.

    Args:
        trials: The trials of a learning task, which must have outcomes.
        probabilities: The model's probability of each option on each trial.

    Returns:
        A table with a row for each `measure`, `source` (`people` or `model`) and `x`, which has the
        `mean` and its standard error `se` across participants.

    Raises:
        InputError: If `trials` has no outcomes, or `probabilities` does not have a row per trial.
    """
    check_trials(trials)
    if trials.outcome is None:
        raise InputError("trials must have outcomes, but trials.outcome is None.")
    if np.shape(probabilities)[:-1] != (len(trials),):
        raise InputError(
            f"probabilities must have a row for each of the {len(trials):,} trials, but its shape "
            f"is {np.shape(probabilities)}."
        )
    outcome = trials.outcome
    if isinstance(outcome, FullFeedback):
        outcome = outcome.reward
    if isinstance(outcome, Feedback):
        outcome = np.subtract(outcome.reward, outcome.punishment, dtype=float)
    option_count = probabilities.shape[1]
    history = _History(
        is_chosen=trials.action[:, None] == np.arange(option_count),
        outcome=outcome,
        episode=index_participant_blocks(trials),
        stimulus=np.broadcast_to(get_stimulus(trials.observation), len(trials)),
    )
    measures = [
        _make_best_measure(trials, history),
        _make_stay_measure(trials, history),
        *_make_option_measures(trials, option_count),
    ]

    _, unit = find_independent_units(trials)
    rows = []
    for measure in measures:
        scored_x = measure.x[trials.scored[measure.x.index]]
        for source, weights in {"people": history.is_chosen, "model": probabilities}.items():
            target_rate = (weights * measure.target_mask).sum(axis=1)
            for level, indices in scored_x.groupby(scored_x).groups.items():
                standard_error = compute_clustered_error(target_rate[indices], unit[indices])
                mean = target_rate[indices].mean()
                rows.append((measure.name, source, level, mean, standard_error))
    return pd.DataFrame(rows, columns=["measure", "source", "x", "mean", "se"])
