"""XGBoost's own model: a `Booster`, or the .json or .ubj file that `save_model` writes.

A booster knows its training settings only in the process that trained it. A file has its objective,
and what its trees show.
"""

import json
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any, Self

import numpy as np
import pandas as pd

from leakgauge.data.input_spec import ColumnSpec, InputSpec, Task
from leakgauge.data.records import Features
from leakgauge.errors import InputError, quote, suggestion
from leakgauge.messages import Message
from leakgauge.models.formats.booster import BoosterLayout, Categories, NativeBooster
from leakgauge.models.formats.booster_adapter import (
    BoosterAdapter,
    booster_target,
    refuse_objective,
)
from leakgauge.models.formats.confinement import confined
from leakgauge.models.target import LoadOptions, TargetModel
from leakgauge.models.trees.xgboost import category_list, configured_settings, stored_categories
from leakgauge.models.trees.xgboost_settings import shown_settings
from leakgauge.stats.arrays import Floats, Values

_ALIASES = {
    "eta": "learning_rate",
    "lambda": "reg_lambda",
    "alpha": "reg_alpha",
    "min_split_loss": "gamma",
    "num_boost_round": "n_estimators",
}
_NOT_IN_CONFIG = ("n_estimators", "objective", "booster", "base_score", "missing")
_NOT_REPEATED = ("num_trees", "process_type", "updater", "updater_seq", *_ALIASES)
_NOTE, _SETTINGS = "leakgauge_export", "leakgauge_settings"


class XGBoostBooster(NativeBooster):
    """Beside XGBoost's settings, it takes `n_estimators`, `best_iteration` and `missing`."""

    library, suffixes = "xgboost", (".json", ".ubj")

    @classmethod
    def parse(cls, content: bytes) -> Any:
        from xgboost import Booster

        if not content.lstrip().startswith(b"{") or b"learner" not in content:
            raise ValueError("it is not an XGBoost model")
        if content.lstrip()[1:].lstrip().startswith(b'"'):
            _check_trees(json.loads(content)["learner"])
        booster = Booster(model_file=bytearray(content))
        _check_trees(_learner(booster))
        return booster

    def serialise(self, suffix: str) -> bytes:
        return bytes(self.booster_.save_raw(suffix.lstrip(".")))

    def read_note(self) -> str:
        return self.booster_.attr(_NOTE) or ""

    def write_note(self, note: str) -> None:
        # The trees of an exported model no longer show the settings, and the attacks need them.
        self.booster_.set_attr(**{_NOTE: note, _SETTINGS: json.dumps(self.settings)})

    def matrix(self, x: Features) -> Any:
        """Encoded records as a `DMatrix` of category codes, which XGBoost takes as they are."""
        from xgboost import DMatrix

        if isinstance(x, pd.DataFrame):
            columns = (
                c.cat.codes.where(c.notna()) if c.dtype == "category" else c for _, c in x.items()
            )
            x = np.column_stack([c.to_numpy(np.float32, na_value=np.nan) for c in columns])
        return DMatrix(
            x,
            missing=self.settings.get("missing", np.nan),
            feature_names=self.booster_.feature_names,
            feature_types=self.booster_.feature_types,
        )

    def _train(self, x: Features, y: Values, weight: Floats | None) -> Any:
        import xgboost

        settings = confined(self.library, self.settings) | {"verbosity": 0}
        settings["seed"] = self.random_state or 0
        rounds, best = settings.pop("n_estimators"), settings.pop("best_iteration", None)
        kinds = settings.pop("feature_types", None)
        data = xgboost.DMatrix(
            x,
            y,
            weight=weight,
            missing=settings.pop("missing", np.nan),
            feature_types=None if isinstance(x, pd.DataFrame) and self.layout.categories else kinds,
            enable_categorical=True,
        )
        booster = xgboost.train(settings, data, rounds)
        if best is not None:
            booster.set_attr(best_iteration=str(min(best, rounds - 1)))
        return booster

    def _predict(self, x: Features) -> tuple[Floats, bool]:
        raw, best = self.layout.labels is not None, self.settings.get("best_iteration")
        rounds = 0 if best is None else min(best + 1, self.booster_.num_boosted_rounds())
        return self.booster_.predict(self.matrix(x), raw, iteration_range=(0, rounds)), raw

    @property
    def _categorical(self) -> list[int]:
        return [at for at, kind in enumerate(self.booster_.feature_types or ()) if kind == "c"]

    @property
    def expected(self) -> InputSpec:
        if self.layout.categories is not None:
            return super().expected
        names, form = self.layout.names or (), ColumnSpec(kind="category", pandas_category=True)
        return replace(super().expected, forms={names[at]: form for at in self._categorical})

    def with_columns_of(self, x: Features) -> Self:
        """Before 3.1 XGBoost saved no categories, and since then it garbles all but ASCII ones."""
        if self.layout.categories is not None:
            return self
        stored, categories = stored_categories(self.booster_), {}
        for at in self._categorical:
            column = x.iloc[:, at] if isinstance(x, pd.DataFrame) else pd.Series()
            own = column.astype("category").cat.categories.tolist()
            if at in stored:
                own = _recovered(own, *stored[at])
            if not own:
                name = quote(self.booster_.feature_names[at])
                raise InputError(
                    f"The model does not hold the categories of {name} in a form that can be read. "
                    "Give the column pandas' category type as in training, or train with XGBoost "
                    "3.1 or later and categories in ASCII."
                )
            categories[at] = own
        return self.with_layout(categories=categories)


class XGBoostAdapter(BoosterAdapter):
    suffixes = XGBoostBooster.suffixes
    estimator = XGBoostBooster
    object_class = "xgboost.core.Booster"
    saved_by = "XGBoost's save_model"

    def accepts(self, source: object) -> bool:
        return super().accepts(source) or _has_forgotten_its_settings(source)

    def target(self, booster: Any, name: str, options: LoadOptions) -> TargetModel:
        wrapped = hasattr(booster, "get_booster")
        booster = booster.get_booster() if wrapped else booster
        own = XGBoostBooster.parse(bytes(booster.save_raw("ubj")))
        learner = _learner(own)
        objective, general = learner["objective"]["name"], learner["learner_model_param"]
        if objective.startswith(("rank:", "survival:")) or int(general.get("num_target", 1)) > 1:
            raise refuse_objective(name, objective)
        ensemble = learner["gradient_booster"]
        trees = ensemble.get("gbtree", ensemble)["model"]
        shown = shown_settings(trees) if "trees" in trees else {}
        settings = {"booster": ensemble["name"], "objective": objective} | shown
        settings["n_estimators"] = own.num_boosted_rounds()
        for section in learner["objective"].values():
            settings |= _typed(section) if isinstance(section, dict) else {}
        if general.get("boost_from_average") == "0":
            settings |= _typed({"base_score": general["base_score"]})
        # A booster predicts with all its trees, and scikit-learn's classes stop at the best one.
        if own.attr("best_iteration") and (wrapped or own.attr("scikit_learn")):
            settings["best_iteration"] = int(own.attr("best_iteration"))
        layout = _layout(own, objective, int(general["num_class"]))
        if "c" in (own.feature_types or ()) and layout.names is None:
            settings["feature_types"] = own.feature_types
        known = _known_settings(booster, own)
        given = _by_main_name(options.param, configured_settings(own))
        _check_against_trees(given, shown, name)
        model = XGBoostBooster(layout, **(settings | known | given))
        model.booster_ = own
        target = booster_target(model, name, options, stored=bool(known))
        seen = ", ".join(
            f"{key}={shown[key]}" for key in ("max_depth", "learning_rate") if key in shown
        )
        return (
            replace(target, why_no_recipe=Message("boosters.no_recipe.shown", shown=seen))
            if seen
            else target
        )


def _learner(booster: Any) -> dict[str, Any]:
    return dict(json.loads(booster.save_raw("json"))["learner"])


def _layout(booster: Any, objective: str, classes: int) -> BoosterLayout:
    task: Task | None = None if objective == "reg:logistic" else "regression"
    if objective.startswith(("binary:", "multi:")):
        task = "classification"
    names, stored = booster.feature_names, stored_categories(booster)
    categories: Categories | None = {at: category_list(*own) for at, own in stored.items()}
    garbled = any(lengths and min(values) < 0 for lengths, values in stored.values())
    if names and (garbled or len(stored) < (booster.feature_types or []).count("c")):
        categories = None
    return BoosterLayout(
        names=tuple(names) if names else None,
        count=booster.num_features(),
        categories=categories,
        task=task,
        classes=max(classes, 2),
    )


def _recovered(found: list[Any], lengths: list[int], values: list[Any]) -> list[Any]:
    """A column's categories as stored or, if garbled, as `found` in the data if they agree."""
    if not lengths or min(values) >= 0:
        return category_list(lengths, values)
    found = [str(each) for each in found[: len(lengths)]]
    start = bytes(value % 256 for value in values)
    agree = list(map(len, found)) == lengths and "".join(found).encode().startswith(start)
    return found if agree else []


def _typed(texts: Mapping[str, Any]) -> dict[str, Any]:
    """Settings as XGBoost prints them, with its single-precision numbers as they were typed."""
    settings = {}
    for name, value in texts.items():
        with suppress(ValueError, TypeError):
            value = json.loads(value, parse_float=lambda text: float(str(np.float32(text))))
        settings[name] = value[0] if isinstance(value, list) and len(value) == 1 else value
    return settings | {k: v for k, v in texts.items() if k.endswith("_constraints")}


def _known_settings(booster: Any, reloaded: Any) -> dict[str, Any]:
    """The training settings of a booster that was trained in this process, or exported."""
    own = configured_settings(booster)
    with suppress(ValueError, TypeError):
        noted = dict(json.loads(booster.attr(_SETTINGS)))
        return {k: v for k, v in noted.items() if k in {*own, "missing"} - {*_NOT_REPEATED}}
    # Training with all the defaults still leaves a metric behind.
    if (
        own == configured_settings(reloaded)
        and not json.loads(booster.save_config())["learner"]["metrics"]
    ):
        return {}
    return {k: v for k, v in _typed(own).items() if k not in _NOT_REPEATED and v not in ("", "()")}


def _has_forgotten_its_settings(source: Any) -> bool:
    """Whether this is a scikit-learn class into which a file was loaded, with no settings given."""
    if "XGBModel" not in (base.__name__ for base in type(source).__mro__) or not hasattr(
        source, "_Booster"
    ):
        return False
    if (
        source.booster != "gbtree"
        or source.n_estimators
        or source.learning_rate
        or source.max_depth
    ):
        return False
    booster = source.get_booster()
    shown = shown_settings(_learner(booster)["gradient_booster"]["model"])
    own = _typed(configured_settings(booster))
    differs = any(shown.get(key, own[key]) != own[key] for key in ("learning_rate", "max_depth"))
    unknown = not json.loads(booster.save_config())["learner"]["metrics"]
    return unknown and (differs or booster.num_boosted_rounds() != source.get_num_boosting_rounds())


def _by_main_name(param: Mapping[str, object], configured: Mapping[str, Any]) -> dict[str, Any]:
    known = [*configured, *_NOT_IN_CONFIG, *_ALIASES]
    for name in param.keys() - known:
        raise InputError(
            f"--param {quote(name)} is not one of this model's settings. {suggestion(name, known)}"
        )
    return {_ALIASES.get(name, name): value for name, value in param.items()}


def _check_against_trees(given: Mapping[str, Any], shown: Mapping[str, Any], name: str) -> None:
    """Refuse a setting that the trees rule out: the attacks on them would replay it wrongly."""
    for key in (
        given.keys() & shown.keys() & {"learning_rate", "reg_lambda", "reg_alpha", "max_depth"}
    ):
        value, seen = given[key], shown[key]
        if not isinstance(value, int | float):
            fits = False
        elif key == "max_depth":
            fits = not 0 < value < seen
        else:
            fits = bool(np.isclose(value, seen, rtol=0.02, atol=0.02 * (key != "learning_rate")))
        if not fits:
            raise InputError(
                f"--param {key}={value} does not fit {name}, whose trees show {seen}. Give the "
                "settings that it was trained with."
            )


def _check_trees(learner: Mapping[str, Any]) -> None:
    """Refuse nodes that point outside their tree or in a circle. XGBoost follows them unchecked."""
    ensemble = learner["gradient_booster"]
    columns = int(learner["learner_model_param"]["num_feature"])
    for tree in ensemble.get("gbtree", ensemble)["model"].get("trees", ()):
        left, right = np.array(tree["left_children"]), np.array(tree["right_children"])
        children = np.append(left[left != -1], right[left != -1])
        feature = np.array(tree["split_indices"])[left != -1]
        linked = (
            len(set(children)) == len(children) and ((children > 0) & (children < len(left))).all()
        )
        if not linked or ((feature < 0) | (feature >= columns)).any():
            raise ValueError("a tree names a node or a column that it does not have")
