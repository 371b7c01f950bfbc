"""One process that answers as the emulator server, every VM and vLLM, for as little CPU as it can.

It is not built on `dart.testing`, whose servers parse every request and answer it on a thread. For
a chat request with five screenshots, that took 13 times the CPU time (26 ms against 1.9), which
the contenders on the same cores would lose. All VMs also share one port here, so 1,024 of them fit.

Its one argument is a JSON object of options. It prints its port.
"""

import asyncio
import itertools
import json
import random
import re
import struct
import sys
import time
import zlib
from collections import deque
from pathlib import Path

import uvloop

from dart._support.images import plain_png

from ._workload import PROMPT_TOKENS, SCREENSHOT_BYTES, WINDOW

TOKEN, MODEL = "bench-token", "bench-model"
_IMAGE_TOKEN, _TOKENS_PER_IMAGE, _REPLY_TOKENS, _KEPT_BYTES = 151655, 2691, 80, 2**16
_REPLY = "Thought: The button is in the toolbar.\nAction: click(start_box='(640,360)')"
_END = 12  # the bytes of a PNG file's last chunk


def _chunk(body: bytes) -> bytes:
    return struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body))


def _screens(folder: str) -> list[bytes]:
    """Each lacks its last chunk. Small ones get a chunk that decoders skip, to reach the mean."""
    paths = sorted(Path(folder).rglob("*.png")) if folder else []
    files = [path.read_bytes() for path in paths] or [plain_png(1920, 1080)]
    lacking = max(SCREENSHOT_BYTES - sum(map(len, files)) // len(files), 0)
    return [png[:-_END] + _chunk(b"paDd" + random.randbytes(lacking)) for png in files]


def _completion() -> bytes:
    images = [_IMAGE_TOKEN] * (_TOKENS_PER_IMAGE * WINDOW)
    text = random.choices(range(150_000), k=PROMPT_TOKENS - len(images))
    ids = random.choices(range(150_000), k=_REPLY_TOKENS)
    logprobs = [{"token": f"token_id:{one}", "logprob": -random.random()} for one in ids]
    choice = {"message": {"content": _REPLY}, "finish_reason": "stop", "token_ids": ids}
    body = {"choices": [choice | {"logprobs": {"content": logprobs}}]}
    return json.dumps(body | {"prompt_token_ids": text + images}, separators=",:").encode()


class Fakes:
    def __init__(self, options: dict) -> None:
        self.port = 0
        self._options = options
        self._screens, self._completion = _screens(options["screenshots"]), _completion()
        self._numbers = itertools.count()
        self._vms: dict[str, bytes] = {}
        self._booting = 0
        self._freed = deque[float]()
        self._facts = {"request_bytes": 0, "idle_seconds": 0.0, "refills": 0, "first_call": None}

    async def answer(self, path: str, body: bytes, size: int) -> tuple[int, list[bytes]]:
        if path == "/screenshot":  # no two are equal, or a store would keep only a few
            unique = _chunk(b"paDd" + next(self._numbers).to_bytes(8)) + _chunk(b"IEND")
            return 200, [random.choice(self._screens), unique]
        if path == "/v1/chat/completions":
            return await self._chat(body, size)
        if path == "/emulators":
            return 200, [b"[%b]" % b",".join(self._vms.values())]
        if path == "/start_emulator":
            return 200, [b'{"data":%b}' % await self._start()]
        found: object = {}
        if path == "/execute":
            await self._pause("act")
            found = {"returncode": 0}
        elif path == "/stop_emulator":
            await self._pause("stop")
            self._vms.pop(json.loads(body)["emulator_id"], None)
            self._freed.append(time.time())
        elif path == "/tokens":
            found = {TOKEN: {"current": len(self._vms) + self._booting, "limit": 10**6}}
        elif path == "/facts":
            found = self._facts
        return 200, [json.dumps(found).encode()]

    async def _chat(self, body: bytes, size: int) -> tuple[int, list[bytes]]:
        if re.search(rb'"max_tokens": ?1\b', body[:1000]):  # a probe
            if b'"image_url":null' in body and not self._options["image_cache"]:
                return 400, [b'{"message":"image_url is required"}']
            if b'"image_url":null' in body and b'"uuid":"unknown' in body:
                return 400, [b'{"message":"Cache miss for image, but data is not provided"}']
        else:
            self._facts["first_call"] = self._facts["first_call"] or time.time()
            self._facts["request_bytes"] += size
            await self._pause("generate")
        return 200, [self._completion]

    async def _start(self) -> bytes:
        if self._freed:
            self._facts["idle_seconds"] += time.time() - self._freed.popleft()
            self._facts["refills"] += 1
        self._booting += 1
        await self._pause("boot")
        self._booting -= 1
        id = f"{random.getrandbits(128):032x}"
        vm = {"emulator_id": id, "token": TOKEN, "server_port": self.port}
        self._vms[id] = json.dumps(vm | {"start_time": time.time()}).encode()
        return self._vms[id]

    async def _pause(self, phase: str) -> None:
        if seconds := self._options.get(phase):  # unequal, so that episodes fall out of step
            await asyncio.sleep(seconds * random.uniform(0.5, 1.5))


class _Connection(asyncio.BufferedProtocol):
    """Keeps only the start of a long request."""

    _buffer = memoryview(bytearray(2**20))

    def __init__(self, fakes: Fakes) -> None:
        self._fakes, self._kept, self._size = fakes, b"", 0

    def connection_made(self, transport) -> None:
        self._transport = transport

    def get_buffer(self, hint: int) -> memoryview:
        return self._buffer

    def buffer_updated(self, count: int) -> None:
        self._size += count
        if len(self._kept) < _KEPT_BYTES:
            self._kept += self._buffer[: min(count, _KEPT_BYTES)]
        if (end := self._kept.find(b"\r\n\r\n")) < 0:
            return
        head = self._kept[:end].lower()
        length = re.search(rb"content-length: ([0-9]+)", head)
        if self._size >= end + 4 + (size := int(length[1]) if length else 0):
            body, self._kept, self._size = self._kept[end + 4 :], b"", 0
            self._task = asyncio.create_task(self._reply(head.split()[1].decode(), body, size))

    async def _reply(self, path: str, body: bytes, size: int) -> None:
        status, pieces = await self._fakes.answer(path, body, size)
        head = b"HTTP/1.1 %d OK\r\ncontent-length: %d\r\n\r\n" % (status, sum(map(len, pieces)))
        if not self._transport.is_closing():
            self._transport.writelines([head, *pieces])


async def _serve(options: dict) -> None:
    fakes, loop = Fakes(options), asyncio.get_running_loop()
    server = await loop.create_server(lambda: _Connection(fakes), "127.0.0.1", 0, backlog=4096)
    fakes.port = server.sockets[0].getsockname()[1]
    print(fakes.port, flush=True)
    await server.serve_forever()


if __name__ == "__main__":
    uvloop.run(_serve(json.loads(sys.argv[1])))
