"""`{{name}}` in a model's or a dataflow's keys."""

import re
from collections.abc import Mapping

from orchestrator.core.plan.types import Scalar
from orchestrator.services.transport.values import PLACEHOLDER, as_text, bad_parameter


def fill(template: str, values: Mapping[str, Scalar]) -> str:
    def value(match: re.Match[str]) -> str:
        if match[1] not in values:
            raise bad_parameter(f"Nothing gives a value for {match[0]}.")
        return as_text(values[match[1]])

    if "{{" in PLACEHOLDER.sub("", template):
        raise bad_parameter("A placeholder is a name in double braces, such as {{year}}.")
    filled = PLACEHOLDER.sub(value, template).strip()
    if not filled:  # The service would read a missing partition as the whole table.
        raise bad_parameter(f"The value for {template} is empty.")
    return filled
