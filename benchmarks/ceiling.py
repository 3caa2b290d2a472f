"""The line network's held-out NLL on the eight fitted studies, against the published planners'."""

import time
from typing import Any, Literal

import jax
import numpy as np
import pandas as pd
import tyro

import jaxplan
from benchmarks.common import read_published_studies
from jaxplan import nets

Split = Literal["folds", "games", "study", "hvh"]
CALIBRATION_BIN_EDGES = [0, 0.01, 0.05, 0.2, 0.4, 0.6, 0.8, 1]
# The number of each new participant's games from which an embedding is fitted.
EMBEDDING_GAME_COUNT = 3


def print_scores(name: str, network: jaxplan.Model, params: Any, test: jaxplan.Trials) -> None:
    """Prints the NLL, the accuracy and a calibration table of `network` on `test`."""
    probabilities = np.exp(jaxplan.log_probs(network, params, test))
    is_played = test.action[:, None] == np.arange(36)
    nll = -np.log(probabilities[is_played]).mean()
    accuracy = np.mean(probabilities.argmax(axis=1) == test.action)
    print(f"{name}: NLL {nll:.4f}, accuracy {accuracy:.1%}", end="; ")
    print(f"published planners {test.columns['published'].mean():.4f} on {len(test):,} moves")
    is_possible = probabilities > 0
    squares = pd.DataFrame(
        {"predicted": probabilities[is_possible], "played": is_played[is_possible]}
    )
    calibration = squares.groupby(pd.cut(squares["predicted"], CALIBRATION_BIN_EDGES)).mean()
    print(calibration.T.round(4).to_string(header=False), flush=True)


def score_new_participants(
    network: jaxplan.Model, params: Any, moves: jaxplan.Trials, key: jax.Array
) -> None:
    """Prints the scores of unseen participants, with and without embeddings from early games."""
    game_number = pd.Series(moves.block).groupby(moves.participant).rank(method="dense").to_numpy()
    early_moves = moves[game_number <= EMBEDDING_GAME_COUNT]
    later_moves = moves[game_number > EMBEDDING_GAME_COUNT]
    start_time = time.perf_counter()
    embedding_model = nets.new_person(network, params)
    fitted = jaxplan.fit(embedding_model, early_moves, by="participant", key=key)
    seconds = time.perf_counter() - start_time
    print(f"{len(fitted.table)} embeddings from {len(early_moves)} moves in {seconds:.0f} s")
    print_scores("as unknown participants", network, params, later_moves)
    fitted_params = fitted.params_for(later_moves)
    print_scores("with their embeddings", embedding_model, fitted_params, later_moves)


def cross_validate_network(moves: jaxplan.Trials, key: jax.Array) -> None:
    """Prints the line network's cross-validated NLL on `moves`, and the elapsed time."""
    start_time = time.perf_counter()
    result = jaxplan.cross_validate(nets.line_net(), moves, key=key)
    assert result.likelihood
    print(result.table, f"\nNLL {result.likelihood.nll:.4f}")
    print(f"{time.perf_counter() - start_time:.0f} s")


def split_moves(moves: jaxplan.Trials, split: Split, key: jax.Array) -> list[jaxplan.Trials]:
    """Returns the training, validation and test moves for `split`."""
    if split == "games":
        return jaxplan.split_games(moves, key=key, shares=(0.6, 0.2, 0.2))
    if split == "study":
        is_hvh = moves.column("study") == "hvh"
        return [*jaxplan.split_games(moves[~is_hvh], key=key, shares=(0.9, 0.1)), moves[is_hvh]]
    return [moves[moves.fold <= 3], moves[moves.fold == 4], moves[moves.fold == 5]]


def main(split: Split = "folds", validation: bool = False, seed: int = 0) -> None:
    """Trains the line network with default settings, and scores it once.

    Args:
        split: folds trains on the files' folds 1 to 3, validates on 4 and tests on 5. games splits
            whole games in those proportions. study tests on all of hvh. hvh is five-fold
            cross-validation within hvh.
        validation: Whether to score the validation moves instead of the test moves, for tuning.
        seed: The random seed for the split and the training.
    """
    jaxplan.use_all_cores()
    moves = read_published_studies()
    key = jax.random.key(seed)
    if split == "hvh":
        cross_validate_network(moves[moves.column("study") == "hvh"], key)
        return
    training_moves, validation_moves, test_moves = split_moves(moves, split, key)
    networks = {"no embeddings": nets.line_net(), "embeddings": nets.line_net(training_moves)}
    for name, network in networks.items():
        start_time = time.perf_counter()
        params = jaxplan.train(network, training_moves, validation_moves, key=key).params
        print(f"trained in {time.perf_counter() - start_time:.0f} s")
        print_scores(name, network, params, validation_moves if validation else test_moves)
        if name == "embeddings" and split == "study" and not validation:
            score_new_participants(network, params, test_moves, key)


if __name__ == "__main__":
    tyro.cli(main)
