"""`leakgauge.verify_dp`."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from leakgauge.commands.common import command, showing_progress
from leakgauge.commands.options import Limits, Location, Names
from leakgauge.commands.reading import reader
from leakgauge.commands.train.request import PrivacyBudget, TrainRequest
from leakgauge.commands.verify_dp.run import run_verification
from leakgauge.data.sources import Source
from leakgauge.report.policy import Policy
from leakgauge.report.result import Report
from leakgauge.runtime import validation


@command("verify-dp")
def verify_dp(
    model: Any,
    train: Source,
    *,
    epsilon: float = 4.0,
    delta: float = 1e-5,
    clip: float | str | None = None,
    public: str | Path | Mapping[str, Any] | None = None,
    canaries: int | None = None,
    label: str | None = None,
    drop: Names = (),
    person: str | None = None,
    task: str | None = None,
    param: Mapping[str, object] | None = None,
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
    """Test the code behind `train` against its own ε, in one run with canaries. No model is kept.

    Args:
        canaries: How many to make. About half are included, and more give a tighter bound. The
            default is 50,000, and fewer for large records.

    The other arguments are those of `train`.

    Raises:
        InputError: The data, the model or a setting is wrong or ambiguous.
    """
    validation.running(seed, jobs)
    limits = Policy.load(policy)
    privacy = PrivacyBudget.of(epsilon, delta, noise=None, clip=clip, public=public)
    request = TrainRequest(model=model, param=param or {}, device=device, seed=seed, jobs=jobs)
    load = reader(
        train,
        None,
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
        report = run_verification(request, privacy, load, limits, progress, canaries=canaries)
    return Report(report)
