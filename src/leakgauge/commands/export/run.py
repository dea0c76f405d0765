"""Running `export`: scrub a fitted model's file until it passes the membership audit."""

from dataclasses import asdict

import numpy as np

from leakgauge.commands.audit.settings import AuditConfig
from leakgauge.commands.export.finding import ExportDecision, export_finding
from leakgauge.commands.shared import provenance
from leakgauge.commands.tradeoff.mitigations import Candidate, Mitigation
from leakgauge.commands.tradeoff.scrubbing import ScrubbingSearch, unfixable_controls
from leakgauge.commands.tradeoff.selection import (
    AuditedCandidate,
    SelectionSplit,
    audit_candidate,
    level_on_everyone,
)
from leakgauge.data.sources import Dataset
from leakgauge.errors import InputError
from leakgauge.evaluation.metric_names import TPR_1
from leakgauge.messages import Message
from leakgauge.models.files import ModelArtifact
from leakgauge.models.formats.onnx_model import OnnxModel
from leakgauge.models.scrubbing.rounding import STRENGTHS
from leakgauge.models.scrubbing.scrub import recorded_strength
from leakgauge.models.sklearn.model import SklearnModel
from leakgauge.models.target import TargetModel
from leakgauge.report.builder import report_warnings
from leakgauge.report.schema import ReportData
from leakgauge.stats import intervals

_TAKES = (
    "export takes a fitted scikit-learn, XGBoost, LightGBM, CatBoost or ONNX model, or its file."
)


def check_exportable(target: TargetModel) -> None:
    """Refuse a network, an unfitted model, or one that cannot be retrained."""
    if target.fitted is None or target.is_network:
        raise InputError(
            f"{_TAKES} To fit a built-in model that passes, use tradeoff; for a network, use "
            "train --epsilon."
        )
    if target.recipe is None:
        raise InputError(f"{target.name} cannot be trained again. {target.why_no_recipe}.")


def run_export(
    target: TargetModel, data: Dataset, file_name: str, settings: AuditConfig
) -> tuple[ReportData, ModelArtifact | None]:
    """Audit the model and scrubbed copies. Return the report, and the copy that passes if any."""
    assert target.fitted is not None
    assert target.recipe is not None
    model = target.fitted(data.records)
    if not isinstance(model, SklearnModel | OnnxModel):
        raise InputError(f"{_TAKES} Check {target.name} as it is with audit.")
    if model.strength if isinstance(model, OnnxModel) else recorded_strength(model.estimator):
        raise InputError(
            f"{target.name} is already exported. Check it with audit, or export the original."
        )
    member = np.arange(len(data.records)) < data.sizes[0]
    split = SelectionSplit.of(data, member, settings.options.seed)
    artifact = ModelArtifact(model=model, predictor=None, files={})
    given = Candidate(product=artifact, target=target, recipe=target.recipe(data.records))
    original, split = _audit_original(given, split, settings)
    policy = settings.policy
    search = ScrubbingSearch(
        model=model,
        recipe=given.recipe,
        name=target.name,
        fix=Mitigation(),
        ground=split,
        settings=settings,
        limit=policy.of("export").get(TPR_1) or policy.of("membership")[TPR_1],
        file_name=file_name,
    )
    decision = _decide(original, search)
    shown = decision.shown
    findings = {"export": export_finding(decision, split, search.limit, policy)}
    origin, passed = dict(shown.audit.provenance), findings["export"].status == "pass"
    origin["model"] = {"name": target.name, "recipe": shown.recipe}
    origin["exported_from"] = {"name": target.name, "file_sha256": target.sha256}
    if passed and shown.steps:
        findings |= shown.audit.findings
        origin["model"] = provenance.model_provenance(target.name, shown.recipe, shown.product)
        origin["steps"] = asdict(shown.steps) | {"retrained": shown.vocabulary.retrained}
    # Those of an audit that is not shown would speak of a file that was not written.
    codes = {control.code for control in shown.membership.controls}
    warnings = [each for each in shown.audit.warnings if each.code not in codes] if passed else []
    report = ReportData.of(
        Message("export.report_title", model=target.name),
        findings,
        warnings=[*report_warnings(target.warnings), *warnings],
        provenance=origin,
    )
    return report, shown.product if passed else None


def _audit_original(
    given: Candidate, ground: SelectionSplit, settings: AuditConfig
) -> tuple[AuditedCandidate, SelectionSplit]:
    """Audit the model as it is, without references if the holdout proves usable."""
    name = given.target.name
    if ground.holdout_usable:
        quick = audit_candidate(
            given, name, Mitigation(), ground, settings.with_options(references=0)
        )
        if (ground := ground.after(quick)).holdout_usable:
            return quick, ground
    return audit_candidate(given, name, Mitigation(), ground, settings), ground


def _decide(original: AuditedCandidate, search: ScrubbingSearch) -> ExportDecision:
    """Try scrubbing strengths until one keeps the membership leak within the limit.

    The mildest is fixed in advance, so all records may judge it. Any other is chosen on one half of
    the records and confirmed on the other, each at half the error rate of the one before. Where
    halves are too small, everyone judges it at a level that allows for all the strengths.
    """
    confirming, halved, limit = search.ground.confirming, search.ground.halved, search.limit

    def decision(
        shown: AuditedCandidate, *, on_half: bool = False, passed: bool = False
    ) -> ExportDecision:
        return ExportDecision(
            original=original, tried=search.tried, shown=shown, on_half=on_half, passed=passed
        )

    # Scrubbing would remove the evidence that the wrong rows were declared.
    if any(fault.code == "training_set_mismatch" for fault in unfixable_controls(original)):
        return decision(original)

    everyone, mildest = np.ones_like(confirming), search.screen(STRENGTHS[0])
    if not unfixable_controls(mildest) and mildest.looks_within(limit, everyone):
        whole = search.audit(STRENGTHS[0])
        if whole.audit.verdict == "pass" and whole.confirm(limit, everyone):
            return decision(whole, passed=True)

    tries = 0
    for each in search.candidates():
        if search.passes(each):
            tries += 1
            level = intervals.bonferroni_level(2**tries) if halved else level_on_everyone(each, 1)
            if each.audit.verdict == "pass" and each.confirm(limit, confirming, level):
                return decision(each, on_half=halved, passed=True)
    return decision(search.tried[-1])
