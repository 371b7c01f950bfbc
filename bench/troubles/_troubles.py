"""The troubles. Each is prepared before the first start, strikes at a moment, or does both."""

import os
import pty
import shutil
import signal
import subprocess
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

import psutil
import pytest
from support.disks import fill, small_disk

from dart.testing import FakeVllm, error

from ._stage import KINDS, Stage

OWN_AGENTS = ("command", "function")
_DISK_MIB = 300  # dart does not start with less than 256 free
Strike = Callable[[], bool]
"""Does the harm while dart runs, and mends what lasts for a while. False asks for another try."""


@dataclass(frozen=True)
class Trouble:
    name: str
    prepare: Callable[[Stage, str], Strike | None]
    """Takes the stage and the trouble's name, and gives what to do at the moment, if anything."""
    kinds: tuple[str, ...] = KINDS
    """The kinds of run that it can happen to."""
    family: str = ""
    """No run has two troubles of one family."""


def at_the_moment(harm: Callable[[Stage], bool]) -> Callable[[Stage, str], Strike]:
    """Make a trouble that needs no preparation, and has struck once `harm` gives True."""

    def strike(stage: Stage, name: str) -> bool:
        has_struck = harm(stage)
        if has_struck:
            stage.note_struck(name)
        return has_struck

    return lambda stage, name: partial(strike, stage, name)


def reward_habit(stage: Stage, name: str) -> Strike:
    """Turn on a habit of `user/careless_reward.py`, which itself notes that it struck."""

    def strike() -> bool:
        (stage.folder / "armed" / name).touch()
        return True

    return strike


def suspend(stage: Stage) -> bool:
    stage.process.send_signal(signal.SIGSTOP)
    time.sleep(4)  # twice the agents' timeout
    stage.process.send_signal(signal.SIGCONT)
    return True


def press_ctrl_c(stage: Stage) -> bool:
    stage.excused_exits.add(130)
    os.killpg(stage.process.pid, signal.SIGINT)  # a terminal signals the whole job
    return True


def kill(stage: Stage) -> bool:
    stage.excused_exits.add(-signal.SIGKILL)
    stage.process.kill()
    return True


def full_disk(stage: Stage, name: str) -> Strike | None:
    def harm(stage: Stage) -> bool:
        stage.excused_exits.add(1)
        filler = fill(stage.disk)
        # Keep it full for 3 s, though the run frees a little whenever an episode ends.
        with filler.open("ab", buffering=0) as file:
            for _ in range(600):
                with suppress(OSError):
                    file.write(bytes(2**20))
                time.sleep(0.005)
        filler.unlink()
        return True

    try:
        stage.stack.enter_context(small_disk(stage.disk, _DISK_MIB))
    except pytest.skip.Exception:  # mounting is not allowed here, so this never strikes
        return None
    return at_the_moment(harm)(stage, name)


def hang_replica(stage: Stage) -> bool:
    replica = max(stage.replicas, key=lambda one: len(one.requests))
    replica.awake.clear()
    time.sleep(7)  # longer than policy.timeout
    replica.awake.set()
    return replica.hung_requests > 0


def use_up_files(stage: Stage) -> bool:
    """Let dart open no further file for a while, as if the user's code had leaked them all."""
    stage.excused_exits.add(1)
    process = psutil.Process(stage.process.pid)
    soft, hard = process.rlimit(psutil.RLIMIT_NOFILE)
    process.rlimit(psutil.RLIMIT_NOFILE, (process.num_fds() - 4, hard))
    time.sleep(2)
    with suppress(psutil.NoSuchProcess):
        process.rlimit(psutil.RLIMIT_NOFILE, (soft, hard))
    return True


def in_the_shell(line: str) -> Callable[[Stage, str], None]:
    """Make a trouble that every start inherits from its shell."""

    def prepare(stage: Stage, name: str) -> None:
        stage.shell_lines.append(line)
        stage.note_struck(name)

    return prepare


def broken_pipe(stage: Stage, name: str) -> Strike:
    reading, stage.output = os.pipe()
    stage.stack.callback(os.close, stage.output)
    reader = stage.stack.enter_context(os.fdopen(reading, "rb"))

    def harm(_: Stage) -> bool:
        reader.close()
        return True

    return at_the_moment(harm)(stage, name)


def stopped_terminal(stage: Stage, name: str) -> Strike:
    """Press Ctrl-S on the run's terminal, and never Ctrl-Q."""
    keyboard, stage.output = pty.openpty()
    stage.variables["TERM"] = "xterm"

    def show() -> None:
        with suppress(OSError):  # the terminal was closed
            while os.read(keyboard, 2**16):
                pass

    screen = threading.Thread(target=show, daemon=True)
    screen.start()
    stage.stack.callback(os.close, keyboard)
    stage.stack.callback(screen.join, 5)
    stage.stack.callback(os.close, stage.output)
    return at_the_moment(lambda _: os.write(keyboard, b"\x13") == 1)(stage, name)


def proxy(stage: Stage, name: str) -> None:
    server = stage.stack.enter_context(FakeVllm())
    server.outage = error(502, "the proxy cannot reach that host")
    stage.variables |= {"HTTP_PROXY": server.url, "http_proxy": server.url}
    stage.note_struck(name)


def delete(file: str, stage: Stage) -> bool:
    """Move a file to the trash, from which the user restores it when dart asks for it."""
    stage.excused_exits.add(1)
    stage.deleted.append(file)
    (stage.run / file).rename(stage.disk / file)
    return True


def resume_a_copy(stage: Stage) -> bool:
    """Copy the folder and resume the copy, while each of the live run's VMs waits for the model."""
    stage.held_calls = 0
    stage.answering.clear()
    try:
        time.sleep(1)
        if not _comes_true(lambda: stage.held_calls >= len(stage.emulator.vms) > 0, 3):
            return False
        in_use = set(stage.emulator.vms)
        _play_copy(stage)
        stopped = in_use - set(stage.emulator.vms)
        # A live run that another trouble is stopping gives up its VMs itself.
        if stopped and not stage.excused_exits:
            stage.violations.append(f"the copy stopped {len(stopped)} VMs of the live run")
        return True
    finally:
        stage.answering.set()


def _play_copy(stage: Stage) -> None:
    """Run the copy up to its first model call, unless it is refused, and then press Ctrl-C."""
    copy = stage.folder / "copy"
    with suppress(shutil.Error):  # a temporary file went away, which `cp -r` also gets over
        shutil.copytree(stage.run, copy)
    with FakeVllm(lambda _: server.hang()) as server:
        settings = [f"run.dir={copy}", f"policy.urls={server.url}"]
        process = stage.launch(*settings, output=stage.transcript)
        _comes_true(lambda: server.requests or process.poll() is not None, 15)
        process.send_signal(signal.SIGINT)
        try:
            process.wait(30)
        except subprocess.TimeoutExpired:
            stage.violations.append("hang: the copy was still running 30 s after Ctrl-C")
            process.kill()
            process.wait()


def _comes_true(condition: Callable[[], object], seconds: float) -> bool:
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() >= deadline:
            return False
        time.sleep(0.05)
    return True


TROUBLES = [
    Trouble("reward-alarm", reward_habit, OWN_AGENTS),
    Trouble("reward-hangs", reward_habit, OWN_AGENTS),
    Trouble("reward-tower", reward_habit, OWN_AGENTS),
    Trouble("reward-killed", reward_habit, OWN_AGENTS),
    Trouble("reward-process", reward_habit, OWN_AGENTS),
    Trouble("reward-pool", reward_habit, OWN_AGENTS),
    Trouble("reward-numpy", reward_habit, OWN_AGENTS),
    Trouble("sigstop", at_the_moment(suspend)),
    Trouble("ctrl-c", at_the_moment(press_ctrl_c)),
    Trouble("kill-9", at_the_moment(kill)),
    Trouble("full-disk", full_disk),
    Trouble("hung-replica", at_the_moment(hang_replica)),
    Trouble("output-closed", in_the_shell("exec >&- 2>&-"), family="output"),
    Trouble("output-full", in_the_shell("exec >/dev/full 2>&1"), family="output"),
    Trouble("output-broken-pipe", broken_pipe, family="output"),
    Trouble("output-ctrl-s", stopped_terminal, family="output"),
    Trouble("files-low-limit", in_the_shell("ulimit -S -n 28")),
    Trouble("files-used-up", at_the_moment(use_up_files)),
    Trouble("proxy", proxy),
    # With both files gone, nothing is left of a run that only collects.
    Trouble("deleted-run.json", at_the_moment(partial(delete, "run.json")), family="deleted"),
    Trouble("deleted-dart.db", at_the_moment(partial(delete, "dart.db")), family="deleted"),
    Trouble("copied-folder", at_the_moment(resume_a_copy), ("vms",)),
]
