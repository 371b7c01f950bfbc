"""`${NAME}` in settings, read from the environment and then from a `.env` file."""

import io
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any
from urllib.parse import quote

from dotenv.parser import parse_stream

from dart.config._problems import ConfigError, read_text

_REFERENCE = re.compile(r"(\$?)\$\{([A-Za-z_]\w*)\}")


class UnsetVariable(LookupError):
    pass


def read_variables(folder: Path) -> dict[str, str]:
    variables = {}
    if (file := folder / ".env").is_file():
        for binding in parse_stream(io.StringIO(read_text(file, max_mib=1))):
            if binding.error:
                text = binding.original.string
                line = binding.original.line + text[: len(text) - len(text.lstrip())].count("\n")
                raise ConfigError(f"{file}:{line}: cannot be read. Write it as NAME=value.")
            if binding.key and binding.value is not None:
                variables[binding.key] = binding.value
    return variables | dict(os.environ)


def expand(value: Any, variables: Mapping[str, str]) -> Any:
    """Replace references in every string of `value`. `$${NAME}` stands for the text itself."""
    if isinstance(value, list):
        return [expand(item, variables) for item in value]
    if isinstance(value, dict):
        return {key: expand(item, variables) for key, item in value.items()}
    if not isinstance(value, str):
        return value

    def substitute(match: re.Match[str]) -> str:
        if match[1]:
            return match[0][1:]
        if match[2] not in variables:
            raise UnsetVariable(match[2])
        # A password may hold characters that mean something in a URL.
        is_password = re.search(r"://[^/@]*:[^/@]*$", value[: match.start()])
        if is_password and "@" in value[match.end() :]:
            return quote(variables[match[2]], safe="")
        return variables[match[2]]

    return _REFERENCE.sub(substitute, value)
