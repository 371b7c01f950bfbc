"""One run of the drill: start dart, inflict the troubles, resume until it finishes, and audit."""

import ctypes
import json
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from pathlib import Path

import psutil

from ._audit import audit_episodes, reported_scores, stored_scores, survivors
from ._plan import Moment, Plan, plan_of
from ._stage import GROUP_SIZE, RIGHT_REWARDS, Stage
from ._troubles import Strike

_PR_SET_CHILD_SUBREAPER = 36
_MAX_STARTS = 6
_SECONDS_TO_DIE = 10
_REFUSED = 2


@dataclass
class Result:
    trained: bool
    exits: list[int] = field(default_factory=list)
    scored: int = 0
    given_up: int = 0
    """Planned episodes that were not scored, of tasks that the run names."""
    never_struck: list[str] = field(default_factory=list)
    violations: list[str] = field(default_factory=list)
    seconds: float = 0


def become_worker() -> None:
    """Adopt every orphan of a run. A worker has one run at a time, so its descendants are leaks."""
    if ctypes.CDLL(None, use_errno=True).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0):
        raise OSError(ctypes.get_errno(), "cannot adopt orphans")
    # A background job ignores Ctrl-C, and dart would inherit that.
    signal.signal(signal.SIGINT, signal.default_int_handler)


def run_seed(seed: int, *, deadline: float, can_train: bool, keep: Path | None) -> Result:
    """Play and audit a seed's run. The folder of one with a violation is copied into `keep`."""
    plan = plan_of(seed)
    result = Result(trained=plan.trains and can_train)
    began = time.monotonic()
    with tempfile.TemporaryDirectory(prefix="troubles-") as folder, ExitStack() as stack:
        stage = Stage(Path(folder), stack, plan.kind, plan.names(), trains=result.trained)
        _Run(stage, plan, result, deadline).play()
        result.never_struck = [name for name in plan.names() if name not in stage.struck()]
        result.violations = list(dict.fromkeys(stage.violations))
        if keep and result.violations:
            shutil.copytree(folder, keep / f"seed-{seed}", dirs_exist_ok=True)
    result.seconds = time.monotonic() - began
    return result


class _Run:
    def __init__(self, stage: Stage, plan: Plan, result: Result, deadline: float) -> None:
        self._stage = stage
        self._plan = plan
        self._result = result
        self._deadline = deadline
        self._reported: set[str] = set()
        self._over = threading.Event()
        self._striking = {name: threading.Lock() for name in plan.names()}

    def play(self) -> None:
        with ThreadPoolExecutor() as threads:
            strikes = []
            try:
                for moment in self._plan.moments:
                    strike = moment.trouble.prepare(self._stage, moment.trouble.name)
                    if strike:
                        strikes.append(threads.submit(self._inflict, moment, strike))
                finished = self._run_to_the_end()
            finally:
                self._over.set()
                _kill(survivors(psutil.Process(), 0))
        for strike in strikes:
            strike.result()
        self._audit(finished=finished)

    def _inflict(self, moment: Moment, strike: Strike) -> None:
        """Strike at the moment. If dart is not running then, strike after its next call."""
        stage = self._stage
        call = moment.call
        while not self._over.wait(0.01):
            if stage.winning_calls < call:
                continue
            process = stage.process
            time.sleep(moment.delay)
            gone = suppress(ProcessLookupError, psutil.NoSuchProcess)
            with self._striking[moment.trouble.name], gone:
                if process.poll() is None and strike():
                    return
            call = stage.winning_calls + 1

    def _run_to_the_end(self) -> bool:
        """Start and resume dart as its user would, and say whether it finished."""
        stage = self._stage
        end = time.monotonic() + self._deadline
        for _ in range(_MAX_STARTS):
            stage.excused_exits = {_REFUSED} if stage.deleted else set()
            stage.process = stage.launch(output=stage.output)
            try:
                code = stage.process.wait(end - time.monotonic())
            except subprocess.TimeoutExpired:
                stage.violations.append(f"hang: still running after {self._deadline:g} s")
                stage.process.kill()
                stage.process.wait()
                return False
            self._check_stop(code)
            if code == _REFUSED:
                self._restore_deleted()
            stage.deleted = [name for name in stage.deleted if not (stage.run / name).exists()]
            # Only a further start shows what the loss of run.json does.
            if code == 0 and "run.json" not in stage.deleted:
                return True
        stage.violations.append(f"not finished after {_MAX_STARTS} starts")
        return False

    def _check_stop(self, code: int) -> None:
        stage = self._stage
        for lock in self._striking.values():
            with lock:  # a trouble that lasts a while is mended before the resume
                pass
        self._result.exits.append(code)
        if code and code not in stage.excused_exits:
            stage.violations.append(f"exit {code}, which no trouble excuses")
        leaked = survivors(psutil.Process(), _SECONDS_TO_DIE)
        if leaked:
            stage.violations.append(f"leaked processes: {len(leaked)} after exit {code}")
            _kill(leaked)
        self._reported |= reported_scores(stage.run)
        self._reported |= {row.id for row in stored_scores(stage.run)}

    def _restore_deleted(self) -> None:
        for name in self._stage.deleted:
            (self._stage.disk / name).rename(self._stage.run / name)

    def _audit(self, *, finished: bool) -> None:
        stage = self._stage
        stored = stored_scores(stage.run)
        played = {(row.task, row.member) for row in stored}
        unplayed = [
            task
            for task in RIGHT_REWARDS
            for member in range(GROUP_SIZE)
            if (task, member) not in played
        ]
        named = self._named_as_given_up() if finished and unplayed else set()
        stage.violations += audit_episodes(
            stored,
            right_rewards=RIGHT_REWARDS,
            group_size=GROUP_SIZE,
            reported=self._reported,
            # A run that never finished has that violation, and its other episodes are still due.
            given_up=named if finished else RIGHT_REWARDS,
        )
        if finished and stage.emulator.vms:
            stage.violations.append(f"leaked VMs: {len(stage.emulator.vms)}")
        if finished and self._result.trained and not any(stage.run.glob("checkpoints/v*")):
            stage.violations.append("a training run left no checkpoint")
        self._result.scored = len(stored)
        self._result.given_up = sum(task in named for task in unplayed)

    def _named_as_given_up(self) -> set[str]:
        status = subprocess.run(
            [sys.executable, "-m", "dart", "status", self._stage.run, "--json"],
            cwd=self._stage.folder,
            env=self._stage.variables,
            capture_output=True,
            timeout=self._deadline,
        )
        return set() if status.returncode else set(json.loads(status.stdout)["set_aside"])


def _kill(processes: list[psutil.Process]) -> None:
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.kill()
    psutil.wait_procs(processes, timeout=_SECONDS_TO_DIE)
