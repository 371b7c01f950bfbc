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
import random
import sys
import sysconfig
from collections.abc import Iterable, Iterator, Mapping, Set
from contextlib import suppress
from pathlib import Path
from types import CodeType, FunctionType, MappingProxyType, MethodType, ModuleType, SimpleNamespace
from typing import Any

from dart.actors import Fault

_MAX_VALUES = 2_000
_MAX_DEPTH = 100
_MAX_ARRAY_BYTES = 2**16
_DART = Path(__file__).parents[2]
_LIBRARIES = (_DART, Path(sysconfig.get_path("stdlib")))
_NEED_DARTS_PROCESS = ("breakpoint", "set_trace", "from_thread")
_HIDE_WHAT_IS_REACHED = ("import_module", "__import__", "__subclasses__")
_READ_ANY_ATTRIBUTE = frozenset({"getattr", "getmembers", "vars", "__dict__"})
_SPECIAL_ATTRIBUTES = ("__wrapped__", "__pydantic_private__")
_METHOD_WRAPPERS = (staticmethod, classmethod, property, functools.cached_property)
_STATELESS_TYPES = {
    "builtins": ("object",),
    "json": ("JSONDecoder", "JSONEncoder"),
    "multiprocessing": ("DefaultContext", "ForkContext", "ForkServerContext", "SpawnContext"),
    "operator": ("attrgetter", "itemgetter"),
    "pydantic": ("TypeAdapter",),
    "sympy": ("SingletonRegistry",),
    "_regex": ("Pattern",),
}
"""By package. They look as if they could change, and rewards often hold one."""


class KeepsState(Fault):
    """The reward may behave differently in another process. The message says why."""


def state_of(reward: object, module: str) -> dict[str, str]:
    """Describe each value that the reward reaches, by name. `module` is the one that it is from.

    Raises `KeepsState` where the code or a value shows that it is made to change.
    """
    search = _Search(_package_path(module))
    try:
        search.record("the reward", reward)
        search.record_attributes()
    except KeepsState:
        raise
    except Exception as error:  # a proxy runs its own code when it is merely looked at
        raise KeepsState(f"looking at its variables gave a {type(error).__name__}") from error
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
    imports: frozenset[str]


@functools.cache
def _read_code(code: CodeType) -> _Code:
    digest = hashlib.sha256(code.co_code + repr(code.co_names).encode())
    names = set(code.co_names)
    assigned = []
    imports = set()
    for instruction in dis.get_instructions(code):
        if instruction.opname == "IMPORT_NAME":
            imports.add(instruction.argval)
        sets_outer = instruction.opname == "STORE_DEREF" and instruction.argval in code.co_freevars
        if sets_outer or instruction.opname == "STORE_GLOBAL":
            assigned.append(instruction.argval)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            inner = _read_code(constant)
            digest.update(inner.digest.encode())
            names |= inner.names
            imports |= inner.imports
            assigned += [name for name in inner.assigned if name not in code.co_cellvars]
        else:
            members = constant if isinstance(constant, frozenset) else [constant]
            digest.update(repr(sorted(map(ascii, members))).encode())
    return _Code(digest.hexdigest(), frozenset(names), tuple(assigned), frozenset(imports))


def _package_path(module: str) -> str:
    """The reward's own package counts as the user's code, even where it is installed."""
    outermost_first = (sys.modules[name] for name in _with_parents(module))
    loaded = next((one for one in outermost_first if vars(one).get("__file__")), None)
    if loaded is None:
        return "<none>"
    file = str(loaded.__file__)
    return f"{Path(file).parent}/" if loaded.__package__ else file


def _with_parents(module: str) -> list[str]:
    """For `a.b`, give `a` and `a.b`."""
    parts = module.split(".")
    return [".".join(parts[: count + 1]) for count in range(len(parts))]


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
        self._owners: list[tuple[str, Mapping[str, Any]]] = []
        """The name and the members of each module and class that was reached."""
        self._names: set[str] = set()
        """Those that any function uses, since a module or a class can be handed to any other."""
        self._values = 0
        self._depth = 0

    def record(self, name: str, value: object) -> None:
        """Add a variable to the state."""
        if isinstance(value, list | dict | set | bytearray) and not value:
            raise KeepsState(f"{name} is an empty {type(value).__name__}, for something to fill")
        # Names repeat, as those of the objects in one list do, and each of them has to count.
        text = self._describe(name, value) + self.state.get(name, "")
        self.state[name] = hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()

    def record_attributes(self) -> None:
        """Add the members of modules and classes that the code names, until no more turn up."""
        visited = -1
        while visited < len(self._visited):
            visited = len(self._visited)
            for owner, members in self._owners:
                self._record_members(owner, members, self._names)

    def _describe(self, name: str, value: Any) -> str:
        self._values += 1
        if self._values > _MAX_VALUES or self._depth > _MAX_DEPTH:
            raise KeepsState(f"{name} is too large to watch for changes")
        self._depth += 1
        try:
            text = self._describe_by_type(name, value)
            if self._is_users(type(value)):  # even a kind of dict can have attributes
                self._describe_instance(name, value)
            return text
        finally:
            self._depth -= 1

    def _describe_by_type(self, name: str, value: Any) -> str:
        def describe_all(parts: Iterable[object]) -> list[str]:
            return [self._describe(name, part) for part in parts]

        if value is None or isinstance(value, bool | int | float | str | bytes):
            return f"{value:x}" if type(value) is int else repr(value)
        if isinstance(value, list | tuple):
            return f"[{', '.join(describe_all(value))}]"
        if isinstance(value, set | frozenset):
            return f"{{{', '.join(describe_all(sorted(value, key=repr)))}}}"
        if isinstance(value, dict | MappingProxyType):
            return f"{{{', '.join(describe_all(list(value.items())))}}}"
        if isinstance(value, ModuleType):
            return self._describe_module(value)
        if isinstance(value, FunctionType):
            return self._describe_function(value)
        if isinstance(value, type):
            return self._describe_class(value)
        if isinstance(value, MethodType):
            return " of ".join(describe_all([value.__func__, value.__self__]))
        if isinstance(value, _METHOD_WRAPPERS):
            return self._describe(name, _function_in(value))
        if isinstance(value, functools.partial):
            return " with ".join(describe_all([value.func, value.args, value.keywords]))
        return self._describe_object(name, value)

    def _describe_object(self, name: str, value: Any) -> str:
        kind = type(value)
        if self._is_users(kind) or dataclasses.is_dataclass(value) or kind is SimpleNamespace:
            return self._describe_instance(name, value)
        if _is_alike_in_any_process(value):
            return ""
        if _is_small_array(value):
            return f"{value.dtype} {value.shape} {value.tobytes().hex()}"
        if callable(value) and hasattr(value, "__name__"):  # built in, or a library's wrapper
            owner = getattr(value, "__self__", None)
            if self._is_users(inspect.unwrap(value)):
                raise KeepsState(f"{name} has a wrapper that may keep its results")
            if owner is None or isinstance(owner, ModuleType):
                return str(value.__name__)
            return f"{value.__name__} of {self._describe(name, owner)}"
        if _is_hashed_by_value(value):
            return repr(value)
        raise KeepsState(f"{name} holds a {kind.__name__}, which may change")

    def _describe_instance(self, name: str, value: object) -> str:
        kind = self._describe_class(type(value))
        if not isinstance(value, type) and self._is_first_visit(id(value)):
            slots = inspect.getmembers_static(type(value), inspect.ismemberdescriptor)
            attributes = {slot: getattr(value, slot, None) for slot, _ in slots}
            attributes |= getattr(value, "__dict__", {})
            for attribute, held in attributes.items():
                if not attribute.startswith("__") or attribute in _SPECIAL_ATTRIBUTES:
                    self.record(f"{name}.{attribute}", held)
        return kind

    def _describe_module(self, module: ModuleType) -> str:
        if self._is_users(module) and self._is_first_visit(module):
            self._owners.append((module.__name__, vars(module)))
        return module.__name__

    def _describe_class(self, kind: type) -> str:
        if self._is_first_visit(kind):
            title = f"{kind.__module__}.{kind.__qualname__}"
            bases = [base for base in reversed(kind.__mro__) if self._is_users(base)]
            members = {name: member for base in bases for name, member in vars(base).items()}
            self._owners.append((title, members))
            for base in bases:  # `super()` reaches even a method that is overridden
                methods = {name for name, member in vars(base).items() if self._is_method(member)}
                self._record_members(f"{base.__module__}.{base.__qualname__}", vars(base), methods)
        return kind.__qualname__

    def _is_method(self, member: object) -> bool:
        function = _function_in(member)
        return isinstance(function, FunctionType) and self._is_users(inspect.unwrap(function))

    def _describe_function(self, function: FunctionType) -> str:
        title = f"{function.__module__}.{function.__qualname__}"
        if not self._is_users(function):
            if self._is_first_visit(function):
                self._record_decorated(function, title)
            return function.__name__
        code = _read_code(function.__code__)
        if self._is_first_visit(function):
            self._record_variables(function, title, code)
        return f"{title} {code.digest}"

    def _record_decorated(self, wrapper: FunctionType, title: str) -> None:
        """A library's decorator may hold the user's functions, or another decorator."""
        closure = [held for _, held in _closure(wrapper)]
        registry = vars(wrapper).get("registry")  # of `singledispatch`
        registered = registry.values() if isinstance(registry, MappingProxyType) else ()
        for held in [*closure, vars(wrapper).get("__wrapped__"), *registered]:
            if self._is_users(held) or isinstance(held, FunctionType):
                self.record(title, held)

    def _record_variables(self, function: FunctionType, title: str, code: _Code) -> None:
        if code.assigned:
            raise KeepsState(f"{title} sets {code.assigned[0]}")
        for name in (*_NEED_DARTS_PROCESS, *_HIDE_WHAT_IS_REACHED):
            if name in code.names:
                raise KeepsState(f"{title} uses {name}")
        self._names |= code.names
        variables = function.__globals__
        used = variables.keys() if "globals" in code.names else code.names
        self._record_members(variables["__name__"], variables, used)
        if vars(function):
            self._owners.append((title, vars(function)))
        for name, held in _closure(function):
            self.record(f"{name} in {title}", held)
        defaults = [function.__defaults__, function.__kwdefaults__]
        self.record(f"a default of {title}", defaults)
        imported = _imported_modules(code, variables.get("__package__") or "")
        for module in imported:
            self._describe_module(module)
        if code.names & _READ_ANY_ATTRIBUTE:
            for value in [*map(variables.get, sorted(code.names)), *imported]:
                if isinstance(value, ModuleType) and self._is_users(value):
                    self._record_whole(value)

    def _record_whole(self, module: ModuleType) -> None:
        """Add every member of a module and of its submodules."""
        members = vars(module)
        self._record_members(module.__name__, members, members.keys())
        for name in sorted(members):
            if submodule := sys.modules.get(f"{module.__name__}.{name}"):
                self._record_whole(submodule)

    def _record_members(self, owner: str, members: Mapping[str, Any], names: Set[str]) -> None:
        for name in sorted(members.keys() & names):
            is_pythons_own = name.startswith("__") and not callable(members[name])
            if not is_pythons_own and self._is_first_visit((owner, name, id(members[name]))):
                self.record(f"{owner}.{name}", members[name])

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
            folders = vars(value).get("__path__") or ["<none>"]  # a package with no __init__.py
            return _is_users_file(vars(value).get("__file__") or next(iter(folders)), self._package)
        return False


def _function_in(member: Any) -> Any:
    """The function behind a property or a static method. Any other member is given back."""
    if isinstance(member, property):
        return member.fget
    if isinstance(member, functools.cached_property):
        return member.func
    return member.__func__ if isinstance(member, staticmethod | classmethod) else member


def _imported_modules(code: _Code, package: str) -> list[ModuleType]:
    """Those of the loaded modules that a function's own `import` statements may mean."""
    names = []
    for name in sorted(code.imports):
        names += _with_parents(name)
        names += [f"{parent}.{name}".rstrip(".") for parent in _with_parents(package)]
    return [sys.modules[name] for name in names if sys.modules.get(name)]


def _is_alike_in_any_process(value: object) -> bool:
    kind = type(value)
    standard = (os.environ, sys.stdout, sys.stderr, getattr(random.random, "__self__", None))
    return (
        any(value is one for one in standard)
        or isinstance(value, logging.Logger)
        or inspect.isdatadescriptor(value)  # of a slot, or of a named tuple's field
        or kind.__name__ in _STATELESS_TYPES.get(kind.__module__.partition(".")[0], ())
    )


def _is_small_array(value: Any) -> bool:
    is_array = type(value).__module__ == "numpy" and type(value).__name__ == "ndarray"
    return is_array and not value.dtype.hasobject and value.nbytes <= _MAX_ARRAY_BYTES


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
