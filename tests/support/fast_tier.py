"""The fast tier: which tests are in it, and the traps that keep them from what it does without."""

import shlex
from contextlib import contextmanager

import pytest

from dart.testing._server import LoopbackServer
from support.osworld import write_program

_EVENT_LOOP = "uvloop"  # dart's default
_MARKERS = {"slow", "vllm", "grader"}
_FIXTURES = {"mysql", "browser", "open_page", "desktop", "preload"}
_PROGRAMS = ["chromium", "mysqld", "mariadbd", "Xvfb"]  # dart tries "chromium" first


def is_fast(item):
    """A test is in the tier unless a marker, a fixture or a parameter of its says otherwise."""
    parameters = item.callspec.params if hasattr(item, "callspec") else {}
    return (
        _MARKERS.isdisjoint(marker.name for marker in item.iter_markers())
        and _FIXTURES.isdisjoint(item.fixturenames)
        and "mysql" not in [value for value in parameters.values() if isinstance(value, str)]
        and parameters.get("anyio_backend", _EVENT_LOOP) == _EVENT_LOOP
    )


@contextmanager
def traps(folder):
    """Refuse browsers, database servers, Xvfb and downloads, in this process and its children.

    Gives a function that lists the attempts since its last call. A test that survives a refusal
    has still made the attempt.
    """
    log = folder / "attempts"
    log.touch()
    for name in _PROGRAMS:
        write_program(folder / name, f"echo {name} >> {shlex.quote(str(log))}; exit 1")

    def refuse(request):
        with log.open("a") as file:
            print(request.path, file=file)
        return 403, "The fast tier has no network."

    def take_attempts():
        attempts = log.read_text().splitlines()
        if attempts:
            log.write_text("")
        return attempts

    proxy = LoopbackServer(refuse)
    try:
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("PATH", str(folder), prepend=":")
            patch.setenv("DART_TEST_MYSQLD", str(folder / "mysqld"))
            patch.setenv("PLAYWRIGHT_BROWSERS_PATH", str(folder))
            patch.setenv("HF_HUB_OFFLINE", "1")
            patch.setenv("HF_HUB_CACHE", str(folder))  # a model from an earlier download counts too
            for name in ("HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "NO_PROXY"):
                patch.setenv(name, "127.0.0.1,localhost" if name == "NO_PROXY" else proxy.url)
                patch.delenv(name.lower(), raising=False)
            yield take_attempts
    finally:
        proxy.close()
