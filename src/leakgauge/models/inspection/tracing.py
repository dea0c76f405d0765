"""The forms that records take on their way through a model: encoded, scaled, projected, scored."""

import math
import sys
from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from types import FrameType
from typing import Any

import joblib
import numpy as np
import sklearn

from leakgauge.data.records import Features, Records, is_sparse, stack, take
from leakgauge.models.base import Model, predict_outputs
from leakgauge.models.inspection.stored_arrays import as_array
from leakgauge.models.sklearn.model import library_of
from leakgauge.stats.seeds import stream

MAX_FORMS = 100
MAX_VALUES = 50_000_000

_PREDICTING = {"predict", "predict_proba", "predict_log_proba", "decision_function"}
_METHODS = _PREDICTING | {"transform", "forward"}
_HEAD = 100


@dataclass(frozen=True, eq=False)
class Representation:
    """Every record in one form. `output` is true for what a part of the model predicts."""

    values: Features
    output: bool


@dataclass(frozen=True)
class PredictionTrace:
    """The forms that were kept. `overflow` is the size of all wanted ones over `MAX_VALUES`."""

    forms: list[Representation]
    overflow: float = 0.0


def trace_prediction(
    model: Model, records: Records, *, widest: int, projecting: Collection[Any] = ()
) -> PredictionTrace:
    """Let the model predict, and keep the arrays that its parts take, hold and return.

    Watching the calls follows any wrapper or ensemble without knowing its class, and changes
    nothing in the model. Forms past `MAX_FORMS` or `MAX_VALUES` are left out, the later ones first.

    Args:
        model: A fitted model in this process.
        records: Those to ask about.
        widest: The most columns of a dense form that is wanted.
        projecting: Parts whose `transform` is wanted too, though predicting does not call it.
    """
    watcher, config = _Watcher(len(records), widest, projecting), sklearn.get_config()

    # What depends only on a row's position must not look as if it depended on membership.
    order = stream(0, "tracing").permutation(len(records))

    def predict() -> None:
        with sklearn.config_context(**config), joblib.parallel_config("sequential"):
            sys.setprofile(watcher.event)
            predict_outputs(getattr(model, "traced", model), records.take(order))

    # A thread has a hook of its own, so a profiler or debugger keeps the caller's.
    with ThreadPoolExecutor(1) as pool:
        pool.submit(predict).result()
    forms = []
    for form in watcher.complete():
        values, form.batches = stack(form.batches), []
        forms.append(Representation(take(values, np.argsort(order)), form.output))
    return PredictionTrace(forms, watcher.wanted / MAX_VALUES)


@dataclass(eq=False)
class _Form:
    output: bool
    batches: list[Features] = field(default_factory=list)


class _Watcher:
    def __init__(self, rows: int, widest: int, projecting: Collection[Any]) -> None:
        self._rows, self._widest, self._room = rows, widest, float(MAX_VALUES)
        self._projecting = {id(part) for part in projecting}
        self._forms: dict[object, _Form | None] = {}
        self._by_head: dict[object, _Form] = {}
        self._batch = 0
        self.wanted = 0.0

    def event(self, frame: FrameType, event: str, returned: Any) -> None:
        code = frame.f_code
        if code.co_name not in _METHODS or event not in ("call", "return") or code.co_argcount < 2:
            return
        names = frame.f_locals
        part, given = (names.get(name) for name in code.co_varnames[:2])
        # The trees of a forest take the forest's input, and there are hundreds.
        if hasattr(part, "tree_"):
            return
        site = id(part), code, event
        if event == "return":
            # A user's own method may scale its input without calling another.
            for name, value in names.items() if library_of(part) != "sklearn" else ():
                self._keep((*site, name), value)
            self._keep(site, returned, output=code.co_name in _PREDICTING)
            return
        if (array := as_array(given)) is not None:
            self._batch = array.shape[0]
        self._keep(site, given)
        if code.co_name in _PREDICTING and id(part) in self._projecting:
            # Few estimators that predict can also transform, and not under every setting.
            with suppress(Exception):
                self._keep((*site, "transform"), part.transform(given))  # type: ignore[union-attr]

    def complete(self) -> list[_Form]:
        """The forms that came once for each record."""
        forms = filter(None, self._forms.values())
        return [form for form in forms if sum(b.shape[0] for b in form.batches) == self._rows]

    def _keep(self, site: object, value: Any, *, output: bool = False) -> None:
        array = as_array(value)
        if array is None or array.shape[0] != self._batch or not array.size:
            return
        array = array.tocsr() if is_sparse(array) else array
        if site not in self._forms:
            self._forms[site] = self._admit(array, output=output)
        form = self._forms[site]
        if form and form.batches and form.batches[0].shape[1:] != array.shape[1:]:
            self._forms[site] = None
        elif form and sum(batch.shape[0] for batch in form.batches) <= self._rows:
            # A later step may work in place.
            form.batches.append(array.copy())

    def _admit(self, array: Features, *, output: bool) -> _Form | None:
        """A new form, unless it is too large or one step merely handed it to the next."""
        size = array.size / array.shape[0] * self._rows
        if not is_sparse(array) and math.prod(array.shape[1:]) > self._widest:
            return None
        head = _fingerprint(array[:_HEAD])
        if head in self._by_head:
            self._by_head[head].output |= output
            return None
        if len(self._by_head) >= MAX_FORMS:
            return None
        self._by_head[head] = _Form(output=output)
        self.wanted += size
        if size > self._room:
            return None
        self._room -= size
        return self._by_head[head]


def _fingerprint(head: Features) -> object:
    if is_sparse(head):
        return head.shape, head.indices.tobytes(), head.data.tobytes()
    cells = np.asarray(head)
    return cells.shape, str(cells.tolist()) if cells.dtype == object else cells.tobytes()
