"""The viewer's addresses. Each view's page asks for its data under /api.

A run's addresses begin with /run/NAME. Those without it are the first run's.
"""

import errno
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from urllib.parse import unquote

import anyio
import msgspec
from anyio.abc import TaskStatus

from dart._support.serving import Request, Response, serve_http
from dart.actors import describe
from dart.config import ConfigError
from dart.report.viewer._compare import compare_page
from dart.report.viewer._run import Run
from dart.report.viewer._runs import Runs
from dart.report.viewer._snapshot import Snapshot
from dart.report.viewer._source import NotFound, Page, as_utf8

# Any port, since an SSH tunnel may have another. A page that rebinds its name has none of these.
_OWN_HOST = re.compile(r"(127\.0\.0\.1|localhost|\[::1\])(:[0-9]{1,5})?", re.IGNORECASE)
_VIEW = re.compile(r"(compare|overview|timeline|tasks|episodes|faults|episode/\w+)?")
_TYPES = {
    ".js": "text/javascript",
    ".css": "text/css",
    ".html": "text/html",
    ".svg": "image/svg+xml",
}
_HEADERS = {
    "content-security-policy": "default-src 'self'; base-uri 'none'; frame-ancestors 'none'",
    "cross-origin-resource-policy": "same-origin",
    "x-content-type-options": "nosniff",
    "cache-control": "no-cache",
}


async def serve_viewer(
    folders: Sequence[Path],
    ports: Sequence[int],
    max_pixels: int | None = None,
    *,
    task_status: TaskStatus[int],
) -> None:
    """Ready, with the first of `ports` that is free, once it has read the runs."""
    async with anyio.create_task_group() as tasks:
        runs = Runs(folders, max_pixels, tasks)
        await runs.open()
        routes = _Routes(runs)
        for port in ports:
            try:
                return task_status.started(
                    await tasks.start(serve_http, routes.answer, _guard, port)
                )
            except OSError as error:
                if error.errno not in (errno.EADDRINUSE, errno.EACCES):
                    raise
        raise ConfigError(f"Port {port} is taken or reserved. Choose another --port.")


def _guard(request: Request) -> Response | None:
    if not _OWN_HOST.fullmatch(request.headers.get("host", "")):
        return _error(403, "The viewer answers only to 127.0.0.1 and localhost.")
    if request.method not in ("GET", "HEAD"):
        return replace(_error(405, "The viewer is read-only."), headers={"allow": "GET, HEAD"})
    return None


class _Routes:
    def __init__(self, runs: Runs) -> None:
        self._runs = runs
        files = sorted(Path(__file__).with_name("assets").iterdir())
        self._assets = {file.name: _asset(file) for file in files if file.suffix in _TYPES}

    async def answer(self, request: Request) -> Response:
        try:
            response = await self._route(request)
        except NotFound as error:
            response = _error(404, str(error))
        except Exception as error:  # noqa: BLE001 - the page shows it, and the viewer goes on
            response = _error(500, describe(error)["message"])
        return replace(response, headers=_HEADERS | {**response.headers})

    async def _route(self, request: Request) -> Response:
        parts = [unquote(part) for part in request.path.split("/") if part]
        name = None
        if parts[:1] == ["run"] and len(parts) > 1:
            _, name, *parts = parts
        match parts:
            case ["assets", asset] if asset in self._assets:
                return self._assets[asset]
            case ["image", image] if path := self._run(name).source.image_path(image):
                png = await anyio.Path(path).read_bytes()
                return Response(200, png, "image/png", {"cache-control": "private, max-age=600"})
            case ["api", "episode", id, "step", number]:
                return _json(await self._run(name).step(id, number))
            case ["api", "home"] if len(self._runs.listed()) == 1 and not self._runs.problems:
                return await self._view(self._run(None), ["overview"], request.query)
            case ["api", "home" | "compare"]:
                return await self._comparison(request.query)
            case ["api", *view]:
                return await self._view(self._run(name), view, request.query)
            case ["assets" | "image", *_]:
                raise NotFound("There is nothing at this address.")
        # The page itself says what is wrong with an address that names no view.
        status = 200 if _VIEW.fullmatch("/".join(parts)) else 404
        return replace(self._assets["index.html"], status=status)

    def _run(self, name: str | None) -> Run:
        run = self._runs.listed()[0] if name is None else self._runs.named(name)
        if run is None:
            raise NotFound("The viewer shows no run of this name.")
        return run

    async def _view(self, run: Run, view: Sequence[str], query: Mapping[str, str]) -> Response:
        snapshot = await run.cache.current()
        page = await run.page(snapshot, view, query)
        return self._answer(view[0], page, run.heading(snapshot))

    async def _comparison(self, query: Mapping[str, str]) -> Response:
        runs = self._runs.listed()
        snapshots: dict[Run, Snapshot] = {}

        async def fetch(run: Run) -> None:
            snapshots[run] = await run.cache.current()

        async with anyio.create_task_group() as fetching:
            for run in runs:
                fetching.start_soon(fetch, run)
        page = compare_page([(run, snapshots[run]) for run in runs], query)
        heading = runs[0].heading(snapshots[runs[0]]) if len(runs) == 1 else None
        return self._answer("compare", page, heading)

    def _answer(self, view: str, page: Page, heading: Page | None) -> Response:
        return _json(
            {
                "view": view,
                "page": page,
                "run": heading,
                "names": [run.name for run in self._runs.listed()],
                "problems": [*self._runs.problems.values()],
            }
        )


def _asset(file: Path) -> Response:
    return Response(200, file.read_bytes(), f"{_TYPES[file.suffix]}; charset=utf-8")


def _json(data: object) -> Response:
    return Response(200, msgspec.json.encode(data))


def _error(status: int, message: str) -> Response:
    return Response(status, msgspec.json.encode({"error": as_utf8(message)}))
