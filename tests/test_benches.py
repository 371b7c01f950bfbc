"""mypy does not check bench/ and scripts/, and no test runs most of them. This reads them."""

import ast
import subprocess
import symtable
import sys
from functools import cache

import pytest
from support.runs import ROOT

FILES = sorted([*(ROOT / "bench").rglob("*.py"), *(ROOT / "scripts").rglob("*.py")])


def find_module(dotted, folders):
    """The file or folder of a module that lies in one of `folders`, or None."""
    for folder in folders:
        path = folder.joinpath(*dotted.split("."))
        for candidate in (path / "__init__.py", path.with_suffix(".py")):
            if candidate.is_file():
                return candidate
        if any(path.glob("*.py")):  # a package with no __init__.py
            return path
    return None


@cache
def names_in(module):
    """What a module defines or imports at its top level, and its submodules."""
    if module.is_dir():
        return {path.stem for path in module.glob("*.py")} | subpackages(module)
    symbols = symtable.symtable(module.read_text(), str(module), "exec").get_symbols()
    names = {one.get_name() for one in symbols if one.is_assigned() or one.is_imported()}
    if module.name == "__init__.py":
        return names | names_in(module.parent)
    return names


def subpackages(folder):
    return {path.parent.name for path in folder.glob("*/*.py")}


def missing_names(file):
    """The names that `file` takes from this repository's modules, and that they lack."""
    nodes = list(ast.walk(ast.parse(file.read_text())))
    roots = [file.parent, ROOT, ROOT / "tests"]
    missing = []
    modules = {}  # by the name that `file` knows them by

    def resolve(dotted, folders):
        module = find_module(dotted, folders)
        top = dotted.partition(".")[0]
        is_ours = folders is not roots or top.startswith("_") or find_module(top, folders)
        if module is None and is_ours and top != "__future__":
            missing.append(dotted)
        return module

    for node in nodes:
        if isinstance(node, ast.Import):
            for alias in node.names:
                resolve(alias.name, roots)
                bound = alias.name if alias.asname else alias.name.partition(".")[0]
                modules[alias.asname or bound] = find_module(bound, roots)
        elif isinstance(node, ast.ImportFrom):
            folders = [file.parents[node.level - 1]] if node.level else roots
            prefix = f"{node.module}." if node.module else ""
            module = resolve(node.module, folders) if node.module else folders[0]
            if module is None:
                continue
            for alias in node.names:
                if alias.name not in names_in(module):
                    missing.append(prefix + alias.name)
                modules[alias.asname or alias.name] = find_module(prefix + alias.name, folders)
    for node in nodes:
        if isinstance(node, ast.Attribute) and isinstance(node.value, ast.Name):
            module = modules.get(node.value.id)
            if module and node.attr not in names_in(module) and not node.attr.startswith("__"):
                missing.append(f"{node.value.id}.{node.attr}")
    return missing


@pytest.mark.parametrize("file", FILES, ids=lambda file: str(file.relative_to(ROOT)))
def test_it_imports_only_names_that_exist(file):
    assert missing_names(file) == []


@pytest.mark.parametrize(
    ("source", "missing"),
    [
        ("from dart.records import Task, Gone", "dart.records.Gone"),
        ("def late():\n    from dart.gone import Task", "dart.gone"),
        ("import json, dart.learn.gone", "dart.learn.gone"),
        ("from support.runs import gone", "support.runs.gone"),
        ("from _gone import Stage", "_gone"),
        ("from .gone import Stage", "gone"),
        ("from dart import app\napp.gone(app.run)", "app.gone"),
    ],
)
def test_a_name_that_is_gone_is_found(tmp_path, source, missing):
    (tmp_path / "script.py").write_text(source)
    assert missing_names(tmp_path / "script.py") == [missing]


@pytest.mark.slow
def test_the_stand_ins_of_the_scale_bench_still_fit_the_run(tmp_path):
    command = [sys.executable, ROOT / "bench" / "scale.py", tmp_path, "--episodes=300"]
    result = subprocess.run([*command, "--repeats=0"], capture_output=True, text=True, timeout=120)
    assert result.returncode == 0, result.stderr
    assert int(result.stdout.splitlines()[-1].split("|")[1]) >= 300
