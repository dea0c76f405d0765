"""`leakgauge.vertical_party`."""

from pathlib import Path
from typing import Any, get_args

from leakgauge.api.common import Location, Names, input_files, names
from leakgauge.core import checks
from leakgauge.core.errors import InputError, require
from leakgauge.core.files import sha256_of
from leakgauge.data.tables import ReadOptions
from leakgauge.federated.vertical.holding import Sheet, Tabular
from leakgauge.federated.vertical.part import SUFFIX, Part
from leakgauge.federated.vertical.terms import Kind
from leakgauge.report.progress import announce
from leakgauge.report.saving import claim_file, recorded_report, saved_models
from leakgauge.workflows.federate.keys import read_stored
from leakgauge.workflows.vertical import serving
from leakgauge.workflows.vertical.remote import Keys


def vertical_party(
    party: Tabular,
    *,
    id: str,
    keys: Location,
    leader: str,
    drop: Names = (),
    expose_columns: bool = False,
    model: str = "logistic",
    start: Any = None,
    part: Location | None = None,
    host: str = "127.0.0.1",
    port: int = 8470,
    encoding: str | None = None,
    decimal: str | None = None,
    sheet: str | None = None,
    text: Names = (),
    out: Location = "leakgauge-part",
    overwrite: bool = False,
) -> Path | None:
    """Take part in one run of `vertical` or `vertical_predict`, with only your own table.

    It waits for the party with the label, answers it, and returns the part that it saved, if any.
    Where it listens, and how many people are shared, go to standard error.

    Args:
        party: Your table, which has no label.
        keys: Your folder from `keygen`, with every party's .member file in it.
        leader: The party with the label. No other is answered.
        expose_columns: Accept that the leader can read your columns from your scores. Without
            this the run is refused, since nothing protects them or measures the leak.
        model: The only kind of model that you agree to train: "logistic" or "split".
        start: Your own network from `train` or `federate`, to begin your half of a split one.
        part: Your saved part. With it you answer a joint prediction, and do not train.
        host: The address to listen on.
        port: 0 picks a free one.
        out: A folder for your part.

    The other arguments are those of `vertical`.

    Raises:
        InputError: The table or a setting is wrong, or the run ended before it was complete.
    """
    inputs = input_files(locals())
    require("vertical", "private_set_intersection", "tenseal")
    kind: Any = checks.one_of("--model", model, get_args(Kind))
    if start is not None and (kind != "split" or part is not None):
        raise InputError("--start needs --model split, and does not go with --part.")
    if not expose_columns:
        raise InputError(
            "The leader can read your columns from the scores that you would send, and between "
            "machines nothing measures how well. Simulate with `leakgauge vertical` on data like "
            "yours, --drop what must stay secret, and accept the rest with --expose-columns."
        )
    own = Keys.read(Path(keys), leader)
    options = ReadOptions(encoding=encoding, decimal=decimal, sheet=sheet, text=names(text))
    table = Sheet.open(own.identity.name, party, options)
    post = serving.Post(own, (host, checks.whole("--port", port, 0, 65535)), announce)
    if part is not None:
        post.predict(table, Path(part), id=id, drop=names(drop))
        return None
    file = Path(out) / (own.identity.name + SUFFIX)
    with claim_file(file, "vertical-party", is_own=_is_own, inputs=inputs, overwrite=overwrite):
        return post.train(table, kind, start, Path(out), id=id, drop=names(drop))


def _is_own(file: Path) -> bool:
    """Whether the file is a partner's part, and not one that `vertical` saved with its report."""
    report = recorded_report(file.parent)
    if report and saved_models(report).get(file.name) == sha256_of(file):
        return False
    try:
        return read_stored(Part, file).head is None
    except InputError:
        return False
