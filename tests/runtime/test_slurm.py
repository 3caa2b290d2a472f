"""submitit itself against mocks of Slurm's commands, and the count of usable cores."""

import os
import shlex
import sys

import pytest
from submitit.slurm import slurm

import jaxplan
from jaxplan.runtime import devices, executors

# sacct reports the next line of the file `states`, and `run` lets the submitted script run.
COMMANDS = {
    "sbatch": 'cp "$1" job.sh; echo submit >>calls; echo "Submitted batch job $(grep -c . calls)"',
    "scancel": "echo $1 >>cancelled",
    "srun": "",
    "sacct": (
        'state=$(head -1 states); [ "$(grep -c . states)" = 1 ] || sed -i.old 1d states\n'
        "job=$(grep -c . calls)\n"
        '[ "$state" != run ] || { state=SUSPENDED; SLURM_JOB_ID=$job bash worker.sh >&2; }\n'
        'echo "JobID|State|NodeList"; echo "$job|$state|node"'
    ),
}


@pytest.fixture
def cluster(tmp_path, monkeypatch):
    for name, script in COMMANDS.items():
        (tmp_path / name).write_text(f"#!/bin/sh\ncd {shlex.quote(str(tmp_path))}\n{script}\n")
        (tmp_path / name).chmod(0o755)
    worker = shlex.join([sys.executable, "-m", "submitit.core._submit", str(tmp_path / "logs")])
    (tmp_path / "worker.sh").write_text(f"SUBMITIT_EXECUTOR=slurm {worker}\n")
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    monkeypatch.setattr(slurm.SlurmJob, "watcher", slurm.SlurmInfoWatcher(delay_s=0.05))
    monkeypatch.setattr(slurm.SlurmJob, "_results_timeout_s", 0)
    monkeypatch.setattr(executors, "_POLL_INTERVAL_SECONDS", 0.06)
    return tmp_path


def test_a_suspended_job_is_not_resubmitted(cluster):
    (cluster / "states").write_text("SUSPENDED\nSUSPENDED\nRUNNING\nSTOPPED\nrun\nSUSPENDED\n")
    assert jaxplan.run_jobs(jaxplan.slurm(cluster / "logs"), [lambda: 7]) == [7]
    assert (cluster / "calls").read_text() == "submit\n"
    assert not (cluster / "cancelled").exists()


def test_failure_after_a_suspension_is_detected(cluster):
    (cluster / "states").write_text("SUSPENDED\nSUSPENDED\nNODE_FAIL\n")
    with pytest.warns(match="resubmitted"), pytest.raises(jaxplan.InputError, match="NODE_FAIL"):
        jaxplan.run_jobs(jaxplan.slurm(cluster / "logs"), [lambda: 7])


@pytest.mark.parametrize(
    "options, expected",
    [
        ({}, ["--cpus-per-task=1"]),
        (
            {"cpus_per_task": 4, "srun_args": ["--cpu-bind=none"]},
            ["--cpus-per-task=4", "--cpu-bind=none"],
        ),
        (
            {"cpus_per_gpu": 4, "gpus_per_task": 1, "srun_args": "--cpu-bind=none"},
            ["--cpu-bind=none"],
        ),
    ],
)
def test_cpus_per_task_reaches_srun(options, expected, cluster):
    jaxplan.slurm(cluster / "logs", **options).submit(int)
    (line,) = [x for x in (cluster / "job.sh").read_text().splitlines() if x.startswith("srun")]
    assert [word for word in shlex.split(line) if word.startswith("--cpu")] == expected


@pytest.mark.parametrize(
    "variables, membership, files, expected",
    [
        ({}, "0::/", {"cpu.max": "max 100000"}, 64),
        ({"SLURM_CPUS_PER_TASK": "4", "SLURM_CPUS_ON_NODE": "16"}, "", {}, 4),
        ({"SLURM_CPUS_ON_NODE": "16"}, "", {}, 16),
        ({"SLURM_CPUS_PER_TASK": "128"}, "", {}, 64),
        ({"SLURM_CPUS_PER_TASK": "4"}, "0::/", {"cpu.max": "50000 100000"}, 1),
        ({}, "0::/job/step", {"job/cpu.max": "250000 100000", "job/step/cpu.max": "max 1"}, 3),
        (
            {},
            "2:cpu,cpuacct:/docker/id",
            {"cpu/cpu.cfs_quota_us": "8", "cpu/cpu.cfs_period_us": "4"},
            2,
        ),
        ({}, "1:cpu:/\n0::/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "4"}, 64),
    ],
)
def test_core_count_respects_slurm_and_cgroup_limits(
    variables, membership, files, expected, tmp_path, monkeypatch
):
    for name, text in {"membership": membership, **files}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(devices, "_CGROUP_MEMBERSHIP", tmp_path / "membership")
    monkeypatch.setattr(devices, "_CGROUP_ROOT", tmp_path)
    monkeypatch.setattr(os, "process_cpu_count", lambda: 64)
    monkeypatch.setattr(os, "environ", variables)
    assert devices.count_usable_cores() == expected
