"""Describes the public names, the config and the command line as plain data."""

import argparse
import dataclasses
import importlib
import inspect
import json
import typing
from pathlib import Path

import msgspec
from release import internals

import dart

MODULES = ("dart", "dart.actors", "dart.records", "dart.calculator")
_MADE_ONLY_BY_DART = ("AsyncioBridge", "Process", "Run", "Worker")
_PROTOCOL_METHODS = ("__call__", "__aiter__", "__anext__", "__aenter__", "__aexit__")
_TRIED_VALUES = [-1, 0, 0.5, 1, 2, 1000, 10**9, True, "", "text", [], [1], ["text"], {"a": 1}]


def plain(value):
    """A default as JSON. The class of any other object may be private, so it is not named."""
    if isinstance(value, Path):
        return str(value)
    try:
        return json.loads(json.dumps(value))
    except TypeError:
        return "<object>"


def literal_values(annotation):
    if typing.get_origin(annotation) is typing.Literal:
        return list(typing.get_args(annotation))
    return [value for part in typing.get_args(annotation) for value in literal_values(part)]


def is_dart(thing):
    return getattr(thing, "__module__", "").partition(".")[0] == "dart"


def public_names(module):
    if hasattr(module, "__all__"):
        return module.__all__
    return [
        name
        for name, value in vars(module).items()
        if not name.startswith("_") and (is_dart(value) or literal_values(value) or name.isupper())
    ]


def describe_names():
    described = {}
    for module in map(importlib.import_module, MODULES):
        for name in public_names(module):
            described |= describe(f"{module.__name__}.{name}", getattr(module, name))
    return described


def describe(path, thing):
    if literal_values(thing):
        return {path: {"values": literal_values(thing)}}
    if inspect.isclass(thing):
        return _describe_class(path, thing)
    if inspect.isroutine(thing):
        return {path: {"async": inspect.iscoroutinefunction(thing), "takes": parameters(thing)}}
    return {path: {"value": plain(thing)}}


def parameters(function):
    """By name. One without a `position` is keyword-only, and one without a `default` required."""
    listed = [one for one in inspect.signature(function).parameters.values() if one.name != "self"]
    described = {}
    for position, parameter in enumerate(listed):
        name = parameter.name
        facts = {}
        if parameter.kind is parameter.VAR_POSITIONAL:
            name = "*"
        elif parameter.kind is parameter.VAR_KEYWORD:
            name = "**"
        elif parameter.kind is not parameter.KEYWORD_ONLY:
            facts["position"] = position
        if parameter.default is not parameter.empty:
            facts["default"] = plain(parameter.default)
        described[name] = facts
    return described


def _describe_class(path, cls):
    bases = [base for base in cls.__mro__[1:] if issubclass(base, Exception)]
    facts = {"bases": [base.__name__ for base in bases]}
    facts["abstract"] = sorted(getattr(cls, "__abstractmethods__", ()))
    described = {path: facts}
    if issubclass(cls, msgspec.Struct):
        facts["takes"] = parameters(cls)
        for field in msgspec.structs.fields(cls):
            if field.default_factory is not msgspec.NODEFAULT:
                facts["takes"][field.name]["default"] = plain(field.default_factory())
    elif _has_public_constructor(cls):
        facts["takes"] = parameters(cls.__init__)
    for name, annotation in _fields(cls).items():
        described[f"{path}.{name}"] = {"values": literal_values(annotation)}
    for name, member in _members(cls).items():
        if inspect.isroutine(member):
            described |= describe(f"{path}.{name}", member)
        else:
            described.setdefault(f"{path}.{name}", {})
    return described


def _has_public_constructor(cls):
    return is_dart(cls.__init__) and cls.__name__ not in _MADE_ONLY_BY_DART


def _fields(cls):
    if issubclass(cls, msgspec.Struct | dict) or dataclasses.is_dataclass(cls):
        hints = typing.get_type_hints(cls)
        return {name: hint for name, hint in hints.items() if not name.startswith("_")}
    return {}


def _members(cls):
    """Its own, and those that it inherits from dart's other classes."""
    names = [name for base in cls.__mro__ if is_dart(base) for name in vars(base)]
    public = [name for name in names if not name.startswith("_") or name in _PROTOCOL_METHODS]
    return {name: getattr(cls, name) for name in public}


def config_fields():
    found = {}
    for section in msgspec.structs.fields(dart.Config):
        if section.name == "origin":  # filled in by load_config
            continue
        struct = (typing.get_args(section.type) or [section.type])[0]  # [train] is optional
        for field in msgspec.structs.fields(struct):
            found[f"{section.name}.{field.name}"] = field
    return found


def default_of(field):
    if field.required:
        return "<required>"
    if field.default_factory is not msgspec.NODEFAULT:
        return plain(field.default_factory())
    return plain(field.default)


def accepts(field, value):
    try:
        msgspec.convert(value, field.type, dec_hook=lambda _, text: Path(text))
    except msgspec.ValidationError:
        return False
    return True


def describe_config():
    described = {}
    for key, field in config_fields().items():
        tried = literal_values(field.type) or _TRIED_VALUES
        accepted = [value for value in tried if accepts(field, value)]
        described[key] = {"default": default_of(field), "accepts": accepted}
    return described


def describe_commands(parser=None, path="dart"):
    described = {}
    takes = {}
    position = 0
    for action in (parser or internals.argument_parser())._actions:
        if isinstance(action, argparse._SubParsersAction):
            for name, command in action.choices.items():
                described |= describe_commands(command, f"{path} {name}")
            continue
        names = action.option_strings
        if not names:
            position += 1
            names = [f"<argument {position}>"]
        for name in names:
            takes[name] = {} if action.required else {"default": plain(action.default)}
            described[f"{path} {name}"] = {
                "has_value": action.nargs != 0,
                "values": list(action.choices or ()),
            }
    return {path: {"takes": takes}} | described


def breaks(released, found):
    """How `found` would break a user of `released`. Additions break nobody."""
    problems = []
    for path, facts in released.items():
        if path not in found:
            problems.append(f"{path} is gone")
            continue
        for fact, was in facts.items():
            now = found[path].get(fact)
            if fact == "takes":
                problems += _broken_parameters(path, was, now or {})
            elif fact == "values" and now == []:
                continue  # widened from a list of choices to any value
            elif fact in ("values", "bases"):
                problems += [f"{path} lost {one!r}" for one in was if one not in (now or ())]
            elif now != was:
                problems.append(f"{path}: {fact} was {was!r}, and is {now!r}")
    return problems


def _broken_parameters(path, released, found):
    problems = []
    for name, was in released.items():
        if name not in found:
            problems.append(f"{path}: {name} is gone")
        elif found[name] | was != found[name]:
            problems.append(f"{path}: {name} was {was}, and is {found[name]}")
    for name, now in found.items():
        if name not in (*released, "*", "**") and "default" not in now:
            problems.append(f"{path}: {name} is new and required")
    return problems
