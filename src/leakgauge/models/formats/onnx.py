"""ONNX models: a .onnx file, a ModelProto, or an onnxruntime session.

A graph has no recipe, so its references come from `--fit`. The attacks are tuned and rehearsed on
the references' files, which must therefore hold the same numbers as the released one, no more and
no fewer. Whatever `fit` returns is converted to ONNX, and exported as the target was.
"""

import os
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd

from leakgauge.data.records import Records
from leakgauge.errors import InputError, first_line, require
from leakgauge.messages import Message
from leakgauge.models.adapter import FileAdapter
from leakgauge.models.candidates import complete_weights
from leakgauge.models.custom_fit import FunctionRecipe, load_with_fit
from leakgauge.models.files import ModelFile
from leakgauge.models.formats.onnx_graph import GraphInput, OnnxGraph, import_runtime
from leakgauge.models.formats.onnx_model import OnnxModel
from leakgauge.models.references.jobs import isolate_randomness
from leakgauge.models.scrubbing.onnx_trees import recorded_strength, scrub_graph
from leakgauge.models.scrubbing.rounding import ScrubStrength
from leakgauge.models.sklearn.model import final_step, library_of, walk_estimators
from leakgauge.models.target import LoadOptions, TargetModel
from leakgauge.models.trees.ensemble import RowSampling

_CLASSES = {("onnx", "ModelProto"), ("onnxruntime", "InferenceSession")}
_TENSOR_TYPES = {
    "float32": "FloatTensorType",
    "float64": "DoubleTensorType",
    "int32": "Int32TensorType",
    "int64": "Int64TensorType",
    "bool": "BooleanTensorType",
    "object": "StringTensorType",
}


class OnnxAdapter(FileAdapter):
    suffixes = (".onnx",)
    calls_fit = True

    def accepts(self, source: object) -> bool:
        return super().accepts(source) or _is_onnx_object(source)

    def load_predictor(self, file: ModelFile, options: LoadOptions) -> OnnxGraph:
        return _graph_of(file)

    def load(self, source: Any, options: LoadOptions) -> TargetModel:
        return _target(_graph_of(source), options.fit)


def is_onnx(source: object) -> bool:
    """Say whether `source` is a .onnx file's path or content, or an ONNX object."""
    if isinstance(source, str | os.PathLike):
        return Path(source).suffix.lower() == ".onnx"
    return isinstance(source, bytes) or _is_onnx_object(source)


def _is_onnx_object(source: object) -> bool:
    # Protobuf gives its classes the module of their schema.
    described = getattr(getattr(type(source), "DESCRIPTOR", None), "full_name", "")
    named = {(library_of(source), type(source).__name__), tuple(str(described).split("."))}
    return isinstance(source, OnnxGraph) or not _CLASSES.isdisjoint(named)


def _graph_of(source: Any) -> OnnxGraph:
    if isinstance(source, OnnxGraph):
        return source
    if isinstance(source, str | os.PathLike):
        source = ModelFile.read(Path(source))
    if isinstance(source, ModelFile):
        return OnnxGraph.parse(source.content, source.name)
    if isinstance(source, bytes):
        return OnnxGraph.parse(source, "The ONNX model")
    if library_of(source) != "onnxruntime":
        return OnnxGraph.parse(source.SerializeToString(), type(source).__name__)
    if path := getattr(source, "_model_path", None):
        return _graph_of(path)
    return OnnxGraph.parse(getattr(source, "_model_bytes", None) or b"", type(source).__name__)


def _target(graph: OnnxGraph, fit: Callable[..., Any] | None) -> TargetModel:
    reload = partial(_reference, graph.inputs, recorded_strength(graph))

    def fitted(records: Records) -> OnnxModel:
        @cache
        def sampling() -> RowSampling | None:
            """Train one model, only to see its settings. The references will show any error."""
            if fit is not None:
                with suppress(Exception), isolate_randomness(0):
                    weighted = replace(records, weight=complete_weights(records))
                    model = FunctionRecipe(fit, reload).fit(weighted, 0)
                    return model.sampling() if isinstance(model, OnnxModel) else None
            return None

        return OnnxModel(graph, sampling, partial(_target, fit=fit))

    target = TargetModel(
        name=graph.name,
        fitted=fitted,
        recipe=None,
        why_no_recipe=Message("formats.onnx.no_recipe"),
        expected=graph.expected,
    )
    return target if fit is None else load_with_fit(graph, fit, lambda _: target, reload)


def _reference(
    inputs: Sequence[GraphInput], steps: ScrubStrength | None, returned: Any
) -> TargetModel:
    """Load what `fit` returned as an ONNX model with these inputs, exported with these steps."""

    def fitted(records: Records) -> OnnxModel:
        if is_onnx(returned):
            graph, sampling = _graph_of(returned), None
        else:
            graph = _graph_of(_convert(returned, inputs, records))
            sampling = _sampling_of(returned, len(records))
        # A reference is asked about categories that its own rows lacked.
        for node in (node for node in graph.proto.graph.node if node.op_type == "OneHotEncoder"):
            for zeros in (each for each in node.attribute if each.name == "zeros"):
                zeros.i = 1
        if steps and not recorded_strength(graph):
            graph = scrub_graph(graph, records, steps)
        return OnnxModel(graph, lambda: sampling)

    return TargetModel(name=type(returned).__name__, fitted=fitted, recipe=None)


def _convert(model: Any, inputs: Sequence[GraphInput], records: Records) -> Any:
    """Convert a trained model with its library's usual converter, and return the ModelProto."""
    library, names = library_of(model), [each.name for each in inputs]
    if library != "catboost":
        require("onnx", "skl2onnx", "onnxmltools")
    # The converters import onnxruntime too.
    import_runtime()
    if len(inputs) > 1 and isinstance(records.x, pd.DataFrame):
        # A ColumnTransformer knows the columns by the names that they had before conversion.
        spelled = {re.sub(r"^(?=\d)|[^\w+]", "_", str(name)): name for name in records.x.columns}
        names = [name if name in records.x.columns else spelled[name] for name in names]

    def typed(kinds: Any) -> list[tuple[str, Any]]:
        return [
            (name, getattr(kinds, _TENSOR_TYPES[each.dtype.name])([None, *each.shape[1:]]))
            for name, each in zip(names, inputs, strict=True)
        ]

    try:
        if library == "catboost":
            with TemporaryDirectory() as folder:
                model.save_model(str(path := Path(folder, "model.onnx")), format="onnx")
                return path.read_bytes()
        if library in ("xgboost", "lightgbm"):
            import onnxmltools
            from onnxmltools.convert.common import data_types

            if library == "xgboost":
                # The converter knows columns only by XGBoost's own names for them.
                getattr(model, "get_booster", lambda: model)().feature_names = None
            convert = getattr(onnxmltools, f"convert_{library}")
            return convert(model, initial_types=typed(data_types))
        import skl2onnx
        from skl2onnx.common import data_types as sklearn_types

        return skl2onnx.convert_sklearn(model, initial_types=typed(sklearn_types))
    except Exception as error:
        raise InputError(
            f"--fit returned a {type(model).__name__}, which could not be converted to ONNX "
            f"({first_line(error)}). Make it convert the model as you did, and return the result."
        ) from error


def _sampling_of(model: Any, rows: int) -> RowSampling | None:
    """Return how an estimator draws the rows of each tree, or None if it does not say."""
    last = final_step(model)
    settings = dict(getattr(last, "params", None) or {})
    for part in reversed(list(walk_estimators(last))):
        settings |= {name: v for name, v in part.get_params(deep=False).items() if v is not None}
    if not settings:
        return None
    names = ("max_samples", "subsample", "bagging_fraction")
    share = next((settings[name] for name in names if name in settings), 1.0)
    share = min(share / rows, 1.0) if isinstance(share, int | np.integer) and share > 1 else share
    if settings.get("bootstrap"):
        return RowSampling(float(share), replacement=True)
    if settings.get("early_stopping", settings.get("n_iter_no_change")):
        # Rows that were set aside to stop early count as rows that no tree drew.
        aside = settings.get("validation_fraction", 0)
        share *= 1 - (aside if aside < 1 else aside / rows)
    return RowSampling(float(share))
