"""The published studies of the standard tasks, which their benchmarks and tests share."""

import functools
import os
from pathlib import Path

import numpy as np
import pandas as pd
from jaxtyping import Float

import jaxplan

TASK_BY_FILE = {
    "kool2016-daw.csv.gz": "two_step",
    "kool2016-novel.csv": "two_step",
    "guitartmasip.csv": "go_no_go",
    "collins2012.csv.gz": "rlwm",
    "ahn2014.csv": "iowa",
    "fontanesi2019.csv": "selection",
}
# The studies whose authors published a fit for each participant.
FITTED_FILES = tuple(TASK_BY_FILE)[:4]


def get_task_path(file_name: str) -> Path:
    """Returns the path of a study's file, or exits if `JAXPLAN_DATA` is not set."""
    if "JAXPLAN_DATA" not in os.environ:
        raise SystemExit("Set JAXPLAN_DATA to the directory that has tasks/ahn2014.csv.")
    return Path(os.environ["JAXPLAN_DATA"], "tasks", file_name)


@functools.cache
def read_task_study(file_name: str) -> jaxplan.Trials:
    """Returns the trials of one of the studies in `TASK_BY_FILE`."""
    return jaxplan.read_task(get_task_path(file_name), TASK_BY_FILE[file_name])


def read_published_fits(file_name: str) -> dict[str, pd.DataFrame]:
    """Returns the authors' fits by model, with a row for each participant."""
    path = get_task_path(f"{file_name.partition('.')[0]}-published.csv")
    table = pd.read_csv(path)
    # The stored fits of this go/no-go model do not follow its published likelihood.
    return dict(list(table[table["model"] != "fixed"].groupby("model", sort=False)))


def score_participants(
    model: jaxplan.Model, estimates: pd.DataFrame, trials: jaxplan.Trials
) -> Float[np.ndarray, " participants"]:
    """Returns each participant's log likelihood, under their row of `estimates`."""
    params = {name: estimates[name].to_numpy(float)[trials.participant] for name in model.spec}
    return np.bincount(trials.participant, jaxplan.log_likelihood(model, params, trials).value)
