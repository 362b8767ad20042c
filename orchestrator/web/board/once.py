"""Makes every form safe to send twice: a copy does nothing, and gets the reply that the first one got.

Each page has a token, which `parts.hidden` puts into its forms. A copy has the same token, caller, address
and fields. A route that redirects has acted. One that shows a page has not, unless it calls `has_acted`.
"""

import hashlib
import json
import secrets
from collections.abc import Callable

from flask import current_app, g, make_response, redirect, request
from werkzeug.wrappers import Response

from orchestrator.engine.store.receipts import Receipt, Reply
from orchestrator.web.access import F, caller, engine
from orchestrator.web.board.page import blueprint


def takes(size: int) -> Callable[[F], F]:
    """Let a route's form hold this many bytes. The form is read before the route runs."""

    def mark(view: F) -> F:
        view.__dict__.update(form_bytes=size)
        return view

    return mark


def has_acted() -> None:
    g.has_acted = True


@blueprint.app_template_global()
def form_token() -> str:
    if "form_token" not in g:
        g.form_token = secrets.token_hex(12)
    return str(g.form_token)


@blueprint.before_request
def _answer_a_copy() -> Response | None:
    if request.method != "POST":
        return None
    if size := getattr(current_app.view_functions[request.endpoint or ""], "form_bytes", None):
        request.max_content_length = request.max_form_memory_size = size
    if not request.form.get("once"):
        return None
    sent = json.dumps([caller().name, request.full_path, sorted(request.form.lists())])
    receipt = Receipt(engine().storage.side, hashlib.sha256(sent.encode()).hexdigest(), engine().clock())
    if reply := receipt.claim():
        return redirect(reply.location, 303) if reply.location else make_response(reply.body, reply.status)
    g.receipt = receipt
    return None


@blueprint.after_request
def _keep_the_reply(response: Response) -> Response:
    if receipt := g.pop("receipt", None):
        if response.status_code == 303:
            receipt.settle(Reply(303, location=response.location))
        elif g.get("has_acted"):
            receipt.settle(Reply(response.status_code, body=response.get_data(as_text=True)))
        else:
            receipt.settle(None)
    return response
