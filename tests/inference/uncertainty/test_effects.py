"""`estimate_effects` and `Fit.differences` agree with classical tests and regression."""

import numpy as np
import pytest
from scipy import stats
from scipy.special import expit, logit

import jaxplan
from jaxplan import InputError, Normal, Param
from tests.support.coins import (
    COIN,
    SIMULATED_COIN,
    compute_coin_log_probs,
    compute_heads_fractions,
    make_tosses,
)

# With this many trials, the standard error of a participant's estimate is negligible.
LARGE_TRIAL_COUNT = 2000


def make_trials_with_covariates(biases, trials_per_participant, seed=0, **covariates):
    columns = {
        name: np.repeat(values, trials_per_participant) for name, values in covariates.items()
    }
    return make_tosses(biases, trials_per_participant, seed, **columns)


def test_two_group_effect_matches_welch_test(key):
    generator = np.random.default_rng(0)
    biases = np.r_[generator.normal(0, 0.3, 12), generator.normal(0.8, 0.8, 12)]
    trials = make_trials_with_covariates(
        biases, LARGE_TRIAL_COUNT, group=np.repeat(["young", "old"], 12)
    )
    young, old = np.split(logit(compute_heads_fractions(trials)), 2)
    expected = stats.ttest_ind(young, old, equal_var=False)
    row = jaxplan.estimate_effects(COIN, trials, "group", key=key).table.iloc[0]
    assert (row.quantity, row.term) == ("bias", "group[T.young]")
    assert (row.low, row.high) == pytest.approx(expected.confidence_interval(0.9), abs=0.02)
    assert np.log(row.p_value) == pytest.approx(np.log(expected.pvalue), abs=0.5)

    difference = jaxplan.fit(COIN, trials, by="participant", key=key).differences("group").iloc[0]
    assert (difference["first"], difference["second"]) == ("young", "old")
    assert (difference.low, difference.high) == pytest.approx((-row.high, -row.low), abs=0.005)


def test_repeated_measures_effect_matches_paired_t_test(key):
    generator = np.random.default_rng(0)
    biases = generator.normal(0, 0.8, (12, 1)) + generator.normal([0.3, 0], 0.15, (12, 2))
    drug = np.resize(["active", "placebo"], 12 * LARGE_TRIAL_COUNT)
    trials = make_tosses(
        np.tile(biases, LARGE_TRIAL_COUNT // 2), LARGE_TRIAL_COUNT, drug=drug
    ).with_condition("drug")
    rates = trials.action.reshape(12, -1, 2).mean(axis=1)
    active, placebo = logit(rates).T
    expected = stats.ttest_rel(placebo, active).confidence_interval(0.9)
    by = ["participant", "drug"]
    varied_model = jaxplan.vary(COIN, "bias", conditions=2)
    tables = [
        jaxplan.estimate_effects(COIN, trials, "drug", by=by, key=key).table,
        jaxplan.fit(COIN, trials, by=by, key=key).differences("drug"),
        jaxplan.fit(varied_model, trials, by="participant", key=key).differences(),
    ]
    for table in tables:
        assert (table.low[0], table.high[0]) == pytest.approx(expected, abs=0.015)

    # One fit to all participants compares the pooled rates, and its interval is still paired.
    pooled = jaxplan.fit(varied_model, trials, key=key).differences().iloc[0]
    assert pooled.difference == pytest.approx(np.diff(logit(rates.mean(axis=0)))[0], abs=3e-3)
    assert pooled.high - pooled.low == pytest.approx(np.ptp(expected), rel=0.2)


def test_continuous_covariates_and_measures_match_regression(key):
    generator = np.random.default_rng(0)
    age = generator.uniform(20, 70, 60)
    group = generator.integers(0, 2, 60)
    biases = 0.02 * (age - 40) - 0.5 * group + generator.normal(0, 0.3, 60)
    trials = make_trials_with_covariates(biases, LARGE_TRIAL_COUNT, age=age, group=group)
    measures = {"rate": lambda params: expit(params["bias"])}
    table = jaxplan.estimate_effects(COIN, trials, "age + group", key=key, measures=measures).table
    assert list(table) == ["quantity", "term", "estimate", "se", "low", "high", "p_value"]
    predictors = np.column_stack([np.ones(60), age, group])
    rates = compute_heads_fractions(trials)
    for name, values in {"bias": logit(rates), "rate": rates}.items():
        coefficients, (residual_sum_of_squares,), *_ = np.linalg.lstsq(predictors, values)
        unscaled_variance = np.diag(np.linalg.inv(predictors.T @ predictors))
        expected_se = np.sqrt(unscaled_variance * residual_sum_of_squares / (60 - 3))
        rows = table[table.quantity == name]
        np.testing.assert_allclose(rows.estimate, coefficients[1:], rtol=0.04)
        np.testing.assert_allclose(rows.se, expected_se[1:], rtol=0.2)


@pytest.mark.slow
def test_false_positive_rate_is_nominal_with_unequal_trial_counts(key):
    # The likelihood of a rare event is skewed, so estimates from few trials are biased.
    generator = np.random.default_rng(0)
    is_significant = []
    for seed in range(120):
        trials = make_trials_with_covariates(
            generator.normal(-2, 0.5, 40), 80, seed, group=np.arange(40) // 20
        )
        trials = trials[(trials.participant >= 20) | (np.arange(len(trials)) % 80 < 20)]
        row = jaxplan.estimate_effects(COIN, trials, "group", key=key).table.iloc[0]
        is_significant.append(row.low > 0 or row.high < 0)
    assert 0.05 <= np.mean(is_significant) <= 0.15


def test_group_prior_does_not_shrink_a_difference(key):
    trials = make_trials_with_covariates(
        np.repeat([-0.3, 0.3], 300), 20, group=np.repeat(["a", "b"], 300)
    )
    fitted = jaxplan.fit(COIN, trials, by="participant", key=key, prior="group")
    row = fitted.differences("group").iloc[0]
    assert np.diff(fitted.params["bias"].reshape(2, -1).mean(axis=1)) < 0.4
    assert 0.4 < row.low < 0.6 < row.high < 0.8


def test_unequal_shrinkage_causes_no_spurious_difference(key):
    trials = make_trials_with_covariates([0.8] * 200, 200, group=np.repeat(["few", "many"], 100))
    trials = trials[(trials.participant >= 100) | (np.arange(len(trials)) % 200 < 30)]
    model = jaxplan.with_prior(COIN, bias=Normal(0, 0.3))
    fitted = jaxplan.fit(model, trials, by="participant", key=key)
    assert np.diff(fitted.params["bias"].reshape(2, -1).mean(axis=1)) > 0.25
    assert abs(fitted.differences("group").difference[0]) < 0.12


def test_unidentified_difference_keeps_the_width_of_its_prior(key):
    spec = {"bias": COIN.spec["bias"], "redundant_bias": Param(0.0, prior=Normal(0, 1))}
    model = jaxplan.Model(
        spec=spec,
        log_probs=lambda params, *_: compute_coin_log_probs(
            params["bias"] + params["redundant_bias"]
        ),
    )
    trials = make_trials_with_covariates([0, 0, 0, 1, 1, 1], 50, group=np.repeat(["a", "b"], 3))
    row = jaxplan.fit(model, trials, by="participant", key=key).differences("group").iloc[1]
    assert row.low < -2.5 < 2.5 < row.high
    assert row.unidentified == 1


def test_every_pair_of_three_groups_is_compared(key):
    biases = np.repeat([0, 1, -1], 10) + np.resize([-0.2, 0.2], 30)
    trials = make_trials_with_covariates(biases, 500, group=np.repeat(["x + y", "b", "c"], 10))
    table = jaxplan.fit(COIN, trials, by="participant", key=key).differences("group")
    assert table[["first", "second"]].to_numpy().tolist() == [
        ["x + y", "b"],
        ["x + y", "c"],
        ["b", "c"],
    ]
    np.testing.assert_allclose(table.difference, [1, -1, -2], atol=0.1)


def test_participants_in_both_groups_do_not_dominate_the_difference(key):
    group = np.repeat(["a", "b"], 20 * 40)
    group[:80:2] = "b"
    trials = make_tosses(np.repeat([0, 1], 20), 40, group=group)
    fitted = jaxplan.fit(COIN, trials, by=["participant", "group"], key=key)
    row = fitted.differences("group").iloc[0]
    assert row.method == "hierarchical, 40 participants"
    assert row.low < -0.9 < row.high < -0.5


def test_difference_of_two_single_fits_combines_their_standard_errors(key):
    trials = make_trials_with_covariates([0, 1], 400, group=["a", "b"])
    rates = compute_heads_fractions(trials)
    half_width = 1.645 * np.sqrt(np.sum(1 / (400 * rates * (1 - rates))))
    row = jaxplan.fit(COIN, trials, by="group", key=key).differences("group").iloc[0]
    expected = np.diff(logit(rates)) + np.array([-half_width, half_width])
    assert (row.low, row.high) == pytest.approx(expected, abs=0.02)


@pytest.mark.parametrize(
    "formula, options, message",
    [
        ("height", {}, "no column 'height'"),
        ("bias ~ age", {}, "only covariates"),
        ("age +", {}, "cannot be evaluated"),
        ("0 + group", {}, "needs its intercept"),
        ("constant", {}, "same for all fits"),
        ("age + I(2 * age)", {}, "linear combination"),
        ("block", {}, "same within each fit"),
        ("missing", {}, "'missing' is missing for participant p1"),
        ("site", {}, "depends only on participant p5"),
        ("age", {"prior": "none"}, "omit prior='none'"),
        ("age", {"level": 90}, "level must be"),
        ("age", {"measures": {"bias": abs}}, "name of a parameter"),
        ("age", {"model": SIMULATED_COIN}, "cannot learn a group prior"),
    ],
)
def test_invalid_designs_raise(formula, options, message, key):
    covariates = {
        "age": [20, 25, 31, 40, 44, 60],
        "group": list("aaabbb"),
        "site": list("aaaaab"),
        "constant": [1] * 6,
        "missing": [1, np.nan, 3, 4, 5, 6],
    }
    trials = make_trials_with_covariates([0] * 6, 20, **covariates)
    with pytest.raises(InputError, match=message):
        jaxplan.estimate_effects(
            **{"model": COIN, **options}, trials=trials, formula=formula, key=key
        )
