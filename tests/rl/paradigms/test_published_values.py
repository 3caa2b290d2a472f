"""The log likelihoods of the task models, against the authors' values and independent ones."""

import os

import jax
import numpy as np
import pytest

import jaxplan
from benchmarks.task_studies import read_published_fits, read_task_study, score_participants
from jaxplan import rl

pytestmark = pytest.mark.skipif(
    not os.environ.get("JAXPLAN_DATA"), reason="JAXPLAN_DATA is not set"
)

IOWA_PARAMS = {"A": 0.3, "shape": 0.5, "c": 1, "aversion": 1.5, "p_gain": 0.5, "p_loss": -0.5}
IOWA_PARAMS |= {
    "k": 0.6,
    "w": 0.7,
    "a_rew": 0.3,
    "a_pun": 0.1,
    "K": 1,
    "beta_f": 1.5,
    "beta_p": -0.5,
}
SELECTION_PARAMS = {"alpha": 0.1, "beta": 0.3}
NONLINEAR_PARAMS = {"alpha_pos": 0.06, "alpha_neg": 0.24, "m": 0.3, "vmax": 3, "t0": 0.4}
NONLINEAR_PARAMS |= {"a0": 3, "a1": -0.02}


@pytest.fixture(autouse=True)
def double_precision():
    with jax.enable_x64():
        yield


# `benchmarks.task_refits --no-refit` checks all 31 models.
@pytest.mark.parametrize(
    ("file_name", "model_name"),
    [
        ("kool2016-daw.csv.gz", "hybrid+choice+side"),
        ("kool2016-novel.csv", "hybrid+choice+side"),
        ("guitartmasip.csv", "rl"),
        ("guitartmasip.csv", "adaptive"),
        ("collins2012.csv.gz", "habit"),
    ],
)
def test_each_participant_has_the_published_log_likelihood(file_name, model_name):
    trials = read_task_study(file_name)
    published = read_published_fits(file_name)[model_name]
    model = rl.build_task_model(model_name, trials)
    actual = score_participants(model, published, trials)
    np.testing.assert_allclose(actual, published["loglik"], atol=1e-6, rtol=0)
    if "logpost" in published:
        log_prior = jaxplan.log_prior(model.spec, published[list(model.spec)].iloc[0])
        assert actual[0] + log_prior == pytest.approx(published["logpost"].iloc[0], abs=1e-6)


@pytest.mark.parametrize(
    ("file_name", "model_name", "params", "expected"),
    [
        ("ahn2014.csv", "PVL-decay", IOWA_PARAMS, -21884.29),
        ("ahn2014.csv", "VPP", IOWA_PARAMS, -18974.31),
        ("ahn2014.csv", "ORL", IOWA_PARAMS, -17291.80),
        ("fontanesi2019.csv", "delta", SELECTION_PARAMS, -2924.26),
        ("fontanesi2019.csv", "rlddm+two-rate+nonlinear+modulated", NONLINEAR_PARAMS, -7919.71),
    ],
)
def test_total_log_likelihood_matches_another_implementation(
    file_name, model_name, params, expected
):
    trials = read_task_study(file_name)
    model = rl.build_task_model(model_name, trials)
    likelihood = jaxplan.log_likelihood(model, {name: params[name] for name in model.spec}, trials)
    assert likelihood.value.sum() == pytest.approx(expected, abs=0.01)
