"""The page of guarantees names only tests that exist."""

import ast
import re

from support.runs import ROOT

PAGE = (ROOT / "docs" / "guarantees.md").read_text()


def defined_in(file):
    body = ast.parse((ROOT / file).read_text()).body
    return {node.name for node in body if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef)}


def test_every_named_test_exists():
    named = re.findall(r"`(tests/[\w/]+\.py)::(test_\w+)`", PAGE)
    assert 0 < len(named) == PAGE.count("::")  # none is written so that it escapes this check
    defined = {file: defined_in(file) for file in dict(named)}
    assert [f"{file}::{name}" for file, name in named if name not in defined[file]] == []


def test_every_guarantee_names_a_test():
    tables = re.findall(r"\| Tests? \|\n\|[-|]+\n((?:\|.*\n)+)", PAGE)
    assert tables
    assert [row for table in tables for row in table.splitlines() if "::" not in row] == []
