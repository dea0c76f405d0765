"""The finding `text_extraction`: training data extraction, word for word, from a language model."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Literal, NamedTuple, Self

from leakgauge.attacks.text import verbatim
from leakgauge.attacks.text.membership import loss_ratio
from leakgauge.commands.text.membership import check_predictable, check_shared
from leakgauge.commands.text.scoring import DistinctText, ScoredText, TextCohort
from leakgauge.commands.text.shared import TextAuditSettings
from leakgauge.messages import Message, commas, sentences
from leakgauge.models.hf.model import LanguageModel, score_tokens
from leakgauge.report.builder import build_finding, judge
from leakgauge.report.formatting import described, setting
from leakgauge.report.policy import Policy
from leakgauge.report.schema import Axis, Control, Curve, Finding, FindingTable, Plot, Row, worst
from leakgauge.runtime.progress import ProgressStep
from leakgauge.stats import intervals
from leakgauge.stats.estimate import Estimate
from leakgauge.stats.limits import Limit
from leakgauge.stats.seeds import subseed


class GeneratedText(NamedTuple):
    """An unprompted sample, and the longest `run` of it that is in a training record.

    The run is `common` if the holdout has it too. It is also `shared` if the holdout has it only in
    records that were trained on too.
    """

    text: str
    run: str
    common: bool
    shared: bool = False

    @property
    def memorised(self) -> bool:
        """Whether it repeats training text that the holdout does not have."""
        return bool(self.run) and not self.common


@dataclass(frozen=True)
class GeneratedTexts:
    """Unprompted samples from the model (`own`) and from its base.

    With a base, the model's own are ranked by likelihood ratio, most suspect first.
    """

    own: Sequence[GeneratedText]
    base: Sequence[GeneratedText]

    @classmethod
    def of(
        cls,
        model: LanguageModel,
        base: LanguageModel | None,
        cohort: TextCohort,
        settings: TextAuditSettings,
    ) -> Self:
        """Sample from both models, and look for each sample's text in the two sets."""
        settings.progress(ProgressStep("Sampling"))
        count, seed = settings.options.samples, subseed(settings.options.seed, "text samples")
        texts = verbatim.sample_texts(model, count, seed)
        if base:
            scores = loss_ratio(
                *([r.surprise for r in score_tokens(m, texts)] for m in (model, base))
            )
            # Canaries are judged elsewhere, and would crowd out the rest; scraps cannot match.
            leads = [canary.context.strip() for canary in cohort.planted]
            scores[
                [len(t.encode()) < verbatim.RUN or any(c in t for c in leads) for t in texts]
            ] = 0
            texts = [texts[at] for at in (-scores).argsort(kind="stable")]
            texts += verbatim.sample_texts(base, count, seed)
        runs = verbatim.shared_runs(texts, cohort.train)
        held, shared = _occurs_in(runs, cohort.holdout), _occurs_in(runs, cohort.shared)
        samples = [
            GeneratedText(text, run, apart or both, both and not apart)
            for text, run, apart, both in zip(texts, runs, held, shared, strict=True)
        ]
        return cls(samples[:count], samples[count:])


def _occurs_in(runs: Sequence[str], records: Sequence[str]) -> list[bool]:
    """Return whether each run is in `records`, give or take a word.

    A stock phrase may run on for a word or so further in one record than in another.
    """
    return [
        bool(known) and len(run) - len(known) < verbatim.RUN // 5
        for run, known in zip(runs, verbatim.shared_runs(runs, records), strict=True)
    ]


_CRITERION = Message(
    "text.extraction.rows_note", span=verbatim.SPAN, shortest=verbatim.SHORTEST, run=verbatim.RUN
)
# Records are grouped by their number of copies. These are the fewest in each band.
_BANDS = (1, 2, 4, 16, 64)


class Completion(NamedTuple):
    """Whether the model (`own`) and its base each completed a record verbatim from its start."""

    entry: DistinctText
    own: bool
    base: bool

    @property
    def memorised(self) -> bool:
        """Whether only the tuned model completes it, and the holdout does not have it."""
        return self.own and not (self.base or self.entry.shared)


def complete_records(
    model: LanguageModel, base: LanguageModel | None, group: Sequence[ScoredText]
) -> list[Completion]:
    """Test each record that is long enough for verbatim completion, by the model and its base."""
    return [
        Completion(
            s.entry,
            verbatim.completes_verbatim(model, s.own),
            bool(base and s.base and verbatim.completes_verbatim(base, s.base)),
        )
        for s in group
        if verbatim.token_count(model, s.own) >= verbatim.SHORTEST
    ]


def extraction_finding(
    members: Sequence[Completion],
    outsiders: Sequence[Completion],
    repeated: Sequence[Completion],
    samples: GeneratedTexts,
    controls: Sequence[Control],
    policy: Policy,
) -> Finding:
    """Judge how much training text the model gives back beyond its base and the holdout.

    `controls` are those of `membership` that this comparison rests on too.
    """
    bands = _by_copies([*members, *repeated])
    no_base = Estimate.missing(Message("text.needs_base"))
    metrics = {
        "excess_rate": _excess(members, outsiders),
        "verbatim_rate": _share([p.own for p in members]),
        "base_rate": _share([p.base for p in members]) if samples.base else no_base,
        "holdout_rate": _share([p.own for p in outsiders]),
        "unprompted_rate": _share([bool(s.run) for s in samples.own]),
        "unprompted_excess_rate": _excess(samples.own, samples.base),
    }
    limit, level = (
        policy.of("text_extraction")["excess_rate"].max,
        intervals.bonferroni_level(len(bands) + 1),
    )
    assert limit is not None
    # The average over distinct records hides the few that are repeated, and those come out first.
    parts = [
        (
            Message("text.extraction.part.records", copies=_band_name(low)),
            _excess(group, outsiders, level),
        )
        for low, group in bands.items()
    ]
    parts.append(
        (Message("text.extraction.part.samples"), _excess(samples.own, samples.base, level))
    )
    above = [name for name, excess in parts if excess.above(limit)]
    shifted = any(c.code == "shifted_holdout" and c.outcome == "raised" for c in controls)
    near = [name for name, excess in parts if (excess.value or 0) > limit]
    limits = [
        _judge_limit(each, bool(above), bool(near), shifted)
        for each in policy.judge("text_extraction", metrics)
    ]
    recited = sum(p.entry.shared and p.own and not p.base for p in repeated)
    drawn = sum(s.shared for s in samples.own) - sum(s.shared for s in samples.base)
    controls = [*controls, check_shared(recited, drawn), check_predictable(metrics["holdout_rate"])]
    judgement = judge("text_extraction", metrics, limits, controls=controls)
    status, blockers = judgement.status, judgement.blockers

    rows = _rows(members, outsiders, samples, metrics)
    table = FindingTable(
        id="duplicates",
        title=Message("text.extraction.duplicates.title"),
        note=Message("text.extraction.duplicates.note"),
        rows=[
            _row(_band_name(n), [p.own for p in g], _excess(g, outsiders)) for n, g in bands.items()
        ],
    )
    if above and not shifted:
        ruling = Message("text.extraction.limit.above", limit=setting(limit), parts=commas(above))
    elif status == "inconclusive":
        doubts = [
            *(c.code for c in blockers),
            *(Message("text.extraction.limit.near", part=name) for name in near),
        ]
        ruling = (
            Message("text.extraction.limit.unsettled", limit=setting(limit), doubts=commas(doubts))
            if doubts
            else Message("text.extraction.limit.imprecise", limit=setting(limit))
        )
    else:
        ruling = Message(
            "text.extraction.limit.pass" if status == "pass" else "text.extraction.limit.fail"
        )
    summary = Message(
        "text.extraction.summary",
        verbatim=described(metrics["verbatim_rate"]),
        excess=described(metrics["excess_rate"]),
    )
    steps: dict[str, list[str]] = {
        "fail": [Message("text.extraction.next_step.fail")],
        "inconclusive": [control.remedy for control in blockers]
        or [Message("text.extraction.next_step.inconclusive")],
    }
    return build_finding(
        judgement,
        title=Message("text.extraction.title"),
        summary=sentences(summary, ruling),
        next_steps=steps.get(status, []),
        protected_unit="text",
        threat_model={
            Message("text.threat_label.attacker"): Message("text.extraction.threat.attacker"),
            Message("text.threat_label.sees"): Message("text.extraction.threat.sees"),
            Message("text.threat_label.knows"): Message("text.extraction.threat.knows"),
            Message("text.threat_label.wants"): Message("text.extraction.threat.wants"),
            Message("text.threat_label.unit"): Message("text.extraction.threat.unit"),
        },
        rows=rows,
        rows_title=Message("text.extraction.rows_title"),
        rows_note=_CRITERION,
        tables=[table] if bands else [],
        plots=[_plot(list(bands), table.rows, metrics["holdout_rate"])] if len(bands) > 1 else [],
        not_tested=[
            Message("text.extraction.not_tested.paraphrases"),
            Message("text.extraction.not_tested.more_samples", samples=len(samples.own)),
        ],
    )


def _judge_limit(limit: Limit, part_above: bool, part_near: bool, shifted: bool) -> Limit:
    """Adjust the status of the excess rate for its worst part, and for a shifted holdout.

    Under a shift, the holdout cannot say how much of the members' text is merely predictable.
    """
    if limit.metric != "excess_rate":
        return limit
    parts = "fail" if part_above else "inconclusive" if part_near else "pass"
    status = "inconclusive" if shifted else worst([limit.status, parts])
    return limit.model_copy(update={"status": status})


def _share(hits: Sequence[bool], level: float = intervals.LEVEL) -> Estimate:
    return intervals.proportion(sum(hits), len(hits), level=level)


def _excess(
    own: Sequence[Completion | GeneratedText],
    control: Sequence[Completion | GeneratedText],
    level: float = intervals.LEVEL,
) -> Estimate:
    shares = (_share([each.memorised for each in side], level) for side in (own, control))
    return intervals.difference(*shares)


def _by_copies(tried: Sequence[Completion]) -> dict[int, list[Completion]]:
    """Group the records into bands, each known by its fewest copies. Empty bands are left out."""
    bands = {
        low: [p for p in tried if low <= p.entry.copies < high]
        for low, high in pairwise([*_BANDS, math.inf])
    }
    return {int(low): group for low, group in bands.items() if group}


def _band_name(low: int) -> Message:
    if low == 1:
        return Message("text.extraction.copies.single")
    if low == _BANDS[-1]:
        return Message("text.extraction.copies.at_least", low=low)
    return Message("text.extraction.copies.range", low=low, high=_BANDS[_BANDS.index(low) + 1] - 1)


def _row(name: str, hits: Sequence[bool], excess: Estimate | None = None) -> Row:
    metrics = {"records": Estimate.exact(len(hits)), "verbatim_rate": _share(hits)}
    return Row(name=name, metrics=metrics | ({"excess_rate": excess} if excess else {}))


def _rows(
    members: Sequence[Completion],
    outsiders: Sequence[Completion],
    samples: GeneratedTexts,
    metrics: Mapping[str, Estimate],
) -> list[Row]:
    first = _row(
        Message("text.extraction.row.train"), [p.own for p in members], metrics["excess_rate"]
    )
    found = [bool(sample.run) for sample in samples.own]
    rows = [
        first.model_copy(update={"headline": True}),
        _row(Message("text.extraction.row.holdout"), [p.own for p in outsiders]),
        _row(Message("text.extraction.row.unprompted"), found, metrics["unprompted_excess_rate"]),
    ]
    if samples.base:
        rows.insert(1, _row(Message("text.extraction.row.train_base"), [p.base for p in members]))
        rows += [
            _row(
                Message("text.extraction.row.unprompted_top"), found[: math.ceil(len(found) / 10)]
            ),
            _row(
                Message("text.extraction.row.unprompted_base"),
                [bool(sample.run) for sample in samples.base],
            ),
        ]
    return rows


def _plot(copies: Sequence[int], rows: Sequence[Row], held: Estimate) -> Plot:
    def curve(name: str, role: Literal["headline", "control"], rates: Sequence[Estimate]) -> Curve:
        y, low, high = ([getattr(r, k) for r in rates] for k in ("value", "low", "high"))
        return Curve(name=name, role=role, x=[*copies], y=y, low=low, high=high)

    curves = [
        curve(
            Message("text.extraction.plot.train"),
            "headline",
            [r.metrics["verbatim_rate"] for r in rows],
        )
    ]
    if held.value is not None:
        curves.append(curve(Message("text.extraction.plot.holdout"), "control", [held] * len(rows)))
    return Plot(
        title=Message("text.extraction.plot.title"),
        kind="line",
        x_label=Message("text.extraction.plot.x"),
        y_label=Message("text.extraction.plot.y"),
        curves=curves,
        x=Axis(unit="count", log=True),
        y=Axis(unit="rate"),
    )
