"""`federate` from start to finish."""

import hashlib
import json
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
from pydantic import JsonValue
from torch import nn

from leakgauge.core.arrays import Ints
from leakgauge.core.errors import InputError, listing
from leakgauge.core.findings import Caution
from leakgauge.core.policy import Policy
from leakgauge.core.progress import Progress
from leakgauge.core.words import percent
from leakgauge.data.identifiers import id_like
from leakgauge.data.labels import label_key
from leakgauge.federated.journal import Entry, Journal
from leakgauge.federated.rounds import Combine, Stopped, weighted_mean
from leakgauge.federated.sums.outcome import Outcome
from leakgauge.federated.terms import Terms
from leakgauge.models.neural.card import Card
from leakgauge.models.neural.encoding import as_given
from leakgauge.models.neural.trained import digest
from leakgauge.privacy.guarantee import PersonUnit
from leakgauge.privacy.spending import UNNAMED, Account
from leakgauge.workflows import provenance
from leakgauge.workflows.federate.bad_clients import BadClients
from leakgauge.workflows.federate.baselines import Baselines
from leakgauge.workflows.federate.benefit import Benefit
from leakgauge.workflows.federate.clients import Clients
from leakgauge.workflows.federate.contest import Contest
from leakgauge.workflows.federate.coordinator import agree, coordinate
from leakgauge.workflows.federate.defending import DIVERGED, clean_run, combiner
from leakgauge.workflows.federate.integrity import Integrity
from leakgauge.workflows.federate.parties import Simulated, open_journal, shared_key
from leakgauge.workflows.federate.product import concluded, network_of
from leakgauge.workflows.federate.reporting import Result, result_of
from leakgauge.workflows.federate.setup import DECLARE_CLASSES
from leakgauge.workflows.federate.usefulness import no_model
from leakgauge.workflows.federate.watch import Watch
from leakgauge.workflows.scores import finite_outputs
from leakgauge.workflows.unsaved import with_unsaved, withheld

# A model that would leave out the classes of more of the records than this is not trained.
_MOST_OMITTED = 0.25


@dataclass(frozen=True, kw_only=True)
class Simulation:
    clients: Clients
    terms: Terms
    code: nn.Module | None
    dropout: float
    contest: Contest | None
    baselines: bool
    policy: Policy
    progress: Progress

    def run(
        self,
        *,
        out: Path | None,
        resume: bool,
        keys: Path | None,
        warnings: list[Caution],
        settings: dict[str, JsonValue],
    ) -> Result:
        data, member = self.clients.data, self.clients.member
        if self.code is not None and not as_given(data.records.x).isfinite().all():
            raise InputError("Your network needs numbers, but some are missing. Fill them in.")
        contest, holdout = self.contest, self.clients.holdout
        bad = BadClients.of(contest, self.clients, self.terms)
        chosen = contest.settings if contest else {}
        settings = settings | {"person": data.person}
        journal = open_journal(out, self.terms, self._names(settings), chosen, resume=resume)
        records = {name: data.records.take(rows) for name, rows in self.clients.training.items()}
        key = shared_key(journal, keys)
        # `divide` has refused a private run with anyone at several clients.
        person: PersonUnit | None = None if data.person is None else "person"
        parties = Simulated(journal, records, self.code, key, self.dropout, bad)
        watch = Watch(parties, holdout)
        combine: Combine = weighted_mean
        if contest and contest.robust:
            combine = combiner(contest, parties, self.clients.validation)
        parties.check_sizes()
        account, server = self._account(journal, out, resume=resume), parties.server()

        def observe(entry: Entry, outcome: Outcome) -> Entry:
            if account:
                account.reached(len(journal.state.log))
            return watch(entry, outcome)

        try:
            agreed = agree(server, journal, self.code, self.progress)
            self._check_classes(Card.model_validate_json(agreed.card))
        except InputError:
            if account and not resume:
                ledgers = {book.ledger(account.run.delta) for book in parties.books().values()}
                account.settle(max(ledger.epsilon() for ledger in ledgers))
            raise
        try:
            coordinate(
                server, journal, self.code, observe, self.progress, person=person, combine=combine
            )
        except Stopped:
            # That is a result if the attack is to blame. If not, the clean run stops too.
            if not (bad and journal.models):
                raise
        network = network_of(concluded(journal.state, person=person), self.code, watch.weights())
        if account and network.metadata.guarantee:
            account.settle(network.metadata.guarantee.epsilon)
        product = network.artifact(data.records)
        outputs = finite_outputs(product.model, data.records)
        if outputs is None and bad is None:
            raise InputError(DIVERGED)
        integrity = None
        if contest:
            clean = product.model
            if bad or contest.robust:
                clean = clean_run(parties, holdout, self.progress)
            integrity = Integrity(contest, bad, journal.state, self.clients, product.model, clean)
            journal.note(finished=True)
            warnings = [*warnings, *integrity.cautions()]
        baselines = Baselines(self.terms, network.metadata, self.code) if self.baselines else None
        benefit = Benefit(self.clients, self.terms, baselines, self.progress)
        useful = no_model(self.policy)
        if outputs is not None:
            useful = benefit.finding(outputs, journal.state.log, self.policy)
        harm = integrity.finding(self.policy) if integrity else None
        doubts = self._cautions(network.metadata)
        report = partial(
            result_of,
            card=network.metadata,
            product=None if outputs is None else product,
            policy=self.policy,
            warnings=warnings if account else [*warnings, *doubts],
            settings=settings | {"dropout": self.dropout, **chosen},
            data=provenance.of_private_data(data) if account else provenance.of_data(data, member),
            account=account,
        )
        whole = report(journal.state, useful=useful, integrity=harm)
        if account is None:
            return whole
        covered = report(
            journal.state.covered,
            useful=benefit.covered(network, self.policy, account, parties.books().values()),
            integrity=withheld("poisoning", harm.title, self.policy) if harm else None,
        )
        return replace(whole, report=with_unsaved(whole.report, doubts), saved=covered.report)

    def _account(self, journal: Journal, out: Path | None, *, resume: bool) -> Account | None:
        """Charge a private run to the folder's total."""
        if (privacy := self.terms.privacy) is None:
            return None
        account = Account.open(
            out,
            "federate",
            epsilon=privacy.epsilon,
            delta=privacy.delta,
            resumes=(journal.state.account or UNNAMED) if resume else None,
            done=len(journal.state.log),
        )
        account.charge()
        journal.note(account=account.run.id)
        return account

    def _names(self, settings: dict[str, JsonValue]) -> list[str]:
        """The run's name, and any other that its checkpoint may have been stored under.

        It is a hash of who holds which records, so that nothing stale is resumed. Under DP such a
        hash would give a record away, so it is of what decides the split.
        """
        clients = self.clients
        rows = (rows.tobytes() + b"|" for rows in clients.training.values())
        code = "" if self.code is None else digest(self.code.state_dict())
        head = f"{clients.data.records.digest()} {clients.data.person} {code}".encode()
        split = json.dumps([settings, clients.given_holdout, clients.data.features, code]).encode()
        named = [*([split] if self.terms.privacy else []), b"".join((head, *rows))]
        return [hashlib.sha256(each).hexdigest() for each in named]

    def _omitted(self, card: Card) -> Ints:
        """The classes of the training records that the model has no output for, one a record."""
        records = self.clients.data.records
        if card.classes is None or records.classes is None:
            return np.zeros(0, np.int64)
        kept, y = set(map(label_key, card.classes)), records.y[self.clients.member]
        lost = np.array([label_key(label) not in kept for label in records.classes.tolist()])
        return np.asarray(y[lost[y]])

    def _check_classes(self, card: Card) -> None:
        share = len(self._omitted(card)) / self.clients.member.sum()
        if share > _MOST_OMITTED and self.terms.label not in self.terms.public:
            raise InputError(
                f"The clients cannot name the classes of {percent(share)} of the records within ε. "
                f"{DECLARE_CLASSES}"
            )

    def _cautions(self, card: Card) -> list[Caution]:
        found = []
        if omitted := len(np.unique(self._omitted(card))):
            message = (
                f"The model leaves out {omitted:,} classes that are not declared, or are "
                "rare at every client. Declare the classes with --public to keep them."
            )
            found.append(Caution(code="rare_class", message=message))
        if ids := id_like(self.clients.data.records.x):
            message = f"{listing(ids)} look like ids, and are features. Leave them out with --drop."
            found.append(Caution(code="id_like_column", message=message))
        return found
