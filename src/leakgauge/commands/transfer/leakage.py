"""The findings `label_leakage` and `column_leakage` of a transfer."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from leakgauge.attacks.transfer import least_squares, likeliest_labels
from leakgauge.commands.transfer.experiment import TransferExperiment, TransferRun, TransferRuns
from leakgauge.data.plain import plain_table
from leakgauge.errors import quote
from leakgauge.evaluation.paired_auc import RepeatedAuc
from leakgauge.federated.transfer.source import BLUR
from leakgauge.report.builder import build_finding, judge
from leakgauge.report.formatting import described
from leakgauge.report.policy import Policy
from leakgauge.report.schema import Control, Finding, FindingTable, Row
from leakgauge.stats import intervals
from leakgauge.stats.arrays import Floats, Ints, Mask
from leakgauge.stats.estimate import Estimate
from leakgauge.stats.roc import Roc
from leakgauge.stats.seeds import stream

# The finding `label_leakage`: what the target learns of the common people's labels.
#
# Everyone is attacked twice: in a run that they took part in, and in the run that kept them out.

_LABEL_TITLE = "What the target learns of the source's labels"
NOTABLE = 0.02
_PLANTED = 200
_REMEDY = "Lower --directions, or add noise with --epsilon."
_NOTES = {
    "model": "Asks its own trained model.",
    "least squares": "Takes the smallest values that give the sums.",
    "likeliest labels": "Weighs its model's answers against the sums, by expectation propagation.",
}


def paired_runs(runs: TransferRuns, scored: Mask) -> list[tuple[Ints, TransferRun, TransferRun]]:
    """Each fold's `scored` people, a run that they took part in, and the one that kept them out."""
    later = [*runs.folds[1:], runs.folds[0]]
    return [
        (outside.held[scored[outside.held]], inside, outside)
        for inside, outside in zip(later, runs.folds, strict=True)
    ]


def label_finding(study: TransferExperiment, runs: TransferRuns, policy: Policy) -> Finding:
    secret, supposing = study.common & ~study.labelled, ""
    if study.scorable(secret) != study.scorable(study.common):
        supposing = (
            f" The target lacks only {int(secret.sum()):,} of these labels, so this was measured "
            "as if it had none. With the others in hand, it may read those few exactly."
        )
        secret = study.common
    folds = paired_runs(runs, secret)

    def areas(scores: Iterable[Floats]) -> RepeatedAuc:
        by_fold = ((people, each[people]) for (people, *_), each in zip(folds, scores, strict=True))
        found = RepeatedAuc.of(by_fold, study.truth)
        assert found is not None
        return found

    guesses = [_attack_run(study, inside, secret) for _, inside, _ in folds]
    attacks = {name: areas(each[name] for each in guesses) for name in _NOTES}
    control = areas(outside.learned.odds(outside.z) for *_, outside in folds)
    clear = areas(
        _scatter(inside, inside.taught, inside.sent.sum(axis=1)) for _, inside, _ in folds
    )

    def figures(attack: RepeatedAuc, level: float = intervals.LEVEL) -> dict[str, Estimate]:
        return {"auc": attack.auc(level), "excess_auc": attack.minus(control, level)}

    best = max(attacks, key=lambda name: attacks[name].mean)
    metrics = figures(attacks[best], intervals.bonferroni_level(len(attacks)))
    noise = ", after random flips" if study.flipped else ""
    return build_finding(
        judge(
            "label_leakage",
            metrics | {"holdout_auc": control.auc()},
            policy,
            controls=[_attack_control(study), _excess_control(metrics["excess_auc"])],
        ),
        steps={
            "fail": [_REMEDY],
            "inconclusive": ["Lower --directions, or find more common people."],
        },
        title=_LABEL_TITLE,
        summary=f"The target ranks the common people's labels with an AUC of "
        f"{described(metrics['auc'], 'number')}. The excess over the same people when they are "
        f"held out is {described(metrics['excess_auc'], 'number')}.",
        meaning="The excess is what taking part costs them. The rest is what the model can tell "
        f"of anyone, which is its purpose.{supposing}",
        protected_unit="person",
        threat_model={
            "attacker": "The target, which follows the protocol.",
            "sees": f"Who the common people are, ciphertext, {runs.final.lesson.sums.size:,} "
            f"weighted sums over all of them, and the mean and spread of what is summed{noise}.",
            "knows": "Its own columns and labels, and the weights in the sums.",
            "wants": "The labels that it lacks.",
            "unit": "A person.",
        },
        rows=[
            Row(
                name="encrypted",
                metrics=metrics,
                headline=True,
                note=f"The strongest attack: {best}.",
            ),
            Row(
                name="unencrypted",
                metrics=figures(clear),
                note="Had each person's values crossed as they are.",
            ),
            Row(
                name="held out",
                metrics={"holdout_auc": control.auc()},
                note="The control: its model's answer for the same people, had they stayed out.",
            ),
        ],
        rows_title="Protections",
        tables=[
            FindingTable(
                id="attacks",
                title="Attacks on the encrypted exchange",
                rows=[Row(name=n, metrics=figures(a), note=_NOTES[n]) for n, a in attacks.items()],
            )
        ],
        not_tested=[
            "A target that chooses its weights to single people out reads their labels, and the "
            "source cannot see that. Only --epsilon bounds it.",
            "The AUC is an average. Unusual people are exposed more, though any who would make up "
            "over half of their own estimate are left out of the sums.",
            "This is for one exchange. Each further one about the same people gives more away.",
            "The source's other people, who shape only its representation, were not attacked.",
        ],
    )


def _attack_run(study: TransferExperiment, run: TransferRun, secret: Mask) -> dict[str, Floats]:
    """From the target's knowledge alone. It first takes the labels that it has out of the sums."""
    lesson, known = run.lesson, ~secret[run.taught]
    design = np.column_stack([np.ones(len(known)), lesson.z])
    sums = np.append(len(known) * lesson.means.sum(), lesson.sums.sum(axis=1))
    own = lesson.flipped + (1 - 2 * lesson.flipped) * study.people.y[run.taught[known]]
    sums, design, people = sums - design[known].T @ own, design[~known], run.taught[~known]
    odds = run.learned.odds(run.z[people])
    scores = {
        "model": odds,
        "least squares": design @ least_squares(design, sums),
        "likeliest labels": likeliest_labels(design, sums, odds, BLUR, lesson.flipped),
    }
    return {name: _scatter(run, people, each) for name, each in scores.items()}


def _scatter(run: TransferRun, people: Ints, values: Floats) -> Floats:
    """By place in the study."""
    placed = np.full(len(run.z), np.nan)
    placed[people] = values
    return placed


def _attack_control(study: TransferExperiment) -> Control:
    """The same attack where the source's guard is off, and there is a sum for each person."""
    rng, common = stream(study.seed, "transfer planted"), study.truth[study.common]
    y = np.concatenate([common[common][: _PLANTED // 2], common[~common][: _PLANTED // 2]])
    design = rng.normal(size=(len(y), len(y)))
    sums = design.T @ (y + BLUR * rng.normal(size=len(y)))
    auc = Roc.by_truth(likeliest_labels(design, sums, np.zeros(len(y)), BLUR), y).auc()
    return Control(
        code="attack_failed",
        title="Does the attack work?",
        outcome="holds" if (auc.value or 0) >= 0.99 else "raised",
        message=f"Given as many sums as people, its AUC is {described(auc, 'number')}.",
    )


def _excess_control(excess: Estimate) -> Control:
    control = partial(Control, code="labels_readable", title=f"Is the excess below {NOTABLE}?")
    message = (
        f"Taking part adds {described(excess, 'number')} to the AUC with which the target can "
        "guess a person's label."
    )
    if excess.below(NOTABLE):
        return control(outcome="holds", message=message)
    # So few people seldom settle it, and silence would read as a no.
    if (excess.value or 0) > NOTABLE:
        return control(outcome="noted", message=message, remedy=_REMEDY)
    return control(outcome="not_tested", message=f"{message} These people are too few to tell.")


_COLUMN_TITLE = "What each party learns of the other's columns"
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
    guessed = sorted(
        _attack_columns(study, runs), key=lambda each: each.outside.mean - each.inside.mean
    )
    masked, control = _attack_masks(runs)
    rows = [
        Row(
            name="the source, about the target's sums",
            metrics={"auc": masked},
            note="From the masked values that it decrypts, is a sum above the median? Nothing "
            "else that it gets depends on the target's columns.",
        )
    ]
    metrics, tables = {}, []
    summary = "No column of the source varies enough among the common people to be attacked."
    if guessed:
        worst, easiest = guessed[0], max(guessed, key=lambda each: each.inside.mean)
        level = intervals.bonferroni_level(2 * len(guessed))
        metrics = worst.figures(level)
        summary = (
            f"Taking part exposes the source's column {quote(worst.name)} most: the target guesses "
            f"it with an AUC of {described(metrics['auc'], 'number')}, and the excess over the "
            f"same people held out is {described(metrics['excess_auc'], 'number')}."
        )
        if easiest is not worst:
            auc = described(easiest.inside.auc(level), "number")
            summary += f" The column that it guesses best is {quote(easiest.name)}, at {auc}."
        note = f"The most exposed of {len(guessed)}, with an interval that allows for that choice."
        rows.insert(
            0,
            Row(
                name="the target, about the source's columns",
                metrics=metrics,
                note=note,
                headline=True,
            ),
        )
        shown = [Row(name=g.name, metrics=g.figures(), note=g.question) for g in guessed[:_SHOWN]]
        tables = [FindingTable(id="columns", title="The source's most exposed columns", rows=shown)]
    return build_finding(
        judge("column_leakage", metrics, policy, controls=[control]),
        steps={
            "fail": ["Lower --directions, or --drop the column."],
            "inconclusive": ["Lower --directions, or find more common people."],
        },
        title=_COLUMN_TITLE,
        summary=summary,
        meaning="The source gets no representation of anyone, only masked sums. It guesses them "
        f"with an AUC of {described(masked, 'number')}, where 0.5 is chance.",
        protected_unit="person",
        threat_model={
            "attacker": "Either party, following the protocol.",
            "sees": "The target: weighted sums of the source's representation and labels. The "
            "source: who the common people are, how many sums there are, and each under a mask.",
            "knows": "The target is also told how the representation and the label go with each "
            "of the source's columns among other people.",
            "wants": "A common person's value in a column of the other party.",
            "unit": "A person.",
        },
        rows=rows,
        rows_title="Who guesses",
        tables=tables,
        not_tested=["Exact values: each column was attacked as one yes-or-no question."],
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
        decoders = [_decoder(run.sent, truth[run.taught]) for *_, run in folds]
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
    """The target's two estimates of what the source sent for people at `z`."""
    lesson = run.lesson
    z = z[:, : len(lesson.centre)] - lesson.centre
    return z @ least_squares(lesson.z, lesson.sums), z @ run.learned.shared


def _decoder(sent: Floats, answers: Mask) -> Floats:
    centred = sent - sent.mean(axis=0)
    return least_squares(centred, centred.T @ answers)


def _binarise(column: "pd.Series[Any]") -> tuple[str, Mask]:
    if column.dtype.kind != "f":
        return "Is it the commonest value?", (column == column.mode().iloc[0]).to_numpy()
    middle = column.dropna().median() if column.notna().any() else 0.0
    sides = ((column > middle).to_numpy(), (column >= middle).to_numpy())
    return "Is it in the upper half?", min(sides, key=lambda side: abs(side.mean() - 0.5))


def _attack_masks(runs: TransferRuns) -> tuple[Estimate, Control]:
    sums = np.concatenate([run.lesson.sums.ravel() for run in runs.folds])
    opened = np.concatenate([run.opened.ravel() for run in runs.folds])
    curve = Roc.by_truth(opened, sums > np.median(sums))
    hidden = not curve.auc(level=_SURE).above(0.5)
    return curve.auc(), Control(
        code="masks_failed",
        title="Do the masks hide the target's sums?",
        outcome="holds" if hidden else "raised",
        message=f"The source ranks them with an AUC of {described(curve.auc(), 'number')}. "
        "Unmasked sums would give 1.",
    )
