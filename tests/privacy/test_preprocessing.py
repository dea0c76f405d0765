import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import kstest, norm

from leakgauge import InputError
from leakgauge.data.records import Records
from leakgauge.dp import histograms
from leakgauge.dp.accounting import Ledger
from leakgauge.dp.entropy import Entropy
from leakgauge.dp.guarantee import noisy_count
from leakgauge.dp.preprocessing import PublicDomains, common_classes, preprocess


def encoded(frame, public=None, person=None, seed=0):
    records = Records(x=frame, y=np.zeros(len(frame), int), classes=np.arange(2), person=person)
    options = {
        "label": "y",
        "epsilon": 1,
        "units": len(records.units),
        "entropy": Entropy.seeded(seed),
    }
    return preprocess(records, PublicDomains.load(public), ledger=Ledger(delta=1e-5), **options)


def test_the_systems_draws_are_normal_and_bernoulli_and_never_repeat():
    draws = Entropy().normal(200_000)
    assert kstest(draws, "norm").pvalue > 1e-6
    assert not np.intersect1d(draws, Entropy().normal(1000)).size
    assert Entropy().chosen(400_000, 0.03).mean() == pytest.approx(0.03, abs=0.0016)
    assert Entropy().chosen(1000, 1).all()


@settings(max_examples=25)
@given(st.floats(-30, 30), st.floats(-4, 7), st.integers(0, 99))
def test_centre_and_scale_are_found_at_any_magnitude(offset, power, seed):
    spread = 10**power
    values = spread * np.random.default_rng(seed).normal(offset, 1, 5000)
    (column,) = encoded(pd.DataFrame({"v": values}), seed=seed).schema.columns
    assert column.centre == pytest.approx(values.mean(), abs=4 * spread)
    assert 0.4 < column.scale / spread < 8


def test_lone_values_and_outliers_leave_no_trace():
    frame = pd.DataFrame({"ward": ["b", "a"] * 1000 + ["secret"], "pay": [*range(2000), 1e12]})
    schema = encoded(frame).schema
    assert schema.columns[0].values == ("a", "b")
    assert schema.columns[1].high < 1e4
    assert np.abs(schema.encode(frame)).max() <= 6.001


def test_a_person_counts_once_however_many_records_they_have():
    frame = pd.DataFrame({"ward": ["a"] * 1000 + ["secret"] * 1000})
    person = np.minimum(np.arange(2000), 1000)
    assert encoded(frame).schema.columns[0].values == ("a", "secret")
    assert encoded(frame, person=person).schema.columns[0].values == ("a",)


def test_a_lone_value_passes_the_threshold_as_often_as_delta_says():
    counter = histograms.NoisyCounter(7.0, Entropy.seeded(0))
    kept = counter.category("id", pd.Series(map(str, range(20_000))), delta=0.005)
    assert kept.width == pytest.approx(100, abs=35)


def test_the_ledger_pays_for_every_histogram_that_is_drawn(monkeypatch):
    spreads, draw = [], Entropy.normal
    monkeypatch.setattr(Entropy, "normal", lambda s, n: spreads.append(None) or draw(s, n))
    made, build = [], histograms.NoisyCounter
    monkeypatch.setattr(histograms, "NoisyCounter", lambda *a: made.append(build(*a)) or made[0])
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"a": rng.random(3000), "b": rng.random(3000), "c": "x", "d": "y"})
    ledger = encoded(frame).ledger
    assert len(spreads) == 8
    assert ledger.entries[0].noise == pytest.approx(made[0].spread / 8**0.5)
    assert ledger.reserved == pytest.approx(1e-6)


def test_a_count_does_not_tell_neighbours_apart_where_they_round_apart():
    entropy = Entropy.seeded(0)
    assert kstest(entropy.laplace(50_000), "laplace").pvalue > 1e-3
    for units, exact in ((1249, 0.5 * np.exp(-0.15)), (1251, 1 - 0.5 * np.exp(-0.05))):
        above = np.mean([noisy_count(units, 0.1, entropy) > 1250 for _ in range(4000)])
        assert above == pytest.approx(exact, abs=0.03)


@pytest.mark.slow
def test_a_class_enters_by_chance_as_its_holders_grow_and_a_person_counts_once():
    def entered(holders, person=None):
        y = np.repeat([0, 1, 2], [500, 500, holders])
        records = Records(x=y[:, None], y=y, classes=np.array([*"abc"]), person=person)
        options = {"epsilon": 1, "ledger": Ledger(delta=1e-5), "units": 1000}
        runs = [common_classes(records, entropy=Entropy.seeded(s), **options) for s in range(200)]
        assert all(found[:2] == ("a", "b") for found, _ in runs)
        return np.mean(["c" in found for found, _ in runs]), runs[0][1]

    share, ledger = entered(5)
    assert (share, ledger.reserved) == (0, pytest.approx(1e-6))
    # At the threshold that the ledger pays for, half of the runs let it in.
    threshold = round(1 - ledger.entries[0].noise * norm.ppf(ledger.reserved))
    assert entered(threshold)[0] == pytest.approx(0.5, abs=0.12)
    assert entered(400, person=np.minimum(np.arange(1400), 1000))[0] == 0


def test_declared_columns_cost_nothing_and_ignore_the_data():
    frame = pd.DataFrame({"age": [5, 50, np.nan], "ward": ["a", "b", "secret"]})
    result = encoded(frame, {"age": [20, 60], "ward": ["b", "a"]})
    assert result.ledger.epsilon() == 0
    assert result.schema.encode(frame).tolist() == [[-2, 0, 1, 0], [1, 0, 0, 1], [0, 1, 0, 0]]


@pytest.mark.parametrize(
    ("public", "message"),
    [
        ({"agee": [0, 1]}, "Did you mean 'age'"),
        ({"age": [9, 1]}, "lowest, highest"),
        ({"age": [0, float("inf")]}, "lowest, highest"),
        ({"age": 7}, "not a list"),
    ],
)
def test_a_wrong_declaration_is_named(public, message):
    with pytest.raises(InputError, match=message):
        encoded(pd.DataFrame({"age": [1.0, 2.0]}), public)
