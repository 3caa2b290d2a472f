"""How well do networks of each depth and width predict moves? Figure 4 of Kuperwajs et al. (2022).

Trains a grid of residual MLPs and the line network, and scores them, the planner and chance on the
same test games. Writes results.csv, scale.png, and diagnostics of whether larger networks or more
data would do better. Run the same command again to resume after an interruption.
"""

import dataclasses
import functools
import itertools
import math
import time
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, Literal, NamedTuple

import jax
import numpy as np
import pandas as pd
import tyro
from matplotlib.figure import Figure

import jaxplan
from jaxplan import analysis, nets, search
from jaxplan.cli import ClusterOptions, make_seed_key, print_message, run_command

Networks = dict[str, jaxplan.Model]
Row = dict[str, Any]


class GridSizes(NamedTuple):
    """The numbers of layers and of units per layer in a grid of MLPs."""

    depths: tuple[int, ...]
    widths: tuple[int, ...]


class DataSplit(NamedTuple):
    """The moves of disjoint sets of games. Only the training moves may be streamed."""

    train: Any
    validation: jaxplan.Trials
    test: jaxplan.Trials


# The planner plays its own games with the medians of the published human-against-human fits (van
# Opheusden et al., 2023).
PLANNER_PARAMS = {
    "pruning_threshold": 5.0,
    "stopping_probability": 0.005,
    "feature_drop": 0.2,
    "lapse_rate": 0.02,
    "passive_scale": 1.0,
    "center": 0.68,
    "connected_two": 1.0,
    "unconnected_two": 0.35,
    "three": 3.18,
    "four": 15.0,
}
# With this many moves, estimating ten parameters is expected to add 0.0005 to the NLL per move.
MAX_PLANNER_FIT_MOVES = 10_000
REPEAT_COUNT = 4
# The draws per move in each round of estimating the planner's accuracy. They add up to 200.
ROUND_SAMPLE_COUNTS = (10, 10, 10, 20, 20, 30, 50, 50)
# A move needs no more draws once its count is this many standard errors from its best rival's.
MIN_DECISIVE_Z_SCORE = 2.5
# The maximum number of validation moves, and of test moves, to load from a stream.
MAX_LOADED_MOVES = 2**17
LINE_NET = "line_net"
COLUMNS = ["model", "layers", "units", "parameters", "test_nll", "test_accuracy", "seconds"]
SIMULATED_GRID = GridSizes((1, 2, 5), (50, 100, 200))
RECORDED_GRID = GridSizes((1, 2, 5, 10), (50, 100, 200, 400))
PAPER_GRID = GridSizes((5, 10, 20, 40, 80), (200, 500, 1000, 2000, 4000))


@dataclasses.dataclass(frozen=True)
class Options(ClusterOptions):
    """The command line options."""

    data: Path | None = None
    """A file or directory of moves; Parquet is streamed. By default, the planner plays games."""
    out: Path | None = None
    """The output directory. The default is results/scale, or results/scale-DATA."""
    preset: Literal["lab", "paper"] = "lab"
    """The grid. paper is 5 to 80 layers of 200 to 4,000 units, trained by the paper's recipe."""
    layers: tuple[int, ...] | None = None
    """The depths. The default is 1 2 5, or with --data 1 2 5 10."""
    units: tuple[int, ...] | None = None
    """The widths. The default is 50 100 200, or with --data 50 100 200 400."""
    recipe: Literal["default", "paper"] | None = None
    """AdamW with dropout and mirrored boards, or the paper's plain SGD. It follows --preset."""
    epochs: int | None = None
    """The number of epochs for the MLPs. The default is the recipe's, or 10 without --data."""
    line_net: bool = True
    """Also train the line network."""
    curve: tuple[float, ...] = (1 / 16, 1 / 4)
    """Retrain the best MLP and the line network on these fractions of the training games."""
    dry_run: bool = False
    """Only print the estimated memory and training time of the grid."""
    games: int = 8000
    """The number of games that the planner plays, without --data."""
    drop_invalid: bool = False
    """Drop the invalid rows of --data."""
    seed: int = 0
    """The random seed for the games, the split and the training."""


def choose_recipe(options: Options) -> nets.Recipe:
    """Returns the training configuration of the MLPs."""
    recipe = nets.PAPER_RECIPE if (options.recipe or options.preset) == "paper" else nets.Recipe()
    if options.epochs is not None:
        return dataclasses.replace(recipe, epochs=options.epochs)
    return dataclasses.replace(recipe, epochs=10) if options.data is None else recipe


def build_mlp_grid(options: Options, recipe: nets.Recipe) -> Networks:
    """Returns an MLP for each depth and width, by name."""
    defaults = SIMULATED_GRID if options.data is None else RECORDED_GRID
    if options.preset == "paper":
        defaults = PAPER_GRID
    return {
        f"mlp-{depth}x{width}": nets.residual_mlp(depth, width, recipe=recipe)
        for width in sorted(set(options.units or defaults.widths))
        for depth in sorted(set(options.layers or defaults.depths))
    }


def build_line_network(options: Options) -> jaxplan.Model:
    """Returns the line network. It is pretrained on the planner's games, so those take 1 epoch."""
    if options.data is None:
        return nets.line_net(members=1, recipe=dataclasses.replace(nets.LINE_RECIPE, epochs=1))
    return nets.line_net()


def load_moves(options: Options, key: jax.Array) -> jaxplan.Trials | jaxplan.TrialStream:
    """Returns the recorded or simulated moves, as a stream if `--data` is Parquet."""
    if options.data is None:
        print_message(f"The planner plays {options.games:,} games")
        return jaxplan.self_play(search.planner(), PLANNER_PARAMS, key=key, games=options.games)
    suffixes = {path.suffix.lower() for path in (options.data, *options.data.rglob("*"))}
    if ".parquet" not in suffixes:
        return jaxplan.read_moves(options.data, drop_invalid=options.drop_invalid)
    if suffixes & {".csv", ".tsv", ".txt"}:
        raise jaxplan.InputError(f"{options.data} has both Parquet and text files. Use one format.")
    return jaxplan.stream_moves(options.data)


def split_moves(moves: Any, key: jax.Array) -> DataSplit:
    """Splits trials or a stream by game, with the validation and test moves in memory."""
    train, validation, test = jaxplan.split_games(moves, key=key)
    if isinstance(moves, jaxplan.TrialStream):
        validation = validation.load(MAX_LOADED_MOVES)
        test = test.load(MAX_LOADED_MOVES)
    print_message(
        f"{len(train):,} training, {len(validation):,} validation and {len(test):,} test moves"
    )
    return DataSplit(train, validation, test)


def check_resources(networks: Networks, move_count: int) -> None:
    """Prints the estimated memory and time, and raises if a network exceeds a device's memory."""
    estimates = [jaxplan.training_needs(network, move_count) for network in networks.values()]
    seconds = [jaxplan.training_seconds(network, move_count) for network in networks.values()]
    table = pd.DataFrame(estimates, pd.Index(networks, name="network"))
    table["GB"] = table["memory"] / 1e9
    table["hours"] = np.array(seconds) / 3600
    available_gigabytes = table["available"].min() / 1e9
    print_message(table[["weights", "GB", "hours"]].to_string(float_format="{:,.2f}".format))
    print_message(
        f"The grid takes about {table['hours'].sum():,.2f} hours, and a device has "
        f"{available_gigabytes:.1f} GB."
    )
    oversized_names = table.index[table["GB"] > available_gigabytes].tolist()
    if oversized_names:
        raise jaxplan.InputError(
            f"There is not enough memory for {', '.join(oversized_names)}. "
            "Exclude those sizes with --layers or --units."
        )


def run_missing_jobs(
    run_directory: jaxplan.ResultFolder, jobs: dict[str, Callable[[], Row]], executor: Any
) -> None:
    """Runs each of `jobs` whose key is not yet a file in `run_directory`, and stores its result."""
    missing_jobs = [
        functools.partial(run_directory.once, file_name, job)
        for file_name, job in jobs.items()
        if not (run_directory.path / file_name).exists()
    ]
    jaxplan.run_jobs(executor, missing_jobs)


def summarize_prediction(prediction: analysis.Prediction) -> dict[str, float]:
    """Returns a prediction's NLL, its accuracy and the Monte Carlo error of the NLL."""
    return {
        "test_nll": float(prediction.likelihood.nll),
        "test_accuracy": float(prediction.hits.mean()),
        "mc_se": float(prediction.likelihood.mc_se),
    }


def score_chance(test: jaxplan.Trials) -> Row:
    """Returns the result row of a model that is uniform over the empty squares."""
    start_time = time.monotonic()

    def compute_log_probs(params: Any, position: jaxplan.Position, state: None = None) -> jax.Array:
        return jaxplan.masked_log_softmax(0.0, jaxplan.board.legal(position.board))

    model = jaxplan.Model(spec={}, log_probs=compute_log_probs)
    scores = summarize_prediction(analysis.predict("chance", model, {}, test))
    return {"model": "chance", "parameters": 0, **scores, "seconds": time.monotonic() - start_time}


def estimate_frequencies(params: Any, test: jaxplan.Trials, key: jax.Array) -> np.ndarray:
    """Returns the planner's frequencies, from enough draws to tell if each move is their mode."""
    squares = np.arange(jaxplan.board.SQUARES)
    is_played = squares == test.action[:, None]
    counts = np.zeros(is_played.shape, int)
    pending = np.arange(len(test))
    for round_index, sample_count in enumerate(ROUND_SAMPLE_COUNTS):
        round_key = jax.random.fold_in(key, round_index)
        draws = jaxplan.simulate(
            search.planner(), params, test[pending], key=round_key, samples=sample_count
        )
        counts[pending] += (draws[..., None] == squares).sum(axis=1)
        played_counts = counts[is_played]
        rival_counts = np.where(is_played, 0, counts).max(axis=1)
        z_scores = np.abs(played_counts - rival_counts) / np.sqrt(played_counts + rival_counts)
        pending = np.flatnonzero(z_scores <= MIN_DECISIVE_Z_SCORE)
        if not len(pending):
            break
    return counts / counts.sum(axis=1, keepdims=True)


def score_planner(params: Any, test: jaxplan.Trials, key: jax.Array) -> Row:
    """Returns the planner's result row. Its accuracy is that of the mode of its draws."""
    print_message(f"Scoring the planner on {len(test):,} test moves")
    start_time = time.monotonic()
    likelihood = jaxplan.log_likelihood(
        search.planner(), params, test, key=key, repeats=REPEAT_COUNT
    )
    frequencies = estimate_frequencies(params, test, key)
    return {
        "model": "planner",
        "parameters": len(params),
        **summarize_prediction(analysis.Prediction("planner", test, frequencies, likelihood)),
        "seconds": time.monotonic() - start_time,
    }


def fit_and_score_planner(data: DataSplit, key: jax.Array) -> Row:
    """Fits one planner to the training games of all participants, and returns its result row."""
    start_time = time.monotonic()
    if isinstance(data.train, jaxplan.TrialStream):
        moves = data.train.load(MAX_PLANNER_FIT_MOVES)
    else:
        moves = data.train[:: math.ceil(len(data.train) / MAX_PLANNER_FIT_MOVES)]
    print_message(f"Fitting the planner to {len(moves):,} training moves")
    params = jaxplan.fit(search.planner(), moves, key=key, repeats=0).params
    row = score_planner(params, data.test, key)
    return row | {"fitted_params": params, "seconds": time.monotonic() - start_time}


def score_network(network: jaxplan.Model, data: DataSplit, key: jax.Array, checkpoint: Path) -> Row:
    """Trains a network, resuming from `checkpoint` if it exists, and returns its result row."""
    assert network.training
    settings = network.training.settings
    trained = jaxplan.train(
        network,
        data.train,
        data.validation,
        key=key,
        checkpoint=checkpoint,
        progress=checkpoint.name,
    )
    return {
        "model": "mlp" if "layers" in settings else LINE_NET,
        "layers": settings.get("layers"),
        "units": settings.get("units"),
        "parameters": sum(weights.size for weights in jax.tree.leaves(trained.params)),
        **summarize_prediction(analysis.predict("network", network, trained.params, data.test)),
        "validation_nll": float(trained.history["validation_nll"].min()),
        "seconds": float(trained.history["seconds"].sum()),
    }


def write_results(
    run_directory: jaxplan.ResultFolder, move_count: int, is_simulated: bool
) -> pd.DataFrame:
    """Writes the stored scores as two tables and a figure, and returns them as a table."""
    # A run directory from before release 0.6.0 also holds the score of an unfitted planner.
    table = pd.DataFrame(
        row
        for row in run_directory.stored("scores")
        if is_simulated or row["model"] != "planner" or "fitted_params" in row
    )
    table = table.astype({"layers": "Int64", "units": "Int64"})
    table = table.sort_values(["units", "layers", "test_nll"]).round({"seconds": 2})
    with run_directory.writing("results.csv") as path:
        table[COLUMNS].to_csv(path, index=False)
    with run_directory.writing("details.csv") as path:
        table[[*COLUMNS, "validation_nll", "mc_se"]].to_csv(path, index=False)

    nll = table.set_index("model")["test_nll"]
    source = "the planner's own games" if is_simulated else "recorded games"
    title = f"Networks trained on {move_count:,} moves from {source}"
    levels = {"the planner itself" if is_simulated else "fitted planner": nll["planner"]}
    if LINE_NET in nll:
        levels["line network"] = nll[LINE_NET]
    figure = Figure(figsize=(8, 5.5), layout="constrained")
    # The NLL of chance is far above the others, so it has separate axes.
    chance_axes, axes = figure.subplots(2, height_ratios=[1, 10])
    analysis.plot_levels(chance_axes, {"chance": nll["chance"]})
    chance_axes.set(title=title, xticks=[], yticks=[round(nll["chance"], 2)])
    chance_axes.spines[["top", "right", "bottom"]].set_visible(False)
    analysis.plot_scaling(axes, table[table["model"] == "mlp"])
    analysis.plot_levels(axes, levels).autoscale(axis="y")
    with run_directory.writing("scale.png") as path:
        figure.savefig(path, dpi=150)
    return table


def find_neighbouring_pairs(mlps: pd.DataFrame) -> list[tuple[str, str]]:
    """Returns the names of the pairs of MLPs that are adjacent in depth or in width."""
    return [
        pair
        for constant_column in ("units", "layers")
        for _, names in mlps.groupby(constant_column)["name"]
        for pair in itertools.pairwise(names)
    ]


def write_correlations(
    run_directory: jaxplan.ResultFolder,
    pairs: Iterable[tuple[str, str]],
    networks: Networks,
    test: jaxplan.Trials,
) -> None:
    """Writes each pair's correlation of per-move log-likelihoods. Near 1, size adds little."""

    @functools.cache
    def score_moves(name: str) -> np.ndarray:
        trained = jaxplan.load_trained(run_directory.path / "checkpoints" / name)
        # `trained.model` is equivalent to the network of this run, but would be compiled again.
        network = networks.get(name, trained.model)
        return jaxplan.log_likelihood(network, trained.params, test).value

    rows = [
        (name, neighbour, np.corrcoef(score_moves(name), score_moves(neighbour))[0, 1])
        for name, neighbour in pairs
    ]
    table = pd.DataFrame(rows, columns=["network", "neighbour", "correlation"])
    jaxplan.write_table(run_directory.path / "correlations.csv", table, overwrite=True)


def write_data_curve(
    run_directory: jaxplan.ResultFolder,
    networks: Networks,
    data: DataSplit,
    fractions: Sequence[float],
    key: jax.Array,
    executor: Any,
) -> None:
    """Writes the test NLL of `networks` trained on `fractions` of the games, and on all of them."""

    def score_fraction(name: str, fraction: float) -> Row:
        subset = data
        checkpoint = run_directory.path / "checkpoints" / name
        if fraction < 1:
            train, _ = jaxplan.split_games(data.train, key=key, shares=(fraction, 1 - fraction))
            subset = data._replace(train=train)
            checkpoint = checkpoint.with_name(f"{name}-{fraction:g}")
        row = score_network(networks[name], subset, key, checkpoint)
        return {"network": name, "moves": len(subset.train), "test_nll": row["test_nll"]}

    jobs: dict[str, Callable[[], Row]] = {
        f"curve/{name}-{fraction:g}.json": functools.partial(score_fraction, name, fraction)
        for name, fraction in itertools.product(networks, [*fractions, 1])
    }
    run_missing_jobs(run_directory, jobs, executor)
    curve = pd.DataFrame(run_directory.stored("curve")).sort_values(["network", "moves"])
    jaxplan.write_table(run_directory.path / "curve.csv", curve, overwrite=True)
    figure = Figure(figsize=(6, 4.2), layout="constrained")
    analysis.plot_data_curve(figure.subplots(), curve)
    with run_directory.writing("curve.png") as path:
        figure.savefig(path, dpi=150)


def open_run_directory(options: Options, moves: Any, recipe: nets.Recipe) -> jaxplan.ResultFolder:
    """Creates the output directory, or opens it if it has the same data, seed and recipe."""
    settings = {"data": moves.fingerprint(), "seed": options.seed, **dataclasses.asdict(recipe)}
    # Existing run directories record the default number of epochs as 30.
    settings["epochs"] = recipe.epochs or 30
    default_name = "scale" if options.data is None else f"scale-{options.data.resolve().stem}"
    return jaxplan.ResultFolder(options.out or Path("results", default_name), settings)


def run_experiment(options: Options) -> None:
    """Runs the study, skipping the steps whose results are in the output directory."""
    recipe = choose_recipe(options)
    if not all(0 < fraction < 1 for fraction in options.curve):
        raise jaxplan.InputError(f"--curve must be between 0 and 1, not {options.curve}.")
    mlp_grid = build_mlp_grid(options, recipe)
    moves_key, split_key, train_key, score_key = jax.random.split(make_seed_key(options.seed), 4)
    moves = load_moves(options, moves_key)
    data = split_moves(moves, split_key)
    # A login node's memory and speed are not those of the cluster's compute nodes.
    if options.dry_run or not options.create_executor(Path()):
        check_resources(mlp_grid, len(data.train))
    if options.dry_run:
        return

    run_directory = open_run_directory(options, moves, recipe)
    line_networks = {LINE_NET: build_line_network(options)} if options.line_net else {}
    jobs: dict[str, Callable[[], Row]] = {
        f"scores/{name}.json": functools.partial(
            score_network, network, data, train_key, run_directory.path / "checkpoints" / name
        )
        for name, network in (mlp_grid | line_networks).items()
    }
    if options.data is None:
        score_generator = functools.partial(score_planner, PLANNER_PARAMS, data.test, score_key)
        jobs["scores/planner.json"] = score_generator
    else:
        jobs["scores/planner-fitted.json"] = functools.partial(
            fit_and_score_planner, data, score_key
        )
    executor = options.create_executor(run_directory.path)
    run_missing_jobs(run_directory, jobs, executor)
    run_directory.once("scores/chance.json", lambda: score_chance(data.test))
    table = write_results(run_directory, len(data.train), is_simulated=options.data is None)
    print(table[COLUMNS].round(4).astype(object).fillna("").to_string(index=False))

    mlps = table[table["model"] == "mlp"]
    mlps = mlps.assign(name="mlp-" + mlps["layers"].astype(str) + "x" + mlps["units"].astype(str))
    best = mlps.loc[mlps["validation_nll"].idxmin()]
    print(f"The best MLP on validation is {best['name']}, with test NLL {best['test_nll']:.3f}")
    pairs = find_neighbouring_pairs(mlps) + [(best["name"], name) for name in line_networks]
    write_correlations(run_directory, pairs, mlp_grid | line_networks, data.test)
    if options.curve:
        # The best MLP may be from an earlier run with other sizes, and so not in `mlp_grid`.
        best_mlp = nets.residual_mlp(int(best["layers"]), int(best["units"]), recipe=recipe)
        networks = {best["name"]: best_mlp, **line_networks}
        write_data_curve(run_directory, networks, data, options.curve, train_key, executor)
    print(f"The tables and figures are in {run_directory.path}")


def main() -> None:
    """Parses the command line and runs the experiment."""
    options = tyro.cli(Options, description=__doc__)
    run_command(lambda: run_experiment(options))


if __name__ == "__main__":
    main()
