"""No advice of `audit` is a dead end: each refusal and each blocking control, and its remedy.

A case gives the options that meet the problem, the words of the remedy, and the change that those
words describe. The last tests hold the tables to the source, so that new advice needs a new case.
"""

import ast
import pickle
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import skops.io
from samples import TPR, blobs, membership
from service.conftest import start  # noqa: F401
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder
from sklearn.tree import DecisionTreeClassifier

import leakgauge
from leakgauge import InputError
from leakgauge.attacks import extraction
from leakgauge.commands.audit import controls, run
from leakgauge.commands.audit.command import AuditOptions
from leakgauge.commands.spelling import respell

pytestmark = pytest.mark.slow

TESTS, PACKAGE = Path(__file__).parents[1], Path(leakgauge.__file__).parent
AUDIT = sorted((PACKAGE / "commands/audit").rglob("*.py"))

N = 400
X, Y = blobs(2 * N)
TRAIN, HOLDOUT, BOTH = (X[:N], Y[:N]), (X[N:], Y[N:]), (X, Y)
SHIFTED, SMALL = (X[N:] + 2, Y[N:]), (X[N : N + 100], Y[N : N + 100])
WEIGHTS = 1 + 7 * (X[:, 2] > 0)
TABLE = pd.DataFrame(X, columns=list("abcde")).assign(y=Y)


def logistic(x, y, sample_weight=None):
    return LogisticRegression().fit(x, y, sample_weight)


def tree(x, y, sample_weight=None):
    return DecisionTreeClassifier(max_features=1, random_state=0).fit(x, y, sample_weight)


MODEL = logistic(*TRAIN)
# A limit that so few records can settle.
USUAL = {"model": MODEL, "train": TRAIN, "holdout": HOLDOUT, "policy": {"membership": {TPR: 0.2}}}
QUICK = {"references": 4, "jobs": 1, "quiet": True}
FUNCTION = {"model": MODEL.predict_proba, "release": "predictions"}
ON_TABLE = {"model": "logistic", "train": TABLE, "holdout": None, "label": "y"}


def predicted(holdout=HOLDOUT, form=np.asarray):
    inside, outside = (form(MODEL.predict_proba(x)) for x, _ in (TRAIN, holdout))
    given = {"predictions": inside, "holdout_predictions": outside}
    return {"model": None, "holdout": holdout, **given}


def references(*trained_on, form=np.asarray):
    """The predictions of a reference model for each mask of rows."""
    tables = [
        pd.DataFrame(
            form(logistic(*((X[rows], Y[rows]) if rows.any() else blobs(N, 9))).predict_proba(X)),
            columns=["p_0", "p_1"],
        ).assign(in_training=rows)
        for rows in trained_on
    ]
    return {"reference_predictions": tables}


ROW = np.arange(2 * N)
HALVES = [(ROW >> bit) % 2 == side for bit in (1, 2) for side in (0, 1)]
PAIRED = references(*HALVES)
ITSELF = {"model": MODEL, "predictions": None, "holdout_predictions": None}
NO_FEATURES = {"train": (None, Y[:N]), "holdout": (None, Y[N:])}
FEATURES = {"train": TRAIN, "holdout": HOLDOUT}
PEOPLE = TABLE.assign(who=ROW // 2)


def split(table):
    half = len(table) // 2
    return {"train": table[:half], "holdout": table[half:], "label": "y"}


@dataclass(frozen=True)
class Case:
    """A problem and its remedy.

    Attributes:
        problem: A control's code, or words of a refusal as the source has them.
        given: Options beyond the usual ones, or a function from pytest's `request` to them.
        change: What the `remedy` describes, in the same form.
        then: The verdict that the change reaches. For a refusal, None if it need only start.
    """

    problem: str
    given: dict | Callable
    remedy: str
    change: dict | Callable
    then: str | None = None

    def options(self, request):
        """Yield the options with the problem, and then those with the remedy."""
        options = USUAL | QUICK
        for part in (self.given, self.change):
            options = options | (part(request) if callable(part) else part)
            yield options

    def __str__(self):
        return f"{self.problem}: {self.remedy}"


@pytest.fixture(scope="module")
def server(start, tmp_path_factory):  # noqa: F811
    folder = tmp_path_factory.mktemp("service")
    skops.io.dump(MODEL, folder / "model.skops")
    flags = ["--outputs", "round:2", "--rate", "100000/second", "--budget", "2000"]
    return start(folder / "model.skops", folder / "state", *flags)


def served(**options):
    def given(request):
        server = request.getfixturevalue("server")
        reach = {"model": None, "endpoint": server.url, "key": server.key(), "references": 0}
        return reach | options

    return given


def trained(table, model="logistic", **options):
    return leakgauge.train(model, table, label="y", quiet=True, **options).model


def private(table, **options):
    return trained(table, "boosting", epsilon=1, param={"trees": 2}, **options)


def as_onnx(x, y):
    from skl2onnx import to_onnx

    return to_onnx(logistic(x, y), x[:1].astype(np.float32), options={"zipmap": False})


def refitted_by_fit(_):
    model = logistic(*TRAIN)
    return FUNCTION | {"model": model.predict_proba, "fit": model.fit}


TWO_LABELS = TABLE.assign(z=Y[::-1])

REFUSALS = [
    Case("Give the records that the model", {"train": None}, "as train", {"train": TRAIN}),
    Case(
        "needs the column to infer",
        ON_TABLE | {"check": "attribute"},
        "Name it with --secret",
        {"secret": "a"},
    ),
    Case(
        "is for the attribute check",
        ON_TABLE | {"secret": "a"},
        "Add --check attribute",
        {"check": "attribute"},
    ),
    Case(
        "breaks down the membership risk",
        ON_TABLE | {"by": "a", "check": "inversion"},
        "Add --check membership",
        {"check": ["inversion", "membership"]},
    ),
    Case("must be a list of functions", {"attacks": len}, "a list", {"attacks": [len]}),
    Case(
        "infer membership",
        {"attacks": [len], "check": "inversion"},
        "Add --check membership",
        {"check": ["inversion", "membership"]},
    ),
    Case(
        "hides nothing from someone",
        {"outputs": "labels", "release": "model"},
        "Leave out either it or --release model",
        {"release": None},
    ),
    # Without a holdout.
    Case(
        "never saw. Give them",
        {"holdout": None, "check": "inversion"},
        "check only membership",
        {"check": ()},
    ),
    Case(
        "the audit attacks copies of",
        {"holdout": None, "references": 0},
        "Leave out --references 0",
        {"references": 8},
    ),
    Case(
        "must train exact copies",
        {"holdout": None, "stand_in": "forest"},
        "give the model itself with no --stand-in",
        {"stand_in": None},
    ),
    Case(
        "needs sample weights there",
        {"sample_weight": WEIGHTS[:N], "check": "extraction"},
        "as a second array",
        {"sample_weight": (WEIGHTS[:N], WEIGHTS[N:])},
    ),
    Case(
        "cannot be trained again",
        FUNCTION | {"holdout": None},
        "Name its training function with --fit",
        {"fit": logistic},
    ),
    Case(
        "cannot be trained again",
        FUNCTION | {"holdout": None},
        "weaker audit with --holdout and either --stand-in or --references 0",
        {"holdout": HOLDOUT, "references": 0},
        "inconclusive",
    ),
    Case("cannot be trained again", FUNCTION, "with --stand-in", {"stand_in": "logistic"}),
    # The model and its options.
    Case("(your model's file", {"model": None}, "Give either --model", {"model": MODEL}),
    Case("is not a built-in model, a", {"model": "forrest"}, "'forest'", {"model": "forest"}),
    Case("brings its own settings", {"param": {"C": 1}}, "for built-in models", {"param": {}}),
    Case("go with your own network", {"weights": "a.pt"}, "--weights go", {"weights": None}),
    Case("is built in", {"model": "logistic", "fit": logistic}, "of your own", {"model": MODEL}),
    Case(
        "both say how the model was trained",
        lambda _: {"model": booster(), "fit": booster, "param": {"max_depth": 2}},
        "Keep one",
        {"param": {}},
    ),
    Case("runs on the CPU", {"device": "cuda"}, "Leave it out", {"device": "cpu"}),
    Case(
        "is its own reference",
        {"model": "logistic", "stand_in": "forest"},
        "Leave out --stand-in",
        {"stand_in": None},
    ),
    Case("is not a built-in model. ", {"stand_in": "forrest"}, "'forest'", {"stand_in": "forest"}),
    Case(
        "cannot predict on",
        {"model": lambda x: MODEL.predict_proba(x), "fit": logistic}
        | {"train": (X[:N, :3], Y[:N]), "holdout": None},
        "in the form that it was trained on",
        {"train": TRAIN},
    ),
    Case(
        "cannot be trained on",
        {"model": LogisticRegression(C=-1)},
        "the estimator's own settings",
        {"model": LogisticRegression()},
    ),
    Case(
        "works on one label at a time",
        split(TWO_LABELS) | {"model": "forest", "label": ["y", "z"], "check": "extraction"},
        "Give that --label alone, --drop the others, and give as the model a function",
        {"label": "y", "drop": "z", "fit": logistic}
        | {"model": lambda x: MODEL.predict_proba(np.asarray(x))},
    ),
    Case(
        "its numbers do not follow",
        lambda _: ON_TABLE | {"model": trained(TABLE), "train": TABLE[:N]},
        "Give the very table that it was trained from",
        {"train": TABLE},
    ),
    Case(
        "held out whole people",
        lambda _: ON_TABLE | {"model": trained(PEOPLE, person="who"), "train": PEOPLE},
        "Name that with --person",
        {"person": "who"},
    ),
    # A training function.
    Case("returned nothing", {"fit": lambda x, y: None}, "the trained model", {"fit": logistic}),
    Case("cannot be used", {"fit": lambda x, y: {}}, "holds a dict", {"fit": logistic}),
    Case(
        "returned an untrained",
        {"fit": lambda x, y: LogisticRegression()},
        "the trained model",
        {"fit": logistic},
    ),
    Case("an ONNX model", {"fit": as_onnx}, "before it is converted", {"fit": logistic}),
    Case(
        "changed the model under audit",
        refitted_by_fit,
        "train a new model each time",
        FUNCTION | {"fit": logistic},
        "pass",
    ),
    # Predictions in place of the model.
    Case("go together", predicted() | {"holdout": None}, "the model itself with --model", ITSELF),
    Case("goes with --model or", predicted() | {"param": {"C": 1}}, "leave it out", {"param": {}}),
    Case("must query the model", predicted() | {"check": "inversion"}, "Give --model", ITSELF),
    Case(
        "needs features to train on",
        predicted() | NO_FEATURES | {"stand_in": "logistic"},
        "Give them beside the labels",
        FEATURES,
    ),
    Case("not both", PAIRED | {"stand_in": "forest"}, "either --stand-in or", {"stand_in": None}),
    Case(
        "takes at most",
        {"reference_predictions": PAIRED["reference_predictions"] * 200},
        "Leave out the rest",
        PAIRED,
    ),
    Case("such models, not", references(*HALVES[:2]), "needs at least 4", PAIRED),
    Case(
        "some of a person's records",
        predicted() | split(PEOPLE) | references(*[ROW % 2 == 0] * 4) | {"person": "who"},
        "train each reference on whole people",
        PAIRED,
    ),
    Case("of the training set and", references(ROW < N), "a random part of both", PAIRED),
    Case("in the training of one", references(*HALVES[:1] * 4), "in pairs", PAIRED),
    # A service.
    Case("Give the service's address", {"key": "k"}, "--endpoint", served()),
    Case("needs a key from", served(key=None), "give it with --key", served()),
    Case("gives only predictions", served(release="model"), "Leave out", {"release": None}),
    Case("The service answers with", served(outputs="full"), "Leave out", {"outputs": None}),
    Case("The key's budget has", served(repeats=30), "fewer --repeats", {"repeats": 1}),
    Case("must train exact copies", served(holdout=None), "Give --holdout", {"holdout": HOLDOUT}),
    Case(
        "cannot be trained again",
        served(references=4),
        "name its training function with --fit",
        {"fit": logistic},
    ),
]


def booster(x=X[:N], y=Y[:N]):
    import lightgbm

    return lightgbm.train({"objective": "binary", "verbose": -1}, lightgbm.Dataset(x, y), 2)


def with_pca(x, y):
    """A model with a fitted part that cloning cannot reach."""
    pca = PCA(5).fit(x)
    hidden = FunctionTransformer(lambda rows: pca.transform(rows))
    return make_pipeline(hidden, LogisticRegression()).fit(x, y)


def with_bytes(_):
    model = logistic(*TRAIN)
    model.notes_ = pickle.dumps(np.random.default_rng(0).random(5000))
    return {"model": model}


WARDS = TABLE[:N].assign(
    ward=[f"ward {chr(97 + n % 26)}{chr(97 + n // 26)}" if n < 200 else "east" for n in range(N)]
)


def with_listed_wards(_):
    """A model that lists rare values of its training set, and has no weights for them."""
    encoder = OneHotEncoder(categories=[sorted(set(WARDS.ward))], handle_unknown="ignore")
    columns = make_column_transformer((encoder, ["ward"]), remainder="passthrough")
    model = make_pipeline(columns, FunctionTransformer(lambda x: x[:, -5:]), LogisticRegression())
    return ON_TABLE | {"model": model.fit(WARDS.drop(columns="y"), WARDS.y), "train": WARDS}


def marking(x, y, share=0.4):
    """A model that is a little surer of a `share` of its own records."""
    model = logistic(x, y)
    marks = {row.tobytes(): 2 * label - 1 for row, label in zip(x, y, strict=True)}

    def predict(rows):
        keys = [row.tobytes() for row in rows]
        push = [marks.get(key, 0) * (key[0] + key[1] * 256 < share * 65536) for key in keys]
        return 1 / (1 + np.exp(-model.decision_function(rows) - np.array(push)))

    return predict


def secret(column, rows=1200):
    """The attribute check on a table whose column `s` is made from the features."""
    x, y = blobs(rows)
    table = pd.DataFrame(x[:, :3], columns=list("abc")).assign(y=y, s=column(x))
    lenient = {"attribute": {"member_advantage": 0.3}, "membership": {TPR: 0.2}}
    checked = {"model": "logistic", "check": "attribute", "secret": "s", "policy": lenient}
    return split(table) | checked


def coin(x):
    return x[:, 4] > 0


SUMS = X.sum(axis=1)
COPIED = {
    "model": Ridge().fit(X[:N], SUMS[:N] + Y[::-1][:N]),
    "train": (X[:N], SUMS[:N] + Y[::-1][:N]),
    "holdout": (X[N:], SUMS[N:] + Y[::-1][N:]),
    "check": "extraction",
}
REPEATED = np.r_[N - 50 : 2 * N]
FULL_AUDIT = "name its training function with --fit, and leave out --references 0, --stand-in and"
WITH_FIT = {"fit": logistic, "references": 4, "stand_in": None, "reference_predictions": ()}
CROSS_VALIDATE = "cross-validated on the records that you have: give the model itself"

CONTROLS = [
    Case(
        "underfit",
        {"model": logistic(X[:N, ::-1], Y[:N]), "references": 0},
        "Check that the columns and labels are as in training",
        {"train": (X[:N, ::-1], Y[:N]), "holdout": None, "references": 4},
        "pass",
    ),
    Case("shifted_holdout", predicted(SHIFTED), CROSS_VALIDATE, ITSELF, "pass"),
    Case("too_few_records", predicted(SMALL), CROSS_VALIDATE, ITSELF, "pass"),
    Case(
        "too_few_records",
        ON_TABLE | {"train": TABLE[:36]},
        "`leakgauge train --epsilon 1`",
        lambda _: {"model": private(TABLE[:36])},
        "pass",
    ),
    Case(
        "overlap",
        {"holdout": (X[REPEATED], Y[REPEATED])},
        "Take the records that were trained on out of the holdout",
        {"holdout": HOLDOUT},
        "pass",
    ),
    Case("overlap", {"holdout": TRAIN}, "leave out --holdout", {"holdout": None}, "pass"),
    Case("no_references", predicted(), FULL_AUDIT, WITH_FIT, "pass"),
    Case("stand_in_references", FUNCTION | {"stand_in": "logistic"}, FULL_AUDIT, WITH_FIT, "pass"),
    Case(
        "offline_references",
        predicted() | references(ROW < 0, ROW < 0),
        "copies of it trained on random parts of both sets",
        PAIRED,
        "pass",
    ),
    Case("no_features", predicted() | PAIRED | NO_FEATURES, "Give the features", FEATURES, "pass"),
    Case(
        "labels_only",
        predicted(form=np.round) | references(*HALVES, form=np.round),
        "pass --outputs labels",
        {"outputs": "labels"},
        "pass",
    ),
    Case(
        "frozen_weights",
        {"model": with_pca(*TRAIN)},
        "trains every part with --fit",
        {"fit": with_pca},
        "pass",
    ),
    Case(
        "reference_mismatch",
        {"model": logistic(*TRAIN, 1 + 7 * Y[:N]), "release": "predictions"},
        "give --sample-weight",
        {"sample_weight": 1 + 7 * Y[:N]},
        "pass",
    ),
    Case(
        "reference_mismatch",
        {"model": tree(*TRAIN), "holdout": None, "fit": logistic},
        "--fit with a function that trains it",
        {"fit": tree},
        "fail",
    ),
    Case(
        "training_set_mismatch",
        {"model": logistic(*BOTH)},
        "Give all the rows that it was fitted on as the training set, and leave out --holdout",
        {"train": BOTH, "holdout": None},
        "pass",
    ),
    Case(
        "training_set_mismatch",
        {"model": tree(*HOLDOUT), "references": 0},
        "Exchange the two sets",
        {"train": HOLDOUT, "holdout": TRAIN, "references": 4},
        "fail",
    ),
    Case(
        "training_set_mismatch",
        {"model": tree(*TRAIN, WEIGHTS[:N]), "holdout": None},
        "any weights with --sample-weight",
        {"sample_weight": WEIGHTS[:N]},
        "fail",
    ),
    Case(
        "file_not_read",
        {"model": MODEL.predict_proba, "fit": logistic},
        "audit with --release predictions",
        {"release": "predictions"},
        "pass",
    ),
    Case("file_not_searched", with_bytes, "Remove what prediction", {"model": MODEL}, "pass"),
    Case(
        "file_not_searched",
        with_listed_wards,
        "audit with --release predictions",
        {"release": "predictions"},
        "pass",
    ),
    Case(
        "stores_training_rows",
        {"model": KNeighborsClassifier(100).fit(*TRAIN)},
        "audit with --release predictions",
        {"release": "predictions"},
        "pass",
    ),
    Case(
        "more_exposed",
        FUNCTION | {"model": marking(*TRAIN), "holdout": None, "fit": partial(marking, share=0)},
        "name the function that trained it with --fit",
        {"fit": marking},
        "fail",
    ),
    Case(
        "record_level_epsilon",
        lambda _: (
            split(PEOPLE)
            | {"model": private(PEOPLE[:N], holdout=PEOPLE[N:], drop="who"), "person": "who"}
            | {"references": 0, "policy": {"guarantee": {"epsilon": 2}}}
        ),
        "Train with --person",
        lambda _: {"model": private(PEOPLE[:N], holdout=PEOPLE[N:], person="who")},
        "pass",
    ),
    # The further checks.
    Case(
        "too_few_records",
        secret(coin, 800),
        "only --check membership can pass",
        {"check": (), "secret": None, "policy": USUAL["policy"]},
        "pass",
    ),
    Case(
        "secret_revealed",
        secret(lambda x: x[:, 2] > 0),
        "train without that column and --drop it",
        {"drop": "c"},
        "pass",
    ),
    Case(
        "attack_failed",
        secret(lambda x: [f"post {n}" for n in (x[:, 4] * 1e6).astype(int) % 50]),
        "Train with a column of fewer values in its place",
        secret(coin),
        "pass",
    ),
    Case(
        "copy_unlike_references",
        COPIED | {"outputs": "round:0", "policy": {"extraction": {f"copy_{TPR}": 0.5}}},
        "use --check membership on the model itself, without --outputs",
        {"check": (), "outputs": None, "policy": USUAL["policy"]},
        "pass",
    ),
]

# Advice that another test follows.
ELSEWHERE = {
    "twins": "audit/test_cross_validation.py::"
    "test_smote_before_the_model_does_not_pass_and_the_remedy_leads_on",
    "unstable": "audit/test_remedies.py::test_unstable_seeds_agree_once_the_leak_is_reduced",
    "reversed_scores": "audit/test_remedies.py::test_scores_of_ones_own",
    "must be one flat list": "audit/test_remedies.py::test_scores_of_ones_own",
}
# The first two only inform, `claim_refuted` is a fail, and `wrong_run` belongs to `check`.
NEVER_INCONCLUSIVE = {"cross_validated", "proven", "claim_refuted", "wrong_run"}


class WorkStarted(BaseException):
    pass


def stop(*_):
    raise WorkStarted


def stop_after_one_reference(plan, subject, trainer, settings):
    if trainer:
        trainer.recipe.fit(plan.data.records.take(np.flatnonzero(subject.cohort.member)), 0)
    stop()


def in_python(words):
    return respell(words, AuditOptions, "python")


def remedies(report, code):
    """The remedy of each raised control with this code, which must be a next step too."""
    return [
        control["remedy"]
        for finding in report.to_dict()["findings"].values()
        for control in finding["controls"]
        if (control["code"], control["outcome"]) == (code, "raised")
        and control["remedy"] in finding["next_steps"]
    ]


@pytest.mark.parametrize("case", REFUSALS, ids=str)
def test_a_refusal_leads_on(case, request, monkeypatch):
    monkeypatch.delenv("LEAKGAUGE_KEY", raising=False)
    options = case.options(request)
    with pytest.raises(InputError) as refusal:
        leakgauge.audit(**next(options))
    assert in_python(case.problem) in str(refusal.value)
    assert in_python(case.remedy) in str(refusal.value)
    if case.then:
        assert leakgauge.audit(**next(options)).verdict == case.then
        return
    monkeypatch.setattr(run, "audit_membership", stop_after_one_reference)
    monkeypatch.setattr(run, "run_further_checks", stop)
    with pytest.raises(WorkStarted):
        leakgauge.audit(**next(options))


@pytest.mark.parametrize("case", CONTROLS, ids=str)
def test_a_control_leads_on(case, request, monkeypatch):
    monkeypatch.setattr(extraction, "_ROUNDS", (100, 200, 400))
    options = case.options(request)
    report = leakgauge.audit(**next(options))
    assert report.verdict == ("fail" if case.problem == "stores_training_rows" else "inconclusive")
    assert case.remedy in " ".join(remedies(report, case.problem))
    report = leakgauge.audit(**next(options))
    assert report.verdict == case.then, report.to_dict()["warnings"]


def test_unstable_seeds_agree_once_the_leak_is_reduced():
    def audited(fit, limit, **options):
        predict = fit(*TRAIN)
        given = {"predictions": predict(X[:N]), "holdout_predictions": predict(X[N:]), "fit": fit}
        policy = {"membership": {TPR: limit}}
        return leakgauge.audit(None, TRAIN, HOLDOUT, policy=policy, **given, **QUICK, **options)

    @cache
    def highest(seed):
        rows = membership(audited(marking, 1, seed=seed))["rows"]
        return max(row["metrics"][TPR]["high"] for row in rows)

    # A limit that one seed just meets, and the next does not.
    seed = next(seed for seed in range(9) if highest(seed) < highest(seed + 1))
    twice = partial(audited, limit=highest(seed), seed=seed, repeats=2)
    assert "Reduce it" in remedies(twice(marking), "unstable")[0]
    assert twice(partial(marking, share=0)).verdict == "pass"


def test_scores_of_ones_own():
    members, others = np.random.default_rng(0).normal([[0], [3]], size=(2, 1000))
    with pytest.raises(InputError, match="must be one flat list"):
        leakgauge.evaluate_scores(members[:, None], others)
    report = leakgauge.evaluate_scores(members, others)
    assert "Negate the scores" in remedies(report, "reversed_scores")[0]
    assert leakgauge.evaluate_scores(-members, -others).verdict == "fail"


def calls(paths):
    """Yield each call in these files, with its place and the names that it is made of."""
    for path in paths:
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Call):
                yield f"{path.name}:{node.lineno}", ast.unparse(node.func), node


def test_every_refusal_has_a_case_of_its_own():
    sources = [*AUDIT, PACKAGE / "models/loader.py", PACKAGE / "models/custom_fit.py"]
    texts = {
        place: "…".join(str(n.value) for n in ast.walk(call) if isinstance(n, ast.Constant))
        for place, name, call in calls(sources)
        if name == "InputError"
    }
    covered = set()
    for words in [*(case.problem for case in REFUSALS), *(key for key in ELSEWHERE if " " in key)]:
        places = [place for place, text in texts.items() if words in text]
        assert len(places) == 1, f"{words!r} must name one refusal"
        covered.update(places)
    assert not {place: text for place, text in texts.items() if place not in covered}


def test_every_control_has_a_case_and_a_row_in_the_manual():
    shared = [PACKAGE / f"commands/shared/{name}.py" for name in ("shift", "utility", "dp_claim")]
    codes = {code for code, _ in controls._WEAK_REFERENCES.values()}
    for _, name, call in calls([*AUDIT, *shared]):
        given = [each.value for each in call.keywords if each.arg == "code"]
        given += call.args[:1] if name == "_weaker" else []
        if name != "ReportWarning":
            codes |= {each.value for each in given if isinstance(each, ast.Constant)}
    followed = {case.problem for case in CONTROLS} | {key for key in ELSEWHERE if " " not in key}
    assert codes - NEVER_INCONCLUSIVE == followed
    manual = (TESTS.parent / "docs/warnings.md").read_text(encoding="utf-8")
    assert not [code for code in followed if f"`{code}`" not in manual]


@pytest.mark.parametrize("test", sorted(set(ELSEWHERE.values())))
def test_the_tests_that_are_named_exist(test):
    path, name = test.split("::")
    assert f"def {name}(" in (TESTS / path).read_text(encoding="utf-8")
