"""`leakgauge.infer` on planted leaks and on nulls."""

import json
import math
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from scipy.stats import norm
from torch import nn
from typer.testing import CliRunner

from leakgauge import InputError
from leakgauge.cli import app
from leakgauge.commands.gradients.infer.controls import beyond_headline
from leakgauge.report.policy import Policy
from leakgauge.report.schema import Row
from leakgauge.stats.estimate import Estimate

pytestmark = pytest.mark.slow


def metrics(report, finding="gradient_inference"):
    return report["findings"][finding]["metrics"]


def rows(report, finding="gradient_inference"):
    return {row["name"]: row["metrics"] for row in report["findings"][finding]["rows"]}


def table(report, name, row=0):
    tables = report["findings"]["gradient_inference"]["tables"]
    return next(each for each in tables if each["id"] == name)["rows"][row]["metrics"]


def delta(epsilon, mu):
    """Of the Gaussian mechanism, in closed form."""
    value = epsilon["value"]
    return norm.cdf(mu / 2 - value / mu) - math.exp(value) * norm.cdf(-mu / 2 - value / mu)


def codes(report):
    return {warning["code"] for warning in report["warnings"]}


def test_only_enough_noise_hides_a_property(infer):
    names = ["sign", "adversarial", "dp:noise=0.25", "dp:noise=64"]
    report = infer(secret="sex", target="property", defence=names, rounds=2)
    found, bits = rows(report), rows(report, "mutual_information")
    assert list(found) == [*names, "none"]
    assert report["verdict"] is None
    assert metrics(report)["auc"] == found["sign"]["auc_adaptive"]
    assert all(found[name]["auc_adaptive"]["value"] > 0.95 for name in ("none", *names[:2]))
    assert found["dp:noise=0.25"]["auc_adaptive"]["low"] > 0.7
    assert found["dp:noise=64"]["auc_adaptive"]["low"] < 0.55
    assert found["none"]["accuracy"]["value"] > found["dp:noise=64"]["accuracy"]["high"]
    # Two rounds are one Gaussian mechanism, and a change of all 8 records moves a sum by 16.
    assert delta(found["dp:noise=0.25"]["epsilon"], 2**0.5 / 0.25) == pytest.approx(1e-5, rel=0.01)
    whole = table(report, "proofs", 1)["epsilon_secret"]
    assert delta(whole, 16 * 2**0.5 / 64) == pytest.approx(1e-5, rel=0.01)
    assert "epsilon" not in found["sign"]
    upper = 2 * 8**2 / (2 * 64**2) / math.log(2)
    assert bits["dp:noise=64"]["bits_upper"]["value"] == pytest.approx(upper)
    assert bits["dp:noise=64"]["bits_upper_one_round"]["value"] == pytest.approx(upper / 2)
    assert bits["dp:noise=64"]["bits"]["low"] <= upper
    assert bits["dp:noise=0.25"]["bits"]["value"] > bits["dp:noise=0.25"]["bits_one_round"]["value"]
    assert bits["sign"]["bits_upper"]["value"] is None


@pytest.mark.parametrize("target", ["attribute", "property"])
def test_coin_flips_that_the_model_never_sees_give_nothing(infer, patients, target):
    report = infer(patients.iloc[:700], secret="coin", target=target, batch_size=4)
    auc = metrics(report)["auc"]
    # Three standard errors. How often the interval itself covers 0.5 has a test of its own.
    assert abs(auc["value"] - 0.5) < 0.75 * (auc["high"] - auc["low"])
    assert metrics(report, "mutual_information")["bits"]["low"] == 0
    assert "no_signal" in codes(report)


def test_copied_rows_are_not_recognised(infer, patients):
    report = infer(pd.concat([patients.iloc[:200]] * 8), secret="coin", batch_size=1)
    assert metrics(report)["auc"]["n"] == 100
    assert metrics(report)["auc"]["value"] < 0.68
    assert "repeated_rows" in codes(report)


def test_a_number_is_read_from_one_record(infer):
    found = metrics(infer(secret="age", batch_size=1))
    assert found["auc"]["value"] > 0.99
    assert found["error"]["high"] < 0.5 < 15 < found["control_error"]["low"]


def test_a_batch_hides_a_value_only_from_an_attacker_who_does_not_know_the_record(infer):
    report = infer(secret="ward", batch_size=3, trials=300)
    assert metrics(report)["auc_informed"]["low"] > metrics(report)["auc"]["high"]
    assert metrics(report, "mutual_information")["entropy"]["value"] == pytest.approx(2, abs=0.02)
    assert "informed_attacker" in codes(report)


def test_dropping_one_flag_of_a_group_hides_the_group(infer, patients):
    flags = pd.get_dummies(patients, columns=["coin"], dtype=int)
    report = infer(flags, secret="coin_heads", drop=["coin_heads", "person"], batch_size=1)
    assert metrics(report)["auc"]["low"] <= 0.5
    assert "one_hot_secret" in codes(report)


def test_a_clients_share_and_a_generator_for_its_records(infer):
    report = infer(secret="sex", target="distribution", batch_size=16, trials=500)
    assert metrics(report)["error"]["high"] < metrics(report)["control_error"]["low"]
    found = table(report, "generator")
    assert found["secret_distance"]["high"] < found["control_secret_distance"]["low"]


def test_a_threshold_as_another_client_sees_it(infer):
    sharing = {"cohort": 3, "observer": "client", "local_steps": 2, "batch_size": 4}
    report = infer(secret="age", target="property", threshold=55, **sharing)
    assert metrics(report)["auc"]["low"] > 0.6


def test_a_person_took_part_and_every_record_of_theirs_counts(infer):
    report = infer(target="membership", person="person", defence=["none", "dp:noise=30"])
    assert metrics(report)["auc"]["low"] > 0.7
    assert metrics(report)["control_auc"]["low"] <= 0.5 <= metrics(report)["control_auc"]["high"]
    upper = rows(report, "mutual_information")["dp:noise=30"]["bits_upper"]["value"]
    assert upper == pytest.approx(3**2 / (2 * 30**2) / math.log(2))


def test_shadow_data_that_differs_is_reported_and_never_passes(infer, patients):
    own, other = patients.iloc[:1500], patients.iloc[1500:]
    policy = {"gradient_inference": {"auc": 0.9}}
    options = {"secret": "coin", "target": "property", "policy": policy, "trials": 100}
    alike = infer(own, shadow=pd.concat([other, own.iloc[:200]]), **options)
    assert (alike["verdict"], codes(alike) & {"shadow_mismatch"}) == ("pass", set())
    assert "shadow_overlap" in codes(alike)
    older = infer(own, shadow=other.assign(age=other.age + 20), **options)
    assert older["verdict"] == "inconclusive"
    message = next(w["message"] for w in older["warnings"] if w["code"] == "shadow_mismatch")
    assert "'age'" in message
    assert "holdout" not in message


def test_a_handful_of_shadow_records_never_passes(infer, patients):
    options = {"secret": "coin", "policy": {"gradient_inference": {"auc": 0.9}}, "trials": 100}
    report = infer(patients.iloc[:600], shadow=patients.iloc[600:660], batch_size=1, **options)
    assert report["findings"]["gradient_inference"]["limits"][0]["status"] == "pass"
    assert report["verdict"] == "inconclusive"
    assert "small_shadow" in codes(report)


def test_a_mean_over_values_does_not_hide_one_that_is_given_away(infer, patients):
    frame = patients.assign(ward=np.where(patients.sex == "f", "maternity", patients.ward))
    options = {"drop": ["ward", "person"], "policy": {"gradient_inference": {"auc": 0.92}}}
    report = infer(frame, secret="ward", batch_size=1, trials=400, **options)
    assert report["findings"]["gradient_inference"]["limits"][0]["status"] == "pass"
    assert report["verdict"] == "inconclusive"
    assert "'maternity'" in next(
        w["message"] for w in report["warnings"] if w["code"] == "exposed_value"
    )


def test_an_attack_that_cannot_work_never_passes(infer, patients):
    dead = nn.Sequential(nn.Linear(1, 3), nn.ReLU(), nn.Linear(3, 2, bias=False))
    nn.init.constant_(dead[0].bias, -1e6)
    options = {"model": dead, "param": None, "drop": "coin", "trials": 100, "batch_size": 1}
    policy = {"gradient_inference": {"auc": 0.9}}
    report = infer(patients[["dose", "y", "coin"]][:300], secret="coin", policy=policy, **options)
    assert report["verdict"] == "inconclusive"
    assert "attack_ineffective" in codes(report)


@pytest.mark.parametrize(("rival", "raised"), [(0.55, []), (0.8, ["stronger_attack"])])
def test_a_limit_that_another_attacker_breaks_does_not_pass(rival, raised):
    low, other = (Estimate(value=v, low=v - 0.02, high=v + 0.02, n=999) for v in (0.55, rival))
    outcome = SimpleNamespace(
        attack={"auc_adaptive": low, "auc_static": low},
        attackers=[Row(name="forest", metrics={"auc": other})],
        exposed=None,
    )
    found = beyond_headline(outcome, Policy.load({"gradient_inference": {"auc": 0.6}}))
    assert [control.code for control in found if control.outcome == "raised"] == raised


def test_your_own_network_goes_through_the_clients_own_code(infer, patients):
    frame = patients[["dose", "y"]].assign(woman=(patients.sex == "f") * 1.0)
    network = nn.Sequential(nn.Linear(2, 8), nn.BatchNorm1d(8), nn.ReLU(), nn.Linear(8, 2))
    options = {"model": network, "param": None, "drop": (), "trials": 100}
    report = infer(frame, secret="woman", target="property", **options)
    assert metrics(report)["auc"]["value"] > 0.95


def test_the_command_draws_three_plots_and_fails_a_limit(patients, tmp_path):
    patients.drop(columns="person").to_csv(tmp_path / "data.csv", index=False)
    (tmp_path / "policy.toml").write_text("mutual_information.bits.max = 0.1")
    flags = "--label y --secret sex --target property --param width=8 --param depth=1 --trials 100"
    files = [tmp_path / "data.csv", "--policy", tmp_path / "policy.toml", "--out", tmp_path]
    command = ["gradients", "infer", *map(str, files), *flags.split(), "--batch-size", "4"]
    assert CliRunner().invoke(app, command).exit_code == 1
    plots = json.loads((tmp_path / "report.json").read_text())["findings"]["gradient_inference"][
        "plots"
    ]
    assert {plot["x_label"]: plot["curves"][0]["x"] for plot in plots} == {
        "Batch size": [1, 4, 16, 64],
        "Model width": [2, 8, 16],
        "Rounds": [1, 2, 4, 8],
    }


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"secret": None}, "Name it with secret="),
        ({"secret": "sx"}, "Did you mean 'sex'"),
        ({"target": "propety"}, "Did you mean 'property'"),
        ({"value": "x"}, "is not in 'sex'"),
        ({"threshold": 3}, "share between 0 and 1"),
        ({"secret": "age", "threshold": 200}, "one side"),
        ({"secret": "age", "threshold": np.nan}, "finite"),
        ({"secret": "person", "person": "person"}, 'target="membership"'),
        ({"target": "property", "batch_size": 400}, "lower batch_size="),
        ({"batch_size": 2000}, "too few records"),
        ({"label": "dose", "learning_rate": 1000, "local_steps": 9}, "diverges"),
        ({"rounds": 0}, "rounds="),
        ({"rounds": 200, "trials": 50_000}, "over the limit"),
        ({"defence": "dp:noise=-1"}, "above 0"),
        ({"model": "forest", "param": None}, "sends no gradients"),
    ],
)
def test_bad_input_is_refused_with_its_cause(infer, options, cause):
    with pytest.raises(InputError, match=cause):
        infer(**{"secret": "sex"} | options)
