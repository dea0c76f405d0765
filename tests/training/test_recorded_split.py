"""A model that was trained without a holdout file is audited against the fifth that it left out."""

import numpy as np
import pandas as pd
import pytest
from samples import audit, blobs, codes, people, xy

import leakgauge
from leakgauge import InputError

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore")]
QUIET = {"jobs": 1, "quiet": True}
TINY = {"epochs": 2}


def sets(report):
    data = report.to_dict()["provenance"]["data"]
    return [(data[part] or {}).get("records") for part in ("train", "holdout")]


def accuracy(report):
    return report.to_dict()["findings"]["utility"]["metrics"]["accuracy"]["value"]


def test_the_audit_finds_the_very_rows_that_a_forest_left_out(tmp_path):
    table, out = tmp_path / "all.csv", tmp_path / "model"
    frame = people(2500).assign(serial=np.arange(2500))
    frame.to_csv(table, index=False)
    options = {"param": {"n_estimators": 10, "bootstrap": False}, "seed": 5, **QUIET}
    trained = leakgauge.train("forest", table, label="y", drop=["serial"], out=out, **options)
    report = audit(out, table, label="y", include_records=True, out=tmp_path / "audit")
    assert (report.verdict, sets(report)) == ("fail", sets(trained))
    assert "recorded_split" in codes(report)
    # Only a record that it trained on is sure to get every tree's vote.
    records = pd.read_csv(tmp_path / "audit" / "records.csv")
    doubted = np.flatnonzero(trained.model.predict_proba(xy(frame)[0]).max(axis=1) < 1)
    assert len(doubted) > 100
    assert set(doubted) <= set(records.row[records.set == "holdout"])


def test_a_model_that_is_fitted_again_forgets_its_split():
    model = leakgauge.train("logistic", people(600), label="y", **QUIET).model
    assert sets(audit(model.fit(*xy(people(600))), people(600), label="y")) == [600, None]


def test_a_given_holdout_stays_and_the_fifth_is_no_member():
    trained = leakgauge.train("logistic", people(1000), label="y", **QUIET)
    report = audit(trained.model, people(1000), people(1500, 1), label="y")
    assert (report.verdict, sets(report)) == ("pass", [sets(trained)[0], 1500])


@pytest.mark.parametrize("model", ["logistic", "forest", "boosting", "mlp"])
def test_another_table_is_refused(model):
    param = {"mlp": TINY, "forest": {"n_estimators": 5}, "boosting": {"max_iter": 5}}.get(model)
    trained = leakgauge.train(model, people(800), label="y", param=param, **QUIET).model
    same = audit(trained, people(800), label="y", references=0)
    assert sum(sets(same)) == 800
    with pytest.raises(InputError, match="was not trained on"):
        audit(trained, people(800, 1), label="y", release="predictions")


def test_whole_people_are_found_again_and_their_column_is_needed():
    table = people(1200).assign(who=np.arange(1200) // 3)
    options = {"label": "y", "person": "who"}
    trained = leakgauge.train("mlp", table, param=TINY, **options, **QUIET)
    assert accuracy(audit(trained.model, table, references=0, **options)) == accuracy(trained)
    with pytest.raises(InputError, match="whole people by the column 'who'"):
        audit(trained.model, table, label="y")


def test_images_are_found_again():
    x, y = blobs(400)
    data = np.tile(x[:, :4, None], (1, 2, 8)).astype(np.float32), y
    for model, param in (("mlp", TINY), ("logistic", None)):
        trained = leakgauge.train(model, data, param=param, **QUIET)
        report = audit(trained.model, data, references=0)
        assert (sets(report), accuracy(report)) == (sets(trained), accuracy(trained))


def test_a_private_model_holds_only_the_rule_and_passes(tmp_path, monkeypatch):
    from leakgauge.commands.train import private

    fitted_on, fit = [], private.fit_privately

    def watched(setup, records, *rest, **options):
        fitted_on.append(records.x.dose.to_numpy(float))
        return fit(setup, records, *rest, **options)

    monkeypatch.setattr(private, "fit_privately", watched)
    table, out = tmp_path / "all.csv", tmp_path / "model"
    people(1000).to_csv(table, index=False)
    leakgauge.train("logistic", table, label="y", epsilon=1, param=TINY, seed=3, out=out, **QUIET)
    model = leakgauge.load(out)
    assert model.metadata.split.model_dump() == {
        "seed": 3,
        "stratified": False,
        "reading": "private",
        "columns": ("age", "dose", "weight", "ward"),
        "person": None,
        "site": None,
    }
    report = audit(model, table, label="y", include_records=True, out=tmp_path / "audit")
    records = pd.read_csv(tmp_path / "audit" / "records.csv")
    members = people(1000).dose.to_numpy()[records.row[records.set == "train"]]
    assert members == pytest.approx(fitted_on[0])
    assert report.verdict == "pass"


@pytest.mark.parametrize("clients", [{"clients": 3}, {"site": "hospital"}])
def test_a_federation_s_fifth_is_found_again_unless_the_rows_are_reordered(clients):
    table = people(900)
    if "site" in clients:
        table["hospital"] = np.arange(900) % 3
    options = {"label": "y", "rounds": 2, "baselines": False, **clients, **QUIET}
    trained = leakgauge.federate("logistic", table, **options)
    report = audit(trained.model, table, label="y", references=0)
    assert (sets(report), accuracy(report)) == (sets(trained), accuracy(trained))
    with pytest.raises(InputError, match="in the same order"):
        audit(trained.model, table.sample(frac=1, random_state=0), label="y")


def test_a_private_federation_s_fifth_is_found_again():
    table = people(900).assign(hospital=np.arange(900) % 3)
    options = {"label": "y", "site": "hospital", "rounds": 2, "baselines": False, **QUIET}
    trained = leakgauge.federate("logistic", table, epsilon=8, **options)
    assert accuracy(audit(trained.model, table, label="y", references=0)) == accuracy(trained)
