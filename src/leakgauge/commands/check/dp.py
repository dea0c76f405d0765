"""The check `[dp]`: is the ε that the release claims proven?"""

from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from pydantic import JsonValue

from leakgauge.commands.epsilon.command import EpsilonOptions
from leakgauge.commands.epsilon.run import run_epsilon
from leakgauge.commands.shared.guarantee import PRIOR, model_guarantee_findings
from leakgauge.dp.guarantee import Guarantee, check_delta, check_epsilon, stored_guarantee
from leakgauge.dp.spending import SpendingAccount
from leakgauge.errors import InputError
from leakgauge.models import files
from leakgauge.models.loader import load_model
from leakgauge.models.presets import BUILT_IN
from leakgauge.models.target import LoadOptions
from leakgauge.report.policy import Policy
from leakgauge.report.schema import ReportData
from leakgauge.runtime.files import sha256_of
from leakgauge.runtime.versions import environment

_ON_TRUST = "This is for the run as it is described, which nothing ties to the model."
_UNPROVEN = {
    "summary": "The release claims differential privacy, but the model's file holds no proof.",
    "next_steps": [
        "Train the model with `leakgauge train --epsilon`, or describe its training under [dp] "
        "with noise, batch_size, records and steps."
    ],
}


class _StoredGuarantee(NamedTuple):
    """The guarantee in a model's file, and where that file is."""

    guarantee: Guarantee
    folder: Path
    name: str
    sha256: str | None


def dp_claim(
    *,
    epsilon: float,
    delta: float = 1e-5,
    model: str | None = None,
    weights: str | None = None,
    person: str | None = None,
    noise: float | None = None,
    batch_size: int | None = None,
    records: int | None = None,
    steps: int | None = None,
    epochs: float | None = None,
    rounds: int | None = None,
    per_person: int | None = None,
    policy: Mapping[str, object] | None = None,
) -> ReportData:
    """Hold a saved model's ledger to the claim or, for one trained elsewhere, the run described.

    `person` is for `confronted`.
    """
    claim = {
        "epsilon" if per_person is None else "epsilon_person": check_epsilon(epsilon),
        "delta": check_delta(delta),
    }
    limits, own = (
        Policy.load(policy).tightened("guarantee", claim),
        _stored_guarantee(model, weights),
    )
    provenance: dict[str, JsonValue] = environment(["dp-accounting"])
    if all(v is None for v in (noise, batch_size, records, steps, epochs, rounds, per_person)):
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
    elif model in BUILT_IN:
        raise InputError(f"The built-in {model} has no privacy. Name your trained model's file.")
    elif noise is None or batch_size is None or records is None:
        raise InputError("Describe the run with noise, batch_size, records, and steps or epochs.")
    else:
        question = EpsilonOptions(
            noise=noise,
            epsilon=None,
            batch_size=batch_size,
            records=records,
            steps=steps,
            epochs=epochs,
            rounds=rounds,
            delta=delta,
            per_person=per_person,
            prior=PRIOR,
        )
        question.validate()
        report = run_epsilon(question, limits)
        finding, provenance = report.findings["guarantee"], dict(report.provenance)
        finding = finding.model_copy(update={"summary": f"{finding.summary} {_ON_TRUST}"})
    return ReportData.of("Claim of privacy", {"guarantee": finding}, provenance=provenance)


def _stored_guarantee(model: str | None, weights: str | None) -> _StoredGuarantee | None:
    """Only the networks and language models that leakgauge saves carry a ledger."""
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
    elif (path / files.NETWORK_FILE).is_file():
        path = files.find_model_file(path)
    if path.suffix.lower() != ".safetensors":
        return None
    target = load_model(model, LoadOptions(weights=weights))
    if target.guarantee is None:
        return None
    return _StoredGuarantee(target.guarantee, folder, target.name, target.sha256)
