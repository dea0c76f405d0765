"""A model that is asked through a running `leakgauge serve`, as any caller would."""

import hashlib
import math
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from pydantic_core import to_json

from leakgauge.data.input_spec import ColumnSpec, InputSpec
from leakgauge.data.records import Features, Records, is_sparse
from leakgauge.errors import InputError, quote
from leakgauge.models import wire
from leakgauge.models.output_filter import OutputFilter
from leakgauge.runtime.progress import Progress, ProgressStep, silent
from leakgauge.stats.arrays import Floats

if TYPE_CHECKING:
    import httpx

_TIMEOUT = 300
_LONGEST_WAIT = 86_400
_ENVELOPE = b'{"records":[%b]}'


@contextmanager
def connect(url: str, key: str, progress: Progress = silent) -> Iterator["RemoteModel"]:
    """Yield the model at `url`, the service's address with or without /v1/predict."""
    with wire.client_for(url, key, timeout=_TIMEOUT) as client:
        yield RemoteModel(client, progress)


class RemoteModel:
    """A served model, whose outputs have passed the service's filter. No record is sent twice.

    Attributes:
        description: The service's classes, columns, model hash and limits.
        queries: The records answered so far, which is what the budget was charged.
    """

    def __init__(self, client: "httpx.Client", progress: Progress) -> None:
        self._client, self._progress = client, progress
        self._answers: dict[bytes, Floats] = {}
        self.description = self._describe()
        self.queries = 0

    @property
    def filter(self) -> OutputFilter:
        return OutputFilter.parse(self.description.outputs)

    @property
    def expected(self) -> InputSpec:
        """The columns, types and task that the service says the model takes."""
        about = self.description
        names = [column.name for column in about.columns]
        kind = about.columns[0].type
        named = kind not in ("array", "document")
        return InputSpec(
            names=(*names, *about.ignored) if named else None,
            ignored=frozenset(about.ignored),
            count=about.array_size if kind == "array" else len(names) + len(about.ignored),
            texts=kind == "document",
            forms={column.name: _form(column) for column in about.columns if named},
            task="regression" if about.classes is None else "classification",
            classes=None if about.classes is None else np.array(about.classes),
        )

    def check_budget(self, records: int) -> None:
        """Refuse a job of this many queries if the key cannot pay for it. Costs nothing."""
        left = self._describe().limits.budget_left
        if left is not None and records > left:
            raise InputError(
                f"This needs {records:,} queries, and the key's budget has {left:,} left. Use a "
                "new key or a service with a larger --budget, or ask about fewer records."
            )

    def outputs(self, records: Records) -> Floats:
        rows = self._encoded(records.x)
        digests = [hashlib.blake2b(row, digest_size=16).digest() for row in rows]
        new = {d: row for d, row in zip(digests, rows, strict=True) if d not in self._answers}
        if new:
            self.check_budget(len(new))
        waiting, before = iter(new), self.queries
        for batch in self._batches(list(new.values())):
            self._answers.update((next(waiting), answer) for answer in self._ask(batch))
            self._report_progress(self.queries - before, len(new))
        own = np.array([self._answers[digest] for digest in digests])
        if self.description.classes is None or records.classes is None:
            return own
        column = {label: i for i, label in enumerate(records.classes.tolist())}
        aligned = np.full((len(records), len(column)), -np.inf)
        aligned[:, [column[label] for label in self.description.classes]] = own
        return aligned

    def _report_progress(self, done: int, total: int) -> None:
        """Report progress, since behind a rate limit an audit can take hours."""
        limits = self.description.limits
        if limits.rate_records and limits.rate_seconds and total > limits.rate_records:
            left = math.ceil((total - done) / limits.rate_records) * limits.rate_seconds
            self._progress(ProgressStep("Asking the service at its rate limit", done, total, left))

    def _encoded(self, x: Features) -> list[bytes]:
        columns = self.description.columns
        rows: Any
        if columns[0].type == "array":
            array = x.toarray() if is_sparse(x) else np.asarray(x)
            rows = ({wire.ARRAY: row.tolist()} for row in array)
        else:
            names = [column.name for column in columns]
            frame = x if isinstance(x, pd.DataFrame) else pd.DataFrame(np.asarray(x), columns=names)
            frame = frame[names].astype(object)
            rows = frame.where(frame.notna(), None).to_dict("records")
        return [to_json(row, inf_nan_mode="null") for row in rows]

    def _batches(self, rows: Sequence[bytes]) -> Iterator[Sequence[bytes]]:
        limits = self.description.limits
        room = (limits.request_bytes - len(_ENVELOPE)) // (max(map(len, rows), default=0) + 1)
        size = max(min(limits.request_records, limits.rate_records or room, room), 1)
        return (rows[start : start + size] for start in range(0, len(rows), size))

    def _ask(self, batch: Sequence[bytes]) -> list[Floats]:
        response = self._request("POST", wire.PREDICT, _ENVELOPE % b",".join(batch))
        self.queries += len(batch)
        about = self.description
        if response.headers.get(wire.RELEASE_HEADER) != f"{about.model_sha256} {about.outputs}":
            raise InputError("The service changed its model or filter midway. Start again.")
        predictions = wire.Answer.model_validate_json(response.content).predictions
        if about.classes is None:
            return list(np.array([[each.value] for each in predictions], dtype=np.float64))
        shown = [each.probabilities or {str(each.label): 1.0} for each in predictions]
        names = [str(label) for label in about.classes]
        with np.errstate(divide="ignore"):
            return list(np.log([[each.get(name, 0.0) for name in names] for each in shown]))

    def _describe(self) -> wire.Description:
        content = self._request("GET", wire.DESCRIBE).content
        try:
            return wire.Description.model_validate_json(content)
        except ValueError as error:
            raise InputError(
                f"{quote(self._client.base_url)} does not answer as this version of "
                "`leakgauge serve` does. Check the address and the service's version."
            ) from error

    def _request(self, method: str, route: str, content: bytes | None = None) -> "httpx.Response":
        import httpx

        while True:
            try:
                response = self._client.request(method, route, content=content)
            except httpx.HTTPError as error:
                raise InputError(wire.unreachable(self._client, error)) from error
            if response.status_code == 200:
                return response
            problem, wait = wire.problem_of(response), response.headers.get("Retry-After", "")
            if problem.code != "rate" or not wait.isdecimal():
                raise InputError(
                    f"The service at {self._client.base_url} refused. {problem.detail}"
                )
            time.sleep(min(max(int(wait), 1), _LONGEST_WAIT))


def _form(column: wire.Column) -> ColumnSpec:
    if column.type == "text":
        # The categories are not ours to know. One that no table holds keeps "007" as text.
        return ColumnSpec(kind="category", known=("\0", *column.markers))
    if column.type == "number":
        return ColumnSpec(kind="number")
    return ColumnSpec(known=tuple(column.markers))
