"""`transfer` from the tables to the report and the target's model."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
from pydantic import JsonValue
from sklearn.linear_model import LogisticRegression

from leakgauge.commands.shared.guarantee import (
    LABELS_NOTE,
    add_unsaved_warnings,
    earlier_run_controls,
    model_guarantee_findings,
    total_metrics,
    withheld_finding,
)
from leakgauge.commands.shared.provenance import model_provenance
from leakgauge.commands.transfer.experiment import (
    BASELINE_NOTES,
    MAX_OWN,
    MIN_COMMON,
    SEEDS,
    TransferExperiment,
    TransferRun,
    TransferRuns,
    run_folds,
)
from leakgauge.commands.transfer.leakage import column_finding, label_finding
from leakgauge.commands.transfer.tables import UNKNOWN, SortedTable, TransferTables
from leakgauge.dp.spending import SpendingAccount
from leakgauge.errors import listing
from leakgauge.evaluation.paired_auc import RepeatedAuc
from leakgauge.models.files import ModelArtifact
from leakgauge.models.sklearn.files import estimator_artifact
from leakgauge.models.sklearn.model import SklearnModel
from leakgauge.report.builder import build_finding, judge
from leakgauge.report.formatting import described, percent
from leakgauge.report.policy import Policy
from leakgauge.report.schema import Control, Finding, FindingTable, ReportData, ReportWarning, Row
from leakgauge.runtime.progress import Progress, ProgressStep
from leakgauge.runtime.versions import environment
from leakgauge.stats import intervals
from leakgauge.stats.arrays import Floats, Mask
from leakgauge.stats.estimate import Estimate
from leakgauge.stats.roc import Roc
from leakgauge.stats.seeds import stream


def run_transfer(
    tables: TransferTables,
    policy: Policy,
    progress: Progress,
    *,
    directions: int | None,
    epsilon: float | None,
    seed: int,
    folder: Path | None,
) -> tuple[ReportData, ReportData, ModelArtifact]:
    """The report, the one to save, and the model. Under ε the second has no true label in it."""
    policy = policy.without_defaults("label_leakage", "errors_removed")
    policy = policy.without_defaults("column_leakage", "excess_accuracy", "errors_removed")
    account = (
        None
        if epsilon is None
        else SpendingAccount.open(folder, "transfer", epsilon=epsilon, delta=0)
    )
    progress(ProgressStep("Finding the common people"))
    study = TransferExperiment.of(tables, directions, epsilon, seed)
    progress(ProgressStep("Finding the common people", 1))
    runs = run_folds(study, progress)
    progress(ProgressStep("Attacking"))
    final = runs.final
    findings = {
        "utility": utility_finding(study, runs, policy),
        "label_leakage": label_finding(study, runs, policy),
        "column_leakage": column_finding(study, runs, policy),
        **_guarantee_findings(account, final, policy),
    }
    progress(ProgressStep("Attacking", 1))
    estimator = final.directions.estimator(
        final.learned.weights, final.learned.bias, tables.classes
    )
    product = estimator_artifact(SklearnModel(estimator, tables.classes))
    described = partial(_table_provenance, hashed=account is None)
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
            "model": model_provenance("transfer", recipe, product),
        },
    )
    warnings, disputes = (
        [*tables.warnings, *_sampling_warnings(study)],
        [*_disagreement_warnings(study)],
    )
    if account is None:
        whole = report(findings, warnings=[*warnings, *disputes])
        return whole, whole, product
    account.charge()
    # The source lacks a holdout's people, so their labels are not those that ε is for.
    exact = ["label_leakage", "column_leakage", *(["utility"] if tables.holdout is None else [])]
    covered = {name: withheld_finding(name, findings[name].title, policy) for name in exact}
    shown = add_unsaved_warnings(report(findings, warnings=warnings), disputes)
    return shown, report(findings | covered, warnings=warnings), product


def _table_provenance(side: SortedTable, *, hashed: bool) -> JsonValue:
    """A hash would let a reader test guesses at one person's label."""
    return {
        "source": side.source,
        "encoding": side.encoding,
        "people": len(side.ids),
        "labelled": int((side.y != UNKNOWN).sum()),
        "features": f"{side.x.shape[1]:,} columns: {listing(side.x.columns, most=60)}",
        **({"sha256": side.digest()} if hashed else {}),
    }


def _disagreement_warnings(study: TransferExperiment) -> Iterator[ReportWarning]:
    both = study.common & study.labelled
    if differ := int((study.truth != study.people.y)[both].sum()):
        yield ReportWarning(
            code="labels_disagree",
            message=f"The parties give different labels to {differ:,} of the {int(both.sum()):,} "
            "people whom both label. The source's were used. Check that they mean the same.",
        )


def _sampling_warnings(study: TransferExperiment) -> Iterator[ReportWarning]:
    if (study.tables.target.y != UNKNOWN).sum() > study.labelled.sum():
        yield ReportWarning(
            code="labels_sampled",
            message=f"The target is far from unlabelled, and only {MAX_OWN:,} of its own labels "
            "were used. `leakgauge train` uses them all.",
        )


def _guarantee_findings(
    account: SpendingAccount | None, final: TransferRun, policy: Policy
) -> dict[str, Finding]:
    if account is None:
        return model_guarantee_findings(None, policy)
    epsilon = account.run.epsilon
    return {
        "guarantee": build_finding(
            judge(
                "guarantee",
                {
                    "epsilon": Estimate.exact(
                        epsilon, note="A proven upper bound, for labels only."
                    ),
                    "delta": Estimate.exact(0.0),
                    **total_metrics(account),
                },
                policy,
                controls=earlier_run_controls(account),
            ),
            title="Guarantee",
            summary=f"Each of the source's labels has differential privacy with ε = {epsilon:g} "
            "and δ = 0, towards the target and anyone who gets the saved model.",
            meaning=f"Each was flipped once, with a chance of {percent(final.lesson.flipped)}.",
            protected_unit="label",
            threat_model={
                "attacker": "The target, even one that breaks the protocol.",
                "sees": "Every exchange of this run, under all of its seeds, and the saved model.",
                "wants": "One person's label.",
                "adjacency": "Changing one person's label in the source's table.",
            },
            not_tested=[
                "The source's columns, who is in its table, and the target's labels are not "
                "covered.",
                LABELS_NOTE,
                "Every further run spends its own ε on top of this one.",
            ],
        )
    }


_DIFFERENT, _COMPARED, _LEADING = 0.6, 2_000, 20


def utility_finding(study: TransferExperiment, runs: TransferRuns, policy: Policy) -> Finding:
    holdout, trials = study.tables.holdout, runs.trials
    truth = study.truth if holdout is None else holdout.y == 1

    def areas(scores: list[Floats]) -> RepeatedAuc:
        found = RepeatedAuc.of(zip((t.people for t in trials), scores, strict=True), truth)
        assert found is not None
        return found

    transferred = areas([trial.scores for trial in trials])
    rivals = {name: areas([t.alone[name] for t in trials]) for name in trials[0].alone}
    best = max(rivals, key=lambda name: rivals[name].mean, default=None)
    auc, labels = transferred.auc(), int(study.labelled.sum())
    if best is None:
        alone = Estimate.exact(0.5, note="It has no labels, so it can only guess.")
        gain, effort = auc.through(lambda area: area - 0.5), "having no labels, it can only guess"
    else:
        level = intervals.bonferroni_level(len(rivals))
        alone, gain = rivals[best].auc(level), transferred.minus(rivals[best], level)
        effort = f"its best model ({labels:,} labelled) gets {described(alone, 'number')}"
    metrics = {"auc": auc, "alone_auc": alone, "auc_gain": gain}

    def seed_row(index: int) -> Row:
        trial = trials[index]
        own = truth[trial.people]
        figures = {
            "auc": Roc.by_truth(trial.scores, own).auc(),
            "alone_auc": alone if best is None else Roc.by_truth(trial.alone[best], own).auc(),
        }
        return Row(name=f"seed {index + 1}", metrics=figures)

    rows = [
        Row(name="transfer", metrics={"auc": auc}, headline=True),
        Row(
            name="target alone",
            metrics={"auc": alone},
            note=f"Its best model on these very people: {best}." if best else "A guess.",
        ),
    ]
    tables = [
        FindingTable(id="seeds", title=f"The {SEEDS} seeds", rows=[*map(seed_row, range(SEEDS))])
    ]
    if rivals:
        each = [
            Row(name=n, metrics={"auc": r.auc()}, note=BASELINE_NOTES[n]) for n, r in rivals.items()
        ]
        tables.append(FindingTable(id="alone", title="The target alone", rows=each))
    improve = ["Find more common people, or give the target more telling columns."]
    return build_finding(
        judge(
            "utility",
            metrics,
            policy,
            controls=[_underfit_control(auc), _shift_control(study, runs)],
        ),
        steps={"fail": improve, "inconclusive": improve},
        title="Usefulness",
        summary=f"{_winner(gain)} For people whom the source never saw, the target's AUC is "
        f"{described(auc, 'number')} over {len(transferred.values)} seeds. Alone, {effort}.",
        meaning=_scoring_method(study, len(truth)),
        next_steps=["Train on the target's own labels: `leakgauge train`."]
        if best and gain.below(0)
        else [],
        rows=rows,
        rows_title="Mean over the seeds",
        tables=tables,
    )


def _winner(gain: Estimate) -> str:
    if gain.above(0):
        return f"Transfer wins, by {described(gain, 'number')}."
    if gain.below(0):
        return f"The target wins alone: transfer changes its AUC by {described(gain, 'number')}."
    return f"Neither clearly wins: transfer changes the AUC by {described(gain, 'number')}."


def _scoring_method(study: TransferExperiment, scored: int) -> str:
    if (holdout := study.tables.holdout) is not None:
        return (
            f"Each seed is scored on the {scored:,} people of {holdout.source}. The first seed's "
            "model is the one saved."
        )
    common = int(study.common.sum())
    who = f"the {common:,} common people"
    if scored > common:
        who += f" and of the target's {scored - common:,} other labelled people"
    return (
        f"Each seed is scored on another fifth of {who}, with their labels and the source's rows "
        "for them kept out. The saved model then learns from all of them."
    )


def _underfit_control(auc: Estimate) -> Control:
    works = auc.above(0.5)
    return Control(
        code="underfit",
        title="Did the model learn something?",
        outcome="holds" if works else "raised",
        message=f"The transferred model's AUC is {described(auc, 'number')}, "
        + ("above" if works else "not clearly above")
        + " a guess's 0.5.",
        remedy="" if works else "Check that an id means the same person in both files.",
    )


def _shift_control(study: TransferExperiment, runs: TransferRuns) -> Control:
    """The model is taught on the common people, and used on the others."""
    target, run, rng = study.tables.target, runs.final, stream(study.seed, "transfer shift")
    code, title = "common_people_differ", "Are the common people like the target's others?"
    others = np.flatnonzero(study.tables.source.rows_of(target.ids) < 0)
    if len(others) < MIN_COMMON:
        message = f"The target has too few other people to compare: {len(others)}."
        return Control(code=code, title=title, outcome="not_tested", message=message)
    theirs = run.directions.place(target.x.iloc[rng.permutation(others)[:_COMPARED]])
    z = np.vstack([theirs, run.z[rng.permutation(run.taught)[:_COMPARED]]])[:, :_LEADING]
    common: Mask = np.arange(len(z)) >= len(theirs)
    model = LogisticRegression(class_weight="balanced").fit(z[::2], common[::2])
    auc = Roc.by_truth(model.decision_function(z[1::2]), common[1::2]).auc()
    differ = auc.above(_DIFFERENT)
    remedy = "The AUC above may not hold for the others: test some of them with --holdout."
    return Control(
        code=code,
        title=title,
        outcome="noted" if differ else "holds",
        message="The target's columns tell the common people from its others with an AUC of "
        f"{described(auc, 'number')}, where 0.5 means alike.",
        remedy=remedy if differ and study.tables.holdout is None else "",
    )
