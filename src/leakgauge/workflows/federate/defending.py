"""The server's rule against bad clients, and the clean run that it is measured against."""

import math
from dataclasses import replace

import numpy as np

from leakgauge.core.arrays import Floats
from leakgauge.core.errors import InputError
from leakgauge.core.progress import Progress
from leakgauge.core.records import Records
from leakgauge.federated import robust
from leakgauge.federated.journal import Journal, State
from leakgauge.federated.rounds import Applied, Combine
from leakgauge.federated.sums.outcome import Outcome
from leakgauge.models.base import Model
from leakgauge.workflows.federate.contest import Contest
from leakgauge.workflows.federate.coordinator import coordinate
from leakgauge.workflows.federate.parties import Simulated
from leakgauge.workflows.federate.product import model_of
from leakgauge.workflows.scores import finite_outputs

DIVERGED = "Training diverged. Try a lower --param learning_rate."


def combiner(contest: Contest, parties: Simulated, validation: Records) -> Combine:
    def combine(outcome: Outcome, applied: Applied) -> robust.Combined:
        agreed, y = parties.journal.state.agreed, validation.y
        assert agreed is not None
        assert outcome.updates is not None

        def score(update: Floats) -> float:
            model = model_of(agreed, parties.code, applied(update), validation)
            if (outputs := finite_outputs(model, validation)) is None:
                return -math.inf
            if validation.classes is None:
                return float(1 - np.mean((outputs[:, 0] - y) ** 2) / (y.var() or 1))
            return float(np.mean(outputs.argmax(axis=1) == y))

        updates = [outcome.updates[name] for name in outcome.survivors]
        return robust.combine(
            contest.aggregate,
            np.stack([update.values for update in updates]),
            np.array([update.weight for update in updates]),
            tolerate=contest.tolerate or 0,
            score=score,
        )

    return combine


def clean_run(parties: Simulated, holdout: Records, progress: Progress) -> Model:
    """The same clients, batches and dropouts, all honest and averaged. Nothing of it is stored."""
    state = parties.journal.state
    # A protected sum is the same but for rounding, and slower.
    terms = state.terms.model_copy(update={"protect": "none"})
    journal = Journal(State(run=state.run, terms=terms, agreed=state.agreed))
    ending = coordinate(
        replace(parties, journal=journal, key=None, bad=None).server(),
        journal,
        parties.code,
        lambda entry, outcome: entry,
        lambda step: progress(replace(step, name="Rounds of the clean run")),
        person=None if holdout.person is None else "person",
    )
    weights = journal.models[0]
    assert isinstance(weights, np.ndarray)
    model = model_of(ending.agreed, parties.code, weights, holdout)
    if finite_outputs(model, holdout) is None:
        raise InputError(DIVERGED)
    return model
