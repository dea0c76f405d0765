"""Attacks and scores that users bring get the same intervals, controls and verdict as ours."""

import numpy as np
import pytest
from scipy.stats import norm
from sklearn.datasets import make_classification
from sklearn.linear_model import LogisticRegression

import leakgauge

pytestmark = pytest.mark.usefixtures("against_holdout")

TPR = "tpr_at_fpr_0.01"
X, Y = make_classification(4000, n_features=6, random_state=0)
TRAIN, HOLDOUT = (X[:2000], Y[:2000]), (X[2000:], Y[2000:])


def audit(*attacks, **options):
    model = LogisticRegression().fit(*TRAIN)
    options = {"references": 4, "jobs": 1, "quiet": True} | options
    report = leakgauge.audit(model, TRAIN, HOLDOUT, attacks=list(attacks), **options)
    finding = report.to_dict()["findings"]["membership"]
    return finding, {row["name"]: row["metrics"] for row in finding["rows"]}


@pytest.mark.slow
def test_a_copy_of_a_built_in_attack_gets_its_figures_and_changes_no_verdict():
    def loss(view):
        return view.signals["logit"]

    finding, rows = audit(loss, loss)
    assert finding["status"] == "pass"
    for name in ("loss_2", "loss_3"):
        assert rows[name]["auc"]["value"] == pytest.approx(rows["loss"]["auc"]["value"], abs=1e-9)


@pytest.mark.slow
def test_the_order_of_the_records_does_not_tell_who_is_a_member():
    _, rows = audit(lambda view: -np.arange(len(view.labels)))
    assert rows["<lambda>"]["auc"]["low"] < 0.5 < rows["<lambda>"]["auc"]["high"]


@pytest.mark.slow
def test_an_attack_that_knows_the_answers_is_caught_by_the_control():
    def knowing(view):
        return np.isin(view.features[:, 0], X[:2000, 0])

    finding, rows = audit(knowing)
    assert rows["knowing"][TPR]["value"] == rows["knowing"][f"control_{TPR}"]["value"] == 1
    assert finding["status"] == "inconclusive"


def test_an_attack_runs_without_references():
    _, rows = audit(lambda view: view.signals["top"] + len(view.reference_trained_on), references=0)
    assert rows["<lambda>"]["auc"] == rows["confidence"]["auc"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("attack", "message"),
    [
        (lambda view: view.signals["odds"], "failed .KeyError"),
        (lambda view: [1.0], "one finite score for each"),
        (lambda view: view.labels * np.nan, "one finite score for each"),
        ("lira", "attacks= must be a list of functions"),
    ],
)
def test_a_broken_attack_is_named_and_gives_no_verdict(attack, message):
    with pytest.raises(leakgauge.InputError, match=message):
        audit(attack)


def gaussians(shift, size=5000):
    rng = np.random.default_rng(0)
    return rng.normal(shift, size=size), rng.normal(size=size)


@pytest.mark.parametrize(("shift", "verdict"), [(0, "pass"), (1.5, "fail")])
def test_scores_are_measured_as_the_closed_form_says(shift, verdict):
    report = leakgauge.evaluate_scores(*gaussians(shift))
    metrics = report.to_dict()["findings"]["membership"]["metrics"]
    assert report.verdict == verdict
    assert metrics[TPR]["low"] < norm.sf(norm.isf(0.01) - shift) < metrics[TPR]["high"]
    assert metrics["auc"]["low"] < norm.cdf(shift / np.sqrt(2)) < metrics["auc"]["high"]


@pytest.mark.parametrize(
    ("scores", "code"),
    [
        (gaussians(-2), "reversed_scores"),
        (gaussians(0, 50), "too_few_records"),
        ((np.zeros(5000), np.zeros(5000)), "attack_failed"),
    ],
)
def test_scores_that_cannot_show_a_leak_never_pass(scores, code):
    report = leakgauge.evaluate_scores(*scores)
    assert report.verdict == "inconclusive"
    assert [warning["code"] for warning in report.to_dict()["warnings"]] == [code]


def test_a_policy_applies_to_scores_and_the_report_is_saved(tmp_path):
    policy = {f"membership.{TPR}": 0.5}
    assert leakgauge.evaluate_scores(*gaussians(1.5), policy=policy, out=tmp_path).verdict == "pass"
    assert (tmp_path / "report.html").is_file()


@pytest.mark.parametrize("wrong", [[], [[0.1, 0.9]], [0.1, np.nan], ["high"], None])
def test_what_is_not_a_list_of_scores_is_refused(wrong):
    with pytest.raises(leakgauge.InputError, match="non_members= must be one flat list"):
        leakgauge.evaluate_scores([0.5], wrong)
