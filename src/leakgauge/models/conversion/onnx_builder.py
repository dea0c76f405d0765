"""Build an ONNX graph of standard operators, with skl2onnx's layout of inputs and outputs."""

from collections.abc import Mapping, Sequence
from itertools import count
from typing import Any

import numpy as np
from onnx import TensorProto, checker, helper, numpy_helper

from leakgauge.stats.arrays import Values

FLOAT, DOUBLE, INT64, STRING = (
    TensorProto.FLOAT,
    TensorProto.DOUBLE,
    TensorProto.INT64,
    TensorProto.STRING,
)
_ML = "ai.onnx.ml"
_OPSETS, _IR_VERSION = {"": 17, _ML: 2}, 8


class GraphBuilder:
    """A graph in the making. A tensor is known by its name, and an array becomes a constant.

    Declare all inputs first, so that no other tensor takes a column's name.
    """

    def __init__(self) -> None:
        self._inputs, self._outputs = list[Any](), list[Any]()
        self._nodes, self._constants = list[Any](), list[Any]()
        self._taken, self._numbers = set[str](), count()

    def input(self, name: str, kind: int, shape: Sequence[int]) -> str:
        self._taken.add(name)
        self._inputs.append(helper.make_tensor_value_info(name, kind, ["records", *shape]))
        return name

    def columns(self, is_text: Mapping[str, bool], *, by_name: bool) -> list[str]:
        """Declare a table, and return a tensor of shape (records, 1) for each column."""
        if by_name or any(is_text.values()):
            return [self.input(n, STRING if text else DOUBLE, [1]) for n, text in is_text.items()]
        table = self.input("x", DOUBLE, [len(is_text)])
        return [self.add("Gather", table, [at], axis=1) for at in range(len(is_text))]

    def add(self, operator: str, *inputs: object, named: str = "", **attributes: Any) -> str:
        """Add a node, and return its output."""
        names = [each if isinstance(each, str) else self._constant(each) for each in inputs]
        output = self._fresh(named)
        self._nodes.append(helper.make_node(operator, names, [output], **attributes))
        return output

    def is_finite(self, numbers: str) -> str:
        return self.add("Less", self.add("Abs", numbers), np.inf)

    def positions(self, texts: str, known: Sequence[str]) -> str:
        """Look each text up. One that is not `known` gets their number."""
        # The operator needs a key.
        keys = list(known) or [""]
        return self.add(
            "LabelEncoder",
            texts,
            domain=_ML,
            keys_strings=keys,
            values_int64s=list(range(len(keys))),
            default_int64=len(known),
        )

    def output_classes(self, logits: str, classes: Values) -> None:
        """End in the outputs `label` and `probabilities`, from logits in double precision."""
        if classes.dtype.kind == "f" and (classes % 1 == 0).all() and abs(classes).max() < 2**53:
            classes = classes.astype(np.int64)
        elif classes.dtype.kind not in "bi":
            classes = classes.astype(str).astype(object)
        best = self.add("ArgMax", logits, axis=1, keepdims=0)
        label = self.add("Gather", classes, best, named="label")
        self._output(label, helper.np_dtype_to_tensor_dtype(classes.dtype), [])
        chances = self.add("Softmax", logits, axis=1, named="probabilities")
        self._output(chances, DOUBLE, [len(classes)])

    def output_number(self, scores: str, centre: float, scale: float) -> None:
        """End in the output `prediction`, in the label's unit."""
        scaled = self.add("Mul", scores, float(scale))
        self._output(self.add("Add", scaled, float(centre), named="prediction"), DOUBLE, [1])

    def serialise(self, notes: Mapping[str, str]) -> bytes:
        graph = helper.make_graph(
            self._nodes, "model", self._inputs, self._outputs, self._constants
        )
        model = helper.make_model(
            graph,
            producer_name="leakgauge",
            ir_version=_IR_VERSION,
            opset_imports=[helper.make_opsetid(*each) for each in _OPSETS.items()],
        )
        helper.set_model_props(model, dict(notes))
        checker.check_model(model)
        return bytes(model.SerializeToString())

    def _output(self, name: str, kind: int, shape: Sequence[int]) -> None:
        self._outputs.append(helper.make_tensor_value_info(name, kind, ["records", *shape]))

    def _constant(self, value: object) -> str:
        array, name = np.asarray(value), self._fresh("")
        self._constants.append(numpy_helper.from_array(array, name))
        return name

    def _fresh(self, wanted: str) -> str:
        name = wanted or f"t{next(self._numbers)}"
        while name in self._taken:
            name += "_"
        self._taken.add(name)
        return name
