"""Find a Hugging Face model's folder, and refuse one whose loading would run code.

transformers and peft are only ever given a local folder that has passed `check_safe_to_load`. Left
to themselves they fall back on a pickle, for an adapter and for the base that it names.
"""

import json
import os
import re
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from leakgauge.errors import InputError, first_line, quote

CONFIG, ADAPTER = "config.json", "adapter_config.json"
WEIGHTS_FILES = ("model.safetensors", "pytorch_model.bin", "adapter_model.safetensors")

_INDEX = "model.safetensors.index.json"
_SAFE = ("model*.safetensors", "adapter_model.safetensors")
_PICKLED = ("pytorch_model*.bin", "adapter_model.bin")
_SMALL = ("*.json", "*.txt", "*.model", "*.tiktoken", "*.jinja")
_TOKENIZERS = ("tokenizer.json", "tokenizer_config.json", "tokenizer.model", "vocab.*")
_HUB_NAME = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?", re.ASCII)
_MAX_JSON_BYTES = 100_000_000


def locate(
    source: str | os.PathLike[str], flag: str, *, trust_pickle: bool, revision: str | None = None
) -> Path:
    """Return a local folder, or download a hub model without any code that it holds."""
    name, path = os.fspath(source), Path(source).expanduser()
    if path.is_dir():
        return path
    if path.exists():
        raise InputError(f"{flag} {name} is a file. Name the folder that save_pretrained wrote.")
    # A mistyped path must not be sent to the hub, nor be answered by a stranger's model.
    nested = len(path.parts) > 1 and path.parent.is_dir()
    if nested or not isinstance(source, str) or not _HUB_NAME.fullmatch(name):
        raise InputError(f"{flag} {name}: no such folder. Check the path.")

    from huggingface_hub import constants, snapshot_download

    constants.HF_HUB_DISABLE_TELEMETRY = True

    def fetch(*patterns: str) -> Path:
        wanted = [*_SMALL, *patterns]
        return Path(
            snapshot_download(name, revision=revision, allow_patterns=wanted, ignore_patterns="*/*")
        )

    try:
        folder = fetch(*_SAFE)
        return fetch(*_PICKLED) if trust_pickle and not _holds(folder, _SAFE) else folder
    except Exception as error:
        raise InputError(
            f"{flag} {quote(name)} is not a folder, and could not be fetched from the Hugging Face "
            f"hub ({first_line(error)}). Check the name, or download the model to a folder."
        ) from error


def find_offline(name: str, revision: str | None = None) -> Path | None:
    """Return the folder that `name` is, or that of a cached hub model. The hub is not asked."""
    from huggingface_hub import try_to_load_from_cache

    if name and (path := Path(name).expanduser()).is_dir():
        return path
    # A path need not be a valid hub name.
    with suppress(ValueError, TypeError):
        if isinstance(cached := try_to_load_from_cache(name, CONFIG, revision=revision), str):
            return Path(cached).parent
    return None


def check_safe_to_load(folder: Path, name: str, *, trust_pickle: bool) -> None:
    """Refuse a folder whose loading could run code. `trust_pickle` allows pickled weights."""
    if not is_full_model(folder) and not (folder / ADAPTER).is_file():
        raise InputError(
            f"{name} holds neither {CONFIG} nor {ADAPTER}. Name the folder that save_pretrained "
            "wrote."
        )
    weights = []
    if (folder / ADAPTER).is_file():
        adapter = read_config(folder / ADAPTER)
        # Other kinds can name further adapters, which peft would fetch and unpickle.
        if (kind := adapter.get("peft_type")) != "LORA":
            raise InputError(
                f"{name} is an adapter of type {quote(kind)}, and only LoRA is read. Merge it into "
                "its base, and save that."
            )
        # With this, peft imports whichever module the adapter names.
        if adapter.get("megatron_config"):
            raise InputError(
                f"{name} has a megatron_config, which can run code of its own. Merge it into its "
                "base, and save that."
            )
        weights.append("adapter_model.safetensors")
    if is_full_model(folder):
        config = read_config(folder / CONFIG)
        if config.get("quantization_config") and find_spec("kernels"):
            raise InputError(
                f"{name} is quantised, and transformers may fetch code for that from the hub. "
                "Uninstall the package `kernels`, or use the model before quantising."
            )
        # Each of these can lead to a pickle although safetensors are asked for.
        single = "model.safetensors" if not (folder / _INDEX).is_file() else _INDEX
        weights.append(str(config.get("transformers_weights") or single))
        if weights[-1].endswith(".index.json"):
            shards = read_config(folder / weights.pop()).get("weight_map")
            weights += map(str, shards.values()) if isinstance(shards, dict) else [""]
    if trust_pickle or all(w.endswith(".safetensors") and (folder / w).is_file() for w in weights):
        return
    raise InputError(
        f"{name} does not have all its weights in safetensors. If it has them in a pickle (.bin), "
        "which can run any code, and you trust it, add --trust-pickle."
    )


def is_full_model(folder: Path) -> bool:
    """Return whether `folder` holds a model, not only an adapter with its base's settings."""
    own = _holds(folder, (_SAFE[0], _PICKLED[0])) or not (folder / ADAPTER).is_file()
    return own and (folder / CONFIG).is_file()


def is_model_folder(path: Path) -> bool:
    """Return whether `path` is a folder that `save_pretrained` wrote, for any kind of model."""
    with suppress(InputError, OSError):
        return (path / ADAPTER).is_file() or "model_type" in read_config(path / CONFIG)
    return False


def is_classifier(folder: Path) -> bool:
    """Return whether the folder's settings say that it holds a text classifier."""
    with suppress(InputError, OSError):
        if not is_full_model(folder):
            return read_config(folder / ADAPTER).get("task_type") == "SEQ_CLS"
        return "ForSequenceClassification" in str(read_config(folder / CONFIG).get("architectures"))
    return False


def has_weights(folder: Path) -> bool:
    return _holds(folder, (*_SAFE, *_PICKLED))


def has_tokenizer(folder: Path) -> bool:
    return _holds(folder, _TOKENIZERS)


def read_config(path: Path) -> dict[str, Any]:
    """Read a JSON object from a model's folder, or raise InputError."""
    try:
        with path.open("rb") as file:
            content = json.loads(file.read(_MAX_JSON_BYTES))
    except (OSError, ValueError, RecursionError):
        content = None
    if not isinstance(content, dict):
        raise InputError(f"{path} cannot be read as a JSON object. Save the model again.")
    return content


def _holds(folder: Path, patterns: tuple[str, ...]) -> bool:
    return any(any(folder.glob(pattern)) for pattern in patterns)
