"""The viewer's addresses. Each view's page asks for its data under /api."""

import errno
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import anyio
import msgspec
from anyio.abc import TaskStatus

from dart._support.serving import Request, Response, serve_http
from dart.actors import describe
from dart.config import ConfigError
from dart.records import Episode
from dart.report.viewer._episodes import episode_page, episodes_page
from dart.report.viewer._lanes import lanes_page
from dart.report.viewer._paging import number_in
from dart.report.viewer._recorded import Recordings
from dart.report.viewer._snapshot import Snapshot, SnapshotCache, make_snapshot
from dart.report.viewer._source import NotFound, Page, Source, as_utf8
from dart.report.viewer._stored import StoredRun
from dart.store import RunFolder

# Any port, since an SSH tunnel may have another. A page that rebinds its name has none of these.
_OWN_HOST = re.compile(r"(127\.0\.0\.1|localhost|\[::1\])(:[0-9]{1,5})?", re.IGNORECASE)
_VIEW = re.compile(r"/(timeline|tasks|episodes|faults|episode/\w+)?")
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


async def serve_viewer(folder: Path, ports: Sequence[int], *, task_status: TaskStatus[int]) -> None:
    """Ready, with the first of `ports` that is free, once it has read the run."""
    run = RunFolder(folder)
    source: Source = StoredRun(run) if run.read_manifest() else Recordings(run.path)
    cache = SnapshotCache(source, await make_snapshot(source))
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(cache.keep_fresh)
        routes = _Routes(source, cache, as_utf8(run.path.resolve().name))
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
    def __init__(self, source: Source, cache: SnapshotCache, name: str) -> None:
        self._source = source
        self._cache = cache
        self._name = name
        self._assets = {
            file.name: Response(200, file.read_bytes(), f"{_TYPES[file.suffix]}; charset=utf-8")
            for file in Path(__file__).with_name("assets").iterdir()
            if file.suffix in _TYPES
        }

    async def answer(self, request: Request) -> Response:
        try:
            response = await self._route(request)
        except NotFound as error:
            response = _error(404, str(error))
        except Exception as error:  # noqa: BLE001 - the page shows it, and the viewer goes on
            response = _error(500, describe(error)["message"])
        return replace(response, headers=_HEADERS | {**response.headers})

    async def _route(self, request: Request) -> Response:
        match request.path.split("/")[1:]:
            case _ if _VIEW.fullmatch(request.path):
                return self._assets["index.html"]
            case ["assets", name] if name in self._assets:
                return self._assets[name]
            case ["image", name] if path := self._source.image_path(name):
                png = await anyio.Path(path).read_bytes()
                return Response(200, png, "image/png", {"cache-control": "private, max-age=600"})
            case ["api", "episode", id, "step", number] if re.fullmatch(r"[0-9]{1,6}", number):
                episode = await self._source.episode(id)
                if episode and 0 < int(number) <= len(episode.steps):
                    return Response(200, msgspec.json.encode(episode.steps[int(number) - 1]))
            case ["api", *view]:
                snapshot = await self._cache.current()
                page = await self._page(snapshot, view, request.query)
                return Response(
                    200, msgspec.json.encode({"run": self._run(snapshot), "page": page})
                )
        raise NotFound("There is nothing at this address.")

    async def _page(self, snapshot: Snapshot, view: list[str], query: Mapping[str, str]) -> Page:
        match view:
            case ["overview"]:
                return snapshot.overview
            case ["timeline"]:
                window = number_in(query, "end"), number_in(query, "span")
                lanes = await lanes_page(snapshot.contents, self._source, *window)
                return lanes | {"throughput": snapshot.overview["throughput"]}
            case ["tasks"]:
                return snapshot.tasks.page(query)
            case ["episodes"]:
                return episodes_page(snapshot.contents, query)
            case ["faults"]:
                return snapshot.faults
            case ["episode", id]:
                episode = await self._episode(id)
                beside = await self._episode(query["beside"]) if "beside" in query else None
                return episode_page(snapshot.contents, episode, beside)
        raise NotFound("There is no such view.")

    async def _episode(self, id: str) -> Episode:
        if (episode := await self._source.episode(id)) is None:
            raise NotFound("This run has no such episode.")
        return episode

    def _run(self, snapshot: Snapshot) -> Page:
        contents = snapshot.contents
        problem = self._cache.problem
        return {
            "name": self._name,
            "model": contents.summary.model,
            "state": contents.summary.state if contents.is_run else "recorded",
            "faults": contents.summary.episodes.fault,
            "success_at": contents.summary.success_at,
            "notes": [*filter(None, [problem]), *contents.notes],
        }


def _error(status: int, message: str) -> Response:
    return Response(status, msgspec.json.encode({"error": as_utf8(message)}))
