"""Writes the files of tests/formats with an old release. tests/formats/README.md has the steps."""

import json
import sys
from importlib import metadata
from pathlib import Path
from typing import Any
from unittest import mock

import jax
import numpy as np
import orbax.checkpoint as ocp

import jaxplan
from jaxplan import search
from tests.support import format_inputs


def write_expected(path: Path, **values: Any) -> None:
    """Writes the `values` that the release computed to `path`, as the tests' expected results."""
    text = json.dumps(values, default=lambda array: np.asarray(array).tolist())
    path.write_text(text + "\n")


def write_checkpoint(directory: Path) -> None:
    """Writes a run that was interrupted after its first epoch."""
    # The script runs against several releases, so it patches Orbax rather than jaxplan's modules.
    original_save = ocp.CheckpointManager.save

    def save_and_interrupt(manager: ocp.CheckpointManager, *args: Any, **kwargs: Any) -> None:
        original_save(manager, *args, **kwargs)
        manager.wait_until_finished()
        raise KeyboardInterrupt

    with mock.patch.object(ocp.CheckpointManager, "save", save_and_interrupt):
        try:
            format_inputs.train_network(directory / "checkpoint")
        except KeyboardInterrupt:
            trained = jaxplan.load_trained(directory / "checkpoint")
    for marker in (directory / "checkpoint").rglob("commit_success.txt"):
        marker.write_text("")  # It holds an absolute path, and Orbax only tests that it exists.
    network = jaxplan.nets.residual_mlp(1, 4)
    write_expected(
        directory / "checkpoint.json",
        log_probs=jaxplan.log_probs(network, trained.params, format_inputs.simulate_moves(1))[-1],
        history=trained.history.to_dict("records"),
        validation_nll=format_inputs.train_network(None).history["validation_nll"],
    )


def write_release_0_1(directory: Path) -> None:
    """Writes checkpoint format 1 and run directory format 1."""
    write_checkpoint(directory)
    run = jaxplan.ResultFolder(directory / "run", format_inputs.RUN_SETTINGS)
    run.once("scores/count.json", lambda: {"moves": len(format_inputs.simulate_moves(2))})


def write_release_0_2(directory: Path) -> None:
    """Writes format 1 of parameter files, journals and emulators."""
    planner = search.planner("fixed")
    for name in ("params.csv", "params.json"):
        jaxplan.write_params(directory / name, planner, format_inputs.PLANNER_PARAMS)
    fitted = format_inputs.fit_coin(directory / "journal")
    write_expected(directory / "journal.json", heads=fitted.params["heads"])
    emulator = format_inputs.emulate_habit(directory / "emulator.npz").surrogate
    log_probs = jaxplan.log_probs(emulator, {"habit": 3.0}, format_inputs.simulate_moves(1))
    write_expected(directory / "emulator.json", log_probs=log_probs[-1])


def write_release_0_3(directory: Path) -> None:
    """Writes checkpoint format 2 and Parquet moves of format 1."""
    write_checkpoint(directory)
    jaxplan.write_moves(directory / "moves.parquet", format_inputs.simulate_moves(2))


def write_release_0_4(directory: Path) -> None:
    """Writes format 1 of text moves and predictions, and the output of two commands."""
    from jaxplan import analysis, cli

    moves = format_inputs.simulate_moves(2)
    jaxplan.write_moves(directory / "moves.csv", moves)
    params = format_inputs.PLANNER_PARAMS
    prediction = analysis.predict("planner", search.planner(), params, moves, key=jax.random.key(0))
    run = jaxplan.ResultFolder(directory / "report", format_inputs.RUN_SETTINGS)
    # No public function stores a single prediction. This function runs only with release 0.4.0, so
    # it uses that release's private name, which does not exist in the current source.
    analysis.gap._kept(run, "planner", moves, lambda: prediction)  # type: ignore[attr-defined]
    write_expected(
        directory / "predictions.json",
        probabilities=prediction.probabilities[-1],
        nll=prediction.likelihood.nll,
    )
    moves_path = str(directory / "moves.csv")
    params_path = str(directory.parent / "0.2.0/params.csv")
    cli.main(["fit", moves_path, "--no-cross-validate", "--out", str(directory / "fit")])
    cli.main(["score", moves_path, "--params", params_path, "--out", str(directory / "score")])


def write_release_0_5(directory: Path) -> None:
    """Writes fit format 1, for a maximum likelihood fit and a hierarchical one."""
    learner = jaxplan.rl.q_learning()
    key = jax.random.key(0)
    task = jaxplan.rl.bandit([0.7, 0.3], trials=30)
    choices = jaxplan.rollout(learner, {"alpha": 0.3, "beta": 4.0}, task, key=key, participants=3)
    for prior in ("none", "group"):
        fitted = jaxplan.fit(learner, choices, by="participant", key=key, prior=prior)
        fitted.save(directory / f"fit-{prior}.npz")
        intervals = fitted.intervals()[["estimate", "low", "high"]].to_numpy()
        nll = fitted.table["nll"].to_numpy()
        write_expected(directory / f"fit-{prior}.json", intervals=intervals, nll=nll)


WRITERS = {
    "0.1.0": write_release_0_1,
    "0.2.0": write_release_0_2,
    "0.3.0": write_release_0_3,
    "0.4.0": write_release_0_4,
    "0.5.0": write_release_0_5,
}

if __name__ == "__main__":
    jaxplan.use_all_cores()
    release = metadata.version("jaxplan")
    output_directory = Path(sys.argv[1], release)
    output_directory.mkdir()
    WRITERS[release](output_directory)
