"""A release whose audit is cross-validated or proven."""

import numpy as np
import pytest
import skops.io
from release.files import sha256, stated, statuses
from samples import TPR, audit, people, pipeline, xy
from sklearn.linear_model import LogisticRegression

import leakgauge
from leakgauge import InputError
from leakgauge.models.output_filter import OutputFilter
from leakgauge.report.policy import Policy
from leakgauge.service.release_gate import ReleaseGate

pytestmark = pytest.mark.slow


@pytest.mark.slow
def test_a_weighted_model_without_a_holdout_goes_from_init_to_the_gate(tmp_path):
    table, file = people(1500), tmp_path / "model.skops"
    weight = np.where(table.y == "ill", 4.0, 1.0)
    model = pipeline(LogisticRegression()).fit(*xy(table), logisticregression__sample_weight=weight)
    skops.io.dump(model, file)
    table.assign(w=weight).to_csv(tmp_path / "all.csv", index=False)
    options = {"label": "y", "sample_weight": "w", "model": file, "out": tmp_path}
    path = leakgauge.init(tmp_path / "all.csv", **options)
    path.write_text(path.read_text().replace("# quasi = [", 'quasi = ["ward"] # ['))
    report = leakgauge.check(path, jobs=1, quiet=True, out=tmp_path / "checked")
    assert (report.verdict, statuses(report)["membership"]) == ("pass", "pass")
    assert "copies" in stated(report, "leakage")
    gate = ReleaseGate.read(tmp_path / "checked").about(sha256(file), file.name)
    gate.check_handed_over()
    gate.check_served(OutputFilter())
    strict = ReleaseGate.read(tmp_path / "checked", Policy.load({"membership": {TPR: 0.005}}))
    with pytest.raises(InputError, match="does not show"):
        strict.check_handed_over()

    fresh = people(1500, 1)
    fresh.assign(w=np.where(fresh.y == "ill", 4.0, 1.0)).to_csv(tmp_path / "new.csv", index=False)
    data = tmp_path / "all.csv", tmp_path / "new.csv"
    audit(file, *data, label="y", sample_weight="w", out=tmp_path / "direct")
    compared = leakgauge.compare(tmp_path / "direct", tmp_path / "checked").to_dict()
    assert "different_design" in {warning["code"] for warning in compared["warnings"]}
    rows = {row["metric"]: row for row in compared["findings"]["membership"]["rows"]}
    assert rows[TPR]["outcome"] == "within_noise"


def test_the_gate_takes_a_proof_only_as_far_as_it_reaches(tmp_path):
    table, options = people(150), {"label": "y", "jobs": 1, "quiet": True}
    private = {"epsilon": 1, "public": {"y": ["ill", "well"]}, "param": {"epochs": 2}}
    leakgauge.train("logistic", table, out=tmp_path / "m", **private, **options)
    report = audit(tmp_path / "m", table, label="y", out=tmp_path / "audit")
    assert report.verdict == "pass"

    def gate(most):
        return ReleaseGate.read(tmp_path / "audit", Policy.load({"membership": {TPR: most}}))

    # At 1% false positives, ε = 1 allows a TPR of at most e% = 2.72%.
    gate(0.028).check_handed_over()
    with pytest.raises(InputError, match="does not show"):
        gate(0.011).check_handed_over()
