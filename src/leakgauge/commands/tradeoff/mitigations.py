"""The mitigations to try on a model, and training it again with one."""

import inspect
import itertools
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from importlib.util import find_spec
from typing import Any, Self

from sklearn.base import clone

from leakgauge.commands.groups import PrivacyOptions
from leakgauge.commands.tradeoff.private_trees import (
    OFFERED_EPSILON,
    is_tree_model,
    train_private_trees,
)
from leakgauge.commands.train.plain import fit_artifact, portable_recipe
from leakgauge.commands.train.private_warnings import rare_classes
from leakgauge.commands.train.request import PrivacyBudget, TrainRequest
from leakgauge.data.records import Records
from leakgauge.data.split_rule import SplitRule
from leakgauge.dp.guarantee import check_epsilon
from leakgauge.errors import InputError, quote, suggestion
from leakgauge.messages import Message
from leakgauge.models import files
from leakgauge.models.base import Model, Recipe
from leakgauge.models.boosting.model import BoostingRecipe
from leakgauge.models.boosting.training import is_table
from leakgauge.models.custom_fit import FunctionRecipe
from leakgauge.models.loader import load_model
from leakgauge.models.presets import BUILT_IN
from leakgauge.models.scrubbing.scrub import recorded_strength
from leakgauge.models.sklearn import adapter, builtin
from leakgauge.models.sklearn.files import estimator_artifact
from leakgauge.models.sklearn.model import SklearnModel, SklearnRecipe, final_step
from leakgauge.models.target import LoadOptions, TargetModel
from leakgauge.models.torch.adapter import is_user_module
from leakgauge.models.user_code import WEIGHT_KEYWORD
from leakgauge.runtime import validation
from leakgauge.runtime.parallel import limit_threads
from leakgauge.runtime.progress import Progress

MAX_SETTINGS = 64
EPSILON, DATA = "epsilon", "data"

_TREE_COUNTS = ("n_estimators", "max_iter", "num_iterations", "iterations")
# Weights make the members of a rare class count for more, and so stand out.
_NO_CLASS_WEIGHTS = {
    "class_weight": None,
    "scale_pos_weight": 1,
    "is_unbalance": False,
    "auto_class_weights": None,
}
# By setting: the values to try first, and stronger ones for when none of those passes.
_DEFAULT_VALUES: Mapping[str, tuple[Sequence[Any], Sequence[Any]]] = {
    "min_samples_leaf": ((10, 30, 100), (250, 600)),
    "min_child_samples": ((100, 300), (1000,)),
    "min_data_in_leaf": ((100, 300), (1000,)),
    "l2_leaf_reg": ((100,), (1000,)),
    "depth": ((4,), (2,)),
    "min_child_weight": ((20, 100), (500,)),
    "max_depth": ((12, 8, 4), (2,)),
    "l2_regularization": ((100,), (1000,)),
    "early_stopping": ((True,), ()),
    **dict.fromkeys(_TREE_COUNTS, ((30,), (10,))),
    "learning_rate": ((0.03,), (0.01,)),
    **{name: ((value,), ()) for name, value in _NO_CLASS_WEIGHTS.items()},
    "C": ((0.1, 0.01), (0.001,)),
    "alpha": ((0.1, 10, 100), (1000,)),
    "weight_decay": ((0.001, 0.01), (0.1,)),
    "epochs": ((10, 3), (1,)),
    EPSILON: ((8, 3), (1,)),
    DATA: ((0.5,), ()),
}
_SMALLER_IS_STRONGER = ("max_depth", "depth", "C", "epochs", "learning_rate", *_TREE_COUNTS)


@dataclass(frozen=True)
class Mitigation:
    """Changed settings. Two are not the model's own: `epsilon`, and the share of `data` used."""

    changes: Mapping[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if EPSILON in self.changes:
            check_epsilon(self.changes[EPSILON])
        validation.positive("--sweep data", self.share, 1)

    @property
    def name(self) -> str:
        settings = ", ".join(f"{key}={value}" for key, value in self.changes.items())
        return settings or Message("tradeoff.name.baseline")

    @property
    def param(self) -> dict[str, Any]:
        return {key: value for key, value in self.changes.items() if key not in (EPSILON, DATA)}

    @property
    def epsilon(self) -> float | None:
        return self.changes.get(EPSILON)

    @property
    def share(self) -> float:
        share: float = self.changes.get(DATA, 1)
        return share


def default_mitigations(settings: Mapping[str, Any], *, stronger: bool) -> list[Mitigation]:
    """The fixes that a model with these settings has, and that go further than it already does."""
    return [
        Mitigation({name: value})
        for name, values in _DEFAULT_VALUES.items()
        if name in settings
        for value in values[stronger]
        if _goes_further(name, value, settings)
    ]


def _goes_further(name: str, value: Any, settings: Mapping[str, Any]) -> bool:
    current = settings[name]
    if name in _NO_CLASS_WEIGHTS:
        return current not in (None, "None", value)
    # A solver's max_iter counts no trees, and a network's learning rate shrinks none.
    counts = [each for each in _TREE_COUNTS if each in settings]
    if counts == ["max_iter"] and "max_leaf_nodes" not in settings:
        counts = []
    if name in ("max_iter", "learning_rate") and not counts:
        return False
    if name in (EPSILON, DATA) or not isinstance(current, int | float):
        return True
    return bool(value < current if name in _SMALLER_IS_STRONGER else value > current)


def sweep_mitigations(sweep: Mapping[str, Any], known: Collection[str]) -> list[Mitigation]:
    """Return a mitigation for every combination of the values in --sweep."""
    lists, count = [], 1
    for name, given in sweep.items():
        if name not in known:
            raise InputError(f"--sweep: this model has no {quote(name)}. {suggestion(name, known)}")
        values = [given] if isinstance(given, str) or not hasattr(given, "__len__") else given
        lists.append(list({repr(value): value for value in values}.values()))
        count *= len(lists[-1])
    if not 1 <= count <= MAX_SETTINGS:
        raise InputError(f"--sweep gives {count:,} settings. Give from 1 to {MAX_SETTINGS}.")
    return [
        Mitigation(dict(zip(sweep, values, strict=True))) for values in itertools.product(*lists)
    ]


def _settings_of(recipe: SklearnRecipe | FunctionRecipe) -> dict[str, Any]:
    """An estimator's parameters, or the keyword arguments of the user's function, with defaults."""
    if isinstance(recipe, SklearnRecipe):
        return dict(final_step(recipe.estimator).get_params(deep=False))
    further = [*inspect.signature(recipe.train).parameters.values()][2:]
    return {
        p.name: p.default for p in further if p.default is not p.empty and p.name != WEIGHT_KEYWORD
    }


def _with_settings(recipe: SklearnRecipe | FunctionRecipe, param: Mapping[str, Any]) -> Recipe:
    if isinstance(recipe, FunctionRecipe):
        return replace(recipe, train=partial(recipe.train, **param))
    estimator = clone(recipe.estimator)
    final_step(estimator).set_params(**param)
    return SklearnRecipe(estimator, wants_polars=recipe.wants_polars)


@dataclass(frozen=True, kw_only=True)
class Candidate:
    """A model that was trained with a mitigation, and a recipe for reference models like it."""

    product: files.ModelArtifact
    target: TargetModel
    recipe: Recipe

    @property
    def model(self) -> Model:
        return self.product.model


@dataclass(frozen=True, kw_only=True)
class TunableModel:
    """A model that can be trained again with other settings: built in, or the user's estimator."""

    target: TargetModel
    request: TrainRequest
    delta: float
    weighted: bool
    split: SplitRule | None = None
    """The rule that held a fifth of the table out, for the models to remember."""
    read_privately: bool = False
    """Whether the data was read as a private model needs it."""

    @classmethod
    def of(
        cls, request: TrainRequest, options: LoadOptions, delta: float, *, weighted: bool
    ) -> Self:
        target = None if is_user_module(request.model) else load_model(request.model, options)
        if target is None or (target.fitted and target.is_network):
            raise InputError(
                "tradeoff trains a model again with other settings, so it takes a built-in name or "
                "a scikit-learn model. For your own network, use train --epsilon and then audit."
            )
        if target.recipe is None:
            raise InputError(f"{target.name} cannot be trained again. {target.why_no_recipe}.")
        if request.device != "cpu" and not target.is_network:
            raise InputError(f"--device is for networks, and {target.name} runs on the CPU.")
        if weighted and target.is_network:
            raise InputError(
                "The built-in networks train without sample weights. Leave out --sample-weight, "
                "or choose logistic, forest or boosting."
            )
        if options.fit is not None and not target.fitted:
            raise InputError(
                "--fit goes with the fitted model that it trains. Give that as --model."
            )
        return cls(target=target, request=request, delta=delta, weighted=weighted)

    def settings(self, records: Records) -> dict[str, Any]:
        """Return every setting that a mitigation can change, with its present value."""
        name, param = self.request.model, self.request.param
        if self.target.is_network:
            from leakgauge.models.presets import applicable_params, configure_network

            return applicable_params(name, configure_network(name, param)) | {
                EPSILON: None,
                DATA: 1,
            }
        if not self._built_in:
            own = _settings_of(self._own_recipe(records))
        else:
            own = builtin.build_estimator(
                name, param, regression=records.classes is None
            ).get_params()
        private = self.tries_epsilon({}) and find_spec("opacus") is not None
        own.pop("random_state", None)
        return {**own, DATA: 1} | ({EPSILON: None} if private else {})

    def tries_epsilon(self, sweep: Mapping[str, Any]) -> bool:
        """Whether any of the models that are tried can be private."""
        if sweep:
            return EPSILON in sweep
        logistic = self.target.name == "logistic" and self._built_in
        return (self.target.is_network or logistic) and not self.weighted

    @property
    def has_private_trees(self) -> bool:
        """Whether private boosted trees can take its place."""
        return is_tree_model(self.target) and not self.weighted

    def offer(self, records: Records) -> list[Mitigation]:
        """Return the setting that puts private trees in its place, if they suit the data."""
        suits = self.has_private_trees and self.read_privately and is_table(records)
        return [Mitigation({EPSILON: OFFERED_EPSILON})] if suits else []

    def is_exported(self, records: Records) -> bool:
        model = self.target.fitted(records) if self.target.fitted else None
        return isinstance(model, SklearnModel) and recorded_strength(model.estimator) is not None

    def mend(
        self,
        fix: Mitigation,
        training: Records,
        everything: Records,
        label: str,
        progress: Progress,
    ) -> Candidate:
        request = replace(self.request, param={**self.request.param, **fix.param})
        if fix.epsilon is not None:
            return self._privately(fix, request, training, everything, label, progress)
        if self._built_in:
            recipe = portable_recipe(request.model, request.param, request.device, training)
        else:
            recipe = _with_settings(self._own_recipe(training), fix.param)
        if self.target.fitted and not fix.changes:
            own = self.target.fitted(everything)
            assert isinstance(own, SklearnModel)
            assert self.target.recipe is not None
            product, recipe = estimator_artifact(own), self.target.recipe(everything)
        else:
            with limit_threads(request.jobs):
                product = fit_artifact(recipe, training, request.seed, self._split(fix))
        # The model that would be saved is the one that is checked for stored rows.
        if self.target.is_network:
            target = product.predictor.as_target(request.device)
        else:
            target = adapter.estimator_target(product.predictor, self.target.name)
        return Candidate(product=product, target=target, recipe=recipe)

    @property
    def _built_in(self) -> bool:
        return isinstance(self.request.model, str) and self.request.model in BUILT_IN

    def _split(self, fix: Mitigation) -> SplitRule | None:
        return self.split if fix.share == 1 else None

    def _own_recipe(self, records: Records) -> SklearnRecipe | FunctionRecipe:
        """The recipe of the user's model, which must be of a kind that can be saved again."""
        assert self.target.recipe is not None
        fitted, recipe = self.target.fitted, self.target.recipe(records)
        savable = fitted is None or isinstance(fitted(records), SklearnModel)
        if savable and isinstance(recipe, SklearnRecipe | FunctionRecipe):
            return recipe
        raise InputError(
            "tradeoff takes a built-in name, or a model of scikit-learn, XGBoost, LightGBM or "
            f"CatBoost. Train {self.target.name} with other settings yourself, and audit it."
        )

    def _privately(
        self,
        fix: Mitigation,
        request: TrainRequest,
        training: Records,
        everything: Records,
        label: str,
        progress: Progress,
    ) -> Candidate:
        privacy = PrivacyBudget.of(PrivacyOptions(epsilon=fix.epsilon, delta=self.delta))
        if self.has_private_trees:
            trees, target = train_private_trees(
                training, label, privacy, self._split(fix), progress
            )
            return Candidate(
                product=trees.artifact(), target=target, recipe=BoostingRecipe.of(trees.saved)
            )
        from leakgauge.commands.train.plan import plan_dpsgd
        from leakgauge.commands.train.private import fit_privately
        from leakgauge.commands.train.starting_point import StartingPoint
        from leakgauge.models.torch.private_training import PrivateRecipe

        if not self.target.is_network:
            # scikit-learn's settings mean nothing to the network that stands in for it.
            request = replace(request, param={})
        setup = plan_dpsgd(StartingPoint.of(request), training, label, request, privacy)
        public = (*setup.before.public, Message("tradeoff.public_choice"))
        setup = replace(setup, before=setup.before.model_copy(update={"public": public}))
        network = fit_privately(setup, training, request, privacy.entropy, progress)
        network = network.with_split(self._split(fix))
        warnings = (*setup.warnings, *rare_classes(network.metadata.classes, training))
        return Candidate(
            product=network.artifact(everything),
            target=replace(network.as_target(request.device), warnings=warnings),
            recipe=PrivateRecipe(network.factory, request.device),
        )
