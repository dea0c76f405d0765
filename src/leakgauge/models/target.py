"""The model under audit."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from leakgauge.core.columns import Expected
from leakgauge.core.errors import InputError
from leakgauge.core.findings import Caution
from leakgauge.core.records import Records
from leakgauge.models.base import Model, Recipe

if TYPE_CHECKING:
    from leakgauge.privacy.guarantee import Guarantee


@dataclass(frozen=True, kw_only=True)
class Target:
    """A model and the way to train more like it. Each is made once the data is known.

    Attributes:
        fitted: None for a model that the audit trains itself.
        recipe: None for a model that cannot be trained again; `why_no_recipe` has the remedy.
        settings: The names of its settings, which tell what kind of model it is.
        inherited: Weights that references take over from the model and do not learn afresh.
        guarantee: What its training proved, according to its file.
        poisoned: The simulated attack that it was trained under, according to its file.
        guard: Keeps the user's own object as it was while their code runs.
    """

    name: str
    fitted: Callable[[Records], Model] | None
    recipe: Callable[[Records], Recipe] | None
    why_no_recipe: str = ""
    expected: Expected = field(default_factory=Expected)
    settings: Sequence[str] = ()
    is_network: bool = False
    inherited: Sequence[str] = ()
    sha256: str | None = None
    cautions: Sequence[Caution] = ()
    guarantee: "Guarantee | None" = None
    poisoned: str | None = None
    guard: Callable[[], AbstractContextManager[None]] = nullcontext


def refuse_poisoned(name: str, attack: str | None) -> None:
    """Stop a model from a poisoning simulation on its way to a release."""
    if attack is not None:
        raise InputError(
            f"{name} was poisoned on purpose, in a simulation with --attack {attack}, and is not "
            "for use. Train it again without --attack."
        )
