"""Convert a model, and check on made-up records that the new file predicts the same."""

import json
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
import pandas as pd

from leakgauge.data.records import Features
from leakgauge.data.schema import NumericColumn
from leakgauge.errors import InputError, require
from leakgauge.models.boosting.bins import NumberBins
from leakgauge.models.boosting.model import BoostedTrees
from leakgauge.models.files import ESTIMATOR_FILE
from leakgauge.models.formats.onnx_graph import OnnxGraph
from leakgauge.models.formats.onnx_model import ONNX_FILE
from leakgauge.models.sklearn.files import round_trip
from leakgauge.stats.arrays import Floats

if TYPE_CHECKING:
    from leakgauge.models.torch.trained import TrainedNetwork

OwnModel: TypeAlias = "BoostedTrees | TrainedNetwork"
TOLERANCE = 1e-4
"""On a probability or, for a regression, on the prediction over the label's scale."""
_ROWS, _IMAGES = 2_000, 32


@dataclass(frozen=True, kw_only=True)
class ConvertedModel:
    """A model's standard file.

    Attributes:
        predictor: What was loaded back from `content`.
        difference: The largest from the original's predictions, over `rows` made-up records.
    """

    name: str
    content: bytes
    predictor: Any
    difference: float
    rows: int


def convert(model: OwnModel, guarantee: dict[str, Any] | None) -> ConvertedModel:
    """Make a Pipeline of a linear model on a table, and an ONNX graph of any other."""
    if not isinstance(model, BoostedTrees):
        from leakgauge.models.conversion.pipeline import is_linear_on_a_table, linear_pipeline

        if is_linear_on_a_table(model):
            return _checked(
                model, ESTIMATOR_FILE, *round_trip(linear_pipeline(model), ESTIMATOR_FILE)
            )
    require("onnx", "onnx", "onnxruntime")
    if isinstance(model, BoostedTrees):
        from leakgauge.models.conversion.onnx_trees import trees_graph

        graph = trees_graph(model.saved)
    else:
        from leakgauge.models.conversion.onnx_networks import network_graph

        graph = network_graph(model)
    content = graph.serialise({"guarantee": json.dumps(guarantee)} if guarantee else {})
    return _checked(model, ONNX_FILE, content, OnnxGraph.parse(content, ONNX_FILE))


def _checked(model: OwnModel, name: str, content: bytes, copy: Any) -> ConvertedModel:
    x = _made_up(model)
    if model.expected.task == "classification":
        gaps = copy.predict_proba(x) - model.predict_proba(x)
    else:
        label = model.saved.objective if isinstance(model, BoostedTrees) else model.metadata
        gaps = (copy.predict(x) - model.predict(x)) / label.scale
    if not (difference := float(np.abs(gaps).max())) <= TOLERANCE:
        raise InputError(
            f"As {name}, the model's predictions would differ by {difference:.2g}, so it was not "
            "written. Use the original, with predict or serve."
        )
    return ConvertedModel(
        name=name, content=content, predictor=copy, difference=difference, rows=len(gaps)
    )


def _made_up(model: OwnModel) -> Features:
    """Draw records from the model's own encoding, with its edges, missing and unseen values."""
    rng = np.random.default_rng(0)
    if isinstance(model, BoostedTrees):
        columns: Any = model.saved.binning.columns
        by_name = model.saved.binning.by_name
    else:
        schema = model.metadata.encoding
        assert schema is not None
        columns, by_name = schema.columns, schema.shape is None
        if schema.shape is not None and (schema.images or not columns):
            noise = rng.normal(size=(_IMAGES, *schema.shape))
            return (noise * columns[0].scale + columns[0].centre if columns else noise).astype("f")
    table = pd.DataFrame({each.name: rng.choice(_values(each, rng), _ROWS) for each in columns})
    return table if by_name else table.to_numpy()


def _values(column: Any, rng: np.random.Generator) -> Floats:
    if isinstance(column, NumberBins):
        return np.concatenate([column.edges, np.nextafter(column.edges, np.inf), [0.0, np.nan]])
    if isinstance(column, NumericColumn):
        return np.append(rng.normal(column.centre, 2 * column.scale, 100), [np.nan] * 5)
    return np.array([*column.values, None, "(unseen)"], dtype=object)
