"""Choose the members and non-members of a text audit, and score them with each model."""

import math
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import cycle
from typing import NamedTuple, Self

from leakgauge.commands.audit.controls import OVERLAP_LIMIT
from leakgauge.commands.text.plant import Canary
from leakgauge.commands.text.shared import MAX_SCORED, progress_counter
from leakgauge.data.texts import Corpus, canonical
from leakgauge.messages import Message
from leakgauge.models.hf.model import LanguageModel, TokenScores, score_tokens
from leakgauge.report.formatting import percent, setting
from leakgauge.report.schema import Control
from leakgauge.runtime.progress import Progress
from leakgauge.stats.seeds import stream

SPLIT_AGAIN = Message("text.control.overlap.remedy")
_MOST_REPEATED = 100


class DistinctText(NamedTuple):
    """A text of a corpus, with its first line and its copies. It is `shared` if in both sets."""

    text: str
    line: int
    copies: int
    shared: bool


@dataclass(frozen=True, kw_only=True)
class TextCohort:
    """The members and non-members that a text audit scores, and where the canaries were found.

    Attributes:
        members: A uniform sample of the training texts that are not shared.
        outsiders: The non-members, sampled in the same way from the holdout.
        repeated: The most repeated and the shared texts, which a uniform sample would miss.
        train: Every distinct training text, canaries aside.
        holdout: The held-out texts that are not shared.
        planted: How many training records hold each canary.
        leads: What stands before each canary in its record, such as a template's opening.
    """

    members: Sequence[DistinctText]
    outsiders: Sequence[DistinctText]
    repeated: Sequence[DistinctText]
    train: Sequence[str]
    holdout: Sequence[str]
    shared: Sequence[str]
    planted: Mapping[Canary, int]
    leads: Mapping[Canary, str]
    overlap: Control

    @classmethod
    def of(
        cls,
        train: Corpus,
        holdout: Corpus | None,
        canaries: Sequence[Canary],
        *,
        most: int,
        seed: int,
    ) -> Self:
        """Remove duplicates and canaries from both sets, and draw up to `most` texts of each."""
        inside, outside = _distinct_texts(train), _distinct_texts(holdout) if holdout else {}
        planted, leads = _remove_canaries(inside, canaries)
        _remove_canaries(outside, canaries)
        for key in inside.keys() & outside.keys():
            for side in (inside, outside):
                side[key] = side[key]._replace(shared=True)

        def drawn(side: Mapping[str, DistinctText], purpose: str) -> list[DistinctText]:
            own = [entry for entry in side.values() if not entry.shared]
            return [own[at] for at in sorted(stream(seed, purpose).permutation(len(own))[:most])]

        members = drawn(inside, "text members")
        taken = {entry.line for entry in members}
        rest = (e for e in inside.values() if (e.copies > 1 or e.shared) and e.line not in taken)
        return cls(
            members=members,
            outsiders=drawn(outside, "text outsiders"),
            repeated=sorted(rest, key=lambda entry: -entry.copies)[: min(_MOST_REPEATED, most)],
            train=list(inside),
            holdout=[key for key, entry in outside.items() if not entry.shared],
            shared=[key for key, entry in outside.items() if entry.shared],
            planted=planted,
            leads=leads,
            overlap=_check_overlap([*inside.values()], [*outside.values()]),
        )


def _distinct_texts(corpus: Corpus) -> dict[str, DistinctText]:
    entries: dict[str, DistinctText] = {}
    for text, line in zip(corpus.records, corpus.numbers, strict=True):
        first = entries.get(key := canonical(text)) or DistinctText(
            text[:MAX_SCORED], line, 0, False
        )
        entries[key] = DistinctText(first.text, first.line, first.copies + 1, False)
    return entries


def _remove_canaries(
    entries: dict[str, DistinctText], canaries: Sequence[Canary]
) -> tuple[dict[Canary, int], dict[Canary, str]]:
    """Remove the records that hold a canary, and give their number and the usual lead-in.

    Users may have added to the lines. The controls borrow the planted ones' lead-ins.
    """
    counts, joined, leads = Counter[Canary](), "\n".join(entries), {}
    for canary in canaries:
        text, end, before = canonical(canary.text), 0, Counter[str]()
        spaced = re.compile(r"\s+".join(map(re.escape, text.split())))
        while (at := joined.find(text, end)) >= 0:
            end = joined.find("\n", at)
            end = len(joined) if end < 0 else end
            key = joined[joined.rfind("\n", 0, at) + 1 : end]
            counts[canary] += entries[key].copies
            before[spaced.split(entries[key].text, 1)[0]] += entries[key].copies
            entries[key] = entries[key]._replace(shared=True)
        if before:
            leads[canary] = before.most_common(1)[0][0]
    # Only now, since one record may hold several.
    for key in [key for key, entry in entries.items() if entry.shared]:
        del entries[key]
    borrowed = cycle([*leads.values()] or [""])
    leads |= {canary: next(borrowed) for canary in canaries if canary not in leads}
    return {canary: counts[canary] for canary in canaries}, leads


def _check_overlap(inside: Sequence[DistinctText], outside: Sequence[DistinctText]) -> Control:
    """Check that the two sets share no more records than chance explains.

    Headings and stock phrases fall in both sets about as often as they repeat within one.
    """
    control = partial(Control, code="overlap", title=Message("text.control.overlap.title"))
    if not (inside and outside):
        return control(outcome="not_tested", message=Message("text.control.overlap.not_tested"))
    held, both = (sum(e.copies for e in outside if e.shared or not only) for only in (False, True))
    expected = held * sum(e.copies for e in inside if e.copies > 1) / sum(e.copies for e in inside)
    beyond = math.ceil(both - expected - 3 * math.sqrt(expected))
    if beyond <= 0:
        return control(outcome="holds", message=Message("text.control.overlap.holds"))
    serious = beyond / held > OVERLAP_LIMIT
    return control(
        outcome="raised" if serious else "noted",
        message=Message("text.control.overlap.found", records=beyond, share=percent(beyond / held)),
        remedy=SPLIT_AGAIN
        if serious
        else Message("text.control.overlap.tolerated", limit=setting(OVERLAP_LIMIT)),
    )


_TRIED, _CHARACTERS = 8, 120


class ScoredText(NamedTuple):
    """A text with its token scores under the model (`own`) and under its base."""

    entry: DistinctText
    own: TokenScores
    base: TokenScores | None


@dataclass(frozen=True)
class ScoredCohort:
    """A cohort's three groups with their token scores, less records with no token to predict."""

    members: Sequence[ScoredText]
    outsiders: Sequence[ScoredText]
    repeated: Sequence[ScoredText]

    @classmethod
    def of(
        cls,
        model: LanguageModel,
        base: LanguageModel | None,
        cohort: TextCohort,
        progress: Progress,
    ) -> Self:
        groups = (cohort.members, cohort.outsiders, cohort.repeated)
        texts = [entry.text for group in groups for entry in group]
        own = iter(score_tokens(model, texts, progress_counter(progress, "Scoring the model")))
        theirs = iter(
            score_tokens(base, texts, progress_counter(progress, "Scoring the base"))
            if base
            else ()
        )
        scored = ([ScoredText(e, next(own), next(theirs, None)) for e in group] for group in groups)
        return cls(*([s for s in group if _has_tokens(s)] for group in scored))


def _has_tokens(scored: ScoredText) -> bool:
    return all(len(reading.log_probs) for reading in (scored.own, scored.base) if reading)


def base_scores(group: Sequence[ScoredText]) -> list[TokenScores]:
    """Return the base model's token scores for `group`, or an empty list without a base."""
    return [scored.base for scored in group if scored.base]


def with_best_start_token(model: LanguageModel, cohort: TextCohort) -> LanguageModel:
    """Return the model with the start token, or none, that gives the lowest loss.

    Trainers differ in what they put before a record, and with the wrong one a model may seem to
    have forgotten it. Both sets take part in the choice, and of the canaries only the contexts.
    """
    marks = (model.tokenizer.bos_token_id, model.tokenizer.eos_token_id)
    openings = dict.fromkeys([*((mark,) for mark in marks if mark is not None), ()])
    texts = [
        *(e.text[:_CHARACTERS] for g in (cohort.members, cohort.outsiders) for e in g[:_TRIED]),
        *(
            (cohort.leads[canary][:_CHARACTERS] + canary.context).rstrip()
            for canary in list(cohort.planted)[: _TRIED // 2]
        ),
    ]

    def surprise(opening: tuple[int, ...]) -> float:
        readings = score_tokens(replace(model, prefix_tokens=opening), texts)
        # Without an opening the first token is not predicted, so it counts for none.
        return -sum(float(reading.log_probs[len(opening) :].sum()) for reading in readings)

    return replace(model, prefix_tokens=min(openings, key=surprise))


def with_same_start_token(base: LanguageModel, model: LanguageModel) -> LanguageModel:
    """Return the base with the model's start token, where their vocabularies allow it.

    Both must predict the same tokens for their losses to be compared.
    """
    same = base.tokenizer.get_vocab() == model.tokenizer.get_vocab()
    return (
        replace(base, prefix_tokens=model.prefix_tokens)
        if same or not model.prefix_tokens
        else base
    )
