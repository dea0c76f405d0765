"""The finding `membership` for text, held to the same gate as for tables."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, Self

import numpy as np

from leakgauge.attacks.text import membership as attacks
from leakgauge.core import intervals
from leakgauge.core.arrays import Floats, Mask
from leakgauge.core.epsilon import epsilon_lower
from leakgauge.core.estimate import Estimate
from leakgauge.core.findings import Control, Curve, Finding, Plot, Row, worst
from leakgauge.core.judging import labelled, raised
from leakgauge.core.metrics import CONTROL, FPR_OF, TPR_01, TPR_1
from leakgauge.core.roc import Roc, negatives_needed
from leakgauge.core.seeds import stream
from leakgauge.workflows.audit import gate, shift, wording
from leakgauge.workflows.audit.attacked import Attacked
from leakgauge.workflows.audit.cohort import FEWEST
from leakgauge.workflows.audit.controls import check_size
from leakgauge.workflows.text.common import MAX_SCORED, Settings, check_base, check_learned
from leakgauge.workflows.text.controls import check_trained
from leakgauge.workflows.text.scoring import Scores, base_readings
from leakgauge.workflows.text.shift import bag_of_words, check_shift

_FPRS = np.geomspace(1e-4, 1, 41)[:-1]


@dataclass(frozen=True, kw_only=True)
class Evidence:
    """Scores by attack, the headline first: on the model, and on the base in its place."""

    member: Mask
    scores: Mapping[str, Floats]
    blind: Mapping[str, Floats]
    words: Floats | None
    alike: Control

    @classmethod
    def of(cls, scored: Scores, seed: int) -> Self:
        both = [*scored.members, *scored.outsiders]
        member = np.arange(len(both)) < len(scored.members)
        if min(len(scored.members), len(scored.outsiders)) < FEWEST:
            untested = shift.not_tested(f"That needs {FEWEST} records in each set.")
            return cls(member=member, scores={}, blind={}, words=None, alike=untested)
        texts, own, base = [s.entry.text for s in both], [s.own for s in both], base_readings(both)
        blind = attacks.alone(texts, base) if base else {}
        words = bag_of_words(texts, member, seed)
        return cls(
            member=member,
            scores={
                **(attacks.against_base(own, base) if base else {}),
                **attacks.alone(texts, own),
            },
            blind=blind,
            words=words,
            alike=check_shift(
                words, member, {n: Roc.by_truth(s, member) for n, s in blind.items()}
            ),
        )

    def control(self, attack: str) -> Roc | None:
        """The base against itself is constant, so its loss stands in for such attacks."""
        scores = self.blind.get(attack, self.blind.get("loss"))
        return None if scores is None else Roc.by_truth(scores, self.member)


def membership(
    evidence: Evidence,
    scored: Scores,
    overlap: Control,
    settings: Settings,
    *,
    has_base: bool,
    recorded: bool | None,
) -> Finding:
    """`recorded` says whether the model's training report is for --train, if it has one."""
    bounds, shifted = settings.policy.of("membership"), evidence.alike.outcome == "raised"
    headline = next(iter(evidence.scores), "")
    # A base model has not learned the members' style, so it cannot say what a shift accounts for.
    curves = {
        name: gate.Curves(
            name=name,
            target=Roc.by_truth(scores, evidence.member),
            control=None if shifted else evidence.control(name),
            prior=settings.prior,
        )
        for name, scores in evidence.scores.items()
    }
    trusted = evidence.alike.outcome == "holds" and overlap.outcome != "raised"
    metrics = _metrics(evidence, scored, curves.get(headline), trusted, settings.seed)
    rulings = gate.rulings(bounds, metrics, [*curves.values()], headline=headline, shifted=shifted)
    undecided = Attacked(metrics=metrics, rulings=rulings, controls=(), curves=curves).undecided
    trained = check_trained(recorded, curves[headline].target if curves else None)
    controls = [
        trained,
        check_base(has_base),
        check_learned([s.own for s in scored.outsiders], base_readings(scored.outsiders)),
        evidence.alike,
        overlap,
        check_size(evidence.member, bounds, undecided),
    ]
    blockers = raised(controls)
    statuses = [*(ruling.limit.status for ruling in rulings), *("inconclusive" for _ in blockers)]
    status = worst(statuses) or "inconclusive"

    # The words follow the attack that decided, which is not always the headline.
    decider = next((r.attack for r in rulings if r.limit.status == status), None)
    other = decider if decider != headline else None
    told = curves[other].measure(TPR_1) if other else metrics[TPR_1]
    doubts = [control for control in blockers if control is not trained]
    summary = wording.summary(
        status, told, rulings, doubts, auc=metrics["auc"], excess=None, attack=other, people=False
    )
    summary += f" {trained.message}" if trained in blockers else ""
    rows = [_row(curve, evidence.control(name), name == headline) for name, curve in curves.items()]
    finding = Finding(
        status=status,
        title="Membership",
        summary=summary,
        meaning="" if shifted else wording.in_people(told, settings.prior),
        next_steps=[
            "Do not release this model as it is. Make it remember less, with fewer epochs or with "
            "`leakgauge text train --epsilon`, and audit it again."
        ]
        if status == "fail"
        else wording.next_steps(status, rulings, blockers, ()),
        protected_unit="text",
        threat_model={
            "attacker": "Anyone who can run the model and has the exact text of a record.",
            "sees": "The model's chance for every next token.",
            "knows": "The base model." if has_base else "Nothing else.",
            "wants": "Whether that record was trained on.",
            "unit": "One distinct text.",
        },
        metrics=metrics,
        rows=rows,
        rows_title="Attacks compared",
        rows_note="The headline attack was fixed in advance. The control model is the base, which "
        "trained on neither set, so about 1% is expected there.",
        plots=_plots([*curves.values()], evidence.control(headline), bounds[TPR_1].max),
        limits=[ruling.limit for ruling in rulings],
        controls=controls,
        not_tested=[
            *([trained.message] if trained.outcome == "not_tested" else []),
            "Attacks that fine-tune reference models of their own, which can be stronger.",
            "People who have several records, and records that are nearly but not exactly copies.",
            f"Anything after a record's first {MAX_SCORED:,} characters.",
        ],
    )
    return labelled("membership", finding)


def _metrics(
    evidence: Evidence, scored: Scores, headline: gate.Curves | None, trusted: bool, seed: int
) -> dict[str, Estimate]:
    member = evidence.member
    if headline is None or evidence.words is None:
        fewest = min(len(scored.members), len(scored.outsiders))
        reason = f"No attack is run with under {FEWEST} members or non-members."
        needed = dict.fromkeys(gate.PER_ATTACK, FEWEST)
        needed |= {metric: negatives_needed(fpr) for metric, fpr in FPR_OF.items()}
        return {name: Estimate.missing(reason, n=fewest, needed=n) for name, n in needed.items()}
    scores, confidence = evidence.scores[headline.name], np.exp(evidence.scores["loss"])
    inside, outside = intervals.mean(confidence[member]), intervals.mean(confidence[~member])
    base = evidence.control("loss")
    return {
        **{metric: headline.measure(metric) for metric in gate.PER_ATTACK},
        "base_auc": base.auc() if base else Estimate.missing("Needs --base."),
        "bag_of_words_auc": Roc.by_truth(evidence.words, member).auc(),
        "confidence_gap": intervals.difference(inside, outside),
        "confidence_gap_relative": intervals.ratio(inside, outside).through(lambda r: r - 1),
        "epsilon_lower": epsilon_lower(scores[member], scores[~member], rng=stream(seed, "epsilon"))
        if trusted
        else Estimate.missing("Needs a separate holdout, shown to be like the training set."),
        "queries": Estimate.exact(len(member)),
    }


def _row(curves: gate.Curves, control: Roc | None, headline: bool) -> Row:
    metrics = {name: curves.measure(name) for name in (TPR_1, TPR_01, "auc")}
    if control:
        metrics |= {CONTROL: control.tpr_at(FPR_OF[TPR_1]), "base_auc": control.auc()}
    return Row(
        name=curves.name, note=attacks.ABOUT[curves.name], headline=headline, metrics=metrics
    )


def _plots(curves: Sequence[gate.Curves], control: Roc | None, limit: float | None) -> list[Plot]:
    negatives = curves[0].target.negatives if curves else 0
    fprs = [f for f in (float(f"{f:.3g}") for f in _FPRS) if negatives_needed(f) <= negatives]
    if not fprs:
        return []

    def line(name: str, role: Literal["headline", "comparison", "control"], roc: Roc) -> Curve:
        return Curve(name=name, role=role, x=[*fprs, 1], y=[*map(roc.tpr, fprs), 1])

    first, *others = curves
    band = [first.target.tpr_at(fpr) for fpr in fprs]
    ends = {"low": [*(e.low for e in band), 1.0], "high": [*(e.high for e in band), 1.0]}
    lines = [
        line(f"{first.name}, with its 95% band", "headline", first.target).model_copy(update=ends),
        *(line(other.name, "comparison", other.target) for other in others),
        *([line("the base model alone", "control", control)] if control else []),
    ]
    plot = Plot(
        title="Members identified against false alarms",
        kind="roc",
        x_label="Outsiders wrongly flagged",
        y_label="Members identified",
        curves=lines,
        limit=(FPR_OF[TPR_1], limit) if limit and fprs[0] <= FPR_OF[TPR_1] else None,
    )
    return [plot]
