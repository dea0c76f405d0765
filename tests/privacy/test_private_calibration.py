import numpy as np
import pytest
from scipy.special import softmax
from sklearn.linear_model import LogisticRegression

from leakgauge import InputError
from leakgauge.dp.calibration import Calibration, split_class_weight, weights_by_class
from leakgauge.stats.units import Units


def distorted(shares, n=40_000, scale=0.5):
    """Labels, their true probabilities, and logits that are too sure and favour the first class."""
    rng = np.random.default_rng(0)
    true = np.log(shares) + rng.normal(size=(n, len(shares)))
    y = (true + rng.gumbel(size=true.shape)).argmax(axis=1)
    return y, softmax(true, axis=1), true / scale + 3 * np.eye(len(shares))[0]


def fitted(logits, y, spread, seed=0, **settings):
    plan = Calibration(noise=1, clip=1, bins=128, classes=logits.shape[1], **settings)
    noise = spread * np.random.default_rng(seed).normal(size=plan.size)
    return plan.fit(plan.histogram(logits, y, Units.of(None, len(y))) + noise, spread).fitted


def chances(scaling, logits):
    return softmax(scaling.scale * logits + scaling.offsets, axis=1)


@pytest.mark.parametrize("shares", [(0.95, 0.05), (0.05, 0.95), (0.7, 0.2, 0.07, 0.03)])
@pytest.mark.parametrize("spread", [0, 8])
def test_the_true_probabilities_come_back(shares, spread):
    y, true, logits = distorted(shares)
    found = chances(fitted(logits, y, spread), logits)
    assert np.abs(softmax(logits, axis=1) - true).mean() > 0.04
    assert np.abs(found - true).mean() < 0.006
    assert found.mean(axis=0) == pytest.approx(np.bincount(y) / len(y), abs=0.006)


@pytest.mark.parametrize(
    ("ours", "theirs"), [(None, None), ("balanced", "balanced"), ((0.2, 1.0), {0: 1, 1: 5})]
)
def test_it_agrees_with_a_logistic_regression_with_the_same_weights(ours, theirs):
    y, _, logits = distorted((0.9, 0.1))
    margin = np.diff(logits)
    expected = LogisticRegression(class_weight=theirs).fit(margin, y).predict_proba(margin)
    assert (
        np.abs(chances(fitted(logits, y, 0, class_weight=ours), logits) - expected).mean() < 0.005
    )


def test_noise_alone_changes_nothing_and_a_reversed_model_keeps_its_ranking():
    y, _, logits = distorted((0.9, 0.1))
    drowned = fitted(logits, y, 1e6)
    assert (drowned.scale, *drowned.offsets) == pytest.approx((1, 0, 0), abs=1e-3)
    reversed_ = fitted(-logits, y, 5)
    assert 0 < reversed_.scale < 0.05
    assert chances(reversed_, -logits)[:, 1].mean() == pytest.approx(y.mean(), abs=0.01)


@pytest.mark.parametrize("classes", [2, 5])
@pytest.mark.parametrize("size", [1, 3, 200])
@pytest.mark.parametrize("value", [0.3, 1e30, np.nan])
def test_no_person_moves_the_histogram_by_more_than_the_sensitivity(classes, size, value):
    y, _, logits = distorted(np.ones(classes), 300)
    plan = Calibration(noise=1, clip=2, bins=16, classes=classes)
    person = np.append(np.arange(300) // 4, [-1] * size)
    extra = np.tile(value * np.arange(1, classes + 1), (size, 1))
    more = plan.histogram(np.vstack([logits, extra]), np.append(y, [1] * size), Units.of(person, 0))
    moved = np.linalg.norm(more - plan.histogram(logits, y, Units.of(person[:300], 0)))
    assert moved == pytest.approx(0 if np.isnan(value) else plan.sensitivity * min(size / 2, 1))


def test_a_class_that_the_model_lacks_counts_for_nothing():
    plan = Calibration(noise=1, clip=1, bins=16, classes=2)
    assert plan.histogram(np.zeros((3, 2)), np.array([-1, 1, -1]), Units.of(None, 3)).sum() == 1


@pytest.mark.parametrize("bad", ["even", 5, {"yes": 0}, {"yes": "much"}, {"maybe": 2}])
def test_bad_class_weights_are_refused(bad):
    with pytest.raises(InputError, match="--param class_weight"):
        weights_by_class(split_class_weight({"class_weight": bad})[1], ["no", "yes"])
