"""Reproduces the analyses of van Opheusden et al. (2023) with jaxplan's default fits.

Writes statistics.csv, which has each published figure beside the new estimate and its 90% interval,
and the figures. Run the same command again to resume after an interruption.
"""

import dataclasses
import functools
from collections.abc import Callable
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import tyro

import jaxplan
from experiments.expertise import behaviour, figures, statistics
from experiments.expertise.study import Study, read_study, simulate_study
from experiments.planner import make_depth_measure, save_figure, save_table
from jaxplan import analysis, search
from jaxplan.cli import make_seed_key, print_message, run_command

DEPTH_POSITION_COUNT = 200
WIN_COUNT = 100
PUBLISHED_FITS_SUFFIX = "_published_fits"
# The published regressions of the rating on three measures need this many participants.
MIN_PARTICIPANT_COUNT = 6


@dataclasses.dataclass(frozen=True)
class Options:
    """The command line options."""

    data: Path | None = None
    """The directory of the published data. By default, a study is simulated."""
    out: Path | None = None
    """The output directory. The default is results/expertise, or results/expertise-DATA."""
    participants: int = 8
    """The number of participants in each of the four simulated studies, without --data."""
    samples: int = 25
    """The number of searches for each response time, choice and evaluation."""
    seed: int = 0
    """The random seed. The same seed gives the same result."""


@dataclasses.dataclass(frozen=True)
class Experiment:
    """The steps of the experiment. Each stores its result, and is skipped if that exists."""

    study: Study
    run_directory: jaxplan.ResultFolder
    key: jax.Array
    samples: int

    def load_table(self, name: str, compute: Callable[[], pd.DataFrame]) -> pd.DataFrame:
        """Returns the table in the file `name`, after computing and writing it if it is absent."""
        path = self.run_directory.path / name
        if not path.exists():
            print_message(f"Computing {name}")
            save_table(self.run_directory, name, compute())
        return pd.read_csv(path)

    def load_fit(self, study_name: str) -> jaxplan.Fit:
        """Returns the fits to one study. They do not use a visit's person, session or rating."""
        planner = search.planner()
        path = self.run_directory.path / f"fit-{study_name}.npz"
        if not path.exists():
            moves = self.study.moves[study_name]
            print_message(f"Fitting the {len(moves):,} moves of {study_name}")
            jaxplan.fit(planner, moves, by="participant", key=self.key, repeats=0).save(path)
        return jaxplan.load_fit(path, planner)

    def compute_ratings(self) -> pd.DataFrame:
        """Returns the rating of each player, beside any published one."""
        table = analysis.estimate_ratings(self.study.games, level=statistics.LEVEL).table
        if self.study.published_elo is None:
            return table
        return table.join(self.study.published_elo.rename("published_elo"), on="player")

    def compute_measures(self) -> pd.DataFrame:
        """Returns the parameters and the measures of each visit."""
        planner = search.planner()
        fits = pd.concat([self.load_fit(name).table for name in ("learn", "tai")])
        table = self.study.visits.merge(fits[["participant", *planner.spec]], validate="1:1")
        params = behaviour.get_params(table)
        positions = self.study.moves["hvh"]
        measure_depth = make_depth_measure(positions, self.key, DEPTH_POSITION_COUNT, 2)
        wins = search.generate_forced_wins(key=self.key, count=WIN_COUNT)
        table["planning_depth"] = measure_depth(params)
        table["win_length"] = search.measure_win_length(
            planner, params, wins, key=self.key, samples=2
        )
        if (outcomes := self.study.outcomes) is not None:
            quality = search.heuristic_quality(planner, params, positions, outcomes)
            table["heuristic_quality"] = quality
        return table

    def cross_validate_moves(self) -> pd.DataFrame:
        """Returns each `hvh` move's held-out parameters, and whether it is their likeliest move."""
        planner = search.planner()
        moves = self.study.moves["hvh"]
        heldout = jaxplan.cross_validate(planner, moves, by="participant", key=self.key, repeats=0)
        params = heldout.params_for(moves)
        assert planner.surrogate
        modal_moves = jaxplan.log_probs(planner.surrogate, params, moves).argmax(axis=1)
        labels = {"participant": moves.column("participant"), "fold": heldout.fold}
        return pd.DataFrame(labels | params | {"is_modal": modal_moves == moves.action})

    def predict_task(self, name: str, fits: pd.DataFrame) -> pd.DataFrame:
        """Returns the trials of the task `name`, with the `prediction` of the searches."""
        simulate = {
            "choices": behaviour.simulate_choices,
            "evaluations": behaviour.simulate_evaluations,
        }[name]
        trials = getattr(self.study, name)
        predictions = behaviour.pool_fits(simulate, trials, fits, self.key, self.samples)
        return trials.assign(prediction=predictions)

    def predict_behaviour(
        self, move_params: pd.DataFrame, gen_fits: pd.DataFrame, suffix: str = "", **options: object
    ) -> list[pd.DataFrame]:
        """Returns the tables of response times, choices and evaluations for one set of fits."""
        moves = self.study.moves["hvh"].replace(fold=move_params["fold"].to_numpy(np.int32))
        steps = {
            "times": functools.partial(
                behaviour.predict_times, moves, move_params, self.key, self.samples, **options
            ),
            "choices": functools.partial(self.predict_task, "choices", gen_fits),
            "evaluations": functools.partial(self.predict_task, "evaluations", gen_fits),
        }
        return [self.load_table(f"{name}{suffix}.csv", step) for name, step in steps.items()]

    def analyze_behaviour(self) -> pd.DataFrame:
        """Draws behaviour.png, and returns the statistics of the new fits' predictions."""
        heldout = self.load_table("heldout.csv", self.cross_validate_moves)
        fitted = self.load_fit("gen")
        times, choices, evaluations = self.predict_behaviour(heldout, fitted.table)
        figure = figures.make_behaviour_figure(times, choices, evaluations)
        save_figure(self.run_directory, "behaviour.png", figure)
        choices["prediction_linked"] = behaviour.link_choices(choices, fitted, self.samples)
        evaluations["prediction_linked"] = behaviour.link_evaluations(evaluations, fitted)
        accuracy = {"modal_move_accuracy": heldout.groupby("participant")["is_modal"].mean()}
        summary = statistics.summarize_behaviour(times, choices, evaluations)
        return pd.concat([statistics.average_participants(accuracy), summary])

    def analyze_published_fits(self, fits: pd.DataFrame) -> pd.DataFrame:
        """Returns the statistics of the published fits' predictions."""
        folds = self.study.moves["hvh"].to_frame()[["participant", "fold"]]
        tables = self.predict_behaviour(
            folds.merge(fits, how="left", validate="m:1"),
            fits[fits["set"] == "gen"],
            PUBLISHED_FITS_SUFFIX,
            thresholds=[behaviour.PUBLISHED_STABILITY_THRESHOLD],
        )
        summary = statistics.summarize_behaviour(*tables)
        is_baseline = summary.index.str.endswith(("_majority", "_others", "_oracle"))
        return summary[~is_baseline].add_suffix(PUBLISHED_FITS_SUFFIX, axis=0)

    def compute_statistics(self) -> pd.DataFrame:
        """Runs every analysis, draws the figures, and returns the table of statistics."""
        ratings = self.load_table("ratings.csv", self.compute_ratings)
        save_figure(self.run_directory, "ratings.png", figures.make_rating_figure(ratings))
        summaries = [self.analyze_behaviour()]
        if self.study.published_fits is not None:
            summaries.append(self.analyze_published_fits(self.study.published_fits))
            summaries.append(statistics.summarize_rating_agreement(ratings))
        visits = self.load_table("measures.csv", self.compute_measures)
        for covariate in ("elo", "session", "time_limit"):
            figure = figures.make_measure_figure(visits, covariate)
            save_figure(self.run_directory, f"measures-by-{covariate}.png", figure)
        summaries.append(statistics.summarize_expertise(visits))
        table = pd.concat(summaries).reset_index(names="statistic")
        names = table["statistic"].str.removesuffix(PUBLISHED_FITS_SUFFIX)
        return table.assign(published=names.str.removesuffix("_linked").map(statistics.PUBLISHED))


def run_experiment(options: Options) -> None:
    """Runs the study, skipping the steps whose results are in the output directory."""
    simulation_key, key = jax.random.split(make_seed_key(options.seed))
    for name, minimum in (("participants", MIN_PARTICIPANT_COUNT), ("samples", 1)):
        if (value := getattr(options, name)) < minimum:
            raise jaxplan.InputError(f"--{name} must be at least {minimum}, not {value}.")
    if options.data is None:
        print_message("Simulating a study")
        study = simulate_study(options.participants, simulation_key)
    else:
        study = read_study(options.data)
    settings = {"data": study.compute_fingerprint(), "seed": options.seed}
    settings["samples"] = options.samples
    name = "expertise" if options.data is None else f"expertise-{options.data.resolve().stem}"
    run_directory = jaxplan.ResultFolder(
        options.out or Path("results", name), settings, has_estimates=True
    )
    table = Experiment(study, run_directory, key, options.samples).compute_statistics()
    save_table(run_directory, "statistics.csv", table)
    print(table.to_string(index=False, float_format="%.4g", na_rep=""))
    print(f"The tables and figures are in {run_directory.path}")


def main() -> None:
    """Parses the command line and runs the experiment."""
    options = tyro.cli(Options, description=__doc__)
    run_command(lambda: run_experiment(options))


if __name__ == "__main__":
    main()
