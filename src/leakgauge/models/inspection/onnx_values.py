"""What an ONNX file holds, laid out as the search for stored values expects a model's parts."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
from sklearn.feature_extraction.text import CountVectorizer

from leakgauge.data.records import Records
from leakgauge.models.formats.onnx_graph import OnnxGraph, attributes_of, messages_in
from leakgauge.stats.arrays import Floats, Values

# The nodes and leaves of trees have attacks of their own.
_OF_TREES = ("nodes_", "class_", "target_", "leaf_", "tree_roots")


class Operator:
    """A node's attributes and initialisers. A report names a part by its class: see `operator`."""

    def __init__(self, **held: Any) -> None:
        vars(self).update(held)


class TfIdfVectorizer(Operator):
    """A vocabulary, with what the search needs to find its n-grams in texts."""

    input = "content"
    max_gram_length: int

    def build_analyzer(self) -> Callable[[str], list[str]]:
        lengths = (1, self.max_gram_length)
        counter = CountVectorizer(token_pattern=r"\w+", ngram_range=lengths)
        return counter.build_analyzer()  # type: ignore[no-any-return]


@cache
def operator(op_type: str) -> type[Operator]:
    """Return a class that is named after this kind of node."""
    name = op_type if op_type.isidentifier() else "Operator"
    return TfIdfVectorizer if name == "TfIdfVectorizer" else type(name, (Operator,), {})


def stored_parts(graph: OnnxGraph) -> list[Operator]:
    """Return a part for each node with what it holds, and one for the rest of the file."""
    from onnx import numpy_helper

    proto, parts = graph.proto, []
    graphs = list(messages_in(proto, "GraphProto"))
    unused = defaultdict(list)
    for tensor in (tensor for each in graphs for tensor in each.initializer):
        unused[tensor.name].append(numpy_helper.to_array(tensor))
    for node in messages_in(proto, "NodeProto"):
        held = _attributes(node)
        held["initializer"] = [array for name in node.input for array in unused.pop(name, ())]
        parts.append(operator(node.op_type)(**held))
    known = type(proto)()
    known.CopyFrom(proto)
    known.DiscardUnknownFields()
    described = (getattr(each, "doc_string", "") for each in messages_in(proto))
    rest = operator("ModelProto")(
        initializer=list(unused.values()),
        input=[each.name for each in graph.inputs],
        doc_string=[text for text in described if text],
        metadata_props=[each.value for each in messages_in(proto, "StringStringEntryProto")],
        # As bytes, these count as something that could not be searched.
        unreadable=[
            bytes(proto.ByteSize() - known.ByteSize()),
            *(each.SerializeToString() for each in messages_in(proto, "SparseTensorProto")),
            *(
                tensor.SerializeToString()
                for each in messages_in(proto, "AttributeProto")
                for tensor in each.tensors
            ),
        ],
    )
    return [*parts, rest]


def _attributes(node: Any) -> dict[str, Any]:
    held = attributes_of(node)
    if node.op_type.startswith("TreeEnsemble"):
        return {name: value for name, value in held.items() if not name.startswith(_OF_TREES)}
    count = int(np.sum(held.get("vectors_per_class", held.get("n_supports", 0))))
    if count > 0 and len(vectors := held.get("support_vectors", ())) % count == 0 < len(vectors):
        held["support_vectors"] = np.reshape(vectors, (count, -1))
    if "pool_strings" in held and "ngram_counts" in held:
        pools = np.split(held.pop("pool_strings"), held["ngram_counts"][1:])
        held["vocabulary_"] = [
            " ".join(pool[start : start + length])
            for length, pool in enumerate(pools, 1)
            for start in range(0, len(pool), length)
        ]
    # A file's own names could hide the class's.
    return {name: value for name, value in held.items() if name not in dir(Operator)}


@dataclass(frozen=True)
class TracedGraph:
    """Runs a graph so that `tracing` sees the records in each form that meets stored values."""

    graph: OnnxGraph

    def outputs(self, records: Records) -> Floats:
        head = self.graph.head
        names = list(dict.fromkeys([*self._meeting_stored_values(), *filter(None, [head.scores])]))
        steps = [_Step() for _ in names]
        for tensors in self.graph.batches(names, records.x):
            for name, step, values in zip(names, steps, tensors, strict=True):
                if isinstance(values, np.ndarray) and values.ndim and values.dtype.kind in "biuf":
                    (step.predict if name == head.scores else step.transform)(values)
        return np.zeros((len(records), 1))

    def _meeting_stored_values(self) -> Iterator[str]:
        graph = self.graph.proto.graph
        varying = {each.name for each in self.graph.inputs}
        scalars = {each.name for each in graph.initializer if np.prod(each.dims) <= 1}
        for node in graph.node:
            if not (own := [name for name in node.input if name in varying]):
                continue
            varying.update(node.output)
            takes_array = bool({*node.input} - {*own, *scalars, ""})
            if takes_array or any(each.floats or each.HasField("t") for each in node.attribute):
                yield from own


class _Step:
    """`tracing` keeps what passes through methods of these names, for each object apart."""

    def transform(self, values: Values) -> Values:
        return values

    def predict(self, values: Values) -> Values:
        return values
