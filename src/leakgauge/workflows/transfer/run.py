"""From the tables to the report and the target's model."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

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
from leakgauge.privacy.spending import Account
from leakgauge.workflows.guarantee import earlier_runs, of_model, total_metrics
from leakgauge.workflows.provenance import of_product
from leakgauge.workflows.transfer.columns import column_finding
from leakgauge.workflows.transfer.labels import label_finding
from leakgauge.workflows.transfer.reading import UNKNOWN, Side, Tables
from leakgauge.workflows.transfer.runs import Run, run_all
from leakgauge.workflows.transfer.study import MAX_OWN, Study
from leakgauge.workflows.transfer.usefulness import utility_finding
from leakgauge.workflows.unsaved import LABELS_NOTE, with_unsaved, withheld


def run_transfer(
    tables: Tables,
    policy: Policy,
    progress: Progress,
    *,
    directions: int | None,
    epsilon: float | None,
    seed: int,
    folder: Path | None,
) -> tuple[ReportData, ReportData, Product]:
    """The report, the one to save, and the model. Under ε the second has no true label in it."""
    policy = policy.without_defaults("label_leakage", "errors_removed")
    policy = policy.without_defaults("column_leakage", "excess_accuracy", "errors_removed")
    account = (
        None if epsilon is None else Account.open(folder, "transfer", epsilon=epsilon, delta=0)
    )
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
        **_guarantee(account, final, policy),
    }
    progress(Step("Attacking", 1))
    estimator = final.directions.estimator(
        final.learned.weights, final.learned.bias, tables.classes
    )
    product = Product.of_estimator(ScikitModel(estimator, tables.classes))
    described = partial(_described, hashed=account is None)
    recipe = "Logistic regression on the target's columns and on random waves of them"
    report = partial(
        ReportData.of,
        f"Transfer from {tables.source.source} to {tables.target.source}",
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
                "source": described(tables.source),
                "target": described(tables.target),
                "holdout": None if tables.holdout is None else described(tables.holdout),
                "common": int(study.common.sum()),
            },
            "exchange": {
                "parties": "Simulated in one process, by signed messages",
                "bytes": final.bytes,
            },
            "model": of_product("transfer", recipe, product),
        },
    )
    warnings, disputes = [*tables.warnings, *_sampled(study)], [*_disputes(study)]
    if account is None:
        whole = report(findings, warnings=[*warnings, *disputes])
        return whole, whole, product
    account.charge()
    # The source lacks a holdout's people, so their labels are not those that ε is for.
    exact = ["label_leakage", "column_leakage", *(["utility"] if tables.holdout is None else [])]
    covered = {name: withheld(name, findings[name].title, policy) for name in exact}
    shown = with_unsaved(report(findings, warnings=warnings), disputes)
    return shown, report(findings | covered, warnings=warnings), product


def _described(side: Side, *, hashed: bool) -> JsonValue:
    """A hash would let a reader test guesses at one person's label."""
    return {
        "source": side.source,
        "encoding": side.encoding,
        "people": len(side.ids),
        "labelled": int((side.y != UNKNOWN).sum()),
        "features": f"{side.x.shape[1]:,} columns: {listing(side.x.columns, most=60)}",
        **({"sha256": side.digest()} if hashed else {}),
    }


def _disputes(study: Study) -> Iterator[Caution]:
    both = study.common & study.labelled
    if differ := int((study.truth != study.people.y)[both].sum()):
        yield Caution(
            code="labels_disagree",
            message=f"The parties give different labels to {differ:,} of the {int(both.sum()):,} "
            "people whom both label. The source's were used. Check that they mean the same.",
        )


def _sampled(study: Study) -> Iterator[Caution]:
    if (study.tables.target.y != UNKNOWN).sum() > study.labelled.sum():
        yield Caution(
            code="labels_sampled",
            message=f"The target is far from unlabelled, and only {MAX_OWN:,} of its own labels "
            "were used. `leakgauge train` uses them all.",
        )


def _guarantee(account: Account | None, final: Run, policy: Policy) -> dict[str, Finding]:
    if account is None:
        return of_model(None, policy)
    epsilon = account.run.epsilon
    finding = Finding(
        status="measured",
        title="Guarantee",
        summary=f"Each of the source's labels has differential privacy with ε = {epsilon:g} and "
        "δ = 0, towards the target and anyone who gets the saved model.",
        meaning=f"Each was flipped once, with a chance of {percent(final.lesson.flipped)}.",
        protected_unit="label",
        threat_model={
            "attacker": "The target, even one that breaks the protocol.",
            "sees": "Every exchange of this run, under all of its seeds, and the saved model.",
            "wants": "One person's label.",
            "adjacency": "Changing one person's label in the source's table.",
        },
        metrics={
            "epsilon": Estimate.exact(epsilon, note="A proven upper bound, for labels only."),
            "delta": Estimate.exact(0.0),
            **total_metrics(account),
        },
        controls=earlier_runs(account),
        not_tested=[
            "The source's columns, who is in its table, and the target's labels are not covered.",
            LABELS_NOTE,
            "Every further run spends its own ε on top of this one.",
        ],
    )
    return {"guarantee": judged("guarantee", finding, policy)}
