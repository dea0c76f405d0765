"""`leakgauge.evaluate_scores`: intervals and a verdict for the scores of the user's own attack."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from leakgauge.commands.context import RunContext
from leakgauge.commands.groups import PriorOptions, ReportOptions
from leakgauge.commands.kernel import command
from leakgauge.commands.options import positional, same_as

if TYPE_CHECKING:
    from leakgauge.report.result import Report


class ScoreOptions(ReportOptions):
    """The options of `evaluate_scores`."""

    members: Any = positional(
        "The attack's score for each member of the training set. Higher means more likely a "
        "member. Give one score for each person.",
        kw_only=False,
        python_only=True,
    )
    non_members: Any = positional(
        "The same for people of the same kind whom the model never saw.",
        kw_only=False,
        python_only=True,
    )
    prior: float = same_as(PriorOptions, recorded=True)


@command("evaluate_scores", ScoreOptions)
def evaluate_scores(options: ScoreOptions, run: RunContext) -> Report:
    """Give the intervals and the verdict of `audit` for the scores of your own membership attack.

    No model is examined, so a pass says only that this attack stays under the limit.

    Raises:
        InputError: The scores are not two lists of numbers, or a setting is wrong.
    """
    from leakgauge.commands.audit.scores import scores_report
    from leakgauge.report.result import Report

    return Report(scores_report(options, run.policy))
