"""Whole runs on VMs that misbehave. A sound episode always wins."""

import threading
from contextlib import ExitStack

import pytest
from support.fake_env import Hooks
from support.osworld import INFEASIBLE, TOKEN, replying, write_osworld
from support.runs import game_config, stored_episodes, stored_summary

import dart
from dart._support.images import plain_png
from dart.records import Counts
from dart.testing import EmulatorServer, FakeGuest

pytestmark = pytest.mark.anyio
SOLVE = replying("click(start_box='(1,2)')", "call_user()")
TASKS = {f"t{number}": INFEASIBLE for number in range(4)}


@pytest.fixture
def anyio_backend():
    return "asyncio", {"use_uvloop": True}


@pytest.fixture
def configure(tmp_path, vllm):
    vllm.reply = SOLVE
    return lambda server, *more: dart.load_config(
        write_osworld(tmp_path, server, vllm, TASKS), more
    )


def at_call(vllm, number, harm):
    """Do harm while an episode waits for the model."""
    once = threading.Lock()

    def reply(request):
        if len(vllm.requests) >= number and once.acquire(blocking=False):
            harm()
        return SOLVE(request)

    vllm.reply = reply


async def test_a_server_that_is_down_at_the_start_is_named_and_costs_no_attempt(configure):
    with EmulatorServer({TOKEN: 1}) as gone:
        config = configure(gone)
    with pytest.raises(dart.RemoteError, match=f"cannot connect to the emulator .* {gone.url}"):
        await dart.arun(config)
    summary = await stored_summary(config)
    assert (summary.state, summary.episodes, summary.set_aside) == ("failed", Counts(), {})


@pytest.mark.slow
async def test_a_restart_of_the_server_costs_only_the_episodes_under_way(configure, vllm):
    with ExitStack() as servers:
        first, second = servers.enter_context(EmulatorServer({TOKEN: 1})), []

        def come_back():
            port = int(first.url.rpartition(":")[2])
            second.append(servers.enter_context(EmulatorServer({TOKEN: 1}, port=port)))

        at_call(vllm, 3, lambda: (servers.close(), threading.Timer(0.5, come_back).start()))
        summary = await dart.arun(configure(first))
    assert (summary.episodes, summary.success_rate) == (Counts(scored=8, fault=1), 1)
    assert (second[0].starts, second[0].vms, summary.set_aside) == (7, {}, {})


async def test_a_server_that_stays_down_stops_the_run_without_burning_the_queue(configure, vllm):
    with ExitStack() as servers:
        server = servers.enter_context(EmulatorServer({TOKEN: 1}))
        at_call(vllm, 3, servers.close)
        with pytest.raises(dart.RemoteError, match="environment stayed down") as caught:
            await dart.arun(config := configure(server, "run.outage_timeout=0.5"))
    assert server.url in caught.value.error["cause"]["message"]
    counts = (await stored_summary(config)).episodes
    assert (counts.scored, counts.fault) == (1, 1)


@pytest.mark.slow
async def test_a_lowered_quota_is_followed_without_a_fault(configure, emulator, vllm):
    at_call(vllm, 1, lambda: emulator.limits.update({TOKEN: 1}))
    summary = await dart.arun(config := configure(emulator))
    assert (summary.episodes, summary.success_rate) == (Counts(scored=8), 1)
    assert (emulator.starts, emulator.vms) == (8, {})
    assert "Running 1 VMs at once" in (config.run.dir / "logs" / "dart.jsonl").read_text()


def drop(_):
    raise ConnectionError


def with_pixels(side):
    png = plain_png(1, 1)
    return png[:16] + side.to_bytes(4) * 2 + png[24:]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("route", "spoil", "complaint"),
    [
        ("/", drop, "dropped /execute"),
        ("/screenshot", lambda png: png[:-20], "not a whole PNG"),
        ("/screenshot", lambda png: b"", "not a whole PNG"),
        ("/screenshot", lambda png: with_pixels(8001), "over the limit of 64 million"),
        ("/execute", lambda _: bytes(2**26 + 1), "limit of 64 MiB"),
        ("/execute", lambda _: b'{"a":' + b"[" * 100_000, "answered an action with"),
    ],
    ids=["dies", "cut off", "empty", "pixels", "long reply", "nested reply"],
)
async def test_a_vm_that_fails_mid_episode_is_replaced(
    configure, emulator, vllm, route, spoil, complaint
):
    class Failing(FakeGuest):
        def answer(self, request):
            status, body = super().answer(request)
            failing = emulator.starts == 1 and vllm.requests and request.path.startswith(route)
            return status, spoil(body) if failing else body

    emulator.guest = Failing
    config = configure(emulator, "env.max_concurrent=1", "rollout.group_size=1")
    summary = await dart.arun(config)
    assert (summary.episodes, summary.success_rate) == (Counts(scored=4, fault=1), 1)
    [failed] = [episode for episode in await stored_episodes(config) if episode.fault]
    assert (failed.reward, len(failed.steps), emulator.vms) == (None, 1, {})
    assert complaint in failed.fault["message"]


async def test_an_empty_screenshot_is_a_fault(tmp_path, vllm):
    (hooks := Hooks()).screenshot = b""
    with pytest.raises(dart.RemoteError) as caught:
        await dart.arun(game_config(tmp_path, vllm, "rollout.max_attempts=1", hooks=hooks))
    assert "not a whole PNG file" in caught.value.error["cause"]["message"]
