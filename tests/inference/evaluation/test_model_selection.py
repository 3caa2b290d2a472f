"""Model selection by information criteria and by exceedance probabilities."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import jaxplan
from jaxplan import InputError
from tests.support.coins import COIN, compute_heads_fractions, make_tosses

TRIALS = make_tosses([0, 1, 2], 50)


@pytest.fixture(scope="module")
def fits(key):
    return {
        "biased": jaxplan.fit(COIN, TRIALS, by="participant", key=key),
        "fair": jaxplan.fit(jaxplan.fix(COIN, bias=0), TRIALS, key=key),
    }


def test_compare_sums_information_criteria_over_fits(fits):
    table = jaxplan.compare(fits).set_index("model")
    total_nll = 50 * stats.bernoulli.entropy(compute_heads_fractions(TRIALS)).sum()
    aic = 6 + 2 * total_nll
    bic = 3 * np.log(50) + 2 * total_nll
    expected = [3, 150, total_nll / 150, aic, bic, 0, 0]
    np.testing.assert_allclose(table.loc["biased"], expected, rtol=1e-5)
    assert table.aic["fair"] == pytest.approx(300 * np.log(2))


def test_compare_raises_for_hierarchical_fit(fits, key):
    hierarchical = jaxplan.fit(COIN, TRIALS, by="participant", key=key, prior="group")
    with pytest.raises(InputError, match="no AIC or BIC"):
        jaxplan.compare(fits | {"fair": hierarchical})


def test_exceedance_raises_for_pooled_fit(fits):
    with pytest.raises(InputError, match="a fit for each participant"):
        jaxplan.exceedance(fits)


@pytest.mark.parametrize("win_counts", [(9, 2, 1), (5, 4, 3)])
def test_exceedance_matches_importance_sampling(win_counts):
    # With decisive evidence, the variational posterior is exact.
    generator = np.random.default_rng(0)
    evidence = 30 * np.eye(3)[np.repeat(range(3), win_counts)] - generator.uniform(0, 500, (12, 1))
    table = jaxplan.exceedance(pd.DataFrame(evidence, columns=list("abc")))
    frequencies = generator.dirichlet(np.ones(3), 400_000)
    weights = (frequencies**win_counts).prod(axis=1)
    exceedance = np.bincount(frequencies.argmax(axis=1), weights) / weights.sum()
    omnibus_risk = 3.0**-12 / (3.0**-12 + weights.mean())
    protected_exceedance = (1 - omnibus_risk) * exceedance + omnibus_risk / 3
    assert table.people.tolist() == list(win_counts)
    np.testing.assert_allclose(table.frequency, weights @ frequencies / weights.sum(), atol=0.003)
    np.testing.assert_allclose(table.exceedance, exceedance, atol=0.005)
    np.testing.assert_allclose(table.protected, protected_exceedance, atol=0.005)
