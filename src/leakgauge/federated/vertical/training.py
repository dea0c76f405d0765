"""The training protocol of vertical federated learning: the leader's side and a partner's."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from leakgauge.crypto import products
from leakgauge.crypto.formats import Malformed, WireData
from leakgauge.crypto.products import MAX_PIECE, KeyHolder, PackingLayout
from leakgauge.errors import InputError, quote
from leakgauge.federated.messages import Party, Refused, SignedMessage
from leakgauge.federated.transport import Conversation
from leakgauge.federated.vertical.bottom_model import (
    LinearBottomModel,
    PartyState,
    quantise_residuals,
)
from leakgauge.federated.vertical.config import (
    BatchGuard,
    InputCount,
    JointModelKind,
    Label,
    VerticalConfig,
)
from leakgauge.federated.vertical.part import FEWEST_PER_INPUT, LabelHead, ModelPart, residuals
from leakgauge.federated.vertical.psi import PsiPartner
from leakgauge.federated.vertical.rpc import NO_BODY, Handler, pack_floats, request, unpack_floats
from leakgauge.federated.vertical.tables import PartyData
from leakgauge.runtime.progress import Progress, ProgressStep, silent
from leakgauge.stats.arrays import Floats, Ints

if TYPE_CHECKING:
    from leakgauge.models.torch.trained import TrainedNetwork

_MOST_PEOPLE, _MOST_NUMBERS = 6000, 128


@dataclass
class GradientTranscript:
    """A partner's gradients, by batch: the first, the mean over all epochs, and the last.

    Under encryption they are by encoded column, and otherwise by person. `sent` has the scores
    that the last ones answered.
    """

    batches: dict[int, Floats] = field(default_factory=dict)
    sent: dict[int, Floats] = field(default_factory=dict)

    def add(self, step: int, sent: Floats, values: Floats, terms: VerticalConfig) -> None:
        self.sent[step % len(terms.batches)] = sent
        kept = self.batches.setdefault(
            step % len(terms.batches), np.stack([values, np.zeros_like(values), values])
        )
        kept[1] += values / terms.epochs
        kept[2] = values


@dataclass
class ScoreTranscript:
    """What the leader got from one partner about the first of the training people.

    Of a long run, epochs are kept at even intervals.
    """

    epochs: dict[int, list[Floats]] = field(default_factory=dict)

    def add(self, step: int, values: Floats, terms: VerticalConfig) -> None:
        epoch, room = step // len(terms.batches), _MOST_PEOPLE - terms.batch(step).start
        every = -(-terms.epochs // max(_MOST_NUMBERS // terms.sent, 1))
        if room > 0 and epoch % every == 0:
            self.epochs.setdefault(epoch, []).append(values[:room].copy())

    @property
    def by_person(self) -> Floats:
        return np.hstack([np.vstack(batches) for batches in self.epochs.values()])


_PROGRESS_UPDATES = 10


@dataclass(frozen=True)
class LeaderResult:
    """What the leader has at the end.

    Attributes:
        scores: Each party's, from its finished part, for all shared people in the agreed order.
        inputs: How many encoded columns each party has.
    """

    part: ModelPart
    scores: dict[str, Floats]
    inputs: dict[str, int]


class Leader:
    """The party with the label, which drives training and computes the gradients.

    `order` arranges the shared ids, and `table` has the leader's columns in that order.
    """

    def __init__(
        self,
        conversation: Conversation,
        terms: VerticalConfig,
        order: Ints,
        table: pd.DataFrame,
        *,
        start: "TrainedNetwork | None" = None,
        guard: BatchGuard | None,
    ) -> None:
        self._conversation, self._terms = conversation, terms
        try:
            self._own = PartyState.of(conversation.party, terms, table, start)
        except Refused as error:
            raise InputError(f"{quote(conversation.party.name)} cannot train: {error}") from None
        self._inputs = {
            member.name: request(
                conversation,
                member.name,
                "terms",
                lambda r: InputCount.parse(r.body),
                terms,
                pack_floats(order),
            ).count
            for member in conversation.party.roster.clients
        }
        if terms.encrypted:
            if guard:
                guard.check(terms, *max(self._inputs.items(), key=lambda each: each[1]))
            self._key = KeyHolder()
            for name in self._inputs:
                self._tell(name, "key", self._key.public_key)

    def train(
        self,
        targets: Floats,
        label: str,
        classes: tuple[Label, ...],
        *,
        progress: Progress = silent,
        tapes: Mapping[str, ScoreTranscript] | None = None,
    ) -> LeaderResult:
        """Train the joint model. `targets`, a column for each output, is all it sees of labels."""
        terms, own, top = self._terms, self._own, None
        if terms.model == "split":
            from leakgauge.federated.vertical import split_network

            top = split_network.build_top_model(terms)
        for step in range(terms.steps):
            if step % -(-terms.steps // _PROGRESS_UPDATES) == 0:
                progress(ProgressStep("Training", step, terms.steps))
            rows = terms.batch(step)
            theirs = {n: self._scores(n, "forward", rows.stop - rows.start) for n in self._inputs}
            for name, tape in (tapes or {}).items():
                tape.add(step, theirs[name], terms)
            each = [own.learner.forward(rows), *theirs.values()]
            logits = np.sum(each, axis=0)[:, : terms.outputs]
            errors = residuals(logits + (top.forward(np.hstack(each)) if top else 0), targets[rows])
            gradients = np.repeat(errors[None], len(each), axis=0)
            if top:
                gradients = np.stack(np.hsplit(top.backward(errors), len(each)))
                gradients[:, :, : terms.outputs] += errors
            own.learner.backward(rows, gradients[0])
            for name, gradient in zip(theirs, gradients[1:], strict=True):
                self._send(name, gradient)
        scores = {name: self._scores(name, "finish", len(own.x)) for name in self._inputs}
        part = own.part(LabelHead(label=label, classes=classes, top=top.stack() if top else None))
        inputs = {part.name: own.x.shape[1], **self._inputs}
        return LeaderResult(part, {part.name: part.half(own.x), **scores}, inputs)

    def _scores(self, name: str, stage: str, people: int) -> Floats:
        shape = people, self._terms.sent
        size = 8 * people * self._terms.sent
        return request(
            self._conversation, name, stage, lambda r: unpack_floats(r, *shape), max_reply=size
        )

    def _send(self, name: str, gradients: Floats) -> None:
        terms = self._terms
        if not terms.encrypted:
            return self._tell(name, "backward", pack_floats(gradients))
        layout = PackingLayout.of(len(gradients), self._inputs[name])
        masked = request(
            self._conversation,
            name,
            "multiply",
            lambda reply: self._key.decrypt(reply.blob.data, layout, terms.outputs),
            blob=self._key.encrypt(quantise_residuals(gradients, terms), layout),
            max_reply=terms.outputs * layout.returned * MAX_PIECE,
        )
        return self._tell(name, "unmask", pack_floats(masked))

    def _tell(self, name: str, stage: str, blob: bytes) -> None:
        request(self._conversation, name, stage, lambda _: None, blob=blob, max_reply=0)


# Beyond this many bytes, a batch's factors are made again at each step.
_CACHE_BYTES = 2**30
# Exact scores from many steps could be solved for the columns. Rounding averages out in a gradient.
_SCORE_STEP = 1 / 16


class Partner:
    """A party without the label, which trains its bottom model as the leader's requests come.

    `model` is the only kind that it agrees to train, and `keep` saves its part.

    Attributes:
        own: Its side of the run, once the terms are agreed.
        part: What it keeps, once training has finished.
    """

    def __init__(
        self,
        party: Party,
        data: PartyData,
        model: JointModelKind,
        *,
        start: "TrainedNetwork | None" = None,
        keep: Callable[[ModelPart], None] = lambda part: None,
        tape: GradientTranscript | None = None,
    ) -> None:
        self._party, self._data, self._model = party, data, model
        self._start, self._keep, self._transcript = start, keep, tape
        self.aligner = PsiPartner(party, data.ids)
        self.own: PartyState
        self.part: ModelPart | None = None
        self._sent: Floats
        self._masks: Ints
        self._due, self._step = "terms", 0
        self._factors: dict[int, Any] = {}

    @property
    def handlers(self) -> dict[str, Handler]:
        return self.aligner.handlers | dict.fromkeys(self._stages, self._answer)

    @property
    def done(self) -> bool:
        return self.part is not None

    @property
    def _stages(self) -> dict[str, Callable[[SignedMessage], tuple[str, bytes]]]:
        """The handler of each stage. Each returns the stage that is due next, and its blob."""
        return {
            "terms": self._terms,
            "key": self._key,
            "forward": self._forward,
            "backward": self._backward,
            "multiply": self._multiply,
            "unmask": self._unmask,
            "finish": self._finish,
        }

    def _answer(self, message: SignedMessage) -> tuple[WireData, bytes]:
        stage = message.header.stage
        if stage != self._due:
            raise Malformed(f"the stage {quote(stage)} is not due")
        self._due, blob = self._stages[stage](message)
        return InputCount(count=self.own.x.shape[1]) if stage == "terms" else NO_BODY, blob

    def _terms(self, message: SignedMessage) -> tuple[str, bytes]:
        terms, shared = VerticalConfig.parse(message.body), self.aligner.shared or []
        order = unpack_floats(message, len(shared))
        if terms.training > len(shared) or (np.sort(order) != np.arange(len(shared))).any():
            raise Malformed("it does not order the shared people")
        if terms.model != self._model:
            raise Refused(f"it agreed to --model {self._model}, not {terms.model}.")
        table = self._data.x.iloc[self._data.rows_of(shared)[order.astype(np.int64)]]
        self.own = PartyState.of(self._party, terms, table, self._start)
        if not self.own.x.shape[1]:
            raise Refused(
                f"it has no column in which {FEWEST_PER_INPUT} training people share a value or "
                "differ from "
                "the rest. Check --drop, or leave this party out."
            )
        return "key" if terms.encrypted else "forward", b""

    def _key(self, message: SignedMessage) -> tuple[str, bytes]:
        self._multiplier = products.Multiplier(message.blob.data)
        return "forward", b""

    def _forward(self, message: SignedMessage) -> tuple[str, bytes]:
        scores = self.own.learner.forward(self._rows)
        if self.own.terms.model == "logistic":
            scores = np.rint(scores / _SCORE_STEP) * _SCORE_STEP
        self._sent = scores
        return "multiply" if self.own.terms.encrypted else "backward", pack_floats(scores)

    def _backward(self, message: SignedMessage) -> tuple[str, bytes]:
        gradients = unpack_floats(message, self._rows.stop - self._rows.start, self.own.terms.sent)
        self.own.learner.backward(self._rows, gradients)
        return self._stepped(gradients)

    def _multiply(self, message: SignedMessage) -> tuple[str, bytes]:
        terms, rows = self.own.terms, self._rows
        layout = products.PackingLayout.of(rows.stop - rows.start, self.own.x.shape[1])
        factors = self._factors.get(rows.start)
        if factors is None:
            factors = self._multiplier.prepare(self._linear.whole_columns(rows), layout)
            size = 24 * products.DEGREE * layout.sent * layout.returned * len(terms.batches)
            if terms.epochs > 1 and size <= _CACHE_BYTES:
                factors = self._factors[rows.start] = list(factors)
        blob, self._masks = self._multiplier.multiply(
            message.blob.data, factors, layout, terms.outputs
        )
        return "unmask", blob

    def _unmask(self, message: SignedMessage) -> tuple[str, bytes]:
        masked = unpack_floats(message, *self._masks.shape)
        if ((masked < 0) | (masked >= products.RING)).any():
            raise Malformed("its values are not in the ring")
        sums = products.remove_masks(masked.astype(np.int64), self._masks)
        self._linear.descend(self._rows, sums)
        return self._stepped(sums.astype(np.float64))

    def _finish(self, message: SignedMessage) -> tuple[str, bytes]:
        part = self.own.part()
        self._keep(part)
        self.part, self._factors = part, {}
        return "", pack_floats(part.half(self.own.x))

    def _stepped(self, received: Floats) -> tuple[str, bytes]:
        if self._transcript is not None:
            self._transcript.add(self._step, self._sent, received, self.own.terms)
        self._step += 1
        return "forward" if self._step < self.own.terms.steps else "finish", b""

    @property
    def _rows(self) -> slice:
        return self.own.terms.batch(self._step)

    @property
    def _linear(self) -> LinearBottomModel:
        assert isinstance(self.own.learner, LinearBottomModel)
        return self.own.learner
