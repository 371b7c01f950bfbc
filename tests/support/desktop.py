"""A real X desktop, with OSWorld's guest routes in front and one window that records its input."""

import io
import json
import os
import subprocess
import sys
from contextlib import ExitStack, contextmanager
from email.parser import BytesParser
from pathlib import Path
from urllib.parse import parse_qs

from PIL import ImageGrab

from dart.testing import FakeGuest
from dart.testing._server import json_body
from support.waiting import wait_for

WINDOW = """
import json, pathlib, tkinter
root = tkinter.Tk()
root.geometry("1920x1080+0+0")
text = tkinter.Text(root, borderwidth=0, highlightthickness=0, insertofftime=0)
text.pack(fill="both", expand=True)
def record(name, event):
    print(json.dumps([name, event.x_root, event.y_root]), flush=True)
buttons = "Button-1 Double-Button-1 ButtonRelease-1 Button-3 Button-4 Button-5".split()
for name in [*buttons, "Control-s", "Left"]:
    text.bind(f"<{name}>", lambda event, name=name: record(name, event))
def save():
    pathlib.Path("typed.new").write_text(text.get("1.0", "end-1c"), "utf-8")
    pathlib.Path("typed.new").replace("typed")
    root.after(50, save)
root.update()
text.focus_force()
save()
root.mainloop()
"""


class RealGuest(FakeGuest):
    def __init__(self, home, env):
        super().__init__()
        self.home, self._env = home, env

    def events(self):
        return [tuple(json.loads(line)) for line in (self.home / "events").read_text().splitlines()]

    def typed(self):
        return (self.home / "typed").read_text("utf-8")

    def answer(self, request):
        if request.path == "/screenshot":
            ImageGrab.grab(xdisplay=self._env["DISPLAY"]).save(
                png := io.BytesIO(), "PNG", compress_level=1
            )
            return 200, png.getvalue()
        if request.path in ("/execute", "/setup/execute", "/setup/launch"):
            return self._execute(json_body(request))
        if request.path == "/file":
            path = self.home / parse_qs(request.body.decode())["file_path"][0]
            return (200, path.read_bytes()) if path.is_file() else (404, {"error": "not found"})
        if request.path == "/setup/upload":
            header = f"Content-Type: {request.headers['content-type']}\r\n\r\n".encode()
            path, data = (
                part.get_payload(decode=True)
                for part in BytesParser().parsebytes(header + request.body).get_payload()
            )
            (self.home / path.decode()).write_bytes(data)
        return super().answer(request)

    def _execute(self, body):
        options = {"cwd": self.home, "env": self._env, "capture_output": True, "text": True}
        try:
            done = subprocess.run(body["command"], shell=body.get("shell"), timeout=120, **options)
        except OSError as error:
            return 500, {"status": "error", "message": str(error)}
        return 200, {
            "status": "success",
            "output": done.stdout,
            "error": done.stderr,
            "returncode": done.returncode,
        }


@contextmanager
def open_desktop(home, window=WINDOW):
    with ExitStack() as stack:

        def start(command, **options):
            process = stack.enter_context(subprocess.Popen(command, **options))
            stack.callback(process.terminate)
            return process

        screen = ["-screen", "0", "1920x1080x24", "-nolisten", "tcp", "-noreset"]
        server = start(["Xvfb", "-displayfd", "1", *screen], stdout=subprocess.PIPE, text=True)
        (home / "xauthority").touch()
        env = os.environ | {
            "DISPLAY": f":{server.stdout.readline().strip()}",
            "XAUTHORITY": str(home / "xauthority"),
            "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
            "HOME": str(home),
            "LC_ALL": "C.UTF-8",
        }
        events = stack.enter_context((home / "events").open("w"))
        start([sys.executable, "-c", window], cwd=home, env=env, stdout=events)
        wait_for((home / "typed").exists)
        yield RealGuest(home, env)
