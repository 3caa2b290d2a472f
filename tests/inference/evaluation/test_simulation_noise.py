"""Model comparisons allow for the simulation noise in held-out scores."""

import jax
import numpy as np
import pandas as pd
import pytest

import jaxplan
from jaxplan.inference.evaluation.comparison import format_nll
from tests.support.coins import COIN, make_tosses


def make_fixed_simulator(bias):
    exact_model = jaxplan.fix(COIN, bias=bias)
    return jaxplan.Model(spec={}, sample=lambda *args: exact_model.sample(*args))


SIMULATORS = {"true": make_fixed_simulator(0.0), "biased": make_fixed_simulator(0.4)}


def score_simulators(trials, keys, repeats):
    return {
        name: jaxplan.cross_validate(model, trials, by="participant", key=key, repeats=repeats)
        for (name, model), key in zip(SIMULATORS.items(), keys, strict=True)
    }


def compute_exact_evidence(trials):
    log_likelihoods = {
        name: jaxplan.log_likelihood(COIN, {"bias": bias}, trials).value
        for name, bias in [("true", 0.0), ("biased", 0.4)]
    }
    return pd.DataFrame(log_likelihoods).groupby(trials.participant).sum()


def compute_protected_exceedance(results):
    return jaxplan.exceedance(results).set_index("model").protected


@pytest.mark.parametrize("seed", range(3))
def test_exceedance_does_not_attribute_simulation_noise_to_heterogeneity(seed):
    trials = make_tosses([0] * 30, 100)
    expected = compute_protected_exceedance(compute_exact_evidence(trials))
    results = score_simulators(trials, jax.random.split(jax.random.key(seed)), repeats=2)
    noisy_log_likelihoods = pd.DataFrame(
        {name: result.likelihood.value for name, result in results.items()}
    )
    uncorrected = compute_protected_exceedance(
        noisy_log_likelihoods.groupby(trials.participant).sum()
    )
    protected = compute_protected_exceedance(results)
    assert uncorrected["true"] < 0.9 < 0.99 < expected["true"]
    assert protected["true"] > 0.93


def test_exceedance_preserves_true_heterogeneity(key):
    trials = make_tosses([-0.2, 0.6] * 15, 200)
    results = score_simulators(trials, [key, key], repeats=2)
    assert jaxplan.exceedance(results).protected.max() < 0.6


def test_compare_rescores_only_when_noise_could_change_the_conclusion(key):
    trials = make_tosses([0] * 30, 100)
    expected_difference = -compute_exact_evidence(trials).sum().diff()["biased"] / len(trials)
    error_ratios = []
    for seed in range(6):
        results = score_simulators(trials, jax.random.split(jax.random.key(seed)), repeats=2)
        row = jaxplan.compare(results, baseline="true").set_index("model").loc["biased"]
        assert abs(row.difference - expected_difference) < 3 * row.se
        error_ratios.append(row.mc_se / results["biased"].likelihood.mc_se)
    assert min(error_ratios) < 0.75

    identical_results = {"first": results["true"], "second": results["true"]}
    table = jaxplan.compare(identical_results)
    assert (table[["difference", "se"]] == 0).all(axis=None)
    assert table.mc_se[0] == pytest.approx(results["true"].likelihood.mc_se)


def test_compare_rejects_different_fold_counts(key):
    trials = make_tosses([0, 1], 100)
    results = {
        str(fold_count): jaxplan.cross_validate(COIN, trials, key=key, folds=fold_count)
        for fold_count in (2, 10)
    }
    with pytest.raises(jaxplan.InputError, match="different numbers of folds"):
        jaxplan.compare(results)


def test_format_nll_clusters_the_standard_error_by_participant(key):
    trials = make_tosses(np.linspace(-2, 2, 10), 50)
    likelihood = jaxplan.log_likelihood(SIMULATORS["biased"], {}, trials, key=key)
    expected_se = pd.Series(likelihood.value).groupby(trials.participant).mean().sem()
    assert format_nll(likelihood, trials, "toss") == (
        f"{likelihood.nll:.4f} per toss "
        f"(SE {expected_se:.4f} across participants; simulation error {likelihood.mc_se:.4f})"
    )
