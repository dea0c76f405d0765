"""Read and parse a request's body, within limits of size and time."""

import asyncio
import codecs
import re
from typing import Any

from fastapi import Request
from pydantic_core import from_json
from starlette.requests import ClientDisconnect

from leakgauge.service.refusal import RequestRefused

MAX_BYTES = 8 * 2**20
MAX_RECORDS = 10_000
MAX_ARRAYS = 700_000
SECONDS_TO_SEND = 60
_SHAPE = 'The body must be JSON that reads {"records": [{column: value}, ...]}'


async def receive(request: Request) -> bytes:
    """Read the body, counting it as it arrives, since a chunked one does not state its length."""
    detail = f"The body is over the limit of {MAX_BYTES // 2**20} MiB. Send fewer records."
    if int(request.headers.get("content-length", 0)) > MAX_BYTES:
        raise RequestRefused(413, "too_large", detail)
    body = bytearray()
    try:
        async with asyncio.timeout(SECONDS_TO_SEND):
            async for chunk in request.stream():
                body += chunk
                if len(body) > MAX_BYTES:
                    raise RequestRefused(413, "too_large", detail)
    except (TimeoutError, ClientDisconnect):
        detail = f"The body did not arrive whole within {SECONDS_TO_SEND} s."
        raise RequestRefused(408, "incomplete", detail) from None
    return bytes(body)


def records_in(body: bytes, most: int) -> list[dict[str, Any]]:
    """Parse a body into at most `most` records, or refuse it.

    NaN and Infinity pass here, so that the check of the columns can say where they are.
    """
    too_many = RequestRefused(
        413, "too_large", f"A request holds at most {most:,} records. Send fewer."
    )
    if _crowded(body) and _crowded(_without_strings(body)):
        raise too_many
    try:
        # This parser stops at 200 levels of nesting, and its errors quote no content.
        document = from_json(body.removeprefix(codecs.BOM_UTF8))
    except ValueError as error:
        raise RequestRefused(422, "invalid", f"{_SHAPE}, in UTF-8 ({error}).") from None
    if not isinstance(document, dict) or list(document) != ["records"]:
        raise RequestRefused(422, "invalid", f"{_SHAPE}.")
    records = document["records"]
    if isinstance(records, list) and len(records) > most:
        raise too_many
    if not isinstance(records, list) or set(map(type, records)) != {dict}:
        raise RequestRefused(422, "invalid", f"{_SHAPE}, with at least one record.")
    return records


def _crowded(body: bytes) -> bool:
    """Whether parsing would build more objects than any request within the limits needs."""
    return body.count(b"{") > MAX_RECORDS + 1 or body.count(b"[") > MAX_ARRAYS


def _without_strings(body: bytes) -> bytes:
    return re.sub(rb'"[^"]*"?', b"", body.replace(b"\\\\", b"").replace(b'\\"', b""))
