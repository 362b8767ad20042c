"""Exceptions as a log may show them. The text of an unforeseen one may hold a secret."""

from orchestrator.errors import UserError
from orchestrator.services.base import ServiceError
from orchestrator.storage.base import StorageError

_CAUSES_MAX = 5


class RedactedError(Exception):
    """Stands for another exception, under its name."""


def redacted(error: BaseException, causes: int = _CAUSES_MAX) -> BaseException:
    """A copy with the same type name, stack and causes. It keeps only our own text, and an import's."""
    if isinstance(error, RedactedError):
        return error
    kind = type(error)
    safe = isinstance(error, UserError | ServiceError | StorageError | ImportError)
    text = str(error) if safe else "its text is left out, as it may hold a secret"
    copy: RedactedError = type(kind.__name__, (RedactedError,), {"__module__": kind.__module__})(text)
    cause = error.__cause__ if error.__suppress_context__ else error.__context__
    copy.__cause__ = redacted(cause, causes - 1) if cause and causes else None
    return copy.with_traceback(error.__traceback__)
