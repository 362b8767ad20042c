"""Who a mail goes to, and what it holds."""

import re
from dataclasses import dataclass, field
from datetime import datetime
from typing import Annotated

from pydantic import AfterValidator, Field

from orchestrator.core.plan.types import Model, OneOrMany
from orchestrator.services.transport.auth import SecretName


def _mail_address(text: str) -> str:
    text = text.strip()
    if len(text) > 254 or not re.fullmatch(r"[\w.!#$%&'*+/=^`{|}~-]+@[\w-]+(\.[\w-]+)*", text, re.A):
        raise ValueError(f"{text[:80]!r} is not one plain e-mail address, such as bi@example.com")
    return text


MailAddress = Annotated[str, AfterValidator(_mail_address)]


class Envelope(Model):
    sender: MailAddress
    to: Annotated[tuple[MailAddress, ...], OneOrMany, Field(min_length=1, max_length=100)]
    # The host is inside the secret, so that whoever edits the plan cannot send the password elsewhere.
    smtp: SecretName | None = Field(
        None, description="The setting that holds smtp://user:password@host:587. Without it, Microsoft Graph."
    )


@dataclass(frozen=True, slots=True)
class File:
    name: str
    media_type: str
    content: bytes = field(repr=False)


@dataclass(frozen=True, slots=True)
class Mail:
    id: str
    at: datetime
    subject: str
    text: str
    attachment: File | None = None
    once: bool = False  # It must not arrive twice, so a lost reply is UNCERTAIN and not UNAVAILABLE.
