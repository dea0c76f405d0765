"""What a saved network says about itself, as JSON in its .safetensors file.

It holds no hash of the data, no generator's state and, with a guarantee, no figure from the data
that is not noised or listed as public.
"""

import json
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Literal, Self

import numpy as np
from pydantic import Field, ValidationError
from safetensors import SafetensorError, safe_open
from safetensors import torch as safetensors
from torch import Tensor

from leakgauge.data.input_spec import InputSpec
from leakgauge.data.schema import Schema
from leakgauge.data.split_rule import SplitRule
from leakgauge.dp.accounting import GaussianEvent
from leakgauge.dp.calibration import Calibration
from leakgauge.dp.dpsgd.schedule import DpSgdSchedule
from leakgauge.dp.guarantee import MODEL_METADATA_KEY, Guarantee
from leakgauge.errors import InputError, first_line
from leakgauge.models.presets import NetworkConfig
from leakgauge.models.torch.hardening import NONE, Hardening
from leakgauge.stats.estimate import FrozenModel

FORMAT: Literal[1] = 1


class FederatedSchedule(FrozenModel):
    """How a federation trained. Its clients' epochs, batch size and rate are in the design."""

    clients: int = Field(ge=1)
    cohort: int = Field(ge=1)
    rounds: int = Field(ge=0)
    fedsgd: bool = False
    clip: float | None = Field(default=None, gt=0)
    """Of a record's gradient if there is an `entry`, and otherwise of a client's update."""
    entry: GaussianEvent | None = None
    """One round of DP-SGD, with the noise of all the cohort's clients together."""
    noise: float = Field(default=0.0, ge=0)
    """On the mean of clipped updates, in clipping norms."""


class ModelMetadata(FrozenModel):
    format: Literal[1] = FORMAT
    network: str
    """A built-in network, or the name of the user's own."""
    design: NetworkConfig
    encoding: Schema | None
    """Null for the user's own network, which takes its input as given."""
    classes: tuple[bool | int | float | str, ...] | None
    """The label that each output stands for. Null for regression."""
    centre: float = 0.0
    scale: float = Field(default=1.0, gt=0)
    """With `centre`, turns a regression's output into the label's unit."""
    start: str | None = None
    """The SHA-256 of the file of public weights that training started from."""
    schedule: DpSgdSchedule | None = None
    """Of DP-SGD. Null if the network was trained plainly."""
    calibration: Calibration | None = Field(default=None, exclude_if=lambda plan: plan is None)
    """Of a private classifier. A model's weights hold the result already, a checkpoint's do not."""
    guarantee: Guarantee | None = None
    averaging: FederatedSchedule | None = None
    """Null unless a federation trained it."""
    hardening: Hardening | None = None
    """Its defence against crafted inputs. It predicts through it, and references get the same."""
    poisoned: str | None = Field(default=None, exclude_if=lambda attack: attack is None)
    """The simulated poisoning attack that it was trained under. Such a model is not for use."""
    split: SplitRule | None = Field(default=None, exclude_if=lambda rule: rule is None)
    """How a fifth of its table was held out. Absent if it was trained with a holdout file."""

    @property
    def is_user_module(self) -> bool:
        return self.encoding is None

    @property
    def expected(self) -> InputSpec:
        columns = self.encoding.expected if self.encoding else InputSpec()
        return replace(
            columns,
            task="regression" if self.classes is None else "classification",
            classes=None if self.classes is None else np.array(self.classes),
            rare_classes_omitted=self.guarantee is not None,
        )

    def with_defence(self, defence: Hardening) -> Self:
        return self if defence.kind == NONE else self.model_copy(update={"hardening": defence})


def pack_safetensors(
    tensors: Mapping[str, Tensor], metadata: ModelMetadata | None = None, **notes: str
) -> bytes:
    # Copies, since the format refuses tensors that share memory.
    own = {name: value.detach().cpu().contiguous().clone() for name, value in tensors.items()}
    return safetensors.save(
        own, {MODEL_METADATA_KEY: metadata.model_dump_json(), **notes} if metadata else None
    )


def read_metadata(path: Path) -> ModelMetadata | None:
    """The card in a file's header, if it has one that can be read. No weights are loaded."""
    try:
        with safe_open(path, "pt") as file:
            return ModelMetadata.model_validate_json((file.metadata() or {})[MODEL_METADATA_KEY])
    except (SafetensorError, OSError, ValidationError, KeyError):
        return None


def unpack_safetensors(
    content: bytes, name: str
) -> tuple[dict[str, Tensor], ModelMetadata | None, dict[str, str]]:
    """The tensors, the card if there is one, and any further notes."""
    try:
        tensors = safetensors.load(content)
        # The library reads metadata only from a file on disk, where a sealed model never is.
        header = json.loads(content[8 : 8 + int.from_bytes(content[:8], "little")])
        notes = header.get("__metadata__") or {}
        if (text := notes.pop(MODEL_METADATA_KEY, None)) is None:
            return tensors, None, notes
        if json.loads(text)["format"] != FORMAT:
            raise InputError(f"{name} was saved by a newer leakgauge. Upgrade to read it.")
        return tensors, ModelMetadata.model_validate_json(text), notes
    except InputError:
        raise
    except (SafetensorError, ValidationError, ValueError, KeyError, TypeError) as error:
        raise InputError(
            f"{name} cannot be loaded ({first_line(error)}). Check that it is whole."
        ) from error
