"""Put a file in Blob Storage, with one request."""

import re
from urllib.parse import urlsplit

from orchestrator.core.remote import Fault, Problem
from orchestrator.services.base import Context, ServiceError
from orchestrator.services.mail.message import File
from orchestrator.services.transport.auth import entra, secret
from orchestrator.services.transport.clouds import require_https
from orchestrator.services.transport.http import Api, Reply, segment

_SCOPE = "https://storage.azure.com/.default"  # The same in every cloud.
_VERSION = "2023-11-03"


class Container:
    """A URL with a query is signed by that SAS. Any other is called with the app's identity."""

    def __init__(self, context: Context, setting: str, timeout: float) -> None:
        url, _, self._sas = secret(context.env, setting).partition("?")
        require_https(url, setting)
        if not urlsplit(url).path.strip("/"):
            raise ServiceError.permanent(f"The URL in {setting} names no container.", "BadSetting")
        self._setting, self._timeout = setting, timeout
        token = None if self._sas else entra(context, url, _SCOPE)
        self._api = Api(context, "Blob Storage", url.rstrip("/"), token, explain=self._refusal)

    def check(self) -> str:
        self._api.sign_in()
        return f"{self._setting} holds a container's URL; only a file can show that it may write"

    def send(self, file: File) -> None:
        """A blob of the same name is replaced, so a repeat does no harm."""
        path = "".join(f"/{segment(part)}" for part in file.name.split("/"))
        headers = {"x-ms-blob-type": "BlockBlob", "x-ms-version": _VERSION, "content-type": file.media_type}
        path += f"?{self._sas}" if self._sas else ""
        self._api.request("PUT", path, content=file.content, headers=headers, timeout=self._timeout)

    def _refusal(self, reply: Reply) -> Problem | None:
        """Only the code is passed on, since the body can quote the signature."""
        if reply.status == 429:
            return None
        code = re.sub(r"\W", "", reply.headers.get("x-ms-error-code", ""))[:60] or f"HTTP{reply.status}"
        advice = (
            f"Check that the container in {self._setting} exists. Its SAS must allow writing and be in date; "
            "without one, the app's identity needs the Storage Blob Data Contributor role."
        )
        return Problem(Fault.PERMANENT, f"Blob Storage answered {reply.status} ({code}).", code, advice)
