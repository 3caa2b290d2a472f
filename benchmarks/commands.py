"""Whole commands from a cold start, against another release of jaxplan. Linux only.

Each command runs in a new process with an empty compilation cache. Run the same command again to
resume after an interruption.
"""

import functools
import os
import resource
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import tyro

import jaxplan
from benchmarks.common import get_data_directory, measure_seconds

_JAXPLAN = "-c 'from jaxplan.cli import main; main()'"
# It scores the fits of this checkout, so that both releases score the same planners.
_SCORE_PROGRAM = """
import pathlib, sys, jax, jaxplan, pandas as pd
jaxplan.use_all_cores()
planner = jaxplan.search.planner()
moves = jaxplan.read_moves(sys.argv[1])
fits = pd.read_csv(sys.argv[2], comment="#", dtype={"participant": str}).set_index("participant")
rows = fits.loc[moves.column("participant").astype(str)]
params = {name: rows[name].to_numpy() for name in planner.spec}
result = jaxplan.log_likelihood(planner, params, moves, key=jax.random.key(0), repeats=8)
pathlib.Path(sys.argv[3]).mkdir()
pd.DataFrame({"nll": -result.value, "variance": result.variance}).to_csv(sys.argv[3] + "/moves.csv")
"""
_SCORE = "-c " + shlex.quote(_SCORE_PROGRAM).replace("{", "{{").replace("}", "}}")
# The arguments of Python for each job.
JOBS = {
    "fit-hvh": _JAXPLAN + " fit {moves}/hvh.tsv --out {out}",
    "fit-tai2": _JAXPLAN + " fit {moves}/tai2.tsv --out {out}",
    "score-hvh": _SCORE + " {moves}/hvh.tsv {work}/fit-hvh-current/fits.csv {out}",
    "score-tai2": _SCORE + " {moves}/tai2.tsv {work}/fit-tai2-current/fits.csv {out}",
    "report-hvh": _JAXPLAN + " report {moves}/hvh.tsv --out {out}",
    "report-tai2": _JAXPLAN + " report {moves}/tai2.tsv --out {out}",
    "fit-one": _JAXPLAN + " fit {moves}/hvh.tsv --participant 0 --out {out}",
    "approach-avoid": "-m experiments.approach_avoid --data {data}/approach-avoid --out {out}",
    "scale": "-m experiments.scale --out {out}",
}


def read_scores(output_directory: Path) -> dict[str, float]:
    """Returns the NLL per move and its simulation error, if the job wrote them."""
    if (path := output_directory / "moves.csv").exists():
        table = pd.read_csv(path)
        nll = table["nll"]
        variance = table["variance"]
    elif (path := output_directory / "predictions/planner.npz").exists():
        nll = -np.load(path)["value"]
        variance = np.load(path)["variance"]
    else:
        return {}
    return {"nll": float(nll.mean()), "mc_se": float(variance.sum() ** 0.5 / len(variance))}


def time_job(
    job: str, release: str, source_directory: Path, work_directory: Path
) -> dict[str, Any]:
    """Runs `job` with the code in `source_directory`, and returns its row of the table."""
    output_directory = work_directory / f"{job}-{release}"
    shutil.rmtree(output_directory, ignore_errors=True)
    data_directory = get_data_directory().resolve()
    paths = {
        "data": data_directory.parent,
        "moves": data_directory / "moves",
        "work": work_directory,
        "out": output_directory,
    }
    command = [sys.executable, *(word.format(**paths) for word in shlex.split(JOBS[job]))]
    start_usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    with tempfile.TemporaryDirectory() as cache_directory:
        variables = {"JAX_COMPILATION_CACHE_DIR": cache_directory, "PYTHONPATH": source_directory}
        seconds = measure_seconds(
            subprocess.run,
            command,
            cwd=source_directory,
            env=os.environ | variables,
            check=True,
            stdout=subprocess.DEVNULL,
        )
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    cpu_seconds = usage.ru_utime + usage.ru_stime - start_usage.ru_utime - start_usage.ru_stime
    row = {"job": job, "release": release, "seconds": seconds, "cpu_seconds": cpu_seconds}
    row |= read_scores(output_directory)
    print(row, flush=True)
    return row


def main(
    baseline: Path,
    only: tuple[str, ...] = tuple(JOBS),
    releases: tuple[str, ...] = ("baseline", "current"),
    work_directory: Path = Path("results/commands"),
) -> None:
    """Prints each job's times and scores in both releases, and the ratios of the times.

    Args:
        baseline: A directory with the source of another release, as from `git archive`.
        only: The jobs to run. A job that scores a study needs the job that fits it.
        releases: The releases to run.
        work_directory: The directory that stores each job's output and times.
    """
    source_directories = {"baseline": baseline.resolve(), "current": Path(__file__).parents[1]}
    run_directory = jaxplan.ResultFolder(work_directory.resolve(), {})
    for job in only:
        for release in releases:
            arguments = job, release, source_directories[release], run_directory.path
            run_directory.once(
                f"rows/{job}-{release}.json", functools.partial(time_job, *arguments)
            )
    table = pd.DataFrame(run_directory.stored("rows")).set_index(["release", "job"])
    print(table.swaplevel().sort_index().round(4).to_string())
    if set(releases) == source_directories.keys():
        times = table[["seconds", "cpu_seconds"]]
        print((times.loc["baseline"] / times.loc["current"]).round(2).to_string())


if __name__ == "__main__":
    tyro.cli(main)
