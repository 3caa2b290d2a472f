"""The gradient of `search.move_gains` with respect to the parameters."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxplan import search
from tests.support import reference_search

EXTENSION_PARAMS = {
    "opponent_scale": 1.3,
    "vertical_scale": 0.7,
    "three_attack": 1.4,
    "defensive_bonus": 0.5,
    "overlap_scale": 0.6,
}


@pytest.mark.parametrize("extension", [{}, EXTENSION_PARAMS])
def test_gradient_of_move_gains_matches_finite_differences(extension, start):
    cells = reference_search.build_board([0, 13, 1, 22, 2, 14, 20, 23])
    mover, opponent = reference_search.split_pieces(cells)
    params = start | extension
    rng = np.random.default_rng(0)
    coefficients = rng.normal(size=36)

    def sum_reference_gains(params):
        gains = reference_search.compute_gains(
            params, mover, opponent, reference_search.ALL_FEATURES, ply=1
        )
        return sum(coefficients[square] * gain for square, gain in gains.items())

    def sum_gains(params):
        gains = search.move_gains(params, cells, as_opponent=True)
        return jnp.where(cells == 0, gains, 0) @ coefficients

    value, gradient = jax.jit(jax.value_and_grad(sum_gains))(params)
    assert value == pytest.approx(sum_reference_gains(params), abs=1e-3)
    direction = dict(zip(params, rng.normal(size=len(params)), strict=True))
    backward_sum, forward_sum = (
        sum_reference_gains({name: params[name] + step * direction[name] for name in params})
        for step in (-1e-5, 1e-5)
    )
    derivative = sum(gradient[name] * direction[name] for name in params)
    assert derivative == pytest.approx((forward_sum - backward_sum) / 2e-5, abs=1e-3)
