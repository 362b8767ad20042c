"""An Azure Storage queue of plain text."""

import math
from collections.abc import Callable, Collection
from contextlib import suppress
from datetime import UTC, timedelta
from email.utils import parsedate_to_datetime
from typing import Any

from azure.core.exceptions import (
    HttpResponseError,
    ResourceExistsError,
    ResourceNotFoundError,
    ServiceResponseError,
)
from azure.storage.queue import QueueClient, QueueMessage

from orchestrator.storage import limits
from orchestrator.storage.azure_calls import error_code, reporting
from orchestrator.storage.base import Backlog, Message

_FOR_EVER = -1  # The default is 7 days.
_PEEK_MAX = 32


class AzureQueue:
    def __init__(self, name: str, client: Callable[[], QueueClient]) -> None:
        self._name = name
        self._client = client

    def send(self, body: str) -> None:
        limits.check_message(body)
        with reporting(f"send to the queue {self._name}"):
            try:
                self._put(body)
            except ResourceNotFoundError:
                self._create()
                self._put(body)
            except ServiceResponseError:  # An idle connection was closed. A repeated message is harmless.
                self._put(body)

    def receive(self, limit: int, hide_for: timedelta) -> list[Message]:
        limits.check_receive(limit, hide_for)
        with reporting(f"read the queue {self._name}"):
            pages = (
                self._client()
                .receive_messages(
                    messages_per_page=limit, visibility_timeout=math.ceil(hide_for.total_seconds())
                )
                .by_page()
            )
            try:  # One page only: the SDK would go on asking until the queue is empty.
                return [_message(message) for message in next(pages, ())]
            except ResourceNotFoundError:
                self._create()  # So that senders, who may not create queues, find it there.
                return []

    def delete(self, message: Message) -> None:
        with reporting(f"delete from the queue {self._name}"):
            try:
                self._client().delete_message(message.id, message.receipt)
            except HttpResponseError as error:
                if error.status_code != 404 and error_code(error) != "PopReceiptMismatch":
                    raise

    def backlog(self, up_to: int | None = None, besides: Collection[str] = ()) -> Backlog | None:
        """A mark is a second on the service's clock. The service counts hidden messages, but shows none."""
        with reporting(f"count the queue {self._name}"):
            try:
                if up_to is None:
                    count, now = self._count()
                    return None if count in (0, len(besides)) else Backlog(now)
                shown = self._peek(besides)
                if any(second <= up_to for second in shown.values()):
                    return Backlog(up_to)
                count, _ = self._count()
                # A later message that shows both before and after the count is sure to be part of it.
                later = shown.keys() & self._peek(besides).keys() if shown else ()
            except ResourceNotFoundError:
                return None
        return None if count in (len(later), len(later) + len(besides)) else Backlog(up_to, certain=False)

    def _count(self) -> tuple[int, int]:
        """How many messages there are, which the service never understates, and the second of its reply."""
        headers: dict[str, str] = {}
        properties = self._client().get_queue_properties(
            raw_response_hook=lambda reply: headers.update(date=reply.http_response.headers["Date"])
        )
        return properties.approximate_message_count or 0, int(
            parsedate_to_datetime(headers["date"]).timestamp()
        )

    def _peek(self, besides: Collection[str]) -> dict[str, int]:
        """The second at which each of the oldest visible messages was queued, by its id."""
        return {
            message.id: int(message.inserted_on.timestamp())
            for message in self._client().peek_messages(_PEEK_MAX)
            if message.inserted_on and message.id not in besides
        }

    def _put(self, body: str) -> None:
        self._client().send_message(body, time_to_live=_FOR_EVER, raw_request_hook=_keep_carriage_returns)

    def _create(self) -> None:
        with suppress(ResourceExistsError):
            self._client().create_queue()


def _keep_carriage_returns(request: Any) -> None:
    """The SDK leaves them bare in its XML, where a parser must read them as line feeds."""
    http = request.http_request
    xml = http.body.encode() if isinstance(http.body, str) else http.body
    if b"\r" in xml:
        http.set_bytes_body(xml.replace(b"\r", b"&#13;"))


def _message(message: QueueMessage) -> Message:
    assert message.inserted_on and message.dequeue_count and message.pop_receipt  # Set once received.
    return Message(
        message.id,
        message.content or "",
        message.inserted_on.astimezone(UTC),
        message.dequeue_count,
        message.pop_receipt,
    )
