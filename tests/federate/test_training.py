import json

import numpy as np
import pandas as pd
import pytest
import torch
from federate.federations import (
    SITES,
    by_client,
    federate,
    finding,
    hospitals,
    value,
    watching,
    weights,
)
from samples import audit, blobs, codes
from scipy.special import softmax
from torch import nn

from leakgauge import InputError
from leakgauge.crypto.keys import SharedKey
from leakgauge.data.records import Records
from leakgauge.federated.horizontal.checkpoint import ServerCheckpoint
from leakgauge.federated.horizontal.client import FederatedClient
from leakgauge.federated.horizontal.local_sgd import LocalSgd, flatten, local_update
from leakgauge.models.loader import load_network
from leakgauge.models.target import LoadOptions
from leakgauge.models.torch.factory import ModelFactory
from leakgauge.models.torch.model import TorchModel, to_tensor

pytestmark = pytest.mark.slow


def normalised():
    return nn.Sequential(nn.Linear(5, 6), nn.BatchNorm1d(6), nn.ReLU(), nn.Linear(6, 2))


@pytest.mark.parametrize("protect", ["none", "masked", "encrypted", "dghv"])
def test_fedsgd_is_gradient_descent_on_the_pooled_records(protect):
    (x, y), settings = blobs(300, classes=3), {"clients": 4, "dirichlet": 0.3, "protect": protect}
    report = federate(
        (x, y), blobs(50, 1, 3), algorithm="fedsgd", param={"learning_rate": 0.5}, **settings
    )
    start = flatten(ModelFactory(report.model.metadata).build(0)).double().numpy()
    w, b, z = start[:15].reshape(3, 5), start[15:], (x - x.mean(0)) / x.std(0)
    for _ in range(3):
        error = (softmax(z @ w.T + b, axis=1) - np.eye(3)[y]) / len(y)
        w, b = w - 0.5 * error.T @ z, b - 0.5 * error.sum(0)
    np.testing.assert_allclose(weights(report), np.append(w, b), atol=2e-5)
    assert len({own["records"]["value"] for own in by_client(report, "utility").values()}) > 2
    assert value(report, "aggregation", "max_error") <= 1e-4
    assert ("research_only" in codes(report)) == (protect == "dghv")


def test_a_local_update_is_what_torchs_own_optimiser_does():
    torch.manual_seed(0)
    network, x, y = normalised(), torch.randn(21, 5), torch.randint(2, (21,))
    local = LocalSgd(learning_rate=0.1, epochs=2, batch_size=5, weight_decay=0.01)
    model = TorchModel(network=network, encode=to_tensor, columns=np.arange(2))
    start = flatten(network)
    update = local_update(model, start, x, y, local, seed=3)
    optimiser = torch.optim.SGD(network.train().parameters(), 0.1, weight_decay=0.01)
    for rows in local.batches(21, 3):
        optimiser.zero_grad()
        nn.functional.cross_entropy(network(x[rows]), y[rows]).backward()
        optimiser.step()
    torch.testing.assert_close(start + update, flatten(network))


def test_a_seed_gives_every_protection_the_same_batches_cohorts_and_dropouts():
    settings = {
        "clients": 10,
        "dirichlet": 1.0,
        "participation": 0.8,
        "dropout": 0.2,
        "model": "mlp",
    }
    plain, *others = (
        federate(blobs(500), protect=p, param={"width": 8}, **settings)
        for p in ("none", "masked", "encrypted")
    )
    assert value(plain, "aggregation", "fewest_survivors") < 8
    for report in others:
        np.testing.assert_allclose(weights(report), weights(plain), atol=1e-4)


def test_each_hospital_is_shown_what_it_gained():
    frame = hospitals(2500)
    # Alone, this one learns the opposite of the others, and is right about its own patients.
    odd = frame.site == "east"
    frame.loc[odd, "y"] = np.where(frame.y[odd] == "ill", "well", "ill")
    report = federate(frame, label="y", site="site", baselines=True, rounds=5)
    own, useful = by_client(report, "utility"), finding(report, "utility")
    assert list(own) == SITES
    assert own["east"]["accuracy_gain"]["high"] < 0
    for name, figures in own.items():
        gain = figures["accuracy"]["value"] - figures["alone_accuracy"]["value"]
        assert figures["accuracy_gain"]["value"] == pytest.approx(gain)
        assert figures["accuracy_gain"]["low"] < gain < figures["accuracy_gain"]["high"]
        assert figures["tested"]["value"] == pytest.approx((frame.site == name).sum() / 5, abs=2)
    curve = useful["plots"][0]["curves"][0]
    assert (curve["x"], curve["y"][-1]) == ([1, 2, 3, 4, 5], value(report, "utility", "accuracy"))
    assert value(report, "utility", "pooled_accuracy") == pytest.approx(curve["y"][-1], abs=0.05)
    assert "site" not in [column.name for column in report.model.metadata.encoding.columns]


@pytest.mark.parametrize("protect", ["none", "masked", "encrypted"])
def test_the_encoding_is_that_of_the_pooled_rows_and_the_server_sees_no_sites(protect, monkeypatch):
    frame = hospitals()
    frame.loc[0, "ward"] = "only this patient"
    with watching(monkeypatch) as (received, given):
        report = federate(frame, hospitals(50, 1), label="y", site="site", protect=protect)
    age, _, weight, ward = report.model.metadata.encoding.columns
    assert (age.centre, age.scale) == pytest.approx((frame.age.mean(), frame.age.std(ddof=0)))
    # A site with under ten gaps fills them in, so that the server cannot count them.
    by_site = frame.weight.groupby(frame.site)
    few_gaps = by_site.transform(lambda own: own.isna().sum()) < 10
    filled = frame.weight.fillna(by_site.transform("median").where(few_gaps))
    assert weight.centre == pytest.approx(filled.mean())
    assert (age.flagged, weight.flagged) == (False, True)
    assert set(ward.values) == set(frame.ward) - {"only this patient"}

    seen = b"".join(received)
    for _, plan, update in given:
        encoded = plan.encoding.encode(update)
        forms = [update.values, encoded.astype("<i4"), encoded]
        # Three values in a row, from where there are fewest zeros.
        starts = [int(np.convolve(form != 0, [1, 1, 1], "valid").argmax()) for form in forms]
        found = [
            form[at : at + 3].tobytes() in seen for form, at in zip(forms, starts, strict=True)
        ]
        assert any(found) == (protect == "none")


def test_a_file_for_each_client_may_lack_classes(tmp_path):
    frame = hospitals().drop(columns="site")
    frame.loc[frame.age > 80, "y"] = "frail"
    parts = {"a": frame.y == "frail", "b": frame.index % 2 == 0, "c": frame.index % 2 == 1}
    for name, rows in parts.items():
        own = frame[rows & ((frame.y == "frail") == (name == "a"))]
        own[own.columns[:: 1 if name == "a" else -1]].to_csv(tmp_path / f"{name}.csv", index=False)
    report = federate([tmp_path / f"{name}.csv" for name in parts], label="y")
    assert report.model.classes_.tolist() == ["frail", "ill", "well"]
    assert list(by_client(report, "utility")) == ["a", "b", "c"]


def test_regression_is_in_the_labels_own_unit():
    x, _ = blobs(600)
    report = federate(
        (x, 5000 + 300 * x[:, 0]),
        clients=3,
        rounds=15,
        param={"learning_rate": 0.05},
        baselines=True,
    )
    assert report.model.predict(np.eye(5))[:2] == pytest.approx([5300, 5000], abs=30)
    assert value(report, "utility", "alone_r2") > 0.9


@pytest.mark.parametrize("protect", ["masked", "encrypted"])
def test_integer_buffers_stay_and_running_means_are_averaged(protect, tmp_path):
    (x, y), network = blobs(200), normalised()
    settings = {"clients": 3, "rounds": 1, "algorithm": "fedsgd", "protect": protect}
    report = federate((x + 3, y), blobs(40, 1), model=network, out=tmp_path, **settings)
    state = report.model.module.state_dict()
    wanted = 0.1 * network[0](torch.tensor(x + 3).float()).mean(0).detach()
    torch.testing.assert_close(state["1.running_mean"], wanted, atol=1e-5, rtol=0)
    assert state["1.num_batches_tracked"].dtype == torch.int64
    assert not network[1].running_mean.any()
    if protect == "masked":
        saved = LoadOptions(weights=tmp_path / "model.safetensors")
        read = load_network(normalised(), saved).trained
        assert flatten(read.module).tolist() == weights(report).tolist()
        records = Records(x=np.zeros((1, 1)), y=np.zeros(1), classes=None)
        assert "3 clients" in read.as_target("cpu").recipe(records).describe()


@pytest.mark.parametrize(
    "settings",
    [{"protect": "none"}, {"participation": 0.6}, {"protect": "encrypted"}, {"defence": "clip"}],
)
def test_all_zero_updates_leave_the_model_as_it_was(settings):
    network = nn.Sequential(nn.Linear(5, 2, bias=False))
    x, y = np.zeros((100, 5)), np.arange(100) % 2
    report = federate((x, y), model=network, clients=5, **settings)
    np.testing.assert_allclose(weights(report), flatten(network), atol=1e-7)
    assert value(report, "aggregation", "aborted_rounds") == 0


def test_a_sum_that_could_overflow_is_refused_before_any_round(monkeypatch):
    with watching(monkeypatch) as (_, given), pytest.raises(InputError, match="overflow"):
        federate(protect="encrypted", max_value=1e11)
    assert {plan.encoding.kind for _, plan, _ in given} == {"exact"}


@pytest.mark.parametrize("protect", ["masked", "encrypted"])
def test_the_clipped_share_is_reported(protect, monkeypatch):
    with watching(monkeypatch) as (_, given):
        report = federate(protect=protect, max_value=0.02)
    sent = np.array([update.values for _, plan, update in given if plan.encoding.kind == "fixed"])
    share = value(report, "aggregation", "clipped_share")
    assert 0 < share == pytest.approx((np.abs(sent) > 0.02).mean(), abs=1e-6)
    assert value(report, "aggregation", "max_error") > 1e-3
    assert "values_clipped" in codes(report)


def test_an_aborted_round_is_retried_with_its_cohort_and_too_many_stop_the_run():
    settings = {"clients": 8, "participation": 0.5, "algorithm": "fedsgd", "rounds": 12}
    report = federate(blobs(200), dropout=0.3, **settings)
    assert 0 < value(report, "aggregation", "aborted_rounds") < 8
    assert "already sent" not in json.dumps(report.to_dict()["warnings"])
    with pytest.raises(InputError, match=r"5 rounds in a row.*too few survivors"):
        federate(blobs(200), dropout=0.9, **settings)


@pytest.mark.parametrize("protect", ["masked", "encrypted"])
def test_a_resumed_run_ends_where_an_unbroken_one_does(protect, tmp_path, monkeypatch):
    whole, contribute = federate(protect=protect, rounds=4), FederatedClient.contribute

    def crashing(self, task, plan):
        if b'"round":3' in task.payload:
            raise KeyboardInterrupt
        return contribute(self, task, plan)

    with monkeypatch.context() as patch:
        patch.setattr(FederatedClient, "contribute", crashing)
        with pytest.raises(KeyboardInterrupt):
            federate(protect=protect, out=tmp_path)
    for changes, message in [
        ({}, "stopped after 2 rounds"),
        ({"resume": True, "param": {"epochs": 2}}, "other settings"),
        ({"resume": True, "train": hospitals(seed=1), "label": "y", "site": "site"}, "other data"),
    ]:
        with pytest.raises(InputError, match=message):
            federate(protect=protect, out=tmp_path, **changes)
    resumed = federate(protect=protect, rounds=4, out=tmp_path, resume=True)
    assert weights(resumed).tolist() == weights(whole).tolist()
    assert finding(resumed, "utility")["plots"] == finding(whole, "utility")["plots"]

    kept = (tmp_path / "checkpoint/server.checkpoint").read_bytes()
    assert (weights(whole).tobytes() in kept) == (protect == "masked")
    if protect == "encrypted":
        key = SharedKey.from_bytes((tmp_path / "checkpoint/clients/clients.key").read_bytes())
        opened = ServerCheckpoint.read(tmp_path / "checkpoint").models[0].decrypt(key)
        np.testing.assert_allclose(opened.mean, weights(whole), atol=1e-6)


@pytest.mark.parametrize(("bad", "rounds", "good"), [(5, 4, 2), (9, 3, 2)])
def test_a_garbage_ciphertext_loses_a_round_and_not_the_run(bad, rounds, good, monkeypatch):
    settings = {"protect": "encrypted", "algorithm": "fedsgd"}
    wanted, encrypt, calls = federate(rounds=good, **settings), SharedKey.encrypt, []

    def faulty(self, values):
        calls.append(1)
        return encrypt(self, values[::-1] if len(calls) == bad else values)

    monkeypatch.setattr(SharedKey, "encrypt", faulty)
    np.testing.assert_allclose(weights(federate(rounds=rounds, **settings)), weights(wanted))


def test_a_defence_changes_what_is_sent(monkeypatch):
    with watching(monkeypatch) as (_, given):
        federate(defence="sign", rounds=1)
    assert len(set(np.abs(given[-1][2].values)) - {0}) == 1


def test_a_sparse_round_sends_and_changes_only_its_share(monkeypatch):
    with watching(monkeypatch) as (_, given):
        report = federate(blobs(200), model="mlp", clients=3, keep=0.1, rounds=1)
    start = flatten(ModelFactory(report.model.metadata).build(0)).numpy()
    assert len(given[-1][2].values) == round(0.1 * len(start))
    assert 0.05 < (weights(report) != start).mean() <= 0.101


def test_the_saved_model_is_audited_with_references_trained_like_it(tmp_path):
    frame, other = hospitals(400), hospitals(400, 1)
    federate(frame, other, label="y", site="site", out=tmp_path)
    report = audit(tmp_path, frame, other, label="y")
    assert "3 rounds among 4 clients" in json.dumps(report.to_dict()["provenance"])
    assert not codes(report) & {"reference_mismatch", "underfit"}


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"model": "forest"}, "must learn by gradients"),
        ({"protect": "paillier"}, "protect= cannot be"),
        ({"site": "Site"}, "Did you mean 'site'"),
        ({"site": "y"}, "also label="),
        ({"site": "dose"}, "fewer than 2 records"),
        ({"clients": 3}, "Give one of"),
        ({"site": None, "clients": 400}, "too few for clients="),
        ({"site": None, "clients": 2}, "sum of two"),
        ({"site": None, "clients": 2, "protect": "encrypted"}, "sum of two"),
        ({"participation": 0.25, "protect": "dghv"}, "needs 3 to survive"),
        ({"min_survivors": 1, "protect": "encrypted"}, "min_survivors= must be"),
        ({"dropout": 0.75, "protect": "encrypted"}, "1 of 4 clients sent an input"),
        ({"site": None, "dirichlet": float("nan")}, "dirichlet= must be"),
        ({"dropout": 30}, "dropout= must be a fraction"),
        ({"keep": 0.5, "protect": "encrypted"}, "whole model"),
        ({"param": {"learning_rate": 0}}, "learning_rate must be"),
        ({"param": {"epochs": 2}, "algorithm": "fedsgd"}, "one step"),
        ({"param": {"learning_rate": 1e6, "depth": 8}, "model": "mlp"}, "learning_rate"),
        ({"resume": True}, "needs the checkpoint"),
        ({"unit": "client"}, "need epsilon="),
        *[({"epsilon": bad}, "epsilon= must be") for bad in (0, -1, np.inf, np.nan)],
        *[({"epsilon": 1, key: np.nan}, f"{key}= must be") for key in ("delta", "clip")],
        ({"epsilon": 1, "budget": {"East": 1}}, "Did you mean 'east'"),
        ({"epsilon": 1, "share_noise": True}, "several steps"),
        ({"epsilon": 1, "share_noise": True, "protect": "encrypted"}, "the whole noise"),
        ({"epsilon": 1, "share_noise": True, "unit": "client", "colluders": 3}, "at most 2"),
    ],
)
def test_bad_settings_are_refused(settings, message):
    with pytest.raises(InputError, match=message):
        federate(**settings)


def test_a_site_without_a_name_is_refused():
    frame = hospitals().astype({"site": object})
    frame.loc[3, "site"] = pd.NA
    with pytest.raises(InputError, match="1 rows name no site"):
        federate(frame, label="y", site="site")
