"""The reward distributions of the bandit tasks."""

import jax.numpy as jnp
import numpy as np

import jaxplan
from jaxplan import rl

FIRST_OPTION_MODEL = jaxplan.Model(spec={}, log_probs=lambda *_: jnp.log(jnp.array([1.0, 0.0])))


def sample_first_option_rewards(task, key, block_count):
    trials = jaxplan.rollout(FIRST_OPTION_MODEL, {}, task, key=key, blocks=block_count)
    return trials.outcome.reshape(block_count, task.length)


def test_reversing_bandit_rotates_reward_probabilities(key):
    task = rl.reversing_bandit([0.8, 0.2], 12, every=5)
    rewards = sample_first_option_rewards(task, key, block_count=2000)
    np.testing.assert_allclose(rewards.mean(axis=0), [0.8] * 5 + [0.2] * 5 + [0.8] * 2, atol=0.04)


def test_drifting_bandit_rewards_have_random_walk_covariance(key):
    rewards = sample_first_option_rewards(rl.drifting_bandit(2, 12), key, block_count=4000)
    trial_indices = np.arange(12)
    expected = 1 + 0.04 * np.minimum.outer(trial_indices, trial_indices) + 0.25 * np.eye(12)
    np.testing.assert_allclose(np.cov(rewards.T), expected, atol=0.12)
