"""Simulating the standard tasks, on new schedules and on recorded ones."""

import functools

import jax
import numpy as np
import pandas as pd
import pytest

import jaxplan
from jaxplan import analysis, rl

MODELS = {
    "two_step": ("hybrid+choice+side", {"w": 1.0, "beta": 10.0, "stick_side": 0.05}),
    "go_no_go": ("rl", {"pavlovian": 0.5}),
    "rlwm": ("habit", {}),
    "iowa": ("orl", {"beta_f": 1.0}),
    "selection": ("rlddm+two-rate", {"m": 0.1}),
}


@functools.cache
def simulate_task(task):
    key = jax.random.key(0)
    design = rl.sample_design(task, key=key, participants=40)
    name, params = MODELS[task]
    model = rl.build_task_model(name, design.trials)
    params = model.init(key) | params
    return model, params, jaxplan.rollout(model, params, design, key=key)


def get_behaviour(task, measure):
    table = analysis.compute_task_behaviour(simulate_task(task)[2])
    return table[table["measure"] == measure].pivot(index="x", columns="series", values="mean")


def test_simulated_choices_have_the_probabilities_of_the_likelihood():
    model, params, trials = simulate_task("two_step")
    log_probs = jaxplan.log_probs(model, params, trials)
    probabilities = np.exp(log_probs)
    expected = (probabilities * log_probs).sum(axis=1)
    variance = (probabilities * log_probs**2).sum(axis=1) - expected**2
    actual = log_probs[np.arange(len(trials)), trials.action]
    assert abs((actual - expected).sum()) < 4 * np.sqrt(variance.sum())


@pytest.mark.parametrize("task", MODELS)
def test_simulated_table_reads_back_as_the_same_trials(task):
    model, _, simulated = simulate_task(task)
    trials = jaxplan.read_task(rl.tabulate_task(simulated), task)
    if model.prepare:
        trials = model.prepare(trials)
    for field in ("observation", "response", "outcome", "participant", "block", "teach"):
        assert_close = functools.partial(np.testing.assert_allclose, rtol=1e-6, err_msg=field)
        jax.tree.map(assert_close, getattr(trials, field), getattr(simulated, field))


def test_model_based_learner_stays_after_common_rewards_and_rare_omissions():
    stays = get_behaviour("two_step", "stay")
    difference = stays["common transition"] - stays["rare transition"]
    assert difference["rewarded"] > 0.1
    assert difference["unrewarded"] < -0.1


def test_pavlovian_learner_responds_more_to_stimuli_that_can_win():
    go_rates = get_behaviour("go_no_go", "go").mean()
    assert go_rates.sort_values().index.tolist() == [f"stimulus {index}" for index in (3, 2, 1, 0)]


def test_small_sets_are_learned_faster():
    accuracy = get_behaviour("rlwm", "learning")
    # The mean over the five set sizes has a standard error of 0.01.
    assert accuracy.loc[1].mean() == pytest.approx(1 / 3, abs=0.03)
    assert accuracy.loc[4, "set size 2"] > accuracy.loc[4, "set size 6"] + 0.1


def test_response_time_quantiles_are_means_over_participants():
    _, _, trials = simulate_task("selection")
    table = rl.tabulate_task(trials).query("correct == 1")
    expected = table.groupby("participant")["rt"].median().mean()
    assert get_behaviour("selection", "time").loc[0.5, "correct"] == pytest.approx(expected)


def test_recorded_decks_deal_the_recorded_cards_in_order(key):
    model, params, recorded = simulate_task("iowa")
    trials = jaxplan.rollout(model, params, rl.build_design(recorded), key=jax.random.key(1))
    assert (trials.action != recorded.action).mean() > 0.3
    table = rl.tabulate_task(trials).query("choice == 1")
    card_index = table.groupby("participant").cumcount()
    assert (table["loss"] == np.where(card_index % 10 == 8, -1250, 0))[card_index < 20].all()


def test_recorded_bandit_keeps_missed_trials_and_pays_the_scheduled_rewards(key):
    generator = np.random.default_rng(0)
    table = pd.DataFrame(generator.normal(size=(60, 2)), columns=["pay_a", "pay_b"])
    table = table.assign(subject=table.index // 30, choice=["a", "b", None] * 20, reward=1.0)
    table = table.assign(group=table["subject"] + 10, confidence=generator.random(60))
    design = rl.build_design(jaxplan.read_choices(table), rewards=["pay_a", "pay_b"])
    params = {"alpha": 0.5, "beta": 0.0, "bias": np.array([-20.0, 20.0])}
    model = rl.learner(rl.delta_rule(), rl.softmax(rl.bias()))
    trials = jaxplan.rollout(model, params, design, key=key)
    assert trials.action.tolist() == [0, 0, -1] * 10 + [1, 1, -1] * 10
    expected = np.where(table["subject"] == 0, table["pay_a"], table["pay_b"])
    np.testing.assert_allclose(trials.outcome[trials.teach], expected[trials.teach], rtol=1e-6)
    assert "group" in trials.columns
    assert "confidence" not in trials.columns


def test_design_needs_the_recorded_payoffs():
    table = rl.tabulate_task(simulate_task("two_step")[2]).drop(columns="p10")
    with pytest.raises(jaxplan.InputError, match="no such column 'p10'"):
        rl.build_design(jaxplan.read_task(table, "two_step"))


@pytest.mark.parametrize(
    ("name", "message"),
    [("orl", "has no model 'orl', only: hybrid, mb, mf"), ("mb+lapse", "mb has no part 'lapse'")],
)
def test_unknown_model_name_lists_the_valid_ones(name, message):
    with pytest.raises(jaxplan.InputError, match=message):
        rl.build_task_model(name, simulate_task("two_step")[2])
