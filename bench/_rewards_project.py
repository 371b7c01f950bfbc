"""The agent and the rewards that `bench.rewards` runs."""

import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

import httpx
from math_verify import parse, verify

import dart


@asynccontextmanager
async def agent() -> AsyncIterator[dart.AgentFunction]:
    """Make one model call, and give the row's own answer."""

    async def play(task: dict[str, Any], endpoint: dart.Endpoint) -> Any:
        await client.post(
            f"{endpoint.base_url}/chat/completions",
            json={"messages": [{"role": "user", "content": "Hi"}]},
            headers={"Authorization": f"Bearer {endpoint.api_key}"},
        )
        return task.get("answer", 1)

    async with httpx.AsyncClient(timeout=60) as client:
        yield play


def math(task: dict[str, Any], answer: str) -> bool:
    """Score as math-verify's README shows."""
    return bool(verify(parse(task["truth"]), parse(answer)))


def sleep(task: dict[str, Any], answer: object) -> float:
    """Wait for a second, as for a judge."""
    time.sleep(1)
    return 1


def trivial(task: dict[str, Any], answer: object) -> float:
    """Do nothing."""
    return 1
