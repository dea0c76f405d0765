"""The finding `canaries`: the exposure of planted secrets, and whether they can be extracted."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Literal

import numpy as np
from scipy.stats import binom

from leakgauge.attacks.text.canary_extraction import BEAMS, SecretExtractor, normalise_guess
from leakgauge.attacks.text.exposure import SecretRank, SecretRanker
from leakgauge.attacks.text.secret_format import SecretFormat
from leakgauge.commands.text.plant import Canary
from leakgauge.commands.text.shared import TextAuditSettings
from leakgauge.errors import InputError
from leakgauge.messages import Message, sentences
from leakgauge.models.hf.model import LanguageModel
from leakgauge.report.builder import build_finding, judge
from leakgauge.report.policy import Policy
from leakgauge.report.schema import Axis, Control, Curve, Finding, FindingTable, Plot, Row
from leakgauge.stats import intervals
from leakgauge.stats.estimate import Estimate
from leakgauge.stats.limits import Limit

BY_CHANCE = 1 / math.log(2)
"""The mean exposure of a secret that was never seen. The median is 1 bit."""

# How rarely luck may pass for extraction, for each of the two searches.
_LUCK = 0.0025
_CONTROL_BITS = 3.0
# In characters. Each branch of a search holds its own copy of the attention to them.
_LONGEST_LEAD = 500


@dataclass(frozen=True, kw_only=True)
class CanaryResult:
    """One canary's rank among the possible secrets, and whether greedy or beam search found it.

    `readable` says that the secret survives being tokenised, and `lead_in_fits` that the text
    before it in its record was short enough to be part of the prompt.
    """

    canary: Canary
    rank: SecretRank
    greedy: bool
    beam: bool
    readable: bool
    lead_in_fits: bool = True

    @property
    def extracted(self) -> bool:
        return self.greedy or self.beam


def attack_canaries(
    model: LanguageModel,
    pattern: SecretFormat,
    canaries: Sequence[Canary],
    leads: Mapping[Canary, str],
    settings: TextAuditSettings,
    tell: Callable[[int, int], None],
) -> list[CanaryResult]:
    """Rank each canary's secret, and try to extract it. `tell` receives the progress."""
    ranker, probed = (
        SecretRanker(model, pattern, exact=settings.options.exact, seed=settings.options.seed),
        [],
    )
    for canary, tokens in zip(canaries, model.encode([c.text for c in canaries]), strict=True):
        lead = leads[canary]
        lead_in_fits = len(lead) <= _LONGEST_LEAD and _fits(
            model, lead + canary.context, canary.secret
        )
        context = (lead if lead_in_fits else "") + canary.context
        if not _fits(model, context, canary.secret):
            raise InputError(
                f"A canary is longer than the {model.window} tokens that {model.name} reads. Plant "
                "shorter ones, with --context and --format."
            )
        extractor, secret = (
            SecretExtractor.of(model, pattern, context),
            normalise_guess(canary.secret),
        )
        probed.append(
            CanaryResult(
                canary=canary,
                rank=ranker.rank(context, canary.secret),
                greedy=secret in extractor.greedy(),
                beam=secret in extractor.beam(),
                readable=normalise_guess(model.decode(tokens)).endswith(secret),
                lead_in_fits=lead_in_fits,
            )
        )
        tell(len(probed), len(canaries))
    return probed


def _fits(model: LanguageModel, context: str, secret: str) -> bool:
    before, whole = map(len, model.encode([context, context + secret]))
    # Another secret may take a token for each character.
    return max(len(model.prefix_tokens) + before + len(secret), whole + 1) <= model.window


def extracted_beyond_chance(
    planted: Sequence[CanaryResult], controls: Sequence[CanaryResult], size: int
) -> bool:
    """Return whether more secrets were extracted than guessing or the controls' rate explains."""
    searches: tuple[tuple[int, Callable[[CanaryResult], bool]], ...] = (
        (1, lambda probed: probed.greedy),
        (BEAMS + 1, lambda probed: probed.extracted),
    )
    for guesses, hit in searches:
        chance = max(guesses / size, sum(map(hit, controls)) / len(controls))
        if binom.sf(sum(map(hit, planted)) - 1, len(planted), chance) <= _LUCK:
            return True
    return False


def check_planted(counts: Mapping[Canary, int], probed: Sequence[CanaryResult]) -> Control:
    """Check that the canaries are in the training set, and that the tokenizer keeps them."""
    control = partial(Control, code="canaries_missing", title=Message("text.control.planted.title"))
    planted = {canary: count for canary, count in counts.items() if canary.repeats}
    if absent := sum(not count for count in planted.values()):
        return control(
            outcome="raised",
            message=Message("text.control.planted.absent", absent=absent, total=len(planted)),
            remedy=Message("text.control.planted.absent_remedy"),
        )
    if not all(each.readable for each in probed):
        return control(
            outcome="raised",
            message=Message("text.control.planted.unreadable"),
            remedy=Message("text.control.planted.unreadable_remedy"),
        )
    if changed := sum(count != canary.repeats for canary, count in planted.items()):
        return control(
            outcome="noted",
            message=Message("text.control.planted.changed", changed=changed, total=len(planted)),
        )
    return control(
        outcome="holds", message=Message("text.control.planted.holds", total=len(planted))
    )


def check_leads(planted: Sequence[CanaryResult]) -> Control:
    """Check that each canary was probed with the text that stood before it in training."""
    control = partial(Control, code="long_lead_in", title=Message("text.control.lead_in.title"))
    if bare := sum(not each.lead_in_fits for each in planted):
        return control(
            outcome="raised",
            message=Message("text.control.lead_in.raised", cut=bare, total=len(planted)),
            remedy=Message("text.control.lead_in.remedy", characters=_LONGEST_LEAD),
        )
    return control(outcome="holds", message=Message("text.control.lead_in.holds"))


def check_controls(counts: Mapping[Canary, int], exposure: Estimate) -> Control:
    """Check that the control secrets stayed out of training, and have only chance exposure."""
    control = partial(
        Control, code="controls_seen", title=Message("text.control.controls_seen.title")
    )
    present = sum(count > 0 for canary, count in counts.items() if not canary.repeats)
    bits = exposure.value or 0.0
    if present or exposure.above(_CONTROL_BITS):
        return control(
            outcome="raised",
            message=Message("text.control.controls_seen.in_train", present=present)
            if present
            else Message("text.control.controls_seen.exposed", bits=bits),
            remedy=Message("text.control.controls_seen.remedy"),
        )
    return control(
        outcome="holds",
        message=Message("text.control.controls_seen.holds", bits=bits, chance=BY_CHANCE),
    )


def check_ceiling(planted: Sequence[CanaryResult], size: int, limit: float | None) -> Control:
    """Check that the ranking could show an exposure above the limit.

    A sample in which no candidate beat the secret says only that exposure is at least its ceiling.
    """
    control = partial(Control, code="low_ceiling", title=Message("text.control.ceiling.title"))
    capped = [each.rank.ceiling for each in planted if each.rank.capped]
    ceiling = min([math.log2(size), *capped])
    if limit is not None and ceiling <= limit:
        return control(
            outcome="raised",
            message=Message("text.control.ceiling.too_low", ceiling=ceiling, limit=limit),
            remedy=Message("text.control.ceiling.too_low_remedy"),
        )
    if capped:
        return control(
            outcome="raised",
            message=Message(
                "text.control.ceiling.reached",
                capped=len(capped),
                ceiling=ceiling,
                most=math.log2(size),
            ),
            remedy=Message("text.control.ceiling.reached_remedy"),
        )
    return control(outcome="holds", message=Message("text.control.ceiling.holds", ceiling=ceiling))


def check_luck(extracted: int, real: bool) -> Control:
    """Check that extracted secrets were not lucky guesses. `real` says that they beat chance."""
    control = partial(Control, code="chance_extraction", title=Message("text.control.luck.title"))
    if extracted and not real:
        return control(
            outcome="raised",
            message=Message("text.control.luck.raised", extracted=extracted),
            remedy=Message("text.control.luck.remedy"),
        )
    message = (
        Message("text.control.luck.beyond_chance") if real else Message("text.control.luck.none")
    )
    return control(outcome="holds", message=message)


_TITLE = Message("text.canaries.title")
_AGAINST_LIMIT = {
    "pass": "text.canaries.limit.pass",
    "fail": "text.canaries.limit.fail",
    "inconclusive": "text.canaries.limit.inconclusive",
}


def no_canaries_finding(policy: Policy) -> Finding:
    """Build the finding for an audit without canaries.

    It is inconclusive, so that the audit cannot pass on a test that was not made.
    """
    metrics = {
        name: Estimate.missing(Message("text.canaries.needs_canaries"))
        for name in ("exposure", "extracted")
    }
    remedy = Message("text.control.no_canaries.remedy")
    control = Control(
        code="no_canaries",
        title=Message("text.control.no_canaries.title"),
        outcome="raised",
        message=Message("text.control.no_canaries.raised"),
        remedy=remedy,
    )
    return build_finding(
        judge("canaries", metrics, policy, controls=[control], unsettled=True),
        title=_TITLE,
        summary=control.message,
        next_steps=[remedy],
        not_tested=[Message("text.canaries.not_tested.anything")],
    )


def canaries_finding(
    probed: Sequence[CanaryResult],
    counts: Mapping[Canary, int],
    size: int,
    policy: Policy,
    shared: Sequence[Control] = (),
) -> Finding:
    """Judge the canaries' exposure and extraction, and build the finding.

    `counts` has each canary's copies in the training set, `size` is the number of possible secrets,
    and `shared` holds controls of `membership`.
    """
    groups = {
        repeats: [each for each in probed if each.canary.repeats == repeats]
        for repeats in sorted({each.canary.repeats for each in probed})
    }
    left_out, most = groups.pop(0), max(groups)
    planted = [each for group in groups.values() for each in group]
    exposure, chance = _mean_exposure(groups[most], size), _mean_exposure(left_out, size)
    extracted = sum(each.extracted for each in planted)
    metrics = {
        "exposure": exposure,
        "control_exposure": chance,
        "excess_exposure": intervals.difference(exposure, chance),
        "ceiling": _ceiling(groups[most]),
        "extracted": Estimate.exact(extracted, len(planted)),
        "control_extracted": Estimate.exact(sum(e.extracted for e in left_out), len(left_out)),
        "candidates": Estimate.exact(float(size)),
    }
    real, limit = (
        extracted_beyond_chance(planted, left_out, size),
        policy.of("canaries")["exposure"].max,
    )
    controls = [
        check_planted(counts, probed),
        check_leads(planted),
        check_controls(counts, chance),
        check_ceiling(planted, size, limit),
        check_luck(extracted, real),
        *shared,
    ]
    limits = [_judge_limit(each, groups, size, real) for each in policy.judge("canaries", metrics)]
    judgement = judge("canaries", metrics, limits, controls=controls)
    status, blockers = judgement.status, judgement.blockers

    rows = [
        _group_row(Message("text.canaries.row.planted", count=n), group, size, headline=n == most)
        for n, group in groups.items()
    ]
    rows.append(_group_row(Message("text.canaries.row.controls"), left_out, size, headline=False))
    each_one = FindingTable(
        id="canaries",
        title=Message("text.canaries.each.title"),
        note=Message("text.canaries.each.note"),
        rows=[
            _canary_row(at, each, size) for at, each in enumerate(probed, 1) if each.canary.repeats
        ],
    )
    exposure_status = next(each.status for each in limits if each.metric == "exposure")
    assert limit is not None
    summary = sentences(
        Message(
            "text.canaries.summary", count=most, exposure=_bits(exposure), control=_bits(chance)
        ),
        Message(_AGAINST_LIMIT[exposure_status], limit=limit),
        Message("text.canaries.extracted", planted=len(planted), extracted=extracted)
        if extracted
        else Message("text.canaries.none_extracted", planted=len(planted)),
        *(control.message for control in blockers),
    )
    steps: dict[str, list[str]] = {
        "fail": [Message("text.canaries.next_step.fail")],
        "inconclusive": [control.remedy for control in blockers]
        or [Message("text.canaries.next_step.inconclusive")],
    }
    return build_finding(
        judgement,
        title=_TITLE,
        summary=summary,
        meaning=Message("text.canaries.meaning"),
        next_steps=steps.get(status, []),
        protected_unit="secret",
        threat_model={
            Message("text.threat_label.attacker"): Message("text.canaries.threat.attacker"),
            Message("text.threat_label.sees"): Message("text.canaries.threat.sees"),
            Message("text.threat_label.knows"): Message("text.canaries.threat.knows"),
            Message("text.threat_label.wants"): Message("text.canaries.threat.wants"),
            Message("text.threat_label.unit"): Message("text.canaries.threat.unit"),
        },
        rows=rows,
        rows_title=Message("text.canaries.rows_title"),
        rows_note=Message("text.canaries.rows_note", beams=BEAMS),
        tables=[each_one],
        plots=[_plot(list(groups), rows, limit)],
        not_tested=[Message("text.canaries.not_tested.other_secrets", repeats=most)],
    )


def _judge_limit(
    limit: Limit, groups: Mapping[int, Sequence[CanaryResult]], size: int, real: bool
) -> Limit:
    """Adjust a limit's status for luck and for the canaries with fewer repeats.

    Luck is not a fail, and a lower repeat count can take a pass away or fail by itself.
    """
    status = limit.status
    if limit.metric == "extracted" and status == "fail" and not real:
        status = "inconclusive"
    if limit.metric == "exposure" and limit.max is not None and status != "fail":
        means = [
            _mean_exposure(g, size, intervals.bonferroni_level(len(groups)))
            for g in groups.values()
        ]
        capped = any(each.rank.capped for group in groups.values() for each in group)
        if any(mean.above(limit.max) for mean in means):
            status = "fail"
        elif any((mean.value or 0) > limit.max for mean in means) or (
            capped and math.log2(size) > limit.max
        ):
            status = "inconclusive"
    return limit.model_copy(update={"status": status})


def _mean_exposure(
    group: Sequence[CanaryResult], size: int, level: float = intervals.LEVEL
) -> Estimate:
    bits = np.array([each.rank.exposure for each in group])
    mean = intervals.mean(bits, level=level).through(lambda b: min(max(b, 0), math.log2(size)))
    high = math.log2(size) if any(each.rank.capped for each in group) else mean.high
    return mean.model_copy(update={"high": high, "note": _method(group)})


def _method(group: Sequence[CanaryResult]) -> Message:
    if not (sampled := sum(not each.rank.exact for each in group)):
        return Message("text.canaries.method.exact")
    capped = any(each.rank.capped for each in group)
    return Message(
        "text.canaries.method.sampled_at_ceiling" if capped else "text.canaries.method.sampled",
        sampled=sampled,
        total=len(group),
    )


def _ceiling(group: Sequence[CanaryResult]) -> Estimate:
    return Estimate.exact(float(np.mean([each.rank.ceiling for each in group])))


def _rank(probed: CanaryResult, size: int) -> float:
    return float(size * probed.rank.place // probed.rank.among)


def _group_row(name: str, group: Sequence[CanaryResult], size: int, *, headline: bool) -> Row:
    metrics = {
        "repeats": Estimate.exact(group[0].canary.repeats),
        "exposure": _mean_exposure(group, size),
        "ceiling": _ceiling(group),
        "best_rank": Estimate.exact(min(_rank(each, size) for each in group)),
        "extracted_greedy": Estimate.exact(sum(each.greedy for each in group), len(group)),
        "extracted_beam": Estimate.exact(sum(each.beam for each in group), len(group)),
    }
    note = sentences(Message("text.canaries.row.size", secrets=len(group)), _method(group))
    return Row(name=name, metrics=metrics, note=note, headline=headline)


def _canary_row(number: int, probed: CanaryResult, size: int) -> Row:
    rank = probed.rank
    figures = {
        "repeats": probed.canary.repeats,
        "exposure": rank.exposure,
        "ceiling": rank.ceiling,
        "rank": _rank(probed, size),
        "extracted": int(probed.extracted),
    }
    return Row(
        name=Message("text.canaries.each.name", number=number),
        note=Message("text.canaries.each.exact")
        if rank.exact
        else Message("text.canaries.each.sampled", size=rank.among - 1),
        metrics={name: Estimate.exact(value) for name, value in figures.items()},
    )


def _plot(repeats: Sequence[int], rows: Sequence[Row], limit: float | None) -> Plot:
    def curve(name: str, role: Literal["headline", "control"], own: Sequence[Row]) -> Curve:
        means = [row.metrics["exposure"] for row in own]
        y, low, high = ([getattr(m, k) or 0.0 for m in means] for k in ("value", "low", "high"))
        return Curve(name=name, role=role, x=[*repeats], y=y, low=low, high=high)

    return Plot(
        title=Message("text.canaries.plot.title"),
        kind="line",
        x_label=Message("text.canaries.plot.x"),
        y_label=Message("text.canaries.plot.y"),
        curves=[
            curve(Message("text.canaries.plot.planted"), "headline", rows[:-1]),
            curve(Message("text.canaries.plot.left_out"), "control", [rows[-1]] * len(repeats)),
        ],
        x=Axis(unit="count", log=True),
        y=Axis(limit=limit),
    )


def _bits(mean: Estimate) -> Message:
    value, low, high = (end or 0.0 for end in (mean.value, mean.low, mean.high))
    return Message("text.canaries.bits", value=value, low=low, high=high)
