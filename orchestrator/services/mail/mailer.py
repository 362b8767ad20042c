"""Hand one mail to an SMTP server or to Microsoft Graph, once."""

import base64
from functools import cached_property
from typing import Any

from orchestrator.core.remote import Fault, Problem
from orchestrator.services.base import Context
from orchestrator.services.mail.message import Envelope, Mail
from orchestrator.services.transport.auth import entra, secret
from orchestrator.services.transport.clouds import cloud_of, service_url
from orchestrator.services.transport.http import Api, Reply, segment

_GRAPH_ADVICE = "The sender needs a mailbox, and the app's identity the Mail.Send application permission."


def _no_mailbox(reply: Reply) -> Problem | None:
    message = "Microsoft Graph knows no mailbox for the sender."
    return Problem(Fault.PERMANENT, message, "NoMailbox", _GRAPH_ADVICE) if reply.status == 404 else None


class Mailer:
    def __init__(self, context: Context, envelope: Envelope, timeout: float) -> None:
        self._context, self._envelope, self._timeout = context, envelope, timeout

    @cached_property
    def _graph(self) -> Api:
        context = self._context
        graph = cloud_of(context.env).graph
        url = service_url(context.env, "GRAPH", graph)
        token = entra(context, url, f"{graph}/.default")
        return Api(context, "Microsoft Graph", url, token, explain=_no_mailbox, access_advice=_GRAPH_ADVICE)

    def check(self) -> str:
        """Try all that can be tried without sending a mail, and say what that was."""
        setting = self._envelope.smtp
        if setting is None:
            self._graph.sign_in()
            return "got a token for Microsoft Graph; only a message can show that it may send"
        from orchestrator.services.mail import smtp  # Imported late, to keep cold starts short.

        server = smtp.MailServer.parse(secret(self._context.env, setting), setting)
        with smtp.session(server, self._timeout):
            return "signed in to the mail server" if server.user else "connected to the mail server"

    def send(self, mail: Mail) -> None:
        setting = self._envelope.smtp
        if setting is None:
            self._send_by_graph(mail)
            return
        from orchestrator.services.mail import smtp

        server = smtp.MailServer.parse(secret(self._context.env, setting), setting)
        smtp.send(server, self._envelope, mail, self._timeout)

    def _send_by_graph(self, mail: Mail) -> None:
        message: dict[str, Any] = {
            "subject": mail.subject,
            "body": {"contentType": "Text", "content": mail.text},
            "toRecipients": [{"emailAddress": {"address": address}} for address in self._envelope.to],
        }
        if file := mail.attachment:
            attachment = {
                "@odata.type": "#microsoft.graph.fileAttachment",
                "name": file.name,
                "contentType": file.media_type,
                "contentBytes": base64.b64encode(file.content).decode(),
            }
            message["attachments"] = [attachment]
        path = f"/v1.0/users/{segment(self._envelope.sender)}/sendMail"
        # After a lost reply, Sent Items is where a person can see whether the mail left.
        body = {"message": message, "saveToSentItems": mail.once}
        self._graph.request("POST", path, json=body, timeout=self._timeout, start=mail.once)
