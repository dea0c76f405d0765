"""The finding `attribute`: can attribute inference recover a hidden column of the members?"""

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
from leakgauge.commands.audit.stored_values import check_stored_values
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
from leakgauge.messages import Message, commas, sentences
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
_WAYS = (
    (Message("attribute_check.rows.by_person"), Message("attribute_check.rows.by_person_note")),
    (Message("attribute_check.rows.by_value"), Message("attribute_check.rows.by_value_note")),
)
_AGAINST_LIMIT = {
    "pass": "attribute_check.summary.pass",
    "fail": "attribute_check.summary.fail",
    "inconclusive": "attribute_check.summary.inconclusive",
}
_STEPS: dict[Status, list[str]] = {
    "fail": [Message("attribute_check.steps.fail")],
    "inconclusive": [Message("attribute_check.steps.inconclusive")],
}


def attribute_finding(context: CheckContext, secrets: Sequence[SensitiveAttribute]) -> Finding:
    """Run attribute inference on each secret, and report the worst with a table of all."""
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
        control.model_copy(
            update={
                "message": Message(
                    "attribute_check.several.control", secret=quote(name), message=control.message
                )
            }
        )
        for name, own in each.items()
        for control in raised_controls(own.controls)
        if control not in finding.controls
    ]
    statuses = commas(
        Message(
            "attribute_check.several.status", secret=quote(name), status=status_word(own.status)
        )
        for name, own in each.items()
    )
    return revise_finding(
        finding,
        finding_id="attribute",
        controls=others,
        summary=sentences(
            Message("attribute_check.several.summary", statuses=statuses), finding.summary
        ),
        tables=[
            FindingTable(id="secrets", title=Message("attribute_check.several.title"), rows=rows)
        ],
    )


def _infer(context: CheckContext, secret: SensitiveAttribute) -> Finding:
    subject, settings = context.subject, context.settings
    rows = _sample_rows(context, secret)
    records, member = context.plan.data.records.take(rows), subject.cohort.member[rows]
    if (fewest := min(records.units.any(side).sum() for side in (member, ~member))) < _FEWEST:
        reason = Message("attribute_check.too_few", fewest=_FEWEST)
        return skipped_check("attribute", reason, settings.policy)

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
    limits = [_judge_both_ways(limit, bound, even, shifted=context.shifted) for limit in limits]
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
            for (name, note), way in zip(_WAYS, (plain, even), strict=True)
        ],
        rows_title=Message("attribute_check.rows.title"),
        rows_note=Message("attribute_check.rows.note"),
        not_tested=[
            Message("attribute_check.not_tested.stronger"),
            Message("attribute_check.not_tested.rare_value"),
            Message("attribute_check.not_tested.true_prediction"),
            *([] if context.trial else [Message("attribute_check.not_tested.training_set")]),
        ],
    )


def _sample_rows(context: CheckContext, secret: SensitiveAttribute) -> Ints:
    """Sample scored rows, as many as time and the query budget allow, in the cohort's order."""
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
    """Guess each half of the people from the other, so that no guess has seen its own answer.

    Returns the guesses with every person counting alike, and with every value counting alike.
    """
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


def _judge_both_ways(limit: Limit, bound: Bound, even: AttributeGuesses, *, shifted: bool) -> Limit:
    """Judge the member advantage by both ways of counting.

    A fail by either stands, the second at a corrected level.
    """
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
    """Check that the attack had enough records. `unusual` of them lack the commonest value."""
    enough = fewest >= _ENOUGH and unusual >= FEWEST_HOLDERS
    return Control(
        code="too_few_records",
        title=Message("attribute_check.sample_size.title"),
        outcome="holds" if enough else "raised",
        message=Message("attribute_check.sample_size.message", fewest=fewest, unusual=unusual),
        remedy=""
        if enough
        else Message("attribute_check.sample_size.remedy", members=_ENOUGH, holders=FEWEST_HOLDERS),
    )


def _own_controls(values: Ints, even: AttributeGuesses, bound: Bound) -> list[Control]:
    covered, anyone = float(np.mean(values >= 0)), even.metrics()["outsider_accuracy"]
    revealed = (anyone.value or 0) > 1 - (bound.max or 0)
    return [
        attack_control(
            covered >= _COVERED,
            Message("attribute_check.coverage.message", most=MOST_VALUES, share=percent(covered)),
            Message("attribute_check.coverage.remedy"),
            gated=True,
        ),
        Control(
            code="secret_revealed",
            title=Message("attribute_check.revealed.title"),
            outcome="raised" if revealed else "holds",
            message=Message(
                "attribute_check.revealed.raised" if revealed else "attribute_check.revealed.holds",
                share=described(anyone),
            ),
            remedy=Message("attribute_check.revealed.remedy") if revealed else "",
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
    guessed = Message(
        "attribute_check.summary.imputed_band"
        if secret.banded
        else "attribute_check.summary.imputed",
        secret=quote(secret.name),
        share=described(figures["imputation_accuracy"]),
    )
    added = Message(
        "attribute_check.summary.advantage",
        anyone=described(figures["model_advantage"]),
        members=described(figures[MEMBER_ADVANTAGE]),
    )
    by_value = None
    if bound.judge(figures[MEMBER_ADVANTAGE]) != status:
        by_value = Message(
            "attribute_check.summary.by_value", members=described(even.member_advantage())
        )
    return sentences(
        guessed, added, by_value, Message(_AGAINST_LIMIT[status], limit=setting(bound.max or 0))
    )


def _threat_model(context: CheckContext, secret: SensitiveAttribute) -> dict[str, str]:
    place = {
        0: Message("attribute_check.threat.not_an_input"),
        1: Message("attribute_check.threat.input"),
    }.get(len(secret.hidden), Message("attribute_check.threat.one_hot", columns=len(secret.hidden)))
    wants = Message(
        "attribute_check.threat.wants_band" if secret.banded else "attribute_check.threat.wants",
        secret=quote(secret.name),
    )
    return scope.attacker_access(context.plan, context.settings) | {
        Message("further_checks.threat_key.knows"): Message("attribute_check.threat.knows"),
        Message("further_checks.threat_key.wants"): sentences(wants, place),
        Message("further_checks.threat_key.unit"): scope.protected_unit(context.plan),
    }
