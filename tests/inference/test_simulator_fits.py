"""Fits of models without an exact likelihood, by BADS or through a surrogate."""

import dataclasses
import logging

import numpy as np
import pytest
from scipy.special import logit, spence

import jaxplan
from jaxplan import InputError
from jaxplan.inference.optimizers import bads
from jaxplan.inference.simulation import sampling
from tests.support.coins import (
    COIN,
    SIMULATED_COIN,
    compute_coin_log_probs,
    compute_heads_fractions,
    make_tosses,
)

TRIALS = make_tosses([1.0], 300)
OPTIMAL_BIAS = logit(compute_heads_fractions(TRIALS)[0])
JOURNAL_NAME = "fit-0.jsonl"
BIASED_SURROGATE = dataclasses.replace(
    COIN, log_probs=lambda params, *_: compute_coin_log_probs(params["bias"] + 0.25)
)
COIN_WITH_BIASED_SURROGATE = dataclasses.replace(SIMULATED_COIN, surrogate=BIASED_SURROGATE)


def fit_with_journal(directory, key, model=SIMULATED_COIN, trials=TRIALS):
    return jaxplan.fit(model, trials, key=key, evaluations=50, journal=directory)


@dataclasses.dataclass
class BadsRun:
    fitted: jaxplan.Fit
    journal: bytes
    root_handlers: list


@pytest.fixture(scope="module")
def bads_run(key, tmp_path_factory):
    directory = tmp_path_factory.mktemp("journal")
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr(logging.root, "handlers", [])
        fitted = fit_with_journal(directory, key)
        return BadsRun(fitted, (directory / JOURNAL_NAME).read_bytes(), logging.root.handlers)


def test_bads_estimates_bias_without_intervals(bads_run):
    assert bads_run.fitted.method == "bads"
    assert bads_run.fitted.params["bias"] == pytest.approx(OPTIMAL_BIAS, abs=0.2)
    with pytest.raises(InputError, match="method='bads' does not compute"):
        bads_run.fitted.intervals()


def test_bads_does_not_configure_root_logger(bads_run):
    assert not bads_run.root_handlers


def test_interrupted_fit_resumes_to_same_result(bads_run, key, tmp_path, monkeypatch):
    evaluated_points = []
    evaluate_cost = bads._NoisyCost.__call__

    def record_evaluation(cost, x, key):
        evaluated_points.append(x)
        return evaluate_cost(cost, x, key)

    monkeypatch.setattr(bads._NoisyCost, "__call__", record_evaluation)
    path = tmp_path / JOURNAL_NAME
    path.write_bytes(bads_run.journal[: len(bads_run.journal) * 4 // 5])
    assert fit_with_journal(tmp_path, key).table.equals(bads_run.fitted.table)
    assert path.read_bytes() == bads_run.journal
    assert 0 < len(evaluated_points) < 15


def test_journal_rejects_different_data_or_model(bads_run, key, tmp_path):
    (tmp_path / JOURNAL_NAME).write_bytes(bads_run.journal)
    with pytest.raises(InputError, match="differs in: data"):
        fit_with_journal(tmp_path, key, trials=TRIALS[1:])
    negated_model = jaxplan.Model(
        spec=COIN.spec, sample=lambda params, *args: COIN.sample({"bias": -params["bias"]}, *args)
    )
    with pytest.raises(InputError, match="differs in: model's choices"):
        fit_with_journal(tmp_path, key, model=negated_model)


def test_journal_does_not_overwrite_unrelated_file(key, tmp_path):
    path = tmp_path / JOURNAL_NAME
    path.write_text("my notes")
    with pytest.raises(InputError, match="not a fit's journal"):
        fit_with_journal(tmp_path, key)
    assert path.read_text() == "my notes"


def test_bads_resamples_trials_and_preserves_fixed_values(key):
    # A fit to the first 4,000 trials alone would give a different estimate.
    trials = make_tosses([-1, 2, 2], 4000)
    coin = dataclasses.replace(SIMULATED_COIN, legal=lambda _: np.ones(2, bool))
    model = jaxplan.fix(jaxplan.lapse(coin), lapse_rate=0.2)
    fitted = jaxplan.fit(model, trials, key=key, subsample=4000, evaluations=50, repeats=0)
    expected_bias = logit((trials.action.mean() - 0.1) / 0.8)
    assert fitted.params["bias"] == pytest.approx(expected_bias, abs=0.25)


@pytest.fixture(scope="module")
def noisy_cost(key):
    return bads._NoisyCost(SIMULATED_COIN, TRIALS, key, subsample=10_000)


def test_noisy_cost_matches_exact_nll_and_std(noisy_cost, key):
    estimate = noisy_cost(np.array([OPTIMAL_BIAS]), key)
    log_probs = jaxplan.log_likelihood(COIN, {"bias": OPTIMAL_BIAS}, TRIALS).value
    expected_std = np.sqrt(np.sum(spence(np.exp(log_probs)) / noisy_cost.repeats))
    assert estimate.std == pytest.approx(expected_std, rel=0.05)
    assert abs(estimate.value + log_probs.sum()) < 4 * estimate.std


def test_noisy_cost_aborts_far_above_chance_nll(noisy_cost, key, monkeypatch):
    draw_counts = []
    draw_actions = sampling.Sampler.draw

    def record_draws(sampler, count, get_requests):
        draw_counts.append(count)
        return draw_actions(sampler, count, get_requests)

    monkeypatch.setattr(sampling.Sampler, "draw", record_draws)
    noisy_cost(np.array([OPTIMAL_BIAS]), key)
    baseline_draw_count = sum(draw_counts)
    draw_counts.clear()
    estimate = noisy_cost(np.array([-5.0]), key)
    assert estimate.value == pytest.approx(300 * (np.log(2) + 0.3), rel=0.05)
    # A complete evaluation would need over 50 times the baseline.
    assert sum(draw_counts) < 2 * baseline_draw_count


def test_allocated_repeats_have_lower_variance_than_uniform_repeats():
    probability = np.geomspace(0.002, 0.9, 50)
    repeats = bads.allocate_repeats(probability, 100_000)
    assert np.sum(repeats / probability) == pytest.approx(100_000, rel=0.02)
    uniform_repeats = 100_000 / np.sum(1 / probability)
    variance = spence(probability)
    assert np.sum(variance / repeats) < 0.75 * np.sum(variance / uniform_repeats)


def test_surrogate_fit_is_scored_by_simulator(key):
    fitted = jaxplan.fit(COIN_WITH_BIASED_SURROGATE, TRIALS, key=key, repeats=2000)
    assert fitted.method == "surrogate"
    assert fitted.params["bias"] == pytest.approx(OPTIMAL_BIAS - 0.25, abs=0.02)
    exact_nll = jaxplan.log_likelihood(COIN, fitted.params, TRIALS).nll
    surrogate_nll = jaxplan.log_likelihood(BIASED_SURROGATE, fitted.params, TRIALS).nll
    tolerance = 3 * fitted.table.mc_se[0]
    assert abs(fitted.table.nll[0] - exact_nll) < tolerance < (exact_nll - surrogate_nll) / 2


def test_refine_corrects_biased_surrogate(key):
    fitted = jaxplan.fit(
        COIN_WITH_BIASED_SURROGATE, TRIALS, key=key, method="refine", evaluations=2000, repeats=0
    )
    assert fitted.params["bias"] == pytest.approx(OPTIMAL_BIAS, abs=0.08)
