"""Loading the user's code and weights."""

import importlib.util
import os
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_model
from torch import nn

from leakgauge.core.errors import InputError, first_line, quote, suggestion

_MODULE = "leakgauge_user_code"


def run_file(path: Path) -> dict[str, Any]:
    """The names that a Python file defines. It runs as an import would, next to its neighbours."""
    spec = importlib.util.spec_from_file_location(_MODULE, path)
    if not path.is_file() or spec is None or spec.loader is None:
        raise InputError(f"{path} is not a Python file. Check the path.")
    if (folder := str(path.resolve().parent)) not in sys.path:
        sys.path.append(folder)
    # Listed only while it runs: what cannot be imported by name is sent to workers as code.
    module = sys.modules[_MODULE] = importlib.util.module_from_spec(spec)
    try:
        exec(compile(path.read_bytes(), path, "exec"), vars(module))
    except (Exception, SystemExit) as error:
        raise InputError(
            f"{path.name} fails when imported ({first_line(error)}). Put any script under "
            "if __name__ == '__main__'."
        ) from error
    finally:
        del sys.modules[_MODULE]
    return vars(module)


def pick(names: Mapping[str, Any], name: str, path: Path) -> Any:
    if not callable(names.get(name)):
        own = [key for key, value in names.items() if getattr(value, "__module__", "") == _MODULE]
        raise InputError(f"{path.name} defines no {quote(name)}. {suggestion(name, own)}")
    return names[name]


def load_weights(network: nn.Module, weights: Any, *, trust_pickle: bool) -> None:
    """Fill `network` from a state_dict or a file."""
    path = Path(weights) if isinstance(weights, str | os.PathLike) else None
    name = path.name if path else "weights"
    if path and path.suffix.lower() != ".safetensors" and not trust_pickle:
        raise InputError(
            f"{name} is not a .safetensors file, and torch's own format is a pickle. Save it with "
            "safetensors.torch.save_model or, if you trust the file, pass --trust-pickle."
        )
    try:
        if path is None:
            network.load_state_dict(weights)
        elif path.suffix.lower() == ".safetensors":
            load_model(network, path)
        else:
            network.load_state_dict(torch.load(path, map_location="cpu", weights_only=True))
    except Exception as error:
        detail = " ".join(str(error).split())[:300]
        raise InputError(
            f"{name} cannot be loaded into the network ({detail}). Check that it is the "
            "state_dict of this very network."
        ) from error
