"""The jobs that `benchmarks.jobs` times, and their input files."""

import dataclasses
import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
import pandas as pd
from jaxtyping import Bool

import jaxplan
from benchmarks.common import get_data_directory, read_published_studies
from jaxplan import analysis, nets, rl, search


class InputSize(NamedTuple):
    """The size of a file of moves. The file of choices has ten times as many participants.

    Attributes:
        participant_count: The number of distinct participants.
        copy_count: The number of copies of each participant, under different ids.
    """

    participant_count: int
    copy_count: int

    @property
    def total_participant_count(self) -> int:
        """The number of participant ids in the file."""
        return self.participant_count * self.copy_count


# Larger sizes would take over an hour on two cores.
SIZES = {"small": InputSize(1, 1), "usual": InputSize(4, 1), "tenfold": InputSize(4, 10)}
BANDIT = rl.bandit([0.6, 0.4, 0.5], trials=20)
_SAMPLE_COUNT = 50
_MIN_LATE_PIECE_COUNT = 16


def _mask_leading_trials(
    trials: jaxplan.Trials, min_count: int, max_count: int
) -> Bool[np.ndarray, " trials"]:
    """Selects each participant's first trials, in counts spaced geometrically over the range."""
    participant_index, _ = pd.factorize(trials.participant)
    trial_counts = np.geomspace(max_count, min_count, participant_index.max() + 1)
    trial_index = pd.Series(participant_index).groupby(participant_index).cumcount().to_numpy()
    return trial_index < trial_counts[participant_index]


def _write_copies(path: Path, table: pd.DataFrame, copy_count: int) -> None:
    """Writes `copy_count` copies of `table` under distinct ids, so the work scales exactly."""
    id_columns = [name for name in ("participant", "game") if name in table]
    copies = [
        table.assign(**{name: table[name].astype(str) + f"-{copy_index}" for name in id_columns})
        for copy_index in range(copy_count)
    ]
    jaxplan.write_table(path, pd.concat(copies), overwrite=True)


def _sample_participant_moves(count: int, generator: np.random.Generator) -> jaxplan.Trials:
    """Returns the moves of `count` random participants, taken from the eight studies in turn."""
    moves = read_published_studies()
    participants = pd.DataFrame({"study": moves.column("study"), "code": moves.participant})
    shuffled = participants.drop_duplicates().sample(frac=1, random_state=generator)
    rank_in_study = shuffled.groupby("study").cumcount()
    selected_codes = shuffled["code"][rank_in_study.sort_values().index][:count]
    return moves[np.isin(moves.participant, selected_codes)]


def _tabulate_moves(moves: jaxplan.Trials) -> pd.DataFrame:
    """Returns `moves` as a table that `read_moves` accepts."""
    black, white = jaxplan.board.to_bitboards(moves.observation.board)
    table = moves.to_frame()[["participant", "block", "fold", "action"]]
    table = table.rename(columns={"block": "game", "action": "move"})
    return table.assign(black=black, white=white)


def _read_published_params(moves: jaxplan.Trials) -> pd.DataFrame:
    """Returns the published fit without fold 1 of each participant in `moves`."""
    fits = pd.read_csv(get_data_directory() / "published/fits.csv").query("fold == 1")
    fits["participant"] = fits.pop("set") + "/" + fits["participant"].astype(str)
    fits = fits[fits["participant"].isin(moves.column("participant"))]
    return fits.drop(columns=["fold", "heldout_nll"])


def _simulate_choices(participant_count: int, generator: np.random.Generator) -> pd.DataFrame:
    """Returns a table of Q-learners' choices in `BANDIT`, with 30 to 1,000 trials each."""
    params = {
        "alpha": generator.random(participant_count),
        "beta": generator.uniform(1, 12, participant_count),
    }
    key = jax.random.key(0)
    trials = jaxplan.rollout(
        rl.q_learning(3), params, BANDIT, key=key, participants=participant_count, blocks=50
    )
    trials = trials[_mask_leading_trials(trials, 30, 1000)]
    return trials.to_frame()[["participant", "block", "action"]].assign(reward=trials.outcome)


def write_inputs(directory: Path, size: InputSize) -> None:
    """Writes recorded moves, the late ones among them, their published fits, and bandit choices."""
    generator = np.random.default_rng(size.participant_count)
    moves = _sample_participant_moves(size.participant_count, generator)
    is_late = np.count_nonzero(moves.observation.board, axis=1) >= _MIN_LATE_PIECE_COUNT
    tables = {
        "moves": _tabulate_moves(moves[_mask_leading_trials(moves, 30, 400)]),
        "late": _tabulate_moves(moves[is_late]),
        "params": _read_published_params(moves),
        "choices": _simulate_choices(10 * size.participant_count, generator),
    }
    for name, table in tables.items():
        _write_copies(directory / f"{name}.csv", table, size.copy_count)


@dataclasses.dataclass(frozen=True)
class Inputs:
    """The input files of one size. Jobs read them on demand, so that reading is timed too."""

    directory: Path
    participant_count: int

    def read_moves(self, name: str = "moves") -> jaxplan.Trials:
        """Returns the moves in the file `name`, which is "moves" or "late"."""
        return jaxplan.read_moves(self.directory / f"{name}.csv")

    def read_params(self, moves: jaxplan.Trials) -> Any:
        """Returns the published parameters for each of `moves`."""
        return jaxplan.read_params(self.directory / "params.csv").params_for(moves)

    def read_choices(self) -> jaxplan.Trials:
        """Returns the bandit choices."""
        return jaxplan.read_choices(self.directory / "choices.csv")


class Job(NamedTuple):
    """A workload as a function, and as the most similar command, whose output path is `{out}`."""

    function: Callable[[Inputs, jax.Array], Any]
    command: str


def _simulate_moves(inputs: Inputs, key: jax.Array, name: str = "moves") -> Any:
    """Draws moves in the positions of the file `name`, under the published parameters."""
    moves = inputs.read_moves(name)
    params = inputs.read_params(moves)
    return jaxplan.simulate(search.planner(), params, moves, key=key, samples=_SAMPLE_COUNT)


def _score_moves(inputs: Inputs, key: jax.Array) -> jaxplan.Likelihood:
    """Returns the likelihood of the moves under the published parameters."""
    moves = inputs.read_moves()
    params = inputs.read_params(moves)
    return jaxplan.log_likelihood(search.planner(), params, moves, key=key, repeats=8)


def _recover_parameters(inputs: Inputs, key: jax.Array) -> jaxplan.Recovery:
    """Recovers the planner's parameters for as many participants as `inputs` has, or at least 3."""
    count = max(inputs.participant_count, 3)
    return jaxplan.recover(search.planner(), jaxplan.FOUR_IN_A_ROW, key=key, participants=count)


def _train_network(inputs: Inputs, key: jax.Array) -> Any:
    """Trains the line network on 90% of the games, and returns its weights."""
    training, validation = jaxplan.split_games(inputs.read_moves(), key=key, shares=(0.9, 0.1))
    return jaxplan.train(nets.line_net(), training, validation, key=key).params


def _write_report(inputs: Inputs, key: jax.Array) -> None:
    """Compares the planner with the line network, and writes the HTML report."""
    gap = analysis.study_gap(inputs.read_moves(), key=key)
    analysis.write_report(inputs.directory / "report.html", gap, overwrite=True)


_fit_participants = functools.partial(jaxplan.fit, by="participant")
_cross_validate = functools.partial(jaxplan.cross_validate, by="participant")
_SIMULATE_OPTIONS = f"--params params.csv --samples {_SAMPLE_COUNT} --out {{out}}.csv"

JOBS = {
    "read moves": Job(lambda inputs, key: inputs.read_moves(), "jaxplan check moves.csv"),
    "read choices": Job(lambda inputs, key: inputs.read_choices(), "jaxplan check choices.csv"),
    "simulate": Job(_simulate_moves, f"jaxplan simulate moves.csv {_SIMULATE_OPTIONS}"),
    "simulate late": Job(
        functools.partial(_simulate_moves, name="late"),
        f"jaxplan simulate late.csv {_SIMULATE_OPTIONS}",
    ),
    "score": Job(_score_moves, "jaxplan score moves.csv --params params.csv"),
    "fit": Job(
        lambda inputs, key: _fit_participants(search.planner(), inputs.read_moves(), key=key),
        "jaxplan fit moves.csv --no-cross-validate --out {out}",
    ),
    "cross-validate": Job(
        lambda inputs, key: _cross_validate(search.planner(), inputs.read_moves(), key=key),
        "jaxplan fit moves.csv --out {out}",
    ),
    "recover": Job(
        _recover_parameters,
        "python -m experiments.planner --data moves.csv --lesions --repeats 1 --out {out}",
    ),
    "fit learner": Job(
        lambda inputs, key: _fit_participants(rl.q_learning(3), inputs.read_choices(), key=key),
        "jaxplan fit choices.csv --no-cross-validate --out {out}",
    ),
    "cross-validate learner": Job(
        lambda inputs, key: _cross_validate(rl.q_learning(3), inputs.read_choices(), key=key),
        "jaxplan fit choices.csv --out {out}",
    ),
    "train": Job(
        _train_network,
        "python -m experiments.scale --data moves.csv --layers 2 --units 100 --curve --out {out}",
    ),
    "report": Job(_write_report, "jaxplan report moves.csv --out {out}"),
}
