import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxplan import Param
from jaxplan.core.transforms import BoundedTransform, UnconstrainedTransform

SPEC = {
    "rate": Param(0.3, (0, 1), scale="logit"),
    "scale": Param((1.0, 2.0), (0, np.inf), (0.5, 5), scale="log"),
    "cost": Param(-1.0, (-np.inf, 0), (-4, -0.5)),
    "bias": Param(0.0),
}


@pytest.mark.parametrize("transform_type", [BoundedTransform, UnconstrainedTransform])
def test_values_survive_a_round_trip_in_numpy_and_jax(transform_type):
    transform = transform_type(SPEC)
    params = {"rate": np.array(0.9), "scale": np.array([0.1, 40]), "cost": -7.0, "bias": 3.0}
    values = transform.flatten_params(params)
    assert values.tolist() == [0.9, 0.1, 40, -7, 3]
    coordinates = transform.from_values(values)
    np.testing.assert_allclose(transform.to_values(coordinates), values, rtol=1e-12)
    np.testing.assert_allclose(jax.jit(transform.to_values)(coordinates), values, rtol=1e-5)


@pytest.mark.parametrize("coordinate", [-30.0, 0.0, 30.0])
def test_unconstrained_values_stay_in_bounds_with_finite_derivatives(coordinate):
    transform = UnconstrainedTransform({"rate": SPEC["rate"]})
    coordinates = jnp.full(1, coordinate)
    assert 0 <= transform.to_values(coordinates)[0] <= 1
    assert np.isfinite(jax.hessian(transform.to_values)(coordinates)).all()
