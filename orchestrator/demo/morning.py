"""The released path of `morning`."""

from orchestrator.tools.demo.morning import morning

__all__ = ["morning"]
