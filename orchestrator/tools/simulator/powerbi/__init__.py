"""A local Power BI."""

from orchestrator.tools.simulator.powerbi.items import Capacity, Dataflow, Model, Workspace
from orchestrator.tools.simulator.powerbi.service import PowerBI

__all__ = ["Capacity", "Dataflow", "Model", "PowerBI", "Workspace"]
