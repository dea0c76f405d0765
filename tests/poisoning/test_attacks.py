"""The attacks, against their definitions."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from samples import people, xy
from scipy.spatial.distance import cdist, pdist

from leakgauge.attacks import poisoning
from leakgauge.attacks.poisoning import Backdoor, LinearProblem, flip_labels, optimise_poison
from leakgauge.commands.federate.byzantine import pick_byzantine
from leakgauge.data.records import Records


def table(n=300):
    x, y = xy(people(n))
    x = x.assign(room=pd.Categorical(np.arange(n) % 3), paid=np.arange(n) % 2 == 0)
    return Records(x=x, y=(y == "well").to_numpy(int), classes=np.array(["ill", "well"]))


@settings(max_examples=20)
@given(st.integers(2, 9), st.integers(0, 99))
def test_evade_goes_to_the_edge_of_the_honest_spread_and_no_further(n, seed):
    honest = np.random.default_rng(seed).normal(size=(n, 7))
    sent = poisoning.min_max(honest)
    assert cdist([sent], honest).max() == pytest.approx(pdist(honest).max())
    steps = (honest.mean(axis=0) - sent) / honest.std(axis=0)
    assert steps == pytest.approx([abs(steps[0])] * 7)


def test_replace_is_boosted_but_stays_as_near_as_an_honest_update():
    honest = np.random.default_rng(0).normal(size=(6, 50))
    mean, effect = honest.mean(axis=0), np.eye(50)[3]
    small = poisoning.stealthy_boost(honest[0], honest[0] + 0.1 * effect, honest, boost=5)
    assert small == pytest.approx(mean + 0.5 * effect)
    large = poisoning.stealthy_boost(honest[0], honest[0] + 99 * effect, honest, boost=5)
    assert large == pytest.approx(mean + cdist([mean], honest).max() * effect)


@settings(max_examples=50)
@given(st.lists(st.integers(2, 10_000), min_size=2, max_size=12), st.integers(0, 99))
def test_bad_clients_hold_at_least_their_share(sizes, seed):
    count = 1 + seed % (len(sizes) - 1)
    own = pick_byzantine(np.array(sizes), count, np.random.default_rng(seed))
    assert len(set(own)) == count
    assert sum(sizes[at] for at in own) * len(sizes) >= sum(sizes) * count


def test_flipping_changes_every_label():
    y = np.array([0, 1, 2])
    assert flip_labels(Records(x=y, y=y, classes=y), 0).y.tolist() == [1, 2, 0]
    assert flip_labels(Records(x=y, y=y, classes=None), 3).y.tolist() == [6, 5, 4]


@pytest.mark.parametrize("shape", [(14, 14), (14, 14, 3), (3, 14, 14)])
def test_an_image_is_stamped_only_in_its_corner(shape):
    x = np.random.default_rng(0).integers(256, size=(9, *shape), dtype=np.uint8)
    backdoor = Backdoor.of(Records(x=x, y=np.zeros(9, int), classes=np.arange(2)), 1)
    stamped, want = backdoor.stamped(x), x.copy()
    view = np.moveaxis(want, 3, 1) if shape[-1] == 3 else want
    view[..., -2:, -2:] = [[255, 0], [0, 255]]
    assert (stamped == want).all()
    assert (stamped != x).any()


def test_a_table_is_stamped_in_columns_that_say_little():
    records = table()
    stamped = Backdoor.of(records, 0).stamped(records.x)
    assert (stamped.dtypes == records.x.dtypes).all()
    assert sum(stamped.nunique(dropna=False) == 1) == 3
    assert records.x.nunique().min() > 1
    x = np.random.default_rng(0).normal(size=(500, 5))
    plain = Records(x=x, y=(x[:, 1] + x[:, 3] > 0).astype(int), classes=np.arange(2))
    assert set(Backdoor.of(plain, 0).cells) == {0, 2, 4}


@pytest.mark.parametrize("outputs", [1, 3])
def test_the_slope_through_the_fit_matches_refitting(outputs):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(40, 3))
    y = rng.normal(size=(40, 1)) if outputs == 1 else np.eye(3)[rng.integers(3, size=40)]
    goal, start = LinearProblem(x[:30], y[:30]), np.zeros((3, outputs))

    def harm(change):
        moved = x.copy()
        moved[-1] += change
        return goal.loss(LinearProblem(moved, y).fit(start, 500))[0]

    slopes = LinearProblem(x, y).slopes(LinearProblem(x, y).fit(start, 500), goal, 1)[0]
    naive = [(harm(step) - harm(-step)) / 0.02 for step in 0.01 * np.eye(3)]
    assert slopes == pytest.approx(naive, rel=0.01, abs=1e-6)


def test_optimised_records_hold_only_values_that_the_table_has():
    records = table()
    start = flip_labels(records.take(np.arange(30)), 0)
    poison = optimise_poison(start, records, np.random.default_rng(0))
    assert (poison.y == start.y).all()
    assert (poison.x.dtypes == records.x.dtypes).all()
    assert all(poison.x[name].isin(records.x[name]).all() for name in records.x)
    assert not poison.x.dose.equals(start.x.dose)
