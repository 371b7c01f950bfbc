"""Names the line at which an agent blocks the event loop, which no deadline could then report."""

import sys
import threading
import traceback
from collections.abc import Callable

import anyio
from anyio.abc import TaskStatus

_SECONDS = 10
_LIBRARIES = (sys.base_prefix, sys.prefix, "<")
_DEBUGGERS = ("bdb.py", "pydevd")


async def watch_for_stalls(warn: Callable[[str], None], *, task_status: TaskStatus[None]) -> None:
    """Beat on the event loop. A thread warns, once, when the beat stops."""
    loop_thread = threading.get_ident()
    beat = threading.Event()
    over = threading.Event()

    def watch() -> None:
        while not over.wait(_SECONDS):
            place = "" if beat.is_set() else _blocking_line(loop_thread)
            if place:
                warn(
                    f"The agent has blocked the run for {_SECONDS} s, at {place}. An async agent "
                    'must use an async client, such as AsyncOpenAI. Or use kind = "command".'
                )
                return
            beat.clear()

    threading.Thread(target=watch, name="dart stalls", daemon=True).start()
    try:
        task_status.started()
        while True:
            beat.set()
            await anyio.sleep(_SECONDS / 4)
    finally:
        over.set()


def _blocking_line(thread: int) -> str:
    """The innermost line of the user's code. Empty at a breakpoint."""
    stack = traceback.extract_stack(sys._current_frames().get(thread))
    if any(name in frame.filename for frame in stack for name in _DEBUGGERS):
        return ""
    own = [frame for frame in stack if not frame.filename.startswith(_LIBRARIES)] or stack
    return f"{own[-1].filename}:{own[-1].lineno}"
