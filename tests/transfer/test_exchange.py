"""The protocol and the fits, against plain arithmetic."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import expit, logit, ndtr
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import roc_auc_score
from transfer.tables import population

from leakgauge import InputError
from leakgauge.attacks.transfer import least_squares, likeliest_labels
from leakgauge.evaluation.paired_auc import RepeatedAuc
from leakgauge.federated.transfer import target
from leakgauge.federated.transfer.directions import Directions
from leakgauge.federated.transfer.source import (
    BLUR,
    TransferSource,
    randomised_response,
    teacher_probabilities,
)
from leakgauge.federated.transfer.target import fit_target, request_sums
from leakgauge.federated.transport import Conversation, InProcessTransport
from leakgauge.federated.vertical.rpc import Responder, local_parties
from leakgauge.stats.roc import Roc

TABLE = population(400)[0]
X, Y = TABLE[["miles", "fare"]], (TABLE.flew == "yes").to_numpy()


def connected(source, carry=lambda answer: answer):
    parties = local_parties("target", ["source"])
    responder = Responder(parties["source"], source.handlers)
    return Conversation(parties["target"], InProcessTransport({"source": carry(responder)}), 0)


def test_the_target_gets_the_plain_sums_and_the_source_only_masked_ones():
    source, z = (
        TransferSource(X, Y, np.arange(100), 0, 0),
        np.random.default_rng(0).normal(size=(100, 9)),
    )
    z[:, 3], z[:, 4] = 7.0, 1e4 * z[:, 4]
    talk = connected(source)
    lesson = request_sums(talk, "source", z)
    expected = (z - z.mean(axis=0)).T @ source.values
    assert (np.abs(lesson.sums - expected) <= 1e-3 * z.std(axis=0)[:, None] + 1e-6).all()
    # Unmasked, the constant column's sums would be 0.
    assert (source.opened[3] > 1000).all()
    assert source.values.sum(axis=1) == pytest.approx(1.0 * Y[:100], abs=5 * BLUR)
    assert np.std(source.values.sum(axis=1) - Y[:100]) == pytest.approx(BLUR, rel=0.25)
    with pytest.raises(InputError, match="offered once"):
        request_sums(talk, "source", z)


def test_someone_who_alone_has_a_value_is_in_no_sum():
    z = np.random.default_rng(0).normal(size=(100, 5))
    z[:, 4] = z[:, 0] + 0.01 * (np.arange(100) == 7)
    lesson = request_sums(connected(TransferSource(X, Y, np.arange(100), 0, 0)), "source", z)
    assert list(np.flatnonzero(~lesson.z.any(axis=1))) == [7]


def test_the_source_refuses_too_many_sums_and_the_target_an_altered_offer():
    source = TransferSource(X, Y, np.arange(100), 0, 0)
    with pytest.raises(InputError, match="21 sums over 100 people could be solved"):
        request_sums(connected(source), "source", np.eye(100)[:, :21])

    def altering(answer):
        return lambda raw: answer(raw).replace(b'"flipped":0.0', b'"flipped":0.4')

    with pytest.raises(InputError, match="signature is not that of 'source'"):
        request_sums(connected(source, altering), "source", np.eye(100)[:, :20])


def test_labels_are_flipped_as_often_as_epsilon_says_and_not_by_the_seed():
    y = np.arange(100_000) % 2 == 0
    (first, chance), (second, _) = (randomised_response(y, 1.0) for _ in range(2))
    assert chance == pytest.approx(1 / (1 + np.e))
    assert [np.mean(~first[y]), np.mean(first[~y])] == pytest.approx([chance] * 2, abs=0.012)
    assert np.mean(first != second) > 0.25


@pytest.mark.parametrize("common", [100, 400])
def test_the_representation_has_not_seen_its_own_label(common):
    noise = np.random.default_rng(0).random(400) < 0.5
    assert (
        roc_auc_score(noise[:common], teacher_probabilities(X, noise, np.arange(common), 0)) < 0.62
    )


def test_ridge_from_sums_is_ridge_on_the_values_with_about_the_true_penalty():
    rng = np.random.default_rng(0)
    z = rng.normal(size=(300, 40))
    z -= z.mean(axis=0)
    t = z @ rng.normal(0, 0.1, 40) + rng.normal(size=300)
    weights = target.ridge_from_sums(z, z.T @ t, 300 * t.var(), np.zeros(40, bool))
    penalties = z.T @ (t - z @ weights) / weights
    assert 50 < penalties[0] < 200
    assert weights == pytest.approx(Ridge(penalties[0]).fit(z, t).coef_)


def test_many_own_labels_overrule_a_wrong_start_and_few_leave_a_right_one():
    rng, truth = np.random.default_rng(0), np.array([2.0, -1, 0, 0])
    z = rng.normal(size=(3000, 4))
    y = rng.random(3000) < expit(z @ truth)
    plain = LogisticRegression().fit(z, y).coef_[0]
    assert target.fine_tune(z, y, -truth, 1.0)[0] == pytest.approx(plain, abs=0.05)
    assert target.fine_tune(z[:10], y[:10], truth, 0.0)[0] == pytest.approx(truth, abs=0.4)


def test_a_curved_rule_transfers_and_flips_leave_the_share_right():
    x = population(1000)[0][["miles", "fare"]]
    y, directions = (x.miles * x.fare > 0.5).to_numpy(), Directions.of(x, 0)
    z = directions.place(x)
    lesson = request_sums(
        connected(TransferSource(x[:700], y[:700], np.arange(200), 0, 0)), "source", z[:200, :20]
    )
    odds = fit_target(directions, lesson, z[:0], y[:0]).odds(z)
    assert roc_auc_score(y[700:], odds[700:]) > 0.95
    assert np.diag(lesson.z @ np.linalg.pinv(lesson.z)).max() <= 0.5
    # On average, this is what flipping a quarter of the labels does.
    halved = replace(lesson, sums=lesson.sums / 2, means=lesson.means / 2 + [0.25, 0], flipped=0.25)
    chances = expit(fit_target(directions, halved, z[:0], y[:0]).odds(z[:200]))
    assert chances.mean() == pytest.approx(y[:200].mean(), abs=0.025)


def test_the_attacks_read_nearly_every_label_from_many_sums_and_match_theory_on_few():
    rng = np.random.default_rng(0)
    y = rng.random(1000) < 0.5
    many, few = rng.normal(size=(200, 150)), rng.normal(size=(1000, 100))
    assert ((likeliest_labels(many, many.T @ y[:200], np.zeros(200), 0.01) > 0) == y[:200]).all()
    # A projection on p of n dimensions puts the classes 2√(p/(n−p)) deviations apart.
    fitted = few @ least_squares(few, few.T @ (y - 0.5))
    assert roc_auc_score(y, fitted) == pytest.approx(ndtr(2 / 3 / 2**0.5), abs=0.03)


@pytest.mark.parametrize("flipped", [0, 0.2])
def test_the_label_attack_is_about_as_good_as_trying_every_answer(flipped):
    rng, answers = np.random.default_rng(0), (np.arange(2**12)[:, None] >> np.arange(12)) & 1
    truths, found, exact = [], [], []
    for _ in range(100):
        odds, design = rng.normal(-1, 1, 12), np.linalg.qr(rng.normal(size=(12, 3)))[0]
        truths += list(y := rng.random(12) < expit(odds))
        sums = design.T @ ((y ^ (rng.random(12) < flipped)) + BLUR * rng.normal(size=12))
        found += list(likeliest_labels(design, sums, odds, BLUR, flipped))
        told = flipped + (1 - 2 * flipped) * expit(odds)
        misfit = np.square(answers @ design - sums).sum(axis=1) / (2 * BLUR**2)
        weights = np.exp(answers @ logit(told) - misfit)
        one = weights @ answers / weights.sum()
        exact += list(expit(odds) * (one * (1 - flipped) / told + (1 - one) * flipped / (1 - told)))
    assert roc_auc_score(truths, found) > roc_auc_score(truths, exact) - 0.04


@settings(max_examples=20)
@given(st.integers(0, 10**6), st.integers(1, 5))
def test_scoring_the_same_people_again_adds_no_certainty(seed, runs):
    rng, y = np.random.default_rng(seed), np.arange(200) < 70
    scores = (y + rng.normal(size=200)).round(1)
    found = RepeatedAuc.of([(np.arange(200), scores)] * runs, y).auc()
    once = Roc.by_truth(scores, y).auc()
    assert (found.value, found.n) == (pytest.approx(roc_auc_score(y, scores)), 200)
    assert (found.low, found.high) == pytest.approx((once.low, once.high), abs=0.003)


def test_intervals_cover_seeds_that_differ_as_well_as_people():
    rng, y, everyone = np.random.default_rng(0), np.arange(400) < 200, np.arange(400)
    truth, held, gaps = ndtr(1 / (2 + 0.4**2) ** 0.5), 0, 0
    for _ in range(200):
        noise = rng.normal(size=400)
        first, second = (
            RepeatedAuc.of([(everyone, rng.normal(1, 0.4) * y + noise) for _ in range(5)], y)
            for _ in range(2)
        )
        held += first.auc().low <= truth <= first.auc().high
        gaps += first.minus(second).low <= 0 <= first.minus(second).high
    assert min(held, gaps) >= 180
