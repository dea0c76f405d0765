"""References on a real Dask cluster, on loopback."""

import os
import signal
import socket
from pathlib import Path

import pytest
from distributed import LocalCluster
from samples import audit, blobs, fit_and_audit, people
from sklearn.ensemble import RandomForestClassifier

from leakgauge import InputError
from leakgauge.models.references.cluster import connected


@pytest.fixture(scope="module")
def address():
    with LocalCluster(
        n_workers=2,
        threads_per_worker=2,
        processes=True,
        host="127.0.0.1",
        scheduler_port=0,
        dashboard_address="127.0.0.1:0",
        worker_dashboard_address="127.0.0.1:0",
    ) as cluster:
        yield cluster.scheduler_address


def misbehaving(act):
    """A forest that calls `act` when it is fitted outside this process."""
    here = os.getpid()

    class Forest(RandomForestClassifier):
        def fit(self, x, y):
            if os.getpid() != here:
                act()
            return super().fit(x, y)

    return Forest(n_estimators=10, random_state=0)


@pytest.mark.parametrize(
    ("model", "param"), [("forest", {"n_estimators": 10}), ("mlp", {"epochs": 3})]
)
def test_same_seed_same_report(address, model, param):
    options = {"label": "y", "param": param}
    remote = audit(model, people(600), scheduler=address, **options)
    assert remote.to_dict() == audit(model, people(600), **options).to_dict()


def test_a_worker_killed_in_mid_run_changes_nothing(address, tmp_path):
    mark = str(tmp_path / "killed")

    def die_once():
        try:
            Path(mark).mkdir()
        except FileExistsError:
            return
        os.kill(os.getpid(), signal.SIGKILL)

    model, sets = misbehaving(die_once), (blobs(300), blobs(300, 1))
    local = fit_and_audit(model, *sets, references=8).to_dict()
    assert not Path(mark).exists()
    assert audit(model, *sets, references=8, scheduler=address).to_dict() == local
    assert Path(mark).exists()


def test_a_failed_reference_is_one_clear_error(address):
    with pytest.raises(InputError, match=r"Reference model \d failed \(ZeroDivisionError"):
        fit_and_audit(misbehaving(lambda: 1 / 0), blobs(99), blobs(99, 1), scheduler=address)


def test_a_worker_with_other_versions_is_refused(address):
    with connected(address, {"numpy": "0.1"}) as cluster, pytest.raises(InputError, match="numpy"):
        list(cluster.run(None, [[]]))


def test_no_scheduler(monkeypatch):
    monkeypatch.setattr("leakgauge.models.references.cluster._CONNECT_SECONDS", 1)
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        with pytest.raises(InputError, match="No Dask scheduler answers"):
            audit("logistic", blobs(99), scheduler=f"tcp://127.0.0.1:{unused.getsockname()[1]}")
