"""Opt-in: the quickstart against a real vLLM. `scripts/setup-vllm-cpu` builds one."""

import anyio
import httpx
import pytest
from support.real_vllm import MARKS, PROGRAM
from support.runs import ROOT, run_dart, status
from support.waiting import free_port

import dart
from dart.actors import open_process

QUICKSTART = ROOT / "config" / "quickstart.toml"
pytestmark = MARKS


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture
async def url(tmp_path):
    port = free_port()
    command = [PROGRAM, "serve", dart.load_config(QUICKSTART).policy.model, "--enable-lora"]
    command += ["--host=127.0.0.1", f"--port={port}", "--max-model-len=2048", "--max-loras=2"]
    env = {"VLLM_ALLOW_RUNTIME_LORA_UPDATING": "1"}
    async with open_process("vLLM", command, log=tmp_path / "vllm.log", env=env) as server:
        with anyio.fail_after(900):
            while not answers(f"http://127.0.0.1:{port}/health"):
                with anyio.move_on_after(1):
                    raise await server.exit_fault()
        yield f"http://127.0.0.1:{port}"


def answers(url):
    try:
        return httpx.get(url, trust_env=False).is_success
    except httpx.TransportError:
        return False


async def test_the_quickstart_learns_with_only_the_urls_changed(tmp_path, url):
    (tmp_path / "config.toml").write_text(QUICKSTART.read_text())
    result = run_dart("run", "config.toml", f"--set=policy.urls={url}", cwd=tmp_path, timeout=7200)
    print(result.stdout)
    assert result.returncode == 0, result.stderr
    found = status(tmp_path / "runs" / "quickstart", "--timeline")
    assert found["evals"][-1]["low"] > found["evals"][0]["high"]
    assert found["timeline"]["max_staleness"] <= found["timeline"]["staleness_bound"]
