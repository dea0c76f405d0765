import json

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score
from transfer.tables import split
from typer.testing import CliRunner

import leakgauge
from leakgauge.cli import app
from leakgauge.commands.transfer import experiment
from leakgauge.commands.transfer import tables as reading
from leakgauge.commands.transfer.experiment import TransferExperiment
from leakgauge.data.tables import ReadOptions
from leakgauge.runtime.progress import silent

pytestmark = pytest.mark.slow

SOURCE, LABELLED, NEW = split()
TARGET = LABELLED.drop(columns="flew")


def transfer(source=SOURCE, target=TARGET, **options):
    settings = {"id": "id", "label": "flew", "quiet": True} | options
    return leakgauge.transfer(source, target, **settings).to_dict()


def read(**given):
    tables = {"source": SOURCE, "target": TARGET} | given
    return reading.read_tables(tables, id="id", label="flew", drop=(), options=ReadOptions())


def codes(report):
    return {warning["code"] for warning in report["warnings"]}


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    """The command as documented, on files whose ids differ in case, spacing and order."""
    folder = tmp_path_factory.mktemp("transfer")
    SOURCE.to_csv(folder / "mobility.csv", index=False)
    TARGET.assign(id=" " + TARGET.id.str.lower())[::-1].to_csv(folder / "app.csv", index=False)
    files = ["--from", f"{folder}/mobility.csv", "--to", f"{folder}/app.csv"]
    flags = ["--id", "id", "--label", "flew", "--out", f"{folder}/t"]
    # So few common people cannot show that the leak is within the default limits.
    assert CliRunner().invoke(app, ["transfer", *files, *flags]).exit_code == 3
    return folder / "t", json.loads((folder / "t" / "report.json").read_bytes())


def test_the_saved_model_predicts_alone_and_as_well_as_the_report_says(saved):
    model, utility = leakgauge.load(saved[0]), saved[1]["findings"]["utility"]
    x = NEW.drop(columns=["id", "flew"])
    chances, auc = model.predict_proba(x)[:, 1], utility["metrics"]["auc"]
    assert 0.6 < auc["low"] < roc_auc_score(NEW.flew, chances) < auc["high"]
    assert chances.mean() == pytest.approx((NEW.flew == "yes").mean(), abs=0.1)
    assert (model.predict(x) == NEW.flew).mean() > 0.72
    assert model.predict(x[:1].assign(plan="unheard of", age=np.nan))[0] in ("yes", "no")
    assert (auc["n"], utility["metrics"]["alone_auc"]["value"]) == (150, 0.5)
    seeds = [row["metrics"]["auc"]["value"] for row in utility["tables"][0]["rows"]]
    assert (len(set(seeds)), np.mean(seeds)) == (5, pytest.approx(auc["value"]))
    assert utility["summary"].startswith("Transfer wins")


def test_encryption_hides_most_of_what_plain_values_would_show(saved):
    findings = saved[1]["findings"]
    rows = {row["name"]: row["metrics"] for row in findings["label_leakage"]["rows"]}
    aucs = [rows["held out"]["holdout_auc"], rows["encrypted"]["auc"], rows["unencrypted"]["auc"]]
    aucs = [estimate["value"] for estimate in aucs]
    assert aucs[0] < aucs[1] < 0.95 < 0.99 < aucs[2]
    assert rows["encrypted"]["excess_auc"]["value"] == pytest.approx(aucs[1] - aucs[0])
    for name, most in (("label_leakage", 0.05), ("column_leakage", 0.1)):
        assert [(e["metric"], e["max"]) for e in findings[name]["limits"]] == [("excess_auc", most)]
    columns = {
        r["name"]: r["metrics"]["auc"] for r in findings["column_leakage"]["tables"][0]["rows"]
    }
    assert columns["miles"]["low"] > 0.65 > 0.5 > columns["coin"]["low"]
    assert not codes(saved[1]) & {"attack_failed", "masks_failed", "common_people_differ"}
    assert "T03" not in json.dumps(saved[1]).upper()


def test_random_labels_teach_nothing_and_yet_leak():
    rng = np.random.default_rng(1)
    source = SOURCE.assign(flew=rng.random(len(SOURCE)) < 0.5)
    # The common people are the target's first 150, and this column singles them out.
    target = TARGET.assign(old=np.arange(400) < 150)
    report = transfer(source, target, directions=30, policy={"label_leakage.excess_auc": 0.02})
    utility, leak = (report["findings"][name] for name in ("utility", "label_leakage"))
    assert utility["metrics"]["auc"]["low"] < 0.5 < utility["metrics"]["auc"]["high"]
    assert utility["summary"].startswith("Neither")
    assert leak["metrics"]["auc"]["value"] > 0.7
    assert report["verdict"] == "fail"
    assert codes(report) == {"underfit", "labels_readable", "common_people_differ"}


def test_the_target_wins_alone_when_the_source_misleads_it():
    source = SOURCE.assign(flew=np.where(SOURCE.flew == "yes", "no", "yes"))
    target = LABELLED.assign(flew=LABELLED.flew.where(np.arange(400) % 16 == 0))
    report = transfer(source, target, holdout=NEW, epsilon=3)
    utility = report["findings"]["utility"]
    assert utility["summary"].startswith("The target wins alone")
    rivals = [row["metrics"]["auc"]["value"] for row in utility["tables"][1]["rows"]]
    assert utility["metrics"]["alone_auc"]["value"] == max(rivals) > 0.75
    assert utility["metrics"]["auc"]["n"] == len(NEW)
    assert "labels_disagree" in codes(report)
    assert report["findings"]["guarantee"]["metrics"]["epsilon"]["value"] == 3


def test_a_run_is_unmoved_by_the_labels_and_source_rows_of_the_people_it_is_scored_on():
    target = LABELLED.assign(flew=LABELLED.flew.where(np.arange(400) % 8 == 0))
    study = TransferExperiment.of(read(target=target), None, None, 0)
    directions, kept = experiment.Directions.of(study.tables.target.x, 0), study.fold != 0

    def weights():
        z = directions.place(study.people.x)
        return experiment.run_protocol(study, directions, z, kept, 0).learned.weights

    before, source = weights(), study.tables.source
    study.people.y[~kept & study.labelled] ^= 1
    study.told[study.at_source[~kept & study.common]] ^= True
    source.x.iloc[study.at_source[~kept & study.common]] = 9.0
    assert (weights() == before).all()
    study.told[study.at_source[kept & study.common]] ^= True
    assert (weights() != before).any()


def test_with_epsilon_every_exchange_depends_on_the_labels_only_through_one_set_of_flips(
    monkeypatch,
):
    source, flips, seen = SOURCE[240:360], np.random.default_rng(0).random(120) < 0.5, []
    for labels in (source.flew, source.flew.to_numpy()[::-1]):
        draws = iter([(flips, 0.25)])
        monkeypatch.setattr(experiment, "randomised_response", lambda *_, draws=draws: next(draws))
        study = TransferExperiment.of(
            read(source=source.assign(flew=labels), target=TARGET[:100]), None, 1, 0
        )
        done = experiment.run_folds(study, silent)
        each = [(r.taught, r.sent.ravel(), r.learned.weights) for r in (*done.folds, done.final)]
        seen.append(np.concatenate([part for run in each for part in run]))
    assert (seen[0] == seen[1]).all()


@pytest.mark.parametrize("holdout", [None, NEW[:200]], ids=["folds", "holdout"])
def test_with_the_same_flips_other_labels_give_the_same_saved_report(
    holdout, tmp_path, monkeypatch
):
    source, flips = SOURCE[240:360], np.random.default_rng(0).random(120) < 0.5
    monkeypatch.setattr(experiment, "randomised_response", lambda *_: (flips, 0.25))
    shown, saved = [], []
    for labels in (source.flew, source.flew.to_numpy()[::-1]):
        options = {"epsilon": 1, "holdout": holdout, "out": tmp_path, "overwrite": True}
        shown.append(transfer(source.assign(flew=labels), LABELLED[:100], **options)["findings"])
        report = json.loads((tmp_path / "report.json").read_bytes())
        spent = report["findings"].pop("guarantee")["metrics"]["epsilon_total"]["value"]
        # Ciphertexts differ in length, and a model's archive in its dates and names.
        del report["provenance"]["exchange"], report["provenance"]["model"]
        for at, warning in enumerate(report["warnings"]):
            warning["source"] = report["messages"].pop(f"/warnings/{at}/message", None)
        report["warnings"] = [w for w in report["warnings"] if w["code"] != "earlier_run"]
        sources = report["messages"].items()
        report["messages"] = {at: source for at, source in sources if "/guarantee/" not in at}
        saved.append(report)
    assert shown[0]["label_leakage"]["metrics"] != shown[1]["label_leakage"]["metrics"]
    assert (saved[0], spent) == (saved[1], 2)
    assert ("auc" in saved[0]["findings"]["utility"]["metrics"]) == (holdout is not None)


def test_flips_that_leave_a_fold_without_the_rare_class_still_give_a_report(monkeypatch):
    monkeypatch.setattr(
        experiment, "randomised_response", lambda y, _: (np.arange(len(y)) % 2 == 0, 0.4)
    )
    source = SOURCE[300:360].assign(flew=np.arange(60) < 10)
    study = TransferExperiment.of(read(source=source, target=TARGET[:60]), None, 0.4, 0)
    scored = len(study.scorable(study.common))
    report = transfer(source, TARGET[:60], epsilon=0.4)
    assert scored < 5
    assert f"over {scored} seeds" in report["findings"]["utility"]["summary"]


def test_a_holdout_of_ids_and_labels_is_kept_from_training_and_from_the_source():
    tables = read(target=LABELLED, holdout=LABELLED[["id", "flew"]][100:300])
    assert list(tables.holdout.ids) == list(LABELLED.id[150:300].str.lower())
    assert list(tables.holdout.x.searches) == list(LABELLED.searches[150:300])
    assert list(tables.target.ids[tables.target.y < 0]) == list(tables.holdout.ids)
    assert [warning.code for warning in tables.warnings] == ["overlap", "overlap"]


def test_labels_match_however_they_are_typed_and_blank_ones_are_no_class():
    flew = (SOURCE.flew == "yes").astype(int)
    target = TARGET.assign(flew=["True", "", None, "false"] * 100)
    tables = read(source=SOURCE.assign(flew=flew.where(SOURCE.index != 0)), target=target)
    assert list(tables.target.y[:4]) == [1, -1, -1, 0]
    assert list(tables.source.y) == list(flew[1:])
    assert [warning.code for warning in tables.warnings] == ["missing_labels"]


SMALL = {"source": SOURCE[260:340], "target": TARGET[:60]}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"source": TARGET, "target": SOURCE}, "labelled file goes after from_="),
        ({"label": "flw"}, "Did you mean 'flew'"),
        ({"id": "ID"}, "no column 'ID'"),
        ({"drop": "agee"}, "Did you mean 'age'"),
        ({"target": LABELLED.rename(columns={"flew": "Flew"})}, "Spell them alike"),
        ({"target": TARGET[["id"]]}, "no columns left"),
        ({"target": TARGET[:60].assign(age=np.inf)}, "'age' holds infinity"),
        ({"target": TARGET[["id"]][:60].assign(same=1)}, "the same for everyone"),
        ({"target": pd.concat([TARGET, TARGET[:1].assign(age=3)])}, "is a duplicate of"),
        ({"target": LABELLED.assign(flew="maybe")}, "'maybe'"),
        ({"label": "miles"}, "transfer needs two"),
        ({"target": TARGET[200:220]}, "No id is held by all"),
        ({"target": TARGET[:29]}, "29 labelled people in common"),
        ({"source": SOURCE[297:340].assign(flew=np.arange(43) < 6)}, "3 have the label 'True'"),
        ({"directions": 9}, "at most 8"),
        ({"holdout": SMALL["target"].assign(flew="no")[:30]}, "whom the source lacks"),
        ({"holdout": NEW[["id", "flew"]]}, "Give the holdout the target's columns"),
        ({"epsilon": 0}, "epsilon="),
    ],
)
def test_bad_input_gets_its_cause(change, message):
    with pytest.raises(leakgauge.InputError, match=message):
        transfer(**SMALL | change)


def test_a_target_that_has_every_label_is_attacked_as_if_it_had_none(monkeypatch):
    monkeypatch.setattr(experiment, "baseline_names", lambda _: ["directions"])
    leak = transfer(SOURCE[200:350], LABELLED[:100])["findings"]["label_leakage"]
    assert "lacks only 0 of these labels" in leak["meaning"]
    assert leak["metrics"]["auc"]["n"] == 50
