"""What any release stored still opens, and means the same."""

import json
import shutil
from pathlib import Path

import jsonschema
import numpy as np
import pytest
from compat import store

import leakgauge
from leakgauge.commands.deploy.folder import PartyFolder
from leakgauge.commands.text.plant import read_manifest
from leakgauge.crypto.keys import PublicKey, SharedKey
from leakgauge.crypto.sealing import SealedFile
from leakgauge.federated.identity import Identity, Member
from leakgauge.federated.keyfiles import read_stored
from leakgauge.report.policy import Policy
from leakgauge.report.reading import read_report
from leakgauge.service.state import ServiceState

HERE = Path(__file__).parent


@pytest.fixture(params=sorted((HERE / "samples").iterdir()), ids=lambda path: path.name)
def expected(request, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(request.param, tmp_path / "sample"))
    return json.loads(Path("expected.json").read_bytes())


def figure(report, finding, name):
    return report["findings"][finding]["metrics"][name]["value"]


def stored(folder):
    return json.loads(Path(folder, "report.json").read_bytes())


def holds(new, old):
    """Whether nothing of `old` was lost or changed. Later formats may add fields."""
    if isinstance(old, dict):
        return all(key in new and holds(new[key], value) for key, value in old.items())
    if isinstance(old, list):
        return len(new) == len(old) and all(map(holds, new, old))
    return new == old


def test_reports(expected):
    schema = json.loads((HERE.parents[1] / "docs/report.schema.json").read_bytes())
    for path in Path().rglob("report.json"):
        jsonschema.validate(stored(path.parent), schema)
        assert holds(read_report(path).model_dump(mode="json"), stored(path.parent))
    rows = leakgauge.compare("check", "check").to_dict()["findings"]["membership"]["rows"]
    assert {row["outcome"] for row in rows} == {"same"}


def test_models(expected):
    for name in store.MODELS:
        np.testing.assert_allclose(store.predictions(name), expected[name], atol=1e-5)
    np.testing.assert_allclose(store.joint_predictions(), expected["vertical"], atol=1e-5)


@pytest.mark.slow
def test_a_checkpoint_of_train_goes_on_with_what_it_spent(expected):
    before, options = stored("private"), {"param": {"epochs": 4}, "resume": True, **store.PRIVATE}
    after = leakgauge.train("logistic", "data.csv", out="private", **options).to_dict()
    for name in ("steps", "epsilon"):
        assert figure(after, "guarantee", name) > figure(before, "guarantee", name)


def test_a_checkpoint_of_federate_keeps_what_it_spent(expected):
    before, options = stored("federated"), {"rounds": 2, "epsilon": 8, **store.FEDERATED}
    after = leakgauge.federate("logistic", "data.csv", resume=True, out="federated", **options)
    assert figure(after.to_dict(), "guarantee", "epsilon") == pytest.approx(
        figure(before, "guarantee", "epsilon"), rel=0.01
    )
    np.testing.assert_allclose(store.predictions("federated"), expected["federated"], atol=1e-5)


@pytest.mark.slow
def test_a_policy_and_a_release_check(expected):
    limits = {"membership.tpr_at_fpr_0.01.max": 0.03, "anonymity.k.min": 2}
    assert Policy.load("policy.toml").as_mapping() == limits
    again = leakgauge.check(jobs=1, quiet=True).to_dict()
    assert again["findings"].keys() >= stored("check")["findings"].keys()


def test_a_services_state_and_a_sealed_file(expected):
    keys = {key["name"]: bool(key["revoked"]) for key in leakgauge.list_keys(state="state")}
    assert keys == {"holder": False, "gone": True}
    sealed = SealedFile.read(Path("model.sealed").read_bytes(), "model.sealed")
    with ServiceState.open(Path("state")) as state:
        key, _ = state.seal_for(sealed.id, state.caller(expected["key"]))
    assert sealed.open(key, "")[1] == Path("private/model.safetensors").read_bytes()


def test_a_canary_manifest(expected):
    corpus, canaries = (
        Path("planted/train.txt").read_text(),
        read_manifest(Path("planted")).canaries,
    )
    assert sorted(corpus.count(each.text) for each in canaries) == [0, 0, 1, 1, 2, 2]


def test_a_key_for_hashes_gives_the_same_pseudonyms(expected):
    clinic = store.parties()["clinic"][:9]
    leakgauge.scan(clinic, quasi="y", k=1, hash="id", key="hash.key", write="new.csv", quiet=True)
    old, new = (sorted(Path(name).read_text().splitlines()) for name in ("hashed.csv", "new.csv"))
    assert old == new


def test_a_federations_keys_and_a_sites_folder(expected):
    keys, site = Path("keys"), PartyFolder(Path("site"))
    shared, own = read_stored(SharedKey, keys / "clients.key"), keys / "identity.key"
    assert shared.public == read_stored(PublicKey, keys / "server.key")
    assert read_stored(Identity, own).member == read_stored(Member, keys / "north.member")
    assert (site.party.name, site.terms.privacy.budget("a")) == ("a", 3)
