"""Measure what a model gives away about its training data."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from leakgauge.api.audit import audit
    from leakgauge.api.check import check
    from leakgauge.api.compare import compare
    from leakgauge.api.deploy import deploy
    from leakgauge.api.epsilon import epsilon
    from leakgauge.api.export import export
    from leakgauge.api.federate import federate
    from leakgauge.api.infer import infer
    from leakgauge.api.init import init
    from leakgauge.api.keygen import keygen
    from leakgauge.api.keys import add_key, list_keys, revoke_key
    from leakgauge.api.load import load
    from leakgauge.api.poisoning import poisoning
    from leakgauge.api.reconstruct import reconstruct
    from leakgauge.api.report import Report
    from leakgauge.api.robustness import robustness
    from leakgauge.api.scan import scan
    from leakgauge.api.seal import seal
    from leakgauge.api.serve import serve
    from leakgauge.api.text_audit import text_audit
    from leakgauge.api.text_plant import text_plant
    from leakgauge.api.text_train import text_train
    from leakgauge.api.tradeoff import tradeoff
    from leakgauge.api.train import train
    from leakgauge.api.transfer import transfer
    from leakgauge.api.verify_dp import verify_dp
    from leakgauge.api.vertical import vertical
    from leakgauge.api.vertical_party import vertical_party
    from leakgauge.api.vertical_predict import vertical_predict
    from leakgauge.core.errors import InputError

__all__ = [
    "InputError",
    "Report",
    "add_key",
    "audit",
    "check",
    "compare",
    "deploy",
    "epsilon",
    "export",
    "federate",
    "infer",
    "init",
    "keygen",
    "list_keys",
    "load",
    "poisoning",
    "reconstruct",
    "revoke_key",
    "robustness",
    "scan",
    "seal",
    "serve",
    "text_audit",
    "text_plant",
    "text_train",
    "tradeoff",
    "train",
    "transfer",
    "verify_dp",
    "vertical",
    "vertical_party",
    "vertical_predict",
]

# Each is imported on first use, so that `leakgauge --help` does not wait for scikit-learn. Unless
# it is listed here, a function lives in the module of its own name under `api`.
_HOMES = {
    "InputError": "core.errors",
    "Report": "api.report",
    **dict.fromkeys(("add_key", "list_keys", "revoke_key"), "api.keys"),
}


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return import_module("importlib.metadata").version(__name__)
    if name in __all__:
        return getattr(import_module(f"{__name__}.{_HOMES.get(name, f'api.{name}')}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
