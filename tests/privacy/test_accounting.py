import math

import numpy as np
import pytest
from opacus.accountants import RDPAccountant
from scipy.optimize import brentq
from scipy.stats import norm

import leakgauge
from leakgauge import InputError
from leakgauge.dp.accounting import GaussianEvent, Ledger, calibrate_noise, max_steps_within

RUN = {"noise": 1.1, "batch_size": 32, "records": 3000, "steps": 930}


def guarantee(**changes):
    return leakgauge.epsilon(**RUN | changes).to_dict()["findings"]["guarantee"]


def value(finding, name="epsilon"):
    return finding["metrics"][name]["value"]


def rows(finding):
    return {row["name"]: value(row) for row in finding["rows"]}


def ledger(*entries):
    return Ledger(entries=entries, delta=1e-5)


def exact_gaussian(mu, delta=1e-5):
    """Balle and Wang's closed form."""
    return brentq(
        lambda e: norm.cdf(mu / 2 - e / mu) - math.exp(e) * norm.cdf(-mu / 2 - e / mu) - delta,
        0,
        200,
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("changes", "rdp", "pld"),
    [
        ({}, 1.770, 1.568),
        ({"rounds": 100}, 23.35, 21.89),
        ({"batch_size": 256, "records": 60_000, "steps": None, "epochs": 60}, 2.597, 2.382),
    ],
)
def test_known_values_and_the_order_of_the_bounds(changes, rdp, pld):
    finding = guarantee(**changes)
    found = rows(finding)
    assert (found["rdp"], value(finding)) == pytest.approx((rdp, pld), rel=0.003)
    assert (
        found["gaussian_dp"] < found["pld"] < found["rdp"] < min(found["advanced"], found["basic"])
    )


def test_renyi_agrees_with_another_library():
    other = RDPAccountant()
    other.history = [(2.0, 0.05, 400)]
    ours = ledger(GaussianEvent(noise=2, rate=0.05, steps=400)).renyi_epsilon()
    assert ours == pytest.approx(other.get_epsilon(1e-5), rel=0.002)


def test_full_batches_are_one_gaussian_for_a_record_and_for_a_person():
    finding = guarantee(noise=20, batch_size=3000, steps=100, per_person=3)
    assert value(finding) == pytest.approx(exact_gaussian(0.5), rel=1e-6)
    assert value(finding, "epsilon_person") == pytest.approx(exact_gaussian(1.5), rel=1e-6)
    true = norm.cdf(norm.ppf(0.01) + 0.5)
    assert true <= value(finding, "tpr_at_fpr_0.01") <= true * 1.01
    assert value(finding, "precision") == pytest.approx(true / (true + 0.99), rel=0.01)
    assert rows(finding)["basic"] == pytest.approx(100 * exact_gaussian(0.05, 1e-7), rel=1e-6)


def test_a_sampled_person_is_nearly_a_gaussian_when_the_noise_is_large():
    run = ledger(GaussianEvent(noise=10, rate=0.1, steps=200))
    assert run.group_epsilon(4) == pytest.approx(exact_gaussian(4 * 0.1 * 200**0.5 / 10), rel=0.03)


def test_a_tiny_delta_is_not_lost_in_rounding():
    # The same composition in long double gives 2.894.
    run = Ledger(entries=(GaussianEvent(noise=1, rate=1e-3, steps=100_000),), delta=1e-12)
    assert 2.894 < run.epsilon() < 3.3


def test_parts_compose_and_a_reserved_delta_costs():
    sampled = GaussianEvent(noise=30, rate=0.5, steps=900)
    both = ledger(GaussianEvent(noise=2), sampled)
    assert both.epsilon() == pytest.approx(exact_gaussian(math.hypot(0.5, 0.5)), rel=0.003)
    reserved = Ledger(entries=(GaussianEvent(noise=2),), delta=1e-5, reserved=9e-6)
    assert reserved.epsilon() == pytest.approx(exact_gaussian(0.5, 1e-6), rel=1e-6)


def test_a_count_with_laplace_noise_adds_its_whole_epsilon():
    run = Ledger(entries=(GaussianEvent(noise=2),), delta=1e-5, pure=0.25)
    assert run.epsilon() == pytest.approx(exact_gaussian(0.5) + 0.25)
    assert run.group_epsilon(2) == pytest.approx(exact_gaussian(1) + 0.5)
    assert run.renyi_epsilon() == pytest.approx(
        ledger(GaussianEvent(noise=2)).renyi_epsilon() + 0.25
    )
    # The best test on both outputs, by the Neyman-Pearson lemma.
    rng = np.random.default_rng(0)
    count, step = rng.laplace(0, 4, 400_000), rng.normal(0, 2, 400_000)
    absent, present = ((abs(count + d) - abs(count + d - 1) + step + d) / 4 for d in (0, 1))
    best = np.mean(present > np.quantile(absent, 0.99))
    assert best < run.highest_tpr(np.array([0.01]))[0] < 1.15 * best


@pytest.mark.slow
def test_extreme_settings_are_no_worse_than_renyi_at_a_low_order():
    finding = guarantee(records=10**8, batch_size=1024, noise=0.1, steps=976_563, delta=1e-7)
    other = RDPAccountant()
    other.history = [(0.1, 1024e-8, 976_563)]
    assert value(finding) <= rows(finding)["rdp"] <= 1.001 * other.get_epsilon(1e-7, alphas=[1.05])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("epsilon", "rate", "steps"),
    [(0.1, 0.06, 320), (8, 0.01, 50), (2, 1, 7), (50, 0.02, 469), (1000, 0.02, 469)],
)
def test_the_solved_noise_spends_the_budget_and_no_more(epsilon, rate, steps):
    noise = calibrate_noise(epsilon, ledger(), rate=rate, steps=steps)
    spent = ledger(GaussianEvent(noise=noise, rate=rate, steps=steps)).epsilon()
    assert 0.985 * epsilon < spent <= epsilon


def test_the_most_steps_are_the_last_within_the_budget():
    def after(steps):
        return ledger(GaussianEvent(noise=10, steps=steps))

    assert max_steps_within(exact_gaussian(0.5) + 1e-6, after, 1000) == 25


def test_delta_is_held_against_the_size_and_epsilon_against_a_policy():
    report = leakgauge.epsilon(**RUN | {"records": 60_000}, policy={"guarantee": {"epsilon": 0.01}})
    assert [warning["code"] for warning in report.to_dict()["warnings"]] == ["large_delta"]
    assert report.verdict == "fail"
    assert leakgauge.epsilon(**RUN).to_dict()["warnings"] == []


@pytest.mark.parametrize("name", ["noise", "delta", "epochs", "steps", "batch_size", "epsilon"])
@pytest.mark.parametrize("bad", [np.nan, np.inf, 0, -1])
def test_settings_that_are_not_finite_and_positive_are_refused(name, bad):
    instead = {"epochs": {"steps": None}, "epsilon": {"noise": None}}.get(name, {})
    with pytest.raises(InputError, match=f"{name}= must"):
        leakgauge.epsilon(**RUN | instead | {name: bad})
