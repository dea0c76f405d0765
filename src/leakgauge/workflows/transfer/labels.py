"""The finding `label_leakage`: what the target learns of the common people's labels.

Everyone is attacked twice: in a run that they took part in, and in the run that kept them out.
"""

from collections.abc import Iterable
from functools import partial

import numpy as np

from leakgauge.attacks.transfer.sums import least_squares, likeliest_labels
from leakgauge.core import intervals
from leakgauge.core.arrays import Floats, Ints, Mask
from leakgauge.core.estimate import Estimate
from leakgauge.core.findings import Control, Finding, Row, Table
from leakgauge.core.judging import judged
from leakgauge.core.policy import Policy
from leakgauge.core.roc import Roc
from leakgauge.core.seeds import stream
from leakgauge.core.words import described
from leakgauge.federated.transfer.source import BLUR
from leakgauge.workflows.transfer.runs import Run, Runs
from leakgauge.workflows.transfer.scoring import Areas
from leakgauge.workflows.transfer.study import Study

TITLE = "What the target learns of the source's labels"
NOTABLE = 0.02
_PLANTED = 200
_REMEDY = "Lower --directions, or add noise with --epsilon."
_NOTES = {
    "model": "Asks its own trained model.",
    "least squares": "Takes the smallest values that give the sums.",
    "likeliest labels": "Weighs its model's answers against the sums, by expectation propagation.",
}


def pairs(runs: Runs, scored: Mask) -> list[tuple[Ints, Run, Run]]:
    """Each fold's `scored` people, a run that they took part in, and the one that kept them out."""
    later = [*runs.folds[1:], runs.folds[0]]
    return [
        (outside.held[scored[outside.held]], inside, outside)
        for inside, outside in zip(later, runs.folds, strict=True)
    ]


def label_finding(study: Study, runs: Runs, policy: Policy) -> Finding:
    secret, supposing = study.common & ~study.labelled, ""
    if study.scorable(secret) != study.scorable(study.common):
        supposing = (
            f" The target lacks only {int(secret.sum()):,} of these labels, so this was measured "
            "as if it had none. With the others in hand, it may read those few exactly."
        )
        secret = study.common
    folds = pairs(runs, secret)

    def areas(scores: Iterable[Floats]) -> Areas:
        by_fold = ((people, each[people]) for (people, *_), each in zip(folds, scores, strict=True))
        found = Areas.of(by_fold, study.truth)
        assert found is not None
        return found

    guesses = [_attacked(study, inside, secret) for _, inside, _ in folds]
    attacks = {name: areas(each[name] for each in guesses) for name in _NOTES}
    control = areas(outside.learned.odds(outside.z) for *_, outside in folds)
    clear = areas(_spread(inside, inside.taught, inside.sent.sum(axis=1)) for _, inside, _ in folds)

    def figures(attack: Areas, level: float = intervals.LEVEL) -> dict[str, Estimate]:
        return {"auc": attack.auc(level), "excess_auc": attack.minus(control, level)}

    best = max(attacks, key=lambda name: attacks[name].mean)
    metrics = figures(attacks[best], intervals.corrected(len(attacks)))
    noise = ", after random flips" if study.flipped else ""
    finding = Finding(
        status="measured",
        title=TITLE,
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
        metrics=metrics | {"holdout_auc": control.auc()},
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
            Table(
                id="attacks",
                title="Attacks on the encrypted exchange",
                rows=[Row(name=n, metrics=figures(a), note=_NOTES[n]) for n, a in attacks.items()],
            )
        ],
        controls=[_works(study), _small(metrics["excess_auc"])],
        not_tested=[
            "A target that chooses its weights to single people out reads their labels, and the "
            "source cannot see that. Only --epsilon bounds it.",
            "The AUC is an average. Unusual people are exposed more, though any who would make up "
            "over half of their own estimate are left out of the sums.",
            "This is for one exchange. Each further one about the same people gives more away.",
            "The source's other people, who shape only its representation, were not attacked.",
        ],
    )
    return judged(
        "label_leakage",
        finding,
        policy,
        steps={
            "fail": [_REMEDY],
            "inconclusive": ["Lower --directions, or find more common people."],
        },
    )


def _attacked(study: Study, run: Run, secret: Mask) -> dict[str, Floats]:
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
    return {name: _spread(run, people, each) for name, each in scores.items()}


def _spread(run: Run, people: Ints, values: Floats) -> Floats:
    """By place in the study."""
    placed = np.full(len(run.z), np.nan)
    placed[people] = values
    return placed


def _works(study: Study) -> Control:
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


def _small(excess: Estimate) -> Control:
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
