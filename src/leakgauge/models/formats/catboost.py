"""CatBoost's own model: any of its fitted classes, or the .cbm file that `save_model` writes.

The file holds its training settings and its labels, and its categories only as hashes.
"""

import json
import re
from collections.abc import Mapping
from dataclasses import replace
from inspect import signature
from io import BytesIO
from typing import Any

import numpy as np
import pandas as pd

from leakgauge.data.input_spec import ColumnSpec, InputSpec
from leakgauge.data.records import Features, is_sparse
from leakgauge.data.tables.numerals import MARKERS
from leakgauge.errors import InputError, quote, suggestion
from leakgauge.messages import Message
from leakgauge.models.formats.booster import BoosterLayout, NativeBooster
from leakgauge.models.formats.booster_adapter import (
    BoosterAdapter,
    booster_target,
    refuse_objective,
)
from leakgauge.models.formats.confinement import confined
from leakgauge.models.target import LoadOptions, TargetModel
from leakgauge.stats.arrays import Floats, Values

_CLASSIFYING = ("Logloss", "CrossEntropy", "MultiClass", "MultiClassOneVsAll", "Focal")
_REGRESSING = (
    *("RMSE", "MAE", "Quantile", "LogLinQuantile", "Poisson", "MAPE", "Lq", "Expectile"),
    *("Huber", "Tweedie", "LogCosh"),
)
_CUSTOM = "PythonUserDefinedPerObject"
# These belong to one run or to its labels. The validation set that stopped it is not at hand.
_NOT_REPEATED = re.compile(
    r"od_.*|early_stopping_rounds|.*best_model.*|.*_metric|metric_period|eval_fraction|verbose"
    r"|silent|logging_level|thread_count|random_s(eed|tate)|metadata|class(es_count|_names)"
    r"|target_border|gpu_.*|.*_features"
)
# CatBoost chooses these by the number of rows or of rounds, which differ for a reference.
_CHOSEN = (
    *("loss_function", "learning_rate", "depth", "l2_leaf_reg", "leaf_estimation_iterations"),
    "max_ctr_complexity",
)
_NOTE = "leakgauge_export"


class CatBoostBooster(NativeBooster):
    library, suffixes = "catboost", (".cbm",)

    @classmethod
    def parse(cls, content: bytes) -> Any:
        from catboost import CatBoost, CatBoostClassifier, CatBoostRegressor

        classifies = len(CatBoost().load_model(stream=BytesIO(content)).classes_) > 0
        kind = CatBoostClassifier if classifies else CatBoostRegressor
        return kind().load_model(stream=BytesIO(content))

    def serialise(self, suffix: str) -> bytes:
        return bytes(self.booster_._serialize_model())

    def read_note(self) -> str:
        return str(self.booster_.get_metadata().get(_NOTE, ""))

    def write_note(self, note: str) -> None:
        self.booster_.get_metadata()[_NOTE] = note

    @property
    def _worded(self) -> list[int]:
        return [*self.settings.get("cat_features", ()), *self.settings.get("text_features", ())]

    @property
    def expected(self) -> InputSpec:
        expected, names, labels = super().expected, self.layout.names, self.layout.labels
        # CatBoost takes no missing category, so a "?" or an "NA" was one of its own.
        as_written = ColumnSpec(known=tuple(sorted(MARKERS - {""})))
        forms = {names[at]: as_written for at in self._worded} if names else {}
        classes = None if labels is None else np.array(labels)
        return replace(expected, forms={**expected.forms, **forms}, classes=classes)

    def encode(self, x: Features) -> Features:
        """`x` with its categories as the texts that CatBoost hashes. A missing one is "nan"."""
        if is_sparse(x) or not self._worded:
            return super().encode(x)
        x = super().encode(
            x if isinstance(x, pd.DataFrame) else pd.DataFrame(x, columns=self.layout.names)
        )
        for at in self._worded:
            codes, distinct = pd.factorize(x.iloc[:, at])
            whole = (int(v) if isinstance(v, float) and v.is_integer() else v for v in distinct)
            x.isetitem(at, np.array([*map(str, whole), "nan"], dtype=object)[codes])
        return x

    def _train(self, x: Features, y: Values, weight: Floats | None) -> Any:
        from catboost import CatBoost

        settings = confined(self.library, self.settings) | {"logging_level": "Silent"}
        # References are trained side by side, and CatBoost does not heed a limit on threads.
        settings |= {"random_seed": self.random_state or 0, "thread_count": 1}
        if str(settings["loss_function"]).startswith("MultiClass"):
            settings["classes_count"] = self.layout.classes
        return CatBoost(settings).fit(x, y, sample_weight=weight)

    def _predict(self, x: Features) -> tuple[Floats, bool]:
        linked = str(self.settings["loss_function"]).startswith(("Poisson", "Tweedie"))
        kind = "Exponent" if linked else "RawFormulaVal"
        if str(self.settings["loss_function"]) == "MultiClassOneVsAll":
            kind = "Probability"
        outputs = self.booster_.predict(x, prediction_type=kind, thread_count=1)
        return outputs, kind == "RawFormulaVal"


class CatBoostAdapter(BoosterAdapter):
    suffixes = CatBoostBooster.suffixes
    estimator = CatBoostBooster
    object_class = "catboost.core.CatBoost"
    saved_by = "CatBoost's save_model"

    def accepts(self, source: object) -> bool:
        # One that is not fitted is a recipe, like any other estimator.
        return super().accepts(source) and getattr(source, "is_fitted", lambda: True)()

    def target(self, booster: Any, name: str, options: LoadOptions) -> TargetModel:
        own = CatBoostBooster.parse(bytes(booster._serialize_model()))
        given = json.loads(own.get_metadata().get("params", "{}")).get("flat_params")
        chosen = own.get_all_params() if given else {}
        usual = {0: "RMSE", 2: "Logloss"}.get(len(own.classes_), "MultiClass")
        objective = chosen.get("loss_function", usual)
        kind = objective.partition(":")[0]
        if kind not in (*_CLASSIFYING, *_REGRESSING, _CUSTOM):
            raise refuse_objective(name, kind)
        settings = {
            key: value
            for key, value in confined("catboost", given or {}).items()
            if not _NOT_REPEATED.fullmatch(key) or key == "ignored_features"
        }
        settings |= {key: chosen[key] for key in _CHOSEN if key in chosen}
        settings |= {"loss_function": objective, "iterations": own.tree_count_}
        for role in ("cat", "text", "embedding"):
            if columns := getattr(own, f"get_{role}_feature_indices")():
                settings[f"{role}_features"] = list(columns)
        model = CatBoostBooster(_layout(own, kind), **(settings | _by_main_name(options.param)))
        model.booster_ = own
        left_out = [key for key in ("input_borders",) if key in (given or ())]
        target = booster_target(model, name, options, stored=bool(given), left_out=left_out)
        if kind == _CUSTOM:
            return replace(target, recipe=None, why_no_recipe=Message("boosters.no_recipe.custom"))
        return target


def _layout(model: Any, objective: str) -> BoosterLayout:
    names, labels = tuple(model.feature_names_), tuple(np.asarray(model.classes_).tolist())
    classifies = bool(labels) or objective in _CLASSIFYING
    return BoosterLayout(
        # CatBoost makes these up for an array.
        names=None if names == tuple(map(str, range(len(names)))) else names,
        count=len(names),
        categories={},
        task=None
        if objective == "CrossEntropy"
        else "classification"
        if classifies
        else "regression",
        classes=max(len(labels), 2),
        labels=None if labels == tuple(range(len(labels))) else labels,
    )


def _by_main_name(param: Mapping[str, object]) -> dict[str, Any]:
    from catboost import CatBoostClassifier
    from catboost.core import _process_synonyms

    known = signature(CatBoostClassifier).parameters
    for name in param.keys() - known.keys():
        raise InputError(f"--param {quote(name)} is unknown to CatBoost. {suggestion(name, known)}")
    settings = dict(param)
    _process_synonyms(settings)
    return settings
