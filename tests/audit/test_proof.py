"""Membership that a model's own ε settles, and the cases where it must not."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from samples import audit, blobs, codes, forest, membership, metric, people
from scipy.stats import norm
from sklearn.linear_model import LogisticRegression

import leakgauge
from leakgauge.commands.audit import inputs
from leakgauge.dp.accounting import GaussianEvent, Ledger
from leakgauge.dp.guarantee import Guarantee

pytestmark = pytest.mark.slow

PROVEN = "proven_tpr_at_fpr_0.01"
TRAIN, HOLDOUT = blobs(120), blobs(30, 1)
LOGISTIC = LogisticRegression(C=0.01).fit(*TRAIN)


@pytest.fixture
def claiming(monkeypatch):
    """Give the next model that is loaded the guarantee of one Gaussian mechanism."""

    def claim(noise, **fields):
        ledger = Ledger(entries=(GaussianEvent(noise=noise, rate=1, steps=1),), delta=1e-5)
        stated, load = (
            Guarantee(epsilon=ledger.epsilon(), ledger=ledger, **fields),
            inputs.load_model,
        )
        monkeypatch.setattr(inputs, "load_model", lambda *a: replace(load(*a), guarantee=stated))

    return claim


@pytest.mark.parametrize("references", [0, 4])
def test_a_small_epsilon_passes_a_cohort_too_small_to_measure(claiming, references):
    claiming(4.0)
    report = audit(LOGISTIC, TRAIN, HOLDOUT, references=references, release="predictions")
    assert membership(report)["status"] == "pass"
    assert membership(report)["summary"].count("Proven: ") == 1
    exact = norm.cdf(norm.ppf(0.01) + 1 / 4.0)
    assert exact <= metric(report, PROVEN)["value"] <= exact * 1.02


def test_a_large_epsilon_proves_nothing(claiming):
    claiming(1.0)
    report = audit(LOGISTIC, TRAIN, HOLDOUT, references=0)
    assert (report.verdict, PROVEN in membership(report)["metrics"]) == ("inconclusive", False)


@pytest.mark.parametrize(
    ("claim", "status"),
    [
        ({"unit": "record"}, "inconclusive"),
        ({"unit": "client"}, "inconclusive"),
        ({"unit": "person", "units": 60}, "inconclusive"),
        ({"unit": "person", "units": 60, "person_column": "visit"}, "inconclusive"),
        ({"unit": "person", "units": 120, "person_column": "who"}, "inconclusive"),
        ({"unit": "person", "units": 60, "person_column": "who"}, "pass"),
    ],
)
def test_the_epsilon_must_be_for_the_unit_that_is_audited(claiming, claim, status):
    claiming(4.0, **claim)
    train, holdout = (
        pd.DataFrame(x).add_prefix("x").assign(y=y, who=start + np.arange(len(y)) // 2)
        for (x, y), start in ((TRAIN, 0), (HOLDOUT, 1000))
    )
    model = LogisticRegression(C=0.01).fit(train.iloc[:, :5], train.y)
    report = audit(model, train, holdout, label="y", person="who", references=0)
    assert membership(report)["status"] == status


def test_a_limit_that_epsilon_does_not_meet_stays_open(claiming):
    claiming(4.0)
    policy = {"membership": {"tpr_at_fpr_0.1": 0.12, "auc": 0.6}}
    report = audit(LOGISTIC, TRAIN, HOLDOUT, references=0, policy=policy)
    found = {limit["metric"]: limit["status"] for limit in membership(report)["limits"]}
    assert (report.verdict, found["auc"]) == ("inconclusive", "pass")
    assert found["tpr_at_fpr_0.1"] == "inconclusive"


def test_a_false_claim_does_not_pass_a_model_that_leaks(claiming):
    claiming(4.0)
    train = blobs(300)
    report = audit(forest().fit(*train), train)
    assert (report.verdict, PROVEN in membership(report)["metrics"]) == ("fail", False)


def test_an_attack_above_the_bound_but_under_the_limit_withdraws_the_proof(claiming):
    claiming(4.0)
    train, policy = blobs(1000), {"membership": {"tpr_at_fpr_0.01": 1.0}}
    report = audit(forest().fit(*train), train, blobs(1000, 1), references=0, policy=policy)
    assert "proven" in codes(report)
    assert PROVEN not in membership(report)["metrics"]


@pytest.mark.parametrize("command", ["train", "federate"])
def test_a_model_from_private_training_passes_by_its_own_file(command, tmp_path):
    train, holdout = (
        people(size, seed).assign(who=seed * 1000 + np.arange(size) // 2)
        for seed, size in enumerate((600, 60))
    )
    roles, own = {"label": "y", "person": "who"}, {"clients": 3, "rounds": 2}
    options = {"epsilon": 1, "public": {"y": ["ill", "well"]}, "out": tmp_path, "quiet": True} | (
        own if command == "federate" else {}
    )
    getattr(leakgauge, command)(model="logistic", train=train, holdout=holdout, **roles, **options)
    report = audit(tmp_path, train, holdout, **roles)
    assert membership(report)["status"] == "pass"
    assert metric(report, PROVEN)["value"] < 0.03
