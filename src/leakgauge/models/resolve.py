"""From however the user named a model to a target."""

import os
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from leakgauge.core.errors import InputError, quote, require, suggestion
from leakgauge.models.scikit import builtin, files, targets
from leakgauge.models.target import Target

NETWORKS = ("mlp", "cnn", "lenet")
BUILT_IN = (*builtin.NAMES, *NETWORKS)


@dataclass(frozen=True, kw_only=True)
class ModelOptions:
    """See `leakgauge.audit` for each field."""

    param: Mapping[str, object] = field(default_factory=dict)
    weights: Any = None
    fit: Any = None
    device: str = "cpu"
    trust_pickle: bool = False
    trust_type: Sequence[str] = ()


def resolve(model: Any, options: ModelOptions) -> Target:
    built_in = isinstance(model, str) and model in BUILT_IN
    own_network = not built_in and _is_own_network(model)
    if options.param and not built_in:
        raise InputError("--param is for built-in models. Your own brings its own settings.")
    if (options.weights is not None or options.fit is not None) and not own_network:
        raise InputError("--weights and --fit go with your own network: --model file.py:name.")
    if own_network or (built_in and model in NETWORKS):
        require("torch", "torch", "safetensors")
        from leakgauge.models.neural import targets as neural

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
        return targets.built_in(model, options.param)
    if not isinstance(model, str | os.PathLike):
        return targets.in_memory(model, type(model).__name__)
    if Path(model).suffix.lower() in (*files.SKOPS, *files.PICKLES):
        return targets.saved(Path(model), options.trust_pickle, options.trust_type)
    raise InputError(
        f"--model {quote(model)} is not a built-in model, a .skops, .joblib or .pkl file, or "
        f"file.py:name. {suggestion(model, BUILT_IN)}"
    )


def _is_own_network(model: Any) -> bool:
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
