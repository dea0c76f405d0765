"""`leakgauge.train`."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from leakgauge.commands.common import (
    Arguments,
    command,
    network_files,
    showing_progress,
    with_model,
)
from leakgauge.commands.options import Limits, Location, Names
from leakgauge.commands.reading import reader
from leakgauge.commands.train.request import PrivacyBudget, TrainRequest
from leakgauge.commands.train.run import train_plainly, train_privately
from leakgauge.data.sources import Source
from leakgauge.errors import InputError
from leakgauge.models.files import ESTIMATOR_FILE
from leakgauge.models.presets import NETWORKS
from leakgauge.report.policy import Policy
from leakgauge.report.result import Report
from leakgauge.runtime import validation
from leakgauge.stats.epsilon import DELTA


def _model_files(arguments: Arguments) -> list[str]:
    model, plain = arguments["model"], arguments["epsilon"] is None
    estimator = plain and isinstance(model, str) and model not in NETWORKS
    return [ESTIMATOR_FILE] if estimator else network_files(arguments)


@command("train", writes=_model_files)
def train(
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
    epsilon: float | None = None,
    delta: float = 1e-5,
    noise: float | None = None,
    clip: float | str | None = None,
    public: str | Path | Mapping[str, Any] | None = None,
    resume: bool = False,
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
    """Train a model, with differential privacy if `epsilon` is given. It is `report.model`.

    Args:
        model: A built-in model's name or, with `epsilon`, your own torch module, its class, or
            "file.py:name". Yours is copied, and the weights that it has are taken as public.
        train: The records to train on, in any form that `audit` takes.
        holdout: Records to test on. Without them, a fifth of `train` is held out.
        person: The column that says whose record it is. The guarantee is then for a person.
        param: Settings of a built-in model. Your own takes epochs, batch_size, learning_rate and
            weight_decay.
        weights: Public weights to start from.
        epsilon: The privacy budget. Training never exceeds it.
        delta: The chance that the bound does not hold.
        noise: Fix the noise multiplier, and stop when the budget is spent.
        clip: The norm that gradients are clipped to, 1 by default, or "auto" to adapt it privately.
        public: Ranges and categories that everyone knows, as a TOML file or a mapping.
        resume: Go on from the checkpoint in `out`, with what it has spent.
        seed: Draws the first weights and the split, and never the noise or the batches. A resumed
            run needs the same one.
        out: A folder for the model, the checkpoint, the report and the ε spent there so far.

    The other arguments are those of `audit`.

    Raises:
        InputError: The data, the model or a setting is wrong or ambiguous.
    """
    validation.running(seed, jobs)
    limits = Policy.load(policy)
    request = TrainRequest(
        model=model,
        param=param or {},
        weights=weights,
        trust_pickle=trust_pickle,
        device=device,
        seed=seed,
        jobs=jobs,
    )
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
        private=epsilon is not None,
    )
    with showing_progress(quiet=quiet) as progress:
        if epsilon is not None:
            privacy = PrivacyBudget.of(epsilon, delta, noise=noise, clip=clip, public=public)
            folder = None if out is None else Path(out)
            result = train_privately(
                request,
                privacy,
                load,
                limits,
                progress,
                folder=folder,
                resume=resume,
                overwrite=overwrite,
            )
        elif resume or delta != DELTA or any(each is not None for each in (noise, clip, public)):
            raise InputError("--delta, --noise, --clip, --public and --resume need --epsilon.")
        else:
            result = train_plainly(request, load, limits, progress)
    return with_model(result.report, result.product, out, result.saved)
