"""One vertical training run: its hyperparameters, its label noise and its parties."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, get_args

import numpy as np

from leakgauge.commands.vertical.parties import LocalParties
from leakgauge.dp.accounting import GaussianEvent, Ledger, calibrate_noise
from leakgauge.dp.entropy import Entropy
from leakgauge.dp.guarantee import check_delta, check_epsilon
from leakgauge.errors import InputError, quote, suggestion
from leakgauge.federated.transport import Conversation, InProcessTransport
from leakgauge.federated.vertical import config
from leakgauge.federated.vertical.config import (
    BatchGuard,
    JointModelKind,
    Label,
    VerticalConfig,
    VerticalProtection,
)
from leakgauge.federated.vertical.rpc import Responder, local_parties
from leakgauge.federated.vertical.tables import PartyData
from leakgauge.federated.vertical.training import (
    GradientTranscript,
    Leader,
    LeaderResult,
    Partner,
    ScoreTranscript,
)
from leakgauge.runtime import validation
from leakgauge.runtime.progress import Progress, silent
from leakgauge.stats.arrays import Floats, Ints
from leakgauge.stats.epsilon import DELTA
from leakgauge.stats.seeds import stream

FEWEST_PEOPLE = 50
_INTEGER_PARAMS = {
    "epochs": (1, config.MAX_EPOCHS),
    "batch_size": (1, None),
    "width": (1, config.MAX_WIDTH),
    "depth": (0, config.MAX_DEPTH),
}
_LOGISTIC_STEPS, _SPLIT_STEPS, _SPLIT_BATCH = 40, 800, 256
# Noisy residuals are clipped this many standard deviations out, which almost none reach.
_CLIP_DEVIATIONS = 6
# An exact sum of labels, each times a known number, has enough digits to spell out 20 of them, and
# lattice methods solve many such sums together. Noise of this share of the labels' own spread
# leaves each sum under 4 bits, and adds 1% to their variance.
_BLUR = 0.1
# In floating point, 0 + noise can have last digits that 1 + noise cannot. On this grid they agree.
_GRID = 2.0**-20


@dataclass(frozen=True, kw_only=True)
class TrainingPlan:
    """The model, protection and label privacy of one run.

    `imitating` marks a run in the clear that stands for an encrypted one.
    """

    model: str = "logistic"
    protect: str | None = None
    param: Mapping[str, Any] = field(default_factory=dict)
    batch_guard: bool = True
    epsilon: float | None = None
    delta: float = DELTA
    seed: int = 0
    imitating: bool = False

    def __post_init__(self) -> None:
        validation.running(self.seed)
        split = validation.one_of("--model", self.model, get_args(JointModelKind)) == "split"
        if self.protect is not None:
            validation.one_of("--protect", self.protect, get_args(VerticalProtection))
        if split and self.protect == "encrypted":
            raise InputError(
                "A split network's gradients cannot be encrypted. Protect its labels with "
                "--epsilon, or use --model logistic."
            )
        known = ["epochs", "batch_size", "learning_rate", *(("width", "depth") if split else ())]
        for key, value in self.param.items():
            if key not in known:
                raise InputError(
                    f"--param: {self.model} takes no {quote(key)}. {suggestion(key, known)}"
                )
            if key in _INTEGER_PARAMS:
                validation.whole(f"--param {key}", value, *_INTEGER_PARAMS[key])
            else:
                validation.positive(f"--param {key}", value, 1)
        if self.epsilon is not None:
            check_epsilon(self.epsilon), check_delta(self.delta)
        elif self.delta != DELTA:
            raise InputError("--delta needs --epsilon.")

    @property
    def protection(self) -> Any:
        return self.protect or ("encrypted" if self.model == "logistic" else "none")

    @cached_property
    def ledger(self) -> Ledger | None:
        """One release of the labels with Gaussian noise. All of training is computed from that."""
        if self.epsilon is None:
            return None
        empty = Ledger(delta=self.delta)
        noise = calibrate_noise(self.epsilon, empty, rate=1, steps=1)
        return empty.plus(GaussianEvent(name="labels", noise=noise))

    def spread(self, classes: int) -> float:
        """Return the standard deviation of the label noise that the guarantee needs.

        Changing one label moves a single 0 or 1 by 1, and a one-hot row by √2.
        """
        sensitivity = 1 if classes == 2 else math.sqrt(2)
        return self.ledger.entries[0].noise * sensitivity if self.ledger else 0.0

    @property
    def blurred(self) -> bool:
        """Whether the batch guard adds its slight noise to the labels.

        That noise depends on the labels, so it is never added under a guarantee.
        """
        hidden = self.imitating or self.protection == "encrypted"
        return hidden and self.batch_guard and self.ledger is None

    def guard(self, y: Ints) -> BatchGuard:
        """Return the batch guard for these labels.

        Under a guarantee it must ignore them, because a partner sees a run stop.
        """
        fewest = int(np.unique(y, return_counts=True)[1].min())
        return BatchGuard(0.5 if self.ledger else fewest / len(y))

    def noise(self, y: Ints, classes: int) -> Floats:
        """The standard deviation of what is added to each output's targets."""
        exact = _exact_targets(y, classes)
        if self.blurred:
            return np.asarray(_BLUR * exact.std(axis=0))
        return np.full(exact.shape[1], self.spread(classes))

    def targets(self, y: Ints, classes: int, entropy: Entropy) -> Floats:
        """The labels as training sees them. Noise has a mean of 0, so gradients stay unbiased."""
        targets, noise = _exact_targets(y, classes), self.noise(y, classes)
        if not noise.any():
            return targets
        draws = noise * entropy.normal(targets.size).reshape(targets.shape)
        targets += np.rint(draws / _GRID) * _GRID
        if classes > 2:
            # Probabilities sum to 1, so what they are fitted to should.
            targets -= (targets.sum(axis=1, keepdims=True) - 1) * noise**2 / np.sum(noise**2)
        return targets

    def terms(self, parties: int, people: int, classes: tuple[Label, ...]) -> VerticalConfig:
        if not FEWEST_PEOPLE <= people <= config.MAX_PEOPLE:
            raise InputError(
                f"The parties have {people:,} ids in common, and training takes {FEWEST_PEOPLE} to "
                f"{config.MAX_PEOPLE:,}. Check that --id names the same kind of id in each file."
            )
        split, training = self.model == "split", people - people // 5
        size = min(int(self.param.get("batch_size", _SPLIT_BATCH if split else people)), training)
        batches, spread = training // size, self.spread(len(classes))
        epochs = (
            min(max(_SPLIT_STEPS // batches, 5), 200)
            if split
            else max(round(_LOGISTIC_STEPS / math.sqrt(batches)), 1)
        )
        return VerticalConfig(
            model="split" if split else "logistic",
            protect=self.protection,
            parties=parties,
            classes=len(classes),
            class_names=classes if split else (),
            training=training,
            batch_size=size,
            epochs=int(self.param.get("epochs", epochs)),
            learning_rate=float(self.param.get("learning_rate", 3e-3 if split else 1)),
            width=int(self.param.get("width", 32)),
            depth=int(self.param.get("depth", 1)),
            # A standard normal prior, against labels whose own variance is at most a quarter.
            ridge=1 + 4 * spread**2,
            bound=1 + _CLIP_DEVIATIONS * (_BLUR / 2 if self.blurred else spread),
            seed=int(self.seed),
        )


def _exact_targets(y: Ints, classes: int) -> Floats:
    return np.asarray(np.eye(classes)[y][:, 1 if classes == 2 else 0 :])


@dataclass(frozen=True)
class SharedPeople:
    """The shared people in a random order that no label affects. The last fifth is held out."""

    parties: LocalParties
    shared: list[str]
    seed: int

    @cached_property
    def order(self) -> Ints:
        return stream(self.seed, "vertical split").permutation(len(self.shared))

    @cached_property
    def holdings(self) -> dict[str, PartyData]:
        return {name: h.take(self._rows(h)) for name, h in self.parties.holdings.items()}

    @cached_property
    def y(self) -> Ints:
        return self.parties.y[self._rows(self.parties.leader)]

    def _rows(self, holding: PartyData) -> Ints:
        return holding.rows_of(self.shared)[self.order]


@dataclass(frozen=True)
class Participants:
    """The leader's conversation and, in a simulation, the partners and what each side received."""

    talk: Conversation
    partners: Mapping[str, Partner] = field(default_factory=dict)
    received: Mapping[str, GradientTranscript] = field(default_factory=dict)
    scores: Mapping[str, ScoreTranscript] = field(default_factory=dict)

    @classmethod
    def simulated(cls, parties: LocalParties, model: JointModelKind) -> "Participants":
        leader, *others = parties.holdings
        signed, received = local_parties(leader, others), {n: GradientTranscript() for n in others}
        starts = parties.starts if model == "split" else {}
        partners = {
            n: Partner(signed[n], parties.holdings[n], model, start=starts.get(n), tape=received[n])
            for n in others
        }
        responders = {n: Responder(signed[n], each.handlers) for n, each in partners.items()}
        talk = Conversation(signed[leader], InProcessTransport(responders), 0)
        return cls(talk, partners, received, {name: ScoreTranscript() for name in others})


@dataclass(frozen=True)
class VerticalRun:
    cast: Participants
    people: SharedPeople
    settings: TrainingPlan
    terms: VerticalConfig
    trained: LeaderResult

    @cached_property
    def outputs(self) -> Floats:
        """The joint model's log-probabilities for all shared people."""
        return self.trained.part.joined(self.trained.scores)


def train_jointly(
    cast: Participants,
    people: SharedPeople,
    settings: TrainingPlan,
    entropy: Entropy,
    progress: Progress = silent,
) -> VerticalRun:
    parties, count = people.parties, len(cast.talk.party.roster.members)
    terms, name = settings.terms(count, len(people.shared), parties.classes), parties.leader.name
    y = people.y[: terms.training]
    if (guard := settings.guard(y)).rarest == 1:
        raise InputError("All the shared people who train have one label. Check --label and --id.")
    leader = Leader(
        cast.talk,
        terms,
        people.order,
        people.holdings[name].x,
        start=parties.starts.get(name) if terms.model == "split" else None,
        guard=guard if settings.batch_guard else None,
    )
    targets = settings.targets(y, terms.classes, entropy)
    trained = leader.train(
        targets, parties.label, parties.classes, progress=progress, tapes=cast.scores
    )
    return VerticalRun(cast, people, settings, terms, trained)


def train_comparison(people: SharedPeople, settings: TrainingPlan) -> VerticalRun:
    """A logistic run for comparison, on people who are aligned already. It is never released."""
    cast = Participants.simulated(people.parties, "logistic")
    for partner in cast.partners.values():
        partner.aligner.shared = people.shared
    return train_jointly(cast, people, settings, Entropy.seeded(settings.seed))
