"""A table's text in little memory: one string for each line, and no object for a cell."""

from array import array
from collections.abc import Iterator

from orchestrator.errors import TooLargeError
from orchestrator.parsing.files import MEGABYTE

TEXT_SIZE_MAX = 100 * MEGABYTE
_LINE_SIZE = 16  # What a line counts for beside its text, so that many tiny ones reach the limit too.
Line = tuple[int, list[str]]


class Budget:
    """Counts the text that is kept of one input. A workbook can repeat a long text in every cell."""

    def __init__(self, source: str) -> None:
        self._source, self._spent = source, 0

    def spend(self, size: int) -> None:
        self._spent += size
        if self._spent > TEXT_SIZE_MAX:
            raise TooLargeError(
                f"{self._source}: more than the limit of {TEXT_SIZE_MAX // MEGABYTE} MB of text"
            )


class PackedLines:
    """No cell may hold a NUL. XML cannot, and a CSV file's are taken out first."""

    def __init__(self) -> None:
        self._numbers = array("q")
        self._texts: list[bytes] = []

    @staticmethod
    def size(cells: list[str]) -> int:
        """About the bytes that a line takes."""
        text = sum(
            len(cell) if cell.isascii() else len(cell.encode(errors="surrogatepass")) for cell in cells
        )
        return text + len(cells) + _LINE_SIZE

    def append(self, line: int, cells: list[str]) -> None:
        self._numbers.append(line)
        self._texts.append("\0".join(cells).encode(errors="surrogatepass"))

    def __len__(self) -> int:
        return len(self._texts)

    def __getitem__(self, index: int) -> Line:
        return self._numbers[index], self._texts[index].decode(errors="surrogatepass").split("\0")

    def __iter__(self) -> Iterator[Line]:
        return map(self.__getitem__, range(len(self)))
