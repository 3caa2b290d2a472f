"""The entry point of the `jaxplan` command, which selects a subcommand and runs it."""

import dataclasses
import functools
import importlib
import operator
import sys
from typing import Annotated, Any

import tyro

from jaxplan.cli.console import configure_jax, report_without_traceback

# The subcommand `fit` is the dataclass `Fit` in the module `jaxplan.cli.fit`, and so on.
_COMMAND_SUMMARIES = {
    "check": "Describe a file of moves, choices or parameters, or say why it is invalid.",
    "convert": "Convert a file to jaxplan's format, or to one of the lab's formats.",
    "discover": "Find the mechanisms that the planner or a learner lacks, and add them to it.",
    "fit": "Fit the planner to moves, or learners to choices, and cross-validate.",
    "report": "Compare the planner with a network, or learners with each other, on one HTML page.",
    "score": "Print how well a file of parameters predicts each participant's moves.",
    "simulate": "Sample the planner's moves, or let it play against itself.",
}
_COMMANDS_WITHOUT_COMPUTATION = ("check", "convert")
_DESCRIPTION = """Models of human decisions: a planner for four-in-a-row, and learners.

Run jaxplan COMMAND --help to list a command's options."""


def _make_placeholder(command_name: str) -> Any:
    """Returns a tyro subcommand without options: an empty dataclass named `command_name`."""
    placeholder_class = dataclasses.make_dataclass(command_name, fields=(), repr=False, eq=False)
    subcommand = tyro.conf.subcommand(command_name, description=_COMMAND_SUMMARIES[command_name])
    return Annotated[placeholder_class, subcommand]


def _parse_command_name(arguments: list[str]) -> str:
    """Returns the subcommand in `arguments[0]`, or exits with the help text or a usage error."""
    # tyro needs a subcommand's class to list it, and importing those classes loads JAX and pandas.
    # So placeholders parse the name, and the selected class parses the remaining arguments.
    # They are classes because, for the functions that `tyro.extras.SubcommandApp` registers, tyro
    # imports typeguard, which makes `jaxplan --help` about 70% slower.
    subcommands = functools.reduce(operator.or_, map(_make_placeholder, _COMMAND_SUMMARIES))
    placeholder = tyro.cli(
        subcommands, prog="jaxplan", description=_DESCRIPTION, args=arguments[:1] or ["--help"]
    )
    return type(placeholder).__name__


def main(arguments: list[str] | None = None) -> None:
    """Runs the `jaxplan` command.

    Args:
        arguments: The name of a subcommand, followed by its arguments. The default is
            `sys.argv[1:]`.

    Raises:
        SystemExit: With status 0 after printing help, 1 for invalid input, 2 for a usage error,
            and 130 after an interruption.
    """
    if arguments is None:
        arguments = sys.argv[1:]
    command_name = _parse_command_name(arguments)
    with report_without_traceback():
        if command_name not in _COMMANDS_WITHOUT_COMPUTATION:
            configure_jax()
        module = importlib.import_module(f"jaxplan.cli.{command_name}")
        command_class = getattr(module, command_name.title())
        command = tyro.cli(command_class, prog=f"jaxplan {command_name}", args=arguments[1:])
        command.run()
