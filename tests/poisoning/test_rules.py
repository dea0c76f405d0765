"""The server's rules, against naive versions and planted updates."""

import statistics

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from leakgauge.federated.horizontal import robust

ROBUST = ["median", "trimmed", "krum", "screen", "validate"]


def honest(n=10, size=400, seed=0):
    rng = np.random.default_rng(seed)
    # As in a network, a few values change much and most change little.
    scales = np.exp(2 * rng.normal(size=size))
    return scales * (1 + 0.3 * rng.normal(size=(n, size)))


def combine(name, updates, weights=None, tolerate=0.25):
    weights = np.ones(len(updates)) if weights is None else weights
    usual = honest(size=updates.shape[1]).mean(axis=0)

    def score(update):
        return 1 - np.linalg.norm(update - usual) / np.linalg.norm(usual) / 10

    return robust.aggregate(name, updates, weights, tolerate=tolerate, score=score)


@settings(max_examples=25)
@given(st.integers(3, 12), st.integers(0, 99), st.sampled_from([0.1, 0.25, 0.5]))
def test_rules_match_naive_versions(n, seed, share):
    rng = np.random.default_rng(seed)
    updates, weights = rng.normal(size=(n, 4)), rng.integers(1, 9, n)
    bad = max(f for f in range(n) if f - 1 < share * n and 2 * f < n)
    columns = updates.T.tolist()

    def change(name):
        return combine(name, updates, weights, share).change

    assert change("mean") == pytest.approx([statistics.fmean(c, weights) for c in columns])
    assert change("median") == pytest.approx([statistics.median(c) for c in columns])
    middles = [statistics.fmean(sorted(c)[bad : n - bad]) for c in columns]
    assert change("trimmed") == pytest.approx(middles)
    if n - bad - 2 > 1:
        apart = [sorted(sum((a - b) ** 2) for b in updates)[1 : n - bad - 1] for a in updates]
        best = sorted(range(n), key=lambda at: sum(apart[at]))[: n - bad]
        assert change("krum") == pytest.approx(updates[best].mean(axis=0))


@pytest.mark.parametrize("name", ROBUST)
@pytest.mark.parametrize("factor", [-5, 1e30])
def test_a_minority_that_lies_about_its_size_cannot_steer(name, factor):
    updates, weights = honest(), np.array([1e9, 1e9, *[1.0] * 8])
    updates[:2] *= factor
    before, change = updates.copy(), combine(name, updates, weights).change
    assert (change >= updates[2:].min(axis=0)).all()
    assert (change <= updates[2:].max(axis=0)).all()
    assert (updates == before).all()


def test_an_accepted_update_counts_at_most_twice_the_median():
    updates = honest()
    result = combine("screen", updates, np.array([1e9, *[1.0] * 9]))
    assert not result.rejected
    assert result.change == pytest.approx((updates.sum(axis=0) + updates[0]) / 11)


@pytest.mark.parametrize("name", ["mean", *ROBUST])
def test_updates_that_are_not_finite_are_always_rejected(name):
    updates = honest()
    updates[1, 5], updates[4, 0] = np.nan, -np.inf
    result = combine(name, updates)
    assert result.rejected[1] == result.rejected[4] == "not finite"
    assert result.change == pytest.approx(combine(name, np.delete(updates, [1, 4], 0)).change)
    assert not combine(name, np.full((3, 4), np.nan)).change.any()
    assert not combine(name, np.zeros((3, 4))).change.any()


def test_screen_names_the_one_statistic_that_stands_out():
    updates = honest(12, 4000)
    updates[0] *= 3
    updates[1] *= -1
    # The same large values, and so the same norm and direction, but no small ones.
    floor = 0.3 * np.sqrt(np.mean(updates[2] ** 2))
    updates[2] = np.maximum(updates[2], floor)
    rejected = combine("screen", updates).rejected
    assert [why.split()[0].strip(",") for why in rejected.values()] == [
        "norm",
        "direction",
        "histogram",
    ]
    assert list(rejected) == [0, 1, 2]
    assert not any(";" in why for why in rejected.values())


def test_validate_rejects_only_scores_well_below_the_rest():
    scores = np.array([0.9, 0.9, 0.9, 0.85, 0.6, 0.99, 0.9, -np.inf])
    result = robust.validate(np.eye(8), np.ones(8), scores)
    assert set(result.rejected) == {4, 7}
    assert result.change == pytest.approx((scores > 0.8) / 6)
