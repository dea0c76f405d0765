"""One trial of a reconstruction audit: making the update, attacking it and scoring the attacks."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

import torch
from torch import Tensor, nn

from leakgauge.attacks.reconstruction import malicious, suite
from leakgauge.attacks.reconstruction.analytic import apportion, recover_labels
from leakgauge.attacks.reconstruction.suite import Reconstruction, invert_update
from leakgauge.attacks.reconstruction.view import AttackNotApplicable, DefenceModel, ObservedUpdate
from leakgauge.commands.gradients.client import ClientConfig
from leakgauge.commands.gradients.reconstruct.schedule import ReconstructionTrial
from leakgauge.commands.gradients.reconstruct.scoring import MatchedScores, label_accuracy, score
from leakgauge.commands.gradients.simulator import client_seed
from leakgauge.dp.entropy import Entropy
from leakgauge.federated.horizontal.defences import (
    AdversarialPerturbation,
    DpDefence,
    NormClipping,
    Pruning,
    Quantisation,
    SignCompression,
    UpdateDefence,
    VariationalBottleneck,
    parse_defence,
)
from leakgauge.federated.horizontal.local_sgd import flatten, unflatten
from leakgauge.runtime.parallel import one_thread
from leakgauge.stats.seeds import stream


def model_defence(
    defence: UpdateDefence, gradient: Tensor, sharing: ClientConfig, clients: int
) -> DefenceModel:
    """`gradient` is the observed sum, as a mean over the `clients` whose records it holds."""
    size, zero = gradient.abs(), torch.zeros_like(gradient)
    match defence:
        case NormClipping():
            sent = float(gradient.norm()) * sharing.learning_rate * sharing.local_steps
            return DefenceModel(rescaled=clients > 1 or sent > 0.999 * defence.norm)
        case Pruning() if (
            (kept := size[size > 0]).numel() >= int(len(size) * (1 - defence.share)) > 0
        ):
            # What was dropped is smaller than what was kept. In a sum, kept values can cancel.
            edge = float(kept.min() if clients == 1 else kept.median())
            room = zero.masked_fill(size == 0, edge)
            return DefenceModel(bounds=(gradient - room, gradient + room), noise=edge / 2)
        case SignCompression():
            ends = (
                zero.masked_fill(gradient < 0, -math.inf),
                zero.masked_fill(gradient > 0, math.inf),
            )
            noise = float(size.mean()) / 2
            return DefenceModel(bounds=ends if clients == 1 else None, noise=noise, rescaled=True)
        case Quantisation():
            return DefenceModel(noise=float(size.max()) / (2**defence.bits - 2))
        case AdversarialPerturbation():
            return DefenceModel(noise=float(size.mean()) * min(defence.size, 1), rescaled=True)
        case VariationalBottleneck():
            return DefenceModel(beta=defence.beta)
        case DpDefence():
            draws = sharing.clients * sharing.local_steps
            noise = defence.noise * defence.clip * math.sqrt(draws)
            return DefenceModel(
                record_norm=defence.clip, noise=noise / (clients * sharing.per_client)
            )
    return DefenceModel()


def _with_unknown(blur: DefenceModel, gradient: Tensor, where: Tensor) -> DefenceModel:
    low, high = blur.bounds or (gradient, gradient)
    return replace(
        blur, bounds=(low.masked_fill(where, -math.inf), high.masked_fill(where, math.inf))
    )


# The ids of the controls, which see no gradient, and of a malicious server's attacks.
TYPICAL, OTHERS = "typical_record", "other_records"
TRAP, ISOLATION = "trap_weights", "isolation"


@dataclass(frozen=True)
class ScoredAttempt:
    """An attack that gave nothing is scored by the typical record, so that no trial is left out."""

    guess: Reconstruction
    scored: MatchedScores


@dataclass(frozen=True, kw_only=True)
class TrialResult:
    """`labels` holds the shares of the labels that were right with the gradient, and without."""

    truth: Tensor
    attacks: dict[str, ScoredAttempt]
    controls: dict[str, ScoredAttempt]
    malicious: dict[str, ScoredAttempt] = field(default_factory=dict)
    labels: tuple[float, float] | None = None


def run_trial(trial: ReconstructionTrial, defence: str) -> TrialResult:
    with one_thread():
        return _TrialRunner(trial, parse_defence(defence)).play()


class _TrialRunner:
    def __init__(self, trial: ReconstructionTrial, defence: UpdateDefence) -> None:
        self.trial, self.defence, self.sharing = trial, defence, trial.scene.sharing
        self.seed, each = trial.effort.seed, self.sharing.per_client
        self.batches = list(zip(trial.x.split(each), trial.y.split(each), strict=True))
        # The hidden records, in the order in which their clients step through them.
        steps = trial.scene.local.batches
        self.order = torch.cat(
            [
                at * each + torch.cat(list(steps(each, client_seed(self.seed, at))))
                for at in range(self.sharing.clients)
            ]
        )
        self.truth, self.labels = trial.x[self.order], trial.y[self.order]
        given = self.labels if trial.known_labels else None
        self.peers = suite.same_class_records(
            trial.public, trial.public_labels, given, len(self.truth)
        )
        self.typical = suite.typical_records(trial.space, self.peers)

    def play(self) -> TrialResult:
        view = self._view([None] * self.sharing.cohort, self.sharing.clients)
        guesses = invert_update(view, self.trial.effort)
        others = suite.random_records(self.peers, stream(self.seed, "control"))
        malicious = {}
        if self.sharing.observer == "server":
            malicious[TRAP] = self._tried(self._trap, view, len(self.truth))
            if self.sharing.cohort > 1:
                malicious[ISOLATION] = self._tried(self._isolate, view, self.sharing.per_client)
        return TrialResult(
            truth=self.truth,
            attacks={name: self._outcome(guess) for name, guess in guesses.items()},
            controls={
                TYPICAL: self._outcome(Reconstruction(x=self.typical)),
                OTHERS: self._outcome(Reconstruction(x=others)),
            },
            malicious=malicious,
            labels=None if self.labels.is_floating_point() else self._labels(view),
        )

    def _view(self, sent: Sequence[nn.Module | None], clients: int) -> ObservedUpdate:
        """`sent` has each client's network, or None for the true one. The first `clients` count."""
        trial, sharing, scene = self.trial, self.sharing, self.trial.scene
        # Noise that a guarantee rests on never comes from the seed.
        entropy = Entropy() if self.defence.spent(1) else Entropy.seeded(self.seed)
        updates = [
            (scene if network is None else replace(scene, weights=flatten(network))).update(
                x, y, defence=self.defence, seed=client_seed(self.seed, at), entropy=entropy
            )
            for at, (network, (x, y)) in enumerate(zip(sent, self.batches, strict=True))
        ]
        scene.restore()
        seen = scene.observe(updates) / clients
        gradient = (seen[: scene.size] / -(sharing.learning_rate * sharing.local_steps)).to(trial.x)
        stored = unflatten(scene.model.network, seen.to(trial.x))
        return ObservedUpdate(
            model=scene.model,
            gradient=gradient,
            space=trial.space,
            public=trial.public,
            labels=self.labels[: clients * sharing.per_client] if trial.known_labels else None,
            batch_size=sharing.batch_size,
            clients=clients,
            steps=sharing.local_steps,
            learning_rate=sharing.learning_rate,
            statistics=stored if trial.batch_statistics else {},
            blur=model_defence(self.defence, gradient, sharing, clients),
        )

    def _trap(self, honest: ObservedUpdate) -> Reconstruction:
        sent = [malicious.trap_network(honest, self.seed)] * self.sharing.cohort
        x = malicious.recover_from_trap(self._view(sent, self.sharing.clients))
        return Reconstruction(x=self.trial.space.snap(x.nan_to_num()))

    def _isolate(self, honest: ObservedUpdate) -> Reconstruction:
        dead, loud = malicious.dead_network(honest)
        view = self._view([None, *[dead] * (self.sharing.cohort - 1)], 1)
        gradient = view.gradient.masked_fill(loud, 0)
        blur = _with_unknown(model_defence(self.defence, gradient, self.sharing, 1), gradient, loud)
        view = replace(view, gradient=gradient, blur=blur, statistics={})
        return min(
            invert_update(view, self.trial.effort).values(), key=lambda guess: guess.distance
        )

    def _tried(
        self, attack: Callable[[ObservedUpdate], Reconstruction], view: ObservedUpdate, records: int
    ) -> ScoredAttempt:
        try:
            return self._outcome(attack(view), records)
        except AttackNotApplicable as error:
            return self._outcome(Reconstruction(why_not=error.reason), records)

    def _outcome(self, guess: Reconstruction, records: int | None = None) -> ScoredAttempt:
        x = self.typical[:records] if guess.x is None else guess.x
        return ScoredAttempt(guess, score(self.trial.space, self.truth[:records], x))

    def _labels(self, view: ObservedUpdate) -> tuple[float, float]:
        classes, counts = self.trial.public_labels.unique(return_counts=True)
        usual = classes.repeat_interleave(apportion(counts / counts.sum(), len(self.labels)))
        return label_accuracy(self.labels, recover_labels(view)), label_accuracy(self.labels, usual)
