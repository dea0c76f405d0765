"""What every attack owes. To add one, give it a case in its family's file."""

import random
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from contract.families import CASES, HELPERS
from contract.watching import content, modules_called

from leakgauge import attacks
from leakgauge.runtime.parallel import one_thread

pytestmark = pytest.mark.slow

SEED = 1


def run(case, seen, luck):
    """`luck` sets the global generators, which no attack may depend on."""
    random.seed(luck)
    np.random.seed(luck)  # noqa: NPY002
    torch.manual_seed(luck)
    with one_thread():
        return case.attack(SEED, *seen)


@pytest.fixture(scope="module", params=CASES)
def leak(request):
    """An attack's first run, in the world that has a leak."""
    case = CASES[request.param]
    seen, truth = case.world(True)
    before = content(seen)
    with modules_called() as called:
        answer = run(case, seen, 0)
    return SimpleNamespace(
        case=case, seen=seen, truth=truth, before=before, answer=answer, called=called
    )


def test_it_finds_a_planted_leak(leak):
    assert np.min(leak.case.score(leak.answer, leak.truth)) > leak.case.finds
    assert {module.__name__ for module in leak.case.reaches} <= leak.called


def test_it_stays_quiet_without_one(leak):
    (seen, truth), (low, high) = leak.case.world(False), leak.case.chance
    score = leak.case.score(run(leak.case, seen, 0), truth)
    assert low <= np.min(score) <= np.max(score) <= high < leak.case.finds


def test_it_changes_none_of_its_inputs(leak):
    assert content(leak.seen) == leak.before


def test_it_repeats_under_a_seed(leak):
    assert content(run(leak.case, leak.seen, 1)) == content(leak.answer)


def test_no_attack_escapes():
    root = Path(attacks.__file__).parent
    reached = {Path(module.__file__) for case in CASES.values() for module in case.reaches}
    helpers = {root / at / f"{name}.py" for at, names in HELPERS.items() for name in names.split()}
    present = {path for path in root.rglob("*.py") if path.stem != "__init__"}
    assert not present - reached - helpers, "Give each a case, or list it in families.HELPERS."
    assert not helpers - present
