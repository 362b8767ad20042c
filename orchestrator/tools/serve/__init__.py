"""All that the Functions host does in Azure, in one process: HTTP, the queue workers and the timer."""

from orchestrator.tools.serve.server import Server

__all__ = ["Server"]
