"""The finding `attribute`: does the model give away a hidden column of its members?"""

from collections.abc import Sequence
from functools import partial

import numpy as np

from leakgauge.attacks import attribute as attack
from leakgauge.core import intervals
from leakgauge.core.arrays import Floats, Ints
from leakgauge.core.errors import quote
from leakgauge.core.estimate import Estimate
from leakgauge.core.findings import Control, Finding, Limit, Row, Status, Table, Verdict, worst
from leakgauge.core.judging import labelled, raised
from leakgauge.core.policy import Bound
from leakgauge.core.records import take
from leakgauge.core.seeds import stream
from leakgauge.core.threads import side_by_side
from leakgauge.core.words import described, percent
from leakgauge.data.splits import deal_units, sample_units
from leakgauge.workflows.audit.checks import attribute_words
from leakgauge.workflows.audit.checks.advantage import (
    FEWEST_HOLDERS,
    GATED,
    Guesses,
    evening,
    holders,
)
from leakgauge.workflows.audit.checks.conclusion import attack_works, concluded, skipped
from leakgauge.workflows.audit.checks.context import Context
from leakgauge.workflows.audit.checks.secret import MOST_VALUES, Secret
from leakgauge.workflows.audit.stored_values import check_stored_values

_FEWEST, _MOST_PER_SIDE = 50, 20_000
# With fewer on a side the attacker has too little to learn from, and may miss a real leak.
_ENOUGH = 500
_COVERED = 0.9
_WAYS = {
    "every person alike": "The likeliest value is guessed",
    "every value alike": "Rare values count as much as common ones",
}
_STEPS: dict[Status, list[str]] = {
    "fail": ["Make the model remember less, or train it without the secret."],
    "inconclusive": ["Audit with more records: the margin halves with four times as many."],
}


def attribute(context: Context, secrets: Sequence[Secret]) -> Finding:
    """Infer each secret on its own. The finding is that of the worst, with a table of all."""
    each = {secret.name: _infer(context, secret) for secret in secrets}
    status = worst(finding.status for finding in each.values())
    headline = max(
        (name for name, finding in each.items() if finding.status == status),
        key=lambda name: each[name].metrics[GATED].value or 0,
    )
    finding = each[headline]
    if len(each) == 1:
        return finding
    rows = [
        Row(name=name, metrics=own.metrics, note=own.status, headline=name == headline)
        for name, own in each.items()
    ]
    others = [
        control.model_copy(update={"message": f"For {quote(name)}: {control.message}"})
        for name, own in each.items()
        for control in raised(own.controls)
        if control not in finding.controls
    ]
    statuses = ", ".join(f"{quote(name)} ({own.status})" for name, own in each.items())
    update = {
        "summary": f"The secrets are {statuses}. These figures are the worst one's. "
        + finding.summary,
        "tables": [Table(id="secrets", title="Each secret", rows=rows)],
        "controls": [*finding.controls, *others],
    }
    return labelled("attribute", finding.model_copy(update=update))


def _infer(context: Context, secret: Secret) -> Finding:
    subject, settings = context.subject, context.settings
    rows = _sampled(context, secret)
    records, member = context.plan.data.records.take(rows), subject.cohort.member[rows]
    if (fewest := min(records.units.any(side).sum() for side in (member, ~member))) < _FEWEST:
        reason = f"It needs at least {_FEWEST} members and {_FEWEST} non-members, and a budget"
        return skipped("attribute", f"{reason} that allows asking about them.", settings.policy)

    ask, everyone = context.caller(), context.plan.data.records.x
    answers = [
        [ask(secret.written(records.x, take(everyone, np.array([row])))) for row in donors]
        or [subject.outputs[rows]]
        for donors in secret.donors
    ]
    facts, categorical = secret.facts(records, subject.seed)
    people = attack.People(
        facts=facts,
        categorical=categorical,
        clues=attack.clues(answers, records.y),
        member=member,
        person=records.units.codes,
    )
    values = secret.values[rows]
    held = holders(values, len(secret.donors), records.units)
    plain, even = _guesses(people, values, evening(held), context)
    metrics = plain.metrics() | {"queries": Estimate.exact(ask.queries or len(rows))}

    limits = settings.policy.judge("attribute", metrics)
    bound = settings.policy.of("attribute")[GATED]
    limits = [_ruled(limit, bound, even, shifted=context.shifted) for limit in limits]
    checks = [
        subject.underfit,
        *context.set_controls,
        *_own_controls(values, even, bound),
        _enough(fewest, round(len(records.units) - held.max())),
    ]
    if secret.hidden:
        checks.append(check_stored_values(context.plan, subject, settings))
    finding = Finding(
        status="measured",
        title="Attribute",
        controls=checks,
        summary=attribute_words.summary(secret, plain, even, limits, bound),
        metrics=metrics,
        protected_unit="record" if records.person is None else "person",
        threat_model=attribute_words.threat_model(context, secret),
        rows=[
            Row(name=name, note=note, metrics=way.metrics(), headline=way is plain)
            for (name, note), way in zip(_WAYS.items(), (plain, even), strict=True)
        ],
        rows_title="Two ways of counting",
        rows_note="Both are held to the limit. Imputation is the control: the same attacker "
        "without the model. Each half of the people is guessed by an attacker who learned from "
        "the other half.",
        not_tested=[
            "Attacks stronger than this one, and the worst-placed individual.",
            "One rare value among several common ones, which counts for little.",
            "An attacker who also sees the prediction that was made from the person's true record.",
            *([] if context.trial else ["Whether the model was really fitted on these records."]),
        ],
    )
    return concluded("attribute", finding, limits, _STEPS)


def _sampled(context: Context, secret: Secret) -> Ints:
    """Scored rows, in the cohort's shuffled order, as many as time and the budget allow."""
    cohort, tries = context.subject.cohort, max(sum(map(len, secret.donors)), 1)
    units, rng = cohort.records.units, stream(context.subject.seed, "attribute sample")
    allowed = context.subject.allowance // len(context.settings.secrets)
    most = min(allowed // tries // 2 - int(units.sizes.max(initial=0)), _MOST_PER_SIDE)
    sides = (cohort.record_truth, ~cohort.record_truth)
    inside, outside = (sample_units(side, units, max(most, 0), rng) for side in sides)
    return cohort.scored_rows[inside | outside]


def _guesses(
    people: attack.People, values: Ints, even: Floats, context: Context
) -> tuple[Guesses, Guesses]:
    """Each half is guessed from the other, so that no guess has seen its own answer."""
    units, seed = people.units, context.subject.seed
    personal = units.grouped and bool((values == values[units.first][units.codes]).all())
    # Dealing by the secret would tie one half's values to the other's.
    fold = deal_units(people.member, units, 2, stream(seed, "attribute folds"))
    halves = [np.flatnonzero(fold == half) for half in (0, 1)]
    infer = partial(attack.infer, personal=personal, seed=seed)
    tasks = [
        partial(infer, people.take(known), values[known], people.take(asked))
        for known, asked in zip(halves[::-1], halves, strict=True)
    ]
    beliefs = np.empty((2, *people.clues.shape[:2]))
    for asked, both in zip(halves, side_by_side(tasks, context.settings.jobs), strict=True):
        beliefs[:, asked] = both

    def scored(weights: Floats) -> Guesses:
        imputed, informed = (beliefs + np.log(weights)).argmax(axis=2) == values
        return Guesses(
            imputed=imputed,
            informed=informed,
            weights=weights[values],
            member=people.member,
            person=people.person,
        )

    return scored(np.ones(beliefs.shape[2])), scored(even)


def _ruled(limit: Limit, bound: Bound, even: Guesses, *, shifted: bool) -> Limit:
    """A fail by either way of counting stands, the second at a corrected level."""
    status: Verdict = limit.status
    if limit.metric != GATED:
        return limit
    ceiling = Bound(max=bound.max)
    if shifted:
        status = "inconclusive"
    elif ceiling.judge(even.member_advantage(intervals.corrected(len(_WAYS)))) == "fail":
        status = "fail"
    elif status == "pass" and ceiling.judge(even.member_advantage()) != "pass":
        status = "inconclusive"
    return bound.record(GATED, status)


def _enough(fewest: int, unusual: int) -> Control:
    """`unusual` counts those who do not have the commonest value."""
    enough = fewest >= _ENOUGH and unusual >= FEWEST_HOLDERS
    return Control(
        code="too_few_records",
        title="Are there enough records?",
        outcome="holds" if enough else "raised",
        message=f"The attribute attack had {fewest:,} on the smaller side to learn from and guess. "
        f"On both sides, {unusual:,} have a value other than the commonest.",
        remedy=""
        if enough
        else f"Audit with at least {_ENOUGH} members and as many non-members, {FEWEST_HOLDERS} of "
        "them with a value other than the commonest.",
    )


def _own_controls(values: Ints, even: Guesses, bound: Bound) -> list[Control]:
    covered, anyone = float(np.mean(values >= 0)), even.metrics()["outsider_accuracy"]
    revealed = (anyone.value or 0) > 1 - (bound.max or 0)
    return [
        attack_works(
            covered >= _COVERED,
            f"The values that it tries, at most {MOST_VALUES}, cover {percent(covered)} of the "
            "records.",
            "Give a --secret with fewer values, such as a region in place of a postcode.",
            gated=True,
        ),
        Control(
            code="secret_revealed",
            title="Is the secret hidden to begin with?",
            outcome="raised" if revealed else "holds",
            message=f"With every value counting alike, it is guessed for {described(anyone)} of "
            "outsiders" + (", which leaves no room for an advantage to show." if revealed else "."),
            remedy="Whoever knows the other columns knows the secret. Look for a column that "
            "repeats it."
            if revealed
            else "",
        ),
    ]
