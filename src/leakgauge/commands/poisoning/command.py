"""`leakgauge.poisoning`."""

import os
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path

from leakgauge.commands.common import command, names, records_file, showing_progress
from leakgauge.commands.options import Limits, Location, Names
from leakgauge.commands.poisoning.run import ATTACKS, Inquiry
from leakgauge.data.features import ColumnRoles
from leakgauge.data.sources import Source, is_image_folder, load_dataset
from leakgauge.data.tables import ReadOptions
from leakgauge.errors import InputError, quote
from leakgauge.models.loader import load_model
from leakgauge.models.presets import BUILT_IN, NETWORKS
from leakgauge.models.target import LoadOptions
from leakgauge.report.policy import Policy
from leakgauge.report.result import Report
from leakgauge.runtime import validation
from leakgauge.runtime.parallel import limit_threads


@command("poisoning", writes=records_file)
def poisoning(
    model: str,
    train: Source,
    holdout: Source | None = None,
    *,
    label: str | None = None,
    drop: Names = (),
    person: str | None = None,
    task: str | None = None,
    source: str | None = None,
    param: Mapping[str, object] | None = None,
    attack: Names = (),
    share: float = 0.05,
    backdoor_class: object = None,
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
    """Search a training set for bad data, and measure the harm that poison could do.

    This is about a model's integrity, and says nothing about privacy.

    Args:
        model: A built-in model's name.
        train: The records to train on, in any form that `audit` takes.
        holdout: Records that you trust. Without them, a fifth of `train` is held out.
        source: The column, or the array of an .npz, that says who supplied each training record.
            It is not a feature. Without it, random parts are compared.
        attack: "flip", "backdoor", "gradient", or "none" to search only. The default is all that
            suit the data.
        share: The share of the training records that each attack replaces.
        backdoor_class: The class that the backdoor calls for. The default is the rarest.
        include_records: Also give how well each training label fits, as `report.records`.

    The other arguments are those of `train`.

    Raises:
        InputError: The data, the model or a setting is wrong or ambiguous.
    """
    validation.running(seed, jobs)
    if validation.one_of("--model", model, BUILT_IN) not in NETWORKS and device != "cpu":
        raise InputError(f"--device is for networks, and {model} runs on the CPU.")
    asked = [validation.one_of("--attack", name, (*ATTACKS, "none")) for name in names(attack)]
    if source is not None and source in (label, person):
        raise InputError(f"--source {quote(source)} is also --label or --person. Choose another.")
    inquiry = Inquiry(
        model=load_model(model, LoadOptions(param=param or {}, device=device)),
        attacks=[name for name in asked if name != "none"] if asked else None,
        share=validation.positive("--share", validation.fraction("--share", share), 0.5),
        backdoor_class=backdoor_class,
        include_records=include_records,
        policy=Policy.load(policy),
        seed=seed,
    )
    options = ReadOptions(encoding=encoding, decimal=decimal, sheet=sheet, text=names(text))
    roles, expected = (
        ColumnRoles(label=label, person=person, drop=names(drop)),
        inquiry.model.expected,
    )
    read = partial(
        load_dataset, expected=expected.for_task(task), options=options, image_size=image_size
    )
    with showing_progress(quiet=quiet) as progress, limit_threads(jobs):
        supplier = None
        if source is not None:
            path = Path(train) if isinstance(train, str | os.PathLike) else None
            if path and is_image_folder(path):
                raise InputError("A folder of images has no column for --source. Use an .npz.")
            if not (path and path.suffix.lower() == ".npz"):
                roles = replace(roles, drop=names([*roles.drop, source]))
            # Read apart, since a holdout need not have the column.
            own = read({"train": train}, roles=replace(roles, context=(source,)))
            supplier = own.context[source]
        given = {"train": train} if holdout is None else {"train": train, "holdout": holdout}
        data, tables = inquiry.run(read(given, roles=roles), supplier, progress)
    return Report(data, tables)
