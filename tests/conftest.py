"""The fixtures that several test files share."""

import pytest
from support.mysql import MysqlServer, find_server
from support.osworld import TOKEN

import dart.testing
from dart.testing import EmulatorServer, FakeLearner, FakeVllm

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
def learner():
    with FakeLearner(update_seconds=0.1) as fake:
        yield fake


@pytest.fixture(scope="session", params=["qwen", "smolvlm"])
def tiny_vision_model(request, tmp_path_factory):
    write = getattr(dart.testing, f"write_tiny_{request.param}")
    return write(tmp_path_factory.mktemp(request.param))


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
    return dart.testing.write_tiny_llama(tmp_path_factory.mktemp("model"))
