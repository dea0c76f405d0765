"""The check `[dp]`: is the ε that the release claims proven?"""

from pathlib import Path
from typing import NamedTuple

from pydantic import JsonValue

from leakgauge.commands.context import RunContext
from leakgauge.commands.epsilon.command import EpsilonOptions
from leakgauge.commands.epsilon.run import run_epsilon
from leakgauge.commands.groups import MODEL, DataOptions, NetworkOptions, PrivacyOptions
from leakgauge.commands.kernel import command
from leakgauge.commands.options import Limits, Options, option, required, same_as
from leakgauge.commands.shared.guarantee import model_guarantee_findings
from leakgauge.dp.guarantee import Guarantee, check_delta, check_epsilon, stored_guarantee
from leakgauge.dp.spending import SpendingAccount
from leakgauge.errors import InputError
from leakgauge.messages import Message, sentences
from leakgauge.models import files
from leakgauge.models.loader import load_model
from leakgauge.models.presets import BUILT_IN
from leakgauge.models.target import LoadOptions
from leakgauge.report.schema import ReportData
from leakgauge.runtime.files import sha256_of
from leakgauge.runtime.versions import environment

_RUN_KEYS = ("noise", "batch_size", "records", "steps", "epochs", "rounds", "per_person")
_UNPROVEN = {
    "summary": Message("check.dp.unproven"),
    "next_steps": [Message("check.dp.prove")],
}


class _StoredGuarantee(NamedTuple):
    """The guarantee in a model's file, and where that file is."""

    guarantee: Guarantee
    folder: Path
    name: str
    sha256: str | None


class DpClaimOptions(Options):
    """The keys of [dp]: the claim, and the model or the run that it is about."""

    epsilon: float = required("The ε that the release claims.", like=PrivacyOptions)
    delta: float = same_as(PrivacyOptions)
    model: str | None = option(None, "The saved model that the claim is about.", **MODEL)
    weights: str | None = same_as(NetworkOptions)
    person: str | None = same_as(DataOptions)
    noise: float | None = same_as(EpsilonOptions)
    batch_size: int | None = same_as(EpsilonOptions, default=None)
    records: int | None = same_as(EpsilonOptions, default=None)
    steps: int | None = same_as(EpsilonOptions)
    epochs: float | None = same_as(EpsilonOptions)
    rounds: int | None = same_as(EpsilonOptions)
    per_person: int | None = same_as(EpsilonOptions)
    policy: Limits = same_as(EpsilonOptions)


@command("dp", DpClaimOptions, section="dp")
def dp_claim(options: DpClaimOptions, run: RunContext) -> ReportData:
    """Hold a saved model's ledger to the claim or, for one trained elsewhere, the run described."""
    described = {name: getattr(options, name) for name in _RUN_KEYS}
    claim = {
        "epsilon" if options.per_person is None else "epsilon_person": check_epsilon(
            options.epsilon
        ),
        "delta": check_delta(options.delta),
    }
    limits = run.policy.tightened("guarantee", claim)
    own = _stored_guarantee(options.model, options.weights)
    provenance: dict[str, JsonValue] = environment(["dp-accounting"])
    if all(value is None for value in described.values()):
        if own is None:
            finding = model_guarantee_findings(None, limits)["guarantee"].model_copy(
                update=_UNPROVEN
            )
        else:
            account = SpendingAccount.of_saved(own.folder, own.guarantee)
            finding = model_guarantee_findings(own.guarantee, limits, account=account)["guarantee"]
            provenance["model"] = {"name": own.name, "file_sha256": own.sha256}
    elif own is not None:
        raise InputError("This model's file records its training. Give only epsilon and delta.")
    elif options.model in BUILT_IN:
        raise InputError(
            f"The built-in {options.model} has no privacy. Name your trained model's file."
        )
    elif None in (options.noise, options.batch_size, options.records):
        raise InputError("Describe the run with noise, batch_size, records, and steps or epochs.")
    else:
        question = EpsilonOptions(**described, delta=options.delta)
        question.validate()
        report = run_epsilon(question, limits)
        finding, provenance = report.findings["guarantee"], dict(report.provenance)
        summary = sentences(finding.summary, Message("check.dp.on_trust"))
        finding = finding.model_copy(update={"summary": summary})
    return ReportData.of(Message("check.dp.title"), {"guarantee": finding}, provenance=provenance)


def _stored_guarantee(model: str | None, weights: str | None) -> _StoredGuarantee | None:
    """Only the networks, trees and language models that leakgauge saves carry a ledger."""
    if model is None or model in BUILT_IN:
        return None
    path = Path(weights or model)
    folder = path if path.is_dir() else path.parent
    if (folder / "config.json").exists() and path in (folder, folder / files.NETWORK_FILE):
        file = folder / files.NETWORK_FILE
        # An adapter or further weights would be outside the guarantee.
        alone = [*folder.glob("*model*.safetensors")] == [file]
        if guarantee := stored_guarantee(file)[0] if alone else None:
            return _StoredGuarantee(guarantee, folder, model, sha256_of(file))
    elif any((path / name).is_file() for name in (files.NETWORK_FILE, files.TREES_FILE)):
        path = files.find_model_file(path)
    if path.suffix.lower() not in (".safetensors", ".trees"):
        return None
    target = load_model(model, LoadOptions(weights=weights))
    if target.guarantee is None:
        return None
    return _StoredGuarantee(target.guarantee, folder, target.name, target.sha256)
