"""Round trips and errors of `Fit.save` and `load_fit`."""

import dataclasses

import numpy as np
import pandas as pd
import pytest

import jaxplan
from jaxplan import InputError, rl, search
from jaxplan.inference import storage
from tests.support.coins import COIN, SIMULATED_COIN, compute_coin_log_probs, make_tosses

LEARNER = rl.q_learning()


def assert_fits_equal(loaded, fitted, key):
    pd.testing.assert_frame_equal(loaded.table, fitted.table)
    pd.testing.assert_frame_equal(loaded.intervals(), fitted.intervals())
    pd.testing.assert_frame_equal(loaded.trials.to_frame(), fitted.trials.to_frame())
    assert loaded.trials.fingerprint() == fitted.trials.fingerprint()
    for name, draws in fitted.sample_params(key, 3).items():
        np.testing.assert_array_equal(loaded.sample_params(key, 3)[name], draws)


@pytest.mark.parametrize(
    "options", [{}, {"by": "participant"}, {"by": "participant", "prior": "group"}]
)
def test_loaded_fit_equals_saved_fit(options, choices, key, tmp_path):
    # Large rewards make the fit rescale the bounds of beta.
    trials = choices.replace(outcome=100 * choices.outcome)
    fitted = jaxplan.fit(LEARNER, trials, key=key, **options)
    fitted.save(tmp_path / "fit")
    loaded = jaxplan.load_fit(tmp_path / "fit", LEARNER)
    assert_fits_equal(loaded, fitted, key)
    pd.testing.assert_frame_equal(loaded.regressors(), fitted.regressors())


def test_loaded_simulator_fit_preserves_labels_and_scores(key, tmp_path):
    dates = np.repeat(pd.to_datetime(["2020-01-01", "2021-06-01"]), 80)
    trials = make_tosses([0, 0, 1, 1], 40, date=dates, group=np.repeat(["=1", "é"], 80))
    model = dataclasses.replace(SIMULATED_COIN, surrogate=COIN)
    fitted = jaxplan.fit(model, trials, by=["participant", "date"], key=key)
    fitted.save(tmp_path / "fit.npz")
    loaded = jaxplan.load_fit(tmp_path / "fit.npz", model)
    assert_fits_equal(loaded, fitted, key)
    pd.testing.assert_frame_equal(loaded.differences("group"), fitted.differences("group"))


@pytest.fixture(scope="module")
def coin_fit(key):
    return jaxplan.fit(COIN, make_tosses([1], 50), key=key)


@pytest.fixture
def fit_path(coin_fit, tmp_path):
    path = tmp_path / "fit.npz"
    coin_fit.save(path)
    return path


def test_save_raises_when_file_exists(coin_fit, fit_path):
    with pytest.raises(InputError, match="already exists"):
        coin_fit.save(fit_path)


def test_load_raises_for_different_model(fit_path):
    with pytest.raises(InputError, match="parameters differ in: alpha, beta, bias"):
        jaxplan.load_fit(fit_path, LEARNER)
    negated_model = dataclasses.replace(
        COIN, log_probs=lambda params, *_: compute_coin_log_probs(-params["bias"])
    )
    with pytest.raises(InputError, match="a fit of another model: its NLL"):
        jaxplan.load_fit(fit_path, negated_model)


def test_load_raises_for_missing_file(tmp_path):
    with pytest.raises(InputError, match="no file"):
        jaxplan.load_fit(tmp_path / "missing.npz", COIN)


def test_load_raises_for_corrupt_file(fit_path):
    for content in (fit_path.read_bytes()[:500], b"", b"participant,bias\n"):
        fit_path.write_bytes(content)
        with pytest.raises(InputError, match="is damaged"):
            jaxplan.load_fit(fit_path, COIN)


def test_load_raises_for_newer_format_version(coin_fit, fit_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(storage, "FORMAT_VERSION", 2)
        coin_fit.save(fit_path, overwrite=True)
    with pytest.raises(InputError, match="fit format 2"):
        jaxplan.load_fit(fit_path, COIN)


def test_load_raises_for_another_algorithm_with_the_same_parameters(moves, key, tmp_path):
    def stop_at_root(inputs, state):
        return False

    planner = search.planner()
    algorithm = dataclasses.replace(search.BEST_FIRST, should_continue=stop_at_root)
    values = planner.init(key)
    # With every parameter fixed, the fit compiles nothing.
    model = jaxplan.fix(search.planner(algorithm=algorithm), values)
    jaxplan.fit(model, moves[:20], key=key, repeats=0).save(tmp_path / "fit.npz")
    assert jaxplan.load_fit(tmp_path / "fit.npz", model).model is model
    with pytest.raises(InputError, match=r"=stop_at_root\), not best_first"):
        jaxplan.load_fit(tmp_path / "fit.npz", jaxplan.fix(planner, values))
