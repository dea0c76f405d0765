"""The networks that are attacked: the user's own, or a built-in one with each defence."""

import math
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from leakgauge.core.errors import InputError, first_line, listing
from leakgauge.core.progress import Progress, Step
from leakgauge.core.records import Records, is_sparse
from leakgauge.core.seeds import subseed
from leakgauge.data.sources import Dataset
from leakgauge.models.base import outputs_of
from leakgauge.models.neural import networks
from leakgauge.models.neural.adapter import NeuralModel, placed
from leakgauge.models.neural.cube import Span, span_of
from leakgauge.models.neural.exposed import Exposed
from leakgauge.models.neural.hardened import HardenedRecipe, with_defence
from leakgauge.models.neural.hardening import FOR_IMAGES, NONE, Hardening
from leakgauge.models.neural.runtime import check_device
from leakgauge.models.neural.squeezing import Squeezing
from leakgauge.models.neural.trained import Network
from leakgauge.models.resolve import resolve
from leakgauge.models.saved import Product
from leakgauge.models.scikit.builtin import NAMES
from leakgauge.models.target import Target
from leakgauge.workflows.robustness.request import Request

DESIGNS = {
    **networks.DEFAULTS,
    "logistic": networks.Design(width=1, depth=0, epochs=50, batch_size=256, learning_rate=0.01),
}
# By default, training stops at the end of the epoch in which it has seen this many records.
_RECORDS_SEEN = 180_000
_TICKS = 10


@dataclass(frozen=True, kw_only=True)
class Contender:
    """A network with one defence.

    Attributes:
        product: None unless it was trained here.
    """

    how: Hardening
    exposed: Exposed
    model: NeuralModel
    recipe: str
    product: Product | None = None

    @property
    def note(self) -> str:
        return "" if self.how.kind == self.how.describe() else self.how.describe()


def given_target(request: Request) -> Target | None:
    """The user's trained network, or None if a built-in one is to be trained."""
    model, options = request.model, request.options
    check_device(options.device)
    if isinstance(model, str) and model in DESIGNS and options.weights is None:
        networks.design(model, options.param, DESIGNS[model])
        return None
    no_gradients = InputError(
        f"These attacks need a network's gradients. Give one of {listing(DESIGNS)}, a network "
        "that leakgauge saved, or your own as file.py:name with --weights."
    )
    if isinstance(model, str) and model in NAMES and model not in DESIGNS:
        raise no_gradients
    if options.param:
        raise InputError("--param is for built-in networks. Yours is tested as it is.")
    if isinstance(model, str) and ".py:" in model and options.weights is None:
        raise InputError("Your own network is tested as it was trained. Give its --weights.")
    target = resolve(model, options)
    if not target.is_network:
        raise no_gradients
    if target.fitted is None:
        raise InputError("Your own network is tested as it was trained. Give its --weights.")
    if training := [how.name for how in request.defences[1:] if not how.squeezes]:
        raise InputError(
            f"--defence {training[0]} trains a new network, so it needs one of {listing(DESIGNS)}. "
            "A trained one can take smoothing, bit-depth or jpeg."
        )
    return target


def check_data(data: Dataset, request: Request) -> None:
    x, name = data.records.x, data.names[0]
    if data.records.classes is None or len(data.records.classes) < 2:
        raise InputError(
            f"{name}: robustness is for classifiers with two classes or more. If the labels are "
            "classes, pass --task classification."
        )
    if is_sparse(x) or isinstance(x, pd.Series):
        raise InputError(f"{name}: give images or a table, not texts or a sparse matrix.")
    if x.ndim > 2 and not (x.dtype.kind in "biuf" and np.isfinite([x.min(), x.max()]).all()):
        raise InputError(f"{name}: some pixels are missing, infinite or no numbers. Fill them in.")
    for how in request.defences:
        if how.kind in FOR_IMAGES and x.ndim <= 2:
            raise InputError(
                f"--defence {how.kind} is for images, and {name} holds rows. Use "
                "adversarial-training, noise or distillation."
            )


def of_given(
    target: Target, records: Records, request: Request
) -> tuple[Span | None, list[Contender]]:
    assert target.fitted is not None
    try:
        model = target.fitted(records)
        assert isinstance(model, NeuralModel)
        outputs_of(model, records.take(np.arange(min(len(records), 16))))
    except InputError:
        raise
    except Exception as error:
        raise InputError(
            f"{target.name} cannot predict on these records ({first_line(error)}). Give them in "
            "the form that it was trained on."
        ) from error
    if not placed(model.encode(records.x[:1]), model.network).is_floating_point():
        raise InputError(f"{target.name} takes indices, which no radius applies to.")
    own = model.encode.defence if isinstance(model.encode, Squeezing) else None
    span = own.span if own else span_of(records.x)
    exposed = _exposed(model, records, span)
    contenders = [
        Contender(how=request.defences[0], exposed=exposed, model=model, recipe="as given")
    ]
    for how in request.defences[1:]:
        if own:
            raise InputError(f"{target.name} already has {own.name}. Leave out --defence.")
        if not exposed.scaler.images:
            raise InputError(f"--defence {how.kind} is for images, and {target.name} takes rows.")
        behind = replace(exposed, squeezers=(how,))
        recipe = f"as given, behind {how.describe()}"
        squeezing = Squeezing(model.encode, how.model_copy(update={"span": span}))
        defended = replace(model, encode=squeezing)
        contenders.append(Contender(how=how, exposed=behind, model=defended, recipe=recipe))
    return span, contenders


def trained(
    records: Records, training: Records, span: Span | None, request: Request, progress: Progress
) -> Iterator[Contender]:
    """All have the same design and first weights, so that only the defence differs."""
    usual = DESIGNS[request.model]
    epochs = min(math.ceil(_RECORDS_SEEN / len(training)), usual.epochs)
    design = networks.design(request.model, request.options.param, replace(usual, epochs=epochs))
    plain: Network | None = None
    for how in (each.model_copy(update={"span": span}) for each in request.defences):
        recipe = HardenedRecipe(
            name=request.model, design=design, defence=how, device=request.options.device
        )
        if plain and how.squeezes:
            network = with_defence(plain, how)
        else:
            label = (
                "Training without a defence" if how.kind == NONE else f"Training with {how.name}"
            )
            network = recipe.network(
                training, subseed(request.seed, "target"), _ticks(label, progress)
            )
        if not all(weight.isfinite().all() for weight in network.module.parameters()):
            raise InputError("Training diverged. Try a lower --param learning_rate.")
        plain, product = plain or network, network.artifact(records)
        assert isinstance(product.model, NeuralModel)
        yield Contender(
            how=how,
            exposed=_exposed(product.model, records, span),
            model=product.model,
            recipe=recipe.describe(),
            product=product,
        )


def _exposed(model: NeuralModel, records: Records, span: Span | None) -> Exposed:
    exposed = Exposed.of(model, records.x, span)
    if not exposed.scaler.movable.any():
        raise InputError("No column holds numbers that vary, so no attack has anything to change.")
    return exposed


def _ticks(name: str, progress: Progress) -> Callable[[float], None]:
    began, shown = time.monotonic(), 0
    progress(Step(name, 0, _TICKS))

    def tell(done: float) -> None:
        nonlocal shown
        if int(done * _TICKS) > shown:
            shown = int(done * _TICKS)
            progress(Step(name, shown, _TICKS, (time.monotonic() - began) * (1 - done) / done))

    return tell
