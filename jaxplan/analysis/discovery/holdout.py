"""Choosing the trials that take no part in a discovery, and separating them from the others."""

import numpy as np
import pandas as pd
from jax import Array
from jaxtyping import Bool
from numpy.typing import ArrayLike

from jaxplan.core.errors import InputError
from jaxplan.core.model import Model
from jaxplan.core.trials import Trials
from jaxplan.inference.partitions import index_participant_blocks, partition_by_group
from jaxplan.inference.splits import assign_folds

_COLUMN_NAME = "heldout"
_TRUE_WORDS = ("1", "1.0", "true", "yes", "y", "test")
_FALSE_WORDS = ("0", "0.0", "false", "no", "n", "train", "")


def read_heldout_column(trials: Trials) -> Bool[np.ndarray, " trials"] | None:
    """Returns the mask in the column `heldout`, in any spelling, or `None` if there is none."""
    names = [
        name
        for name in trials.columns
        if "".join(filter(str.isalpha, name.lower())) == _COLUMN_NAME
    ]
    if not names:
        return None
    if len(names) > 1:
        raise InputError(f"The columns {names} both mean '{_COLUMN_NAME}'. Remove one.")
    words = pd.Series(trials.column(names[0]), dtype="string").fillna("").str.strip().str.lower()
    is_valid = words.isin(_TRUE_WORDS + _FALSE_WORDS)
    if not is_valid.all():
        raise InputError(
            f"The column '{names[0]}' must be 1 on the test trials and 0 on the others, not "
            f"'{words[~is_valid].iloc[0]}'."
        )
    return words.isin(_TRUE_WORDS).to_numpy(bool)


def sample_heldout_trials(
    model: Model, trials: Trials, fold_count: int, key: Array
) -> Bool[np.ndarray, " trials"]:
    """Returns the mask of about one in `fold_count` of each participant's games or blocks.

    If most participants have only one, it marks the end of each participant's trials instead.
    """
    block_counts = pd.Series(trials.block).groupby(trials.participant).nunique()
    if block_counts.median() < 2:
        ranks = pd.Series(trials.scored).groupby(trials.participant).cumsum().to_numpy()
        totals = np.bincount(trials.participant, trials.scored)[trials.participant]
        return ranks > np.floor(totals * (1 - 1 / fold_count))
    groups = partition_by_group(model, trials, "participant")
    folds = assign_folds(groups, "games", fold_count, key, is_chronological=False)
    return folds == folds[trials.scored].min()


def check_heldout_mask(heldout: ArrayLike, trials: Trials) -> Bool[np.ndarray, " trials"]:
    """Returns `heldout` as a boolean array, if it leaves scored trials on both sides."""
    mask = np.asarray(heldout)
    if mask.shape != (len(trials),) or not np.isin(mask, (0, 1)).all():
        raise InputError(f"heldout must be true or false for each of the {len(trials):,} trials.")
    mask = mask.astype(bool)
    test_count = int(np.sum(trials.scored & mask))
    if not 0 < test_count < trials.scored.sum():
        raise InputError(
            f"Some scored trials must be held out and some not, but {test_count:,} of "
            f"{trials.scored.sum():,} are held out."
        )
    return mask


def find_enclosing_blocks(
    trials: Trials, mask: Bool[np.ndarray, " trials"]
) -> Bool[np.ndarray, " trials"]:
    """Returns the mask of the blocks that have a scored trial in `mask`."""
    block_index = index_participant_blocks(trials)
    return np.isin(block_index, block_index[mask & trials.scored])


def select_trials(trials: Trials, mask: Bool[np.ndarray, " trials"]) -> Trials:
    """Returns the trials in `mask`, along with the rest of their blocks, which is unscored."""
    return trials.replace(scored=trials.scored & mask)[find_enclosing_blocks(trials, mask)]
