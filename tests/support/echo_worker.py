"""A worker process that echoes its request, or fails as that asks."""

import os

import anyio

from dart.actors import serve_parent


class NeedsTwo(Exception):
    def __init__(self, code, detail):
        super().__init__(f"{code}: {detail}")


async def handle(request):
    if request == "raise":
        raise NeedsTwo(7, "bad")
    if request == "die":
        print("last words")
        os.kill(os.getpid(), 9)
    if request == "hang":
        await anyio.sleep_forever()
    return request


if __name__ == "__main__":
    anyio.run(serve_parent, str, handle)
