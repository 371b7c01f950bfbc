"""Waiting for a condition, and a free port to wait on."""

import socket
import time

import anyio


def wait_for(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"still false after {seconds} s"
        time.sleep(0.05)
    return result


async def until(condition, seconds=30):
    with anyio.fail_after(seconds):
        while not condition():  # noqa: ASYNC110 - the condition is anyone's
            await anyio.sleep(0.005)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]
