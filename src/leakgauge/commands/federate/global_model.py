"""The model that a run gives, with the card that says how it was trained and what that proves."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import nn

from leakgauge.data.records import Records
from leakgauge.dp.accounting import GaussianEvent, Ledger, max_steps_within
from leakgauge.dp.guarantee import Guarantee, PersonUnit, rough_count
from leakgauge.errors import listing
from leakgauge.federated.horizontal.budget import BudgetUsage
from leakgauge.federated.horizontal.checkpoint import ServerState
from leakgauge.federated.horizontal.config import RunConfig
from leakgauge.federated.horizontal.instructions import RecordLayout, TrainingSetup, Weights
from leakgauge.federated.horizontal.local_sgd import assign, flatten
from leakgauge.models.torch.factory import ModelFactory
from leakgauge.models.torch.metadata import FederatedSchedule, ModelMetadata
from leakgauge.models.torch.model import TorchModel
from leakgauge.models.torch.trained import TrainedNetwork


def placeholder_records(form: RecordLayout, classes: Sequence[Any] | None) -> Records:
    """Made-up records of the agreed form, for a server that holds none."""
    x: Any = np.zeros((2, *(form.shape or (len(form.columns),))), dtype=form.dtype)
    return Records(
        x=x if form.shape else pd.DataFrame(x, columns=list(form.columns)),
        y=np.zeros(2, dtype=int),
        classes=None if classes is None else np.array(classes),
    )


def initial_weights(agreed: TrainingSetup, code: nn.Module | None, seed: int) -> Weights:
    return flatten(
        ModelFactory(ModelMetadata.model_validate_json(agreed.card), code).build(seed)
    ).numpy()


def network_of(agreed: TrainingSetup, code: nn.Module | None, weights: Weights) -> TrainedNetwork:
    card = ModelMetadata.model_validate_json(agreed.card)
    module = ModelFactory(card, code).build(0)
    assign(module, torch.from_numpy(weights))
    return TrainedNetwork(module.eval(), card, None if code is None else code.state_dict())


def model_of(
    agreed: TrainingSetup, code: nn.Module | None, weights: Weights, records: Records
) -> TorchModel:
    network = network_of(agreed, code, weights)
    return ModelFactory(network.metadata).wrap(network.module, records)


def final_setup(state: ServerState, *, person: PersonUnit | None) -> TrainingSetup:
    """What was agreed, with the final card."""
    terms, agreed = state.terms, state.agreed
    assert agreed is not None
    card, done = (
        ModelMetadata.model_validate_json(agreed.card),
        sum(not e.aborted for e in state.log),
    )
    how = FederatedSchedule(
        clients=len(terms.clients), cohort=terms.cohort, rounds=done, fedsgd=terms.fedsgd
    )
    guarantee = None
    if plan := agreed.spending:
        noise = plan.noise * math.sqrt(terms.cohort / terms.sharers(terms.fewest))
        if plan.learning_rate:
            added = {"entry": GaussianEvent(noise=noise, rate=plan.rate, steps=plan.steps)}
            how = how.model_copy(update={"clip": plan.clip, **added})
        else:
            how = how.model_copy(update={"clip": plan.clip, "noise": noise / terms.cohort})
        guarantee = _guarantee(state, agreed, person=person)
    attack = state.contest.get("attack")
    card = card.model_copy(update={"averaging": how, "guarantee": guarantee, "poisoned": attack})
    return agreed.model_copy(update={"card": card.model_dump_json()})


def _guarantee(
    state: ServerState, agreed: TrainingSetup, *, person: PersonUnit | None
) -> Guarantee:
    """For a client that was drawn for every round that it could pay for, as the server can see."""
    terms, privacy = state.terms, state.terms.privacy
    assert privacy is not None
    budget = max(map(privacy.budget, terms.clients))

    def after(rounds: int) -> BudgetUsage:
        return BudgetUsage(spending=agreed.spending, rounds=rounds)

    rounds = max_steps_within(
        budget, lambda rounds: after(rounds).ledger(privacy.delta), len(state.log)
    )
    rounds = max(rounds, *(book.rounds for book in state.books.values()))
    return guarantee_of(terms, agreed, after(rounds).ledger(privacy.delta), person=person)


def guarantee_of(
    terms: RunConfig, agreed: TrainingSetup, ledger: Ledger, *, person: PersonUnit | None
) -> Guarantee:
    privacy = terms.privacy
    assert privacy is not None
    return Guarantee(
        epsilon=ledger.epsilon(),
        ledger=ledger,
        unit=person if person and privacy.unit == "record" else privacy.unit,
        units=agreed.total if privacy.unit == "client" else rough_count(agreed.total),
        public=tuple(_public_facts(terms, agreed, person=person)),
        trusted=_trust_assumption(terms),
    )


def _trust_assumption(terms: RunConfig) -> str:
    if terms.colluders is not None:
        return (
            f"Each client with its own data, and the other clients to add their shares of the "
            f"noise: no sum is opened with fewer than {terms.fewest} of them in it, of whom at "
            f"most {terms.colluders} may help the server. The server is not trusted."
        )
    text = (
        "Each client with its own data, and no one else: it adds the whole noise before anything "
        "leaves it, so ε holds against the server and the other clients."
    )
    if terms.protect in ("encrypted", "dghv"):
        text += (
            " The encryption is no part of ε, and holds only against a server that follows the "
            "protocol and that no client helps."
        )
    return text


def _public_facts(
    terms: RunConfig, agreed: TrainingSetup, *, person: PersonUnit | None
) -> Iterator[str]:
    assert terms.privacy is not None
    yield "Which clients take part, and in which rounds"
    # A stored run may have been set up on counts without noise.
    exact = agreed.form.label is None
    if exact and terms.privacy.unit == "record":
        yield f"each client's number of training {'people' if person else 'records'}, to two digits"
    named = agreed.form.shape is None
    columns = "the files' text encoding, the columns' names, and which hold numbers at each client"
    yield columns if named else "the shape and type of a record"
    yield "the label's type"
    if exact and not terms.regression and terms.label not in terms.public:
        yield "the list of classes, and at how many clients each is common"
    yield "the settings" + (", and which values a round sends" if terms.keep < 1 else "")
    if terms.own:
        yield "the network, the weights that it started from, and any encoding that you applied"
    if terms.public:
        yield f"what you declared about {listing(terms.public, most=50)}"
