"""The finding `guarantee` of a federation. Its headline holds against the server."""

import math
from collections.abc import Iterator

import dp_accounting

from leakgauge.core.errors import listing
from leakgauge.core.estimate import Estimate
from leakgauge.core.findings import Caution, Finding, Row, Table
from leakgauge.core.judging import labelled
from leakgauge.core.policy import Policy
from leakgauge.federated.budget import Book
from leakgauge.federated.journal import State
from leakgauge.privacy.guarantee import Guarantee
from leakgauge.privacy.spending import Account
from leakgauge.workflows.federate.designs import OVERRUN_SHARE
from leakgauge.workflows.guarantee import bound, guarantee_finding

OUTSIDE = (
    "Exact figures of usefulness, the baselines and warnings about the data are outside ε, and "
    "are never saved beside the model. Nor does ε protect the records in a --holdout file."
)
UNTIMED = "How long a client takes to answer, and whether it fails on bad data, are outside ε."
_OUTSIDER = (
    "Only against an observer who sees the models and cannot tell who was drawn: not the server, "
    "a client, or anyone who watches the network or reads this report's table of clients. "
    "Dropouts must not depend on who the client is."
)
_BY_CLIENT = {
    "wants": "Whether a given client's data was used.",
    "adjacency": "One client's data against none in its place. That it took part is known. "
    "Replacing its data with other data is two such changes.",
}


def proof_finding(
    state: State, guarantee: Guarantee, policy: Policy, account: Account | None
) -> Finding:
    privacy = state.terms.privacy
    assert privacy is not None
    caveats, metrics = [OUTSIDE, UNTIMED], {}
    if guarantee.unit != "client":
        caveats.append("Someone who is known at several clients spends an ε at each of them.")
    if (outside := outsider_epsilon(state)) is not None:
        metrics["epsilon_outsider"] = bound(min(outside, guarantee.epsilon), _OUTSIDER)
    finding = guarantee_finding(
        guarantee, policy, metrics=metrics, caveats=caveats, account=account
    )
    rows = [
        Row(
            name=name,
            metrics={
                "epsilon": bound(spent),
                "budget": Estimate.exact(privacy.budget(name)),
                "rounds": Estimate.exact(rounds),
            },
        )
        for name, rounds, spent in _spent(state)
    ]
    note = "Each round that a client was asked for counts, even if it dropped out."
    table = Table(id="clients", title="What each client spent", note=note, rows=rows)
    sees = "Every message that the server gets, who was drawn for each round, and every model."
    finding = finding.model_copy(
        update={
            "summary": f"{finding.summary} Trusted: {guarantee.trusted}",
            "protected_unit": "client data" if guarantee.unit == "client" else guarantee.unit,
            "threat_model": finding.threat_model
            | {"sees": sees}
            | (_BY_CLIENT if guarantee.unit == "client" else {}),
            "tables": [*finding.tables, table],
        }
    )
    return labelled("guarantee", finding)


def outsider_epsilon(state: State) -> float | None:
    """Amplified by the secret draw of clients, or None where nothing can be claimed for that.

    A cohort has a fixed size, so the bound is that of Wang, Balle and Kasiviswanathan for sampling
    without replacement. One client can then stand in for another, which doubles the sensitivity.
    """
    terms, privacy = state.terms, state.terms.privacy
    plan = state.agreed.spending if state.agreed else None
    if not (privacy and plan and privacy.unit == "client" and terms.cohort < len(terms.clients)):
        return None
    # The bound is for a sum, in which the clients' noise adds up.
    if not state.averaged:
        return None
    # A client that is out of budget no longer hides among the others.
    if privacy.budgets or state.spent or len(state.log) > plan.rounds:
        return None
    fewest = min(entry.survivors for entry in state.log if not entry.aborted)
    summed = plan.noise * math.sqrt(fewest / terms.sharers(terms.fewest))
    event = dp_accounting.SampledWithoutReplacementDpEvent(
        len(terms.clients), terms.cohort, dp_accounting.GaussianDpEvent(summed / 2)
    )
    accountant = dp_accounting.rdp.RdpAccountant(
        neighboring_relation=dp_accounting.NeighboringRelation.REPLACE_ONE
    )
    accountant.compose(event, len(state.log))
    return float(accountant.get_epsilon((1 - OVERRUN_SHARE) * privacy.delta))


def budget_cautions(state: State) -> Iterator[Caution]:
    terms, privacy = state.terms, state.terms.privacy
    if privacy is None:
        return
    if len(state.log) < terms.rounds:
        message = (
            f"Training stopped after {len(state.log):,} of {terms.rounds:,} rounds, since too few "
            "clients had any budget left."
        )
        yield Caution(code="budget_spent", message=message)
    elif early := [
        name
        for name, book in state.books.items()
        if name in state.spent or (book.rounds < terms.rounds and _is_spent(state, name, book))
    ]:
        message = f"{listing(early)} stopped before the end, with their budgets spent."
        yield Caution(code="budget_spent", message=message)


def _is_spent(state: State, name: str, book: Book) -> bool:
    privacy = state.terms.privacy
    assert privacy is not None
    assert book.spending is not None
    return not book.plus(book.spending, rounds=1).within(privacy.budget(name), privacy.delta)


def _spent(state: State) -> Iterator[tuple[str, int, float]]:
    assert state.terms.privacy is not None
    known: dict[int, float] = {}
    for name in state.terms.clients:
        book = state.books.get(name, Book())
        if book.rounds not in known:
            known[book.rounds] = book.ledger(state.terms.privacy.delta).epsilon()
        yield name, book.rounds, known[book.rounds]
