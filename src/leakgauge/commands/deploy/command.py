"""`leakgauge.deploy`."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, get_args

from leakgauge.commands.common import names
from leakgauge.commands.federate.command import request_of
from leakgauge.commands.federate.partition import ClientDataReader, client_names
from leakgauge.commands.options import Location, Names
from leakgauge.data.features import ColumnRoles
from leakgauge.data.input_spec import Task
from leakgauge.data.tables import ReadOptions
from leakgauge.errors import InputError, require
from leakgauge.federated.keyfiles import check_site_names
from leakgauge.report.output_folder import check_folder
from leakgauge.runtime import validation


def deploy(
    model: str,
    sites: Mapping[str, Location] | Sequence[Location],
    holdout: Location | None = None,
    *,
    label: str | None = None,
    drop: Names = (),
    person: str | None = None,
    task: str | None = None,
    param: Mapping[str, object] | None = None,
    algorithm: str = "fedavg",
    rounds: int = 20,
    participation: float = 1.0,
    keep: float = 1.0,
    protect: str = "masked",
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
    address: str = "127.0.0.1:9092",
    share_accuracy: bool = False,
    text: Names = (),
    image_size: int | None = None,
    seed: int = 0,
    out: Location = "leakgauge-deployment",
) -> Path:
    """Write a folder for the server and for each site, and return the file that says what next.

    Args:
        model: logistic, mlp, cnn or lenet, or "file.py:name". That file is copied to every party.
        sites: Each site's file as it is on its own machine, by name, as "NAME=FILE", or alone to
            name the site after it. None is read.
        holdout: Records on the server's machine to test on.
        task: "classification" or "regression", since no one party sees all the labels. Without
            it they are classes, and a site whose labels look like amounts refuses to take part.
        keys: A folder of each site's NAME.member and, for encryption, the server.key, from
            `keygen`. Without it, the sites' secret keys are made here.
        address: HOST:PORT at which sites reach the server. Any but loopback gets a proxy.
        share_accuracy: Have the sites tell the server their own accuracy. Each can change that.

    The other arguments are those of `federate`.
    """
    request = request_of(locals())
    require("federated", "flwr")
    if not isinstance(model, str):
        raise InputError("A deployment needs --model as a built-in name or file.py:name.")
    name = request.network()[0]
    from leakgauge.commands.deploy.bundle import README, DeploymentBundle
    from leakgauge.commands.deploy.scripts import ServerAddress

    pairs = list(sites.items()) if isinstance(sites, Mapping) else _named(sites)
    check_site_names([site for site, _ in pairs])
    if label is None and any(Path(path).suffix.lower() not in ("", ".npz") for _, path in pairs):
        raise InputError("Say which column of the sites' tables is the label with --label.")
    regression = (
        validation.one_of("--task", task or "classification", get_args(Task)) == "regression"
    )
    terms = request.terms([site for site, _ in pairs], name, label or "y", regression=regression)
    if holdout is not None and protect in ("encrypted", "dghv"):
        raise InputError("Under encryption the server has no model to test. Leave out --holdout.")
    file, _, own = model.rpartition(":")
    check_folder(Path(out))
    DeploymentBundle(
        terms=terms,
        reading=ClientDataReader(
            roles=ColumnRoles(label=label, person=person, drop=names(drop)),
            task=task,
            options=ReadOptions(text=names(text)),
            image_size=image_size and validation.whole("--image-size", image_size, 1),
        ),
        data={site: _located(path) for site, path in pairs},
        holdout=None if holdout is None else _located(holdout),
        code=(Path(file), own) if terms.own else None,
        address=ServerAddress.parse(address, len(pairs)),
        share_accuracy=bool(share_accuracy),
        keys=None if keys is None else Path(keys),
    ).write(Path(out))
    return Path(out) / README


def _named(sites: Sequence[Location]) -> list[tuple[str, Location]]:
    parts = [os.fspath(site).partition("=") for site in sites]
    unnamed = iter(client_names([Path(name) for name, equals, _ in parts if not equals]))
    return [(name, path) if equals else (next(unnamed), name) for name, equals, path in parts]


def _located(path: Location) -> str:
    """A file that is here keeps its place, so that a trial on one machine finds it."""
    return str(Path(path).absolute()) if Path(path).exists() else os.fspath(path)
