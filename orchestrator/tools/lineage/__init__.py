"""Which warehouse tables each table of a semantic model reads, from the model's definition."""

from orchestrator.tools.lineage.dbt import Manifest, read_manifest
from orchestrator.tools.lineage.definition import Definition
from orchestrator.tools.lineage.files import read_definition, read_parts
from orchestrator.tools.lineage.findings import Lineage
from orchestrator.tools.lineage.tracing import trace

__all__ = ["Definition", "Lineage", "Manifest", "read_definition", "read_manifest", "read_parts", "trace"]
