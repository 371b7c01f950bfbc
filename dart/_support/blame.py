"""Errors that point into a user's code, as `file:line`."""

import inspect
import traceback
from collections.abc import Callable
from functools import partial
from typing import Any

from dart.actors import Fault, describe, headline


class PluginError(Fault):
    """A plug-in raised, or gave something unusable. Trying again would not help."""

    def __init__(self, message: str) -> None:
        super().__init__(message, boundary="plug-in", retryable=False)


def raised_by(key: str, code: Callable[..., Any], exception: BaseException) -> PluginError:
    """The error for an exception from `code`, which the setting `key` names."""
    error = headline(describe(exception))
    return PluginError(f"{_raised_at(exception, code)}: {key} raised {error}")


def wrong_result(key: str, code: Callable[..., Any], found: str, expected: str) -> PluginError:
    """The error for a result of `code` that cannot be used."""
    return PluginError(f"{defined_at(code)}: {key} gave {found}. It must give {expected}.")


def defined_at(code: Callable[..., Any]) -> str:
    """The place of a function's or class's definition."""
    file, line = _source(code)
    return f"{file}:{line}"


def _raised_at(exception: BaseException, code: Callable[..., Any]) -> str:
    """The last line of `code`'s own file that the exception passed through."""
    file, line = _source(code)
    for frame in traceback.extract_tb(exception.__traceback__):
        if frame.filename == file:
            line = frame.lineno or line
    return f"{file}:{line}"


def _source(code: Callable[..., Any]) -> tuple[str, int]:
    code = inspect.unwrap(code)
    if isinstance(code, partial):
        return _source(code.func)
    if not (inspect.isroutine(code) or inspect.isclass(code)):
        code = type(code)  # an object with `__call__`
    try:
        return inspect.getfile(code), inspect.getsourcelines(code)[1]
    except (OSError, TypeError):  # compiled, or typed at a prompt
        return str(getattr(code, "__module__", "?")), 0
