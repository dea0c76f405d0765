"""Small federations, and shortcuts for reading their reports."""

from contextlib import contextmanager

import numpy as np
from samples import people

import leakgauge
from leakgauge.federated.horizontal.client import FederatedClient
from leakgauge.federated.horizontal.instructions import ServerInstruction
from leakgauge.federated.horizontal.local_sgd import flatten
from leakgauge.federated.secagg.server import SecAggServer
from leakgauge.federated.transport import InProcessTransport

SITES = ["east", "north", "south", "west"]


def hospitals(n=600, seed=0):
    """Four sites of uneven size. One lacks a column, and one has a ward of its own."""
    frame = people(n, seed)
    frame["site"] = np.random.default_rng(seed).choice(SITES, n, p=[0.1, 0.2, 0.3, 0.4])
    frame.loc[frame.site == "north", "weight"] = np.nan
    frame.loc[(frame.site == "east") & (frame.ward == "west"), "ward"] = "eastern hospice, Zürich"
    return frame


def federate(train=None, holdout=None, *, model="logistic", **options):
    if train is None:
        train, options = hospitals(), {"label": "y", "site": "site"} | options
    usual = {"rounds": 3, "baselines": False, "jobs": 1, "quiet": True}
    return leakgauge.federate(model, train, holdout, **(usual | options))


def finding(report, name):
    return report.to_dict()["findings"][name]


def value(report, name, metric):
    return finding(report, name)["metrics"][metric]["value"]


def by_client(report, name):
    table = next(table for table in finding(report, name)["tables"] if table["id"] == "clients")
    return {row["name"]: row["metrics"] for row in table["rows"]}


def weights(report):
    return flatten(report.model.module).numpy()


@contextmanager
def lying(monkeypatch, order=lambda order: order, plan=lambda plan, order: plan):
    """A server that changes the order and the plan of each round of training."""
    honest = SecAggServer.sum

    def changed(self, number, proposed, *, payload, previous=None):
        sent, model = ServerInstruction.unpack(payload)
        if sent.step == "train":
            sent = order(sent)
            proposed = plan(proposed, sent)
        return honest(self, number, proposed, payload=sent.pack(model), previous=previous)

    with monkeypatch.context() as patch:
        patch.setattr(SecAggServer, "sum", changed)
        yield


@contextmanager
def watching(monkeypatch):
    """The real parties, with a list of what the server received and one of what sites gave."""
    received, given = [], []
    exchange, contribute = InProcessTransport.exchange, FederatedClient.contribute

    def carried(self, requests):
        for name, raw in exchange(self, requests):
            received.append(raw)
            yield name, raw

    def contributed(self, task, plan):
        update = contribute(self, task, plan)
        given.append((self.party.name, plan, update))
        return update

    with monkeypatch.context() as patch:
        patch.setattr(InProcessTransport, "exchange", carried)
        patch.setattr(FederatedClient, "contribute", contributed)
        yield received, given
