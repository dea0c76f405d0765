"""Intervals and controls, on trials whose scores are written down here."""

import numpy as np
import pytest
import torch

from leakgauge.attacks.reconstruction.suite import Reconstruction
from leakgauge.commands.gradients.reconstruct.finding import stronger_attack
from leakgauge.commands.gradients.reconstruct.results import ReconstructionResult
from leakgauge.commands.gradients.reconstruct.scoring import MatchedScores
from leakgauge.commands.gradients.reconstruct.trial import TRAP, TYPICAL, ScoredAttempt, TrialResult
from leakgauge.report.policy import Policy

X = torch.zeros(1, 1)


def figures(chosen, other, *, main="cell_accuracy", control=0.3):
    """`chosen` fits the update better than `other`. Both hold scores by trial."""

    def outcome(score, distance=np.inf):
        return ScoredAttempt(
            Reconstruction(x=X, distance=distance), MatchedScores(X, {main: np.atleast_1d(score)})
        )

    return ReconstructionResult(
        [
            TrialResult(
                truth=X,
                attacks={"other": outcome(b, 0.9), "chosen": outcome(a, 0.1)},
                controls={TYPICAL: outcome(control)},
                malicious={TRAP: outcome(control)},
            )
            for a, b in zip(chosen, other, strict=True)
        ]
    )


def outcomes(found, **limits):
    judged = Policy.load({"reconstruction": limits}).judge("reconstruction", found.metrics())
    assert all(limit.status == "pass" for limit in judged)
    return [(control.code, control.outcome) for control in stronger_attack(found, judged)]


LOW = np.tile([0.3, 0.4], 50)


@pytest.mark.parametrize("limit", [{"cell_accuracy": 0.6}, {"excess_cell_accuracy": 0.3}])
def test_a_limit_that_another_attack_breaks_does_not_pass(limit):
    found = figures(LOW, LOW + 0.5)
    assert found.chosen.name == "chosen"
    assert outcomes(found, **limit) == [("stronger_attack", "raised")]
    assert outcomes(figures(LOW, LOW[::-1]), **limit) == []


def test_a_malicious_server_can_make_any_honest_attack():
    found = figures(LOW, LOW + 0.5)
    assert found.metrics()["malicious_cell_accuracy"].value == pytest.approx(0.85)


def test_a_stronger_attack_is_mentioned_without_a_policy():
    assert outcomes(figures(LOW, LOW + 0.5)) == [("stronger_attack", "noted")]


def test_the_interval_allows_for_rare_rounds_that_come_back_exactly():
    """Student's interval alone lies under the mean of 20.8 dB in a third of these runs."""
    rng, highs = np.random.default_rng(0), []
    for _ in range(100):
        psnr = np.where(rng.random(10) < 0.1, 100, rng.normal(12, 1, 10))
        highs.append(figures(psnr, psnr, main="psnr").metrics()["psnr"].high)
    assert min(highs) > 20.8


def test_one_recovered_record_does_not_lower_the_upper_limit():
    none, one = np.zeros((2, 10, 8))
    one[0, 0] = 1
    highs = [
        figures(x, x, main="success_rate").chosen.metrics["success_rate"].high for x in (none, one)
    ]
    assert highs[1] > highs[0]


def test_two_trials_that_agree_do_not_settle_the_excess():
    excess = figures([0.4, 0.4], [0.4, 0.4]).excess
    assert excess.low < 0 < 0.5 < excess.high
