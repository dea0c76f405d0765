"""From the tables to the report and the target's model."""

from collections.abc import Iterator

from pydantic import JsonValue

from leakgauge.core.errors import listing
from leakgauge.core.estimate import Estimate
from leakgauge.core.findings import Caution, Finding, ReportData
from leakgauge.core.judging import judged
from leakgauge.core.policy import Policy
from leakgauge.core.progress import Progress, Step
from leakgauge.core.provenance import environment
from leakgauge.core.words import percent
from leakgauge.models.saved import Product
from leakgauge.models.scikit.adapter import ScikitModel
from leakgauge.workflows.guarantee import of_model
from leakgauge.workflows.provenance import of_product
from leakgauge.workflows.transfer.columns import column_finding
from leakgauge.workflows.transfer.labels import label_finding
from leakgauge.workflows.transfer.reading import UNKNOWN, Side, Tables
from leakgauge.workflows.transfer.runs import Run, run_all
from leakgauge.workflows.transfer.study import MAX_OWN, Study
from leakgauge.workflows.transfer.usefulness import utility_finding


def run_transfer(
    tables: Tables,
    policy: Policy,
    progress: Progress,
    *,
    directions: int | None,
    epsilon: float | None,
    seed: int,
) -> tuple[ReportData, Product]:
    progress(Step("Finding the common people"))
    study = Study.of(tables, directions, epsilon, seed)
    progress(Step("Finding the common people", 1))
    runs = run_all(study, progress)
    progress(Step("Attacking"))
    final = runs.final
    findings = {
        "utility": utility_finding(study, runs, policy),
        "label_leakage": label_finding(study, runs, policy),
        "column_leakage": column_finding(study, runs, policy),
        **_guarantee(epsilon, final, policy),
    }
    progress(Step("Attacking", 1))
    estimator = final.directions.estimator(
        final.learned.weights, final.learned.bias, tables.classes
    )
    product = Product.of_estimator(ScikitModel(estimator, tables.classes))
    recipe = "Logistic regression on the target's columns and on random waves of them"
    report = ReportData.of(
        f"Transfer from {tables.source.source} to {tables.target.source}",
        findings,
        warnings=[*tables.warnings, *_cautions(study)],
        provenance={
            **environment(["openmined-psi", "tenseal"]),
            "command": "transfer",
            "seed": seed,
            "settings": {
                "label": tables.label,
                "directions": len(final.lesson.sums),
                "epsilon": epsilon,
            },
            "data": {
                "source": _described(tables.source),
                "target": _described(tables.target),
                "holdout": None if tables.holdout is None else _described(tables.holdout),
                "common": int(study.common.sum()),
            },
            "exchange": {
                "parties": "Simulated in one process, by signed messages",
                "bytes": final.bytes,
            },
            "model": of_product("transfer", recipe, product),
        },
    )
    return report, product


def _described(side: Side) -> JsonValue:
    return {
        "source": side.source,
        "encoding": side.encoding,
        "people": len(side.ids),
        "labelled": int((side.y != UNKNOWN).sum()),
        "features": f"{side.x.shape[1]:,} columns: {listing(side.x.columns, most=60)}",
        "sha256": side.digest(),
    }


def _cautions(study: Study) -> Iterator[Caution]:
    both = study.common & study.labelled
    if differ := int((study.truth != study.people.y)[both].sum()):
        yield Caution(
            code="labels_disagree",
            message=f"The parties give different labels to {differ:,} of the {int(both.sum()):,} "
            "people whom both label. The source's were used. Check that they mean the same.",
        )
    if (study.tables.target.y != UNKNOWN).sum() > study.labelled.sum():
        yield Caution(
            code="labels_sampled",
            message=f"The target is far from unlabelled, and only {MAX_OWN:,} of its own labels "
            "were used. `leakgauge train` uses them all.",
        )


def _guarantee(epsilon: float | None, final: Run, policy: Policy) -> dict[str, Finding]:
    if epsilon is None:
        return of_model(None, policy)
    finding = Finding(
        status="measured",
        title="Guarantee",
        summary=f"Each of the source's labels has differential privacy with ε = {epsilon:g} and "
        "δ = 0, towards the target and anyone who gets the saved model.",
        meaning=f"Each was flipped once, with a chance of {percent(final.lesson.flipped)}. This "
        "report is not covered: keep it from the target.",
        threat_model={
            "attacker": "The target, even one that breaks the protocol.",
            "sees": "Every exchange of this run, under all of its seeds, and the saved model.",
            "wants": "One person's label.",
            "adjacency": "Changing one person's label in the source's table.",
        },
        metrics={
            "epsilon": Estimate.exact(epsilon, note="A proven upper bound, for labels only."),
            "delta": Estimate.exact(0.0),
        },
        not_tested=[
            "The source's columns, who is in its table, and the target's labels are not covered.",
            "Nor is this report, which scores against the true labels and holds a hash of them.",
            "Every further run spends its own ε on top of this one.",
        ],
    )
    return {"guarantee": judged("guarantee", finding, policy)}
