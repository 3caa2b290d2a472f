"""The `jaxplan fit` command."""

import dataclasses

import tyro

from jaxplan.cli.fit_choices import fit_choices
from jaxplan.cli.fit_moves import fit_moves
from jaxplan.cli.options.fitting import FitCommandOptions
from jaxplan.cli.options.learners import LearnerOptions, resolve_trial_kind

_PLANNER_OPTION_NAMES = (
    "drop_invalid",
    "algorithm",
    "budget",
    "bounds",
    "optimum",
    "lesion",
    "extension",
    "method",
    "evaluations",
    "repeats",
)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Fit(FitCommandOptions):
    """Fit the planner to each participant's moves, or learners to choices, and cross-validate.

    The file's header determines whether it holds moves or choices. The command writes fits.csv,
    intervals.csv, heldout.csv, and moves.csv or trials.csv. Run the same command again to resume
    after an interruption.
    """

    learner: tyro.conf.OmitArgPrefixes[LearnerOptions] = dataclasses.field(
        default_factory=LearnerOptions
    )
    """Options for a file of choices."""

    def run(self) -> None:
        """Fits learners if the file holds choices, and the planner otherwise."""
        kind = resolve_trial_kind(self, self.learner, _PLANNER_OPTION_NAMES)
        if kind == "choices":
            fit_choices(self, self.learner)
        else:
            fit_moves(self)
