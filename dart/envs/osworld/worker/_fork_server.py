"""Runs in the grader's own Python environment, so it imports nothing of dart.

Usage: python _fork_server.py LISTENER_FD FOLDER. Each connection brings one job as a line of JSON,
and gets one line back. Closing it kills the job.
"""

import importlib
import json
import os
import select
import signal
import socket
import sys
import traceback
import types
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

Work = Callable[[dict[str, Any]], object]


def describe(exception: BaseException, depth: int = 0) -> dict[str, Any]:
    def text(value: str) -> str:
        return value[-10_000:].encode(errors="backslashreplace").decode()

    cause = exception.__cause__
    return {
        "type": type(exception).__qualname__,
        "module": type(exception).__module__,
        "message": text(str(exception)),
        "traceback": text("".join(traceback.format_tb(exception.__traceback__))),
        "boundary": "grader",
        "retryable": isinstance(exception, OSError),
        "cause": describe(cause, depth + 1) if cause and depth < 4 else None,
        "children": [],
    }


def fork(body: Callable[[], object]) -> int:
    if pid := os.fork():
        return pid
    try:
        body()
    except BaseException:  # noqa: BLE001 - a fork must never return into its parent's code
        traceback.print_exc()
    finally:
        os._exit(0)


def watch_job(connection: socket.socket, work: Work) -> None:
    """The job has a process of its own, since it may hang where no thread could end it."""
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    job = json.loads(connection.makefile("rb").readline())
    near, far = socket.socketpair()

    def do_job() -> None:
        connection.close()
        os.setsid()
        try:
            reply = {"result": work(job)}
        except (Exception, SystemExit) as exception:  # noqa: BLE001 - sent as data
            reply = {"error": describe(exception)}
        far.sendall(json.dumps(reply).encode() + b"\n")

    worker = fork(do_job)
    far.close()
    line = b""
    if near in select.select([connection, near], [], [])[0]:
        line = near.makefile("rb").readline()
    for kill in (os.kill, os.killpg):
        with suppress(ProcessLookupError, PermissionError):
            kill(worker, signal.SIGKILL)
    code = os.waitstatus_to_exitcode(os.waitpid(worker, 0)[1])
    if not line.endswith(b"\n"):
        how = f"was killed by {signal.Signals(-code).name}" if code < 0 else f"exited with {code}"
        line = json.dumps({"error": describe(RuntimeError(f"the worker {how}"))}).encode() + b"\n"
    with suppress(OSError):
        connection.sendall(line)


def load_jobs() -> Work:
    """Import this folder as a package of its own, since dart's packages cannot be imported."""
    package = types.ModuleType("dart_grader")
    package.__path__ = [str(Path(__file__).parent)]
    sys.modules[package.__name__] = package
    work: Work = importlib.import_module("dart_grader._jobs").do_job
    return work


def main() -> None:
    listener = socket.socket(fileno=int(sys.argv[1]))
    os.chdir(sys.argv[2])  # importing reads a .env file, and makes folders
    work = load_jobs()
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # no zombies
    while True:
        with listener.accept()[0] as connection:

            def serve(connection: socket.socket = connection) -> None:
                listener.close()
                watch_job(connection, work)

            fork(serve)


if __name__ == "__main__":
    main()
