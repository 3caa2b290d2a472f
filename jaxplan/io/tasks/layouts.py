"""The columns of each standard task, and the checks that they describe that task."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Int

from jaxplan.core.errors import InputError
from jaxplan.io.tasks.task_table import Column, TaskTable
from jaxplan.rl.paradigms.iowa import DECK_COUNT
from jaxplan.rl.paradigms.selection import REWARD_COLUMNS
from jaxplan.rl.paradigms.two_step import PAYOFF_COLUMNS, PROBABILITY_COLUMNS
from jaxplan.rl.paradigms.working_memory import ACTION_COUNT

# Transitions count as mislabelled if rare ones exceed common ones by this many standard errors.
_MAX_RARE_EXCESS = 2.5
_MAX_LEVEL_COUNT = 100


class Grouping(NamedTuple):
    """Each trial's session and block, as codes that differ between participants."""

    session: Int[np.ndarray, " trials"]
    block: Int[np.ndarray, " trials"]


class TaskLayout(NamedTuple):
    """How the file of one task is read.

    Attributes:
        column_names: The standard names of its columns, of which the first holds the response.
        parse: A function that returns the validated columns by those names.
        resets_in_blocks: Whether a learner starts again in each block, and not only each session.
    """

    column_names: tuple[str, ...]
    parse: Callable[[TaskTable, Grouping], dict[str, Column]]
    resets_in_blocks: bool = False


def _parse_second_stage(table: TaskTable) -> dict[str, Column]:
    """Returns `state2` and `choice2`, which may be one column with four values."""
    if "state2" not in table and len(table.find_levels(["choice2"])) > 2:
        state, choice = np.divmod(table.parse_codes(["choice2"], 4)["choice2"], 2)
        return {"state2": state, "choice2": choice}
    return table.parse_codes(["state2"], 2) | table.parse_codes(["choice2"], 2)


def _check_transitions(table: TaskTable, common: Column, grouping: Grouping) -> None:
    """Raises `InputError` if the first choice usually leads to the second state of the other."""
    excess = np.bincount(grouping.session, np.nan_to_num(1 - 2 * common))
    is_reversed = excess > _MAX_RARE_EXCESS * np.sqrt(np.bincount(grouping.session))
    advice = (
        "For this participant, most first choices lead to the second state with the other number. "
        "Number the second states so that a common transition has state2 equal to choice1."
    )
    table.check("choice1", ~is_reversed[grouping.session], advice)


def _parse_two_step(table: TaskTable, grouping: Grouping) -> dict[str, Column]:
    columns = table.parse_codes(["choice1"], 2)
    for name in ("left1", "state1"):
        if name in table:
            columns |= table.parse_codes([name], 2, is_response=False)
    reward = table.parse_numbers("reward")
    is_complete = ~np.isnan(columns["choice1"] + reward)
    if "choice2" in table:
        columns |= _parse_second_stage(table)
        is_complete &= ~np.isnan(columns["choice2"])
        is_common = columns["state2"] == columns["choice1"]
        columns["common"] = np.where(is_complete, is_common, np.nan)
        table.require("state2" if "state2" in table else "choice2", columns["state2"], is_complete)
        _check_transitions(table, columns["common"], grouping)
        if "state1" in columns:
            advice = "The Daw version, which has choice2, has only one first state."
            table.check("state1", ~(columns["state1"] > np.nanmin(columns.pop("state1"))), advice)
    else:
        columns |= table.parse_codes(["state1"], 2, is_response=False)
        if "state2" in table:
            columns |= table.parse_codes(["state2"], 2)
            advice = "Without a column choice2 this is the novel version, where it equals choice1."
            table.check("state2", ~is_complete | (columns["state2"] == columns["choice1"]), advice)
    for name in columns.keys() & {"left1", "state1"}:
        table.require(name, columns[name], is_complete)
    for name in (*PROBABILITY_COLUMNS, *PAYOFF_COLUMNS):
        if name in table:
            columns[name] = table.parse_numbers(name)
    return columns | {"reward": np.where(is_complete, reward, np.nan)}


def _parse_levels(table: TaskTable, names: list[str]) -> dict[str, Column]:
    """Returns the codes of stimuli or options, whose number must be within the limit."""
    level_count = len(table.find_levels(names, is_response=False))
    if level_count > _MAX_LEVEL_COUNT:
        raise InputError(
            f"{table.origin}: {names[0]} has {level_count:,} values, and the limit is "
            f"{_MAX_LEVEL_COUNT}."
        )
    return table.parse_codes(names, is_response=False)


def _parse_go_no_go(table: TaskTable, grouping: Grouping) -> dict[str, Column]:
    columns = _parse_levels(table, ["stimulus"])
    go = table.parse_flags("go")
    reward = table.parse_numbers("reward")
    advice = "This trial has an outcome. Write 0 if the participant did not respond."
    table.check("go", ~np.isnan(go) | ~(np.abs(reward) > 0), advice)
    table.require("stimulus", columns["stimulus"], ~np.isnan(go))
    is_valid = np.isin(reward, (-1, 0, 1)) | np.isnan(reward + go)
    table.check("reward", is_valid, "It must be 1 for a gain, -1 for a loss, or 0.")
    return columns | {"go": go, "reward": reward}


def _parse_working_memory(table: TaskTable, grouping: Grouping) -> dict[str, Column]:
    choice_names = ["choice", "correct_choice"] if "correct_choice" in table else ["choice"]
    columns = table.parse_codes(choice_names, ACTION_COUNT)
    has_choice = ~np.isnan(columns["choice"])
    reward = table.parse_numbers("reward")
    table.check("reward", np.isin(reward, (0, 1)) | ~has_choice, "It must be 1 or 0.")
    if "rt" in table:
        columns["rt"] = table.parse_times("rt", has_choice)

    # Every block has new stimuli, so they are numbered within it.
    stimulus = table.parse_codes(["stimulus"], is_response=False)["stimulus"]
    table.require("stimulus", stimulus, has_choice)
    ranks = pd.Series(stimulus).groupby(grouping.block).rank(method="dense")
    stimulus_count = ranks.groupby(grouping.block).transform("max").fillna(1).to_numpy()
    set_size = stimulus_count
    if "set_size" in table:
        set_size = table.parse_numbers("set_size")
        block_set_size = pd.Series(set_size).groupby(grouping.block).transform("first").to_numpy()
        is_valid = (set_size == block_set_size) & (set_size >= stimulus_count) & (set_size % 1 == 0)
        advice = "It must be the number of stimuli in the block. Check the column of blocks."
        table.check("set_size", is_valid | ~has_choice, advice)
        set_size = np.where(has_choice, set_size, np.fmax(block_set_size, stimulus_count))
    advice = f"Its block has over {_MAX_LEVEL_COUNT} stimuli."
    table.check("stimulus", set_size <= _MAX_LEVEL_COUNT, advice)
    return columns | {"stimulus": ranks.to_numpy() - 1, "set_size": set_size, "reward": reward}


def _parse_iowa(table: TaskTable, grouping: Grouping) -> dict[str, Column]:
    columns = table.parse_codes(["choice"], DECK_COUNT)
    has_choice = ~np.isnan(columns["choice"])
    gain = table.parse_numbers("gain")
    loss = table.parse_numbers("loss")
    for name, amounts in {"gain": gain, "loss": loss}.items():
        table.check(name, ~np.isnan(amounts) | ~has_choice, "Write 0 if the card had none.")
    table.check("gain", ~(has_choice & (gain < 0)), "It must be the gain without the loss.")
    if (loss[has_choice] < 0).any():
        table.check("loss", ~(has_choice & (loss > 0)), "Other losses are negative. Use one sign.")
    return columns | {"gain": gain, "loss": 0 - np.abs(loss)}


def _parse_selection(table: TaskTable, grouping: Grouping) -> dict[str, Column]:
    correct = table.parse_flags("correct")
    has_choice = ~np.isnan(correct)
    columns = _parse_levels(table, ["better", "worse"])
    for name, options in columns.items():
        table.check(name, ~np.isnan(options), "Every trial needs the two options that it offered.")
    table.check("worse", columns["better"] != columns["worse"], "It is also the better option.")
    block_index = pd.Series(grouping.block).groupby(grouping.session).rank(method="dense") - 1
    columns["block_index"] = block_index.to_numpy(int)
    is_first_block = columns["block_index"] == 0
    is_reused = np.isin(columns["better"], columns["better"][is_first_block]) & ~is_first_block
    if not is_reused.any():
        table.check("better", is_first_block, "Number the options within each block.")

    has_both_rewards = any(name in table for name in REWARD_COLUMNS)
    if has_both_rewards and "reward" in table:
        raise InputError(
            f"{table.origin} has both '{table.find_name('reward')}' and each option's reward. If "
            "participants saw both rewards, pass --columns reward none. Otherwise pass --columns "
            "reward_better none reward_worse none. In Python, set those columns to False."
        )
    for name in REWARD_COLUMNS if has_both_rewards else ["reward"]:
        columns[name] = table.parse_numbers(name)
    if has_both_rewards:
        is_missing = [np.isnan(columns[name]) for name in REWARD_COLUMNS]
        advice = "A trial must have both rewards, or neither."
        table.check("reward_worse", np.equal(*is_missing) | ~has_choice, advice)
    if "rt" in table:
        columns["rt"] = table.parse_times("rt", has_choice)
    return columns | {"correct": correct}


LAYOUTS = {
    "two_step": TaskLayout(
        (
            *("choice1", "left1", "state1", "state2", "choice2", "reward"),
            *PROBABILITY_COLUMNS,
            *PAYOFF_COLUMNS,
        ),
        _parse_two_step,
    ),
    "go_no_go": TaskLayout(("go", "stimulus", "reward"), _parse_go_no_go),
    "rlwm": TaskLayout(
        ("choice", "stimulus", "reward", "set_size", "correct_choice", "rt"),
        _parse_working_memory,
        resets_in_blocks=True,
    ),
    "iowa": TaskLayout(("choice", "gain", "loss"), _parse_iowa),
    "selection": TaskLayout(
        ("correct", "better", "worse", "reward", *REWARD_COLUMNS, "rt"), _parse_selection
    ),
}
