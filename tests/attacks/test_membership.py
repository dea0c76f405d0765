from dataclasses import replace

import numpy as np
import pytest
from contract.membership import planted, scores, world
from scipy.special import expit
from scipy.stats import norm

from leakgauge.attacks.membership import lira, rmia, suite
from leakgauge.attacks.membership.view import rehearsals
from leakgauge.stats.roc import Roc


@pytest.mark.slow
@pytest.mark.parametrize("attack", suite.ATTACKS, ids=lambda attack: attack.name)
@pytest.mark.parametrize("share", [0.25, 0.75])
def test_a_leak_is_found_although_the_sets_are_uneven(attack, share):
    (view,), truth = planted(attack, True, share=share)
    assert Roc.by_truth(scores(attack, 0, view), truth).auc().low > 0.75


@pytest.mark.slow
def test_lira_approaches_the_best_possible_attack():
    view, truth = world(2.0, n=20_000, references=64, difficulty=5.0)
    best = norm.sf(norm.isf(0.01) - 2)
    for attack in (lira.online, lira.offline):
        # Estimating each record's mean and spread from 32 models a side costs a little.
        assert 0.85 * best < Roc.by_truth(attack(view)[0], truth).tpr(0.01) < 1.1 * best


def test_rmia_matches_its_pairwise_definition():
    view, _ = world(1.0, n=60)
    ratios = expit(view.targets["logit"][0]) / expit(view.references.signals["logit"]).mean(axis=0)
    naive = [np.mean([x / z >= 1 for z in ratios]) - 0.5 / 60 for x in ratios]
    assert rmia.online(view)[0] == pytest.approx(naive, abs=1 / 59)


@pytest.mark.slow
def test_learned_scorer_sees_through_a_neighbours_membership():
    view, truth = world(3.0, n=6000, smear=2.0)
    view = replace(view, labels=np.zeros_like(view.labels))
    learned = Roc.by_truth(scores(suite.ATTACKS[0], 0, view), truth).tpr(0.01)
    assert learned > Roc.by_truth(lira.online(view)[0], truth).tpr(0.01) + 0.03


def test_a_rehearsal_hides_the_whole_block_of_its_targets():
    view, _ = world(1.0, n=100)
    for block, (practice, known) in enumerate(rehearsals(view)):
        assert block not in practice.references.blocks
        np.testing.assert_array_equal(known, view.references.included[2 * block : 2 * block + 2])


def test_rehearsed_scores_are_not_flattered_by_fitting():
    view, _ = world(0.0, n=600)
    prepared = suite.fit_attack(suite.ATTACKS[0], view, seed=0)
    auc = Roc.by_truth(prepared.rehearsed.ravel(), view.references.included.ravel()).auc()
    assert auc.value < 0.55


def test_headline_is_the_attack_that_works_on_the_references():
    view, _ = world(2.0, difficulty=6.0)
    blind = replace(view, targets={})
    prepared = [suite.fit_attack(attack, blind, seed=0) for attack in suite.ATTACKS]
    assert suite.strongest(prepared).attack.name.startswith(
        ("lira", "learned", "gradient", "stability")
    )
