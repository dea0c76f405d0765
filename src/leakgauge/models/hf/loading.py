"""Load a Hugging Face model or a LoRA adapter from a checked folder, with its tokenizer."""

import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import torch
from huggingface_hub.utils import are_progress_bars_disabled  # type: ignore[attr-defined]
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer
from transformers.utils import logging

from leakgauge.errors import InputError, first_line, listing, require
from leakgauge.models.hf import files
from leakgauge.models.hf.model import LanguageModel
from leakgauge.models.torch.runtime import check_device
from leakgauge.runtime.files import sha256_of

_LOCAL: dict[str, Any] = {"local_files_only": True, "trust_remote_code": False}


@contextmanager
def silence_transformers() -> Iterator[None]:
    """Hide the libraries' progress bars and warnings. Those that matter are checked for here."""
    level, bars = logging.get_verbosity(), not are_progress_bars_disabled()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        logging.set_verbosity_error()
        logging.disable_progress_bar()
        try:
            yield
        finally:
            logging.set_verbosity(level)
            if bars:
                logging.enable_progress_bar()


@dataclass(frozen=True, kw_only=True)
class ModelFolder:
    """A local folder with a model or a LoRA adapter, checked to be safe to load.

    For an adapter, `adapter_base` is the model that it applies to.
    """

    name: str
    folder: Path
    trust_pickle: bool
    adapter_base: "ModelFolder | None" = None

    @classmethod
    def find(
        cls,
        source: str | os.PathLike[str],
        flag: str,
        *,
        trust_pickle: bool,
        base: "ModelFolder | None" = None,
    ) -> Self:
        """Locate and check the folder or hub name `source`, which errors call `flag`.

        `base` stands in if an adapter's own base is not where it was at training.
        """
        name = os.fspath(source)
        folder, adapter_base = files.locate(source, flag, trust_pickle=trust_pickle), None
        files.check_safe_to_load(folder, name, trust_pickle=trust_pickle)
        if not files.is_full_model(folder):
            adapter_base = _find_adapter_base(
                files.read_config(folder / files.ADAPTER), trust_pickle, base
            )
        return cls(name=name, folder=folder, trust_pickle=trust_pickle, adapter_base=adapter_base)

    def hashes(self) -> dict[str, str]:
        """Return the SHA-256 of each file of weights, by its name."""
        paths = sorted(self.folder.glob("*model*.safetensors")) or self.folder.glob("*model*.bin")
        return {path.name: sha256_of(path) for path in paths}

    def load(
        self, device: str, *, base: "ModelFolder | None" = None, to_train: bool = False
    ) -> LanguageModel:
        """Load the model onto `device`. `base` lends its tokenizer if the model has none."""
        check_device(device)
        with self.loading_as("a causal language model"):
            tokenizer = self.tokenizer(base)
            network = self._network(torch.float32 if to_train or device == "cpu" else "auto")
        return LanguageModel.of(self.name, network.to(device).eval(), tokenizer)

    @contextmanager
    def loading_as(self, kind: str) -> Iterator[None]:
        """Turn the libraries' errors into one that says what the folder was taken for."""
        try:
            yield
        except InputError:
            raise
        except Exception as error:
            if "trust_remote_code" in str(error):
                raise InputError(
                    f"{self.name} needs code of its own, which leakgauge never runs. Convert it to "
                    "an architecture and a tokenizer that transformers has."
                ) from error
            raise InputError(
                f"{self.name} cannot be loaded as {kind} ({first_line(error)})."
            ) from error

    def tokenizer(self, base: "ModelFolder | None" = None) -> Any:
        """Load the folder's tokenizer or, if it has none, that of its base."""
        # Without files, transformers makes an empty tokenizer and says nothing.
        lenders = (
            s.folder for s in (self, self.adapter_base, base) if s and files.has_tokenizer(s.folder)
        )
        if (lender := next(lenders, None)) is None:
            raise InputError(f"{self.name} has no tokenizer. Save it in the same folder.")
        return AutoTokenizer.from_pretrained(lender, **_LOCAL)

    def config(self) -> Any:
        return AutoConfig.from_pretrained(self.folder, **_LOCAL)

    def pretrained(self, auto_class: Any, config: Any, **settings: Any) -> tuple[Any, Any]:
        """Load the weights into a network with `config`. Return it and what did not match."""
        # These can name a kernel on the hub, which is code.
        config._attn_implementation = config._experts_implementation = None
        network, info = auto_class.from_pretrained(
            self.folder,
            config=config,
            use_safetensors=None if self.trust_pickle else True,
            output_loading_info=True,
            **settings,
            **_LOCAL,
        )
        return network, info

    def _network(self, dtype: object) -> Any:
        if self.adapter_base:
            # Not merged, which would write an adapted embedding into an output layer tied to it.
            return self.adapted(self.adapter_base._network(dtype)).get_base_model()
        network, info = self.pretrained(AutoModelForCausalLM, self.config(), dtype=dtype)
        # They would be left random, and a random model leaks nothing.
        if missing := sorted(info["missing_keys"]):
            raise InputError(
                f"{self.name} lacks the weights {listing(missing, most=2)}. Save the causal "
                "language model in full."
            )
        return network

    def adapted(self, network: Any) -> Any:
        """Return the `PeftModel` of this LoRA adapter on its base, `network`."""
        require("text", "peft")
        from peft import PeftModel, load_peft_weights

        # An adapter that was trained with added tokens carries a longer embedding.
        names = {module: name for name, module in network.named_modules()}
        own = f".{names[network.get_input_embeddings()]}."
        for key, weight in load_peft_weights(str(self.folder), device="cpu").items():
            if own in key and key.endswith(".weight") and "lora_" not in key:
                network.resize_token_embeddings(len(weight), mean_resizing=False)
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            adapted = PeftModel.from_pretrained(network, str(self.folder), torch_device="cpu")
        if any("adapter keys" in str(warning.message) for warning in caught):
            raise InputError(
                f"The weights of the adapter {self.name} do not match its base's layers, so it "
                "would have no effect. Check the base that it names."
            )
        return adapted


def _find_adapter_base(
    adapter: dict[str, Any], trust_pickle: bool, base: ModelFolder | None
) -> ModelFolder:
    name, revision = str(adapter.get("base_model_name_or_path") or ""), adapter.get("revision")
    # A stale path such as checkpoints/sft is also a hub name, which a stranger may own.
    if base and not files.find_offline(name, revision):
        name = ""
    try:
        if not name:
            raise InputError("The adapter does not name its base. Give that with --base.")
        folder = files.locate(
            name, "The adapter's base", trust_pickle=trust_pickle, revision=revision
        )
    except InputError:
        if base is None:
            raise
        name, folder = base.name, base.folder
    files.check_safe_to_load(folder, name, trust_pickle=trust_pickle)
    if not files.is_full_model(folder):
        raise InputError(f"The adapter's base {name} is itself an adapter. Merge that one first.")
    return ModelFolder(name=name, folder=folder, trust_pickle=trust_pickle)
