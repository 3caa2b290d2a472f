"""Continuing a fit by a global search, or at integer levels."""

import jax.numpy as jnp
import pytest

import jaxplan
from tests.support.coins import compute_coin_log_probs, make_tosses


def compute_rugged_log_probs(params, cue, state=None):
    """Returns a coin whose log odds have a local maximum at each integer, and the highest at 7."""
    position = params["position"]
    return compute_coin_log_probs(jnp.cos(2 * jnp.pi * position) - ((position - 7) / 5) ** 2)


@pytest.fixture(scope="module")
def local_fit(key):
    spec = {"position": jaxplan.Param(1.0, bounds=(0, 10))}
    model = jaxplan.Model(spec=spec, log_probs=compute_rugged_log_probs, starts=1)
    fitted = jaxplan.fit(model, make_tosses([5.0, 5.0], 20), by="participant", key=key)
    assert (abs(fitted.table["position"] - 7) > 1).all()
    return fitted


def test_global_search_finds_the_highest_of_many_optima(local_fit, key):
    table = jaxplan.search_globally(local_fit, key=key, generations=5).table
    assert table["position"].to_numpy() == pytest.approx(7, abs=0.01)
    assert (table["nll"] < local_fit.table["nll"]).all()


def test_restriction_selects_the_best_integer(local_fit):
    assert jaxplan.restrict_to_integers(local_fit, "position").table["position"].tolist() == [7, 7]
