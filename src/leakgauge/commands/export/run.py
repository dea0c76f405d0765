"""Running `export`: scrub a fitted model's file until it passes the membership audit."""

from dataclasses import asdict

import numpy as np

from leakgauge.commands.audit.settings import AuditConfig
from leakgauge.commands.export.finding import ExportDecision, export_finding
from leakgauge.commands.shared import provenance
from leakgauge.commands.tradeoff.mitigations import Candidate, Mitigation
from leakgauge.commands.tradeoff.scrubbing import ScrubbingSearch, unfixable_controls
from leakgauge.commands.tradeoff.selection import AuditedCandidate, SelectionSplit, audit_candidate
from leakgauge.commands.train.run import training_rows
from leakgauge.data.sources import Dataset
from leakgauge.errors import InputError
from leakgauge.evaluation.metric_names import TPR_1
from leakgauge.messages import Message
from leakgauge.models.custom_fit import FunctionRecipe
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


def check_exportable(target: TargetModel, *, holdout: bool) -> None:
    """Refuse a network, an unfitted model, one that cannot be retrained, or a missing holdout."""
    if target.fitted is None or target.is_network:
        raise InputError(
            f"{_TAKES} To fit a built-in model that passes, use tradeoff; for a network, use "
            "train --epsilon."
        )
    if not holdout:
        raise InputError(
            f"export needs records that {target.name} never saw. Give them with --holdout."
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
    split = SelectionSplit(data, training_rows(data, settings.options.seed), settings.options.seed)
    artifact, recipe = (
        ModelArtifact(model=model, predictor=None, files={}),
        target.recipe(data.records),
    )
    given = Candidate(product=artifact, target=target, recipe=recipe)
    original = audit_candidate(
        given, target.name, Mitigation(), split, settings.with_options(references=0)
    )
    policy = settings.policy
    search = ScrubbingSearch(
        model=model,
        name=target.name,
        fix=Mitigation(),
        ground=split,
        settings=settings,
        limit=policy.of("export").get(TPR_1) or policy.of("membership")[TPR_1],
        file_name=file_name,
        fit=recipe if isinstance(recipe, FunctionRecipe) else None,
    )
    decision = _decide(original, search)
    shown = decision.shown
    findings = {"export": export_finding(decision, split.confirming, search.limit, policy)}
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


def _decide(original: AuditedCandidate, search: ScrubbingSearch) -> ExportDecision:
    """Try scrubbing strengths until one keeps the membership leak within the limit.

    The mildest is fixed in advance, so all records may judge it. Any other is chosen on one half of
    the records and confirmed on the other, each at half the error rate of the one before.
    """
    confirming = search.ground.confirming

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
    if not unfixable_controls(mildest) and search.limit.judge(mildest.leak(everyone)) == "pass":
        whole = search.audit(STRENGTHS[0])
        if whole.audit.verdict == search.limit.judge(whole.leak(everyone)) == "pass":
            return decision(whole, passed=True)

    tries = 0
    for each in search.candidates():
        if search.passes(each):
            tries += 1
            leak = each.leak(confirming, intervals.bonferroni_level(2**tries))
            if each.audit.verdict == search.limit.judge(leak) == "pass":
                return decision(each, on_half=True, passed=True)
    return decision(search.tried[-1])
