"""A differentiable simulation of the update that candidate records would produce."""

import copy
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from typing import Any

import torch
from torch import Tensor, nn
from torch.func import functional_call, vmap
from torch.nn.modules.batchnorm import _BatchNorm
from torch.overrides import TorchFunctionMode

from leakgauge.attacks.reconstruction.domain import TableDomain
from leakgauge.attacks.reconstruction.view import ObservedUpdate
from leakgauge.models.torch.model import as_matrix

_RELU = (torch.relu, nn.functional.relu, Tensor.relu)
IMAGE_WIDTH, TABLE_WIDTH = 0.1, 0.2
"""The width of the curved part, in standard deviations of the layer's values."""


def smooth_relu(z: Tensor, width: float) -> Tensor:
    """Return ReLU with its exact value and slope, but with a curvature near 0.

    A gradient depends on which units are on, but that switch has no slope, so a search cannot tell
    how to change it. The curvature supplies one.
    """
    fixed = z.detach()
    reach = width * fixed.square().mean().sqrt() + 1e-12
    on = torch.sigmoid(fixed / reach)
    step = z - fixed
    return z.relu() + (on * (1 - on) / (2 * reach)) * step * step


class SmoothReLUMode(TorchFunctionMode):
    """A context in which every ReLU, layer or function, is replaced by `smooth_relu`."""

    def __init__(self, width: float = IMAGE_WIDTH) -> None:
        super().__init__()
        self.width, self.met = width, False

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: Any,
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
    ) -> Any:
        if func not in _RELU or not args:
            return func(*args, **(kwargs or {}))
        self.met = True
        return smooth_relu(args[0], self.width)


@torch.no_grad()
def is_piecewise(network: nn.Module, x: Tensor) -> bool:
    """Return whether the network uses ReLU or max pooling, so that its gradient jumps."""
    with (mode := SmoothReLUMode()):
        network(x)
    return mode.met or any(isinstance(layer, nn.MaxPool2d) for layer in network.modules())


_RECLIP_EVERY = 20
_DENSE = (nn.Linear, nn.ReLU, nn.Tanh, nn.Sigmoid, nn.GELU, nn.Dropout)


class UpdateSimulator:
    """Replays the clients' training on candidate records, differentiably.

    Dropout is off, as its draws are secret.
    """

    def __init__(self, view: ObservedUpdate, labels: Tensor) -> None:
        self.view, self.labels = view, labels
        self.network = copy.deepcopy(view.model.network).eval()
        self._weights = {name: weight.detach() for name, weight in view.weights.items()}
        self._width = TABLE_WIDTH if isinstance(view.space, TableDomain) else IMAGE_WIDTH
        self._figures: list[Tensor] = []
        self._costs: list[Tensor] = []
        self._factors, self._calls = torch.empty(0), 0
        norms = {n: m for n, m in self.network.named_modules() if isinstance(m, _BatchNorm)}
        # Clipping each record leaves BatchNorm with the figures that it was sent.
        norms = norms if view.blur.record_norm is None else {}
        for name, norm in norms.items():
            self._follow(name, norm)
        if view.blur.beta is not None:
            last = [layer for layer in self.network.modules() if isinstance(layer, nn.Linear)][-1]
            last.register_forward_pre_hook(lambda _, h: self._costs.append(h[0].square().sum() / 2))
        # Otherwise the sum over clients is the gradient of one large batch.
        self._clients = view.clients if norms or view.steps > 1 else 1
        self._dense = view.blur.beta is None and _is_dense(self.network)
        self._together = self._dense or (
            isinstance(view.space, TableDomain) and self._can_be_mapped()
        )

    def __call__(self, x: Tensor, offsets: Tensor, *, soft: bool = False) -> tuple[Tensor, Tensor]:
        """Return each candidate batch's gradient, and its error in BatchNorm's statistics.

        Args:
            x: By candidate and record.
            offsets: Added to each record's outputs, unless it has no columns.
        """
        shape = (len(x) * self._clients, self.view.steps, -1)
        each = (x, self.labels.expand(x.shape[:2]), offsets, self._clipping(x, offsets))
        size = x.shape[1] // (self._clients * self.view.steps)
        parts = [part.reshape(*shape[:2], size, *part.shape[2:]) for part in each]
        gradient, figures = (
            found.view(len(x), self._clients, found.shape[-1]).mean(dim=1)
            for found in self._train(parts, soft)
        )
        return gradient, figures.square().sum(dim=1) / max(figures.shape[1], 1)

    def _train(self, parts: list[Tensor], soft: bool) -> tuple[Tensor, Tensor]:
        """Run the local steps on `parts`, each indexed by client, step and record."""
        count, steps = parts[0].shape[:2]
        if count > 1 and not self._together:
            alone = [self._train([p[at : at + 1] for p in parts], soft) for at in range(count)]
            return torch.cat([one[0] for one in alone]), torch.cat([one[1] for one in alone])
        copies = (count,) if count > 1 or self._dense else ()
        weights = {
            k: w.expand(*copies, *w.shape).requires_grad_() for k, w in self._weights.items()
        }
        gradients, figures = [], []
        for step in range(steps):
            batch = [part[:, step] if copies else part[0, step] for part in parts]
            if self._dense:
                loss, found = self._dense_loss(weights, batch, soft), batch[0].new_zeros(0)
            else:
                with SmoothReLUMode(self._width) if soft else nullcontext():
                    loss, found = (vmap(self._loss) if copies else self._loss)(weights, *batch)
            slopes = torch.autograd.grad(
                loss.sum(),
                list(weights.values()),
                create_graph=any(part.requires_grad for part in parts),
                materialize_grads=True,
            )
            gradients.append(torch.cat([slope.reshape(count, -1) for slope in slopes], dim=1))
            figures.append(found.reshape(count, found.shape[-1]))
            if step + 1 < steps:
                moves = zip(weights.items(), slopes, strict=True)
                weights = {k: w - self.view.learning_rate * slope for (k, w), slope in moves}
        if steps == 1:
            return gradients[0], figures[0]
        return torch.stack(gradients).mean(dim=0), torch.stack(figures).mean(dim=0)

    def _loss(
        self, weights: dict[str, Tensor], x: Tensor, y: Tensor, offsets: Tensor, factors: Tensor
    ) -> tuple[Tensor, Tensor]:
        self._figures[:], self._costs[:] = [x.new_zeros(0)], []
        output = as_matrix(functional_call(self.network, weights, (x.clone(),)), len(x))
        output = output + offsets if offsets.shape[-1] else output
        loss = (self.view.model.losses(output, y) * factors).sum()
        for cost in self._costs:
            loss = loss + (self.view.blur.beta or 0) * cost
        return loss / len(x), torch.cat(self._figures)

    def _dense_loss(self, weights: dict[str, Tensor], batch: list[Tensor], soft: bool) -> Tensor:
        """The sum of `_loss` over all copies, without vmap, whose overhead exceeds the work."""
        x, y, offsets, factors = batch
        for name, layer in self.network.named_children():
            if isinstance(layer, nn.Linear):
                x = torch.baddbmm(weights[f"{name}.bias"][:, None], x, weights[f"{name}.weight"].mT)
            else:
                curved = soft and isinstance(layer, nn.ReLU)
                x = smooth_relu(x, self._width) if curved else layer(x)
        x = x + offsets if offsets.shape[-1] else x
        return self.view.model.losses(x.flatten(0, 1), y.flatten()) @ factors.flatten() / x.shape[1]

    def _clipping(self, x: Tensor, offsets: Tensor) -> Tensor:
        """Return each record's clipping factor. It changes slowly in a search, so it is cached."""
        ones, norm = x.new_ones(x.shape[:2]), self.view.blur.record_norm
        if norm is None:
            return ones
        self._calls += 1
        if not x.requires_grad or self._factors.shape != ones.shape or self._calls >= _RECLIP_EVERY:
            lengths = []
            for rows, moved, one in zip(x.detach(), offsets.detach(), ones, strict=True):
                singly = [part[:, None, None] for part in (rows, self.labels, moved, one)]
                lengths.append(self._train(singly, soft=False)[0].norm(dim=1))
            self._factors, self._calls = (norm / torch.stack(lengths)).clamp_max(1), 0
        return self._factors

    def _follow(self, name: str, norm: _BatchNorm) -> None:
        """Use each batch's own figures, and compare them with those that the update reveals."""
        norm.train().track_running_stats = False
        changes = [self.view.statistics.get(f"{name}.running_{key}") for key in ("mean", "var")]
        if changes[0] is None or changes[1] is None or not norm.momentum:
            return
        assert norm.running_mean is not None
        assert norm.running_var is not None
        moved = 1 - (1 - norm.momentum) ** self.view.steps
        mean = norm.running_mean + changes[0] / moved
        variance = (norm.running_var + changes[1] / moved).clamp_min(0)
        unit = variance.mean() + norm.eps

        def compare(_: nn.Module, inputs: tuple[Tensor, ...]) -> None:
            values = inputs[0].transpose(0, 1).flatten(1)
            self._figures.append((values.mean(dim=1) - mean) / unit.sqrt())
            self._figures.append((values.var(dim=1) - variance) / unit)

        norm.register_forward_pre_hook(compare)

    def _can_be_mapped(self) -> bool:
        """A network that branches on its input's values must take candidates one at a time."""
        x = self.view.public[:2]
        try:
            vmap(lambda rows: as_matrix(self.network(rows), len(x)))(torch.stack([x, x]))
        except RuntimeError:
            return False
        return True


def _is_dense(network: nn.Module) -> bool:
    """Whether it is a plain chain of dense layers, each used once, with biases and all trained."""
    if type(network) is not nn.Sequential or len(network) != len(list(network.children())):
        return False
    trained = sum(weight.requires_grad for weight in network.parameters())
    plain = all(type(layer) in _DENSE for layer in network)
    return plain and trained == 2 * sum(isinstance(layer, nn.Linear) for layer in network)
