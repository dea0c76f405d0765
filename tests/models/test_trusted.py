"""A .skops file may use a name only in the role that a real model gives it."""

import io
import json
import zipfile
from collections import defaultdict
from functools import partial

import numpy as np
import pytest
import skops.io
from lightgbm import LGBMClassifier
from samples import blobs
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.ensemble import GradientBoostingClassifier, HistGradientBoostingClassifier
from sklearn.ensemble._hist_gradient_boosting.predictor import TreePredictor
from sklearn.feature_selection import SelectKBest, f_classif, mutual_info_classif
from sklearn.gaussian_process import GaussianProcessClassifier
from sklearn.linear_model import LogisticRegression, SGDClassifier
from sklearn.metrics import fbeta_score, make_scorer
from sklearn.model_selection import GridSearchCV, StratifiedKFold
from sklearn.neighbors import KNeighborsClassifier
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, SplineTransformer
from sklearn.utils import Bunch, check_array
from xgboost import XGBClassifier

from leakgauge import InputError, load


def edited(folder, saved, edit=lambda schema: None):
    """Save `saved` with skops, and let `edit` change the file's schema."""
    source = zipfile.ZipFile(io.BytesIO(skops.io.dumps(saved)))
    schema = json.loads(source.read("schema.json"))
    edit(schema)
    with zipfile.ZipFile(folder / "m.skops", "w") as archive:
        for name in source.namelist():
            archive.writestr(
                name, json.dumps(schema) if name == "schema.json" else source.read(name)
            )
    return folder / "m.skops"


def rename(node, name, **fields):
    node["__module__"], _, node["__class__"] = name.rpartition(".")
    node.update(fields)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "model",
    [
        CalibratedClassifierCV(SGDClassifier(), cv=2),
        GaussianProcessClassifier(),
        GradientBoostingClassifier(n_estimators=2),
        HistGradientBoostingClassifier(max_iter=2),
        KNeighborsClassifier(algorithm="ball_tree"),
        LGBMClassifier(n_estimators=2, verbose=-1),
        MLPClassifier(max_iter=2),
        XGBClassifier(n_estimators=2),
        make_pipeline(FunctionTransformer(np.nan_to_num), LogisticRegression()),
        GridSearchCV(
            make_pipeline(
                make_column_transformer(
                    (SplineTransformer(), [0]), remainder=FunctionTransformer(np.tanh)
                ),
                SelectKBest(k=2),
                LogisticRegression(),
            ),
            {"selectkbest__score_func": [f_classif, partial(mutual_info_classif, random_state=0)]},
            scoring=make_scorer(fbeta_score, beta=2, average="macro"),
            cv=StratifiedKFold(2),
        ),
    ],
    ids=lambda model: type(model).__name__,
)
def test_an_ordinary_model_loads_with_no_flag(tmp_path, model):
    x, y = blobs(40)
    loaded = load(edited(tmp_path, model.fit(x, y)))
    assert np.array_equal(loaded.predict_proba(x), model.predict_proba(x))


@pytest.mark.parametrize(
    "name",
    [
        "sklearn.calibration._fit_classifier_calibrator_pair",
        "sklearn.metrics._classification.f1_score",
        "sklearn.utils.validation.check_array",
        "leakgauge.data.plain.plain_table",
        "lightgbm.basic.Booster",
        "xgboost.core.Booster",
    ],
)
@pytest.mark.parametrize("loader", ["ConstructorFromReduceNode", "ListNode", "TupleNode"])
def test_a_name_that_models_hold_cannot_be_called(tmp_path, name, loader):
    def call(schema):
        arguments = {key: schema[key] for key in ("__class__", "__module__", "__loader__")}
        content = arguments | {"content": []} if loader.startswith("Constructor") else []
        rename(schema, name, __loader__=loader, content=content)

    with pytest.raises(InputError, match=rf"holds '{name}' where an ordinary model does not"):
        load(edited(tmp_path, (), call))


def test_naming_a_function_does_not_let_the_file_call_it(tmp_path):
    def call(schema):
        arguments = {key: schema[key] for key in ("__class__", "__module__", "__loader__")}
        arguments["content"] = schema["content"]
        rename(schema, "os.mkdir", __loader__="ConstructorFromReduceNode", content=arguments)

    with pytest.raises(InputError, match=r"would call os\.mkdir"):
        load(edited(tmp_path, (str(tmp_path / "made"),), call), trust_type=["os.mkdir"])
    assert not (tmp_path / "made").exists()


def test_the_type_of_a_key_cannot_be_a_function(tmp_path):
    def call(schema):
        rename(schema["key_types"]["content"][0], "os.mkdir")

    with pytest.raises(InputError, match=r"would call os\.mkdir"):
        load(edited(tmp_path, {str(tmp_path / "made"): 0}, call), trust_type=["os.mkdir"])
    assert not (tmp_path / "made").exists()


def predictor(**nodes):
    """A tree whose `nodes.astype` is called when it is restored."""
    tree = TreePredictor.__new__(TreePredictor)
    tree.nodes = Bunch(dtype=None, **nodes)
    return tree


@pytest.mark.parametrize(
    "saved",
    [
        predictor(astype=check_array),
        predictor(astype=np.log1p),
        predictor(astype=np.nan_to_num),
        FunctionTransformer(predictor(astype=partial(check_array))),
        defaultdict(check_array),
    ],
)
def test_a_function_cannot_stand_where_loading_calls_it(tmp_path, saved):
    with pytest.raises(InputError, match="where an ordinary model does not"):
        load(edited(tmp_path, saved))


def test_a_shared_id_cannot_move_a_function(tmp_path):
    def share(schema):
        function, tree = (item["content"]["content"] for item in schema["content"])
        tree["nodes"]["content"]["astype"]["__id__"] = function["func"]["__id__"]

    with pytest.raises(InputError, match="same id"):
        load(edited(tmp_path, [FunctionTransformer(check_array), predictor(astype=1)], share))


def test_the_first_format_of_skops_is_refused(tmp_path):
    def hide(schema):
        schema.update(protocol=0, content={"module_path": "numpy", "function": "mean"})

    with pytest.raises(InputError, match=r"skops before 0\.7"):
        load(edited(tmp_path, np.log1p, hide))
