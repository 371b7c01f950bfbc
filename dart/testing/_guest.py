"""A VM that only pretends. It runs no command, and each one changes the grey of its screen."""

from functools import cache

from dart._support.images import plain_png
from dart.testing._http import Answer, Request

_WIDTH, _HEIGHT = 1920, 1080
_screen = cache(plain_png)


class FakeGuest:
    def __init__(self) -> None:
        self._commands = 0

    def answer(self, request: Request) -> Answer:
        match request.path:
            case "/screenshot":
                return 200, _screen(_WIDTH, _HEIGHT, 64 + self._commands % 8 * 16)
            case "/execute" | "/setup/execute":
                self._commands += 1
                return 200, {"status": "success", "output": "", "error": "", "returncode": 0}
            case "/terminal":
                return 200, {"output": "", "status": "success"}
            case "/screen_size":
                return 200, {"width": _WIDTH, "height": _HEIGHT}
            case "/accessibility":
                return 200, {"AT": "<desktop-frame/>"}
            case path if path.startswith("/setup/"):
                return 200, b"done"
        return 404, {"error": "not found"}
