"""Between Azure Functions' HTTP types and the WSGI app."""

from collections.abc import Callable
from urllib.parse import urlsplit

import azure.functions as func
from flask import request
from werkzeug.exceptions import LengthRequired
from werkzeug.test import EnvironBuilder
from werkzeug.wrappers import Response

from orchestrator.app import App
from orchestrator.web.app import create_app

_BODY_DROPPED = "orchestrator.body_dropped"


def responder(app: App) -> Callable[[func.HttpRequest], func.HttpResponse]:
    """Not the SDK's WsgiMiddleware, which raises on any 5xx: our 503 would become a bare 500."""
    flask = create_app(app)
    # Before the check of the caller, since a signature over a dropped body would only read as wrong.
    flask.before_request_funcs[None].insert(0, _refuse_dropped_body)

    def respond(req: func.HttpRequest) -> func.HttpResponse:
        url = urlsplit(req.url)
        # The host has read the whole body, so the headers that framed it no longer hold.
        headers = [(k, v) for k, v in req.headers.items() if k not in ("content-length", "transfer-encoding")]
        environ = EnvironBuilder(
            path=url.path or "/",
            base_url=f"{url.scheme or 'https'}://{url.netloc or 'localhost'}",
            query_string=url.query or dict(req.params),
            method=req.method,
            headers=headers,
            data=req.get_body() or b"",
        ).get_environ()
        chunked = "chunked" in req.headers.get("transfer-encoding", "").lower()
        environ[_BODY_DROPPED] = chunked and not req.get_body()
        made = Response.from_app(flask, environ, buffered=True)
        reply = func.HttpResponse(made.get_data(), status_code=made.status_code, mimetype=made.mimetype)
        for name, value in made.headers:
            reply.headers.add(name, value)
        return reply

    return respond


def _refuse_dropped_body() -> None:
    if request.environ[_BODY_DROPPED]:
        raise LengthRequired(
            "the body was sent in chunks (Transfer-Encoding: chunked), and Azure Functions drops such a "
            "body; send it again with a Content-Length header"
        )
