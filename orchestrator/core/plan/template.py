"""A plan's text as people edit it. Part of the storage format."""

from orchestrator.core.plan.types import Model


class Template(Model):
    """The text with each `${NAME}` still in it, and the values that the plan was made with."""

    text: str
    variables: dict[str, str] = {}
