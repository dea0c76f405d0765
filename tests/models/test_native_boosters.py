"""XGBoost, LightGBM and CatBoost in their own formats, each against its own library."""

import re

import lightgbm
import numpy as np
import pandas as pd
import pytest

import leakgauge
from leakgauge.commands.audit.model_file import attack_file
from leakgauge.data.features import ColumnRoles
from leakgauge.data.sources import load_dataset
from leakgauge.data.tables import ReadOptions
from leakgauge.errors import InputError
from leakgauge.models.loader import load_model
from leakgauge.models.target import LoadOptions

N = 1200
MEMBER = np.arange(N) < N // 2
rng = np.random.default_rng(0)
WARDS = ["z", "?", "None", "b", "a", "k"]
X = pd.DataFrame(
    {
        "blood pressure": np.where(rng.random(N) < 0.1, np.nan, rng.normal(size=N).round(4)),
        "ward": pd.Categorical(rng.choice(WARDS, N), WARDS),
        "age": rng.uniform(20, 90, N).round(2),
        "code": pd.Categorical(rng.choice([7, 30, 11], N)),
        "stays": rng.integers(5, size=N),
    }
)
RISK = (
    X["blood pressure"].fillna(1) + X.ward.cat.codes % 2 + (X.code == 30) + rng.normal(size=N)
).to_numpy()
TASKS = {"binary": (RISK > 1.8) * 1, "multi": np.digitize(RISK, [0.5, 2]), "number": RISK.round(4)}
WEIGHTS = (np.where(RISK > 1.8, 8, 1) * rng.uniform(0.2, 1, N)).round(3)


def train_lightgbm(task="binary", x=X, y=None, weight=None, categorical="auto", **settings):
    objective = {"binary": "binary", "multi": "multiclass", "number": "regression"}[task]
    settings = {
        "objective": objective,
        "verbose": -1,
        "num_class": 3 if task == "multi" else 1,
    } | settings
    y, weight = TASKS[task] if y is None else y, None if weight is None else weight[MEMBER]
    data = lightgbm.Dataset(x[MEMBER], y[MEMBER], weight=weight, categorical_feature=categorical)
    return lightgbm.train(settings, data, 6)


def saved(model, path):
    model.save_model(str(path))
    return path


def loaded(source, folder, y, x=X, weight=None, **param):
    """The target, and the records as they come back from CSV files."""
    target, table = load_model(source, LoadOptions(param=param)), x.assign(y=y)
    table = table if weight is None else table.assign(w=weight)
    table = table[table.columns[::-1]]
    files = {"train": folder / "train.csv", "holdout": folder / "test.csv"}
    for path, rows in zip(files.values(), (MEMBER, ~MEMBER), strict=True):
        table[rows].to_csv(path, index=False)
    roles = ColumnRoles(label="y", weight=None if weight is None else "w")
    data = load_dataset(files, roles=roles, expected=target.expected, options=ReadOptions())
    return target, data.records


def answers(target, records):
    outputs = target.fitted(records).outputs(records)
    return outputs[:, 0] if records.classes is None else np.exp(outputs)


def by_class(outputs, task):
    return np.column_stack([1 - outputs, outputs]) if task == "binary" else outputs


def fits(model, records):
    found = attack_file(model, records, MEMBER)
    assert not found.unread
    return [fit for _, fit in found.fits]


@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize("as_file", [True, False])
def test_lightgbm_answers_as_it_does_itself_and_is_trained_again_alike(task, as_file, tmp_path):
    booster = train_lightgbm(task, weight=WEIGHTS, num_leaves=9, reg_lambda=3, min_data_per_group=5)
    source = saved(booster, tmp_path / "model.txt") if as_file else booster
    target, records = loaded(source, tmp_path, TASKS[task], weight=WEIGHTS)
    assert np.allclose(answers(target, records), by_class(booster.predict(X), task))
    again = target.recipe(records).fit(records.take(np.flatnonzero(MEMBER)), 0)
    assert np.allclose(again.outputs(records), target.fitted(records).outputs(records))
    assert fits(target.fitted(records), records) == fits(again, records) == ["holds"]


@pytest.mark.parametrize(
    ("task", "labels"),
    [("binary", ["NO", "<30"]), ("binary", [2, 1]), ("multi", ["NO", ">30", "<30"])],
)
def test_labels_are_matched_to_numbered_classes_by_the_predictions(task, labels, tmp_path):
    booster = train_lightgbm(task, scale_pos_weight=8)
    target, records = loaded(booster, tmp_path, np.array(labels)[TASKS[task]])
    order = [labels.index(label) for label in records.classes]
    assert np.allclose(answers(target, records), by_class(booster.predict(X), task)[:, order])
    assert [each.code for each in target.warnings] == ["class_order"]
    # The weight of class 1 must fall on the same label in a reference.
    again = target.recipe(records).fit(records.take(np.flatnonzero(MEMBER)), 0)
    assert np.allclose(np.exp(again.outputs(records)), answers(target, records))
    assert fits(again, records) == ["holds"]


def test_labels_that_cannot_be_matched_are_refused_and_their_numbers_are_not(tmp_path):
    booster, unrelated = train_lightgbm(), np.arange(N) % 2
    with pytest.raises(InputError, match="do not show which is which.*numbers, 0 to 1"):
        answers(*loaded(booster, tmp_path, np.array(["a", "b"])[unrelated]))
    with pytest.raises(InputError, match="has 2 numbered classes"):
        answers(*loaded(booster, tmp_path, TASKS["multi"]))
    assert answers(*loaded(booster, tmp_path, unrelated)).shape == (N, 2)


def test_a_class_number_that_no_record_has_is_left_out(tmp_path):
    y = TASKS["multi"] + 1
    booster = train_lightgbm("multi", y=y, num_class=4)
    target, records = loaded(booster, tmp_path, y)
    assert np.allclose(answers(target, records), booster.predict(X)[:, 1:])
    assert fits(target.fitted(records), records) == ["holds"]


@pytest.mark.parametrize(
    ("x", "categorical"),
    [
        (X.assign(ward=X.ward.cat.as_ordered()), "auto"),
        (X, ["ward", "code", "stays"]),
        (X.assign(code=X.code.cat.as_ordered()), ["ward", "stays"]),
        (X[["stays", "ward"]].assign(ward=X.ward.cat.as_ordered()), "auto"),
    ],
)
def test_lightgbms_lists_of_categories_find_their_columns(x, categorical, tmp_path):
    booster = train_lightgbm(x=x, categorical=categorical, min_data_per_group=5)
    target, records = loaded(saved(booster, tmp_path / "model.txt"), tmp_path, TASKS["binary"], x)
    assert np.allclose(answers(target, records)[:, 1], booster.predict(x))
    again = target.recipe(records).fit(records.take(np.flatnonzero(MEMBER)), 0)
    assert np.allclose(np.exp(again.outputs(records)), answers(target, records))


@pytest.mark.parametrize(
    "damage",
    [
        lambda text: text[: len(text) // 2],
        lambda text: "a,b\n1,2\n",
        lambda text: re.sub(r"left_child=\S+", "left_child=900", text),
        lambda text: re.sub(r"left_child=\S+", "left_child=0", text),
    ],
)
def test_a_damaged_lightgbm_file_is_refused(damage, tmp_path):
    (tmp_path / "model.txt").write_text(damage(train_lightgbm().model_to_string()))
    with pytest.raises(InputError, match="model.txt cannot be loaded"):
        leakgauge.load(tmp_path / "model.txt")
