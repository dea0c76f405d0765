"""What a copy of the model still tells about people: membership and inversion, run on the copy."""

from dataclasses import replace

from leakgauge.core.arrays import Floats, Mask
from leakgauge.core.estimate import Estimate
from leakgauge.core.findings import Control, Row
from leakgauge.core.metrics import CONTROL, FPR_OF, TPR_1
from leakgauge.core.roc import Roc
from leakgauge.models.base import signals_of
from leakgauge.models.filters import FULL
from leakgauge.workflows.audit.checks import inversion
from leakgauge.workflows.audit.checks.context import Context
from leakgauge.workflows.audit.checks.matching import Lineup
from leakgauge.workflows.audit.checks.theft import Copy, Theft
from leakgauge.workflows.audit.cohort import FEWEST
from leakgauge.workflows.audit.experiment import run_experiment
from leakgauge.workflows.audit.weaker import weaknesses

_SHOWN = ("rmia", "lira", "loss")


def membership_rows(context: Context, copy: Copy, owned: Mask) -> list[Row]:
    """The attacker's own records, which `owned` marks, trained the copy and are not scored."""
    subject, cohort = context.subject, context.subject.cohort
    if cohort.fewest < FEWEST:
        return []
    records = cohort.records
    # The references passed the filter, so the copy must too for them to be alike.
    signals = signals_of(
        copy,
        None,
        records,
        weights=False,
        shown=context.settings.outputs,
        copies=subject.copies,
    )
    run = run_experiment(
        signals, context.evidence, cohort, seed=subject.seed, jobs=context.settings.jobs
    )
    fair = ~records.units.any(owned)

    def curve(scores: Floats) -> Roc:
        return Roc.by_truth(scores[fair], cohort.truth[fair])

    return [
        Row(
            name=f"membership: {outcome.name}",
            note=outcome.prepared.attack.about,
            headline=outcome is run.headline,
            metrics={
                TPR_1: curve(outcome.scores).tpr_at(FPR_OF[TPR_1]),
                "auc": curve(outcome.scores).auc(),
                **(
                    {CONTROL: curve(outcome.controls[0]).tpr_at(FPR_OF[TPR_1])}
                    if outcome.controls
                    else {}
                ),
            },
        )
        for outcome in run.outcomes
        if outcome is run.headline or outcome.name in _SHOWN
    ]


def controls(context: Context, theft: Theft) -> list[Control]:
    """Those that must hold for the membership figure to pass a limit."""
    alike = theft.exact and context.settings.outputs == FULL
    fit = Control(
        code="copy_unlike_references",
        title="Are the references like the copy?",
        outcome="holds" if alike else "raised",
        message="The copy is exact, so the model's references are its own too."
        if alike
        else "The references follow the model and its filter, but the copy is a stand-in or gives "
        "more than the filter does. Its membership figure can fail a limit but never pass it.",
        remedy="" if alike else "Limit membership on the model itself, without --outputs.",
    )
    return [fit, *weaknesses(context.plan, context.settings), *context.set_controls]


def inversion_metrics(context: Context, copy: Copy) -> dict[str, Estimate]:
    """Empty where there is nothing to invert. The copy answers for free and in full."""
    if inversion.obstacle(context):
        return {}
    ask = replace(context.caller(), model=copy, shown=FULL)
    rebuilt = inversion.by_queries(ask, copy.space, inversion.QUERIES, context.subject.seed)
    lineup = Lineup.of(context.subject, copy.space)
    found = lineup.score(lineup.vectors_of(rebuilt.x))
    typical = lineup.score(lineup.class_means(lineup.member))
    kept = {name: found[name] for name in ("match_rate", "recovered", "holdout_recovered")}
    return kept | {"class_mean_match_rate": typical["match_rate"]}
