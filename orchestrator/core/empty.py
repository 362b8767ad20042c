"""One empty dict for frozen records to share. Each target would otherwise hold about twenty of its own."""

from typing import Any, NoReturn

from pydantic import GetCoreSchemaHandler


class _Empty(dict[Any, Any]):
    def __hash__(self) -> int:  # type: ignore[override]
        return 0  # Pydantic copies a default that has no hash, and dataclasses refuse one.

    @classmethod
    def __get_pydantic_core_schema__(cls, _: object, handler: GetCoreSchemaHandler) -> Any:
        return handler(dict)  # So that a JSON schema shows the default as {}.

    def _refuse(self, *_: object, **__: object) -> NoReturn:
        raise TypeError("the shared empty dict cannot be changed; make a copy")

    __setitem__ = __ior__ = setdefault = update = _refuse


EMPTY: dict[Any, Any] = _Empty()
