"""Behavioural measures of participants and models in the approach-avoid task."""

from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Bool

from jaxplan.core.trials import Trials
from jaxplan.rl.approach_avoid_study import BLOCKS, SET_COUNT, TRIAL_COUNT, reshape_by_participant

_AVOID = 0
_APPROACH = 1


def _is_true_from_set_onward(
    condition: Bool[np.ndarray, "participants sets blocks"],
) -> Bool[np.ndarray, "participants sets blocks"]:
    """Returns whether `condition` holds in each trial set and in all later ones."""
    return np.logical_and.accumulate(condition[:, ::-1], axis=1)[:, ::-1]


def approach_behaviour(trials: Trials) -> pd.DataFrame:
    """Returns behavioural measures of the approach-avoid task for each trial set.

    The measures are:

    - `good` and `bad`: the fraction of good or bad blocks that were approached.
    - `positive_reward` and `net_reward`: cumulative sums up to the end of the set.
    - `trapped`: the fraction of participants who, from that set onward, always approach the good
      block that shares no feature with the bad one and always avoid another good block.

    Args:
        trials: Complete sessions of the task, recorded or simulated.

    Returns:
        A table with a row for each `measure` and trial `set` from 1 to 4, which has the `mean`
        over participants and its standard error `se`.
    """
    # Trials without a stimulus are rejected by `reshape_by_participant`.
    stimuli: Any = getattr(trials.observation, "stimulus", None)
    stimulus = reshape_by_participant(trials, stimuli)
    action = reshape_by_participant(trials, np.where(trials.action < 0, np.nan, trials.action))
    reward = reshape_by_participant(trials, np.where(trials.action == _APPROACH, trials.outcome, 0))

    # A stimulus has one bit per feature, and the second trial shows the bad block. The XOR with it
    # is 0 for the bad block, 1 or 2 if one feature differs, and 3 if both differ.
    relative_stimulus = stimulus ^ stimulus[:, 1:2]
    set_offset = np.arange(TRIAL_COUNT) // len(BLOCKS) * len(BLOCKS)
    order = np.argsort(relative_stimulus + set_offset)
    approached = np.take_along_axis(action, order, axis=1).reshape(-1, SET_COUNT, len(BLOCKS))
    # A missed trial is NaN, and so satisfies both conditions.
    always_approaches = _is_true_from_set_onward(approached != _AVOID)
    always_avoids = _is_true_from_set_onward(approached != _APPROACH)
    reward = reward.reshape(approached.shape)

    measures = {
        "good": np.ma.masked_invalid(approached[..., 1:]).mean(axis=2).filled(np.nan),
        "bad": approached[..., 0],
        "positive_reward": reward.clip(min=0).sum(axis=2).cumsum(axis=1),
        "net_reward": reward.sum(axis=2).cumsum(axis=1),
        "trapped": always_approaches[..., 3] & always_avoids[..., 1:3].any(axis=2),
    }
    set_numbers = pd.RangeIndex(1, SET_COUNT + 1, name="set")
    tables = {
        measure: pd.DataFrame(values.astype(float), columns=set_numbers).agg(["mean", "sem"]).T
        for measure, values in measures.items()
    }
    return pd.concat(tables, names=["measure"]).rename(columns={"sem": "se"}).reset_index()
