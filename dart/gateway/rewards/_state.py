"""Finds the state that a reward can reach, to tell whether another process would score alike.

The search starts at the reward, and follows the names that its code uses through the user's own
modules. It does not enter the standard library, installed packages or dart.
"""

import dataclasses
import dis
import enum
import functools
import hashlib
import inspect
import logging
import os
import sys
import sysconfig
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from types import CodeType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any

from dart.actors import Fault

_MAX_VALUES = 2_000
_MAX_DEPTH = 100
_DART = Path(__file__).parents[2]
_LIBRARIES = (_DART, Path(sysconfig.get_path("stdlib")))
_NEED_DARTS_PROCESS = ("breakpoint", "set_trace", "from_thread")


class KeepsState(Fault):
    """The reward may behave differently in another process. The message says why."""


def state_of(reward: object, module: str) -> dict[str, str]:
    """Describe each value that the reward reaches, by name. `module` is the one that it is from.

    Raises `KeepsState` where the code or a value shows that it is made to change.
    """
    search = _Search(_package_path(module))
    search.record("the reward", reward, frozenset())
    return search.state


def require_same(state: Mapping[str, str], other: Mapping[str, str], difference: str) -> None:
    """Raise `KeepsState` if a value differs. A module that only one has imported does not count."""
    for name, value in state.items():
        if other.get(name, value) != value:
            raise KeepsState(f"{name} {difference}")


@dataclasses.dataclass(frozen=True)
class _Code:
    """What a function's bytecode says, with that of the functions inside it."""

    digest: str
    names: frozenset[str]
    """Of globals, attributes and imports alike."""
    assigned: tuple[str, ...]
    """The variables outside the function that it sets."""


@functools.cache
def _read_code(code: CodeType) -> _Code:
    digest = hashlib.sha256(code.co_code + repr(code.co_names).encode())
    names = set(code.co_names)
    assigned = []
    for instruction in dis.get_instructions(code):
        sets_outer = instruction.opname == "STORE_DEREF" and instruction.argval in code.co_freevars
        if sets_outer or instruction.opname == "STORE_GLOBAL":
            assigned.append(instruction.argval)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            inner = _read_code(constant)
            digest.update(inner.digest.encode())
            names |= inner.names
            assigned += [name for name in inner.assigned if name not in code.co_cellvars]
        else:
            members = constant if isinstance(constant, frozenset) else [constant]
            digest.update(repr(sorted(map(ascii, members))).encode())
    return _Code(digest.hexdigest(), frozenset(names), tuple(assigned))


def _package_path(module: str) -> str:
    """The reward's own package counts as the user's code, even where it is installed."""
    loaded = sys.modules[module]
    file = getattr(loaded, "__file__", None) or "<none>"
    return f"{Path(file).parent}/" if loaded.__package__ else file


@functools.cache
def _is_users_file(file: str, package: str) -> bool:
    path = Path(file)
    if file.startswith("<"):  # generated, as a dataclass's methods are
        return False
    if file.startswith(package):
        return True
    is_installed = "site-packages" in path.parts or "dist-packages" in path.parts
    return not is_installed and not any(map(path.is_relative_to, _LIBRARIES))


class _Search:
    """One walk over what a reward reaches."""

    def __init__(self, package: str) -> None:
        self.state: dict[str, str] = {}
        self._package = package
        self._visited: set[object] = set()
        self._values = 0
        self._depth = 0

    def record(self, name: str, value: object, names: frozenset[str]) -> None:
        """Add a variable to the state. `names` are the attributes that its user may read."""
        if isinstance(value, list | dict | set | bytearray) and not value:
            raise KeepsState(f"{name} is an empty {type(value).__name__}, for something to fill")
        self.state[name] = self._describe(name, value, names)

    def _describe(self, name: str, value: Any, names: frozenset[str]) -> str:
        self._values += 1
        if self._values > _MAX_VALUES or self._depth > _MAX_DEPTH:
            raise KeepsState(f"{name} is too large to watch for changes")
        self._depth += 1
        try:
            return self._describe_by_type(name, value, names)
        finally:
            self._depth -= 1

    def _describe_by_type(self, name: str, value: Any, names: frozenset[str]) -> str:
        def describe_all(parts: Iterable[object]) -> list[str]:
            return [self._describe(name, part, names) for part in parts]

        if value is None or isinstance(value, bool | int | float | str | bytes):
            return f"{value:x}" if type(value) is int else repr(value)
        if isinstance(value, list | tuple):
            return f"[{', '.join(describe_all(value))}]"
        if isinstance(value, set | frozenset):
            return f"{{{', '.join(sorted(describe_all(value)))}}}"
        if isinstance(value, dict):
            return f"{{{', '.join(describe_all(list(value.items())))}}}"
        if isinstance(value, ModuleType):
            return self._describe_module(value, names)
        if isinstance(value, FunctionType):
            return self._describe_function(value)
        if isinstance(value, type):
            return self._describe_class(value, names)
        if isinstance(value, MethodType):
            return " of ".join(describe_all([value.__func__, value.__self__]))
        if isinstance(value, staticmethod | classmethod):
            return self._describe(name, value.__func__, names)
        if isinstance(value, property):
            return self._describe(name, value.fget, names)
        if isinstance(value, functools.partial):
            return " with ".join(describe_all([value.func, value.args, value.keywords]))
        return self._describe_object(name, value, names)

    def _describe_object(self, name: str, value: Any, names: frozenset[str]) -> str:
        kind = type(value)
        is_in_workers_too = isinstance(value, logging.Logger) or value is os.environ
        if is_in_workers_too or inspect.ismemberdescriptor(value):
            return kind.__name__
        if self._is_users(kind) or dataclasses.is_dataclass(value) or kind is SimpleNamespace:
            return self._describe_instance(name, value, names)
        if callable(value) and hasattr(value, "__name__"):  # built in, or a library's wrapper
            owner = getattr(value, "__self__", None)
            if self._is_users(getattr(value, "__wrapped__", None)):
                raise KeepsState(f"{name} has a wrapper that may keep its results")
            if owner is None or isinstance(owner, ModuleType):
                return str(value.__name__)
            return f"{value.__name__} of {self._describe(name, owner, frozenset())}"
        if _is_hashed_by_value(value):
            return repr(value)
        raise KeepsState(f"{name} holds a {kind.__name__}, which may change")

    def _describe_instance(self, name: str, value: object, names: frozenset[str]) -> str:
        kind = self._describe_class(type(value), names)
        if self._is_first_visit(id(value)):
            slots = inspect.getmembers_static(type(value), inspect.ismemberdescriptor)
            attributes = {slot: getattr(value, slot, None) for slot, _ in slots}
            attributes |= getattr(value, "__dict__", {})
            for attribute, held in attributes.items():
                if not attribute.startswith("__"):
                    self.record(f"{name}.{attribute}", held, names)
        return kind

    def _describe_module(self, module: ModuleType, names: frozenset[str]) -> str:
        if self._is_users(module) and self._is_first_visit((module, names)):
            self._record_members(module.__name__, vars(module), names)
        return module.__name__

    def _describe_class(self, kind: type, names: frozenset[str]) -> str:
        if self._is_first_visit((kind, names)):
            bases = [base for base in reversed(kind.__mro__) if self._is_users(base)]
            members = {name: member for base in bases for name, member in vars(base).items()}
            for name, member in members.items():
                function = getattr(member, "__func__", None) or getattr(member, "fget", member)
                if isinstance(function, FunctionType) and self._is_users(inspect.unwrap(function)):
                    names |= _read_code(inspect.unwrap(function).__code__).names | {name}
            self._record_members(f"{kind.__module__}.{kind.__qualname__}", members, names)
        return kind.__qualname__

    def _describe_function(self, function: FunctionType) -> str:
        title = f"{function.__module__}.{function.__qualname__}"
        if not self._is_users(function):
            if self._is_first_visit(function):  # a library's decorator may hold the user's function
                for _, held in _closure(function):
                    if self._is_users(held):
                        self.record(title, held, frozenset())
            return function.__name__
        code = _read_code(function.__code__)
        if self._is_first_visit(function):
            self._record_variables(function, title, code)
        return f"{title} {code.digest}"

    def _record_variables(self, function: FunctionType, title: str, code: _Code) -> None:
        if code.assigned:
            raise KeepsState(f"{title} sets {code.assigned[0]}")
        for name in _NEED_DARTS_PROCESS:
            if name in code.names:
                raise KeepsState(f"{title} uses {name}")
        self._record_members(function.__globals__["__name__"], function.__globals__, code.names)
        self._record_members(title, vars(function), code.names)
        for name, held in _closure(function):
            self.record(f"{name} in {title}", held, code.names)
        defaults = [function.__defaults__, function.__kwdefaults__]
        self.record(f"a default of {title}", defaults, code.names)
        package = function.__globals__.get("__package__")
        for name in sorted(code.names):  # it may import modules itself
            for module in filter(None, map(sys.modules.get, [name, f"{package}.{name}"])):
                self._describe_module(module, code.names)

    def _record_members(
        self, owner: str, members: Mapping[str, Any], names: frozenset[str]
    ) -> None:
        for name in sorted(names & members.keys()):
            is_pythons_own = name.startswith("__") and not callable(members[name])
            if not is_pythons_own:
                self.record(f"{owner}.{name}", members[name], names)

    def _is_first_visit(self, key: object) -> bool:
        is_first = key not in self._visited
        self._visited.add(key)
        return is_first

    def _is_users(self, value: object) -> bool:
        if isinstance(value, FunctionType):
            return _is_users_file(value.__code__.co_filename, self._package)
        if isinstance(value, type):
            value = sys.modules.get(value.__module__)
        if isinstance(value, ModuleType):
            return _is_users_file(vars(value).get("__file__") or "<none>", self._package)
        return False


def _closure(function: FunctionType) -> Iterator[tuple[str, Any]]:
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # not set yet
            yield name, cell.cell_contents


def _is_hashed_by_value(value: object) -> bool:
    """By Python's convention such an object never changes, as a path or a pattern does not."""
    if type(value).__eq__ is object.__eq__:
        return isinstance(value, enum.Enum)
    try:
        return hash(value) != id(value)  # a tensor compares by value, but is hashed by identity
    except TypeError:
        return False
