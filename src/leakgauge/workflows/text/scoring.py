"""The one pass of each model over the cohort."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

from leakgauge.core.progress import Progress
from leakgauge.models.language.model import LanguageModel
from leakgauge.models.language.reading import Reading, read
from leakgauge.workflows.text.cohort import Cohort, Entry
from leakgauge.workflows.text.common import teller

_TRIED, _CHARACTERS = 8, 120


class Scored(NamedTuple):
    entry: Entry
    own: Reading
    base: Reading | None


@dataclass(frozen=True)
class Scores:
    """The cohort's three groups, less any record that has no token to predict."""

    members: Sequence[Scored]
    outsiders: Sequence[Scored]
    repeated: Sequence[Scored]

    @classmethod
    def of(
        cls, model: LanguageModel, base: LanguageModel | None, cohort: Cohort, progress: Progress
    ) -> Self:
        groups = (cohort.members, cohort.outsiders, cohort.repeated)
        texts = [entry.text for group in groups for entry in group]
        own = iter(read(model, texts, teller(progress, "Scoring the model")))
        theirs = iter(read(base, texts, teller(progress, "Scoring the base")) if base else ())
        scored = ([Scored(e, next(own), next(theirs, None)) for e in group] for group in groups)
        return cls(*([s for s in group if _has_tokens(s)] for group in scored))


def _has_tokens(scored: Scored) -> bool:
    return all(len(reading.log_probs) for reading in (scored.own, scored.base) if reading)


def base_readings(group: Sequence[Scored]) -> list[Reading]:
    """Empty without a base model."""
    return [scored.base for scored in group if scored.base]


def opened(model: LanguageModel, cohort: Cohort) -> LanguageModel:
    """The model with the start token, or none, that suits it best.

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
        readings = read(replace(model, prefix_tokens=opening), texts)
        # Without an opening the first token is not predicted, so it counts for none.
        return -sum(float(reading.log_probs[len(opening) :].sum()) for reading in readings)

    return replace(model, prefix_tokens=min(openings, key=surprise))


def opened_like(base: LanguageModel, model: LanguageModel) -> LanguageModel:
    """Both must predict the same tokens for their losses to be compared."""
    same = base.tokenizer.get_vocab() == model.tokenizer.get_vocab()
    return (
        replace(base, prefix_tokens=model.prefix_tokens)
        if same or not model.prefix_tokens
        else base
    )
