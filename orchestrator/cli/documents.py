"""Prints a document on standard output and remarks on standard error, so that it can be redirected."""

from collections.abc import Iterable
from pathlib import Path

import click

from orchestrator.core.formatting import printable
from orchestrator.errors import UserError

output_option = click.option(
    "--output",
    "-o",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Write this file instead; Windows PowerShell's > can spoil accents.",
)
manifest_option = click.option(
    "--manifest",
    type=click.Path(dir_okay=False, path_type=Path),
    help="dbt's manifest.json, to look through views to the tables behind them.",
)


def write_document(text: str, output: Path | None = None) -> None:
    """Always UTF-8, whatever the terminal's code page."""
    if output is None:
        click.echo(text.encode(), nl=False)
        return
    try:
        output.write_bytes(text.encode())
    except OSError as error:
        raise UserError(f"{output}: cannot be written: {error.strerror}") from None


def tell(lines: Iterable[str], *, err: bool = True) -> None:
    for line in lines:
        click.echo(printable(line), err=err)
