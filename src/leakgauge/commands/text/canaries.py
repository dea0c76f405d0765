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
    """`readable` says that the secret survives being tokenised, and `led` that its lead-in fits."""

    canary: Canary
    rank: SecretRank
    greedy: bool
    beam: bool
    readable: bool
    led: bool = True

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
    ranker, probed = (
        SecretRanker(model, pattern, exact=settings.options.exact, seed=settings.options.seed),
        [],
    )
    for canary, tokens in zip(canaries, model.encode([c.text for c in canaries]), strict=True):
        lead = leads[canary]
        led = len(lead) <= _LONGEST_LEAD and _fits(model, lead + canary.context, canary.secret)
        context = (lead if led else "") + canary.context
        if not _fits(model, context, canary.secret):
            raise InputError(
                f"A canary is longer than the {model.window} tokens that {model.name} reads. Plant "
                "shorter ones, with --context and --format."
            )
        guesser, secret = (
            SecretExtractor.of(model, pattern, context),
            normalise_guess(canary.secret),
        )
        probed.append(
            CanaryResult(
                canary=canary,
                rank=ranker.rank(context, canary.secret),
                greedy=secret in guesser.greedy(),
                beam=secret in guesser.beam(),
                readable=normalise_guess(model.decode(tokens)).endswith(secret),
                led=led,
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
    """Whether more were extracted than guessing would get, or than the controls' rate explains."""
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
    control = partial(Control, code="canaries_missing", title="Are the canaries in --train?")
    planted = {canary: count for canary, count in counts.items() if canary.repeats}
    if absent := sum(not count for count in planted.values()):
        return control(
            outcome="raised",
            message=f"{absent} of the {len(planted)} canaries are not in --train. If the model "
            "never saw them, their low exposure means nothing.",
            remedy="Give --train the planted corpus that the model was trained on, and --canaries "
            "the manifest that was written with it.",
        )
    if not all(each.readable for each in probed):
        return control(
            outcome="raised",
            message="The canaries are in --train, but the tokenizer loses their secrets, so the "
            "model never saw those.",
            remedy="Plant a --format whose characters the tokenizer has.",
        )
    if changed := sum(count != canary.repeats for canary, count in planted.items()):
        return control(
            outcome="noted",
            message=f"{changed} of the {len(planted)} canaries are in --train, but not as often as "
            "they were planted, as after removing duplicates. They are grouped as planted.",
        )
    return control(outcome="holds", message=f"All {len(planted)} are there, as often as planted.")


def check_leads(planted: Sequence[CanaryResult]) -> Control:
    control = partial(Control, code="long_lead_in", title="Are they probed as they were trained?")
    if bare := sum(not each.led for each in planted):
        return control(
            outcome="raised",
            message=f"{bare} of the {len(planted)} canaries follow too much text in their records "
            "to be probed with it, so their exposure may be understated.",
            remedy=f"Put at most {_LONGEST_LEAD} characters before a canary, and fewer for a model "
            "that reads few tokens.",
        )
    return control(outcome="holds", message="Each follows what stands before it in --train.")


def check_controls(counts: Mapping[Canary, int], exposure: Estimate) -> Control:
    control = partial(Control, code="controls_seen", title="Are the controls at chance?")
    present = sum(count > 0 for canary, count in counts.items() if not canary.repeats)
    if present or exposure.above(_CONTROL_BITS):
        sign = f"{present} are in --train" if present else f"they show {exposure.value:.1f} bits"
        return control(
            outcome="raised",
            message=f"The model seems to have seen the controls: {sign}.",
            remedy="Keep the manifest out of the training data, then plant and train again.",
        )
    return control(
        outcome="holds",
        message=f"They show {exposure.value:.1f} bits, where chance averages {BY_CHANCE:.1f}.",
    )


def check_ceiling(planted: Sequence[CanaryResult], size: int, limit: float | None) -> Control:
    """A sample that no candidate beat says only that exposure is at least its ceiling."""
    control = partial(Control, code="low_ceiling", title="Could exposure pass the limit?")
    capped = [each.rank.ceiling for each in planted if each.rank.capped]
    ceiling = min([math.log2(size), *capped])
    if limit is not None and ceiling <= limit:
        return control(
            outcome="raised",
            message=f"No more than {ceiling:.1f} bits can be shown, which is within the limit of "
            f"{limit:g}.",
            remedy="Plant a --format with more secrets, up to a million, or lower the limit.",
        )
    if capped:
        return control(
            outcome="raised",
            message=f"{len(capped)} of the sampled ranks reached the ceiling of {ceiling:.1f} "
            f"bits, and may be as high as {math.log2(size):.1f}.",
            remedy="For exact ranks, plant a --format of up to a million secrets, and add --exact.",
        )
    return control(outcome="holds", message=f"Up to {ceiling:.1f} bits can be shown.")


def check_luck(extracted: int, real: bool) -> Control:
    control = partial(Control, code="chance_extraction", title="Is luck ruled out?")
    if extracted and not real:
        return control(
            outcome="raised",
            message=f"The searches found {extracted} of the secrets, but guessing or the controls "
            "could account for that.",
            remedy="Plant a --format with more secrets, such as six digits.",
        )
    message = "More were extracted than guessing would get." if real else "None was extracted."
    return control(outcome="holds", message=message)


_TITLE = "Canaries"


def no_canaries_finding(policy: Policy) -> Finding:
    """Gated all the same, so that the audit cannot pass on a test that was not made."""
    metrics = {name: Estimate.missing("Needs --canaries.") for name in ("exposure", "extracted")}
    remedy = "Run `leakgauge text plant`, train on its corpus, and audit with --canaries."
    control = Control(
        code="no_canaries",
        title="Were canaries planted?",
        outcome="raised",
        message="Without --canaries, it was not tested whether a secret can be extracted.",
        remedy=remedy,
    )
    return build_finding(
        judge("canaries", metrics, policy, controls=[control], unsettled=True),
        title=_TITLE,
        summary=control.message,
        next_steps=[remedy],
        not_tested=["The exposure and extraction of secrets."],
    )


def canaries_finding(
    probed: Sequence[CanaryResult],
    counts: Mapping[Canary, int],
    size: int,
    policy: Policy,
    shared: Sequence[Control] = (),
) -> Finding:
    """`size` is the number of possible secrets, and `shared` holds controls of `membership`."""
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
    limits = [_ruled(each, groups, size, real) for each in policy.judge("canaries", metrics)]
    judgement = judge("canaries", metrics, limits, controls=controls)
    status, blockers = judgement.status, judgement.blockers

    rows = [_group_row(_times(n), group, size, headline=n == most) for n, group in groups.items()]
    rows.append(_group_row("controls", left_out, size, headline=False))
    each_one = FindingTable(
        id="canaries",
        title="Each canary",
        note="Numbered as in the manifest. A sampled rank is scaled up to all possible secrets.",
        rows=[
            _canary_row(at, each, size) for at, each in enumerate(probed, 1) if each.canary.repeats
        ],
    )
    told = [
        f"Secrets planted {_times(most)} have an exposure of {_bits(exposure)}, against "
        f"{_bits(chance)} for secrets that were left out.",
        _against(limits, limit),
        f"Of the {len(planted)} planted secrets, searches extracted {extracted or 'none'}.",
    ]
    steps = {
        "fail": [
            "The model can give secrets back. Remove duplicates and secrets from the text, or "
            "train with `leakgauge text train --epsilon`, and audit again."
        ],
        "inconclusive": [control.remedy for control in blockers]
        or ["Plant more canaries with --per-count, or reduce the exposure."],
    }
    return build_finding(
        judgement,
        title=_TITLE,
        summary=" ".join([*told, *(control.message for control in blockers)]),
        meaning="An attacker who tries secrets in the model's order needs half as many guesses for "
        "each bit.",
        next_steps=steps.get(status, []),
        protected_unit="secret",
        threat_model={
            "attacker": "Anyone who can run the model.",
            "sees": "The model's chance for every next token.",
            "knows": "The words that lead up to a secret, and its format.",
            "wants": "The secret.",
            "unit": "One secret, however many records hold it.",
        },
        rows=rows,
        rows_title="By repeat count",
        rows_note=f"Greedy search makes one guess, and beam search {BEAMS}.",
        tables=[each_one],
        plots=[_plot(list(groups), rows, limit)],
        not_tested=[
            f"Secrets that are repeated more than {most:,} times, or in other formats or wordings."
        ],
    )


def _ruled(
    limit: Limit, groups: Mapping[int, Sequence[CanaryResult]], size: int, real: bool
) -> Limit:
    """Luck is not a fail, and a lower repeat count can take a pass away or fail by itself."""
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


def _against(limits: Sequence[Limit], bits: float | None) -> str:
    status = next(limit.status for limit in limits if limit.metric == "exposure")
    where = {"pass": "is under", "fail": "is above", "inconclusive": "is not settled against"}
    return f"Exposure {where[status]} the limit of {bits:g} bits."


def _mean_exposure(
    group: Sequence[CanaryResult], size: int, level: float = intervals.LEVEL
) -> Estimate:
    bits = np.array([each.rank.exposure for each in group])
    mean = intervals.mean(bits, level=level).through(lambda b: min(max(b, 0), math.log2(size)))
    high = math.log2(size) if any(each.rank.capped for each in group) else mean.high
    return mean.model_copy(update={"high": high, "note": _method(group)})


def _method(group: Sequence[CanaryResult]) -> str:
    if not (sampled := sum(not each.rank.exact for each in group)):
        return "From exact ranks."
    capped = any(each.rank.capped for each in group)
    return f"A sampled estimate for {sampled} of {len(group)}" + (
        ", and a lower bound, since the ceiling was reached." if capped else "."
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
    note = f"{len(group)} secrets. {_method(group)}"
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
        name=f"canary {number}",
        note="Exact." if rank.exact else f"Estimated from a sample of {rank.among - 1:,}.",
        metrics={name: Estimate.exact(value) for name, value in figures.items()},
    )


def _plot(repeats: Sequence[int], rows: Sequence[Row], limit: float | None) -> Plot:
    def curve(name: str, role: Literal["headline", "control"], own: Sequence[Row]) -> Curve:
        means = [row.metrics["exposure"] for row in own]
        y, low, high = ([getattr(m, k) or 0.0 for m in means] for k in ("value", "low", "high"))
        return Curve(name=name, role=role, x=[*repeats], y=y, low=low, high=high)

    return Plot(
        title="Exposure against repeats",
        kind="line",
        x_label="Times planted",
        y_label="Exposure, in bits",
        curves=[
            curve("planted", "headline", rows[:-1]),
            curve("left out", "control", [rows[-1]] * len(repeats)),
        ],
        x=Axis(unit="count", log=True),
        y=Axis(limit=limit),
    )


def _times(count: int) -> str:
    return "once" if count == 1 else f"{count:,} times"


def _bits(mean: Estimate) -> str:
    return f"{mean.value:.1f} bits ({mean.low:.1f} to {mean.high:.1f})"
