"""The finding `column_leakage`: what each party learns of the other's columns."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from leakgauge.attacks.transfer.sums import least_squares
from leakgauge.core import intervals
from leakgauge.core.arrays import Floats, Mask
from leakgauge.core.errors import quote
from leakgauge.core.estimate import Estimate
from leakgauge.core.findings import Control, Finding, Row, Table
from leakgauge.core.judging import judged
from leakgauge.core.policy import Policy
from leakgauge.core.roc import Roc
from leakgauge.core.words import described
from leakgauge.data.plain import plain_table
from leakgauge.workflows.transfer.labels import pairs
from leakgauge.workflows.transfer.runs import Run, Runs
from leakgauge.workflows.transfer.scoring import Areas
from leakgauge.workflows.transfer.study import Study

TITLE = "What each party learns of the other's columns"
_SHOWN = 12
# The masks are drawn afresh, so at 95% one report in forty would accuse them wrongly.
_SURE = 1 - 1e-6


@dataclass(frozen=True)
class _Guessed:
    """The strongest attack on one column for people who took part, and for them held out."""

    name: str
    question: str
    inside: Areas
    outside: Areas

    def figures(self, level: float = intervals.LEVEL) -> dict[str, Estimate]:
        return {"auc": self.inside.auc(level), "excess_auc": self.inside.minus(self.outside, level)}


def column_finding(study: Study, runs: Runs, policy: Policy) -> Finding:
    guessed = sorted(_guesses(study, runs), key=lambda each: each.outside.mean - each.inside.mean)
    masked, control = _masks(runs)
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
        level = intervals.corrected(2 * len(guessed))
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
        tables = [Table(id="columns", title="The source's most exposed columns", rows=shown)]
    finding = Finding(
        status="measured",
        title=TITLE,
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
        metrics=metrics,
        rows=rows,
        rows_title="Who guesses",
        tables=tables,
        controls=[control],
        not_tested=["Exact values: each column was attacked as one yes-or-no question."],
    )
    return judged(
        "column_leakage",
        finding,
        policy,
        steps={
            "fail": ["Lower --directions, or --drop the column."],
            "inconclusive": ["Lower --directions, or find more common people."],
        },
    )


def _guesses(study: Study, runs: Runs) -> Iterator[_Guessed]:
    folds = pairs(runs, study.common)
    table = plain_table(study.tables.source.x.iloc[study.at_source[study.common]])
    inside = [_solved(run, run.z[people]) for people, run, _ in folds]
    outside = [_solved(run, run.z[people]) for people, _, run in folds]
    for name, column in table.items():
        truth = np.zeros(len(study.fold), bool)
        question, truth[study.common] = _question(column)
        # From the run that kept these people out, so that their own values have no part in it.
        decoders = [_decoder(run.sent, truth[run.taught]) for *_, run in folds]
        strongest = []
        for solved in (inside, outside):
            attacks = [
                Areas.of(
                    ((f[0], s @ d) for f, s, d in zip(folds, attack, decoders, strict=True)), truth
                )
                for attack in zip(*solved, strict=True)
            ]
            strongest += sorted(filter(None, attacks), key=lambda areas: areas.mean)[-1:]
        if strongest:
            yield _Guessed(str(name), question, *strongest)


def _solved(run: Run, z: Floats) -> tuple[Floats, Floats]:
    """The target's two estimates of what the source sent for people at `z`."""
    lesson = run.lesson
    z = z[:, : len(lesson.centre)] - lesson.centre
    return z @ least_squares(lesson.z, lesson.sums), z @ run.learned.shared


def _decoder(sent: Floats, answers: Mask) -> Floats:
    centred = sent - sent.mean(axis=0)
    return least_squares(centred, centred.T @ answers)


def _question(column: "pd.Series[Any]") -> tuple[str, Mask]:
    if column.dtype.kind != "f":
        return "Is it the commonest value?", (column == column.mode().iloc[0]).to_numpy()
    middle = column.dropna().median() if column.notna().any() else 0.0
    sides = ((column > middle).to_numpy(), (column >= middle).to_numpy())
    return "Is it in the upper half?", min(sides, key=lambda side: abs(side.mean() - 0.5))


def _masks(runs: Runs) -> tuple[Estimate, Control]:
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
