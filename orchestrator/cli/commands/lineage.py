"""`refreshctl lineage`: which warehouse tables each table of a semantic model reads."""

import json
from collections.abc import Iterator, Mapping
from pathlib import Path

import click

from orchestrator.cli.documents import tell, write_document
from orchestrator.core.formatting import counted
from orchestrator.tools.lineage import Lineage, read_definition, read_manifest, trace


@click.command()
@click.argument("path", type=click.Path(path_type=Path))
@click.option(
    "--manifest",
    type=click.Path(dir_okay=False, path_type=Path),
    help="dbt's manifest.json, to look through views to the tables behind them.",
)
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
def lineage(path: Path, manifest: Path | None, as_json: bool) -> None:
    """Show the warehouse tables that a model reads.

    PATH is a PBIP folder or .pbip, a model.bim or a .pbit.
    """
    tables = trace(read_definition(path), read_manifest(manifest) if manifest else None)
    if as_json:
        shown = {name: {"reads": sorted(one.reads), "complete": one.complete} for name, one in tables.items()}
        write_document(json.dumps({"tables": shown}, indent=2) + "\n")
    else:
        tell(_listing(tables), err=False)


def _listing(tables: Mapping[str, Lineage]) -> Iterator[str]:
    for name, table in tables.items():
        reads = ", ".join(sorted(table.reads))
        if table.complete:
            yield f"{name}: {reads or 'no source'}"
        else:
            yield f"{name}: {reads or 'no table known'} (incomplete)"
        if table.views:
            yield f"    Through the views {', '.join(sorted(table.views))}."
        yield from (f"    {note}" for note in sorted(table.notes))
    complete = sum(table.complete for table in tables.values())
    yield ""
    yield f"The sources of {complete} of {counted(len(tables), 'table')} are known in full."
    if any(table.unknowable for table in tables.values()):
        yield "The model may read tables that are not listed, so it must wait for the whole job."
