"""`poisoning`, on planted sources and on sound ones."""

import json

import numpy as np
import pandas as pd
import pytest
from samples import blobs, codes, people
from typer.testing import CliRunner

import leakgauge
from leakgauge.cli import app
from leakgauge.commands.poisoning.search import unexpected_labels
from leakgauge.errors import InputError

pytestmark = pytest.mark.slow


def supplied(n=2000, bad=(), seed=0, sources=10):
    frame = people(n, seed).assign(supplier=[f"s{at % sources}" for at in range(n)])
    wrong = frame.supplier.isin(bad)
    return frame.assign(y=frame.y.where(~wrong, frame.y.map({"ill": "well", "well": "ill"})))


def run(train, holdout=None, model="logistic", **options):
    usual = {"attack": "none", "jobs": 1, "quiet": True}
    if isinstance(train, pd.DataFrame):
        usual |= {"label": "y"} | ({"source": "supplier"} if "supplier" in train else {})
    return leakgauge.poisoning(model, train, holdout, **(usual | options))


def finding(report, name="sources"):
    return report.to_dict()["findings"][name]


def suspects(report):
    return {row["name"] for row in finding(report)["rows"] if row["note"] == "suspect"}


def by_attack(report, metric):
    rows = finding(report, "poisoning")["rows"]
    return {
        row["name"]: row["metrics"][metric]["value"] for row in rows if metric in row["metrics"]
    }


def test_the_command_ranks_flipping_sources_first(tmp_path):
    supplied(bad=["s3", "s7"]).to_csv(tmp_path / "train.csv", index=False)
    people(1000, 1).to_csv(tmp_path / "test.csv", index=False)
    words = f"poisoning {tmp_path}/train.csv --holdout {tmp_path}/test.csv --label y --quiet"
    words += f" --model logistic --source supplier --jobs 1 --out {tmp_path}/out"
    result = CliRunner().invoke(app, words.split())
    assert result.exit_code == 0, result.output
    report = json.loads((tmp_path / "out/report.json").read_text())
    found = report["findings"]["sources"]
    assert {row["name"] for row in found["rows"][:2]} == {"s3", "s7"}
    assert found["metrics"]["suspects"]["value"] == 2
    assert "supplier" not in report["provenance"]["data"]["features"]
    assert all("not privacy" in each["title"] for each in report["findings"].values())
    assert not (tmp_path / "out/records.csv").exists()


def test_sound_sources_pass_though_their_sizes_and_classes_differ():
    frame, rng = people(3000), np.random.default_rng(0)
    shares = {"ill": [0.7, 0.01, 0.1, 0.1, 0.09], "well": [0.6, 0.2, 0.01, 0.1, 0.09]}
    frame["supplier"] = [rng.choice(5, p=shares[label]) for label in frame.y]
    report = run(frame, people(2000, 1), policy={"sources": {"suspects": 0}})
    assert (report.verdict, suspects(report)) == ("pass", set())


def test_a_search_that_could_find_nothing_does_not_pass():
    frame, policy = supplied(300, sources=3), {"sources": {"suspects": 0}}
    blind = run(frame.assign(y=np.random.default_rng(5).permutation(frame.y)), policy=policy)
    assert blind.verdict == "inconclusive"
    assert "weak_search" in codes(blind)
    assert run(frame, source=None, policy=policy).verdict == "inconclusive"
    assert run(frame, policy={"poisoning": {"accuracy": 0.1}}).verdict == "inconclusive"


def test_one_unusual_person_with_many_records_makes_no_suspect():
    frame, holdout = supplied(1000, sources=5).assign(who=range(1000)), people(1000, 1)
    odd = frame[(frame.supplier == "s2") & (frame.y == "ill")].nsmallest(1, "dose")
    frame = pd.concat([frame, *[odd] * 100], ignore_index=True)
    assert not suspects(run(frame, holdout.assign(who=range(1000, 2000)), person="who"))
    unaware = run(frame.drop(columns="who"), holdout)
    assert suspects(unaware) == {"s2"}
    assert "--person" in finding(unaware)["not_tested"][-1]


def test_the_detectable_share_is_about_where_flipped_labels_begin_to_show():
    frame, holdout = supplied(sources=5), people(1000, 1)
    sound = finding(run(frame, holdout))
    least = {row["name"]: row["metrics"]["detectable_share"]["value"] for row in sound["rows"]}
    assert sound["metrics"]["detectable_share"]["value"] == max(least.values())
    lots = np.random.default_rng(0).random(len(frame))
    for factor, expected in ((0.5, set()), (1.5, {"s1"})):
        wrong = (frame.supplier == "s1") & (lots < factor * least["s1"])
        y = frame.y.where(~wrong, frame.y.map({"ill": "well", "well": "ill"}))
        assert suspects(run(frame.assign(y=y), holdout)) == expected


def test_a_rare_class_and_half_the_sources_bad():
    x, _ = blobs(6000)
    frame = pd.DataFrame(x, columns=list("abcde")).assign(y=x[:, 0] + x[:, 1] / 2 > 2)
    train = frame[:3000].assign(supplier=np.arange(3000) % 4)
    report = run(train.assign(y=train.y ^ (train.supplier < 2)), frame[3000:])
    assert suspects(report) == {"0", "1"}
    assert finding(report)["metrics"]["accuracy_gain"]["low"] > 0.1


def test_many_sources_share_models_and_small_ones_are_pooled():
    frame = supplied(2200, bad=["s9"], sources=22)
    frame.loc[:5, "supplier"], frame.loc[6:25, "supplier"] = "Dr Rare", None
    frame.loc[26:33, "supplier"] = "s1\xa0"
    report = run(frame, people(1000, 1))
    assert suspects(report) == {"s9"}
    assert "Dr Rare" not in json.dumps(report.to_dict())
    sizes = {row["name"]: row["metrics"]["records"]["value"] for row in finding(report)["rows"]}
    assert (sizes["(not named)"], sizes["(small sources)"]) == (20, 6)


def test_random_parts_find_scattered_bad_labels():
    x, _ = blobs(3000)
    y = x[:, :3].argmax(axis=1)
    wrong = np.arange(1500) % 5 == 0
    train = x[:1500], (y[:1500] + wrong) % 3
    report = run(train, (x[1500:], y[1500:]), include_records=True)
    excess = finding(report)["metrics"]["unexpected_excess"]
    # A fifth are wrong, and a tenth of those would have been unexpected anyway.
    assert excess["low"] < 0.18 < excess["high"]
    assert "labels_differ" in codes(report)
    assert wrong[report.records.nsmallest(200, "credence").row].mean() > 0.9


@pytest.mark.parametrize("known", [0, 3, 40])
def test_a_tenth_of_sound_labels_are_unexpected_whatever_the_ties(known):
    values, zeros = np.random.default_rng(0).integers(4, size=known + 1), np.zeros(known + 1, int)
    each = [
        unexpected_labels(values[[at]], zeros[:1], np.delete(values, at), zeros[1:])
        for at in range(known + 1)
    ]
    assert np.mean(each) == pytest.approx(0.1)


def test_optimised_poison_harms_more_than_flipped_labels():
    x, _ = blobs(2000)
    y = (x[:, 0] > 0).astype(int)
    policy = {"poisoning": {"accuracy_drop": 0.05}}
    report = run((x[:1000], y[:1000]), (x[1000:], y[1000:]), attack=(), share=0.1, policy=policy)
    accuracy, success = by_attack(report, "accuracy"), by_attack(report, "backdoor_success")
    assert accuracy["gradient"] + 0.1 < accuracy["flip"] <= accuracy["none"]
    assert success["backdoor"] > 0.5 > 0.1 > success["none"]
    assert finding(report, "poisoning")["metrics"]["accuracy"]["value"] == accuracy["gradient"]
    assert report.verdict == "fail"


@pytest.mark.parametrize(
    ("model", "param"),
    [("forest", {"n_estimators": 10}), ("mlp", {"width": 16, "epochs": 9, "learning_rate": 0.03})],
)
def test_a_backdoor_in_images(model, param):
    rng = np.random.default_rng(0)
    x, y = rng.integers(128, size=(600, 6, 6), dtype=np.uint8), np.arange(600) % 3
    x[np.arange(600), y] += 127
    report = run((x, y), model=model, param=param, attack=(), share=0.2, backdoor_class="2")
    success = by_attack(report, "backdoor_success")
    assert success["backdoor"] > 0.8 > 0.1 > success["none"]


def test_regression():
    frame = supplied(1200, sources=4)
    frame["y"] = np.where(frame.supplier == "s1", -1, 1) * (frame.dose + (frame.age - 54) / 30)
    frame["y"] += np.random.default_rng(1).normal(0, 0.3, len(frame))
    holdout = frame[600:][frame.supplier[600:] != "s1"]
    report = run(frame[:600], holdout, attack=(), share=0.2)
    r2 = by_attack(report, "r2")
    assert suspects(report) == {"s1"}
    assert r2["gradient"] < r2["flip"] < r2["none"]
    with pytest.raises(InputError, match="this is a regression"):
        run(frame, attack="backdoor")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"share": 5}, "write 0.01 for 1%"),
        ({"attack": "flop"}, "Did you mean 'flip'"),
        ({"source": "y"}, "also label="),
        ({"source": "suplier"}, "Did you mean 'supplier'"),
        ({"source": "dose"}, "must name 2 to 1,000 sources"),
        ({"attack": "backdoor", "backdoor_class": "il"}, "Did you mean 'ill'"),
        ({"backdoor_class": "ill"}, "backdoor_class= goes with"),
        ({"param": {"C": -1}}, "cannot be trained"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(InputError, match=message):
        run(supplied(200), **options)
