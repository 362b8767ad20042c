"""The connection to SQL Server, and the quoting of names that users give."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from importlib import import_module
from typing import Any

from orchestrator.errors import UserError
from orchestrator.parsing.text import masked

_CONNECT_SECONDS = 30
_QUERY_SECONDS = 60
_PART = r"\[(?:[^\]]|\]\])+\]|[^.\[\]]+"


class DatabaseError(UserError):
    """The server refused, or did not answer."""


class Database:
    """A DB-API connection that commits each statement."""

    def __init__(self, connection: Any, errors: type[Exception]) -> None:
        self._connection = connection
        self._errors = errors

    def rows(self, sql: str, *values: object) -> list[tuple[Any, ...]]:
        with self._executed(sql, values) as cursor:
            return [tuple(row) for row in cursor.fetchall()]

    def execute(self, sql: str, *values: object) -> None:
        with self._executed(sql, values):
            pass

    @contextmanager
    def _executed(self, sql: str, values: Sequence[object]) -> Iterator[Any]:
        try:
            cursor = self._connection.cursor()
            try:
                cursor.execute(sql, *([values] if values else []))
                yield cursor
            finally:
                cursor.close()
        except self._errors as error:
            raise DatabaseError(f"SQL Server: {masked(str(error))}") from None


def load_driver() -> Any:
    try:
        return import_module("mssql_python")
    except ImportError as error:
        raise UserError(f"watch-sql needs the `sql` extra (pip install mssql-python): {error}") from None


@contextmanager
def connected(driver: Any, connection_string: str) -> Iterator[Database]:
    try:
        connection = driver.connect(connection_string, autocommit=True, timeout=_CONNECT_SECONDS)
    except driver.Error as error:
        raise DatabaseError(f"could not connect to SQL Server: {masked(str(error))}") from None
    except Exception as error:
        # The driver's parser quotes pieces of the string, which may be pieces of the password.
        raise DatabaseError(
            f"the driver refused the connection string ({type(error).__name__}); write it as "
            "Server=HOST;Database=NAME;Trusted_Connection=yes, with a password in {braces}"
        ) from None
    try:
        connection.timeout = _QUERY_SECONDS
        yield Database(connection, driver.Error)
    finally:
        with suppress(driver.Error):
            connection.close()


def quoted_column(name: str) -> str:
    name = name.strip()
    if re.fullmatch(_PART, name) and name.startswith("["):
        name = name[1:-1].replace("]]", "]")
    if not 0 < len(name) <= 128 or not name.isprintable():
        raise UserError(f"{name!r} is not a name that SQL Server allows")
    return f"[{name.replace(']', ']]')}]"


def quoted_table(name: str) -> str:
    """`Executions`, `dbo.Executions` or `[BI ops].dbo.[Job log]`, with every part in brackets."""
    if not re.fullmatch(rf"(?:{_PART})(?:\.(?:{_PART})){{0,2}}", name.strip()):
        raise UserError(f"{name!r} is not a table's name; write it as dbo.Executions or dbo.[Job log]")
    return ".".join(map(quoted_column, re.findall(_PART, name.strip())))
