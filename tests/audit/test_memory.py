"""An audit with many classes holds the target's outputs, and only a few figures of any others."""

import tracemalloc

import numpy as np
import pytest
from scipy.special import log_softmax

from leakgauge.data.records import Records
from leakgauge.models import base
from leakgauge.models.output_filter import OutputFilter
from leakgauge.models.references.jobs import JobContext, ReferenceJob, run_jobs
from leakgauge.models.signals import class_signals

ROWS, CLASSES = 4000, 500
RNG = np.random.default_rng(0)
WEIGHTS = RNG.normal(size=(4, CLASSES))
RECORDS = Records(
    x=RNG.normal(size=(ROWS, 4)), y=RNG.integers(CLASSES, size=ROWS), classes=np.arange(CLASSES)
)


class Linear:
    def fit(self, records, seed):
        return self

    def outputs(self, records):
        return log_softmax(records.x @ WEIGHTS, axis=1)


@pytest.mark.slow
@pytest.mark.parametrize(("shown", "copies"), [("full", 0), ("round:2", 2)])
def test_a_reference_never_holds_all_of_its_outputs(monkeypatch, shown, copies):
    rows, shown = np.arange(ROWS), OutputFilter.parse(shown)
    shared = JobContext(
        recipe=Linear(), pool=RECORDS, scored=rows, weights=False, shown=shown, copies=copies
    )
    at_once = run_jobs(shared, [ReferenceJob(0, rows, 0)])[0]
    monkeypatch.setattr(base, "_BATCH_VALUES", 70 * CLASSES)
    tracemalloc.start()
    signals = run_jobs(shared, [ReferenceJob(0, rows, 0)])[0]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < ROWS * CLASSES * 8 / 2
    whole = class_signals(shown.seen(Linear().outputs(RECORDS), regression=False), RECORDS.y)
    for name, values in (at_once | whole).items():
        np.testing.assert_allclose(signals[name], values)
