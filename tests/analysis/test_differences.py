import numpy as np
import pytest
from scipy import stats

from jaxplan import InputError, analysis
from tests.analysis.center_model import CENTER_MODEL


@pytest.fixture(scope="module")
def table(predictions):
    return analysis.disagreements(*predictions)


def test_kl_divergence_matches_scipy(predictions, table):
    model, reference = predictions
    expected = stats.entropy(reference.probabilities, model.probabilities, axis=1)
    np.testing.assert_allclose(table.kl, expected, atol=1e-5)


def test_mean_difference_equals_difference_in_nll(predictions, table):
    model, reference = predictions
    mean, _ = analysis.mean_difference(table)
    assert mean == pytest.approx(model.likelihood.nll - reference.likelihood.nll)


def test_examples_start_with_largest_divergence(table):
    assert analysis.examples(table).kl.iloc[0] == table.kl.max()


def test_reference_right_examples_are_correct_only_for_reference(table):
    rows = analysis.examples(table, "reference_right", 50)
    assert (rows.reference_move == rows.move).all()
    assert (rows.model_move != rows.move).all()
    assert rows.position.is_unique
    assert rows.difference.is_monotonic_decreasing


def test_disagreements_rejects_predictions_of_different_moves(predictions, moves):
    other = analysis.predict("other", CENTER_MODEL, {"center_weight": 0.0}, moves[600:1200])
    with pytest.raises(InputError, match="predict different moves"):
        analysis.disagreements(predictions[0], other)
