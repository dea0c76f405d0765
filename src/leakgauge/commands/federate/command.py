"""`leakgauge.federate`."""

from collections.abc import Mapping
from dataclasses import fields
from pathlib import Path
from typing import Any

from leakgauge.commands.common import command, names, network_files, showing_progress, with_model
from leakgauge.commands.federate.config import ByzantineConfig, FederationRequest
from leakgauge.commands.federate.partition import ClientDataReader, partition_clients
from leakgauge.commands.options import Limits, Location, Names
from leakgauge.data.features import ColumnRoles
from leakgauge.data.sources import Source
from leakgauge.data.tables import ReadOptions
from leakgauge.errors import listing
from leakgauge.report.policy import Policy
from leakgauge.report.result import Report
from leakgauge.report.schema import ReportWarning
from leakgauge.runtime import validation
from leakgauge.runtime.parallel import limit_threads


@command("federate", writes=network_files)
def federate(
    model: Any,
    train: Source | list[Source] | Mapping[str, Source],
    holdout: Source | None = None,
    *,
    label: str | None = None,
    drop: Names = (),
    person: str | None = None,
    task: str | None = None,
    site: str | None = None,
    clients: int | None = None,
    dirichlet: float | None = None,
    param: Mapping[str, object] | None = None,
    algorithm: str = "fedavg",
    rounds: int = 20,
    participation: float = 1.0,
    dropout: float = 0.0,
    keep: float = 1.0,
    resume: bool = False,
    protect: str | None = None,
    min_survivors: int | None = None,
    max_value: float | None = None,
    keys: Location | None = None,
    defence: str | None = None,
    epsilon: float | None = None,
    delta: float = 1e-5,
    unit: str = "record",
    clip: float | None = None,
    share_noise: bool = False,
    colluders: int | None = None,
    weight_cap: int | None = None,
    budget: Mapping[str, float] | None = None,
    public: str | Path | Mapping[str, Any] | None = None,
    attackers: int | None = None,
    attack: str | None = None,
    backdoor_class: object = None,
    aggregate: str = "mean",
    tolerate: float | None = None,
    baselines: bool = True,
    policy: Limits = None,
    encoding: str | None = None,
    decimal: str | None = None,
    sheet: str | None = None,
    text: Names = (),
    image_size: int | None = None,
    seed: int = 0,
    jobs: int | None = None,
    quiet: bool = False,
    out: Location | None = None,
    full_report: Location | None = None,
    overwrite: bool = False,
) -> Report:
    """Simulate clients that train one model without pooling their data. It is `report.model`.

    Args:
        model: logistic, mlp, cnn or lenet, or your own torch module, its class, or "file.py:name".
        train: The records, in any form that `audit` takes. A list or a mapping has one per client.
        holdout: Records to test on. Without them, a fifth of each client's is held out.
        site: The column that says which client holds a record.
        clients: Deal the records out to this many clients instead. The default is 10.
        dirichlet: Deal each class in Dirichlet proportions with this α. Smaller is more uneven.
        param: The network's settings, and a client's epochs, batch_size and learning_rate.
        algorithm: "fedavg", or "fedsgd" for one step a round on all of a client's records.
        participation: The share of the clients that is drawn for each round.
        dropout: The share of the clients that is lost in each round.
        keep: The share of the values that an update holds, chosen in public for each round.
        resume: Go on from the checkpoint in `out`, with what each client has spent.
        protect: "masked", "encrypted", "dghv" (for research) or "none". The default is "masked",
            unless `aggregate` needs single updates.
        min_survivors: The fewest clients in a sum. The default is 3, or 1 for a plain mean with no
            protection.
        max_value: Masks and encryption clip values to this size: 64, or 4,096 for your own network.
        keys: A folder that `keygen` wrote. Without it, encryption gets a fresh key.
        defence: What each client does to its update, such as "sign". See `leakgauge.infer`.
        epsilon: Each client's privacy budget, for the whole run.
        unit: What ε protects: a "record" (with `person`, a person) or a whole "client".
        clip: The norm that a record's gradient, or a client's update, is clipped to.
        share_noise: Under masks, each client adds only a share of the noise.
        colluders: How many clients may tell the server their share. The default is 1.
        weight_cap: For the unit client, weigh clients by their records up to this many.
        budget: Smaller budgets for some clients, by name. Each stops when its own is spent.
        public: Ranges, categories and classes that everyone knows, as a TOML file or a mapping.
        attackers: How many of the clients are bad. This adds a clean run to compare with.
        attack: What they do: "flip", "backdoor", "reverse", "noise", "replace" or "evade".
        backdoor_class: The class that a backdoor calls for. The default is the rarest.
        aggregate: "mean" or, against bad clients, "median", "trimmed", "krum", "screen" or
            "validate". Under those the server sees each client's update.
        tolerate: The share of bad clients that "trimmed" and "krum" assume. The default is 0.25.
        baselines: Also train on the pooled data, and at each client alone.
        seed: Draws the split, the first weights and the batches. It never feeds keys or DP.
        out: A folder for the model, the checkpoint and the report.
        full_report: A second folder, for the report with its exact figures. With `epsilon`, the
            one in `out` leaves them out.

    The other arguments are those of `train`.

    Raises:
        InputError: The data, the model or a setting is wrong, or too few clients survive.
    """
    request = request_of(locals())
    contest = ByzantineConfig.of(
        attackers, attack, target=backdoor_class, aggregate=aggregate, tolerate=tolerate
    )
    request = contest.fitted(request) if contest else request
    validation.running(seed, jobs)
    limits, lost = Policy.load(policy), validation.fraction("--dropout", dropout, zero=True)
    name, code, replaced = request.network()
    from leakgauge.commands.federate.simulation import FederatedSimulation
    from leakgauge.commands.train.starting_point import StartingPoint

    reading = ClientDataReader(
        roles=ColumnRoles(label=label, person=person, drop=names(drop)),
        task=task,
        options=ReadOptions(
            encoding=encoding,
            decimal=decimal,
            sheet=sheet,
            text=names(text),
            private=epsilon is not None,
        ),
        image_size=image_size,
    )
    message = f"BatchNorm mixes records, so GroupNorm took its place at {listing(replaced)}."
    with showing_progress(quiet=quiet) as progress, limit_threads(jobs):
        divided = partition_clients(
            train,
            holdout,
            reading,
            site=site,
            clients=clients,
            dirichlet=dirichlet,
            seed=seed,
            private=epsilon is not None,
        )
        if aggregate == "validate":
            divided = divided.validating(seed)
        data = divided.data
        StartingPoint(name=name, code=code, replaced=tuple(replaced)).check_stand_ins(data.records)
        regression = data.records.classes is None
        result = FederatedSimulation(
            clients=divided,
            terms=request.terms(
                [*divided.training], name, data.label or "y", regression=regression
            ),
            code=code,
            dropout=lost,
            contest=contest,
            baselines=baselines,
            policy=limits,
            progress=progress,
        ).run(
            out=None if out is None else Path(out),
            resume=resume,
            keys=None if keys is None else Path(keys),
            warnings=[ReportWarning(code="batch_norm_replaced", message=message)]
            if replaced
            else [],
            settings={"site": site, "dirichlet": dirichlet},
        )
    return with_model(result.report, result.product, out, result.saved)


def request_of(arguments: Mapping[str, Any]) -> FederationRequest:
    """The arguments that `federate` and `deploy` share."""
    return FederationRequest(
        **{field.name: arguments[field.name] for field in fields(FederationRequest)}
    )
