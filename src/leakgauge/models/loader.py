"""Load a model, however the user named it, through the adapter for its kind.

`load_model` gives what an audit or the service needs, `load_predictor` an object for the user, and
`load_network` a PyTorch module for commands that train it or take its gradients.
"""

import os
import pkgutil
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from leakgauge.errors import InputError, quote, suggestion
from leakgauge.messages import any_of
from leakgauge.models.adapter import FileAdapter, ModelAdapter
from leakgauge.models.custom_fit import Load, load_with_fit
from leakgauge.models.files import ModelFile, find_model_file
from leakgauge.models.presets import BUILT_IN
from leakgauge.models.survival import refuse_survival_model
from leakgauge.models.target import LoadOptions, TargetModel
from leakgauge.models.torch.adapter import NetworkAdapter
from leakgauge.models.user_code import import_fit, import_model, is_code_reference

if TYPE_CHECKING:
    from leakgauge.models.torch.loading import LoadedNetwork

# The first that accepts a source loads it. The last two take any file and any object.
ADAPTERS = [
    "leakgauge.models.sklearn.adapter:BuiltInEstimatorAdapter",
    "leakgauge.models.torch.adapter:BuiltInNetworkAdapter",
    "leakgauge.models.boosting.adapter:BoostedTreesAdapter",
    "leakgauge.models.formats.huggingface:TextClassifierAdapter",
    "leakgauge.models.formats.mlflow:MLflowAdapter",
    "leakgauge.models.formats.xgboost:XGBoostAdapter",
    "leakgauge.models.formats.lightgbm:LightGBMAdapter",
    "leakgauge.models.formats.catboost:CatBoostAdapter",
    "leakgauge.models.formats.onnx:OnnxAdapter",
    "leakgauge.models.formats.statsmodels:StatsmodelsAdapter",
    "leakgauge.models.torch.adapter:UserModuleAdapter",
    "leakgauge.models.torch.adapter:TrainedNetworkAdapter",
    "leakgauge.models.torch.adapter:SafetensorsAdapter",
    "leakgauge.models.function:FunctionAdapter",
    "leakgauge.models.sklearn.adapter:EstimatorFileAdapter",
    "leakgauge.models.sklearn.adapter:EstimatorAdapter",
]


def load_model(source: object, options: LoadOptions) -> TargetModel:
    """Load a built-in model's name, an object, "file.py:name", a path or a `ModelFile`.

    With `options.fit`, that function is the recipe, whatever the model itself knows of one.
    """
    if is_code_reference(source):
        code = import_model(str(source), options.fit)
        return replace(load_model(code.model, replace(options, fit=code.fit)), name=code.name)
    refuse_survival_model(source, type(source).__name__)
    adapter = _find_adapter(source)
    if adapter is None:
        return load_model(_read_known_format(source), options)
    _check_options(adapter, source, options)
    options = replace(options, fit=import_fit(options.fit))
    if options.fit is None or adapter.calls_fit:
        target = adapter.load(source, options)
    else:
        load = partial(adapter.load, options=options)
        target = load_with_fit(source, options.fit, load, _reloader(options))
    return replace(target, sha256=source.sha256) if isinstance(source, ModelFile) else target


def with_recipe(target: TargetModel, options: LoadOptions) -> TargetModel:
    """Give a target that was not loaded, such as a service, the recipe of `options.fit`."""
    fit = import_fit(options.fit)
    if fit is None:
        return target
    trained = load_with_fit(None, fit, lambda _: target, _reloader(options))
    # Watching a service for changes would spend its budget of queries.
    return replace(trained, fitted=target.fitted)


def _reloader(options: LoadOptions) -> Load:
    return partial(load_model, options=replace(options, fit=None, weights=None, param={}))


def _check_options(adapter: ModelAdapter, source: object, options: LoadOptions) -> None:
    if options.param and not adapter.takes_param:
        raise InputError(
            "--param is for built-in models, boosters' own files and text classifiers. Yours "
            "brings its own settings, so leave it out."
        )
    if options.weights is not None and not adapter.takes_weights:
        raise InputError("--weights go with your own network: --model file.py:name.")
    if options.fit is not None and isinstance(source, str) and source in BUILT_IN:
        raise InputError(f"--fit goes with a model of your own, and {source} is built in.")
    if options.fit is not None and options.param and not adapter.calls_fit:
        raise InputError("--fit and --param both say how the model was trained. Keep one.")


def load_predictor(path: Path, options: LoadOptions) -> Any:
    """Load a saved model from its file or folder, as an object with `predict`."""
    file = ModelFile.read(path)
    adapter = _find_adapter(file)
    assert isinstance(adapter, FileAdapter)
    return adapter.load_predictor(file, options)


def load_network(source: object, options: LoadOptions) -> "LoadedNetwork | None":
    """Load a model as a PyTorch network, or return None for a kind that has no gradients.

    A file of such a kind is not opened. `options.param` is left to the caller, which knows the
    preset that it applies to.
    """
    adapters = [adapter for adapter in _adapters() if isinstance(adapter, NetworkAdapter)]
    is_accepted = any(adapter.accepts(source) for adapter in adapters)
    if not is_accepted and isinstance(source, str | os.PathLike):
        path = find_model_file(Path(source))
        if path.suffix.lower() in _suffixes(adapters):
            source = ModelFile.read(path)
    adapter = next((adapter for adapter in adapters if adapter.accepts(source)), None)
    return adapter.load_network(source, options) if adapter else None


def _adapters() -> list[ModelAdapter]:
    return [pkgutil.resolve_name(name)() for name in ADAPTERS]


def _find_adapter(source: object) -> ModelAdapter | None:
    return next((adapter for adapter in _adapters() if adapter.accepts(source)), None)


def _suffixes(adapters: Sequence[ModelAdapter]) -> list[str]:
    return [s for each in adapters if isinstance(each, FileAdapter) for s in each.suffixes]


def _read_known_format(source: Any) -> ModelFile:
    """Read the file or folder at `source`, unless its name shows that no adapter could load it."""
    path, suffixes = Path(source), _suffixes(_adapters())
    if path.suffix.lower() in suffixes or path.is_dir():
        return ModelFile.read(path)
    raise InputError(
        f"--model {quote(source)} is not a built-in model, a {any_of(suffixes)} file, or "
        f"file.py:name. {suggestion(source, BUILT_IN)}"
    )
