"""Values on their way to a service, and JSON on its way back."""

import json
import re
from typing import Any

from orchestrator.core.plan.types import Scalar
from orchestrator.core.remote import Fault, Problem
from orchestrator.services.base import ServiceError

PLACEHOLDER = re.compile(r"\{\{\s*([^{}\s](?:[^{}]{0,200}[^{}\s])?)\s*\}\}")


def as_text(value: Scalar) -> str:
    """A parameter for a service that takes only text: `true`, not Python's `True`."""
    return value if isinstance(value, str) else json.dumps(value)


def as_object(value: object) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def listed_runs(rows: object, service: str, id_key: str = "id") -> list[dict[str, Any]]:
    """A list that cannot be read is an error. Taken for an empty one, it would let a start go twice."""
    if isinstance(rows, list) and all(as_object(row).get(id_key) for row in rows):
        return rows
    message = f"{service} sent a list of runs that cannot be read."
    raise ServiceError(Problem(Fault.UNAVAILABLE, message, "BadReply"))


def bad_parameter(message: str) -> ServiceError:
    advice = "Correct the target's `parameters`, or the event that passes them."
    return ServiceError.permanent(message, "BadParameter", advice)
