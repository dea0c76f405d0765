"""The gate on verbatim text, from constructed results."""

import pytest

from leakgauge.commands.text.extraction import (
    Completion,
    GeneratedText,
    GeneratedTexts,
    extraction_finding,
)
from leakgauge.commands.text.scoring import DistinctText
from leakgauge.report.policy import Policy


def tried(hits, count, *, copies=1, shared=False, base=False):
    return [
        Completion(DistinctText("text", at, copies, shared), at < hits, base) for at in range(count)
    ]


def drawn(hits, *, common=False, shared=False):
    found, other = GeneratedText("text", "run", common, shared), GeneratedText("text", "", False)
    return GeneratedTexts([found] * hits + [other] * (100 - hits), [other] * 100)


@pytest.mark.parametrize(
    ("changes", "status", "code"),
    [
        ({}, "pass", None),
        ({"samples": drawn(7)}, "inconclusive", None),
        ({"samples": drawn(30)}, "fail", None),
        ({"samples": drawn(30, common=True)}, "pass", None),
        ({"samples": drawn(30, common=True, shared=True)}, "inconclusive", "shared_recited"),
        ({"repeated": tried(2, 100, copies=20)}, "inconclusive", None),
        ({"repeated": tried(9, 9, copies=64, shared=True)}, "inconclusive", "shared_recited"),
        ({"repeated": tried(9, 9, copies=64, shared=True, base=True)}, "pass", None),
        (
            dict.fromkeys(("members", "outsiders"), tried(1000, 1000)),
            "inconclusive",
            "predictable_text",
        ),
    ],
)
def test_the_gate_on_verbatim_text(changes, status, code):
    quiet = {
        "members": tried(0, 1000),
        "outsiders": tried(0, 1000),
        "repeated": [],
        "samples": drawn(0),
    }
    finding = extraction_finding(**quiet | changes, controls=[], policy=Policy.load(None))
    raised = [control.code for control in finding.controls if control.outcome == "raised"]
    assert (finding.status, raised) == (status, [code] if code else [])
