"""The released path of what a load changed, for users' own kinds. The types are in `loads/events.py`."""

from orchestrator.core.loads.events import ChangedFile, ChangedPartition, Changes

__all__ = ["ChangedFile", "ChangedPartition", "Changes"]
