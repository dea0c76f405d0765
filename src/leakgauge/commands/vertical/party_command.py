"""`leakgauge vertical-party`: take part in a vertical federation from a partner's machine."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

from leakgauge.commands.context import RunContext
from leakgauge.commands.groups import TRAIN, LinkedTableOptions, OutputOptions
from leakgauge.commands.kernel import command
from leakgauge.commands.options import Location, option, positional, required, same_as
from leakgauge.commands.vertical.command import VerticalOptions
from leakgauge.errors import InputError, printable, require

if TYPE_CHECKING:
    from leakgauge.federated.vertical.tables import Tabular


class PartyOptions(LinkedTableOptions):
    """The options of `vertical-party`."""

    party: Tabular = positional("Your own table, which has no label.", kw_only=False, like=TRAIN)
    model: str = same_as(
        VerticalOptions, help="The only kind that you agree to train: logistic or split."
    )
    start: Any = option(
        None,
        "Your network from train or federate, to begin your half of a split one.",
        panel="Model",
        metavar="MODEL",
        file="input",
        in_folder="model.*",
    )
    part: Location | None = option(
        None,
        "Your saved part, to answer a joint prediction and not train.",
        panel="Model",
        metavar="FILE",
        file="input",
    )
    keys: Location = required(like=VerticalOptions)
    leader: str = required(
        "The party with the label. No other is answered.", panel="Network", metavar="NAME"
    )
    expose_columns: bool = option(
        False, "Accept that the leader can read your columns from your scores.", panel="Network"
    )
    host: str = option("127.0.0.1", "The address to listen on.", panel="Network", metavar="ADDRESS")
    port: int = option(8470, "0 picks a free one.", panel="Network", metavar="N", within=(0, 65535))
    out: Location = option(
        "leakgauge-part", "The folder for your part.", panel="Report", metavar="DIR", file="output"
    )
    overwrite: bool = same_as(OutputOptions)

    def validate(self) -> None:
        super().validate()
        if self.start is not None and (self.model != "split" or self.part is not None):
            raise InputError("--start needs --model split, and does not go with --part.")
        if not self.expose_columns:
            raise InputError(
                "The leader can read your columns from the scores that you would send, and between "
                "machines nothing measures how well. Simulate with `leakgauge vertical` on data "
                "like yours, name what must stay secret in --drop, and accept the rest with "
                "--expose-columns."
            )


@command(
    "vertical-party",
    PartyOptions,
    panel="Train across organisations",
    summary="Take part in one vertical run or prediction from your own machine, with only your own "
    "file.",
    examples=[
        "leakgauge vertical-party railway.csv --id id --keys keys/ --leader airline "
        "--expose-columns"
    ],
    show=lambda _, file: file and f"Your part: {printable(str(file))}",
)
def vertical_party(options: PartyOptions, run: RunContext) -> Path | None:
    """Take part in one run of `vertical` or `vertical_predict`, with only your own table.

    It waits for the party with the label, answers it, and returns the part that it saved, if any.
    Where it listens, and how many people are shared, go to standard error.

    Raises:
        InputError: The table or a setting is wrong, or the run ended before it was complete.
    """
    require("vertical", "private_set_intersection", "tenseal")
    from leakgauge.commands.vertical.parties import PartnerServer, PartyKeys
    from leakgauge.federated.vertical.part import PART_SUFFIX
    from leakgauge.federated.vertical.tables import PartyTable
    from leakgauge.report.output_folder import claim_file
    from leakgauge.report.progress import announce

    keys, drop = PartyKeys.read(Path(options.keys), options.leader), tuple(options.drop)
    table = PartyTable.open(keys.identity.name, options.party, run.read_options())
    server = PartnerServer(keys, (options.host, options.port), announce)
    if options.part is not None:
        server.predict(table, Path(options.part), id=options.id, drop=drop)
        return None
    out, kind = Path(options.out), cast(Any, options.model)
    with claim_file(
        out / (keys.identity.name + PART_SUFFIX),
        run.name,
        is_own=_is_partners_part,
        inputs=options.input_files(),
        overwrite=options.overwrite,
    ):
        return server.train(table, kind, options.start, out, id=options.id, drop=drop)


def _is_partners_part(file: Path) -> bool:
    """Whether the file is a partner's part, and not one that `vertical` saved with its report."""
    from leakgauge.federated.keyfiles import read_stored
    from leakgauge.federated.vertical.part import ModelPart
    from leakgauge.report.output_folder import recorded_report, saved_models
    from leakgauge.runtime.files import sha256_of

    report = recorded_report(file.parent)
    if report and saved_models(report).get(file.name) == sha256_of(file):
        return False
    try:
        return read_stored(ModelPart, file).head is None
    except InputError:
        return False
