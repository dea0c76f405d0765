"""Made-up parties, and a way to train them that skips the report."""

import numpy as np
import pandas as pd
from scipy.special import expit

from leakgauge.commands.vertical.parties import read_parties
from leakgauge.commands.vertical.training import (
    Participants,
    SharedPeople,
    TrainingPlan,
    train_jointly,
)
from leakgauge.data.tables import ReadOptions
from leakgauge.dp.entropy import Entropy

ROLES = {"id": "traveller", "label": "flew"}


def everyone(count, seed=0):
    random = np.random.default_rng(seed)
    age, fare, trips = random.normal(size=(3, count))
    card = random.choice(["gold", "none", "young"], count)
    logit = 0.7 * age + 1.5 * fare - trips + 1.5 * (card == "gold") - 1
    return pd.DataFrame(
        {
            "traveller": [f"TRV-{number:05}" for number in range(count)],
            "age": 40 + 10 * age,
            "flew": np.where(random.random(count) < expit(logit), "yes", "no"),
            "fare": 80 + 20 * fare,
            "trips": trips,
            "card": card,
        }
    )


def divided(people, lacking=0):
    """In different orders. Each party lacks `lacking` of the other's people."""
    airline = people[["traveller", "age", "flew"]][lacking:]
    railway = people.drop(columns=["age", "flew"])[: len(people) - lacking]
    return {
        "airline": airline.sample(frac=1, random_state=1),
        "railway": railway.sample(frac=1, random_state=2),
    }


def trained(frames, *, start=None, watch=None, **settings):
    """For parties that have the same people. `watch` gets each request and may replace it."""
    parties = read_parties(frames, start or {}, **ROLES, drop=(), options=ReadOptions())
    settings = TrainingPlan(**settings)
    cast, shared = Participants.simulated(parties, settings.model), sorted(parties.leader.ids)
    for name, partner in cast.partners.items():
        partner.aligner.shared = shared
        if watch:
            respond = cast.talk.transport.parties[name]
            cast.talk.transport.parties[name] = lambda raw, respond=respond: watch(raw, respond)
    return train_jointly(cast, SharedPeople(parties, shared, 0), settings, Entropy.seeded(0))


def values(report, finding):
    metrics = report.to_dict()["findings"][finding]["metrics"]
    return {name: estimate["value"] for name, estimate in metrics.items()}


def codes(report):
    return {warning["code"] for warning in report.to_dict()["warnings"]}
