import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from leakgauge.attacks.text.membership import reference_based_scores
from leakgauge.models.hf.model import TokenScores


def reading(chances):
    chances = np.asarray(chances, dtype=float)
    return TokenScores(chances, np.zeros_like(chances), np.zeros(len(chances), dtype=bool))


def test_the_scores_of_one_text_by_hand():
    gain = np.array([1, -3, 1, 1, 4])
    scores = reference_based_scores([reading(gain - 5)], [reading(np.full(5, -5))])
    assert scores["min_k_gain"] == [-3]
    # Two of four pairs, one of two fours, and twice the whole text.
    assert scores["windows"] == pytest.approx([(1 / 2 + 1 / 2 + 1 + 1) / 4])
    assert scores["ratio"] == pytest.approx([25 / 21])


def test_a_learned_style_does_not_hide_the_members():
    rng, member = np.random.default_rng(0), np.arange(400) < 200
    base = -15 - rng.exponential(size=(400, 30))
    style = 12 * (rng.random(base.shape) < rng.uniform(0, 0.4, (400, 1)))
    own = base + style + rng.normal(0.5 * member[:, None], 0.5, base.shape)
    scores = reference_based_scores([*map(reading, own)], [*map(reading, base)])
    auc = {name: roc_auc_score(member, each) for name, each in scores.items()}
    assert auc["min_k_gain"] > 0.95
    assert auc["ratio"] < 0.7


def test_other_tokenizers_leave_only_the_ratio():
    assert list(reference_based_scores([reading([-1, -1])], [reading([-1, -1, -2])])) == ["ratio"]
