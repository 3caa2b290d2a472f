"""The public functions that select a standard task, by its name or from its trials."""

import inspect
from collections.abc import Sequence
from typing import Any

import numpy as np
from jax import Array
lazy import pandas as pd

from jaxplan.core.errors import InputError, check_count
from jaxplan.core.model import Model
from jaxplan.core.task import Design
from jaxplan.core.trials import TASK, Trials, check_trials
from jaxplan.rl.factories import check_setting
from jaxplan.rl.paradigms import payoffs
from jaxplan.rl.paradigms.definition import Paradigm
from jaxplan.rl.paradigms.go_no_go import GO_NO_GO
from jaxplan.rl.paradigms.iowa import IOWA
from jaxplan.rl.paradigms.selection import SELECTION
from jaxplan.rl.paradigms.two_step import TWO_STEP
from jaxplan.rl.paradigms.working_memory import RLWM
from jaxplan.runtime.prng import as_key, make_numpy_generator

PARADIGMS = {paradigm.name: paradigm for paradigm in (TWO_STEP, GO_NO_GO, RLWM, IOWA, SELECTION)}
_MAX_PARTICIPANT_COUNT = 10**4
_MAX_SETTING = 10**4


def get_paradigm(task: str) -> Paradigm:
    """Returns the standard task with the name `task`, or raises `InputError`."""
    if not isinstance(task, str) or task not in PARADIGMS:
        raise InputError(f"task must be one of {', '.join(PARADIGMS)}, not {task!r}.")
    return PARADIGMS[task]


def get_trial_paradigm(trials: Trials) -> Paradigm:
    """Returns the standard task to which `trials` belong, or raises `InputError`."""
    check_trials(trials)
    if TASK not in trials.labels:
        raise InputError("These trials are not of a standard task. Read them with read_task.")
    return get_paradigm(trials.labels[TASK][0])


def split_model_name(name: str) -> tuple[str, list[str]]:
    """Returns the model and the parts in `name`, in lower case and with hyphens between words."""
    model_name, *parts = str(name).lower().replace("_", "-").replace(" ", "-").split("+")
    return model_name.removesuffix("-rule"), parts


def build_task_model(name: str, trials: Trials, *, initial_value: float | None = None) -> Model:
    """Returns one of the published models of a standard task.

    Args:
        name: A model and any of its parts, joined by `+`, such as `"hybrid+choice"` or `"orl"`.
        trials: Trials from `read_task`, or those of a design. They determine the task, its version
            and the numbers of stimuli and options.
        initial_value: The value of every option on the first trial of the task `selection`. The
            default is the midpoint of binary rewards, or the published 27.5 if the mean reward is
            between 27.5 and 55.

    Raises:
        InputError: If the task has no such model, or `trials` lack a column that it needs.
    """
    paradigm = get_trial_paradigm(trials)
    model_name, parts = split_model_name(name)
    if model_name not in paradigm.parts_by_model:
        raise InputError(
            f"The task {paradigm.name} has no model '{name}', only: "
            f"{', '.join(paradigm.parts_by_model)}."
        )
    valid_parts = paradigm.parts_by_model[model_name]
    for part in parts:
        if part not in valid_parts:
            part_list = ", ".join(valid_parts) or "none"
            raise InputError(f"{model_name} has no part '{part}'. Its parts are: {part_list}.")
    if initial_value is not None:
        check_setting("initial_value", initial_value)
    return paradigm.build_model(model_name, frozenset(parts), trials, initial_value)


def build_design(
    trials: Trials, *, rewards: Sequence[str] = (), probabilities: Sequence[str] = ()
) -> Design:
    """Returns the schedule of recorded trials, on which `rollout` and `recover` can simulate.

    Args:
        trials: Trials from `read_task`, which need no other argument, or from `read_choices`.
        rewards: The columns that hold what each option would have paid, in the order of
            `trials.options`.
        probabilities: Alternatively, the columns that hold each option's probability of paying 1
            instead of 0.

    Raises:
        InputError: If the trials do not record what the other actions would have paid.
    """
    check_trials(trials)
    if TASK in trials.labels and not (rewards or probabilities):
        return get_trial_paradigm(trials).build_design(trials)
    if bool(rewards) == bool(probabilities):
        raise InputError("Pass either rewards= or probabilities=, with a column for each option.")
    names = list(rewards or probabilities)
    option_count = len(trials.options) or int(trials.action.max()) + 1
    if isinstance(rewards or probabilities, str) or len(names) != option_count:
        raise InputError(
            f"The trials have {option_count} options, so list as many columns, not "
            f"{rewards or probabilities!r}."
        )
    table = payoffs.get_payoff_columns(trials, names)
    if probabilities:
        payoffs.check_probabilities(table, names)
    draw_outcome = payoffs.draw_fixed_reward if rewards else payoffs.draw_binary_reward
    return payoffs.make_design(trials, [*names, *trials.stimuli], table, draw_outcome, option_count)


def sample_design(task: str, *, key: Array, participants: int = 1, **settings: Any) -> Design:
    """Returns a new random schedule of a standard task, for `rollout` and `recover`.

    Args:
        task: The task: `two_step`, `go_no_go`, `rlwm`, `iowa` or `selection`.
        key: A JAX random key.
        participants: The number of participants, each of whom gets a separate schedule.
        **settings: The number of `trials` or, in `rlwm` and `selection`, of `blocks`. `two_step`
            also takes `version="novel"`, and `selection` takes `feedback="chosen"`.
    """
    paradigm = get_paradigm(task)
    check_count("participants", participants, maximum=_MAX_PARTICIPANT_COUNT)
    setting_names = list(inspect.signature(paradigm.sample_design).parameters)[2:]
    for name, value in settings.items():
        if name not in setting_names:
            raise InputError(f"{task} has no setting '{name}', only: {', '.join(setting_names)}.")
        if name in ("trials", "blocks"):
            check_count(name, value, maximum=_MAX_SETTING)
    return paradigm.sample_design(make_numpy_generator(as_key(key)), participants, **settings)


def tabulate_task(trials: Trials) -> pd.DataFrame:
    """Returns trials of a standard task, such as simulated ones, as a table that `read_task` reads.

    Args:
        trials: Trials from `read_task`, or from a `rollout` on a design.
    """
    paradigm = get_trial_paradigm(trials)
    table = trials.to_frame().drop(columns=["fold", "action", "scored", "teach"])
    if paradigm is not RLWM:
        blocks = table.pop("block")
        if blocks.nunique() > 1 and "session" not in table:
            table.insert(1, "session", blocks)
    if paradigm is SELECTION:
        table.insert(1, "block", table.pop("block_index") + 1)
    columns = {name: np.asarray(values) for name, values in paradigm.decode(trials).items()}
    return table.assign(**columns)
