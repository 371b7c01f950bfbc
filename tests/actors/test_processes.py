import subprocess
import sys

import anyio
import psutil
import pytest
from support.runs import ROOT
from support.waiting import until, wait_for

from dart.actors import Fault, RemoteError, describe, open_process, open_worker

pytestmark = pytest.mark.anyio

# It ignores SIGTERM, and leaves an orphan in a session of its own.
STUBBORN = """
import os, signal, time
signal.signal(signal.SIGTERM, signal.SIG_IGN)
if os.fork() == 0:
    os.setsid()
    if os.fork():
        os._exit(0)
os.write(1, b"%d\\n" % os.getpid())
time.sleep(120)
"""
PARENT = """
import sys, anyio, pathlib
from dart.actors import open_process
async def main():
    async with open_process("x", [sys.executable, "-c", sys.argv[1]], log=pathlib.Path("log")):
        await anyio.sleep(120)
anyio.run(main)
"""


def pids(log):
    found = [int(line) for line in log.read_text().split()] if log.exists() else []
    return found if len(found) == 2 else None


def echo_worker(folder):
    env = {"PYTHONPATH": str(ROOT / "tests")}
    return open_worker("echo", "support.echo_worker", log=folder / "log", env=env)


async def test_leaving_the_block_ends_every_descendant(tmp_path):
    log = tmp_path / "log"
    async with open_process("x", [sys.executable, "-c", STUBBORN], log=log, grace=0.05):
        await until(lambda: pids(log))
    assert not any(map(psutil.pid_exists, pids(log)))


def test_descendants_die_with_a_killed_parent(tmp_path):
    with subprocess.Popen([sys.executable, "-c", PARENT, STUBBORN], cwd=tmp_path) as parent:
        family = wait_for(lambda: pids(tmp_path / "log"))
        parent.kill()
    assert wait_for(lambda: not any(map(psutil.pid_exists, family)), seconds=20)


async def test_a_missing_program_is_named(tmp_path):
    async with open_process("tool", ["no-such-program"], log=tmp_path / "log") as process:
        assert "cannot start no-such-program" in str(await process.exit_fault())


@pytest.mark.slow
async def test_a_worker_answers_and_survives_errors_and_deadlines(tmp_path):
    async with echo_worker(tmp_path) as worker:
        with pytest.raises(RemoteError, match="NeedsTwo: 7: bad") as caught:
            await worker.call("raise", str, timeout=60)
        assert "echo_worker.py" in caught.value.error["traceback"]
        with pytest.raises(Fault, match="took more than"):
            await worker.call("hang", str, timeout=0.05)
        with anyio.move_on_after(0.001):
            await worker.call("x" * 20_000_000, str, timeout=60)
        assert await worker.call("héllo", str, timeout=60) == "héllo"


async def test_a_killed_worker_is_reported_with_the_end_of_its_log(tmp_path):
    with pytest.raises(ExceptionGroup) as caught:
        async with echo_worker(tmp_path) as worker:
            await worker.call("die", str, timeout=60)
    message = describe(caught.value)["message"]
    assert "killed by SIGKILL" in message
    assert message.endswith("last words")
