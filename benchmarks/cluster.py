"""A cross-validation on Slurm, with one job killed and one pre-empted, against a local one.

It needs the partitions of scripts/start_slurm.sh, and cancels only the jobs that it submits.
"""

import functools
import subprocess
import threading
import time
import uuid
from pathlib import Path

import jax
import numpy as np
import tyro

import jaxplan
from benchmarks.common import read_study
from jaxplan import search


def run_command(*command: str) -> list[str]:
    """Runs `command`, and returns the lines of its standard output."""
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout.splitlines()


def wait_for_running_job(job_name: str, excluded_id: str = "") -> str:
    """Returns the id of a job named `job_name`, a second after it is first seen running."""
    while True:
        running_ids = set(run_command("squeue", "-h", "-n", job_name, "-t", "R", "-o", "%i"))
        running_ids.discard(excluded_id)
        if running_ids:
            time.sleep(1)
            return min(running_ids)
        time.sleep(0.5)


def interrupt_jobs(job_name: str) -> None:
    """Cancels the first running job named `job_name`, and pre-empts the next one."""
    cancelled_id = wait_for_running_job(job_name)
    run_command("scancel", cancelled_id)
    wait_for_running_job(job_name, excluded_id=cancelled_id)
    run_command("srun", "--partition", "urgent", "--exclusive", "sleep", "1")


def main(folder: Path = Path("results/slurm"), people: int = 6, jobs: int = 3) -> None:
    """Prints the final state of each job, and whether the two results are equal.

    Args:
        folder: The directory for the jobs' logs.
        people: The number of hvh participants to fit.
        jobs: The number of jobs for each step.
    """
    moves = read_study("hvh")
    job_name = f"jaxplan-{uuid.uuid4().hex[:8]}"
    cross_validate = functools.partial(
        jaxplan.cross_validate,
        search.planner(),
        moves[moves.participant < people],
        by="participant",
        key=jax.random.key(0),
        repeats=2,
    )
    threading.Thread(target=interrupt_jobs, args=[job_name], daemon=True).start()
    remote = cross_validate(executor=jaxplan.slurm(folder, job_name=job_name), jobs=jobs)
    local = cross_validate()
    assert remote.likelihood and local.likelihood
    states = run_command("sacct", "-X", "--duplicates", "--name", job_name, "-o", "JobID,State")
    print(*states, sep="\n")
    print(f"Equal tables: {remote.table.equals(local.table)}")
    print(f"Equal scores: {np.array_equal(remote.likelihood.value, local.likelihood.value)}")


if __name__ == "__main__":
    tyro.cli(main)
