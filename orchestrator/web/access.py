"""What a caller may do. `guard` runs before every route, and a route that names no right is refused."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any, TypeVar
from urllib.parse import unquote, urlsplit

from flask import Flask, Response, current_app, g, request

from orchestrator.app import App
from orchestrator.core.controls import job_named, pool_named
from orchestrator.core.plan.graph import Graph
from orchestrator.core.plan.types import Address
from orchestrator.storage.base import StorageError
from orchestrator.web.callers import (
    ANONYMOUS,
    RIGHTS,
    Caller,
    ForbiddenError,
    Keys,
    Right,
    Role,
    Session,
    UnknownCallerError,
    from_principal,
    is_loopback,
    shown_name,
    workspace_key,
)
from orchestrator.web.throttle import Throttle, client_address
from orchestrator.web.workspaces import WorkspaceNames

SESSION_COOKIE = "orchestrator_session"
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; connect-src 'self'; "
        "form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    "X-Frame-Options": "DENY",
    # Not `no-referrer`: App Service authentication refuses a signed-in POST that names no origin.
    "Referrer-Policy": "same-origin",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Cache-Control": "no-store",
}
F = TypeVar("F", bound=Callable[..., Any])


@dataclass(frozen=True)
class WebContext:
    """The app behind a request, and how its callers are identified."""

    app: App
    keys: Keys
    entra: bool
    open: bool  # Whoever reaches the loopback address is an admin.
    throttle: Throttle = field(default_factory=Throttle)

    @classmethod
    def of(cls, app: App, *, local: bool) -> "WebContext":
        keys, entra = Keys(app.env), app.env.get("WEBSITE_AUTH_ENABLED", "").strip().lower() == "true"
        return cls(app, keys, entra, open=local and not keys.configured and not entra)


def web_context() -> WebContext:
    found: WebContext = current_app.extensions["orchestrator"]
    return found


def engine() -> App:
    return web_context().app


def caller() -> Caller:
    found: Caller = g.get("caller", ANONYMOUS)
    return found


def needs(right: Right, *, unless: Callable[[], bool] | None = None) -> Callable[[F], F]:
    """Name the right that a route needs. `unless` lets in a request that carries a proof of its own."""

    def mark(view: F) -> F:
        view.__dict__.update(right=right, unless=unless)
        return view

    return mark


def right_of(flask: Flask, endpoint: str) -> Right | None:
    if endpoint.rpartition(".")[2] == "static":
        return Right.PUBLIC
    return getattr(flask.view_functions[endpoint], "right", None)


def guard() -> None:
    if web_context().open:
        _refuse_other_hosts()
    if request.method not in ("GET", "HEAD", "OPTIONS"):
        _refuse_other_sites()
    if request.endpoint is None:
        return  # Flask goes on to answer 404 or 405.
    right = right_of(current_app, request.endpoint)
    if right is None:
        raise ForbiddenError("this route does not say who may use it")
    try:
        g.caller = _identify(right)
    except (UnknownCallerError, StorageError):
        if right is not Right.PUBLIC:
            raise
    if caller().can(right):
        return
    unless = getattr(current_app.view_functions[request.endpoint], "unless", None)
    if unless and unless():
        return
    if caller() is not ANONYMOUS:
        roles = " or ".join(role for role, rights in RIGHTS.items() if right in rights)
        has = "no role" if caller().role is Role.NOBODY else f"the {caller().role} role"
        raise ForbiddenError(f"this needs the {roles} role, and {caller().name} has {has}")
    if not (web_context().keys.usable or web_context().entra):
        raise UnknownCallerError("no key and no sign-in is set up; set ORCHESTRATOR_ADMIN_KEY on the server")
    raise UnknownCallerError("this needs a valid key or a sign-in")


def add_headers(response: Response) -> Response:
    own_policy = "Content-Security-Policy" in response.headers  # Then that says who may frame it.
    for name, value in _HEADERS.items():
        if not (own_policy and name == "X-Frame-Options"):
            response.headers.setdefault(name, value)
    return response


def _identify(right: Right) -> Caller:
    headers, keys = request.headers, web_context().keys
    actor = shown_name(unquote(headers.get("X-Actor", "")))
    if web_context().open:
        return Caller(actor or "local user", Role.ADMIN, "local")
    key = headers.get("x-api-key", "").strip()
    # With a principal, the bearer value is an Entra token that the platform has checked.
    if not key and web_context().entra and (principal := headers.get("X-MS-CLIENT-PRINCIPAL")):
        return from_principal(principal, headers.get("X-MS-CLIENT-PRINCIPAL-NAME", ""))
    sent = request.authorization
    if key := key or ((sent.token or "") if sent and sent.type == "bearer" else ""):
        if role := role_of(key):
            return keys.holder(role, actor, "key")
        raise UnknownCallerError("the key is not valid")
    # URLs end up in logs and browsers remember passwords, so no stronger key is taken these ways.
    password = sent.password if sent and sent.type == "basic" else None
    if right is Right.REPORT and (exposed := request.args.get("key") or password):
        if role_of(exposed) is Role.EVENTS:
            return keys.holder(Role.EVENTS, actor, "key")
        raise UnknownCallerError("the key is not valid; `?key=` and a password take the events key only")
    # Scripts and styles are the same for everyone, and not worth a read of storage.
    found = None if (request.endpoint or "").rpartition(".")[2] == "static" else session()
    return found.caller if found and not engine().sign_outs.has(found.id, found.until) else ANONYMOUS


def session() -> Session | None:
    return web_context().keys.read_session(request.cookies.get(SESSION_COOKIE, ""), engine().clock())


def role_of(key: str) -> Role | None:
    """Check a key that this request has sent. Every such key goes through the throttle."""
    context, key = web_context(), key.strip()
    role = context.keys.role_of(key)
    address = client_address(request.remote_addr, request.headers.get("X-Forwarded-For", ""))
    context.throttle.check(address, key, role, engine().clock())
    return role


def _refuse_other_hosts() -> None:
    """A site can point its own name at 127.0.0.1, and a proxy on this machine can let the network in."""
    host = request.headers.get("Host", "localhost")
    name = host[1:].partition("]")[0] if host.startswith("[") else host.partition(":")[0]
    if not is_loopback(name) or "X-Forwarded-For" in request.headers or "Forwarded" in request.headers:
        raise ForbiddenError(
            "with no key set, this server answers only direct calls to 127.0.0.1 or localhost; "
            "set ORCHESTRATOR_ADMIN_KEY to reach it by another name or through a proxy"
        )


def _refuse_other_sites() -> None:
    """Browsers say where a request comes from, and a page cannot make them lie. Other clients say nothing."""
    site, origin = request.headers.get("Sec-Fetch-Site"), request.headers.get("Origin")
    if site is not None:
        ours = site in ("same-origin", "none")
    else:  # Browsers send only `Origin` over plain HTTP to another machine.
        public = urlsplit(engine().env.get("ORCHESTRATOR_PUBLIC_URL", "")).netloc
        ours = origin is None or origin.partition("://")[2].lower() in {request.host.lower(), public} - {""}
    if not ours:
        raise ForbiddenError("a page of another site cannot send this request")


def may_operate(address: Address) -> bool:
    """Whether the caller may act on a target. One outside any workspace is beyond a limited operator."""
    return caller().can(Right.OPERATE) and _within_limit(address)


def check_targets(*names: str) -> None:
    """Before a refresh (give it all of `operations.branch`), a pause, a cancel or a release."""
    if caller().workspaces is None:
        return
    for name, address in engine().views.addresses(names):
        if not _within_limit(address):
            raise ForbiddenError(f"{name!r} is outside the workspaces that {caller().name} may operate")


def check_pool(name: str) -> None:
    if caller().workspaces is not None:
        graph = engine().views.graph()
        _check_all(f"pool {name!r}", graph, _members(graph, {pool_named(graph, name)}))


def check_job(name: str) -> None:
    """Before an event, a mark or a hold. They move all that is behind the job, and the pools that list it."""
    if caller().workspaces is not None:
        graph = engine().views.graph()
        key = job_named(graph, name).key
        pools = {pool.key for pool in graph.pools.values() if key in pool.jobs}
        behind = [node.key for node in graph.downstream(key, every_branch=True)]
        _check_all(f"job {name!r}", graph, [*behind, *_members(graph, pools)])


def check_everything() -> None:
    """Before pausing everything, or touching poison messages."""
    if caller().workspaces is not None:
        raise ForbiddenError(f"this concerns every workspace, and {caller().name} may operate only some")


def _members(graph: Graph, pools: set[str]) -> Iterable[str]:
    return (node.key for node in graph.targets() if pools.intersection(node.pools))


def _check_all(what: str, graph: Graph, keys: Iterable[str]) -> None:
    nodes = [graph.nodes[key] for key in keys]
    other = next((node.name for node in nodes if not _within_limit(node.target.address)), None)
    if other or not nodes:
        touches = f"also concerns {other!r}, which is outside" if other else "concerns no target in"
        raise ForbiddenError(f"{what} {touches} the workspaces that {caller().name} may operate")


def _within_limit(address: Address) -> bool:
    limit = caller().workspaces
    if limit is None or (key := workspace_key(str(address.spec.get("workspace") or ""))) in limit:
        return True
    return (
        bool(key) and address.service in ("powerbi", "fabric") and _workspace_names().other_form(key) in limit
    )


def _workspace_names() -> WorkspaceNames:
    kept = current_app.extensions
    if "workspace_names" not in kept:
        kept["workspace_names"] = WorkspaceNames(engine().context)
    found: WorkspaceNames = kept["workspace_names"]
    return found
