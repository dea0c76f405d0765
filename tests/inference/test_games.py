"""Who is in which update, and that the quick updates are the ones that clients send."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.special import log_softmax

from leakgauge.commands.gradients.client import ClientConfig
from leakgauge.commands.gradients.infer.attacker import Posteriors
from leakgauge.commands.gradients.infer.experiment import InferenceExperiment
from leakgauge.commands.gradients.infer.question import InferenceQuestion
from leakgauge.commands.gradients.infer.records import SecretColumn, ShadowSplit
from leakgauge.commands.gradients.infer.updates import is_stackable, stacked_updates
from leakgauge.commands.gradients.network import AuditedNetwork
from leakgauge.commands.gradients.simulator import RoundSimulator
from leakgauge.data.features import ColumnRoles
from leakgauge.data.input_spec import InputSpec
from leakgauge.data.sources import load_dataset
from leakgauge.data.tables import ReadOptions
from leakgauge.dp.entropy import Entropy
from leakgauge.federated.horizontal.defences import parse_defence


def study(frame, target, secret=None, *, label="y", person=None, rounds=1, trials=400, **sharing):
    context = (secret,) if secret else ()
    roles = ColumnRoles(label=label, person=person, drop=("coin", "person"), context=context)
    data = load_dataset({"data": frame}, roles=roles, expected=InputSpec(), options=ReadOptions())
    question = InferenceQuestion(target=target, secret=secret, rounds=rounds, trials=trials)
    pool, subject = ShadowSplit.of(data, question, 0), AuditedNetwork.of("mlp", param={"width": 12})
    scene = RoundSimulator.of(subject, pool.records, ClientConfig(**{"batch_size": 4} | sharing))
    return InferenceExperiment.of(pool, scene, question, 0)


@pytest.mark.parametrize(
    ("label", "steps", "text"),
    [("y", 3, text) for text in ("none", "sign", "prune", "clip:norm=0.01", "dp:clip=0.5")]
    + [("y", 1, text) for text in ("vib", "quantise", "adversarial")]
    + [("dose", 2, "dp:clip=0.5")],
)
def test_stacked_updates_are_those_that_a_client_sends(patients, label, steps, text):
    sender = study(patients, "membership", label=label, local_steps=steps).sender
    scene, defence = sender.scene, parse_defence(text)
    assert is_stackable(scene)
    if text.startswith("dp"):
        defence = replace(defence, noise=0)
    rows = torch.arange(4 * steps * (2 if steps > 1 else 1)).view(-1, 4 * steps)
    ordered = rows[:, torch.cat(list(scene.local.batches(4 * steps, 0)))]
    fast = stacked_updates(scene, sender.x[ordered], sender.y[ordered], defence, Entropy.seeded(0))
    for own, update in zip(rows, fast, strict=True):
        sent = scene.update(
            sender.x[own], sender.y[own], defence=defence, entropy=Entropy.seeded(0)
        )
        assert sent.any()
        assert update.allclose(sent, atol=1e-6)


def test_stacked_noise_is_as_large_as_a_clients(patients):
    sender = study(patients, "membership", local_steps=4, learning_rate=1e-3).sender
    defence, rows = parse_defence("dp:noise=50,clip=2"), np.arange(160).reshape(10, 16)
    fast = sender.sent(rows, defence, Entropy.seeded(0))
    sent = sender.scene.update(
        sender.x[:16], sender.y[:16], defence=defence, entropy=Entropy.seeded(0)
    )
    assert float(fast.std()) == pytest.approx(1e-3 * 50 * 2 / 4 * 4**0.5, rel=0.05)
    assert float(sent.std()) == pytest.approx(float(fast.std()), rel=0.15)


@pytest.mark.parametrize("target", ["attribute", "property", "distribution", "membership"])
def test_no_person_is_on_two_sides_or_two_victims(patients, target):
    secret = None if target == "membership" else "sex"
    made = study(patients, target, secret, person="person", rounds=2, cohort=2)
    game, person = made.stage().game, made.pool.records.person
    lesson, check, victims = (
        set(person[p.rows].ravel()) for p in (game.lesson, game.check, game.victims)
    )
    assert len(victims | lesson | check) == len(victims) + len(lesson) + len(check)

    plays = game.victims
    bystanders = made._seating(2).victims.others if target in ("attribute", "membership") else []
    owners = {}
    for owner, rows in zip(plays.owner, plays.rows[:, :, 0], strict=True):
        for who in person[np.setdiff1d(rows, bystanders)]:
            assert owners.setdefault(who, owner) == owner
    assert len(owners) > 40
    assert not set(owners) & set(person[plays.rows[:, :, 1]].ravel())


def test_spellings_of_a_value_are_one_secret():
    column = pd.Series(["Male", "f", "MALE ", None, "male", "F"], index=[4, 9, 1, 7, 3, 2])
    secret = SecretColumn.of(column, InferenceQuestion(target="attribute", secret="sex"))
    assert (secret.names, secret.codes.tolist()) == (["Male", "f", "(missing)"], [0, 1, 0, 2, 0, 1])


def test_the_truth_is_what_the_batch_holds(patients):
    woman = (patients.sex == "f").to_numpy()
    plays = study(patients, "property", "sex", rounds=3).stage().game.victims
    assert (woman[plays.rows] == plays.truth[:, None, None, None]).all()
    plays = study(patients, "distribution", "sex", batch_size=16).stage().game.victims
    assert woman[plays.rows].mean(axis=(1, 2, 3)) == pytest.approx(plays.amounts)
    plays = study(patients, "membership", rounds=2).stage().game.victims
    assert ((plays.rows == plays.known[..., None]).sum(axis=(2, 3)) == plays.truth[:, None]).all()


@pytest.mark.parametrize("target", ["attribute", "property"])
def test_intervals_cover_chance_though_victims_play_many_times(patients, target):
    """The attacker scores a batch by its very rows, at random, so repeats tell it nothing new."""
    small = study(
        patients.iloc[:600], target, "coin", trials=3000, batch_size=1 + 3 * (target == "property")
    )
    game, rng = small.stage().game, np.random.default_rng(0)
    plays, missed, gained = game.victims, 0, 0
    assert len(plays) >= 7 * len(plays.units)
    for _ in range(200):
        score = rng.normal(size=600)[plays.rows].mean(axis=(1, 2, 3))
        beliefs = log_softmax(np.outer(score, [0, 0.1]) + np.log(game.prior), axis=1)
        answers = Posteriors(game, plays, beliefs)
        auc = answers.auc()
        missed += not auc.low <= 0.5 <= auc.high
        gained += answers.bits().low > 0
    assert 1 <= missed <= 16
    assert gained <= 9
    assert (auc.n, answers.tpr().value) == (len(plays.units), None)
