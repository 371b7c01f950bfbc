"""`dart.testing`, as its page describes it."""

import os
import re
import subprocess
import sys
import threading

import httpx
import pytest
from support.runs import ROOT, game_config
from support.waiting import wait_for

import dart
import dart.testing
from dart._support.runtime import runtime
from dart.testing import EmulatorServer, FakeLearner, FakeVllm, completion, error

PAGE = (ROOT / "docs" / "library.md").read_text().partition("## Testing your own code")[2]


def chat(server, model="fake-model", timeout=30):
    body = {"model": model, "seed": 1}
    url = f"{server.url}/v1/chat/completions"
    return httpx.post(url, json=body, timeout=timeout, trust_env=False)


@pytest.mark.slow
def test_the_example_passes_outside_the_checkout(tmp_path):
    [example] = re.findall(r"```python\n(.*?)```", PAGE, re.S)
    (tmp_path / "test_mine.py").write_text(example)
    result = subprocess.run(
        [sys.executable, "-m", "pytest", "-q"],
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": str(ROOT), "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"},
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert "1 passed" in result.stdout, result.stdout + result.stderr


def test_the_page_names_everything_public():
    assert [name for name in dart.testing.__all__ if not re.search(rf"\b{name}\b", PAGE)] == []


@pytest.mark.slow
def test_the_fakes_load_neither_torch_nor_pytest():
    script = "from dart.testing import FakeLearner; import sys; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], cwd=ROOT, text=True).split()
    assert "dart.testing._learner" in loaded
    assert {"torch", "transformers", "pytest"}.isdisjoint(loaded)


@pytest.mark.slow
@pytest.mark.parametrize("backend", ["asyncio", "uvloop", "trio"])
def test_the_fake_learner_serves_the_runs_inside_its_block(tmp_path, vllm, backend):
    settings = [f"run.backend={backend}", "train.max_updates=1", "train.groups_per_update=1"]
    with FakeLearner() as learner:
        summary = dart.run(game_config(tmp_path, vllm, *settings, "eval.episodes=0"))
    assert summary.policy_version == 1
    assert [len(group) for group in learner.groups] == [4]
    assert runtime().learner() is None


def test_the_fake_vllm_serves_only_the_model_that_it_is_given():
    with FakeVllm(lambda _: completion("hello"), model="mine") as server:
        assert chat(server, "mine").json()["choices"][0]["message"]["content"] == "hello"
        assert chat(server, "another").status_code == 404


def test_any_status_can_be_sent(vllm):
    vllm.outage = error(599, "unheard of")
    assert chat(vllm).status_code == 599


@pytest.mark.parametrize(
    ("reply", "words"), [(lambda _: 1 / 0, "ZeroDivisionError"), (lambda _: "hi", "completion(")]
)
def test_a_mistake_in_a_reply_is_told_and_the_server_goes_on(vllm, reply, words):
    usual = vllm.reply
    vllm.reply = reply
    failed = chat(vllm)
    assert failed.status_code == 500
    assert words in failed.text
    vllm.reply = usual
    assert chat(vllm).status_code == 200


def test_leaving_the_block_drops_a_request_that_still_blocks():
    released = threading.Event()
    failures = []

    def ask():
        with pytest.raises(httpx.TransportError) as caught:
            chat(server)
        failures.append(caught.type)

    with FakeVllm(lambda _: released.wait(60) and completion("late")) as server:
        client = threading.Thread(target=ask)
        client.start()
        wait_for(lambda: server.requests)
    client.join(10)
    released.set()
    assert failures == [httpx.RemoteProtocolError]


def test_a_stopped_vm_closes_its_port():
    def is_closed(port):
        try:
            httpx.get(f"http://127.0.0.1:{port}/screen_size", trust_env=False)
        except httpx.TransportError as failure:
            return isinstance(failure, httpx.ConnectError)
        return False

    with EmulatorServer({"token": 2}) as server:
        stopped, kept = (server.start("token")[1]["data"] for _ in range(2))
        server.stop(stopped["emulator_id"], "token")
        wait_for(lambda: is_closed(stopped["server_port"]))
        assert not is_closed(kept["server_port"])


def test_a_port_that_is_taken_is_an_os_error(vllm):
    with pytest.raises(OSError, match="in use"):
        EmulatorServer({}, port=httpx.URL(vllm.url).port)


def test_a_tiny_model_is_always_the_same_and_leaves_the_callers_seed_alone(tiny_model, tmp_path):
    import torch

    before = torch.get_rng_state()
    again = dart.testing.write_tiny_llama(tmp_path)
    assert torch.equal(torch.get_rng_state(), before)
    weights = "model.safetensors"
    assert (again / weights).read_bytes() == (tiny_model / weights).read_bytes()
