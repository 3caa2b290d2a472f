"""The options that select learners, and the detection of the files that they apply to."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal

import jaxplan
from jaxplan.cli.options.reading import ChoiceReaderOptions
from jaxplan.core.errors import InputError
from jaxplan.io.format_detection import detect_file_kind
lazy from jaxplan.cli.options.model_files import parse_model_file


@dataclasses.dataclass(frozen=True, kw_only=True)
class LearnerOptions(ChoiceReaderOptions):
    """Options for a file of choices."""

    task: Literal["two_step", "go_no_go", "rlwm", "iowa", "selection"] | None = None
    """The standard task in the file. --columns then takes that task's column names as roles."""
    model: tuple[str, ...] = ()
    """The models to fit and compare, as in --model q q+sign+stickiness kalman+curiosity network.
    Each may also be a model of --task, such as hybrid+choice, or a Python file."""
    initial_value: float | None = None
    """The value of each option at the start of a block. The default is 0, or the task's own."""

    def read_trials(self, path: Path) -> jaxplan.Trials:
        """Returns the trials in the file or directory `path`."""
        if self.task is None:
            return super().read_trials(path)
        for name in ("options", "offered", "sides"):
            if getattr(self, name):
                raise InputError(f"--task defines the options, so omit --{name}.")
        columns: dict[str, Any] = {
            role: False if name == "none" else name for role, name in self.columns.items()
        }
        query: Any = False if self.query == "none" else self.query
        return jaxplan.read_task(path, self.task, columns=columns, missed=self.missed, query=query)

    def get_model_settings(self, model_names: Sequence[str]) -> dict[str, Any]:
        """Returns what run.json records of these options, for the models `model_names`."""
        settings: dict[str, Any] = {
            "model": list(model_names),
            "initial_value": self.initial_value or 0,
        }
        if self.task:
            settings |= {"task": self.task, "initial_value": self.initial_value}
        model_files = filter(None, map(parse_model_file, self.model))
        if file_hashes := [model_file.compute_hash() for model_file in model_files]:
            settings["model_files"] = file_hashes
        return settings


def resolve_trial_kind(
    command: Any, learner_options: LearnerOptions, planner_option_names: Sequence[str]
) -> Literal["moves", "choices"]:
    """Returns the kind of trials in `command.file`.

    Args:
        command: The dataclass of a command, whose only required field is `file`.
        learner_options: The command's options for choices.
        planner_option_names: The fields of `command` that apply only to moves.

    Raises:
        InputError: If the file holds parameters, or an option for the other kind is set.
    """
    path = command.file
    implies_choices = any(
        getattr(learner_options, name) for name in ("task", "columns", "offered", "query")
    )
    kind = "choices" if implies_choices else detect_file_kind(path)
    if kind == "parameters":
        raise InputError(f"{path} holds parameters. A fit needs moves or choices.")
    if kind == "moves":
        if learner_options != LearnerOptions():
            raise InputError(
                f"{path} holds moves, and --model and the other learner options are for choices."
            )
        return "moves"
    default_command = type(command)(file=path)
    for name in planner_option_names:
        if getattr(command, name) != getattr(default_command, name):
            raise InputError(f"--{name.replace('_', '-')} is for the planner, not for learners.")
    return "choices"
