"""The finding `attribute`: does the model give away a hidden column of its members?"""

from collections.abc import Sequence
from functools import partial

import numpy as np

from leakgauge.attacks import attribute as attack
from leakgauge.commands.audit import scope
from leakgauge.commands.audit.checks.context import (
    TITLES,
    CheckContext,
    attack_control,
    check_finding,
    skipped_check,
)
from leakgauge.commands.audit.controls import check_stored_values
from leakgauge.data.records import take
from leakgauge.data.sensitive_attribute import MOST_VALUES, SensitiveAttribute
from leakgauge.data.splits import sample_units, stratified_unit_folds
from leakgauge.errors import quote
from leakgauge.evaluation.attribute import (
    FEWEST_HOLDERS,
    MEMBER_ADVANTAGE,
    AttributeGuesses,
    balancing_weights,
    count_holders,
)
from leakgauge.messages import commas, sentences
from leakgauge.report.builder import judge, raised_controls, revise_finding
from leakgauge.report.formatting import described, percent, setting, status_word
from leakgauge.report.schema import Control, Finding, FindingTable, Row, Status, worst
from leakgauge.runtime.parallel import run_in_threads
from leakgauge.stats import intervals
from leakgauge.stats.arrays import Floats, Ints
from leakgauge.stats.estimate import Estimate
from leakgauge.stats.limits import Bound, Limit, Verdict
from leakgauge.stats.seeds import stream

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


def attribute_finding(context: CheckContext, secrets: Sequence[SensitiveAttribute]) -> Finding:
    """Infer each secret on its own. The finding is that of the worst, with a table of all."""
    each = {secret.name: _infer(context, secret) for secret in secrets}
    status = worst(finding.status for finding in each.values())
    headline = max(
        (name for name, finding in each.items() if finding.status == status),
        key=lambda name: each[name].metrics[MEMBER_ADVANTAGE].value or 0,
    )
    finding = each[headline]
    if len(each) == 1:
        return finding
    rows = [
        Row(name=name, metrics=own.metrics, note=status_word(own.status), headline=name == headline)
        for name, own in each.items()
    ]
    others = [
        control.model_copy(update={"message": f"For {quote(name)}: {control.message}"})
        for name, own in each.items()
        for control in raised_controls(own.controls)
        if control not in finding.controls
    ]
    statuses = commas(f"{quote(name)} ({status_word(own.status)})" for name, own in each.items())
    return revise_finding(
        finding,
        finding_id="attribute",
        controls=others,
        summary=sentences(
            f"The secrets are {statuses}. These figures are the worst one's.", finding.summary
        ),
        tables=[FindingTable(id="secrets", title="Each secret", rows=rows)],
    )


def _infer(context: CheckContext, secret: SensitiveAttribute) -> Finding:
    subject, settings = context.subject, context.settings
    rows = _sample_rows(context, secret)
    records, member = context.plan.data.records.take(rows), subject.cohort.member[rows]
    if (fewest := min(records.units.any(side).sum() for side in (member, ~member))) < _FEWEST:
        reason = f"It needs at least {_FEWEST} members and {_FEWEST} non-members, and a budget"
        return skipped_check(
            "attribute", f"{reason} that allows asking about them.", settings.policy
        )

    ask, everyone = context.caller(), context.plan.data.records.x
    answers = [
        [ask(secret.written(records.x, take(everyone, np.array([row])))) for row in donors]
        or [subject.outputs[rows]]
        for donors in secret.donors
    ]
    facts, categorical = secret.facts(records, subject.seed)
    people = attack.AttributeView(
        facts=facts,
        categorical=categorical,
        clues=attack.model_signals(answers, records.y),
        member=member,
        person=records.units.codes,
    )
    values = secret.values[rows]
    held = count_holders(values, len(secret.donors), records.units)
    plain, even = _cross_fit_guesses(people, values, balancing_weights(held), context)
    metrics = plain.metrics() | {"queries": Estimate.exact(ask.queries or len(rows))}

    limits = settings.policy.judge("attribute", metrics)
    bound = settings.policy.of("attribute")[MEMBER_ADVANTAGE]
    limits = [_ruled(limit, bound, even, shifted=context.shifted) for limit in limits]
    checks = [
        subject.underfit,
        *context.set_controls,
        *_own_controls(values, even, bound),
        _sample_size_control(fewest, round(len(records.units) - held.max())),
    ]
    if secret.hidden:
        checks.append(check_stored_values(context.plan, subject, settings))
    return check_finding(
        judge("attribute", metrics, limits, controls=checks),
        steps=_STEPS,
        title=TITLES["attribute"],
        summary=_summary(secret, plain, even, limits, bound),
        protected_unit="record" if records.person is None else "person",
        threat_model=_threat_model(context, secret),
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


def _sample_rows(context: CheckContext, secret: SensitiveAttribute) -> Ints:
    """Scored rows, in the cohort's shuffled order, as many as time and the budget allow."""
    cohort, tries = context.subject.cohort, max(sum(map(len, secret.donors)), 1)
    units, rng = cohort.records.units, stream(context.subject.seed, "attribute sample")
    allowed = context.subject.allowance // len(context.settings.options.secrets)
    most = min(allowed // tries // 2 - int(units.sizes.max(initial=0)), _MOST_PER_SIDE)
    sides = (cohort.record_truth, ~cohort.record_truth)
    inside, outside = (sample_units(side, units, max(most, 0), rng) for side in sides)
    return cohort.scored_rows[inside | outside]


def _cross_fit_guesses(
    people: attack.AttributeView, values: Ints, even: Floats, context: CheckContext
) -> tuple[AttributeGuesses, AttributeGuesses]:
    """Each half is guessed from the other, so that no guess has seen its own answer."""
    units, seed = people.units, context.subject.seed
    personal = units.grouped and bool((values == values[units.first][units.codes]).all())
    # Dealing by the secret would tie one half's values to the other's.
    fold = stratified_unit_folds(people.member, units, 2, stream(seed, "attribute folds"))
    halves = [np.flatnonzero(fold == half) for half in (0, 1)]
    infer = partial(attack.infer_attribute, personal=personal, seed=seed)
    tasks = [
        partial(infer, people.take(known), values[known], people.take(asked))
        for known, asked in zip(halves[::-1], halves, strict=True)
    ]
    beliefs = np.empty((2, *people.clues.shape[:2]))
    for asked, both in zip(
        halves, run_in_threads(tasks, context.settings.options.jobs), strict=True
    ):
        beliefs[:, asked] = both

    def scored(weights: Floats) -> AttributeGuesses:
        imputed, informed = (beliefs + np.log(weights)).argmax(axis=2) == values
        return AttributeGuesses(
            imputed=imputed,
            informed=informed,
            weights=weights[values],
            member=people.member,
            person=people.person,
        )

    return scored(np.ones(beliefs.shape[2])), scored(even)


def _ruled(limit: Limit, bound: Bound, even: AttributeGuesses, *, shifted: bool) -> Limit:
    """A fail by either way of counting stands, the second at a corrected level."""
    status: Verdict = limit.status
    if limit.metric != MEMBER_ADVANTAGE:
        return limit
    ceiling = Bound(max=bound.max)
    if shifted:
        status = "inconclusive"
    elif ceiling.judge(even.member_advantage(intervals.bonferroni_level(len(_WAYS)))) == "fail":
        status = "fail"
    elif status == "pass" and ceiling.judge(even.member_advantage()) != "pass":
        status = "inconclusive"
    return bound.record(MEMBER_ADVANTAGE, status)


def _sample_size_control(fewest: int, unusual: int) -> Control:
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


def _own_controls(values: Ints, even: AttributeGuesses, bound: Bound) -> list[Control]:
    covered, anyone = float(np.mean(values >= 0)), even.metrics()["outsider_accuracy"]
    revealed = (anyone.value or 0) > 1 - (bound.max or 0)
    return [
        attack_control(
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


def _summary(
    secret: SensitiveAttribute,
    plain: AttributeGuesses,
    even: AttributeGuesses,
    limits: list[Limit],
    bound: Bound,
) -> str:
    figures = plain.metrics()
    status = next(limit.status for limit in limits if limit.metric == MEMBER_ADVANTAGE)
    what = f"the band of {quote(secret.name)}" if secret.banded else quote(secret.name)
    text = (
        f"Without the model, {what} is guessed right for "
        f"{described(figures['imputation_accuracy'])} of people. The model adds "
        f"{described(figures['model_advantage'])} for anyone, and a further "
        f"{described(figures[MEMBER_ADVANTAGE])} for members of the training set."
    )
    if bound.judge(figures[MEMBER_ADVANTAGE]) != status:
        text += f" With every value counting alike, that is {described(even.member_advantage())}."
    where = {"pass": "is under", "fail": "is above", "inconclusive": "is not settled against"}
    return f"{text} That {where[status]} the limit of {setting(bound.max or 0)}."


def _threat_model(context: CheckContext, secret: SensitiveAttribute) -> dict[str, str]:
    place = {
        0: "It is not an input of the model.",
        1: "It is an input, so they try each value on the model.",
    }.get(len(secret.hidden), f"All {len(secret.hidden)} columns of its one-hot group are hidden.")
    return scope.attacker_access(context.plan, context.settings) | {
        "knows": "The person's other inputs, their label and whether they were in the training "
        "set; and the whole records of other people, members among them.",
        "wants": f"The person's {quote(secret.name)}"
        + (", to within a band of about a fifth of the people. " if secret.banded else ". ")
        + place,
        "unit": scope.protected_unit(context.plan),
    }
