"""The attacks on a file, against slow and plain versions of the same mathematics."""

from itertools import product

import numpy as np
import pytest
from scipy.optimize import minimize
from scipy.special import expit, logit

from leakgauge.attacks.membership import leaf_statistics
from leakgauge.attacks.membership.equations import TreeEquations
from leakgauge.attacks.membership.split_thresholds import SplitThresholds
from leakgauge.models.trees.ensemble import Ensemble, LeafSums, RowSampling, Tree
from leakgauge.stats.units import Units


def stump(x, threshold, **more):
    return Tree(
        left=np.array([1, -1, -1]),
        right=np.array([2, -1, -1]),
        feature=np.zeros(3, dtype=int),
        threshold=np.array([threshold, np.nan, np.nan]),
        leaf=1 + (x > threshold),
        **more,
    )


def collected(member, trees, rng, *, rate=1.0, error=0.0):
    """Equations from random stumps with two sums a leaf, and the same as a dense system."""
    equations, rows, totals = TreeEquations(len(member)), [], []
    for _ in range(trees):
        tree, sums = stump(rng.normal(size=len(member)), 0.0), []
        drawn = member & (rng.random(len(member)) < rate)
        for term in (rng.normal(size=len(member)), rng.normal(size=len(member))):
            total = np.bincount(tree.leaf, term * drawn, 3)
            sums.append(
                LeafSums(statistic="value", group=tree.leaf, term=term, total=total, error=error)
            )
            rows += [term * (tree.leaf == leaf) for leaf in (1, 2)]
            totals += total[1:].tolist()
        equations.add(stump(tree.leaf - 1.5, 0.0, sums=sums, bag=RowSampling(rate)))
    return equations.blocks(), np.array(rows), np.array(totals)


def test_enough_exact_equations_give_every_member():
    rng = np.random.default_rng(0)
    member = rng.random(200) < 0.3
    blocks, _, _ = collected(member, 35, rng)
    scores = leaf_statistics.scores(blocks, Units.of(None, 200), prior=0.3)
    assert scores[member].min() > scores[~member].max()


def test_people_need_fewer_equations_than_their_records():
    rng = np.random.default_rng(0)
    people = Units.of(np.arange(600) // 6, 600)
    member = rng.random(100) < 0.5
    blocks, _, _ = collected(member[people.codes], 20, rng)
    scores = leaf_statistics.scores(blocks, people, prior=0.5)
    assert scores[member].min() > scores[~member].max()


def test_the_solver_finds_the_minimum_that_a_general_optimiser_finds():
    rng = np.random.default_rng(1)
    blocks, a, total = collected(rng.random(400) < 0.4, 12, rng, rate=0.8)
    variance, a = 0.4 * 0.8 * 0.2 * (a**2).sum(axis=1), 0.8 * a

    def dual(u):
        odds = logit(0.4) + a.T @ u
        value = np.logaddexp(0, odds).sum() - total @ u + variance @ u**2 / 2
        return value, a @ expit(odds) - total + variance * u

    expected = a.T @ minimize(dual, np.zeros(len(a)), jac=True, tol=1e-10).x
    scores = leaf_statistics.scores(blocks, Units.of(None, 400), prior=0.4)
    assert np.abs(scores - expected).max() < 0.08 * expected.std()


@pytest.mark.parametrize("seed", range(8))
def test_a_thresholds_likelihood_ratios_match_an_enumeration(seed):
    rng = np.random.default_rng(seed)
    x = np.append(rng.choice([-4.0, -3, -2, -1.5, 0.7, 2, 3, 4], 8), [-3, 3]) + 10
    prior, chance = rng.uniform(0.2, 0.8, len(x)), 0.7
    attack = SplitThresholds(Ensemble(x=x[:, None], trees=iter(())))
    attack.add(stump(x, 10.0, bag=RowSampling(chance)))

    bags = np.array(list(product([False, True], repeat=len(x))))
    below = np.where(bags & (x < 10), x, -np.inf).max(axis=1)
    above = np.where(bags & (x > 10), x, 1e9).min(axis=1)

    def likelihood(candidate, member):
        drawn = np.where(np.arange(len(x)) == candidate, member, prior) * chance
        return 1e-5 + np.where(bags, drawn, 1 - drawn).prod(axis=1) @ (below + above == 20)

    expected = [np.log(likelihood(i, 1) / likelihood(i, 0)) for i in range(len(x))]
    assert attack.scores(prior) == pytest.approx(expected, abs=1e-6)


def test_a_bin_edge_points_at_the_value_or_the_pair_that_made_it():
    x = np.random.default_rng(0).normal(size=500)
    order = np.argsort(x)
    edges = np.array([x[order[100]], (x[order[300]] + x[order[302]]) / 2])
    attack = SplitThresholds(Ensemble(x=x[:, None], trees=iter(()), edges={0: edges}))
    scores = attack.scores(np.full(500, 0.5))
    assert set(np.flatnonzero(scores > 1)) == set(order[[100, 300, 302]])
    assert np.flatnonzero(scores < -1).tolist() == [order[301]]
