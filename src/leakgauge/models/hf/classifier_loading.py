"""Load a Hugging Face text classifier as the target of an audit, and find its recipe."""

import copy
import hashlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import torch
from transformers import AutoModelForSequenceClassification, PreTrainedTokenizerBase

from leakgauge.data.input_spec import InputSpec
from leakgauge.data.records import Records
from leakgauge.errors import InputError, listing, quote, require, suggestion
from leakgauge.messages import Message, all_of, commas, sentences
from leakgauge.models.custom_fit import load_with_fit
from leakgauge.models.hf import files, training_settings
from leakgauge.models.hf.classifier import (
    LabelMap,
    TextClassifier,
    TextEncoder,
    is_regression,
    label_count,
)
from leakgauge.models.hf.classifier_training import LORA_SETTINGS, FineTuningRecipe, StartingPoint
from leakgauge.models.hf.loading import ModelFolder, silence_transformers
from leakgauge.models.hf.restart_check import RestartCheck
from leakgauge.models.hf.training_settings import TrainingSettings
from leakgauge.models.target import LoadOptions, TargetModel
from leakgauge.models.torch.runtime import check_device

# The names for --param beside the settings of training. These go with --fit too.
_READING = ("text_column", "labels", "max_length", "base", "base_unseen")
_PARAM = "--param"
_NO_LIMIT = 1_000_000


@dataclass(frozen=True, kw_only=True)
class _Loaded:
    """A copy of the network and of its tokenizer, and what their source says of their training.

    Attributes:
        recorded: By setting, its value and the name of the file that has it.
        lora: The settings of the adapter that was merged into the network.
    """

    name: str
    network: Any
    tokenizer: Any
    recorded: Mapping[str, tuple[Any, str]]
    lora: Mapping[str, Any] | None = None
    sha256: str | None = None


def load_classifier(source: Any, options: LoadOptions) -> TargetModel:
    """Load a folder, a pipeline or a pair of a model and its tokenizer."""
    _check_param(options)
    check_device(options.device)
    with silence_transformers():
        loaded = _from_folder(source, options) if isinstance(source, Path) else _from_memory(source)
        recorded = loaded.recorded if options.fit is None else {}
        base = _find_base(options, recorded, classifiers=loaded.lora is not None)
        target = _as_target(loaded, options, _public_tokens(base, options))
    if options.fit is None:
        return _with_recipe(target, loaded, base, options)
    return _with_fit(target, loaded, options)


def _check_param(options: LoadOptions) -> None:
    known = (*_READING, *training_settings.NAMES)
    for name, value in options.param.items():
        if name not in known:
            remedy = suggestion(name, known)
            raise InputError(f"--param: a text classifier takes no {quote(name)}. {remedy}")
        if name in _READING:
            continue
        if options.fit is not None:
            raise InputError(f"--fit and --param {name} both say how it was trained. Keep one.")
        training_settings.check_setting(name, value)
    if not isinstance(options.param.get("base_unseen", False), bool):
        raise InputError("--param base_unseen must be true or false.")


def _from_folder(path: Path, options: LoadOptions) -> _Loaded:
    name, trust = path.resolve().name, options.trust_pickle
    if not files.is_classifier(path):
        raise InputError(
            f"{path} holds a Hugging Face model, but no text classifier. Save one with its head, "
            "as AutoModelForSequenceClassification does. A language model goes to `text audit`."
        )
    files.check_safe_to_load(path, str(path), trust_pickle=trust)
    folder = ModelFolder(name=str(path), folder=path, trust_pickle=trust)
    recorded = training_settings.recorded_settings(path, trust_pickle=trust)
    hashes, lora = folder.hashes(), None
    with folder.loading_as("a text classifier"):
        if files.is_full_model(path):
            # A base lends its tokenizer only if the user names it.
            has_own = files.has_tokenizer(path)
            base = None if has_own else _find_base(options, {})
            network, info = folder.pretrained(
                AutoModelForSequenceClassification, folder.config(), dtype=torch.float32
            )
            _refuse_missing(folder, info["missing_keys"])
        else:
            adapter = files.read_config(path / files.ADAPTER)
            recorded["base"] = adapter.get("base_model_name_or_path"), files.ADAPTER
            base, lora = _find_base(options, recorded, classifiers=True), _lora_settings(adapter)
            network = _merge_adapter(folder, base)
        tokenizer = folder.tokenizer(base)
    if saved := _last_max_length(tokenizer):
        recorded["max_length"] = saved, "tokenizer.json"
    listed = hashlib.sha256(json.dumps(hashes, sort_keys=True).encode()).hexdigest()
    return _Loaded(
        name=name,
        network=network,
        tokenizer=tokenizer,
        recorded=recorded,
        lora=lora,
        sha256=next(iter(hashes.values())) if len(hashes) == 1 else listed,
    )


def _refuse_missing(folder: ModelFolder, missing: Sequence[str]) -> None:
    # They would be left random, and a random model leaks nothing.
    if missing:
        raise InputError(
            f"{folder.name} lacks the weights {listing(sorted(missing), most=2)}. Save the "
            "classifier in full, after merge_and_unload if it has an adapter."
        )


def _merge_adapter(folder: ModelFolder, base: ModelFolder | None) -> Any:
    if base is None:
        raise InputError(
            f"{folder.name} is an adapter, and its base is not on this machine. Give its folder, "
            "or its name on the hub to download it, as --param base=NAME."
        )
    require("text", "peft")
    from peft import load_peft_weights

    saved = load_peft_weights(str(folder.folder), device="cpu")
    own = {name.removeprefix("base_model.model."): weight for name, weight in saved.items()}
    # An adapter has no config.json, so the size of its head tells the number of labels.
    heads = ("classifier.out_proj.weight", "classifier.weight", "score.weight")
    config = base.config()
    if head := next((name for name in heads if name in own), None):
        config.num_labels = len(own[head])
    network, info = base.pretrained(
        AutoModelForSequenceClassification,
        config,
        dtype=torch.float32,
        ignore_mismatched_sizes=True,
    )
    new = {*info["missing_keys"], *(name for name, *_ in info["mismatched_keys"])}
    _refuse_missing(folder, list(new - own.keys()))
    return folder.adapted(network).merge_and_unload()


def _lora_settings(adapter: Mapping[str, Any]) -> dict[str, Any]:
    kept = {name: adapter[name] for name in LORA_SETTINGS if adapter.get(name) is not None}
    return {name: sorted(v) if isinstance(v, set) else v for name, v in kept.items()}


def _from_memory(source: Any) -> _Loaded:
    pair = source if isinstance(source, tuple | list) else (source.model, source.tokenizer)
    given, tokenizer = pair[::-1] if isinstance(pair[0], PreTrainedTokenizerBase) else pair
    adapter = getattr(given, "active_peft_config", None)
    inner = given.get_base_model() if adapter else given
    is_own = not type(inner).__module__.startswith("transformers.")
    is_network = isinstance(inner, torch.nn.Module) and hasattr(inner, "config")
    if tokenizer is None or not (
        is_network and (is_own or type(inner).__name__.endswith("ForSequenceClassification"))
    ):
        raise InputError(
            f"{type(inner).__name__} is not a text classifier with a tokenizer. Give a "
            "text-classification pipeline, or the pair (model, tokenizer)."
        )
    network, lora = copy.deepcopy(given).float(), None
    if adapter:
        if adapter.peft_type != "LORA":
            raise InputError("Of adapters, only LoRA is read. Give the model with it merged in.")
        network, lora = network.merge_and_unload(), _lora_settings(vars(adapter))
    recorded: dict[str, tuple[Any, str]] = {"base": (inner.config.name_or_path, "name_or_path")}
    asked = getattr(source, "_preprocess_params", {}).get("max_length")
    if length := asked or _last_max_length(tokenizer):
        recorded["max_length"] = length, "pipeline" if asked else "tokenizer"
    return _Loaded(
        name=type(inner).__name__,
        network=network,
        tokenizer=copy.deepcopy(tokenizer),
        recorded=recorded,
        lora=lora,
    )


def _last_max_length(tokenizer: Any) -> int | None:
    """A tokenizer keeps, and is saved with, whatever its last call asked for."""
    truncation = getattr(getattr(tokenizer, "backend_tokenizer", None), "truncation", None)
    return int(truncation["max_length"]) if truncation else None


def _public_tokens(base: ModelFolder | None, options: LoadOptions) -> set[str]:
    """Return the base's tokens, unless it is a folder whose tokenizer may come from the records."""
    if base is None or not files.has_tokenizer(base.folder):
        return set()
    if Path(base.name).expanduser().is_dir() and not options.param.get("base_unseen"):
        return set()
    with base.loading_as("the base of this classifier"):
        return set(base.tokenizer().get_vocab())


def _as_target(loaded: _Loaded, options: LoadOptions, public: set[str]) -> TargetModel:
    network, param = loaded.network.to(options.device).eval(), options.param
    config = network.config
    if config.get_text_config().pad_token_id is None:
        config.get_text_config().pad_token_id = loaded.tokenizer.pad_token_id
    if len(loaded.tokenizer) > network.get_input_embeddings().weight.shape[0]:
        raise InputError(
            f"The tokenizer has tokens that {loaded.name} lacks. Give the model's own."
        )
    encoder, labels = _encoder(loaded, param), _labels(loaded, param)
    column = param.get("text_column")
    return TargetModel(
        name=loaded.name,
        fitted=lambda own: _fitted(network, encoder, labels, own).exposing(own.x, public),
        recipe=None,
        expected=InputSpec(
            texts=True,
            names=None if column is None else (str(column),),
            task="regression" if is_regression(config) else "classification",
            label_count=label_count(config),
        ),
        is_network=True,
        sha256=loaded.sha256,
    )


def _fitted(
    network: Any, encoder: TextEncoder, labels: Sequence[str], records: Records
) -> TextClassifier:
    if (given := len(records.per_label())) != (count := label_count(network.config)):
        raise InputError(
            f"The model predicts {count} labels at once, and {given} were given. Check --label, "
            "and problem_type in its config."
        )
    return TextClassifier(network, encoder, LabelMap.of(records, labels))


def _encoder(loaded: _Loaded, param: Mapping[str, Any]) -> TextEncoder:
    network, tokenizer = loaded.network, loaded.tokenizer
    positions = getattr(network.config.get_text_config(), "max_position_embeddings", None) or 0
    # RoBERTa and its relatives number their positions from after the padding's id.
    skipped = getattr(getattr(network.base_model, "embeddings", None), "padding_idx", -1) + 1
    most = positions - skipped if positions > 0 else _NO_LIMIT
    usual = min(most, loaded.recorded.get("max_length", (tokenizer.model_max_length,))[0])
    length, least = param.get("max_length", usual), tokenizer.num_special_tokens_to_add() + 1
    if type(length) is not int or not least <= length <= most:
        raise InputError(
            f"--param max_length must be a whole number from {least} to {most:,}, not "
            f"{quote(length)}."
        )
    return TextEncoder(tokenizer, length)


def _labels(loaded: _Loaded, param: Mapping[str, Any]) -> list[str]:
    """Return the name of each class, or of each of several labels, in the outputs' order."""
    config = loaded.network.config
    names = [str(config.id2label[at]) for at in range(config.num_labels)]
    names = names if len(names) > 1 else ["0", *names]
    if (given := param.get("labels")) is None:
        return names
    listed = given if isinstance(given, list | tuple) else str(given).split(",")
    own = [str(label).strip() for label in listed]
    if len({*own}) != len(own) or len(own) != len(names):
        raise InputError(
            f"--param labels names {listing(own)}, and {loaded.name} has {len(names)} outputs. "
            "Name each once, in the order of its outputs, or leave it out."
        )
    return own


def _with_fit(target: TargetModel, loaded: _Loaded, options: LoadOptions) -> TargetModel:
    """Add the user's training function as the recipe."""
    encoder = _encoder(loaded, options.param)
    reload = partial(_load_returned, encoder, _labels(loaded, options.param), options.device)
    trained = load_with_fit(None, options.fit, lambda _: target, reload)

    def recipe(records: Records) -> RestartCheck:
        assert trained.recipe is not None
        return RestartCheck.of(trained.recipe(records), loaded.network, encoder, records)

    return replace(trained, recipe=recipe)


def _load_returned(
    encoder: TextEncoder, labels: Sequence[str], device: str, returned: Any
) -> TargetModel:
    """Load what `--fit` returned. A model alone is taken to use the audited one's tokenizer."""
    source = (returned, encoder.tokenizer) if isinstance(returned, torch.nn.Module) else returned
    if not (isinstance(source, tuple | list) or hasattr(source, "tokenizer")):
        raise InputError("Return the fine-tuned model, alone or in a pipeline.")
    loaded = _from_memory(source)
    network = loaded.network.to(device).eval()
    own = replace(encoder, tokenizer=loaded.tokenizer)
    return TargetModel(name=loaded.name, fitted=partial(_fitted, network, own, labels), recipe=None)


def _find_base(
    options: LoadOptions, recorded: Mapping[str, tuple[Any, str]], *, classifiers: bool = False
) -> ModelFolder | None:
    """Return the base that `--param` names, or else a recorded one that is on this machine.

    Only a name that the user gave is downloaded. A model that was saved and loaded again records
    itself as its base, so a recorded classifier counts only with `classifiers`.
    """
    trust = options.trust_pickle
    if (given := options.param.get("base")) is not None:
        source = given if isinstance(given, Path) else str(given)
        name, path = str(given), files.locate(source, "--param base", trust_pickle=trust)
    else:
        name = str(recorded.get("base", ("",))[0] or "")
        found = files.find_offline(name)
        if found is None or not files.has_weights(found):
            return None
        if files.is_classifier(found) and not classifiers:
            return None
        path = found
    files.check_safe_to_load(path, name, trust_pickle=trust)
    if not files.is_full_model(path):
        raise InputError(f"The base {name} is an adapter. Give the model that it applies to.")
    return ModelFolder(name=name, folder=path, trust_pickle=trust)


def _with_recipe(
    target: TargetModel, loaded: _Loaded, base: ModelFolder | None, options: LoadOptions
) -> TargetModel:
    """Add the recipe from `--param` and the model's own records, or say what is missing."""
    found = dict(loaded.recorded) | {name: (v, _PARAM) for name, v in options.param.items()}
    if "epochs" in options.param and "stop_epoch" not in options.param:
        found.pop("stop_epoch", None)
    values: dict[str, Any] = {
        name: found[name][0] for name in training_settings.NAMES if name in found
    }
    missing = [
        name
        for name in dict.fromkeys([*training_settings.REQUIRED, *values])
        if not training_settings.is_usable(name, values.get(name))
    ]
    if base is None or missing:
        flags = [f"--param {name}=…" for name in ["base"] * (base is None) + missing]
        why = Message(
            "text_classifier.no_recipe.settings" if base else "text_classifier.no_recipe.base",
            flags=" ".join(flags),
        )
        return replace(target, why_no_recipe=why)

    encoder, labels = _encoder(loaded, options.param), _labels(loaded, options.param)
    unseen = bool(options.param.get("base_unseen"))

    def recipe(_: Records) -> FineTuningRecipe:
        return FineTuningRecipe(
            # The report is no place for this machine's paths.
            name=Path(base.name).resolve().name if Path(base.name).is_dir() else base.name,
            start=StartingPoint.of(base, loaded.network, lora=loaded.lora, unseen=unseen),
            settings=TrainingSettings(**values),
            encoder=encoder,
            labels=labels,
            device=options.device,
        )

    used = {name: found[name][1] for name in ("base", *values, "max_length") if name in found}
    return replace(target, recipe=recipe, recipe_source=_recipe_source(used, unseen=unseen))


def _recipe_source(origins: Mapping[str, str], *, unseen: bool) -> Message:
    parts = [
        Message(
            "text_classifier.recipe.part",
            settings=commas(name for name in origins if origins[name] == origin),
            origin=origin,
        )
        for origin in dict.fromkeys(origins.values())
    ]
    return sentences(
        Message("text_classifier.recipe.fine_tuning", parts=all_of(parts)),
        Message("text_classifier.recipe.unseen") if unseen else None,
    )
