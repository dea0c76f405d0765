"""The limits that a required report is held to."""

from contextlib import nullcontext
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from leakgauge import InputError
from leakgauge.commands.audit.figures import group_table
from leakgauge.evaluation.groups import Breakdown, Subgroup, worst_group
from leakgauge.evaluation.metric_names import TPR_1, WORST_GROUP
from leakgauge.report.policy import Policy
from leakgauge.report.schema import Row
from leakgauge.service.release_gate import ReleaseGate
from leakgauge.stats.estimate import Estimate

LOOSE = [{f"membership.{WORST_GROUP}": 1}, {f"membership.{TPR_1}": 1}]
LOW = {TPR_1: Estimate.exact(0.01)}


def audited(policy, size, leak):
    """A membership finding in which the members of a group of `size` score higher by `leak`."""
    policy, at = Policy.load(policy), np.arange(8000)
    truth, inside = at % 2 == 0, at < size
    scores = np.random.default_rng(0).normal(size=len(at)) + leak * (truth & inside)
    groups = [Subgroup("class", "ill", inside), Subgroup("class", "well", ~inside)]
    part = Breakdown("class", "class", groups, complete=True)
    blind = {"controls": [], "differs": lambda _: False, "shift_controls": list}
    worst = worst_group([part], scores, truth, policy.for_groups, **blind)
    assert worst.limit.status == "pass"
    return SimpleNamespace(
        limits=[policy.of("membership")[TPR_1].record(TPR_1, "pass"), worst.limit],
        metrics=LOW | {WORST_GROUP: worst.figure},
        tables=[group_table(part, scores, truth)],
        rows=[],
    )


def release(finding, policy=None):
    parts = [SimpleNamespace(findings={"membership": finding})]
    ReleaseGate(Path("report.json"), Policy.load(policy), parts, [])._check_limits(parts)


@pytest.mark.parametrize("loose", LOOSE)
@pytest.mark.parametrize("size", [120, 2000])
def test_an_exposed_group_is_held_to_the_default_limit(loose, size):
    finding = audited(loose, size, leak=4)
    with pytest.raises(InputError, match=f"{WORST_GROUP} within the default limit"):
        release(finding)
    release(finding, loose)


@pytest.mark.parametrize(("policy", "size"), [(None, 120), *((p, 2000) for p in [None, *LOOSE])])
def test_groups_that_meet_the_default_limit_are_accepted(policy, size):
    release(audited(policy, size, leak=0))


@pytest.mark.parametrize("row", ["half_list", "lira"])
def test_a_report_without_groups_is_judged_by_its_attacks_but_not_the_half_list(row):
    rows = [Row(name=row, metrics={TPR_1: Estimate.exact(0.6)})]
    with pytest.raises(InputError, match=TPR_1) if row == "lira" else nullcontext():
        release(SimpleNamespace(limits=[], metrics=LOW, tables=[], rows=rows))
