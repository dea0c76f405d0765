"""Membership through an output filter."""

import numpy as np
import pytest
from samples import TPR, audit, blobs, forest, membership
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.linear_model import LogisticRegression


class Whispering(ClassifierMixin, BaseEstimator):
    """A sound classifier whose fifth decimal tells its members apart."""

    def fit(self, x, y):
        self.inner_, self.seen_ = LogisticRegression().fit(x, y), x[:, 0].copy()
        self.classes_ = self.inner_.classes_
        return self

    def predict_proba(self, x):
        p = np.where(self.inner_.predict(x), 0.8, 0.2) + 1e-5 * np.isin(x[:, 0], self.seen_)
        return np.column_stack([1 - p, p])


@pytest.mark.slow
def test_nothing_unfiltered_reaches_an_attack_or_comes_from_the_cache(tmp_path):
    train, holdout = blobs(1000), blobs(1000, 1)
    model = Whispering().fit(*train)
    hidden, shown = (
        audit(model, train, holdout, outputs=name, cache=tmp_path) for name in ("round:3", "top:1")
    )
    assert (hidden.verdict, shown.verdict) == ("pass", "fail")
    provenance = shown.to_dict()["provenance"]
    assert provenance["references"]["from_cache"] == 0
    assert (provenance["settings"]["outputs"], provenance["settings"]["release"]) == (
        "top:1",
        "predictions",
    )


@pytest.mark.slow
def test_labels_alone_give_away_an_overfitted_model():
    train, holdout = blobs(1000, classes=5), blobs(1000, 1, classes=5)
    model = forest().fit(*train)
    report = audit(model, train, holdout, outputs="labels")
    found = membership(report)
    attacks = {row["name"]: row["metrics"] for row in found["rows"]}
    assert report.verdict == "fail"
    assert attacks["correctness"]["auc"]["low"] > 0.7
    assert attacks["stability"]["auc"]["low"] > 0.6
    assert attacks["stability"][f"control_{TPR}"]["value"] < 0.03
    assert found["metrics"]["queries"]["value"] == 2000 * 9
    useful = report.to_dict()["findings"]["utility"]
    assert useful["metrics"]["accuracy"]["value"] == pytest.approx(model.score(*holdout))
