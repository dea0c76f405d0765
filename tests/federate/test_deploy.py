"""What `deploy` writes, and the parties that run from it, here without Flower between them."""

import hashlib
import json
import re
import shutil
import subprocess
import sys
from contextlib import nullcontext
from dataclasses import replace

import numpy as np
import pytest
from federate.federations import federate, hospitals, weights
from samples import blobs

import leakgauge
from leakgauge import InputError
from leakgauge.api.flower_app import site_client
from leakgauge.commands.deploy.folder import PartyFolder
from leakgauge.commands.deploy.local_data import LocalData
from leakgauge.commands.deploy.results import run_server
from leakgauge.commands.deploy.scripts import APP_ID, APP_VERSION
from leakgauge.commands.deploy.supernode import pin_app
from leakgauge.crypto.keys import PublicKey
from leakgauge.dp.accounting import Ledger
from leakgauge.dp.guarantee import Guarantee
from leakgauge.federated.flower import OFFLINE_ENVIRONMENT
from leakgauge.federated.horizontal.checkpoint import ServerCheckpoint
from leakgauge.federated.horizontal.instructions import ServerInstruction
from leakgauge.federated.horizontal.local_sgd import flatten
from leakgauge.federated.secagg.server import SecAggServer
from leakgauge.federated.transport import InProcessTransport
from leakgauge.models.torch.metadata import ModelMetadata
from leakgauge.runtime.progress import silent

SITES = ("north", "south", "west")
NETWORK = "from torch import nn\ndef net():\n    return nn.Sequential(nn.Linear(5, 2))\n"


@pytest.fixture
def files(tmp_path):
    frame = hospitals(900)
    # Codes that are all numbers at one site, and text at the others.
    frame["code"] = np.where((frame.site == "north") | (frame.age % 2 == 0), "250", "V27")
    for name in SITES:
        own = frame[frame.site == name].drop(columns="site")
        own = own[own.y == "ill"].iloc[:, ::-1] if name == "west" else own
        own.to_csv(tmp_path / f"{name}.csv", index=False, na_rep="?")
    return [tmp_path / f"{name}.csv" for name in SITES]


def sites_of(out):
    """As on Flower, each message meets a site that knows only what is on its disk."""
    return {
        name: lambda raw, name=name: site_client(PartyFolder(out / "sites" / name)).handle(raw)
        for name in SITES
    }


def run(out):
    transport = InProcessTransport(sites_of(out), record=True)
    result = run_server(PartyFolder(out / "server"), transport, silent)
    return result, b"".join(raw for _, raw in transport.received)


@pytest.mark.slow
def test_a_deployment_trains_the_model_that_a_simulation_does(tmp_path):
    (tmp_path / "own.py").write_text(NETWORK)
    paths = [tmp_path / f"{name}.npz" for name in SITES]
    for at, path in enumerate([*paths, tmp_path / "test.npz"]):
        x, y = blobs(100, at)
        np.savez(path, x=x, y=y)
    model, out = f"{tmp_path / 'own.py'}:net", tmp_path / "out"
    leakgauge.deploy(model, paths, tmp_path / "test.npz", rounds=2, out=out)
    result, _ = run(out)
    held = {name: LocalData(PartyFolder(out / "sites" / name)).training() for name in SITES}
    simulated = federate(
        {n: (r.x, r.labels) for n, r in held.items()}, (x, y), model=model, rounds=2
    )
    assert flatten(result.product.predictor.module).tolist() == weights(simulated).tolist()
    useful = result.report.findings["utility"]
    assert useful.metrics["accuracy"].value == (simulated.model.predict(x) == y).mean()
    assert not useful.tables


@pytest.mark.slow
def test_sites_with_their_own_keys_and_budgets_under_encryption(files, tmp_path):
    out, keys = tmp_path / "out", tmp_path / "public"
    secret, _ = leakgauge.keygen(out=keys)
    own = {name: leakgauge.keygen(site=name, out=tmp_path / name) for name in SITES}
    for _, public in own.values():
        shutil.copy(public, keys)
    settings = {"protect": "encrypted", "epsilon": 8, "algorithm": "fedsgd", "share_accuracy": True}
    leakgauge.deploy("logistic", files, label="y", rounds=3, keys=keys, out=out, **settings)
    assert not [*out.glob("sites/*/identity.key"), *out.rglob("clients.key")]
    for name in SITES:
        for path in (secret, own[name][0]):
            shutil.copy(path, out / "sites" / name)
    with (out / "sites/west/settings.toml").open("a") as file:
        file.write("budget = 7.5\n")

    result, _ = run(out)
    assert result.product is None
    assert "budget_spent" in [warning.code for warning in result.report.warnings]
    assert result.report.findings["utility"].metrics["accuracy"].n > 100
    reports = [json.loads((out / f"sites/{n}/result/report.json").read_bytes()) for n in SITES]
    spent = [report["findings"]["guarantee"]["metrics"]["epsilon"]["value"] for report in reports]
    assert spent[2] <= 7.5 < spent[0] <= 8
    assert leakgauge.load(out / "sites/west/result").epsilon == spent[0]
    full = json.loads((out / "sites/north/full-report/report.json").read_bytes())
    assert full["provenance"]["data"]["train"]["sha256"] not in json.dumps(reports[0])
    assert full["findings"]["utility"]["metrics"]["records"]["value"]
    assert not reports[0]["findings"]["utility"]["metrics"]
    assert not result.saved.findings["utility"].metrics

    # The server comes back with a model of its own, whose card claims far more.
    server, agreed = (
        PartyFolder(out / "server"),
        ServerCheckpoint.read(out / "server/checkpoint").state.agreed,
    )
    claim = Guarantee(epsilon=0, ledger=Ledger(delta=1e-5), unit="client")
    card = ModelMetadata.model_validate_json(agreed.card).model_copy(update={"guarantee": claim})
    order = ServerInstruction(
        step="finish", agreed=agreed.model_copy(update={"card": card.model_dump_json()})
    )
    asking = SecAggServer(party=server.party, transport=InProcessTransport(sites_of(out)))
    answers, _ = asking.ask(99, ["north"], payload=order.pack(np.zeros(agreed.size)))
    assert b"accuracy" not in answers["north"]
    saved = leakgauge.load(out / "sites/north/result").metadata.guarantee
    assert (saved.unit, saved.epsilon) == ("record", spent[0])


@pytest.mark.slow
def test_sites_that_type_a_column_differently_agree_and_keep_their_errors(files, tmp_path):
    out = tmp_path / "out"
    leakgauge.deploy("logistic", files, label="y", rounds=1, out=out)
    good = files[0].read_text()
    files[0].write_text(good.replace(",y,", ",Mrs Smith,"))
    with pytest.raises(InputError, match=r"'north' did not answer \(it failed, and its own log"):
        run(out)
    files[0].write_text(good.replace("dose", "Dose"))
    with pytest.raises(InputError, match="differ in the columns 'Dose', 'dose'"):
        run(out)
    files[0].write_text(good)
    result, seen = run(out)
    assert result.product.predictor.metadata.encoding.columns[-1].values == ("250", "V27")
    assert result.report.findings["utility"].metrics["accuracy"].value is None
    assert b"accuracy" not in seen


def test_amounts_are_not_sent_as_classes_for_want_of_a_task(files, tmp_path, caplog):
    leakgauge.deploy("logistic", files, label="dose", rounds=1, out=tmp_path / "out")
    with pytest.raises(InputError, match="its own log says why"):
        run(tmp_path / "out")
    assert "look like amounts" in caplog.text


def test_only_the_nodes_routes_face_the_network_and_no_party_has_anothers_secret(tmp_path):
    from flwr.superlink.routers.fleet.router import router

    out, sites = tmp_path / "out", {name: f"/data/{name}.csv" for name in SITES}
    settings = {"label": "y", "protect": "encrypted", "address": "fl.example.org:9092"}
    with pytest.raises(InputError, match="sites must make their own secret keys"):
        leakgauge.deploy("mlp", sites, out=out, **settings)
    settings["keys"] = leakgauge.keygen(out=tmp_path / "public")[0].parent
    for name in SITES:
        shutil.copy(leakgauge.keygen(site=name, out=tmp_path / name)[1], settings["keys"])
    leakgauge.deploy("mlp", sites, out=out, **settings)
    proxy = (out / "server/nginx.conf").read_text()
    passed = re.findall(r"location = (\S+) \{ proxy_pass https://127.0.0.1:9093\1; \}", proxy)
    assert set(passed) == {route.path for route in router.routes if "register" not in route.path}
    assert proxy.count("proxy_pass") == len(passed)
    assert "location / { return 403; }" in proxy
    assert "superlink --host 127.0.0.1 --port 9093" in (out / "server/start.sh").read_text()
    for script in out.rglob("*.sh"):
        assert all(
            f"export {key}={value}" in script.read_text()
            for key, value in OFFLINE_ENVIRONMENT.items()
        )
    assert not any(path.stat().st_mode & 0o077 for path in out.rglob("*") if path.is_file())
    assert {p.name for p in out.glob("server/*.key")} == {"identity.key", "server.key", "tls.key"}
    assert not list(out.glob("sites/*/*.key"))
    for path in out.glob("sites/*/*"):
        assert all(sites[n] not in path.read_text() for n in SITES if n != path.parent.name)
    with pytest.raises(InputError, match="not empty"):
        leakgauge.deploy("mlp", sites, out=out, **settings)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"sites": ["a=1.csv", "b=2.csv", "../c=3.csv"]}, "site's name"),
        ({"sites": ["a=1.csv", "b=2.csv", "A=3.csv"]}, "different names"),
        ({"address": "example.org:1; reboot"}, "HOST:PORT"),
        ({"address": "0.0.0.0:9092"}, "HOST:PORT"),
        ({"address": "192.0.2.1:9092"}, "their own secret keys"),
        ({"label": None}, "label="),
        ({"keys": "nowhere"}, "a.member cannot be read"),
    ],
)
def test_bad_settings_leave_nothing_behind(settings, message, tmp_path):
    usual = {"sites": ["a.csv", "b.csv", "c.csv"], "label": "y", "out": tmp_path / "out"}
    with pytest.raises(InputError, match=message):
        leakgauge.deploy("logistic", **(usual | settings))
    assert not list(tmp_path.iterdir())


def test_keygen_keeps_keys_private_and_federate_uses_them(tmp_path):
    secret, public = leakgauge.keygen(out=tmp_path)
    assert not secret.stat().st_mode & 0o077
    with pytest.raises(InputError, match="already holds"):
        leakgauge.keygen(out=tmp_path)
    with pytest.raises(InputError, match="needs a dghv key"):
        federate(protect="dghv", keys=tmp_path)
    federate(protect="encrypted", keys=tmp_path, rounds=1, out=tmp_path / "run")
    kept = (tmp_path / "run/checkpoint/server.checkpoint").read_bytes()
    assert PublicKey.from_bytes(public.read_bytes()).key_id in kept


def test_a_message_that_needs_no_data_imports_nothing_heavy():
    code = "import sys, leakgauge.api.flower_app; print(*sys.modules)"
    loaded = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, check=True
    )
    assert "flwr" in loaded.stdout.split()
    assert not {"torch", "pandas", "sklearn", "scipy"} & set(loaded.stdout.split())


@pytest.mark.parametrize(
    ("told", "content"),
    [
        ({}, b"other code"),
        ({"fab_hash": hashlib.sha256(b"other code").hexdigest()}, b"other code"),
        ({"fab_version": "1/../../elsewhere"}, b"the app"),
        ({"fab_id": "someone/else"}, b"the app"),
        ({"primary_task_type": "flwr-agentapp"}, b"the app"),
    ],
)
def test_a_node_takes_no_superlinks_word_for_what_an_app_is(told, content):
    from flwr.supercore.fab import Fab
    from flwr.supercore.run import Run, RunNotRunningException

    wanted = hashlib.sha256(b"the app").hexdigest()
    own = replace(Run.create_empty(1), fab_id=APP_ID, fab_version=APP_VERSION, fab_hash=wanted)

    def fetched(run, content):
        calls = (1, None, None, lambda _: run, lambda claimed, _: Fab(claimed, content, {}))
        with pin_app(lambda: nullcontext(calls), wanted)() as (*_, get_run, get_fab):
            return get_fab(get_run(1).fab_hash, 1).content

    assert fetched(own, b"the app") == b"the app"
    with pytest.raises(RunNotRunningException):
        fetched(replace(own, **told), content)


@pytest.mark.slow
def test_a_deployments_epsilon_is_for_a_person_at_one_client(tmp_path):
    paths, out = [tmp_path / f"{name}.npz" for name in SITES], tmp_path / "out"
    for at, path in enumerate(paths):
        x, y = blobs(600, at)
        np.savez(path, x=x, y=y, who=np.arange(600) // 2)
    leakgauge.deploy("logistic", paths, person="who", epsilon=8, rounds=1, out=out)
    result, _ = run(out)
    assert "for one person at one client" in result.report.findings["guarantee"].summary
    assert result.product.predictor.metadata.guarantee.unit == "person at one client"
    site = leakgauge.load(out / "sites/north/result")
    assert site.metadata.guarantee.unit == "person at one client"
