"""What `text audit` and `text train` share: progress, provenance and the perplexity finding."""

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from pydantic import JsonValue

from leakgauge.commands.text.command import TextAuditOptions
from leakgauge.data.texts import Corpus
from leakgauge.messages import Message
from leakgauge.models.hf.model import TokenScores
from leakgauge.report.builder import build_finding, judge
from leakgauge.report.formatting import described
from leakgauge.report.policy import Policy
from leakgauge.report.schema import Control, Finding
from leakgauge.runtime.progress import Progress, ProgressStep
from leakgauge.stats import intervals
from leakgauge.stats.estimate import Estimate

LIBRARIES = ("torch", "transformers", "tokenizers", "peft")
MAX_SCORED = 8000
"""Of a longer record, only this many characters are scored."""

_STAGES = 10


@dataclass(frozen=True, kw_only=True)
class TextAuditSettings:
    """The options, limits and progress display of one `text audit`."""

    options: TextAuditOptions
    policy: Policy
    progress: Progress


def progress_counter(progress: Progress, name: str) -> Callable[[int, int], None]:
    """Start a job's progress display, and return a callback that reports each tenth of it."""
    progress(ProgressStep(name))
    started = time.monotonic()

    def tell(done: int, total: int) -> None:
        if done == total or done % math.ceil(total / _STAGES) == 0:
            left = (time.monotonic() - started) / done * (total - done)
            progress(ProgressStep(name, done, total, left))

    return tell


def corpus_provenance(corpus: Corpus | None) -> JsonValue:
    """Return a corpus's name, encoding, size and hash for the report's provenance."""
    if corpus is None:
        return None
    return {
        "source": corpus.name,
        "encoding": corpus.encoding,
        "records": len(corpus.records),
        "sha256": corpus.digest(),
    }


def perplexity_finding(
    own: Sequence[TokenScores], base: Sequence[TokenScores] | None, policy: Policy
) -> Finding:
    """Build the finding `utility` from each model's token scores on the same held-out records."""
    metrics = {"perplexity": _perplexity(own)}
    if base:
        metrics["base_perplexity"] = _perplexity(base)
    figures = {name: described(estimate, "number") for name, estimate in metrics.items()}
    if not own:
        summary = Message("text.utility.summary_unmeasured")
    elif base:
        summary = Message(
            "text.utility.summary_with_base",
            perplexity=figures["perplexity"],
            base=figures["base_perplexity"],
        )
    else:
        summary = Message("text.utility.summary", perplexity=figures["perplexity"])
    limits = policy.judge("utility", metrics)

    return build_finding(
        judge("utility", metrics if own or limits else {}, limits, skipped=not own),
        title=Message("text.utility.title"),
        summary=summary,
    )


def _perplexity(scores: Sequence[TokenScores]) -> Estimate:
    """Estimate perplexity, with an interval over records.

    The mean loss of a token is a ratio of sums, and only different records are independent.
    """
    surprise = np.array([each.surprise for each in scores])
    tokens = np.array([len(each.log_probs) for each in scores])
    if not tokens.sum():
        return Estimate.missing(Message("text.utility.no_records"), n=0, needed=2)
    loss = surprise.sum() / tokens.sum()
    linearised = loss + (surprise - loss * tokens) / tokens.mean()
    return intervals.mean(linearised).through(lambda nats: math.exp(min(max(nats, 0), 700)))


def check_learned(own: Sequence[TokenScores], base: Sequence[TokenScores] | None) -> Control:
    """Check that fine-tuning lowered the loss on the holdout, against the base model."""
    control = partial(Control, code="underfit", title=Message("text.control.learned.title"))
    if not base:
        return control(outcome="not_tested", message=Message("text.control.learned.not_tested"))
    gains = [theirs.surprise - ours.surprise for ours, theirs in zip(own, base, strict=True)]
    gain = intervals.mean(np.array(gains))
    figure = described(gain, "number")
    if gain.above(0):
        return control(outcome="holds", message=Message("text.control.learned.holds", gain=figure))
    return control(
        outcome="raised",
        message=Message("text.control.learned.raised", gain=figure),
        remedy=Message("text.control.learned.remedy"),
    )


def check_base(has_base: bool) -> Control:
    """Check that a base model was given, which the strongest attack needs as its reference."""
    control = partial(Control, code="no_base", title=Message("text.control.base.title"))
    if has_base:
        return control(outcome="holds", message=Message("text.control.base.holds"))
    return control(
        outcome="raised",
        message=Message("text.control.base.raised"),
        remedy=Message("text.control.base.remedy"),
    )
