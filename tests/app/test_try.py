import subprocess

import pytest
from support.own import write_own
from support.runs import run_dart, start_dart, write_config

from dart.testing import completion, error

STOPPING = """
import httpx

async def agent(task, endpoint):
    breakpoint()
    async with httpx.AsyncClient(headers={"Authorization": f"Bearer {endpoint.api_key}"}) as http:
        asked = {"messages": [{"role": "user", "content": task["id"]}]}
        await http.post(f"{endpoint.base_url}/chat/completions", json=asked)
    return 0.5
"""


@pytest.mark.slow
def test_an_episode_in_an_environment_is_printed_and_not_stored(tmp_path, vllm):
    vllm.reply = lambda _: completion("type a\x1b[2J")
    config = write_config(tmp_path, vllm, "train.max_updates = 1")
    result = run_dart("try", config, "--task", "two", cwd=tmp_path)
    assert (result.returncode, result.stderr.splitlines()[-1]) == (0, "Playing two.")
    for words in ("Type a.", "reply      type a", "action     type", "Reward 0"):
        assert words in result.stdout
    assert "\x1b" not in result.stdout
    assert not list(tmp_path.rglob("*.db"))


@pytest.mark.slow
def test_a_fault_is_printed_and_exits_with_1(tmp_path, vllm):
    vllm.reply = lambda _: error(400, "bad template")
    result = run_dart("try", write_config(tmp_path, vllm), cwd=tmp_path)
    assert result.returncode == 1
    assert "Fault in the policy" in result.stdout
    assert "bad template" in result.stdout


@pytest.mark.slow
def test_an_unknown_task_gets_a_suggestion(tmp_path, vllm):
    result = run_dart("try", write_config(tmp_path, vllm), "--task", "twoo", cwd=tmp_path)
    assert result.returncode == 2
    assert "two" in result.stderr.partition("'twoo'")[2]


@pytest.mark.slow
def test_a_breakpoint_may_outlast_the_agents_timeout(tmp_path, vllm):
    (tmp_path / "stopping.py").write_text(STOPPING)
    flags = "--set=agent.kind=stopping:agent", "--set=agent.timeout=2"
    config = write_own(tmp_path, vllm)
    with start_dart("try", config, *flags, cwd=tmp_path, stdin=subprocess.PIPE) as process:
        out, _ = process.communicate("p task\n!import time; time.sleep(3)\nc\n", timeout=60)
    assert "(Pdb) {'id': 'one'}" in out
    assert out.endswith("Reward 0.5 (finished)\n")
