import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from sklearn.metrics import r2_score, roc_auc_score

from leakgauge import InputError
from leakgauge.dp import noisy_metrics
from leakgauge.dp.accounting import GaussianEvent, Ledger
from leakgauge.dp.entropy import Entropy
from leakgauge.dp.spending import UNNAMED, SpendingAccount

SAMPLES = Path(__file__).parents[1] / "compat" / "samples" / "1"


def account(folder, epsilon=1, **options):
    return SpendingAccount.open(folder, "train", epsilon=epsilon, delta=1e-5, **options)


def test_killed_finished_and_resumed_runs_each_count_once(tmp_path):
    account(tmp_path, 1).charge()
    account(tmp_path, 8).settle(2)
    stopped = account(tmp_path, 4)
    stopped.reached(10)
    resumed = account(tmp_path, 4, resumes=stopped.run.id, done=10)
    resumed.reached(20)
    assert resumed.total == (7, pytest.approx(3e-5))
    restored_from_a_copy = account(tmp_path, 4, resumes=stopped.run.id, done=10)
    assert restored_from_a_copy.total[0] == 11


@pytest.mark.parametrize("name", ["private", "federated"])
def test_a_folder_without_the_file_is_counted_from_its_model_or_report(tmp_path, name):
    folder = shutil.copytree(SAMPLES / name, tmp_path / name)
    findings = json.loads((folder / "report.json").read_bytes())["findings"]
    spent = findings["guarantee"]["metrics"]["epsilon"]["value"]
    assert account(folder).total[0] == pytest.approx(1 + spent)
    assert account(folder, 9, resumes=UNNAMED).total[0] == 9
    for path in folder.glob("*.safetensors"):
        path.unlink()
    assert account(folder).total[0] == pytest.approx(1 + spent)


@pytest.mark.parametrize(("text", "cause"), [("{", "not known"), ('{"format": 2}', "newer")])
def test_a_damaged_file_is_not_taken_for_an_empty_one(tmp_path, text, cause):
    (tmp_path / "spending.json").write_text(text)
    with pytest.raises(InputError, match=cause):
        account(tmp_path)


def test_repeated_evaluations_together_stay_within_the_runs_own_guarantee():
    run, ledger = account(None), Ledger(entries=(GaussianEvent(noise=2),), delta=1e-5)
    mus = [run.evaluation_mu(ledger) for _ in range(10)]
    assert 0.48 < np.linalg.norm(mus) <= 0.5


def sample(rng, n=500):
    y = (rng.random(n) < 0.3).astype(int)
    margin = rng.normal(1.5 * y - 1, 1)
    value = rng.normal(50, 10, n)
    return np.column_stack([0 * margin, margin]), y, value + rng.normal(0, 5, n), value


def figures(data, mu, entropy):
    outputs, y, predicted, value = data
    classes = noisy_metrics.classification(outputs, y, 2, mu, entropy)
    return classes | noisy_metrics.regression(predicted, value, mu, entropy)


def test_noisy_figures_cover_the_populations():
    rng = np.random.default_rng(0)
    outputs, y, predicted, value = sample(rng, 200_000)
    true = {
        "accuracy": np.mean(outputs.argmax(axis=1) == y),
        "trivial": 0.7,
        "auc": roc_auc_score(y, outputs[:, 1]),
        "r2": r2_score(value, predicted),
    }
    runs = [figures(sample(rng), 1, Entropy.seeded(seed)) for seed in range(60)]
    for name, right in true.items():
        found = [run[name].at(0.95) for run in runs]
        assert np.mean([each.low <= right <= each.high for each in found]) >= 0.9
        assert np.median([each.value for each in found]) == pytest.approx(right, abs=0.03)


def test_one_more_record_moves_the_noisy_sums_by_mu_at_most(monkeypatch):
    def sums(data):
        seen = []
        monkeypatch.setattr(
            noisy_metrics,
            "_add_noise",
            lambda s, spread, _: seen.append(s / spread) or np.array(s, float),
        )
        noisy_metrics.classification(*data, 2, 0.3, None)
        return np.concatenate(seen)

    outputs, y, *_ = sample(np.random.default_rng(1), 60)
    moves = [
        np.linalg.norm(
            sums((np.vstack([outputs, [0, m]]), np.append(y, label))) - sums((outputs, y))
        )
        for label in (0, 1)
        for m in (-99, 0, 99)
    ]
    assert 0.24 < max(moves) <= 0.3
