"""The search rate, the fit and compilation times, and `--help`, against another release.

The two releases run at the same time on one core each, so that a shared machine's changes in speed
affect both alike. Linux only.
"""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pandas as pd
import tyro

from benchmarks.common import get_moves_path, measure_seconds

# It prints the seconds of each job, in the order of `_JOB_NAMES`.
_PROGRAM = """
import sys, time, jax, jaxplan
from jaxplan import rl, search

def print_seconds(function, *args, **kwargs):
    start_time = time.perf_counter()
    function(*args, key=jax.random.key(0), **kwargs)
    print(time.perf_counter() - start_time)

jaxplan.use_all_cores()
moves = jaxplan.read_moves(sys.argv[1])
planner = search.planner()
params = planner.init(jax.random.key(0))
print_seconds(jaxplan.simulate, planner, params, moves[:1])
print_seconds(jaxplan.simulate, planner, params, moves, samples=20)
print_seconds(jaxplan.fit, planner, moves[moves.participant < 10], by="participant", repeats=0)
learner = rl.q_learning()
task = rl.bandit([0.7, 0.3], trials=200)
rates = {"alpha": 0.3, "beta": 4}
choices = jaxplan.rollout(learner, rates, task, key=jax.random.key(0), participants=500)
print_seconds(jaxplan.fit, learner, choices, by="participant")
"""
_JOB_NAMES = ("compile the search", "search", "fit 10 planners", "fit 500 learners")
_HELP_PROGRAM = "from jaxplan.cli import main; main(['--help'])"
_HELP_CALL_COUNT = 10


def time_jobs(source_directory: Path, core: int) -> dict[str, float]:
    """Returns the seconds of each job in a new process on `core`, with no compilation cache."""

    def run_python(program: str) -> str:
        moves_path = get_moves_path("hvh").resolve()
        command = ["taskset", "-c", str(core), sys.executable, "-c", program, str(moves_path)]
        environment = os.environ | {"JAX_ENABLE_COMPILATION_CACHE": "false"}
        return subprocess.check_output(command, cwd=source_directory, env=environment, text=True)

    seconds = dict(zip(_JOB_NAMES, map(float, run_python(_PROGRAM).split()), strict=True))
    help_seconds = [measure_seconds(run_python, _HELP_PROGRAM) for _ in range(_HELP_CALL_COUNT)]
    return seconds | {"jaxplan --help": min(help_seconds)}


def main(baseline: Path, rounds: int = 4) -> None:
    """Prints the median time of each job in this checkout and in the baseline, and of their ratio.

    Args:
        baseline: A directory with the source of another release, as from `git archive`.
        rounds: The number of times that each job runs. The releases swap cores after each.
    """
    directories = [baseline, Path(__file__).parents[1]]
    cores = sorted(os.sched_getaffinity(0))[:2]
    tables = []
    with ThreadPoolExecutor(2) as executor:
        for _ in range(rounds):
            seconds = executor.map(time_jobs, directories, cores)
            table = pd.DataFrame(seconds, index=["baseline", "current"]).T
            tables.append(table.assign(ratio=table["current"] / table["baseline"]))
            cores.reverse()
    print(pd.concat(tables).groupby(level=0, sort=False).median().round(3).to_string())


if __name__ == "__main__":
    tyro.cli(main)
