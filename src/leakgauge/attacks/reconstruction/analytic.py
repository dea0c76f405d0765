"""Closed-form recovery of a record and of a batch's labels from a dense layer's gradient."""

import torch
from torch import Tensor, nn

from leakgauge.attacks.reconstruction.view import (
    AttackNotApplicable,
    ObservedUpdate,
    probe_records,
    same_values,
    trace_dense_layers,
)
from leakgauge.messages import Message
from leakgauge.models.torch.model import as_matrix


def input_from_gradients(weight: Tensor, bias: Tensor, exact: Tensor | None = None) -> Tensor:
    """Recover a dense layer's input as the ratio of its weight gradient to its bias gradient.

    The ratio is taken by least squares over the units.

    An input is 0 where `exact` marks none of its weights.
    """
    if not bias.any():
        raise AttackNotApplicable(Message("reconstruct.why_not.zero_bias"))
    # Scaled first, since a confident model's gradient can be too small to square.
    pull = (bias / bias.abs().max())[:, None] * (1 if exact is None else exact)
    total = (pull * bias[:, None]).sum(dim=0)
    return (pull * weight).sum(dim=0) / total.masked_fill(total == 0, 1)


def dense_input(view: ObservedUpdate, layer: nn.Module) -> Tensor:
    """Recover a dense layer's input from the update of a single record."""
    assert isinstance(layer, nn.Linear)
    if view.records > 1:
        raise AttackNotApplicable(
            Message("reconstruct.why_not.several_records", records=view.records)
        )
    weight, bias = view.part(view.gradient, layer.weight), view.part(view.gradient, layer.bias)
    if weight is None or bias is None:
        raise AttackNotApplicable(Message("reconstruct.why_not.no_bias"))
    known = view.part(view.exact, layer.bias)
    assert known is not None
    if bias.any() and not bias[known].any():
        raise AttackNotApplicable(Message("reconstruct.why_not.hidden_bias"))
    return input_from_gradients(weight, bias * known, view.part(view.exact, layer.weight))


def analytic(view: ObservedUpdate) -> Tensor:
    """Recover one record in closed form from a first dense layer (Phong et al. 2018).

    The attacker sees the gradient of that record alone, and needs no label and no search.
    """
    x = probe_records(view.public)
    first = next((call for call in trace_dense_layers(view) if same_values(call.input, x)), None)
    if first is None:
        raise AttackNotApplicable(Message("reconstruct.why_not.no_dense_input"))
    return dense_input(view, first.layer).view(1, *x.shape[1:])


def recover_labels(view: ObservedUpdate) -> Tensor:
    """Recover a batch's labels, in no particular order, from the last layer's gradient.

    The bias gradient is the mean prediction less each class's share of the batch. For one record
    only its own class is negative (Zhao et al. 2020). For more, public records give the mean
    prediction. A regression's labels are all taken to be the mean prediction.
    """
    x = probe_records(view.public)
    with torch.no_grad():
        output = as_matrix(view.model.network(x), len(x))
        if view.model.columns is None:
            return output.mean().expand(view.records)
        each = [x.new_full((len(x),), k, dtype=torch.int64) for k in range(max(output.shape[1], 2))]
        mean = torch.stack([(-view.model.losses(output, y)).exp().mean() for y in each])
    error = _mean_error(view, output.shape[1])
    if error is not None and view.records == 1:
        return error.argmin()[None]
    counts = apportion(mean if error is None else mean - error, view.records)
    return torch.arange(len(counts), device=counts.device).repeat_interleave(counts)


def apportion(shares: Tensor, total: int) -> Tensor:
    """Round `shares` to whole counts that add up to `total`, by largest remainder."""
    owed, counts = shares * total, torch.zeros_like(shares, dtype=torch.int64)
    for _ in range(total):
        counts[(owed - counts).argmax()] += 1
    return counts


def _mean_error(view: ObservedUpdate, outputs: int) -> Tensor | None:
    dense = trace_dense_layers(view)
    if not dense or dense[-1].output.shape[-1] != outputs:
        return None
    last = dense[-1]
    error, known = (view.part(flat, last.layer.bias) for flat in (view.gradient, view.exact))
    if error is None or known is None or not known.all():
        # Along the layer's mean input, the weights' gradient is much like the bias's.
        if (weight := view.part(view.gradient, last.layer.weight)) is None:
            return None
        usual = last.input.flatten(0, -2).mean(dim=0)
        error = weight @ usual / usual.square().sum().clamp_min(1e-30)
    return torch.cat([-error, error]) if outputs == 1 else error
