import jax
import jax.numpy as jnp
import numpy as np
from scipy import special, stats

from jaxplan.runtime import noise


def test_normal_quantiles_match_scipy_for_all_inputs():
    levels = np.arange(2**24, dtype=np.uint32)
    actual = jax.jit(noise.bits_to_normal)(levels << 8)
    np.testing.assert_allclose(actual, special.ndtri((levels + 0.5) / 2**24), atol=2e-4, rtol=0)


def test_rows_are_normal_and_independent(key):
    seeds = jax.random.bits(key, (50_000, 2), jnp.uint32)
    draws = np.asarray(jax.vmap(noise.generate_normals, (0, None))(seeds, jnp.arange(96)), float)
    assert stats.kstest(draws.ravel(), "norm").pvalue > 1e-3
    tail_test = stats.binomtest(int((np.abs(draws) > 4).sum()), draws.size, 2 * stats.norm.sf(4))
    assert tail_test.pvalue > 1e-3
    for values in (draws, draws**2):
        pairs = np.corrcoef(values.T)[np.triu_indices(96, 1)] * np.sqrt(len(draws))
        assert np.abs(pairs).max() < 5
        assert abs(pairs.std() - 1) < 0.05


def test_one_long_stream_is_uniform():
    draws = np.asarray(noise.generate_bits(jnp.zeros(2, jnp.uint32), jnp.arange(2**21)))
    pairs = (draws[::2] >> 26) * 64 + (draws[1::2] >> 26)
    assert stats.chisquare(np.bincount(pairs)).pvalue > 1e-3
