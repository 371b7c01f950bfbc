"""The fixtures that several test files share, and the option that selects the fast tier."""

import gc
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

import pytest
from support import fast_tier
from support.mysql import MysqlServer, find_server
from support.osworld import TOKEN
from support.preloaded import preloaded

import dart.testing
from dart.testing import EmulatorServer, FakeLearner, FakeVllm

BACKENDS = {"asyncio": "asyncio", "uvloop": ("asyncio", {"use_uvloop": True}), "trio": "trio"}
TAKE_ATTEMPTS = pytest.StashKey()


def pytest_addoption(parser):
    parser.addoption("--fast", action="store_true", help="only the fast tier")


def pytest_configure(config):
    if config.getoption("--fast"):
        # Before the tests are imported, since Hugging Face reads its variables only then.
        stack = ExitStack()
        config.add_cleanup(stack.close)
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        config.stash[TAKE_ATTEMPTS] = stack.enter_context(fast_tier.traps(folder))


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """Keep the garbage collector from walking torch's objects, during their import and after it."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()


def pytest_collection_modifyitems(config, items):
    if config.getoption("--fast"):
        config.hook.pytest_deselected(items=[item for item in items if not fast_tier.is_fast(item)])
        items[:] = [item for item in items if fast_tier.is_fast(item)]


@pytest.fixture(autouse=True)
def within_its_tier(pytestconfig):
    yield
    if pytestconfig.getoption("--fast"):
        attempts = pytestconfig.stash[TAKE_ATTEMPTS]()
        assert not attempts, f"A fast test reached for {attempts}. Give it `pytest.mark.slow`."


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
def preload():
    if sys.platform != "linux":
        pytest.skip("needs Linux")
    with preloaded() as folder:
        yield folder


@pytest.fixture
def forked_torch(preload, monkeypatch):
    """Spare the learners and servers of `run_dart` their imports, which take most of their time."""
    monkeypatch.setattr("support.runs.EXTRA_PATHS", [preload])


@pytest.fixture(scope="session")
def tiny_model(tmp_path_factory):
    return dart.testing.write_tiny_llama(tmp_path_factory.mktemp("model"))
