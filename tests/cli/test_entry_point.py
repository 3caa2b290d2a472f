"""Subcommand selection, exit statuses and lazy imports of the `jaxplan` command."""

import subprocess
import sys
from pathlib import Path

import pytest

from jaxplan import cli

COMMAND_NAMES = ["check", "convert", "fit", "report", "score", "simulate"]


def get_exit_status(arguments):
    with pytest.raises(SystemExit) as exit_info:
        cli.main(arguments)
    return exit_info.value.code


@pytest.mark.parametrize("arguments", [[], ["--help"], ["-h"], ["--help", "fit"]])
def test_help_lists_every_command(arguments, capsys):
    assert get_exit_status(arguments) == 0
    assert set(COMMAND_NAMES) <= set(capsys.readouterr().out.split())


@pytest.mark.parametrize("command_name", COMMAND_NAMES)
def test_command_help_shows_its_usage(command_name, capsys):
    assert get_exit_status([command_name, "--help"]) == 0
    assert f"jaxplan {command_name}" in capsys.readouterr().out


@pytest.mark.parametrize("arguments", [["unknown"], ["--unknown"], ["check"]])
def test_usage_error_exits_with_status_2(arguments, capsys):
    assert get_exit_status(arguments) == 2
    assert capsys.readouterr().err


def test_help_imports_no_command_or_slow_library():
    script = """
import contextlib, sys, jaxplan.cli
with contextlib.suppress(SystemExit):
    jaxplan.cli.main(["--help"])
print(*sys.modules, file=sys.stderr)
"""
    process = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True
    )
    command_modules = {f"jaxplan.cli.{name}" for name in COMMAND_NAMES}
    slow_modules = {"jax", "numpy", "pandas", "typeguard"}
    assert not set(process.stderr.split()) & (command_modules | slow_modules)


def test_installed_command_reports_an_unreadable_file():
    command = [Path(sys.executable).with_name("jaxplan"), "fit", "missing.tsv"]
    process = subprocess.run(command, capture_output=True, text=True)
    assert process.returncode == 1
    assert process.stderr.startswith("error: missing.tsv cannot be read")
