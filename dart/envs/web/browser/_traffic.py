"""What an episode's pages are waiting for, and whether their app has failed them."""

from urllib.parse import urlsplit

from playwright.async_api import BrowserContext, Error, Frame, Request, Response

from dart.actors import Fault
from dart.envs.web._addresses import FILES, origin_of

_UNAVAILABLE = (502, 503, 504)
_STAYS = (204, 205)
_CALLS = ("fetch", "xhr")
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

    def __init__(self, context: BrowserContext, origins: list[str], background: list[str]) -> None:
        self.changed_the_server = False
        self._origins = {*origins, FILES}
        self._background = tuple(background)
        self._long_polls: set[str] = set()
        self._pending: set[Request] = set()
        self._failure = ""
        context.on("request", self._began)
        context.on("response", self._answered)
        context.on("requestfinished", self._ended)
        context.on("requestfailed", self._failed)

    def unanswered(self) -> str:
        """Return the path of a request that a page is still waiting for, if there is one."""
        self._pending = {one for one in self._pending if not _is_orphaned(one)}
        paths = (_path_of(one) for one in self._pending)
        return next((path for path in paths if path not in self._long_polls), "")

    def note_long_polls(self) -> None:
        """What is still open once the first page has settled is kept open to hear of news."""
        self._long_polls = {_path_of(one) for one in self._pending if one.resource_type in _CALLS}

    def require_no_failure(self) -> None:
        if self._failure:
            raise Fault(self._failure, boundary="environment")

    def _began(self, request: Request) -> None:
        origin = origin_of(request.url)
        is_awaited = not (
            request.resource_type in _ENDLESS or _path_of(request).startswith(self._background)
        )
        if origin in self._origins and is_awaited:
            self._pending.add(request)
            self.changed_the_server |= origin != FILES and request.method not in _READS

    def _answered(self, response: Response) -> None:
        request = response.request
        if request not in self._pending:
            return
        if response.status in _UNAVAILABLE:
            self._fail(request, f"answered {response.status}")
        elif response.headers.get("content-type", "").startswith("text/event-stream"):
            self._ended(request)
        elif request.is_navigation_request() and response.status not in _STAYS:
            # The requests of the page that it replaces may never be reported as ended.
            left = {one for one in self._pending if _frame_of(one) is _frame_of(request)}
            self._pending -= left - {request}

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


def _path_of(request: Request) -> str:
    return urlsplit(request.url).path or "/"


def _frame_of(request: Request) -> Frame | None:
    try:
        return request.frame
    except Error:  # the first request of a new tab
        return None


def _is_orphaned(request: Request) -> bool:
    frame = _frame_of(request)
    return frame is not None and (frame.is_detached() or frame.page.is_closed())
