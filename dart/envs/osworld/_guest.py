"""The server inside one VM."""

import anyio
import httpx
import msgspec

from dart._support.http import UnfitReply, error_message
from dart._support.images import png_flaw, png_size
from dart._support.retries import note_retry
from dart.actors import Fault, deadline
from dart.envs._gui.shell import shell_command, shell_output

_SCREENSHOT_TIMEOUT = 20
_EXECUTE_TIMEOUT = 130  # the guest gives up after 120 s
# Lists, since a failed try may itself take a timeout, and a few tries must span the whole wait.
_SCREENSHOT_DELAYS = (0.5, 2.0, 5.0)
_CONNECT_DELAYS = (0.5, 2.0)


class _Executed(msgspec.Struct):
    returncode: int
    error: str = ""
    output: str = ""


class Guest:
    """Takes screenshots of one VM, and runs commands in it."""

    def __init__(self, client: httpx.AsyncClient, host: str, port: int) -> None:
        self._client = client
        self._url = f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
        self.screen = (0, 0)
        """The size of the latest screenshot."""
        self.screenshots = 0
        """How many have been asked for."""

    async def screenshot(self) -> bytes:
        for delay in _SCREENSHOT_DELAYS:
            try:
                return await self._screenshot()
            except Fault as fault:
                note_retry(fault, "environment")
                await anyio.sleep(delay)
        return await self._screenshot()

    async def execute(self, command: list[str]) -> None:
        """Run the script of an action."""
        self._require_success(await self._execute(command))

    async def run_shell(self, command: str, seconds: float) -> str:
        """Run a model's shell command, and return its output. Its failing is no fault."""
        result = await self._execute(shell_command(command, seconds))
        if result.returncode < 0:  # a signal, which the command itself can send
            return "[killed]"
        self._require_success(result)
        try:
            return shell_output(result.output)
        except ValueError:
            raise self._fault("garbled the output of a shell command") from None

    async def _execute(self, command: list[str]) -> _Executed:
        """Sent again only if no connection was made, so never once it may have run."""
        body = {"command": command, "shell": False}
        for delay in (*_CONNECT_DELAYS, None):
            try:
                reply = await self._request("POST", "/execute", _EXECUTE_TIMEOUT, body)
                break
            except Unreachable as fault:
                if delay is None:
                    raise
                note_retry(fault, "environment")
                await anyio.sleep(delay)
        try:
            return msgspec.json.decode(reply, type=_Executed)
        except (ValueError, RecursionError):
            raise self._fault(f"answered an action with {error_message(reply)}") from None

    def _require_success(self, result: _Executed) -> None:
        if result.returncode:  # the status is 200 even then
            reason = result.error.strip()[-500:]
            raise self._fault(f"could not carry out an action (code {result.returncode}): {reason}")

    async def _screenshot(self) -> bytes:
        self.screenshots += 1
        png = await self._request("GET", "/screenshot", _SCREENSHOT_TIMEOUT)
        if (size := png_size(png)) is None:
            raise self._fault(f"sent a screenshot that {png_flaw(png)}")
        self.screen = size
        return png

    async def _request(self, method: str, route: str, timeout: float, body: object = None) -> bytes:
        try:
            with deadline(timeout, f"{route} on the VM at {self._url}", boundary="environment"):
                # An old connection that fails leaves it in doubt whether an action ran. So a step's
                # first action opens one, and its screenshot closes it.
                headers = {"connection": "close"} if method == "GET" else {}
                reply = await self._client.request(
                    method, self._url + route, json=body, headers=headers
                )
        except (httpx.ConnectError, httpx.ConnectTimeout) as error:
            raise Unreachable(
                f"cannot connect to the VM at {self._url} ({str(error) or 'timed out'}). "
                "The emulator server's VM ports must be open to this machine.",
                boundary="environment",
            ) from None
        except UnfitReply as error:
            raise self._fault(f"sent {error}") from None
        except httpx.HTTPError as error:
            raise self._fault(f"dropped {route} ({type(error).__name__})") from None
        if reply.status_code != 200:
            said = error_message(reply.content)
            raise self._fault(f"answered {route} with {reply.status_code}: {said}")
        return reply.content

    def _fault(self, what: str) -> Fault:
        return Fault(f"the VM at {self._url} {what}", boundary="environment")


class Unreachable(Fault):
    """The request was never sent."""
