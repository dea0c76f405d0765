import numpy as np
import pytest
from samples import TPR, codes

import leakgauge
from leakgauge import InputError, Report
from leakgauge.report.combining import combine
from leakgauge.report.schema import Control, Finding, ReportData
from leakgauge.stats import intervals
from leakgauge.stats.estimate import Estimate


def made(metrics, kind="membership", controls=(), **settings):
    finding = Finding(status="pass", title=kind, summary="", metrics=metrics, controls=[*controls])
    return ReportData.of("", {kind: finding}, provenance={"settings": settings})


def compared(before, after):
    return leakgauge.compare(Report(before), Report(after))


def rows(report, key="membership"):
    return {row["metric"]: row for row in report.to_dict()["findings"][key]["rows"]}


def test_the_change_has_newcombes_interval_and_a_direction():
    before, after = (made({TPR: intervals.proportion(hits, 10_000)}) for hits in (1000, 3000))
    report = compared(before, after)
    change = rows(report)[TPR]["metrics"]["change"]
    margin = 1.96 * np.sqrt((0.1 * 0.9 + 0.3 * 0.7) / 10_000)
    assert [change["low"], change["high"]] == pytest.approx([0.2 - margin, 0.2 + margin], abs=3e-4)
    assert rows(report)[TPR]["note"] == "Beyond noise. Worse."
    assert rows(compared(after, before))[TPR]["note"] == "Beyond noise. Better."
    assert report.verdict is None
    assert "Beyond noise" in str(report)


@pytest.mark.slow
def test_twenty_figures_that_did_not_move_seldom_raise_an_alarm():
    rng = np.random.default_rng(0)

    def draw():
        return made({f"m{at}": intervals.mean(rng.normal(size=100)) for at in range(20)})

    outcomes = [{r["outcome"] for r in rows(compared(draw(), draw())).values()} for _ in range(150)]
    assert np.mean(["beyond_noise" in each for each in outcomes]) < 0.09
    assert np.mean(["unclear" in each for each in outcomes]) > 0.4


def test_exact_figures_bounds_and_missing_ones():
    def of(value, auc):
        exact = Estimate.exact(value)
        return made({"queries": exact, "epsilon_lower": exact, "auc": auc, "n": Estimate.exact(1)})

    found = rows(compared(of(1, Estimate.missing("")), of(2, intervals.proportion(5, 9))))
    assert [row["outcome"] for row in found.values()] == ["exact", "unjudged", "unjudged", "same"]


def test_a_count_of_an_attacks_hits_is_not_exact_and_its_change_is_told():
    report = compared(*(made({"recovered": Estimate.exact(n)}, "inversion") for n in (0, 9)))
    assert rows(report, "inversion")["recovered"]["outcome"] == "unjudged"
    assert "changed, perhaps by noise" in report.to_dict()["findings"]["inversion"]["summary"]


def test_a_filtered_audit_is_not_taken_for_a_better_model():
    full, filtered = (made({TPR: intervals.proportion(5, 99)}, outputs=o) for o in ("full", "top"))
    for before in (full, combine("", {"audit": full}, {})):
        assert "different_settings" in codes(
            compared(before, combine("", {"service": filtered}, {}))
        )


def test_an_epsilon_for_another_unit_is_flagged():
    def of(unit):
        finding = made({"epsilon": Estimate.exact(1)}).findings["membership"]
        changed = finding.model_copy(update={"protected_unit": unit})
        return ReportData.of("", {"guarantee": changed}, provenance={})

    assert codes(compared(of("person"), of("record"))) == {"different_unit"}


@pytest.mark.parametrize(
    ("unit", "adjacency", "typed"),
    [
        ("One record.", "Adding or removing one record.", "record"),
        ("One record. A person with several is more exposed.", None, "record"),
        ("A person, by 'id'.", None, "person"),
        (
            "One person at one client, with all of their records there.",
            None,
            "person at one client",
        ),
        ("One client with all of its data.", "Adding or removing one client.", "client"),
        ("One client with all of its data.", "One client's data against none.", "client data"),
        ("One person's label.", "Changing one label.", "label"),
        (None, "Changing one person's label in the source's table.", "label"),
        ("One class. Counts and intervals are of classes.", None, "class"),
        (None, None, None),
    ],
)
def test_an_older_report_gets_its_unit_from_its_sentences(tmp_path, unit, adjacency, typed):
    def of(**fields):
        finding = made({}).findings["membership"].model_copy(update=fields)
        return ReportData.of("", {"membership": finding}, provenance={})

    stated = {key: text for key, text in {"unit": unit, "adjacency": adjacency}.items() if text}
    older = tmp_path / "report.json"
    older.write_text(of(threat_model=stated).model_dump_json())
    assert "protected_unit" not in older.read_text()
    assert not codes(leakgauge.compare(older, Report(of(protected_unit=typed))))
    assert codes(leakgauge.compare(older, Report(of(protected_unit="text")))) == {"different_unit"}


def test_sections_are_matched_by_name_when_ids_move():
    audit, service = (made({TPR: intervals.proportion(hits, 1000)}) for hits in (400, 20))
    report = compared(
        combine("", {"audit": audit, "service": service}, {}), combine("", {"service": service}, {})
    )
    assert rows(report)[TPR]["outcome"] == "same"
    assert "check_removed" in codes(report)
    assert report.to_dict()["findings"]["membership_removed"]["status"] == "skipped"


def test_a_weaker_audit_is_not_taken_for_a_better_model():
    figures = {TPR: intervals.proportion(5, 100)}
    raised = Control(code="underfit", title="", outcome="raised", message="")
    report = compared(made(figures, references=8), made(figures, controls=[raised], references=4))
    assert codes(report) == {"different_settings", "doubtful_figures"}


@pytest.mark.slow
def test_files(tmp_path):
    for name, noise in (("a", 1.1), ("b", 2)):
        leakgauge.epsilon(noise=noise, batch_size=32, records=3000, steps=9, out=tmp_path / name)
    report = leakgauge.compare(tmp_path / "a", tmp_path / "b/report.html", out=tmp_path / "c")
    assert rows(report, "guarantee")["epsilon"]["note"] == "Changed, and exact. Better."
    with pytest.raises(InputError, match="would overwrite"):
        leakgauge.compare(tmp_path / "a", tmp_path / "b", out=tmp_path / "b")
    with pytest.raises(InputError, match="no finding in common"):
        leakgauge.compare(tmp_path / "a", Report(made({})))
    for content, message in (("[]", "not a leakgauge report"), ('{"format": 2}', "newer")):
        (tmp_path / "x.json").write_text(content)
        with pytest.raises(InputError, match=message):
            leakgauge.compare(tmp_path / "a", tmp_path / "x.json")
