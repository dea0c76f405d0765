"""Sample weights and a training function in a cross-validated audit."""

import numpy as np
import pytest
from samples import audit, blobs, codes, forest, membership


@pytest.mark.slow
def test_a_holdout_without_weights_leaves_the_verdict_to_cross_validation():
    def fit(x, y, sample_weight):
        assert np.array_equal(sample_weight, 1 + x[:, 2] ** 2)
        return forest().set_params(n_estimators=5).fit(x, y, sample_weight).predict_proba

    x, y = blobs(500)
    weights = 1 + x[:, 2] ** 2
    report = audit(
        fit(x, y, weights),
        (x, y),
        blobs(500, 1),
        fit=fit,
        sample_weight=weights,
        release="predictions",
    )
    assert membership(report)["status"] == "fail"
    assert membership(report)["metrics"]["copies"]["value"] > 4
    assert "reference_mismatch" not in codes(report)
