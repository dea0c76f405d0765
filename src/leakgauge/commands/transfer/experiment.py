"""The cross-validated experiment: five folds, a run of the protocol for each, and baselines."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from scipy.special import logit
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import StratifiedKFold

from leakgauge.commands.transfer.tables import UNKNOWN, SortedTable, TransferTables
from leakgauge.data.schema import Schema
from leakgauge.data.splits import stratified_folds
from leakgauge.errors import InputError, quote
from leakgauge.evaluation.paired_auc import is_scorable
from leakgauge.federated.transfer.directions import Directions
from leakgauge.federated.transfer.source import (
    MAX_COMMON,
    MAX_DIRECTIONS,
    PEOPLE_PER_SUM,
    TransferSource,
    randomised_response,
)
from leakgauge.federated.transfer.target import (
    ReceivedSums,
    TransferredModel,
    fine_tune,
    fit_target,
    request_sums,
)
from leakgauge.federated.transport import Conversation, InProcessTransport
from leakgauge.federated.vertical.psi import PsiPartner, align
from leakgauge.federated.vertical.rpc import Responder, local_parties
from leakgauge.runtime.progress import Progress, ProgressStep
from leakgauge.stats.arrays import Floats, Ints, Mask
from leakgauge.stats.seeds import stream, subseed

_BASELINES = ("logistic", "forest", "boosting", "directions")
_STRENGTHS = (0.01, 0.1, 1.0, 10.0)
_TUNING_FOLDS = 3
# With fewer labels, leaves of 20 people leave boosting next to nothing to split.
_FOR_BOOSTING = 200


def baseline_names(labelled: int) -> list[str]:
    """Those worth trying with this many labels."""
    return [
        name
        for name in _BASELINES
        if labelled and (name != "boosting" or labelled >= _FOR_BOOSTING)
    ]


def baseline_scores(
    name: str, train: tuple[Floats, Floats], y: Mask, test: tuple[Floats, Floats], seed: int
) -> Floats:
    """Scores for `test`. People come as their encoded columns, and as the target's directions."""
    if y.all() or not y.any():
        return np.zeros(len(test[0]))
    if name == "directions":
        start = np.zeros(train[1].shape[1])
        return test[1] @ fine_tune(train[1], y, start, float(logit(y.mean())))[0]
    if name == "logistic":
        model = LogisticRegression(C=_tune_penalty(train[0], y, seed), max_iter=1000)
    elif name == "forest":
        leaf = 1 if len(y) < _FOR_BOOSTING else 3
        model = RandomForestClassifier(min_samples_leaf=leaf, random_state=seed)
    else:
        model = HistGradientBoostingClassifier(max_depth=4, random_state=seed)
    return np.asarray(model.fit(train[0], y).predict_proba(test[0])[:, 1])


def _tune_penalty(x: Floats, y: Mask, seed: int) -> float:
    if min(y.sum(), (~y).sum()) < _TUNING_FOLDS:
        return 1.0
    folds = list(StratifiedKFold(_TUNING_FOLDS, shuffle=True, random_state=seed).split(x, y))

    def loss(strength: float) -> float:
        model, total = LogisticRegression(C=strength, max_iter=1000), 0.0
        for fit, held in folds:
            odds = model.fit(x[fit], y[fit]).decision_function(x[held])
            total += float(np.logaddexp(0, np.where(y[held], -odds, odds)).sum())
        return total

    return min(_STRENGTHS, key=loss)


SOURCE, TARGET = "source", "target"
SEEDS = 5
MIN_COMMON, MAX_OWN = 30, 20_000
# Two of each class in every fold.
_FEWEST_PER_CLASS = 2 * SEEDS
_USUAL_PEOPLE_PER_SUM = 10


@dataclass(frozen=True, kw_only=True)
class TransferExperiment:
    """The target's people whose label either party has, and a fold for each.

    Attributes:
        people: Their rows of the target's table, with its own labels.
        at_source: Each one's row of the source's table, or -1.
        directions: How many sums to ask for when all common people take part.
        told: The source's labels as every exchange gets them. With an ε they are flipped once, so
            that all the exchanges together spend it only once.
        flipped: The chance of a flip.
    """

    tables: TransferTables
    people: SortedTable
    at_source: Ints
    fold: Ints
    directions: int
    told: Mask
    flipped: float
    seed: int

    @classmethod
    def of(
        cls, tables: TransferTables, directions: int | None, epsilon: float | None, seed: int
    ) -> Self:
        source, target, rng = tables.source, tables.target, stream(seed, "transfer folds")
        common = np.zeros(len(target.ids), bool)
        common[target.rows_of(_common_ids(tables))] = True
        own = rng.permutation(np.flatnonzero((target.y != UNKNOWN) & ~common))[:MAX_OWN]
        people = target.take(np.union1d(np.flatnonzero(common), own))
        at_source, count = source.rows_of(people.ids), int(common.sum())
        _check_common(source.y[at_source[at_source >= 0]], tables)
        if tables.holdout is not None:
            _check_classes(
                tables.holdout.y,
                2,
                f"people in {tables.holdout.source} whom the source lacks",
                tables,
            )
        most = min(count // PEOPLE_PER_SUM, MAX_DIRECTIONS)
        if directions is not None and directions > most:
            raise InputError(
                f"--directions can be at most {most} here. Each is a sum over the {count:,} common "
                "people, and too many sums can be solved for their labels."
            )
        true = source.y == 1
        told, flipped = (true, 0.0) if epsilon is None else randomised_response(true, epsilon)
        # By label first, so that every fold has both classes of each kind of person. The target
        # sees who sits a run out, so that must not depend on a label from before the flips.
        labels = np.where(at_source >= 0, told[at_source], people.y)
        strata = 4 * labels + 2 * (at_source >= 0) + (people.y != UNKNOWN)
        study = cls(
            tables=tables,
            people=people,
            at_source=at_source,
            fold=stratified_folds(strata, SEEDS, rng),
            directions=directions or min(count // _USUAL_PEOPLE_PER_SUM, MAX_DIRECTIONS),
            told=told,
            flipped=flipped,
            seed=seed,
        )
        if len(study.scorable(study.common)) < 2:
            raise InputError(
                "After the flips, the rarer class is in too few of the folds to be scored. Run "
                "again, or find more common people."
            )
        return study

    @property
    def common(self) -> Mask:
        return self.at_source >= 0

    @property
    def labelled(self) -> Mask:
        """Whose label the target has."""
        return np.asarray(self.people.y != UNKNOWN)

    @cached_property
    def truth(self) -> Mask:
        theirs = self.tables.source.y[self.at_source]
        return np.where(self.common, theirs, self.people.y).astype(bool)

    def scorable(self, who: Mask) -> list[int]:
        """The folds with two of each class among `who`. After flips, a rare class can miss some."""
        return [at for at in range(SEEDS) if is_scorable(self.truth[who & (self.fold == at)])]


def _common_ids(tables: TransferTables) -> list[str]:
    parties = local_parties(TARGET, [SOURCE])
    aligner = PsiPartner(parties[SOURCE], list(tables.source.ids))
    source = Responder(parties[SOURCE], aligner.handlers)
    found = align(
        Conversation(parties[TARGET], InProcessTransport({SOURCE: source}), 0),
        list(tables.target.ids),
    )
    found.require_some()
    return found.shared


def _check_common(y: Ints, tables: TransferTables) -> None:
    if not MIN_COMMON <= len(y) <= MAX_COMMON:
        remedy = "Check --id." if len(y) < MIN_COMMON else "Use fewer, or `leakgauge vertical`."
        raise InputError(
            f"{tables.source.source} and {tables.target.source} have {len(y):,} labelled people "
            f"in common, and transfer takes {MIN_COMMON} to {MAX_COMMON:,}. {remedy}"
        )
    _check_classes(y, _FEWEST_PER_CLASS, "common people", tables)


def _check_classes(y: Ints, fewest: int, who: str, tables: TransferTables) -> None:
    counts = np.bincount(y, minlength=2)
    if counts.min() < fewest:
        raise InputError(
            f"Of the {len(y):,} {who}, {counts.min()} have the label "
            f"{quote(tables.classes[counts.argmin()])}. At least {fewest} of each class are needed."
        )


@dataclass(frozen=True, kw_only=True)
class TransferRun:
    """One exchange, with what each side saw. People are places in the study.

    Attributes:
        z: Where each person of the study lies along the target's directions.
        taught: The common people who took part.
        held: The people who were kept out.
        sent: What the source encrypted, a row for each of `taught`.
        opened: What the source decrypted.
    """

    seed: int
    directions: Directions
    z: Floats
    taught: Ints
    held: Ints
    lesson: ReceivedSums
    learned: TransferredModel
    sent: Floats
    opened: Floats
    bytes: int


@dataclass(frozen=True, kw_only=True)
class HeldOutScores:
    """A run's scores for people whom its source never saw, and those of the target alone."""

    people: Ints
    scores: Floats
    alone: dict[str, Floats]


@dataclass(frozen=True, kw_only=True)
class TransferRuns:
    """`folds` each keep a fifth of the study out. `final` keeps nobody out, and is the product."""

    folds: list[TransferRun]
    trials: list[HeldOutScores]
    final: TransferRun


def run_folds(study: TransferExperiment, progress: Progress) -> TransferRuns:
    target, holdout = study.tables.target, study.tables.holdout
    schema, everyone = Schema.of(target.x), np.ones(len(study.fold), bool)
    inputs = np.arcsinh(schema.encode(study.people.x))
    tested = None if holdout is None else np.arcsinh(schema.encode(holdout.x))
    folds, trials, whole = list[TransferRun](), list[HeldOutScores](), list[TransferRun]()
    for index in range(SEEDS):
        progress(ProgressStep("Transferring", index, SEEDS))
        seed = subseed(study.seed, "transfer", index)
        directions, kept = Directions.of(target.x, seed), study.fold != index
        z = directions.place(study.people.x)
        folds.append(run := run_protocol(study, directions, z, kept, seed))
        people, test = run.held, (inputs[run.held], z[run.held])
        if holdout is not None or not whole:
            whole.append(run_protocol(study, directions, z, everyone, seed))
        if holdout is not None and tested is not None:
            run, kept, people = whole[-1], everyone, np.arange(len(tested))
            test = tested, directions.place(holdout.x)
        own = kept & study.labelled
        rivals = {
            name: baseline_scores(name, (inputs[own], z[own]), study.people.y[own] == 1, test, seed)
            for name in baseline_names(int(study.labelled.sum()))
        }
        trials.append(HeldOutScores(people=people, scores=run.learned.odds(test[1]), alone=rivals))
    progress(ProgressStep("Transferring", SEEDS, SEEDS))
    return TransferRuns(folds=folds, trials=trials, final=whole[0])


def run_protocol(
    study: TransferExperiment, directions: Directions, z: Floats, kept: Mask, seed: int
) -> TransferRun:
    """One run, in which only the `kept` people of the study have a label or a row at the source."""
    table, taught = study.tables.source, np.flatnonzero(kept & study.common)
    remains = np.ones(len(table.ids), bool)
    remains[study.at_source[~kept & study.common]] = False
    table = table.take(remains)
    rows = table.rows_of(study.people.ids[taught])
    source = TransferSource(table.x, study.told[remains], rows, study.flipped, seed)
    parties = local_parties(TARGET, [SOURCE])
    transport = InProcessTransport({SOURCE: Responder(parties[SOURCE], source.handlers)})
    talk = Conversation(parties[TARGET], transport, 0)
    # As many sums for each person as in the final run, so that all runs leak alike.
    count = max(study.directions * len(taught) // int(study.common.sum()), 1)
    lesson = request_sums(talk, SOURCE, z[taught, :count])
    # The labels of common people are in the sums already.
    own = kept & study.labelled & ~study.common
    assert source.opened is not None
    return TransferRun(
        seed=seed,
        directions=directions,
        z=z,
        taught=taught,
        held=np.flatnonzero(~kept),
        lesson=lesson,
        learned=fit_target(directions, lesson, z[own], study.people.y[own] == 1),
        sent=source.values,
        opened=source.opened,
        bytes=talk.sent + talk.received,
    )
