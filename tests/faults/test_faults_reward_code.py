"""A separate reward that uses signals, forks, hangs or keeps state, through whole runs."""

import signal
import subprocess
import sys
import textwrap
import uuid
from contextlib import suppress
from pathlib import Path

import anyio
import psutil
import pytest
from support.own import write_own
from support.runs import run_dart, start_dart, status, stored_episodes
from support.waiting import until, wait_for

import dart
from dart.gateway.rewards._activity import ProcessTree
from dart.store import RunFolder

AGENT = """
import multiprocessing, os, signal, subprocess, sys, time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
import httpx

HERE = Path(__file__).parent

async def agent(task, endpoint):
    async with httpx.AsyncClient(verify=False) as client:
        await client.post(
            endpoint.base_url + "/chat/completions",
            json={"messages": [{"role": "user", "content": "Hi"}]},
            headers={"Authorization": "Bearer " + endpoint.api_key},
        )
    return answer_to(task)

def answer_to(task):
    return task["id"]
"""
ALARM = """
from signal import alarm

class Late(Exception):
    def __init__(self, why): super().__init__(why)

def ring(number, frame): raise Late("too late")

def reward(task, answer):
    try:
        signal.signal(signal.SIGALRM, ring)
        alarm(5) if answer == "a" else signal.setitimer(signal.ITIMER_REAL, 0.05)
        while answer == "b":
            pass
        alarm(0)
        return 1
    except Late:
        return 0.5
    except Exception:
        return 0
"""
PLACES = pytest.mark.parametrize("place", ["worker", "dart"])


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture
def write(tmp_path, vllm, monkeypatch):
    """Write a project with this reward, for the tasks a and b, and return its config file."""
    name = f"mine_{uuid.uuid4().hex}"
    monkeypatch.setattr(sys, "path", list(sys.path))

    def write(reward, *settings):
        (tmp_path / f"{name}.py").write_text(AGENT + textwrap.dedent(reward))
        text = "\n".join([f'agent.reward = "{name}:reward"', "rollout.max_attempts = 1", *settings])
        file = write_own(tmp_path, vllm, rows=[{"id": "a"}, {"id": "b"}], text=text)
        file.write_text(file.read_text().replace("support.own:agent", f"{name}:agent"))
        return file

    yield write
    sys.modules.pop(name, None)


@pytest.fixture
def play(write):
    async def play(reward, *settings):
        """Return each task's rewards or faults, and what dart said of the reward's place."""
        config = dart.load_config(write(reward, *settings))
        events = []
        with suppress(dart.RemoteError):  # a run with only faults fails
            await dart.arun(config, on_event=events.append)
        outcomes = {"a": [], "b": []}
        for episode in await stored_episodes(config):
            outcome = episode.fault["message"] if episode.fault else episode.reward
            outcomes[episode.task_id].append(outcome)
        return outcomes, [event.message for event in events if event.kind == "reward_process"]

    return play


def is_gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def pids_in(folder):
    return [int(file.stem) for file in folder.glob("*.pid")]


@pytest.mark.anyio
@pytest.mark.parametrize(
    ("anyio_backend", "place"),
    [("asyncio", "dart"), ("trio", "dart"), ("trio", "worker"), ("asyncio", "auto")],
)
async def test_a_rewards_own_alarm_works(play, place):
    outcomes, told = await play(ALARM, f'agent.reward_process = "{place}"')
    assert (outcomes, told) == ({"a": [1, 1], "b": [0.5, 0.5]}, [])


@pytest.mark.slow
@pytest.mark.anyio
@pytest.mark.parametrize("place", ["auto", "dart"])
async def test_the_real_math_verify_scores_a_right_answer_1(play, place):
    pytest.importorskip("math_verify")
    reward = r"""
        from math_verify import parse, verify
        def reward(task, answer):
            return verify(parse(r"$\frac{1}{2}$"), parse("$0.5$" if answer == "a" else "$0.6$"))
    """
    outcomes, told = await play(reward, f'agent.reward_process = "{place}"')
    assert (outcomes, told) == ({"a": [1, 1], "b": [0, 0]}, [])


@pytest.mark.slow
@pytest.mark.anyio
async def test_a_tower_of_powers_is_one_fault_and_its_processes_are_killed(play, tmp_path):
    reward = """
        def reward(task, answer):
            try:
                (HERE / "once").touch(exist_ok=False)
            except FileExistsError:
                return 1
            child = subprocess.Popen(["sleep", "60"], start_new_session=True)
            for pid in (child.pid, os.getpid()):
                (HERE / f"{pid}.pid").touch()
            return eval("9**9**9")
    """
    outcomes, _ = await play(reward, "env.timeout = 2")
    [fault] = [one for one in outcomes["a"] + outcomes["b"] if one != 1]
    assert fault.endswith(":reward took more than 2 s")
    assert len(outcomes["a"] + outcomes["b"]) == 4
    assert [is_gone(pid) for pid in pids_in(tmp_path)] == [True, True]


@pytest.mark.anyio
@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("os.kill(os.getpid(), 9)", "the reward's process was killed by SIGKILL"),
        ("os.killpg(0, 9)", "the reward's process was lost"),
        ("os._exit(3)", "the reward's process exited with code 3"),
        ("sys.exit('no answer')", "no answer"),
        ("raise KeyboardInterrupt('mine')", "mine"),
        ("raise ValueError(os.environ['SECRET_OF_RUN'])", "***"),
        ("return 'yes'", "the reward is 'yes', which is not a finite number"),
    ],
)
async def test_a_reward_that_fails_costs_only_its_own_episodes(play, monkeypatch, line, message):
    monkeypatch.setenv("SECRET_OF_RUN", "sk-0123456789")
    reward = f"def reward(task, answer):\n  if answer == 'b': {line}\n  return 1"
    outcomes, _ = await play(reward, 'policy.api_key = "${SECRET_OF_RUN}"')
    assert outcomes["a"] == [1, 1]
    assert [one[: len(message)] for one in outcomes["b"]] == [message] * 2


@pytest.mark.anyio
@pytest.mark.parametrize(
    ("reward", "reason"),
    [
        (
            """
            NOTES = {}
            def answer_to(task): return NOTES.setdefault(task["id"], "noted")
            def reward(task, answer): return float(NOTES.get(task["id"]) == answer)
            """,
            "NOTES is an empty dict",
        ),
        (
            """
            STATE = {"ready": False}
            def answer_to(task): return STATE.update(ready=True) or ""
            def reward(task, answer): return float(STATE["ready"])
            """,
            "STATE has changed since it was imported",
        ),
        (
            "def answer_to(task): return lambda: 1\ndef reward(task, answer): return answer()",
            "the answer holds a function",
        ),
        (
            "async def grade(): return 1\ndef reward(task, answer): return grade()",
            "it gives something to await",
        ),
        (
            "(HERE / 'once').touch(exist_ok=False)\ndef reward(task, answer): return 1",
            "a second import gave FileExistsError",
        ),
        (
            """
            import anyio.from_thread
            def reward(task, answer): return anyio.from_thread.run_sync(lambda: 1)
            """,
            "uses from_thread",
        ),
    ],
    ids=["empty", "changed", "answer", "awaitable", "import", "loop"],
)
async def test_a_reward_that_needs_darts_process_stays_there_and_says_so(play, reward, reason):
    outcomes, [told] = await play(reward)
    assert outcomes == {"a": [1, 1], "b": [1, 1]}
    assert reason in told
    assert "agent.reward_process" in told


@pytest.mark.anyio
async def test_state_is_shared_through_a_module_that_is_imported_late(play, tmp_path):
    name = f"late_{uuid.uuid4().hex}"
    (tmp_path / f"{name}.py").write_text("is_ready = False")
    reward = f"""
        def answer_to(task):
            import {name}
            {name}.is_ready = True
            return ""
        def reward(task, answer):
            import {name}
            return {name}.is_ready
    """
    outcomes, [told] = await play(reward)
    assert outcomes == {"a": [1, 1], "b": [1, 1]}
    assert "is_ready has changed since it was imported" in told


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
@pytest.mark.parametrize(
    "work",
    [
        "subprocess.run([sys.executable, '-S', '-c', SPIN])",
        "ThreadPoolExecutor().submit(exec, SPIN).result()",
    ],
    ids=["subprocess", "thread"],
)
def test_a_worker_wants_a_core_while_its_child_or_thread_computes(tmp_path, work):
    script = f"""
import os, subprocess, sys
from concurrent.futures import ThreadPoolExecutor
SPIN = "import os\\nprint(flush=True)\\nwhile not os.path.exists('stop'): pass"
{work}
input()
"""
    processes = ProcessTree()
    processes.refresh()
    with subprocess.Popen([sys.executable, "-c", script], cwd=tmp_path, stdin=-1, stdout=-1) as one:
        try:
            one.stdout.readline()
            main_thread = Path(f"/proc/{one.pid}/task/{one.pid}/stat")
            wait_for(lambda: ") S " in main_thread.read_text())
            processes.refresh()
            wait_for(lambda: processes.is_computing(one.pid))
        finally:
            (tmp_path / "stop").touch()
        wait_for(lambda: not processes.is_computing(one.pid))
        one.communicate(b"\n")


@pytest.mark.anyio
async def test_a_reward_that_counts_its_calls_counts_each_once(play):
    reward = "CALLS = [0]\ndef reward(task, answer):\n  CALLS[0] += 1\n  return CALLS[0]"
    outcomes, [told] = await play(reward)
    assert sorted(outcomes["a"] + outcomes["b"]) == [1, 2, 3, 4]
    assert "CALLS changes when it is called" in told


@pytest.mark.anyio
async def test_the_setting_sends_a_reward_with_state_to_workers(play):
    reward = """
        SEEN = []
        async def reward(task, answer): return os.getpid()
    """
    outcomes, told = await play(reward, 'agent.reward_process = "worker"')
    assert told == []
    assert psutil.Process().pid not in outcomes["a"] + outcomes["b"]
    assert all(is_gone(int(pid)) for pid in outcomes["a"] + outcomes["b"])


@pytest.mark.anyio
async def test_rewards_wait_at_the_same_time_and_what_they_print_is_shown(play, capsys):
    reward = """
        import threading
        threading.Thread(target=time.sleep, args=[5], name="helper", daemon=True).start()

        def reward(task, answer):
            (HERE / f"{os.getpid()}.pid").touch()
            while len(list(HERE.glob("*.pid"))) < 4:
                time.sleep(0.01)
            print("scored", answer)
            return any(thread.name == "helper" for thread in threading.enumerate())
    """
    outcomes, told = await play(reward, "env.max_concurrent = 4", "env.timeout = 30")
    assert (outcomes, told) == ({"a": [1, 1], "b": [1, 1]}, [])
    assert capsys.readouterr().out.count("scored a\n") == 2


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
@pytest.mark.anyio
async def test_a_thread_that_compiled_code_starts_at_import_is_in_the_worker(play):
    reward = """
        import ctypes
        libc = ctypes.CDLL(None)
        if "dart.gateway.rewards" in sys.orig_argv:  # and not in the tests' own process
            libc.pthread_create(ctypes.byref(ctypes.c_ulong()), None, libc.pause, None)

        def reward(task, answer):
            return len(os.listdir("/proc/self/task")) > 1
    """
    assert await play(reward) == ({"a": [1, 1], "b": [1, 1]}, [])


@pytest.mark.anyio
async def test_a_killed_template_is_restarted_and_blames_no_task(write, tmp_path):
    reward = """
        def reward(task, answer):
            (HERE / f"{os.getpid()}.pid").touch()
            while not (HERE / "go").exists():
                time.sleep(0.01)
            return 1
    """

    async def kill_the_template():
        await until(lambda: pids_in(tmp_path))
        worker = psutil.Process(pids_in(tmp_path)[0])
        worker.parent().parent().kill()
        await until(lambda: is_gone(worker.pid))
        (tmp_path / "go").touch()

    async with anyio.create_task_group() as tasks:
        tasks.start_soon(kill_the_template)
        summary = await dart.arun(dart.load_config(write(reward)))
    assert (summary.episodes.scored, summary.success_rate) == (4, 1)


@pytest.mark.slow
@PLACES
def test_ctrl_c_while_a_reward_sleeps_exits_with_130(write, tmp_path, place):
    reward = """
        def reward(task, answer):
            with ProcessPoolExecutor(1) as pool:
                (HERE / f"{pool.submit(os.getpid).result()}.pid").touch()
                pool.submit(time.sleep, 600).result()
    """
    config = write(reward, f'agent.reward_process = "{place}"')
    with start_dart("run", config, cwd=tmp_path) as process:
        wait_for(lambda: pids_in(tmp_path))
        process.send_signal(signal.SIGINT)
        assert process.wait(60) == 130
    wait_for(lambda: all(map(is_gone, pids_in(tmp_path))))


@pytest.mark.slow
@PLACES
def test_terminating_a_process_does_not_stop_the_run(write, tmp_path, place):
    reward = """
        def reward(task, answer):
            child = multiprocessing.Process(target=time.sleep, args=[600])
            child.start()
            child.terminate()
            child.join()
            return 1
    """
    config = write(reward, f'agent.reward_process = "{place}"')
    assert run_dart("run", config, cwd=tmp_path, timeout=60).returncode == 0
    assert status(tmp_path / "run")["episodes"]["scored"] == 4


@pytest.mark.slow
@PLACES
def test_a_kept_pool_dies_with_a_killed_run_which_then_resumes(write, tmp_path, place):
    reward = """
        POOL = ProcessPoolExecutor(1)
        def reward(task, answer):
            (HERE / f"{POOL.submit(os.getpid).result()}.pid").touch()
            while not (HERE / "go").exists():
                time.sleep(0.01)
            return 1
    """
    config = write(reward, f'agent.reward_process = "{place}"')
    with start_dart("run", config, cwd=tmp_path) as process:
        wait_for(lambda: pids_in(tmp_path))
        process.kill()
        process.wait()
    assert not RunFolder(tmp_path / "run").is_live()
    wait_for(lambda: all(map(is_gone, pids_in(tmp_path))))
    (tmp_path / "go").touch()
    assert run_dart("run", config, cwd=tmp_path, timeout=60).returncode == 0
    assert status(tmp_path / "run")["episodes"]["scored"] == 4


@pytest.mark.slow
def test_a_reward_that_freezes_dart_cannot_keep_it_from_exiting(write, tmp_path):
    reward = "def reward(task, answer): return eval('9**9**9')"
    config = write(reward, 'agent.reward_process = "dart"', "env.timeout = 1")
    ended = run_dart("run", config, cwd=tmp_path, timeout=200)
    assert ended.returncode == -signal.SIGVTALRM
    assert " in reward\n" in ended.stderr


@pytest.mark.slow
def test_a_breakpoint_in_a_reward_works_under_try(write, tmp_path):
    config = write("def reward(task, answer):\n  breakpoint()\n  return 1")
    with start_dart("try", config, cwd=tmp_path, stdin=-1) as process:
        printed, _ = process.communicate("p answer * 3\nc\n", timeout=60)
    assert (process.returncode, "'aaa'" in printed) == (0, True)
