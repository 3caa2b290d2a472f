import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import jaxplan
from jaxplan import nets, rl, search

LEARNER = rl.q_learning()
PLANNER = search.planner()


def compute_probabilities(model, params, trials):
    return np.exp(jaxplan.log_probs(model, params, trials))


def compute_q_learning_probabilities(trials, alpha, beta):
    return compute_probabilities(LEARNER, {"alpha": alpha, "beta": beta}, trials)


@pytest.fixture(scope="module")
def network(key):
    model = nets.residual_mlp(1, 8, recipe=nets.Recipe(init_sd=0.5))
    return jaxplan.fix(model, model.init(key))


def test_fix_and_tie_match_the_full_model(choices, key):
    fixed = jaxplan.fix(LEARNER, beta=3)
    tied = jaxplan.tie(LEARNER, "alpha", "beta")
    assert list(fixed.spec) == list(fixed.init(key)) == list(tied.spec) == ["alpha"]
    np.testing.assert_allclose(
        compute_probabilities(fixed, {"alpha": 0.2}, choices),
        compute_q_learning_probabilities(choices, 0.2, 3),
        1e-5,
    )
    np.testing.assert_allclose(
        compute_probabilities(tied, {"alpha": 0.2}, choices),
        compute_q_learning_probabilities(choices, 0.2, 0.2),
        1e-5,
    )


def test_fix_enables_an_optional_parameter(start, moves, key):
    fixed = jaxplan.fix(PLANNER, opponent_scale=0.3)
    np.testing.assert_array_equal(
        jaxplan.simulate(fixed, start, moves, key=key),
        jaxplan.simulate(PLANNER, {**start, "opponent_scale": 0.3}, moves, key=key),
    )


def test_lapse_and_mix_weigh_probabilities(choices):
    params = {"alpha": 0.2, "beta": 5, "lapse_rate": 0.3}
    actual = compute_probabilities(jaxplan.lapse(LEARNER), params, choices)
    np.testing.assert_allclose(
        actual, 0.7 * compute_q_learning_probabilities(choices, 0.2, 5) + 0.15, 1e-5
    )

    model = jaxplan.tie(jaxplan.mix(a=LEARNER, b=LEARNER, c=LEARNER), "a.beta", "b.beta", "c.beta")
    params = {"a": {"alpha": 0.1, "beta": 4}, "b": {"alpha": 0.5}, "c": {"alpha": 0.9}}
    actual = compute_probabilities(model, {**params, "weights": {"a": 0.5, "b": 0.2}}, choices)
    expected = (
        0.5 * compute_q_learning_probabilities(choices, 0.1, 4)
        + 0.1 * compute_q_learning_probabilities(choices, 0.5, 4)
        + 0.4 * compute_q_learning_probabilities(choices, 0.9, 4)
    )
    np.testing.assert_allclose(actual, expected, 1e-5)


def test_gradient_is_exact_at_a_weight_of_zero(choices):
    def compute_nll(rate):
        params = {"alpha": 0.2, "beta": 2, "lapse_rate": rate}
        return jaxplan.log_likelihood(jaxplan.lapse(LEARNER), params, choices).nll

    chosen = compute_q_learning_probabilities(choices, 0.2, 2)[
        np.arange(len(choices)), choices.action
    ]
    assert jax.grad(compute_nll)(0.0) == pytest.approx(np.mean(1 - 0.5 / chosen), rel=1e-3)


def test_mixture_of_planner_and_network_draws_from_both(network, start, moves, key):
    model = jaxplan.mix(planner=PLANNER, net=network)
    position = moves[4]
    params = {"planner": start, "weights": {"planner": 0.3}}
    mixed, planner_only = (
        np.bincount(
            jaxplan.simulate(sampled_model, sampled_params, position, key=key, samples=40_000)[0],
            minlength=36,
        )
        / 40_000
        for sampled_model, sampled_params in [(model, params), (PLANNER, start)]
    )
    np.testing.assert_allclose(
        mixed, 0.3 * planner_only + 0.7 * compute_probabilities(network, {}, position)[0], atol=0.01
    )
    assert model.probe and not model.log_probs


def test_vary_selects_values_by_a_column(choices):
    group = np.where(choices.participant % 2, "young", "old")
    trials = jaxplan.make_trials(
        choices.observation,
        choices.action,
        choices.outcome,
        block=choices.block,
        columns={"age": group},
    ).with_condition("age")
    assert trials.conditions == ("old", "young")
    model = jaxplan.vary(LEARNER, "alpha", conditions=2)
    actual = compute_probabilities(model, {"alpha": [0.1, 0.8], "beta": 3}, trials)
    np.testing.assert_allclose(
        actual,
        compute_q_learning_probabilities(choices, np.where(group == "old", 0.1, 0.8), 3),
        1e-5,
    )
    with pytest.raises(ValueError, match="from 0 to 0"):
        compute_probabilities(
            jaxplan.vary(LEARNER, "alpha", conditions=1), {"alpha": [0.1], "beta": 3}, trials
        )
    with pytest.raises(ValueError, match="with_condition"):
        compute_probabilities(model, {"alpha": [0.1, 0.8], "beta": 3}, choices)


def test_vary_applies_to_the_initial_state():
    model = jaxplan.Model(
        spec={"bias": jaxplan.Param(0.0)},
        start=lambda params: params["bias"],
        update=lambda params, state, *trial: state + 1,
        log_probs=lambda params, cue, state: jax.nn.log_softmax(jnp.stack([0, state])),
    )
    trials = jaxplan.make_trials({"side": [1, 0, 0]}, [0, 0, 0], block=[0, 0, 1])
    table = jaxplan.log_probs(
        jaxplan.vary(model, "bias", conditions=2, by="side"), {"bias": [-2, 3]}, trials
    )
    np.testing.assert_allclose(table[:, 1] - table[:, 0], [3, 4, -2], 1e-5)


def test_vary_selects_a_planner_parameter_by_participant(start, key):
    model = jaxplan.vary(PLANNER, "center", conditions=2, by="participant")
    params = {**start, "center": [10, -10], "lapse_rate": 0, "stopping_probability": 1}
    played = jaxplan.rollout(
        model, params, jaxplan.FOUR_IN_A_ROW, key=key, participants=2, blocks=20
    )
    openings = played[~played.observation.board.any(axis=1)]
    np.testing.assert_array_equal(np.isin(openings.action, [13, 22]), openings.participant == 0)


def test_combinators_preserve_priors():
    model = jaxplan.with_prior(LEARNER, beta=lambda x: jax.scipy.stats.norm.logpdf(x, 2, 3))
    model = jaxplan.fix(jaxplan.vary(model, "beta", conditions=2), alpha=0.5)
    actual = jaxplan.log_prior(model.spec, {"beta": [1, 4]})
    assert actual == pytest.approx(stats.norm(2, 3).logpdf([1, 4]).sum())
    assert jaxplan.log_prior(LEARNER.spec, {"alpha": 0.5, "beta": 1.0}) == 0


@pytest.mark.slow
def test_every_family_and_combination_passes_check_model(network, moves, choices):
    for model in [
        PLANNER,
        nets.residual_mlp(1, 8, recipe=nets.Recipe(init_sd=0.5)),
        jaxplan.lapse(network),
        jaxplan.fix(jaxplan.mix(planner=PLANNER, net=network), {"planner.four": 20}),
    ]:
        assert jaxplan.check_model(model, moves) is None
    for model in [LEARNER, jaxplan.lapse(jaxplan.mix(a=LEARNER, b=jaxplan.fix(LEARNER, beta=1)))]:
        assert jaxplan.check_model(model, choices) is None


def test_check_model_detects_common_errors(moves, choices):
    def compute_log_probs_with_sqrt_beta(params, cue, state):
        return LEARNER.log_probs({**params, "beta": jnp.sqrt(params["beta"])}, cue, state)

    def sample_at_lower_temperature(params, key, cue, state):
        return jax.random.categorical(key, 1.3 * LEARNER.log_probs(params, cue, state))

    for message, model, changes, trials in [
        ("sum to 1.105", LEARNER, {"log_probs": lambda *a: LEARNER.log_probs(*a) + 0.1}, choices),
        (
            "NaN or infinite at beta = 0",
            LEARNER,
            {"log_probs": compute_log_probs_with_sqrt_beta},
            choices,
        ),
        ("sampler does not draw", LEARNER, {"sample": sample_at_lower_temperature}, choices),
        ("to the illegal action 1", LEARNER, {"legal": lambda cue: jnp.arange(2) == 0}, choices),
        ("drew the illegal", PLANNER, {"sample": lambda *a: jnp.array(13), "probe": None}, moves),
        ("screen does not agree", PLANNER, {"screen": lambda *a: (jnp.array(0), 1.0)}, moves),
        ("probe does not agree", PLANNER, {"probe": lambda *a: jnp.array(0)}, moves),
    ]:
        with pytest.raises(ValueError, match=message):
            jaxplan.check_model(dataclasses.replace(model, **changes), trials)


def test_invalid_combinations_raise(choices):
    all_params = {"alpha": 0.1, "beta": 1}
    for message, call in {
        "Did you mean 'alpha'": lambda: jaxplan.fix(LEARNER, alpah=0.1),
        "between 0 and 1": lambda: jaxplan.fix(LEARNER, alpha=2),
        "'beta' is fixed": lambda: compute_probabilities(
            jaxplan.fix(LEARNER, beta=1), all_params, choices
        ),
        "Expected a Model": lambda: jaxplan.fix(rl.q_learning, beta=1),
        "must be a Param": lambda: jaxplan.lapse(LEARNER, 0.1),
        "must be a function": lambda: jaxplan.with_prior(LEARNER, beta=3),
        "already has": lambda: jaxplan.lapse(PLANNER),
        "two or more models": lambda: jaxplan.mix(only=LEARNER),
        "two or more different": lambda: jaxplan.tie(LEARNER, "alpha"),
        "no parameter 'gamma'": lambda: jaxplan.with_prior(LEARNER, gamma=abs),
        "not within bounds": lambda: jaxplan.Param(2, (0, 1)),
        "`log_probs` or `sample`": lambda: jaxplan.Model(spec={}),
    }.items():
        with pytest.raises(ValueError, match=message):
            call()
