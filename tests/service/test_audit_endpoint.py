"""`audit --endpoint` against a real server."""

import json

import pytest
import skops.io
from samples import audit, codes, membership, people, pipeline, xy
from sklearn.linear_model import LogisticRegression

from leakgauge import InputError
from leakgauge.runtime.files import sha256_of


@pytest.mark.slow
def test_a_service_is_audited_within_its_budget_and_never_passes(start, tmp_path, monkeypatch):
    train, holdout = people(1000), people(1000, seed=1)
    train.to_csv(tmp_path / "a.csv", index=False)
    holdout.to_csv(tmp_path / "b.csv", index=False)
    skops.io.dump(pipeline(LogisticRegression()).fit(*xy(train)), saved := tmp_path / "m.skops")
    flags = ["--outputs", "top:1", "--rate", "100000/second", "--budget", "3000"]
    server = start(saved, tmp_path / "state", *flags)

    def run(**options):
        sets = tmp_path / "a.csv", tmp_path / "b.csv"
        return audit(None, *sets, label="y", endpoint=server.url, stand_in="logistic", **options)

    monkeypatch.delenv("LEAKGAUGE_KEY", raising=False)
    with pytest.raises(InputError, match="LEAKGAUGE_KEY"):
        run()
    monkeypatch.setenv("LEAKGAUGE_KEY", key := server.key())
    with pytest.raises(InputError, match="answers with top:1"):
        run(outputs="full")

    report = run(check=["membership", "extraction"])
    content = report.to_dict()
    assert (report.verdict, "stand_in_references" in codes(report)) == ("inconclusive", True)
    assert 1400 < membership(report)["metrics"]["queries"]["value"] <= 1500
    assert content["findings"]["extraction"]["metrics"]["fidelity"]["value"] == 1
    assert content["provenance"]["model"]["file_sha256"] == sha256_of(saved)
    assert content["provenance"]["model"]["queries_answered"] <= 3000
    assert content["provenance"]["settings"]["outputs"] == "top:1"
    assert key not in json.dumps(content)
    with pytest.raises(InputError, match="at least 3,000"):
        run(repeats=30)
