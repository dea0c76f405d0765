"""XGBoost, LightGBM and CatBoost in their own formats, each against its own library."""

import json
import re
import shutil

import catboost
import lightgbm
import numpy as np
import pandas as pd
import pytest
import xgboost
from sklearn.pipeline import make_pipeline

import leakgauge
from leakgauge.commands.audit.model_file import attack_file
from leakgauge.data.features import ColumnRoles
from leakgauge.data.records import Records
from leakgauge.data.sources import load_dataset
from leakgauge.data.tables import ReadOptions
from leakgauge.errors import InputError
from leakgauge.evaluation.stored_values.search import find_stored_values
from leakgauge.models.formats.confinement import confined
from leakgauge.models.inspection.components import find_components
from leakgauge.models.inspection.stored_arrays import stored_arrays
from leakgauge.models.loader import load_model
from leakgauge.models.output_filter import FULL
from leakgauge.models.scrubbing.rounding import ScrubStrength
from leakgauge.models.scrubbing.scrub import recorded_strength, scrub_estimator
from leakgauge.models.sklearn.files import round_trip
from leakgauge.models.target import LoadOptions
from leakgauge.models.trees.xgboost_settings import shown_settings
from leakgauge.service.predictor import Predictor
from leakgauge.stats.roc import Roc

pytestmark = pytest.mark.slow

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

CATBOOST = {
    "cat_features": ["ward", "code"],
    "verbose": 0,
    "allow_writing_files": False,
    "thread_count": 1,
}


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
    with pytest.raises(InputError, match=r"do not show which is which.*numbers, 0 to 1"):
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
    with pytest.raises(InputError, match=r"model\.txt cannot be loaded"):
        leakgauge.load(tmp_path / "model.txt")


def train_xgboost(task="binary", x=X, y=None, weight=None, rounds=6, **settings):
    objective = {"binary": "binary:logistic", "multi": "multi:softprob"}.get(
        task, "reg:squarederror"
    )
    settings = {"objective": objective, "num_class": 3 if task == "multi" else 0} | settings
    y, weight = TASKS[task] if y is None else y, None if weight is None else weight[MEMBER]
    data = xgboost.DMatrix(x[MEMBER], y[MEMBER], weight=weight, enable_categorical=True)
    return xgboost.train(settings, data, rounds)


def xgboost_answers(booster, x=X):
    return booster.predict(xgboost.DMatrix(x, enable_categorical=True))


@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize("suffix", [".json", ".ubj", None])
def test_xgboost_answers_as_it_does_itself_and_is_trained_again_alike(task, suffix, tmp_path):
    settings = {"eta": 0.17, "lambda": 3, "alpha": 0.2, "max_depth": 4, "min_child_weight": 2}
    booster = train_xgboost(
        task, weight=WEIGHTS, scale_pos_weight=1 + (task == "binary"), **settings
    )
    source = saved(booster, tmp_path / f"model{suffix}") if suffix else booster
    given = {"min_child_weight": 2} if suffix else {}
    target, records = loaded(source, tmp_path, TASKS[task], weight=WEIGHTS, **given)
    assert np.allclose(
        answers(target, records), by_class(xgboost_answers(booster), task), atol=1e-6
    )
    again = target.recipe(records).fit(records.take(np.flatnonzero(MEMBER)), 0)
    assert np.allclose(again.outputs(records), target.fitted(records).outputs(records))
    assert fits(target.fitted(records), records) == fits(again, records) == ["holds"]
    assert ("--param" in target.recipe_source) == bool(suffix)


@pytest.mark.parametrize(
    "settings",
    [
        {"learning_rate": 0.3, "reg_lambda": 1, "reg_alpha": 0, "max_depth": 6},
        {"learning_rate": 0.013, "reg_lambda": 40, "reg_alpha": 0, "max_depth": 1},
        {"learning_rate": 1, "reg_lambda": 0, "reg_alpha": 2.5, "max_depth": 3},
        {"learning_rate": 0.05, "reg_lambda": 0.3, "max_depth": 2, "tree_method": "exact"},
        {"learning_rate": 0.5, "max_depth": 3, "num_parallel_tree": 3},
    ],
)
def test_xgboosts_trees_show_the_settings_that_its_file_lacks(settings):
    booster = train_xgboost(x=X[["blood pressure", "age", "stays"]], subsample=0.8, **settings)
    shown = shown_settings(
        json.loads(booster.save_raw("json"))["learner"]["gradient_booster"]["model"]
    )
    assert {name: shown.get(name) for name in settings} == settings


def test_xgboost_without_its_settings_asks_for_them(tmp_path):
    file = saved(train_xgboost(eta=0.2, max_depth=3), tmp_path / "model.json")
    wrapper = xgboost.XGBClassifier()
    wrapper.load_model(file)
    for source in (file, xgboost.Booster(model_file=file), wrapper):
        target = load_model(source, LoadOptions())
        assert target.recipe is None
        assert "max_depth=3, learning_rate=0.2" in target.why_no_recipe
        assert load_model(source, LoadOptions(param={"max_depth": 3, "eta": 0.2})).recipe
    assert load_model(train_xgboost(), LoadOptions()).recipe
    for param in ({"eta": 0.3}, {"max_depth": 2}):
        with pytest.raises(InputError, match="does not fit"):
            load_model(file, LoadOptions(param=param))


def test_xgboosts_row_sampling_is_told_from_a_fit_on_fewer_rows(tmp_path):
    def fit_of(booster):
        target, records = loaded(saved(booster, tmp_path / "model.ubj"), tmp_path, TASKS["binary"])
        return fits(target.fitted(records), records)

    assert fit_of(train_xgboost(subsample=0.7, rounds=30, eta=0.1)) == ["holds"]
    some = np.arange(N) < 0.7 * MEMBER.sum()
    assert fit_of(train_xgboost(weight=some * 1.0, rounds=30, eta=0.1)) == ["other_rows"]


def test_early_stopping_is_followed_as_each_library_does(tmp_path):
    y, fitted = TASKS["binary"], {}
    sets = {"eval_set": [(X[~MEMBER], y[~MEMBER])]}
    model = xgboost.XGBClassifier(early_stopping_rounds=3, enable_categorical=True)
    fitted["model.json"] = model.fit(X[MEMBER], y[MEMBER], verbose=False, **sets)
    model = lightgbm.LGBMClassifier(learning_rate=0.4, early_stopping_round=3, verbose=-1)
    fitted["model.txt"] = model.fit(X[MEMBER], y[MEMBER], **sets)
    model = catboost.CatBoostClassifier(100, 0.5, early_stopping_rounds=3, **CATBOOST)
    fitted["model.cbm"] = model.fit(X[MEMBER], y[MEMBER], **sets)
    for name, model in fitted.items():
        file = saved(getattr(model, "booster_", model), tmp_path / name)
        target, records = loaded(file, tmp_path, y, **({"max_depth": 6} if "json" in name else {}))
        assert np.allclose(answers(target, records), model.predict_proba(X), atol=1e-6)
        again = target.recipe(records).fit(records.take(np.flatnonzero(MEMBER)), 0)
        if name == "model.cbm":
            assert again.estimator.booster_.tree_count_ == model.tree_count_ < 100
        else:
            assert np.allclose(np.exp(again.outputs(records)), model.predict_proba(X), atol=1e-6)


@pytest.mark.parametrize("stored", ["garbled", "none"])
def test_categories_that_xgboost_did_not_save_come_from_the_data(stored, tmp_path):
    x = X.assign(ward=pd.Categorical(X.ward.map({"z": "Zürich", "b": "Genève"}).fillna("Bern")))
    booster = train_xgboost(x=x, max_cat_to_onehot=1)
    document = json.loads(booster.save_raw("json"))
    if stored == "none":
        document["version"] = [3, 0, 0]
        del document["learner"]["gradient_booster"]["model"]["cats"]
    (tmp_path / "model.json").write_text(json.dumps(document))
    target, records = loaded(tmp_path / "model.json", tmp_path, TASKS["binary"], x)
    assert np.allclose(answers(target, records)[:, 1], xgboost_answers(booster, x), atol=1e-6)
    assert fits(target.fitted(records), records) == ["holds"]


def train_catboost(task="binary", x=X, y=None, weight=None, **settings):
    kind = catboost.CatBoostRegressor if task == "number" else catboost.CatBoostClassifier
    y, weight = TASKS[task] if y is None else y, None if weight is None else weight[MEMBER]
    model = kind(**{"iterations": 8, "depth": 4} | CATBOOST | settings)
    return model.fit(x[MEMBER], y[MEMBER], sample_weight=weight)


def catboost_answers(model, x=X):
    return model.predict_proba(x) if hasattr(model, "predict_proba") else model.predict(x)


@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize("as_file", [True, False])
def test_catboost_answers_as_it_does_itself_and_is_trained_again_alike(task, as_file, tmp_path):
    y = np.array(["NO", "<30", ">30"])[TASKS[task]] if as_file and task != "number" else TASKS[task]
    by_class = (
        {"class_weights": {y[0]: 3} | dict.fromkeys(set(y) - {y[0]}, 1)} if task == "binary" else {}
    )
    model = train_catboost(task, y=y, weight=WEIGHTS, l2_leaf_reg=5, **by_class)
    source = saved(model, tmp_path / "model.cbm") if as_file else model
    target, records = loaded(source, tmp_path, y, weight=WEIGHTS)
    assert np.allclose(answers(target, records), catboost_answers(model))
    training = records.take(np.flatnonzero(MEMBER))
    # With the same seed, it is the same model.
    twin = target.recipe(records).estimator.fit(training.x, training.labels, training.weight)
    assert np.allclose(twin.booster_.get_leaf_values(), model.get_leaf_values())
    again = target.recipe(records).fit(training, 0)
    assert fits(target.fitted(records), records) == fits(again, records) == ["holds"]


ONE_HOT = {"one_hot_max_size": 10, "leaf_estimation_iterations": 1}
STATISTICS = {"iterations": 30, "max_ctr_complexity": 3, "one_hot_max_size": 3}


@pytest.mark.parametrize(
    ("task", "settings", "statistics"),
    [
        ("binary", ONE_HOT | {"auto_class_weights": "Balanced"}, {"weight", "value"}),
        ("binary", ONE_HOT | {"leaf_estimation_method": "Gradient"}, {"weight", "value"}),
        ("binary", ONE_HOT | {"boosting_type": "Ordered"}, {"weight", "value"}),
        ("binary", ONE_HOT | {"grow_policy": "Lossguide", "max_leaves": 7}, {"weight", "value"}),
        ("multi", ONE_HOT | {"class_weights": [1, 2, 3]}, {"weight", "value"}),
        ("multi", ONE_HOT | {"loss_function": "MultiClassOneVsAll"}, {"weight", "value"}),
        ("multi", ONE_HOT | {"grow_policy": "Depthwise"}, {"weight", "value"}),
        ("number", ONE_HOT, {"weight", "value"}),
        ("number", {"one_hot_max_size": 10, "loss_function": "MAE"}, {"weight"}),
        ("binary", ONE_HOT | {"leaf_estimation_iterations": 10}, {"weight"}),
        *(
            (
                task,
                STATISTICS | {"has_time": True},
                {"count", "weight"},
            )
            for task in TASKS
        ),
        ("binary", STATISTICS, {"count"}),
        ("binary", STATISTICS | {"grow_policy": "Depthwise"}, {"count"}),
    ],
)
def test_catboosts_numbers_are_sums_over_its_training_rows(task, settings, statistics, tmp_path):
    model = train_catboost(task, weight=WEIGHTS, **settings)
    target, records = loaded(model, tmp_path, TASKS[task], weight=WEIGHTS)
    (component,) = find_components(target.fitted(records), records, MEMBER)
    checked = set()
    for sums in (sums for tree in component.read().trees for sums in tree.sums if sums.exact):
        own, size = (
            np.bincount(sums.group, MEMBER * t, len(sums.total))
            for t in (sums.term, abs(sums.term))
        )
        assert not (np.abs(own - sums.total) > 1e-4 * (1 + size)).any(), sums.statistic
        checked.add(sums.statistic)
    assert checked == statistics
    assert fits(target.fitted(records), records) == ["holds"]


def test_catboosts_counts_give_away_who_had_a_rare_category(tmp_path):
    x = X.assign(ward=[f"street {n}" for n in rng.integers(N, size=N)], code=X.code.astype(int))
    x = x.assign(ward=x.ward.where(TASKS["binary"] == 0, x.ward.where(X.stays > 1, "hospice")))
    target, records = loaded(train_catboost(x=x, iterations=20), tmp_path, TASKS["binary"], x)
    found = attack_file(target.fitted(records), records, MEMBER)
    assert Roc.by_truth(found.signals["leaf_statistics"], MEMBER).tpr(0.01) > 0.4


def test_catboost_with_texts_is_not_said_to_be_read(tmp_path):
    x = X.assign(note=[f"seen on ward {n} again" for n in X.stays])
    model = train_catboost(x=x, text_features=["note"])
    target, records = loaded(saved(model, tmp_path / "model.cbm"), tmp_path, TASKS["binary"], x)
    assert np.allclose(answers(target, records), model.predict_proba(x))
    assert attack_file(target.fitted(records), records, MEMBER).unread
    assert stored_arrays(target.fitted(records)).packed


TRAINERS = {"model.txt": train_lightgbm, "model.json": train_xgboost, "model.cbm": train_catboost}


def library_answers(path, x=X):
    """What the recipient of a file gets, who has the library and not leakgauge."""
    if path.suffix == ".txt":
        return lightgbm.Booster(model_file=path).predict(x)
    if path.suffix == ".cbm":
        return catboost.CatBoostClassifier().load_model(str(path)).predict_proba(x)[:, 1]
    return xgboost_answers(xgboost.Booster(model_file=path), x)


@pytest.mark.parametrize("name", TRAINERS)
def test_a_file_is_loaded_and_served(name, tmp_path):
    file = saved(TRAINERS[name](), tmp_path / name)
    own = library_answers(file)
    assert np.allclose(leakgauge.load(file).predict_proba(X[X.columns[::-1]])[:, 1], own, atol=1e-6)
    target = load_model(file, LoadOptions())
    predictor = Predictor(target, target.sha256, FULL, meter=None)
    rows = X.head(20).set_axis(target.expected.names, axis=1)
    rows = json.loads(rows.to_json(orient="records"))
    unseen = rows[0] | {"ward": "new", "code": 5}
    served = np.exp(predictor._outputs(predictor._inputs.read([*rows, unseen]).x))
    assert np.allclose(served[:20, 1], own[:20], atol=1e-6)


@pytest.mark.parametrize("name", TRAINERS)
def test_arrays_have_no_column_names(name, tmp_path):
    x = X[["blood pressure", "age", "stays"]]
    plain = {"cat_features": None} if name == "model.cbm" else {}
    file = saved(TRAINERS[name](x=x.to_numpy(), **plain), tmp_path / name)
    target = load_model(file, LoadOptions())
    assert (target.expected.names, target.expected.count) == (None, 3)
    records = Records(x=x.to_numpy(), y=TASKS["binary"], classes=np.arange(2))
    assert np.allclose(
        answers(target, records)[:, 1], library_answers(file, x.to_numpy()), atol=1e-6
    )
    assert fits(target.fitted(records), records) == ["holds"]


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("model.txt", {}),
        ("model.json", {"eta": 0.2, "lambda": 4}),
        ("model.cbm", STATISTICS),
        ("model.cbm", ONE_HOT | {"grow_policy": "Lossguide"}),
    ],
)
def test_a_scrubbed_booster_opens_in_its_library_and_gives_less_away(name, settings, tmp_path):
    file = saved(TRAINERS[name](**settings), tmp_path / name)
    before, (target, records) = library_answers(file), loaded(file, tmp_path, TASKS["binary"])
    original, steps = target.fitted(records), ScrubStrength(cells=64, coarseness=0.5)
    training = records.take(np.flatnonzero(MEMBER))
    scrubbed = scrub_estimator(original.estimator, training, steps, 0).estimator
    assert np.allclose(answers(target, records)[:, 1], before, atol=1e-6)
    file.write_bytes(round_trip(scrubbed, name)[0])
    assert 0 < np.abs(library_answers(file) - before).mean() < 0.04

    target, records = loaded(
        file, tmp_path, TASKS["binary"], **({"gamma": 0} if "json" in name else {})
    )
    assert np.allclose(answers(target, records)[:, 1], library_answers(file), atol=1e-6)
    reference = target.recipe(records).fit(training, 1)
    assert recorded_strength(reference.estimator) == steps
    found = [attack_file(each, records, MEMBER) for each in (original, target.fitted(records))]
    assert not found[1].unread
    assert {fit for _, fit in found[1].fits} <= {"holds"}
    was, now = (Roc.by_truth(each.signals["leaf_statistics"], MEMBER).auc().value for each in found)
    assert 0.5 < now < was


@pytest.mark.parametrize("name", TRAINERS)
def test_the_search_for_stored_values_reads_a_boosters_file(name, tmp_path):
    def leaks(x):
        target, records = loaded(
            saved(TRAINERS[name](x=x), tmp_path / name), tmp_path, TASKS["binary"], x
        )
        found = find_stored_values(target.fitted(records), records, MEMBER, limit=0.05)
        assert found.complete
        assert not found.packed
        return [leak.kind for leak in found.leaks]

    assert leaks(X) == []
    if name != "model.cbm":
        mails = [f"patient{n}@example.org" for n in range(N)]
        assert "identifier" in leaks(X.assign(ward=pd.Categorical(mails)))


def test_lightgbms_names_for_files_and_machines_are_all_known():
    aliases = lightgbm.basic._ConfigAliases._get_all_param_aliases()
    outside = r".*file(name)?|(in|out)put_.*|.*machines|.*port|data|valid|config|save_binary"
    names = [alias for name in aliases if re.fullmatch(outside, name) for alias in aliases[name]]
    assert len(names) > 40
    assert confined("lightgbm", dict.fromkeys(names, "x")) == {}


@pytest.mark.parametrize(
    "line", ["[forcedsplits_filename: {}]", "[monotone_constraints_method: basic fs={}]"]
)
def test_a_lightgbm_file_cannot_make_a_reference_read_another(line, tmp_path):
    forced = tmp_path / "forced.json"
    forced.write_text('{"feature": 2, "threshold": 50}')
    booster = train_lightgbm()
    key = line.partition(":")[0]
    text = re.sub(rf"\{key}: .*\]", lambda _: line.format(forced), booster.model_to_string())
    (tmp_path / "model.txt").write_text(text)
    target, records = loaded(tmp_path / "model.txt", tmp_path, TASKS["binary"])
    again = target.recipe(records).fit(records.take(np.flatnonzero(MEMBER)), 0)
    assert np.allclose(np.exp(again.outputs(records))[:, 1], booster.predict(X))
    assert not np.allclose(train_lightgbm(fs=str(forced)).predict(X), booster.predict(X))
    with pytest.raises(InputError, match="could make training use files"):
        load_model(booster, LoadOptions(param={"fs": str(forced)}))


def test_references_leave_the_disk_alone(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    y, logs, forced = TASKS["binary"], tmp_path / "logs", tmp_path / "forced.json"
    logs.mkdir()
    forced.write_text('{"feature": 2, "threshold": 50}')
    writing = {"allow_writing_files": True, "train_dir": str(logs), "output_borders": "borders"}
    checkpoints = [xgboost.callback.TrainingCheckPoint(logs, interval=1)]
    models = [
        train_catboost(**writing),
        make_pipeline(catboost.CatBoostClassifier(3, **CATBOOST | writing)).fit(X, y),
        xgboost.XGBClassifier(n_estimators=3, enable_categorical=True, callbacks=checkpoints).fit(
            X, y
        ),
        lightgbm.LGBMClassifier(n_estimators=3, verbose=-1, fs=str(forced)).fit(X, y),
    ]
    shutil.rmtree(logs)
    logs.mkdir()
    records = Records(x=X, y=y, classes=np.arange(2))
    references = [
        load_model(each, LoadOptions()).recipe(records).fit(records, 0) for each in models
    ]
    assert sorted(tmp_path.rglob("*")) == [forced, logs]
    assert str(forced) not in references[-1].estimator.booster_.model_to_string()
    assert not attack_file(references[1], records, np.ones(N, bool)).unread
