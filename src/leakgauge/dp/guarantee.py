"""The differential-privacy guarantee that is stored with a model, and checks on its settings."""

import json
from pathlib import Path
from typing import Literal

from pydantic import Field

from leakgauge.dp import accounting
from leakgauge.dp.accounting import Ledger
from leakgauge.dp.entropy import Entropy
from leakgauge.errors import InputError
from leakgauge.messages import Message
from leakgauge.runtime import validation
from leakgauge.stats.estimate import FrozenModel, Text, is_none

COUNT_SHARE = 0.02
"""Of a run's ε, the share that counting its units costs."""
GUARANTEE_KEY = "guarantee"
"""The key of a guarantee in a .safetensors file's metadata, or in the model's card there."""
MODEL_METADATA_KEY = "leakgauge"

PersonUnit = Literal["person", "person at one client"]
"""The second is for a federation in which nobody can check that each person is at one client."""

_MAX_HEADER = 100_000_000


class Guarantee(FrozenModel):
    """An (ε, δ) guarantee, with the unit that it protects and the assumptions that it rests on."""

    epsilon: float
    """As computed from `ledger` when the model was saved, for those who read the file."""
    ledger: Ledger
    unit: Literal["record", "client"] | PersonUnit = "record"
    person_column: str | None = Field(default=None, exclude_if=is_none)
    """The column that said whose each record was, if the unit is a person."""
    units: int | None = None
    """About how many of them there are: counted with noise, unless it is listed as public."""
    public: tuple[Text, ...] = ()
    """What was taken as known to everyone, and is therefore not protected."""
    trusted: Text = Message("guarantee.threat.trusted")


def rough_count(units: int) -> int:
    """Round a count to two digits. That alone hides nothing: 1,249 and 1,251 round apart."""
    return int(float(f"{units:.2g}"))


def noisy_count(units: int, epsilon: float, entropy: Entropy) -> int:
    """Return a count with Laplace noise for (`epsilon`, 0)-DP, rounded to two digits.

    Enter the cost as `Ledger.pure`.

    It is never below the noise's own scale, so that a small set still gets a usable schedule.
    """
    return rough_count(round(max(units + entropy.laplace(1)[0] / epsilon, 1 / epsilon, 1)))


def is_plausible_count(units: int, counted: int, epsilon: float) -> bool:
    """Return whether `noisy_count` could have given `counted`. `epsilon` 0 means no noise."""
    return abs(units - counted) <= 0.05 * counted + (20 / epsilon if epsilon else 0)


def stored_guarantee(path: Path) -> tuple[Guarantee | None, dict[str, str]]:
    """Read the guarantee in a .safetensors file, if it has one, and the file's metadata."""
    try:
        # Only the header is read, and without the library, which is in an extra.
        with path.open("rb") as file:
            size = min(int.from_bytes(file.read(8), "little"), _MAX_HEADER)
            notes = json.loads(file.read(size))["__metadata__"]
        if MODEL_METADATA_KEY in notes:
            return Guarantee.model_validate(
                json.loads(notes[MODEL_METADATA_KEY])[GUARANTEE_KEY]
            ), notes
        return Guarantee.model_validate_json(notes[GUARANTEE_KEY]), notes
    except (OSError, ValueError, KeyError, TypeError, AttributeError, RecursionError):
        return None, {}


def check_epsilon(epsilon: object) -> float:
    value = validation.positive("--epsilon", epsilon, accounting.MAX_EPSILON)
    return _at_least("--epsilon", value, accounting.MIN_EPSILON)


def check_noise(noise: object) -> float:
    value = validation.positive("--noise", noise, accounting.MAX_NOISE)
    return _at_least("--noise", value, accounting.MIN_NOISE)


def check_delta(delta: object) -> float:
    return _at_least("--delta", validation.fraction("--delta", delta), accounting.MIN_DELTA)


def _at_least(flag: str, value: float, low: float) -> float:
    if value < low:
        raise InputError(f"{flag} must be at least {low:g} to be accounted for, not {value:g}.")
    return value
