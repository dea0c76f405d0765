"""What the adapters of XGBoost's, LightGBM's and CatBoost's own formats share."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np
from sklearn.base import clone

from leakgauge.data.records import Records
from leakgauge.errors import InputError, first_line, listing, require
from leakgauge.messages import Message
from leakgauge.models.adapter import FileAdapter
from leakgauge.models.files import ModelFile
from leakgauge.models.formats.booster import NativeBooster
from leakgauge.models.formats.class_order import infer_labels, numbered_labels
from leakgauge.models.formats.confinement import outside_settings
from leakgauge.models.scrubbing.scrub import ScrubbingRecipe, recorded_strength
from leakgauge.models.sklearn.model import SklearnModel, SklearnRecipe
from leakgauge.models.survival import refuse_survival_objective
from leakgauge.models.target import LoadOptions, ModelWarning, TargetModel


class BoosterAdapter(FileAdapter):
    """A boosting library's model, as its own file or as its own object.

    Attributes:
        object_class: The name of the library's class, or of a base of it.
        saved_by: The call that writes its file.
    """

    takes_param = True
    estimator: ClassVar[type[NativeBooster]]
    object_class: ClassVar[str]
    saved_by: ClassVar[str]

    def accepts(self, source: object) -> bool:
        bases = {f"{base.__module__}.{base.__name__}" for base in type(source).__mro__}
        return self.object_class in bases or super().accepts(source)

    def load_predictor(self, file: ModelFile, options: LoadOptions) -> Any:
        fitted = self.load(file, options).fitted
        assert fitted is not None
        model = fitted(Records(x=np.zeros((0, 0)), y=np.zeros(0), classes=None))
        assert isinstance(model, SklearnModel)
        return model.estimator

    def _parse(self, file: ModelFile) -> Any:
        require("boosters", self.estimator.library)
        try:
            return self.estimator.parse(file.content)
        except MemoryError:
            raise
        except Exception as error:
            raise InputError(
                f"{file.name} cannot be loaded ({first_line(error)}). Check that it is whole, and "
                f"that {self.saved_by} wrote it."
            ) from error

    def load(self, source: Any, options: LoadOptions) -> TargetModel:
        is_file = isinstance(source, ModelFile)
        name = source.name if is_file else type(source).__name__
        if outside := outside_settings(self.estimator.library, options.param):
            raise InputError(
                f"--param {listing(outside)} could make training use files, devices or other "
                "machines. Leave it out, or train the references yourself with --fit."
            )
        booster = self._parse(source) if is_file else source
        return self.target(booster, name, options)

    @abstractmethod
    def target(self, booster: Any, name: str, options: LoadOptions) -> TargetModel:
        """Make a target of the library's object, which is left as it is."""


def booster_target(
    booster: NativeBooster,
    name: str,
    options: LoadOptions,
    *,
    stored: bool,
    left_out: Sequence[str] = (),
) -> TargetModel:
    """A fitted booster as a target whose references are trained with its settings.

    Args:
        stored: Whether those came with the model. If not, there is no recipe without `--param`.
        left_out: Settings that shaped the model and that a reference may not use.
    """
    steps, warnings = recorded_strength(booster), []
    if left_out and options.fit is None:
        message = Message("boosters.left_out", name=name, settings=listing(left_out))
        warnings.append(ModelWarning("settings_left_out", message))

    def matched(records: Records) -> NativeBooster:
        """The booster with its columns and labels, which only the data may tell."""
        model, layout = booster.with_columns_of(records.x), booster.layout
        classifies = records.classes is not None or layout.task == "classification"
        if layout.labels is not None or not classifies:
            return model
        numbers = model.with_layout(labels=tuple(range(layout.classes)))
        if records.classes is None:
            return numbers
        labels = numbered_labels(records, layout.classes)
        if labels is None:
            labels = infer_labels(records, layout.classes, numbers.predict_proba, name)
            message = Message("boosters.class_order", name=name, labels=listing(labels, most=20))
            if (warning := ModelWarning("class_order", message)) not in warnings:
                warnings.append(warning)
        return model.with_layout(labels=labels)

    def fitted(records: Records) -> SklearnModel:
        model = matched(records)
        return SklearnModel(model, getattr(model, "classes_", None))

    def recipe(records: Records) -> SklearnRecipe:
        fresh = clone(matched(records))
        return ScrubbingRecipe(fresh, steps) if steps else SklearnRecipe(fresh)

    given = listing(options.param)
    if not stored:
        source = Message("boosters.recipe.param", given=given)
    elif options.param:
        source = Message("boosters.recipe.stored_and_param", given=given)
    else:
        source = Message("boosters.recipe.stored")
    target = TargetModel(
        name=name,
        fitted=fitted,
        recipe=None,
        why_no_recipe=Message("boosters.no_recipe.stored"),
        expected=booster.expected,
        settings=list(booster.settings),
        warnings=warnings,
    )
    return (
        replace(target, recipe=recipe, recipe_source=source) if stored or options.param else target
    )


def refuse_objective(name: str, objective: str) -> InputError:
    """The error for a model that ranks, predicts survival or has several outputs."""
    refuse_survival_objective(objective, name)
    return InputError(
        f"{name} has the objective {objective}, so it gives neither one class nor one number for "
        "a record. Audit a function that gives one of them, with --fit and --release predictions."
    )
