"""Running the attacks on a model's file, over every tree model and linear model inside it."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np
from scipy.special import expit, logit

from leakgauge.attacks.membership import leaf_statistics
from leakgauge.attacks.membership.equations import Equations, TreeEquations, linear_equations
from leakgauge.attacks.membership.joined import (
    LEAVES,
    THRESHOLD_WEIGHT,
    THRESHOLDS,
    THRESHOLDS_GIVEN_LEAVES,
)
from leakgauge.attacks.membership.split_thresholds import SplitThresholds
from leakgauge.commands.audit.file_consistency import FileConsistency, TrainingSetFit
from leakgauge.commands.audit.target import Cohort
from leakgauge.data.records import Records
from leakgauge.errors import first_line
from leakgauge.messages import Message
from leakgauge.models.base import Model, Opaque
from leakgauge.models.candidates import UnreadableModelError
from leakgauge.models.inspection.components import Component, find_components, other_tree_holders
from leakgauge.models.signals import Signals
from leakgauge.models.trees.ensemble import Ensemble
from leakgauge.runtime.parallel import Map, one_thread, thread_map
from leakgauge.stats.arrays import Floats, Ints, Mask
from leakgauge.stats.seeds import stream
from leakgauge.stats.units import Units

# Each takes 8 bytes. A forest has two for each tree and candidate, and a booster up to three.
MAX_COEFFICIENTS = 400_000_000
_NUMBERS_READ = {
    "thresholds": "audit.file.numbers.thresholds",
    "count": "audit.file.numbers.count",
    "weight": "audit.file.numbers.weight",
    "value": "audit.file.numbers.value",
    "squares": "audit.file.numbers.squares",
    "linear": "audit.file.numbers.linear",
}


@dataclass(kw_only=True)
class FileAttackResult:
    """The membership scores from a model's file, and what could not be read of it.

    The arrays have an entry for each candidate record.

    Attributes:
        signals: The scores, by attack. All records of a person have that person's score.
        half_listed: The records on a list that lacks half of the members.
        read: The kinds of number that the attacks used, in words.
        has_trees: Whether any of them came from trees, which are slow to attack.
        unread: For each part that they could not use, or not whole, its class and the reason.
        fits: Each part's class and how it fits the declared rows, where that can be told.
    """

    signals: dict[str, Floats] = field(default_factory=dict)
    half_listed: Mask
    half_list_scores: Floats
    read: list[str] = field(default_factory=list)
    has_trees: bool = False
    unread: list[tuple[str, str]] = field(default_factory=list)
    fits: list[tuple[str, TrainingSetFit]] = field(default_factory=list)


@dataclass
class _Constraints:
    """The equations and thresholds of parts that were fitted on the same rows.

    Attributes:
        share: The share of the training set that those rows are.
        by_record: Whether a person's records may be split between those rows and the rest.
    """

    equations: list[Equations] = field(default_factory=list)
    thresholds: list[SplitThresholds] = field(default_factory=list)
    size: int = 0
    share: float = 1.0
    by_record: bool = False


def attack_target(
    model: Model | None, cohort: Cohort, *, seed: int, jobs: int | None
) -> FileAttackResult:
    """Attack the audited model's file with the cohort's pool as the list of candidates."""
    declared, units = cohort.member[cohort.rows], cohort.pool.units
    dropped = stream(seed, "half list").permutation(np.flatnonzero(units.any(declared)))[::2]
    with one_thread(), thread_map(jobs) as run:
        return attack_file(model, cohort.pool, declared, ~np.isin(units.codes, dropped), run=run)


def attack_reference(model: Model, candidates: Records, rows: Ints) -> Signals:
    """Return membership scores from the file of a reference model that trained on `rows`."""
    return attack_file(model, candidates, np.isin(np.arange(len(candidates)), rows)).signals


def inspect_file(model: Model | None, records: Records, declared: Mask) -> FileAttackResult:
    """Read a model's file and check it against the `declared` rows, without scoring anyone."""
    nobody = np.zeros(len(records))
    result = FileAttackResult(half_listed=nobody > 0, half_list_scores=nobody)
    with one_thread():
        for _ in _Reader(declared, result, map).read(model, records):
            pass
    if declared.all():
        result.fits = [(n, "other_rows" if fit == "all_rows" else fit) for n, fit in result.fits]
    return result


def attack_file(
    model: Model | None,
    candidates: Records,
    declared: Mask,
    half_listed: Mask | None = None,
    *,
    run: Map = map,
) -> FileAttackResult:
    """Score each of the `candidates` for membership from the numbers stored in `model`.

    Of the `declared` training rows, the attacks get only totals: their number, their class balance
    and how noisy the equations are.
    """
    units, zeros = candidates.units, np.zeros(len(candidates))
    listed = zeros > 0 if half_listed is None else half_listed
    result = FileAttackResult(half_listed=listed, half_list_scores=zeros)
    lists = [None] if half_listed is None else [None, half_listed]
    for evidence in _Reader(declared, result, run).read(model, candidates):
        scores, *halves = run(partial(_scores, evidence, units, declared), lists)
        result.signals |= {n: result.signals.get(n, zeros) + s for n, s in scores.items()}
        for half in halves:
            joined = half[LEAVES] + THRESHOLD_WEIGHT * half.get(THRESHOLDS, zeros)
            result.half_list_scores = result.half_list_scores + joined
    return result


def _scores(evidence: _Constraints, people: Units, declared: Mask, listed: Mask | None) -> Signals:
    units = Units.of(None, len(declared)) if evidence.by_record else people
    member, on_list = units.any(declared), None if listed is None else units.any(listed)
    counted = member if on_list is None else member[on_list]
    prior = float(np.clip(evidence.share * counted.mean(), 1e-3, 1 - 1e-3))
    leaves = leaf_statistics.scores(
        evidence.equations,
        units,
        prior=prior,
        listed=on_list,
        coverage=max(counted.sum(), 1) / max(member.sum(), 1),
    )
    scores = {LEAVES: people.total(leaves) if evidence.by_record else leaves}

    def thresholds(chances: Floats) -> Floats:
        return people.total(np.sum([each.scores(chances) for each in evidence.thresholds], axis=0))

    if evidence.thresholds:
        scores[THRESHOLDS] = thresholds(
            np.full(len(declared), prior) if listed is None else prior * listed
        )
    if evidence.thresholds and listed is None:
        likely = expit(logit(prior) + leaves[units.codes])
        scores[THRESHOLDS_GIVEN_LEAVES] = thresholds(likely.clip(0.05, 0.95))
    return {name: by_unit[people.codes] for name, by_unit in scores.items()}


class _Reader:
    """Turns a model's parts into constraints, and notes in `result` what it read and could not."""

    def __init__(self, declared: Mask, result: FileAttackResult, run: Map) -> None:
        self._declared, self._result, self._run = declared, result, run
        self._together = _Constraints()
        self._kinds: set[str] = set()

    def read(self, model: Model | None, candidates: Records) -> Iterator[_Constraints]:
        """Yield the constraints of each part that chose its own rows, then those of the rest."""
        found = []
        if isinstance(model, Opaque):
            self._result.unread.append((Message("audit.file.whole_model"), model.why_unreadable))
        with self._noting_errors(Message("audit.file.whole_model")):
            for component in find_components(model, candidates, self._declared):
                found.append(component.estimator)
                with self._noting_errors(component.name):
                    if own := self._read_component(component):
                        yield own
        if self._together.equations or self._together.thresholds:
            yield self._together
        self._result.read = [Message(_NUMBERS_READ[k]) for k in _NUMBERS_READ if k in self._kinds]
        self._result.has_trees = "thresholds" in self._kinds
        reason = Message("audit.file.reason.unknown_trees")
        self._result.unread += [(name, reason) for name in other_tree_holders(model, found)]

    def _read_component(self, component: Component) -> _Constraints | None:
        """Return a part's constraints if it chose its own rows, or add them to the shared ones."""
        contents, given = component.read(), component.candidates
        if contents is None:
            return None
        rows = contents.rows if isinstance(contents, Ensemble) else None
        if isinstance(contents, Ensemble) and contents.validation:
            given = replace(given, subset=True, most=given.most * (1 - contents.validation))
        evidence = _Constraints(by_record=True) if given.subset else self._together
        check = FileConsistency(self._declared, given, rows)
        if isinstance(contents, Ensemble):
            blocks = self._read_trees(contents, component.name, check, evidence)
        else:
            check.add_linear(contents)
            blocks = [linear_equations(contents)]
            self._kinds.add("linear")
        evidence.equations += [block.allowing(check.noise) for block in blocks]
        evidence.share = check.share_used
        self._result.fits += [(component.name, check.fit)] if check.fit else []
        return evidence if given.subset else None

    def _read_trees(
        self, ensemble: Ensemble, name: str, check: FileConsistency, evidence: _Constraints
    ) -> list[Equations]:
        equations, thresholds = TreeEquations(len(self._declared)), SplitThresholds(ensemble)
        # Each tree's thresholds are searched in another thread while the next tree is routed.
        searching: Iterator[None] = iter(())
        for count, tree in enumerate(ensemble.trees):
            next(searching, None)
            if evidence.size + equations.coefficients + 2 * thresholds.size > MAX_COEFFICIENTS:
                reason = Message(
                    "audit.file.reason.too_large", trees=count, coefficients=MAX_COEFFICIENTS
                )
                self._result.unread.append((name, reason))
                break
            searching = self._run(thresholds.add, [tree])
            equations.add(tree)
            check.add_tree(tree)
            self._kinds |= {"thresholds", *(sums.statistic for sums in tree.sums)}
        next(searching, None)
        evidence.size += equations.coefficients + 2 * thresholds.size
        evidence.thresholds.append(thresholds)
        return equations.blocks()

    @contextmanager
    def _noting_errors(self, name: str) -> Iterator[None]:
        """Note an error as the reason why the part `name` was not read.

        Readers rely on libraries' insides, which a new version or a subclass may change.
        """
        try:
            yield
        except MemoryError:
            raise
        except Exception as error:
            # `str(error)` would turn a Message into a plain string.
            reason = error.args[0] if isinstance(error, UnreadableModelError) else first_line(error)
            self._result.unread.append((name, reason))
