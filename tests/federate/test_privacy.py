import math

import numpy as np
import pytest
import torch
from federate.federations import (
    by_client,
    federate,
    finding,
    hospitals,
    lying,
    value,
    watching,
    weights,
)
from samples import blobs, codes
from scipy.optimize import brentq
from scipy.stats import norm
from torch import nn

from leakgauge import InputError
from leakgauge.data.records import Records
from leakgauge.federated.horizontal.budget import SPENT, BudgetPlan, BudgetUsage, ClientBudget
from leakgauge.federated.horizontal.checkpoint import ServerCheckpoint
from leakgauge.federated.horizontal.instructions import ServerInstruction
from leakgauge.federated.horizontal.trainer import ClientTrainer
from leakgauge.federated.messages import Refused
from leakgauge.federated.secagg.encoding import frame as framed
from leakgauge.federated.secagg.server import SecAggServer
from leakgauge.federated.store import FileStore, MemoryStore
from leakgauge.models.torch.fedavg import FedAvgRecipe, clip_update

pytestmark = pytest.mark.slow

PUBLIC = {"age": [18, 90], "dose": [-3, 3], "weight": [40, 100], "ward": ["east", "west", "?"]}
BY_CLIENT = {"epsilon": 3, "unit": "client", "public": PUBLIC | {"y": ["ill", "well"]}}
ONE_STEP = {"algorithm": "fedsgd", "rounds": 1}
SHARED_COUNTS = {"epsilon": 8, "share_noise": True, **ONE_STEP}
WIDE = 4000


def epsilon_of(mu, delta=1e-5):
    """Of one Gaussian mechanism, in closed form (Balle and Wang)."""

    def excess(e):
        return norm.cdf(mu / 2 - e / mu) - math.exp(e) * norm.cdf(-mu / 2 - e / mu) - delta

    return brentq(excess, 0, 200)


def trained(given):
    return [(name, update) for name, plan, update in given if plan.encoding.kind == "fixed"]


def books(folder):
    paths = sorted((folder / "checkpoint/clients").glob("*.ledger"))
    return [ClientBudget(store=FileStore(path), epsilon=1, delta=1e-5).book for path in paths]


def blank_run(monkeypatch, **settings):
    """With all inputs zero and no bias, whatever a client sends is noise."""
    data = np.zeros((40, WIDE // 2), np.float32), np.arange(40) % 2
    network = nn.Sequential(nn.Linear(WIDE // 2, 2, bias=False))
    settings |= {"rounds": 2, "public": {"y": [0, 1]}}
    monkeypatch.setattr(
        "leakgauge.federated.horizontal.preprocessing.client.noisy_count", lambda *_: 8
    )
    with watching(monkeypatch) as (_, given):
        report = federate(data, data, model=network, clients=5, epsilon=2, **settings)
    return report, np.array([u.values * u.weight for _, u in trained(given)])


@pytest.mark.parametrize(
    ("settings", "sharers"),
    [
        ({}, 1),
        ({"protect": "encrypted"}, 1),
        ({"share_noise": True}, 4 - 1),
        ({"share_noise": True, "min_survivors": 5, "colluders": 3, "keep": 0.5}, 5 - 3),
    ],
)
def test_the_noise_that_a_client_sends_is_the_noise_accounted_for(settings, sharers, monkeypatch):
    report, sent = blank_run(monkeypatch, unit="client", clip=0.5, **settings)
    noise = value(report, "guarantee", "noise")
    assert sent[:5].std() == pytest.approx(0.5 * noise / math.sqrt(sharers), rel=0.04)
    assert value(report, "guarantee", "epsilon") == pytest.approx(epsilon_of(2**0.5 / noise))
    assert 1.99 < value(report, "guarantee", "epsilon") <= 2
    assert value(report, "aggregation", "max_error") <= 1e-4
    assert "client" in finding(report, "guarantee")["threat_model"]["unit"]
    trusted = finding(report, "guarantee")["threat_model"]["trusted"]
    assert ("other clients to add" in trusted) == (sharers > 1)
    assert ("follows the protocol" in trusted) == ("protect" in settings)


@pytest.mark.parametrize(
    ("settings", "rate", "steps", "sharers"),
    [
        ({"algorithm": "fedsgd", "share_noise": True}, 1, 1, 3),
        # A third of these batches are empty, and get their noise all the same.
        ({"param": {"batch_size": 1}}, 1 / 8, 8, 1),
    ],
)
def test_local_dp_sgd_adds_the_noise_of_every_step(settings, rate, steps, sharers, monkeypatch):
    report, sent = blank_run(monkeypatch, **settings)
    noise, step = (
        value(report, "guarantee", "noise"),
        report.model.metadata.design.learning_rate / rate,
    )
    assert sent.std() == pytest.approx(step * noise * math.sqrt(steps / sharers), rel=0.03)
    assert value(report, "guarantee", "sample_rate") == pytest.approx(rate)
    assert value(report, "guarantee", "steps") == 2 * steps


@pytest.mark.parametrize("unit", ["record", "client"])
def test_one_wild_unit_moves_an_update_by_the_norm_and_no_more(unit, monkeypatch):
    monkeypatch.setattr("leakgauge.dp.entropy.Entropy.normal", lambda _, n: np.zeros(n))
    x, y = np.zeros((40, 5), np.float32), np.arange(40) % 2
    network = nn.Sequential(nn.Linear(5, 2, bias=False))
    torch.nn.init.zeros_(network[0].weight)
    wild = x.copy()
    wild[0] = 1e6
    parts = {"calm": (x, y), "still": (x, y), "wild": (wild, y)}
    settings = {"algorithm": "fedsgd", "param": {"learning_rate": 1}, "rounds": 1, "clip": 0.3}
    settings |= {"weight_cap": 80} if unit == "client" else {}
    with watching(monkeypatch) as (_, given):
        federate(parts, (x, y), model=network, epsilon=3, unit=unit, **settings)
    moved = {name: np.linalg.norm(u.values) * u.weight for name, u in trained(given)}
    assert moved == pytest.approx(
        {"calm": 0, "still": 0, "wild": 0.3 if unit == "record" else 0.15}
    )
    assert not clip_update(torch.tensor([1, torch.nan]), 1).any()


def test_the_encoding_is_paid_for_and_the_model_still_learns(tmp_path, monkeypatch):
    frame, other = hospitals(4000), hospitals(400, 1)
    frame.loc[:1, "ward"], frame.loc[0, "age"], frame.loc[0, "y"] = "two patients", 10**9, "rare"
    settings = {"label": "y", "site": "site", "protect": "encrypted", "epsilon": 3}
    settings |= {"algorithm": "fedsgd", "rounds": 4}
    with watching(monkeypatch) as (_, given):
        report = federate(frame, other, out=tmp_path, **settings)
    card = report.model.metadata
    age, *_, ward = card.encoding.columns
    assert (age.centre, age.scale) == pytest.approx((53.5, 21), abs=12)
    assert {"east", "west"} <= set(ward.values)
    assert "two patients" not in ward.values
    assert card.classes == ("ill", "well")
    assert [book.ledger(1e-5) for book in books(tmp_path)] == [card.guarantee.ledger] * 4
    assert 2.95 < card.guarantee.epsilon <= 3
    assert value(report, "utility", "accuracy") > 0.62
    assert "rare_class" in codes(report)

    # The first pass: three numbers and a text, whose bins are nearly all empty.
    counts = np.array([update.values for _, _, update in given[4:8]])
    entry = card.guarantee.ledger.entries[0]
    spread = np.median(np.abs(counts)) / norm.ppf(0.75)
    assert (entry.steps, spread) == (3, pytest.approx(entry.noise * math.sqrt(4), rel=0.2))

    # An audit's references are trained with noise too, and learn as much.
    records = Records(
        x=frame[2:].drop(columns=["y", "site"]),
        y=(frame.y[2:] == "well").to_numpy(int),
        classes=np.array(card.classes),
    )
    recipe = FedAvgRecipe(report.model.factory, "cpu")
    right = recipe.fit(records, 0).outputs(records).argmax(axis=1) == records.y
    assert "with noise" in recipe.describe()
    assert right.mean() == pytest.approx(value(report, "utility", "accuracy"), abs=0.1)


def test_a_client_stops_at_its_own_budget_and_resume_never_resets_one(tmp_path):
    settings = BY_CLIENT | {"budget": {"east": 2}, "out": tmp_path}
    report = federate(rounds=6, **settings)
    noise = value(report, "guarantee", "noise")
    turns = max(n for n in range(1, 7) if epsilon_of(n**0.5 / noise) <= 2)
    assert [book.rounds for book in books(tmp_path)] == [turns, 6, 6, 6]
    assert by_client(report, "guarantee")["east"]["epsilon"]["value"] <= 2
    assert "budget_spent" in codes(report)

    # Even a server that forgets what it asked for gets nothing more.
    journal = ServerCheckpoint.read(tmp_path / "checkpoint")
    journal.note(books={name: BudgetUsage() for name in journal.state.books})
    again = federate(rounds=9, resume=True, **settings)
    assert [book.rounds for book in books(tmp_path)] == [turns, 6, 6, 6]
    assert weights(again).tolist() == weights(report).tolist()
    assert "earlier_run" in codes(federate(rounds=3, overwrite=True, **settings))


def test_a_round_is_charged_before_it_is_sent_and_when_it_aborts(tmp_path, monkeypatch):
    def crash(*arguments):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(ClientTrainer, "update", crash)
        with pytest.raises(KeyboardInterrupt):
            federate(out=tmp_path, **BY_CLIENT)
    assert [book.rounds for book in books(tmp_path)] == [1, 0, 0, 0]
    with pytest.raises(InputError, match="No round gave a sum"):
        federate(out=tmp_path, resume=True, dropout=0.5, **BY_CLIENT)
    assert sum(book.rounds for book in books(tmp_path)) == 1 + 2 + 2


def test_sampling_lowers_only_the_outsiders_epsilon_and_ignores_the_seed(monkeypatch):
    settings = {
        "clients": 20,
        "participation": 0.1,
        "protect": "none",
        "epsilon": 8,
        "unit": "client",
    }
    network, cohorts = nn.Sequential(nn.Linear(5, 2)), []
    for _ in range(2):
        with watching(monkeypatch) as (_, given):
            report = federate(blobs(600), model=network, rounds=5, **settings)
        cohorts.append([name for name, _ in trained(given)])
    assert cohorts[0] != cohorts[1]
    noise, headline = (value(report, "guarantee", name) for name in ("noise", "epsilon"))
    assert headline == pytest.approx(epsilon_of(5**0.5 / noise))
    assert 0.05 * headline < value(report, "guarantee", "epsilon_outsider") < 0.7 * headline
    limited = federate(blobs(600), model=network, budget={"client-01": 7}, **settings)
    assert "epsilon_outsider" not in finding(limited, "guarantee")["metrics"]


def test_batch_norm_is_replaced_and_noise_ignores_the_seed():
    network = nn.Sequential(nn.Linear(5, 4), nn.BatchNorm1d(4), nn.Linear(4, 2))
    settings = {"clients": 3, "epsilon": 3, "algorithm": "fedsgd", "rounds": 1}
    first, second = (federate(blobs(200), model=network, **settings) for _ in range(2))
    assert "batch_norm_replaced" in codes(first)
    assert (weights(first) != weights(second)).all()
    with pytest.raises(InputError, match="would erase"):
        federate(blobs(200), model=nn.Sequential(nn.BatchNorm1d(5), nn.Linear(5, 2)), **settings)


def lowered(order, **changes):
    spending = order.agreed.spending.model_copy(update=changes) if changes else None
    return order.model_copy(
        update={"agreed": order.agreed.model_copy(update={"spending": spending})}
    )


@pytest.mark.parametrize(
    ("order_as", "plan_as", "reason"),
    [
        (lowered, {}, "only with differential privacy"),
        (lambda order: lowered(order, noise=0.5), {}, "budget is spent"),
        (lambda order: lowered(order, rate=0.01), {}, "not of the kind"),
        (lambda order: lowered(order, clip=1e30), {}, "not of the kind"),
        (None, {"min_survivors": 3}, "below its own minimum of 4"),
        (None, {"threshold": 0.55}, "fewer colluders"),
        (None, "narrow", "not encoded as its terms say"),
    ],
)
def test_a_client_refuses_weaker_terms_than_its_own(order_as, plan_as, reason, monkeypatch):
    honest = SecAggServer.sum

    def weaker(self, number, plan, *, payload, previous=None):
        order, model = ServerInstruction.unpack(payload)
        if order.step == "train":
            order = order_as(order) if order_as else order
            encoding = order.agreed.encoding(terms[0], 5)
            if plan_as == "narrow":
                encoding = encoding.model_copy(update={"clip": 0.1})
            changes = {"encoding": encoding} | ({} if plan_as == "narrow" else plan_as)
            plan = plan.model_copy(update=changes)
        return honest(self, number, plan, payload=order.pack(model), previous=previous)

    terms, note = [], ServerCheckpoint.note
    monkeypatch.setattr(
        ServerCheckpoint, "note", lambda j, **c: (terms.append(j.state.terms), note(j, **c))
    )
    monkeypatch.setattr(SecAggServer, "sum", weaker)
    settings = {"clients": 5, "epsilon": 3, "unit": "client", "share_noise": True, "rounds": 1}
    with pytest.raises(InputError, match=reason):
        federate(blobs(200), model=nn.Sequential(nn.Linear(5, 2)), **settings)


@pytest.mark.parametrize("change", [{"clip": 1e-30}, {"learning_rate": 1e30}])
def test_a_client_refuses_a_norm_or_a_step_that_float32_cannot_hold(change, tmp_path, monkeypatch):
    def fitted(plan, order):
        terms = ServerCheckpoint.read(tmp_path / "checkpoint").state.terms
        return plan.model_copy(update={"encoding": order.agreed.encoding(terms, 3)})

    server = lying(monkeypatch, lambda order: lowered(order, **change), fitted)
    with server, pytest.raises(InputError, match="not of the kind"):
        federate(blobs(100), model=nn.Linear(5, 2), clients=3, epsilon=3, out=tmp_path, **ONE_STEP)


def test_only_a_noisy_count_of_a_clients_size_leaves_it(monkeypatch):
    # At 2% of ε = 3 its scale is 50/3, so this draw adds 20.
    monkeypatch.setattr("leakgauge.dp.entropy.Entropy.laplace", lambda _, n: np.full(n, 1.2))
    monkeypatch.setattr("leakgauge.dp.entropy.Entropy.normal", lambda _, n: np.zeros(n))
    network, seen = nn.Sequential(nn.Linear(5, 2, bias=False)), []
    for size in (123, 124):
        # Only the first record has a gradient, and it is clipped.
        x, y = np.zeros((size, 5), np.float32), np.arange(size) % 2
        x[0] = 50 * (network[0].weight[1] - network[0].weight[0]).detach().sign()
        with watching(monkeypatch) as (_, given):
            parts = {"a": (x, y), "b": (x[:37], y[:37]), "c": (x[:110], y[:110])}
            report = federate(parts, (x, y), model=network, epsilon=3, **ONE_STEP)
        seen.append([[u.weight, *u.values] for _, _, u in given])
        rate, update = report.model.metadata.design.learning_rate, trained(given)[0][1]
        assert (update.weight, report.model.metadata.guarantee.units) == (140, 330)
        assert report.model.metadata.guarantee.ledger.pure == 0.06
        assert np.linalg.norm(update.values) * update.weight == pytest.approx(rate, rel=1e-4)
    assert seen[0] == seen[1]


def test_a_sum_with_shared_noise_shows_nothing_of_a_single_term(monkeypatch):
    _, sent = blank_run(monkeypatch, unit="client", share_noise=True)
    # In float32, every value of this size would be a multiple of 2⁻³³.
    large = sent[np.abs(sent) > 2**-10]
    assert (np.rint(large * 2**35) % 4 == 0).mean() == pytest.approx(0.25, abs=0.02)

    with watching(monkeypatch) as (_, given):
        report = federate(hospitals(1500), label="y", site="site", **SHARED_COUNTS)
    assert report.model.metadata.encoding.columns[0].centre == pytest.approx(53.5, abs=15)
    # One integer a count, and a checksum that follows from them: so no carry shows.
    plan, counts = given[4][1], [update for _, _, update in given[4:8]]
    total = sum(framed(plan.encoding, update, masked=True) for update in counts)
    assert total[:-4].tolist() == (sum(u.values for u in counts) * plan.encoding.scale).tolist()
    assert total[-1] == total[:-2].sum()


def test_simulated_dropouts_ignore_the_seed(monkeypatch):
    settings = {"clients": 12, "dropout": 0.5, "protect": "none", "epsilon": 8, "unit": "client"}
    with watching(monkeypatch) as (_, given):
        for _ in range(2):
            federate(blobs(300), model=nn.Linear(5, 2), **settings)
    names = [name for name, _ in trained(given)]
    assert len(names) == 36
    assert names[:18] != names[18:]


def test_every_pass_of_the_set_up_is_paid_for_at_once_and_no_more_are_given():
    plan = BudgetPlan(counting=9.0, passes=3, reserved=1e-7, noise=4.0, clip=1.0, rounds=1, turns=1)
    budget = ClientBudget(store=MemoryStore(), epsilon=100, delta=1e-5)
    for _ in range(3):
        budget.charge(plan, counts=1)
        spent = budget.book.ledger(1e-5).epsilon()
        assert spent == pytest.approx(epsilon_of(3**0.5 / 9, 1e-5 - 3e-7))
    with pytest.raises(Refused, match="all the counts"):
        budget.charge(plan, counts=1)


def test_a_book_takes_one_plan_and_is_never_overdrawn():
    plan = BudgetPlan(counting=9.0, noise=4.0, clip=1.0, rounds=9, turns=9)
    budget = ClientBudget(store=MemoryStore(), epsilon=epsilon_of(math.sqrt(3.5 / 16)), delta=1e-5)
    for _ in range(3):
        budget.charge(plan, rounds=1)
    for other, charge in [(plan.model_copy(update={"noise": 99.0}), "rounds"), (plan, "counts")]:
        with pytest.raises(Refused, match="another way"):
            budget.charge(other, **{charge: 1})
    with pytest.raises(Refused, match=SPENT):
        budget.charge(plan, rounds=1)
    assert budget.book.rounds == 3
