import re
import runpy
from pathlib import Path

import numpy as np
import pytest
from scipy.optimize import minimize
from scipy.special import log_softmax, softmax

import leakgauge

EXAMPLES = Path(__file__).parents[1] / "examples"
ONE_RECORD = runpy.run_path(str(EXAMPLES / "one_record.py"))


def test_the_examples_use_only_public_names():
    texts = [path.read_text(encoding="utf-8") for path in EXAMPLES.rglob("*.py")]
    used = {name for text in texts for name in re.findall(r"\bleakgauge\.(\w+)", text)}
    assert {"audit", "evaluate_scores"} <= used <= set(leakgauge.__all__)


@pytest.mark.slow
def test_the_own_attack_is_a_row_that_finds_members_and_not_a_controls():
    rows = runpy.run_path(str(EXAMPLES / "own_attack.py"))["main"]().to_dict()["findings"]
    (own,) = (r["metrics"] for r in rows["membership"]["rows"] if r["name"] == "above_the_median")
    assert own["tpr_at_fpr_0.01"]["low"] > 0.05 > own["control_tpr_at_fpr_0.01"]["high"]


def test_the_own_scores_of_nearest_neighbours_fail():
    assert runpy.run_path(str(EXAMPLES / "own_scores.py"))["main"]().verdict == "fail"


def test_one_record_fits_the_softmax_regression_that_it_describes():
    rng = np.random.default_rng(0)
    x, y = np.c_[rng.normal(size=(40, 3)), np.ones(40)], rng.integers(2, size=40)

    def objective(flat):
        w = flat.reshape(4, 2)
        return -log_softmax(x @ w, axis=1)[np.arange(40), y].mean() + 0.1 / 2 * (w[:3] ** 2).sum()

    expected = softmax(x[0] @ minimize(objective, np.zeros(8)).x.reshape(4, 2))[1]
    measured = ONE_RECORD["confidence"](x[:, :3], y, x[0, :3], 1, 0.1)
    assert measured == pytest.approx(expected, abs=1e-3)


@pytest.mark.slow
def test_one_record_gap_shrinks_with_penalty_distance_and_data():
    gaps = ONE_RECORD["table"](repeats=8, records=2)
    near = gaps["near the boundary, 60 rows"]
    assert near[1] > near[2] > near[3] > 0
    assert gaps["mislabelled, 60 rows"][1] > 10 * abs(gaps["far from it, 60 rows"][1])
    assert near[1] > 3 * gaps["near the boundary, 600 rows"][1]
