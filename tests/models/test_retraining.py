"""References keep nothing that the model learned, and find the user's modules."""

import importlib
import sys
from functools import partial

import joblib
import numpy as np
import pytest
import skops.io
from samples import audit, blobs, codes, membership, metric, people, pipeline, xy
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA
from sklearn.ensemble import StackingClassifier
from sklearn.feature_selection import SelectFromModel
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, TunedThresholdClassifierCV
from sklearn.pipeline import make_pipeline, make_union
from sklearn.preprocessing import FunctionTransformer, TargetEncoder

from leakgauge import InputError
from leakgauge.data.records import Records
from leakgauge.models.loader import load_model
from leakgauge.models.references.cache import fingerprint
from leakgauge.models.sklearn.model import walk_estimators
from leakgauge.models.target import LoadOptions

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("against_holdout")]

TRAIN, OTHER = blobs(200), blobs(200, 1)


class KeptPCA(PCA):
    def __sklearn_clone__(self):
        return self


class Pretrained(TransformerMixin, BaseEstimator):
    def __init__(self, inner):
        self.inner = inner

    def __sklearn_clone__(self):
        return self

    def fit(self, x, y=None):
        return self

    def transform(self, x):
        return self.inner.transform(x)


def pca(data):
    return PCA(2).fit(data[0])


def logistic(data):
    return LogisticRegression().fit(*data)


def then_logistic(step):
    return make_pipeline(step, LogisticRegression())


@pytest.mark.parametrize(
    "build",
    [
        lambda d: then_logistic(FrozenEstimator(pca(d))),
        lambda d: then_logistic(make_union(FrozenEstimator(make_pipeline(pca(d))))),
        lambda d: then_logistic(make_column_transformer((FrozenEstimator(pca(d)), slice(0, 5)))),
        lambda d: GridSearchCV(then_logistic(PCA()), {"pca": [FrozenEstimator(pca(d))]}),
        lambda d: then_logistic(FunctionTransformer(pca(d).transform)),
        lambda d: then_logistic(KeptPCA(2).fit(d[0])),
        lambda d: then_logistic(Pretrained(pca(d))),
        lambda d: then_logistic(SelectFromModel(logistic(d), prefit=True)),
        lambda d: TunedThresholdClassifierCV(logistic(d), cv="prefit", refit=False),
        lambda d: FrozenEstimator(logistic(d)),
    ],
)
def test_a_reference_is_the_model_that_its_own_rows_would_have_given(build):
    records = Records(x=OTHER[0], y=OTHER[1], classes=np.array([0, 1]))
    model = build(TRAIN).fit(*TRAIN)
    before = model.predict_proba(OTHER[0])
    target = load_model(model, LoadOptions())
    reference = target.recipe(records).fit(records, 0)
    expected = build(OTHER).fit(*OTHER).predict_proba(OTHER[0])
    assert np.exp(reference.outputs(records)) == pytest.approx(expected)
    assert not target.inherited
    assert (model.predict_proba(OTHER[0]) == before).all()


def test_prefit_stacking_trains_its_parts():
    model = StackingClassifier([("a", logistic(TRAIN))], cv="prefit").fit(*TRAIN)
    records = Records(x=OTHER[0], y=OTHER[1], classes=np.array([0, 1]))
    reference = load_model(model, LoadOptions()).recipe(records).fit(records, 0).estimator
    assert reference.estimators_[0].coef_ == pytest.approx(logistic(OTHER).coef_)


def test_a_frozen_encoder_keeps_the_categories_that_a_reference_may_miss():
    train = xy(people(200))
    encoder = pipeline(LogisticRegression()).fit(*train)[0]
    model = then_logistic(FrozenEstimator(encoder)).fit(*train)
    records = Records(x=train[0], y=np.zeros(200, int), classes=model.classes_)
    recipe = load_model(model, LoadOptions()).recipe(records)
    (known,) = (p.categories for p in walk_estimators(recipe.estimator) if hasattr(p, "categories"))
    assert set(known[0]) == set(train[0].ward)


def test_a_leak_in_a_frozen_transformer_is_found():
    def patients(seed):
        y = blobs(1000, seed)[1]
        return np.random.default_rng(seed).integers(0, 500, (1000, 12)), y

    train = patients(0)
    model = then_logistic(FrozenEstimator(TargetEncoder().fit(*train))).fit(*train)
    report = audit(model, train, patients(1), release="predictions")
    assert membership(report)["status"] == "fail"


@pytest.mark.parametrize(
    "wrap", [lambda p: lambda x: p.transform(x), lambda p: partial(PCA.transform, p)]
)
def test_a_fitted_part_that_a_function_hides_rules_out_a_pass(wrap):
    model = then_logistic(FunctionTransformer(wrap(pca(TRAIN)))).fit(*TRAIN)
    assert "frozen_weights" in codes(audit(model, TRAIN, OTHER))


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """The current folder, whose modules are forgotten afterwards."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [each for each in sys.path if each])
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    yield tmp_path
    for name in [name for name in sys.modules if name.startswith("ward_")]:
        del sys.modules[name]


def save_with_own_module(folder, save, name):
    (folder / "ward_steps.py").write_text("def doubled(x):\n    return 2 * x\n")
    sys.path.append(str(folder))
    importlib.invalidate_caches()
    step = FunctionTransformer(importlib.import_module("ward_steps").doubled)
    save(then_logistic(step).fit(*TRAIN), name)
    sys.path.remove(str(folder))
    del sys.modules["ward_steps"]


@pytest.mark.parametrize(
    ("save", "name", "trust"),
    [
        (joblib.dump, "m.joblib", {"trust_pickle": True}),
        (skops.io.dump, "m.skops", {"trust_type": "ward_steps.doubled"}),
    ],
)
def test_a_module_in_the_current_folder_is_found_only_when_trusted(folder, save, name, trust):
    # These workers start before the folder is on the import path.
    audit("logistic", TRAIN, jobs=2)
    save_with_own_module(folder, save, name)
    with pytest.raises(InputError, match=r"trust_pickle|'ward_steps\.doubled'"):
        audit(name, TRAIN, OTHER)
    assert "ward_steps" not in sys.modules
    assert str(folder) not in sys.path
    assert metric(audit(name, TRAIN, OTHER, jobs=2, **trust), "auc")["value"] > 0


def test_a_missing_module_is_named(folder):
    save_with_own_module(folder, joblib.dump, "m.joblib")
    (folder / "ward_steps.py").unlink()
    with pytest.raises(InputError, match=r"needs the module 'ward_steps'.* holds ward_steps\.py"):
        audit("m.joblib", TRAIN, OTHER, trust_pickle=True)


def test_code_from_the_saving_script_is_named(folder):
    (folder / "m.pkl").write_bytes(b"c__main__\nWardModel\n.")
    with pytest.raises(InputError, match=r"script or notebook that saved it.*WardModel"):
        audit("m.pkl", TRAIN, OTHER, trust_pickle=True)


TRAINING = """
from sklearn.tree import DecisionTreeClassifier

def fit(x, y):
    return DecisionTreeClassifier(max_depth={}, random_state=0).fit(x, y)
"""


def test_workers_and_the_cache_follow_an_edited_module(folder):
    sys.path.append(str(folder))
    model = logistic(TRAIN)
    for depth in ("1", "None"):
        (folder / "ward_training.py").write_text(TRAINING.format(depth))
        importlib.invalidate_caches()
        fit = importlib.reload(importlib.import_module("ward_training")).fit
        cached = audit(model, TRAIN, OTHER, fit=fit, jobs=2, cache=folder / "cache")
        assert membership(cached) == membership(audit(model, TRAIN, OTHER, fit=fit))


@pytest.mark.parametrize(
    "code",
    [
        "import ward_outer\ndef fit(): return ward_outer.depth()",
        "from ward_outer import depth\ndef fit(): return depth()",
        "def fit():\n    import ward_outer\n    return ward_outer.depth()",
        "def fit():\n    from ward_package import outer\n    return outer.depth()",
        "import functools, ward_outer\n@functools.cache\ndef depth(): return ward_outer.depth()\n"
        "def fit(): return depth()",
        "import functools, json, ward_outer\n@functools.wraps(json.loads)\n"
        "def fit(): return ward_outer.depth()",
    ],
)
def test_the_fingerprint_follows_imports_of_imports(folder, code):
    sys.path.append(str(folder))
    (package := folder / "ward_package").mkdir()
    (package / "__init__.py").touch()
    body = "def depth():\n    from {} import DEPTH\n    return DEPTH\n"
    (package / "outer.py").write_text(body.format(".inner"))
    (folder / "ward_outer.py").write_text(body.format("ward_package.inner"))
    importlib.invalidate_caches()
    exec(code, names := {"__name__": "a_users_script"})
    digests = []
    for depth in (1, 1, 2):
        (package / "inner.py").write_text(f"DEPTH = {depth}")
        digests.append(fingerprint(names["fit"]).digest)
    assert digests[0] == digests[1] != digests[2]
    assert None not in digests
