import concurrent.futures
import dataclasses
import functools
import os
import signal
import threading
import time
import types
import warnings

import pandas as pd
import pytest
import submitit

import jaxplan
from jaxplan import InputError, cli, rl
from tests.support.coins import COIN, SIMULATED_COIN, make_tosses


class SynchronousExecutor(concurrent.futures.Executor):
    """Runs each job as it is submitted, and counts them."""

    job_count = 0

    def submit(self, function, *args):
        self.job_count += 1
        future = concurrent.futures.Future()
        future.set_result(function(*args))
        return future


@pytest.mark.parametrize(
    ("call", "model", "options", "jobs"),
    [
        (jaxplan.cross_validate, COIN, {"prior": "group", "folds": 2}, 2),
        (jaxplan.fit, SIMULATED_COIN, {"evaluations": 50}, 4),
        (jaxplan.fit, dataclasses.replace(SIMULATED_COIN, surrogate=COIN), {"method": "refine"}, 5),
    ],
)
@pytest.mark.slow
def test_jobs_give_the_local_result(key, call, model, options, jobs):
    trials = make_tosses([-1, 0, 1], 40)
    executor = SynchronousExecutor()
    local = call(model, trials, by="participant", key=key, **options)
    distributed = call(
        model, trials, by="participant", key=key, executor=executor, jobs=2, **options
    )
    pd.testing.assert_frame_equal(distributed.table, local.table, check_exact=True)
    assert executor.job_count == jobs


def test_recovery_takes_an_executor(key):
    executor = SynchronousExecutor()
    task = rl.bandit([0.7, 0.3], trials=50)
    recover = functools.partial(jaxplan.recover, rl.q_learning(), task, key=key, participants=5)
    assert (
        recover(executor=executor).estimates.equals(recover().estimates) and executor.job_count == 1
    )


@pytest.mark.slow
def test_only_a_killed_job_is_resubmitted(tmp_path):
    def record_call(name):
        with (tmp_path / "started").open("a") as file:
            file.write(name)
        if name == "b" and not (tmp_path / "killed").exists():
            (tmp_path / "killed").touch()
            os.kill(os.getpid(), signal.SIGKILL)
        warnings.warn(f"from {name}", stacklevel=1)
        return name

    executor = submitit.LocalExecutor(tmp_path)
    calls = [functools.partial(record_call, n) for n in "ab"]
    with pytest.warns() as caught:
        assert jaxplan.run_jobs(executor, calls) == ["a", "b"]
    assert sorted((tmp_path / "started").read_text()) == ["a", "b", "b"]
    messages = {str(warning.message) for warning in caught}
    assert messages >= {"from a", "from b", "Job 1 did not finish, so it is resubmitted."}


def test_input_error_is_not_retried_and_other_errors_are():
    def raise_input_error():
        raise InputError("No such participant.")

    executor = SynchronousExecutor()
    with pytest.raises(InputError, match=r"^No such participant\.$"):
        jaxplan.run_jobs(executor, [raise_input_error])
    assert executor.job_count == 1
    with (
        concurrent.futures.ThreadPoolExecutor(1) as threads,
        pytest.warns(match="resubmitted"),
        pytest.raises(InputError, match="failed 3 times, last with: division by zero"),
    ):
        jaxplan.run_jobs(threads, [lambda: 1 / 0])
    with pytest.raises(InputError, match="must have submit"):
        jaxplan.run_jobs("slurm", [])


def test_a_preempted_job_is_cancelled_and_resubmitted(monkeypatch):
    monkeypatch.setattr("jaxplan.runtime.executors._POLL_INTERVAL_SECONDS", 0)
    states = ["NODE_FAIL", "PREEMPTED", "PREEMPTED", "PREEMPTED"]
    cancelled = []

    def submit(function, *args):
        if not states:
            return SynchronousExecutor().submit(function, *args)
        state = states.pop()
        return types.SimpleNamespace(
            state=state,
            done=lambda: state != "PREEMPTED",  # This matches submitit.
            exception=lambda: RuntimeError("no output"),
            cancel=lambda: cancelled.append(state),
        )

    with pytest.warns(match="resubmitted"):
        assert jaxplan.run_jobs(types.SimpleNamespace(submit=submit), [lambda: 7]) == [7]
    assert len(cancelled) == 4


BOTH_STARTED = threading.Barrier(2)


def sleep_concurrently(seconds):
    BOTH_STARTED.wait(10)
    time.sleep(seconds)


def test_warnings_are_emitted_after_threaded_jobs():
    calls = [functools.partial(sleep_concurrently, seconds) for seconds in (0, 0.1)]
    with pytest.warns(match="afterwards"), concurrent.futures.ThreadPoolExecutor(2) as threads:
        jaxplan.run_jobs(threads, calls)
        warnings.warn("afterwards", stacklevel=1)


def test_command_without_slurm_exits_and_writes_nothing(moves, tmp_path, monkeypatch):
    jaxplan.write_moves(tmp_path / "moves.csv", moves)
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(SystemExit, match="no sbatch"):
        cli.main(["fit", str(tmp_path / "moves.csv"), "--slurm", "--out", str(tmp_path / "out")])
    assert not (tmp_path / "out").exists()
