"""Training a built-in model without differential privacy."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from leakgauge.core.errors import InputError, first_line, listing
from leakgauge.core.findings import Caution
from leakgauge.core.records import Records
from leakgauge.core.seeds import subseed
from leakgauge.data.schema import MIN_HOLDERS, Schema
from leakgauge.models.base import Recipe
from leakgauge.models.options import ModelOptions
from leakgauge.models.resolve import NETWORKS, resolve
from leakgauge.models.saved import Product
from leakgauge.models.scikit import builtin
from leakgauge.models.scikit.adapter import ScikitModel, ScikitRecipe


def recipe_of(name: str, param: Mapping[str, object], device: str, records: Records) -> Recipe:
    """The recipe of a built-in model that is to be saved, and so keeps no rare value."""
    if name not in NETWORKS:
        return ScikitRecipe(builtin.build(name, records, param, portable=True))
    make = resolve(name, ModelOptions(param=param, device=device)).recipe
    assert make is not None
    recipe: Any = make(records)
    return replace(recipe, common_only=True)  # type: ignore[no-any-return]


def unused_columns(records: Records) -> list[Caution]:
    """The warning for columns that a saved model leaves out."""
    if not (names := [c.name for c in Schema.common(records).columns if not c.used]):
        return []
    message = (
        f"The model does not use {listing(names)}: fewer than {MIN_HOLDERS} records or people hold "
        "their values, which the model's file would give away."
    )
    return [Caution(code="unused_columns", message=message)]


def fit_plainly(recipe: Any, records: Records, seed: int) -> Product:
    """`recipe` is a built-in network's or an estimator's."""
    try:
        model = recipe.fit(records, subseed(seed, "target"))
    except InputError:
        raise
    except Exception as error:
        raise InputError(
            f"The model cannot be trained ({first_line(error)}). Check --param and --label."
        ) from error
    if isinstance(model, ScikitModel):
        return Product.of_estimator(model)
    from leakgauge.models.neural.trained import Network

    return Network.of(model, recipe, records.classes).artifact(records)
