import csv
import json

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score
from typer.testing import CliRunner
from vertical.travellers import ROLES, codes, divided, everyone, values

import leakgauge
from leakgauge import InputError
from leakgauge.cli import app
from leakgauge.commands.vertical.training import TrainingPlan
from leakgauge.dp import noisy_metrics
from leakgauge.dp.entropy import Entropy

pytestmark = pytest.mark.slow

QUICK = {**ROLES, "protect": "none", "baselines": False, "quiet": True, "param": {"epochs": 3}}


def files(folder, frames):
    for name, frame in frames.items():
        frame.to_csv(folder / f"{name}.csv", index=False)
    return [word for name in frames for word in ("--party", str(folder / f"{name}.csv"))]


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    folder, frames = tmp_path_factory.mktemp("vertical"), divided(everyone(880), 80)
    frames["railway"]["traveller"] = frames["railway"].traveller.str.lower() + " "
    parties = files(folder, dict(reversed(frames.items())))
    roles = ["--id", "traveller", "--label", "flew", "--out", str(folder / "v")]
    result = CliRunner().invoke(app, ["vertical", *parties, *roles])
    # The railway has three columns, which its scores give away.
    assert result.exit_code == 1, result.output
    return folder / "v"


def test_the_defaults_match_pooled_data_and_compare_the_protections(saved):
    findings = json.loads((saved / "report.json").read_text())["findings"]
    utility = {name: each["value"] for name, each in findings["utility"]["metrics"].items()}
    assert utility["auc"] == pytest.approx(utility["pooled_auc"], abs=0.005)
    assert utility["auc"] > utility["alone_auc"] + 0.1
    assert findings["alignment"]["metrics"]["shared"]["value"] == 720
    rows = {row["name"]: row for row in findings["label_leakage"]["rows"]}
    assert list(rows) == [
        "encrypted",
        "unprotected",
        "encrypted, batch 32",
        "encrypted, DP noise at ε = 1",
    ]
    assert rows["encrypted"]["metrics"]["excess_auc"]["low"] < 0.02
    assert rows["unprotected"]["metrics"]["accuracy"]["value"] == 1
    assert "guarantee" not in findings


def test_no_file_holds_an_id_and_no_part_anothers_columns(saved):
    texts = {path.name: path.read_text().lower() for path in saved.iterdir()}
    assert set(texts) == {"airline.part", "railway.part", "report.json", "report.html"}
    assert not any("trv-" in text for text in texts.values())
    assert not any(f'"{word}"' in texts["airline.part"] for word in ("fare", "trips", "gold"))
    assert not any(f'"{word}"' in texts["railway.part"] for word in ("age", "flew", "yes"))


def test_predictions_follow_the_askers_rows_and_stay_text(saved, tmp_path):
    people = everyone(200, seed=9)
    people.loc[100, "traveller"] = "=cmd()"
    asker, other = divided(people, 20).values()
    asker = asker.iloc[[*range(len(asker)), 0]]
    parties = files(tmp_path, {"monday": other, "tuesday": asker.drop(columns="flew")})
    flags = ["--model", str(saved), "--id", "traveller", "--out", str(tmp_path / "p.csv")]
    assert CliRunner().invoke(app, ["vertical-predict", *parties, *flags]).exit_code == 0
    with (tmp_path / "p.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert [row["traveller"] for row in rows] == [i.replace("=", "'=") for i in asker.traveller]
    has = asker.traveller.isin(other.traveller).to_numpy()
    assert [row["status"] == "predicted" for row in rows] == list(has)
    assert all(bool(row["prediction"]) == (row["status"] == "predicted") for row in rows)
    chances = [float(row["probability_yes"]) for row in rows if row["prediction"]]
    assert roc_auc_score(asker.flew[has] == "yes", chances) > 0.8


def test_a_value_that_the_model_has_no_input_for_is_pointed_out(saved, caplog):
    frames = divided(everyone(20))
    leakgauge.vertical_predict(frames, model=saved, id="traveller", quiet=True)
    assert not caplog.text
    frames["railway"].iloc[3, -1] = "Gold"
    leakgauge.vertical_predict(frames, model=saved, id="traveller", quiet=True)
    assert "railway, position 3, column 'card': 'Gold' was rare or absent" in caplog.text


def test_parts_of_another_run_or_format_are_refused(saved, tmp_path):
    frames = divided(everyone(100))
    leakgauge.vertical(frames, **QUICK, out=tmp_path)
    (tmp_path / "railway.part").write_bytes((saved / "railway.part").read_bytes())
    with pytest.raises(InputError, match="part of 'railway' from this run"):
        leakgauge.vertical_predict(frames, model=tmp_path, id="traveller", quiet=True)
    part = json.loads((saved / "airline.part").read_text())
    for change, message in [({"format": 2}, "format '2'"), ({"half": {"layers": []}}, "damaged")]:
        (tmp_path / "airline.part").write_text(json.dumps(part | change))
        with pytest.raises(InputError, match=message):
            leakgauge.vertical_predict(frames, model=tmp_path, id="traveller", quiet=True)


@pytest.mark.parametrize(
    ("noise", "excess", "verdict"),
    [(0.25, "inconclusive", "fail"), (0.15, "pass", "inconclusive")],
)
def test_labels_read_outright_never_pass_however_easy_they_are_to_predict(noise, excess, verdict):
    people = everyone(2500)
    noisy = people.fare + np.random.default_rng(5).normal(0, noise * people.fare.std(), 2500)
    people["flew"] = noisy > noisy.median()
    options = QUICK | {"model": "split", "param": {"epochs": 5}}
    report = leakgauge.vertical(divided(people), **options)
    leak = report.to_dict()["findings"]["label_leakage"]
    limits = {limit["metric"]: limit["status"] for limit in leak["limits"]}
    assert limits == {"excess_auc": excess, "errors_removed": verdict}
    assert leak["status"] == verdict


def test_a_policy_gates_the_leak_and_encryption_earns_no_guarantee():
    policy = {"label_leakage": {"excess_auc": 0.02}, "guarantee": {"epsilon": 8}}
    report = leakgauge.vertical(divided(everyone(600)), **QUICK, policy=policy)
    findings = report.to_dict()["findings"]
    assert findings["label_leakage"]["status"] == report.verdict == "fail"
    assert findings["guarantee"]["status"] == "inconclusive"
    assert "labels_readable" in codes(report)


def test_the_seed_repeats_a_run_but_never_its_noise():
    frames = divided(everyone(100))

    def chances(**more):
        report = leakgauge.vertical(frames, **QUICK, **more)
        return report, report.model.predict_proba(frames, id="traveller")

    assert np.array_equal(chances()[1], chances()[1])
    (report, first), (_, second) = chances(epsilon=2), chances(epsilon=2)
    assert not np.allclose(first, second)
    assert 1.99 < values(report, "guarantee")["epsilon"] <= 2


def test_with_the_same_noisy_labels_other_labels_give_the_same_saved_report(tmp_path, monkeypatch):
    targets, people, shown, saved = TrainingPlan.targets, everyone(200), [], []
    monkeypatch.setattr(Entropy, "normal", lambda _, count: np.cos(np.arange(count)))
    monkeypatch.setattr(
        TrainingPlan, "targets", lambda self, y, *rest: targets(self, np.arange(len(y)) % 2, *rest)
    )
    # The held-out labels go through a noisy release of their own, which stays the same too.
    figures, seen = noisy_metrics.classification, []
    monkeypatch.setattr(
        noisy_metrics,
        "classification",
        lambda outputs, y, *rest: seen.append(rest) or figures(outputs, 0 * y, *rest),
    )
    policy = {"label_leakage": {"excess_auc": 0.9}}
    for at, labels in enumerate((people.flew, people.flew.to_numpy()[::-1])):
        options = QUICK | {"epsilon": 1, "policy": policy, "out": tmp_path / str(at)}
        shown.append(leakgauge.vertical(divided(people.assign(flew=labels)), **options))
        report = json.loads((options["out"] / "report.json").read_bytes())
        # Keys and masks differ in length, and each part names its run.
        del report["findings"]["alignment"]["metrics"]["bytes"], report["provenance"]["model"]
        saved.append(report)
    assert values(shown[0], "label_leakage") != values(shown[1], "label_leakage")
    assert saved[0] == saved[1]
    assert saved[0]["verdict"] == "inconclusive"
    assert 2 * seen[0][1] <= 1 / values(shown[0], "guarantee")["noise"]
    with pytest.raises(InputError, match="outside out="):
        leakgauge.vertical(divided(people), **options, full_report=options["out"] / "full")
    again = leakgauge.vertical(
        divided(people), **options, overwrite=True, full_report=tmp_path / "full"
    )
    assert json.loads((tmp_path / "full" / "report.json").read_bytes()) == again.to_dict()
    assert values(again, "guarantee")["epsilon_total"] == pytest.approx(2, abs=0.01)


def test_a_split_network_of_three_parties_and_classes_is_saved_and_predicts(tmp_path):
    people = everyone(150).assign(flew=lambda p: np.digitize(p.fare, [70, 90]))
    frames = divided(people.drop(columns="trips")) | {"bank": people[["traveller", "trips"]]}
    settings = QUICK | {"baselines": True, "param": {"epochs": 60}}
    report = leakgauge.vertical(frames, **settings, model="split", out=tmp_path)
    table = leakgauge.vertical_predict(frames, model=tmp_path, id="traveller", quiet=True)
    assert (table.prediction == frames["airline"].flew.to_numpy()).mean() > 0.85
    assert values(report, "utility")["pooled_auc"] > 0.9


def test_a_leaders_starting_model_keeps_the_guarantee_from_passing():
    frames = divided(everyone(100))
    table, brief = frames["airline"].drop(columns="traveller"), {"width": 4, "epochs": 1}
    own = leakgauge.train("mlp", table, label="flew", param=brief, quiet=True).model
    settings = {"model": "split", "epsilon": 1, "policy": {"guarantee": {"epsilon": 2}}}
    report = leakgauge.vertical(frames, **QUICK, **settings, start={"airline": own})
    assert report.to_dict()["findings"]["guarantee"]["status"] == "inconclusive"
    assert {"start_saw_labels", "started"} <= codes(report)


def test_a_class_of_one_person_keeps_the_guarantee_from_passing(tmp_path):
    people = everyone(100)
    people.loc[0, "flew"] = "sailed"
    report = leakgauge.vertical(
        divided(people), **QUICK, epsilon=1, policy={"guarantee": {"epsilon": 2}}, out=tmp_path
    )
    assert report.to_dict()["findings"]["guarantee"]["status"] == "inconclusive"
    assert "lone_class" in codes(report)
    assert not [path for path in tmp_path.iterdir() if b"lone_class" in path.read_bytes()]
    saved = json.loads((tmp_path / "report.json").read_text())
    assert saved["findings"]["guarantee"]["status"] == "pass"


def test_a_limit_must_hold_for_every_partner():
    people = everyone(400)
    frames = divided(people.drop(columns="fare")) | {"bank": people[["traveller", "fare"]]}
    frames["hotel"] = people[["traveller"]].assign(bill=[*range(398), 1e6, 1e6])
    settings = QUICK | {"protect": "encrypted", "param": {"epochs": 1}}
    findings = leakgauge.vertical(frames, **settings).to_dict()["findings"]
    labels, columns = findings["label_leakage"], findings["column_leakage"]
    # This one is over all partners' columns at once.
    assert columns["metrics"].pop("errors_removed")["value"] > 0.5
    for finding, rows in ((labels, labels["tables"][0]["rows"]), (columns, columns["rows"][:3])):
        for name, figure in finding["metrics"].items():
            for key in ("value", "high") if name != "isolated" else ("value",):
                assert figure[key] == max(row["metrics"][name][key] for row in rows)


def test_ids_that_lost_their_zeros_are_pointed_out():
    people = everyone(150).assign(traveller=[f"{number:03}" for number in range(150)])
    frames = divided(people)
    frames["railway"]["traveller"] = frames["railway"].traveller.astype(int)
    assert "near_ids" in codes(leakgauge.vertical(frames, **QUICK))


@pytest.mark.parametrize(
    ("change", "settings", "message"),
    [
        (lambda f: f.pop("railway"), {}, "two or more parties"),
        (lambda f: f["railway"].insert(1, "flew", 1), {}, "each have the label"),
        (lambda f: f["airline"].update({"flew": ["no"] * 60}), {}, "has 1 different"),
        (lambda f: f.update(railway=f["railway"][:10]), {}, "10 ids in common"),
        (None, {"label": "age"}, "no regression"),
        (None, {"label": "flown"}, "Did you mean 'flew'"),
        (None, {"drop": ["fare", "trips", "card"]}, "'railway' refuses: it has no column"),
        (None, {"model": "split", "protect": "encrypted"}, "cannot be encrypted"),
        (None, {"model": "split", "start": {"railway": object()}}, "built-in network"),
        (None, {"start": ["railway=model/"]}, 'needs model="split"'),
        (None, {"epsilon": float("nan")}, "epsilon= must be"),
        (None, {"param": {"width": 3}}, "takes no 'width'"),
        (None, {"remote": ["railway=127.0.0.1:1"]}, "remote= and keys= go together"),
    ],
)
def test_bad_input_names_its_cause(change, settings, message):
    frames = divided(everyone(60))
    if change:
        change(frames)
    with pytest.raises(InputError, match=message):
        leakgauge.vertical(frames, **QUICK | settings)
