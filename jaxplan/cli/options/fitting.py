"""The options of `jaxplan fit`, and the steps that fits to moves and to choices have in common."""

import dataclasses
from pathlib import Path
from typing import Any, Literal

import tyro
from jax import Array
lazy import pandas as pd

import jaxplan
from jaxplan.cli.console import print_message
from jaxplan.cli.options.cluster import ClusterOptions
from jaxplan.cli.options.inputs import AlgorithmName, MoveOptions
from jaxplan.core.errors import InputError
from jaxplan.core.transforms import BoundedTransform
from jaxplan.inference.fitting import REPEATS, build_fold_partition
from jaxplan.inference.methods import choose_prior
from jaxplan.inference.options import FitOptions
from jaxplan.inference.partitions import partition_by_group
from jaxplan.inference.uncertainty.differences import plan_comparisons


# A fit to moves records these fields by name in run.json, so adding one affects resumption.
@dataclasses.dataclass(frozen=True, kw_only=True)
class FitCommandOptions(MoveOptions, ClusterOptions):
    """The options of `jaxplan fit`, except for those that apply only to choices."""

    file: tyro.conf.Positional[Path]
    """A file or a directory of moves or choices."""
    out: Path | None = None
    """The output directory. The default is results/fit-FILE."""
    by: tuple[str, ...] = ("participant",)
    """Make one fit for each value of these columns. With no columns, make one fit to all trials."""
    algorithm: AlgorithmName = "best_first"
    """For the planner: the search algorithm."""
    budget: Literal["geometric", "fixed"] = "geometric"
    """For the planner: the rule that sets the number of expansions in a search."""
    bounds: Literal["wide", "lab"] = "wide"
    """For the planner: the parameter bounds. lab selects those of the lab's later MATLAB code."""
    optimum: Literal["best", "published"] = "best"
    """For the planner: published fixes pruning_threshold at 5 and passive_scale at 1."""
    lesion: tuple[str, ...] = ()
    """For the planner: remove any of tree, pruning, feature_drop, noise, passive_scale and the five
    feature weights."""
    extension: tuple[str, ...] = ()
    """For the planner: add any of search.EXTENSIONS, such as last_move or opponent_scale, or the
    set named improved."""
    fix: dict[str, float] = dataclasses.field(default_factory=dict)
    """Fix parameters at these values, as in --fix lapse_rate 0.05 four 10."""
    vary: tuple[str, ...] = ()
    """Fit a separate value of these parameters for each condition of --between."""
    between: str | None = None
    """The column of groups or conditions to compare. The results are written to differences.csv."""
    method: Literal["surrogate", "refine", "bads"] = "surrogate"
    """For the planner: the fitting method. surrogate fits with the emulator, and refine then
    corrects that fit by simulation. bads needs no emulator, and is slow."""
    prior: Literal["model", "none", "group"] | None = None
    """The prior over parameters. group is the hierarchical model, which is the default for the
    planner and in cross-validation."""
    shared: tuple[str, ...] | None = None
    """The parameters that have one value for all participants. The planner shares two by default;
    pass the option without names to share none."""
    evaluations: int = FitOptions.evaluations
    """The number of likelihood evaluations per fit, with --method refine or bads."""
    cross_validate: bool = True
    """Also fit with each fold held out, and score the held-out fold."""
    split: Literal["file", "games", "people", "forward"] | None = None
    """How trials are assigned to folds. The default is the file's folds if it has any, and
    otherwise five folds of whole games for the planner, or forward for a learner."""
    repeats: int = REPEATS
    """The number of inverse binomial sampling repeats per move when scoring the planner."""

    @property
    def comparison_column(self) -> str:
        """The column of the trials whose levels differences.csv compares."""
        return "condition" if self.vary else str(self.between)

    def open_run_directory(
        self, trials: jaxplan.Trials, settings: dict[str, Any]
    ) -> jaxplan.ResultFolder:
        """Creates or resumes the output directory of the run with these `trials` and `settings`."""
        column_names = ["fold", *self.by]
        if self.between:
            column_names.append(self.between)
        fingerprint = trials.fingerprint(*column_names)
        path = self.out or Path("results", f"fit-{self.file.resolve().stem}")
        return jaxplan.ResultFolder(path, {**settings, "data": fingerprint}, has_estimates=True)

    def assign_conditions(self, trials: jaxplan.Trials) -> jaxplan.Trials:
        """Returns `trials` with the `--between` column as their condition, if `--vary` is set."""
        if not self.vary:
            return trials
        if self.between is None:
            raise InputError("--vary needs --between, the column of conditions.")
        if self.between in self.by:
            raise InputError(
                f"The column '{self.between}' cannot be both in --by and the conditions of --vary."
            )
        if not self.between:
            return trials
        column = trials.to_frame().get(self.between)
        # `with_condition` raises the error for an unknown column.
        levels = None if column is None else sorted(column.dropna().unique().tolist())
        return trials.with_condition(self.between, levels)

    def validate_fit(
        self, model: jaxplan.Model, trials: jaxplan.Trials, key: Array, method: Any
    ) -> None:
        """Raises `InputError` for options with which fitting `model` by `method` would fail.

        It is called before the output directory is created, since the fit itself may raise the
        same errors only after minutes of work.
        """
        options = FitOptions(method, self.prior, evaluations=self.evaluations, shared=self.shared)
        partition = partition_by_group(model, trials, self.by)
        self.create_executor(Path())
        choose_prior(model, partition, method, options)
        if self.cross_validate:
            fold_partition = build_fold_partition(model, partition, self.split, None, key)
            choose_prior(model, fold_partition, method, options)
        if self.between:
            plan_comparisons(BoundedTransform(model.spec), partition, self.comparison_column)

    def summarize_fit(self, fitted: jaxplan.Fit) -> dict[str, pd.DataFrame]:
        """Returns those of the tables `intervals`, `group` and `differences` that apply."""
        tables = {}
        if fitted.method not in ("bads", "none"):
            tables["intervals"] = fitted.intervals()
        if fitted.has_group_prior:
            tables["group"] = fitted.group
        if self.between:
            try:
                tables["differences"] = fitted.differences(self.comparison_column)
            except InputError as error:
                print_message(f"warning: differences.csv is not written. {error}")
        return tables
