"""`export` of one of leakgauge's own models: a standard file, with any guarantee beside it.

No data is read, so everything that is written derives from the model alone.
"""

import hashlib
import json
import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

from leakgauge.commands.shared import provenance
from leakgauge.errors import InputError
from leakgauge.messages import Message, sentences
from leakgauge.models.boosting.adapter import BoostedTreesAdapter
from leakgauge.models.files import ESTIMATOR_FILE, ModelArtifact, find_model_file
from leakgauge.models.loader import load_predictor
from leakgauge.models.target import LoadOptions, TargetModel, refuse_poisoned
from leakgauge.models.torch.adapter import TrainedNetworkAdapter
from leakgauge.report.builder import build_finding, judge
from leakgauge.report.policy import Policy
from leakgauge.report.schema import ReportData
from leakgauge.runtime.versions import environment
from leakgauge.stats.estimate import Estimate

if TYPE_CHECKING:
    from leakgauge.models.conversion.convert import OwnModel

GUARANTEE_FILE = "guarantee.json"
FILES = (ESTIMATOR_FILE, "model.onnx", GUARANTEE_FILE)
_AUDIT = Message("export.standard.step")


def is_own_model(source: object) -> bool:
    """Say whether `source` is boosted trees or a network that leakgauge trained, or their file."""
    if not isinstance(source, str | os.PathLike):
        return BoostedTreesAdapter().accepts(source) or TrainedNetworkAdapter().accepts(source)
    try:
        return find_model_file(Path(source)).suffix.lower() in (".trees", ".safetensors")
    except InputError:
        return False


def export_standard_file(
    source: Any, target: TargetModel, options: LoadOptions, policy: Policy
) -> tuple[ReportData, ModelArtifact | None]:
    """Return the report and, unless the policy rules it out, the converted model."""
    from leakgauge.commands.shared.guarantee import model_guarantee_findings
    from leakgauge.models.conversion.convert import convert

    refuse_poisoned(target.name, target.poisoned)
    is_path = isinstance(source, str | os.PathLike)
    model = load_predictor(Path(source), options) if is_path else source
    _check_convertible(model)
    guarantee = None
    if target.guarantee:
        # As in the report, ε is computed afresh.
        ledger = target.guarantee.ledger
        proven = {"epsilon": ledger.epsilon(), "delta": ledger.delta}
        guarantee = proven | target.guarantee.model_dump(mode="json", exclude={"epsilon"})
    copy = convert(model, guarantee)
    findings = model_guarantee_findings(target.guarantee, policy)
    if any(finding == "membership" for finding, _ in policy.given):
        findings["membership"] = build_finding(
            judge("membership", {}, Policy(policy.given), skipped=True),
            title=Message("export.standard.audit"),
            summary=Message("export.standard.no_attack"),
            next_steps=[_AUDIT],
        )
    judgement = judge("export", {"difference": Estimate.exact(copy.difference, copy.rows)}, policy)
    statuses = {judgement.status, *(finding.status for finding in findings.values())}
    allowed = statuses.isdisjoint({"fail", "inconclusive"})
    is_pipeline = copy.name == ESTIMATOR_FILE
    finding = build_finding(
        judgement,
        title=Message("export.title"),
        summary=sentences(
            Message("export.standard.pipeline" if is_pipeline else "export.standard.onnx"),
            Message("export.standard.checked", rows=copy.rows),
            Message("export.standard.private" if guarantee else "export.standard.not_private"),
            None if allowed else Message("export.standard.not_written"),
        ),
        next_steps=[] if guarantee else [_AUDIT],
        not_tested=[Message("export.standard.no_attack")],
    )
    about = {"file": copy.name, "file_sha256": hashlib.sha256(copy.content).hexdigest()}
    # Written even without a guarantee, so that an earlier model's never stays beside this one.
    stated = {"format": 1, **about, **(guarantee or {"epsilon": None})}
    files = {copy.name: copy.content, GUARANTEE_FILE: json.dumps(stated, indent=2).encode()}
    product = ModelArtifact(model=model, predictor=copy.predictor, files=files)
    origin = environment([] if is_pipeline else ["onnx", "onnxruntime"])
    origin["exported_from"] = {"name": target.name, "file_sha256": target.sha256}
    if allowed:
        origin["model"] = provenance.model_provenance(target.name, repr(model).strip("<>"), product)
    title = Message("export.report_title", model=target.name)
    report = ReportData.of(title, {"export": finding, **findings}, provenance=origin)
    return report, product if allowed else None


def _check_convertible(model: "OwnModel") -> None:
    from leakgauge.models.boosting.model import BoostedTrees

    if isinstance(model, BoostedTrees):
        return
    if model.metadata.is_user_module:
        raise InputError("export converts built-in networks. For your own, use torch.onnx.export.")
    model.refuse_squeezing("--model")
