"""One run's folder, its stand-in servers, and the process of dart that is using them."""

import json
import os
import re
import shutil
import subprocess
import sys
import threading
import time
from contextlib import ExitStack
from pathlib import Path
from typing import IO, Any

from support.osworld import INFEASIBLE, TOKEN, write_osworld
from support.runs import ROOT

from dart.testing import MODEL, EmulatorServer, FakeVllm, completion

KINDS = ("command", "function", "vms")
GROUP_SIZE = 2
RIGHT_REWARDS = {f"task-{number}": float(number % 4 != 0) for number in range(8)}
"""The stand-in model solves a task every time or never, so these do not depend on dart."""
WINNING_CALLS = int(sum(RIGHT_REWARDS.values())) * GROUP_SIZE * 2
"""The fewest model calls that a run makes on the tasks that are solved."""

_AT_ONCE = 3
_CALL_SECONDS = 0.1
_AGENTS = {
    "command": f'kind = "command"\ncommand = [{json.dumps(sys.executable)}, "command_agent.py"]',
    "function": 'kind = "function_agent:agent"',
}


def dart_variables() -> dict[str, str]:
    """Give the environment of a run. A dart on the caller's PYTHONPATH comes before this one."""
    given = filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))
    paths = [*(Path(path).absolute() for path in given), ROOT]
    kept = {name: text for name, text in os.environ.items() if not name.lower().endswith("_proxy")}
    return kept | {"PYTHONPATH": os.pathsep.join(map(str, paths))}


def _reward_settings(troubles: list[str]) -> str:
    if "reward-pool" not in troubles:
        return 'reward = "careless_reward:reward"'
    # With its pool it would stay in dart's process, where these two cannot be contained.
    place = "worker" if {"reward-tower", "reward-killed"} & set(troubles) else "auto"
    return f'reward = "careless_reward:reward_with_pool"\nreward_process = "{place}"'


class Replica(FakeVllm):
    """A model server that can hang on every route."""

    def __init__(self, reply: Any) -> None:
        self.awake = threading.Event()
        self.awake.set()
        self.hung_requests = 0
        super().__init__(reply)

    def answer(self, path: str, body: dict[str, Any]) -> Any:
        if not self.awake.is_set():
            self.hung_requests += 1
            self.awake.wait()
        return super().answer(path, body)


class Stage:
    """Everything that a trouble can reach. Whatever it opens closes with `stack`."""

    def __init__(
        self, folder: Path, stack: ExitStack, kind: str, troubles: list[str], *, trains: bool
    ) -> None:
        self.folder = folder
        self._troubles = troubles
        self.stack = stack
        self.disk = folder / "disk"
        self.run = self.disk / "run"
        self.violations: list[str] = []

        self.replicas = [stack.enter_context(Replica(self._reply)) for _ in range(2)]
        self.emulator = stack.enter_context(EmulatorServer({TOKEN: 4 * _AT_ONCE}))
        self.winning_calls = 0
        """The model calls so far on tasks that are solved, where a false 0 shows."""
        self.answering = threading.Event()
        """While this is clear, model calls wait, and `held_calls` counts them."""
        self.answering.set()
        self.held_calls = 0

        self.variables = dart_variables()
        self.shell_lines: list[str] = []
        """What the shell does before it becomes dart."""
        self.transcript = stack.enter_context((folder / "output.txt").open("ab"))
        self.output: IO[bytes] | int = self.transcript
        self.process: subprocess.Popen[bytes]
        self.excused_exits: set[int] = set()
        """The exit codes that the troubles explain, for the present start."""
        self.deleted: list[str] = []
        """The files of the run that lie in the trash."""

        self._kind = kind
        self._trains = trains
        self._lock = threading.Lock()
        self._write_files()

    def note_struck(self, trouble: str) -> None:
        (self.folder / "struck" / trouble).touch()

    def struck(self) -> set[str]:
        """Give the names of the troubles that have really happened."""
        return {path.name for path in (self.folder / "struck").iterdir()}

    def launch(self, *settings: str, output: IO[bytes] | int) -> subprocess.Popen[bytes]:
        """Start `dart run` in a process group of its own, as a shell starts a job."""
        replicas = ",".join(replica.url for replica in self.replicas)
        common = [
            f"run.dir={self.run}",
            "run.outage_timeout=30",
            f"env.max_concurrent={_AT_ONCE}",
            "env.timeout=5",
            f"policy.urls={replicas}",
            "policy.timeout=5",
            f"rollout.group_size={GROUP_SIZE}",
        ]
        training = ["train.groups_per_update=2", "data.drop_no_signal=false", "eval.episodes=0"]
        flags = [f"--set={one}" for one in (*common, *training * self._trains, *settings)]
        module = "dart_with_fake_learner" if self._trains else "dart"
        script = "\n".join([*self.shell_lines, 'exec "$@"'])
        return subprocess.Popen(
            ["sh", "-c", script, "sh", sys.executable, "-m", module, "run", "config.toml", *flags],
            cwd=self.folder,
            env=self.variables,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )

    def _reply(self, request: dict[str, Any]) -> Any:
        text = json.dumps(request["messages"])
        task = re.findall(r"task-\d+", text)[0]
        wins = bool(RIGHT_REWARDS[task])
        with self._lock:
            self.held_calls += not self.answering.is_set()
        self.answering.wait()
        with self._lock:
            self.winning_calls += wins
        time.sleep(_CALL_SECONDS)
        if self._kind != "vms":
            return completion(f"result of {task}" if wins else "a mistake")
        if all(message["role"] != "assistant" for message in request["messages"]):
            return completion("Action: click(start_box='(1,2)')")
        # The tasks are infeasible, so giving up is the success.
        return completion("Action: call_user()" if wins else "Action: finished()")

    def _write_files(self) -> None:
        shutil.copytree(Path(__file__).with_name("user"), self.folder, dirs_exist_ok=True)
        for name in ("armed", "struck"):
            (self.folder / name).mkdir()
        if self._kind == "vms":
            tasks = {task: INFEASIBLE | {"instruction": f"Do {task}."} for task in RIGHT_REWARDS}
            write_osworld(self.folder, self.emulator, self.replicas[0], tasks)
            return
        rows = [json.dumps({"id": task, "result": f"result of {task}"}) for task in RIGHT_REWARDS]
        (self.folder / "tasks.jsonl").write_text("\n".join(rows))
        (self.folder / "config.toml").write_text(
            f'tasks.file = "tasks.jsonl"\npolicy.model = "{MODEL}"\n'
            f"[agent]\n{_AGENTS[self._kind]}\n{_reward_settings(self._troubles)}\n"
        )
