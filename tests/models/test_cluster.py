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
from leakgauge.models.references.runners import check_address, connect_to_cluster

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("against_holdout")]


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
    with (
        connect_to_cluster(address, {"numpy": "0.1"}) as cluster,
        pytest.raises(InputError, match="numpy"),
    ):
        list(cluster.run(None, [[]]))


def test_no_scheduler(monkeypatch):
    monkeypatch.setattr("leakgauge.models.references.runners._CONNECT_SECONDS", 1)
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        with pytest.raises(InputError, match="No Dask scheduler answers"):
            audit("logistic", blobs(99), scheduler=f"tcp://127.0.0.1:{unused.getsockname()[1]}")


@pytest.mark.parametrize(
    "remote",
    [
        "tcp://192.0.2.1:8786",
        "192.0.2.1:8786",
        "tcp://cluster.invalid",
        "tcp://127.0.0.1.cluster.invalid:8786",
        "tcp://0.0.0.0:8786",
        "tcp://:8786",
        "tcp://[2001:db8::1]:8786",
        "ws://192.0.2.1:8786",
        "ucx://192.0.2.1:8786",
    ],
)
def test_a_scheduler_elsewhere_without_tls_is_refused_before_any_connection(remote, monkeypatch):
    monkeypatch.setattr("distributed.Client", lambda *_, **__: pytest.fail("It tried to connect."))
    with pytest.raises(InputError, match="not on loopback and has no TLS"):
        audit("logistic", blobs(99), scheduler=remote)


@pytest.mark.parametrize("sound", ["tls://a.invalid:1", "localhost:1", "tcp://[::1]:1"])
def test_loopback_and_tls_are_accepted(sound):
    assert check_address(sound) is None


def test_a_worker_elsewhere_without_tls_is_sent_nothing(address, monkeypatch):
    with connect_to_cluster(address, {}) as cluster:
        monkeypatch.setattr(cluster.client, "nthreads", lambda: {"tcp://192.0.2.1:1": 1})
        monkeypatch.setattr(cluster.client, "submit", lambda *_, **__: pytest.fail("It sent."))
        with pytest.raises(InputError, match="The Dask worker at"):
            list(cluster.run(None, [[]]))


def test_a_scheduler_that_says_it_listens_everywhere_is_refused_on_loopback(address, monkeypatch):
    # The scheduler runs in this process. Only its answer changes: it stays bound to loopback.
    monkeypatch.setattr("distributed.comm.tcp.TCPListener.listen_address", "tcp://0.0.0.0:8786")
    with (
        pytest.raises(InputError, match=r"listening address .*0\.0\.0\.0"),
        connect_to_cluster(address, {}),
    ):
        pass


def test_tls_without_its_settings_names_them(address):
    with pytest.raises(InputError, match="needs Dask's TLS settings"):
        audit("logistic", blobs(99), scheduler=address.replace("tcp", "tls"))


def test_sample_weights_and_a_training_function_reach_the_workers(address):
    def fit(x, y, sample_weight):
        return RandomForestClassifier(5, max_depth=2, random_state=0).fit(x, y, sample_weight)

    train = blobs(300)
    weights = 1 + 7 * train[1]
    given = fit(*train, weights), train, blobs(300, 1)
    remote = audit(*given, fit=fit, sample_weight=weights, scheduler=address)
    assert remote.to_dict() == audit(*given, fit=fit, sample_weight=weights).to_dict()
