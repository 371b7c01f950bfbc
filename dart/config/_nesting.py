"""Refusing input that is nested so deeply that code which walks it would fail or crawl."""

import re

MAX_DEPTH = 64
TOO_DEEP = f"is nested over the limit of {MAX_DEPTH} levels"
_KEY_PART = r"""[ \t]*+(?:[\w-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+')[ \t]*+\."""
_LONG_KEY = re.compile(rf"(?:^|[{{,\[])(?:{_KEY_PART}){{{MAX_DEPTH}}}", re.MULTILINE)


def is_too_deep(document: object) -> bool:
    level = [document]
    for _ in range(MAX_DEPTH + 1):
        # By identity, since YAML's aliases can put one list in many places.
        containers = {id(one): one for one in level if isinstance(one, dict | list)}.values()
        if not containers:
            return False
        level = [
            item for one in containers for item in (one.values() if isinstance(one, dict) else one)
        ]
    return True


def has_too_long_key(toml: str) -> bool:
    """To be asked before parsing, which takes time and memory in the square of a key's parts."""
    return _LONG_KEY.search(toml) is not None
