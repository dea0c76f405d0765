"""Training a built-in model without differential privacy."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from leakgauge.data.records import Records
from leakgauge.data.schema import MIN_HOLDERS, Schema
from leakgauge.data.split_rule import SplitRule
from leakgauge.errors import InputError, first_line, listing
from leakgauge.messages import Message
from leakgauge.models.base import Recipe
from leakgauge.models.custom_fit import FunctionRecipe
from leakgauge.models.files import ModelArtifact
from leakgauge.models.loader import load_model
from leakgauge.models.presets import NETWORKS
from leakgauge.models.sklearn import builtin
from leakgauge.models.sklearn.files import estimator_artifact
from leakgauge.models.sklearn.model import SklearnModel, SklearnRecipe
from leakgauge.models.sklearn.split_record import record_split
from leakgauge.models.target import LoadOptions
from leakgauge.report.schema import ReportWarning
from leakgauge.stats.seeds import subseed


def portable_recipe(
    name: str, param: Mapping[str, object], device: str, records: Records
) -> Recipe:
    """Return the recipe for a built-in model that is to be saved, and so keeps no rare value."""
    if name not in NETWORKS:
        return SklearnRecipe(builtin.build_pipeline(name, records, param, portable=True))
    make = load_model(name, LoadOptions(param=param, device=device)).recipe
    assert make is not None
    recipe: Any = make(records)
    return replace(recipe, common_only=True)  # type: ignore[no-any-return]


def unused_columns(records: Records) -> list[ReportWarning]:
    """Warn of any columns that a saved model leaves out because their values are rare."""
    if not (names := [c.name for c in Schema.common(records).columns if not c.used]):
        return []
    message = Message("train.unused_columns", columns=listing(names), fewest=MIN_HOLDERS)
    return [ReportWarning(code="unused_columns", message=message)]


def fit_artifact(
    recipe: Any, records: Records, seed: int, split: SplitRule | None = None
) -> ModelArtifact:
    """Fit the recipe of a built-in network or an estimator, and return the model's files.

    `split` is the rule that chose `records` from a table, for the model to remember.
    """
    try:
        model = recipe.fit(records, subseed(seed, "target"))
    except InputError:
        raise
    except Exception as error:
        raise InputError(
            f"The model cannot be trained ({first_line(error)}). Check --param and --label."
        ) from error
    if isinstance(model, SklearnModel):
        record_split(model.estimator, split)
        return estimator_artifact(model)
    if isinstance(recipe, FunctionRecipe):
        raise InputError("--fit must return the trained model itself, so that it can be saved.")
    from leakgauge.models.torch.trained import TrainedNetwork

    return TrainedNetwork.of(model, recipe, records.classes).with_split(split).artifact(records)
