import json
import re
from dataclasses import replace

import numpy as np
import pytest
from samples import TPR, blobs, people, pipeline, xy
from sklearn.tree import DecisionTreeClassifier

import leakgauge
from leakgauge import InputError
from leakgauge.commands.tradeoff import mitigations, run
from leakgauge.commands.tradeoff.selection import (
    AuditedCandidate,
    CandidateSelection,
    SelectionSplit,
    select_candidate,
)
from leakgauge.commands.tradeoff.trials import MembershipTrials
from leakgauge.data.records import Records
from leakgauge.report.policy import Policy
from leakgauge.report.schema import Finding, ReportData

pytestmark = pytest.mark.slow


def tradeoff(model, *data, **options):
    return leakgauge.tradeoff(model, *data, references=4, jobs=1, quiet=True, **options)


def test_a_leaky_forest_is_mended_saved_and_compared_on_the_same_rows(tmp_path):
    holdout, sweep = people(3000, 1), {"min_samples_leaf": [60]}
    report = tradeoff(
        "forest",
        people(3000),
        holdout,
        label="y",
        param={"n_estimators": 15},
        sweep=sweep,
        out=tmp_path,
    )
    finding = report.to_dict()["findings"]["tradeoff"]
    baseline, mended = finding["rows"]
    assert (report.verdict, baseline["name"], mended["headline"]) == ("pass", "baseline", True)
    assert baseline["metrics"][TPR]["low"] > 0.05 > finding["metrics"][TPR]["high"]
    old, new = baseline["metrics"]["accuracy"], finding["metrics"]["accuracy"]
    assert old["n"] == new["n"] == pytest.approx(1500, abs=2)
    assert finding["metrics"]["accuracy_change"]["value"] == pytest.approx(
        new["value"] - old["value"]
    )
    old, new = baseline["metrics"]["auc"], finding["metrics"]["auc"]
    assert finding["metrics"]["auc_change"]["value"] == pytest.approx(new["value"] - old["value"])
    assert f"AUC is {new['value']:.3f}" in finding["summary"]
    saved = leakgauge.load(tmp_path)
    assert saved[-1].min_samples_leaf == 60
    assert set(saved[-1].estimators_[0].tree_.n_node_samples) == {1}
    whole = report.to_dict()["findings"]["utility"]["metrics"]["accuracy"]["value"]
    assert saved.score(*xy(holdout)) == whole


def test_a_model_whose_file_stays_private_is_saved_as_it_was_trained():
    options = {"param": {"n_estimators": 5}, "sweep": {"min_samples_leaf": [100]}}
    options["policy"] = {"membership": {TPR: 0.1}}
    report = tradeoff("forest", blobs(2500), blobs(2500, 1), release="predictions", **options)
    assert report.model[-1].estimators_[0].tree_.n_node_samples[0] > 1000


def test_without_a_sweep_the_unchanged_model_is_tried_exported():
    train = blobs(2000)
    model = DecisionTreeClassifier(min_samples_leaf=100, max_depth=3).fit(*train)
    rows = tradeoff(model, train, blobs(2000, 1)).to_dict()["findings"]["tradeoff"]["rows"]
    assert [row["name"] for row in rows] == ["baseline", "exported", "data=0.5", "epsilon=2"]
    assert ["Exported with" in row["note"] for row in rows] == [False, True, True, False]


def test_nothing_is_saved_when_every_setting_leaks(tmp_path):
    train = xy(people(1500))
    model = pipeline(DecisionTreeClassifier(random_state=0), handle_unknown="ignore").fit(*train)
    policy = {"membership": {TPR: 0.001}}
    report = tradeoff(
        model, train, xy(people(1500, 1)), sweep={"data": [0.6]}, policy=policy, out=tmp_path
    )
    assert (report.verdict, report.model) == ("fail", None)
    assert not list(tmp_path.glob("model.*"))


def test_a_private_setting_has_its_epsilon():
    report = tradeoff("mlp", blobs(800), blobs(800, 1), param={"epochs": 2}, sweep={"epsilon": [2]})
    private = report.to_dict()["findings"]["tradeoff"]["rows"][1]
    assert 1.95 < private["metrics"]["epsilon"]["value"] <= 2
    assert ("guarantee" in report.to_dict()["findings"]) == private["headline"]


@pytest.mark.parametrize("saving", [True, False])
def test_every_private_setting_is_charged_and_the_folder_stays_inside_epsilon(
    saving, tmp_path, monkeypatch
):
    # Which setting is the most useful rests on noise that no seed feeds.
    monkeypatch.setattr(
        run, "select_candidate", lambda tried, *_: CandidateSelection(chosen=tried[1], rejected=[])
    )
    out, apart = tmp_path / "model", tmp_path / "full"
    folders = {"out": out, "full_report": apart} if saving else {}
    options = {"param": {"epochs": 1}, "sweep": {"epsilon": [3, 8]}, **folders}
    report = tradeoff("mlp", blobs(777), blobs(400, 1), **options).to_dict()
    proven = report["findings"]["guarantee"]["metrics"]
    assert proven["epsilon"]["value"] == pytest.approx(3, abs=0.05)
    assert proven["epsilon_total"]["value"] == pytest.approx(11, abs=0.15)
    if not saving:
        return
    runs = json.loads((out / "spending.json").read_bytes())["runs"]
    assert [round(each["epsilon"]) for each in runs] == [3, 8]
    digest = report["provenance"]["data"]["train"]["sha256"]
    assert digest in (apart / "report.json").read_text()
    assert not any(digest.encode() in path.read_bytes() for path in out.iterdir())
    saved = json.loads((out / "report.json").read_bytes())
    assert [name for name, each in saved["findings"].items() if each["metrics"]] == ["guarantee"]
    assert not re.search(r"\b777\b(?<!\.777)", json.dumps([saved["provenance"], saved["warnings"]]))


def test_a_setting_that_only_looks_good_where_it_was_chosen_is_not_recommended():
    rng, rows = np.random.default_rng(0), np.arange(8000)
    member, confirming, y = rows % 2 == 0, rows >= 4000, rng.integers(2, size=8000)
    passed = Finding(status="pass", title="", summary="", metrics={})
    modest = AuditedCandidate(
        fix=mitigations.Mitigation(),
        product=None,
        recipe="",
        epsilon=None,
        audit=ReportData.of("", {"membership": passed}, provenance={}),
        records=Records(x=rows, y=y, classes=np.arange(2)),
        tested=~member,
        outputs=np.eye(2)[y] + rng.normal(size=(8000, 2)),
        trials=MembershipTrials(scores=rng.normal(size=8000), truth=member),
    )
    leaking = replace(modest.trials, scores=modest.trials.scores + (member & confirming))
    lucky = replace(modest, outputs=np.eye(2)[y], trials=leaking)
    split = SelectionSplit(
        data=None, member=member, held=~member, half=confirming, seed=0, holdout_usable=True
    )
    choice = select_candidate([modest, lucky], split, Policy.load(None), 2)
    assert choice.chosen is modest
    assert [each is lucky for each in choice.rejected] == [True]


@pytest.mark.parametrize(
    ("metric", "best"), [(None, 0), ("pr_auc", 0), ("accuracy", 1), ("brier", 1)]
)
def test_the_metric_decides_between_better_ranking_and_truer_probabilities(metric, best):
    rng, rows = np.random.default_rng(0), np.arange(8000)
    risk, member = rng.normal(-2.5, 1.5, 8000), rows % 2 == 0
    y = (risk + rng.logistic(size=8000) > 0).astype(int)
    passed = Finding(status="pass", title="", summary="", metrics={})
    # As class weights do, the first ranks well and overstates every risk.
    candidates = [
        AuditedCandidate(
            fix=mitigations.Mitigation(),
            product=None,
            recipe="",
            epsilon=None,
            audit=ReportData.of("", {"membership": passed}, provenance={}),
            records=Records(x=rows, y=y, classes=np.arange(2)),
            tested=~member,
            outputs=-np.logaddexp(0, np.c_[score, -score]),
            trials=MembershipTrials(scores=rng.normal(size=8000), truth=member),
        )
        for score in (risk + 2.5, risk + rng.normal(size=8000))
    ]
    halves = {"member": member, "held": ~member, "half": rows >= 4000}
    split = SelectionSplit(data=None, **halves, seed=0, holdout_usable=True, metric=metric)
    assert select_candidate(candidates, split, Policy.load(None), 2).chosen is candidates[best]


def test_a_metric_must_suit_the_label():
    with pytest.raises(InputError, match="r2 is not for classes"):
        tradeoff("forest", blobs(50), metric="r2")


@pytest.mark.parametrize(
    ("settings", "names"),
    [
        (
            {"n_estimators": 100, "class_weight": "balanced"},
            ["n_estimators=30", "class_weight=None"],
        ),
        ({"n_estimators": None, "scale_pos_weight": 9}, ["n_estimators=30", "scale_pos_weight=1"]),
        (
            {"max_iter": 100, "max_leaf_nodes": 31, "learning_rate": 0.1, "class_weight": None},
            ["max_iter=30", "learning_rate=0.03"],
        ),
        ({"max_iter": 200, "learning_rate": "constant"}, []),
    ],
)
def test_trees_rate_and_class_weights_are_tried_only_where_they_are_that(settings, names):
    assert [fix.name for fix in mitigations.default_mitigations(settings, stronger=False)] == names


def test_the_usual_fixes_suit_the_model_and_go_further_than_it_does():
    settings = {"min_samples_leaf": 30, "max_depth": 8, "gamma": 0}
    names = [fix.name for fix in mitigations.default_mitigations(settings, stronger=False)]
    assert names == ["min_samples_leaf=100", "max_depth=4"]


@pytest.mark.parametrize(
    ("sweep", "message"),
    [
        ({"max_dept": [3]}, "Did you mean 'max_depth'"),
        ({"max_depth": range(99)}, "99 settings"),
        ({"data": [0.5, 7]}, "sweep= data must"),
    ],
)
def test_a_bad_sweep_is_refused_before_any_training(sweep, message):
    with pytest.raises(InputError, match=message):
        tradeoff("forest", blobs(50), sweep=sweep)
