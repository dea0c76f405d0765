"""The interface that a kind of model implements, so that `models.loader` can load it.

To add a kind, subclass `ModelAdapter` (`FileAdapter` for a file format) in a new module, and list
the class in `models.loader.ADAPTERS`. Every adapter's module is imported to load any model, so it
imports an optional library only inside `load`, after `errors.require`.
"""

from abc import ABC, abstractmethod
from typing import Any, ClassVar

from leakgauge.models.files import ModelFile
from leakgauge.models.target import LoadOptions, TargetModel


class ModelAdapter(ABC):
    """Recognises one kind of model, and loads it as a `TargetModel`.

    Attributes:
        takes_param: Whether `--param` applies. The loader refuses it otherwise.
        takes_weights: The same for `--weights`.
        calls_fit: Whether it makes the recipe for `--fit` itself. The loader does otherwise.
    """

    takes_param: ClassVar[bool] = False
    takes_weights: ClassVar[bool] = False
    calls_fit: ClassVar[bool] = False

    @abstractmethod
    def accepts(self, source: object) -> bool:
        """Say whether `source` is of this kind, without running anything in it.

        It is what the user gave: a name, a path or an object. A path that no adapter accepts is
        read, and offered again as a `ModelFile`.
        """

    @abstractmethod
    def load(self, source: Any, options: LoadOptions) -> TargetModel:
        """Load an accepted source. A format that can run code must ask for `trust_pickle`."""


class FileAdapter(ModelAdapter):
    """A kind of model that is one file. It loads from memory, so that it can be served sealed.

    Attributes:
        suffixes: Those of its files, in lower case and with the dot.
    """

    suffixes: ClassVar[tuple[str, ...]]

    def accepts(self, source: object) -> bool:
        return isinstance(source, ModelFile) and source.suffix in self.suffixes

    @abstractmethod
    def load_predictor(self, file: ModelFile, options: LoadOptions) -> Any:
        """Load the file as an object with `predict`, which is what `leakgauge.load` returns."""
