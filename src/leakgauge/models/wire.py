"""What the prediction service and its clients say to each other, and how a client connects."""

import ipaddress
import re
import ssl
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, Literal

from pydantic import Field

from leakgauge.errors import InputError, first_line, printable, quote, require
from leakgauge.stats.estimate import FrozenModel

if TYPE_CHECKING:
    import httpx

PREDICT = "/v1/predict"
DESCRIBE = "/v1/model"
LEASE = "/v1/lease"
RELEASE_HEADER = "Leakgauge-Release"
# The only column of a model that takes arrays.
ARRAY = "x"

Label = bool | int | float | str


class Column(FrozenModel):
    """One input. The values that the model knows are not listed: they are training data."""

    name: str
    type: Literal["number", "text", "any", "array", "document"]
    """A model whose inputs have no names has one column: the array x, or the document text."""
    nullable: bool = True
    """Whether it may be null, for a missing value."""
    markers: tuple[str, ...] = ()
    """Texts such as "?" and "NA" to send as they are. Each is a category or a missing value."""


class Limits(FrozenModel):
    """What this key may ask. The rate and the budget count records; null means no limit."""

    request_records: int = Field(gt=0)
    request_bytes: int = Field(gt=0)
    rate_records: int | None = Field(gt=0)
    rate_seconds: int | None
    budget: int | None
    budget_left: int | None
    repeats: int
    """How often one record may be asked."""


class Description(FrozenModel):
    """The model that is served, its filter and its limits."""

    format: Literal[1]
    model_sha256: str
    outputs: str
    """The output filter: full, round:N, top:K or labels."""
    classes: list[Label] | None
    """Null for a regression."""
    columns: list[Column]
    ignored: list[str]
    """Columns that may be sent and have no effect."""
    array_size: int | None
    """How many numbers an array holds, where the model says."""
    limits: Limits


class Query(FrozenModel):
    """The records to predict for."""

    records: list[dict[str, Any]] = Field(min_length=1, examples=[[{"age": 39, "ward": "east"}]])
    """Each maps every column to its value, with null for one that is missing."""


class Prediction(FrozenModel):
    """A classifier gives `label` and, unless the filter is labels, `probabilities`."""

    label: Label | None = None
    """The first class among the highest probabilities shown. Null if all round to 0."""
    probabilities: dict[str, float] | None = None
    """By class, in the order of the classes. Under top:K the others are left out."""
    value: float | None = None
    """A regression's prediction."""


class Answer(FrozenModel):
    """One prediction for each record, in their order."""

    predictions: list[Prediction]


class Problem(FrozenModel):
    """Why a request was refused."""

    code: str
    """Stable, such as key, invalid, too_large, rate, budget or repeats."""
    detail: str
    column: str | None = None


def is_loopback(host: str) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


@contextmanager
def client_for(url: str, key: str, *, timeout: float) -> Iterator["httpx.Client"]:
    """A client that sends nothing in the clear off this machine, and follows no redirect."""
    require("serve", "httpx")
    import httpx

    try:
        base = httpx.URL(url.strip().rstrip("/").removesuffix(PREDICT))
    except httpx.InvalidURL:
        base = httpx.URL()
    if base.scheme not in ("http", "https") or not base.host or base.userinfo or base.query:
        raise InputError(
            "The service's address must read like https://models.example.org:8000, with no "
            "password or query in it."
        )
    local = is_loopback(base.host)
    if base.scheme == "http" and not local:
        raise InputError(
            f"Over http, keys and records would travel to {quote(base.host)} in the clear. Use "
            "https; for a private authority, name its certificate in SSL_CERT_FILE."
        )
    if not re.fullmatch(r"[!-~]+", key := key.strip()):
        raise InputError("The key is empty or garbled. Give what `leakgauge keys add` printed.")
    with httpx.Client(
        base_url=base,
        headers={"Authorization": f"Bearer {key}", "Content-Type": "application/json"},
        follow_redirects=False,
        # A proxy from the environment would carry a loopback request off the machine.
        trust_env=not local,
        verify=ssl.create_default_context(),
        timeout=timeout,
    ) as client:
        yield client


def problem_of(response: "httpx.Response") -> Problem:
    """The refusal in `response`, fit to show, whichever server sent it."""
    try:
        problem = Problem.model_validate_json(response.content)
    except ValueError:
        detail = "Check that the address is that of `leakgauge serve`; no redirect is followed."
        return Problem(code="", detail=f"It answered with status {response.status_code}. {detail}")
    return Problem(code=problem.code, detail=printable(problem.detail[:500]))


def unreachable(client: "httpx.Client", error: Exception) -> str:
    """Return the message for a service that could not be reached."""
    return (
        f"The service at {client.base_url} cannot be reached ({first_line(error)}). Check that it "
        "runs, and the address; for a private authority, name its certificate in SSL_CERT_FILE."
    )
