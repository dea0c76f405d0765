"""What keeps a service from starting."""

import json
from functools import reduce

import pytest
import skops.io
from samples import audit, people, pipeline, xy
from sklearn.linear_model import LogisticRegression

import leakgauge
from leakgauge import InputError
from leakgauge.commands.keys import add_key
from leakgauge.service.server import ListenAddress


@pytest.fixture(scope="module")
def passed(tmp_path_factory):
    """A model, and the report of a real audit that passed for its rounded predictions."""
    folder, train = tmp_path_factory.mktemp("passed"), xy(people(1500))
    skops.io.dump(pipeline(LogisticRegression()).fit(*train), model := folder / "m.skops")
    options = {"outputs": "round:1", "release": "predictions", "out": folder}
    assert audit(model, train, xy(people(1500, seed=1)), **options).verdict == "pass"
    return model, folder / "report.json"


@pytest.fixture
def refused(service, tmp_path):
    """Its port is our own server's, so a service that should have been refused cannot stay up."""

    def refused(model, message, **options):
        port = int(service.url.rpartition(":")[2])
        with pytest.raises(InputError, match=message):
            leakgauge.serve(model, **{"state": tmp_path, "port": port} | options)

    return refused


@pytest.mark.slow
def test_a_report_admits_only_its_own_model_and_filter(start, passed, saved, refused, tmp_path):
    model, report = passed
    assert start(model, tmp_path, "--outputs", "round:1", "--require-report", report).url
    refused(saved, "SHA-256 differs", outputs="round:1", require_report=report)
    refused(model, "'round:1', not 'full'", require_report=report)
    refused(model, "not a leakgauge report|not in UTF-8", require_report=model)
    add_key("lab", state=tmp_path)
    with pytest.raises(InputError, match="--release model"):
        leakgauge.seal(model, state=tmp_path, holder="lab", require_report=report)


def test_a_report_is_held_to_the_policy_given_here(passed, refused, tmp_path):
    (model, report), strict = passed, {"utility.accuracy": 0.999}
    refused(model, "policy's limit", outputs="round:1", require_report=report, policy=strict)
    refused(model, "Give require_report=", policy=strict)
    with pytest.raises(InputError, match="Give require_report="):
        leakgauge.seal(model, state=tmp_path, holder="lab", policy=strict)


def test_a_poisoned_model_is_not_served_sealed_or_checked(refused, tmp_path):
    data, folder = people(300)[["age", "dose", "y"]], tmp_path / "run"
    attack = {"clients": 4, "attackers": 1, "attack": "flip", "rounds": 1, "baselines": False}
    leakgauge.federate("logistic", data, label="y", quiet=True, out=folder, **attack)
    model = (folder / "model.safetensors").rename(tmp_path / "alone.safetensors")
    refused(model, "poisoned on purpose")
    add_key("lab", state=tmp_path)
    with pytest.raises(InputError, match="poisoned on purpose"):
        leakgauge.seal(model, state=tmp_path, holder="lab")
    assert not list(tmp_path.glob("*.sealed"))
    data.to_csv(tmp_path / "t.csv", index=False)
    config = tmp_path / "leakgauge.toml"
    config.write_text(
        '[audit]\ntrain = "t.csv"\nholdout = "t.csv"\nlabel = "y"\nmodel = "alone.safetensors"\n'
    )
    with pytest.raises(InputError, match="poisoned on purpose"):
        leakgauge.check(config, quiet=True)


@pytest.mark.parametrize(
    ("field", "value", "message"),
    [
        ("verdict", "fail", "did not pass"),
        ("verdict", "inconclusive", "did not pass"),
        ("verdict", None, "did not pass"),
        ("findings.membership.status", "measured", "no membership check"),
        ("provenance.model.file_sha256", None, "SHA-256"),
        ("provenance.settings.release", None, "--release"),
        ("format", 2, "newer leakgauge"),
    ],
)
def test_a_lesser_report_is_refused(passed, refused, tmp_path, field, value, message):
    report, (*parents, last) = json.loads(passed[1].read_text()), field.split(".")
    reduce(dict.get, parents, report)[last] = value
    (tmp_path / "report.json").write_text(json.dumps(report))
    refused(passed[0], message, outputs="round:1", require_report=tmp_path)


def test_bad_settings_are_named(saved, refused, tmp_path):
    refused(saved, "Cannot listen")
    refused(saved, "budget=", budget=0)
    refused(saved, "port=", port=70_000)
    refused(saved, "tls_cert= and tls_key= cannot be used", tls_cert=saved)
    refused(saved, "round every probability", outputs="round:-1")
    refused(tmp_path / "none.skops", "not a file")


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "", "localhost.invalid"])
def test_leaving_loopback_needs_tls(tls, host):
    # An address opens no socket until it is told to listen.
    with pytest.raises(InputError, match="in the clear"):
        ListenAddress(host=host, port=0, certificate=None, key=None, allow_http=False)
    assert not ListenAddress(
        host=host, port=0, certificate=tls[0], key=tls[1], allow_http=False
    ).in_the_clear


def test_a_pass_by_default_does_not_meet_a_policys_limit_for_groups(passed, refused):
    policy = {"membership": {"worst_group_tpr": 0.05}}
    options = {"outputs": "round:1", "require_report": passed[1], "policy": policy}
    refused(passed[0], "does not show membership.worst_group_tpr", **options)
