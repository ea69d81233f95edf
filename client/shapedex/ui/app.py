"""The HTTP application: routes, access checks and the conversion of errors.

The static files contain no data and need no token. The API reads the token from a header, never a cookie, because a
browser sends a host's cookies to all its ports.
"""

import json
import mimetypes
import secrets
import tempfile
from collections.abc import AsyncIterator, Callable
from contextlib import suppress
from pathlib import Path

from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.datastructures import Headers, MutableHeaders
from starlette.middleware import Middleware
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, RedirectResponse, Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from shapedex.ui import browse, edits, originals, queries, retracing, uploads
from shapedex.ui.parameters import Parameters
from shapedex.ui.session import Json, Session
from shapedex_proto.common.errors import Error, InvalidInput, LimitExceeded, NotFound, StoreError

_MAX_JSON_BYTES = 16 << 20
_OPERATIONS: dict[str, Callable[[Session, Parameters], Json | bytes]] = {
    operation.__name__: operation
    for operation in (
        browse.get_overview,
        browse.list_label_values,
        browse.list_shapes,
        browse.get_cards,
        browse.get_review_queue,
        browse.list_images,
        browse.get_specimen,
        browse.measure_ratios,
        browse.list_orphans,
        edits.apply_edit,
        edits.get_last_edit,
        edits.undo_edit,
        originals.get_original,
        queries.run_query,
        queries.export_query,
        queries.compute_histogram,
        retracing.plan_retracing,
        retracing.start_retracing,
        uploads.create_collection,
        uploads.start_add,
        uploads.get_add_status,
        uploads.cancel_add,
    )
}
_HTTP_STATUS_CODES = {
    "INVALID_ARGUMENT": 400,
    "PERMISSION_DENIED": 403,
    "NOT_FOUND": 404,
    "ALREADY_EXISTS": 409,
    "OUT_OF_RANGE": 413,
}
_SECURITY_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; "
    "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-cache",
}


class AccessMiddleware:
    """Checks the Host header against DNS rebinding, the Origin header against other sites, and the API's token."""

    def __init__(self, app: ASGIApp, token: str) -> None:
        self._app, self._authorization = app, f"Bearer {token}".encode()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_SECURITY_HEADERS)
            await send(message)

        await (self._check_access(scope) or self._app)(scope, receive, send_with_headers)

    def _check_access(self, scope: Scope) -> Response | None:
        """Return the response that refuses the request, or None."""
        headers = Headers(scope=scope)
        host = headers.get("host", "")
        if host.partition(":")[0] not in ("127.0.0.1", "localhost"):  # An SSH tunnel may change the port.
            return JSONResponse({"error": "the Host header must be 127.0.0.1 or localhost"}, 403)
        if headers.get("origin", f"http://{host}") != f"http://{host}":
            return JSONResponse({"error": "requests from another origin are refused"}, 403)
        authorization = headers.get("authorization", "").encode()
        if scope["path"].startswith("/api/") and not secrets.compare_digest(authorization, self._authorization):
            return JSONResponse({"error": "the token is missing or invalid"}, 401)
        return None


def create_app(session: Session, token: str, launch_code: str) -> Starlette:
    """Return the application. `/launch/LAUNCH_CODE` redirects to the address with `token`, only once."""
    unused_codes = {launch_code}

    async def redeem_launch_code(request: Request) -> Response:
        if request.path_params["code"] not in unused_codes:
            return RedirectResponse("/")
        unused_codes.clear()
        return RedirectResponse(f"/?token={token}")

    async def run_operation(request: Request) -> Response:
        if not (operation := _OPERATIONS.get(request.path_params["name"])):
            raise NotFound(f"there is no operation {request.path_params['name']!r}")
        parameters = _parse_parameters(b"".join([chunk async for chunk in _iter_body(request, _MAX_JSON_BYTES)]))
        result = await run_in_threadpool(operation, session, parameters)
        if isinstance(result, bytes):
            return Response(result, media_type="application/octet-stream")
        return JSONResponse(result)

    async def receive_query_image(request: Request) -> Response:
        content = b"".join([chunk async for chunk in _iter_body(request, uploads.MAX_UPLOAD_BYTES)])
        return JSONResponse({"digest": await run_in_threadpool(session.cache_query_image, content)})

    async def receive_file(request: Request) -> Response:
        parameters = Parameters(request.query_params)
        collection = await run_in_threadpool(session.get_writable_collection, parameters)
        path = uploads.resolve_upload_path(session, collection, parameters.get_text("name"))
        try:
            session.upload_directory.mkdir(mode=0o700, parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(prefix=".partial-", dir=session.upload_directory) as directory:
                with (temporary_path := Path(directory, "upload")).open("wb") as file:
                    async for chunk in _iter_body(request, uploads.MAX_UPLOAD_BYTES):
                        file.write(chunk)
                name = await run_in_threadpool(uploads.save_upload, session, temporary_path, path)
        except OSError as error:
            raise StoreError(f"{path} cannot be written: {error.strerror}") from None
        return JSONResponse({"name": name})

    mimetypes.add_type("text/javascript", ".js")  # The Windows registry may map it to a type that browsers refuse.
    routes = [
        Route("/launch/{code}", redeem_launch_code),
        Route("/api/upload_query_image", receive_query_image, methods=["POST"]),
        Route("/api/upload_file", receive_file, methods=["POST"]),
        Route("/api/{name}", run_operation, methods=["POST"]),
        Mount("/", StaticFiles(directory=Path(__file__).with_name("static"), html=True)),
    ]
    return Starlette(
        routes=routes,
        middleware=[Middleware(AccessMiddleware, token=token)],
        exception_handlers={Error: _encode_error, ClientDisconnect: _encode_error},
    )


async def _iter_body(request: Request, max_bytes: int) -> AsyncIterator[bytes]:
    error = LimitExceeded(f"the upload exceeds the limit of {max_bytes >> 20} MiB")
    if int(request.headers.get("content-length", 0)) > max_bytes:
        raise error
    byte_count = 0
    async for chunk in request.stream():
        if (byte_count := byte_count + len(chunk)) > max_bytes:
            raise error
        yield chunk


def _parse_parameters(body: bytes) -> Parameters:
    with suppress(ValueError, RecursionError):
        if isinstance(document := json.loads(body), dict):
            return Parameters(document)
    raise InvalidInput("the request's body must be a JSON object")


async def _encode_error(request: Request, error: Exception) -> Response:
    """Return `error` as JSON. The status 503 tells the browser that a retry may succeed."""
    return JSONResponse({"error": str(error)}, _HTTP_STATUS_CODES.get(getattr(error, "status", ""), 503))
