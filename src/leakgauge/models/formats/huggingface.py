"""The loader's adapter for Hugging Face text classifiers.

It recognises a source without importing transformers, and leaves the work to `models.hf`.
"""

import os
import sys
from pathlib import Path
from typing import Any

from leakgauge.errors import require
from leakgauge.models.adapter import ModelAdapter
from leakgauge.models.hf import files
from leakgauge.models.target import LoadOptions, TargetModel


class TextClassifierAdapter(ModelAdapter):
    """A folder that `save_pretrained` wrote, a `pipeline`, or a pair of a model and its tokenizer.

    A model without its tokenizer is a PyTorch module like any other, and takes token ids.
    """

    takes_param = True
    calls_fit = True

    def accepts(self, source: object) -> bool:
        if isinstance(source, str | os.PathLike):
            return _folder_of(source) is not None
        if isinstance(source, tuple | list):
            tokenizer = ("transformers.tokenization_utils_base", "PreTrainedTokenizerBase")
            return len(source) == 2 and any(_is_instance(each, *tokenizer) for each in source)
        return _is_instance(source, "transformers.pipelines.base", "Pipeline")

    def load(self, source: Any, options: LoadOptions) -> TargetModel:
        require("text", "torch", "transformers")
        from leakgauge.models.hf.classifier_loading import load_classifier

        is_path = isinstance(source, str | os.PathLike)
        return load_classifier(_folder_of(source) if is_path else source, options)


def _folder_of(source: str | os.PathLike[str]) -> Path | None:
    """Return the model's folder, whether `source` is that or the weights inside it."""
    path = Path(source)
    folder = path.parent if path.name in files.WEIGHTS_FILES else path
    return folder if files.is_model_folder(folder) else None


def _is_instance(source: object, module: str, name: str) -> bool:
    # None can exist before its module has been imported.
    return module in sys.modules and isinstance(source, getattr(sys.modules[module], name))
