"""Sign a browser in: through the platform where it has Entra ID, and with a key where it has not."""

import re
from urllib.parse import urlencode

from flask import Blueprint, make_response, redirect, render_template, request
from werkzeug.wrappers import Response

from orchestrator.web.access import SESSION_COOKIE, caller, engine, needs, web_context
from orchestrator.web.callers import RIGHTS, SESSION_LASTS, Right, shown_name

blueprint = Blueprint("sign_in", __name__)


def sign_in_url() -> str | None:
    """Where to send a browser that was refused, so that it comes back to the same page."""
    back = "/"
    if request.method == "GET":
        query = urlencode([pair for pair in request.args.items(multi=True) if pair[0] != "key"])
        back = _own_page(request.path + (f"?{query}" if query else ""))
    if web_context().entra:
        return f"/.auth/login/aad?{urlencode({'post_login_redirect_uri': back})}"
    return f"/sign-in?{urlencode({'next': back})}" if web_context().keys.usable else None


@blueprint.get("/sign-in")
@needs(Right.PUBLIC)
def form() -> Response:
    return redirect("/") if web_context().open else _form()


@blueprint.post("/sign-in")
@needs(Right.PUBLIC)
def sign_in() -> Response:
    keys = web_context().keys
    role = keys.role_of(request.form.get("key", ""))
    if role is None or Right.VIEW not in RIGHTS[role]:
        return _form("That is not a viewer, operator or admin key.")
    response = redirect(_own_page(request.form.get("next", "")), 303)
    # Behind a proxy that ends TLS, only the browser's `Origin` shows that the page came over HTTPS.
    secure = request.is_secure or request.headers.get("Origin", "").startswith("https:")
    session = keys.session(role, shown_name(request.form.get("name", "")), engine().clock())
    response.set_cookie(SESSION_COOKIE, session, SESSION_LASTS, secure=secure, httponly=True, samesite="Lax")
    return response


@blueprint.post("/sign-out")
@needs(Right.PUBLIC)
def sign_out() -> Response:
    response = redirect("/sign-in", 303)
    if caller().via == "entra":
        # A page, not a redirect: `form-action 'self'` would stop the platform's next hop to Entra ID.
        response = make_response(render_template("sign_out.html"))
    response.delete_cookie(SESSION_COOKIE)
    return response


def _form(refusal: str = "") -> Response:
    back, name = _own_page(request.values.get("next", "")), request.form.get("name", "")
    page = render_template("sign_in.html", refusal=refusal, back=back, name=name)
    return make_response(page, 401 if refusal else 200)


def _own_page(address: str) -> str:
    """Browsers read `//host` and `/\\host` as another site."""
    return address if re.fullmatch(r"/(?![/\\])[!-~]*", address) else "/"
