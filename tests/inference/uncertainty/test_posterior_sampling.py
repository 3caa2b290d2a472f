"""The accuracy of `sample_posterior`."""

import dataclasses

import numpy as np
import pytest
from scipy import special, stats
lazy import arviz

import jaxplan
from jaxplan import rl
from tests.support.coins import COIN, make_tosses

SHARED_BIAS = dataclasses.replace(COIN.spec["bias"], shared=True)


@pytest.mark.slow
def test_group_posteriors_recover_simulated_means(key):
    learner = rl.q_learning()
    generator = np.random.default_rng(0)
    true_params = {
        "alpha": special.expit(generator.normal(np.repeat([-1.5, 0.5], 10), 0.4)),
        "beta": np.exp(generator.normal(1.5, 0.3, 20)),
    }
    task = rl.reversing_bandit([0.8, 0.2], 50, every=15)
    trials = jaxplan.rollout(learner, true_params, task, key=key, participants=20, blocks=2)
    trials = trials.replace(columns={"age": trials.participant // 10})
    result = jaxplan.sample_posterior(learner, trials, key=key, group="age", draws=800, warmup=200)
    summary = arviz.summary(result, var_names=["mean_alpha", "mean_beta"], round_to=4)
    expected = np.reshape(list(true_params.values()), (4, 10)).mean(axis=1)
    assert summary["r_hat"].max() < 1.01
    assert (np.abs(summary["mean"] - expected) < 2.5 * summary["sd"]).all()
    assert (summary["sd"] < 0.25 * expected).all()


@pytest.mark.slow
def test_posterior_matches_numerical_integration(key):
    spec = {"bias": jaxplan.Param(0.0, plausible=(-2, 2))}
    coin = jaxplan.Model(spec=spec, log_probs=COIN.log_probs)
    trials = make_tosses([-1, 0.5, 1, 2.5], 20)
    heads_counts = trials.action.reshape(4, 20).sum(axis=1)

    # Gauss-Hermite quadrature integrates out each participant's bias, on a grid of populations.
    nodes, weights = special.roots_hermitenorm(200)
    mean, std = np.meshgrid(np.linspace(-4, 4, 80), np.linspace(0.02, 4, 100))
    probability = special.expit(mean[..., None] + std[..., None] * nodes)
    likelihoods = [stats.binom.pmf(count, 20, probability) @ weights for count in heads_counts]
    density = np.prod(likelihoods, axis=0)
    density *= stats.norm.pdf(mean) * stats.norm.pdf(std)

    posterior = jaxplan.sample_posterior(coin, trials, key=key, draws=2000).posterior
    for name, grid in {"mean_bias": mean, "sd_bias": std}.items():
        expected_mean = np.average(grid, weights=density)
        expected_std = np.sqrt(np.average((grid - expected_mean) ** 2, weights=density))
        draws = posterior[name].to_numpy()
        assert draws.mean() == pytest.approx(expected_mean, abs=0.03)
        assert draws.std() == pytest.approx(expected_std, abs=0.03)


def test_marginal_likelihood_matches_numerical_integration(key):
    trials = make_tosses(np.linspace(-1, 2, 12), 20)
    models = {"free": COIN, "shared": dataclasses.replace(COIN, spec={"bias": SHARED_BIAS})}
    fits = {
        name: jaxplan.fit(model, trials, by="participant", key=key, prior="group")
        for name, model in models.items()
    }
    heads_counts = trials.action.reshape(12, 20).sum(axis=1)[:, None]
    nodes, weights = special.roots_hermitenorm(100)
    table = jaxplan.compare_integrated_bic(fits).set_index("model")
    for name, fitted in fits.items():
        # The population is normal in the logit of the bias's position between -5 and 5.
        center, high = special.logit(
            (fitted.group.loc[0, ["center", "high"]].to_numpy(float) + 5) / 10
        )
        probability = special.expit(10 * special.expit(center + (high - center) * nodes) - 5)
        likelihoods = probability**heads_counts * (1 - probability) ** (20 - heads_counts)
        expected = np.log(likelihoods @ weights / weights.sum()).sum()
        assert table.loc[name, "loglik"] == pytest.approx(expected, abs=0.1)
    assert table["k"].to_dict() == {"free": 2, "shared": 1}
    assert jaxplan.exceedance(fits)["model"].tolist() == ["free", "shared"]


@pytest.mark.slow
def test_joint_model_of_two_sessions_recovers_reliability_and_effects(key):
    # Each trial is one rating, which is normal around the unit's `level`.
    def score_rating(params, cue, response, state):
        return -((response["rating"] - params["level"]) ** 2) / 2

    model = jaxplan.Model(
        spec={"level": jaxplan.Param(0.0, plausible=(-2, 2))},
        sample=COIN.sample,
        log_prob=score_rating,
    )
    generator = np.random.default_rng(0)
    age = generator.uniform(20, 60, 24)
    # The reliability is 2**2 / (2**2 + 1**2) = 0.8.
    levels = 0.1 * (age[:, None] - 40) + generator.normal(0, 2, (24, 1))
    levels = levels + generator.normal([0, 1], 1, (24, 2))
    ratings = generator.normal(levels.repeat(2), 1)
    trials = jaxplan.make_trials(
        None,
        {"action": np.zeros(96, int), "rating": ratings},
        participant=np.arange(24).repeat(4),
        columns={"age": age.repeat(4), "visit": np.tile([1, 1, 2, 2], 24)},
    )
    priors = {"level": jaxplan.GroupPrior(mean=jaxplan.Normal(0, 3), std=jaxplan.Normal(0, 3))}
    result = jaxplan.sample_posterior(
        model,
        trials,
        key=key,
        formula="age",
        session="visit",
        priors=priors,
        chains=2,
        draws=100,
        warmup=80,
    )
    posterior = result.posterior
    effects = posterior["effect_level"]
    for draws, expected, max_std in [
        (posterior["reliability_level"], 0.8, 0.16),
        (effects.sel(term="age"), 0.1, 0.05),
        (effects.sel(term="visit[T.2]"), 1, 0.45),
    ]:
        assert abs(draws.mean() - expected) < 2.5 * draws.std() < 2.5 * max_std

    expected = -((ratings - posterior["level"].to_numpy()[1, -1].repeat(2)) ** 2) / 2
    np.testing.assert_allclose(result.log_likelihood["response"][1, -1], expected, atol=1e-4)
    # Each of the 48 units has one parameter, which the population constrains.
    assert 18 < arviz.loo(result).p < 48
