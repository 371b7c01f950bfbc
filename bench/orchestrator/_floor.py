"""The floor: the same requests from one bare loop, with no store, log, deadline or retry.

Each screenshot is encoded once and streamed, and each episode has its own client.
"""

import asyncio
import base64
import gc
import json
import ssl
import sys
from collections import deque
from urllib.parse import urlsplit

import httpx
import msgspec
import uvloop

from ._workload import INSTRUCTION, STEPS, WINDOW, Servers

_TLS = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
_TLS.load_default_certs()
_CLICK = {"command": ["python", "-c", "import pyautogui; pyautogui.click(640, 360)"]}
_IMAGE = b'{"type":"image_url","image_url":{"url":"data:image/png;base64,%b"}}'


def open_client() -> httpx.AsyncClient:
    limits = httpx.Limits(keepalive_expiry=3)
    return httpx.AsyncClient(verify=_TLS, timeout=None, trust_env=False, limits=limits)


async def _stream(pieces: list[bytes]):
    for piece in pieces:
        yield piece


async def ask(client: httpx.AsyncClient, servers: Servers, images, replies: list[str]) -> str:
    head = {"model": servers.model, "max_tokens": 500, "logprobs": True, "return_token_ids": True}
    text = msgspec.json.encode({"type": "text", "text": "\n".join([INSTRUCTION, *replies])})
    pieces = [msgspec.json.encode(head)[:-1] + b',"messages":[{"role":"user","content":[' + text]
    pieces += [*(piece for image in images for piece in (b",", image)), b"]}]}"]
    headers = {"content-length": str(sum(map(len, pieces))), "content-type": "application/json"}
    headers["authorization"] = f"Bearer {servers.api_key or 'none'}"
    url = f"{servers.model_url}/v1/chat/completions"
    reply = await client.post(url, content=_stream(pieces), headers=headers)
    return msgspec.json.decode(reply.raise_for_status().content)["choices"][0]["message"]["content"]


async def play(servers: Servers) -> int:
    """Gives its number of steps."""
    images, replies = deque(maxlen=WINDOW), []
    token = {"authorization": f"Bearer {servers.token}"}
    async with open_client() as client:
        started = await client.post(f"{servers.emulator}/start_emulator", headers=token, json={})
        vm = started.raise_for_status().json()["data"]
        guest = f"http://{urlsplit(servers.emulator).hostname}:{vm['server_port']}"
        try:
            for _ in range(STEPS):
                images.append(_IMAGE % base64.b64encode(await _get(client, f"{guest}/screenshot")))
                replies.append(await ask(client, servers, images, replies))
                (await client.post(f"{guest}/execute", json=_CLICK)).raise_for_status()
        finally:
            body = {"emulator_id": vm["emulator_id"]}
            await client.post(f"{servers.emulator}/stop_emulator", headers=token, json=body)
    return len(replies)


async def _get(client: httpx.AsyncClient, url: str) -> bytes:
    return (await client.get(url)).raise_for_status().content


async def play_all(play_one, episodes: int, concurrent: int) -> None:
    left = iter(range(episodes))

    async def keep_playing() -> int:
        return sum([await play_one() for _ in left])

    # A failure cancels no other episode, whose VM would then be left.
    runners = (keep_playing() for _ in range(concurrent))
    results = await asyncio.gather(*runners, return_exceptions=True)
    for failure in (result for result in results if isinstance(result, BaseException)):
        raise failure
    print(sum(results))


def arguments() -> tuple[Servers, int, int]:
    gc.freeze()  # as dart's command line does
    gc.set_threshold(10_000)
    return Servers(**json.load(sys.stdin)), int(sys.argv[1]), int(sys.argv[2])


if __name__ == "__main__":
    target, *counts = arguments()
    print("ready", flush=True)
    uvloop.run(play_all(lambda: play(target), *counts))
