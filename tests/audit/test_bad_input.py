import numpy as np
import pytest
from samples import audit, blobs, forest, people, pipeline, xy
from sklearn.cluster import KMeans

from leakgauge import InputError

X, Y = xy(people(80))
MODEL = pipeline(forest()).fit(X, Y)
FRAME = people(80)


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        ((MODEL, (X, Y)), {"references": 0}, "holdout="),
        ((KMeans(2).fit(blobs(9)[0]), (X, Y), (X, Y)), {}, "not a fitted"),
        (({}, (X, Y), (X, Y)), {}, "holds a dict"),
        (("forrest", (X, Y)), {}, "Did you mean 'forest'"),
        (("gone.skops", (X, Y), (X, Y)), {}, "not a file"),
        (("forest", (X, Y)), {"param": {"min_sample_leaf": 5}}, "'min_samples_leaf'"),
        (("forest", (X, Y)), {"param": {"min_samples_leaf": "many"}}, "Check param="),
        ((MODEL, (X, Y), (X, Y)), {"param": {"C": 1}}, "for built-in models"),
        ((MODEL, (X, Y), (X.drop(columns="age"), Y)), {}, "holdout has no column 'age'"),
        ((MODEL, (X, Y), (X.assign(ward="new"), Y)), {}, "cannot predict on"),
        ((MODEL, (X, Y), (X, Y + ".")), {}, r"holdout has the labels 'ill\.'|'well\.'"),
        ((MODEL, (X, Y == "ill"), (X, Y)), {}, "the model's classes are 'ill', 'well'"),
        ((MODEL, (X, Y), (X, Y)), {"drop": "age"}, "takes the column 'age'"),
        ((MODEL, (X, Y), (X.to_numpy(), Y)), {}, "no named columns"),
        (("forest", (X, Y[:9])), {}, "9 labels"),
        (("forest", (X, Y.where(X.age > 30))), {}, "have no label"),
        (("forest", (X, Y.where(X.age > 30, "Ill."))), {}, "look like one class"),
        (("forest", (X, np.zeros(80))), {}, "1 class "),
        (("forest", (X, np.eye(80))), {}, "not one per record"),
        (("forest", FRAME), {}, "give label="),
        (("forest", FRAME), {"label": "Y"}, "Did you mean 'y'"),
        (("forest", FRAME), {"label": "y", "by": "wart"}, "Did you mean 'ward'"),
        (("forest", FRAME), {"label": "y", "drop": list(X)}, "No feature columns"),
        (("forest", (X, Y)), {"references": 3}, "even number"),
        (("forest", (X, Y)), {"task": "regression"}, "finite numbers"),
        ((MODEL, (X, Y), (X, Y)), {"task": "regression"}, "task= cannot be"),
        (("forest", (X, Y)), {"prior": 5}, "0.01 for 1%"),
        (("forest", (X, Y)), {"prior": float("nan")}, "prior="),
        (("forest", (X, Y)), {"device": "cuda"}, "for networks"),
        (("forest", (X, Y)), {"seed": -1}, "seed="),
        (("forest", (X, Y)), {"jobs": 0}, "jobs="),
        (("forest", (X, Y)), {"release": "prediction"}, "Did you mean 'predictions'"),
    ],
)
def test_one_line_names_the_cause(arguments, options, message):
    with pytest.raises(InputError, match=message) as raised:
        audit(*arguments, **options)
    assert "\n" not in str(raised.value)


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"x": np.zeros((3, 2))}, "no array 'y'"),
        ({"x": np.zeros((3, 2)), "y": np.zeros(4)}, "one entry per record"),
        ({"x": np.array([{}, {}]), "y": np.zeros(2)}, "not of objects"),
    ],
)
def test_a_wrong_npz(tmp_path, arrays, message):
    np.savez(tmp_path / "d.npz", **arrays)
    with pytest.raises(InputError, match=message):
        audit("forest", tmp_path / "d.npz")


def test_a_missing_label_in_a_file_is_named_by_line(tmp_path):
    FRAME.assign(y=["ill", "?", *FRAME.y[2:]]).to_csv(tmp_path / "d.csv", index=False)
    with pytest.raises(InputError, match=r"d\.csv, line 3, column 'y': the label is missing"):
        audit("forest", tmp_path / "d.csv", label="y")
