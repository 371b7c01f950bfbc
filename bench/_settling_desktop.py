"""A desktop with a ticking clock, its applications, and what an agent might do in them."""

import io
import os
import re
import subprocess
import sys
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path

import anyio
from PIL import ImageDraw, ImageGrab

from dart.actors import open_process
from dart.records import Action
from dart.testing._server import LoopbackServer

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from support.desktop import RealGuest

CLOCK = (1800, 1050, 1920, 1080)
_PANEL = """panel_items = TC
panel_size = 100% 30
time1_format = %H:%M:%S
clock_font_color = #ffffff 100
"""
_MAXIMIZED = """<openbox_config xmlns="http://openbox.org/3.4/rc"><applications>
<application type="normal"><maximized>yes</maximized></application>
</applications></openbox_config>"""
_PAGE = "<input autofocus><h1>Notes</h1>" + "".join(f"<p>Paragraph {n}</p>" for n in range(200))


def keys(*chords: str) -> list[Action]:
    return [Action("hotkey", keys=tuple(chord.split("+"))) for chord in chords]


def typing(text: str) -> list[Action]:
    return [Action("type", text=text)]


CLICK, SCROLL = [Action("click", 900, 500)], [Action("scroll", 700, 600, direction="down")]
MENU = [Action("right_single", 1100, 400), *keys("esc")]
_OFFICE = [CLICK, SCROLL, MENU, keys("ctrl+a", "ctrl+b"), keys("ctrl+h", "esc"), keys("ctrl+z")]
APPLICATIONS = {
    "Writer": (
        ["soffice", "--writer", "--norestore"],
        [
            *_OFFICE,
            typing("The quarterly report\n"),
            keys("ctrl+f12", "enter"),
            keys("ctrl+s", "esc"),
        ],
    ),
    "Calc": (
        ["soffice", "--calc", "--norestore"],
        [*_OFFICE, typing("=6*7\n"), typing("Total\t12\n"), keys("ctrl+1", "esc")],
    ),
    "Chromium": (
        [
            "chromium",
            "--no-sandbox",
            "--no-first-run",
            "--host-resolver-rules=MAP * ~NOTFOUND",
            "page.html",
        ],
        [
            CLICK,
            SCROLL,
            MENU,
            typing("hello"),
            keys("ctrl+t", "ctrl+w"),
            keys("ctrl+f", "esc"),
            keys("f5"),
        ],
    ),
    "Mousepad": (
        ["mousepad"],
        [
            CLICK,
            MENU,
            typing("milk\neggs\n"),
            keys("ctrl+a"),
            keys("ctrl+o", "esc"),
            keys("ctrl+r", "esc"),
        ],
    ),
    "xterm": (
        ["xterm", "-bc", "-e", "sh"],
        [
            CLICK,
            *map(typing, ["ls /usr\n", "seq 5000\n", "clear\n", "uname\n", "echo "]),
            keys("ctrl+c"),
        ],
    ),
}


class PointingGuest(RealGuest):
    """Draws the mouse pointer into its screenshots, as OSWorld's guest does."""

    def answer(self, request):
        if request.path != "/screenshot":
            return super().answer(request)
        image = ImageGrab.grab(xdisplay=self._env["DISPLAY"])
        found = subprocess.check_output(["xdotool", "getmouselocation"], env=self._env, text=True)
        x, y = map(int, re.findall(r"[0-9]+", found)[:2])
        ImageDraw.Draw(image).polygon([(x, y), (x, y + 20), (x + 14, y + 14)], "black", "white")
        image.save(png := io.BytesIO(), "PNG", compress_level=1)
        return 200, png.getvalue()


@asynccontextmanager
async def open_desktop(home: Path, application: list[str]):
    """Gives the guest's port just after the application is launched, as a task's set-up does."""
    for name, text in {"panel": _PANEL, "openbox": _MAXIMIZED, "page.html": _PAGE, "x": ""}.items():
        (home / name).write_text(text)
    screen = ["-screen", "0", "1920x1080x24", "-nolisten", "tcp", "-noreset"]
    async with AsyncExitStack() as stack:
        xvfb = await anyio.open_process(
            ["Xvfb", "-displayfd", "1", *screen], stderr=subprocess.DEVNULL
        )
        await stack.enter_async_context(xvfb)
        stack.callback(xvfb.terminate)
        env = {"DISPLAY": f":{int(await xvfb.stdout.receive())}", "XAUTHORITY": str(home / "x")}
        env |= {"HOME": str(home), "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
        env |= {"SAL_USE_VCLPLUGIN": "gtk3", "NO_AT_BRIDGE": "1", "LC_ALL": "C.UTF-8"}
        for command in (
            ["openbox", "--config-file", "openbox"],
            ["tint2", "-c", "panel"],
            ["dbus-run-session", *application],
        ):
            await anyio.sleep(0.5)
            inside = ["env", "-C", str(home), *command]
            await stack.enter_async_context(
                open_process(command[0], inside, log=home / "log", env=env, grace=1)
            )
        server = LoopbackServer(PointingGuest(home, os.environ | env).answer)
        stack.callback(server.close)
        yield server.port
