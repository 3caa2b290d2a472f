"""The `jaxplan report` command."""

import dataclasses
from pathlib import Path
from typing import Any, Literal, NamedTuple

import tyro
lazy import pandas as pd

import jaxplan
from jaxplan import analysis, search
from jaxplan.analysis.predictions import SAMPLES
from jaxplan.analysis.reports.covariates import check_covariates
from jaxplan.cli.console import make_seed_key, print_message
from jaxplan.cli.fit_choices import (
    NETWORK,
    build_learners,
    check_same_responses,
    cross_validate_models,
    fit_learner,
    tabulate_fits,
)
from jaxplan.cli.options.fitting import FitCommandOptions
from jaxplan.cli.options.inputs import MoveOptions
from jaxplan.cli.options.learners import LearnerOptions, resolve_trial_kind
from jaxplan.cli.options.reading import describe_choices
from jaxplan.cli.output import write_tables
from jaxplan.core.errors import InputError
from jaxplan.inference.fitting import REPEATS
from jaxplan.inference.methods import find_surrogate_error
from jaxplan.io.run_directory import record_model
from jaxplan.rl.named_learners import list_common_learner_names
from jaxplan.search.provenance import describe_planner

_REPORT_FILE_NAME = "report.html"
_PLANNER_OPTION_NAMES = ("drop_invalid", "extension", "samples", "repeats")


class _ReportResult(NamedTuple):
    """The output of a report, apart from its HTML page.

    Attributes:
        run_directory: The output directory, which is still locked.
        tables: The tables to write there, by name. The first one is also printed.
    """

    run_directory: jaxplan.ResultFolder
    tables: dict[str, pd.DataFrame]


def _get_covariate_tables(study: analysis.CovariateStudy | None) -> dict[str, pd.DataFrame]:
    """Returns the tables that `--covariates` adds, by name."""
    return {"effects": study.effects.table, "measures": study.table} if study else {}


@dataclasses.dataclass(frozen=True, kw_only=True)
class Report(MoveOptions):
    """Write report.html, a single page that works offline.

    For moves, the page shows the planner's fits, a network, the gap between them, and the
    mechanisms that the planner lacks, which are also written to mechanisms.csv. For choices, it
    compares learners. Run the same command again to resume after an interruption.
    """

    file: tyro.conf.Positional[Path]
    """A file or a directory of moves or choices."""
    out: Path | None = None
    """The output directory. The default is results/report-FILE."""
    by: tuple[str, ...] = ("participant",)
    """Make one fit for each value of these columns. With no columns, make one fit to all trials."""
    split: Literal["file", "games", "people", "forward"] | None = None
    """How trials are assigned to folds. The default is the file's folds if it has any, and
    otherwise five folds of whole games for the planner, or forward for a learner."""
    extension: tuple[str, ...] = ()
    """For the planner: add these extensions, such as improved, and report what it still lacks."""
    covariates: tuple[str, ...] = ()
    """Add the parameters and measures by these columns, such as a session, a condition or age."""
    samples: int = SAMPLES
    """The number of moves that the planner samples in each position."""
    repeats: int = REPEATS
    """The number of inverse binomial sampling repeats per move when scoring the planner."""
    learner: tyro.conf.OmitArgPrefixes[LearnerOptions] = dataclasses.field(
        default_factory=LearnerOptions
    )
    """Options for a file of choices."""

    def run(self) -> None:
        """Writes or resumes the report for the kind of trials in the file."""
        output_directory = self.out or Path("results", f"report-{self.file.resolve().stem}")
        fit_options = FitCommandOptions(
            file=self.file, out=output_directory, by=self.by, split=self.split, seed=self.seed
        )
        if resolve_trial_kind(self, self.learner, _PLANNER_OPTION_NAMES) == "choices":
            result = self._write_choice_report(fit_options)
        else:
            result = self._write_move_report(fit_options)
        write_tables(result.run_directory.path, result.tables)
        first_table = next(iter(result.tables.values()))
        print(first_table.round(4).to_string(index=False))
        print(f"The report is {result.run_directory.path / _REPORT_FILE_NAME}")

    def _get_common_settings(self) -> dict[str, Any]:
        """Returns the settings that run.json records for both moves and choices."""
        return {"command": "report", "by": self.by, "split": self.split, "seed": self.seed}

    def _study_covariates(
        self, model: jaxplan.Model, trials: jaxplan.Trials
    ) -> analysis.CovariateStudy | None:
        """Returns the study of `--covariates`, if that option is set."""
        if not self.covariates:
            return None
        print_message(f"Estimating the effects of {', '.join(self.covariates)}")
        key = make_seed_key(self.seed)
        return analysis.study_covariates(model, trials, self.covariates, key=key)

    def _write_move_report(self, fit_options: FitCommandOptions) -> _ReportResult:
        """Compares the planner with a network, and writes the HTML page."""
        key = make_seed_key(self.seed)
        moves = self.read_moves(self.file)
        planner: jaxplan.Model = search.planner(extension=self.extension)
        study_arguments: dict[str, Any] = {
            "by": self.by,
            "split": self.split,
            "samples": self.samples,
            "repeats": self.repeats,
        }
        # Validation comes first, so that invalid input leaves no output directory.
        analysis.check_study(moves, key=key, **study_arguments)
        if self.covariates:
            check_covariates(planner, moves, self.covariates)
        settings = {"extension": self.extension, "samples": self.samples, "repeats": self.repeats}
        run_directory = fit_options.open_run_directory(
            moves, self._get_common_settings() | settings
        )
        emulator_path = run_directory.path / "emulator.npz"
        if find_surrogate_error(planner):
            planner = jaxplan.train_emulator(planner, key=key, path=emulator_path, progress=True)
        record_model(run_directory, describe_planner(planner, emulator_path))
        gap = analysis.study_gap(
            moves,
            key=key,
            planner=planner,
            folder=run_directory,
            say=print_message,
            **study_arguments,
        )
        study = self._study_covariates(planner, moves)
        analysis.write_report(
            run_directory.path / _REPORT_FILE_NAME,
            gap,
            title=self.file.resolve().name,
            extension=self.extension,
            covariates=study,
            overwrite=True,
        )
        tables = {"mechanisms": gap.ranking.table, "fits": gap.fits}
        return _ReportResult(run_directory, tables | _get_covariate_tables(study))

    def _write_choice_report(self, fit_options: FitCommandOptions) -> _ReportResult:
        """Compares the learners of `--model` or a default set, and writes the HTML page."""
        key = make_seed_key(self.seed)
        trials = self.select_participants(self.learner.read_trials(self.file), self.file)
        print_message(describe_choices(trials))
        model_names = self.learner.model or list_common_learner_names(trials)
        learner_options = dataclasses.replace(self.learner, model=model_names)
        models = build_learners(fit_options, learner_options, trials, key)
        if len(models) < 2:
            raise InputError("A report compares models, so --model needs two or more.")
        check_same_responses(models)
        settings = learner_options.get_model_settings(list(models))
        if self.covariates:
            check_covariates(next(iter(models.values())), trials, self.covariates)
        run_directory = fit_options.open_run_directory(
            trials, self._get_common_settings() | settings
        )
        heldout_results = cross_validate_models(fit_options, models, trials, key=key)
        print_message("Fitting all the trials")
        fits = {
            name: fit_learner(model, trials, by=self.by, key=key)
            for name, model in models.items()
            if name != NETWORK
        }
        comparison = jaxplan.compare(heldout_results)
        best_name = next(name for name in comparison["model"] if name in fits)
        study = self._study_covariates(models[best_name], trials)
        analysis.write_learning_report(
            run_directory.path / _REPORT_FILE_NAME,
            fits,
            heldout_results,
            title=self.file.resolve().name,
            covariates=study,
            overwrite=True,
        )
        tables = {"heldout-comparison": comparison} | _get_covariate_tables(study)
        tables |= {f"{name}/fits": tabulate_fits(fitted) for name, fitted in fits.items()}
        return _ReportResult(run_directory, tables)
