"""Writes seeded draws, likelihoods, fits and training losses of each model family to a file.

It uses only the documented interface, so `benchmarks.equivalence` can run it on any release.
"""

import dataclasses
import sys
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np

import jaxplan
from jaxplan import nets, rl, search

Results = Iterator[tuple[str, Any]]


def compute_planner_results(key: jax.Array, moves: jaxplan.Trials) -> Results:
    """Yields named results of the planner, its variants and its combinators."""
    planner = search.planner()
    params = planner.init(key)
    planners = {
        "default": planner,
        "fixed budget": search.planner("fixed"),
        "batched": search.planner(lanes=16),
        "lesioned": search.planner(lesion="noise"),
        "improved": search.planner(extension="improved"),
        "tied": jaxplan.tie(jaxplan.fix(planner, center=0.3), "three", "four"),
        "mixed": jaxplan.mix(first=planner, second=search.planner("fixed")),
    }
    yield "self-play", moves.action
    for name, model in planners.items():
        yield f"{name} draws", jaxplan.simulate(model, model.init(key), moves, key=key, samples=4)
    yield "likelihood", jaxplan.log_likelihood(planner, params, moves, key=key, repeats=2).value
    yield "depth", search.planning_depth(planner, params, moves[:50], key=key)
    yield "gains", search.move_gains(params, moves.observation.board[9])
    for prior in ("group", "model"):
        fitted = jaxplan.fit(planner, moves, by="participant", key=key, prior=prior, repeats=0)
        yield f"{prior} fit", fitted.params
        yield f"{prior} intervals", fitted.intervals()[["low", "high"]].to_numpy()


def compute_learner_results(key: jax.Array, choices: jaxplan.Trials) -> Results:
    """Yields named results of learners, their combinators and the recurrent network."""
    learner = rl.q_learning()
    sticky = rl.learner(rl.delta_rule(rates="sign"), rl.softmax(rl.stickiness()))
    choices = choices.with_condition("block", levels=[0, 1])
    learners = {
        "plain": learner,
        "sticky": sticky,
        "kalman": rl.learner(rl.kalman_filter(), rl.probit(rl.curiosity(), rl.thompson())),
        "varied": jaxplan.lapse(jaxplan.vary(learner, "alpha", conditions=2)),
        "mixed": jaxplan.mix(plain=jaxplan.fix(learner, beta=4), sticky=sticky),
    }
    yield "rollout", choices.action
    for name, model in learners.items():
        params = model.init(key)
        yield f"{name} draws", jaxplan.simulate(model, params, choices, key=key, samples=4)
        yield f"{name} likelihood", jaxplan.log_likelihood(model, params, choices).value
    for prior in ("group", "model"):
        fitted = jaxplan.fit(learner, choices, by="participant", key=key, prior=prior)
        yield f"{prior} fit", fitted.params
        yield f"{prior} intervals", fitted.intervals()[["low", "high"]].to_numpy()
    held_out = jaxplan.cross_validate(sticky, choices, key=key).likelihood
    assert held_out
    yield "held-out likelihood", held_out.value
    history = jaxplan.train(nets.recurrent(), choices, key=key).history
    yield "recurrent losses", history[["train_loss", "validation_nll"]].to_numpy()


def compute_network_results(key: jax.Array, moves: jaxplan.Trials) -> Results:
    """Yields named results of the networks that predict moves."""
    plateau_recipe = nets.Recipe("sgd", learning_rate=0.1, epochs=30, patience=2)
    networks = {
        "mlp": nets.residual_mlp(2, 32, recipe=nets.Recipe(epochs=3)),
        "plateau": nets.residual_mlp(2, 32, recipe=plateau_recipe),
        "line": nets.line_net(recipe=dataclasses.replace(nets.LINE_RECIPE, epochs=2)),
    }
    for name, model in networks.items():
        trained = jaxplan.train(model, moves, key=key)
        columns = ["train_loss", "validation_nll", "step_scale"]
        yield f"{name} losses", trained.history[columns].to_numpy()
        yield f"{name} draws", jaxplan.simulate(model, trained.params, moves, key=key, samples=4)


def main(output_path: str) -> None:
    """Writes each result to the `.npz` file `output_path`, under its name."""
    jaxplan.use_all_cores()
    key = jax.random.key(7)
    planner = search.planner()
    moves = jaxplan.rollout(
        planner, planner.init(key), jaxplan.FOUR_IN_A_ROW, key=key, participants=4, blocks=6
    )
    task = rl.bandit([0.7, 0.3], trials=50)
    params = {"alpha": 0.3, "beta": 4.0}
    choices = jaxplan.rollout(rl.q_learning(), params, task, key=key, participants=12, blocks=2)
    results: dict[str, Any] = {
        "planner": dict(compute_planner_results(key, moves)),
        "learner": dict(compute_learner_results(key, choices)),
        "network": dict(compute_network_results(key, moves)),
    }
    arrays: dict[str, Any] = {
        jax.tree_util.keystr(path, simple=True, separator=": "): np.asarray(leaf)
        for path, leaf in jax.tree.leaves_with_path(results)
    }
    np.savez(output_path, **arrays)


if __name__ == "__main__":
    main(sys.argv[1])
