"""`leakgauge.reconstruct`."""

from collections.abc import Mapping
from typing import Any

from leakgauge.commands.common import command, names, showing_progress
from leakgauge.commands.gradients.options import ClientConfig
from leakgauge.commands.options import Limits, Location, Names
from leakgauge.commands.reading import reader
from leakgauge.data.sources import Source
from leakgauge.errors import require
from leakgauge.report.policy import Policy
from leakgauge.report.result import Report
from leakgauge.runtime import validation


@command("gradients reconstruct")
def reconstruct(
    data: Source,
    *,
    label: str | None = None,
    drop: Names = (),
    task: str | None = None,
    model: Any = "mlp",
    param: Mapping[str, object] | None = None,
    weights: Any = None,
    trust_pickle: bool = False,
    batch_size: int = 1,
    local_steps: int = 1,
    learning_rate: float = 0.1,
    cohort: int | None = None,
    observer: str = "server",
    defence: Names = (),
    trials: int = 10,
    iterations: int | None = None,
    restarts: int | None = None,
    known_labels: bool | None = None,
    batch_statistics: bool = True,
    policy: Limits = None,
    include_records: bool = False,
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
    """Measure how much of a client's records can be rebuilt from the update that it sends.

    Args:
        data: The clients' records, in any form that `audit` takes.
        model: "logistic", "mlp", "cnn" or "lenet" at initialisation; a network that `train` or
            `federate` saved, or a checkpoint of `train`; or your own torch module, its class, or
            "file.py:name".
        weights: Those of your own network.
        batch_size: The records in each of a client's steps.
        local_steps: The steps that a client takes before it sends, each on new records.
        learning_rate: The size of those steps.
        cohort: The clients whose updates are seen only as a sum.
        observer: "server", or "client" for one who sees only the successive global models.
        defence: Defences to compare, such as "sign" or "dp:noise=4". The first is the headline.
        trials: The rounds to attack, each with other records.
        iterations: The length of each search: 600 for images and 300 for tables by default.
        restarts: The starting points of each search: 1 for images and 3 for tables by default.
        known_labels: Whether the attacker is given the labels. By default only for tables.
        batch_statistics: Whether the attacker gets BatchNorm's statistics, which `federate` sends.
        include_records: Show the best, median and worst record beside its reconstruction.

    The other arguments are those of `audit`.

    Raises:
        InputError: The data, the model or a setting is wrong or ambiguous.
    """
    validation.running(seed, jobs)
    limits = Policy.load(policy)
    sharing = ClientConfig.of(
        batch_size=batch_size,
        local_steps=local_steps,
        learning_rate=learning_rate,
        cohort=cohort,
        observer=observer,
    )
    require("torch", "torch", "opacus", "safetensors")
    from leakgauge.commands.gradients.network import AuditedNetwork
    from leakgauge.commands.gradients.reconstruct import run
    from leakgauge.commands.gradients.reconstruct.schedule import ReconstructionRequest

    request = ReconstructionRequest(
        trials=trials,
        iterations=iterations,
        restarts=restarts,
        known_labels=known_labels,
        batch_statistics=batch_statistics,
        include_records=include_records,
        seed=seed,
        jobs=jobs,
    )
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
        None,
        label=label,
        drop=drop,
        person=None,
        task=task,
        encoding=encoding,
        decimal=decimal,
        sheet=sheet,
        text=text,
        image_size=image_size,
    )
    with showing_progress(quiet=quiet) as progress:
        result = run.run_reconstruction(
            subject, load, sharing, request, names(defence), limits, progress
        )
    return Report(result)
