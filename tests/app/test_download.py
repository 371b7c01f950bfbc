"""A model is downloaded before anything starts, with lines about its progress."""

import pytest
from support.runs import game_config

from dart.app import Observer, _download
from dart.config._models import local_copy

pytestmark = [pytest.mark.anyio, pytest.mark.slow]
SMALL = "HuggingFaceTB/SmolLM2-135M-Instruct"


class Listener(Observer):
    def __init__(self):
        self.lines = []

    def tell(self, message, *, warning=False):
        self.lines.append(message)


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture(autouse=True)
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr(_download, "_SECONDS_BETWEEN_LINES", 0.02)


async def test_it_tells_of_its_progress_and_happens_once(tmp_path):
    config = game_config(tmp_path, None, f"policy.model={SMALL}", "policy.gpus=0")
    listener = Listener()
    await _download.download_model(config, listener)
    if local_copy(SMALL) is None:
        pytest.skip("the Hub cannot be reached")
    assert any(line.endswith(" of 0.3 GB.") for line in listener.lines)
    weights = [file.name for file in local_copy(SMALL).rglob("*") if file.stat().st_size > 10**7]
    assert weights == ["model.safetensors"]

    again = Listener()
    await _download.download_model(config, again)
    assert again.lines == []


async def test_a_model_that_only_the_users_servers_load_is_left_alone(tmp_path, vllm):
    await _download.download_model(game_config(tmp_path, vllm, f"policy.model={SMALL}"), Listener())
    assert not (tmp_path / "hub").exists()
