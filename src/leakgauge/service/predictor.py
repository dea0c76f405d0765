"""From a caller's request to filtered predictions, charged before they are made."""

import logging
from collections.abc import Sequence
from typing import Any

import numpy as np
from pydantic_core import to_json

from leakgauge.core.arrays import Floats
from leakgauge.core.errors import InputError
from leakgauge.core.records import Features, Records
from leakgauge.models import wire
from leakgauge.models.filters import OutputFilter
from leakgauge.models.scikit.adapter import ScikitModel
from leakgauge.models.target import Target
from leakgauge.service import body
from leakgauge.service.arrays import Arrays
from leakgauge.service.meter import Meter
from leakgauge.service.probing import inputs_of
from leakgauge.service.refusal import Refusal
from leakgauge.service.state import Key
from leakgauge.service.tolerance import has_encoder, has_foreign_parts, make_tolerant

MAX_PROBABILITIES = 1_000_000
log = logging.getLogger("leakgauge.service")


class Predictor:
    """Not for several threads at once, which a user's model need not bear.

    It changes the target's encoders, so that no response's status depends on a training value.
    """

    def __init__(self, target: Target, sha256: str, outputs: OutputFilter, meter: Meter) -> None:
        expected = target.expected
        if target.fitted is None or (target.is_network and expected.task is None):
            raise InputError(f"{target.name} is not a fitted model that says what it predicts.")
        outputs.check(regression=expected.classes is None)
        self.release = f"{sha256} {outputs.name}"
        self._sha256, self._filter, self._meter = sha256, outputs, meter
        self._expected, self._fitted = expected, target.fitted
        self._classes = None if expected.classes is None else expected.classes.tolist()
        self._most = min(body.MAX_RECORDS, MAX_PROBABILITIES // len(self._classes or [0]))
        model = None if target.is_network else target.fitted(self._unlabelled(np.zeros((1, 1))))
        estimator = model.estimator if isinstance(model, ScikitModel) else None
        if changed := make_tolerant(estimator):
            log.info(
                "The model's %s would fail on unseen values and so tell callers the seen ones. "
                "Here it takes them as unknown.",
                " and ".join(changed),
            )
        self._inputs = inputs_of(
            expected,
            self._outputs,
            opaque=has_foreign_parts(estimator),
            encoded=has_encoder(estimator),
        )

    def describe(self, caller: Key) -> wire.Description:
        allowance = self._meter.allowance
        rate, budget = allowance.rate, allowance.budget
        return wire.Description(
            format=1,
            model_sha256=self._sha256,
            outputs=self._filter.name,
            classes=self._classes,
            columns=self._inputs.columns,
            ignored=sorted(self._expected.ignored),
            array_size=self._inputs.size if isinstance(self._inputs, Arrays) else None,
            limits=wire.Limits(
                request_records=self._most,
                request_bytes=body.MAX_BYTES,
                rate_records=rate.records if rate else None,
                rate_seconds=rate.seconds if rate else None,
                budget=budget,
                budget_left=None if budget is None else max(budget - caller.answered, 0),
                repeats=allowance.repeats,
            ),
        )

    def answer(self, caller: Key, content: bytes) -> tuple[bytes, int]:
        """The response's body, and the number of records."""
        records = body.records_in(content, self._most)
        batch = self._inputs.read(records)
        digests = self._meter.digests(caller, batch.canonical)
        self._meter.charge(caller, digests)
        try:
            outputs = self._outputs(batch.x)
        except Exception as error:
            self._meter.refund(caller, digests)
            # Only the type: the message may quote the record.
            log.warning("The model raised %s.", type(error).__name__)
            detail = "The model failed on these records. Check each column's type and values."
            shape = self._inputs.suspect(records) if isinstance(self._inputs, Arrays) else None
            raise shape or Refusal(500, "model", detail) from None
        shown = self._filter.apply(outputs, regression=self._classes is None)
        return to_json({"predictions": predictions(shown, self._classes, self._filter)}), len(shown)

    def _outputs(self, x: Features) -> Floats:
        records = self._unlabelled(x)
        return self._fitted(records).outputs(records)

    def _unlabelled(self, x: Features) -> Records:
        return Records(x=x, y=np.zeros(len(x), int), classes=self._expected.classes)


def predictions(
    shown: Floats, classes: Sequence[wire.Label] | None, outputs: OutputFilter
) -> list[dict[str, Any]]:
    """A function of the filtered outputs alone, so that a caller sees what an audit saw."""
    if classes is None:
        return [{"value": value} for value in shown[:, 0].tolist()]
    best = zip(shown.argmax(axis=1).tolist(), shown.max(axis=1).tolist(), strict=True)
    labels = [classes[at] if highest > -np.inf else None for at, highest in best]
    if outputs.kind == "labels":
        return [{"label": label} for label in labels]
    # The detour through logarithms leaves 0.30000000000000004.
    chances = np.exp(shown).round(outputs.size) if outputs.kind == "round" else np.exp(shown)
    names = [str(label) for label in classes]
    rows = [dict(zip(names, row, strict=True)) for row in chances.tolist()]
    if outputs.kind == "top":
        rows = [{name: chance for name, chance in row.items() if chance} for row in rows]
    return [{"label": label, "probabilities": row} for label, row in zip(labels, rows, strict=True)]
