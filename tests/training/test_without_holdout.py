"""`tradeoff` and `export` where the audit has to cross-validate."""

from dataclasses import replace

import numpy as np
import pytest
from samples import TPR, audit, blobs, people, pipeline, xy
from scipy.stats import norm
from sklearn.linear_model import LogisticRegression
from sklearn.tree import DecisionTreeClassifier

import leakgauge
from leakgauge import InputError
from leakgauge.commands.audit.cross_validation import plan_looks
from leakgauge.commands.tradeoff.mitigations import Mitigation
from leakgauge.commands.tradeoff.selection import (
    AuditedCandidate,
    SelectionSplit,
    select_candidate,
)
from leakgauge.commands.tradeoff.trials import MembershipTrials, plan_spending
from leakgauge.data.records import Records
from leakgauge.data.sources import Dataset
from leakgauge.evaluation.metric_names import PROVEN
from leakgauge.report.policy import Policy
from leakgauge.report.schema import Finding, ReportData
from leakgauge.stats.estimate import Estimate

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore")]
QUICK = {"references": 4, "jobs": 1, "quiet": True}


def found(report, name):
    return report.to_dict()["findings"][name]


def test_a_fitted_tree_without_a_holdout_is_mended_on_halves():
    train = blobs(2400)
    model = DecisionTreeClassifier(min_samples_leaf=2, random_state=0).fit(*train)
    options = {"sweep": {"min_samples_leaf": [150]}, "release": "predictions", **QUICK}
    report = leakgauge.tradeoff(model, train, policy={"membership": {TPR: 0.025}}, **options)
    baseline, mended = found(report, "tradeoff")["rows"]
    assert (report.verdict, report.model.min_samples_leaf) == ("pass", 150)
    assert report.model.tree_.n_node_samples[0] == 2400
    assert mended["metrics"][TPR]["n"] == pytest.approx(1200, abs=2)
    for row, fitted in ((baseline, model), (mended, report.model)):
        unseen = fitted.score(*blobs(20_000, 1))
        assert row["metrics"]["accuracy"]["value"] == pytest.approx(unseen, abs=0.04)


def test_a_small_table_is_chosen_on_everyone_and_says_so():
    report = leakgauge.tradeoff("logistic", people(900), label="y", sweep={"C": [0.1]}, **QUICK)
    finding = found(report, "tradeoff")
    assert (report.verdict, finding["tables"]) == ("pass", [])
    assert "widened for every setting" in finding["rows_note"]
    assert audit(report.model, people(900), label="y").verdict == "pass"


def test_the_keywords_of_fit_are_the_settings_and_it_gets_the_weights():
    (x, y), sizes = blobs(2100), []
    weight = np.where(y == 1, 3.0, 1.0)

    def fit(x, y, sample_weight=None, max_depth=None):
        sizes.append(np.array_equal(sample_weight, np.where(y == 1, 3.0, 1.0)))
        tree = DecisionTreeClassifier(max_depth=max_depth, min_samples_leaf=3, random_state=0)
        return tree.fit(x, y, sample_weight=sample_weight)

    options = {"sweep": {"max_depth": [2]}, "sample_weight": weight, "fit": fit, **QUICK}
    report = leakgauge.tradeoff(fit(x, y, weight), (x, y), **options)
    assert (report.verdict, report.model.max_depth) == ("pass", 2)
    assert len(sizes) > 30
    assert all(sizes)


def test_a_network_takes_no_sample_weights():
    with pytest.raises(InputError, match="networks train without sample weights"):
        leakgauge.tradeoff("mlp", blobs(50), sample_weight=np.ones(50), **QUICK)


@pytest.mark.parametrize("holdout", ["none", "shifted"])
def test_an_export_that_passed_on_copies_passes_against_a_true_holdout(holdout):
    train, (x, y) = blobs(2400), blobs(1000, 1)
    model = DecisionTreeClassifier(min_samples_leaf=25, random_state=0)
    model.fit(*train)
    later = None if holdout == "none" else (x + np.array([0, 0, 0, 2, 2]), y)
    report = leakgauge.export(model, train, later, **QUICK)
    finding = found(report, "export")
    assert report.verdict == "pass"
    assert finding["rows"][0]["metrics"][TPR]["low"] > 0.05
    assert finding["metrics"]["auc_change"]["n"] == (1000 if later else 2400)
    assert audit(report.model, train, blobs(2400, 2)).verdict == "pass"


def test_a_holdout_that_can_be_audited_but_not_halved_leads_on():
    train = xy(people(1200))
    model = pipeline(LogisticRegression()).fit(*train)
    report = leakgauge.export(model, train, xy(people(600, 1)), **QUICK)
    assert report.verdict == "pass"
    assert found(report, "export")["metrics"]["auc_change"]["n"] == 600


def test_nothing_is_exported_if_the_model_was_fitted_on_other_rows():
    model = DecisionTreeClassifier(min_samples_leaf=50).fit(*blobs(600, 1))
    report = leakgauge.export(model, blobs(600), **QUICK)
    assert (report.verdict, report.model) == ("inconclusive", None)


@pytest.mark.parametrize("people", [300, 1300, 5000, 50_000])
@pytest.mark.parametrize("references", [4, 8, 20, 64])
def test_the_looks_of_both_audits_share_one_error_rate(people, references):
    shares, again = plan_spending(people, references)
    looks = [*plan_looks(people, references), *plan_looks(people, again)]
    assert set(shares) == {5 * blocks for blocks, _ in looks}
    assert sum(shares.values()) == pytest.approx(1)


def candidate(rng, tpr, people=600, copies=15, **metrics):
    """One whose copies' members are found at this true rate."""
    truth = rng.permuted(np.tile(np.arange(copies)[:, None] % 5 > 0, people), axis=0)
    scores = rng.normal(size=truth.shape) + truth * (norm.isf(0.01) - norm.isf(tpr))
    finding = Finding(status="pass", title="", summary="", metrics=metrics)
    y = np.arange(people) % 2
    return AuditedCandidate(
        fix=Mitigation(),
        product=None,
        recipe="",
        epsilon=None,
        audit=ReportData.of("", {"membership": finding}, provenance={}),
        records=Records(x=y, y=y, classes=np.arange(2)),
        tested=y >= 0,
        outputs=rng.random((people, 2)),
        trials=MembershipTrials(scores=scores, truth=truth),
    )


def select(candidates, possible=1, policy=None):
    records = candidates[0].records
    data = Dataset(
        records=records, names=["x"], sizes=[len(records)], context=None, label=None, person=None
    )
    split = SelectionSplit.of(data, np.ones(len(records), bool), 0)
    assert not split.halved
    return select_candidate(candidates, split, Policy.load(policy), possible)


def test_the_interval_allows_for_settings_steps_and_looks():
    alone = candidate(np.random.default_rng(0), 0.01)
    just = {"membership": {TPR: alone.leak(alone.tested).high + 0.001}}
    assert select([alone], 1, just).chosen is alone
    assert select([alone], 10, just).chosen is None
    assert select([replace(alone, coarsens=True)], 1, just).chosen is None
    early = replace(alone, trials=replace(alone.trials, spending=0.1))
    assert select([early], 1, just).chosen is None
    early.trials = replace(early.trials, with_more_copies=lambda: alone.trials)
    assert select([early], 1, just).chosen is early


@pytest.mark.parametrize(("most", "passes"), [(0.03, True), (0.06, False)])
def test_a_proof_within_the_limit_needs_no_measurement(most, passes):
    few = candidate(np.random.default_rng(0), 0.01, people=20, **{PROVEN: Estimate.exact(most)})
    assert (select([few]).chosen is few) == passes
