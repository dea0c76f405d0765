"""The user's own membership inference attacks, which `audit` treats like the built-in ones."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from leakgauge.attacks.membership.suite import MembershipAttack
from leakgauge.attacks.membership.view import MembershipView
from leakgauge.data.records import Records, take
from leakgauge.errors import InputError, first_line, quote
from leakgauge.messages import Message
from leakgauge.stats.arrays import Floats, Mask
from leakgauge.stats.seeds import stream


@dataclass(frozen=True, kw_only=True)
class AttackView:
    """What your own attack sees. It returns a score for each record, higher for a member.

    The records come in a random order, and nothing here says which of them are members.

    Attributes:
        signals: By name, the attacked model's signal for each record. A classifier has
            `confidence`, `logit`, `top`, `rival` and `entropy`; a regression has `residual` and
            `confidence`.
        reference_signals: The same for the reference models, with a row for each model.
        reference_trained_on: Whether each reference model (a row) trained on each record.
        features: The records as the model takes them, or None if only predictions were given.
        labels: Each record's class, as an index into the sorted classes, or its number.
    """

    signals: Mapping[str, Floats]
    reference_signals: Mapping[str, Floats]
    reference_trained_on: Mask
    features: Any
    labels: Any


def custom_attack(
    name: str, function: Callable[[AttackView], Any], records: Records, seed: int
) -> MembershipAttack:
    """Wrap a user's function, which is called for the target and for each reference in turn."""
    order = stream(seed, "custom attack").permutation(len(records))

    def score_one(view: MembershipView, target: int) -> Floats:
        references = view.references
        seen = AttackView(
            signals={key: view.targets[key][target, order] for key in references.signals},
            reference_signals={key: each[:, order] for key, each in references.signals.items()},
            reference_trained_on=references.included[:, order],
            features=take(records.x, order) if records.has_features else None,
            labels=view.labels[order],
        )
        try:
            shuffled = np.asarray(function(seen), dtype=float)
        except Exception as error:
            raise InputError(f"The attack {quote(name)} failed ({first_line(error)}).") from error
        if shuffled.shape != order.shape or not np.isfinite(shuffled).all():
            raise InputError(
                f"The attack {quote(name)} must return one finite score for each of the "
                f"{len(order):,} records."
            )
        return shuffled[np.argsort(order)]

    def score(view: MembershipView) -> Floats:
        return np.stack([score_one(view, row) for row in range(len(view.targets[view.main]))])

    return MembershipAttack(name, Message("membership.attack.custom"), score, lambda _: True)
