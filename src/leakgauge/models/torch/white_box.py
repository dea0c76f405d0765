"""A network as a function of points from 0 to 1, with gradients, for attacks on its inputs."""

import copy
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm
from torch.overrides import TorchFunctionMode

from leakgauge.data.records import Features
from leakgauge.errors import InputError
from leakgauge.models.torch.hardening import Hardening
from leakgauge.models.torch.model import TorchModel, as_matrix, to_network_input
from leakgauge.models.torch.runtime import to_channels_last
from leakgauge.models.torch.squeezing import SqueezingEncoder, squeeze_images
from leakgauge.models.torch.unit_scaler import UnitScaler, ValueRange

EOT_DRAWS = 8
_VALUES_PER_BATCH = 100_000
# Of the largest logit. Rounding alone, which varies with a batch's size, stays well below it.
_BATCH_EFFECT = 0.02


@dataclass(frozen=True, kw_only=True)
class WhiteBoxModel:
    """It gives a logit for each of the network's outputs, even one that no label stands for.

    Attributes:
        draws: How many answers of a network that is random are averaged (EOT).
    """

    model: TorchModel
    scaler: UnitScaler
    squeezers: tuple[Hardening, ...] = ()
    draws: int = 1

    @classmethod
    def of(cls, model: TorchModel, x: Features, span: ValueRange | None) -> Self:
        """Of a copy of the network. `x` holds all the records that it will be asked about."""
        encode, squeezers = model.encode, tuple[Hardening, ...]()
        if isinstance(encode, SqueezingEncoder):
            squeezers, encode = (encode.defence,), encode.encode
        scaler = UnitScaler.of(encode, x, span)
        network = copy.deepcopy(model.network).eval().requires_grad_(False)
        # The user's own code may depend on how a tensor lies in memory.
        if scaler.schema and isinstance(network, nn.Sequential):
            network = to_channels_last(network)
        exposed = cls(model=replace(model, network=network), scaler=scaler, squeezers=squeezers)
        points = scaler.points(x[:16])[0]
        answers = exposed.answers(points)
        if not torch.allclose(answers, exposed.answers(points), 1e-4, 1e-5, True):
            return replace(exposed, draws=EOT_DRAWS)
        if _depends_on_batch(exposed, points, answers):
            raise InputError(
                "The network's answer for a record depends on the other records in its batch, "
                "which an attacker could choose. Normalise with fixed figures, and give BatchNorm "
                "its running statistics."
            )
        return exposed

    @property
    def batch_size(self) -> int:
        return max(_VALUES_PER_BATCH // self.scaler.low.size, 1)

    def __call__(self, points: Tensor) -> Tensor:
        for defence in self.squeezers:
            points = squeeze_images(points, defence)
        inputs = to_network_input(self.scaler.inputs(points), self.model.network)
        # Copies, since the user's network may change its input in place.
        draws = [_logits(self.model, inputs.clone()) for _ in range(self.draws)]
        return torch.stack(draws).mean(dim=0).float().cpu()

    @torch.no_grad()
    def answers(self, points: Tensor) -> Tensor:
        return torch.cat([self(batch) for batch in points.split(self.batch_size)])

    def is_correct(self, points: Tensor, y: Tensor) -> Tensor:
        logits = self.answers(points)
        return (logits.argmax(dim=1) == y) & ~logits.isnan().any(dim=1)


def _depends_on_batch(exposed: WhiteBoxModel, points: Tensor, answers: Tensor) -> bool:
    layers = exposed.model.network.modules()
    if any(isinstance(layer, _BatchNorm) and layer.running_mean is None for layer in layers):
        return True
    alone = torch.cat([exposed.answers(point) for point in points[:4].split(1)])
    return bool((alone - answers[:4]).abs().max() > _BATCH_EFFECT * answers.abs().max())


def _logits(model: TorchModel, inputs: Tensor) -> Tensor:
    """From before a last softmax or sigmoid, which leaves a confident answer without a gradient."""
    if not model.probabilities:
        return model.to_logits(model.network(inputs), len(inputs))
    with _SoftmaxRecorder() as last:
        output = model.network(inputs)
    output = as_matrix(output, len(inputs))
    if last.call and torch.equal(last.call[1].flatten(), output.flatten()):
        model, output = replace(model, probabilities=False), last.call[0]
    return model.to_logits(output, len(inputs))


class _SoftmaxRecorder(TorchFunctionMode):
    """Keeps the input and the output of the last call of a softmax or a sigmoid."""

    call: tuple[Tensor, Tensor] | None = None

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        result = func(*args, **(kwargs or {}))
        if args and getattr(func, "__name__", "") in ("softmax", "sigmoid"):
            self.call = args[0], result
        return result
