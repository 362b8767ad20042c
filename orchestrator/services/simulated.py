"""What marks an app as simulated."""

from collections.abc import Callable
from dataclasses import dataclass

from orchestrator.core.plan.types import Address
from orchestrator.services.base import Context


@dataclass(frozen=True, kw_only=True)
class SimulatedContext(Context):
    """The context under `serve --simulate`: targets go to their stand-ins, and alerts only to the log."""

    stand_in: Callable[[Address], Address]  # From a real address to the simulator's.
