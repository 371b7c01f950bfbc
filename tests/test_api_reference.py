"""docs/api.md, and the docstrings that it is made from."""

import ast
import re
import runpy

import pytest
from support.runs import ROOT

SCRIPT = runpy.run_path(str(ROOT / "scripts" / "api_reference.py"))
# A docstring that opens so leans on the name above it, and says nothing when read by itself.
LEANING = re.compile(r"(Of|For|By|With|As|Under|On|It|Its|Their|That|Those|Raises|The same)\b")


def public_definitions(module):
    """Yield each public name and member, with whether it has to have a docstring."""
    for name in SCRIPT["public_names"](module):
        definition = SCRIPT["find"](module, name)
        yield name, definition.doc, True
        for member in SCRIPT["members"](definition):
            is_method = isinstance(member.node, ast.FunctionDef | ast.AsyncFunctionDef)
            yield f"{name}.{member.name}", member.doc, is_method


def names_its_subject(doc):
    return len(doc.split()) >= 3 and not LEANING.match(doc)


def test_the_page_is_current():
    assert SCRIPT["PAGE"].read_text() == SCRIPT["current_page"](), "run scripts/api_reference.py"


@pytest.mark.parametrize("module", SCRIPT["MODULES"])
def test_every_public_name_and_method_has_a_docstring_that_names_its_subject(module):
    unclear = [
        name
        for name, doc, is_required in public_definitions(module)
        if (doc or is_required) and not names_its_subject(doc)
    ]
    assert unclear == []


@pytest.mark.parametrize("doc", ["", "JSON.", "Of the adapter.", "With `high`, the interval."])
def test_a_docstring_without_a_subject_is_noticed(doc):
    assert not names_its_subject(doc)


def test_the_members_that_the_script_lists_exist():
    everything = {name for module in SCRIPT["MODULES"] for name, _, _ in public_definitions(module)}
    listed = {
        f"{owner}.{member}"
        for owner, members in SCRIPT["PUBLIC_MEMBERS"].items()
        for member in members
    }
    assert (listed | SCRIPT["NO_CONSTRUCTOR"]) - everything == set()
