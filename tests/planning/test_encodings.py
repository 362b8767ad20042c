import pytest

from orchestrator.parsing.files import decode

UNICODE = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-le", "utf-32-be"]
WESTERN = ["Load", "Almacén", "Logística", "Økonomi", "€", "1€", "ÁÉÍÓÚ", "Größe", "\x1b[31mfailed\x1b[0m"]
LAYOUTS = ['{"job":"%s"}', "targets:\n  A:\n    after: [%s]\n", "Name;Job\r\nA;%s", "Name;Job\r\nA;%s\r\n"]


@pytest.mark.parametrize("encoding", [*UNICODE, "cp1252"])
def test_short_texts_read_as_written(encoding):
    words = WESTERN if encoding == "cp1252" else [*WESTERN, "销售", "Продажи", "📈", "charset=latin1 é"]
    texts = [layout % word for layout in LAYOUTS for word in words]
    assert [decode(text.encode(encoding)) for text in texts] == texts


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_the_only_accent_may_come_late(encoding):
    text = "Load,OK\n" * 50_000 + "Almacén,OK\n"
    assert decode(text.encode(encoding)) == text
