import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from samples import people, xy
from scipy import sparse

from leakgauge import InputError
from leakgauge.data.domain import FeatureDomain, one_hot_groups
from leakgauge.data.perturbations import perturbed_copies
from leakgauge.models.output_filter import OutputFilter

P = np.array([[0.62, 0.27, 0.07, 0.04], [0.1, 0.4, 0.4, 0.1]])


@pytest.mark.parametrize(
    ("name", "shown"),
    [
        ("full", P),
        ("round:1", [[0.6, 0.3, 0.1, 0], [0.1, 0.4, 0.4, 0.1]]),
        ("round:0", [[1, 0, 0, 0], [0, 0, 0, 0]]),
        ("top:1", [[0.62, 0, 0, 0], [0, 0.4, 0, 0]]),
        ("top:9", P),
        ("labels", [[1, 0, 0, 0], [0, 1, 0, 0]]),
    ],
)
def test_what_each_filter_shows(name, shown):
    assert np.exp(OutputFilter.parse(name).apply(np.log(P), regression=False)) == pytest.approx(
        np.array(shown)
    )


def test_a_caller_recovers_the_second_of_two_probabilities():
    p = np.array([[0.3, 0.7], [1 - 1e-9, 1e-9]])
    seen = OutputFilter.parse(" Top: 1").seen(np.log(p), regression=False)
    assert np.exp(seen) == pytest.approx(p, rel=1e-6, abs=0)


@settings(max_examples=40)
@given(st.sampled_from(["round:0", "round:2", "top:2", "labels"]), st.integers(0, 999))
def test_filtering_twice_changes_nothing_and_the_reading_sums_to_one(name, seed):
    outputs = np.log(np.random.default_rng(seed).dirichlet(np.ones(5), size=9))
    shown = OutputFilter.parse(name)
    once = shown.apply(outputs, regression=False)
    np.testing.assert_array_equal(shown.apply(once, regression=False), once)
    assert np.exp(shown.seen(outputs, regression=False)).sum(axis=1) == pytest.approx(1)


def test_a_regression_can_only_be_rounded():
    rounded = OutputFilter.parse("round:-2").apply(np.array([[1251.0], [-3]]), regression=True)
    assert rounded.tobytes() == np.array([[1300.0], [0]]).tobytes()
    for name, regression in (("labels", True), ("top:1", True), ("round:-1", False)):
        with pytest.raises(InputError, match=f"--outputs {name}"):
            OutputFilter.parse(name).apply(np.zeros((1, 1)), regression=regression)


@pytest.mark.parametrize("text", ["", "label", "round", "round:1.5", "round:16", "top:0", None])
def test_a_filter_that_is_not_one_is_refused(text):
    with pytest.raises(InputError, match="--outputs"):
        OutputFilter.parse(text)


def test_one_hot_groups_are_found_by_name_or_by_place():
    rng = np.random.default_rng(0)
    raw = pd.DataFrame({"home_town": rng.choice(["a_1", "b", "c"], 500), "x": rng.random(500)})
    raw = raw.assign(job=rng.choice(list("uvwz"), 500), flag=rng.integers(2, size=500))
    table = pd.get_dummies(raw, dtype=float)
    assert sorted(one_hot_groups(table)) == [[2, 3, 4], [5, 6, 7, 8]]
    scaled = pd.DataFrame(((table - table.mean()) / table.std()).to_numpy())
    assert one_hot_groups(scaled) == [[2, 3, 4], [5, 6, 7, 8]]
    assert one_hot_groups(pd.DataFrame(pd.get_dummies(raw, drop_first=True).to_numpy(float))) == [
        [2, 3],
        [4, 5, 6],
    ]
    assert sorted(one_hot_groups(table.iloc[:, [2, 5, 0, 3, 6, 7, 1, 4, 8]])) == [
        [0, 3, 7],
        [1, 4, 5, 8],
    ]


def table():
    x = xy(people(300))[0]
    x = x.assign(site=pd.Categorical(x.ward), code=x.age // 30 * 7, old=x.age > 50, same=1)
    return x.assign(visits=x.age.astype("Int64").where(x.dose < 1))


@pytest.mark.parametrize("form", [lambda x: x, lambda x: x.drop(columns="visits").to_numpy()])
def test_records_survive_the_round_trip_through_a_space(form):
    space = FeatureDomain.of(x := form(table()))
    back = space.write(space.read(x))
    assert type(back) is type(x)
    pd.testing.assert_frame_equal(
        *(pd.DataFrame(each).infer_objects() for each in (back, x)), check_dtype=False
    )


def test_changed_copies_are_valid_records_near_the_originals():
    x = pd.get_dummies(table(), columns=["ward"])
    before = x.copy()
    (copy,) = perturbed_copies(x, 1)
    pd.testing.assert_frame_equal(x, before)
    pd.testing.assert_series_equal(copy.dtypes, x.dtypes)
    assert (copy.filter(like="ward_").sum(axis=1) == 1).all()
    assert set(copy.code) <= set(x.code)
    assert copy.weight.isna().equals(x.weight.isna())
    assert 0 < (copy.site != x.site).mean() < 0.1
    assert 0.1 < (copy.dose - x.dose).std() < 0.2


def test_images_texts_and_sparse_rows_change_too():
    ramp = np.arange(12, dtype=np.uint8)[:, None, None] * 20 + np.zeros((12, 12, 3), np.uint8)
    images = ramp + np.random.default_rng(0).integers(9, size=(30, 12, 12, 3), dtype=np.uint8)
    for copy in perturbed_copies(images, 3):
        assert (copy.dtype, copy.shape) == (images.dtype, images.shape)
        assert 0 < np.abs(copy.astype(int) - images).mean() < 25
    texts = pd.Series(["one two three four five"] * 100)
    assert 450 < next(perturbed_copies(texts, 1)).str.split().map(len).sum() < 500
    assert 450 < next(perturbed_copies(sparse.csr_matrix(np.ones((100, 5))), 1)).nnz < 500
