import collections
import dataclasses
import os
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special, stats

import jaxplan
from jaxplan import rl, search
from jaxplan.runtime.devices import count_usable_cores
from tests.support import reference_search

TABLE = jaxplan.Model(
    spec={}, log_probs=lambda params, p, state=None: jnp.log(jnp.stack([p, 1 - p]))
)


def make_simulator(model):
    return dataclasses.replace(model, log_probs=None)


@pytest.mark.parametrize("repeats", [1, 5])
@pytest.mark.parametrize("p", [0.9, 0.3, 0.01])
def test_estimate_is_unbiased_with_calibrated_variance(p, repeats, key):
    count = 40_000 // repeats
    trials = jaxplan.make_trials(np.full(count, p), np.zeros(count, int))
    result = jaxplan.log_likelihood(make_simulator(TABLE), {}, trials, key=key, repeats=repeats)
    z = (result.nll + np.log(p)) / result.mc_se
    ratio = result.variance.mean() / result.value.var()
    print(f"p {p}, repeats {repeats}: error {z:+.2f} SE, stated / true variance {ratio:.3f}")
    assert abs(z) < 3.5
    assert ratio == pytest.approx(1, abs=0.06)


@pytest.mark.parametrize("p", [0.5, 0.05])
def test_variance_equals_that_of_the_negative_binomial_estimator(p, key):
    repeats = 8
    trials = jaxplan.make_trials(np.full(8000, p), np.zeros(8000, int))
    result = jaxplan.log_likelihood(make_simulator(TABLE), {}, trials, key=key, repeats=repeats)
    miss_counts = np.arange(5000)
    estimates = special.digamma(repeats) - special.digamma(repeats + miss_counts)
    expected = stats.nbinom.pmf(miss_counts, repeats, p) @ (estimates - np.log(p)) ** 2
    assert result.value.var() == pytest.approx(expected, rel=0.06)
    # The mean of separate repeats has the variance Li2(1 - p) / repeats.
    assert expected < 0.95 * special.spence(p) / repeats


def test_estimate_follows_the_history_of_a_learner(choices, key):
    model = rl.q_learning()
    params = {"alpha": 0.4, "beta": 3.0}
    exact = jaxplan.log_likelihood(model, params, choices)
    estimate = jaxplan.log_likelihood(make_simulator(model), params, choices, key=key, repeats=200)
    z = (estimate.value - exact.value) / np.sqrt(estimate.variance + 1e-5)
    assert abs(estimate.nll - exact.nll) < 3.5 * estimate.mc_se
    assert z.std() == pytest.approx(1, abs=0.1)
    assert exact.mc_se == 0


def test_early_stopping_changes_no_estimate(start, moves, key):
    planner = search.planner()
    fast, slow = (
        jaxplan.log_likelihood(model, start, moves[:300], key=key, repeats=2)
        for model in (planner, dataclasses.replace(planner, probe=None))
    )
    np.testing.assert_array_equal(fast.value, slow.value)


def test_one_key_gives_independent_simulation_and_scoring(key):
    trials = jaxplan.make_trials(np.full(5000, 0.5), np.zeros(5000, int))
    drawn = jaxplan.simulate(make_simulator(TABLE), {}, trials, key=key)[:, 0]
    result = jaxplan.log_likelihood(
        make_simulator(TABLE), {}, trials.replace(action=drawn), key=key
    )
    assert result.nll == pytest.approx(np.log(2), abs=0.05)


def test_a_move_that_is_never_drawn_is_an_error(start, key):
    ignores_win = jaxplan.make_moves(
        [reference_search.build_board([0, 9, 1, 10, 2, 20])] * 500, [35] * 500
    )
    params = {**start, "lapse_rate": 0, "feature_drop": 0, "four": 30}
    with pytest.raises(ValueError, match=r"action 35 on trial \d+ was never drawn.*lapse_rate"):
        jaxplan.log_likelihood(search.planner(), params, ignores_win, key=key)


@pytest.mark.parametrize("model", [TABLE, make_simulator(TABLE)])
def test_unscored_trials_contribute_zero(model, key):
    trials = jaxplan.make_trials(np.array([1.0, 0.0, 0.5]), [0, 0, -1])
    result = jaxplan.log_likelihood(model, {}, trials.replace(scored=np.arange(3) == 0), key=key)
    assert result.value.tolist() == [0, 0, 0]


def test_simulate_follows_the_probabilities(key):
    trials = jaxplan.make_trials(np.array([0.1, 0.6]), [0, 0])
    draws = jaxplan.simulate(TABLE, {}, trials, key=key, samples=20_000)
    for row, p in zip(draws, [0.1, 0.6], strict=True):
        assert stats.binomtest(int((row == 0).sum()), len(row), p).pvalue > 1e-3
    inside = jax.jit(lambda t, k: jaxplan.simulate(TABLE, {}, t, key=k, samples=9))(trials, key)
    np.testing.assert_array_equal(inside, draws[:, :9])


PROGRAM = """
import jax
before = dict(jax.config.values)
import jaxplan
from jaxplan import nets, rl, search
assert {name: jax.config.values[name] for name in before} == before
jaxplan.use_all_cores()
key, planner = jax.random.key(3), search.planner()
moves = jaxplan.self_play(planner, planner.init(key), key=key, games=30)
draws = jaxplan.simulate(planner, planner.init(key), moves, key=key, samples=40)
value = jaxplan.log_likelihood(planner, planner.init(key), moves, key=key).value
print(jax.device_count(), moves.action.tolist(), draws.tolist(), value.tolist())
# A fit would propagate any rounding difference to its estimates.
from jaxplan.inference.optimizers.objective import compute_prior_cost
print(compute_prior_cost(planner, draws[:30, :10] / 36, None).hessian.tolist())
"""


ProgramOutput = collections.namedtuple("ProgramOutput", "device_count draws hessian")


def run_program(**variables):
    process = subprocess.run(
        [sys.executable, "-c", PROGRAM],
        env={**os.environ, **variables},
        capture_output=True,
        text=True,
    )
    assert process.returncode == 0, process.stderr
    return ProgramOutput(*process.stdout.replace(" ", "\n", 1).splitlines())


@pytest.mark.slow
def test_any_number_of_devices_and_64_bits_give_the_same_result():
    one_device = run_program(JAX_NUM_CPU_DEVICES="1")
    three_devices = run_program(JAX_NUM_CPU_DEVICES="3")
    float64 = run_program(JAX_ENABLE_X64="1")
    assert (one_device.device_count, three_devices.device_count) == ("1", "3")
    assert (
        one_device.draws == three_devices.draws == float64.draws
        and one_device.hessian == three_devices.hessian
    )
    assert int(float64.device_count) == count_usable_cores()


def test_invalid_arguments_raise(start, moves, choices, key):
    planner = search.planner()
    learner = rl.q_learning()
    rates = {"alpha": 0.1, "beta": 1}
    for message, call in {
        "key must be": lambda: jaxplan.log_likelihood(planner, start, moves),
        "key must be one": lambda: jaxplan.simulate(planner, start, moves, key=0),
        "samples must": lambda: jaxplan.simulate(planner, start, moves, key=key, samples=0),
        "at most": lambda: jaxplan.simulate(planner, start, moves, key=key, samples=10**8),
        "repeats must": lambda: jaxplan.log_likelihood(planner, start, moves, repeats=1.5),
        "empty": lambda: jaxplan.simulate(planner, start, moves[:0], key=key),
        "not moves": lambda: jaxplan.simulate(planner, start, choices, key=key),
        "learning task": lambda: jaxplan.log_likelihood(learner, rates, moves),
        "has no `log_probs`": lambda: jaxplan.log_probs(planner, start, moves),
        "Expected a Model": lambda: jaxplan.simulate(search.planner, start, moves, key=key),
        "Expected Trials": lambda: jaxplan.simulate(planner, start, "moves.tsv", key=key),
    }.items():
        with pytest.raises(jaxplan.InputError, match=message):
            call()
