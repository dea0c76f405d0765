import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from leakgauge.data.overlap import find_overlap
from leakgauge.data.records import Records


def overlap(x, members):
    records = Records(x=x, y=np.zeros(x.shape[0], dtype=int), classes=np.arange(2))
    return find_overlap(records, np.arange(x.shape[0]) < members, np.random.default_rng(0))


def categories(n, columns, seed):
    rng = np.random.default_rng(seed)
    return pd.DataFrame(rng.choice(list("abcde"), (n, columns), p=[0.5, 0.2, 0.15, 0.1, 0.05]))


@pytest.mark.parametrize("form", [np.asarray, pd.DataFrame, lambda x: x.reshape(-1, 2, 3)])
@pytest.mark.parametrize("copies", [1, 150])
def test_copied_rows_are_found_exactly(form, copies):
    x = np.random.default_rng(0).normal(size=(2000, 6))
    x[-copies:] = x[:copies]
    found = overlap(form(x), 1000)
    assert found.beyond_chance == copies
    assert np.flatnonzero(found.left_out).tolist() == [*range(copies), *range(2000 - copies, 2000)]


def test_copied_sparse_rows_are_found():
    x = sparse.random(600, 400, density=0.05, format="csr", random_state=0)
    assert overlap(sparse.vstack([x, x[:7]], format="csr"), 300).beyond_chance == 7


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("columns", [2, 6, 10])
@pytest.mark.parametrize("form", [pd.DataFrame, pd.get_dummies])
def test_chance_repeats_are_no_overlap(form, columns, seed):
    found = overlap(form(categories(4000, columns, seed)), 3000)
    assert (found.beyond_chance, found.left_out.sum()) == (0, 0)


def test_copies_are_counted_among_chance_repeats():
    x = categories(6000, 7, 0)
    x.iloc[-900:] = x.iloc[:900].to_numpy()
    assert overlap(x, 3000).beyond_chance == pytest.approx(900, rel=0.2)


def test_duplicates_made_before_a_random_split_are_an_overlap():
    rng = np.random.default_rng(0)
    x = rng.permutation(np.repeat(rng.normal(size=(1000, 5)), 2, axis=0))
    assert overlap(x, 1000).beyond_chance == pytest.approx(500, rel=0.1)
