"""Label and attribute inference in federated transfer learning: what the target party learns.

The target receives sums, over the people whom both parties know, of values that the source
encrypted. The findings `label_leakage` and `column_leakage` attack those sums, and compare people
who took part with the same people kept out.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from leakgauge.attacks.transfer import least_squares, likeliest_labels
from leakgauge.commands.shared.report_text import threat_model
from leakgauge.commands.transfer.experiment import TransferExperiment, TransferRun, TransferRuns
from leakgauge.data.plain import plain_table
from leakgauge.errors import quote
from leakgauge.evaluation.paired_auc import RepeatedAuc
from leakgauge.federated.transfer.source import BLUR
from leakgauge.messages import Message, sentences
from leakgauge.report.builder import build_finding, judge
from leakgauge.report.formatting import described
from leakgauge.report.policy import Policy
from leakgauge.report.schema import Control, Finding, FindingTable, Row
from leakgauge.stats import intervals
from leakgauge.stats.arrays import Floats, Ints, Mask
from leakgauge.stats.estimate import Estimate
from leakgauge.stats.roc import Roc
from leakgauge.stats.seeds import stream

NOTABLE = 0.02
_PLANTED = 200
_REMEDY = Message("transfer.labels.remedy")
_MORE_PEOPLE = Message("transfer.more_people")
# Each label attack's name and note.
_ATTACKS = {
    "model": (Message("transfer.attack.model.name"), Message("transfer.attack.model.note")),
    "least_squares": (
        Message("transfer.attack.least_squares.name"),
        Message("transfer.attack.least_squares.note"),
    ),
    "likeliest": (
        Message("transfer.attack.likeliest.name"),
        Message("transfer.attack.likeliest.note"),
    ),
}


def paired_runs(runs: TransferRuns, scored: Mask) -> list[tuple[Ints, TransferRun, TransferRun]]:
    """Each fold's `scored` people, a run that they took part in, and the one that kept them out."""
    later = [*runs.folds[1:], runs.folds[0]]
    return [
        (outside.held[scored[outside.held]], inside, outside)
        for inside, outside in zip(later, runs.folds, strict=True)
    ]


def label_finding(study: TransferExperiment, runs: TransferRuns, policy: Policy) -> Finding:
    """Build `label_leakage`: how well the target infers labels that only the source holds."""
    secret, supposing = study.common & ~study.labelled, ""
    if study.scorable(secret) != study.scorable(study.common):
        supposing = Message("transfer.labels.few_secret", labels=secret.sum())
        secret = study.common
    folds = paired_runs(runs, secret)

    def areas(scores: Iterable[Floats]) -> RepeatedAuc:
        by_fold = ((people, each[people]) for (people, *_), each in zip(folds, scores, strict=True))
        found = RepeatedAuc.of(by_fold, study.truth)
        assert found is not None
        return found

    guesses = [_label_scores(study, inside, secret) for _, inside, _ in folds]
    attacks = {name: areas(each[name] for each in guesses) for name in _ATTACKS}
    control = areas(outside.learned.odds(outside.z) for *_, outside in folds)
    clear = areas(
        _scatter(inside, inside.taught, inside.sent.sum(axis=1)) for _, inside, _ in folds
    )

    def figures(attack: RepeatedAuc, level: float = intervals.LEVEL) -> dict[str, Estimate]:
        return {"auc": attack.auc(level), "excess_auc": attack.minus(control, level)}

    best = max(attacks, key=lambda name: attacks[name].mean)
    metrics = figures(attacks[best], intervals.bonferroni_level(len(attacks)))
    by_attack = [
        Row(name=name, metrics=figures(attacks[key]), note=note)
        for key, (name, note) in _ATTACKS.items()
    ]
    return build_finding(
        judge(
            "label_leakage",
            metrics | {"holdout_auc": control.auc()},
            policy,
            controls=[_attack_control(study), _excess_control(metrics["excess_auc"])],
        ),
        steps={"fail": [_REMEDY], "inconclusive": [_MORE_PEOPLE]},
        title=Message("transfer.labels.title"),
        summary=Message(
            "transfer.labels.summary",
            auc=described(metrics["auc"], "number"),
            excess=described(metrics["excess_auc"], "number"),
        ),
        meaning=sentences(Message("transfer.labels.meaning"), supposing),
        protected_unit="person",
        threat_model=threat_model(
            attacker=Message("transfer.labels.threat.attacker"),
            sees=Message(
                "transfer.labels.threat.sees_flipped"
                if study.flipped
                else "transfer.labels.threat.sees",
                sums=runs.final.lesson.sums.size,
            ),
            knows=Message("transfer.labels.threat.knows"),
            wants=Message("transfer.labels.threat.wants"),
            unit=Message("transfer.a_person"),
        ),
        rows=[
            Row(
                name=Message("transfer.labels.row.encrypted"),
                metrics=metrics,
                headline=True,
                note=Message("transfer.labels.row.encrypted_note", attack=_ATTACKS[best][0]),
            ),
            Row(
                name=Message("transfer.labels.row.unencrypted"),
                metrics=figures(clear),
                note=Message("transfer.labels.row.unencrypted_note"),
            ),
            Row(
                name=Message("transfer.labels.row.held_out"),
                metrics={"holdout_auc": control.auc()},
                note=Message("transfer.labels.row.held_out_note"),
            ),
        ],
        rows_title=Message("transfer.labels.rows_title"),
        tables=[
            FindingTable(
                id="attacks", title=Message("transfer.labels.attacks_title"), rows=by_attack
            )
        ],
        not_tested=[
            Message("transfer.labels.not_tested.malicious"),
            Message("transfer.labels.not_tested.unusual_people"),
            Message("transfer.labels.not_tested.further_exchanges"),
            Message("transfer.labels.not_tested.other_people"),
        ],
    )


def _label_scores(study: TransferExperiment, run: TransferRun, secret: Mask) -> dict[str, Floats]:
    """Score the `secret` people's labels by each attack, from the target's knowledge alone.

    The target first subtracts the labels that it has from the sums.
    """
    lesson, known = run.lesson, ~secret[run.taught]
    design = np.column_stack([np.ones(len(known)), lesson.z])
    sums = np.append(len(known) * lesson.means.sum(), lesson.sums.sum(axis=1))
    own = lesson.flipped + (1 - 2 * lesson.flipped) * study.people.y[run.taught[known]]
    sums, design, people = sums - design[known].T @ own, design[~known], run.taught[~known]
    odds = run.learned.odds(run.z[people])
    scores = {
        "model": odds,
        "least_squares": design @ least_squares(design, sums),
        "likeliest": likeliest_labels(design, sums, odds, BLUR, lesson.flipped),
    }
    return {name: _scatter(run, people, each) for name, each in scores.items()}


def _scatter(run: TransferRun, people: Ints, values: Floats) -> Floats:
    """Return an array over all the study's people, with `values` at `people` and NaN elsewhere."""
    placed = np.full(len(run.z), np.nan)
    placed[people] = values
    return placed


def _attack_control(study: TransferExperiment) -> Control:
    """Check that the label attack succeeds on made-up sums, as many as there are people.

    That is the case where the source's guard is off.
    """
    rng, common = stream(study.seed, "transfer planted"), study.truth[study.common]
    y = np.concatenate([common[common][: _PLANTED // 2], common[~common][: _PLANTED // 2]])
    design = rng.normal(size=(len(y), len(y)))
    sums = design.T @ (y + BLUR * rng.normal(size=len(y)))
    auc = Roc.by_truth(likeliest_labels(design, sums, np.zeros(len(y)), BLUR), y).auc()
    return Control(
        code="attack_failed",
        title=Message("transfer.attack_works.title"),
        outcome="holds" if (auc.value or 0) >= 0.99 else "raised",
        message=Message("transfer.attack_works.message", auc=described(auc, "number")),
    )


def _excess_control(excess: Estimate) -> Control:
    """Note whether taking part raises the attack's AUC by more than `NOTABLE`."""
    title = Message("transfer.readable.title", notable=NOTABLE)
    control = partial(Control, code="labels_readable", title=title)
    message = Message("transfer.readable.message", excess=described(excess, "number"))
    if excess.below(NOTABLE):
        return control(outcome="holds", message=message)
    # So few people seldom settle it, and silence would read as a no.
    if (excess.value or 0) > NOTABLE:
        return control(outcome="noted", message=message, remedy=_REMEDY)
    return control(
        outcome="not_tested", message=sentences(message, Message("transfer.readable.too_few"))
    )


_SHOWN = 12
# The masks are drawn afresh, so at 95% one report in forty would accuse them wrongly.
_SURE = 1 - 1e-6


@dataclass(frozen=True)
class _ColumnAttack:
    """The strongest attack on one column for people who took part, and for them held out."""

    name: str
    question: str
    inside: RepeatedAuc
    outside: RepeatedAuc

    def figures(self, level: float = intervals.LEVEL) -> dict[str, Estimate]:
        return {"auc": self.inside.auc(level), "excess_auc": self.inside.minus(self.outside, level)}


def column_finding(study: TransferExperiment, runs: TransferRuns, policy: Policy) -> Finding:
    """Build `column_leakage`: how well the target infers the source's columns.

    It also tests whether the source can read the masked sums that it decrypts.
    """
    guessed = sorted(
        _attack_columns(study, runs), key=lambda each: each.outside.mean - each.inside.mean
    )
    masked, control = _attack_masks(runs)
    rows = [
        Row(
            name=Message("transfer.columns.row.source"),
            metrics={"auc": masked},
            note=Message("transfer.columns.row.source_note"),
        )
    ]
    metrics, tables = {}, []
    summary = Message("transfer.columns.summary.none")
    if guessed:
        worst, easiest = guessed[0], max(guessed, key=lambda each: each.inside.mean)
        level = intervals.bonferroni_level(2 * len(guessed))
        metrics = worst.figures(level)
        summary = Message(
            "transfer.columns.summary.most_exposed",
            column=quote(worst.name),
            auc=described(metrics["auc"], "number"),
            excess=described(metrics["excess_auc"], "number"),
        )
        if easiest is not worst:
            auc = described(easiest.inside.auc(level), "number")
            best = Message("transfer.columns.summary.easiest", column=quote(easiest.name), auc=auc)
            summary = sentences(summary, best)
        name = Message("transfer.columns.row.target")
        note = Message("transfer.columns.row.target_note", columns=len(guessed))
        rows.insert(0, Row(name=name, metrics=metrics, note=note, headline=True))
        shown = [Row(name=g.name, metrics=g.figures(), note=g.question) for g in guessed[:_SHOWN]]
        tables = [
            FindingTable(id="columns", title=Message("transfer.columns.table_title"), rows=shown)
        ]
    return build_finding(
        judge("column_leakage", metrics, policy, controls=[control]),
        steps={"fail": [Message("transfer.columns.remedy")], "inconclusive": [_MORE_PEOPLE]},
        title=Message("transfer.columns.title"),
        summary=summary,
        meaning=Message("transfer.columns.meaning", auc=described(masked, "number")),
        protected_unit="person",
        threat_model=threat_model(
            attacker=Message("transfer.columns.threat.attacker"),
            sees=Message("transfer.columns.threat.sees"),
            knows=Message("transfer.columns.threat.knows"),
            wants=Message("transfer.columns.threat.wants"),
            unit=Message("transfer.a_person"),
        ),
        rows=rows,
        rows_title=Message("transfer.columns.rows_title"),
        tables=tables,
        not_tested=[Message("transfer.columns.exact_values")],
    )


def _attack_columns(study: TransferExperiment, runs: TransferRuns) -> Iterator[_ColumnAttack]:
    folds = paired_runs(runs, study.common)
    table = plain_table(study.tables.source.x.iloc[study.at_source[study.common]])
    inside = [_estimate_sent(run, run.z[people]) for people, run, _ in folds]
    outside = [_estimate_sent(run, run.z[people]) for people, _, run in folds]
    for name, column in table.items():
        truth = np.zeros(len(study.fold), bool)
        question, truth[study.common] = _binarise(column)
        # From the run that kept these people out, so that their own values have no part in it.
        decoders = [_fit_decoder(run.sent, truth[run.taught]) for *_, run in folds]
        strongest = []
        for solved in (inside, outside):
            attacks = [
                RepeatedAuc.of(
                    ((f[0], s @ d) for f, s, d in zip(folds, attack, decoders, strict=True)), truth
                )
                for attack in zip(*solved, strict=True)
            ]
            strongest += sorted(filter(None, attacks), key=lambda areas: areas.mean)[-1:]
        if strongest:
            yield _ColumnAttack(str(name), question, *strongest)


def _estimate_sent(run: TransferRun, z: Floats) -> tuple[Floats, Floats]:
    """Return the target's two estimates of what the source sent for people projected to `z`."""
    lesson = run.lesson
    z = z[:, : len(lesson.centre)] - lesson.centre
    return z @ least_squares(lesson.z, lesson.sums), z @ run.learned.shared


def _fit_decoder(sent: Floats, answers: Mask) -> Floats:
    """Fit least-squares weights that predict a binarised column from what the source sent."""
    centred = sent - sent.mean(axis=0)
    return least_squares(centred, centred.T @ answers)


def _binarise(column: "pd.Series[Any]") -> tuple[str, Mask]:
    """Turn a column into a yes-or-no question: its commonest value, or upper half for floats."""
    if column.dtype.kind != "f":
        question = Message("transfer.columns.question.commonest")
        return question, (column == column.mode().iloc[0]).to_numpy()
    middle = column.dropna().median() if column.notna().any() else 0.0
    sides = ((column > middle).to_numpy(), (column >= middle).to_numpy())
    question = Message("transfer.columns.question.upper_half")
    return question, min(sides, key=lambda side: abs(side.mean() - 0.5))


def _attack_masks(runs: TransferRuns) -> tuple[Estimate, Control]:
    """Test whether the masked values that the source decrypts predict the sums, by their AUC."""
    sums = np.concatenate([run.lesson.sums.ravel() for run in runs.folds])
    opened = np.concatenate([run.opened.ravel() for run in runs.folds])
    curve = Roc.by_truth(opened, sums > np.median(sums))
    hidden = not curve.auc(level=_SURE).above(0.5)
    return curve.auc(), Control(
        code="masks_failed",
        title=Message("transfer.masks.title"),
        outcome="holds" if hidden else "raised",
        message=Message("transfer.masks.message", auc=described(curve.auc(), "number")),
    )
