"""Private calibration of a network: its logits for the histogram, and the result in its weights."""

import copy
import math
from collections.abc import Callable

import numpy as np
import torch
from scipy.special import softmax
from torch import Tensor, nn

from leakgauge.data.records import Records
from leakgauge.dp.bounded_sums import add_noise
from leakgauge.dp.calibration import (
    MAX_CLASSES,
    WEIGHTS_NEED_CLASSES,
    Calibration,
    ClassWeight,
    PlattScaling,
    Unit,
)
from leakgauge.dp.dpsgd.layers import WriteGuard
from leakgauge.dp.entropy import Entropy
from leakgauge.errors import InputError
from leakgauge.messages import Message
from leakgauge.models.target import ModelWarning
from leakgauge.models.torch.factory import ModelFactory, made_up_records
from leakgauge.models.torch.metadata import ModelMetadata
from leakgauge.models.torch.model import Encoder, TorchModel, to_network_input
from leakgauge.stats.arrays import Floats
from leakgauge.stats.units import Units

_VALUES_AT_ONCE = 200_000
_TOLERANCE = 1e-4


def plan_calibration(
    factory: ModelFactory,
    like: Records,
    noise: float | None,
    *,
    units: int,
    unit: Unit,
    class_weight: ClassWeight | None,
) -> Calibration | None:
    """Plan a network's calibration with that `noise` on its histogram. None if it can have none.

    Of `like`, only the type and shape of the features are looked at.
    """
    classes, plan = factory.metadata.classes, None
    if classes is None and class_weight is not None:
        raise InputError(WEIGHTS_NEED_CLASSES)
    if classes and noise:
        plan = Calibration.of(
            noise, units=units, classes=classes, unit=unit, class_weight=class_weight
        )
    if plan and (layer := _output_layer(factory, like)) is not None:
        return plan.model_copy(update={"layer": layer})
    if class_weight is not None:
        raise InputError(
            f"--param class_weight needs at most {MAX_CLASSES} classes, and a network that ends "
            "in a linear layer with a bias, which is not frozen. Add one, or leave it out."
        )
    return None


def calibration_warnings(metadata: ModelMetadata) -> list[ModelWarning]:
    """Warn of a classifier that was trained privately and not calibrated."""
    if metadata.classes is None or (metadata.calibration and metadata.calibration.fitted):
        return []
    return [ModelWarning(code="not_calibrated", message=Message("calibration.not_calibrated"))]


def calibrate(
    model: TorchModel,
    records: Records,
    plan: Calibration,
    entropy: Entropy,
    units: Units | None = None,
) -> Calibration:
    """Draw the noisy histogram, which `plan.event` must have paid for, and return the fitted plan.

    The network is left as it is.
    """
    spread = plan.noise * plan.sensitivity
    noisy = add_noise(exact_histogram(model, records, plan, units), spread, entropy)
    # Rounding to float32 discards the low bits, where samplers betray the sum.
    return plan.fit(noisy.astype(np.float32).astype(float), spread)


def exact_histogram(
    model: TorchModel, records: Records, plan: Calibration, units: Units | None = None
) -> Floats:
    """Return the histogram without noise. `units` takes the place of the records' own."""
    y = model.targets(records).numpy()
    return plan.histogram(_logits(model, records), y, records.units if units is None else units)


@torch.no_grad()
def apply_calibration(network: nn.Module, calibration: Calibration | None) -> None:
    """Take a fitted calibration into the weights of its layer. Any other changes nothing."""
    if calibration is not None and calibration.fitted is not None:
        _rescale(network.get_submodule(calibration.layer), calibration.fitted)


@torch.no_grad()
def _rescale(layer: nn.Module, scaling: PlattScaling) -> None:
    weight, bias = layer.get_parameter("weight"), layer.get_parameter("bias")
    offsets = torch.tensor(scaling.offsets).to(bias)
    weight.mul_(scaling.scale)
    # A single output is the log-odds of the second class.
    bias.mul_(scaling.scale).add_(offsets if len(bias) > 1 else offsets.diff())


def _output_layer(factory: ModelFactory, like: Records) -> str | None:
    """Find the layer whose weight and bias scale and shift the logits, by trying each."""
    network, classes = factory.build(0), factory.metadata.expected.classes
    if factory.code is None:
        return list(dict(network.named_children()))[-1]
    assert classes is not None
    made_up = made_up_records(like, classes, spread=1)
    trial = PlattScaling(scale=0.5, offsets=tuple(np.linspace(-1, 1, len(classes)).tolist()))
    before = _logits(factory.wrap(network, made_up), made_up)
    wanted = softmax(trial.scale * before + trial.offsets, axis=1)
    # Where the network is sure of everything, any layer would seem to do.
    if not np.abs(wanted - softmax(before, axis=1)).max() > 100 * _TOLERANCE:
        return None
    shapes = [(len(classes),), *([(1,)] if len(classes) == 2 else [])]
    for path, layer in reversed(list(network.named_modules())):
        own = {name: w for name, w in layer.named_parameters(recurse=False) if w.requires_grad}
        if own.keys() >= {"weight", "bias"} and own["bias"].shape in shapes:
            changed = copy.deepcopy(network)
            _rescale(changed.get_submodule(path), trial)
            after = _logits(factory.wrap(changed, made_up), made_up)
            if np.allclose(softmax(after, axis=1), wanted, atol=_TOLERANCE):
                return str(path)
    return None


@torch.no_grad()
def _logits(model: TorchModel, records: Records) -> Floats:
    """Return each record's logits, which depend on no other record."""
    network = model.network.eval()

    def together(x: Tensor) -> Tensor:
        return model.to_logits(network(x), len(x))

    run = together if isinstance(model.encode, Encoder) else _each_alone(together)
    size = max(_VALUES_AT_ONCE // math.prod(records.x.shape[1:]), 1)
    with WriteGuard(network).watching():
        parts = [run(to_network_input(model.encode(b.x), network)) for b in records.batches(size)]
    return torch.cat(parts).cpu().double().numpy()


def _each_alone(run: Callable[[Tensor], Tensor]) -> Callable[[Tensor], Tensor]:
    """The user's code may let a batch's records influence each other, beyond the sensitivity."""

    def one(record: Tensor) -> Tensor:
        return run(record[None])[0]

    def each(x: Tensor) -> Tensor:
        try:
            logits: Tensor = torch.vmap(one, randomness="different")(x)
        except Exception:
            # It raises errors of many kinds on layers that it cannot follow.
            logits = torch.stack([one(record) for record in x])
        return logits

    return each
