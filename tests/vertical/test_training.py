import numpy as np
import pandas as pd
import pytest
from scipy.stats import norm
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from vertical.travellers import divided, everyone, trained

import leakgauge
from leakgauge import InputError
from leakgauge.commands.vertical.training import TrainingPlan
from leakgauge.commands.vertical.utility import auc_difference
from leakgauge.dp.entropy import Entropy
from leakgauge.federated.messages import header_of
from leakgauge.federated.vertical.part import encode_inputs, schema_without_rare_values


def held_out_auc(run):
    rows = slice(run.terms.training, None)
    return roc_auc_score(run.people.y[rows], run.outputs[rows, 1])


@pytest.mark.parametrize("classes", [2, 3])
def test_three_parties_reach_the_pooled_regression(classes):
    people = everyone(1500)
    if classes == 3:
        people.loc[(people.flew == "no") & (people.age + people.index % 30 > 55), "flew"] = "drove"
    frames = divided(people)
    frames["bank"] = people[["traveller", "trips"]]
    frames["railway"] = frames["railway"].drop(columns="trips")
    run = trained(frames, protect="none", param={"epochs": 150})
    x = np.hstack(
        [
            encode_inputs(schema_without_rare_values(h.x[:1200]), h.x)
            for h in run.people.holdings.values()
        ]
    )
    pooled = LogisticRegression(tol=1e-8, max_iter=500).fit(x[:1200], run.people.y[:1200])
    assert np.abs(np.exp(run.outputs) - pooled.predict_proba(x)).max() < 0.01


def test_encryption_trains_the_very_same_model_and_sends_no_residual():
    frames, stages = divided(everyone(300)), set()

    def watch(raw, respond):
        stages.add(header_of(raw).stage)
        return respond(raw)

    plain = trained(frames, protect="none", param={"epochs": 4})
    hidden = trained(frames, param={"epochs": 4}, batch_guard=False, watch=watch)
    assert (hidden.outputs == plain.outputs).all()
    assert stages == {"terms", "key", "forward", "multiply", "unmask", "finish"}


def test_an_altered_message_stops_the_run():
    def watch(raw, respond):
        return respond(raw[:-70] + b"!" + raw[-69:] if header_of(raw).stage == "backward" else raw)

    with pytest.raises(InputError, match="'railway' gave no usable answer"):
        trained(divided(everyone(100)), protect="none", watch=watch)


def test_the_guard_counts_encoded_columns_and_no_batch_is_short():
    people = everyone(1000)
    people["card"] = [f"kind {number % 20}" for number in range(1000)]
    with pytest.raises(InputError, match=r"has 22 encoded columns.*batch_size=220"):
        trained(divided(people), param={"batch_size": 219})
    run = trained(divided(people), param={"batch_size": 220, "epochs": 1})
    assert [rows.stop - rows.start for rows in run.terms.batches] == [266, 267, 267]


def test_the_guard_asks_more_of_a_rare_class_unless_a_guarantee_forbids_looking():
    people = everyone(400).assign(flew=np.arange(400) % 200 == 0)
    with pytest.raises(InputError, match=r"the rarest class is 0\.\d\d% of people"):
        trained(divided(people.assign(a=people.age**2, b=people.fare**2)))
    assert TrainingPlan(epsilon=1).guard(people.flew.to_numpy(int)).needed(7) == 70


@pytest.mark.parametrize("classes", [2, 3, 20])
def test_the_blur_is_slight_and_unbiased_even_for_a_rare_class(classes):
    y = np.minimum(np.arange(20_000) % 100, classes - 1)
    exact = TrainingPlan(protect="none").targets(y, classes, Entropy.seeded(0))
    blur = (TrainingPlan().targets(y, classes, Entropy.seeded(0)) - exact) / exact.std(axis=0)
    assert (np.abs(blur.mean(axis=0)) < 0.003).all()
    assert ((blur.std(axis=0) > 0.068) & (blur.std(axis=0) < 0.103)).all()


def test_no_input_and_no_leftover_singles_a_person_out():
    table = pd.DataFrame(
        {
            "town": ["a"] * 50 + ["b"] * 30 + ["c"] * 19 + ["lonely"],
            "flag": [0] * 99 + [1],
            "gap": [np.nan, *range(99)],
            "name": [f"n{number}" for number in range(100)],
        }
    )
    schema = schema_without_rare_values(table)
    x = np.column_stack([encode_inputs(schema, table), np.ones(100)])
    assert np.diag(x @ np.linalg.pinv(x)).max() < 0.2
    assert [column.name for column in schema.columns] == ["town", "gap"]
    assert "lonely" not in schema.model_dump_json()


def test_a_split_network_learns_what_only_both_parties_columns_show():
    people = everyone(800)
    people["flew"] = (people.age > 40) ^ (people.fare > 80)
    frames = divided(people)
    assert held_out_auc(trained(frames, protect="none")) < 0.65
    assert held_out_auc(trained(frames, model="split", param={"epochs": 60})) > 0.95


def test_a_half_starts_as_the_partys_own_model(tmp_path):
    earlier = everyone(400, seed=5).drop(columns=["traveller", "age"])
    settings = {"width": 8, "epochs": 5, "activation": "gelu", "depth": 2}
    own = leakgauge.train("mlp", earlier, label="flew", param=settings, quiet=True, out=tmp_path)
    still = {"epochs": 1, "learning_rate": 1e-12}
    run = trained(divided(everyone(100)), model="split", start={"railway": tmp_path}, param=still)
    chances = own.model.predict_proba(run.people.holdings["railway"].x)
    expected = np.log(chances[:, 1] / chances[:, 0]) / 2
    assert run.trained.scores["railway"][:, 0] == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("model", ["logistic", "split"])
def test_a_party_may_have_the_label_and_nothing_else(model):
    frames = divided(everyone(500))
    frames["airline"] = frames["airline"].drop(columns="age")
    assert held_out_auc(trained(frames, model=model, protect="none", param={"epochs": 30})) > 0.75


@pytest.mark.parametrize("classes", [2, 4, 20])
def test_label_noise_meets_the_closed_form_for_one_changed_label(classes):
    settings, y = TrainingPlan(epsilon=2, delta=1e-5), np.zeros(40_000, int)
    before, after = (settings.targets(y + k, classes, Entropy.seeded(0)) for k in (0, 1))
    move = (after - before)[0]
    mu = np.linalg.norm(move) ** 2 / (before @ move).std()
    delta = norm.cdf(mu / 2 - 2 / mu) - np.exp(2) * norm.cdf(-mu / 2 - 2 / mu)
    assert delta == pytest.approx(1e-5, rel=0.2)


def test_the_last_digits_of_a_noisy_label_do_not_give_it_away():
    for label in (0, 1):
        targets = TrainingPlan(epsilon=1).targets(np.full(5000, label), 2, Entropy.seeded(0))
        # Unrounded, 2% of the zeros have digits that no one can have.
        assert not (targets * 2**20 % 1).any()


def test_under_noise_labels_reach_a_partner_only_through_the_noisy_copy(monkeypatch):
    noisy = np.random.default_rng(0).normal(size=(160, 1))
    monkeypatch.setattr(TrainingPlan, "targets", lambda *given: noisy)
    people, seen = everyone(200), []
    for labels in (people.flew, people.flew.to_numpy()[::-1]):
        frames = divided(people.assign(flew=labels))
        run = trained(frames, model="split", epsilon=1, param={"epochs": 3})
        seen.append((run.terms, run.cast.received["railway"].batches[0].tobytes()))
    assert seen[0] == seen[1]


def test_the_paired_interval_matches_the_spread_of_repeats():
    random, y, found = np.random.default_rng(0), np.arange(300) % 3 // 2, []
    for _ in range(200):
        first = y + random.normal(size=300)
        second = first + random.normal(size=300) / 2
        found.append(auc_difference(*(np.column_stack([-s, s]) for s in (first, second)), y))
    half = np.mean([each.high - each.value for each in found])
    assert half == pytest.approx(1.96 * np.std([each.value for each in found]), rel=0.15)
