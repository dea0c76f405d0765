"""`leakgauge.robustness`."""

from collections.abc import Mapping
from typing import Any

from leakgauge.commands.common import command, names, network_files, showing_progress, with_model
from leakgauge.commands.options import Limits, Location, Names
from leakgauge.commands.reading import reader
from leakgauge.commands.robustness import request as asked
from leakgauge.data.sources import Source
from leakgauge.errors import require
from leakgauge.models.target import LoadOptions
from leakgauge.report.policy import Policy
from leakgauge.report.result import Report
from leakgauge.runtime import validation


@command("robustness", writes=network_files)
def robustness(
    model: Any,
    train: Source,
    holdout: Source | None = None,
    *,
    label: str | None = None,
    drop: Names = (),
    person: str | None = None,
    task: str | None = None,
    param: Mapping[str, object] | None = None,
    weights: Any = None,
    trust_pickle: bool = False,
    radius: float = 0.03,
    defence: Names = (),
    records: int = 500,
    iterations: int = 40,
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
    """Attack a network with crafted inputs, with and without defences.

    This tests the integrity of its answers, not privacy. For a built-in network, `report.model` is
    the most robust of the defended ones, and limits apply to it. For a trained network, they apply
    to it as it was given.

    Args:
        model: "logistic", "mlp", "cnn" or "lenet" to train; a network that leakgauge saved; or your
            own trained torch module, or "file.py:name" with `weights`.
        train: The records to train on, in any form that `audit` takes.
        holdout: The records to attack. Without them, a fifth of `train` is held out or, for a
            network that is already trained, all of it is used.
        param: A built-in network's settings. By default its epochs are enough to see 180,000
            records, up to its usual number.
        radius: How far each value may move (L∞), on a scale from 0 to 1.
        defence: Any of none, adversarial-training, noise, augmentation, smoothing, bit-depth, jpeg
            and distillation, each perhaps with a setting, as in "jpeg:quality=75".
        records: The most holdout records to attack.
        iterations: The steps of each iterative attack.
        out: A folder for the report and the model.

    The other arguments are those of `audit`.

    Raises:
        InputError: The data, the model or a setting is wrong or ambiguous.
    """
    validation.running(seed, jobs)
    radius = asked.checked_radius(radius)
    options = LoadOptions(
        param=param or {},
        weights=weights,
        trust_pickle=trust_pickle,
        device=device,
    )
    request = asked.RobustnessRequest(
        model=model,
        options=options,
        radius=radius,
        defences=asked.defences_of(names(defence), radius),
        records=validation.whole("--records", records, 1, asked.MAX_RECORDS),
        iterations=validation.whole("--iterations", iterations, 1, asked.MAX_ITERATIONS),
        seed=seed,
        jobs=jobs,
    )
    limits = Policy.load(policy)
    require("robustness", "torch", "safetensors", "art")
    from leakgauge.commands.robustness.run import run_robustness

    load = reader(
        train,
        holdout,
        label=label,
        drop=drop,
        person=person,
        task=task,
        encoding=encoding,
        decimal=decimal,
        sheet=sheet,
        text=text,
        image_size=image_size,
    )
    with showing_progress(quiet=quiet) as progress:
        data, product = run_robustness(request, load, limits, progress)
    return with_model(data, product, out)
