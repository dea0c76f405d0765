"""Attribute inference (Fredrikson et al. 2014), against imputation (Jayaraman and Evans 2022).

The attacker knows a person's other inputs, their label and whether they were in training, and has
other people's records with the secret. They try each value of the secret on the model, which costs
a query each, and learn from those other people what the answers say about the true one.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.special import log_expit, log_softmax
from sklearn.ensemble import HistGradientBoostingClassifier

from leakgauge.attacks.queries import floor_log_probabilities
from leakgauge.data.splits import stratified_unit_folds
from leakgauge.models.signals import log_odds
from leakgauge.stats.arrays import Floats, Ints, Mask, Values
from leakgauge.stats.seeds import stream, subseed
from leakgauge.stats.units import Units


@dataclass(frozen=True, kw_only=True)
class AttributeView:
    """What the attacker knows of some records. Their secrets are not in it.

    Attributes:
        facts: The other inputs, and last the label. Those marked `categorical` are small codes.
        clues: From `model_signals`, by record, value of the secret and kind of signal.
        person: Whose each record is.
    """

    facts: Floats
    categorical: Mask
    clues: Floats
    member: Mask
    person: Ints

    @property
    def units(self) -> Units:
        return Units.of(self.person, len(self.person))

    def take(self, rows: Ints) -> Self:
        own = ("facts", "clues", "member", "person")
        return replace(self, **{name: getattr(self, name)[rows] for name in own})


def model_signals(answers: Sequence[Sequence[Floats]], labels: Values) -> Floats:
    """Return how well the model fits each record's label under each value of the secret.

    `answers` holds, for each value, the outputs for each way of writing it into the records.
    """
    regression = answers[0][0].shape[1] == 1

    def fit(outputs: Floats) -> Floats:
        if regression:
            return np.asarray(-np.abs(outputs[:, 0] - labels))
        return np.clip(log_odds(outputs, labels), -40, 40)

    fits = [np.array([fit(outputs) for outputs in tried]) for tried in answers]
    best, usual = (np.array([f(each, axis=0) for each in fits]).T for f in (np.max, np.mean))
    # A model that never took the secret can only reveal it through the prediction itself.
    first = [floor_log_probabilities(tried[0]) for tried in answers]
    said = np.array([each[:, 0] if regression else each.argmax(axis=1) for each in first]).T
    scales = [best, usual] if regression else [best, np.exp(log_expit(usual))]
    return np.stack([best, said, *map(_margin, scales)], axis=-1)


def _margin(scores: Floats) -> Floats:
    """Each value's score less that of its best rival."""
    ordered = np.sort(scores, axis=1)
    top, second = ordered[:, -1:], ordered[:, -2:-1]
    return np.asarray(scores - np.where(scores == top, second, top))


def infer_attribute(
    known: AttributeView, secrets: Ints, asked: AttributeView, *, personal: bool, seed: int
) -> tuple[Floats, Floats]:
    """Return each secret value's log-probability for `asked`: by imputation, and with the model.

    A secret of -1 is none of the values tried. A `personal` one is the same in all of a person's
    records, so their evidence is pooled.
    """
    values = known.clues.shape[1]
    fold = stratified_unit_folds(secrets, known.units, 2, stream(seed, "imputation folds"))
    practice, prior = np.empty((len(secrets), values)), np.zeros((len(asked.facts), values))
    for half in (0, 1):
        rows = np.flatnonzero((fold != half) & (secrets >= 0))
        both = np.concatenate([known.facts[fold == half], asked.facts])
        guessed = _impute(known.take(rows), secrets[rows], both, seed)
        practice[fold == half] = guessed[: -len(prior)]
        prior += guessed[-len(prior) :] / 2

    def posterior(informed: bool) -> Floats:
        """Score every value. With and without the model, this last step is the same."""
        right = (secrets[:, None] == np.arange(values)).ravel()
        weigher = _booster(seed).fit(_pairs(known, practice, informed, personal), right)
        odds = weigher.decision_function(_pairs(asked, prior, informed, personal))
        scores = log_expit(odds.reshape(prior.shape))
        return np.asarray(log_softmax(_by_person(scores, asked) if personal else scores, axis=1))

    return posterior(False), posterior(True)


def _booster(seed: int, categorical: Mask | None = None) -> HistGradientBoostingClassifier:
    return HistGradientBoostingClassifier(
        max_iter=40,
        learning_rate=0.15,
        max_leaf_nodes=12,
        min_samples_leaf=30,
        l2_regularization=5.0,
        early_stopping=False,
        categorical_features=categorical,
        random_state=subseed(seed, "attribute"),
    )


def _impute(known: AttributeView, secrets: Ints, facts: Floats, seed: int) -> Floats:
    """Return each value's log-probability, predicted from the other inputs and the label."""
    chances, seen = np.zeros((len(facts), known.clues.shape[1])), np.unique(secrets)
    if len(seen) > 1:
        imputer = _booster(seed, known.categorical).fit(known.facts, secrets)
        chances[:, seen] = imputer.predict_proba(facts)
    return np.asarray(np.log(chances + 1e-6))


def _by_person(values: Floats, people: AttributeView) -> Floats:
    """Replace each record's values with the mean over that person's records."""
    units = people.units
    return np.asarray(units.mean(values.T).T[units.codes])


def _pairs(people: AttributeView, prior: Floats, informed: bool, personal: bool) -> Floats:
    """Build the attack classifier's input, with a row for each record and candidate value."""
    # With the members' clues apart, one split finds what holds for them, however few they are.
    apart = people.clues[..., -2:] * people.member[:, None, None]
    evidence = np.dstack([prior, people.clues, apart] if informed else [prior])
    if personal:
        evidence = np.dstack([evidence, _by_person(evidence, people)])
    context = (np.arange(prior.shape[1]), people.facts[:, -1:], people.member[:, None])
    table = np.dstack([evidence, *(np.broadcast_to(each, prior.shape) for each in context)])
    return table.reshape(-1, table.shape[-1])
