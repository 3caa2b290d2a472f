"""The folds of `cross_validate`, its held-out scores, and their comparison."""

import numpy as np
import pytest
from scipy import stats

import jaxplan
from jaxplan import InputError, rl
from tests.support.coins import COIN, make_tosses

LEARNER = rl.q_learning()


def flip_actions(trials, mask):
    return trials.replace(action=np.where(mask, 1 - trials.action, trials.action))


def test_held_out_scores_match_closed_form(key):
    trials = make_tosses([0.5, -0.5], 90).replace(fold=np.resize([3, 1, 7], 180))
    result = jaxplan.cross_validate(COIN, trials, by="participant", key=key, prior="none")
    assert result.table.fold.tolist() == [1, 3, 7] * 2
    for row in result.table.itertuples():
        participant_trials = trials[trials.column("participant") == row.participant]
        is_held_out = participant_trials.fold == row.fold
        heads_fraction = participant_trials.action[~is_held_out].mean()
        log_probs = stats.bernoulli.logpmf(participant_trials.action[is_held_out], heads_fraction)
        assert row.heldout_nll == pytest.approx(-log_probs.mean(), 1e-3)
        assert row.trials == 30
        assert row.mc_se == 0
    recomputed = jaxplan.log_likelihood(COIN, result.params_for(trials), trials)
    np.testing.assert_allclose(recomputed.value, result.likelihood.value)


def test_held_out_fold_does_not_leak_through_group_prior(key):
    trials = make_tosses(np.linspace(0, 2, 8), 50)
    options = {"by": "participant", "key": key, "prior": "group"}
    original = jaxplan.cross_validate(COIN, trials, **options)
    modified = jaxplan.cross_validate(COIN, flip_actions(trials, original.fold == 2), **options)
    is_unchanged = np.isclose(original.params["bias"], modified.params["bias"], atol=1e-6)
    np.testing.assert_array_equal(is_unchanged, original.table.fold == 2)
    assert original.group.fold.tolist() == [1, 2, 3, 4, 5]


def test_folds_contain_whole_blocks_and_are_balanced_per_participant(key):
    trials = make_tosses([0] * 6, 200)
    generator = np.random.default_rng(0)
    # Two participants alternate within each of 120 blocks.
    pairs = np.array([generator.permutation(6)[:2] for _ in range(120)], np.int32)
    trials = trials.replace(participant=pairs[trials.block, np.arange(1200) % 2])
    result = jaxplan.cross_validate(COIN, trials, by="participant", key=key)
    assert (result.fold.reshape(120, 10) == result.fold[::10, None]).all()
    assert len(result.table) == 30
    assert result.table.trials.min() > result.table.trials.mean() / 2


def test_forward_split_never_trains_on_later_trials(choices, key):
    trials = choices[choices.participant < 2]
    original = jaxplan.cross_validate(LEARNER, trials, by="participant", key=key)
    assert (np.diff(original.fold.reshape(2, 100)) >= 0).all()
    assert original.fold[0] == -1
    flipped_trials = flip_actions(trials, original.fold >= 2)
    modified = jaxplan.cross_validate(LEARNER, flipped_trials, by="participant", key=key)
    is_unchanged = np.isclose(original.params["beta"], modified.params["beta"], atol=1e-6)
    np.testing.assert_array_equal(is_unchanged, original.table.fold <= 2)

    row = original.table.iloc[3]
    masked_trials = trials.replace(scored=(original.fold == row.fold) & (trials.participant == 0))
    expected = jaxplan.log_likelihood(LEARNER, row[["alpha", "beta"]], masked_trials).nll
    assert row.heldout_nll == pytest.approx(expected)


def test_pooled_learner_holds_out_whole_participants(choices, key):
    result = jaxplan.cross_validate(LEARNER, choices, key=key)
    assert (result.fold.reshape(20, 100) == result.fold[::100, None]).all()
    assert result.table.trials.tolist() == [400] * 5
    np.testing.assert_allclose(result.params["alpha"], 0.3, atol=0.08)


@pytest.mark.parametrize("options", [{"split": "games", "folds": 2}, {}])
def test_learner_uses_earliest_fold_only_for_training(options, choices, key):
    trials = choices[choices.participant < 2].replace(fold=np.resize(np.repeat([2, 1], 50), 200))
    result = jaxplan.cross_validate(LEARNER, trials, by="participant", key=key, **options)
    assert (result.likelihood.scored == (trials.fold == 1)).all()
    earlier_trials = trials[trials.fold == 2]
    expected = jaxplan.fit(LEARNER, earlier_trials, by="participant", key=key, prior="group")
    np.testing.assert_allclose(result.params["alpha"], expected.params["alpha"], atol=1e-3)


def test_learner_does_not_use_interleaved_folds(choices, key):
    trials = choices[choices.participant < 2].replace(fold=np.resize([1, 2], 200))
    assert jaxplan.cross_validate(LEARNER, trials, by="participant", key=key).split == "forward"
    with pytest.raises(InputError, match="later trials would be used"):
        jaxplan.cross_validate(LEARNER, trials, key=key, split="file")


def test_training_bic_matches_fit_to_other_folds(key):
    trials = make_tosses([0.5], 90).replace(fold=np.resize([1, 2, 3], 90))
    result = jaxplan.cross_validate(COIN, trials, key=key, prior="none")
    expected = jaxplan.fit(COIN, trials[trials.fold != 2], key=key)
    assert result.table.training_bic[1] == pytest.approx(expected.table.bic[0])


@pytest.mark.parametrize(
    "toss_count, options, message",
    [
        (10, {}, "participant p0, fold . leaves nothing to fit on"),
        (4, {"split": "forward"}, "too few for 5 forward folds"),
        (20, {"split": "file"}, "have no fold"),
        (20, {"split": "people"}, "nothing to fit on"),
        (20, {"split": "random"}, "split must be"),
        (20, {"folds": 1}, "at least 2"),
    ],
)
def test_cross_validate_raises_for_invalid_split(toss_count, options, message, key):
    trials = make_tosses([0, 0], toss_count)
    with pytest.raises(InputError, match=message):
        jaxplan.cross_validate(COIN, trials, by="participant", key=key, **options)


@pytest.fixture(scope="module")
def cross_validation(key):
    trials = make_tosses(np.linspace(0, 2, 10), 50)
    return jaxplan.cross_validate(COIN, trials, by="participant", key=key)


def test_compare_pairs_scores_by_participant(cross_validation):
    fair = jaxplan.log_likelihood(COIN, {"bias": 0}, cross_validation.trials)
    table = jaxplan.compare({"fair": fair, "free": cross_validation})
    assert table.model.tolist() == ["free", "fair"]
    assert table.across[0] == "participants"
    differences = (cross_validation.likelihood.value - fair.value).reshape(10, 50).mean(axis=1)
    assert table.difference[1] == pytest.approx(differences.mean())
    assert table.se[1] == pytest.approx(stats.sem(differences))


def test_compare_raises_for_incompatible_results(cross_validation, key):
    trials = cross_validation.trials
    fair = jaxplan.log_likelihood(COIN, {"bias": 0}, trials)
    results_by_message = {
        "other trials": jaxplan.cross_validate(COIN, make_tosses([0] * 10, 50), key=key),
        "different splits": jaxplan.cross_validate(COIN, trials, key=key, split="people"),
        "score different trials": fair._replace(scored=trials.participant > 0),
        "favours the model with more": jaxplan.fit(COIN, trials, key=key),
    }
    for message, other in results_by_message.items():
        with pytest.raises(InputError, match=message):
            jaxplan.compare({"free": cross_validation, "other": other})
