"""What an episode's pages are waiting for, and whether their app has failed them."""

from playwright.async_api import BrowserContext, Request, Response

from dart.actors import Fault
from dart.envs.web._addresses import FILES, origin_of

_UNAVAILABLE = (502, 503, 504)
_READS = ("GET", "HEAD", "OPTIONS")
_ENDLESS = ("eventsource", "media", "websocket")
_CONNECTION_ERRORS = (
    "ERR_CONNECTION",
    "ERR_EMPTY_RESPONSE",
    "ERR_TIMED_OUT",
    "ERR_NAME_NOT_RESOLVED",
    "ERR_ADDRESS_UNREACHABLE",
    "ERR_INTERNET_DISCONNECTED",
    "ERR_NETWORK_CHANGED",
    "ERR_INSUFFICIENT_RESOURCES",
)


class Traffic:
    """Follows the requests to the episode's own origins."""

    def __init__(self, context: BrowserContext, origins: list[str]) -> None:
        self.changed_the_server = False
        self._origins = {*origins, FILES}
        self._pending: set[Request] = set()
        self._old: set[Request] = set()
        self._failure = ""
        context.on("request", self._began)
        context.on("response", self._answered)
        context.on("requestfinished", self._ended)
        context.on("requestfailed", self._failed)

    def is_loading(self) -> bool:
        """Tell whether a request that began since `forget_old` is under way."""
        return bool(self._pending - self._old)

    def is_saving(self) -> bool:
        """Tell whether a page is being opened, or something is being sent to the server."""
        return any(one.method not in _READS or one.is_navigation_request() for one in self._pending)

    def forget_old(self) -> None:
        """Stop waiting for what is under way. A page may keep a request open to hear of news."""
        self._old = set(self._pending)

    def forget_all(self) -> None:
        """The requests of a page that has been left or closed may never be reported as ended."""
        self._pending = {one for one in self._pending if one.is_navigation_request()}

    def require_no_failure(self) -> None:
        if self._failure:
            raise Fault(self._failure, boundary="environment")

    def _began(self, request: Request) -> None:
        origin = origin_of(request.url)
        if origin in self._origins and request.resource_type not in _ENDLESS:
            self._pending.add(request)
            self.changed_the_server |= origin != FILES and request.method not in _READS

    def _answered(self, response: Response) -> None:
        if response.request in self._pending and response.status in _UNAVAILABLE:
            self._fail(response.request, f"answered {response.status}")

    def _ended(self, request: Request) -> None:
        self._pending.discard(request)

    def _failed(self, request: Request) -> None:
        reason = (request.failure or "").removeprefix("net::")
        if request in self._pending and reason.startswith(_CONNECTION_ERRORS):
            self._fail(request, f"failed with {reason}")
        self._ended(request)

    def _fail(self, request: Request, how: str) -> None:
        address = request.url.partition("?")[0]  # a query may hold a token
        self._failure = self._failure or f"the app is down: {address} {how}"
