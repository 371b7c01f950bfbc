"""Rewrites the tables of docs/config.md from the docstrings of the structs in dart/config."""

import ast
import inspect
import itertools
import json
from pathlib import Path

import msgspec

from dart.config._schema import SECTIONS

PAGE = Path(__file__).parents[1] / "docs" / "config.md"
MARKER = "<!-- scripts/config_reference.py writes what follows. -->\n"


def table(section: type[msgspec.Struct]) -> str:
    body = ast.parse(inspect.getsource(section)).body[0].body
    meanings = {
        field.target.id: " ".join(doc.value.value.split())
        for field, doc in itertools.pairwise(body)
        if isinstance(field, ast.AnnAssign)
    }
    rows = ["| Key | Default | Meaning |", "|---|---|---|"]
    for field in msgspec.structs.fields(section):
        if field.required:
            default = "required"
        elif field.default in (None, "", (), msgspec.NODEFAULT):
            default = ""
        else:
            default = f"`{json.dumps(field.default, default=str)}`"
        rows.append(f"| `{field.name}` | {default} | {meanings[field.name]} |")
    return "\n".join(rows)


def current_page() -> str:
    tables = (
        f"\n## [{name}]\n\n{inspect.getdoc(section)}\n\n{table(section)}\n"
        for name, section in SECTIONS.items()
    )
    return PAGE.read_text().partition(MARKER)[0] + MARKER + "".join(tables)


if __name__ == "__main__":
    PAGE.write_text(current_page())
