"""The HTTP routes, their documentation page and the access log."""

import asyncio
import logging
from collections.abc import Mapping
from concurrent.futures import Executor
from dataclasses import dataclass
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.responses import HTMLResponse, JSONResponse
from jinja2 import Environment, PackageLoader
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from leakgauge.errors import quote
from leakgauge.models import wire
from leakgauge.service import body
from leakgauge.service.lease import Grant, Lease
from leakgauge.service.predictor import Predictor
from leakgauge.service.refusal import RequestRefused, bad_key
from leakgauge.service.state import ApiKey, ServiceState

_DOCS_HEADERS = {"Content-Security-Policy": "default-src 'none'; style-src 'unsafe-inline'"}


def render_docs_page(openapi: Mapping[str, Any]) -> str:
    templates = Environment(loader=PackageLoader("leakgauge.service", "."), autoescape=True)
    return templates.get_template("page.html").render(api=openapi)


log = logging.getLogger("leakgauge.service")


@dataclass(frozen=True)
class AccessLog:
    """Middleware that logs each response, and swallows tracebacks, which might quote a record.

    A line holds nothing that the caller wrote: the route is ours, not the path as it was sent.
    """

    app: ASGIApp

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        noted = scope.setdefault("state", {})

        async def sending(message: Message) -> None:
            if message["type"] == "http.response.start":
                log.info(
                    "%s key=%s status=%d code=%s records=%d",
                    getattr(scope.get("route"), "path", "-"),
                    quote(noted["name"], width=80) if "name" in noted else "-",
                    message["status"],
                    noted.get("code", "-"),
                    noted.get("records", 0),
                )
            await send(message)

        try:
            await self.app(scope, receive, sending)
        except Exception as error:
            log.error("The service raised %s.", type(error).__name__)


_PRIVATE = {"Cache-Control": "no-store"}
_KEYED: dict[str, Any] = {"security": [{"key": []}]}
_QUERY = {"content": {"application/json": {"schema": wire.Query.model_json_schema()}}}
_SEAL = {"name": "seal", "in": "path", "required": True, "schema": {"type": "string"}}
_MEANINGS = {
    401: "The key is missing, unknown or revoked.",
    403: "The file was not sealed for this key, or the connection is not private.",
    413: "Too many bytes or records for one request, or more records than the rate ever allows.",
    422: "The body is not valid. The column at fault, if any, is named.",
    429: "Over the rate, the budget or the cap on repeats: see the code and Retry-After.",
}


def build_app(
    state: ServiceState, predictor: Predictor, worker: Executor, lease: Lease | None
) -> ASGIApp:
    """Build the service's ASGI app. `worker` has the one thread that runs the model."""
    # FastAPI's own pages load their scripts from other hosts.
    app = FastAPI(
        title="leakgauge prediction service",
        version="1",
        docs_url=None,
        redoc_url=None,
        redirect_slashes=False,
        exception_handlers={RequestRefused: _refused, Exception: _failed},
    )

    def check_lease() -> None:
        if lease and lease.ended:
            raise RequestRefused(503, "lease_ended", "This service's lease on its model has ended.")

    def caller_of(request: Request) -> ApiKey:
        scheme, _, key = request.headers.get("authorization", "").partition(" ")
        if scheme.lower() != "bearer" or (caller := state.caller(key.strip())) is None:
            raise bad_key()
        request.state.name = caller.name
        return caller

    @app.post(
        wire.PREDICT,
        response_model=wire.Answer,
        responses=_problems(401, 413, 422, 429),
        openapi_extra=_KEYED | {"requestBody": {"required": True, **_QUERY}},
    )
    async def predict(request: Request) -> Response:
        """Predictions for some records. Each record counts against the key's rate and budget."""
        caller = caller_of(request)
        content = await body.receive(request)

        def work() -> tuple[bytes, int]:
            check_lease()
            return predictor.answer(caller, content)

        answer, request.state.records = await asyncio.wrap_future(worker.submit(work))
        headers = _PRIVATE | {wire.RELEASE_HEADER: predictor.release}
        return Response(answer, media_type="application/json", headers=headers)

    @app.get(wire.DESCRIBE, responses=_problems(401), openapi_extra=_KEYED)
    async def model(request: Request) -> wire.Description:
        """The model's columns and classes, the filter, and what the key has left. It is free."""
        return predictor.describe(caller_of(request))

    @app.post(
        f"{wire.LEASE}/{{seal}}",
        responses=_problems(401, 403),
        openapi_extra=_KEYED | {"parameters": [_SEAL]},
    )
    async def lend(request: Request, response: Response) -> Grant:
        """The key of a sealed file, for the holder that it was sealed for."""
        caller = caller_of(request)
        peer = request.client.host if request.client else ""
        if request.scope["scheme"] != "https" and not wire.is_loopback(peer):
            raise RequestRefused(403, "lease", "A file's key is sent only over TLS or on loopback.")
        if (found := state.seal_for(request.path_params["seal"], caller)) is None:
            detail = "The file was altered, or sealed for another holder or in another state."
            raise RequestRefused(403, "lease", detail)
        response.headers.update(_PRIVATE)
        return Grant(key=found[0].hex(), seconds=found[1])

    @app.get("/health")
    async def health() -> dict[str, str]:
        """Whether the service answers. It needs no key."""
        check_lease()
        return {"status": "ok"}

    @app.get("/docs", include_in_schema=False)
    async def docs() -> HTMLResponse:
        return HTMLResponse(render_docs_page(app.openapi()), headers=_DOCS_HEADERS)

    # FastAPI keeps the schema once made, and with it this addition.
    app.openapi()["components"]["securitySchemes"] = {"key": {"type": "http", "scheme": "bearer"}}
    return AccessLog(app)


def _problems(*statuses: int) -> dict[int | str, dict[str, Any]]:
    return {each: {"model": wire.Problem, "description": _MEANINGS[each]} for each in statuses}


async def _refused(request: Request, refusal: RequestRefused) -> Response:
    request.state.code = refusal.code
    headers = {"Retry-After": str(refusal.wait)} if refusal.wait else {}
    if refusal.status == 401:
        headers["WWW-Authenticate"] = "Bearer"
    problem = wire.Problem(code=refusal.code, detail=refusal.detail, column=refusal.column)
    return JSONResponse(problem.model_dump(exclude_none=True), refusal.status, headers)


async def _failed(request: Request, _: Exception) -> Response:
    return await _refused(
        request, RequestRefused(500, "internal", "The service failed. Tell its owner.")
    )
