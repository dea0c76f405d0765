"""An ONNX graph under audit: its outputs, and the parts that the attacks on a file can read."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any, NoReturn

import numpy as np
from scipy.special import expit, softmax

from leakgauge.data.labels import label_key
from leakgauge.data.records import Records
from leakgauge.errors import InputError
from leakgauge.messages import Message
from leakgauge.models.candidates import Candidates, UnreadableModelError, complete_weights
from leakgauge.models.files import ModelArtifact
from leakgauge.models.formats.onnx_graph import OnnxGraph, attributes_of, messages_in
from leakgauge.models.inspection.linear import Stationarity
from leakgauge.models.inspection.onnx_values import TracedGraph, operator, stored_parts
from leakgauge.models.inspection.penalised import read_penalised
from leakgauge.models.scrubbing.onnx_trees import recorded_strength, scrub_graph
from leakgauge.models.scrubbing.rounding import ScrubStrength
from leakgauge.models.target import TargetModel
from leakgauge.models.trees import onnx as trees
from leakgauge.models.trees.ensemble import RowSampling
from leakgauge.stats.arrays import Floats, Ints, Mask

ONNX_FILE = "model.onnx"
_LINEAR = ("LinearClassifier", "LinearRegressor")


class OnnxModel:
    """A fitted ONNX graph.

    The search for stored values walks `vars`, so only `parts` is there and the rest is in slots.

    Args:
        sampling: Tells how its recipe draws each tree's rows, if that is known.
        retarget: Makes the target for another graph from the same recipe.
    """

    __slots__ = ("__dict__", "graph", "retarget", "sampling")

    def __init__(
        self,
        graph: OnnxGraph,
        sampling: Callable[[], RowSampling | None],
        retarget: Callable[[OnnxGraph], TargetModel] | None = None,
    ) -> None:
        self.graph, self.sampling, self.retarget = graph, sampling, retarget
        self.parts = stored_parts(graph)

    def outputs(self, records: Records) -> Floats:
        """Return log-probabilities in the records' order of classes, or a regression's values."""
        if records.classes is None:
            numbers = self.graph.predict(records.x).astype(np.float64)
            if numbers.shape != (len(records),) or not np.isfinite(numbers).all():
                raise ValueError("it must predict one finite number for each record")
            return numbers[:, None]
        own, columns = self.graph.log_probabilities(records.x), self._columns(records)
        if own.shape != (len(records), len(columns)):
            raise ValueError(f"got outputs of shape {own.shape} for {len(columns)} classes")
        if np.isnan(own).any():
            raise ValueError("some of its probabilities are NaN")
        # A class that this model never saw has probability 0.
        aligned = np.full((len(records), len(records.classes)), -np.inf)
        aligned[:, columns] = own
        return aligned

    @property
    def traced(self) -> TracedGraph:
        """A view of the graph that shows `tracing` the records wherever they meet stored values."""
        return TracedGraph(self.graph)

    @property
    def strength(self) -> ScrubStrength | None:
        """The scrubbing strength that `export` recorded in the graph, or None if there is none."""
        return recorded_strength(self.graph)

    @property
    def coarsens(self) -> bool:
        """Whether it has trees, without which every strength of export gives the same file."""
        return any(node.op_type in trees.OPERATORS for node in self.graph.proto.graph.node)

    def exported(
        self, training: Records, steps: ScrubStrength
    ) -> tuple[ModelArtifact, TargetModel]:
        """Return the scrubbed file, and its target, whose references are scrubbed alike."""
        assert self.retarget is not None
        # Scrubbing would hide that the attacks have the wrong equations for these trees.
        for part, _, reader in self.components(training, np.ones(len(training), bool)):
            if isinstance(reader, partial) and reader.func is _unreadable:
                raise InputError(
                    f"{self.graph.name} cannot be exported, because its {type(part).__name__} "
                    f"could not be read: {reader.args[0]}. Export the model before converting it."
                )
        content = scrub_graph(self.graph, training, steps).proto.SerializeToString()
        graph = OnnxGraph.parse(content, self.graph.name)
        model = OnnxModel(graph, self.sampling, self.retarget)
        artifact = ModelArtifact(model=model, predictor=graph, files={ONNX_FILE: content})
        return artifact, self.retarget(graph)

    def components(self, records: Records, declared: Mask) -> Iterator[tuple[Any, Candidates, Any]]:
        """Yield the fields of a `Component` for each tree ensemble and linear model in the graph.

        A part that was not read whole also gets one whose reader raises the reason.
        """
        y, graph = records.y, self.graph.proto.graph
        if records.classes is not None:
            position = np.full(len(records.classes), -1)
            columns = self._columns(records)
            position[columns] = np.arange(len(columns))
            y = position[y]
        given = Candidates(x=None, y=y, weight=complete_weights(records), _declared=declared)
        readable = [node for node in graph.node if node.op_type in (*trees.OPERATORS, *_LINEAR)]
        for node in readable:
            part, attributes = operator(node.op_type)(), attributes_of(node)
            x = self.graph.tensor(node.input[0], records.x).reshape(len(y), -1)
            own = replace(given, x=x if x.dtype.kind == "f" else x.astype(np.float32))
            if node.op_type in _LINEAR:
                yield part, own, partial(_read_linear, attributes, records.classes is not None)
                continue
            reasons = []
            try:
                reading = trees.read(trees.StoredEnsemble.of(attributes), own, self.sampling)
            except UnreadableModelError as error:
                reasons.append(error.args[0])
            else:
                yield part, own, lambda *_, ensemble=reading.ensemble: ensemble
                # An exported file's leaves are meant not to fit.
                if not (reading.explained or self.strength):
                    reasons.append(Message("formats.onnx.reason.unexplained"))
            if len(np.unique(attributes.get("nodes_hitrates", ()))) > 1:
                reasons.append(Message("formats.onnx.reason.hit_rates"))
            yield from ((part, own, partial(_unreadable, reason)) for reason in reasons)
        everywhere = messages_in(self.graph.proto, "NodeProto")
        count = sum(node.op_type.startswith("TreeEnsemble") for node in everywhere)
        if count > sum(node.op_type in trees.OPERATORS for node in readable):
            reason = Message("formats.onnx.reason.other_trees")
            yield operator("TreeEnsemble")(), given, partial(_unreadable, reason)

    def _columns(self, records: Records) -> Ints:
        """Return the place of each of the graph's classes among those of the records."""
        assert records.classes is not None
        if self.graph.classes_ is None:
            return np.argsort(records.classes)
        place = {label_key(label): i for i, label in enumerate(records.classes.tolist())}
        return np.array([place[label_key(label)] for label in self.graph.classes_.tolist()])


def _unreadable(reason: Message, *_: object) -> NoReturn:
    raise UnreadableModelError(reason)


def _read_linear(
    attributes: dict[str, Any], classifies: bool, _: object, candidates: Candidates
) -> Stationarity:
    """Read a linear node's stationarity conditions, trying each loss that may have trained it."""
    x, y = np.asarray(candidates.x, np.float64), candidates.y[:, None]
    coef = attributes["coefficients"].astype(np.float64).reshape(-1, x.shape[1]).T
    intercept = np.zeros(coef.shape[1]) + attributes.get("intercepts", 0)
    if classifies and coef.shape[1] == 2:
        # The first class's weights mirror the second's.
        coef, intercept = coef[:, 1:], intercept[1:]
    raw, weights = x @ coef + intercept, [candidates.sample_weights]
    slopes = [raw - y]
    if classifies:
        count = max(coef.shape[1], 2)
        positive = y == np.arange(count)[-coef.shape[1] :]
        sign = np.where(positive, 1.0, -1.0)
        # The logistic loss, the squared hinge and a ridge classifier's squared error.
        slopes = [expit(raw) - positive, -2 * sign * np.maximum(1 - sign * raw, 0), raw - sign]
        slopes += [softmax(raw, axis=1) - positive] if count > 2 else []
        weights.append(weights[0] * candidates.class_weights("balanced", np.arange(count)))
    penalised = np.ones(x.shape[1], bool)
    if intercept.any():
        x, coef = np.column_stack([x, np.ones(len(x))]), np.vstack([coef, intercept])
        penalised = np.append(penalised, False)
    weighted = (slope * each[:, None] for slope in slopes for each in weights)
    return read_penalised(x, coef, penalised, weighted, candidates)
