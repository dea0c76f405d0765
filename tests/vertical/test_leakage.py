from itertools import product

import numpy as np
import pandas as pd
import pytest
from vertical.travellers import divided, everyone, trained

from leakgauge.attacks.vertical import GradientEquations
from leakgauge.commands.vertical.column_leakage import column_finding
from leakgauge.commands.vertical.label_leakage import attack_labels, errors_removed
from leakgauge.crypto.products import MAX_VALUE
from leakgauge.report.policy import Policy
from leakgauge.report.schema import Control
from leakgauge.stats.intervals import proportion

WORKS = Control(code="underfit", title="", outcome="holds", message="")
DEFAULTS = Policy.load(None).without_defaults("column_leakage", "excess_auc")


def wide(count, columns):
    people = everyone(count)
    noise = pd.DataFrame(np.random.default_rng(1).normal(size=(columns, count)).T)
    return divided(people.join(noise.add_prefix("x")))


def reading(run):
    return attack_labels(run, sums_only=run.terms.encrypted)[0].metrics


@pytest.mark.slow
@pytest.mark.parametrize(
    "settings",
    [
        {"protect": "none"},
        {"batch_guard": False, "param": {"batch_size": 32, "epochs": 1}},
        {"model": "split", "param": {"epochs": 2}},
    ],
)
def test_labels_are_read_without_protection_and_from_small_encrypted_batches(settings):
    metrics = reading(trained(wide(600, 35), **settings))
    assert metrics["accuracy"].value >= 0.99
    assert metrics["excess_auc"].above(0.02)


def test_one_large_batch_shows_no_excess():
    metrics = attack_labels(trained(wide(20_000, 5), protect="none"), sums_only=True)[0].metrics
    assert metrics["auc"].above(0.8)
    assert metrics["excess_auc"].within(-0.03, 0.03)
    assert metrics["excess_auc"].value <= 0.02
    assert metrics["isolated"].value == 0


def test_a_rare_class_is_found_at_ten_people_a_column():
    frames = wide(1000, 75)
    frames["airline"]["flew"] = np.arange(1000) % 50 == 0
    metrics = attack_labels(trained(frames, protect="none"), sums_only=True)[0].metrics
    assert metrics["accuracy"].value == 1


@pytest.mark.parametrize("guard", [False, True])
def test_the_digits_of_one_sum_spell_out_labels_unless_the_guard_blurs_them(guard):
    people = everyone(1000).assign(dose=0.0)
    people.loc[:15, "dose"] = np.random.default_rng(1).uniform(5, 10, 16)
    run = trained(divided(people), param={"epochs": 1}, batch_guard=guard)
    column = run.cast.partners["railway"].own.learner.whole_columns(run.terms.batches[0])[:, -1]
    usual, first = np.median(column), run.cast.received["railway"].batches[0][0, -1, 0]
    dosed = np.flatnonzero(column != usual)
    # At the first step each residual is a half less the label. The others add a whole count.
    total = column.sum() / 2 - first * run.terms.bound / MAX_VALUE
    guesses = np.array(list(product((0, 1), repeat=len(dosed))))
    count = (total - guesses @ column[dosed]) / usual
    best = guesses[np.argmin(np.abs(count - np.rint(count)) + (np.abs(count - 400) > 400))]
    assert len(dosed) >= 10
    assert (best == run.people.y[dosed]).all() != guard


def test_noise_keeps_unprotected_labels_within_the_bound():
    frames = wide(1500, 0)
    frames["airline"]["flew"] = np.random.default_rng(3).random(1500) < 0.5
    metrics = reading(trained(frames, protect="none", epsilon=1))
    # With σ = 3.73 the best possible guess of a fair coin is right 55.3% of the time.
    assert metrics["accuracy"].low < 0.553


def test_an_outlier_is_singled_out_in_any_batch():
    random = np.random.default_rng(0)
    x, residuals = random.normal(size=(500, 4)), random.uniform(-1, 1, (3, 500, 1))
    x[7, 2] = 1e6
    equations = GradientEquations.of([x], [x.T @ residuals])
    assert list(np.flatnonzero(equations.leverage > 0.5)) == [7]
    assert equations.least[:, 7] == pytest.approx(residuals[:, 7], abs=1e-3)


def test_a_column_that_few_people_have_is_pointed_out_when_it_is_read():
    people = everyone(3000)
    people["debt"] = 1.0 * (np.arange(3000) % 20 == 0)
    people.loc[people.debt == 1, "flew"] = np.resize(["yes", "yes", "yes", "no"], 150)
    run = trained(divided(people[["traveller", "age", "flew", "debt"]]), protect="none")
    finding = column_finding(run, DEFAULTS, WORKS)
    assert finding.metrics["excess_accuracy"].below(0.1)
    assert finding.status == "fail"
    assert finding.controls[0].outcome == "noted"


def test_columns_that_the_leader_learns_nothing_of_pass():
    people = everyone(6000)
    run = trained(divided(people), protect="none", param={"epochs": 1})
    # The one step's scores are all zero, and the final ones become those of other people.
    np.random.default_rng(0).shuffle(run.trained.scores["railway"])
    assert column_finding(run, DEFAULTS, WORKS).status == "pass"


@pytest.mark.parametrize(("after", "before"), [(0.002, 0.1), (0.1, 0.2), (0.3, 0.3)])
def test_the_share_of_errors_removed_covers_its_true_value(after, before):
    draws = np.random.default_rng(0).binomial(400, [1 - after, 1 - before], (500, 2))
    shares = [errors_removed(*(proportion(hits, 400) for hits in pair)) for pair in draws.tolist()]
    assert np.mean([each.low <= 1 - after / before <= each.high for each in shares]) >= 0.94
    assert np.median([each.high - each.low for each in shares]) < 0.5


def test_the_column_that_drives_a_score_is_read_and_an_idle_one_is_not():
    people = everyone(1500)
    idle = np.random.default_rng(2).choice(["a", "b"], 1500)
    frames = divided(people.drop(columns=["trips", "card"]).assign(idle=idle))
    run = trained(frames, protect="none", param={"epochs": 5})
    finding = column_finding(run, Policy({}), WORKS)
    rows = {row.name: row.metrics for row in finding.rows}
    assert "railway: fare" in finding.controls[0].message
    assert rows["railway: fare"]["accuracy"].above(0.9)
    assert rows["railway: fare"]["control_accuracy"].below(0.35)
    assert rows["railway: idle"]["control_accuracy"].within(0.4, 0.6)
    assert rows["railway: idle"]["prediction_accuracy"].below(0.7)
