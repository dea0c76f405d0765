"""Recursive gradient inversion of one image, after R-GAP (Zhu and Blaschko 2021)."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from scipy.sparse.linalg import LinearOperator, lsmr
from torch import Tensor, nn
from torch.nn.grad import conv2d_input

from leakgauge.attacks.reconstruction.analytic import dense_input
from leakgauge.attacks.reconstruction.matching import GradientMatcher, lbfgs
from leakgauge.attacks.reconstruction.optimisation import minimise_with_prior, starting_points
from leakgauge.attacks.reconstruction.simulation import SmoothReLUMode, is_piecewise
from leakgauge.attacks.reconstruction.view import (
    AttackNotApplicable,
    LayerCall,
    ObservedUpdate,
    SearchBudget,
    probe_records,
    same_values,
    trace_dense_layers,
    trace_layers,
)
from leakgauge.messages import Message
from leakgauge.stats.arrays import Floats

_EDGE = 1e-7
_WEAKEST = 1e-2
"""Gradient equations this much weaker than the strongest are trusted less."""
_SURPLUS = 1.05
_MOST_VALUES = 20_000_000
_STEPS = 1500


@dataclass(frozen=True)
class LayerState:
    """A layer's input for the hidden record, and the loss's gradient there, in float64."""

    layer: nn.Module
    input: Tensor
    error: Tensor


def _undo_sigmoid(a: Tensor) -> tuple[Tensor, Tensor]:
    a = a.clamp(_EDGE, 1 - _EDGE)
    return a.logit(), a * (1 - a)


def _undo_tanh(a: Tensor) -> tuple[Tensor, Tensor]:
    a = a.clamp(_EDGE - 1, 1 - _EDGE)
    return a.atanh(), 1 - a.square()


def _undo_relu(a: Tensor) -> tuple[Tensor, Tensor]:
    return a, (a > 1e-4 * a.max()).to(a)


# Each gives the value before the activation, and the activation's slope there.
_UNDO: dict[Callable[[Tensor], Tensor], Callable[[Tensor], tuple[Tensor, Tensor]]] = {
    torch.sigmoid: _undo_sigmoid,
    torch.tanh: _undo_tanh,
    torch.relu: _undo_relu,
}


def invert_convolution(
    view: ObservedUpdate, below: LayerCall, above: LayerCall, known: LayerState
) -> LayerState | None:
    """Solve for the input of the convolution `below`, or return None if it is underdetermined.

    For one record, once the error signal at a layer's output is known, both the output and the
    layer's gradient are linear in its input. `known` is the state of the layer `above`.
    """
    layer = below.layer
    undo = next((u for f, u in _UNDO.items() if same_values(f(below.output), above.input)), None)
    gradient = view.part(view.gradient, layer.weight)
    if undo is None or gradient is None or not isinstance(layer, nn.Conv2d):
        return None
    if layer.groups > 1 or layer.padding_mode != "zeros":
        return None
    shape = (1, *below.input.shape[1:])
    if gradient[:, 0].numel() * below.input[0, 0].numel() > _MOST_VALUES:
        return None
    z, slope = undo(known.input.view(1, *below.output.shape[1:]))
    error = known.error.view(z.shape) * slope
    weight = layer.weight.detach().cpu().double()
    z = z if layer.bias is None else z - layer.bias.detach().cpu().double()[:, None, None]
    padding = layer.padding
    if isinstance(padding, str):
        sides = zip(below.output.shape[2:], shape[2:], layer.kernel_size, strict=True)
        padding = tuple((out - side + kernel - 1) // 2 for out, side, kernel in sides)
    how = (layer.stride, padding, layer.dilation)

    def back(signal: Tensor, kernel: Tensor = weight) -> Tensor:
        size = (len(signal), kernel.shape[1], *shape[2:])
        return torch.Tensor(conv2d_input(size, kernel, signal, *how))

    if nn.functional.conv2d(torch.zeros(shape).double(), weight, None, *how).shape != z.shape:
        return None
    # The same matrix turns each channel of the input into that channel's gradient.
    taps = torch.eye(weight[0, 0].numel()).double().view(1, -1, *layer.kernel_size)
    matrix = back(error.transpose(0, 1), taps).flatten(2).flatten(0, 1)
    left, lengths, basis = torch.linalg.svd(matrix, full_matrices=False)
    equations = int((slope > 0).sum()) + shape[1] * int((lengths > 1e-5 * lengths[0]).sum())
    if not lengths[0] > 0 or equations < _SURPLUS * below.input[0].numel():
        return None
    trust = 1 / torch.hypot(lengths, _WEAKEST * lengths[0])
    basis = basis * (lengths * trust)[:, None]
    sums = gradient.cpu().double().transpose(0, 1).flatten(1) @ left * trust
    # Where an activation is flat, its value says little about what went in.
    sure = (slope / slope.max()).sqrt() / weight.flatten(1).norm(dim=1).mean()

    def forward(values: Floats) -> Floats:
        a = torch.from_numpy(values).view(shape)
        outputs = nn.functional.conv2d(a, weight, None, *how) * sure
        return torch.cat([outputs.flatten(), (a[0].flatten(1) @ basis.T).flatten()]).numpy()

    def backward(values: Floats) -> Floats:
        outputs, rest = torch.from_numpy(values).split([z.numel(), sums.numel()])
        a = back(outputs.view(z.shape) * sure).flatten() + (rest.view(sums.shape) @ basis).flatten()
        return np.asarray(a)

    wanted = torch.cat([(z * sure).flatten(), sums.flatten()]).numpy()
    size = (len(wanted), below.input[0].numel())
    system = LinearOperator(size, forward, backward, dtype=np.float64)
    solution = lsmr(system, wanted, atol=1e-9, btol=1e-9, maxiter=_STEPS)[0]
    return LayerState(layer, torch.from_numpy(solution).view(shape), back(error))


_OUTPUT_WEIGHT = 30.0
_SOLVED = 1e-3


def layerwise(matcher: GradientMatcher, budget: SearchBudget) -> Tensor:
    """Recover one image layer by layer, from the top of the network down.

    The attacker sees the gradient of one image, and needs no label. The first dense layer gives
    away its input. Each convolution below it is solved as a linear system for as long as that
    works, and what remains is searched for with its output known. Solving takes about a second.
    """
    view = matcher.view
    x = probe_records(view.public)
    calls = trace_layers(view.model.network, x)
    dense = next(iter(trace_dense_layers(view)), None)
    if dense is None or dense.layer is calls[0].layer:
        raise AttackNotApplicable(Message("reconstruct.why_not.needs_convolutions"))
    top = next(at for at, call in enumerate(calls) if call.layer is dense.layer)
    features = dense_input(view, dense.layer).cpu().double()
    bias = view.part(view.gradient, dense.layer.bias)
    assert bias is not None
    known = [LayerState(dense.layer, features, (bias @ dense.layer.weight.detach()).cpu().double())]
    for at in range(top, 0, -1):
        if (lower := invert_convolution(view, calls[at - 1], calls[at], known[-1])) is None:
            break
        known.append(lower)

    found = starting_points(view, budget)
    solved = []
    if known[-1].layer is calls[0].layer:
        first = known.pop()
        if same_values(calls[0].input, x):
            solved = [first.input.to(found).view(found.shape[1:])]
            if matcher.distance(view.space.snap(solved[0])) < _SOLVED:
                return solved[0]
            found[0] = solved[0].clamp(*view.space.bounds(solved[0]))
    piecewise = is_piecewise(view.model.network, x)
    for start in found:
        start = start.detach()
        mismatch = partial(_mismatch, matcher, known[-1], start)
        # A start that was solved for needs only polish, which a search with long steps would undo.
        if piecewise or not solved:
            minimise_with_prior(view, mismatch, [start], budget.iterations)
        if not piecewise:
            lbfgs(mismatch, [start], view.space.bounds(start), budget.iterations)
    return matcher.nearest([*solved, *found])


class _Reached(Exception):
    """Ends a forward pass at the known layer, and carries its input."""


def _stop(_: nn.Module, inputs: tuple[Tensor, ...]) -> None:
    raise _Reached(inputs[0])


def _mismatch(matcher: GradientMatcher, known: LayerState, x: Tensor) -> Tensor:
    """Return how far `x` is from explaining the outputs and gradients below the known layer."""
    view, network = matcher.view, matcher.simulate.network
    layer = dict(zip(view.model.network.modules(), network.modules(), strict=True))[known.layer]
    try:
        with layer.register_forward_pre_hook(_stop), SmoothReLUMode():
            network(x.clone())
    except _Reached as reached:
        output: Tensor = reached.args[0]
    wanted = known.input.to(x).view(output.shape)
    mismatch = _OUTPUT_WEIGHT * (output - wanted).square().sum() / wanted.square().sum()
    weights = [weight for weight in network.parameters() if weight.requires_grad]
    error = known.error.to(x).view(output.shape)
    slopes = torch.autograd.grad(output, weights, error, create_graph=True, allow_unused=True)
    for slope, weight, whitening in zip(
        slopes, view.weights.values(), matcher.whitenings, strict=True
    ):
        if slope is not None and slope.ndim > 1:
            observed = view.part(view.gradient, weight)
            assert observed is not None
            both = torch.stack([slope - observed, observed]).flatten(1) / matcher.unit
            off, whole = whitening(both).square().sum(dim=1)
            mismatch = mismatch + off / (whole.detach() + 1e-30)
    return mismatch
