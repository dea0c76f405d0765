"""statsmodels' generalised linear models: a results object, or the pickle that its `save` writes.

Logit, Probit, Poisson, OLS and WLS are each a GLM of some family, and are handled as that one.
"""

import ast
import copy
import re
import warnings
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, Protocol

import numpy as np
import pandas as pd

from leakgauge.data.input_spec import ColumnSpec, InputSpec
from leakgauge.data.labels import label_key
from leakgauge.data.records import Features, Records, is_sparse
from leakgauge.errors import InputError, listing
from leakgauge.messages import Message
from leakgauge.models.adapter import FileAdapter
from leakgauge.models.candidates import Candidates, complete_weights
from leakgauge.models.files import PICKLE_SUFFIXES, ModelFile
from leakgauge.models.inspection.linear import Stationarity
from leakgauge.models.inspection.penalised import read_penalised
from leakgauge.models.sklearn.adapter import estimator_target
from leakgauge.models.sklearn.files import load_estimator
from leakgauge.models.sklearn.model import library_of
from leakgauge.models.target import LoadOptions, ModelWarning, TargetModel
from leakgauge.stats.arrays import Floats, Mask, Values

_KINDS = ("GLM", "Logit", "Probit", "Poisson", "OLS", "WLS")
# A pickle names its object's module first, after at most a protocol, a frame and a length.
_PICKLED = re.compile(rb".{0,16}statsmodels\.", re.DOTALL)
# The mean gradient that statsmodels' optimisers other than Newton's method and IRLS leave.
_GRADIENT = 1e-4


class StatsmodelsAdapter(FileAdapter):
    suffixes = PICKLE_SUFFIXES

    def accepts(self, source: object) -> bool:
        if isinstance(source, ModelFile):
            return source.suffix in self.suffixes and bool(_PICKLED.match(source.content))
        return _is_glm(source) or (library_of(source) == "statsmodels" and _is_glm_fit(source))

    def load_predictor(self, file: ModelFile, options: LoadOptions) -> Any:
        if not options.trust_pickle:
            raise InputError(
                f"{file.name} is a pickle, as all that statsmodels saves, and loading one runs any "
                "code that it holds. If you made it or trust who did, pass --trust-pickle."
            )
        return load_estimator(file.content, file.name, trust_pickle=True, trust_type=())

    def load(self, source: Any, options: LoadOptions) -> TargetModel:
        name = type(getattr(source, "model", source)).__name__
        if isinstance(source, ModelFile):
            name, source = source.name, self.load_predictor(source, options)
        if _is_glm(source):
            raise InputError(f"{name} is not fitted. Give the results that its fit() returns.")
        return _target(source, name) if _is_glm_fit(source) else estimator_target(source, name)


def _is_glm(model: object) -> bool:
    """Subclasses, such as GEE and GLMGam, solve other equations."""
    return library_of(model) == "statsmodels" and type(model).__name__ in _KINDS


def _is_glm_fit(results: object) -> bool:
    return _is_glm(getattr(results, "model", None)) and hasattr(results, "params")


class Design(Protocol):
    """Makes a model's design matrix from records."""

    def transform(self, x: Features) -> Floats: ...


@dataclass(frozen=True)
class _Columns:
    """The columns as they are, with a constant at `constant` unless they bring their own."""

    width: int
    constant: int | None

    def transform(self, x: Features) -> Floats:
        matrix = np.asarray(x.toarray() if is_sparse(x) else x, np.float64).reshape(x.shape[0], -1)
        if self.constant is not None and matrix.shape[1] == self.width - 1:
            matrix = np.insert(matrix, self.constant, 1.0, axis=1)
        if matrix.shape[1] != self.width:
            raise ValueError(f"it takes {self.width - (self.constant is not None):,} columns")
        return matrix

    def relearned(self) -> "_Columns":
        return self


@dataclass(frozen=True)
class _Formula:
    """The right side of a formula, as patsy or formulaic has learned it from some table."""

    spec: Any

    def transform(self, x: Features) -> Floats:
        if library_of(self.spec) == "formulaic":
            return np.asarray(self.spec.get_model_matrix(x, na_action="raise"), np.float64)
        from patsy import dmatrix

        return np.asarray(dmatrix(self.spec, x, NA_action="raise"), np.float64)

    @property
    def words(self) -> set[str]:
        """Every name and quoted text in it. Some of them are columns."""
        if library_of(self.spec) == "formulaic":
            return {str(name) for name in self.spec.required_variables}
        trees = (ast.parse(factor.code.strip()) for factor in self.spec.factor_infos)
        nodes = [node for tree in trees for node in ast.walk(tree)]
        names = {node.id for node in nodes if isinstance(node, ast.Name)}
        return names | {str(node.value) for node in nodes if isinstance(node, ast.Constant)}

    def unlearned(self, x: pd.DataFrame) -> "_UnlearnedFormula":
        if library_of(self.spec) == "formulaic":
            return _UnlearnedFormula(self.spec.formula, {}, x)
        names = {}
        for info in self.spec.factor_infos.values():
            for word in self.words - set(x.columns):
                with suppress(KeyError):
                    names[word] = info.state["eval_env"].namespace[word]
        return _UnlearnedFormula(f"0 + {self.spec.describe()}", names, x)


@dataclass(frozen=True)
class _UnlearnedFormula:
    """A formula that can be sent to a worker, unlike patsy's learned one.

    Categories and knots are learned from all the records, so that a reference can answer for each
    and they say nothing of its members.
    """

    formula: Any
    names: Mapping[str, Any]
    x: pd.DataFrame

    def relearned(self) -> _Formula:
        if not isinstance(self.formula, str):
            return _Formula(self.formula.get_model_matrix(self.x).model_spec)
        from patsy import EvalEnvironment, dmatrix

        return _Formula(dmatrix(self.formula, self.x, EvalEnvironment([self.names])).design_info)


@dataclass(frozen=True, kw_only=True)
class _Fit:
    """What a GLM predicts with.

    Attributes:
        outcomes: The labels of a failure and of a success. None for regression.
        gradient: The mean gradient that its optimiser may have left. None if it did not converge.
        penalised: Whether it was fitted under a penalty or a constraint.
    """

    design: Design
    family: Any
    params: Floats
    outcomes: Values | None
    gradient: float | None = 0.0
    penalised: bool = False

    def mean(self, matrix: Floats) -> Floats:
        return np.asarray(self.family.link.inverse(matrix @ self.params), np.float64)

    def read(self, _: object, candidates: Candidates) -> Stationarity:
        """Return the likelihood equations, which the training rows sum to zero in."""
        x, link = self.design.transform(candidates.x), self.family.link
        mean = self.mean(x)
        slope = (mean - candidates.y) / (self.family.variance(mean) * link.deriv(mean))
        slope = (slope * candidates.sample_weights)[:, None]
        if self.penalised:
            varies = np.ptp(x, axis=0) > 0
            return read_penalised(x, self.params[:, None], varies, [slope], candidates)
        return Stationarity(
            x=x,
            slope=slope,
            total=np.zeros((x.shape[1], 1)),
            error=(self.gradient or 0.0) * candidates.training_size / 5,
            exact=self.gradient is not None,
        )


class GlmModel:
    """A fitted GLM. The search for stored values walks `vars`, which is just its results object."""

    __slots__ = ("__dict__", "fit")

    def __init__(self, results: Any, fit: _Fit) -> None:
        self.results, self.fit = results, fit

    def outputs(self, records: Records) -> Floats:
        mean = self.fit.mean(self.fit.design.transform(records.x))
        if not np.isfinite(mean).all():
            raise ValueError("it must predict one finite number for each record")
        if self.fit.outcomes is None or records.classes is None:
            return mean[:, None]
        failure, success = (_is(records.classes, label) for label in self.fit.outcomes)
        # A link such as the logarithm can leave the range.
        mean = mean.clip(0, 1)[:, None]
        with np.errstate(divide="ignore"):
            return np.log(failure * (1 - mean) + success * mean)

    def components(self, records: Records, declared: Mask) -> Iterator[tuple[Any, Candidates, Any]]:
        """Yield the fields of its one `Component`."""
        y, weight = _response(records, self.fit.outcomes), complete_weights(records)
        given = Candidates(x=records.x, y=y, weight=weight, _declared=declared)
        yield self.results.model, given, self.fit.read


@dataclass(frozen=True, kw_only=True)
class GlmRecipe:
    """Fits by IRLS, which finds the same optimum as Newton's method but bears a column of zeros."""

    design: _Columns | _UnlearnedFormula
    family: Any
    outcomes: Values | None

    def describe(self) -> str:
        return f"GLM(family={type(self.family).__name__}, link={type(self.family.link).__name__})"

    def fit(self, records: Records, seed: int) -> GlmModel:
        from statsmodels.genmod.generalized_linear_model import GLM

        design, y = self.design.relearned(), _response(records, self.outcomes)
        with warnings.catch_warnings():
            # A sample of a small table may be perfectly separable.
            warnings.simplefilter("ignore")
            family = copy.deepcopy(self.family)
            results = GLM(y, design.transform(records.x), family, var_weights=records.weight).fit()
            results.remove_data()
        fit = _Fit(
            design=design,
            family=family,
            params=np.asarray(results.params),
            outcomes=self.outcomes,
            gradient=_gradient(results),
        )
        return GlmModel(results, fit)


def _is(labels: Values, label: object) -> Mask:
    return np.array([label_key(each) == label_key(label) for each in labels.tolist()])


def _response(records: Records, outcomes: Values | None) -> Floats:
    if outcomes is None or records.classes is None:
        return np.asarray(records.y, np.float64)
    return _is(records.classes, outcomes[1])[records.y].astype(np.float64)


def _target(results: Any, name: str) -> TargetModel:
    model = results.model
    if any(getattr(model, each, None) is not None for each in ("offset", "exposure")) or any(
        getattr(model, f"_has_{each}", False) for each in ("offset", "exposure")
    ):
        raise InputError(
            f"{name} has an offset or an exposure, and does not say which column that is. Audit a "
            "function that passes it to predict, with --fit and --release predictions."
        )
    family, params = _family(model), np.asarray(results.params, np.float64)
    outcomes = _outcomes(model, name) if type(family).__name__ == "Binomial" else None
    design, expected = _design(model, len(params))
    inner = getattr(results, "_results", results)
    penalised = type(inner).__name__.startswith(("L1", "Regularized")) or any(
        getattr(inner, each, None) for each in ("regularized", "constraints")
    )
    fit = _Fit(
        design=design,
        family=family,
        params=params,
        outcomes=outcomes,
        gradient=_gradient(results),
        penalised=penalised,
    )

    def recipe(records: Records) -> GlmRecipe:
        flags = (getattr(model, f"_has_{kind}_weights", False) for kind in ("freq", "var"))
        if records.weight is None and (any(flags) or type(model).__name__ == "WLS"):
            raise InputError(f"{name} was fitted with weights. Give them with --sample-weight.")
        own = design.unlearned(records.x) if isinstance(design, _Formula) else design
        return GlmRecipe(design=own, family=family, outcomes=outcomes)

    found = []
    if isinstance(design, _Formula) and outcomes is None and not _has_plain_label(model):
        found = [ModelWarning("label_computed", Message("formats.statsmodels.label", name=name))]
    return TargetModel(
        name=name,
        fitted=lambda _: GlmModel(results, fit),
        recipe=None if penalised else recipe,
        why_no_recipe=Message("formats.statsmodels.no_recipe"),
        recipe_source=Message("models.recipe_source.estimator"),
        expected=replace(
            expected,
            task="regression" if outcomes is None else "classification",
            classes=None if outcomes is None else np.sort(outcomes),
        ),
        warnings=found,
    )


def _family(model: Any) -> Any:
    from statsmodels.genmod import families

    match type(model).__name__:
        case "GLM":
            family = copy.deepcopy(model.family)
            if hasattr(family, "n"):
                # A label of two levels leaves a number of trials for each training row here.
                family.n = 1
            return family
        case "Logit":
            return families.Binomial()
        case "Probit":
            return families.Binomial(families.links.Probit())
        case "Poisson":
            return families.Poisson()
    return families.Gaussian()


def _outcomes(model: Any, name: str) -> Values:
    """Return the labels of a failure and a success. Of a formula's two levels, the first wins."""
    names = model.endog_names if hasattr(model.data, "formula") else None
    if not isinstance(names, list):
        return np.array([0, 1])
    levels = [re.fullmatch(r".*?\[(.*)\]", each) for each in names]
    if len(levels) != 2 or not all(levels):
        raise InputError(
            f"{name} models counts of {listing(names)}, and the audit needs one label for each "
            "record. Fit it on a row for each trial."
        )
    return np.array([level[1] for level in reversed(levels) if level], object)


def _design(model: Any, width: int) -> tuple[_Columns | _Formula, InputSpec]:
    data = model.data
    if (spec := getattr(data, "model_spec", getattr(data, "design_info", None))) is not None:
        formula, frame = _Formula(spec), pd.DataFrame(data.frame)
        forms = {
            column: ColumnSpec(kind="number")
            if frame[column].dtype.kind in "iuf"
            else ColumnSpec(kind="category", known=tuple(frame[column].dropna().unique().tolist()))
            for column in frame.columns
            if column in formula.words
        }
        return formula, InputSpec(names=tuple(forms), count=len(forms), forms=forms)
    if model.exog_names is None:
        # `remove_data` loses the names, unless something had asked for them before.
        return _Columns(width, None if data.const_idx is None else int(data.const_idx)), InputSpec()
    names = list(model.exog_names)
    # A constant under another name need not be 1, so the records must bring it.
    constant = next((at for at, each in enumerate(names) if each in ("const", "Intercept")), None)
    columns = [each for at, each in enumerate(names) if at != constant]
    # For an array, statsmodels makes up x1, x2 and so on.
    has_own_names = type(data).__name__ == "PandasData" and all(isinstance(n, str) for n in names)
    if not has_own_names:
        return _Columns(width, constant), InputSpec()
    forms = dict.fromkeys(columns, ColumnSpec(kind="number"))
    return _Columns(width, constant), InputSpec(names=tuple(forms), count=len(forms), forms=forms)


def _has_plain_label(model: Any) -> bool:
    return bool(re.fullmatch(r"\w+|Q\(.*\)", str(model.endog_names)))


def _gradient(results: Any) -> float | None:
    returned = getattr(results, "mle_retvals", None) or {}
    if not returned.get("converged", getattr(results, "converged", True)):
        return None
    optimiser = (getattr(results, "mle_settings", None) or {}).get("optimizer", "IRLS")
    return 0.0 if optimiser in ("IRLS", "newton") else _GRADIENT
