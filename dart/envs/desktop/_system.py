"""What the host must have for a desktop, and installing it."""

import os
import platform
import re
import shlex
import shutil
import sys
from collections.abc import Sequence
from pathlib import Path

from structlog.typing import FilteringBoundLogger

from dart.actors import Fault, deadline, open_process
from dart.config import Config

PYTHON = "/usr/bin/python3"
"""The sandbox sees the system's programs alone, and so not dart's own Python."""

_PACKAGES = {
    "bubblewrap": "bin/bwrap",
    "xvfb": "bin/Xvfb",
    "openbox": "bin/openbox",
    "wmctrl": "bin/wmctrl",
    "xterm": "bin/xterm",
    "mousepad": "bin/mousepad",
    "pcmanfm": "bin/pcmanfm",
    "libreoffice-calc": "lib*/libreoffice/program/libsclo.so",
    "libreoffice-writer": "lib*/libreoffice/program/libswlo.so",
    "libreoffice-impress": "lib*/libreoffice/program/libsdlo.so",
    "python3-xlib": "lib/python3*/*-packages/Xlib",
    "python3-pil": "lib*/python3*/*-packages/PIL",
    "adwaita-icon-theme": "share/icons/Adwaita",
    "fonts-dejavu-core": "share/fonts/**/DejaVuSans.ttf",
}
"""Debian's and Ubuntu's names, each with a path under /usr that shows it to be installed."""
_PYAUTOGUI = "pyautogui==0.9.54"
_INSTALL_TIMEOUT = 1800
_OLDEST_KERNEL = (5, 14)
"""Before it, the limit on processes would count all of the user's."""


def missing_packages() -> list[str]:
    found = {name for name, path in _PACKAGES.items() if any(Path("/usr").glob(path))}
    if shutil.which("bwrap"):
        found.add("bubblewrap")
    return [name for name in _PACKAGES if name not in found]


def require_system(config: Config) -> None:
    """Raise unless this is a Linux that has all the packages."""
    kernel = tuple(map(int, re.findall(r"\d+", platform.release())[:2]))
    if sys.platform != "linux" or kernel < _OLDEST_KERNEL:
        raise _lacking('the desktop needs Linux 5.14 or newer. Use env.kind = "web" or a VM.')
    if missing := missing_packages():
        raise _lacking(
            f"the desktop needs {', '.join(missing)}. Run: dart prepare {config.origin.file}"
        )


async def install_packages(config: Config, log: FilteringBoundLogger) -> None:
    missing = missing_packages()
    if not missing:
        return
    install = ["apt-get", "install", "--yes", "--no-install-recommends", *missing]
    if not shutil.which("apt-get"):
        raise _lacking(f"the desktop needs what Debian calls {', '.join(missing)}. Install them.")
    log.info("installing", message=f"Installing {', '.join(missing)} with apt-get.")
    as_root = ["sudo", "--non-interactive"] if os.geteuid() else []
    prefix = [*as_root, "env", "DEBIAN_FRONTEND=noninteractive"]
    try:
        await _run(config, [*prefix, "apt-get", "update"], may_fail=True)
        await _run(config, [*prefix, *install])
    except Fault as fault:
        advice = f"Run this, and then prepare again:\n  sudo {shlex.join(install)}"
        raise _lacking(f"could not install the desktop's packages. {advice}") from fault


def pyautogui_archive(config: Config) -> Path:
    """OSWorld's tasks run scripts that import pyautogui, which Debian does not have."""
    return config.osworld.cache / f"{_PYAUTOGUI.replace('==', '-')}.zip"


async def install_pyautogui(config: Config) -> None:
    archive = pyautogui_archive(config)
    if archive.exists():
        return
    folder = archive.with_name(f"{archive.stem}-{os.getpid()}")
    try:
        pip = [sys.executable, "-m", "pip", "install", "--no-deps", "--no-compile"]
        await _run(config, [*pip, "--target", str(folder / "code"), _PYAUTOGUI])
        shutil.make_archive(str(folder / "packed"), "zip", folder / "code")
        (folder / "packed.zip").replace(archive)
    finally:
        shutil.rmtree(folder, ignore_errors=True)


async def _run(config: Config, command: Sequence[str], *, may_fail: bool = False) -> None:
    log = config.run.dir / "logs" / "install.log"
    with deadline(_INSTALL_TIMEOUT, "installing", boundary="environment"):
        async with open_process("installer", command, log=log) as process:
            if await process.wait() and not may_fail:
                raise await process.exit_fault()


def _lacking(problem: str) -> Fault:
    return Fault(problem, boundary="environment", retryable=False)
