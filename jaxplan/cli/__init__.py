"""The `jaxplan` command, and the helpers that a script needs for a command line of its own."""

lazy from jaxplan.cli.console import make_seed_key, print_message, run_command
lazy from jaxplan.cli.entry_point import main
lazy from jaxplan.cli.options.cluster import ClusterOptions

__all__ = ["ClusterOptions", "main", "make_seed_key", "print_message", "run_command"]
