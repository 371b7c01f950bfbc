"""The Python environment of OSWorld's own code, whose pins clash with vLLM's."""

import shutil
import sys
from pathlib import Path

import anyio
from structlog.typing import FilteringBoundLogger

from dart._support.files import try_lock
from dart.actors import Fault, deadline, open_process
from dart.config import Config

REQUIREMENT = "desktop-env==1.0.2"
_PINNED = Path(__file__).with_name("grader-requirements.txt")
_INSTALL_TIMEOUT = 3600


def installed_python(config: Config) -> Path | None:
    if config.osworld.python:
        return Path(config.osworld.python)
    home = _home(config)
    return home / "bin" / "python" if (home / "ready").exists() else None


async def ensure_python(config: Config, log: FilteringBoundLogger) -> Path:
    if python := installed_python(config):
        return python
    home = _home(config)
    python = home / "bin" / "python"
    output = home.with_name("install.log")
    home.parent.mkdir(parents=True, exist_ok=True)
    log.info("installing", message=f"Installing {REQUIREMENT} (about 1 GB, once) into {home}")
    with (
        deadline(_INSTALL_TIMEOUT, f"installing {REQUIREMENT}", boundary="grader"),
        home.with_name("install.lock").open("ab") as lock,
    ):
        while not try_lock(lock.fileno()):  # noqa: ASYNC110 - another process holds it
            await anyio.sleep(1)
        if installed_python(config) is None:
            pip = [str(python), "-m", "pip", "install", "--quiet"]
            await _run([_base_python(), "-m", "venv", "--clear", str(home)], output)
            packages = ["--no-deps", REQUIREMENT, "--requirement", str(_PINNED)]
            try:  # uv takes seconds, but ignores pip's settings
                await _run([*pip, "uv"], output)
                uv = [str(python), "-m", "uv", "pip", "install", "--python", str(python)]
                await _run([*uv, *packages], output)
            except Fault:
                await _run([*pip, *packages], output)
            (home / "ready").touch()
    return python


def _home(config: Config) -> Path:
    return config.osworld.cache / REQUIREMENT.replace("==", "-")


def _base_python() -> str:
    """Its pins have no wheels for Python 3.13."""
    if sys.version_info < (3, 13):
        return sys.executable
    if found := next(
        filter(None, map(shutil.which, ["python3.11", "python3.12", "python3.10"])), None
    ):
        return found
    raise Fault(
        f"{REQUIREMENT} needs Python 3.10 to 3.12. Put one on PATH, or set osworld.python.",
        boundary="grader",
    )


async def _run(command: list[str], output: Path) -> None:
    async with open_process("installer", command, log=output) as process:
        if await process.wait():
            raise Fault(str(await process.exit_fault()), boundary="grader")
