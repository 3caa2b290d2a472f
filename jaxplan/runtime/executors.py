"""Running independent calls through an executor, such as a Slurm cluster's."""

import contextlib
import itertools
import shlex
import shutil
import time
import warnings
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from os import PathLike
from typing import Any

import jax
lazy import cloudpickle

from jaxplan.core.errors import InputError, as_path
from jaxplan.runtime.devices import use_all_cores

# Slurm's default limit on an array is 1,001.
MAX_JOBS = 1000
_MAX_ATTEMPTS = 3
_POLL_INTERVAL_SECONDS = 0.2
# The settings of JAX that change results.
_PROPAGATED_JAX_SETTINGS = (
    "jax_enable_x64",
    "jax_default_matmul_precision",
    "jax_threefry_partitionable",
)
# Slurm states from which a job continues, and which submitit nevertheless reports as done.
_TRANSIENT_STATES = (
    *("SUSPENDED", "STOPPED", "RESIZING", "CONFIGURING", "SIGNALING", "STAGE_OUT"),
    *("REQUEUE_HOLD", "REQUEUE_FED", "RESV_DEL_HOLD"),
)


def _build_slurm_parameters(options: dict[str, Any]) -> dict[str, Any]:
    """Returns the parameters for submitit: `options`, and defaults that do not conflict."""
    parameters = {"job_name": "jaxplan", "time": 120, **options}
    if not any(name.startswith("mem") for name in options):
        parameters["mem"] = "4G"
    if not any(name.startswith("cpus_per") for name in options):
        parameters["cpus_per_task"] = 1
    srun_args = options.get("srun_args") or []
    if isinstance(srun_args, str):  # From the command line.
        srun_args = shlex.split(srun_args)
    if cpu_count := parameters.get("cpus_per_task"):
        # From Slurm 22.05 until 23.11, srun does not inherit this option from sbatch.
        srun_args = [f"--cpus-per-task={cpu_count}", *srun_args]
    return parameters | {"srun_args": srun_args}


def slurm(folder: str | PathLike[str], **options: Any) -> Any:
    """Returns an executor that submits job arrays to Slurm, through submitit.

    Args:
        folder: The directory for the jobs' scripts and logs. The compute nodes must have access to
            it and to this Python environment.
        **options: The options of `submitit.SlurmExecutor`, such as `partition`, `account`,
            `cpus_per_task`, `mem`, `gres`, `array_parallelism`, and `time` in minutes.
    """
    try:
        import submitit
    except ImportError:
        raise InputError("Slurm needs submitit: install jaxplan with its extra [slurm].") from None
    if not shutil.which("sbatch"):
        raise InputError("There is no sbatch on the PATH, so this machine cannot submit to Slurm.")
    if not isinstance(options.get("time", 0), int):
        raise InputError(f"Slurm's time is in whole minutes here, not {options['time']!r}.")
    executor = submitit.SlurmExecutor(as_path(folder), max_pickle_size_gb=50)
    try:
        executor.update_parameters(**_build_slurm_parameters(options))
    except ValueError as error:
        raise InputError(str(error).partition("\n    Parameters\n")[0]) from None
    return executor


def check_executor(executor: Any) -> None:
    """Raises `InputError` unless `executor` is `None` or has a `submit` method."""
    if executor is not None and not callable(getattr(executor, "submit", None)):
        raise InputError(f"executor must have submit, as jaxplan.slurm(...) has, not {executor!r}.")


def _run_pickled_call(pickled: bytes, settings: dict[str, Any], is_thread: bool) -> bytes:
    """Runs a call in a worker, and returns its pickled result or `InputError`, and its warnings."""
    with contextlib.suppress(InputError):  # This process may have started JAX already.
        use_all_cores()
    for name, value in settings.items():
        jax.config.update(name, value)
    # Threads warn directly, since two that record concurrently would disable all later warnings.
    recorder: Any = (
        contextlib.nullcontext([]) if is_thread else warnings.catch_warnings(record=True)
    )
    with recorder as caught_warnings:
        try:
            result = cloudpickle.loads(pickled)()
        except InputError as error:
            result = error
    return cloudpickle.dumps((result, [str(warning.message) for warning in caught_warnings]))


def _submit_calls(executor: Any, calls: dict[int, Callable[[], Any]]) -> dict[int, Any]:
    settings = {name: jax.config.values[name] for name in _PROPAGATED_JAX_SETTINGS}
    is_thread = isinstance(executor, ThreadPoolExecutor)
    try:
        # Within its `batch` context, submitit submits the jobs as one job array.
        with getattr(executor, "batch", contextlib.nullcontext)():
            return {
                index: executor.submit(
                    _run_pickled_call, cloudpickle.dumps(call), settings, is_thread
                )
                for index, call in calls.items()
            }
    except RuntimeError as error:
        raise InputError(f"The jobs could not be submitted. {error}") from error


def _remove_pickles(job: Any) -> None:
    if paths := getattr(job, "paths", None):  # These are large, and hold the user's data.
        paths.submitted_pickle.unlink(missing_ok=True)
        paths.result_pickle.unlink(missing_ok=True)


def _cancel_job(job: Any) -> None:
    with contextlib.suppress(Exception):  # It may have ended meanwhile.
        job.cancel()
    _remove_pickles(job)


def _is_done(job: Any) -> bool:
    """Returns whether a job has ended. One that Slurm has only suspended has not."""
    if not job.done():
        return False
    if getattr(job, "state", None) not in _TRANSIENT_STATES:
        return True
    if watcher := getattr(job, "watcher", None):
        # submitit stops polling sacct for a job that it takes to be done.
        watcher._finished.discard(job.job_id)
    # The state may be minutes old, and the job may have finished since.
    paths = getattr(job, "paths", None)
    return paths is not None and paths.result_pickle.exists()


def _collect_result(job: Any) -> Any:
    result, messages = cloudpickle.loads(job.result())
    _remove_pickles(job)
    for message in messages:
        warnings.warn(message, stacklevel=1)
    if isinstance(result, InputError):
        raise result
    return result


def run_jobs(executor: Any, calls: Sequence[Callable[[], Any]]) -> list[Any]:
    """Runs calls through an executor. A job that is lost or fails is resubmitted, up to twice.

    An error or a keyboard interrupt cancels the remaining jobs.

    Args:
        executor: An executor from `jaxplan.slurm`, submitit or `concurrent.futures`. With `None`,
            the calls run sequentially in this process.
        calls: Functions without arguments. They must be picklable by cloudpickle.

    Returns:
        The result of each call, in order.
    """
    check_executor(executor)
    if executor is None:
        return [call() for call in calls]
    results: dict[int, Any] = {}
    unsubmitted = iter(range(len(calls)))
    failure_counts = [0] * len(calls)
    running: dict[int, Any] = {}
    try:
        while len(results) < len(calls):
            to_submit = [] if running else list(itertools.islice(unsubmitted, MAX_JOBS))
            for index, job in list(running.items()):
                is_done = _is_done(job)
                # submitit waits for a pre-empted job to be requeued, which some clusters never do.
                if not (is_done or getattr(job, "state", None) == "PREEMPTED"):
                    continue
                error = job.exception() if is_done else None
                del running[index]
                if is_done and error is None:
                    results[index] = _collect_result(job)
                    continue
                # A requeued job must not run concurrently with its copy and share its files.
                _cancel_job(job)
                failure_counts[index] += is_done
                if failure_counts[index] == _MAX_ATTEMPTS:
                    raise InputError(
                        f"Job {index} failed {_MAX_ATTEMPTS} times, last with: {error}"
                    )
                warnings.warn(f"Job {index} did not finish, so it is resubmitted.", stacklevel=1)
                to_submit.append(index)
            if to_submit:
                running |= _submit_calls(executor, {index: calls[index] for index in to_submit})
            time.sleep(_POLL_INTERVAL_SECONDS * bool(running))
    finally:
        for job in running.values():
            _cancel_job(job)
    return [results[index] for index in range(len(calls))]
