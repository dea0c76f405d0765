"""How a text classifier was fine-tuned, from `--param` and from what `Trainer` left beside it."""

import math
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import MISSING, dataclass, fields
from pathlib import Path
from typing import Any

import torch

from leakgauge.errors import InputError, first_line, quote
from leakgauge.models.hf import files

CARD, STATE, ARGUMENTS = "README.md", "trainer_state.json", "training_args.bin"
SCHEDULES = ("linear", "cosine", "constant", "constant_with_warmup")
_MAX_CARD_LENGTH = 1_000_000


@dataclass(frozen=True, kw_only=True)
class TrainingSettings:
    """The settings of fine-tuning with AdamW. The defaults are those of `Trainer`.

    Attributes:
        epochs: Those that the schedule of the learning rate spans.
        batch_size: The records in one step, over all devices and accumulated batches.
        warmup: In steps or, below 1, as a share of them.
        max_grad_norm: With 0, gradients are not clipped.
        stop_epoch: Where training stopped or the model was saved, if before the schedule's end.
    """

    epochs: float
    learning_rate: float
    batch_size: int
    schedule: str = "linear"
    warmup: float = 0
    weight_decay: float = 0
    max_grad_norm: float = 1.0
    label_smoothing: float = 0
    stop_epoch: float | None = None


NAMES = [field.name for field in fields(TrainingSettings)]
REQUIRED = [field.name for field in fields(TrainingSettings) if field.default is MISSING]


def _is_number(value: Any, least: float, most: float) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool) and least <= value <= most


_EPOCHS = (lambda v: _is_number(v, 1e-9, 1000), "a number above 0 and up to 1,000")
_NOT_NEGATIVE = (lambda v: _is_number(v, 0, 1e9), "a number of 0 or more")
_RULES: Mapping[str, tuple[Callable[[Any], bool], str]] = {
    "epochs": _EPOCHS,
    "stop_epoch": _EPOCHS,
    "learning_rate": (lambda v: _is_number(v, 1e-30, 1e9), "a number above 0"),
    "batch_size": (lambda v: type(v) is int and v > 0, "a whole number above 0"),
    "schedule": (lambda v: v in SCHEDULES, f"one of {', '.join(SCHEDULES)}"),
    "warmup": _NOT_NEGATIVE,
    "weight_decay": _NOT_NEGATIVE,
    "max_grad_norm": _NOT_NEGATIVE,
    "label_smoothing": (lambda v: _is_number(v, 0, 1), "a number from 0 to 1"),
}


def check_setting(name: str, value: object) -> None:
    """Refuse a value that `--param` gave for one of `NAMES`, unless it can be trained with."""
    is_valid, wanted = _RULES[name]
    if not is_valid(value):
        raise InputError(f"--param {name} must be {wanted}, not {quote(value)}.")


def is_usable(name: str, value: object) -> bool:
    """Return whether a recorded value can be trained with. If not, the user is asked for it."""
    return _RULES[name][0](value)


def recorded_settings(folder: Path, *, trust_pickle: bool) -> dict[str, tuple[Any, str]]:
    """Return each setting that a file in `folder` records, and that file's name.

    "base" is among them. A value of None says that the records leave the setting in doubt.
    """
    state = files.read_config(folder / STATE) if (folder / STATE).is_file() else {}
    # Later sources know better. The state's batch size leaves out accumulation and other processes.
    sources = [
        (files.CONFIG, _from_config(folder)),
        (STATE, _present({"batch_size": state.get("train_batch_size")})),
        (CARD, _from_card(folder / CARD)),
        (ARGUMENTS, _from_arguments(folder / ARGUMENTS) if trust_pickle else {}),
        (STATE, dict(_epochs_in_state(state, folder))),
    ]
    return {name: (value, file) for file, found in sources for name, value in found.items()}


def _present(values: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in values.items() if value is not None}


def _from_config(folder: Path) -> dict[str, Any]:
    """Before version 5, transformers saved the name that a model was loaded from."""
    config = files.read_config(folder / files.CONFIG) if files.is_full_model(folder) else {}
    return _present({"base": config.get("_name_or_path")})


def _epochs_in_state(state: Mapping[str, Any], folder: Path) -> Iterator[tuple[str, Any]]:
    epoch, step, steps = (state.get(key, 0) for key in ("epoch", "global_step", "max_steps"))
    if not all(_is_number(value, 1e-9, 1e15) for value in (epoch, step, steps)):
        return
    best, last = state.get("best_model_checkpoint"), f"checkpoint-{step}"
    if best and not str(best).endswith(last) and folder.resolve().name != last:
        # The weights may be those of the best checkpoint or of the last.
        yield "stop_epoch", None
    elif step < steps:
        yield "stop_epoch", epoch
    yield "epochs", round(epoch * steps / step, 6)


def _from_card(path: Path) -> dict[str, Any]:
    """Read the model card that `Trainer.create_model_card` and `push_to_hub` write."""
    text = ""
    with suppress(OSError), path.open(encoding="utf-8", errors="replace") as file:
        text = file.read(_MAX_CARD_LENGTH)
    section = text.partition("### Training hyperparameters")[2].partition("\n#")[0]
    card = {key: _number(value) for key, value in re.findall(r"(?m)^- (\w+): (.+)$", section)}
    base = re.search(r"(?m)^base_model: (\S+)$", text.partition("\n---")[0])
    return _present(
        {
            "base": base and base[1],
            "epochs": card.get("num_epochs"),
            "learning_rate": card.get("learning_rate"),
            "batch_size": card.get("total_train_batch_size", card.get("train_batch_size")),
            "schedule": card.get("lr_scheduler_type"),
            "warmup": card.get("lr_scheduler_warmup_steps", card.get("lr_scheduler_warmup_ratio")),
            "label_smoothing": card.get("label_smoothing_factor"),
        }
    )


def _number(text: str) -> Any:
    for kind in (int, float):
        with suppress(ValueError):
            if math.isfinite(value := kind(text)):
                return value
    return text.strip()


def _from_arguments(path: Path) -> dict[str, Any]:
    """Unpickle `TrainingArguments`. Its properties would set up devices, so none is read."""
    if not path.is_file():
        return {}
    try:
        given = vars(torch.load(path, map_location="cpu", weights_only=False))
        processes = getattr(given.get("distributed_state"), "num_processes", 1)
        devices = max(given.get("_n_gpu", 1), 1) * processes
        batch = given["per_device_train_batch_size"] * given["gradient_accumulation_steps"]
        schedule = given["lr_scheduler_type"]
        found = {
            "epochs": given["num_train_epochs"] if given["max_steps"] <= 0 else None,
            "learning_rate": given["learning_rate"],
            "batch_size": batch * devices,
            "schedule": getattr(schedule, "value", schedule),
            "warmup": given["warmup_steps"] or given.get("warmup_ratio") or 0,
            "weight_decay": given["weight_decay"],
            "max_grad_norm": given["max_grad_norm"] or 0,
            "label_smoothing": given["label_smoothing_factor"],
        }
    except Exception as error:
        raise InputError(
            f"{path} cannot be read ({first_line(error)}). Move it out of the folder, and give "
            "the settings with --param."
        ) from error
    # The model that was saved may be an earlier one than the last.
    return _present(found) | ({"stop_epoch": None} if given.get("load_best_model_at_end") else {})
