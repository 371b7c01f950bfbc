"""dart's own process stalls, or runs into a limit. A sound episode always earns 1."""

import errno
import json
import os
import resource
import signal
import socket
import sys
import tempfile
import time
from contextlib import ExitStack, suppress

import anyio
import openai
import pytest
from support import own
from support.disks import fill, small_disk
from support.fake_env import Hooks
from support.runs import game_config, run_dart, start_dart, status, stored_episodes
from support.waiting import until, wait_for

import dart
from dart._support.runtime import Runtime
from dart._support.serving import Response, catch_up, serve_http
from dart.gateway import _command
from dart.records import Counts

pytestmark = pytest.mark.anyio
ONE_ATTEMPT = "rollout.max_attempts=1"
ALONE = ["env.max_concurrent=1", ONE_ATTEMPT]
on_one_loop = pytest.mark.parametrize("anyio_backend", [("asyncio", {"use_uvloop": True})])

ASK = """
import json, os, pathlib, time, urllib.request

def ask(timeout=60):
    body = json.dumps({"messages": [{"role": "user", "content": "Hi"}]}).encode()
    url = os.environ["OPENAI_BASE_URL"] + "/chat/completions"
    headers = {"Authorization": "Bearer " + os.environ["OPENAI_API_KEY"]}
    urllib.request.urlopen(urllib.request.Request(url, body, headers), timeout=timeout)
"""
CATCHES_ITS_TIMEOUT = f"""{ASK}
ask()
is_replay = os.path.exists("stopped")
pathlib.Path(f"waiting-{{os.getpid()}}").touch()
while not os.path.exists("stopped"):
    time.sleep(0.05)
try:
    ask(60 if is_replay else 2)
    print('{{"reward": 1}}')
except OSError:
    print('{{"reward": 0}}')
"""


def logged(config, event):
    lines = map(json.loads, (config.run.dir / "logs" / "dart.jsonl").read_text().splitlines())
    return [line["message"] for line in lines if line["event"] == event]


async def play(tmp_path, vllm, monkeypatch, body, *settings):
    monkeypatch.setattr(own, "body", body)
    config = own.own_config(tmp_path, vllm, *ALONE, *settings)
    with suppress(dart.RemoteError):  # a run with only faults fails
        await dart.arun(config)
    return await outcomes(config)


async def outcomes(config):
    """The type of each fault and each reward, in the order of play."""
    episodes = sorted(await stored_episodes(config), key=lambda episode: episode.started_at)
    return [one.fault["type"] if one.fault else one.reward for one in episodes]


@pytest.fixture
def sleep_machine(monkeypatch):
    """Gives a function that moves the wall clock alone, as a laptop's sleep does."""
    slept = []
    monkeypatch.setattr(Runtime, "now", lambda self: time.time() + sum(slept))
    return slept.append


@pytest.fixture
def use_up_files():
    """Gives a context in which this process can open no more files."""

    def use_up():
        stack = ExitStack()
        limits = resource.getrlimit(resource.RLIMIT_NOFILE)
        stack.callback(resource.setrlimit, resource.RLIMIT_NOFILE, limits)
        resource.setrlimit(resource.RLIMIT_NOFILE, (0, limits[1]))
        return stack

    return use_up


@pytest.mark.slow
def test_episodes_are_replayed_after_a_suspension(tmp_path, vllm):
    config = own.write_own(tmp_path, vllm, script=CATCHES_ITS_TIMEOUT)
    settings = ["rollout.group_size=8", "env.max_concurrent=8", ONE_ATTEMPT]
    with start_dart("run", config, *(f"--set={one}" for one in settings), cwd=tmp_path) as process:
        wait_for(lambda: len(list(tmp_path.glob("waiting-*"))) == 8)
        process.send_signal(signal.SIGSTOP)
        (tmp_path / "stopped").touch()
        time.sleep(4)
        process.send_signal(signal.SIGCONT)
        assert process.wait(120) == 0
    summary = status(tmp_path / "run")
    assert (summary["episodes"]["scored"], summary["episodes"]["fault"]) == (8, 8)
    assert (summary["success_rate"], summary["last_fault"]["type"]) == (1, "Stalled")


@on_one_loop
async def test_a_full_disk_for_temporary_files_gives_no_zero(tmp_path, vllm, monkeypatch):
    async def body(client, task):
        await own.ask(client)
        try:
            with tempfile.TemporaryFile() as file:
                file.write(bytes(2**18))
        except OSError:
            return 0
        return 1

    async def make_room_in_the_outage():
        log = tmp_path / "run" / "logs" / "dart.jsonl"
        await until(lambda: log.exists() and '"outage"' in log.read_text())
        filler.unlink()

    with small_disk(tmp_path / "temporary", 2) as disk:
        filler = fill(disk, but_kib=16)
        monkeypatch.setattr(tempfile, "tempdir", str(disk))
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(make_room_in_the_outage)
            played = await play(tmp_path, vllm, monkeypatch, body)
    assert played == ["DiskFull", 1, 1]


@on_one_loop
async def test_a_function_agent_is_replayed_after_the_machine_slept(
    tmp_path, vllm, monkeypatch, sleep_machine
):
    async def body(client, task):
        await own.ask(client)
        if len(vllm.requests) == 1:
            sleep_machine(3600)
            return 0  # as if its tools had lost their connections
        return 1

    assert await play(tmp_path, vllm, monkeypatch, body) == ["Stalled", 1, 1]


@on_one_loop
@pytest.mark.parametrize(("phase", "faults"), [("scoring", 1), ("opening", 0), ("closing", 0)])
async def test_a_stall_spoils_an_environments_episode_only_while_it_is_played(
    tmp_path, vllm, sleep_machine, phase, faults
):
    stalls = [60]

    def stall_once(now):
        is_due = now == phase and bool(stalls)
        if is_due:
            sleep_machine(stalls.pop())
        return is_due

    async def on_open(task, seed):
        if stall_once("opening"):
            await anyio.sleep(0.25)  # a stall's ends are known only to the nearest beat

    async def on_close():
        if stalls:
            await anyio.sleep(0.25)
        stall_once("closing")

    hooks = Hooks()
    hooks.on_open = on_open
    hooks.on_close = on_close
    hooks.reward = lambda typed: 0 if stall_once("scoring") else 1
    summary = await dart.arun(game_config(tmp_path, vllm, *ALONE, hooks=hooks))
    assert (summary.episodes, summary.success_rate) == (Counts(scored=8, fault=faults), 1)


@on_one_loop
async def test_stalls_that_keep_coming_cost_two_replays_and_a_longer_one_still_counts(
    tmp_path, vllm, monkeypatch, sleep_machine
):
    async def body(client, task):
        await own.ask(client)
        sleep_machine(600 if len(vllm.requests) == 5 else 20)
        return 1

    played = await play(tmp_path, vllm, monkeypatch, body, "rollout.group_size=3")
    assert played == ["Stalled", "Stalled", 1, 1, "Stalled", 1]
    [warning] = logged(own.own_config(tmp_path, vllm), "routine_stalls")
    assert "dart keeps standing still" in warning


def send_and_leave(client, *, whole):
    """Send a call while the event loop is blocked, so that the gateway cannot read it first."""
    body = json.dumps({"messages": own.HI}).encode()
    head = (
        f"POST /v1/chat/completions HTTP/1.1\r\nHost: x\r\nContent-Length: {len(body)}\r\n"
        f"Authorization: Bearer {client.api_key}\r\n\r\n"
    )
    with socket.create_connection((client.base_url.host, client.base_url.port)) as connection:
        connection.sendall(head.encode() + (body if whole else body[:5]))
    return body


@pytest.mark.parametrize("whole", [True, False])
async def test_a_call_that_is_left_before_the_gateway_reads_it_gives_no_zero(
    tmp_path, vllm, monkeypatch, whole
):
    async def body(client, task):
        await own.ask(client)
        await client.close()
        send_and_leave(client, whole=whole)
        return 0

    assert await play(tmp_path, vllm, monkeypatch, body) == ["CallAbandoned"] * 2


@on_one_loop
async def test_a_call_that_was_cut_off_and_then_repeated_is_no_fault(tmp_path, vllm, monkeypatch):
    async def body(client, task):
        request = send_and_leave(client, whole=False)
        await client.post("/chat/completions", content=request, cast_to=object)
        return 1

    assert await play(tmp_path, vllm, monkeypatch, body) == [1, 1]


@on_one_loop
async def test_an_agent_that_swallows_a_shortage_of_files_gives_no_zero(
    tmp_path, vllm, monkeypatch, use_up_files
):
    async def body(client, task):
        await own.ask(client)
        if len(vllm.requests) > 1:
            return 1
        with use_up_files(), pytest.raises(OSError, match="Too many open files"):
            await anyio.sleep(0.3)
            socket.socket()
        return 0

    assert await play(tmp_path, vllm, monkeypatch, body) == ["Exhausted", 1, 1]


async def test_a_server_that_cannot_accept_says_so_and_goes_on(use_up_files):
    reasons = []
    overloaded = anyio.Event()

    async def handle(request):
        return Response(200, b"{}")

    def on_overload(reason):
        reasons.append(reason)
        overloaded.set()

    async def serve(*, task_status):
        await serve_http(handle, on_overload=on_overload, task_status=task_status)

    with anyio.fail_after(30):
        async with anyio.create_task_group() as tasks:
            port = await tasks.start(serve)
            with socket.create_connection(("127.0.0.1", port)), use_up_files():
                await overloaded.wait()
            await catch_up(port)
            tasks.cancel_scope.cancel()
    assert "Too many open files" in reasons[0]


@on_one_loop
async def test_a_call_that_the_gateway_turns_away_gives_no_zero(tmp_path, vllm, monkeypatch):
    async def body(client, task):
        await own.ask(client)
        if len(vllm.requests) > 1:
            return 1
        address = (client.base_url.host, client.base_url.port)
        with ExitStack() as crowd, suppress(openai.APIConnectionError):
            for _ in range(4):
                crowd.enter_context(socket.create_connection(address))
            await anyio.sleep(30)
        return 0

    monkeypatch.setattr("dart._support.serving._MAX_CONNECTIONS", 4)
    assert await play(tmp_path, vllm, monkeypatch, body) == ["Exhausted", 1, 1]


@on_one_loop
@pytest.mark.parametrize("refused", ["dart", "its reaper"])
async def test_a_command_that_cannot_start_costs_no_attempt(tmp_path, vllm, monkeypatch, refused):
    open_process = _command.open_process
    refusals = [os.strerror(errno.EAGAIN)]

    def refuse_once(name, command, **options):
        if refusals and refused == "dart":
            raise BlockingIOError(errno.EAGAIN, refusals.pop())
        if refusals:
            said = f"cannot start {command[0]}: {refusals.pop()}"
            command = [sys.executable, "-c", f"import sys; sys.exit({said!r})"]
        return open_process(name, command, **options)

    monkeypatch.setattr(_command, "open_process", refuse_once)
    config = own.own_config(
        tmp_path, vllm, *ALONE, script=f"{ASK}ask(); print('{{\"reward\": 1}}')"
    )
    await dart.arun(config)
    assert await outcomes(config) == ["Exhausted", 1, 1]


@on_one_loop
async def test_a_limit_that_stays_exhausted_is_an_outage(tmp_path, vllm, monkeypatch):
    async def refuse(*_):
        raise BlockingIOError(errno.EAGAIN, os.strerror(errno.EAGAIN))

    hooks = Hooks()
    hooks.on_open = refuse
    monkeypatch.setattr(anyio, "run_process", refuse)
    config = game_config(tmp_path, vllm, *ALONE, "run.outage_timeout=0.3", hooks=hooks)
    with pytest.raises(dart.RemoteError, match="the machine stayed down"):
        await dart.arun(config)
    assert set(await outcomes(config)) - {None} == {"Exhausted"}  # None was cancelled


@on_one_loop
async def test_a_command_that_is_killed_past_its_budget_earns_nothing(tmp_path, vllm):
    script = f"{ASK}ask()\ntry:\n    ask()\nfinally:\n    os.kill(os.getpid(), 9)"
    config = own.own_config(tmp_path, vllm, ONE_ATTEMPT, "rollout.max_steps=1", script=script)
    with pytest.raises(dart.RemoteError):
        await dart.arun(config)
    assert await outcomes(config) == ["AgentKilled"] * 2


LINGERS = """
import anyio, httpx

async def agent(task, endpoint):
    async with httpx.AsyncClient(verify=False, trust_env=False, timeout=60) as client:
        await client.post(
            f"{endpoint.base_url}/chat/completions",
            headers={"Authorization": f"Bearer {endpoint.api_key}"},
            json={"messages": [{"role": "user", "content": "Hi"}]},
        )
        await anyio.sleep(0.2)
    return 1
"""


def run_under_hard_limit(tmp_path, vllm, files, agents):
    def lower_limit():
        resource.setrlimit(resource.RLIMIT_NOFILE, (files, files))

    (tmp_path / "lingers.py").write_text(LINGERS)
    settings = [
        "agent.kind=lingers:agent",
        "env.max_concurrent=512",
        f"rollout.group_size={agents}",
    ]
    flags = [f"--set={setting}" for setting in settings]
    config = own.write_own(tmp_path, vllm)
    return run_dart("run", config, *flags, cwd=tmp_path, preexec_fn=lower_limit, timeout=120)


@pytest.mark.slow
def test_fewer_agents_run_at_once_under_a_low_hard_limit(tmp_path, vllm):
    result = run_under_hard_limit(tmp_path, vllm, files=160, agents=64)
    assert result.returncode == 0
    assert "Running 16 agents at once" in result.stdout + result.stderr
    episodes = status(tmp_path / "run")["episodes"]
    assert (episodes["scored"], episodes["fault"]) == (64, 0)


@pytest.mark.slow
def test_a_hard_limit_too_low_for_one_agent_is_refused(tmp_path, vllm):
    result = run_under_hard_limit(tmp_path, vllm, files=64, agents=2)
    assert (result.returncode, vllm.requests) == (2, [])
    assert "raise the hard limit (ulimit -Hn) to 3136" in result.stderr
