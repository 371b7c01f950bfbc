"""The terminal, the variables and the limits that a run is started with."""

import json
import os
import resource
import subprocess
import sys

import pytest
from support import own
from support.disks import small_disk
from support.runs import run_dart, start_dart, status, stored_episodes, write_config
from support.waiting import free_port

import dart

CHATTY = """
from support.fake_env import Game

class Chatty(Game):
    def open(self, task, seed):
        print("你好" * 20_000)
        return super().open(task, seed)
"""


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture
def chatty_run(tmp_path, vllm):
    (tmp_path / "chatty.py").write_text(CHATTY, "utf-8")
    return ["run", write_config(tmp_path, vllm), "--set=env.kind=chatty:Chatty"]


@pytest.mark.slow
@pytest.mark.parametrize("trouble", ["closed", "full", "latin-1", "broken pipe", "never read"])
def test_a_run_does_not_depend_on_its_output(tmp_path, chatty_run, monkeypatch, trouble):
    reading, writing = os.pipe()
    full = os.open("/dev/full", os.O_WRONLY)
    streams = {
        "closed": {"preexec_fn": lambda: os.closerange(1, 3)},
        "full": {"stdout": full, "stderr": full},
        "latin-1": {"stdout": subprocess.DEVNULL},
    }.get(trouble, {"stdout": writing, "stderr": writing})
    monkeypatch.setenv("PYTHONIOENCODING", "latin-1" if trouble == "latin-1" else "utf-8")
    with start_dart(*chatty_run, cwd=tmp_path, **streams) as process:
        if trouble == "broken pipe":
            os.close(reading)
        assert process.wait(120) == 0
    for descriptor in {reading, writing, full} - {reading if trouble == "broken pipe" else None}:
        os.close(descriptor)
    episodes = status(tmp_path / "run")["episodes"]
    assert (episodes["scored"], episodes["fault"]) == (8, 0)


@pytest.mark.anyio
async def test_a_function_agents_calls_do_not_go_to_the_proxy(tmp_path, vllm, monkeypatch):
    async def body(client, task):
        await own.ask(client.with_options(max_retries=0))
        return 1

    monkeypatch.setattr(own, "body", body)
    for name in ("no_proxy", "NO_PROXY"):
        monkeypatch.setenv(name, "example.com")
    for name in ("http_proxy", "HTTP_PROXY"):
        monkeypatch.setenv(name, f"http://127.0.0.1:{free_port()}")
    summary = await dart.arun(own.own_config(tmp_path, vllm))
    assert (summary.episodes.scored, summary.episodes.fault) == (2, 0)
    assert os.environ["NO_PROXY"] == "example.com,127.0.0.1"


@pytest.mark.anyio
async def test_a_variable_that_a_command_echoes_is_masked(tmp_path, vllm, monkeypatch):
    monkeypatch.setenv("SEARCH_KEY", "sk-search-12345")
    monkeypatch.setenv("SOMEWHERE", str(tmp_path))
    command = json.dumps([sys.executable, "agent.py", "--key=${SEARCH_KEY}", "${SOMEWHERE}"])
    script = "import sys; sys.exit(' '.join(sys.argv[1:]))"
    settings = [f"agent.command={command}", "rollout.max_attempts=1"]
    config = own.own_config(tmp_path, vllm, *settings, script=script)
    with pytest.raises(dart.RemoteError):
        await dart.arun(config)
    first, *_ = await stored_episodes(config)
    assert first.fault["message"].endswith(f"--key=*** {tmp_path}")
    files = [path for path in config.run.dir.rglob("*") if path.is_file()]
    assert not any(b"sk-search-12345" in path.read_bytes() for path in files)


CROWD = """
import anyio, httpx

arrived = 0

async def agent(task, endpoint):
    global arrived
    async with httpx.AsyncClient(verify=False, trust_env=False, timeout=60) as client:
        await client.post(
            f"{endpoint.base_url}/chat/completions",
            headers={"Authorization": f"Bearer {endpoint.api_key}"},
            json={"messages": [{"role": "user", "content": "Hi"}]},
        )
        arrived += 1
        while arrived < 64:
            await anyio.sleep(0.05)
    return 1
"""


@pytest.mark.slow
def test_a_low_soft_limit_on_open_files_is_raised(tmp_path, vllm):
    def lower_limit():
        hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        resource.setrlimit(resource.RLIMIT_NOFILE, (100, hard))

    (tmp_path / "crowd.py").write_text(CROWD)
    settings = ["agent.kind=crowd:agent", "env.max_concurrent=64", "rollout.group_size=64"]
    flags = [f"--set={setting}" for setting in settings]
    config = own.write_own(tmp_path, vllm)
    result = run_dart("run", config, *flags, cwd=tmp_path, preexec_fn=lower_limit, timeout=120)
    assert (result.returncode, result.stderr) == (0, "")
    assert status(tmp_path / "run")["episodes"]["scored"] == 64


ASKS_THEN_PRINTS = """
import json, os, urllib.request

body = json.dumps({"messages": [{"role": "user", "content": "Hi"}]}).encode()
url = os.environ["OPENAI_BASE_URL"] + "/chat/completions"
headers = {"Authorization": "Bearer " + os.environ["OPENAI_API_KEY"]}
urllib.request.urlopen(urllib.request.Request(url, body, headers))
try:
    open("run/scratch/filler", "wb", 0).write(bytes(2**23))
    os.write(1, b"4")
except OSError:
    pass  # as Node does
"""


@pytest.mark.slow
@pytest.mark.anyio
async def test_an_answer_that_a_full_disk_swallowed_is_not_scored(tmp_path, vllm):
    (tmp_path / "four.py").write_text("def reward(task, answer): return answer == '4'")
    settings = ["agent.reward=four:reward", "run.outage_timeout=0.5", "env.max_concurrent=1"]
    config = own.own_config(tmp_path, vllm, *settings, script=ASKS_THEN_PRINTS)
    with (
        small_disk(config.run.dir / "scratch", 4),
        pytest.raises(dart.RemoteError, match="the store stayed down"),
    ):
        await dart.arun(config)
    assert {episode.outcome for episode in await stored_episodes(config)} <= {"fault", "cancelled"}


PRINTS_THEN_DIES = """
import os
from dart.cli._output import detached_output

with detached_output():
    for number in range(2000):
        print(number, "x" * 1000)
    os._exit(0)
"""


def test_a_reader_that_keeps_up_gets_every_line_before_a_crash(tmp_path):
    with (tmp_path / "out").open("w") as out:
        subprocess.run([sys.executable, "-c", PRINTS_THEN_DIES], stdout=out, check=True, timeout=60)
    numbers = [int(line.split()[0]) for line in (tmp_path / "out").read_text().splitlines()]
    assert numbers == list(range(2000))
