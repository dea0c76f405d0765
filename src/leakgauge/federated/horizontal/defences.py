"""Defences that a client applies to its update, by their names on the command line."""

import copy
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field, fields, replace
from itertools import chain
from typing import Self, TypeVar
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, nn

from leakgauge.dp import accounting
from leakgauge.dp.accounting import GaussianEvent
from leakgauge.dp.dpsgd import layers
from leakgauge.dp.dpsgd.clipping import choose_clipper
from leakgauge.dp.entropy import Entropy
from leakgauge.errors import InputError, quote, suggestion
from leakgauge.federated.horizontal.local_sgd import ClientDefence, trainable
from leakgauge.messages import Message
from leakgauge.models.torch.model import TorchModel
from leakgauge.models.torch.private_training import PerRecordLoss
from leakgauge.runtime import validation

T = TypeVar("T")


def defence_setting(default: T) -> T:
    """A field that the user may set after the colon."""
    return field(default=default, metadata={"setting": True})


@dataclass(frozen=True, kw_only=True)
class UpdateDefence(ClientDefence):
    """Base of the defences that `--defence` names. By itself it changes nothing.

    `finish` works along the last axis, so it takes a stack of updates as well as one.
    """

    name: str = "none"

    @property
    def about(self) -> Message:
        """What it does, as a sentence for the report."""
        return Message("update_defence.none")

    def check(self, where: str) -> None:
        """Refuse settings that make no sense, in a message that starts with `where`."""

    def spent(self, passes: int) -> GaussianEvent | None:
        """What a record's use in `passes` steps costs, or None if the defence proves nothing."""
        return None


def torch_generator(entropy: Entropy) -> torch.Generator:
    """Return a torch generator seeded from `entropy`, for draws that no guarantee rests on."""
    return torch.Generator().manual_seed(int.from_bytes(entropy.read(7)))


def _uniform_like(like: Tensor, entropy: Entropy) -> Tensor:
    return torch.rand(like.shape, generator=torch_generator(entropy)).to(like)


@dataclass(frozen=True, kw_only=True)
class NormClipping(UpdateDefence):
    """Scales the update down to an L2 norm of at most `norm`."""

    norm: float = defence_setting(1.0)

    @property
    def about(self) -> Message:
        return Message("update_defence.clip", norm=self.norm)

    def check(self, where: str) -> None:
        validation.positive(f"{where} norm", self.norm)

    def finish(self, update: Tensor, entropy: Entropy) -> Tensor:
        length: Tensor = update.norm(dim=-1, keepdim=True)
        return update * torch.where(length > self.norm, self.norm / length, 1)


@dataclass(frozen=True, kw_only=True)
class Pruning(UpdateDefence):
    """Top-k sparsification: sets the smallest `share` of the update's values to zero."""

    share: float = defence_setting(0.99)

    @property
    def about(self) -> Message:
        return Message("update_defence.prune", percent=self.share * 100)

    def check(self, where: str) -> None:
        validation.fraction(f"{where} share", self.share)

    def finish(self, update: Tensor, entropy: Entropy) -> Tensor:
        count = max(round(update.shape[-1] * (1 - self.share)), 1)
        kept = update.abs().topk(count, sorted=False).indices
        return torch.zeros_like(update).scatter_(-1, kept, update.gather(-1, kept))


@dataclass(frozen=True, kw_only=True)
class SignCompression(UpdateDefence):
    """Sends each value's sign, scaled so that updates can be averaged (Karimireddy et al. 2019)."""

    @property
    def about(self) -> Message:
        return Message("update_defence.sign")

    def finish(self, update: Tensor, entropy: Entropy) -> Tensor:
        return update.sign().mul_(update.abs().mean(dim=-1, keepdim=True))


@dataclass(frozen=True, kw_only=True)
class Quantisation(UpdateDefence):
    """Stochastic quantisation to `bits` bits: rounds up or down at random, without bias."""

    bits: int = defence_setting(4)

    @property
    def about(self) -> Message:
        return Message("update_defence.quantise", levels=2**self.bits - 1)

    def check(self, where: str) -> None:
        validation.whole(f"{where} bits", self.bits, 2, 16)

    def finish(self, update: Tensor, entropy: Entropy) -> Tensor:
        top = 2 ** (self.bits - 1) - 1
        step = update.abs().amax(dim=-1, keepdim=True) / top
        levels = _uniform_like(update, entropy).add_(update / torch.where(step > 0, step, 1))
        return levels.floor_().clamp_(-top, top).mul_(step)


@dataclass(frozen=True, kw_only=True)
class AdversarialPerturbation(UpdateDefence):
    """Perturbs the update to mislead a linear stand-in for the attacker, in one signed step.

    Attributes:
        size: The most that a value moves, in units of the update's mean absolute value.
        aim: With "secret", the stand-in infers the secret if there is one. With "records", or
            without a secret, it matches the update against the records' true gradient, as
            reconstruction and membership attacks do.
        means: The stand-in's mean update for each of the secret's values. It guesses the nearest.
    """

    size: float = defence_setting(1.0)
    aim: str = defence_setting("secret")
    means: Tensor | None = field(default=None, compare=False, repr=False)

    @property
    def about(self) -> Message:
        return Message(
            "update_defence.adversarial_records"
            if self.means is None
            else "update_defence.adversarial_secret",
            size=self.size,
        )

    def check(self, where: str) -> None:
        validation.positive(f"{where} size", self.size, 1000)
        validation.one_of(f"{where} aim", self.aim, ("secret", "records"))

    def aimed(self, means: Tensor) -> Self:
        return replace(self, means=means) if self.aim == "secret" else self

    def finish(self, update: Tensor, entropy: Entropy) -> Tensor:
        bound = self.size * update.abs().mean(dim=-1, keepdim=True)
        if self.means is None:
            # From a random start, since a step that depends on the signs alone can be undone.
            step = (2 * _uniform_like(update, entropy) - 1 - update.sign()).clamp_(-1, 1)
            return update + bound * step
        # Towards a random value. Always fleeing the stand-in's guess would give that guess away.
        means = self.means.to(update)
        nearness = update @ means.T - means.square().sum(dim=1) / 2
        decoy = torch.randint(len(means), update.shape[:-1], generator=torch_generator(entropy))
        decoy = decoy.to(update.device)
        rival = nearness.scatter(-1, decoy[..., None], -torch.inf).argmax(dim=-1)
        return update + bound * (means[decoy] - means[rival]).sign()


@dataclass(frozen=True, kw_only=True)
class VariationalBottleneck(UpdateDefence):
    """A variational information bottleneck before the last dense layer.

    The last layer sees a draw from N(h, I), and the loss gains β × its divergence from N(0, I).

    With the variance fixed it needs no weights of its own, so it fits any network and checkpoint.
    Predictions use h itself.
    """

    beta: float = defence_setting(0.01)

    @property
    def about(self) -> Message:
        return Message("update_defence.vib", beta=self.beta)

    def check(self, where: str) -> None:
        validation.positive(f"{where} beta", self.beta, 100)

    def drawn(self, hidden: Tensor, entropy: Entropy) -> tuple[Tensor, Tensor]:
        """Return the noisy input of the last layer, and the penalty for all the records."""
        noise = torch.randn(hidden.shape, generator=torch_generator(entropy)).to(hidden)
        return hidden + noise, self.beta * hidden.square().sum() / 2

    def gradient(self, model: TorchModel, x: Tensor, y: Tensor, entropy: Entropy) -> Tensor:
        costs: list[Tensor] = []

        def squeeze(layer: nn.Module, inputs: tuple[Tensor, ...]) -> Tensor:
            seen, cost = self.drawn(inputs[0], entropy)
            costs.append(cost)
            return seen

        dense = [layer for layer in model.network.modules() if isinstance(layer, nn.Linear)]
        if dense:
            with dense[-1].register_forward_pre_hook(squeeze):
                loss = model.losses(model.network(x), y).sum()
        if not costs:
            raise InputError("--defence vib needs a network that ends in a Linear layer.")
        total = (loss + torch.stack(costs).sum()) / len(y)
        parts = torch.autograd.grad(total, trainable(model.network), materialize_grads=True)
        return torch.cat([part.reshape(-1) for part in parts])


_PROBE = 8
_CLIP_RANGE = (1e-6, 1e6)


class _ClippingCopy:
    """A copy of a network that is kept ready for per-example clipping, which is slow to set up.

    Its BatchNorm layers keep the statistics that they were sent. The original never runs, so its
    stored figures, which would travel without noise, do not change.
    """

    def __init__(self, model: TorchModel, x: Tensor, y: Tensor) -> None:
        own = copy.deepcopy(model)
        network, losses = own.network, PerRecordLoss(own.network, own.losses)
        layers.set_for_training(losses)
        rows = torch.arange(_PROBE) % len(y)
        probe = [x[rows], y[rows]]
        if x.is_floating_point():
            # Shows up a network that scales by the batch's largest value.
            probe[0][0] *= 3
        self._parts = [*network.parameters(), *network.buffers()]
        self.losses, self._open = losses, ExitStack()
        with torch.random.fork_rng(devices=[]):
            with layers.WriteGuard(losses).watching():
                losses(*probe)
            for layer in network.modules():
                # Opacus refuses a layer with weights and buffers. These have proved constant.
                vars(layer).update(layer._buffers)
                layer._buffers.clear()
            self.clip = self._open.enter_context(choose_clipper(losses, probe))

    @torch.no_grad()
    def follow(self, network: nn.Module) -> None:
        theirs = chain(network.parameters(), network.buffers())
        for part, source in zip(self._parts, theirs, strict=True):
            part.copy_(source)


@dataclass(frozen=True, kw_only=True)
class DpDefence(UpdateDefence):
    """DP-SGD's step: clips each record's gradient, and adds noise of `noise` × `clip` to the sum.

    Batches are not secret samples, so nothing is claimed for sampling. The guarantee compares a
    record's gradient with none in its place, and the number of records is public.
    """

    noise: float = defence_setting(1.0)
    clip: float = defence_setting(1.0)
    _copies: WeakKeyDictionary[nn.Module, _ClippingCopy] = field(
        default_factory=WeakKeyDictionary, init=False, compare=False, repr=False
    )

    @property
    def about(self) -> Message:
        return Message("update_defence.dp", clip=self.clip, noise=self.noise)

    def check(self, where: str) -> None:
        ranges = {"noise": (accounting.MIN_NOISE, accounting.MAX_NOISE), "clip": _CLIP_RANGE}
        for key, (low, high) in ranges.items():
            if validation.positive(f"{where} {key}", getattr(self, key), high) < low:
                raise InputError(f"{where} {key} must be at least {low:g}.")

    def spent(self, passes: int) -> GaussianEvent:
        return GaussianEvent(name="updates", noise=self.noise, steps=passes)

    def gradient(self, model: TorchModel, x: Tensor, y: Tensor, entropy: Entropy) -> Tensor:
        clipping_copy = self._copies.get(model.network)
        if clipping_copy is None:
            clipping_copy = self._copies[model.network] = _ClippingCopy(model, x, y)
        clipping_copy.follow(model.network)
        with layers.WriteGuard(clipping_copy.losses).watching():
            total = clipping_copy.clip([x, y], torch.ones(len(y), device=y.device), self.clip).total
        noisy = total.cpu().double()
        if self.noise:
            noisy += self.noise * self.clip * torch.from_numpy(entropy.normal(len(total)))
        # Rounding to float32 afterwards discards the low bits, where samplers betray the sum.
        return (noisy / len(y)).float().to(total)


_KINDS: Mapping[str, type[UpdateDefence]] = {
    "none": UpdateDefence,
    "clip": NormClipping,
    "prune": Pruning,
    "sign": SignCompression,
    "quantise": Quantisation,
    "adversarial": AdversarialPerturbation,
    "vib": VariationalBottleneck,
    "dp": DpDefence,
}


def parse_defence(text: str) -> UpdateDefence:
    """Parse text such as "sign" or "dp:noise=4,clip=2", which becomes the defence's `name`."""
    if not isinstance(text, str):
        raise InputError(f"--defence takes text such as dp:noise=4, not {quote(text)}.")
    head, _, rest = text.partition(":")
    kind = _KINDS[validation.one_of("--defence", head.strip().lower(), _KINDS)]
    known = {each.name: each.type for each in fields(kind) if each.metadata.get("setting")}
    where, settings = f"--defence {quote(text)}", dict[str, object]()
    for item in filter(str.strip, rest.split(",")):
        key, equals, value = (part.strip() for part in item.partition("="))
        if not known:
            raise InputError(f"{where}: {head.strip()} takes no settings.")
        if not (equals and value):
            raise InputError(
                f"{where}: {quote(item)} must read NAME=VALUE, as in dp:noise=0.5,clip=2. "
                "Give each defence its own --defence."
            )
        if key not in known:
            raise InputError(f"{where} has no setting {quote(key)}. {suggestion(key, known)}")
        if key in settings:
            raise InputError(f"{where} sets {key} twice. Give each defence its own --defence.")
        settings[key] = _read(value, known[key])
    defence = kind(name=text, **settings)
    defence.check(f"{where}:")
    return defence


def _read(value: str, wanted: object) -> object:
    """Convert a setting to its type. Text that does not fit stays text, for `check` to refuse."""
    try:
        return int(value) if wanted is int else value if wanted is str else float(value)
    except ValueError:
        return value
