"""The commands `vertical`, `vertical-party` and `vertical-predict`."""

import glob
import os
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any, get_args

import pandas as pd
import pyarrow as pa

from leakgauge.commands.common import Arguments, command, input_files, names, showing_progress
from leakgauge.commands.options import Limits, Location, Names
from leakgauge.commands.vertical import parties
from leakgauge.commands.vertical.joint_model import JointModel
from leakgauge.commands.vertical.parties import (
    PartyKeys,
    PartySources,
    RemotePartners,
    name_parties,
    parse_pairs,
    read_parties,
)
from leakgauge.commands.vertical.run import run_vertical
from leakgauge.commands.vertical.training import TrainingPlan
from leakgauge.data.tables import ReadOptions
from leakgauge.data.tables.writing import to_csv
from leakgauge.errors import InputError, require
from leakgauge.federated.keyfiles import read_stored
from leakgauge.federated.vertical.config import JointModelKind
from leakgauge.federated.vertical.part import PART_SUFFIX, ModelPart
from leakgauge.federated.vertical.tables import PartyTable, Tabular
from leakgauge.report.output_folder import (
    claim_file,
    is_stamped,
    recorded_report,
    saved_models,
    stamp,
)
from leakgauge.report.policy import Policy
from leakgauge.report.progress import announce
from leakgauge.report.result import Report
from leakgauge.runtime import validation
from leakgauge.runtime.files import sha256_of, write_files
from leakgauge.runtime.progress import ProgressStep


def _part_files(arguments: Arguments) -> list[str]:
    try:
        sources = name_parties(arguments["party"])
        addresses = parse_pairs("--remote", arguments["remote"], "NAME=HOST:PORT")
        far = RemotePartners.of(addresses, arguments["keys"], len(sources))
    except InputError:
        # The run raises it again, once the old report is out of the way.
        return []
    return [glob.escape(name) + PART_SUFFIX for name in ([far.name] if far else sources)]


@command("vertical", writes=_part_files)
def vertical(
    party: PartySources,
    *,
    id: str,
    label: str,
    drop: Names = (),
    model: str = "logistic",
    start: Mapping[str, Any] | Sequence[str] | None = None,
    param: Mapping[str, object] | None = None,
    protect: str | None = None,
    batch_guard: bool = True,
    epsilon: float | None = None,
    delta: float = 1e-5,
    remote: Mapping[str, str] | Sequence[str] | None = None,
    keys: Location | None = None,
    baselines: bool = True,
    policy: Limits = None,
    encoding: str | None = None,
    decimal: str | None = None,
    sheet: str | None = None,
    text: Names = (),
    seed: int = 0,
    quiet: bool = False,
    out: Location | None = None,
    full_report: Location | None = None,
    overwrite: bool = False,
) -> Report:
    """Train one model on different columns about the same people. It is `report.model`.

    Args:
        party: A table for each party, as a list or by name. One of them has the label.
        id: The column that names a person in every table. Case and spacing are ignored.
        label: The column to predict, with 2 to 20 classes.
        model: "logistic", or "split" for a split network.
        start: By party, a network from `train` or `federate` to begin its half of a split one.
        param: epochs, batch_size and learning_rate and, for a split network, width and depth.
        protect: "encrypted", the default for "logistic", or "none".
        batch_guard: Under encryption, refuse a batch that a partner could solve for the labels,
            and blur the labels slightly.
        epsilon: Add noise to the labels, for a guarantee that covers all that partners receive.
        remote: By partner, the "host:port" where it runs `vertical_party`. `party` is then only
            your own table.
        keys: With `remote`: your folder from `keygen`, with every party's .member file in it.
        baselines: Also train alone, on pooled data and under the other protections.
        seed: Draws the split, the first weights and, in a simulation, the guard's blur. It never
            feeds keys, masks or the noise of `epsilon`.
        out: A folder for the report and for each party's part.
        full_report: A second folder, for the report with its figures from the true labels. With
            `epsilon`, the one in `out` leaves them out.

    The other arguments are those of `train`.

    Raises:
        InputError: The data or a setting is wrong or ambiguous, or a partner refuses.
    """
    require("vertical", "private_set_intersection", "tenseal", "torch")
    settings = TrainingPlan(
        model=model,
        protect=protect,
        param=param or {},
        batch_guard=batch_guard,
        epsilon=epsilon,
        delta=delta,
        seed=seed,
    )
    limits, sources, starts = (
        Policy.load(policy),
        name_parties(party),
        parse_pairs("--start", start, "NAME=MODEL"),
    )
    far = RemotePartners.of(parse_pairs("--remote", remote, "NAME=HOST:PORT"), keys, len(sources))
    if starts and model != "split":
        raise InputError("--start needs --model split.")
    if far is None and len(sources) < 2:
        raise InputError(
            "Give --party for each of two or more parties, or --remote for the others."
        )
    if far and model == "split" and protect is None and epsilon is None:
        raise InputError(
            "A split network shows your partners every training label. Add --epsilon, or accept "
            "that with --protect none."
        )
    options = ReadOptions(encoding=encoding, decimal=decimal, sheet=sheet, text=names(text))
    with showing_progress(quiet=quiet) as progress:
        sources = dict.fromkeys([far.name], *sources.values()) if far else sources
        parties = read_parties(
            sources, starts, id=id, label=label, drop=names(drop), options=options
        )
        report, saved, parts = run_vertical(
            parties,
            settings,
            limits,
            progress,
            remote=far,
            baselines=baselines,
            folder=None if out is None else Path(out),
        )
    return Report(report, product=parts, saved=saved)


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
    kind: Any = validation.one_of("--model", model, get_args(JointModelKind))
    if start is not None and (kind != "split" or part is not None):
        raise InputError("--start needs --model split, and does not go with --part.")
    if not expose_columns:
        raise InputError(
            "The leader can read your columns from the scores that you would send, and between "
            "machines nothing measures how well. Simulate with `leakgauge vertical` on data like "
            "yours, --drop what must stay secret, and accept the rest with --expose-columns."
        )
    own = PartyKeys.read(Path(keys), leader)
    options = ReadOptions(encoding=encoding, decimal=decimal, sheet=sheet, text=names(text))
    table = PartyTable.open(own.identity.name, party, options)
    post = parties.PartnerServer(own, (host, validation.whole("--port", port, 0, 65535)), announce)
    if part is not None:
        post.predict(table, Path(part), id=id, drop=names(drop))
        return None
    file = Path(out) / (own.identity.name + PART_SUFFIX)
    with claim_file(file, "vertical-party", is_own=_is_own, inputs=inputs, overwrite=overwrite):
        return post.train(table, kind, start, Path(out), id=id, drop=names(drop))


def _is_own(file: Path) -> bool:
    """Whether the file is a partner's part, and not one that `vertical` saved with its report."""
    report = recorded_report(file.parent)
    if report and saved_models(report).get(file.name) == sha256_of(file):
        return False
    try:
        return read_stored(ModelPart, file).head is None
    except InputError:
        return False


_COMMAND = "vertical-predict"


def vertical_predict(
    party: PartySources,
    *,
    model: Any,
    id: str,
    remote: Mapping[str, str] | Sequence[str] | None = None,
    keys: Location | None = None,
    encoding: str | None = None,
    decimal: str | None = None,
    sheet: str | None = None,
    quiet: bool = False,
    out: Location | None = None,
    overwrite: bool = False,
) -> pd.DataFrame:
    """Predict with the parts that `vertical` trained, for each row of the label holder's table.

    The result is in that table's order: the id, `prediction`, a probability for each class, and
    `status`. Someone whom a partner lacks keeps their row, with no prediction.

    Args:
        party: A table for each party. They are told apart by name, or else by their columns.
        model: The folder that `vertical` wrote, the label holder's part, or `report.model`.
        out: A .csv file to write as well.

    The other arguments are those of `vertical`.

    Raises:
        InputError: A table or a part is wrong, no id is shared, or a partner refuses.
    """
    inputs = input_files(locals())
    require("vertical", "private_set_intersection")
    if not isinstance(model, JointModel | str | os.PathLike):
        raise InputError("--model must be what `vertical` saved, or its `report.model`.")
    joint, sources = (
        model if isinstance(model, JointModel) else JointModel.read(Path(model)),
        name_parties(party),
    )
    far = RemotePartners.of(parse_pairs("--remote", remote, "NAME=HOST:PORT"), keys, len(sources))
    file = None if out is None else Path(out)
    if file and (file.suffix.lower() != ".csv" or file.is_dir()):
        raise InputError(f"--out must name a .csv file, unlike {file}.")
    options = ReadOptions(encoding=encoding, decimal=decimal, sheet=sheet)
    with showing_progress(quiet=quiet) as progress, ExitStack() as held:
        if file:
            is_own = partial(is_stamped, command=_COMMAND)
            held.enter_context(
                claim_file(file, _COMMAND, is_own=is_own, inputs=inputs, overwrite=overwrite)
            )
        progress(ProgressStep("Finding the people in common, and predicting"))
        table = joint.table(sources, id, options, far)
        if file:
            texts = {str(n): pa.array(c.astype("string"), pa.string()) for n, c in table.items()}
            write_files(file.parent, {file.name: to_csv(texts)})
            stamp(file, _COMMAND)
    return table
