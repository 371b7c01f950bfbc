"""Tasks, the rules of scoring, and the grader's processes, with a stand-in for desktop-env."""

import math
import time
from pathlib import Path
from types import SimpleNamespace

import anyio
import psutil
import pytest
from support.osworld import (
    DATA,
    INFEASIBLE,
    TOKEN,
    fake_grader,
    needs_data,
    replying,
    write_osworld,
)
from support.runs import stored_episodes, stored_summary
from support.waiting import until

import dart
from dart.actors import Fault
from dart.app import Observer, prepare
from dart.envs import create_provider
from dart.envs.osworld._scripts import command_for
from dart.envs.osworld._tasks import download_urls
from dart.envs.osworld.worker._blame import forgive_metrics
from dart.records import Action, Counts, Rate, Task
from dart.testing import FakeGuest, completion
from dart.testing._server import LoopbackServer

pytestmark = pytest.mark.anyio


def task(score="1", set_up=None, **more):
    steps = [{"type": "execute", "parameters": {"python": set_up}}] if set_up else []
    return {
        "instruction": "Do.",
        "config": steps,
        "evaluator": {"func": "f", "python": score},
    } | more


@pytest.fixture
def anyio_backend():
    return "trio"


@pytest.fixture
def configure(tmp_path, emulator, vllm):
    vllm.reply = replying("finished()")

    def configure(tasks, *overrides):
        defaults = [f"osworld.python={fake_grader(tmp_path)}", "rollout.max_attempts=1"]
        return dart.load_config(
            write_osworld(tmp_path, emulator, vllm, tasks), [*defaults, *overrides]
        )

    return configure


@pytest.mark.slow
@pytest.mark.parametrize(
    ("reply", "upstream", "steps", "infeasible", "solved"),
    [
        ("Action: call_user()", False, 1, 1, 0),
        ("Action: finished()", False, 1, 0, 1),
        ("Action: wait()", False, 3, 0, 1),
        ("babble", False, 3, 0, 1),
        ("Action: finished()", True, 1, 0, 1),
        ("Action: wait()", True, 2, 1, 0),
        ("Action: invented()", True, 2, 1, 0),
        ("Action: click(start_box='here')", True, 1, 1, 0),
        ("babble", True, 1, 1, 0),
    ],
)
async def test_the_rules(configure, vllm, reply, upstream, steps, infeasible, solved):
    vllm.reply = lambda _: completion(reply)
    tasks = {"a": INFEASIBLE, "b": task(), "c": task(proxy=True)}
    summary = await dart.arun(config := configure(tasks, f"osworld.upstream_rules={upstream}"))
    assert summary.by_tag == {
        "infeasible": Rate(2, infeasible, mean_reward=infeasible),
        "other": Rate(2, solved, mean_reward=solved),
        "proxy": Rate(2, solved, mean_reward=solved),
    }
    assert {len(episode.steps) for episode in await stored_episodes(config)} == {steps}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("broken", "complaint"),
    [
        (task("1 / 0"), "division by zero"),
        (task("requests.post(vm + '/setup/launch').ok"), "failed /setup/launch: HTTP 500"),
        (task("None"), "gave None"),
        (task("float('nan')"), "gave nan"),
        (task("os.kill(os.getpid(), 9)"), "killed by SIGKILL"),
        (task("__import__('time').sleep(99)"), "took more than 2 s"),
        (task(set_up="raise OSError('no file')"), "no file"),
        (task(set_up="requests.post(vm + '/setup/launch')"), "failed /setup/launch: HTTP 500"),
        (task(set_up="try: requests.post(vm + '/file')\nexcept OSError: pass"), "failed /file"),
    ],
)
async def test_a_failed_set_up_or_grader_is_a_fault(configure, emulator, broken, complaint):
    class Failing(FakeGuest):
        def answer(self, request):
            if request.path == "/file":
                raise ConnectionError
            return (500, b"no") if request.path == "/setup/launch" else super().answer(request)

    emulator.guest = Failing
    summary = await dart.arun(configure({"bad": broken, "good": task()}, "env.timeout=2"))
    assert (summary.episodes, summary.success_rate) == (Counts(scored=2, fault=2), 1)
    assert complaint in summary.last_fault["message"]
    assert emulator.vms == {}


@pytest.mark.slow
async def test_a_vm_that_dies_during_scoring_gives_no_zero(configure, emulator):
    class Dying(FakeGuest):
        dead = False

        def answer(self, request):
            if self.dead:
                raise ConnectionError
            self.dead = request.path == "/file"
            return super().answer(request)

    emulator.guest = Dying
    with pytest.raises(dart.RemoteError):
        await dart.arun(config := configure({"a": task("requests.post(vm + '/file').ok")}))
    assert (await stored_summary(config)).episodes == Counts(fault=2)


@pytest.mark.slow
async def test_jobs_run_at_once_in_private_folders_and_fresh_processes(configure, tmp_path):
    (tmp_path / "met").mkdir()
    meet = f"""
(folder / 'pid').open('x').write(str(os.getpid()))
met = Path({str(tmp_path / "met")!r})
(met / folder.name).touch()
while len(os.listdir(met)) < 4: __import__('time').sleep(0.02)
"""
    gone = "not Path('/proc', (folder / 'pid').read_text()).exists()"
    config = configure({"a": task(gone, meet)}, "rollout.group_size=4", "env.timeout=30")
    summary = await dart.arun(config)
    assert (summary.episodes, summary.success_rate) == (Counts(scored=4), 1)
    assert list((config.run.dir / "scratch").iterdir()) == []


@pytest.mark.slow
async def test_a_cancelled_job_is_dead_before_its_vm_is_released(configure, emulator, tmp_path):
    hang = f"Path({str(tmp_path / 'pid')!r}).write_text(str(os.getpid()))\nwhile True: pass"
    pid, alive, stop = tmp_path / "pid", [], emulator.stop
    emulator.stop = lambda *ids: alive.append(psutil.pid_exists(int(pid.read_text()))) or stop(*ids)
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(dart.arun, configure({"a": task(set_up=hang)}, "rollout.group_size=1"))
        await until(lambda: pid.exists() and pid.read_text())
        tasks.cancel_scope.cancel()
    assert (alive, emulator.current[TOKEN]) == ([False], 0)


@pytest.mark.slow
async def test_a_download_is_fetched_once_and_before_any_vm(configure, emulator):
    fetched = []
    files = LoopbackServer(lambda _: fetched.append(emulator.starts) or (200, b"gold"))
    url = f"http://127.0.0.1:{files.port}/gold"
    definition = task(f"requests.get({url!r}, stream=True).content == b'gold'")
    definition["evaluator"]["expected"] = {"type": "cloud_file", "path": url, "dest": "gold"}
    summary = await dart.arun(configure({"a": definition}, "rollout.group_size=6"))
    files.close()
    assert (summary.success_rate, fetched) == (1, [0])


@pytest.mark.slow
@pytest.mark.parametrize(("upstream", "changes_until"), [(False, 0), (False, 0.6), (True, 0)])
async def test_settling_waits_for_a_still_screen(configure, emulator, upstream, changes_until):
    looks = []

    class Loading(FakeGuest):
        def answer(self, request):
            looks.append(time.monotonic())
            self._commands = int(looks[-1] - looks[0] > changes_until > 0)
            return super().answer(request)

    emulator.guest = Loading
    settings = [
        f"env.settle_after_reset={1 if upstream else 8}",
        "rollout.group_size=1",
        f"osworld.upstream_rules={upstream}",
    ]
    await dart.arun(configure({"a": INFEASIBLE}, *settings))
    assert looks[-1] - looks[0] >= (1 if upstream else 0.75 + changes_until)
    assert (len(looks) == 2) == upstream


@needs_data
async def test_the_sample_tasks_load(configure):
    files = [
        f"tasks.file={DATA}/osworld/sample_tasks.json",
        f"tasks.root={DATA}/osworld/examples_new",
    ]
    tasks = create_provider(configure(None, *files)).tasks()
    assert len(tasks) == 25
    assert [(t.id[:8], t.unsupported) for t in tasks if t.unsupported] == [
        ("0c825995", "it needs a Google account")
    ]
    assert [sum(tag in t.tags for t in tasks) for tag in ("infeasible", "proxy")] == [2, 4]
    assert all(url.startswith("https://") for task in tasks for url in download_urls(task))


async def test_a_task_that_needs_an_account_is_set_aside(configure):
    google = INFEASIBLE | {"config": [{"type": "googledrive", "parameters": {}}]}
    summary = await dart.arun(configure({"a": INFEASIBLE, "g": google}))
    assert (summary.episodes.scored, summary.set_aside) == (2, {"g": "it needs a Google account"})


async def test_bad_task_files_are_all_named_before_any_vm(configure, emulator, tmp_path):
    config = configure({"gone": {}, "cut": {}, "odd": {"instruction": 3}, "bom": INFEASIBLE})
    folder = tmp_path / "examples" / "os"
    (folder / "gone.json").unlink()
    (folder / "cut.json").write_text('{\n"id": ')
    (folder / "bom.json").write_text((folder / "bom.json").read_text() + "\r\n", "utf-8-sig")
    with pytest.raises(dart.ConfigError) as caught:
        await dart.arun(config)
    places = [problem.partition(": ")[0] for problem in caught.value.problems]
    assert places == [f"{folder}/gone.json", f"{folder}/cut.json:2", f"{folder}/odd.json"]
    assert emulator.starts == 0


async def test_a_step_that_the_grader_lacks_costs_only_its_task(configure, emulator):
    odd = task(config=[{"type": "teleport", "parameters": {}}])
    with pytest.raises(dart.ConfigError, match=r"os/odd\.json: .*_teleport_setup.*osworld\.python"):
        await dart.arun(configure({"odd": odd}))
    assert emulator.starts == 0
    summary = await dart.arun(configure({"good": task(), "odd": odd}))
    assert (summary.episodes.scored, list(summary.set_aside), emulator.starts) == (2, ["odd"], 2)


@pytest.mark.slow
async def test_what_the_agent_closed_is_scored_and_what_the_network_lost_is_not(
    configure, emulator
):
    class Closed(FakeGuest):
        def answer(self, request):
            return (500, b"none") if request.path == "/window_size" else super().answer(request)

    emulator.guest = Closed
    hub = LoopbackServer(lambda _: (503, b"later"))
    swallowed = "exec('try: {}\\nexcept OSError: pass') or 0"
    by_urllib = f'__import__("urllib.request").request.urlopen("{hub.url}")'
    tasks = {
        "window": task("requests.post(vm + '/window_size').json()['width']"),
        "folder": task("requests.post(vm + '/list_directory').json()['children']"),
        "urllib": task(swallowed.format(by_urllib)),
        "requests": task(swallowed.format(f'requests.get("{hub.url}", stream=True)')),
    }
    await dart.arun(config := configure(tasks, "rollout.group_size=1"))
    hub.close()
    rewards = {one.task_id: one.reward for one in await stored_episodes(config)}
    assert rewards == {"window": 0, "folder": 0, "urllib": None, "requests": None}


def test_upstreams_rules_type_at_its_pace():
    typing = Action("type", text="ab\n")
    assert command_for(typing, (9, 9), upstream=True)[2].partition("False; ")[2].splitlines() == [
        "pyautogui.write('ab', interval=0.1)",
        "time.sleep(0.5)",
        "pyautogui.press('enter')",
    ]


def test_the_history_that_no_task_names_is_downloaded_ahead():
    step = {"type": "update_browse_history", "parameters": {}}
    [url] = download_urls(Task("a", task(config=[step])))
    assert url.endswith("/history_empty.sqlite?download=true")


def test_a_metric_is_forgiven_only_for_the_agents_result(tmp_path):
    (tmp_path / "gold").write_text("1")
    (tmp_path / "spoiled").write_text("x")
    gold = str(tmp_path / "gold")
    env = SimpleNamespace(metric=[lambda *files: sum(int(Path(one).read_text()) for one in files)])
    forgive_metrics(env)
    [metric] = env.metric
    spoiled = str(tmp_path / "spoiled")
    assert [metric(gold, gold), metric(None, gold), metric(spoiled, gold)] == [2, 0, 0]
    with pytest.raises(ValueError, match="invalid literal"):
        metric(gold, spoiled)


@pytest.mark.slow
async def test_scoring_waits_for_a_late_save(configure, emulator):
    class Slow(FakeGuest):
        saved_at = math.inf

        def answer(self, request):
            if request.path == "/setup/execute":
                self.saved_at = time.monotonic() + 1.5
            if request.path == "/file":
                return 200, b"new" if time.monotonic() > self.saved_at else b"old"
            return super().answer(request)

    emulator.guest = Slow
    save = {"command": ["python", "-c", "import pyautogui; pyautogui.hotkey('ctrl', 's')"]}
    pressed = f"requests.post(vm + '/setup/execute', json={save!r})"
    definition = task(f"{pressed} and requests.post(vm + '/file').text == 'new'")
    definition["evaluator"]["result"] = {"type": "vm_file", "path": "a.xlsx"}
    assert (await dart.arun(configure({"a": definition}))).success_rate == 1


async def test_a_vm_that_the_server_has_forgotten_is_named(configure, emulator):
    stop = emulator.stop
    emulator.stop = lambda *ids: stop(*ids) and (404, {"message": "unknown emulator"})
    await dart.arun(config := configure({"a": INFEASIBLE}))
    assert (config.run.dir / "logs" / "dart.jsonl").read_text().count("is still running") == 2


async def test_preparing_goes_on_past_a_dead_link(configure):
    files = LoopbackServer(lambda request: (404 if request.path == "/dead" else 200, b"gold"))
    tasks = {name: task() for name in ("dead", "alive")}
    for name, definition in tasks.items():
        url = f"http://127.0.0.1:{files.port}/{name}"
        definition["evaluator"]["expected"] = {"type": "cloud_file", "path": url, "dest": "gold"}
    with pytest.raises(Fault, match=r"\ndead: .*404"):
        await prepare(config := configure(tasks), Observer())
    files.close()
    assert b"gold" in [path.read_bytes() for path in config.osworld.cache.glob("downloads/*")]
