"""`leakgauge.verify_dp`."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from leakgauge.api.common import Limits, Location, Names, command, showing_progress
from leakgauge.api.reading import reader
from leakgauge.api.report import Report
from leakgauge.core import checks
from leakgauge.core.policy import Policy
from leakgauge.data.sources import Source
from leakgauge.workflows.train.request import Privacy, Request
from leakgauge.workflows.verify_dp.run import run_verification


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
    checks.running(seed, jobs)
    limits = Policy.load(policy)
    privacy = Privacy.of(epsilon, delta, noise=None, clip=clip, public=public)
    request = Request(model=model, param=param or {}, device=device, seed=seed, jobs=jobs)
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
