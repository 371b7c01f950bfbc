"""Telling users what is wrong with their input, and how to mend it."""

import codecs
import difflib
import gzip
import importlib.metadata
import importlib.util
import json
import shlex
import sys
import zlib
from collections.abc import Iterable
from pathlib import Path

from dart.actors import Fault

Conflict = tuple[tuple[str, ...], str]
"""The keys involved, with the one to blame first, and the rest of a sentence about it."""

EXTRAS = {
    "train": ("torch", "transformers", "peft", "PIL"),
    "browser": ("playwright", "miniwob"),
    "calculator": ("openai", "mcp"),
    "gymnasium": ("gymnasium",),
    "parquet": ("pyarrow",),
    "tensorboard": ("tensorboard",),
    "wandb": ("wandb",),
}


class ConfigError(Fault):
    """An error in the settings or the input. Each of its `problems` names a place and a fix."""

    def __init__(self, *problems: str) -> None:
        super().__init__("\n".join(problems), boundary="config", retryable=False)
        self.problems = problems


def suggest(word: str, known: Iterable[str]) -> str:
    """A sentence that offers the nearest known word, or else lists them."""
    choices = sorted(known)
    if nearest := difflib.get_close_matches(word, choices, n=1):
        return f"Did you mean {nearest[0]}?"
    return f"Choose from {', '.join(choices[:20])}{', ...' if len(choices) > 20 else '.'}"


def read_text(path: Path, *, max_mib: int) -> str:
    """Read a file as editors save it: UTF-8 or UTF-16, with any line ends, or gzipped."""
    try:
        with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as file:
            data = file.read(max_mib * 2**20 + 1)
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise ConfigError(f"{path}: is not a whole gzip file ({error}). Get it again.") from None
    except OSError as error:
        raise ConfigError(f"{path}: cannot be read ({error.strerror}). Check the path.") from None
    if len(data) > max_mib * 2**20:
        raise ConfigError(f"{path}: is over the limit of {max_mib} MiB. Is it the right file?")
    wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        text = data.decode("utf-16" if wide else "utf-8-sig")
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise ConfigError(f"{path}:{line}: is not UTF-8 text. Save it as UTF-8.") from None
    return text.replace("\r\n", "\n").replace("\r", "\n")


def require_extra(*extras: str) -> None:
    """Refuse, with the command that installs them, unless these extras are present."""
    missing = {
        extra: absent
        for extra in extras
        if (absent := [name for name in EXTRAS[extra] if importlib.util.find_spec(name) is None])
    }
    if missing:
        packages = ", ".join(name for absent in missing.values() for name in absent)
        command = install_command(*missing)
        raise ConfigError(f"This needs {packages}. Install them with:\n  {command}")


def install_command(*extras: str) -> str:
    requirement = f"dart-rl[{','.join(extras)}] @ {_installed_from()}"
    return shlex.join([sys.executable, "-m", "pip", "install", requirement])


def _installed_from() -> str:
    """dart is not on PyPI, so a requirement has to name the place it came from."""
    try:
        record = importlib.metadata.distribution("dart-rl").read_text("direct_url.json")
    except importlib.metadata.PackageNotFoundError:
        record = None
    if record is None:
        return Path(__file__).parents[2].as_uri()
    origin = json.loads(record)
    if vcs := origin.get("vcs_info"):
        # Older pips refuse a named requirement whose URL has no host.
        url = origin["url"].replace("file:///", "file://localhost/")
        return f"{vcs['vcs']}+{url}@{vcs['commit_id']}"
    return str(origin["url"])
