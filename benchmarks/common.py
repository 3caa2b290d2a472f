"""The input data and the timing helpers that the benchmarks share."""

import json
import os
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any
lazy import resource

import jax
import numpy as np
import pandas as pd
from jaxtyping import Float, Int

import jaxplan
from jaxplan import search
from jaxplan.runtime.pytrees import concatenate_rows

# The files of moves that have published fits.
PUBLISHED_STUDIES = ("hvh", "gen", "eye", "learn1", "learn2", "learn3", "tai1", "tai2")
_PARAMETER_SETS_PATH = Path(__file__).parents[1] / "tests/reference/parameter-sets.json"


def get_data_directory() -> Path:
    """Returns the directory of the four-in-a-row data, or exits if `JAXPLAN_DATA` is not set."""
    if "JAXPLAN_DATA" not in os.environ:
        raise SystemExit("Set JAXPLAN_DATA to the directory that has four-in-a-row/moves/hvh.tsv.")
    return Path(os.environ["JAXPLAN_DATA"]) / "four-in-a-row"


def get_moves_path(study: str) -> Path:
    """Returns the path of a study's moves. `hvh` is the human-against-human study."""
    return get_data_directory() / f"moves/{study}.tsv"


def read_study(study: str) -> jaxplan.Trials:
    """Returns the moves of one study."""
    return jaxplan.read_moves(get_moves_path(study))


def read_pooled_studies(studies: tuple[str, ...]) -> jaxplan.Trials:
    """Returns the moves of several studies as one, with participant ids such as `learn2:7`."""
    study_moves = [read_study(study) for study in studies]
    participant_ids = [
        f"{study}:{participant}"
        for study, moves in zip(studies, study_moves, strict=True)
        for participant in moves.column("participant")
    ]
    observation, action, game = concatenate_rows(
        (moves.observation, moves.action, moves.game) for moves in study_moves
    )
    return jaxplan.make_trials(observation, action, participant=participant_ids, block=game)


def read_published_nll(study: str) -> Float[np.ndarray, " moves"]:
    """Returns the published held-out NLL of each move of a study."""
    return np.loadtxt(get_data_directory() / f"published/{study}-move-nll.txt")


def read_published_studies() -> jaxplan.Trials:
    """Returns the moves of `PUBLISHED_STUDIES`, with the published NLL as column `published`."""
    moves = jaxplan.read_moves(get_data_directory() / "moves")
    moves = moves[np.isin(moves.column("study"), PUBLISHED_STUDIES)]
    studies = pd.unique(moves.column("study"))
    published_nll = np.concatenate([read_published_nll(study) for study in studies])
    return moves.replace(columns={**moves.columns, "published": published_nll})


def read_visits() -> pd.DataFrame:
    """Returns a row for each id of the `learn` and `tai` studies, with its `person` and rating."""
    return pd.read_csv(get_data_directory() / "participants.csv", dtype={"participant": str})


def merge_visits(moves: jaxplan.Trials, study: str | None = None) -> jaxplan.Trials:
    """Returns `moves` with one participant for each person, for clustering standard errors.

    In the `learn` and `tai` studies an id is one visit, and their 240 visits are by 60 people.
    Visits by one person are not independent, so pass this result to `compare` as `trials`.

    Args:
        moves: Moves from `read_study` or `read_published_studies`, or a subset of them.
        study: The name that was passed to `read_study`. The ids from `read_published_studies`
            already include it, as in `learn2/7`.
    """
    visit_ids = pd.Series(moves.column("participant")).astype(str)
    if study is not None:
        visit_ids = f"{study}/" + visit_ids
    visits = read_visits()
    person_by_visit = pd.Series(
        ("person " + visits["person"].astype(str)).to_numpy(),
        index=visits["set"] + "/" + visits["participant"],
    )
    # In the other studies, each id is a different person.
    person_ids = visit_ids.map(person_by_visit).fillna(visit_ids)
    return jaxplan.make_trials(
        moves.observation, moves.action, participant=person_ids.tolist(), block=moves.game
    )


def load_parameter_set(name: str) -> tuple[search.Planner, dict[str, float]]:
    """Returns the planner and the parameters of the reference parameter set `name`."""
    params = json.loads(_PARAMETER_SETS_PATH.read_text())[name]
    return search.planner(params.pop("budget")), params


def simulate_parameter_set(
    name: str, moves: jaxplan.Trials, sample_count: int
) -> Int[np.ndarray, "moves samples"]:
    """Draws `sample_count` moves in each position, under the reference parameter set `name`."""
    planner, params = load_parameter_set(name)
    return jaxplan.simulate(planner, params, moves, key=jax.random.key(0), samples=sample_count)


def measure_seconds(function: Callable[..., Any], *args: Any, **kwargs: Any) -> float:
    """Returns the wall time of calling `function`, including any asynchronous JAX work."""
    start_time = time.perf_counter()
    jax.block_until_ready(function(*args, **kwargs))
    return time.perf_counter() - start_time


def measure_cpu_seconds(function: Callable[..., Any], *args: Any, **kwargs: Any) -> float:
    """Returns the CPU time of calling `function`, including that of its subprocesses."""

    def get_cpu_time() -> float:
        children = resource.getrusage(resource.RUSAGE_CHILDREN)
        return time.process_time() + children.ru_utime + children.ru_stime

    start_time = get_cpu_time()
    jax.block_until_ready(function(*args, **kwargs))
    return get_cpu_time() - start_time


def get_peak_kibibytes() -> int:
    """Returns the peak resident memory of this process, in the unit that Linux reports."""
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def pin_to_one_core() -> None:
    """Restricts this process and its children to one CPU core. Linux only."""
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
