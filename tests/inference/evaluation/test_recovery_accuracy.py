"""The accuracy of parameter recovery and model recovery."""

import dataclasses

import numpy as np
import pytest
from scipy import special, stats

import jaxplan
from jaxplan import InputError, rl
from tests.support.coins import COIN, SIMULATED_COIN

LEARNER = rl.q_learning()
TASK = rl.bandit([0.7, 0.3], trials=50)


def test_recover_reports_correlation_and_coverage_for_learner(key):
    generator = np.random.default_rng(0)
    params = {"alpha": generator.uniform(0.1, 0.7, 100), "beta": generator.uniform(2, 6, 100)}
    measures = {"product": lambda params: params["alpha"] * params["beta"]}
    recovery = jaxplan.recover(LEARNER, TASK, key=key, trials=480, params=params, measures=measures)
    table = recovery.table.set_index("parameter")
    assert (recovery.fit.table.trials == 480).all()
    assert (table.correlation > 0.85).all()
    assert table.coverage.between(0.8, 0.97).all()
    expected_correlation = np.corrcoef(params["beta"], recovery.fit.params["beta"])[0, 1]
    assert table.correlation["beta"] == pytest.approx(expected_correlation)


def test_recover_raises_without_task(choices, key):
    with pytest.raises(InputError, match="task must be a Task"):
        jaxplan.recover(LEARNER, choices, key=key)


def test_model_recovery_matches_exact_selection_rates_of_aic(key):
    models = {"fair": jaxplan.fix(COIN, bias=0), "biased": COIN}
    options = {"participants": 1000, "trials": 50, "params": {"biased": {"bias": 0.6}}}
    confusion = jaxplan.recover_models(models, TASK, key=key, criterion="aic", **options)
    heads_counts = np.arange(51)
    max_log_likelihood = stats.binom.logpmf(heads_counts, 50, heads_counts / 50)
    is_biased_selected = max_log_likelihood - stats.binom.logpmf(heads_counts, 50, 0.5) > 1
    expected_rates = [
        stats.binom.pmf(heads_counts, 50, probability)[is_biased_selected].sum()
        for probability in (0.5, special.expit(0.6))
    ]
    np.testing.assert_allclose(confusion["biased"], expected_rates, atol=0.04)
    np.testing.assert_allclose(confusion.sum(axis=1), 1)


@pytest.mark.slow
def test_model_recovery_of_a_simulator_matches_that_of_its_exact_model(key):
    simulator = dataclasses.replace(SIMULATED_COIN, surrogate=COIN)
    options = {"participants": 150, "trials": 20, "params": {"biased": {"bias": 1.0}}}
    exact, simulated = (
        jaxplan.recover_models(
            {"fair": jaxplan.fix(COIN, bias=0), "biased": model},
            TASK,
            key=key,
            criterion="aic",
            repeats=100,
            **options,
        )
        for model in (COIN, simulator)
    )
    np.testing.assert_allclose(simulated, exact, atol=0.08)
