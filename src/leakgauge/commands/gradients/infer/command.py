"""`leakgauge gradients infer`: attribute, property and membership inference from updates."""

from __future__ import annotations

from typing import TYPE_CHECKING

from leakgauge.commands.context import RunContext
from leakgauge.commands.gradients.options import UpdateOptions
from leakgauge.commands.groups import DataOptions
from leakgauge.commands.kernel import command
from leakgauge.commands.options import option, same_as, unique_names
from leakgauge.errors import InputError, quote, require

if TYPE_CHECKING:
    from leakgauge.data.sources import Source
    from leakgauge.report.result import Report


class InferOptions(UpdateOptions):
    """The options of `gradients infer`."""

    secret: str | None = option(
        None,
        "The column to infer: an input, the label, or one that is dropped.",
        panel="Secret",
        metavar="COLUMN",
    )
    target: str = option(
        "attribute",
        "attribute (of one record), property (of a whole batch), distribution (in a client's "
        "data) or membership.",
        panel="Secret",
        metavar="TARGET",
    )
    value: object = option(
        None, "Ask about this value against all others.", panel="Secret", metavar="TEXT"
    )
    threshold: float | None = option(
        None,
        "Ask if the number, or a batch's mean or share, is above this.",
        panel="Secret",
        metavar="X",
    )
    shadow: Source | None = option(
        None,
        "The attacker's own records. Without them it gets half of the data.",
        panel="Data",
        metavar="FILE",
        file="data",
    )
    person: str | None = same_as(DataOptions)
    batch_size: int = same_as(UpdateOptions, default=16)
    rounds: int = option(1, "How many of a victim's updates are seen.", panel="Update", metavar="N")
    trials: int | None = option(
        None, "Trials to score: 3,000, or fewer where they are slow.", panel="Running", metavar="N"
    )
    plots: bool = option(True, "Try other batch sizes, widths and rounds.", panel="Report")


@command(
    "gradients infer",
    InferOptions,
    panel="Measure leakage",
    summary="Infer a secret from client updates, and compare defences.",
    examples=[
        "leakgauge gradients infer data.csv --label y --secret sex --target property --defence sign"
    ],
    section="gradients.infer",
)
def infer(options: InferOptions, run: RunContext) -> Report:
    """Measure what client updates give away about a secret, under each defence.

    Raises:
        InputError: The data, the model or a setting is wrong or ambiguous.
    """
    from leakgauge.commands.gradients.client import ClientConfig
    from leakgauge.commands.gradients.infer.question import InferenceQuestion

    question = InferenceQuestion.of(
        target=options.target,
        secret=options.secret,
        value=options.value,
        threshold=options.threshold,
        rounds=options.rounds,
        trials=options.trials,
    )
    if question.secret is not None and question.secret == options.person:
        raise InputError(
            f"--secret {quote(options.secret)} is the --person column. Use --target membership."
        )
    require("torch", "torch", "opacus", "safetensors")
    from leakgauge.commands.gradients.infer.run import run_inference
    from leakgauge.commands.gradients.network import AuditedNetwork
    from leakgauge.federated.horizontal.defences import parse_defence
    from leakgauge.report.result import Report

    policy, defences = run.policy, [parse_defence(each) for each in options.defence]
    network = AuditedNetwork.from_options(options)
    read = run.reader(
        options.data,
        options.shadow,
        context=unique_names(question.secret),
        called=("data", "shadow"),
    )
    report = run_inference(
        network,
        read(network.expected),
        ClientConfig.of(options),
        question,
        defences,
        with_plots=options.plots,
        policy=policy,
        jobs=options.jobs,
        progress=run.progress,
    )
    return Report(report)
