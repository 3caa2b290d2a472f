import pytest

from jaxplan import analysis
from tests.analysis.center_model import CENTER_MODEL


@pytest.fixture(scope="package")
def predictions(moves):
    """A uniform and a centre-biased prediction, with names that Matplotlib treats specially."""
    center_weights = {"$x_1$": 0.0, "_central": 0.5}
    return [
        analysis.predict(name, CENTER_MODEL, {"center_weight": weight}, moves[:600])
        for name, weight in center_weights.items()
    ]
