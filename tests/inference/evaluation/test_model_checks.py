"""Invalid models and parameter specifications raise `InputError` at every entry point."""

import dataclasses

import jax.numpy as jnp
import numpy as np
import pytest

import jaxplan
from jaxplan import InputError, Param, rl

LEARNER = rl.q_learning()
CUE_TRIALS = jaxplan.make_trials(rl.Cue(np.array([0, 0, 1, 1])), [0, 1, 1, 0])


def make_uniform_model(legal, is_masked):
    def compute_log_probs(params, cue, state=None):
        return jaxplan.masked_log_softmax(jnp.zeros(3), legal(cue) if is_masked else True)

    return jaxplan.Model(
        spec={"unused": Param(0.0, (-1, 1))}, log_probs=compute_log_probs, legal=legal
    )


def mask_last_action_for_stimulus_1(cue):
    return jnp.array([True, True, False]) | (cue.stimulus == 0)


@pytest.mark.parametrize(
    "transform, probability_sum",
    [(jnp.exp, "3.297"), (jnp.negative, "4"), (lambda log_probs: log_probs + 0.1, "1.105")],
)
def test_unnormalized_log_probs_raise_the_error_of_check_model(
    transform, probability_sum, choices, key
):
    model = dataclasses.replace(
        LEARNER, log_probs=lambda *args: transform(LEARNER.log_probs(*args))
    )
    params = model.init(key)
    with pytest.raises(InputError, match=f"sum to {probability_sum}, not 1") as expected:
        jaxplan.check_model(model, choices)
    for call_entry_point in [
        lambda: jaxplan.fit(model, choices, key=key, repeats=0),
        lambda: jaxplan.cross_validate(model, choices, key=key),
        lambda: jaxplan.log_likelihood(model, params, choices),
        lambda: jaxplan.simulate(model, params, choices, key=key),
        lambda: jaxplan.rollout(model, params, rl.bandit([0.7, 0.3], trials=2), key=key),
    ]:
        with pytest.raises(InputError) as actual:
            call_entry_point()
        assert str(actual.value) == str(expected.value)


def test_probability_on_an_illegal_action_raises(key):
    model = make_uniform_model(mask_last_action_for_stimulus_1, is_masked=False)
    for function in (jaxplan.log_probs, jaxplan.log_likelihood):
        with pytest.raises(InputError, match=r"illegal action 2 on trial 2.*masked_log_softmax"):
            function(model, {"unused": 0}, CUE_TRIALS)
    with pytest.raises(InputError, match="illegal action 2"):
        jaxplan.fit(model, CUE_TRIALS, key=key)


@pytest.mark.parametrize(
    "changes, message",
    [
        ({"legal": lambda cue: jnp.ones(2, bool)}, r"legal has shape \(2,\)"),
        ({"log_probs": lambda *args: jnp.zeros(())}, "not one value per action"),
    ],
)
def test_wrong_shapes_of_log_probs_and_legal_raise(changes, message):
    model = make_uniform_model(mask_last_action_for_stimulus_1, is_masked=True)
    with pytest.raises(InputError, match=message):
        jaxplan.log_probs(dataclasses.replace(model, **changes), {"unused": 0}, CUE_TRIALS)


def test_mixture_allows_the_actions_of_every_component(key):
    model = jaxplan.mix(
        first=make_uniform_model(mask_last_action_for_stimulus_1, is_masked=True),
        second=make_uniform_model(lambda cue: jnp.array([False, False, True]), is_masked=True),
    )
    probabilities = np.exp(jaxplan.log_probs(model, model.init(key), CUE_TRIALS))
    np.testing.assert_allclose(probabilities[2], [0.25, 0.25, 0.5], rtol=1e-5)


@pytest.mark.parametrize(
    "bounds, message",
    [
        ((4, 4), r"both 4.*fix\(model, \{'beta': 4\}\)"),
        ((5, 4), "low <= high"),
        ((0, np.nan), "low <= high"),
        (4, "two numbers"),
        (([0, 1], [2, 3]), "two numbers"),
    ],
)
def test_with_bounds_reports_why_bounds_are_invalid(bounds, message):
    with pytest.raises(InputError, match=message):
        jaxplan.with_bounds(LEARNER, beta=bounds)


@pytest.mark.parametrize("field", ["bounds", "plausible", "domain"])
@pytest.mark.parametrize("limits", [(np.zeros(2), np.ones(2)), np.eye(2), (0, [1, 2]), "ab"])
def test_param_rejects_limits_per_entry(field, limits):
    with pytest.raises(InputError, match=f"(?s){field} must be two numbers.*one Param per entry"):
        Param((0.5, 0.5), **{field: limits})


def test_param_accepts_arrays_that_hold_a_pair():
    param = Param(np.array([0.5, 1.0]), np.array([0, 2]), [np.float32(0.5), jnp.array(1.0)])
    assert {param} == {Param((0.5, 1.0), (0, 2), (0.5, 1))}
