"""Rewrites docs/api.md from the docstrings of dart's public names.

It reads the source and imports nothing, so it needs no torch and sees attributes' docstrings.
"""

import ast
import inspect
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path

ROOT = Path(__file__).parents[1]
PAGE = ROOT / "docs" / "api.md"
MODULES = (
    "dart",
    "dart.records",
    "dart.agents",
    "dart.algorithm",
    "dart.models",
    "dart.actors",
    "dart.testing",
    "dart.calculator",
)
PUBLIC_MEMBERS = {
    "Config": {"uses_screenshots", "image_settings"},
    "EmulatorServer": {"url", "vms", "starts", "guest"},
    "FakeLearner": {"groups", "batches", "demonstrations", "script"},
    "FakeVllm": {"url", "reply", "requests", "outage", "adapters", "score", "hang"},
}
"""The classes whose other members serve dart itself, although they have no underscore."""
NO_CONSTRUCTOR = {"AsyncioBridge", "Envelope", "Process", "Run", "Worker"}
"""The classes that only dart creates."""
INTRODUCTION = """\
# Library reference

<!-- scripts/api_reference.py writes this page from the docstrings. -->

This page lists every public name, with its fields and methods. Anything else is private, and may
change. [dart as a library](library.md) and [Changing the method](extending.md) have examples.
"""
WIDTH = 100

Function = ast.FunctionDef | ast.AsyncFunctionDef


@dataclass(frozen=True)
class Definition:
    """A class, a function, a constant or a field, with its docstring."""

    name: str
    node: ast.stmt
    doc: str


@cache
def parse(module: str) -> ast.Module:
    path = ROOT.joinpath(*module.split("."))
    file = path / "__init__.py" if path.is_dir() else path.with_suffix(".py")
    return ast.parse(file.read_text())


def definitions(body: list[ast.stmt]) -> Iterator[Definition]:
    """Yield what the statements define. An assignment's docstring is the string after it."""
    for node, following in zip(body, [*body[1:], None], strict=True):
        match node:
            case ast.ClassDef() | ast.FunctionDef() | ast.AsyncFunctionDef():
                yield Definition(node.name, node, ast.get_docstring(node) or "")
            case ast.AnnAssign(target=target) | ast.Assign(targets=[target]):
                name = ast.unparse(target).removeprefix("self.")
                yield Definition(name, node, string_in(following))


def string_in(node: ast.stmt | None) -> str:
    match node:
        case ast.Expr(value=ast.Constant(value=str(text))):
            return inspect.cleandoc(text)
    return ""


def find(module: str, name: str) -> Definition:
    """Follow a name's imports, including those under `TYPE_CHECKING`, to where it is defined."""
    tree = parse(module)
    for definition in definitions(tree.body):
        if definition.name == name:
            return definition
    for node in ast.walk(tree):
        if isinstance(node, ast.ImportFrom) and name in (alias.name for alias in node.names):
            return find(node.module, name)
    raise LookupError(f"{module} neither defines nor imports {name}")


def public_names(module: str) -> list[str]:
    """Return the module's `__all__`, or else what it defines without a leading underscore."""
    defined = {definition.name: definition for definition in definitions(parse(module).body)}
    if "__all__" in defined:
        return ast.literal_eval(defined["__all__"].node.value)
    return [name for name in defined if not name.startswith("_")]


def members(owner: Definition) -> list[Definition]:
    """Return a class's public fields, the attributes that it documents, and its methods."""
    if not isinstance(owner.node, ast.ClassDef):
        return []
    found = []
    for member in definitions(owner.node.body):
        if member.name == "__init__":
            found += [attribute for attribute in definitions(member.node.body) if attribute.doc]
        else:
            found.append(member)
    if owner.name in PUBLIC_MEMBERS:
        return [member for member in found if member.name in PUBLIC_MEMBERS[owner.name]]
    return [one for one in found if one.name == "__call__" or not one.name.startswith("_")]


def source(node: ast.AST) -> str:
    return ast.unparse(node).replace("'", '"')


def parameters(function: Function) -> str:
    return re.sub(r"^self(, |$)", "", source(function.args)).replace("=", " = ")


def signature(function: Function) -> str:
    """Write a function as its callers see it."""
    decorators = [source(decorator) for decorator in function.decorator_list]
    result = source(function.returns)
    if "property" in decorators:
        return f"{function.name}: {result}"
    prefix = "async " if isinstance(function, ast.AsyncFunctionDef) else ""
    if "contextmanager" in decorators or "asynccontextmanager" in decorators:
        yielded = source(function.returns.slice).strip('"')
        suffix = "" if yielded == "None" else f" as {yielded}"
        return f"{prefix}with {function.name}({parameters(function)}){suffix}"
    return f"{prefix}{function.name}({parameters(function)}) -> {result}"


def class_signature(node: ast.ClassDef) -> str:
    """Write a class's public bases and its constructor. A record's fields are listed instead."""
    lines = []
    bases = [source(base) for base in node.bases if source(base) not in ("Struct", "Section")]
    if bases:
        lines.append(f"class {node.name}({', '.join(bases)})")
    for member in definitions(node.body):
        if member.name == "__init__" and node.name not in NO_CONSTRUCTOR:
            lines.append(f"{node.name}({parameters(member.node)})")
    return "\n".join(lines)


def declaration(definition: Definition) -> str:
    node = definition.node
    if isinstance(node, ast.ClassDef):
        return class_signature(node)
    if isinstance(node, Function):
        return signature(node)
    text = source(node)
    if text.startswith("self."):  # its first value is of no interest
        return text.removeprefix("self.").partition(" = ")[0]
    text = text.replace("field(default_factory=dict)", "{}")
    text = re.sub(r"field\(default=([^,]+),.*", r"\1", text)
    return text.partition(" = field(")[0]


def wrapped(line: str) -> str:
    """Break a long declaration between its parameters, or else between its items."""
    separator = r", (?=\w+: |\*)" if "(" in line else ", "
    first, *pieces = re.split(separator, line)
    lines = [first]
    for piece in pieces:
        if len(f"{lines[-1]}, {piece},") <= WIDTH:
            lines[-1] += f", {piece}"
        else:
            lines[-1] += ","
            lines.append(f"    {piece}")
    return "\n".join(lines)


def linked(doc: str) -> str:
    return re.sub(r"\bdocs/([\w-]+\.md)", r"[\1](\1)", doc)


def entry(definition: Definition) -> str:
    code = "\n".join(map(wrapped, declaration(definition).splitlines()))
    bullets = [
        f"- `{declaration(member)}`" + (f": {' '.join(member.doc.split())}" if member.doc else "")
        for member in members(definition)
    ]
    parts = [
        f"### {definition.name}",
        f"```python\n{code}\n```" if code else "",
        linked(definition.doc),
        linked("\n".join(bullets)),
    ]
    return "\n\n".join(part for part in parts if part)


def section(module: str) -> str:
    """Write a module's part. What `dart` only passes on is described with its own module."""
    names = public_names(module)
    parts = [f"## {module}", linked(ast.get_docstring(parse(module)))]
    if module == "dart":
        elsewhere = {name for other in MODULES[1:] for name in public_names(other)}
        links = [f"[`{name}`](#{name.lower()})" for name in names if name in elsewhere]
        parts.append(f"`dart` also exports {', '.join(links[:-1])} and {links[-1]}.")
        names = [name for name in names if name not in elsewhere]
    return "\n\n".join(parts + [entry(find(module, name)) for name in names])


def current_page() -> str:
    contents = "\n".join(f"- [`{module}`](#{module.replace('.', '')})" for module in MODULES)
    return "\n\n".join([INTRODUCTION.rstrip(), contents, *map(section, MODULES)]) + "\n"


if __name__ == "__main__":
    PAGE.write_text(current_page())
