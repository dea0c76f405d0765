"""What auditing and training share: progress, provenance and the finding `perplexity_finding`."""

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from pydantic import JsonValue

from leakgauge.commands.text.command import TextAuditOptions
from leakgauge.data.texts import Corpus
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
    """Reports each tenth of a job that starts now."""
    progress(ProgressStep(name))
    started = time.monotonic()

    def tell(done: int, total: int) -> None:
        if done == total or done % math.ceil(total / _STAGES) == 0:
            left = (time.monotonic() - started) / done * (total - done)
            progress(ProgressStep(name, done, total, left))

    return tell


def corpus_provenance(corpus: Corpus | None) -> JsonValue:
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
    """From each model's readings of the same held-out records."""
    metrics = {"perplexity": _perplexity(own)}
    summary = f"Perplexity on the holdout is {described(metrics['perplexity'], 'number')}"
    if base:
        metrics["base_perplexity"] = _perplexity(base)
        summary += f", against {described(metrics['base_perplexity'], 'number')} for the base model"
    limits = policy.judge("utility", metrics)

    return build_finding(
        judge("utility", metrics if own or limits else {}, limits, skipped=not own),
        title="Usefulness",
        summary=f"{summary}. Lower is better."
        if own
        else "There is no --holdout to measure it on.",
    )


def _perplexity(readings: Sequence[TokenScores]) -> Estimate:
    """A token's loss is a ratio of sums, and only different records are independent."""
    surprise = np.array([reading.surprise for reading in readings])
    tokens = np.array([len(reading.log_probs) for reading in readings])
    if not tokens.sum():
        return Estimate.missing("No held-out records.", n=0, needed=2)
    loss = surprise.sum() / tokens.sum()
    each = loss + (surprise - loss * tokens) / tokens.mean()
    return intervals.mean(each).through(lambda nats: math.exp(min(max(nats, 0), 700)))


def check_learned(own: Sequence[TokenScores], base: Sequence[TokenScores] | None) -> Control:
    control = partial(Control, code="underfit", title="Did the model learn something?")
    if not base:
        return control(outcome="not_tested", message="That needs --base and --holdout.")
    gains = [theirs.surprise - ours.surprise for ours, theirs in zip(own, base, strict=True)]
    gain = intervals.mean(np.array(gains))
    figure = f"{described(gain, 'number')} nats a record"
    if gain.above(0):
        return control(outcome="holds", message=f"On the holdout it beats its base by {figure}.")
    return control(
        outcome="raised",
        message=f"On the holdout the model is not clearly better than its base: it gains {figure}. "
        "Finding no leak says nothing about a model that works.",
        remedy="Check that --model is the tuned model and --base the one it started from, and that "
        "it was not trained for too long.",
    )


def check_base(has_base: bool) -> Control:
    control = partial(Control, code="no_base", title="Is there a base model to compare with?")
    if has_base:
        return control(outcome="holds", message="What it already knew is taken into account.")
    return control(
        outcome="raised",
        message="Without --base, the strongest membership attack was not run, and what the model "
        "knew before fine-tuning could not be set aside.",
        remedy="Audit with --base, the model that was fine-tuned.",
    )
