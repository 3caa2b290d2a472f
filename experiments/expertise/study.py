"""The data of the expertise study, either read from the published files or simulated."""

import dataclasses
import hashlib
import itertools
from pathlib import Path
from typing import Any

import jax
import numpy as np
import pandas as pd

import jaxplan
from jaxplan import analysis, board, search

STUDY_NAMES = ("hvh", "gen", "learn", "tai")
# In the published games, an id from this number is a computer agent.
FIRST_AGENT_ID = 1000

# The settings of the simulation. Its parameters are near the default fits to the published data.
MEDIAN_PARAMS = {
    "pruning_threshold": 1.0,
    "stopping_probability": 0.01,
    "feature_drop": 0.25,
    "lapse_rate": 0.02,
    "passive_scale": 0.4,
    "center": 0.6,
    "connected_two": 1.5,
    "unconnected_two": 1.2,
    "three": 6.0,
    "four": 22.0,
}
SESSIONS = (1, 2, 3, 4, 5)
TIME_LIMITS = (5, 10, 20)
SKILL_PER_SESSION = 0.25
AGENT_SKILLS = (-2, -1, 0, 1, 2)
TASK_POSITION_COUNT = 80
STABILITY_THRESHOLD = 8


@dataclasses.dataclass(frozen=True)
class Study:
    """The inputs of all analyses. A participant's label, such as `gen/7`, is the same in all.

    Attributes:
        moves: The participants' moves, for each of `STUDY_NAMES`. Times are in milliseconds.
        visits: A row for each `participant` label in `learn` and `tai`, with its `study`, `person`,
            `session` or `time_limit`, and `elo`.
        games: A row for each game against an agent, as from `jaxplan.tabulate_games`.
        choices: The two-alternative choices, with the bitboards `black` and `white`.
        evaluations: The ratings of positions, likewise.
        outcomes: The result of perfect play from each position of `hvh`. A simulation has none.
        published_elo: The published rating of each player in `games`. A simulation has none.
        published_fits: The published fits, by participant and fold. A simulation has none.
    """

    moves: dict[str, jaxplan.Trials]
    visits: pd.DataFrame
    games: pd.DataFrame
    choices: pd.DataFrame
    evaluations: pd.DataFrame
    outcomes: np.ndarray | None = None
    published_elo: pd.Series | None = None
    published_fits: pd.DataFrame | None = None

    def compute_fingerprint(self) -> str:
        """Returns a hash of all the data, which a resumed run must match."""
        digest = hashlib.sha256()
        for moves in self.moves.values():
            digest.update(moves.fingerprint("participant", "fold", "response_time").encode())
        for name, value in vars(self).items():
            if name != "moves":
                digest.update(pd.DataFrame(value).to_csv().encode())
        return digest.hexdigest()


def split_studies(moves: jaxplan.Trials) -> dict[str, jaxplan.Trials]:
    """Returns the moves of each study, whose name starts its participants' labels."""
    labels = moves.column("participant").astype(str)
    return {name: moves[np.strings.startswith(labels, name)] for name in STUDY_NAMES}


def make_positions(table: pd.DataFrame) -> jaxplan.Trials:
    """Returns the positions in a table of choices or evaluations."""
    boards = board.from_bitboards(table["black"], table["white"])
    return jaxplan.make_moves(boards, participant=table["participant"])


def read_table(path: Path, study_name: str | None = None) -> pd.DataFrame:
    """Reads a CSV file, and prefixes its ids with `study_name` or else with its column `set`."""
    if not path.is_file():
        raise jaxplan.InputError(f"{path} does not exist. The manual lists the files of --data.")
    table = pd.read_csv(path, dtype={"participant": str})
    return table.assign(participant=(study_name or table["set"]) + "/" + table["participant"])


def read_games(directory: Path) -> tuple[pd.DataFrame, pd.Series]:
    """Returns the games against agents, and the published rating of each player."""
    tables = []
    published_elo: dict[str, float] = {}
    for file_name, study_name in (("gen.csv.gz", "gen"), ("time.csv.gz", "tai")):
        moves = jaxplan.read_moves(directory / file_name)
        elo_by_id = dict(zip(moves.column("participant"), moves.column("elo"), strict=True))
        labels = {
            name: f"{'agent' if int(name) >= FIRST_AGENT_ID else study_name}/{name}"
            for name in elo_by_id
        }
        published_elo |= {labels[name]: elo for name, elo in elo_by_id.items()}
        tables.append(jaxplan.tabulate_games(moves).replace({"black": labels, "white": labels}))
    return pd.concat(tables, ignore_index=True), pd.Series(published_elo)


def read_study(directory: Path) -> Study:
    """Reads the published data in `directory`."""
    visits = read_table(directory / "participants.csv")
    games, published_elo = read_games(directory / "games")
    return Study(
        moves=split_studies(jaxplan.read_moves(directory / "moves")),
        visits=visits.assign(study=visits["set"].str.rstrip("0123456789")),
        games=games,
        choices=read_table(directory / "generalization/2afc.csv", "gen"),
        evaluations=read_table(directory / "generalization/evaluation.csv", "gen"),
        outcomes=jaxplan.read_outcomes(directory / "published/hvh-outcomes.txt"),
        published_elo=published_elo,
        published_fits=read_table(directory / "published/fits.csv"),
    )


def make_params(skill: Any) -> dict[str, Any]:
    """Returns the parameters of players who search longer and drop less with a higher `skill`."""
    return MEDIAN_PARAMS | {
        "stopping_probability": np.clip(
            MEDIAN_PARAMS["stopping_probability"] * np.exp(-0.5 * skill), 0.001, 1
        ),
        "feature_drop": np.clip(MEDIAN_PARAMS["feature_drop"] - 0.08 * skill, 0.01, 0.9),
    }


def simulate_visits(participant_count: int, generator: np.random.Generator) -> pd.DataFrame:
    """Returns each participant's visits, with a `skill` that rises only with the session."""
    designs: dict[str, list[dict[str, int]]] = {
        "hvh": [{}],
        "gen": [{}],
        "learn": [{"session": session} for session in SESSIONS],
        "tai": [{"time_limit": time_limit} for time_limit in TIME_LIMITS],
    }
    rows: list[dict[str, Any]] = []
    units = itertools.product(designs, range(participant_count))
    for person, (study_name, _) in enumerate(units):
        skill = generator.normal()
        for visit in designs[study_name]:
            practice = SKILL_PER_SESSION * (visit.get("session", 1) - 1)
            labels = {"participant": f"{study_name}/{len(rows)}", "study": study_name}
            rows.append(labels | visit | {"person": person, "skill": skill + practice})
    return pd.DataFrame(rows)


def simulate_tasks(
    moves: jaxplan.Trials, skills: pd.Series, key: jax.Array, generator: np.random.Generator
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Returns the choices and the evaluations of everyone in `skills`, in positions of `moves`."""
    boards = moves.observation.board
    boards = generator.choice(boards[(boards == 0).sum(axis=1) > 1], TASK_POSITION_COUNT, False)
    options = [generator.choice(np.flatnonzero(cells == 0), 2, False) for cells in boards]
    table = pd.DataFrame(options, columns=["option1", "option2"])
    table["black"], table["white"] = board.to_bitboards(boards)
    table = table.merge(skills.reset_index(), how="cross")
    inputs = search.planner(), make_params(table.pop("skill").to_numpy()), make_positions(table)
    is_first = search.predict_choices(*inputs, table[["option1", "option2"]], key=key, samples=1)
    ratings = search.predict_evaluations(*inputs, key=key, samples=1)
    choices = table.assign(move=table["option1"].where(is_first == 1, table["option2"]))
    return choices, table.drop(columns=["option1", "option2"]).assign(rating=ratings)


def simulate_study(participant_count: int, key: jax.Array) -> Study:
    """Simulates planners who play every agent twice with each colour, and then do both tasks."""
    generator = np.random.default_rng(np.asarray(jax.random.key_data(key)))
    planner = search.planner()
    visits = simulate_visits(participant_count, generator)
    skills = visits.set_index("participant")["skill"]
    agents = {f"agent/{index}": skill for index, skill in enumerate(AGENT_SKILLS)}
    players = {
        name: jaxplan.Player(planner, make_params(skill))
        for name, skill in (skills.to_dict() | agents).items()
    }
    pairs = [*itertools.product(skills.index, agents), *itertools.product(agents, skills.index)]
    moves = jaxplan.play_games(players, key=key, games=2, pairs=pairs)
    games = jaxplan.tabulate_games(moves)
    elo = analysis.estimate_ratings(games).table.set_index("player")["elo"]

    moves = moves[np.isin(moves.column("participant"), skills.index)]
    params = make_params(skills[moves.column("participant")].to_numpy())
    params["stability_threshold"] = STABILITY_THRESHOLD
    expansions = search.summarize(planner, params, moves, key=key).expansions[:, 0]
    times = 1500 * np.sqrt(expansions + 0.5) * generator.lognormal(0, 0.5, len(moves))
    studies = split_studies(moves.replace(columns={"response_time": times}))
    task_skills = skills[skills.index.str.startswith("gen")]
    choices, evaluations = simulate_tasks(studies["gen"], task_skills, key, generator)
    visits = visits[visits["study"].isin(["learn", "tai"])]
    return Study(studies, visits.join(elo, on="participant"), games, choices, evaluations)
