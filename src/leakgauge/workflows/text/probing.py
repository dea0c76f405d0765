"""Each canary's rank and extraction, and the controls on them."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

from scipy.stats import binom

from leakgauge.attacks.text.guessing import BEAMS, Guesser, squeezed
from leakgauge.attacks.text.pattern import Pattern
from leakgauge.attacks.text.ranking import Rank, Ranker
from leakgauge.core.errors import InputError
from leakgauge.core.estimate import Estimate
from leakgauge.core.findings import Control
from leakgauge.models.language.model import LanguageModel
from leakgauge.workflows.text.common import Settings
from leakgauge.workflows.text.manifest import Canary

BY_CHANCE = 1 / math.log(2)
"""The mean exposure of a secret that was never seen. The median is 1 bit."""

# How rarely luck may pass for extraction, for each of the two searches.
_LUCK = 0.0025
_CONTROL_BITS = 3.0
# In characters. Each branch of a search holds its own copy of the attention to them.
_LONGEST_LEAD = 500


@dataclass(frozen=True, kw_only=True)
class Probed:
    """`readable` says that the secret survives being tokenised, and `led` that its lead-in fits."""

    canary: Canary
    rank: Rank
    greedy: bool
    beam: bool
    readable: bool
    led: bool = True

    @property
    def extracted(self) -> bool:
        return self.greedy or self.beam


def probe(
    model: LanguageModel,
    pattern: Pattern,
    canaries: Sequence[Canary],
    leads: Mapping[Canary, str],
    settings: Settings,
    tell: Callable[[int, int], None],
) -> list[Probed]:
    ranker, probed = Ranker(model, pattern, exact=settings.exact, seed=settings.seed), []
    for canary, tokens in zip(canaries, model.encode([c.text for c in canaries]), strict=True):
        lead = leads[canary]
        led = len(lead) <= _LONGEST_LEAD and _fits(model, lead + canary.context, canary.secret)
        context = (lead if led else "") + canary.context
        if not _fits(model, context, canary.secret):
            raise InputError(
                f"A canary is longer than the {model.window} tokens that {model.name} reads. Plant "
                "shorter ones, with --context and --format."
            )
        guesser, secret = Guesser.of(model, pattern, context), squeezed(canary.secret)
        probed.append(
            Probed(
                canary=canary,
                rank=ranker.rank(context, canary.secret),
                greedy=secret in guesser.greedy(),
                beam=secret in guesser.beam(),
                readable=squeezed(model.decode(tokens)).endswith(secret),
                led=led,
            )
        )
        tell(len(probed), len(canaries))
    return probed


def _fits(model: LanguageModel, context: str, secret: str) -> bool:
    before, whole = map(len, model.encode([context, context + secret]))
    # Another secret may take a token for each character.
    return max(len(model.prefix_tokens) + before + len(secret), whole + 1) <= model.window


def beyond_chance(planted: Sequence[Probed], controls: Sequence[Probed], size: int) -> bool:
    """Whether more were extracted than guessing would get, or than the controls' rate explains."""
    searches: tuple[tuple[int, Callable[[Probed], bool]], ...] = (
        (1, lambda probed: probed.greedy),
        (BEAMS + 1, lambda probed: probed.extracted),
    )
    for guesses, hit in searches:
        chance = max(guesses / size, sum(map(hit, controls)) / len(controls))
        if binom.sf(sum(map(hit, planted)) - 1, len(planted), chance) <= _LUCK:
            return True
    return False


def check_planted(counts: Mapping[Canary, int], probed: Sequence[Probed]) -> Control:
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


def check_leads(planted: Sequence[Probed]) -> Control:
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


def check_ceiling(planted: Sequence[Probed], size: int, limit: float | None) -> Control:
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
