"""Invalid arguments to public functions raise an `InputError` that states the cause."""

import numpy as np
import pytest

import jaxplan
from jaxplan import InputError, rl, search


def test_invalid_arguments_to_inference_functions_raise(start, key):
    planner = search.planner()
    learner = rl.q_learning()
    params = {"alpha": 0.5, "beta": 1}
    moves = jaxplan.make_moves(np.zeros((2, 36)), [0, 1])
    choices = jaxplan.make_trials(rl.Cue([0] * 3), [0, 1, 0], [1.0, 0, 1])
    for message, (function, *arguments, options) in {
        "Did you mean 'center'": (jaxplan.simulate, planner, start | {"centre": 1}, moves, {}),
        "missing: beta": (jaxplan.log_likelihood, learner, {"alpha": 0.5}, choices, {}),
        "between 0 and 1": (jaxplan.log_likelihood, learner, params | {"alpha": 2}, choices, {}),
        "'four' is NaN": (jaxplan.simulate, planner, start | {"four": np.nan}, moves, {}),
        "selection is empty": (jaxplan.fit, learner, choices[:0], {}),
        "too few for 5": (jaxplan.cross_validate, learner, choices, {"by": "participant"}),
        "not moves": (jaxplan.fit, planner, choices, {}),
        "for a learning task": (jaxplan.fit, learner, moves, {}),
        "limit is 100,000": (jaxplan.log_likelihood, planner, start, moves, {"repeats": 10**9}),
        "limit is 10,000": (jaxplan.fit, learner, choices, {"starts": 10**9}),
        "limit is 1,000,000,000": (jaxplan.self_play, planner, start, {"games": 10**11}),
        "a list of numbers": (jaxplan.split_games, moves, {"shares": 0.8}),
    }.items():
        with pytest.raises(InputError, match=message):
            function(*arguments, key=key, **options)


def test_invalid_arguments_to_data_functions_raise(start, tmp_path):
    planner = search.planner()
    moves = jaxplan.make_moves(np.zeros((2, 36)), [0, 1])
    for message, call in {
        "3 entries, for 2": lambda: moves[np.ones(3, bool)],
        "participant is missing": lambda: jaxplan.make_trials(None, [0, 1], participant=[1, None]),
        "fold must be": lambda: jaxplan.make_trials(None, [0], fold=[np.inf]),
        "Expected a path, not Trials": lambda: jaxplan.write_moves(moves, "moves.csv"),
        "must be a number": lambda: jaxplan.write_params(tmp_path, planner, start | {"four": "a"}),
    }.items():
        with pytest.raises(InputError, match=message):
            call()
