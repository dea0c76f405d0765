"""The model to be mended, and training it again with a fix."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from importlib.util import find_spec
from typing import Any, Self

from sklearn.base import clone

from leakgauge.core.errors import InputError
from leakgauge.core.progress import Progress
from leakgauge.core.records import Records
from leakgauge.core.threads import threads
from leakgauge.models import saved
from leakgauge.models.base import Model, Recipe
from leakgauge.models.options import ModelOptions
from leakgauge.models.resolve import is_own_network, resolve
from leakgauge.models.scikit import builtin, targets
from leakgauge.models.scikit.adapter import ScikitModel, ScikitRecipe
from leakgauge.models.scikit.parts import final_step
from leakgauge.models.scrubbing.scrub import ScrubbingRecipe
from leakgauge.models.target import Target
from leakgauge.workflows.tradeoff.fixes import DATA, EPSILON, Fix
from leakgauge.workflows.train.plain import fit_plainly, recipe_of
from leakgauge.workflows.train.request import Privacy, Request


@dataclass(frozen=True, kw_only=True)
class Mended:
    """A model with a fix, and the recipe of references that have the same."""

    product: saved.Product
    target: Target
    recipe: Recipe

    @property
    def model(self) -> Model:
        return self.product.model


@dataclass(frozen=True, kw_only=True)
class Subject:
    """A built-in model, or the user's fitted estimator."""

    target: Target
    request: Request
    delta: float

    @classmethod
    def of(cls, request: Request, options: ModelOptions, delta: float) -> Self:
        target = None if is_own_network(request.model) else resolve(request.model, options)
        if target is None or (target.fitted and target.is_network):
            raise InputError(
                "tradeoff trains a model again with other settings, so it takes a built-in name or "
                "a scikit-learn model. For your own network, use train --epsilon and then audit."
            )
        if target.recipe is None:
            raise InputError(f"{target.name} cannot be trained again. {target.why_no_recipe}.")
        if request.device != "cpu" and not target.is_network:
            raise InputError(f"--device is for networks, and {target.name} runs on the CPU.")
        return cls(target=target, request=request, delta=delta)

    def settings(self, records: Records) -> dict[str, Any]:
        """All that a fix can change, with the present values."""
        name, param = self.request.model, self.request.param
        if self.target.is_network:
            from leakgauge.models.neural import networks

            return networks.settings(name, networks.design(name, param)) | {EPSILON: None, DATA: 1}
        if self.target.fitted:
            own = final_step(self._estimator(records)).get_params(deep=False)
        else:
            own = builtin.bare(name, param, regression=records.classes is None).get_params()
        private = self.target.name == "logistic" and find_spec("opacus") is not None
        own.pop("random_state", None)
        return {**own, DATA: 1} | ({EPSILON: None} if private else {})

    def tries_epsilon(self, sweep: Mapping[str, Any]) -> bool:
        """Whether any of the models that are tried can be private."""
        if sweep:
            return EPSILON in sweep
        return self.target.is_network or (self.target.name == "logistic" and not self.target.fitted)

    def is_exported(self, records: Records) -> bool:
        assert self.target.recipe is not None
        return isinstance(self.target.recipe(records), ScrubbingRecipe)

    def mend(
        self, fix: Fix, training: Records, everything: Records, label: str, progress: Progress
    ) -> Mended:
        request = replace(self.request, param={**self.request.param, **fix.param})
        if fix.epsilon is not None:
            return self._privately(fix, request, training, everything, label, progress)
        if not self.target.fitted:
            recipe = recipe_of(request.model, request.param, request.device, training)
        else:
            estimator = clone(self._estimator(training))
            final_step(estimator).set_params(**fix.param)
            recipe = ScikitRecipe(estimator)
        if self.target.fitted and not fix.changes:
            own = self.target.fitted(everything)
            assert isinstance(own, ScikitModel)
            assert self.target.recipe is not None
            product, recipe = saved.Product.of_estimator(own), self.target.recipe(everything)
        else:
            with threads(request.jobs):
                product = fit_plainly(recipe, training, request.seed)
        # The model that would be saved is the one that is checked for stored rows.
        if isinstance(product.predictor, saved.Auditable):
            target = product.predictor.as_target(request.device)
        else:
            target = targets.in_memory(product.predictor, self.target.name)
        return Mended(product=product, target=target, recipe=recipe)

    def _estimator(self, records: Records) -> Any:
        assert self.target.recipe is not None
        recipe = self.target.recipe(records)
        assert isinstance(recipe, ScikitRecipe)
        return recipe.estimator

    def _privately(
        self,
        fix: Fix,
        request: Request,
        training: Records,
        everything: Records,
        label: str,
        progress: Progress,
    ) -> Mended:
        from leakgauge.models.neural.private import PrivateRecipe
        from leakgauge.workflows.train.origin import Origin
        from leakgauge.workflows.train.private import fit_privately
        from leakgauge.workflows.train.setup import rare_classes, set_up

        if not self.target.is_network:
            # scikit-learn's settings mean nothing to the network that stands in for it.
            request = replace(request, param={})
        privacy = Privacy.of(fix.epsilon, self.delta, noise=None, clip=None, public=None)
        setup = set_up(Origin.of(request), training, label, request, privacy)
        public = (*setup.before.public, "the choice among settings, which was made on this data")
        setup = replace(setup, before=setup.before.model_copy(update={"public": public}))
        network = fit_privately(setup, training, request, privacy.entropy, progress)
        cautions = (*setup.cautions, *rare_classes(network.metadata, training))
        return Mended(
            product=network.artifact(everything),
            target=replace(network.as_target(request.device), cautions=cautions),
            recipe=PrivateRecipe(network.factory, request.device),
        )
