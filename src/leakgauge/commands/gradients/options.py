"""The options that `gradients reconstruct` and `gradients infer` share."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING, Any

from leakgauge.commands.groups import (
    MODEL,
    TRAIN,
    DataOptions,
    DeviceOptions,
    NetworkOptions,
    ReportOptions,
    TableOptions,
    TrustOptions,
)
from leakgauge.commands.options import Names, option, positional, same_as
from leakgauge.errors import InputError
from leakgauge.runtime import validation

if TYPE_CHECKING:
    from leakgauge.data.sources import Source

LEARNING_RATE = 0.1
_MAX_DEFENCES = 32


class UpdateOptions(TableOptions, NetworkOptions, ReportOptions, DeviceOptions):
    """The clients' data, the global model, how clients make their updates, and who sees them."""

    data: Source = positional(
        "The clients' records: a table, an .npz or a folder of images.",
        doc="The clients' records, in any form that `audit` takes.",
        kw_only=False,
        like=TRAIN,
    )
    label: str | None = same_as(DataOptions)
    drop: Names = same_as(DataOptions)
    task: str | None = same_as(DataOptions)
    image_size: int | None = same_as(DataOptions)
    model: Any = option(
        "mlp",
        "logistic, mlp, cnn or lenet at initialisation; what train or federate saved; or "
        "file.py:name.",
        **MODEL
        | {
            "doc": '"logistic", "mlp", "cnn" or "lenet" at initialisation; a network that `train` '
            "or `federate` saved, or a checkpoint of `train`; or your own torch module, its class, "
            'or "file.py:name".'
        },
    )
    trust_pickle: bool = same_as(TrustOptions)
    batch_size: int = option(
        1, "Records in each of a client's steps.", panel="Update", metavar="N", within=(1, 100_000)
    )
    local_steps: int = option(
        1,
        "Steps that a client takes before it sends, each on new records. 1 sends a gradient.",
        panel="Update",
        metavar="N",
        within=(1, 1_000),
    )
    learning_rate: float = option(
        LEARNING_RATE,
        "The size of a client's steps.",
        panel="Update",
        metavar="RATE",
        check=partial(validation.positive, high=1_000),
    )
    cohort: int | None = option(
        None,
        "Clients whose updates are seen only as a sum (secure aggregation).",
        panel="Update",
        metavar="N",
        within=(1, 10_000),
    )
    observer: str = option(
        "server",
        "server, or client: one who sees only the successive global models.",
        panel="Update",
        metavar="WHO",
        choices=("server", "client"),
    )
    defence: Names = option(
        (),
        "A defence to compare, such as sign or dp:noise=4. The first gives the headline.",
        panel="Update",
        metavar="DEFENCE",
    )

    def validate(self) -> None:
        super().validate()
        if self.observer == "client" and self.cohort == 1:
            raise InputError("--observer client is one of the cohort. Give --cohort 2 or more.")
        if len(self.defence) > _MAX_DEFENCES:
            raise InputError(f"Give --defence at most {_MAX_DEFENCES} times in one run.")
