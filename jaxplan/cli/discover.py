"""The `jaxplan discover` command."""

import dataclasses
from pathlib import Path
from typing import NamedTuple

import tyro

import jaxplan
from jaxplan import analysis, search
from jaxplan.analysis.discovery.discover import MAX_SHARED, prepare_study
from jaxplan.cli.console import make_seed_key, print_message
from jaxplan.cli.fit_choices import NETWORK, build_named_models
from jaxplan.cli.options.inputs import MoveOptions
from jaxplan.cli.options.learners import LearnerOptions, resolve_trial_kind
from jaxplan.cli.options.model_files import parse_model_file
from jaxplan.cli.options.reading import describe_choices
from jaxplan.cli.output import add_participant_columns, write_tables
from jaxplan.core.errors import InputError, check_count
from jaxplan.inference.fitting import REPEATS
from jaxplan.inference.likelihood.scoring import MAX_REPEATS

_PLANNER_OPTION_NAMES = ("drop_invalid", "repeats")
_RECORDED_OPTION_NAMES = ("max_individual", "max_shared", "network", "repeats", "seed")


class _Baseline(NamedTuple):
    """The trials, the model to extend, and a Python expression for that model if it has one."""

    trials: jaxplan.Trials
    model: jaxplan.Model
    source: str | None


@dataclasses.dataclass(frozen=True, kw_only=True)
class Discover(MoveOptions):
    """Find the mechanisms that the planner or a learner lacks, and write the model that has them.

    The command writes comparison.csv, mechanisms.csv, fits.csv, model.py and report.html. A column
    named heldout marks the test trials. Without it, they are a fifth of the games or blocks.
    """

    file: tyro.conf.Positional[Path]
    """A file or a directory of moves or choices."""
    out: Path | None = None
    """The output directory. The default is results/discover-FILE."""
    max_individual: int | None = None
    """The limit on the parameters per participant. The default is 15 for moves, 12 for choices."""
    max_shared: int = MAX_SHARED
    """The limit on the parameters that all participants share."""
    network: bool = True
    """Also train a network, which guides the screening and shows how much is left to explain."""
    repeats: int = REPEATS
    """The number of inverse binomial sampling repeats per move when scoring the planner."""
    learner: tyro.conf.OmitArgPrefixes[LearnerOptions] = dataclasses.field(
        default_factory=LearnerOptions
    )
    """Options for a file of choices."""

    def _load_baseline(self) -> _Baseline:
        if resolve_trial_kind(self, self.learner, _PLANNER_OPTION_NAMES) == "moves":
            return _Baseline(self.read_moves(self.file), search.planner(), "search.planner()")
        trials = self.select_participants(self.learner.read_trials(self.file), self.file)
        print_message(describe_choices(trials))
        models = build_named_models(self.learner, trials)
        if len(models) > 1 or NETWORK in models:
            raise InputError(f"--model must be one learner, not {', '.join(models)}.")
        ((name, model),) = models.items()
        if any(map(parse_model_file, self.learner.model)):
            return _Baseline(trials, model, None)
        initial_value = self.learner.initial_value
        arguments = f"{name!r}, trials" + ("" if initial_value is None else f", {initial_value!r}")
        return _Baseline(trials, model, f"rl.build_named_learner({arguments})")

    def run(self) -> None:
        """Runs the discovery, and writes its results."""
        key = make_seed_key(self.seed)
        trials, model, source = self._load_baseline()
        # Validation comes first, so that invalid input leaves no output directory.
        check_count("--repeats", self.repeats, maximum=MAX_REPEATS)
        study = prepare_study(
            model, trials, key, max_individual=self.max_individual, max_shared=self.max_shared
        )
        settings = {name: getattr(self, name) for name in _RECORDED_OPTION_NAMES}
        settings |= self.learner.get_model_settings(self.learner.model)
        settings |= {"command": "discover", "data": trials.fingerprint()}
        run_directory = jaxplan.ResultFolder(
            self.out or Path("results", f"discover-{self.file.resolve().stem}"),
            settings | {"test data": study.test.fingerprint()},
            has_estimates=True,
        )
        discovery = analysis.discover(
            model,
            trials,
            key=key,
            network=self.network,
            max_individual=self.max_individual,
            max_shared=self.max_shared,
            repeats=self.repeats,
            report_progress=print_message,
        )
        with run_directory.writing("model.py") as path:
            path.write_text(discovery.format_source(source), encoding="utf-8")
        tables = {
            "comparison": discovery.comparison,
            "mechanisms": discovery.mechanisms,
            "fits": add_participant_columns(discovery.fit.table, trials, ["participant"]),
        }
        write_tables(run_directory.path, tables)
        analysis.write_discovery_report(
            run_directory.path / "report.html",
            discovery,
            title=self.file.resolve().name,
            overwrite=True,
        )
        print(discovery.comparison.round(4).to_string(index=False))
        print(f"The results are in {run_directory.path}")
