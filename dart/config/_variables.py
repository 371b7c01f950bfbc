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

UNSTORED = (
    "policy.api_key",
    "policy.vllm_args",
    "env.token",
    "env.options",
    "agent.command",
    "agent.options",
    "train.torchrun_args",
    "train.options",
    "reward.options",
    "judge.api_key",
    "judge.options",
    "teacher.api_key",
)
"""The settings that may hold a secret, and so are not stored with a run."""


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


def secrets_in(value: Any, variables: Mapping[str, str]) -> list[str]:
    """The values of the variables that `value` refers to. A path, such as `HOME`, is no secret."""
    names = [name for escaped, name in _REFERENCE.findall(str(value)) if not escaped]
    values = [variables[name] for name in names if name in variables]
    return [one for one in values if not os.path.exists(one)]  # noqa: PTH110 - Path would raise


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
