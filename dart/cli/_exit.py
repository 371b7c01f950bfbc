"""Exit codes, and an exit that a user's code cannot hold up."""

import os
import sys
import threading
import time
from contextlib import suppress

FINISHED = 0
FAULT = 1
BAD_INPUT = 2
INTERRUPTED = 130

_GRACE_SECONDS = 2


def exit_even_if_held(code: int) -> None:
    """Python waits for threads and child processes before it exits. Give them a deadline."""

    def watch() -> None:
        while True:
            time.sleep(_GRACE_SECONDS)
            holders = _holders()
            if holders:
                with suppress(OSError):
                    os.write(2, f"Exiting without waiting for {', '.join(holders)}.\n".encode())
                os._exit(code)

    threading.Thread(target=watch, name="dart exit", daemon=True).start()


def _holders() -> list[str]:
    """Name the threads and the processes that Python would wait for."""
    threads = [thread for thread in threading.enumerate() if thread is not threading.main_thread()]
    multiprocessing = sys.modules.get("multiprocessing")
    processes = multiprocessing.active_children() if multiprocessing else []
    return [holder.name for holder in [*threads, *processes] if not holder.daemon]
