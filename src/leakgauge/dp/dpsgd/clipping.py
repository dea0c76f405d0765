"""Per-example gradient clipping: the sum of a batch's gradients, each clipped on its own.

A `losses` module maps a batch of tensors to one loss for each record.
"""

import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from typing import NamedTuple, TypeAlias

import torch
from opacus.grad_sample import GradSampleModuleFastGradientClipping
from torch import Tensor, nn
from torch.func import functional_call, grad, vmap

Batch: TypeAlias = Sequence[Tensor]

# How many values of single records' gradients are held at once.
_BUDGET = 30_000_000
_TOLERANCE = 1e-3
_HOOKED = (nn.Linear, nn.Conv1d, nn.Conv2d, nn.Conv3d, nn.Embedding, nn.GroupNorm, nn.LayerNorm)
_HOOKS = ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks")
_PER_RECORD = (
    *(nn.Sequential, nn.Identity, nn.Dropout, nn.Dropout1d, nn.Dropout2d, nn.Dropout3d),
    *(nn.ReLU, nn.ReLU6, nn.LeakyReLU, nn.ELU, nn.SELU, nn.GELU, nn.SiLU, nn.Mish, nn.Softplus),
    *(nn.Tanh, nn.Hardtanh, nn.Sigmoid, nn.Hardsigmoid, nn.Hardswish),
    *(nn.MaxPool1d, nn.MaxPool2d, nn.MaxPool3d, nn.AvgPool1d, nn.AvgPool2d, nn.AvgPool3d),
    *(nn.AdaptiveAvgPool1d, nn.AdaptiveAvgPool2d, nn.AdaptiveAvgPool3d),
    *(nn.AdaptiveMaxPool1d, nn.AdaptiveMaxPool2d, nn.AdaptiveMaxPool3d),
)
_ALONG_AN_AXIS: dict[type, str] = {
    nn.Flatten: "start_dim",
    nn.Unflatten: "dim",
    nn.Softmax: "dim",
    nn.LogSoftmax: "dim",
}
_FROZEN_NORMS = (nn.BatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d)


class ClippedSum(NamedTuple):
    """A batch's sum, flat, and each record's norm before clipping."""

    total: Tensor
    norms: Tensor


Clipper: TypeAlias = Callable[[Batch, Tensor, float], ClippedSum]
"""From a batch, each record's weight of at most 1, and the clipping norm."""


def trainable_weights(module: nn.Module) -> list[nn.Parameter]:
    return [weight for weight in module.parameters() if weight.requires_grad]


def clip_factors(norms: Tensor, limit: float) -> Tensor:
    """Return the factor that brings each gradient within `limit`, or 0 if it is not finite."""
    return torch.where(norms.isfinite(), (limit / norms).clamp(max=1), 0)


@contextmanager
def choose_clipper(losses: nn.Module, probe: Batch) -> Iterator[Clipper]:
    """Yield the fastest way to clip that is sure to be right, and that works on `probe`.

    Hooks on layers go silently wrong on a weight that is used outside its layer, on a batch that
    is not the first axis, and on code that lets records influence each other. So they serve only
    for listed layers in a row. The other two ways run each record alone.
    """
    slow, ghost = _one_by_one(losses), supports_ghost_clipping(losses)
    if ghost:
        probe = _with_random_inputs(probe)
    with disable_dropout(losses):
        weights = torch.ones(len(probe[0]), device=probe[0].device)
        limit = float(slow(probe, weights, 1.0).norms.nanmedian().nan_to_num(1, 1)) or 1.0
        truth = slow(probe, weights, limit)
    for way in (_dense, _ghost, _vectorised) if ghost else (_vectorised,):
        with way(losses) as fast:
            agrees = False
            # Each raises errors of many kinds on layers that it cannot follow, some a call late.
            with suppress(Exception):
                fast(probe, weights, limit)
                with disable_dropout(losses):
                    agrees = _agree(fast(probe, weights, limit), truth, limit)
            if agrees:
                yield fast
                return
    yield slow


def _with_random_inputs(probe: Batch) -> Batch:
    """Extend `probe` with random inputs, since real ones can hide a fault, as black margins do."""
    x, *rest = probe
    generator = torch.Generator().manual_seed(0)
    if x.is_floating_point():
        drawn = torch.randn(x.shape, generator=generator).to(x)
    else:
        # Only indices that occur are sure to be valid.
        drawn = x.flatten()[torch.randint(x.numel(), x.shape, generator=generator).to(x.device)]
    return [torch.cat([x, drawn]), *(torch.cat([part, part]) for part in rest)]


def supports_ghost_clipping(losses: nn.Module) -> bool:
    """Whether every layer, with its settings, is one for which ghost clipping is known right."""
    modules = [module for _, module in losses.named_modules(remove_duplicate=False)]
    weights = [id(w) for m in modules for w in m.parameters(recurse=False) if w.requires_grad]
    # The norm of a weight that is used twice is not the norm of its two parts.
    return len(set(weights)) == len(weights) and all(map(_is_known, modules))


def _is_known(module: nn.Module) -> bool:
    kind = type(module)
    if "forward" in vars(module) or any(vars(module)[hooks] for hooks in _HOOKS):
        return False
    own = {name for name, w in module.named_parameters(recurse=False) if w.requires_grad}
    if own and (kind not in _HOOKED or not own <= {"weight", "bias"}):
        return False
    if isinstance(module, nn.Conv1d | nn.Conv2d | nn.Conv3d) and own:
        return module.padding_mode == "zeros" and not isinstance(module.padding, str)
    if isinstance(module, nn.Embedding) and own:
        return not (module.scale_grad_by_freq or module.sparse) and module.padding_idx is None
    if kind in _ALONG_AN_AXIS:
        axis = getattr(module, _ALONG_AN_AXIS[kind])
        return isinstance(axis, int) and (axis > 0 or axis == -1)
    if kind in _FROZEN_NORMS:
        return not module.training and module.running_mean is not None
    return kind in _HOOKED or kind in _PER_RECORD or kind.__module__.startswith("leakgauge.")


def _agree(ours: ClippedSum, true: ClippedSum, limit: float) -> bool:
    slack, finite = _TOLERANCE * limit, true.norms.isfinite()
    norms = ours.norms[finite].allclose(true.norms[finite], _TOLERANCE, slack)
    return norms and bool((ours.total - true.total).norm() <= slack)


@contextmanager
def disable_dropout(losses: nn.Module) -> Iterator[None]:
    """Turn dropout off, but leave layers with weights in training mode, which the hooks need."""
    before = [(module, module.training) for module in losses.modules()]
    rates = [(m, m.dropout) for m in losses.modules() if type(vars(m).get("dropout")) is float]
    for module, _ in rates:
        vars(module)["dropout"] = 0.0
    for module, training in before:
        own = any(weight.requires_grad for weight in module.parameters(recurse=False))
        module.training = training and own
    try:
        yield
    finally:
        for module, training in before:
            module.training = training
        for module, rate in rates:
            vars(module)["dropout"] = rate


def _flat(parts: Sequence[Tensor | None], like: Sequence[Tensor]) -> Tensor:
    pairs = zip(parts, like, strict=True)
    return torch.cat(
        [(torch.zeros_like(w) if part is None else part).flatten() for part, w in pairs]
    )


@contextmanager
def _dense(losses: nn.Module) -> Iterator[Clipper]:
    """Ghost clipping in one backward pass, where only linear layers on plain rows learn.

    A record's gradient in such a layer is the outer product of the gradient at its output and its
    input, so both its norm and the clipped sum follow from those two (Goodfellow 2015).
    """
    weights = trainable_weights(losses)
    layers = [m for m in losses.modules() if any(w.requires_grad for w in m.parameters(False))]

    def clip(batch: Batch, shares: Tensor, limit: float) -> ClippedSum:
        calls: list[tuple[nn.Module, Tensor, Tensor]] = []
        with ExitStack() as hooks:
            for layer in layers:
                hooks.enter_context(
                    layer.register_forward_hook(lambda m, x, y: calls.append((m, x[0].detach(), y)))
                )
            each = losses(*batch)
        if len(calls) != len(layers) or not all(
            type(layer) is nn.Linear and x.ndim == 2 for layer, x, _ in calls
        ):
            raise TypeError("Not only linear layers on plain rows learn.")
        errors = torch.autograd.grad(each.sum(), [output for *_, output in calls])
        factors: dict[Tensor, tuple[Tensor, Tensor | None]] = {}
        lengths = []
        for (layer, x, _), error in zip(calls, errors, strict=True):
            length = error.norm(dim=1)
            for name, weight in layer._parameters.items():
                if weight is not None and weight.requires_grad:
                    factors[weight] = error, x if name == "weight" else None
                    lengths.append(length * x.norm(dim=1) if name == "weight" else length)
        norms = torch.stack(lengths).norm(dim=0)
        scale = (clip_factors(norms, limit) * shares).to(each.dtype)
        # Zero times NaN is NaN, so such a record has to leave the batch.
        rows = slice(None) if (sound := norms.isfinite()).all() else sound
        parts = [
            scale[rows] @ error[rows] if x is None else error[rows].T @ (scale[:, None] * x)[rows]
            for error, x in (factors[weight] for weight in weights)
        ]
        return ClippedSum(_flat(parts, weights), norms)

    yield clip


@contextmanager
def _ghost(losses: nn.Module) -> Iterator[Clipper]:
    """Ghost clipping: one backward pass finds each record's norm, and a second sums."""
    hooks = GradSampleModuleFastGradientClipping(losses, loss_reduction="sum", strict=False)
    weights = trainable_weights(losses)
    # Asking for its smallest weight's gradient is enough to run a layer's hook.
    layers = [[w for w in m.parameters(recurse=False) if w.requires_grad] for m in losses.modules()]
    triggers = [min(own, key=Tensor.numel) for own in layers if own]

    def clip(batch: Batch, shares: Tensor, limit: float) -> ClippedSum:
        for weight in weights:
            # Otherwise a layer that this batch skips would report the last batch's norms.
            vars(weight)["_norm_sample"] = torch.zeros_like(shares, dtype=weight.dtype)
        hooks.enable_hooks()
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Full backward hook")
            each = losses(*batch)
            torch.autograd.grad(each.sum(), triggers, retain_graph=True, allow_unused=True)
            hooks.disable_hooks()
            norms = hooks.get_norm_sample()
            if not (sound := norms.isfinite()).all():
                # Zero times NaN is NaN, so such a record has to leave the batch.
                rest = [part[sound] for part in batch]
                total = clip(rest, shares[sound], limit).total if sound.any() else None
                return ClippedSum(
                    _flat([None] * len(weights), weights) if total is None else total, norms
                )
            scale = (clip_factors(norms, limit) * shares).to(each.dtype)
            parts = torch.autograd.grad(each, weights, scale, allow_unused=True)
        return ClippedSum(_flat(parts, weights), norms)

    try:
        yield clip
    finally:
        hooks.to_standard_module()
        for holder in (*losses.modules(), *weights):
            for name in ("activations", "max_batch_len", "_norm_sample", "_current_grad_sample"):
                vars(holder).pop(name, None)


@contextmanager
def _vectorised(losses: nn.Module) -> Iterator[Clipper]:
    named = {n: w.detach() for n, w in losses.named_parameters() if w.requires_grad}

    def loss(own: dict[str, Tensor], *record: Tensor) -> Tensor:
        value: Tensor = functional_call(losses, own, tuple(part[None] for part in record))
        return value[0]

    def gradients(batch: Batch) -> Tensor:
        axes = (None, *[0] * len(batch))
        parts = vmap(grad(loss), axes, randomness="different")(named, *batch)
        return torch.cat([part.reshape(len(part), -1) for part in parts.values()], dim=1)

    yield _in_chunks(gradients, max(_BUDGET // sum(w.numel() for w in named.values()), 1))


def _one_by_one(losses: nn.Module) -> Clipper:
    weights = trainable_weights(losses)

    def gradients(batch: Batch) -> Tensor:
        parts = torch.autograd.grad(losses(*batch)[0], weights, allow_unused=True)
        return _flat(parts, weights)[None]

    return _in_chunks(gradients, 1)


def _in_chunks(gradients: Callable[[Batch], Tensor], size: int) -> Clipper:
    def clip(batch: Batch, shares: Tensor, limit: float) -> ClippedSum:
        total, norms = shares.new_zeros(()), []
        for share, *chunk in zip(*(part.split(size) for part in (shares, *batch)), strict=True):
            each = gradients(chunk)
            # Summed in float32, the squares of millions of values lose digits.
            norms.append(torch.stack([p.norm(dim=1) for p in each.split(2**16, 1)]).norm(dim=0))
            scale = (clip_factors(norms[-1], limit) * share).to(each.dtype)
            total = total + scale @ each.nan_to_num_(0, 0, 0)
        return ClippedSum(total, torch.cat(norms))

    return clip
