"""Writing and reading LibreOffice's flat XML files, which need no library."""

from collections.abc import Sequence
from dataclasses import dataclass
from xml.etree import ElementTree
from xml.sax.saxutils import escape

Cell = str | int

_PREFIX = "urn:oasis:names:tc:opendocument:xmlns"
_NAMES = {
    **{name: f"{_PREFIX}:{name}:1.0" for name in ("office", "table", "text", "style")},
    "fo": f"{_PREFIX}:xsl-fo-compatible:1.0",
}
_MOST_REPEATS = 100
"""LibreOffice writes the empty rest of a sheet as one cell and one row that repeat."""


@dataclass(frozen=True)
class Paragraph:
    text: str
    is_bold: bool = False
    is_centred: bool = False


def libreoffice(path: str) -> list[list[str]]:
    return [["libreoffice", "--nologo", "--norestore", path]]


def spreadsheet(rows: Sequence[Sequence[Cell]]) -> str:
    body = "".join(f"<table:table-row>{''.join(map(_cell, row))}</table:table-row>" for row in rows)
    return _document("spreadsheet", f'<table:table table:name="Sheet1">{body}</table:table>')


def text_document(paragraphs: Sequence[str]) -> str:
    return _document("text", "".join(f"<text:p>{escape(text)}</text:p>" for text in paragraphs))


def read_rows(content: str) -> list[list[str]]:
    """Return what the first sheet's cells show, without the empty ones at the ends."""
    rows: list[list[str]] = []
    for row in _parse(content).findall(".//table:table[1]//table:table-row", _NAMES):
        cells: list[str] = []
        for cell in row:
            cells += ["".join(cell.itertext()).strip()] * _repeats(cell, "columns")
        while cells and not cells[-1]:
            cells.pop()
        rows += [cells] * _repeats(row, "rows")
    while rows and not rows[-1]:
        rows.pop()
    return rows


def read_formulas(content: str) -> list[str]:
    cells = _parse(content).findall(".//table:table-cell[@table:formula]", _NAMES)
    return [cell.get(_name("table:formula"), "") for cell in cells]


def read_paragraphs(content: str) -> list[Paragraph]:
    """Return those that hold text."""
    root = _parse(content)
    bold = _styles_with(root, "text-properties", "fo:font-weight", "bold")
    centred = _styles_with(root, "paragraph-properties", "fo:text-align", "center")
    paragraphs = []
    for paragraph in root.findall(".//office:text/text:p", _NAMES):
        text = "".join(paragraph.itertext())
        spans = [span for span in paragraph if _style_of(span) in bold]
        bold_text = "".join(part for span in spans for part in span.itertext())
        is_bold = _style_of(paragraph) in bold or bold_text.strip() == text.strip()
        if text.strip():
            paragraphs.append(Paragraph(text.strip(), is_bold, _style_of(paragraph) in centred))
    return paragraphs


def _document(kind: str, body: str) -> str:
    names = " ".join(f'xmlns:{prefix}="{name}"' for prefix, name in _NAMES.items())
    mimetype = f"application/vnd.oasis.opendocument.{kind}"
    return (
        '<?xml version="1.0" encoding="UTF-8"?>\n'
        f'<office:document {names} office:version="1.3" office:mimetype="{mimetype}">'
        f"<office:body><office:{kind}>{body}</office:{kind}></office:body></office:document>"
    )


def _cell(value: Cell) -> str:
    kind = f'"float" office:value="{value}"' if isinstance(value, int) else '"string"'
    shown = f"<text:p>{escape(str(value))}</text:p>"
    return f"<table:table-cell office:value-type={kind}>{shown}</table:table-cell>"


def _parse(content: str) -> ElementTree.Element:
    """A file that the agent has spoiled is an empty document."""
    try:
        return ElementTree.fromstring("" if "<!ENTITY" in content else content)
    except (ElementTree.ParseError, ValueError):
        return ElementTree.Element("nothing")


def _styles_with(root: ElementTree.Element, group: str, name: str, value: str) -> set[str | None]:
    styles = root.findall(f".//style:{group}[@{name}='{value}']/..", _NAMES)
    return {style.get(_name("style:name")) for style in styles} - {None}


def _style_of(element: ElementTree.Element) -> str | None:
    return element.get(_name("text:style-name"))


def _repeats(element: ElementTree.Element, what: str) -> int:
    written = element.get(_name(f"table:number-{what}-repeated"), "1")
    return min(int(written[:9]), _MOST_REPEATS) if written.isdecimal() else 1


def _name(qualified: str) -> str:
    prefix, _, name = qualified.partition(":")
    return f"{{{_NAMES[prefix]}}}{name}"
