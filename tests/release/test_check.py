import re
from contextlib import nullcontext

import pytest
from release.files import AUDIT, RUN, check, sha256, stated, statuses
from samples import TPR, codes, people

import leakgauge
from leakgauge import InputError
from leakgauge.commands.check.config import read_config
from leakgauge.models.output_filter import OutputFilter
from leakgauge.report.metrics import METRICS
from leakgauge.report.policy import Policy
from leakgauge.report.schema import ReportData
from leakgauge.service.release_gate import ReleaseGate

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def whole(folder):
    text = '[scan]\nquasi = "ward"\n' + AUDIT + '[service]\noutputs = "round:1"\nreferences = 4\n'
    return check(folder, text + RUN.format(4, 1.1, 1500), out=folder / "whole")


def test_one_verdict_over_findings_with_distinct_ids(whole):
    assert whole.verdict == "pass"
    assert list(statuses(whole)) == [
        *("fields", "anonymity", "membership", "utility", "membership_2", "utility_2", "guarantee")
    ]


def test_a_section_gives_what_its_command_gives(whole, folder):
    files = (folder / name for name in ("tame.skops", "train.csv", "test.csv"))
    alone = leakgauge.audit(*files, label="y", outputs="round:1", references=4, jobs=1, quiet=True)
    inside = whole.to_dict()["findings"]["membership_2"]
    assert inside["metrics"] == alone.to_dict()["findings"]["membership"]["metrics"]
    assert inside["origin"] == {"part": "service", "id": "membership"}


def test_the_statement(whole, folder):
    findings = whole.to_dict()["findings"]
    assert sha256(folder / "train.csv") in stated(whole, "data")
    assert sha256(folder / "test.csv") in stated(whole, "data")
    assert stated(whole, "model") == f"tame.skops, SHA-256 {sha256(folder / 'tame.skops')}"
    assert f"= {people(1500).ward.value_counts().min()};" in stated(whole, "k")
    assert f"{findings['guarantee']['metrics']['epsilon']['value']:.3f}" in stated(whole, "epsilon")
    assert f"{findings['membership']['metrics'][TPR]['high']:.1%}" in stated(whole, "leakage")
    assert "at most 5% (default)" in stated(whole, "limits")
    assert "memorised text" in stated(whole, "not_tested")
    assert not re.search("scan|membership", stated(whole, "not_tested"))
    assert "By 'ward'" in stated(whole, "k")
    assert "Protected unit: record." in stated(whole, "threat_models")
    assert re.search("legal basis.*genetic.*ethics", stated(whole, "not_assessed"))
    assert ReportData.model_validate_json((folder / "whole/report.json").read_bytes()).statement


def test_a_pass_under_a_loosened_limit_releases_nothing(folder):
    loose = {f"membership.{TPR}": 1.0, "membership.worst_group_tpr": 1.0}
    loose = {key: 1.0 for key in loose if key.partition(".")[2] in METRICS["membership"]}
    text = AUDIT + '[service]\noutputs = "round:2"\nreferences = 4\n'
    assert check(folder, text, "leaky.skops", policy=loose, out=folder / "loose").verdict == "pass"

    def evidence(policy):
        whole = ReleaseGate.read(folder / "loose", Policy.load(policy))
        return whole.about(sha256(folder / "leaky.skops"), "leaky")

    for policy, whose in (None, "the default limit"), (loose | {f"membership.{TPR}": 0.06}, "--p"):
        with pytest.raises(InputError, match=f"membership.{TPR} within {whose}"):
            evidence(policy).check_served(OutputFilter.parse("round:2"))
        with pytest.raises(InputError, match=whose):
            evidence(policy).check_handed_over()
    evidence(loose).check_served(OutputFilter.parse("round:2"))
    evidence(loose).check_handed_over()


@pytest.mark.parametrize(
    ("policy", "refusal"),
    [
        ({"membership.auc": 0.7, "utility.accuracy": 0.5, "guarantee.epsilon": 4}, None),
        ({f"membership.{TPR}": 0.001}, "within --policy's limit"),
        ({"utility.accuracy": 0.99}, "min 0.99"),
        ({"guarantee.epsilon": 0.1}, "guarantee.epsilon"),
        ({"attribute.member_advantage": 0.5}, "does not measure"),
    ],
)
def test_a_report_is_held_to_the_policy_of_whoever_releases(whole, folder, policy, refusal):
    evidence = ReleaseGate.read(folder / "whole", Policy.load(policy))
    with pytest.raises(InputError, match=refusal) if refusal else nullcontext():
        evidence.about(sha256(folder / "tame.skops"), "tame").check_handed_over()


def test_a_service_accepts_the_filters_that_were_checked(whole, folder):
    evidence = ReleaseGate.read(folder / "whole").about(sha256(folder / "tame.skops"), "tame")
    evidence.check_handed_over()
    evidence.check_served(OutputFilter.parse("round:1"))
    with pytest.raises(InputError, match="not 'labels'"):
        evidence.check_served(OutputFilter.parse("labels"))
    with pytest.raises(InputError, match="SHA-256 differs"):
        evidence.about(sha256(folder / "leaky.skops"), "leaky")


def test_one_failure_fails_all_and_an_attack_refutes_a_claim(folder):
    report = check(folder, AUDIT + RUN.format(1, 6, 1500), "leaky.skops")
    assert report.verdict == statuses(report)["guarantee"] == "fail"
    assert "claim_refuted" in codes(report)
    assert "the claim is wrong" in stated(report, "epsilon")


@pytest.mark.parametrize(
    ("text", "verdict", "code"),
    [
        # An independent accountant gives 1.568 for this run.
        (RUN.format(1.57, 1.1, 3000), "pass", None),
        (RUN.format(1.56, 1.1, 3000), "fail", None),
        (RUN.format(3, 1.1, 3000) + "[policy]\nguarantee.epsilon = 1", "fail", None),
        (RUN.format(1, 1.1, 3000) + "[policy]\nguarantee.epsilon = 3", "fail", None),
        (RUN.format(3, 1.1, 3000) + "per_person = 3", "fail", None),
        (RUN.format(3, 1.1, 3000) + 'person = "ward"', "inconclusive", "record_level_epsilon"),
        (RUN.format(3, 1.1, 3000) + AUDIT, "inconclusive", "wrong_run"),
        ("[dp]\nepsilon = 3", "inconclusive", None),
    ],
)
def test_a_claim(folder, text, verdict, code):
    report = check(folder, text, "tame.skops" if AUDIT in text else None)
    assert statuses(report)["guarantee"] == report.verdict == verdict
    assert code is None or code in codes(report)


def test_a_built_in_model_has_no_claim(folder):
    with pytest.raises(InputError, match="no privacy"):
        check(folder, RUN.format(3, 1.1, 1500), "forest")


def test_a_limit_that_nothing_measures_is_not_met(folder):
    report = check(folder, '[scan]\nquasi = "ward"\n[policy]\n"reconstruction.psnr" = 20', None)
    assert report.verdict == "inconclusive"
    assert "reconstruction.psnr" in stated(report, "not_tested")


def test_limits_of_the_file_a_section_and_the_flag(folder):
    text = '[policy]\nanonymity.k = 1000\n[[scan]]\nquasi = "ward"\n[[scan]]\nquasi = "ward"\n'
    text += "policy = { anonymity.k = 2 }"
    found = statuses(check(folder, text, None))
    assert (found["anonymity"], found["anonymity_2"]) == ("fail", "pass")
    assert check(folder, text, None, policy={"anonymity.k": 3}).verdict == "pass"


def test_an_error_keeps_what_was_done_and_replaces_an_earlier_pass(folder, tmp_path):
    text = '[scan]\nquasi = "ward"\n'
    assert check(folder, text, None, out=tmp_path).verdict == "pass"
    with pytest.raises(InputError, match=r"\[audit\].*'Y'"):
        check(folder, text + '[audit]\nlabel = "Y"\n[dp]\nepsilon = 1', out=tmp_path)
    saved = ReportData.model_validate_json((tmp_path / "report.json").read_bytes())
    assert saved.verdict == "inconclusive"
    assert saved.findings["anonymity"].status == "pass"
    assert "'audit', 'dp'" in saved.findings["not_run"].summary


def test_init_writes_a_file_that_runs_from_anywhere(folder, tmp_path, monkeypatch):
    monkeypatch.chdir(folder)
    param = {"n_estimators": 5, "max_depth": None}
    path = leakgauge.init("train.csv", label="y", param=param, out=tmp_path / "deep")
    monkeypatch.chdir(tmp_path)
    report = leakgauge.check(path, jobs=1, quiet=True)
    assert {"anonymity", "membership"} <= set(statuses(report))
    assert "n_estimators=5" in report.to_dict()["provenance"]["parts"]["audit"]["model"]["recipe"]
    assert "no model file is covered" in stated(report, "model")
    with pytest.raises(InputError, match="exists"):
        leakgauge.init(out=path)


def test_init_keeps_a_name_as_text_and_every_comment_can_be_turned_on(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    label = 'y"\\ {{ x }} [dp] 病'
    for name in ("train.csv", "test.csv"):
        people(50).rename(columns={"y": label}).to_csv(name, index=False)
    path = leakgauge.init("train.csv", label=label)
    text = path.read_text(encoding="utf-8")
    path.write_text(re.sub(r"^# (?=\[|\S+ = )", "", text, flags=re.M), encoding="utf-8")
    checks = read_config(path, policy=Policy.load(None)).checks
    assert len(checks) == 6
    assert checks[1].arguments["label"] == label


def test_init_finds_a_private_models_claim(folder, tmp_path):
    train, holdout = folder / "train.csv", folder / "test.csv"
    options = {"label": "y", "param": {"epochs": 2}, "jobs": 1, "quiet": True}
    leakgauge.train("logistic", train, holdout, epsilon=2, out=tmp_path / "m", **options)
    path = leakgauge.init(train, holdout, label="y", model=tmp_path / "m", out=tmp_path)
    text = path.read_text(encoding="utf-8").replace("\n[scan]", "").replace("\n[audit]", "")
    for claim, verdict in (("2.0", "pass"), ("1.9", "fail")):
        path.write_text(text.replace("epsilon = 2.0", f"epsilon = {claim}"), encoding="utf-8")
        report = leakgauge.check(path, quiet=True)
        assert report.verdict == verdict
    assert sha256(tmp_path / "m/model.safetensors") in stated(report, "model")

    # An audit by itself does not let an ε for a record meet a limit for people, either.
    named = [people(100, seed).assign(who=range(seed, seed + 100)) for seed in (0, 100)]
    options = {"label": "y", "person": "who", "policy": {"guarantee.epsilon": 3}, "references": 0}
    report = leakgauge.audit(tmp_path / "m", *named, quiet=True, **options)
    assert statuses(report)["guarantee"] == "inconclusive"
    assert "record_level_epsilon" in codes(report)
