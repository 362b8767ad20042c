"""Any work behind a URL. It ends with the reply, by polling, or with a callback."""

import hmac
import json
import re
from base64 import urlsafe_b64decode, urlsafe_b64encode
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any
from urllib.parse import quote, urlencode

import httpx

from orchestrator.core.plan.names import key_of
from orchestrator.core.plan.types import Scalar
from orchestrator.core.remote import Fault, Problem, RemoteHistory, RemoteRun, RemoteStatus
from orchestrator.errors import TooLargeError, UserError
from orchestrator.parsing.body import parse_body
from orchestrator.services.base import Accepted, Handle, Kind, Order, ServiceError, Work
from orchestrator.services.transport.auth import SECRET_PREFIX, secret
from orchestrator.services.transport.error_text import plain
from orchestrator.services.transport.http import Api, Reply, segment
from orchestrator.services.transport.values import PLACEHOLDER, as_text, bad_parameter
from orchestrator.services.webhook.replies import (
    Secrets,
    field_at,
    has_nested_status,
    remote_run,
    status_of,
    status_word,
)
from orchestrator.services.webhook.spec import WebhookSpec, checked_url
from orchestrator.settings import is_unresolved

KEY_SETTINGS = ("ORCHESTRATOR_WEBHOOK_KEY", "ORCHESTRATOR_ADMIN_KEY")
CALLBACK_BYTES_MAX = 64 * 1024
_POLL_HEADERS = ("azure-asyncoperation", "operation-location", "location")


class BadTokenError(UserError):
    """A callback's token is not the one for its target and run."""


@dataclass(frozen=True, slots=True, repr=False)
class _Call:
    run_id: str
    url: httpx.URL
    headers: dict[str, str]
    body: Any


class Webhook(Kind[WebhookSpec]):
    spec = WebhookSpec

    def look(self, spec: WebhookSpec) -> RemoteHistory:
        return RemoteHistory()

    def prepare(self, spec: WebhookSpec, work: Work) -> Order:
        env, url = self.context.env, self._url(spec)
        own: dict[str, Scalar] = {"target": work.target, "run_id": work.run_id, "day": work.day.isoformat()}
        callback = {}
        if spec.finish == "callback":
            callback["callback_url"] = _callback_url(env, work.target, work.run_id)
        elif spec.finish == "poll":
            _key(env, "poll")  # A missing key must fail before the work starts.
        body: Any = None
        if spec.body is not None:
            body = _fill(spec.body, {**own, **work.parameters, **callback})
        elif spec.sends_body:
            body = {**own, "parameters": dict(work.parameters), **callback}
        elif added := {name: as_text(value) for name, value in {**work.parameters, **callback}.items()}:
            # Appended, not merged: a signed query must stay as it is written.
            query = b"&".join(filter(None, (url.query, urlencode(added, quote_via=quote).encode())))
            url = url.copy_with(query=query)
        headers = {"Idempotency-Key": quote(work.run_id), **self._headers(spec)}
        return Order(_Call(work.run_id, url, headers, body), {"finish": spec.finish})

    def start(self, spec: WebhookSpec, order: Order) -> Accepted:
        call: _Call = order.request
        options = {"json": call.body, "headers": call.headers, "timeout": spec.reply_timeout.total_seconds()}
        reply = self._send(spec, spec.method, call.url, start=True, **options)
        body = reply.json()
        word = status_word(body, spec.status_field)
        status = status_of(word, spec.succeeded, spec.failed) if word is not None else None
        if status in (RemoteStatus.FAILED, RemoteStatus.CANCELLED):
            return Accepted(call.run_id, remote_run(call.run_id, status, body, self._secrets(spec)))
        # Otherwise "ok" in a first reply is about the request, unless that reply is all there will be.
        if spec.finish == "callback":
            return Accepted(call.run_id)
        if spec.finish == "poll":
            sealed = _seal(self.context.env, call.run_id, _poll_url(spec, call.url, reply))
            return Accepted(sealed, retry_after=self._api.retry_after(reply))
        if status is RemoteStatus.RUNNING or (reply.status == 202 and _poll_address(reply)):
            advice = "Set `finish: poll` or `finish: callback`."
            raise ServiceError.permanent(
                "The webhook replied that it is still running.", "NotFinished", advice
            )
        if status is None and (spec.status_field or spec.succeeded):
            said = "no status" if word is None else f"the status {plain(self._secrets(spec).hide(word), 60)}"
            problem = Problem(Fault.FAILED, f"The webhook's reply has {said}.", "UnknownStatus")
            return Accepted(call.run_id, RemoteRun(call.run_id, RemoteStatus.FAILED, problem=problem))
        return Accepted(
            call.run_id, remote_run(call.run_id, RemoteStatus.SUCCEEDED, body, self._secrets(spec))
        )

    def poll(self, spec: WebhookSpec, handle: Handle) -> RemoteRun | None:
        if handle.memo.get("finish", spec.finish) != "poll":
            return RemoteRun(handle.id, RemoteStatus.RUNNING)
        url = _unseal(self.context.env, handle.id)
        if _origin(url) != _origin(self._url(spec)):
            raise ServiceError.permanent(
                "The webhook's URL has moved to another host since the run began.", "OtherOrigin"
            )
        try:
            reply = self._send(spec, "GET", url, headers=self._headers(spec))
        except ServiceError as error:
            if error.problem.code in ("HTTP404", "HTTP410"):
                return None
            raise
        body = reply.json()
        word = status_word(body, spec.status_field)
        if word is not None:
            status = status_of(word, spec.succeeded, spec.failed) or RemoteStatus.RUNNING
        elif spec.status_field or spec.succeeded or reply.status == 202:
            status = RemoteStatus.RUNNING
        elif spec.poll_path or has_nested_status(body):
            # Such an API answers 200 while it works, so that alone is no success.
            message, advice = "The webhook's polling address gave no status.", "Set `status_field`."
            raise ServiceError(Problem(Fault.UNAVAILABLE, message, "UnknownStatus", advice))
        else:
            status = RemoteStatus.SUCCEEDED
        if reply.status == 202 and status is RemoteStatus.SUCCEEDED:
            status = RemoteStatus.RUNNING
        if status is RemoteStatus.SUCCEEDED and body is None and reply.text.lstrip().startswith("<"):
            message = "The webhook's polling address gave a web page, perhaps to sign in."
            raise ServiceError(Problem(Fault.UNAVAILABLE, message, "BadReply"))
        run = remote_run(handle.id, status, body, self._secrets(spec, url.query.decode()))
        return replace(run, retry_after=self._api.retry_after(reply))

    def cancel(self, spec: WebhookSpec, handle: Handle) -> bool:
        return False

    def _url(self, spec: WebhookSpec) -> httpx.URL:
        try:
            return checked_url(spec.url or secret(self.context.env, spec.secret_url or ""))
        except ValueError as error:
            raise ServiceError.permanent(
                f"The setting {spec.secret_url} cannot be used: {error}.", "BadSetting"
            ) from None

    def _headers(self, spec: WebhookSpec) -> dict[str, str]:
        named = {header: secret(self.context.env, name) for header, name in spec.secret_headers.items()}
        return {"Accept": "application/json", **spec.headers, **named}

    def _secrets(self, spec: WebhookSpec, *more: str) -> Secrets:
        names = (spec.secret_url or "", *spec.secret_headers.values())
        return Secrets([*(self.context.env.get(name, "").strip() for name in names), *more])

    @property
    def _api(self) -> Api:
        return Api(self.context, "The webhook")

    def _send(
        self, spec: WebhookSpec, method: str, url: httpx.URL, *, start: bool = False, **options: Any
    ) -> Reply:
        reply = self._api.send(method, str(url), start=start, **options)
        if reply.ok:
            return reply
        # Hidden before the message is cut to length, which could leave half a secret.
        secrets = self._secrets(spec, url.query.decode() if spec.secret_url or not start else "")
        problem = self._api.problem(replace(reply, content=secrets.hide(reply.text).encode()), start=start)
        # And again, since JSON may have escaped some of a secret's characters.
        problem = replace(problem, message=secrets.hide(problem.message), code=secrets.hide(problem.code))
        if reply.status in (401, 403, 404, 410):
            advice = "Check the webhook's URL and the settings that it names."
            problem = replace(problem, code=f"HTTP{reply.status}", advice=advice)
        elif start and reply.status in (302, 303):  # Some servers redirect once they have done the work.
            problem = replace(problem, message=f"{problem.message} It may have done the work.")
        raise ServiceError(problem)


def callback_token(env: Mapping[str, str], target: str, run_id: str) -> str:
    """Good for one run of one target. It is derived, so nothing secret is stored."""
    return hmac.new(
        _key(env, "callback"), json.dumps([key_of(target), run_id]).encode(), "sha256"
    ).hexdigest()


def read_callback(
    env: Mapping[str, str], target: str, run_id: str, token: str, body: bytes | Mapping[str, Any]
) -> RemoteRun:
    """The run that a callback reports. Raises `BadTokenError`, or another `UserError` for a bad body."""
    try:
        expected = callback_token(env, target, run_id)
    except ServiceError:  # Without a key, no token was ever issued.
        expected = ""
    if not (expected and token.isascii() and hmac.compare_digest(expected, token)):
        raise BadTokenError("the token is not valid for this target and run")
    if isinstance(body, bytes) and len(body) > CALLBACK_BYTES_MAX:
        raise TooLargeError(f"a callback's body holds at most {CALLBACK_BYTES_MAX // 1024} KB")
    report = parse_body(body) if isinstance(body, bytes) and body.strip() else body
    status = status_of(status_word(report) or "")
    if status is None:
        raise UserError("a callback needs a JSON object whose `status` is succeeded, failed or cancelled")
    secrets = Secrets([token, *(value for name, value in env.items() if name.startswith(SECRET_PREFIX))])
    return remote_run(run_id, status, report, secrets)


def _callback_url(env: Mapping[str, str], target: str, run_id: str) -> str:
    base = env.get("ORCHESTRATOR_PUBLIC_URL", "").strip().rstrip("/")
    if not base:
        advice = "Set ORCHESTRATOR_PUBLIC_URL."
        raise ServiceError.permanent("A callback needs this app's own address.", "BadSetting", advice)
    query = {"target": target, "run": run_id, "token": callback_token(env, target, run_id)}
    return f"{base}/api/callback?{urlencode(query, quote_via=quote)}"


def _key(env: Mapping[str, str], purpose: str) -> bytes:
    name = next((name for name in KEY_SETTINGS if env.get(name, "").strip()), None)
    if name is None or is_unresolved(env[name]):
        advice = f"Set {KEY_SETTINGS[0]} to a long random text."
        raise ServiceError.permanent(f"A webhook with `finish: {purpose}` needs a key.", "BadSetting", advice)
    return hmac.digest(env[name].strip().encode(), f"webhook {purpose}".encode(), "sha256")


def _fill(template: Any, values: Mapping[str, Scalar]) -> Any:
    """Values go into parsed JSON, so none can change its shape. One that stands alone keeps its type."""
    if isinstance(template, dict):
        return {name: _fill(inner, values) for name, inner in template.items()}
    if isinstance(template, list):
        return [_fill(inner, values) for inner in template]
    if not isinstance(template, str):
        return template
    try:
        if alone := PLACEHOLDER.fullmatch(template):
            return values[alone[1]]
        return PLACEHOLDER.sub(lambda match: as_text(values[match[1]]), template)
    except KeyError as error:
        raise bad_parameter(f"Not started: the body needs the parameter {error}.") from None


def _poll_address(reply: Reply) -> str | None:
    given = (*map(reply.headers.get, _POLL_HEADERS), field_at(reply.json(), "statusQueryGetUri"))
    return next((address for address in given if address and isinstance(address, str)), None)


def _poll_url(spec: WebhookSpec, called: httpx.URL, reply: Reply) -> httpx.URL:
    """The work has begun by now, so no error here may lead to a second start."""

    def lost(cause: str) -> ServiceError:
        message = f"The webhook took the request, but cannot be polled: {cause}."
        return ServiceError.permanent(
            message, "NoPollingAddress", "Check its work by hand, and check `poll_path`."
        )

    def part(match: re.Match[str]) -> str:
        value = field_at(reply.json(), match[1])
        if not isinstance(value, str | int) or not (str(value) and str(value).isprintable()):
            raise lost(f"its reply has no `{match[1]}`")
        return segment(value)

    address = re.sub(r"\{([^{}]+)\}", part, spec.poll_path) if spec.poll_path else _poll_address(reply)
    if address is None:
        raise lost("its reply gives no address")
    try:
        url = checked_url(str(called.join(address)))
    except (httpx.InvalidURL, ValueError):
        raise lost("the address that it gives is not a URL that we may call") from None
    if _origin(url) != _origin(called):
        raise lost("the address that it gives is on another host, which must not get our secrets")
    return url


def _origin(url: httpx.URL) -> tuple[str, str, int | None]:
    return url.scheme, url.host, url.port


def _cipher(env: Mapping[str, str]) -> Any:
    from cryptography.hazmat.primitives.ciphers.aead import AESSIV  # Few plans poll a webhook.

    return AESSIV(_key(env, "poll"))


def _seal(env: Mapping[str, str], run_id: str, url: httpx.URL) -> str:
    """A run's id is stored and shown, and Logic Apps and Durable Functions put a key in this address."""
    return urlsafe_b64encode(_cipher(env).encrypt(json.dumps([run_id, str(url)]).encode(), None)).decode()


def _unseal(env: Mapping[str, str], sealed: str) -> httpx.URL:
    from cryptography.exceptions import InvalidTag

    try:
        return httpx.URL(json.loads(_cipher(env).decrypt(urlsafe_b64decode(sealed), None))[1])
    except (InvalidTag, ValueError):
        raise ServiceError.permanent(
            "The run cannot be polled: the key has changed since it began.", "BadSetting"
        ) from None
