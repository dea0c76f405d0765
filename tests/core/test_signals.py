import numpy as np
import pytest
from scipy.special import log_softmax, logit

from leakgauge.models.signals import class_signals, make_comparable


def test_signals_match_their_definitions():
    signals = class_signals(np.log([[0.2, 0.7, 0.1]]), np.array([0]))
    entropy = -0.8 * np.log(0.2) - 0.7 * np.log(0.3) - 0.1 * np.log(0.9)
    expected = {"logit": logit(0.2), "top": logit(0.7), "rival": logit(0.7), "entropy": entropy}
    expected["confidence"] = 0.2
    assert {name: values[0] for name, values in signals.items()} == pytest.approx(expected)


def test_logit_keeps_its_digits_where_the_probability_rounds_to_one():
    outputs = log_softmax([[0.0, 50.0], [0.0, 60.0]], axis=1)
    assert class_signals(outputs, np.array([1, 1]))["logit"] == pytest.approx([50, 60])


def test_certainty_becomes_finite_and_keeps_its_order():
    p = np.array([0, 0.001, 0.5, 0.999, 1], dtype=np.float32).astype(float)
    with np.errstate(divide="ignore"):
        raw = class_signals(np.log(np.c_[1 - p, p]), np.ones(5, dtype=int))
    signals = make_comparable(raw, like=raw)
    assert all(np.isfinite(values).all() for values in signals.values())
    assert (np.diff(signals["logit"]) > 0).all()
