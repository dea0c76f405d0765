import pytest

from leakgauge.report.builder import build_finding, judge, revise_finding
from leakgauge.report.policy import Policy
from leakgauge.report.schema import Control, FindingTable, Row
from leakgauge.stats.estimate import Estimate

ACCURACY = {"accuracy": Estimate(value=0.8, low=0.7, high=0.9, n=100)}
MET, OPEN, BROKEN = ({"accuracy": least} for least in (0.6, 0.75, 0.95))


def control(outcome):
    return Control(code="c", title="", outcome=outcome, message="")


def judgement(limits, **facts):
    return judge("utility", ACCURACY, Policy.load({"utility": limits}), **facts)


def finding(limits, **content):
    return build_finding(judgement(limits), title="", summary="", **content)


@pytest.mark.parametrize(
    ("limits", "outcome", "status"),
    [
        ({}, "raised", "measured"),
        (MET, "noted", "pass"),
        (MET, "raised", "inconclusive"),
        (OPEN, "holds", "inconclusive"),
        (BROKEN, "raised", "fail"),
        (MET | {"auc": 0.6}, "holds", "inconclusive"),
    ],
)
def test_the_status_follows_limits_and_controls_whenever_they_come(limits, outcome, status):
    assert judgement(limits, controls=[control(outcome)]).status == status
    assert judgement(limits, shared_controls=[control(outcome)]).status == status
    assert revise_finding(finding(limits), controls=[control(outcome)]).status == status


@pytest.mark.parametrize(
    ("fact", "statuses"),
    [
        ("violated", ["fail", "fail", "fail", "fail"]),
        ("unsettled", ["inconclusive", "inconclusive", "inconclusive", "fail"]),
        ("skipped", ["skipped", "inconclusive", "inconclusive", "fail"]),
        ("one_sided", ["measured", "measured", "measured", "fail"]),
    ],
)
def test_no_further_fact_gives_a_pass_or_hides_a_fail(fact, statuses):
    cases = [{}, MET, OPEN, BROKEN]
    assert [judgement(limits, **{fact: True}).status for limits in cases] == statuses
    if fact in ("violated", "unsettled"):
        assert [revise_finding(finding(each), **{fact: True}).status for each in cases] == statuses


def test_the_steps_for_its_status_come_first():
    steps = {"fail": ["Mend it."], "pass": ["Release it."]}
    assert finding(BROKEN, next_steps=["Own."], steps=steps).next_steps == ["Mend it.", "Own."]


def test_the_legend_covers_tables_and_limits_on_what_was_not_measured():
    table = FindingTable(id="t", title="", rows=[Row(name="r", metrics={"r2": Estimate.exact(0)})])
    assert set(finding({"auc": 0.6}, tables=[table]).legend) == {"accuracy", "auc", "r2"}
