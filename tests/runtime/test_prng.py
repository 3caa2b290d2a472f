import jax
import numpy as np
import pytest

from jaxplan.runtime.prng import sample_permutation


@pytest.mark.parametrize("count", [1, 37, 9000])
def test_permutation_equals_that_of_jax(key, count):
    expected = jax.random.permutation(key, count)
    np.testing.assert_array_equal(sample_permutation(key, count), expected)
