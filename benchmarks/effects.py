"""False positive rates and power of `estimate_effects`, with four times the trials in one group."""

import functools
from typing import Literal, NamedTuple

import jax
import numpy as np
import pandas as pd
import tyro
from jax import Array

import jaxplan
from benchmarks.populations import make_depth_measure, sample_planners
from jaxplan import rl, search


class TrueEffect(NamedTuple):
    """The parameter that differs in the second group, and the amount that is added to it."""

    parameter: str
    size: float


# The number of trials per participant in each of the two groups.
TRIAL_COUNTS = (50, 200)
BLOCK_LENGTH = 50
TRUE_EFFECTS = {"learner": TrueEffect("beta", 1.5), "planner": TrueEffect("center", 0.5)}


def simulate_study(
    family: str, key: Array, group_size: int, effect: float
) -> tuple[jaxplan.Model, jaxplan.Trials]:
    """Returns a model, and the trials of two groups that differ only by `effect`."""
    generator = np.random.default_rng(np.asarray(jax.random.key_data(key)))
    participant_count = 2 * group_size
    model: jaxplan.Model
    if family == "learner":
        model = rl.q_learning()
        task = rl.bandit([0.7, 0.3], trials=BLOCK_LENGTH)
        params = {
            "alpha": generator.beta(3, 6, participant_count),
            "beta": generator.lognormal(1.3, 0.4, participant_count),
        }
        block_count = max(TRIAL_COUNTS) // BLOCK_LENGTH
    else:
        model = search.planner()
        task = jaxplan.FOUR_IN_A_ROW
        params = sample_planners("best", generator, participant_count)
        block_count = max(TRIAL_COUNTS) // 8
    params[TRUE_EFFECTS[family].parameter][group_size:] += effect
    trials = jaxplan.rollout(
        model, params, task, key=key, participants=participant_count, blocks=block_count
    )
    group = trials.participant // group_size
    trial_index = pd.Series(group).groupby(trials.participant).cumcount().to_numpy()
    trial_mask = trial_index < np.take(TRIAL_COUNTS, group)
    return model, trials.replace(columns={"group": group})[trial_mask]


def compare_with_posterior(group_size: int, study_count: int) -> None:
    """Prints learners' effects beside the differences of group means from `sample_posterior`."""
    for seed in range(study_count):
        key = jax.random.key(seed)
        model, trials = simulate_study("learner", key, group_size, TRUE_EFFECTS["learner"].size)
        table = jaxplan.estimate_effects(model, trials, "group", key=key).table
        posterior = jaxplan.sample_posterior(model, trials, key=key, group="group", draws=500)
        draws = [np.diff(posterior.posterior[f"mean_{name}"]) for name in table["quantity"]]
        table["posterior_mean"] = [values.mean() for values in draws]
        table["posterior_std"] = [values.std() for values in draws]
        print(table.round(3).to_string(index=False), flush=True)


def main(
    family: Literal["learner", "planner"] = "learner",
    null_studies: int = 200,
    planted_studies: int = 50,
    posterior_studies: int = 0,
    group_size: int = 30,
    first_seed: int = 100,
) -> None:
    """Prints the fraction of 90% intervals that exclude 0.

    Args:
        family: The model to simulate and fit, which is Q-learning or the planner.
        null_studies: The number of studies whose groups come from one population.
        planted_studies: The number of studies in which one parameter differs.
        posterior_studies: The number of learner studies to compare with `sample_posterior`.
        group_size: The number of participants in each of the two groups.
        first_seed: The seed of the first study.
    """
    jaxplan.use_all_cores()
    measures = {"planning_depth": make_depth_measure(50, 1)} if family == "planner" else None
    estimate_effects = functools.partial(jaxplan.estimate_effects, measures=measures, draws=80)
    true_effect = TRUE_EFFECTS[family]
    for effect, study_count in [(0.0, null_studies), (true_effect.size, planted_studies)]:
        tables = []
        for seed in range(first_seed, first_seed + study_count):
            key = jax.random.key(seed)
            model, trials = simulate_study(family, key, group_size, effect)
            tables.append(estimate_effects(model, trials, "group", key=key).table)
        if tables:
            table = pd.concat(tables).eval("excludes_zero = low > 0 or high < 0")
            summary = table.groupby("quantity", sort=False)[["excludes_zero", "estimate", "se"]]
            print(f"{true_effect.parameter} differs by {effect:g} in {study_count} studies")
            print(summary.mean().assign(estimate_std=summary.std()["estimate"]).round(4))
            print(f"All quantities: {table['excludes_zero'].mean():.3f}", flush=True)
    compare_with_posterior(group_size, posterior_studies)


if __name__ == "__main__":
    tyro.cli(main)
