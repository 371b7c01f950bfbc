"""Whole runs of an in-process agent whose body a test supplies."""

from contextlib import suppress

import httpx
import pytest
from support import own
from support.runs import stored_episodes

import dart


@pytest.fixture
def play_agent(tmp_path, vllm, monkeypatch):
    """Play `agent(task, endpoint)` once for each member of a group, and give the episodes."""
    monkeypatch.setattr("dart.policy._session._RETRY_DELAYS", (0,))

    async def play(agent, *overrides):
        monkeypatch.setattr(own, "agent", agent)
        config = own.own_config(tmp_path, vllm, "rollout.max_attempts=1", *overrides)
        with suppress(dart.RemoteError):  # a run with only faults fails
            await dart.arun(config)
        return await stored_episodes(config)

    return play


@pytest.fixture
def play_raw(play_agent):
    """Play `body(post)` once, where `post(route, headers, **fields)` calls the gateway."""

    async def play(body, *overrides):
        async def agent(task, endpoint):
            key = {"x-api-key": endpoint.api_key}
            async with httpx.AsyncClient(
                base_url=endpoint.base_url, headers=key, verify=False
            ) as client:
                return await body(
                    lambda route, headers=None, **fields: client.post(
                        route, json=fields, headers=headers
                    )
                )

        [episode] = await play_agent(agent, "rollout.group_size=1", *overrides)
        return episode

    return play
