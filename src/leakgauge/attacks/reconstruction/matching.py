"""Gradient matching: the distance from the observed gradient, and the optimisers that lower it."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
import torch
from scipy.optimize import Bounds, minimize
from torch import Tensor, nn

from leakgauge.attacks.reconstruction.domain import TableDomain
from leakgauge.attacks.reconstruction.simulation import UpdateSimulator
from leakgauge.attacks.reconstruction.view import (
    LayerCall,
    ObservedUpdate,
    output_gradients,
    probe_records,
    trace_layers,
)
from leakgauge.models.torch.model import as_matrix
from leakgauge.models.torch.runtime import seed_torch
from leakgauge.stats.arrays import Floats

Box: TypeAlias = tuple[Tensor, Tensor]
"""The bounds of the first unknown."""

_SOLVED = 1e-13
_MEMORY = 30


def adam(
    objective: Callable[[], Tensor], unknowns: Sequence[Tensor], box: Box, steps: int, rate: float
) -> None:
    """Minimise `objective` in place with Adam, keeping the first unknown within `box`.

    Steps are large at first, which carries the search over ReLU's bumps, and then ever smaller.
    """
    optimiser = torch.optim.Adam([each.requires_grad_() for each in unknowns], betas=(0.9, 0.99))
    for step in range(steps):
        slopes = torch.autograd.grad(objective().sum(), unknowns, materialize_grads=True)
        for unknown, slope in zip(unknowns, slopes, strict=True):
            unknown.grad = slope.nan_to_num_(0, 0, 0)
        optimiser.param_groups[0]["lr"] = rate * min(1.0, 1.5 * (1 - step / steps))
        optimiser.step()
        unknowns[0].data.clamp_(*box)
    for unknown in unknowns:
        unknown.requires_grad_(False)


def lbfgs(
    objective: Callable[[], Tensor], unknowns: Sequence[Tensor], box: Box | None, steps: int
) -> None:
    """Minimise `objective` in place with L-BFGS-B, until it is down to rounding error."""

    def flat(parts: Sequence[Tensor]) -> Floats:
        return torch.cat([part.detach().flatten().cpu() for part in parts]).double().numpy()

    def put(values: Floats) -> None:
        parts = torch.from_numpy(values).split([each.numel() for each in unknowns])
        for unknown, part in zip(unknowns, parts, strict=True):
            unknown.data.copy_(part.view(unknown.shape))

    def evaluate(values: Floats) -> tuple[float, Floats]:
        put(values)
        loss = objective().sum()
        slope = flat(torch.autograd.grad(loss, unknowns, materialize_grads=True))
        value = float(loss.detach())
        # With no slope the search ends, where it is solved or can only go wrong.
        return value, slope if value > _SOLVED and np.isfinite(slope).all() else 0 * values

    start = flat([each.requires_grad_() for each in unknowns])
    low, high = np.full((2, len(start)), [[-np.inf], [np.inf]])
    if box is not None:
        low[: box[0].numel()], high[: box[0].numel()] = flat(box[:1]), flat(box[1:])
    result = minimize(
        evaluate,
        start.clip(low, high),
        jac=True,
        method="L-BFGS-B",
        bounds=Bounds(low, high),
        options={"maxfun": steps, "maxiter": steps, "maxcor": _MEMORY, "ftol": 0, "gtol": 0},
    )
    put(result.x)
    for unknown in unknowns:
        unknown.requires_grad_(False)


# How much each direction of a gradient counts in a comparison.
#
# A layer's gradient is a sum of its inputs, and most of its length lies along what all records have
# in common. Dividing each direction by its spread in public records lets the rest count: rare
# categories, and the fine detail of an image. For a table the same goes for the errors that
# multiply those inputs, whose small differences are what tells the rows of a large batch apart.

_FLOOR = 0.2
"""Added to each direction's variance, as a share of the mean, so that none counts without limit."""
_NOISE = 10
"""Noise counts this many times, since a search leaves about a tenth of the signal unexplained."""
_ALL_DIRECTIONS, _MAIN_DIRECTIONS, _ROWS = 300, 32, 4000


@dataclass(frozen=True)
class GradientWhitening:
    """Whitens one weight's gradient: shrinks `directions` by the shares `cuts`, then scales it.

    Attributes:
        outputs: A square matrix that does the same along the layer's outputs.
    """

    scale: Tensor
    directions: Tensor | None = None
    cuts: Tensor | None = None
    outputs: Tensor | None = None

    def __call__(self, gradient: Tensor) -> Tensor:
        """Whiten `gradient`, which has a flat row for each candidate."""
        if self.directions is not None and self.cuts is not None:
            rows = gradient.reshape(-1, len(self.directions))
            rows = torch.addmm(
                rows, rows @ self.directions * self.cuts, self.directions.T, alpha=-1
            )
            gradient = rows.view(gradient.shape)
        if self.outputs is not None:
            gradient = (self.outputs @ gradient.unflatten(1, (len(self.outputs), -1))).flatten(1)
        return gradient * self.scale


def fit_whitenings(view: ObservedUpdate, labels: Tensor, unit: Tensor) -> list[GradientWhitening]:
    """Fit a whitening for each trained weight, for gradients that are divided by `unit`."""
    signals = output_gradients(view, labels) if isinstance(view.space, TableDomain) else {}
    found = trace_layers(view.model.network, probe_records(view.public))
    inputs = {call.layer.weight: call for call in found}
    noise = _NOISE * (view.blur.noise / unit) ** 2 + 1e-12
    result = []
    for weight in view.weights.values():
        observed = view.part(view.gradient, weight)
        assert observed is not None
        signal = (observed / unit).square().mean()
        # Large layers hold more equations, and count for more, but do not drown the small ones.
        importance = weight.numel() ** -0.25
        rows = _inputs(inputs[weight]) if weight in inputs else None
        if not signal > 0 and not view.blur.noise:
            # As in a layer that is switched off. Nothing says how large a mismatch is there.
            result.append(
                GradientWhitening(importance / (view.gradient / unit).square().mean().sqrt())
            )
        elif rows is None or not rows.any():
            result.append(GradientWhitening(importance / (signal + noise).sqrt()))
        else:
            directions, cuts, least = _cuts(rows, signal, noise)
            outputs = _along_outputs(signals[weight], signal, noise) if weight in signals else None
            result.append(GradientWhitening(importance / least.sqrt(), directions, cuts, outputs))
    return result


def _cuts(rows: Tensor, signal: Tensor, noise: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The main directions of `rows`, the share to cut from each, and the variance that is left."""
    directions, variances = _main_directions(rows)
    spreads = signal * (variances + _FLOOR) + noise
    return directions, 1 - (spreads[-1] / spreads).sqrt(), spreads[-1]


def _along_outputs(errors: Tensor, signal: Tensor, noise: Tensor) -> Tensor | None:
    """Return the whitening matrix for a layer's outputs, scaled to keep the layer's weight."""
    if not errors.any() or errors.shape[1] > _ALL_DIRECTIONS:
        return None
    directions, cuts, least = _cuts(errors, signal, noise)
    kept = torch.eye(len(directions)).to(errors) - directions * cuts @ directions.T
    return kept * ((signal + noise) / least).sqrt()


def _inputs(call: LayerCall) -> Tensor | None:
    """A row for each vector that the layer's weights multiply."""
    layer = call.layer
    if isinstance(layer, nn.Linear):
        rows = call.input.flatten(0, -2)
    elif layer.groups == 1 and call.input.ndim == 4:
        if not all(map(int.__le__, layer.kernel_size, call.input.shape[2:])):
            return None
        patches = nn.functional.unfold(call.input, layer.kernel_size, stride=layer.stride)
        rows = patches.mT.flatten(0, 1)
    else:
        return None
    return rows[:: math.ceil(len(rows) / _ROWS) | 1]


def _main_directions(rows: Tensor) -> tuple[Tensor, Tensor]:
    """Return the principal directions as columns, and their variances relative to the mean."""
    wanted = rows.shape[1] if rows.shape[1] <= _ALL_DIRECTIONS else _MAIN_DIRECTIONS
    with seed_torch(0):
        _, lengths, directions = torch.svd_lowrank(rows, q=min(wanted, len(rows)))
    return directions, lengths.square() * rows.shape[1] / rows.square().sum()


_TINY = 1e-30
_FITTING_STEPS = 30


class GradientMatcher:
    """Measures how far a candidate batch's gradient is from the observed one.

    `labels` are the given or the recovered ones.
    """

    def __init__(self, view: ObservedUpdate, labels: Tensor) -> None:
        self.view = view
        self.simulate = UpdateSimulator(view, labels)
        self.unit = view.gradient.abs().max().clamp_min(_TINY)
        self.whitenings = fit_whitenings(view, labels, self.unit)
        self._observed = view.gradient[None] / self.unit
        self._sizes = [weight.numel() for weight in view.weights.values()]
        self._weighed = self._weigh(self._observed)
        # A bottleneck's noise and a regression's unknown label both shift a record's outputs.
        shifted = view.blur.beta is not None or (view.labels is None and view.model.columns is None)
        with torch.no_grad():
            outputs = as_matrix(view.model.network(view.public[:2]), 2).shape[1]
        self._offsets = outputs if shifted else 0

    def offsets(self, x: Tensor) -> Tensor:
        """Return zero shifts of the outputs for `x`, to be optimised along with it."""
        return x.new_zeros(*x.shape[:2], self._offsets)

    def mismatch(
        self,
        x: Tensor,
        offsets: Tensor,
        *,
        weighed: bool = True,
        cosine: bool = False,
        soft: bool = False,
    ) -> Tensor:
        """Return each candidate batch's squared distance, relative to the gradient's square.

        With `cosine` the lengths are made equal first, which gives twice the cosine distance.
        """
        gradient, figures = self.simulate(x, offsets, soft=soft)
        gradient, blur = gradient / self.unit, self.view.blur
        if blur.rescaled:
            size = gradient.abs().sum(dim=1, keepdim=True).clamp_min(_TINY)
            gradient = gradient * (self._observed.abs().sum() / size)
        observed = target = self._weighed if weighed else self._observed
        if blur.bounds is not None:
            target = gradient.detach().clamp(*(end / self.unit for end in blur.bounds))
            target = self._weigh(target) if weighed else target
        gradient = self._weigh(gradient) if weighed else gradient
        if cosine:
            gradient = gradient * (_squares(target) / _squares(gradient)).sqrt()[:, None]
        return _squares(gradient - target) / _squares(observed) + figures

    def distance(self, x: Tensor) -> float:
        """Return one batch's distance: 0 if it gives the very update, about 1 if unrelated."""
        offsets = self.offsets(x[None])
        if offsets.numel():
            lbfgs(lambda: self.mismatch(x[None], offsets), [offsets], None, _FITTING_STEPS)
        value = math.sqrt(self.mismatch(x[None], offsets).detach())
        return value if math.isfinite(value) else math.inf

    def nearest(self, candidates: Iterable[Tensor]) -> Tensor:
        """Snap the candidates to valid records, and return the one that fits best."""
        return min(map(self.view.space.snap, candidates), key=self.distance)

    def _weigh(self, gradient: Tensor) -> Tensor:
        parts = zip(self.whitenings, gradient.split(self._sizes, dim=1), strict=True)
        return torch.cat([whitening(part) for whitening, part in parts], dim=1)


def _squares(rows: Tensor) -> Tensor:
    return rows.square().sum(dim=1) + _TINY
