"""A server that changes the terms of training, where there is no ε to fall back on."""

import pytest
from federate.federations import federate, finding, lying, watching
from samples import blobs

from leakgauge import InputError
from leakgauge.federated.secagg.encoding import FixedPoint


def agreed_with(order, **changes):
    return order.model_copy(update={"agreed": order.agreed.model_copy(update=changes)})


def test_a_cohort_is_as_large_as_the_one_whose_colluders_the_report_counts(monkeypatch):
    settings = {"clients": 10, "rounds": 1}
    told = finding(federate(blobs(100), **settings), "aggregation")["threat_model"]["trusted"]
    assert told.startswith("All but 1 ")

    def three(plan, order):
        fit = {"clip": 64, "max_weight": order.agreed.total, "min_weight": order.agreed.total / 40}
        encoding = FixedPoint.fit("masked", clients=3, **fit)
        return plan.model_copy(update={"cohort": plan.cohort[:3], "encoding": encoding})

    with lying(monkeypatch, plan=three), pytest.raises(InputError, match="a cohort of 10"):
        federate(blobs(100), **settings)


def test_no_refusal_tells_whether_a_weight_is_above_the_servers_guess(monkeypatch):
    def fitted(plan, order):
        encoding = FixedPoint.fit("masked", clients=4, clip=64, max_weight=100, min_weight=100 / 16)
        return plan.model_copy(update={"encoding": encoding})

    guess = lying(monkeypatch, lambda order: agreed_with(order, total=100), fitted)
    with guess, watching(monkeypatch) as (_, given):
        report = federate(rounds=1)
    assert finding(report, "aggregation")["metrics"]["fewest_survivors"]["value"] == 4
    assert [update.weight == 100 for _, _, update in given[-4:]] == [False, False, True, True]


def test_a_site_trains_with_the_settings_in_its_own_terms(monkeypatch):
    def one_step(order):
        return agreed_with(order, card=order.agreed.card.replace('"epochs":3', '"epochs":1'))

    with lying(monkeypatch, one_step), pytest.raises(InputError, match="not the one in its terms"):
        federate(rounds=1, param={"epochs": 3})


def test_a_site_encrypts_nothing_for_a_sum_of_itself_alone(monkeypatch):
    alone = lying(monkeypatch, plan=lambda plan, _: plan.model_copy(update={"min_survivors": 1}))
    with alone, pytest.raises(InputError, match="at least 3 clients in a sum"):
        federate(protect="encrypted", rounds=1)
