"""The X server and its window manager, which start again if a command ends them."""

import io
import os
import signal
import struct
import subprocess
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import PIL.Image
import PIL.PngImagePlugin
from Xlib import X, display, error

from .processes import is_running, launch

_FOLDER = Path("/tmp/.display")
_POLL_SECONDS = 0.01
_ANSWER_SECONDS = 30
_COLOUR_BYTES = 12
_FAILURES = (OSError, error.ConnectionClosedError, error.DisplayError, error.XError)


class Display:
    def __init__(self, screen: list[int], patience: float) -> None:
        self.width, self.height = screen
        self.connection: Any = None
        self._patience = patience
        self._server: subprocess.Popen[bytes] | None = None
        self._manager: subprocess.Popen[bytes] | None = None
        self._pixels: io.FileIO | None = None

    def start(self) -> None:
        """Start whichever of the two is not running."""
        if not (self._server and is_running(self._server) and self.connection):
            self._start_server()
        if not (self._manager and is_running(self._manager)):
            self.connection.screen().root.delete_property(self._atom("_NET_CLIENT_LIST"))
            self.connection.sync()
            self._manager = launch(["openbox", "--sm-disable"])
            self.wait_until("openbox", lambda: self._property("_NET_CLIENT_LIST") is not None)

    def try_to(self, work: Callable[[], object]) -> None:
        """Start what has ended, and do the work. Commands can prevent both, which is no fault."""
        signal.signal(signal.SIGALRM, _time_out)
        signal.alarm(_ANSWER_SECONDS + round(self._patience))
        try:
            if self._server:
                self._server.send_signal(signal.SIGCONT)
            self.start()
            work()
        except _FAILURES as failure:
            print(f"The display has to start again: {failure!r}", flush=True)
            self.connection = None
        finally:
            signal.alarm(0)
            signal.signal(signal.SIGALRM, signal.SIG_DFL)

    def screenshot(self) -> bytes:
        """Read the pixels from the server's own file, which takes no work of the server's."""
        size = (self.width, self.height)
        try:
            assert self._pixels is not None
            header = struct.unpack(">20I", os.pread(self._pixels.fileno(), 80, 0))
            start = header[0] + header[19] * _COLOUR_BYTES
            data = os.pread(self._pixels.fileno(), 4 * self.width * self.height, start)
            image = PIL.Image.frombytes("RGB", size, data, "raw", "BGRX")
        except (struct.error, ValueError):  # a command has overwritten the file
            image = PIL.Image.new("RGB", size)
        png = io.BytesIO()
        image.save(png, "PNG", compress_level=1)
        return png.getvalue()

    def windows(self) -> list[int]:
        return list(self._property("_NET_CLIENT_LIST") or ())

    def active_window(self) -> int:
        return int(next(iter(self._property("_NET_ACTIVE_WINDOW") or ()), 0))

    def title(self, window: int) -> str:
        with suppress(error.BadWindow):
            for name, encoding in (("_NET_WM_NAME", "utf-8"), ("WM_NAME", "latin-1")):
                if window and (found := self._property(name, window)):
                    return bytes(found).decode(encoding, errors="replace")
        return ""

    def wait_until(self, what: str, is_ready: Callable[[], bool]) -> None:
        end = time.monotonic() + self._patience
        while not is_ready():
            if time.monotonic() > end:
                raise TimeoutError(f"{what} did not come up within {self._patience:g} s")
            time.sleep(_POLL_SECONDS)

    def _start_server(self) -> None:
        for old in filter(None, (self._server, self._manager)):
            old.kill()
            old.wait()
        name = os.environ["DISPLAY"]
        for leftover in (f"/tmp/.X{name[1:]}-lock", f"/tmp/.X11-unix/X{name[1:]}"):
            Path(leftover).unlink(missing_ok=True)
        for folder in (_FOLDER, Path("/tmp/.X11-unix")):
            folder.mkdir(exist_ok=True)
        screen = ["-screen", "0", f"{self.width}x{self.height}x24", "-fbdir", str(_FOLDER)]
        sockets = ["-nolisten", "tcp", "-nolisten", "local", "-noreset"]
        extensions = ["-extension", "GLX", "-extension", "MIT-SHM"]
        # Without repeats, a key that a slow host releases late is still typed once.
        self._server = launch(["Xvfb", name, *screen, *sockets, *extensions, "-dpi", "96", "-r"])
        self.connection = None
        self.wait_until("Xvfb", self._connect)
        if self._pixels:
            self._pixels.close()
        self._pixels = io.FileIO(_FOLDER / "Xvfb_screen0")

    def _connect(self) -> bool:
        if not (self._server and is_running(self._server)):
            raise OSError("Xvfb ended at its start")
        if Path(f"/tmp/.X11-unix/X{os.environ['DISPLAY'][1:]}").exists():
            with suppress(error.DisplayError):
                self.connection = display.Display()
        return self.connection is not None

    def _atom(self, name: str) -> int:
        return int(self.connection.get_atom(name))

    def _property(self, name: str, window: int = 0) -> Any:
        root = self.connection.screen().root
        owner = self.connection.create_resource_object("window", window) if window else root
        found = owner.get_full_property(self._atom(name), X.AnyPropertyType)
        return found.value if found else None


def _time_out(*_: object) -> None:
    raise TimeoutError("the display did not answer")
