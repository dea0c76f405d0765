"""Train the references of any kind of model with the user's own function, `fit(x, y)`."""

import copy
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from leakgauge.data.records import Records
from leakgauge.errors import InputError
from leakgauge.messages import Message
from leakgauge.models.base import Model, Opaque
from leakgauge.models.formats.onnx_model import OnnxModel
from leakgauge.models.remote import RemoteModel
from leakgauge.models.sklearn.model import walk_estimators
from leakgauge.models.target import TargetModel
from leakgauge.models.user_code import WEIGHT_KEYWORD, check_fit_signature, name_of
from leakgauge.stats.arrays import Floats

Load = Callable[[Any], TargetModel]

_PROBE = 64


@dataclass(frozen=True)
class FunctionRecipe:
    """Calls the user's function, and loads what it returns as any other model is loaded."""

    train: Callable[..., Any]
    load: Load
    allows_onnx: bool = True

    def describe(self) -> str:
        return f"{name_of(self.train)}(x, y)"

    def fit(self, records: Records, seed: int) -> Model:
        # The function may work in place.
        given = records.take(np.arange(len(records)))
        weights = {} if given.weight is None else {WEIGHT_KEYWORD: given.weight}
        with ExitStack() as stack:
            if "torch" in sys.modules:
                from leakgauge.models.torch.runtime import seed_torch

                stack.enter_context(seed_torch(seed))
            returned = self.train(given.x_as_given, given.label_matrix, **weights)
        remedy = "It must return the trained model, or a function that predicts with it."
        if returned is None:
            raise InputError(f"--fit returned nothing. {remedy}")
        try:
            fitted = self.load(returned).fitted
        except InputError as error:
            raise InputError(f"What --fit returned cannot be used: {error}") from error
        if fitted is None:
            raise InputError(f"--fit returned an untrained {type(returned).__name__}. {remedy}")
        model = fitted(records)
        if isinstance(model, OnnxModel) and not self.allows_onnx:
            raise InputError(
                "--fit returned an ONNX model, which holds fewer numbers than the model under "
                "audit. Make it return the model before it is converted."
            )
        return model


def load_with_fit(source: Any, fit: Callable[..., Any], load: Load, reload: Load) -> TargetModel:
    """Load `source` with `load`, as a target whose references come from `fit`.

    A function such as `lambda x, y: model.fit(x, y)` trains the user's own estimator again. So the
    audit reads a copy, and puts the original back as it was.

    Args:
        reload: Loads what `fit` returns.
    """
    is_estimator = hasattr(source, "get_params") and not isinstance(source, type)
    target = load(_copy_if_possible(source) if is_estimator else source)
    watch = _TargetWatch(target.fitted) if target.fitted else None

    def recipe(records: Records) -> FunctionRecipe:
        check_fit_signature(fit, "x", "y", weighted=records.weight is not None)
        return FunctionRecipe(fit, reload, allows_onnx=watch is None or watch.allows_onnx(records))

    @contextmanager
    def guard() -> Iterator[None]:
        with target.guard(), _preserve_attributes(source if is_estimator else None):
            yield
        if watch:
            watch.check_unchanged()

    return replace(
        target,
        fitted=watch.fitted if watch else None,
        recipe=recipe,
        recipe_source=Message("models.recipe_source.fit", function=name_of(fit)),
        inherited=(),
        guard=guard,
    )


def _copy_if_possible(source: Any) -> Any:
    try:
        return copy.deepcopy(source)
    except Exception:
        return source


@contextmanager
def _preserve_attributes(estimator: Any) -> Iterator[None]:
    parts = [part for part in walk_estimators(estimator) if hasattr(part, "__dict__")]
    before = [dict(vars(part)) for part in parts]
    try:
        yield
    finally:
        for part, attributes in zip(parts, before, strict=True):
            vars(part).clear()
            vars(part).update(attributes)


@dataclass
class _TargetWatch:
    """Remembers a few of the target's answers, to notice if the training function changes it."""

    _fitted: Callable[[Records], Model]
    _probes: list[tuple[Model, Records, Floats]] = field(default_factory=list)

    def fitted(self, records: Records) -> Model:
        model = self._fitted(records)
        probe = records.take(np.unique(np.linspace(0, len(records) - 1, _PROBE).astype(int)))
        first = _ask(model, probe)
        # A model that answers at random cannot be watched.
        if _alike(first, _ask(model, probe)):
            self._probes.append((model, probe, first))
        return model

    def allows_onnx(self, records: Records) -> bool:
        """Say whether the target's file holds no more than an ONNX reference's would."""
        model = self._probes[0][0] if self._probes else self._fitted(records)
        return isinstance(model, OnnxModel | Opaque | RemoteModel)

    def check_unchanged(self) -> None:
        if not all(_alike(before, _ask(model, probe)) for model, probe, before in self._probes):
            raise InputError(
                "--fit changed the model under audit. Make it train a new model each time, as "
                "with sklearn.base.clone, and load or fit your own again."
            )


def _ask(model: Model, records: Records) -> Floats:
    return model.outputs(records.take(np.arange(len(records))))


def _alike(first: Floats, second: Floats) -> bool:
    return bool(np.allclose(first, second, rtol=1e-5, atol=1e-8))
