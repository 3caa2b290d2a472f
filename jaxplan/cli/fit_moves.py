"""The `jaxplan fit` command for a file of moves."""

import dataclasses
from pathlib import Path
from typing import Any

from jax import Array
lazy import pandas as pd

import jaxplan
from jaxplan import search
from jaxplan.cli.console import make_seed_key, print_message
from jaxplan.cli.options.fitting import FitCommandOptions
from jaxplan.cli.output import write_tables
from jaxplan.cli.score import tabulate_move_scores
from jaxplan.core.errors import InputError, check_count
from jaxplan.core.trials import NO_FOLD
from jaxplan.inference.evaluation.comparison import format_nll
from jaxplan.inference.likelihood.scoring import MAX_REPEATS
from jaxplan.inference.methods import find_surrogate_error
from jaxplan.io.parameters.param_cells import is_reserved_column_name
from jaxplan.io.run_directory import record_model
from jaxplan.search.provenance import describe_planner

# These may change when a run is resumed. The trials are recorded by their fingerprint instead.
_UNRECORDED_OPTION_NAMES = {
    "file",
    "out",
    "cross_validate",
    "drop_invalid",
    "slurm",
    "slurm_options",
}


def _get_run_settings(options: FitCommandOptions) -> dict[str, Any]:
    """Returns the options that run.json records, and that a resumed run must match."""
    names = {field.name for field in dataclasses.fields(FitCommandOptions)}
    # Omitting the default lets a run of an earlier release resume. The entry `model` records it.
    if options.algorithm == "best_first":
        names.remove("algorithm")
    return {name: getattr(options, name) for name in sorted(names - _UNRECORDED_OPTION_NAMES)}


def _get_label_columns(options: FitCommandOptions) -> list[str]:
    """Returns the columns that identify a row of fits.csv."""
    if options.vary:
        return [*options.by, str(options.between)]
    return list(options.by)


def _check_label_columns(options: FitCommandOptions) -> None:
    """Raises `InputError` if a label column has the name of a result column of fits.csv."""
    for name in _get_label_columns(options):
        if is_reserved_column_name(name, options.algorithm):
            raise InputError(
                f"The column name '{name}' is reserved for the results. Rename it in the file."
            )


def _apply_fix(options: FitCommandOptions, planner: search.Planner) -> jaxplan.Model:
    """Returns `planner` with the parameters of `--fix` held at their values."""
    return jaxplan.fix(planner, options.fix) if options.fix else planner


def _apply_vary(
    options: FitCommandOptions, model: jaxplan.Model, moves: jaxplan.Trials
) -> jaxplan.Model:
    """Returns `model` with a value of each `--vary` parameter for each condition of `moves`."""
    if not options.vary:
        return model
    return jaxplan.vary(model, *options.vary, conditions=len(moves.conditions))


def _ensure_emulator(model: jaxplan.Model, key: Array, path: Path) -> jaxplan.Model:
    """Returns `model`, with an emulator trained for it unless the bundled one applies."""
    surrogate_error = find_surrogate_error(model)
    if not surrogate_error:
        return model
    print_message(f"{surrogate_error} A separate emulator is trained for this planner.")
    return jaxplan.train_emulator(model, key=key, path=path, progress=True)


def _tabulate_params(
    options: FitCommandOptions, result: jaxplan.Fit | jaxplan.CrossValidation
) -> pd.DataFrame:
    """Returns `result.table` with the fixed parameters, and one row per condition of `--vary`.

    Every parameter then has one column under its plain name, as `read_params` requires.
    """
    table = result.table.assign(**options.fix)
    if not options.vary:
        return table
    conditions = result.trials.conditions
    varied_columns = [f"{name}[{condition}]" for name in options.vary for condition in conditions]
    common_table = table.drop(columns=varied_columns)
    condition_tables = []
    for condition in conditions:
        label = {str(options.between): condition}
        varied_params = {name: table[f"{name}[{condition}]"] for name in options.vary}
        condition_tables.append(common_table.assign(**label, **varied_params))
    return pd.concat(condition_tables).sort_index(kind="stable")


def _print_results(
    options: FitCommandOptions, output_directory: Path, moves: jaxplan.Trials
) -> None:
    """Prints the estimates and the held-out NLL from their files, which a resumed run reuses."""
    param_file = jaxplan.read_params(output_directory / "fits.csv")
    estimates = param_file.table[[*_get_label_columns(options), *param_file.params]]
    print(estimates.to_string(index=False, float_format="%.3g"))
    if options.cross_validate:
        scores = pd.read_csv(output_directory / "moves.csv", usecols=["nll", "variance", "fold"])
        is_heldout = moves.scored & (scores["fold"].to_numpy() != NO_FOLD)
        likelihood = jaxplan.Likelihood(
            -scores["nll"].to_numpy(), scores["variance"].to_numpy(), is_heldout
        )
        print(f"Held-out NLL {format_nll(likelihood, moves, 'move')}")
    print(f"The results are in {output_directory}")


def fit_moves(options: FitCommandOptions) -> None:
    """Fits and cross-validates the planner, skipping each stage whose output already exists."""
    key = make_seed_key(options.seed)
    moves = options.assign_conditions(options.read_moves(options.file))
    check_count("--repeats", options.repeats, maximum=MAX_REPEATS)
    planner = search.planner(
        options.budget,
        algorithm=options.algorithm,
        lesion=options.lesion,
        extension=options.extension,
        bounds=options.bounds,
        optimum=options.optimum,
    )
    _check_label_columns(options)
    model = _apply_fix(options, planner)
    options.validate_fit(_apply_vary(options, model, moves), moves, key, options.method)

    # The directory stays locked for as long as `run_directory` is referenced.
    run_directory = options.open_run_directory(moves, _get_run_settings(options))
    output_directory = run_directory.path
    emulator_path = None
    if options.method != "bads":
        emulator_path = output_directory / "emulator.npz"
        model = _ensure_emulator(model, key, emulator_path)
    record_model(run_directory, describe_planner(model, emulator_path))
    model = _apply_vary(options, model, moves)
    fit_arguments: dict[str, Any] = {
        "by": options.by,
        "key": key,
        "repeats": options.repeats,
        "method": options.method,
        "prior": options.prior,
        "evaluations": options.evaluations,
        "shared": options.shared,
        "progress": True,
        "executor": options.create_executor(output_directory),
    }

    # Each stage writes the file that marks it as complete last.
    fits_path = output_directory / "fits.csv"
    if not fits_path.exists():
        print_message(f"Fitting {len(moves):,} moves")
        fitted = jaxplan.fit(model, moves, journal=output_directory / "journals", **fit_arguments)
        write_tables(output_directory, options.summarize_fit(fitted))
        jaxplan.write_params(fits_path, planner, _tabulate_params(options, fitted))

    heldout_path = output_directory / "heldout.csv"
    if options.cross_validate and not heldout_path.exists():
        print_message("Cross-validating")
        journal = output_directory / "journals/folds"
        heldout = jaxplan.cross_validate(
            model, moves, split=options.split, journal=journal, **fit_arguments
        )
        assert heldout.likelihood is not None
        move_scores = tabulate_move_scores(moves, heldout.likelihood).assign(fold=heldout.fold)
        write_tables(output_directory, {"moves": move_scores})
        jaxplan.write_params(heldout_path, planner, _tabulate_params(options, heldout))

    _print_results(options, output_directory, moves)
