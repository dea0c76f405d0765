"""The client that audits use, against real servers."""

import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import numpy as np
import pytest
import skops.io
from samples import blobs, people, xy
from sklearn.linear_model import LogisticRegression

from leakgauge import InputError
from leakgauge.commands.keys import list_keys
from leakgauge.data.features import ColumnRoles
from leakgauge.data.records import Records
from leakgauge.data.sources import load_dataset
from leakgauge.data.tables import ReadOptions
from leakgauge.models.output_filter import OutputFilter
from leakgauge.models.remote import connect
from leakgauge.models.sklearn.model import SklearnModel
from leakgauge.models.wire import client_for


def test_a_table_read_for_the_service_gets_what_an_audit_sees(service, fitted, tmp_path):
    (frame := people(50, seed=2)).to_csv(tmp_path / "t.csv", index=False)
    with connect(f"{service.url}/v1/predict", service.key()) as remote:
        how = {
            "roles": ColumnRoles(label="y"),
            "expected": remote.expected,
            "options": ReadOptions(),
        }
        records = load_dataset({"train": tmp_path / "t.csv"}, **how).records
        outputs = remote.outputs(records)
        assert np.array_equal(remote.outputs(records), outputs)
        assert (remote.queries, remote.filter.name) == (50, "round:1")
    own = Records(x=xy(frame)[0], y=records.y, classes=fitted.classes_)
    local = SklearnModel(fitted, fitted.classes_).outputs(own)
    assert np.array_equal(outputs, remote.filter.apply(local, regression=False))


@pytest.mark.slow
@pytest.mark.parametrize("name", ["top:2", "labels"])
def test_it_waits_for_the_rate_and_never_starts_what_it_cannot_pay_for(start, tmp_path, name):
    x, y = blobs(120, classes=3)
    skops.io.dump(model := LogisticRegression().fit(x, y), tmp_path / "m.skops")
    flags = ["--outputs", name, "--rate", "50/second", "--budget", "100"]
    server = start(tmp_path / "m.skops", tmp_path, *flags)
    records = Records(x=x, y=y, classes=model.classes_)
    steps = []
    with connect(server.url, server.key(), steps.append) as remote:
        with pytest.raises(InputError, match=r"needs 120 queries.*100 left"):
            remote.outputs(records)
        outputs = remote.outputs(records.take(np.arange(100)))
        with pytest.raises(InputError, match="0 left"):
            remote.outputs(records)
    truth = OutputFilter.parse(name).apply(model.predict_log_proba(x[:100]), regression=False)
    assert outputs == pytest.approx(truth)
    assert remote.queries == list_keys(state=tmp_path)[0]["answered"] == 100
    assert [(s.done, s.total, s.seconds_left) for s in steps] == [(50, 100, 1), (100, 100, 0)]


def test_a_wrong_key_or_address_is_named(service):
    for url, key, message in [
        (service.url, "lg_wrong", "unknown or revoked"),
        (service.url, "lg_é", "garbled"),
        (f"{service.url}/elsewhere", "lg_a", "status 404"),
        (service.url.removeprefix("http://"), "lg_a", "must read like"),
    ]:
        with pytest.raises(InputError, match=message), connect(url, key):
            pass


def test_plain_http_off_loopback_is_refused_before_any_request():
    # Making a client opens no connection.
    with (
        pytest.raises(InputError, match="in the clear"),
        client_for("http://a.invalid", "k", timeout=1),
    ):
        pass


def test_no_redirect_is_followed(service):
    class Redirect(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(307)
            self.send_header("Location", service.url + self.path)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Redirect) as server:
        threading.Thread(target=server.handle_request).start()
        url = f"http://127.0.0.1:{server.server_port}"
        with pytest.raises(InputError, match="status 307"), connect(url, service.key()):
            pass
