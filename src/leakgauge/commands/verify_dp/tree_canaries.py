"""Running the real boosting code with canaries among the records.

Each canary has a sum of its own beside those of every tree and histogram, and a huge gradient that
goes there. So it passes through the same clipping and noise as a record, and nothing else moves it.
"""

import math
from dataclasses import replace

import numpy as np

from leakgauge.data.records import Records
from leakgauge.dp.auditing import CanaryObservations, CanaryScores, step_log_likelihood_ratio
from leakgauge.dp.entropy import Entropy
from leakgauge.models.boosting.grower import Grower
from leakgauge.models.boosting.saved import SavedTrees
from leakgauge.models.boosting.sums import Query, Site, SumRequest
from leakgauge.models.boosting.training import StepReport, take_steps
from leakgauge.stats.arrays import Floats, Ints, Mask

# Far above any clipping norm.
_CANARY = 1e9
_CANARY_PERSON_RECORDS, _PROBE_PERSON_RECORDS = 3, 200
_PROBE_UNITS = 8


class _CanarySite(Site):
    """The records, then the included canaries', whose sums follow each query's own."""

    def __init__(self, records: Records, plan: SavedTrees, included: Mask) -> None:
        each = 1 if records.person is None else _CANARY_PERSON_RECORDS
        self._slots, self._real = np.repeat(np.flatnonzero(included), each), len(records)
        self._canaries, self._rows = len(included), 1
        planted = records.take(np.r_[: len(records), np.zeros(len(self._slots), int)])
        if records.person is not None:
            people = np.r_[records.units.codes, len(records.units) + self._slots]
            planted = replace(planted, person=people)
        super().__init__(planted, plan.binning, plan.objective)

    def terms(self, request: SumRequest) -> Floats:
        terms = super().terms(request)
        self._rows = len(terms)
        terms[:, self._real :] = 0
        terms[self._slots % self._rows, self._real + np.arange(len(self._slots))] = _CANARY
        return terms

    def divide(self, query: Query) -> tuple[Ints, int]:
        cell, cells = super().divide(query)
        cell[self._real :] = cells + self._slots // self._rows
        return cell, cells + math.ceil(self._canaries / self._rows)


class _WatchingGrower(Grower):
    """Reads the canaries' noisy sums off each answer, and grows the trees from the rest."""

    def __init__(self, plan: SavedTrees, entropy: Entropy, canaries: int) -> None:
        super().__init__(plan, entropy.generator())
        self.scores = np.zeros(canaries)
        self.last_requests: dict[str, SumRequest] = {}

    def tell(self, request: SumRequest, sums: Floats) -> None:
        assert self.noise is not None
        event = self.noise.event(request.purpose)
        assert event is not None
        real, planted = self.parted(request, sums)
        for released in planted:
            self.scores += step_log_likelihood_ratio(released / _bound(self.saved, request), event)
        self.last_requests[request.purpose] = request
        super().tell(request, real)

    def parted(self, request: SumRequest, sums: Floats) -> tuple[Floats, list[Floats]]:
        """Return the records' part of an answer, and each query's sum for every canary."""
        extra = math.ceil(len(self.scores) / len(sums))
        ends = np.cumsum([query.cells(self.binning) + extra for query in request.queries])
        parts = np.split(sums, ends[:-1], axis=1)
        planted = [part[:, -extra:].T.ravel()[: len(self.scores)] for part in parts]
        return np.hstack([part[:, :-extra] for part in parts]), planted


def grow_with_canaries(
    plan: SavedTrees, records: Records, canaries: int, entropy: Entropy, report: StepReport
) -> CanaryObservations:
    included = entropy.chosen(canaries, 0.5)
    site, grower = _CanarySite(records, plan, included), _WatchingGrower(plan, entropy, canaries)
    take_steps(grower, site, entropy, report)
    requests = sorted(grower.last_requests.values(), key=lambda request: len(request.rounds))
    moves = [
        np.abs(grower.parted(request, site.sums(request))[1]).max() / _bound(plan, request)
        for request in requests
    ]
    largest = np.nan_to_num(np.max([*moves, *_moves(plan, records, requests)]), nan=1e30)
    return CanaryObservations(CanaryScores(np.nan_to_num(grower.scores), included), float(largest))


def _bound(plan: SavedTrees, request: SumRequest) -> float:
    """Return the clipping norm that the guarantee assumes, whatever the request says."""
    assert plan.noise is not None
    return plan.noise.clip_for(request.purpose)


def _moves(plan: SavedTrees, records: Records, requests: list[SumRequest]) -> list[float]:
    """Measure how far one more real unit moves each query's sums, in clipping norms.

    With the noise off, it adds units as they are, with an extreme label, and with many records.
    """
    codes = records.units.codes
    base = np.flatnonzero(codes < _PROBE_UNITS)

    def answers(extra: Ints, *, extreme: bool = False) -> list[Floats]:
        probe = records.take(np.r_[base, extra])
        if records.person is not None:
            probe = replace(probe, person=np.r_[codes[base], np.full(len(extra), -1)])
        if extreme and records.classes is None:
            probe = replace(probe, y=np.r_[probe.y[: len(base)], np.full(len(extra), 1e30)])
        site = Site(probe, plan.binning, plan.objective)
        return [site.sums(request) for request in requests]

    chosen = {*codes[base].tolist(), int(records.units.sizes.argmax())}
    extras = [np.flatnonzero(codes == unit) for unit in chosen]
    if records.person is not None:
        extras.append(np.resize(base, _PROBE_PERSON_RECORDS))
    without, moves = answers(base[:0]), []
    for added in (*map(answers, extras), answers(extras[-1], extreme=True)):
        for request, before, after in zip(requests, without, added, strict=True):
            ends = np.cumsum([query.cells(plan.binning) for query in request.queries])
            parts = np.split(after - before, ends[:-1], axis=1)
            moves += [float(np.linalg.norm(part)) / _bound(plan, request) for part in parts]
    return moves
