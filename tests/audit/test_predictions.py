"""Audits without the model, or without a way to train it again."""

import numpy as np
import pandas as pd
import pytest
from samples import TPR, audit, blobs, codes, forest, membership, metric
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression
from sklearn.tree import ExtraTreeRegressor

from leakgauge import InputError

pytestmark = pytest.mark.slow

NAMES = np.array(["no", "yes"])
X, Y = blobs(3000)
Y = NAMES[Y]
TRAIN, HOLDOUT = (X[:1500], Y[:1500]), (X[1500:], Y[1500:])
LEAKY, HARMLESS = forest().fit(*TRAIN), LogisticRegression().fit(*TRAIN)


def predicted(model, form=lambda p: p):
    inside, outside = (form(model.predict_proba(x)) for x, _ in (TRAIN, HOLDOUT))
    return {"predictions": inside, "holdout_predictions": outside}


def own_references(model, *, paired=True, count=8):
    rng, tables = np.random.default_rng(0), []
    for index in range(count):
        if index % 2 == 0 or not paired:
            chosen = rng.random(3000) < 0.5
        chosen = ~chosen
        probabilities = clone(model).fit(X[chosen], Y[chosen]).predict_proba(X)
        tables.append(pd.DataFrame(probabilities, columns=NAMES).assign(in_training=chosen))
    return tables


def outcome(report, code):
    return next(c["outcome"] for c in membership(report)["controls"] if c["code"] == code)


def test_predictions_alone_never_pass():
    report = audit(None, TRAIN, HOLDOUT, **predicted(HARMLESS))
    assert (report.verdict, codes(report)) == ("inconclusive", {"no_references"})
    assert [row["name"] for row in membership(report)["rows"]] == ["loss", "confidence", "entropy"]
    assert metric(report)["high"] < 0.05
    assert outcome(report, "shifted_holdout") == "holds"


def memorised():
    confident = np.where(TRAIN[1] == "yes", 0.999, 0.001)
    return predicted(HARMLESS, lambda p: p[:, 1].clip(0.01, 0.99)) | {"predictions": confident}


def test_predictions_alone_can_fail_and_say_when_shift_was_not_tested():
    report = audit(None, (None, TRAIN[1]), (None, HOLDOUT[1]), **memorised())
    assert (report.verdict, outcome(report, "shifted_holdout")) == ("fail", "not_tested")
    assert metric(report, "epsilon_lower")["value"] is None


def test_a_shift_in_the_features_is_found_without_references():
    report = audit(None, TRAIN, (HOLDOUT[0] + 1, HOLDOUT[1]), **memorised())
    assert (report.verdict, codes(report)) == ("inconclusive", {"no_references", "shifted_holdout"})


@pytest.mark.parametrize(
    "form",
    [
        lambda p: p[:, 1],
        lambda p: p[:, 1:],
        lambda p: pd.DataFrame({"p_yes": p[:, 1], "note": "x", "p_no": p[:, 0]}),
        lambda p: pd.DataFrame({"prob_no": p[:, 0]}),
        lambda p: pd.DataFrame({"id": range(1500), "score": p[:, 1]}),
        lambda p: pd.DataFrame(np.log(p) + 3, columns=["logit_no", "logit_yes"]),
        lambda p: pd.DataFrame({"logit_yes": np.log(p[:, 1] / p[:, 0])}),
    ],
)
def test_every_form_of_prediction_gives_the_models_own_figures(form):
    direct = audit(HARMLESS, TRAIN, HOLDOUT, references=0, release="predictions")
    given = audit(None, TRAIN, HOLDOUT, **predicted(HARMLESS, form))
    for name in ("auc", "confidence_gap"):
        assert metric(given, name) == pytest.approx(metric(direct, name))


def test_predicted_labels_alone():
    report = audit(None, TRAIN, HOLDOUT, **predicted(LEAKY, lambda p: NAMES[p.argmax(axis=1)]))
    gap = LEAKY.score(*TRAIN) - LEAKY.score(*HOLDOUT)
    assert metric(report, "auc")["value"] == pytest.approx(0.5 + gap / 2)


def test_one_file_can_hold_labels_and_predictions(tmp_path):
    for name, p, y in zip("ab", memorised().values(), (TRAIN[1], HOLDOUT[1]), strict=True):
        frame = pd.DataFrame({"y": y, "p_yes": p})
        frame.to_csv(tmp_path / f"{name}.csv", index=False, sep=";", decimal=",")
    a, b = tmp_path / "a.csv", tmp_path / "b.csv"
    report = audit(None, a, b, label="y", predictions=a, holdout_predictions=b)
    assert (report.verdict, codes(report)) == ("fail", {"no_references"})


def test_regression_predictions():
    y = X[:, 0] + np.random.default_rng(1).normal(size=3000)
    p = ExtraTreeRegressor(random_state=0).fit(X[:1500], y[:1500]).predict(X)
    sets = (X[:1500], y[:1500]), (X[1500:], y[1500:])
    assert (
        metric(audit(None, *sets, predictions=p[:1500], holdout_predictions=p[1500:]))["value"] == 1
    )


@pytest.mark.parametrize("paired", [True, False])
@pytest.mark.parametrize(("model", "verdict"), [(LEAKY, "fail"), (HARMLESS, "pass")])
def test_own_references_make_a_full_audit(model, verdict, paired):
    tables = own_references(model, paired=paired)
    report = audit(None, TRAIN, HOLDOUT, reference_predictions=tables, **predicted(model))
    assert (report.verdict, codes(report)) == (verdict, set())
    assert len(membership(report)["rows"]) == 8


def test_references_trained_on_other_data_calibrate_but_never_pass():
    others = (forest().fit(x, NAMES[y]) for x, y in (blobs(1500, seed) for seed in range(1, 5)))
    tables = [pd.DataFrame(m.predict_proba(X), columns=NAMES).assign(in_training=0) for m in others]
    policy = {"membership": {TPR: 0.99}}
    report = audit(
        None, TRAIN, HOLDOUT, reference_predictions=tables, policy=policy, **predicted(LEAKY)
    )
    aucs = {row["name"]: row["metrics"]["auc"] for row in membership(report)["rows"]}
    assert (report.verdict, codes(report)) == ("inconclusive", {"offline_references"})
    assert metric(report, "auc") == aucs["lira_offline"]
    assert aucs["lira_offline"]["low"] > aucs["loss"]["high"]


class Sealed:
    classes_ = NAMES

    def __init__(self, model):
        self.predict_proba = model.predict_proba


@pytest.mark.parametrize(("model", "verdict"), [(LEAKY, "fail"), (HARMLESS, "inconclusive")])
def test_a_stand_in_can_fail_a_model_but_not_pass_it(model, verdict):
    with pytest.raises(InputError, match="stand_in="):
        audit(Sealed(model), TRAIN, HOLDOUT)
    stand_in = {"stand_in": "forest", "param": {"n_estimators": 20}}
    report = audit(Sealed(model), TRAIN, HOLDOUT, release="predictions", **stand_in)
    assert (report.verdict, codes(report)) == (verdict, {"stand_in_references"})
    assert audit(None, TRAIN, HOLDOUT, stand_in=model, **predicted(model)).verdict == verdict


@pytest.mark.parametrize(
    ("form", "message"),
    [
        (lambda p: p[1:], "1,499 rows for 1,500 records"),
        (lambda p: p * 100, "not percentages"),
        (lambda p: p[:, 0], "does not look like the probability of 'yes'"),
        (lambda p: np.where(p > 0.9, np.nan, p), "missing"),
        (lambda p: pd.DataFrame(p, columns=["a", "b"]), "Name them 'p_no', 'p_yes'"),
    ],
)
def test_wrong_predictions_are_refused(form, message):
    with pytest.raises(InputError, match=message):
        audit(None, TRAIN, HOLDOUT, **predicted(HARMLESS, form))


def test_references_that_know_the_answer_are_refused():
    tables = [
        table.assign(in_training=np.arange(3000) < 1500) for table in own_references(HARMLESS)
    ]
    with pytest.raises(InputError, match="100% of the training set and 0% of the holdout"):
        audit(None, TRAIN, HOLDOUT, reference_predictions=tables, **predicted(HARMLESS))


def test_labels_pass_only_if_they_are_all_that_is_released():
    tables = [table.round() for table in own_references(HARMLESS)]
    given = predicted(HARMLESS, np.round) | {"reference_predictions": tables}
    report = audit(None, TRAIN, HOLDOUT, **given)
    assert (report.verdict, codes(report)) == ("inconclusive", {"labels_only"})
    assert audit(None, TRAIN, HOLDOUT, release="predictions", **given).verdict == "pass"


def test_own_references_without_features_do_not_pass():
    given = predicted(HARMLESS) | {"reference_predictions": own_references(HARMLESS)}
    report = audit(None, (None, TRAIN[1]), (None, HOLDOUT[1]), **given)
    assert (report.verdict, codes(report)) == ("inconclusive", {"no_features"})


def test_a_stand_in_cannot_fail_a_model_under_a_shift():
    report = audit(None, TRAIN, (HOLDOUT[0] + 1, HOLDOUT[1]), stand_in="logistic", **memorised())
    assert metric(report)["low"] > 0.5
    assert report.verdict == "inconclusive"


def test_references_must_show_whole_people_both_in_and_out():
    tables = own_references(HARMLESS)
    few = [t.assign(in_training=t.in_training & (t.index % 50 == 0)) for t in tables]
    with pytest.raises(InputError, match="Only 2% of the records"):
        audit(None, TRAIN, HOLDOUT, reference_predictions=few, **predicted(HARMLESS))
    frame = pd.DataFrame(X).assign(who=np.arange(3000) // 2, y=Y)
    given = predicted(HARMLESS) | {"reference_predictions": tables}
    with pytest.raises(InputError, match="whole people"):
        audit(None, frame[:1500], frame[1500:], label="y", person="who", **given)


def test_other_outputs_beside_the_features_are_not_features():
    sets = [
        pd.DataFrame({"score": x[:, 0], "y": y, "p_yes": p, "prediction": NAMES[(p > 0.5) * 1]})
        for (x, y), p in zip((TRAIN, HOLDOUT), memorised().values(), strict=True)
    ]
    report = audit(None, *sets, label="y", predictions=sets[0], holdout_predictions=sets[1])
    assert (report.verdict, codes(report)) == ("fail", {"no_references"})
    sets = [frame.drop(columns="p_yes") for frame in sets]
    with pytest.raises(InputError, match="cannot tell which"):
        audit(None, *sets, label="y", predictions=sets[0], holdout_predictions=sets[1])
