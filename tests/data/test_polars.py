"""polars frames, lazy frames and series, wherever pandas' are taken."""

from decimal import Decimal

import numpy as np
import polars as pl
import pytest
from samples import audit, people, pipeline, xy
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder

import leakgauge
from leakgauge.data.features import ColumnRoles
from leakgauge.data.polars_frames import to_pandas
from leakgauge.data.sources import load_dataset
from leakgauge.data.tables import ReadOptions
from leakgauge.models.loader import load_model
from leakgauge.models.target import LoadOptions

TRAIN, HOLDOUT = people(200), people(200, 1)
FRAME = pl.DataFrame(
    {
        "ward": ["east", None, "west", "east"] * 10,
        "visits": [1, None, 3, 4] * 10,
        "dose": np.arange(40.0),
    }
)
LABELS = pl.Series([0, 1, 1, 0] * 10)


def records_of(source, expected, **roles):
    roles, options = ColumnRoles(**roles), ReadOptions()
    return load_dataset({"train": source}, roles=roles, expected=expected, options=options).records


@pytest.mark.slow
@pytest.mark.parametrize("lazy", [False, True])
def test_the_report_is_that_of_pandas_frames(lazy):
    model, weights = pipeline(LogisticRegression()).fit(*xy(TRAIN)), np.ones(200)
    frames = [pl.from_pandas(frame) for frame in (TRAIN, HOLDOUT)]
    given = [frame.lazy() if lazy else frame for frame in frames]
    options = {"references": 0, "by": "ward", "release": "predictions"}
    expected = audit(model, TRAIN, HOLDOUT, label="y", sample_weight=weights, **options).to_dict()
    whole = audit(model, *given, label="y", sample_weight=pl.Series(weights), **options)
    pairs = audit(model, *((each.drop("y"), each.select("y")) for each in given), **options)
    assert whole.to_dict()["findings"] == pairs.to_dict()["findings"] == expected["findings"]


def written_for_polars(x):
    return x.select(pl.col("visits").fill_null(0), pl.col("ward").is_null())


@pytest.mark.parametrize(
    "step",
    [
        FunctionTransformer(written_for_polars),
        make_column_transformer((OneHotEncoder(handle_unknown="ignore"), ["ward"])),
    ],
)
def test_a_model_that_was_fitted_on_polars_and_its_copy_answer_as_it_does(step):
    model = make_pipeline(step, LogisticRegression()).fit(FRAME, LABELS)
    target = load_model(model, LoadOptions())
    records = records_of((FRAME, LABELS), target.expected)
    for each in (target.fitted(records), target.recipe(records).fit(records, 0)):
        assert np.exp(each.outputs(records)) == pytest.approx(model.predict_proba(FRAME))


def test_the_users_functions_get_polars_with_its_types():
    def fit(x, y):
        assert x.equals(FRAME)
        assert x.schema == FRAME.schema
        return lambda x: x["dose"] / 40

    target = load_model(fit(FRAME, LABELS), LoadOptions(fit=fit))
    records = records_of((FRAME, LABELS), target.expected)
    outputs = target.recipe(records).fit(records, 0).outputs(records)
    assert np.exp(outputs[:, 1]) == pytest.approx(np.arange(40) / 40)


def test_decimals_are_numbers():
    assert to_pandas(pl.Series("cost", [Decimal("1.50")])).tolist() == [1.5]
    assert to_pandas(pl.DataFrame({"cost": [Decimal("1.50")]})).cost.dtype == float


def test_predictions():
    chances = pl.DataFrame({"p_ill": np.linspace(0.1, 0.9, 200)})
    one, two = (
        audit(None, TRAIN, HOLDOUT, label="y", predictions=each, holdout_predictions=each)
        for each in (chances.lazy(), chances.to_pandas())
    )
    assert one.to_dict()["findings"] == two.to_dict()["findings"]


def test_scan():
    one, two = (leakgauge.scan(each, quiet=True) for each in (pl.from_pandas(TRAIN).lazy(), TRAIN))
    assert one.to_dict()["findings"] == two.to_dict()["findings"]
