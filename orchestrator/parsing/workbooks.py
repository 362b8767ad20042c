"""An Excel workbook's tabs as lines of text, read within limits on what openpyxl holds in memory."""

import io
import re
import warnings
import zipfile
from collections.abc import Iterator
from datetime import datetime, timedelta
from typing import IO, Any

from openpyxl.reader.excel import ExcelReader
from openpyxl.worksheet._reader import WorkSheetParser

from orchestrator.errors import TooLargeError, UserError
from orchestrator.parsing.files import MEGABYTE
from orchestrator.parsing.packed import Budget, Line, PackedLines

UNPACKED_SIZE_MAX = 400 * MEGABYTE
COLUMNS_MAX = 200
SHARED_TEXTS_MAX = 500_000
SHARED_TEXTS_SIZE_MAX = 40 * MEGABYTE
# openpyxl streams rows and shared texts. It holds anything else whole: styles, merged cells, one row.
HELD_TAGS_MAX = 200_000
HELD_SIZE_MAX = 16 * MEGABYTE

_ROW = re.compile(rb"<(?:\w+:)?row[\s/>]")
_SHARED_TEXT = re.compile(rb"<(?:\w+:)?si[\s/>]")
_BLOCK = 64 * 1024


class _Archive(zipfile.ZipFile):
    """Measures each part before openpyxl reads it. Parts that it never opens, such as pictures, are free."""

    def __init__(self, data: bytes, source: str, rows_max: int) -> None:
        super().__init__(io.BytesIO(data))
        self._source, self._rows_max, self._measured = source, rows_max, set[object]()
        if sum(member.file_size for member in self.infolist()) > UNPACKED_SIZE_MAX:
            raise TooLargeError(f"{source}: unpacks to more than {UNPACKED_SIZE_MAX // MEGABYTE} MB")

    def open(self, name: str | zipfile.ZipInfo, *args: Any, **options: Any) -> IO[bytes]:
        if name not in self._measured:
            with super().open(name) as part:
                if limit := self._limit_passed(part):
                    raise TooLargeError(
                        f"{self._source}: more than the limit of {limit}; save the table as CSV"
                    )
            self._measured.add(name)
        return super().open(name, *args, **options)

    def _limit_passed(self, part: IO[bytes]) -> str | None:
        rows = texts = size = held_tags = held_size = 0
        while block := part.read(_BLOCK):
            new_rows, new_texts = len(_ROW.findall(block)), len(_SHARED_TEXT.findall(block))
            rows, texts, size = rows + new_rows, texts + new_texts, size + len(block)
            if not (new_rows or new_texts):
                held_tags, held_size = held_tags + block.count(b"<"), held_size + len(block)
            if rows > self._rows_max:
                return f"{self._rows_max:,} rows"
            if texts > SHARED_TEXTS_MAX or (texts and size > SHARED_TEXTS_SIZE_MAX):
                return (
                    f"{SHARED_TEXTS_MAX:,} different texts, or {SHARED_TEXTS_SIZE_MAX // MEGABYTE} MB of them"
                )
            if held_tags > HELD_TAGS_MAX or held_size > HELD_SIZE_MAX:
                return f"{HELD_TAGS_MAX:,} tags or {HELD_SIZE_MAX // MEGABYTE} MB of formatting"
        return None


def read_tabs(source: str, data: bytes, rows_max: int, budget: Budget) -> list[tuple[str, PackedLines]]:
    """Each tab's name, and its lines that are not blank."""
    try:
        with warnings.catch_warnings(action="ignore"):  # About styles and extensions, which we do not read.
            archive = _Archive(data, source, rows_max)
            reader = ExcelReader(io.BytesIO(data), read_only=True, data_only=True, keep_links=False)
            reader.archive = archive
            reader.read()
            tabs = []
            for tab in reader.wb.worksheets:
                tabs.append((tab.title, lines := PackedLines()))
                for line, cells in _lines(tab):
                    budget.spend(PackedLines.size(cells))
                    lines.append(line, cells)
            return tabs
    except UserError:
        raise
    except Exception as error:  # openpyxl lets zip, XML, key and value errors through.
        raise UserError(f"{source}: not a workbook that can be read ({error}); save it again") from None


def _lines(tab: Any) -> Iterator[Line]:
    """`iter_rows` would pad each row with blanks, and keep the height and style of every row."""
    book = tab.parent
    with tab._get_source() as part:
        parser = WorkSheetParser(
            part,
            tab._shared_strings,
            data_only=True,
            epoch=book.epoch,
            date_formats=book._date_formats,
            timedelta_formats=book._timedelta_formats,
        )
        for line, row in parser.parse():
            parser.row_dimensions.clear()
            texts = {
                cell["column"]: _cell_text(cell["value"]) for cell in row if cell["column"] <= COLUMNS_MAX
            }
            if width := max((column for column, text in texts.items() if text), default=0):
                yield line, [texts.get(column, "") for column in range(1, width + 1)]


def _cell_text(value: object) -> str:
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    if isinstance(value, datetime):
        return value.isoformat(" ")
    if isinstance(value, timedelta):
        minutes, seconds = divmod(round(value.total_seconds()), 60)
        return f"{minutes // 60:02}:{minutes % 60:02}:{seconds:02}"
    return "" if value is None else str(value)
