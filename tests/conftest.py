"""The fixtures that several test files share."""

import pytest
from support.fake_learner import FakeLearner
from support.fake_vllm import FakeVllm
from support.mysql import MysqlServer, find_server
from support.osworld import TOKEN

from dart.testing import EmulatorServer

BACKENDS = {"asyncio": "asyncio", "uvloop": ("asyncio", {"use_uvloop": True}), "trio": "trio"}


@pytest.fixture(params=BACKENDS)
def anyio_backend(request):
    return BACKENDS[request.param]


@pytest.fixture(autouse=True)
def quick_retries(monkeypatch):
    monkeypatch.setattr("dart.rollout._scheduler._FIRST_RETRY_DELAY", 0)
    monkeypatch.setattr("dart.envs.osworld._pool._POLL_SECONDS", 0.05)
    monkeypatch.setattr("dart.envs.osworld._pool._RETRY_DELAYS", (0, 0, 0))
    monkeypatch.setattr("dart.envs.osworld._guest._SCREENSHOT_DELAYS", (0, 0))
    monkeypatch.setattr("dart.envs.osworld._guest._CONNECT_DELAYS", (0,))


@pytest.fixture
def emulator():
    with EmulatorServer({TOKEN: 4, "someone-else": 1}) as server:
        yield server


@pytest.fixture
def vllm():
    with FakeVllm() as server:
        yield server


@pytest.fixture
def learner(monkeypatch):
    monkeypatch.setattr("dart.learn._process.open_worker", (fake := FakeLearner()).open)
    return fake


@pytest.fixture(scope="session", params=["qwen", "smolvlm"])
def tiny_vision_model(request, tmp_path_factory):
    from support import tiny_vision

    return getattr(tiny_vision, f"write_{request.param}")(tmp_path_factory.mktemp(request.param))


@pytest.fixture(scope="session")
def mysql():
    if (program := find_server()) is None:
        pytest.skip("no mysqld or mariadbd; DART_TEST_MYSQLD can name one")
    with MysqlServer(program) as server:
        yield server


@pytest.fixture(params=["sqlite", "mysql"])
def store_setting(request):
    if request.param == "sqlite":
        return []
    return [f"store.url={request.getfixturevalue('mysql').new_url()}"]


@pytest.fixture(scope="session")
def tiny_model(tmp_path_factory):
    from support.tiny_model import write_tiny_model

    return write_tiny_model(tmp_path_factory.mktemp("model"))
