"""Where in a user's code something went wrong, as `file:line`."""

import inspect
import traceback
from collections.abc import Callable
from functools import partial
from typing import Any


def defined_at(code: Callable[..., Any]) -> str:
    """The place of a function's or class's definition."""
    file, line = _source(code)
    return f"{file}:{line}"


def raised_at(exception: BaseException, code: Callable[..., Any]) -> str:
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
