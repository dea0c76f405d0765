"""Recognise survival models, whose censored times no attack here can score."""

from typing import Any

from leakgauge.data.labels import SURVIVAL_REMEDY
from leakgauge.errors import InputError
from leakgauge.models.sklearn.model import final_step

_MODULES = ("lifelines.", "sksurv.", "pycox.", "xgbse.", "statsmodels.duration.")
# XGBoost's and CatBoost's, in lower case.
_OBJECTIVES = ("survival:", "cox", "survivalaft")


def refuse_survival_model(model: Any, name: str) -> None:
    """Raise an error that says what to do instead, if `model` predicts survival."""
    last = final_step(model)
    modules = (f"{kind.__module__}." for kind in type(last).__mro__)
    if any(module.startswith(_MODULES) for module in modules):
        raise survival_error(name)
    if hasattr(last, "get_params") and not isinstance(last, type):
        settings = last.get_params(deep=False)
        for key in ("objective", "loss_function"):
            refuse_survival_objective(settings.get(key), name)


def refuse_survival_objective(objective: object, name: str) -> None:
    """Do the same for a booster's Cox or accelerated-failure-time objective."""
    if isinstance(objective, str) and objective.lower().startswith(_OBJECTIVES):
        raise survival_error(name)


def survival_error(name: str) -> InputError:
    return InputError(f"{name} is a survival model, whose times are censored. {SURVIVAL_REMEDY}")
