"""`export` from start to finish."""

from dataclasses import asdict, replace

import numpy as np

from leakgauge.core import intervals
from leakgauge.core.errors import InputError
from leakgauge.core.findings import ReportData
from leakgauge.core.metrics import TPR_1
from leakgauge.data.sources import Dataset
from leakgauge.models.saved import Product
from leakgauge.models.scikit.adapter import ScikitModel
from leakgauge.models.scrubbing.scrub import steps_of
from leakgauge.models.scrubbing.steps import LADDER
from leakgauge.models.target import Target
from leakgauge.workflows import provenance
from leakgauge.workflows.audit.settings import Settings
from leakgauge.workflows.export.finding import Decision, export_finding
from leakgauge.workflows.tradeoff.attempt import Attempt, Ground, audited
from leakgauge.workflows.tradeoff.fixes import Fix
from leakgauge.workflows.tradeoff.scrubbing import StepSearch, lasting_faults
from leakgauge.workflows.tradeoff.subject import Mended
from leakgauge.workflows.train.run import training_rows


def check_exportable(target: Target, *, holdout: bool) -> None:
    if target.fitted is None or target.is_network:
        raise InputError(
            "export takes a fitted scikit-learn, XGBoost or LightGBM model, or its file. To fit a "
            "built-in model that passes, use tradeoff; for a network, use train --epsilon."
        )
    if not holdout:
        raise InputError(
            f"export needs records that {target.name} never saw. Give them with --holdout."
        )
    if target.recipe is None:
        raise InputError(f"{target.name} cannot be trained again. {target.why_no_recipe}.")


def run_export(
    target: Target, data: Dataset, file_name: str, settings: Settings
) -> tuple[ReportData, Product | None]:
    """The report and, if a file passes, the model in it."""
    assert target.fitted is not None
    assert target.recipe is not None
    model = target.fitted(data.records)
    assert isinstance(model, ScikitModel)
    if steps_of(model.estimator):
        raise InputError(
            f"{target.name} is already exported. Check it with audit, or export the original."
        )
    ground = Ground(data, training_rows(data, settings.seed), settings.seed)
    product = Product(model=model, predictor=model.estimator, files={})
    given = Mended(product=product, target=target, recipe=target.recipe(data.records))
    original = audited(given, target.name, Fix(), ground, replace(settings, references=0))
    policy = settings.policy
    search = StepSearch(
        model=model,
        name=target.name,
        fix=Fix(),
        ground=ground,
        settings=settings,
        limit=policy.of("export").get(TPR_1) or policy.of("membership")[TPR_1],
        file_name=file_name,
    )
    decision = _decide(original, search)
    shown = decision.shown
    findings = {"export": export_finding(decision, ground.confirming, search.limit, policy)}
    origin, passed = dict(shown.audit.provenance), findings["export"].status == "pass"
    origin["model"] = {"name": target.name, "recipe": shown.recipe}
    origin["exported_from"] = {"name": target.name, "file_sha256": target.sha256}
    if passed and shown.steps:
        findings |= shown.audit.findings
        origin["model"] = provenance.of_product(target.name, shown.recipe, shown.product)
        origin["steps"] = asdict(shown.steps) | {"retrained": shown.vocabulary.retrained}
    # Those of an audit that is not shown would speak of a file that was not written.
    codes = {control.code for control in shown.membership.controls}
    warnings = [each for each in shown.audit.warnings if each.code not in codes] if passed else []
    report = ReportData.of(
        f"Export of {target.name}",
        findings,
        warnings=[*target.cautions, *warnings],
        provenance=origin,
    )
    return report, shown.product if passed else None


def _decide(original: Attempt, search: StepSearch) -> Decision:
    """Try steps until some are confirmed.

    The mildest are fixed in advance, so all records may judge them. Any others are chosen on one
    half and put to the other, each at half the error rate of the one before.
    """
    confirming = search.ground.confirming

    def decision(shown: Attempt, *, on_half: bool = False, passed: bool = False) -> Decision:
        return Decision(
            original=original, tried=search.tried, shown=shown, on_half=on_half, passed=passed
        )

    # Scrubbing would remove the evidence that the wrong rows were declared.
    if any(fault.code == "training_set_mismatch" for fault in lasting_faults(original)):
        return decision(original)

    everyone, mildest = np.ones_like(confirming), search.screen(LADDER[0])
    if not lasting_faults(mildest) and search.limit.judge(mildest.leak(everyone)) == "pass":
        whole = search.audit(LADDER[0])
        if whole.audit.verdict == search.limit.judge(whole.leak(everyone)) == "pass":
            return decision(whole, passed=True)

    tries = 0
    for each in search.candidates():
        if search.passes(each):
            tries += 1
            leak = each.leak(confirming, intervals.corrected(2**tries))
            if each.audit.verdict == search.limit.judge(leak) == "pass":
                return decision(each, on_half=True, passed=True)
    return decision(search.tried[-1])
