"""Compares the planner with the line network on held-out moves, and ranks what the planner lacks.

Writes figures 5, 6 and 7 of Kuperwajs, Schütt and Ma (2022), the entropy and the ranking, each as
PNG and PDF, with their tables. Run the same command again to resume after an interruption.
"""

import dataclasses
from pathlib import Path
from typing import Any

import jax
import tyro

import jaxplan
from jaxplan import analysis, search
from jaxplan.cli import make_seed_key, print_message, run_command


@dataclasses.dataclass(frozen=True)
class Options:
    """The command line options."""

    data: Path | None = None
    """A table of moves, or a directory of them. By default, the moves come from simulated
    participants with a bias toward their opponent's last move."""
    out: Path | None = None
    """The output directory. The default is results/compare, or results/compare-DATA."""
    participants: int = 12
    """The number of participants to simulate, without --data."""
    games: int = 8
    """The number of games per simulated participant."""
    samples: int = 200
    """The number of moves that the planner draws in each position."""
    repeats: int = 8
    """The number of inverse binomial sampling repeats per move."""
    drop_invalid: bool = False
    """Drop the invalid rows of --data, and list them."""
    seed: int = 0
    """The random seed. The same seed gives the same result."""


def simulate_moves(options: Options, key: jax.Array) -> jaxplan.Trials:
    """Returns the games of planners with one bias that the main model lacks."""
    biased_planner = search.planner(extension="last_move")
    return jaxplan.rollout(
        biased_planner,
        {**biased_planner.init(key), "last_move_other": 2.0},
        jaxplan.FOUR_IN_A_ROW,
        key=key,
        participants=options.participants,
        blocks=options.games,
    )


def write_results(run_directory: jaxplan.ResultFolder, gap: analysis.Gap) -> None:
    """Writes the tables as CSV, and the figures as PNG and PDF."""
    tables = analysis.gap_tables(gap.planner, gap.network)
    tables |= {"mechanisms": gap.ranking.table, "fits": gap.fits}
    for name, table in tables.items():
        jaxplan.write_table(run_directory.path / f"{name}.csv", table, overwrite=True)
    for name, figure in analysis.gap_figures(gap.planner, gap.network, gap.ranking).items():
        for suffix in ("png", "pdf"):
            with run_directory.writing(f"{name}.{suffix}") as path:
                figure.savefig(path, dpi=150)


def run_experiment(options: Options) -> None:
    """Runs the study, reusing any predictions in the output directory."""
    key = make_seed_key(options.seed)
    if options.data is None:
        moves = simulate_moves(options, key)
        default_name = "compare"
    else:
        moves = jaxplan.read_moves(options.data, drop_invalid=options.drop_invalid)
        default_name = f"compare-{options.data.resolve().stem}"
    sampling: dict[str, Any] = {"samples": options.samples, "repeats": options.repeats}
    # Validation comes first, so that invalid options create no directory.
    analysis.check_study(moves, key=key, **sampling)
    settings = {"data": moves.fingerprint("participant", "fold"), "seed": options.seed, **sampling}
    run_directory = jaxplan.ResultFolder(
        options.out or Path("results", default_name), settings, has_estimates=True
    )

    gap = analysis.study_gap(moves, key=key, folder=run_directory, say=print_message, **sampling)
    write_results(run_directory, gap)
    print(analysis.move_statistics(moves).mean().round(4).to_string())
    print(gap.ranking.table.round(4).to_string(index=False))
    print(f"The tables and figures are in {run_directory.path}")


def main() -> None:
    """Parses the command line and runs the experiment."""
    options = tyro.cli(Options, description=__doc__)
    run_command(lambda: run_experiment(options))


if __name__ == "__main__":
    main()
