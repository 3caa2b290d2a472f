"""Reproduces and extends Hung, Yiu and Gopnik (2022), on the data of Liquin and Gopnik (2022).

Fits the study's seven models to each age group. Then adds a bias, curiosity, habit and a Bayesian
learner, scores the models on held-out participants, and fits each participant. Writes tables and
figures.
"""

import dataclasses
import functools
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
import pandas as pd
import tyro
from matplotlib.figure import Figure

import jaxplan
from jaxplan import analysis, nets, rl
from jaxplan.cli import make_seed_key, print_message, run_command

Fits = dict[str, jaxplan.Fit]
Tables = dict[str, pd.DataFrame]


class SimulatedGroup(NamedTuple):
    """An age group to simulate. `param_values` are in the order of the model's `spec`."""

    model_name: str
    participant_count: int
    param_values: list[float]


class ModelResult(NamedTuple):
    """A model's fit to one age group, its held-out scores, and the behaviour of that fit."""

    fit: jaxplan.Fit
    heldout: jaxplan.CrossValidation
    behaviour: pd.DataFrame


PUBLISHED_MODELS = ("Baseline", *rl.STUDY_MODELS)
BONUSES = {"bias": rl.bias, "curiosity": rl.curiosity, "habit": rl.habit}
# The Bayesian learner alone, then it and the study's three best models with bonuses.
EXTENSIONS = (
    "Bayes",
    *(
        f"{name}+{bonuses}"
        for name in ("RL2a", "RL2a-2D", "RL2a-2D2a", "Bayes")
        for bonuses in ("bias", "curiosity", "bias+curiosity", "bias+curiosity+habit")
    ),
)
GROUP_LABELS = {"Young": "4-5 years", "Old": "6-7 years", "Adult": "adults"}
# With --simulated, each group follows its published best model.
SIMULATED_GROUPS = {
    "Young": SimulatedGroup("RL2a-2D", 32, [0.663, 0.01, 3.497]),
    "Old": SimulatedGroup("RL2a", 32, [1, 0.01, 2.223]),
    "Adult": SimulatedGroup("RL2a-2D2a", 48, [0.572, 0.043, 0.428, 0.124, 5.437]),
}
ROLLOUTS_PER_PARTICIPANT = 50
# The name of the recorded behaviour in the tables, beside the models' names.
OBSERVED = "people"


@dataclasses.dataclass(frozen=True)
class Options:
    """The command line options."""

    data: Path | None = None
    """A directory with the study's two files. By default they are downloaded."""
    out: Path | None = None
    """The output directory. The default is results/approach_avoid."""
    simulated: bool = False
    """Use simulated participants instead of the data."""
    url: str | None = None
    """The URL to download the files from. The default is the authors' repository."""
    extensions: tuple[str, ...] = EXTENSIONS
    """Additional models: one of the study's or Bayes, with any of +bias +curiosity +habit +mean."""
    network: bool = True
    """Also score a recurrent network on the held-out participants."""
    seed: int = 0
    """The random seed. The same seed gives the same result."""


def build_model(name: str) -> jaxplan.Model:
    """Returns the model for a `name` such as `RL2a-2D+bias`."""
    base_name, *suffixes = name.split("+")
    unknown_suffixes = set(suffixes) - {*BONUSES, "mean"}
    if unknown_suffixes:
        raise jaxplan.InputError(
            f"'{unknown_suffixes.pop()}' in {name} is not one of: {', '.join(BONUSES)}, mean."
        )
    bonuses = [BONUSES[suffix]() for suffix in suffixes if suffix != "mean"]
    return rl.approach_avoid_model(
        base_name, *bonuses, combine="mean" if "mean" in suffixes else "product"
    )


def simulate_participants(key: jax.Array) -> jaxplan.Trials:
    """Returns the trials of `SIMULATED_GROUPS`, with the column `group`."""
    group_arrays = []
    group_column = []
    participant_column = []
    for index, (group_name, group) in enumerate(SIMULATED_GROUPS.items()):
        model = build_model(group.model_name)
        trials = jaxplan.rollout(
            model,
            dict(zip(model.spec, group.param_values, strict=True)),
            rl.approach_avoid(),
            key=jax.random.fold_in(key, index),
            participants=group.participant_count,
        )
        group_arrays.append((trials.observation, trials.action, trials.outcome, trials.scored))
        group_column += [group_name] * len(trials)
        participant_column += [f"{group_name}-{number}" for number in trials.participant + 1]
    observation, action, outcome, scored = jax.tree.map(
        lambda *arrays: np.concatenate(arrays), *group_arrays
    )
    trials = jaxplan.make_trials(
        observation,
        action,
        outcome,
        participant=participant_column,
        columns={"group": group_column},
    )
    return trials.replace(scored=scored)


def load_trials(options: Options, key: jax.Array) -> jaxplan.Trials:
    """Returns the recorded or simulated trials, with the column `group`."""
    if options.simulated:
        if options.data:
            raise jaxplan.InputError("Pass either --data or --simulated, not both.")
        return simulate_participants(key)
    try:
        data_directory = options.data or jaxplan.download_approach_avoid(url=options.url)
    except jaxplan.InputError as error:
        raise jaxplan.InputError(
            f"{error} Then pass that directory as --data. Alternatively, pass --simulated to use "
            "simulated participants."
        ) from None
    return jaxplan.read_approach_avoid(data_directory)


def concatenate_tables(tables: Tables, key_column: str) -> pd.DataFrame:
    """Concatenates `tables`, with their keys in a new first column named `key_column`."""
    return pd.concat(tables, names=[key_column]).reset_index(level=0).reset_index(drop=True)


def select_by_aic(fits: Fits, names: Iterable[str]) -> str:
    """Returns the one of `names` whose fit has the lowest AIC."""
    return min(names, key=lambda name: fits[name].table["aic"].sum())


def score_aic_selection(results: Sequence[jaxplan.CrossValidation]) -> jaxplan.Likelihood:
    """Returns the held-out likelihood of selecting, in each fold, the lowest training AIC."""
    template = results[0]
    assert template.likelihood
    model_index_by_fold = np.argmin([result.table["training_aic"] for result in results], axis=0)
    # Folds are numbered from 1, and a trial that is in none is not scored.
    model_index = model_index_by_fold[template.fold.clip(min=1) - 1]
    values = np.array([result.likelihood.value for result in results if result.likelihood])
    return template.likelihood._replace(value=values[model_index, np.arange(len(model_index))])


def cross_validate_model(
    model: jaxplan.Model, trials: jaxplan.Trials, key: jax.Array
) -> jaxplan.CrossValidation:
    """Returns the scores of `model` on held-out participants."""
    return jaxplan.cross_validate(model, trials, key=key, split="people")


def analyze_model(
    name: str, trials: jaxplan.Trials, task: jaxplan.Task, key: jax.Array
) -> ModelResult:
    """Fits and cross-validates the model `name`, and simulates its fit on `task`."""
    model = build_model(name)
    fitted = jaxplan.fit(model, trials, key=key)
    rollout_count = ROLLOUTS_PER_PARTICIPANT * len(np.unique(trials.participant))
    simulated = jaxplan.rollout(
        fitted.model, fitted.params, task, key=key, participants=rollout_count
    )
    behaviour = analysis.approach_behaviour(simulated)
    return ModelResult(fitted, cross_validate_model(model, trials, key), behaviour)


def compare_held_out(
    results: dict[str, ModelResult], network: jaxplan.CrossValidation | None, trials: jaxplan.Trials
) -> pd.DataFrame:
    """Compares each model on held-out participants with the best published model by AIC."""
    likelihoods: dict[str, Any] = {
        name: result.heldout.likelihood for name, result in results.items()
    }
    extensions = [results[name].heldout for name in results if name not in PUBLISHED_MODELS]
    if extensions:
        likelihoods["chosen by AIC"] = score_aic_selection(extensions)
    if network:
        likelihoods["recurrent network"] = network.likelihood
    fits = {name: result.fit for name, result in results.items()}
    baseline = select_by_aic(fits, PUBLISHED_MODELS)
    table = jaxplan.compare(likelihoods, baseline=baseline, trials=trials)
    return table.drop(columns=["mc_se", "across"])


def analyze_group(trials: jaxplan.Trials, key: jax.Array, options: Options) -> Tables:
    """Returns all the tables of one age group, by name."""
    models = {name: build_model(name) for name in (*PUBLISHED_MODELS, *options.extensions)}
    task = rl.approach_avoid(like=trials)
    # Most of the time goes to compiling the models, which threads can do concurrently.
    with ThreadPoolExecutor(jax.local_device_count()) as executor:
        network_job = None
        if options.network:
            network = nets.recurrent(states=4)
            network_job = executor.submit(cross_validate_model, network, trials, key)
        analyze = functools.partial(analyze_model, trials=trials, task=task, key=key)
        results = dict(zip(models, executor.map(analyze, models), strict=True))

    fits = {name: result.fit for name, result in results.items()}
    criteria = jaxplan.compare(fits).set_index("model").loc[list(fits)].reset_index()
    criteria = criteria[["model", "k", "n", "nll", "aic", "bic"]]
    intervals = {name: fitted.intervals() for name, fitted in fits.items() if name != "Baseline"}
    behaviours = {name: result.behaviour for name, result in results.items()}
    tables = {
        "comparison": criteria[: len(PUBLISHED_MODELS)],
        "extensions": criteria[len(PUBLISHED_MODELS) :],
        "parameters": concatenate_tables(intervals, "model"),
        "heldout": compare_held_out(results, network_job.result() if network_job else None, trials),
        "behaviour": concatenate_tables(
            {OBSERVED: analysis.approach_behaviour(trials), **behaviours}, "model"
        ),
    }

    # Fourteen trials do not identify a participant's parameters, so this fit is hierarchical.
    best_name = select_by_aic(fits, fits)
    hierarchical = jaxplan.fit(models[best_name], trials, by="participant", key=key, prior="group")
    if best_name != "Baseline":
        tables["individuals"] = concatenate_tables({best_name: hierarchical.intervals()}, "model")
    participant_fits = {
        name: jaxplan.fit(models[name], trials, by="participant", key=key)
        for name in dict.fromkeys([*PUBLISHED_MODELS, best_name])
    }
    tables["exceedance"] = jaxplan.exceedance(participant_fits, criterion="aic")
    return tables


def save_figure(
    run_directory: jaxplan.ResultFolder, name: str, rows: dict[str, Tables], measures: list[str]
) -> None:
    """Writes a figure with a panel for each of `rows` and `measures`, and a line for each table."""
    figure = Figure(figsize=(2.9 * len(measures), 2.5 * len(rows)), layout="constrained")
    grid = figure.subplots(len(rows), len(measures), squeeze=False, sharey="col")
    for row_axes, (title, behaviours) in zip(grid, rows.items(), strict=True):
        for axes, measure in zip(row_axes, measures, strict=True):
            analysis.plot_approach(axes, behaviours, measure, title)
            axes.title.set_fontsize(12 if len(title) < 24 else 9)
        legend = row_axes[-1].legend(frameon=False, loc="upper left", bbox_to_anchor=(1, 1))
        for text in legend.texts:
            text.set_parse_math(False)
    with run_directory.writing(f"{name}.png") as path:
        figure.savefig(path, dpi=130)


def select_best_models(tables: Tables) -> pd.DataFrame:
    """Returns the scores of the best published model by AIC, then of the best extension if any."""
    rows = [tables[name].nsmallest(1, "aic") for name in ("comparison", "extensions")]
    return pd.concat(rows).merge(tables["heldout"], on="model")


def print_best_models(group: str, tables: Tables) -> None:
    """Prints a group's best published model and best extension, and whether the latter fails."""
    best_models = select_best_models(tables)
    print(f"\n{group}: the study's best model, and the best extension")
    print(best_models.round(3).to_string(index=False))
    if len(best_models) > 1:
        published, extension = best_models.itertuples()
        if not (extension.aic < published.aic and extension.difference < 0):
            print("It does not beat the study's best both by AIC and on held-out participants.")


def write_figures(run_directory: jaxplan.ResultFolder, group_tables: dict[str, Tables]) -> None:
    """Writes the figures of the participants' and the models' behaviour."""

    def get_behaviour(group: str, model_name: str) -> pd.DataFrame:
        table = group_tables[group]["behaviour"]
        return table[table["model"] == model_name]

    def get_behaviour_by_age(model_name: str) -> Tables:
        return {
            GROUP_LABELS.get(group, group): get_behaviour(group, model_name)
            for group in group_tables
        }

    extension_names = next(iter(group_tables.values()))["extensions"]["model"].tolist()
    models_by_figure = {
        "people": [OBSERVED],
        "models": [OBSERVED, *PUBLISHED_MODELS],
        "extensions": extension_names,
    }
    measures = ["good", "bad", "positive_reward", "net_reward"]
    for figure_name, model_names in models_by_figure.items():
        if model_names:
            rows = {name: get_behaviour_by_age(name) for name in model_names}
            save_figure(run_directory, figure_name, rows, measures)

    trap_rows = {}
    for group, tables in group_tables.items():
        model_names = [OBSERVED, *select_best_models(tables)["model"]]
        behaviours = {name: get_behaviour(group, name) for name in model_names}
        trap_rows[GROUP_LABELS.get(group, group)] = behaviours
    save_figure(run_directory, "trap", trap_rows, ["good", "bad", "trapped"])


def write_tables(run_directory: jaxplan.ResultFolder, group_tables: dict[str, Tables]) -> None:
    """Writes one CSV file for each table name, with the rows of all groups."""
    for name in {name for tables in group_tables.values() for name in tables}:
        by_group = {group: tables[name] for group, tables in group_tables.items() if name in tables}
        table = concatenate_tables(by_group, "group")
        jaxplan.write_table(run_directory.path / f"{name}.csv", table, overwrite=True)


def run_experiment(options: Options) -> None:
    """Analyzes each age group, and writes the tables and figures."""
    simulation_key, key = jax.random.split(make_seed_key(options.seed))
    for name in options.extensions:
        build_model(name)  # Rejects an invalid name before any download.
    trials = load_trials(options, simulation_key)
    settings = {name: getattr(options, name) for name in ("extensions", "network", "seed")}
    default_name = "approach_avoid-simulated" if options.simulated else "approach_avoid"
    run_directory = jaxplan.ResultFolder(
        options.out or Path("results", default_name),
        {**settings, "data": trials.fingerprint("group")},
        has_estimates=True,
    )
    group_tables = {}
    for group in trials.labels["group"]:
        print_message(f"Fitting the group {group}")
        group_tables[group] = analyze_group(trials[trials.column("group") == group], key, options)
    write_tables(run_directory, group_tables)
    write_figures(run_directory, group_tables)

    aic_by_group = {
        group: tables["comparison"].set_index("model")["aic"]
        for group, tables in group_tables.items()
    }
    print(pd.DataFrame(aic_by_group).rename_axis("AIC").round(2).to_string())
    for group, tables in group_tables.items():
        print_best_models(group, tables)
    print(f"\nThe tables and figures are in {run_directory.path}")


def main() -> None:
    """Parses the command line and runs the experiment."""
    options = tyro.cli(Options, description=__doc__)
    run_command(lambda: run_experiment(options))


if __name__ == "__main__":
    main()
