"""One drill's servers, its runs of dart, and what they left."""

import subprocess
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import anyio
from support.osworld import INFEASIBLE, TOKEN, replying, write_osworld
from support.runs import start_dart, stored_episodes

import dart
from dart.records import SUCCESS
from dart.testing import EmulatorServer, FakeVllm

EPISODES = 6
_RUN_TIMEOUT = 120


class Missing(Exception):
    """A program that this drill needs is not installed."""


class Stage:
    """By default, three OSWorld tasks with two episodes of two steps each, on two VMs."""

    def __init__(self, folder: Path, stack: ExitStack) -> None:
        self.folder, self.stack = folder, stack
        self.vllm = stack.enter_context(FakeVllm())
        self.vllm.reply = replying("click(start_box='(1,2)')", "call_user()")
        self.start_emulator()
        self.tasks: dict[str, Any] = dict.fromkeys("abc", INFEASIBLE)
        self.config = ""
        """In place of the one for those tasks."""
        self.settings = ["rollout.max_attempts=2"]
        self.notes: list[str] = []
        self._harms: list[threading.Lock] = []

    def start_emulator(self, port: int = 0) -> None:
        self._emulator_life = self.stack.enter_context(ExitStack())
        self.emulator = self._emulator_life.enter_context(EmulatorServer({TOKEN: 2}, port=port))

    def stop_emulator(self) -> None:
        self._emulator_life.close()

    def mid_run(self, harm: Callable[[], object], call: int = 7) -> None:
        """Do harm once, while an episode waits for the model. By default some have been scored."""
        done, reply = threading.Lock(), self.vllm.reply

        def harm_and_reply(request: dict[str, Any]) -> object:
            if len(self.vllm.requests) >= call and done.acquire(blocking=False):
                harm()
            return reply(request)

        self._harms.append(done)
        self.vllm.reply = harm_and_reply

    def later(self, seconds: float, mend: Callable[[], object]) -> None:
        (timer := threading.Timer(seconds, mend)).start()
        self.stack.callback(timer.join)

    @contextmanager
    def start(self) -> Iterator[subprocess.Popen[str]]:
        self._file = write_osworld(self.folder, self.emulator, self.vllm, self.tasks)
        if self.config:
            self._file.write_text(self.config)
        settings = [f"--set={setting}" for setting in self.settings]
        with start_dart("run", self._file, *settings, cwd=self.folder) as process:
            yield process

    def finish(self, process: subprocess.Popen[str], saying: str = "") -> None:
        output = "".join(process.communicate(timeout=_RUN_TIMEOUT))
        silence = "" if saying in output else f" without saying {saying!r}"
        self.notes.append(f"exit {process.returncode}{silence}")

    def run(self, saying: str = "") -> None:
        with self.start() as process:
            self.process = process
            self.finish(process, saying)

    def report(self) -> str:
        episodes = anyio.run(stored_episodes, dart.load_config(self._file, self.settings))
        scored = [episode for episode in episodes if episode.outcome == "scored"]
        won = sum(episode.reward is not None and episode.reward >= SUCCESS for episode in scored)
        repeats = len(scored) - len({(episode.group_id, episode.member) for episode in scored})
        facts = [
            f"{won} of {len(scored)} won",
            "faults stored" * any(episode.outcome == "fault" for episode in episodes),
            f"{repeats} scored twice" * bool(repeats),
            f"{len(self.emulator.vms)} VMs left" * bool(self.emulator.vms),
            "the fault never struck" * (not all(done.locked() for done in self._harms)),
        ]
        return f"{', '.join(self.notes)}; {', '.join(filter(None, facts))}"
