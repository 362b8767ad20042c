"""The `refreshctl` command. Each subcommand is imported only when it is run."""

import io
import sys
from importlib import import_module
from typing import Any

import click

from orchestrator.errors import UserError
from orchestrator.services.base import ServiceError
from orchestrator.storage.base import StorageError

COMMANDS = {
    "demo": "demo:demo",
    "serve": "serve:serve",
    "plan": "plan:plan",
    "discover": "discover:discover",
    "lineage": "lineage:lineage",
    "report": "report:report",
    "run": "report:run",
    "watch-sql": "watch_sql:watch_sql",
    "status": "inspect:status",
    "why": "inspect:why",
    "history": "inspect:history",
    "forecast": "inspect:forecast",
    "shadow": "inspect:shadow",
    "audit": "audit:audit",
    "refresh": "operate:refresh",
    "backfill": "backfill:backfill",
    "cancel": "operate:cancel",
    "release": "operate:release",
    "pause": "operate:pause",
    "resume": "operate:resume",
    "mark": "operate:mark",
    "hold": "operate:hold",
    "poison": "operate:poison",
    "partitions": "partitions:partitions",
    "analyze": "analyze:analyze",
    "doctor": "doctor:doctor",
    "backup": "backup:backup",
    "restore": "backup:restore",
    "simulate": "simulate:simulate",
}


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        module, _, name = COMMANDS[cmd_name].partition(":")
        command: click.Command = getattr(import_module(f"orchestrator.cli.commands.{module}"), name)
        return command

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except (UserError, ServiceError, StorageError) as error:
            raise click.ClickException(str(error)) from None


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="powerbi-refresh-orchestrator")
def main() -> None:
    """Refresh Power BI as soon as its data has landed."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        # On Windows a pipe has a code page, and a name or a message may hold what that cannot show.
        sys.stdout.reconfigure(errors="replace")
