"""The summary table of parameter recovery."""

import numpy as np
import pandas as pd

from jaxplan.inference.evaluation.parameter_recovery import _summarize_parameter


def test_undefined_correlation_has_an_explanatory_note():
    rows = pd.DataFrame({"parameter": "a", "scale": "linear", "true": 1, "estimate": [1, 2]})
    summary = _summarize_parameter(rows)
    assert np.isnan(summary["correlation"])
    assert "the same for all participants" in summary["note"]
