"""From however the user named a model to a target."""

import os
import sys
from pathlib import Path
from typing import Any

from leakgauge.errors import InputError, quote, require, suggestion
from leakgauge.models import files
from leakgauge.models.sklearn import adapter, builtin
from leakgauge.models.target import LoadOptions as LoadOptions
from leakgauge.models.target import TargetModel

NETWORKS = ("mlp", "cnn", "lenet")
BUILT_IN = (*builtin.NAMES, *NETWORKS)


def load_model(model: Any, options: LoadOptions) -> TargetModel:
    built_in = isinstance(model, str) and model in BUILT_IN
    own_network = not built_in and is_user_module(model)
    if options.param and not built_in:
        raise InputError("--param is for built-in models. Your own brings its own settings.")
    if (options.weights is not None or options.fit is not None) and not own_network:
        raise InputError("--weights and --fit go with your own network: --model file.py:name.")
    if own_network or (built_in and model in NETWORKS):
        require("torch", "torch", "safetensors")
        from leakgauge.models.torch import adapter as neural

        if built_in:
            return neural.built_in(model, options.param, options.device)
        return neural.users_own(
            model,
            weights=options.weights,
            fit=options.fit,
            device=options.device,
            trust_pickle=options.trust_pickle,
        )
    if built_in:
        return adapter.built_in(model, options.param)
    if isinstance(model, files.Auditable):
        return model.as_target(options.device)
    if not isinstance(model, str | os.PathLike):
        return adapter.estimator_target(model, type(model).__name__)
    if Path(model).suffix.lower() in files.SUFFIXES or Path(model).is_dir():
        path = files.find_model_file(Path(model))
        return files.load_saved(files.read_model_file(path), path.name, options, folder=path.parent)
    raise InputError(
        f"--model {quote(model)} is not a built-in model, a .skops, .safetensors, .joblib or "
        f".pkl file, or file.py:name. {suggestion(model, BUILT_IN)}"
    )


def is_user_module(model: Any) -> bool:
    if isinstance(model, str):
        return ".py:" in model or model.endswith(".py")
    torch = sys.modules.get("torch")
    if torch is None:
        return False
    return (
        isinstance(model, torch.nn.Module)
        or (callable(model) and not hasattr(model, "fit"))
        or (isinstance(model, type) and issubclass(model, torch.nn.Module))
    )
