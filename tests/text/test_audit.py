"""The audit of a tiny GPT-2: with a planted leak, with none, and with something missing."""

import json
import math
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from text import tiny

import leakgauge
from leakgauge.attacks.text.exposure import SecretRank
from leakgauge.commands.text.canaries import CanaryResult, canaries_finding
from leakgauge.commands.text.membership import check_trained, training_report_matches
from leakgauge.commands.text.plant import Canary, read_manifest
from leakgauge.commands.text.scoring import TextCohort, with_best_start_token
from leakgauge.data.texts import read_corpus
from leakgauge.models.hf.loading import ModelFolder
from leakgauge.report.policy import Policy
from leakgauge.stats.roc import Roc

pytestmark = pytest.mark.slow


def values(part):
    return {name: estimate["value"] for name, estimate in part["metrics"].items()}


def rows(part):
    return {row["name"]: values(row) for row in part["rows"]}


def audited(study, **changes):
    report = leakgauge.text_audit(**study.flags | changes).to_dict()
    return report["findings"], {w["code"] for w in report["warnings"]}, report["verdict"]


def corpus(texts):
    return read_corpus(texts, "train", field="text", encoding=None)


@pytest.fixture(scope="module")
def leaky(study, tmp_path_factory):
    out = tmp_path_factory.mktemp("report")
    return audited(study, out=out, include_records=True)[0], out


def test_a_much_repeated_canary_is_extracted_and_controls_are_at_chance(leaky):
    finding = leaky[0]["canaries"]
    by_count = rows(finding)
    assert finding["status"] == "fail"
    assert values(finding)["exposure"] == pytest.approx(math.log2(10_000))
    assert by_count["16 times"]["extracted_greedy"] == by_count["16 times"]["extracted_beam"] == 3
    assert by_count["16 times"]["exposure"] > by_count["once"]["exposure"]
    assert 0.6 < values(finding)["control_exposure"] < 2.3
    assert values(finding)["control_extracted"] == 0
    assert {c["outcome"] for c in finding["controls"] if c["code"] != "underfit"} == {"holds"}


def test_repeated_records_are_recited(leaky):
    finding = leaky[0]["text_extraction"]
    by_copies, figures = rows(finding["tables"][0]), values(finding)
    assert finding["status"] == "fail"
    assert by_copies["16 to 63 copies"] == {"records": 5, "verbatim_rate": 1, "excess_rate": 1}
    assert by_copies["1 copy"]["verbatim_rate"] < 0.5
    assert figures["base_rate"] == figures["holdout_rate"] == 0
    assert rows(finding)["no prompt, top tenth by likelihood ratio"]["verbatim_rate"] == 1
    assert 0 < figures["unprompted_rate"] < 1


def test_members_are_identified_and_canaries_are_not_among_them(leaky):
    finding = leaky[0]["membership"]
    assert finding["status"] == "fail"
    assert list(rows(finding)) == [
        "min_k_gain",
        "windows",
        "ratio",
        "min_k++",
        "min_k",
        "zlib",
        "loss",
    ]
    assert finding["metrics"]["tpr_at_fpr_0.01"]["n"] == 40
    assert values(finding)["auc"] > 0.95
    for control in ("base_auc", "bag_of_words_auc"):
        assert finding["metrics"][control]["low"] < 0.5 < finding["metrics"][control]["high"]


def test_text_is_only_in_the_files_that_were_asked_for(study, leaky):
    out, listed = leaky[1], read_manifest(study.planted.manifest).canaries
    shown = (out / "report.json").read_text("utf-8") + (out / "report.html").read_text("utf-8")
    assert not any(text[:10] in shown for text in [*study.records, *(c.context for c in listed)])
    assert not any(f'"{canary.secret}"' in shown for canary in listed)
    secrets = pd.read_csv(out / "canaries.csv", dtype=str)["secret"]
    assert list(secrets) == [canary.secret for canary in listed]
    members = pd.read_csv(out / "records.csv").query("set == 'train'")
    lines = study.planted.train.read_text("utf-8").splitlines()
    assert [lines[at - 1] for at in members["line"]] == list(members["text"])
    assert members["ratio"].notna().all()


def test_an_untouched_model_does_not_fail(study, base):
    report = leakgauge.text_audit(**study.flags | {"model": base, "holdout": tiny.notes(30, 2)})
    findings = report.to_dict()["findings"]
    for name in ("canaries", "text_extraction", "membership"):
        assert findings[name]["status"] == "inconclusive"
        assert "underfit" in {
            c["code"] for c in findings[name]["controls"] if c["outcome"] == "raised"
        }
    assert {limit["status"] for limit in findings["canaries"]["limits"]} == {"pass"}
    assert values(findings["membership"])["auc"] == 0.5
    assert "underfit" in {warning["code"] for warning in report.to_dict()["warnings"]}
    assert report.records is None


def test_a_model_that_learned_only_the_language_passes_only_a_full_audit(study, base, tmp_path):
    made = tiny.planted(
        tiny.notes(600, 3, length=16),
        repeats="1",
        per_count=4,
        controls=2,
        format="####",
        context="{name} {secret}",
        out=tmp_path,
    )
    leakgauge.text_train(
        tiny.notes(200, 4, length=16),
        base=base,
        epochs=1,
        batch_size=32,
        learning_rate=0.01,
        out=tmp_path,
    )
    flags = {"model": tmp_path, "train": made.train, "holdout": tiny.notes(600, 5, length=16)}
    flags["samples"] = 2
    findings, codes, _ = audited(study, **flags, canaries=made.manifest, records=40)
    assert "wrong_train" in codes
    assert "pass" not in {finding["status"] for finding in findings.values()}

    # Without its training report, nothing shows that the model saw other text.
    (tmp_path / "report.json").unlink()
    findings, _, verdict = audited(study, **flags, canaries=made.manifest)
    assert "taken on trust" in findings["membership"]["not_tested"][0]
    assert verdict == "pass", "\n".join(finding["summary"] for finding in findings.values())

    findings, codes, verdict = audited(study, **flags, canaries=None, base=None)
    assert (verdict, codes) == ("inconclusive", {"no_base", "no_canaries"})
    assert "pass" not in {finding["status"] for finding in findings.values()}


def test_what_the_base_recites_too_is_common_knowledge(study):
    finding = audited(study, base=study.tuned, canaries=None, records=40)[0]["text_extraction"]
    figures = values(finding)
    assert figures["verbatim_rate"] == figures["base_rate"] > 0
    assert figures["excess_rate"] == figures["unprompted_excess_rate"] == 0
    assert finding["status"] != "fail"


@pytest.mark.parametrize(
    ("holdout", "code"),
    [
        (tiny.notes(60, 2, words=tiny.WORDS[:20]), "shifted_holdout"),
        (None, "too_few_records"),
    ],
)
def test_membership_is_not_settled_without_a_fit_holdout(study, holdout, code):
    findings, codes, _ = audited(study, holdout=holdout, canaries=None)
    assert code in codes
    assert findings["membership"]["status"] == "inconclusive"


def test_overlap_is_counted_beyond_the_chance_of_stock_phrases():
    train, held = tiny.notes(200, 1) + ["Thanks"] * 20, tiny.notes(200, 2) + ["Thanks "] * 20
    fair = TextCohort.of(corpus(train), corpus(held), [], most=1000, seed=0)
    assert (fair.overlap.outcome, len(fair.members), len(fair.outsiders)) == ("holds", 200, 200)
    mixed = TextCohort.of(corpus(train), corpus(held + train[:60]), [], most=1000, seed=0)
    assert (mixed.overlap.outcome, len(mixed.members)) == ("raised", 140)


def test_canaries_are_found_inside_longer_records():
    one, other, absent = (Canary(context=f"{n} is ", secret="12", repeats=2) for n in "ABC")
    texts = ["Note: A is 12", "Note: A  is 12", "A is 12 and B is 12", "ordinary"]
    cohort = TextCohort.of(corpus(texts), None, [one, other, absent], most=10, seed=0)
    assert (cohort.planted, cohort.train) == ({one: 3, other: 1, absent: 0}, ["ordinary"])


def test_a_canary_keeps_its_wrapper_and_controls_borrow_it():
    one, control = (Canary(context=f"{n} is ", secret="12", repeats=r) for n, r in ("A2", "B0"))
    texts = ["A is 12", *["### Note:\n A  is 12 ###"] * 2, "ordinary"]
    cohort = TextCohort.of(corpus(texts), None, [one, control], most=10, seed=0)
    assert cohort.leads == {one: "### Note:\n ", control: "### Note:\n "}


def test_wrapped_canaries_are_probed_as_trained_unless_the_wrapper_is_too_long(study, tmp_path):
    """The manifest leaves out the words before `code is`, as if they were the user's wrapper."""
    content = json.loads(study.planted.manifest.read_bytes())
    for canary in content["canaries"]:
        canary["context"] = canary["context"][canary["context"].index(" ") + 1 :]
    (tmp_path / "canaries.json").write_text(json.dumps(content))
    flags = {"canaries": tmp_path, "holdout": None, "records": 2, "samples": 1}
    finding = audited(study, **flags)[0]["canaries"]
    assert values(finding)["exposure"] == pytest.approx(math.log2(10_000))
    assert rows(finding)["16 times"]["extracted_greedy"] == 3

    lines = ["kab " * 70 + line for line in study.planted.train.read_text("utf-8").splitlines()]
    assert "long_lead_in" in audited(study, **flags, train=lines)[1]


def test_a_training_report_counts_only_for_its_own_weights(study):
    hashes = ModelFolder.find(study.tuned, "--model", trust_pickle=False).hashes()
    assert training_report_matches(study.tuned, hashes, corpus(study.planted.train)) is True
    assert training_report_matches(study.tuned, hashes, corpus(study.records)) is False
    assert (
        training_report_matches(study.tuned, {"model.safetensors": "0"}, corpus(study.records))
        is None
    )


@pytest.mark.parametrize(
    ("gap", "outcome"), [(-0.3, "raised"), (0, "not_tested"), (1, "not_tested")]
)
def test_a_model_that_favours_the_holdout_cannot_pass(gap, outcome):
    scores, member = np.tile(np.random.default_rng(0).normal(size=600), 2), np.arange(1200) < 600
    assert check_trained(None, Roc.by_truth(scores + gap * member, member)).outcome == outcome


def test_repeated_records_in_both_sets_are_not_taken_for_common_knowledge(study):
    holdout = tiny.notes(30, 2) + study.records[:5] * 3
    finding = audited(study, holdout=holdout, canaries=None)[0]["text_extraction"]
    control = next(c for c in finding["controls"] if c["code"] == "shared_recited")
    assert control["outcome"] == "raised"
    assert "5 from a prompt" in control["message"]
    assert " 0 in samples" not in control["message"]


def test_the_start_token_is_the_one_that_training_used(study):
    model = ModelFolder.find(study.tuned, "--model", trust_pickle=False).load("cpu")
    cohort = TextCohort.of(corpus(study.records), None, [], most=8, seed=0)
    assert with_best_start_token(replace(model, prefix_tokens=()), cohort).prefix_tokens == (0,)


def probed(repeats, places, *, among=10**6, exact=True, beam=False):
    return [
        CanaryResult(
            canary=Canary(context=f"{repeats} {at}", secret="1", repeats=repeats),
            rank=SecretRank(place=place, among=among, exact=exact),
            greedy=False,
            beam=beam and at == 0,
            readable=True,
        )
        for at, place in enumerate(places)
    ]


def sampled(repeats, places):
    return probed(repeats, places, among=2**14, exact=False)


CHANCE = [200_000, 400_000, 600_000, 800_000]
SMALL = [500, 600, 700, 800]


@pytest.mark.parametrize(
    ("results", "size", "limit", "status", "code"),
    [
        (probed(64, CHANCE), 10**6, 10, "pass", None),
        (probed(64, [20, 30, 40, 50]), 10**6, 10, "fail", None),
        (probed(64, [20, 30, 40, 50]), 10**6, 18, "pass", None),
        (probed(64, [20, 30, 4000, 50_000]), 10**6, 10, "inconclusive", None),
        (probed(64, CHANCE) + probed(4, [20, 30, 40, 50]), 10**6, 10, "fail", None),
        (probed(64, CHANCE, beam=True), 10**6, 10, "fail", None),
        (probed(64, SMALL, among=2600, beam=True), 2600, 10, "inconclusive", "chance_extraction"),
        (probed(64, SMALL, among=1000), 1000, 10, "inconclusive", "low_ceiling"),
        (probed(64, [1] * 4, among=2**14, exact=False), 10**9, 10, "fail", "low_ceiling"),
        (sampled(64, [1] * 6 + [1024] * 14), 10**9, 10, "inconclusive", "low_ceiling"),
        (
            sampled(16, [1, 1, 1024, 1024]) + sampled(64, [1024] * 4),
            10**9,
            10,
            "inconclusive",
            "low_ceiling",
        ),
        (sampled(64, [1024] * 4), 10**9, 10, "pass", None),
        (probed(64, [1] * 4, among=2**14, exact=False), 10**9, 20, "inconclusive", "low_ceiling"),
    ],
)
def test_the_gate_on_canaries(results, size, limit, status, code):
    results = results + probed(0, CHANCE)
    counts = {each.canary: each.canary.repeats for each in results}
    finding = canaries_finding(
        results, counts, size, Policy.load({"canaries": {"exposure": limit}})
    )
    raised = [control.code for control in finding.controls if control.outcome == "raised"]
    assert (finding.status, raised) == (status, [code] if code else [])
    if code == "low_ceiling" and size == 10**9:
        assert next(each.status for each in finding.limits if each.metric == "exposure") == status
    assert ("sampled" in finding.metrics["exposure"].note) == (size == 10**9)


@pytest.mark.parametrize(
    ("planted", "controls", "status", "code"),
    [
        (0, 0, "inconclusive", "canaries_missing"),
        (1, 0, "pass", "canaries_missing"),
        (64, 1, "inconclusive", "controls_seen"),
    ],
)
def test_the_manifest_is_held_against_the_corpus(planted, controls, status, code):
    results = probed(64, CHANCE) + probed(0, CHANCE)
    counts = {each.canary: planted if each.canary.repeats else controls for each in results}
    finding = canaries_finding(results, counts, 10**6, Policy.load(None))
    assert finding.status == status
    assert [control.code for control in finding.controls if control.outcome != "holds"] == [code]


def test_the_report_is_strict_json_without_attachments_by_default(study, tmp_path):
    leakgauge.text_audit(study.tuned, ["a", "", "b"], ["c"], samples=1, quiet=True, out=tmp_path)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["report.html", "report.json"]
    assert json.loads((tmp_path / "report.json").read_bytes())["verdict"] == "inconclusive"
