"""A resumable study that compares the planner with a network on the same folds."""

import dataclasses
import functools
import zipfile
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from jax import Array

from jaxplan import nets, search
from jaxplan.analysis.discovery.ranking import (
    MechanismsLike,
    Ranking,
    get_candidate_mechanisms,
    rank_mechanisms,
)
from jaxplan.analysis.predictions import SAMPLES, Prediction, check_moves, held_out
from jaxplan.core.errors import InputError, check_count
from jaxplan.core.model import Model
from jaxplan.core.trials import Trials
from jaxplan.inference.fitting import REPEATS, build_fold_partition, cross_validate, fit
from jaxplan.inference.likelihood.scoring import MAX_REPEATS, Likelihood
from jaxplan.inference.partitions import By, partition_by_group
from jaxplan.inference.results import Fit
from jaxplan.inference.simulation.sampling import MAX_DRAWS
from jaxplan.inference.splits import Split
from jaxplan.io.run_directory import ResultFolder

# The version of the `.npz` files that store predictions.
FORMAT_VERSION = 1


@dataclasses.dataclass(frozen=True, eq=False)
class Gap:
    """The result of `study_gap`.

    Attributes:
        planner: The planner's held-out predictions.
        network: The network's held-out predictions.
        ranking: The ranking of the mechanisms that the planner may lack.
        fit: The planner's fits to all the moves.
        split: The name of the split that defined the folds.
        repeats: The number of inverse binomial sampling repeats that scored the planner.
    """

    planner: Prediction
    network: Prediction
    ranking: Ranking
    fit: Fit = dataclasses.field(repr=False)
    split: str
    repeats: int | None = None

    @property
    def fits(self) -> pd.DataFrame:
        """The table of `fit`, with each group's held-out NLL under both models."""
        fit_index = self.fit.owner[self.fit.trials.scored]
        table = self.fit.table
        columns = {}
        for prediction in (self.planner, self.network):
            total_nll = np.bincount(fit_index, -prediction.likelihood.value)
            columns[f"{prediction.name}_heldout_nll"] = total_nll / table["trials"]
        return table.assign(**columns)


def _save_prediction(path: Path, prediction: Prediction, moves: Trials) -> None:
    """Writes `prediction` as an `.npz` archive, with the fingerprint of `moves` and their folds."""
    arrays: dict[str, Any] = {
        "probabilities": prediction.probabilities,
        "value": prediction.likelihood.value,
        "variance": prediction.likelihood.variance,
        "format_version": FORMAT_VERSION,
        "moves": moves.fingerprint("fold"),
    }
    with path.open("wb") as file:
        np.savez_compressed(file, **arrays)


def _load_prediction(path: Path, name: str, moves: Trials) -> Prediction:
    """Reads a stored prediction, or raises `InputError` if it is corrupt or not for `moves`."""
    try:
        with np.load(path) as archive:
            arrays = dict(archive)
    except EOFError, ValueError, zipfile.BadZipFile, zlib.error:
        raise InputError(f"{path} is damaged. Delete it, and run again.") from None
    has_current_format = arrays.get("format_version") == FORMAT_VERSION
    if not has_current_format or arrays["moves"] != moves.fingerprint("fold"):
        raise InputError(
            f"{path} was computed for other moves or folds, or by a later version of jaxplan."
        )
    likelihood = Likelihood(arrays["value"], arrays["variance"], moves.scored)
    return Prediction(name, moves, arrays["probabilities"], likelihood)


def load_or_compute_prediction(
    run_directory: ResultFolder | None,
    name: str,
    moves: Trials,
    compute_prediction: Callable[[], Prediction],
) -> Prediction:
    """Returns the prediction `name` from `run_directory`, computing and storing it if absent."""
    if run_directory is None:
        return compute_prediction()
    relative_path = f"predictions/{name}.npz"
    path = run_directory.path / relative_path
    if not path.exists():
        prediction = compute_prediction()
        with run_directory.writing(relative_path) as temporary_path:
            _save_prediction(temporary_path, prediction, moves)
    return _load_prediction(path, name, moves)


def check_study(
    moves: Trials,
    *,
    key: Array,
    by: By = "participant",
    split: Split | None = None,
    samples: int = SAMPLES,
    repeats: int = REPEATS,
    mechanisms: MechanismsLike = tuple(search.MECHANISMS),
) -> tuple[Trials, str]:
    """Validates the arguments of `study_gap` without fitting anything.

    Call it before creating a `ResultFolder`, so that invalid arguments leave no directory behind.

    Args:
        moves: The moves of four-in-a-row to study.
        key: A JAX random key, which assigns the folds.
        by: The column or columns whose groups are each fitted with a separate planner.
        split: How to make the folds, as in `cross_validate`. `"forward"` is not supported.
        samples: The number of moves that the planner draws in each position.
        repeats: The number of inverse binomial sampling repeats per move.
        mechanisms: The candidate mechanisms, as in `rank_mechanisms`.

    Returns:
        The scored moves, with the folds that both models hold out, and the name of the split.

    Raises:
        InputError: If `study_gap` would reject these arguments.
    """
    check_moves(moves)
    check_count("samples", samples, maximum=MAX_DRAWS // len(moves))
    check_count("repeats", repeats, maximum=MAX_REPEATS)
    if split == "forward":
        raise InputError(
            "split must be 'file', 'games' or 'people', not 'forward', since both models need the "
            "same folds."
        )
    planner = search.planner()
    groups = partition_by_group(planner, moves, by)
    partition = build_fold_partition(planner, groups, split, None, key)
    moves = moves.replace(fold=partition.fold.astype(np.int32))[moves.scored]
    get_candidate_mechanisms(mechanisms, len(moves))
    for fold in np.unique(moves.fold):
        training_game_count = len(np.unique(moves.game[moves.fold != fold]))
        if training_game_count < 2:
            raise InputError(
                "These games are too few: the network needs 2 games outside each fold, and fold "
                f"{fold} leaves {training_game_count}."
            )
    return moves, str(partition.split)


def study_gap(
    moves: Trials,
    *,
    key: Array,
    planner: Model | None = None,
    network: Model | None = None,
    by: By = "participant",
    split: Split | None = None,
    samples: int = SAMPLES,
    repeats: int = REPEATS,
    mechanisms: MechanismsLike = tuple(search.MECHANISMS),
    folder: ResultFolder | None = None,
    say: Callable[[str], None] = lambda message: None,
) -> Gap:
    """Cross-validates a planner and a network, and ranks the mechanisms that the planner lacks.

    Args:
        moves: The moves of four-in-a-row to study.
        key: A JAX random key.
        planner: The planner. The default is the main model, `search.planner()`.
        network: The network, which is trained on all participants together. The default is
            `nets.line_net()`.
        by: The column or columns whose groups are each fitted with a separate planner.
        split: How to make the folds, as in `cross_validate`. Both models use the same folds.
        samples: The number of moves that the planner draws in each position.
        repeats: The number of inverse binomial sampling repeats per move.
        mechanisms: The candidate mechanisms, as in `rank_mechanisms`.
        folder: A run directory that stores both predictions, so that an interrupted study can
            resume. Create it with settings that record the other arguments.
        say: A callback that receives a progress message before each step.
    """
    moves, split_name = check_study(
        moves, key=key, by=by, split=split, samples=samples, repeats=repeats, mechanisms=mechanisms
    )
    if folder:
        folder.check_estimates()
    candidates = get_candidate_mechanisms(mechanisms, len(moves))
    planner = planner or search.planner()
    network = network or nets.line_net()

    def compute_prediction(name: str, model: Model, group_by: By) -> Prediction:
        say(f"Cross-validating the {name} on {len(moves):,} moves")
        result = cross_validate(model, moves, by=group_by, key=key, repeats=repeats)
        return held_out(name, result, key=key, samples=samples)

    def get_prediction(name: str, model: Model, group_by: By) -> Prediction:
        compute = functools.partial(compute_prediction, name, model, group_by)
        return load_or_compute_prediction(folder, name, moves, compute)

    planner_prediction = get_prediction("planner", planner, by)
    network_prediction = get_prediction("network", network, None)
    say(f"Ranking {len(candidates)} mechanisms")
    ranking = rank_mechanisms(
        planner_prediction, network_prediction, key=key, mechanisms=candidates
    )
    say("Fitting the planner to all the moves")
    fitted = fit(planner, moves, by=by, key=key, repeats=0)
    return Gap(planner_prediction, network_prediction, ranking, fitted, split_name, repeats)
