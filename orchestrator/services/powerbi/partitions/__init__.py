"""Refresh only what changed: from the loads that a model has not seen to its tables and partitions."""

from orchestrator.services.powerbi.partitions.choice import Selection, choose
from orchestrator.services.powerbi.partitions.rules import ChangeRules

__all__ = ["ChangeRules", "Selection", "choose"]
