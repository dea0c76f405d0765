"""An ONNX graph: checking it, finding what it takes and predicts, and running it in onnxruntime."""

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy.special import expit, log_softmax

from leakgauge.data.input_spec import ColumnSpec, InputSpec, Task
from leakgauge.data.plain import as_texts
from leakgauge.data.records import Features, is_sparse
from leakgauge.errors import InputError, first_line, listing, quote, require
from leakgauge.models.estimator_interface import FittedEstimator
from leakgauge.stats.arrays import Floats, Values

_BUILT_IN_DOMAINS = ("", "ai.onnx", "ai.onnx.ml", "com.microsoft")
# onnxruntime's own operators that open a compiled model or call back into Python.
_RUN_OTHER_CODE = ("EPContext", "ATen", "PythonOp", "PythonOpGrad", "Snpe")
_SAME_VALUES = ("Cast", "Identity", "Reshape", "Flatten", "Squeeze", "Unsqueeze")
# A nearest-neighbour graph holds a distance for each pair of a row and a training row.
_ROWS_AT_ONCE = 1024
_ROUNDING = 1e-4


def import_runtime() -> Any:
    """Import onnxruntime with its telemetry off. The variable acts only before the first import."""
    require("onnx", "onnx", "onnxruntime")
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    return onnxruntime


def messages_in(message: Any, kind: str | None = None) -> Iterator[Any]:
    """Yield every protobuf message inside `message`, or those of one `kind`, subgraphs included."""
    if kind in (None, message.DESCRIPTOR.name):
        yield message
    for field, value in message.ListFields():
        if field.message_type is not None:
            for inner in [value] if hasattr(value, "ListFields") else value:
                yield from messages_in(inner, kind)


def attributes_of(node: Any) -> dict[str, Any]:
    """Return a node's attributes, with lists and tensors as arrays, and without its subgraphs."""
    from onnx import AttributeProto, numpy_helper

    found: dict[str, Any] = {}
    for each in node.attribute:
        match each.type:
            case AttributeProto.FLOATS:
                found[each.name] = np.array(each.floats[:], np.float32)
            case AttributeProto.INTS:
                found[each.name] = np.array(each.ints[:], np.int64)
            case AttributeProto.STRINGS:
                texts = [text.decode(errors="replace") for text in each.strings]
                found[each.name] = np.array(texts, object)
            case AttributeProto.TENSOR:
                found[each.name.removesuffix("_as_tensor")] = numpy_helper.to_array(each.t)
            case AttributeProto.STRING:
                found[each.name] = each.s.decode(errors="replace")
            case AttributeProto.FLOAT:
                found[each.name] = np.float32(each.f)
            case AttributeProto.INT:
                found[each.name] = each.i
    return found


@dataclass(frozen=True)
class GraphInput:
    """One of a graph's inputs. `shape` starts with the batch, and has None for any size."""

    name: str
    dtype: np.dtype[Any]
    shape: tuple[int | None, ...]

    @property
    def width(self) -> int | None:
        """How many values it takes of each record."""
        return None if None in self.shape[1:] else int(np.prod(self.shape[1:]))  # type: ignore[arg-type]

    def fed(self, x: Features) -> Values:
        """Convert these rows to the input's type and shape, or refuse if that would change them."""
        if self.dtype == object:
            frame = pd.DataFrame(x)
            values = np.column_stack([as_texts(column) for _, column in frame.items()])
        elif isinstance(x, pd.DataFrame | pd.Series):
            whole = self.dtype.kind in "iu" and all(t.kind == "i" for t in pd.DataFrame(x).dtypes)
            values = x.to_numpy(np.int64) if whole else x.to_numpy(float, na_value=np.nan)
        else:
            values = x.toarray() if is_sparse(x) else np.asarray(x)
        if self.dtype.kind in "biu" and values.dtype.kind == "f" and not (values % 1 == 0).all():
            raise ValueError(f"{quote(self.name)} takes whole numbers, with none missing")
        if self.width and min(values.ndim, len(self.shape)) <= 2:
            values = values.reshape(len(values), *self.shape[1:])
        return np.ascontiguousarray(values, self.dtype)


@dataclass(frozen=True, kw_only=True)
class Head:
    """What a graph predicts.

    Attributes:
        scores: The tensor of probabilities, scores or predicted numbers, if there is one.
        label: The tensor of predicted classes, if there is one.
        classes: None for regression, and for a network that does not name its classes.
        task: None where one number could be either.
    """

    scores: str | None
    label: str | None = None
    classes: Values | None = None
    task: Task | None = None


class OnnxGraph(FittedEstimator):
    """An ONNX model that predicts as a scikit-learn estimator does. `proto` is its ModelProto."""

    def __init__(self, proto: Any, name: str) -> None:
        self.proto, self.name = proto, name
        self._sessions: dict[tuple[str, ...], Any] = {}
        self._makers = {output: node for node in proto.graph.node for output in node.output}
        self._refuse_outside_parts()
        self.inputs = self._read_inputs()
        self.head = self._read_head()

    @classmethod
    def parse(cls, content: bytes, name: str) -> Self:
        """Read a file's content. Unlike `onnx.load`, this opens no other file."""
        require("onnx", "onnx", "onnxruntime")
        from onnx import ModelProto

        try:
            proto = ModelProto.FromString(content)
            if not proto.graph.output:
                raise ValueError("it has no graph")
        except Exception as error:
            raise InputError(
                f"{name} is not an ONNX model ({first_line(error)}). Check that the file is whole."
            ) from error
        return cls(proto, name)

    def __reduce__(self) -> tuple[Any, ...]:
        return OnnxGraph.parse, (self.proto.SerializeToString(), self.name)

    @property
    def classes_(self) -> Values | None:
        return self.head.classes

    def predict(self, x: Features) -> Values:
        """Return each record's class, or the graph's numbers if it has no output for classes."""
        values = self.tensor(self.head.label or str(self.head.scores), x)
        return values.reshape(len(values)) if values.size == len(values) else values

    def predict_proba(self, x: Features) -> Floats:
        return np.exp(self.log_probabilities(x))

    def log_probabilities(self, x: Features) -> Floats:
        """Return them from the graph's probabilities, or else from its scores or its labels."""
        if self.head.scores is None:
            return np.where(self.predict(x)[:, None] == self.head.classes, 0.0, -np.inf)
        scores = self.tensor(self.head.scores, x).astype(np.float64)
        scores = scores.reshape(len(scores), -1)
        if scores.shape[1] == 1:
            is_chance = self._source(self.head.scores) == "Sigmoid"
            scores = np.hstack([1 - scores, scores]) if is_chance else expit(scores * [-1, 1])
        are_chances = (scores.min(axis=1) > -_ROUNDING) & (abs(scores.sum(axis=1) - 1) < _ROUNDING)
        classes = self.head.classes if self.head.label else None
        if classes is not None and scores.shape[1] == 2 and not are_chances.all():
            # onnxruntime gives an SVM's two scores in the opposite order to a linear model's.
            second = self.predict(x) == classes[1]
            swapped = ~are_chances & (second != (scores[:, 1] > scores[:, 0]))
            scores[swapped] = scores[swapped, ::-1]
        with np.errstate(divide="ignore"):
            logs = np.log(scores.clip(0, 1))
        return np.asarray(np.where(are_chances[:, None], logs, log_softmax(scores, axis=1)))

    def tensor(self, name: str, x: Features) -> Values:
        """Return the tensor of this name for the records, wherever in the graph it is made."""
        return np.concatenate([each for (each,) in self.batches([name], x)])

    def batches(self, names: Sequence[str], x: Features) -> Iterator[list[Values]]:
        """Yield the tensors of these names for one batch of records after another."""
        fixed = self.inputs[0].shape[0]
        size, columns = fixed or _ROWS_AT_ONCE, self._split(x)
        made = tuple(name for name in names if name in self._makers)
        for start in range(0, x.shape[0], size):
            count, feed = min(size, x.shape[0] - start), {}
            rows = np.arange(start, start + (fixed or count)).clip(max=x.shape[0] - 1)
            for each, own in zip(self.inputs, columns, strict=True):
                feed[each.name] = each.fed(getattr(own, "iloc", own)[rows])
            results = self.session(made).run(made, feed) if made else []
            found = feed | dict(zip(made, results, strict=True))
            yield [found[name][:count] if count < len(rows) else found[name] for name in names]

    def session(self, outputs: tuple[str, ...]) -> Any:
        """Return an onnxruntime session that gives these tensors, on one thread of the CPU."""
        if outputs not in self._sessions:
            runtime, proto = import_runtime(), type(self.proto)()
            proto.CopyFrom(self.proto)
            # onnxruntime can be told to take its settings, paths among them, from the metadata.
            del proto.metadata_props[:], proto.graph.output[:]
            for name in outputs:
                proto.graph.output.add().name = name
            # Making a dictionary for each record takes longer than predicting.
            for node in [node for node in proto.graph.node if node.op_type == "ZipMap"]:
                proto.graph.node.remove(node)
            try:
                self._sessions[outputs] = _start_session(runtime, proto)
            except Exception as error:
                raise InputError(
                    f"onnxruntime {runtime.__version__} cannot run {self.name} "
                    f"({first_line(error)}). Upgrade it, or convert the model for an older opset."
                ) from error
        return self._sessions[outputs]

    @cached_property
    def expected(self) -> InputSpec:
        """The columns and classes that the graph declares."""
        first, task, classes = self.inputs[0], self.head.task, self.head.classes
        if len(self.inputs) == 1:
            texts = first.dtype == object and first.width == 1 and not self._categories(first.name)
            count = first.width if len(first.shape) <= 2 else None
            return InputSpec(count=count, texts=texts, task=task, classes=classes)
        forms = {
            each.name: ColumnSpec(kind="category", known=self._categories(each.name))
            if each.dtype == object
            else ColumnSpec(kind="number")
            for each in self.inputs
        }
        names = tuple(forms)
        return InputSpec(names=names, count=len(names), forms=forms, task=task, classes=classes)

    def _split(self, x: Features) -> list[Features]:
        """Return what each input takes of `x`: all of it, or a column by name or by position."""
        if len(self.inputs) == 1:
            return [x]
        if not isinstance(x, pd.DataFrame):
            if x.shape[1:] != (len(self.inputs),):
                raise ValueError(f"it takes {len(self.inputs):,} columns")
            return [pd.Series(column).infer_objects() for column in np.asarray(x).T]
        # skl2onnx turns a column's name into an identifier.
        named = {re.sub(r"^(?=\d)|[^\w+]", "_", str(name)): name for name in x.columns}
        named |= {str(name): name for name in x.columns}
        if missing := [each.name for each in self.inputs if each.name not in named]:
            raise ValueError(f"it takes the columns {listing(missing)}")
        return [x[named[each.name]] for each in self.inputs]

    def _categories(self, name: str) -> tuple[object, ...]:
        """Return the texts that an encoder looks this input up among."""
        reached, known = {name}, list[str]()
        for node in self.proto.graph.node:
            if reached.isdisjoint(node.input):
                continue
            if node.op_type in (*_SAME_VALUES, "Concat", "Gather", "ArrayFeatureExtractor"):
                reached.update(node.output)
            elif node.op_type in ("OneHotEncoder", "LabelEncoder", "CategoryMapper"):
                own = attributes_of(node)
                known += [*own.get("cats_strings", ()), *own.get("keys_strings", ())]
        return tuple(dict.fromkeys(known))

    def _refuse_outside_parts(self) -> None:
        for tensor in messages_in(self.proto, "TensorProto"):
            if tensor.external_data or tensor.data_location:
                raise InputError(
                    f"{self.name} keeps tensors in other files, which are not opened. Save it as "
                    "one file, with onnx.save(onnx.load(old), new) or save_as_external_data=False."
                )
        local = {(each.domain, each.name) for each in self.proto.functions}
        for node in messages_in(self.proto, "NodeProto"):
            known = node.domain in _BUILT_IN_DOMAINS or (node.domain, node.op_type) in local
            if not known or node.op_type in _RUN_OTHER_CODE:
                raise InputError(
                    f"{self.name} needs code from outside for its operator {quote(node.op_type)}, "
                    "and none is loaded. Convert the model to standard operators, or audit a "
                    "function that runs it, with --fit and --release predictions."
                )

    def _read_inputs(self) -> list[GraphInput]:
        from onnx import helper

        constant = {each.name for each in self.proto.graph.initializer}
        inputs: list[GraphInput] = []
        for each in (each for each in self.proto.graph.input if each.name not in constant):
            tensor = each.type.tensor_type
            shape = tuple(d.dim_value if d.dim_value > 0 else None for d in tensor.shape.dim)
            if tensor.elem_type not in helper.get_all_tensor_dtypes():
                inputs.clear()
                break
            dtype = np.dtype(helper.tensor_dtype_to_np_dtype(tensor.elem_type))
            inputs.append(GraphInput(each.name, dtype, shape or (None, None)))
        if not inputs or (len(inputs) > 1 and any(each.width != 1 for each in inputs)):
            raise InputError(
                f"{self.name} must take one tensor, or one input for each column. Convert it so, "
                "or audit a function that runs it, with --fit and --release predictions."
            )
        return inputs

    def _read_head(self) -> Head:
        from onnx import TensorProto as Kind

        scores: list[str] = []
        labels, classes, widths = [], None, []
        for output in self.proto.graph.output:
            tensor, maker = output.type.tensor_type, self._maker(output.name)
            if maker is not None and maker.op_type == "ZipMap":
                scores.insert(0, maker.input[0])
                classes = _class_labels(maker)
            elif tensor.elem_type in (Kind.FLOAT, Kind.DOUBLE, Kind.FLOAT16):
                scores.append(output.name)
                widths.append(tensor.shape.dim[1].dim_value if len(tensor.shape.dim) > 1 else 1)
            elif tensor.elem_type:
                labels.append(output.name)
        if classes is None and labels:
            classes = self._classes_behind(labels[0])
        made = all(name in self._makers for name in (*scores, *labels))
        if len(labels) > 1 or len(scores) > 1 or not (made and (scores or classes is not None)):
            raise InputError(
                f"{self.name} must predict one thing, as classes, probabilities or a number, and "
                f"its outputs are {listing(each.name for each in self.proto.graph.output)}. Audit "
                "a function that runs it, with --fit and --release predictions."
            )
        score, label = next(iter(scores), None), next(iter(labels), None)
        if classes is not None or label:
            return Head(scores=score, label=label, classes=classes, task="classification")
        if any(node.op_type.endswith("Regressor") for node in self.proto.graph.node):
            return Head(scores=score, task="regression")
        several = widths[0] > 1 and self._source(str(score)) in ("Softmax", "LogSoftmax")
        return Head(scores=score, task="classification" if several else None)

    def _classes_behind(self, label: str) -> Values | None:
        """Return the list that the predicted label is looked up in."""
        from onnx import numpy_helper

        maker = self._maker(label)
        if maker is not None and maker.op_type in ("ArrayFeatureExtractor", "Gather"):
            lists = (each for each in self.proto.graph.initializer if each.name == maker.input[0])
            return next((numpy_helper.to_array(each).ravel() for each in lists), None)
        return None if maker is None else _class_labels(maker)

    def _maker(self, name: str) -> Any:
        """Return the node that computes this tensor's values, behind any that only pass them on."""
        node = self._makers.get(name)
        # The count ends a cycle in a damaged file.
        for _ in self._makers:
            if node is None or not _passes_on(node):
                break
            node = self._makers.get(node.input[0])
        return node

    def _source(self, name: str) -> str | None:
        return getattr(self._maker(name), "op_type", None)


def _passes_on(node: Any) -> bool:
    joins_one = node.op_type == "Concat" and len(node.input) == 1
    return bool(node.input and (joins_one or node.op_type in _SAME_VALUES))


def _class_labels(node: Any) -> Values | None:
    lists = (v for name, v in attributes_of(node).items() if name.startswith("classlabels_"))
    return next((labels for labels in lists if len(labels)), None)


def _start_session(runtime: Any, proto: Any) -> Any:
    from onnx import helper

    options = runtime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    options.log_severity_level = 4

    def start() -> Any:
        return runtime.InferenceSession(
            proto.SerializeToString(), options, providers=["CPUExecutionProvider"]
        )

    try:
        return start()
    except Exception as error:
        if "locale" not in str(error):
            raise
    # Lower-casing asks for en_US.UTF-8 by default, which few servers have.
    for node in (node for node in proto.graph.node if node.op_type == "StringNormalizer"):
        if all(each.name != "locale" for each in node.attribute):
            node.attribute.append(helper.make_attribute("locale", "C.UTF-8"))
    return start()
