"""From a caller's request to filtered predictions, charged before they are made."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from pydantic_core import to_json

from leakgauge.data.records import Features, Records
from leakgauge.errors import InputError
from leakgauge.models import wire
from leakgauge.models.output_filter import OutputFilter
from leakgauge.models.sklearn.model import SklearnModel
from leakgauge.models.target import TargetModel
from leakgauge.service import body
from leakgauge.service.inputs import ArrayInputs
from leakgauge.service.probing import probe_inputs
from leakgauge.service.quota import QuotaMeter
from leakgauge.service.refusal import RequestRefused
from leakgauge.service.state import ApiKey
from leakgauge.service.unseen_values import accept_unseen_values, has_encoder, has_foreign_parts
from leakgauge.stats.arrays import Floats

MAX_PROBABILITIES = 1_000_000
log = logging.getLogger("leakgauge.service")


class Predictor:
    """Validates a request, charges it to the caller's quota, runs the model and filters it.

    Use it from one thread only, since a user's model need not bear more.

    It changes the target's encoders, so that no response's status depends on a training value.
    """

    def __init__(
        self, target: TargetModel, sha256: str, outputs: OutputFilter, meter: QuotaMeter
    ) -> None:
        expected = target.expected
        if target.fitted is None or (target.is_network and expected.task is None):
            raise InputError(f"{target.name} is not a fitted model that says what it predicts.")
        if expected.task == "classification" and expected.classes is None and not target.is_network:
            # A booster in its own format only numbers its classes.
            blank = Records(x=np.zeros((0, 0)), y=np.zeros(0), classes=None)
            if isinstance(numbered := target.fitted(blank), SklearnModel):
                expected = replace(expected, classes=numbered.classes)
        outputs.check(regression=expected.classes is None)
        self.release = f"{sha256} {outputs.name}"
        self._sha256, self._filter, self._meter = sha256, outputs, meter
        self._expected, self._fitted = expected, target.fitted
        self._classes = None if expected.classes is None else expected.classes.tolist()
        self._most = min(body.MAX_RECORDS, MAX_PROBABILITIES // len(self._classes or [0]))
        model = None if target.is_network else target.fitted(self._unlabelled(np.zeros((1, 1))))
        estimator = model.estimator if isinstance(model, SklearnModel) else None
        if changed := accept_unseen_values(estimator):
            log.info(
                "The model's %s would fail on unseen values and so tell callers the seen ones. "
                "Here it takes them as unknown.",
                " and ".join(changed),
            )
        self._inputs = probe_inputs(
            expected,
            self._outputs,
            opaque=has_foreign_parts(estimator),
            encoded=has_encoder(estimator),
        )

    def describe(self, caller: ApiKey) -> wire.Description:
        allowance = self._meter.allowance
        rate, budget = allowance.rate, allowance.budget
        return wire.Description(
            format=1,
            model_sha256=self._sha256,
            outputs=self._filter.name,
            classes=self._classes,
            columns=self._inputs.columns,
            ignored=sorted(self._expected.ignored),
            array_size=self._inputs.size if isinstance(self._inputs, ArrayInputs) else None,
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

    def answer(self, caller: ApiKey, content: bytes) -> tuple[bytes, int]:
        """Return the response's body for a request's, and the number of records."""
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
            shape = self._inputs.suspect(records) if isinstance(self._inputs, ArrayInputs) else None
            raise shape or RequestRefused(500, "model", detail) from None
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
    """Format predictions from the filtered outputs alone, so a caller sees what an audit saw."""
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
