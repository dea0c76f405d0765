"""A loaded model under audit, and the options that it is loaded with."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

from leakgauge.data.input_spec import InputSpec
from leakgauge.data.records import Records
from leakgauge.errors import InputError
from leakgauge.messages import Message
from leakgauge.models.base import Model, Recipe

if TYPE_CHECKING:
    from leakgauge.data.schema import Schema
    from leakgauge.data.split_rule import SplitRule
    from leakgauge.dp.guarantee import Guarantee


@dataclass(frozen=True, kw_only=True)
class LoadOptions:
    """What the user gave beside `--model`.

    Attributes:
        param: Settings of a built-in model.
        weights: A state_dict or a file, for the user's own network.
        fit: The function that trains such a model, or "file.py:name".
        trust_pickle: Allow formats that can run any code when they are loaded.
        trust_type: Further types to allow in a .skops file.
        seed: Draws the first weights of a network that is built from the user's class.
        allow_checkpoint: Accept the checkpoint of a `train` run in place of its model.
    """

    param: Mapping[str, object] = field(default_factory=dict)
    weights: Any = None
    fit: Any = None
    device: str = "cpu"
    trust_pickle: bool = False
    trust_type: Sequence[str] = ()
    seed: int = 0
    allow_checkpoint: bool = False


class ModelWarning(NamedTuple):
    """Something that the report must say about a model, with the warning's stable code."""

    code: str
    message: Message


@dataclass(frozen=True, kw_only=True)
class TargetModel:
    """A model and the way to train more like it. Each is made once the data is known.

    Attributes:
        fitted: None for a model that the audit trains itself.
        recipe: None for a model that cannot be trained again; `why_no_recipe` has the remedy.
        recipe_source: A sentence that says where the recipe came from.
        settings: The names of its settings, which tell what kind of model it is.
        inherited: Weights that references take over from the model and do not learn afresh.
        guarantee: What its training proved, according to its file.
        poisoned: The simulated attack that it was trained under, according to its file.
        split: How a fifth of its table was held out, according to its file.
        exact_encoding: A network's, if it holds the exact means of its training rows.
        guard: Keeps the user's own object as it was while their code runs.
    """

    name: str
    fitted: Callable[[Records], Model] | None
    recipe: Callable[[Records], Recipe] | None
    why_no_recipe: str = Message("models.no_recipe.kind")
    recipe_source: Message | None = None
    expected: InputSpec = field(default_factory=InputSpec)
    settings: Sequence[str] = ()
    is_network: bool = False
    inherited: Sequence[str] = ()
    sha256: str | None = None
    warnings: Sequence[ModelWarning] = ()
    guarantee: "Guarantee | None" = None
    poisoned: str | None = None
    split: "SplitRule | None" = None
    exact_encoding: "Schema | None" = None
    guard: Callable[[], AbstractContextManager[None]] = nullcontext


def refuse_poisoned(name: str, attack: str | None) -> None:
    """Stop a model from a poisoning simulation on its way to a release."""
    if attack is not None:
        raise InputError(
            f"{name} was poisoned on purpose, in a simulation with --attack {attack}, and is not "
            "for use. Train it again without --attack."
        )
