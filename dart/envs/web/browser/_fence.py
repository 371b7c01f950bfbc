"""Keeps an episode's pages to their own origins and folders, and serves those folders."""

from contextlib import suppress
from pathlib import Path

import anyio
from playwright.async_api import Error, ProxySettings, Route

from dart.envs.web._addresses import FILES, file_at, origin_of


class Fence:
    """A link to elsewhere does nothing. Any other request to elsewhere fails."""

    def __init__(self, origins: list[str], folders: list[str]) -> None:
        self.origins = origins
        self._folders = [Path(folder) for folder in folders]

    def proxy(self, dead_end: str) -> ProxySettings:
        """Send all other traffic nowhere. `route` never sees redirects and WebSockets."""
        sockets = [f"ws{origin.removeprefix('http')}" for origin in self.origins]
        # Without the first rule, Chromium would let all of loopback past the proxy.
        return {"server": dead_end, "bypass": ",".join(["<-loopback>", *self.origins, *sockets])}

    def is_outside(self, url: str) -> bool:
        return origin_of(url) not in self.origins

    async def route(self, route: Route) -> None:
        """Answer a request that is not for one of the origins."""
        request = route.request
        is_local = origin_of(request.url) == FILES
        file = await anyio.to_thread.run_sync(self._allowed_file, request.url) if is_local else None
        with suppress(Error):  # its page has been closed
            if file and await anyio.Path(file).is_file():
                await route.fulfill(path=file)
            elif file:
                await route.fulfill(status=404, body="Not found")
            else:
                await route.abort("aborted" if request.is_navigation_request() else "accessdenied")

    def _allowed_file(self, url: str) -> Path | None:
        """A link may lead out of a folder, and names that start with a dot often hold secrets."""
        try:
            path = file_at(url).resolve()
        except (OSError, ValueError):
            return None
        for folder in self._folders:
            inside = path.relative_to(folder).parts if path.is_relative_to(folder) else None
            if inside is not None and not any(part.startswith(".") for part in inside):
                return path / "index.html" if path.is_dir() else path
        return None
