"""Fits the planner to each participant of a study, and tests which of its components matter.

Writes the fits, their intervals, planning depth, each move's effort, the lesions' held-out scores
and a parameter recovery at the study's size, as tables and figures. Run the same command again to
resume after an interruption.
"""

import dataclasses
import functools
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import numpy as np
import pandas as pd
import tyro
from matplotlib.figure import Figure

import jaxplan
from jaxplan import analysis, search
from jaxplan.cli import ClusterOptions, make_seed_key, print_message, run_command

MAIN_MODEL_NAME = "main model"
# Planning depth is averaged over approximately this number of the study's positions.
DEPTH_POSITION_COUNT = 500
# Recovery measures depth at 21 parameter sets per participant, and so uses fewer positions.
RECOVERY_POSITION_COUNT = 200
# The figure of effort is omitted for a study with fewer response times.
MIN_RESPONSE_TIME_COUNT = 100
SINGLE_PANEL_INCHES = (6.4, 4.4)


@dataclasses.dataclass(frozen=True)
class Options(ClusterOptions):
    """The command line options."""

    data: Path | None = None
    """A table of moves, or a directory of them. By default, participants are simulated."""
    out: Path | None = None
    """The output directory. The default is results/planner, or results/planner-DATA."""
    lesions: tuple[str, ...] = tuple(search.LESIONS)
    """The lesions to compare with the main model."""
    extensions: tuple[str, ...] = ()
    """The extensions to compare with the main model. Each published one first needs an emulator,
    which takes minutes to train."""
    outcomes: Path | None = None
    """A file with each position's outcome under perfect play, for measuring heuristic quality."""
    participants: int = 12
    """The number of participants to simulate, without --data."""
    moves: int = 150
    """The number of moves per simulated participant."""
    repeats: int = 4
    """The number of inverse binomial sampling repeats per move."""
    drop_invalid: bool = False
    """Drop the invalid rows of --data, and list them."""
    seed: int = 0
    """The random seed. The same seed gives the same result."""


def save_figure(run_directory: jaxplan.ResultFolder, file_name: str, figure: Figure) -> None:
    """Writes `figure` to `file_name` in the run directory."""
    with run_directory.writing(file_name) as path:
        figure.savefig(path, dpi=150)


def save_table(run_directory: jaxplan.ResultFolder, file_name: str, table: pd.DataFrame) -> None:
    """Writes `table` to `file_name` in the run directory."""
    jaxplan.write_table(run_directory.path / file_name, table, overwrite=True)


def make_depth_measure(
    moves: jaxplan.Trials, key: jax.Array, position_count: int, sample_count: int
) -> Callable[[Any], Any]:
    """Returns a function from parameters to planning depth, in evenly spaced rows of `moves`."""
    positions = moves[:: max(len(moves) // position_count, 1)]
    return functools.partial(
        search.planning_depth, search.planner(), moves=positions, key=key, samples=sample_count
    )


def fit_participants(
    run_directory: jaxplan.ResultFolder,
    moves: jaxplan.Trials,
    key: jax.Array,
    outcomes: np.ndarray | None,
    **fit_options: Any,
) -> None:
    """Fits each participant, and writes their parameters, search measures and effort."""
    planner = search.planner()
    fitted = jaxplan.fit(planner, moves, by="participant", key=key, **fit_options)
    measure_depth = make_depth_measure(moves, key, DEPTH_POSITION_COUNT, sample_count=10)
    table = fitted.table.assign(planning_depth=measure_depth(fitted.params))
    if outcomes is not None:
        quality = search.heuristic_quality(planner, fitted.params, moves, outcomes)
        table = table.assign(heuristic_quality=quality)
    save_table(run_directory, "intervals.csv", fitted.intervals())
    save_figure(run_directory, "parameters.png", analysis.parameter_figure(fitted))

    effort = search.effort(planner, fitted.params_for(moves), moves, key=key)
    save_table(run_directory, "effort.csv", effort)
    if "response_time" in effort and (effort["response_time"] > 0).sum() >= MIN_RESPONSE_TIME_COUNT:
        plot = functools.partial(analysis.plot_effort, effort=effort)
        save_figure(run_directory, "effort.png", analysis.panels([plot], size=SINGLE_PANEL_INCHES))
    # This file is written last, because its presence marks the step as complete.
    jaxplan.write_params(run_directory.path / "fits.csv", planner, table)


def run_recovery(
    run_directory: jaxplan.ResultFolder, moves: jaxplan.Trials, key: jax.Array, executor: Any
) -> None:
    """Writes a parameter recovery with the participant count and median move count of `moves`."""
    move_counts = np.bincount(moves.participant)
    measure_depth = make_depth_measure(moves, key, RECOVERY_POSITION_COUNT, sample_count=1)
    recovery = jaxplan.recover(
        search.planner(),
        jaxplan.FOUR_IN_A_ROW,
        key=key,
        participants=int(np.clip(len(move_counts), 3, 100)),
        trials=int(min(np.median(move_counts), 1500)),
        measures={"planning_depth": measure_depth},
        executor=executor,
    )
    plots = [
        functools.partial(analysis.plot_recovery, recovery=recovery, parameter=name)
        for name in recovery.table["parameter"]
    ]
    save_figure(run_directory, "recovery.png", analysis.panels(plots))
    save_table(run_directory, "recovery.csv", recovery.table)


def has_valid_emulator(planner: jaxplan.Model) -> bool:
    """Returns whether the planner's emulator accepts both bounds of every parameter."""
    assert planner.surrogate and planner.surrogate.check
    bounds = {name: np.array(param.bounds) for name, param in planner.spec.items()}
    try:
        planner.surrogate.check(bounds, None)
    except jaxplan.InputError:
        return False
    return True


def compare_variants(
    run_directory: jaxplan.ResultFolder,
    models: dict[str, jaxplan.Model],
    moves: jaxplan.Trials,
    key: jax.Array,
    **fit_options: Any,
) -> pd.DataFrame:
    """Cross-validates each of `models`, and writes and returns a comparison with the main model."""

    def score_model(name: str) -> dict[str, Any]:
        print_message(f"Cross-validating: {name}")
        model = models[name]
        if not has_valid_emulator(model):
            path = run_directory.path / f"emulators/{name}.npz"
            model = jaxplan.train_emulator(model, key=key, path=path, progress=True)
        result = jaxplan.cross_validate(model, moves, by="participant", key=key, **fit_options)
        assert result.likelihood
        return {"model": name, "likelihood": [array.tolist() for array in result.likelihood]}

    for name in models:
        run_directory.once(f"scores/{name}.json", functools.partial(score_model, name))
    likelihoods = {
        row["model"]: jaxplan.Likelihood(*map(np.array, row["likelihood"]))
        for row in run_directory.stored("scores")
    }
    table = jaxplan.compare(likelihoods, baseline=MAIN_MODEL_NAME, trials=moves)
    # The published comparison averages over participants, whereas `heldout_nll` does over moves.
    move_nll = pd.DataFrame({name: -likelihood.value for name, likelihood in likelihoods.items()})
    participant_nll = move_nll.groupby(moves.participant).mean()
    table["mean_over_people"] = table["model"].map(participant_nll.mean())
    save_table(run_directory, "lesions.csv", table)
    plot = functools.partial(analysis.plot_comparison, comparison=table)
    save_figure(run_directory, "lesions.png", analysis.panels([plot], size=SINGLE_PANEL_INCHES))
    return table


def load_moves(options: Options, key: jax.Array) -> jaxplan.Trials:
    """Returns the moves in `--data`, or otherwise those of simulated participants."""
    if options.data is not None:
        return jaxplan.read_moves(options.data, drop_invalid=options.drop_invalid)
    recovery = jaxplan.recover(
        search.planner(),
        jaxplan.FOUR_IN_A_ROW,
        key=key,
        participants=options.participants,
        trials=options.moves,
    )
    return recovery.fit.trials


def run_experiment(options: Options) -> None:
    """Runs the study, skipping the steps whose results are in the output directory."""
    simulation_key, key = jax.random.split(make_seed_key(options.seed))
    models: dict[str, jaxplan.Model] = {MAIN_MODEL_NAME: search.planner()}
    models |= {f"no {name}": search.planner(lesion=name) for name in options.lesions}
    models |= {f"with {name}": search.planner(extension=name) for name in options.extensions}
    if options.repeats < 1:
        raise jaxplan.InputError(f"--repeats must be at least 1, not {options.repeats}.")
    moves = load_moves(options, simulation_key)
    outcomes = None if options.outcomes is None else jaxplan.read_outcomes(options.outcomes)
    if outcomes is not None and len(outcomes) != len(moves):
        raise jaxplan.InputError(
            f"--outcomes has {len(outcomes):,} outcomes for {len(moves):,} moves."
        )

    settings = {
        "data": moves.fingerprint("participant", "fold"),
        "seed": options.seed,
        "repeats": options.repeats,
        "outcomes": None if outcomes is None else zlib.crc32(outcomes.tobytes()),
    }
    default_name = "planner" if options.data is None else f"planner-{options.data.resolve().stem}"
    run_directory = jaxplan.ResultFolder(
        options.out or Path("results", default_name), settings, has_estimates=True
    )
    executor = options.create_executor(run_directory.path)
    fit_options = {"repeats": options.repeats, "executor": executor}
    if not (run_directory.path / "fits.csv").exists():
        print_message(f"Fitting {len(moves):,} moves")
        fit_participants(run_directory, moves, key, outcomes, **fit_options)
    if not (run_directory.path / "recovery.csv").exists():
        print_message("Recovering the parameters of simulated participants")
        run_recovery(run_directory, moves, key, executor)
    if len(models) > 1:
        table = compare_variants(run_directory, models, moves, key, **fit_options)
        print(table.round(4).to_string(index=False))
    print(f"The tables and figures are in {run_directory.path}")


def main() -> None:
    """Parses the command line and runs the experiment."""
    options = tyro.cli(Options, description=__doc__)
    run_command(lambda: run_experiment(options))


if __name__ == "__main__":
    main()
