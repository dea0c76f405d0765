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
from leakgauge.dp.calibration import Calibration
from leakgauge.dp.guarantee import Guarantee, PersonUnit, rough_count
from leakgauge.errors import listing
from leakgauge.federated.horizontal.budget import BudgetUsage
from leakgauge.federated.horizontal.checkpoint import ServerState
from leakgauge.federated.horizontal.config import RunConfig
from leakgauge.federated.horizontal.instructions import RecordLayout, TrainingSetup, Weights
from leakgauge.federated.horizontal.local_sgd import assign, flatten
from leakgauge.federated.secagg.encoding import SCHEMES
from leakgauge.messages import Message, sentences
from leakgauge.models.torch.calibration import apply_calibration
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
    apply_calibration(module, card.calibration)
    return TrainedNetwork(module.eval(), card, None if code is None else code.state_dict())


def model_of(
    agreed: TrainingSetup, code: nn.Module | None, weights: Weights, records: Records
) -> TorchModel:
    network = network_of(agreed, code, weights)
    return ModelFactory(network.metadata).wrap(network.module, records)


def final_setup(
    state: ServerState, *, person: PersonUnit | None, person_column: str | None = None
) -> TrainingSetup:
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
        if guarantee.unit == "person":
            guarantee = guarantee.model_copy(update={"person_column": person_column})
    # A resumed run cannot pay for another. The first serves unless most rounds came after it.
    if state.calibration and 2 * state.calibration[1] >= len(state.log):
        fitted = Calibration.model_validate_json(state.calibration[0])
        card = card.model_copy(update={"calibration": fitted})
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
    guarantee = Guarantee(
        epsilon=ledger.epsilon(),
        ledger=ledger,
        unit=person if person and privacy.unit == "record" else privacy.unit,
        units=agreed.total if privacy.unit == "client" else rough_count(agreed.total),
    )
    return with_assumptions(guarantee, terms, agreed)


def with_assumptions(guarantee: Guarantee, terms: RunConfig, agreed: TrainingSetup) -> Guarantee:
    """Return `guarantee` with what it takes as public and whom it trusts, as messages.

    A model's metadata stores only their English, so one that was read back needs this again.
    """
    public = _public_facts(terms, agreed, by_person=guarantee.unit != "record")
    return guarantee.model_copy(
        update={"public": tuple(public), "trusted": _trust_assumption(terms)}
    )


def _trust_assumption(terms: RunConfig) -> Message:
    if terms.colluders is not None:
        return Message(
            "federate.guarantee.trusted.shared_noise",
            fewest=terms.fewest,
            colluders=terms.colluders,
        )
    return sentences(
        Message("federate.guarantee.trusted.own_noise"),
        Message("federate.guarantee.trusted.encryption") if terms.protect in SCHEMES else None,
    )


def _public_facts(terms: RunConfig, agreed: TrainingSetup, *, by_person: bool) -> Iterator[Message]:
    assert terms.privacy is not None
    yield Message("federate.guarantee.public.participation")
    # A stored run may have been set up on counts without noise.
    exact = agreed.form.label is None
    if exact and terms.privacy.unit == "record":
        yield Message(
            "federate.guarantee.public.people" if by_person else "federate.guarantee.public.records"
        )
    table = agreed.form.shape is None
    yield Message(
        "federate.guarantee.public.columns" if table else "federate.guarantee.public.shape"
    )
    yield Message("federate.guarantee.public.label")
    if exact and not terms.regression and terms.label not in terms.public:
        yield Message("federate.guarantee.public.classes")
    yield Message(
        "federate.guarantee.public.settings_and_sent"
        if terms.keep < 1
        else "federate.guarantee.public.settings"
    )
    if terms.own:
        yield Message("federate.guarantee.public.network")
    if terms.public:
        yield Message("federate.guarantee.public.declared", columns=listing(terms.public, most=50))
