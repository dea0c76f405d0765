"""statsmodels' generalised linear models, held to their own predictions and fits."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula
import statsmodels.formula.api as smf
from samples import audit, codes, membership

from leakgauge import InputError
from leakgauge.commands.audit.model_file import attack_file
from leakgauge.data.records import Records
from leakgauge.evaluation.stored_values.search import find_stored_values
from leakgauge.models.loader import load_model
from leakgauge.models.target import LoadOptions
from leakgauge.stats.roc import Roc


def table(size, seed=0):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "dose": rng.uniform(1, 3, size).round(5),
            "age years": rng.normal(size=size).round(5),
            "ward": rng.choice(["east", "west", "?"], size),
        }
    )
    risk = frame.dose - 2 + frame["age years"] + rng.logistic(size=size)
    return frame.assign(
        y=(risk > 0).astype(int),
        state=np.where(risk > 0, "ill", "well"),
        visits=rng.poisson(frame.dose),
        cost=rng.gamma(2, frame.dose),
    )


ROWS, MEMBER = table(800), np.arange(800) < 400
NUMBERS, RIGHT = ["dose", "age years"], "np.log(dose) + Q('age years') + C(ward)"


def design(frame):
    return sm.add_constant(frame[NUMBERS], prepend=False)


def gamma():
    return sm.families.Gamma(sm.families.links.Log())


def halved(values):
    return values / 2


# By name: the label, how to fit, and what `predict` takes.
MODELS = {
    "logit": ("y", lambda t: sm.Logit(t.y, design(t)).fit(disp=0), design),
    "probit": ("y", lambda t: smf.probit(f"y ~ {RIGHT}", t).fit(disp=0), pd.DataFrame),
    "poisson": ("visits", lambda t: smf.poisson(f"visits ~ {RIGHT}", t).fit(disp=0), pd.DataFrame),
    "gamma": ("cost", lambda t: sm.GLM(t.cost, design(t), gamma()).fit(), design),
    "own function": ("cost", lambda t: smf.ols("cost ~ 0 + halved(dose)", t).fit(), pd.DataFrame),
    "arrays": (
        "cost",
        lambda t: sm.OLS(t.cost.to_numpy(), design(t).to_numpy()).fit(),
        lambda t: design(t).to_numpy(),
    ),
    "text label": (
        "state",
        lambda t: smf.glm(f"state ~ {RIGHT}", t, family=sm.families.Binomial()).fit(),
        pd.DataFrame,
    ),
}


def records_for(target, label, frame=ROWS):
    x, classes = frame[list(target.expected.names or NUMBERS)], target.expected.classes
    y = frame[label].to_numpy()
    return Records(x=x, y=y if classes is None else np.searchsorted(classes, y), classes=classes)


def means(model, records):
    """The chance of "ill" or of 1, or the predicted number."""
    outputs = model.outputs(records)
    if records.classes is None:
        return outputs[:, 0]
    return np.exp(outputs[:, np.isin(records.classes, np.array([1, "ill"], object))][:, 0])


@pytest.mark.parametrize("name", MODELS)
def test_the_model_and_its_references_predict_as_statsmodels_does(name):
    label, fit, given = MODELS[name]
    results = fit(ROWS[MEMBER])
    expected = results.predict(given(ROWS))
    results.remove_data()
    target = load_model(results, LoadOptions())
    records = records_for(target, label)
    np.testing.assert_allclose(means(target.fitted(records), records), expected, rtol=1e-9)
    reference = target.recipe(records).fit(records.take(np.flatnonzero(~MEMBER)), 0)
    expected = fit(ROWS[~MEMBER]).predict(given(ROWS))
    np.testing.assert_allclose(means(reference, records), expected, atol=1e-4)


@pytest.mark.parametrize("name", MODELS)
def test_the_likelihood_equations_hold_for_the_training_rows(name):
    label, fit, _ = MODELS[name]
    target = load_model(fit(ROWS[MEMBER]), LoadOptions())
    model = target.fitted(records := records_for(target, label))
    assert [fit for _, fit in attack_file(model, records, MEMBER).fits] == ["holds"]
    assert [fit for _, fit in attack_file(model, records, ~MEMBER).fits] == ["swapped"]


def test_a_formula_of_formulaic_is_fitted_again(monkeypatch):
    monkeypatch.setattr(statsmodels.formula.options, "formula_engine", "formulaic")
    results = smf.logit("y ~ np.log(dose) + ward", ROWS[MEMBER]).fit(disp=0)
    target = load_model(results, LoadOptions())
    records = records_for(target, "y")
    reference = target.recipe(records).fit(records.take(np.flatnonzero(MEMBER)), 0)
    for model in (target.fitted(records), reference):
        np.testing.assert_allclose(means(model, records), results.predict(ROWS), atol=1e-6)


def test_a_reference_answers_for_a_category_that_its_rows_lack():
    target = load_model(MODELS["probit"][1](ROWS), LoadOptions())
    records = records_for(target, "y")
    reference = target.recipe(records).fit(records.take(np.flatnonzero(ROWS.ward != "west")), 0)
    assert np.isfinite(reference.outputs(records)).all()


@pytest.mark.parametrize("penalty", [None, 0.5])
def test_the_weights_of_a_wide_model_identify_its_members(penalty):
    x = np.random.default_rng(0).normal(size=(400, 121))
    records, member = Records(x=x[:, 1:], y=x[:, 0], classes=None), np.arange(400) < 200
    model = sm.OLS(records.y[member], records.x[member])
    results = model.fit_regularized(alpha=penalty, L1_wt=0) if penalty else model.fit()
    target = load_model(results, LoadOptions())
    scores = attack_file(target.fitted(records), records, member).signals["leaf_statistics"]
    assert Roc.by_truth(scores, member).tpr(0.01) > 0.08
    assert (target.recipe is None) == bool(penalty)


def test_weights_are_asked_for_and_reach_the_references():
    results = sm.WLS(ROWS.cost, design(ROWS), ROWS.dose).fit()
    target = load_model(results, LoadOptions())
    records = records_for(target, "cost")
    with pytest.raises(InputError, match="--sample-weight"):
        target.recipe(records)
    weighted = Records(x=records.x, y=records.y, classes=None, weight=ROWS.dose.to_numpy())
    reference = target.recipe(weighted).fit(weighted, 0)
    np.testing.assert_allclose(means(reference, records), results.fittedvalues)


def test_an_exposure_is_not_silently_left_out():
    results = sm.Poisson(ROWS.visits, design(ROWS), exposure=ROWS.dose).fit(disp=0)
    results.remove_data()
    with pytest.raises(InputError, match="offset or an exposure"):
        load_model(results, LoadOptions())


@pytest.mark.slow
@pytest.mark.parametrize("removed", [False, True])
@pytest.mark.parametrize("name", MODELS)
def test_a_saved_file_is_found_to_hold_its_data_whenever_it_does(tmp_path, name, removed):
    label, fit, _ = MODELS[name if name != "own function" else "poisson"]
    fit(ROWS[MEMBER]).save(path := tmp_path / "m.pickle", remove_data=removed)
    with pytest.raises(InputError, match="--trust-pickle"):
        load_model(path, LoadOptions())
    target = load_model(path, LoadOptions(trust_pickle=True))
    records = records_for(target, label)
    found = find_stored_values(target.fitted(records), records, MEMBER, limit=0.05)
    # remove_data leaves a formula's table in the file.
    is_there = ROWS.dose.to_numpy()[7].tobytes() in path.read_bytes()
    assert is_there == (not removed or name not in ("logit", "gamma", "arrays"))
    assert [leak.kind for leak in found.leaks] == ["records"] * is_there
    assert found.complete
    assert not found.packed


@pytest.mark.slow
def test_a_file_fails_for_its_data_and_passes_without_it(tmp_path):
    train, holdout = table(3000), table(3000, 1)
    files = [tmp_path / "train.csv", tmp_path / "holdout.csv"]
    for frame, file in zip((train, holdout), files, strict=True):
        frame[[*NUMBERS, "y"]].to_csv(file, index=False)
    results, path = MODELS["logit"][1](train), tmp_path / "m.pickle"
    results.save(path)
    report = audit(path, *files, label="y", trust_pickle=True)
    assert membership(report)["status"] == "fail"
    assert "stores_training_rows" in codes(report)
    results.save(path, remove_data=True)
    assert membership(audit(path, *files, label="y", trust_pickle=True))["status"] == "pass"


@pytest.mark.slow
def test_a_formula_s_predictions_pass_with_references_in_other_processes():
    train, holdout = table(3000), table(3000, 1)
    results = MODELS["text label"][1](train)
    report = audit(results, train, holdout, label="state", release="predictions", jobs=2)
    assert membership(report)["status"] == "pass"
