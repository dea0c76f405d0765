"""`leakgauge.infer`."""

from collections.abc import Mapping
from typing import Any

from leakgauge.commands.common import command, names, showing_progress
from leakgauge.commands.gradients.infer.question import InferenceQuestion
from leakgauge.commands.gradients.options import LEARNING_RATE, ClientConfig
from leakgauge.commands.options import Limits, Location, Names
from leakgauge.commands.reading import reader
from leakgauge.data.sources import Source
from leakgauge.errors import InputError, quote, require
from leakgauge.report.policy import Policy
from leakgauge.report.result import Report
from leakgauge.runtime import validation

_MOST_DEFENCES = 32


@command("gradients infer")
def infer(
    data: Source,
    *,
    label: str | None = None,
    secret: str | None = None,
    target: str = "attribute",
    value: object = None,
    threshold: float | None = None,
    shadow: Source | None = None,
    drop: Names = (),
    person: str | None = None,
    task: str | None = None,
    model: Any = "mlp",
    param: Mapping[str, object] | None = None,
    weights: Any = None,
    trust_pickle: bool = False,
    batch_size: int = 16,
    local_steps: int = 1,
    learning_rate: float = LEARNING_RATE,
    cohort: int | None = None,
    observer: str = "server",
    rounds: int = 1,
    defence: Names = (),
    trials: int | None = None,
    plots: bool = True,
    policy: Limits = None,
    encoding: str | None = None,
    decimal: str | None = None,
    sheet: str | None = None,
    text: Names = (),
    image_size: int | None = None,
    seed: int = 0,
    jobs: int | None = None,
    device: str = "cpu",
    quiet: bool = False,
    out: Location | None = None,
    overwrite: bool = False,
) -> Report:
    """Measure what client updates give away about a secret, under each defence.

    Args:
        data: The clients' records, in any form that `audit` takes.
        secret: The column to infer. It may be an input, the label, or among `drop`.
        target: "attribute" for one record's value, "property" for one that a whole batch shares,
            "distribution" for a client's share or mean, or "membership".
        value: Ask about this one value of the secret, against all others.
        threshold: Ask whether the number is above it or, for "property", the batch's mean or share.
        shadow: The attacker's own records. Without them it gets half of `data`.
        model: A built-in network's name, a saved model, or your own torch module.
        rounds: How many of a victim's updates the attacker sees.
        defence: Those to compare, such as "sign" or "dp:noise=4". The first gives the headline.
        trials: The plays to score. By default 3,000, or fewer where they are slow.
        plots: Also try other batch sizes, widths and rounds.

    The other arguments are those of `reconstruct` and `audit`.

    Raises:
        InputError: The data, the model or a setting is wrong or ambiguous.
    """
    validation.running(seed, jobs)
    limits = Policy.load(policy)
    question = InferenceQuestion.of(
        target=target, secret=secret, value=value, threshold=threshold, rounds=rounds, trials=trials
    )
    if question.secret is not None and question.secret == person:
        raise InputError(
            f"--secret {quote(secret)} is the --person column. Use --target membership."
        )
    sharing = ClientConfig.of(
        batch_size=batch_size,
        local_steps=local_steps,
        learning_rate=learning_rate,
        cohort=cohort,
        observer=observer,
    )
    if len(names(defence)) > _MOST_DEFENCES:
        raise InputError(f"Give --defence at most {_MOST_DEFENCES} times in one run.")
    require("torch", "torch", "opacus", "safetensors")
    from leakgauge.commands.gradients.infer.run import run_inference
    from leakgauge.commands.gradients.network import AuditedNetwork
    from leakgauge.federated.horizontal.defences import parse_defence

    defences = [parse_defence(each) for each in names(defence)]
    subject = AuditedNetwork.of(
        model,
        param=param or {},
        weights=weights,
        trust_pickle=trust_pickle,
        seed=seed,
        device=device,
    )
    load = reader(
        data,
        shadow,
        label=label,
        drop=drop,
        person=person,
        task=task,
        encoding=encoding,
        decimal=decimal,
        sheet=sheet,
        text=text,
        image_size=image_size,
        context=names(question.secret),
        called=("data", "shadow"),
    )
    with showing_progress(quiet=quiet) as progress:
        report = run_inference(
            subject,
            load(subject.expected),
            sharing,
            question,
            defences,
            with_plots=plots,
            policy=limits,
            jobs=jobs,
            progress=progress,
        )
    return Report(report)
