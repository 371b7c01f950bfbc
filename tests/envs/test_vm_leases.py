"""Whole runs against the emulator server's protocol."""

import json
import signal
import threading
import time

import anyio
import pytest
from support.osworld import INFEASIBLE, TOKEN, replying, write_osworld
from support.runs import run_dart, start_dart, status, stored_summary
from support.waiting import until, wait_for

import dart
from dart.records import Counts
from dart.testing import EmulatorServer, FakeGuest

pytestmark = pytest.mark.anyio


@pytest.fixture
def configure(tmp_path, emulator, vllm):
    vllm.reply = replying("click(start_box='(1,2)')", "call_user()")
    return lambda *overrides: dart.load_config(write_osworld(tmp_path, emulator, vllm), overrides)


def messages(tmp_path, event):
    lines = map(json.loads, (tmp_path / "run" / "logs" / "dart.jsonl").read_text().splitlines())
    return [line["message"] for line in lines if line["event"] == event]


def intercept(emulator, path, act):
    """`act` gets a function that gives the server's own answer."""
    answer = emulator.answer
    emulator.answer = lambda r: act(lambda: answer(r)) if r.path == path else answer(r)


@pytest.mark.slow
def test_the_whole_training_list_within_a_small_quota(tmp_path, emulator, vllm):
    vllm.reply, emulator.boot_seconds = replying("call_user()"), 0.1
    config = write_osworld(tmp_path, emulator, vllm, {f"t{n}": INFEASIBLE for n in range(181)})
    result = run_dart("run", config, "--set=rollout.group_size=2", cwd=tmp_path)
    counts = status(tmp_path / "run")["episodes"]
    assert counts == {"scored": 362, "fault": 0, "cancelled": 0, "running": 0}
    assert (emulator.most_at_once, emulator.starts, emulator.refusals) == (4, 362, 0)
    assert emulator.vms == {}
    assert result.stdout.count("Running 4 VMs at once, not 20") == 1
    assert not (tmp_path / "cache").exists()  # no task needed the grader
    stored = b"".join(path.read_bytes() for path in tmp_path.glob("run/**/*") if path.is_file())
    assert TOKEN.encode() not in stored + result.stdout.encode()
    assert b"someone-else" not in stored


@pytest.mark.slow
async def test_servers_add_up_and_boots_are_bounded_on_each(configure, emulator):
    booting, most = [], []

    def count(answer):
        booting.append(1)
        most.append(len(booting))
        try:
            return answer()
        finally:
            booting.pop()

    intercept(emulator, "/start_emulator", count)
    with EmulatorServer({TOKEN: 2}, boot_seconds=0.3) as second:
        emulator.boot_seconds = 0.3
        urls = f"env.urls={emulator.url},{second.url}"
        summary = await dart.arun(configure(urls, "env.max_starting=2", "rollout.group_size=8"))
    assert (summary.episodes, max(most), second.most_at_once) == (Counts(scored=8), 2, 2)
    assert emulator.vms == second.vms == {}


async def test_anothers_vms_lower_the_quota_and_are_left_alone(configure, emulator, tmp_path):
    theirs = {emulator.start(TOKEN)[1]["data"]["emulator_id"] for _ in range(3)}
    assert (await dart.arun(configure())).episodes == Counts(scored=2)
    assert set(emulator.vms) == theirs
    assert "of which 3 is otherwise in use" in messages(tmp_path, "quota")[0]


@pytest.mark.slow
@pytest.mark.parametrize("status", [429, 500])
async def test_a_refused_start_is_repeated_and_is_no_fault(configure, emulator, status):
    refusals = [(status, {"message": "no", "code": status})] * 3
    intercept(emulator, "/start_emulator", lambda answer: refusals.pop() if refusals else answer())
    assert (await dart.arun(configure())).episodes == Counts(scored=2)


@pytest.mark.slow
@pytest.mark.parametrize("status", [429, 500])
async def test_vms_that_never_start_give_no_success_rate(configure, emulator, status):
    intercept(emulator, "/start_emulator", lambda _: (status, {"message": "no KVM"}))
    with pytest.raises(dart.RemoteError, match="stayed down" if status == 500 else None) as caught:
        await dart.arun(config := configure("run.outage_timeout=0.5", "rollout.max_attempts=1"))
    assert "no KVM" in caught.value.error["cause"]["message"]
    assert (await stored_summary(config)).success_rate is None


async def test_a_start_that_was_cancelled_is_released(configure, emulator):
    emulator.boot_seconds = 0.5
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(dart.arun, configure())
        await until(lambda: emulator.starts == 2)
        tasks.cancel_scope.cancel()
    assert (emulator.current[TOKEN], emulator.vms) == (0, {})


@pytest.mark.slow
async def test_a_start_that_timed_out_is_released(configure, emulator):
    def slow_once(answer):
        emulator.boot_seconds = 0 if emulator.starts else 2
        return answer()

    intercept(emulator, "/start_emulator", slow_once)
    summary = await dart.arun(configure("osworld.boot_timeout=0.7", "env.max_concurrent=1"))
    assert summary.episodes == Counts(scored=2, fault=1)
    assert (emulator.current[TOKEN], emulator.vms) == (0, {})


async def test_a_failed_stop_is_repeated_and_a_404_counts_as_stopped(configure, emulator):
    answers = [lambda answer: answer() and (404, {"message": "gone"}), lambda _: (500, {})]
    intercept(
        emulator, "/stop_emulator", lambda answer: answers.pop()(answer) if answers else answer()
    )
    assert (await dart.arun(config := configure())).episodes == Counts(scored=2)
    assert emulator.vms == {}
    assert json.loads((config.run.dir / "vms.json").read_text())[emulator.url]["vms"] == []


@pytest.mark.slow
@pytest.mark.parametrize("failure", ["dropped", "exit code", "500"])
async def test_an_action_that_may_have_happened_is_not_sent_again(configure, emulator, failure):
    guests = []

    class Failing(FakeGuest):
        actions = 0

        def answer(self, request):
            if request.path == "/execute":
                guests.extend([self] if not self.actions else [])
                self.actions += 1
                if self is guests[0] and failure == "dropped":
                    raise ConnectionError
                if self is guests[0]:
                    return (500, {}) if failure == "500" else (200, {"returncode": 1, "error": "X"})
            return super().answer(request)

    emulator.guest = Failing
    assert (await dart.arun(configure())).episodes == Counts(scored=2, fault=1)
    assert [guest.actions for guest in guests] == [1, 1, 1]


async def test_a_cut_off_screenshot_is_taken_again(configure, emulator):
    class Cutting(FakeGuest):
        cut = False

        def answer(self, request):
            status, body = super().answer(request)
            self.cut = request.path == "/screenshot" and not self.cut
            return status, body[:-20] if self.cut else body

    emulator.guest = Cutting
    assert (await dart.arun(configure())).episodes == Counts(scored=2)


def crash_while_booting(tmp_path, emulator, vllm, boots):
    """Leaves one VM in use and `boots` under way, which end when the returned event is set."""
    may_boot, arrived = threading.Event(), []

    def guest():
        arrived.append(1)
        if 1 < len(arrived) <= 1 + boots:
            may_boot.wait(60)
        return FakeGuest()

    emulator.guest, vllm.reply = (
        guest,
        lambda request: may_boot.wait(60) and replying("call_user()")(request),
    )
    config = write_osworld(tmp_path, emulator, vllm)
    with start_dart(
        "run", config, f"--set=rollout.group_size={1 + boots}", cwd=tmp_path
    ) as process:
        wait_for(lambda: vllm.requests and len(arrived) == 1 + boots)
        process.kill()
    return config, may_boot


@pytest.mark.slow
@pytest.mark.parametrize("still_booting", [False, True])
def test_a_resume_stops_this_runs_vms_and_no_older_one(tmp_path, emulator, vllm, still_booting):
    older = emulator.start(TOKEN)[1]["data"]["emulator_id"]
    config, may_boot = crash_while_booting(tmp_path, emulator, vllm, boots=2)
    vllm.reply = replying("call_user()")
    if still_booting:
        threading.Timer(3, may_boot.set).start()
    else:
        may_boot.set()
        wait_for(lambda: len(emulator.vms) == 4)
    assert dart.run(dart.load_config(config)).episodes.scored == 3
    assert (list(emulator.vms), emulator.current[TOKEN]) == ([older], 1)


@pytest.mark.slow
@pytest.mark.parametrize("late", [False, True])
def test_a_vm_in_doubt_is_reported_and_left(tmp_path, emulator, vllm, late):
    config, may_boot = crash_while_booting(tmp_path, emulator, vllm, boots=1)
    may_boot.set()
    wait_for(lambda: len(emulator.vms) == 2)
    stranger = emulator.start(TOKEN)[1]["data"]["emulator_id"]
    emulator.vms[stranger]["start_time"] = time.time() + (1000 if late else 0)
    dart.run(dart.load_config(config))
    assert stranger in emulator.vms
    assert len(emulator.vms) == (1 if late else 2)  # two in one start's window: either may be ours
    assert stranger in messages(tmp_path, "in_doubt")[0]


@pytest.mark.slow
async def test_a_server_whose_boots_fail_loses_its_work_to_another(configure, emulator):
    intercept(emulator, "/start_emulator", lambda _: (500, {"message": "no KVM"}))
    with EmulatorServer({TOKEN: 1}) as sound:
        config = configure(f"env.urls={emulator.url},{sound.url}", "rollout.group_size=6")
        assert (await dart.arun(config)).episodes == Counts(scored=6)


@pytest.mark.slow
def test_a_vm_is_not_claimed_while_this_runs_own_still_boots(tmp_path, emulator, vllm):
    config, may_boot = crash_while_booting(tmp_path, emulator, vllm, boots=1)
    stranger = emulator.start(TOKEN)[1]["data"]["emulator_id"]
    vllm.reply = replying("call_user()")
    threading.Timer(2, may_boot.set).start()
    dart.run(dart.load_config(config))
    assert stranger in emulator.vms
    assert all(name in messages(tmp_path, "in_doubt")[0] for name in emulator.vms)


@pytest.mark.slow
def test_a_vm_of_the_old_token_is_named_and_blocks_nothing(tmp_path, emulator, vllm):
    config, may_boot = crash_while_booting(tmp_path, emulator, vllm, boots=0)
    may_boot.set()
    assert dart.run(dart.load_config(config, ["env.token=someone-else"])).state == "finished"
    assert next(iter(emulator.vms)) in messages(tmp_path, "in_doubt")[0]


@pytest.mark.slow
def test_a_closed_terminal_leaks_no_vm(tmp_path, emulator, vllm):
    config = write_osworld(tmp_path, emulator, vllm)
    inherited = signal.signal(signal.SIGHUP, signal.SIG_DFL)  # the tests may run under nohup
    with start_dart("run", config, "--set=env.settle_after_reset=400", cwd=tmp_path) as process:
        signal.signal(signal.SIGHUP, inherited)
        wait_for(lambda: len(emulator.vms) == 2)
        process.send_signal(signal.SIGHUP)
        assert (process.wait(60), emulator.vms) == (130, {})
