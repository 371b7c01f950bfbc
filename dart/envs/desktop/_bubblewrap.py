"""What a sandbox can see of the host: its programs and their settings, and nothing else."""

import io
import os
import sys
import zipfile
from collections.abc import Iterator, Mapping
from functools import cache
from pathlib import Path

from dart.config import Config
from dart.envs.desktop._options import Options

HOME = "/home/user"
CODE = "/opt/dart/guest.zip"
LIBRARIES = "/opt/dart/libraries.zip"

_USER = "1000"
_NOBODY = "65534"
_HERE = Path(__file__).parent
_SHARED = [
    *["/usr/bin", "/usr/sbin", "/usr/lib", "/usr/lib32", "/usr/lib64", "/usr/libexec"],
    *["/usr/share", "/etc/alternatives", "/etc/fonts", "/etc/ld.so.cache", "/etc/mime.types"],
    *["/etc/X11", "/etc/xdg/menus", "/etc/gtk-2.0", "/etc/gtk-3.0", "/etc/terminfo"],
    *["/etc/libreoffice", "/etc/papersize", "/var/lib/libreoffice", "/var/spool/libreoffice"],
    "/var/cache/fontconfig",
]
_FOR_THE_NETWORK = ["/etc/resolv.conf", "/etc/hosts", "/etc/ssl/certs", "/etc/ca-certificates"]
_TOP_LEVEL = ("/bin", "/sbin", "/lib", "/lib32", "/lib64")
_VARIABLES = {
    "HOME": HOME,
    "USER": "user",
    "SHELL": "/bin/bash",
    "PATH": "/usr/bin:/bin:/opt/dart/bin",
    "LANG": "C.UTF-8",
    "TZ": "UTC",
    # With the host's network, a low number could name one of the host's own displays.
    "DISPLAY": ":4711",
    "PYTHONPATH": LIBRARIES,
    "XDG_RUNTIME_DIR": "/tmp",
    "DBUS_SESSION_BUS_ADDRESS": "disabled:",
    "GSETTINGS_BACKEND": "memory",
    "NO_AT_BRIDGE": "1",
    "SAL_USE_VCLPLUGIN": "gen",  # LibreOffice then looks the same on every host
    "MALLOC_ARENA_MAX": "2",
}


def sandbox_command(config: Config, options: Options, files: Mapping[str, int]) -> list[str]:
    """Return the command, up to the program to run. `files` has a descriptor for each path."""
    command = ["bwrap", "--unshare-all", "--unshare-user", "--disable-userns", "--new-session"]
    command += ["--uid", _USER, "--gid", _USER, "--hostname", "desktop", "--cap-drop", "ALL"]
    command += ["--as-pid-1", "--clearenv", *(["--share-net"] if options.network else [])]
    for name, value in _VARIABLES.items():
        command += ["--setenv", name, value]
    command += _system_mounts(config, options)
    for path, descriptor in files.items():
        command += ["--file", str(descriptor), path]
    command += ["--symlink", "/usr/bin/python3", "/opt/dart/bin/python"]
    command += ["--proc", "/proc", "--dev", "/dev"]
    for writable in (HOME, "/tmp", "/dev/shm"):
        command += ["--size", str(options.disk_mib * 2**20), "--tmpfs", writable]
    command += ["--remount-ro", "/dev", "--remount-ro", "/", "--chdir", HOME]
    if os.geteuid() == 0:  # root has no limit on processes, and may read every file
        return ["setpriv", "--reuid", _NOBODY, "--regid", _NOBODY, "--clear-groups", *command]
    return command


@cache
def own_files() -> dict[str, bytes]:
    """Return the files that dart puts into every sandbox, by path."""
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w") as packed:
        for path in [*_HERE.glob("guest/*.py"), *_HERE.glob("settings/**/*")]:
            if path.is_file():
                packed.writestr(str(path.relative_to(_HERE)), path.read_bytes())
    return {
        CODE: archive.getvalue(),
        "/etc/passwd": f"user:x:{_USER}:{_USER}::{HOME}:/bin/bash\n".encode(),
        "/etc/group": f"user:x:{_USER}:\n".encode(),
        "/etc/machine-id": b"0123456789abcdef0123456789abcdef\n",
    }


def _system_mounts(config: Config, options: Options) -> Iterator[str]:
    shared = [*_SHARED, *(_FOR_THE_NETWORK if options.network else ())]
    for path in _TOP_LEVEL:
        if Path(path).is_symlink():
            yield from ("--symlink", str(Path(path).readlink()), path)
        else:
            shared.append(path)
    for path in shared:
        yield from ("--ro-bind-try", path, path)
    hidden: list[Path] = []
    for folder in sorted(_private_folders(config)):
        is_shared = any(folder.is_relative_to(path) and str(folder) != path for path in shared)
        if is_shared and folder.is_dir() and not any(map(folder.is_relative_to, hidden)):
            hidden.append(folder)
            yield from ("--tmpfs", str(folder), "--remount-ro", str(folder))


def _private_folders(config: Config) -> set[Path]:
    """These are seldom under /usr/lib or /usr/share, where they would be seen."""
    file = config.origin.file
    folders = [_HERE.parents[1], Path.home(), config.run.dir, config.osworld.cache]
    folders += filter(None, [config.tasks.root, file and file.parent, Path(sys.prefix)])
    return {folder.resolve() for folder in folders}
