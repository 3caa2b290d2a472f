"""Whether the ranking detects a bias added to simulated planners, and finds none without one."""

import jax
import numpy as np
import tyro

import jaxplan
from jaxplan import analysis, search
from jaxplan.core.transforms import BoundedTransform

# The weights that produce each mechanism's bias.
BIASES = {
    "opening": {"opening_left": 2.0, "opening_corner": 2.0},
    "last_move": {"last_move_other": 1.5},
    "squares": {f"squares_{square}": 0.8 for square in range(18, 27)},
    "orientation": {"orientation_make_vertical": 0.8},
    "dead_threes": {"dead_threes_make": 1.5, "dead_threes_block": 1.5},
}


def main(people: int = 30, games: int = 8, nulls: int = 4, seed: int = 0) -> None:
    """Simulates a study for each bias, cross-validates the main model, and ranks the mechanisms.

    Args:
        people: The number of participants, each with parameters from the planner's prior.
        games: The number of games per participant.
        nulls: The number of additional studies with no bias.
        seed: The random seed for the parameters and the games.
    """
    jaxplan.use_all_cores()
    planner = search.planner()
    biased_planner = search.planner(extension=list(BIASES))
    space = BoundedTransform(planner.spec)
    for study_index, bias_name in enumerate([*BIASES, *["nothing"] * nulls]):
        key = jax.random.fold_in(jax.random.key(seed), study_index)
        generator = np.random.default_rng([seed, study_index])
        prior_draws = space.to_params(space.sample(generator, people))
        params = {**biased_planner.init(key), **prior_draws, **BIASES.get(bias_name, {})}
        moves = jaxplan.rollout(
            biased_planner,
            params,
            jaxplan.FOUR_IN_A_ROW,
            key=key,
            participants=people,
            blocks=games,
        )
        result = jaxplan.cross_validate(planner, moves, by="participant", key=key, repeats=1)
        ranking = analysis.rank_mechanisms(analysis.held_out("planner", result, key=key), key=key)
        top_gains = ", ".join(
            f"{row.mechanism} {row.nll_gain:.4f} ± {row.se:.4f}"
            for row in ranking.table[:2].itertuples()
        )
        print(f"{bias_name}, {len(moves)} moves: {top_gains}; found {ranking.findings}", flush=True)


if __name__ == "__main__":
    tyro.cli(main)
