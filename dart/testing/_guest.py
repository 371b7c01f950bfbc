"""The server inside one of OSWorld's VMs, with no VM behind it."""

from functools import cache

from dart._support.images import plain_png
from dart._support.serving import Request
from dart.testing._server import Answer

_WIDTH = 1920
_HEIGHT = 1080
_screen = cache(plain_png)


class FakeGuest:
    """A VM that runs no command. Each command changes the grey of its screen.

    To make a VM misbehave, subclass it and override `answer`.
    """

    def __init__(self) -> None:
        self._commands = 0

    def answer(self, request: Request) -> Answer:
        """Return the status and the body for a request. Raise `ConnectionError` to drop it.

        The request has `method`, `path`, `query`, `headers` and `body`. The body that you return is
        bytes, text or a value to send as JSON.
        """
        match request.path:
            case "/screenshot":
                grey = 64 + self._commands % 8 * 16
                return 200, _screen(_WIDTH, _HEIGHT, grey)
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
