"""The options of a fit, and the division of its work into jobs."""

import dataclasses
import functools
import math
from collections.abc import Callable, Collection
from os import PathLike
from typing import Any, Literal

import numpy as np
from jaxtyping import Int

from jaxplan.core.errors import InputError, check_count
from jaxplan.runtime.executors import MAX_JOBS, check_executor, run_jobs
from jaxplan.runtime.pytrees import PyTree, concatenate_rows

MAX_STARTS = 10**4
MAX_EVALUATIONS = 10**6


@dataclasses.dataclass(frozen=True)
class FitOptions:
    """The options that `fit`, `cross_validate` and `recover` take as keyword arguments.

    Attributes:
        method: The fitting method. `"newton"` needs `log_probs` or `log_prob`. `"surrogate"`
            optimizes the model's surrogate, and `"refine"` then corrects the result by simulating
            the model itself. `"bads"` needs only `sample`. The default is the first of newton,
            surrogate and bads that the model supports.
        prior: The prior. `"group"` is the hierarchical model, whose estimates are posterior means.
            `"model"` maximizes the posterior under the priors in the model's `spec`, and `"none"`
            maximizes the likelihood. The default is `"group"` where each fit has one participant,
            except that bads, and `fit` of a model with an exact likelihood, use `"model"`.
        shared: The parameters of which a hierarchical fit estimates one value for the whole study.
            The default is those whose `Param.shared` is true. With `()`, none is shared.
        starts: The number of starting points, of which the best result is kept. The default is 3
            for a surrogate, and for the pooled fit that initializes a hierarchical fit. For
            Newton's method it is `min(2 + 4 * parameter_count, 30)` per fit, followed by a restart
            from each bound.
        evaluations: The maximum number of simulated likelihood evaluations per fit, in bads and
            refine.
        subsample: The maximum number of trials in one evaluation by bads. If a fit has more, each
            evaluation draws a new subsample.
        journal: The directory in which bads records its evaluations, and from which it resumes.
        progress: Whether slow methods show a progress bar on standard error.
        executor: The executor that runs the jobs, such as `jaxplan.slurm(directory)`. It does not
            change the results.
        jobs: The maximum number of jobs that `executor` gets for each step. By default, a job is
            about a minute of work, or one fit by a slow method.
    """

    method: Literal["newton", "surrogate", "refine", "bads"] | None = None
    prior: Literal["model", "none", "group"] | None = None
    starts: int | None = None
    evaluations: int = 600
    subsample: int = 10_000
    journal: str | PathLike[str] | None = None
    progress: bool = False
    executor: Any = None
    jobs: int | None = None
    shared: str | Collection[str] | None = None

    def __post_init__(self) -> None:
        if self.method not in (None, "newton", "surrogate", "refine", "bads"):
            raise InputError(
                f"method must be 'newton', 'surrogate', 'refine' or 'bads', not {self.method!r}."
            )
        if self.prior not in (None, "model", "none", "group"):
            raise InputError(f"prior must be 'model', 'none' or 'group', not {self.prior!r}.")
        if self.method == "bads" and (self.prior == "group" or self.starts not in (None, 1)):
            raise InputError(
                "bads uses one start for each fit, and cannot learn a group prior. "
                f"Here starts is {self.starts!r} and prior is {self.prior!r}."
            )
        if self.shared and self.prior in ("model", "none"):
            raise InputError(f"shared needs a hierarchical fit, and prior is {self.prior!r}.")
        if self.starts is not None:
            check_count("starts", self.starts, maximum=MAX_STARTS)
        check_count("evaluations", self.evaluations, minimum=50, maximum=MAX_EVALUATIONS)
        check_count("subsample", self.subsample, minimum=10)
        check_executor(self.executor)
        if self.jobs is not None:
            check_count("jobs", self.jobs, maximum=MAX_JOBS)


def remove_executor(options: FitOptions) -> FitOptions:
    """Returns `options` for use inside a job, which must not submit further jobs."""
    return dataclasses.replace(options, executor=None, jobs=None)


def run_in_jobs(
    options: FitOptions,
    function: Callable[[Int[np.ndarray, " items"]], PyTree],
    item_count: int,
    minutes: float,
) -> PyTree:
    """Returns `function(np.arange(item_count))`, split into jobs if `options` has an executor.

    Args:
        options: The source of `executor` and `jobs`.
        function: A function from item indices to a pytree with one row for each of them.
        item_count: The total number of items.
        minutes: The estimated run time on one core, which is the default number of jobs.
    """
    indices = np.arange(item_count)
    if options.executor is None:
        return function(indices)
    job_count = min(options.jobs or max(math.ceil(minutes), 1), item_count, MAX_JOBS)
    jobs = [functools.partial(function, chunk) for chunk in np.array_split(indices, job_count)]
    return concatenate_rows(run_jobs(options.executor, jobs))
