"""What a simulated federation gave each client, beside the baselines."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

from leakgauge.core.arrays import Floats
from leakgauge.core.estimate import Estimate
from leakgauge.core.findings import Control, Finding, Row
from leakgauge.core.policy import Policy
from leakgauge.core.progress import Progress, Step
from leakgauge.federated.budget import Book
from leakgauge.federated.journal import Entry
from leakgauge.federated.terms import Terms
from leakgauge.models.neural.trained import Network
from leakgauge.privacy.entropy import Entropy
from leakgauge.privacy.spending import Account
from leakgauge.workflows.federate.baselines import Baselines, comparison
from leakgauge.workflows.federate.clients import Clients
from leakgauge.workflows.federate.usefulness import utility_finding
from leakgauge.workflows.scores import finite_outputs, score, score_name
from leakgauge.workflows.train.run import as_classes
from leakgauge.workflows.unsaved import withheld
from leakgauge.workflows.utility import noisy_utility, utility


@dataclass(frozen=True)
class Benefit:
    clients: Clients
    terms: Terms
    baselines: Baselines | None
    progress: Progress

    def finding(self, outputs: Floats, log: tuple[Entry, ...], policy: Policy) -> Finding:
        clients, records = self.clients, self.clients.data.records
        member, name = clients.member, score_name(self.terms.regression)
        usual, works = utility(outputs, records, member, clients.held, policy)
        held, baselines = np.flatnonzero(clients.held), self.baselines
        pooled, alone = None, dict[str, Floats]()
        if baselines:
            self.progress(Step("Baselines", 0, len(clients.training) + 1))
            pooled = baselines.pooled(records.take(np.flatnonzero(member)), records.take(held))
        table = []
        for done, (client, rows) in enumerate(clients.training.items(), 2):
            own, testing = clients.testing[client], records.take(clients.testing[client])
            if baselines and len(own):
                if (solo := baselines.alone(records.take(rows), testing)) is not None:
                    alone[client] = solo
                self.progress(Step("Baselines", done, len(clients.training) + 1))
            figures = {"records": Estimate.exact(len(rows)), "tested": Estimate.exact(len(own))}
            figures |= comparison(outputs[own] if len(own) else None, alone.get(client), testing)
            part = pooled[np.searchsorted(held, own)] if pooled is not None and len(own) else None
            table.append(
                Row(name=client, metrics=figures | {f"pooled_{name}": score(part, testing)})
            )

        # Each record as its own client's model sees it. One that several clients share counts once.
        rows = np.concatenate([held[:0], *(clients.testing[client] for client in alone)])
        each = replace(records.take(rows), person=records.units.codes[rows])
        solos = np.concatenate(list(alone.values())) if alone else None
        metrics = comparison(outputs[rows] if alone else None, solos, each) | usual.metrics
        metrics[f"pooled_{name}"] = score(pooled, records.take(held))
        notes = {"pooled": "All training records in one place", "alone": "Each client's own model"}
        extra = [
            Row(name=k, metrics={name: metrics[f"{k}_{name}"]}, note=v) for k, v in notes.items()
        ]
        return utility_finding(
            metrics,
            policy,
            rows=[*usual.rows, *extra],
            clients=table,
            log=log,
            controls=[_noted(works)],
            note="These figures are outside ε, and the baselines have no noise."
            if self.terms.privacy
            else "",
        )

    def covered(
        self, network: Network, policy: Policy, account: Account, books: Iterable[Book]
    ) -> Finding:
        """The usefulness as far as ε covers it, from the model and the held-out records alone."""
        privacy, classes = self.terms.privacy, network.metadata.classes
        assert privacy is not None
        held = as_classes(self.clients.holdout, classes)
        outputs = finite_outputs(network.artifact(held).model, held)
        # A client's held-out records are part of the unit client, whose budget is spent.
        if outputs is None or (privacy.unit == "client" and not self.clients.given_holdout):
            return withheld("utility", "Usefulness", policy)
        if self.clients.given_holdout:
            everyone = np.ones(len(held), dtype=bool)
            finding, works = utility(outputs, held, ~everyone, everyone, policy)
        else:
            # No client's held-out records may lose more than its training records did.
            least = min(books, key=lambda book: book.rounds).ledger(privacy.delta)
            finding, works = noisy_utility(
                outputs,
                held,
                policy,
                classes=None if classes is None else len(classes),
                mu=account.evaluation_mu(least),
                entropy=Entropy(),
            )
        return finding.model_copy(update={"controls": [_noted(works)]})


def _noted(works: Control) -> Control:
    if works.outcome != "raised":
        return works
    message = "The model is not clearly better than a trivial guess."
    remedy = "Check the label, or try more --rounds, another learning rate or less noise."
    return works.model_copy(update={"outcome": "noted", "message": message, "remedy": remedy})
