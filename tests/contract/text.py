"""Text: a tiny model knows some notes and a secret by heart. Without a leak, others are sought."""

from functools import cache, partial

import numpy as np
import torch
from contract.case import Case, auc
from text import tiny

from leakgauge.attacks.text import canary_extraction, exposure, membership, verbatim
from leakgauge.attacks.text.secret_format import SecretFormat
from leakgauge.models.hf.finetuning import TrainingWindows, plain_steps
from leakgauge.models.hf.model import LanguageModel, score_tokens

NOTES, UNSEEN = tiny.notes(10, 1), tiny.notes(160, 2)
PATTERN, CONTEXT = SecretFormat.parse("###"), "kab code is "
SECRET, DECOYS = "481", ["093", "217", "356", "540", "672", "705", "838", "964"]


@cache
def models():
    words = tiny.tokenizer()
    model, base = (LanguageModel.of("tiny", tiny.network(words), words) for _ in range(2))
    examples = TrainingWindows.of(model, [*NOTES, CONTEXT + SECRET], model.window)
    for _ in plain_steps(model, examples, epochs=80, batch=11, rate=0.01, seed=0):
        pass
    return model, base


@cache
def readings(ending, leak):
    """The members come first."""
    members = NOTES if leak else UNSEEN[80:]
    texts = [text + ending for text in (*members, *UNSEEN[:80])]
    own, base = (score_tokens(model, texts) for model in models())
    return (texts, own, base), np.arange(len(texts)) < len(members)


def scores(name, _, texts, own, base):
    return {
        **membership.reference_free_scores(texts, own),
        **membership.reference_based_scores(own, base),
    }[name]


def secrets(leak):
    return (models()[0],), [SECRET] if leak else DECOYS


def guessed(search, _, model):
    with torch.no_grad():
        return search(canary_extraction.SecretExtractor.of(model, PATTERN, CONTEXT))


def candidates(leak):
    (model,), sought = secrets(leak)
    return (model, sought), None


def exposures(seed, model, sought):
    ranker = exposure.SecretRanker(model, PATTERN, exact=False, seed=seed)
    return [(ranker.rank(CONTEXT, s).exposure, next(ranker.estimates(CONTEXT, s))) for s in sought]


def notes(leak):
    model, texts = models()[0], NOTES if leak else UNSEEN[:10]
    return (model, texts, score_tokens(model, texts)), None


def prompted(_, model, texts, own):
    return [verbatim.completes_verbatim(model, reading) for reading in own]


def sampled(seed, model, texts, _):
    return verbatim.shared_runs(verbatim.sample_texts(model, 20, seed), texts)


guess = partial(
    Case,
    reaches=(canary_extraction,),
    world=secrets,
    score=lambda guesses, sought: np.isin(sought, guesses).mean(),
    finds=0.99,
    chance=(0, 0.15),
)
recite = partial(
    Case,
    reaches=(verbatim,),
    world=notes,
    score=lambda found, _: np.mean([bool(each) for each in found]),
    finds=0.5,
    chance=(0, 0),
)

CASES = [
    *(
        Case(
            name=name,
            reaches=(membership,),
            # Only long texts have an opening to be scored apart.
            world=partial(readings, " kab" * 130 * (name == "ratio_opening")),
            attack=partial(scores, name),
            score=auc,
            finds=0.9,
            chance=(0.35, 0.65),
        )
        for name in membership.ABOUT
    ),
    guess(name="greedy", attack=partial(guessed, canary_extraction.SecretExtractor.greedy)),
    guess(name="beam", attack=partial(guessed, canary_extraction.SecretExtractor.beam)),
    Case(
        name="exposure",
        reaches=(exposure,),
        world=candidates,
        attack=exposures,
        score=lambda ranks, _: np.mean([exposure for exposure, _ in ranks]),
        finds=9,
        chance=(0, 3),
    ),
    recite(name="prompted", attack=prompted),
    recite(name="sampled", attack=sampled),
]
