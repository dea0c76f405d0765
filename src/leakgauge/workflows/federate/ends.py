"""The reports of a deployment: the server's, and each site's own."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial

import numpy as np
from pydantic import JsonValue

from leakgauge.core import intervals
from leakgauge.core.estimate import Estimate
from leakgauge.core.findings import Finding, ReportData, Row
from leakgauge.core.policy import Policy
from leakgauge.core.progress import Progress
from leakgauge.crypto.formats import Data, Malformed
from leakgauge.crypto.keys import PublicKey
from leakgauge.crypto.masks import digest
from leakgauge.federated.budget import Book
from leakgauge.federated.journal import Entry, Journal, State
from leakgauge.federated.learner import in_form
from leakgauge.federated.messages import log
from leakgauge.federated.orders import Agreed, Weights
from leakgauge.federated.store import FileStore
from leakgauge.federated.sums.outcome import Outcome
from leakgauge.federated.sums.server import Server
from leakgauge.federated.transport import Transport
from leakgauge.models.neural.card import Card
from leakgauge.privacy.guarantee import PersonUnit
from leakgauge.workflows import provenance
from leakgauge.workflows.federate.baselines import Baselines, comparison
from leakgauge.workflows.federate.coordinator import coordinate
from leakgauge.workflows.federate.deployed import Holdings
from leakgauge.workflows.federate.folder import FULL_REPORT, Folder
from leakgauge.workflows.federate.parties import CHECKPOINT
from leakgauge.workflows.federate.product import blank, guarantee_of, model_of, network_of
from leakgauge.workflows.federate.proof import OUTSIDE, UNTIMED
from leakgauge.workflows.federate.reporting import Result, provenance_of, result_of
from leakgauge.workflows.federate.usefulness import utility_finding
from leakgauge.workflows.guarantee import guarantee_finding
from leakgauge.workflows.scores import finite_outputs, score, score_name
from leakgauge.workflows.unsaved import withheld

_NOT_POOLED = Estimate.missing("In a deployment the data is never in one place.")
_STOPPING = "A server that picks when to stop, by what it has seen, is bound only by the budget."


class Figures(Data):
    """What a site may release."""

    metrics: dict[str, Estimate]


def site_result(
    folder: Folder, holdings: Holdings, agreed: Agreed, weights: Weights, book: Book | None
) -> tuple[Result, Figures]:
    """Its ε is worked out from its own book, whatever the server says."""
    terms, code, policy = folder.terms, holdings.code(), Policy.load(None)
    training, testing = (in_form(r, agreed.form) for r in (holdings.training(), holdings.testing()))
    network = network_of(agreed, code, weights)
    network = replace(network, metadata=_vouched(network.metadata, folder, agreed, book))
    product, card = network.artifact(training), network.metadata
    alone = Baselines(terms, card, code).alone(training, testing)
    metrics = comparison(finite_outputs(product.model, testing), alone, testing)
    sizes = {"records": Estimate.exact(len(training)), "tested": Estimate.exact(len(testing))}
    shown = metrics | {f"pooled_{score_name(terms.regression)}": _NOT_POOLED} | sizes
    release = folder.settings.share_accuracy and _first_model(folder, agreed, weights)
    told = "were released to the server" if release else "stay with it"
    findings = {"utility": utility_finding(shown, policy, note=f"This site's figures {told}.")}
    if book and terms.privacy and card.guarantee:
        guarantee = card.guarantee.model_copy(update={"ledger": book.ledger(terms.privacy.delta)})
        caveats = [OUTSIDE, UNTIMED, _STOPPING]
        findings["guarantee"] = guarantee_finding(guarantee, policy, caveats=caveats)

    def report(findings: dict[str, Finding], data: JsonValue) -> ReportData:
        title = f"Federated training of {terms.model} at {folder.party.name}"
        made = provenance_of(terms, card, product, {}) | {"data": data}
        return ReportData.of(title, findings, provenance=made)

    whole, saved = report(findings, provenance.of_data(holdings.data, holdings.member)), None
    if terms.privacy:
        covered = findings | {"utility": _kept_apart(policy)}
        saved = report(covered, provenance.of_private_data(holdings.data))
    return Result(whole, product, saved), Figures(metrics=sizes | metrics if release else {})


def _kept_apart(policy: Policy) -> Finding:
    steps = [f"Read it in the folder {FULL_REPORT}."]
    return withheld("utility", "Usefulness", policy).model_copy(update={"next_steps": steps})


def _vouched(card: Card, folder: Folder, agreed: Agreed, book: Book | None) -> Card:
    """The guarantee is in the site's own terms, with an ε of at least what it spent itself."""
    terms, guarantee = folder.terms, None
    if book and terms.privacy:
        ledger = book.ledger(terms.privacy.delta)
        told = card.guarantee.ledger if card.guarantee else ledger
        if told.delta == ledger.delta and told.epsilon() > ledger.epsilon():
            ledger = told
        guarantee = guarantee_of(terms, agreed, ledger, person=_person_unit(folder))
    return card.model_copy(update={"guarantee": guarantee})


def _person_unit(folder: Folder) -> PersonUnit | None:
    """No site sees another's ids, so a person may be at several and spend an ε at each."""
    return None if folder.run.person is None else "person at one client"


def _first_model(folder: Folder, agreed: Agreed, weights: Weights) -> bool:
    """Exact scores of many models, each chosen by the server, would spell out the holdout."""
    store = FileStore(folder.path / "release.state")
    mark = digest("released", agreed.to_bytes(), weights.tobytes())
    return store.swap(b"", mark) or store.load() == mark


def serve(folder: Folder, transport: Transport, progress: Progress) -> Result:
    """Run the server's side, or go on with it."""
    run, holdings, policy = folder.run, Holdings(folder), Policy.load(None)
    terms, code, place = run.terms, holdings.code(), folder.path / CHECKPOINT
    journal = Journal.read(place) or Journal(State(run=run.name, terms=terms), place)
    holdout = holdings.data.records if folder.settings.data else None

    def scored() -> Estimate | None:
        agreed, weights = journal.state.agreed, journal.models[0]
        if holdout is None or agreed is None or not isinstance(weights, np.ndarray):
            return None
        records = in_form(holdout, agreed.form)
        outputs = finite_outputs(model_of(agreed, code, weights, records), records)
        return score(outputs, records)

    def observe(entry: Entry, outcome: Outcome) -> Entry:
        return entry.model_copy(update={"score": scored()})

    server = Server(party=folder.party, transport=transport, key=folder.key(PublicKey))
    ending = coordinate(server, journal, code, observe, progress, person=_person_unit(folder))
    card, name = Card.model_validate_json(ending.agreed.card), score_name(terms.regression)
    product, weights = None, journal.models[0]
    if isinstance(weights, np.ndarray):
        like = blank(ending.agreed.form, card.classes)
        product = network_of(ending.agreed, code, weights).artifact(like)
    clients = _released(ending.released, name)
    own = scored()
    metrics = {
        name: own or _overall(clients, name, len(terms.clients)),
        f"pooled_{name}": _NOT_POOLED,
        f"alone_{name}": _overall(clients, f"alone_{name}", len(terms.clients)),
    }
    note = f"{len(clients)} of {len(terms.clients)} sites released their own figures."
    if own:
        # The sites' figures are on other records.
        metrics[f"alone_{name}"] = Estimate.missing("Not measured on the server's holdout.")
    useful = utility_finding(metrics, policy, clients=clients, log=journal.state.log, note=note)
    settings = {"person": run.person, "transport": "Flower"}
    report = partial(result_of, card=card, product=product, policy=policy, settings=settings)
    whole = report(journal.state, useful=useful)
    if terms.privacy is None:
        return whole
    # What sites chose to release is exact.
    covered = report(journal.state.covered, useful=_kept_apart(policy) if clients else useful)
    return replace(whole, saved=covered.report)


def _released(answers: Mapping[str, bytes], name: str) -> list[Row]:
    rows, known = [], ("records", "tested", name, f"alone_{name}", f"{name}_gain")
    for site, raw in answers.items():
        try:
            metrics = Figures.parse(raw).metrics if raw else {}
        except Malformed as error:
            log.warning("Dropped the figures of %s: %s", site, error)
            continue
        if metrics.keys() == set(known):
            rows.append(Row(name=site, metrics={key: metrics[key] for key in known}))
    return rows


def _overall(rows: list[Row], key: str, sites: int) -> Estimate:
    """Over all the sites' held-out records, if every one of them has released its accuracy."""
    parts = [(row.metrics[key].value, row.metrics[key].n) for row in rows]
    sound = [
        (value, n) for value, n in parts if value is not None and 0 <= value <= 1 and n and n > 0
    ]
    if len(sound) < sites or "accuracy" not in key:
        return Estimate.missing("Each site's own figure stays with it unless it releases it.")
    return intervals.proportion(sum(value * n for value, n in sound), sum(n for _, n in sound))
