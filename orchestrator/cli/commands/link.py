"""`refreshctl link`: make, list and revoke the links that show a report's status to its readers."""

from datetime import datetime
from zoneinfo import ZoneInfo

import click

from orchestrator.cli.output import table
from orchestrator.cli.remote import Remote, remote_options


@click.group()
def link() -> None:
    """Show a report's status to its readers, with no sign-in."""


@link.command()
@click.argument("target")
@remote_options
def make(remote: Remote, target: str) -> None:
    """Make a link. Its addresses are shown only this once."""
    reply = remote.post("/api/links", {"target": target})
    lines = [f"{label:<6} {reply[label.lower()]}" for label in ("Id", "Page", "Image", "JSON")]
    remote.show(reply, "\n".join([*lines, "Copy them now: the addresses are not shown again."]))


@link.command("list")
@click.argument("target")
@remote_options
def list_links(remote: Remote, target: str) -> None:
    """List a report's links."""
    reply = remote.get("/api/links", target=target)
    zone = ZoneInfo(reply["timezone"])
    rows = [
        (one["id"], f"{datetime.fromisoformat(one['made_at']).astimezone(zone):%Y-%m-%d %H:%M}", one["by"])
        for one in reply["links"]
    ]
    remote.show(reply, (lambda: table(("Id", "Made", "By"), rows)) if rows else "No status links.")


@link.command()
@click.argument("target")
@click.argument("link_id", metavar="ID")
@remote_options
def revoke(remote: Remote, target: str, link_id: str) -> None:
    """End a link for good."""
    remote.show(remote.post("/api/links/revoke", {"target": target, "id": link_id}), "The link is revoked.")
