"""Peak memory for files that are small on disk and large once read. Run `python -m bench.inputs [CASE...]`.

Each case must stay below 300 MB, whether it is read or refused. POSIX only.
"""

import os
import subprocess
import sys
import tempfile
import zipfile
from collections.abc import Callable, Iterable
from itertools import chain, repeat
from pathlib import Path

MEGABYTES_MAX = 300
_MAIN = 'xmlns="http://schemas.openxmlformats.org/spreadsheetml/2006/main"'
_PACKAGE = "http://schemas.openxmlformats.org/package/2006"
_RELATIONS = "http://schemas.openxmlformats.org/officeDocument/2006/relationships"
_TYPE = "application/vnd.openxmlformats-officedocument.spreadsheetml"
_EACH = "targets:\n  T{{item}}:\n    workspace: W\n    name: M{{item}}\n    after: j{{item}}\n    for_each: "


def _workbook(
    folder: Path, rows: Iterable[str], texts: Iterable[str] = (), styles: Iterable[str] = ()
) -> Path:
    parts: dict[str, Iterable[str]] = {
        "[Content_Types].xml": [
            f'<Types xmlns="{_PACKAGE}/content-types">',
            f'<Override PartName="/xl/workbook.xml" ContentType="{_TYPE}.sheet.main+xml"/>',
            f'<Override PartName="/xl/texts.xml" ContentType="{_TYPE}.sharedStrings+xml"/></Types>',
        ],
        "xl/workbook.xml": [
            f'<workbook {_MAIN} xmlns:r="{_RELATIONS}">',
            '<sheets><sheet name="Datasets" sheetId="1" r:id="r"/></sheets></workbook>',
        ],
        "xl/_rels/workbook.xml.rels": [
            f'<Relationships xmlns="{_PACKAGE}/relationships">',
            f'<Relationship Id="r" Type="{_RELATIONS}/worksheet" Target="s.xml"/></Relationships>',
        ],
        "xl/s.xml": chain([f"<worksheet {_MAIN}><sheetData>"], rows, ["</sheetData></worksheet>"]),
        "xl/texts.xml": chain([f"<sst {_MAIN}>"], (f"<si><t>{one}</t></si>" for one in texts), ["</sst>"]),
        "xl/styles.xml": chain([f"<styleSheet {_MAIN}><cellXfs>"], styles, ["</cellXfs></styleSheet>"]),
    }
    with zipfile.ZipFile(folder / "book.xlsx", "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for name, pieces in parts.items():
            with archive.open(name, "w") as part:
                part.writelines(piece.encode() for piece in pieces)
    return folder / "book.xlsx"


def _plan(folder: Path, top: str, items: int | str) -> Path:
    listed = items if isinstance(items, str) else str(list(range(items)))
    (folder / "plan.yaml").write_text(f"{top}\n{_EACH}{listed}\n")
    return folder / "plan.yaml"


def _table(folder: Path) -> Path:
    with (folder / "items.csv").open("w") as file:
        file.writelines(f"n{number}\n" for number in range(1_000_000))
    return _plan(folder, "", "items.csv")


def _tags(count: int) -> str:
    return "[" + ",".join(f"t{number}" for number in range(count)) + "]"


_DAYS = [f"{year}-{month:02}-01" for year in range(2000, 2900) for month in range(1, 13)]
CASES: dict[str, Callable[[Path], Path]] = {
    "wide": lambda at: _workbook(
        at, (f'<row r="{n}" ht="9"><c r="GR{n}"><v>1</v></c></row>' for n in range(1, 2**20))
    ),
    "one-row": lambda at: _workbook(at, ["<row>", *repeat("<c/>" * 1000, 5000), "</row>"]),
    "repeated-text": lambda at: _workbook(
        at, repeat('<row><c t="s"><v>0</v></c></row>', 50_000), ["é" * 32_000]
    ),
    "many-texts": lambda at: _workbook(at, [], (f"{n:060}" for n in range(499_000))),
    "styles": lambda at: _workbook(at, [], styles=(f'<xf numFmtId="{n}"/>' for n in range(199_000))),
    "defaults": lambda at: _plan(at, f"defaults:\n  tags: {_tags(20_000)}", 5000),
    "defaults-within": lambda at: _plan(at, f"defaults:\n  tags: {_tags(150)}", 5000),
    "holidays": lambda at: _plan(at, f"holidays: {_DAYS}", 5000),
    "aliases": lambda at: _plan(
        at, f"x-a: &a {_tags(1000)}\nx-b: &b [{'*a,' * 500}]\nx-c: [{'*b,' * 500}]", 1
    ),
    "table": _table,
}


def measure(case: str) -> tuple[int, str]:
    """The command's peak in megabytes, and its processor time with the end of what it said."""
    with tempfile.TemporaryDirectory() as name, Path(name, "said").open("w+") as said:
        file = CASES[case](Path(name))
        verb = "check" if file.suffix == ".yaml" else "import"
        command = [sys.executable, "-m", "orchestrator", "plan", verb, str(file)]
        child = subprocess.Popen(command, stdout=said, stderr=said)
        used = os.wait4(child.pid, 0)[2]
        said.seek(0)
        megabytes = used.ru_maxrss // (2**20 if sys.platform == "darwin" else 2**10)
        return megabytes, f"{used.ru_utime:.1f} s: {said.read().strip()[-110:]!r}"


def main() -> int:
    peak = 0
    for case in sys.argv[1:] or CASES:
        megabytes, words = measure(case)
        print(f"{case}: {megabytes} MB, {words}", flush=True)
        peak = max(peak, megabytes)
    return int(peak >= MEGABYTES_MAX)


if __name__ == "__main__":
    sys.exit(main())
