"""The loader's adapters for PyTorch networks.

They recognise a source without importing torch, and leave the work to `models.torch.loading`.
"""

import sys
from abc import abstractmethod
from typing import TYPE_CHECKING, Any

from leakgauge.errors import require
from leakgauge.models.adapter import FileAdapter, ModelAdapter
from leakgauge.models.files import ModelFile
from leakgauge.models.presets import GRADIENT_MODELS
from leakgauge.models.target import LoadOptions, TargetModel
from leakgauge.models.user_code import is_code_reference, required_arguments

if TYPE_CHECKING:
    from leakgauge.models.torch.loading import LoadedNetwork


class NetworkAdapter(ModelAdapter):
    """A kind of model that can also be had as a PyTorch module."""

    @abstractmethod
    def load_network(self, source: Any, options: LoadOptions) -> "LoadedNetwork": ...

    def load(self, source: Any, options: LoadOptions) -> TargetModel:
        return self.load_network(source, options).as_target(options)


class BuiltInNetworkAdapter(NetworkAdapter):
    """`mlp`, `cnn` and `lenet`, yet to be trained, and `logistic` where gradients are needed."""

    takes_param = True

    def accepts(self, source: object) -> bool:
        return isinstance(source, str) and source in GRADIENT_MODELS

    def load_network(self, source: str, options: LoadOptions) -> "LoadedNetwork":
        _require_torch()
        from leakgauge.models.torch.loading import LoadedNetwork

        return LoadedNetwork(name=source)


class UserModuleAdapter(NetworkAdapter):
    """The user's own module, its class, or "file.py:name", whose code is run."""

    takes_weights = True
    calls_fit = True

    def accepts(self, source: object) -> bool:
        return is_user_module(source)

    def load_network(self, source: Any, options: LoadOptions) -> "LoadedNetwork":
        _require_torch()
        from leakgauge.models.torch.loading import load_user_network

        return load_user_network(source, options)


class TrainedNetworkAdapter(NetworkAdapter):
    """A network that leakgauge trained, in memory, such as `report.model`."""

    def accepts(self, source: object) -> bool:
        # None can exist before its module has been imported.
        trained = sys.modules.get("leakgauge.models.torch.trained")
        return trained is not None and isinstance(source, trained.TrainedNetwork)

    def load_network(self, source: Any, options: LoadOptions) -> "LoadedNetwork":
        from leakgauge.models.torch.loading import LoadedNetwork

        return LoadedNetwork(name=source.metadata.network, trained=source)


class SafetensorsAdapter(NetworkAdapter, FileAdapter):
    """A built-in network that leakgauge saved. The format holds no code."""

    suffixes = (".safetensors",)

    def load_predictor(self, file: ModelFile, options: LoadOptions) -> Any:
        return self.load_network(file, options).trained

    def load_network(self, source: ModelFile, options: LoadOptions) -> "LoadedNetwork":
        _require_torch()
        from leakgauge.models.torch.loading import load_saved_network

        return load_saved_network(source, options)


def is_user_module(source: object) -> bool:
    """Say whether `source` is a torch module, a callable that builds one, or "file.py:name"."""
    if isinstance(source, str):
        return is_code_reference(source)
    torch = sys.modules.get("torch")
    kind = source if isinstance(source, type) else type(source)
    if torch is not None and issubclass(kind, torch.nn.Module):
        return True
    if not callable(source) or hasattr(source, "fit"):
        return False
    # A function that needs an argument predicts.
    needed = required_arguments(source)
    return needed == 0 or (needed is None and torch is not None)


def is_trainable_network(source: object) -> bool:
    """Say whether `source` is a network that can be trained from the start, unlike a saved one."""
    return BuiltInNetworkAdapter().accepts(source) or is_user_module(source)


def _require_torch() -> None:
    require("torch", "torch", "safetensors")
