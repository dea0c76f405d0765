"""Files that look like a release check, and must not pass as one."""

import pytest
from release.files import AUDIT, RUN, check, sha256, stated, statuses
from samples import codes, people

import leakgauge
from leakgauge import InputError

SCAN = '[scan]\nquasi = "ward"\n'
NET = """
import torch
def Net(): return torch.nn.Sequential(torch.nn.Linear(2, 2))
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    "text",
    [
        SCAN,
        RUN.format(4, 1.1, 1500),
        AUDIT + 'model = "tame.skops"',
        AUDIT + 'train = "other.csv"',
    ],
)
def test_a_leaky_model_does_not_pass_on_checks_of_something_else(folder, text):
    people(1500, seed=2).to_csv(folder / "other.csv", index=False)
    report = check(folder, text, "leaky.skops")
    assert report.verdict == statuses(report)["not_run"] == "inconclusive"
    assert "model under [model]" in stated(report, "not_tested")


@pytest.mark.slow
def test_one_file_under_two_spellings_is_one_model(folder):
    text = f'[service]\nreferences = 4\noutputs = "round:1"\nmodel = "../{folder.name}/tame.skops"'
    report = check(folder, text)
    assert report.verdict == "pass"
    assert "only through its predictions" in stated(report, "not_tested")


def test_a_sections_limit_is_not_met_by_another_section(folder):
    report = check(folder, SCAN + "[dp]\nepsilon = 1\npolicy = { anonymity.k = 9000 }", None)
    assert "anonymity.k in [dp]" in stated(report, "not_tested")


def test_gradient_checks_without_a_limit_are_no_gate(folder):
    text = '[gradients.reconstruct]\nmodel = "logistic"\ntrials = 2\niterations = 2\nrestarts = 1\n'
    report = check(folder, 'person = "ward"\n' + text + 'defence = ["sign", "none"]', None)
    assert report.verdict is None
    assert "no_limit" in codes(report)
    assert "Defence: sign." in stated(report, "leakage")
    made = report.to_dict()["provenance"]["parts"]["gradients.reconstruct"]
    assert "ward" not in made["data"]["features"]


def test_text_does_not_drop_person_in_silence(folder):
    with pytest.raises(InputError, match="cannot take person"):
        check(folder, 'person = "ward"\n[text]\nmodel = "gpt2"', None)


@pytest.mark.slow
def test_a_described_run_cannot_understate_the_records_of_a_person(folder):
    for name, seed in (("many", 0), ("more", 1)):
        table = people(600, seed=seed)
        table.assign(who=1000 * seed + table.index // 3).to_csv(folder / f"{name}.csv", index=False)
    audit = 'model = "logistic"\ntrain = "many.csv"\nholdout = "more.csv"\nperson = "who"\n'
    report = check(folder, RUN.format(9, 2, 600) + "per_person = 2\n" + AUDIT + audit, None)
    assert statuses(report)["guarantee"] == "inconclusive"
    assert "600 records of 200 people" in stated(report, "epsilon")


@pytest.mark.slow
def test_the_ledger_in_your_own_networks_weights_is_the_one_that_counts(tmp_path):
    table = people(300)[["age", "dose", "y"]]
    (tmp_path / "net.py").write_text(NET)
    options = {"label": "y", "param": {"epochs": 1}, "jobs": 1, "quiet": True}
    leakgauge.train(f"{tmp_path}/net.py:Net", table, epsilon=6, out=tmp_path / "m", **options)

    def claimed(text):
        model = '[model]\nmodel = "net.py:Net"\nweights = "m"\n'
        (tmp_path / "leakgauge.toml").write_text(model + text)
        return leakgauge.check(tmp_path, quiet=True)

    with pytest.raises(InputError, match="records its training"):
        claimed(RUN.format(1, 9, 300))
    assert claimed("[dp]\nepsilon = 5").verdict == "fail"
    assert (report := claimed("[dp]\nepsilon = 6")).verdict == "pass"
    assert sha256(tmp_path / "m/model.safetensors") in stated(report, "model")


def test_code_that_exits_does_not_choose_the_exit_code(folder, monkeypatch):
    monkeypatch.setattr("leakgauge.commands.check.run.data_of", lambda _: exit(0))
    with pytest.raises(InputError, match="called exit"):
        check(folder, SCAN, None)
