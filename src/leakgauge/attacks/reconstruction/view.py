"""What the attacker observes in one round of federated training, and can trace in the network."""

from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field

import torch
from torch import Tensor, nn

from leakgauge.attacks.reconstruction.domain import ImageDomain, TableDomain
from leakgauge.messages import Message
from leakgauge.models.torch.model import TorchModel


class AttackNotApplicable(Exception):
    """An attack cannot be made on this update. `reason` says why, as a sentence for the report."""

    def __init__(self, reason: Message) -> None:
        super().__init__(reason)
        self.reason = reason


@dataclass(frozen=True, kw_only=True)
class DefenceModel:
    """What the observer can tell about the true gradient from a defended one.

    Attributes:
        bounds: The least and the most that each value can be.
        noise: The typical error of a value.
        rescaled: Only the direction is kept.
        record_norm: What each record's gradient was clipped to.
        beta: The weight of a bottleneck before the last dense layer.
    """

    bounds: tuple[Tensor, Tensor] | None = None
    noise: float = 0.0
    rescaled: bool = False
    record_norm: float | None = None
    beta: float | None = None


@dataclass(frozen=True, kw_only=True)
class ObservedUpdate:
    """The attacker's view of a round: the model as it was sent, and the update that came back.

    Attributes:
        gradient: The update as a mean gradient per client and step, flat.
        labels: Each record's target, by client, then by step. None if they are withheld.
        public: Encoded records from the same population, none of them in this round.
        statistics: The mean change to each of BatchNorm's running figures, by name.
    """

    model: TorchModel
    gradient: Tensor
    space: ImageDomain | TableDomain
    public: Tensor
    labels: Tensor | None
    batch_size: int
    clients: int = 1
    steps: int = 1
    learning_rate: float = 1.0
    statistics: Mapping[str, Tensor] = field(default_factory=dict)
    blur: DefenceModel = DefenceModel()

    @property
    def records(self) -> int:
        return self.clients * self.steps * self.batch_size

    @property
    def weights(self) -> dict[str, nn.Parameter]:
        """The trained weights by name, in the gradient's order."""
        return {name: w for name, w in self.model.network.named_parameters() if w.requires_grad}

    @property
    def exact(self) -> Tensor:
        """Marks the gradient's values that are not merely bounded."""
        if self.blur.bounds is None:
            return torch.ones_like(self.gradient, dtype=torch.bool)
        return self.blur.bounds[0] == self.blur.bounds[1]

    def part(self, flat: Tensor, weight: Tensor | None) -> Tensor | None:
        """The values of `flat` that belong to `weight`, or None if that is not trained."""
        start = 0
        for each in self.weights.values():
            if each is weight:
                return flat[start : start + each.numel()].view(each.shape)
            start += each.numel()
        return None

    def blank(self) -> Tensor:
        """A batch of average records, which owes nothing to the gradient."""
        return self.public.mean(dim=0).expand(self.records, *self.public.shape[1:]).clone()


@dataclass(frozen=True, kw_only=True)
class SearchBudget:
    """How long an attack searches, and the seed of its starting points."""

    iterations: int
    restarts: int
    seed: int = 0

    def noise(self, like: Tensor) -> Tensor:
        """Standard normal values in the shape of `like`, once for each restart."""
        generator = torch.Generator().manual_seed(self.seed)
        return torch.randn((self.restarts, *like.shape), generator=generator).to(like)


_PROBE_VALUES = 200_000


@dataclass(frozen=True)
class LayerCall:
    """One use of a dense or convolutional layer."""

    layer: nn.Linear | nn.Conv2d
    input: Tensor
    output: Tensor


def probe_records(public: Tensor) -> Tensor:
    """Return a few public records: enough to trace the layers and estimate their inputs."""
    return public[: max(_PROBE_VALUES // public[0].numel(), 2)]


@torch.no_grad()
def trace_layers(network: nn.Module, x: Tensor) -> list[LayerCall]:
    """Run `x` through the network, and return its dense and convolutional calls in order.

    A layer that is used twice is left out, since its gradient mixes the uses.
    """
    found: list[LayerCall] = []

    def note(layer: nn.Module, inputs: tuple[Tensor, ...], output: Tensor) -> None:
        if inputs and isinstance(layer, nn.Linear | nn.Conv2d):
            found.append(LayerCall(layer, inputs[0].clone(), output.clone()))

    with ExitStack() as hooks:
        for layer in network.modules():
            hooks.enter_context(layer.register_forward_hook(note))
        network(x.clone())
    return [call for call in found if sum(other.layer is call.layer for other in found) == 1]


def trace_dense_layers(view: ObservedUpdate) -> list[LayerCall]:
    """Return the calls of the dense layers that take one vector for each record."""
    x = probe_records(view.public)
    return [
        call
        for call in trace_layers(view.model.network, x)
        if isinstance(call.layer, nn.Linear) and call.input.numel() == len(x) * call.input.shape[-1]
    ]


def output_gradients(view: ObservedUpdate, labels: Tensor) -> dict[Tensor, Tensor]:
    """Return the loss's gradient at each dense layer's output for public records, by weight.

    Those records are given the round's `labels` in turn.
    """
    x, outputs = probe_records(view.public), dict[Tensor, Tensor]()

    def note(layer: nn.Module, _: object, output: Tensor) -> Tensor:
        assert isinstance(layer, nn.Linear)
        if output.requires_grad:
            outputs[layer.weight] = output
        # An activation that works in place must not overwrite it.
        return output.clone()

    with ExitStack() as hooks, torch.enable_grad():
        for call in trace_dense_layers(view):
            hooks.enter_context(call.layer.register_forward_hook(note))
        y = labels[torch.arange(len(x)) % len(labels)]
        loss = view.model.losses(view.model.network(x.clone()), y).sum()
    if not outputs:
        return {}
    slopes = torch.autograd.grad(loss, list(outputs.values()), materialize_grads=True)
    return {weight: slope.flatten(0, -2) for weight, slope in zip(outputs, slopes, strict=True)}


def same_values(first: Tensor, second: Tensor) -> bool:
    """Whether they hold the same values in the same order, whatever their shapes."""
    return first.numel() == second.numel() and torch.allclose(first.flatten(), second.flatten())
