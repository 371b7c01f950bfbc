"""Runs the real tree on a virtual clock, and starts it again after each stop, as a user would."""

import atexit
import os
import shutil
import sqlite3
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from urllib.parse import urlsplit

import msgspec
import trio
import trio.testing

from dart._support.runtime import RUNTIME
from dart.actors import ErrorDict, describe, headline
from dart.app import Observer, Progress, run_parts
from dart.config import RunConfig
from dart.rollout import EnvPlayer
from dart.sim._audit import WATCH_GROUPS, WATCH_OUTCOMES, Violation
from dart.sim._desktops import Desktops
from dart.sim._emulator import Emulator
from dart.sim._replica import Calls, Replica
from dart.sim._runtime import SimulatedRuntime
from dart.sim._scenario import Scenario
from dart.sim._seeds import MACHINE_CHANCES
from dart.sim._state import SimulationState
from dart.store import RunFolder
from dart.store._database import open_database
from dart.store._migrate import migrate

_USERS_DELAY = 60
_MEMORY = "/dev/shm"
_NOTHING_SCORED = "no episode could be scored"
_FORESEEN = ("dart.", "sqlite3", "httpx")
_BUGS = ("IllegalTransition", "PluginError")


@dataclass(frozen=True)
class Verdict:
    """What one simulated run came to."""

    violations: list[Violation]
    digest: str
    """A hash of every event and its time. A replay has the same."""
    lives: int
    seconds: float
    mishaps: Mapping[str, int]
    faults: int
    rewards: dict[tuple[str, int], float]
    """Each scored episode's reward, by its group and member."""


def simulate(scenario: Scenario, narrate: Callable[[str], None] | None = None) -> Verdict:
    """Run a scenario to its end. `narrate` hears of each event."""
    return play(scenario, narrate)[0]


def play(
    scenario: Scenario,
    narrate: Callable[[str], None] | None = None,
    enough: Callable[[SimulationState], bool] | None = None,
) -> tuple[Verdict, SimulationState]:
    """Like `simulate`, and give the state too. The run is killed once `enough` holds."""
    folder = RunFolder(_home(os.getpid()) / "run")
    shutil.rmtree(folder.path, ignore_errors=True)
    folder.path.mkdir()
    folder.database.write_bytes(_empty_database())
    run: RunConfig = msgspec.structs.replace(scenario.config.run, dir=folder.path)
    scenario = replace(scenario, config=msgspec.structs.replace(scenario.config, run=run))
    state = SimulationState(scenario, narrate)
    with _seeded_scheduling(scenario.seed):
        clock = trio.testing.MockClock(autojump_threshold=0)
        return trio.run(_Simulation(state, folder, enough).run, clock=clock), state


class _Simulation(Observer):
    def __init__(
        self,
        state: SimulationState,
        folder: RunFolder,
        enough: Callable[[SimulationState], bool] | None,
    ) -> None:
        self._state = state
        self._folder = folder
        self._enough = enough
        self._progress: Callable[[], Progress] | None = None
        self._over = False
        self._warned_of_vms = False

    def tell(self, message: str, *, warning: bool = False) -> None:
        self._warned_of_vms |= "a resume stops them" in message
        self._state.note(f"dart: {message.replace(str(self._folder.path), 'run')}")

    def watch(self, progress: Callable[[], Progress]) -> None:
        self._progress = progress
        self._state.published = lambda: progress().version

    async def run(self) -> Verdict:
        state = self._state
        config = state.config
        calls = Calls()
        self._emulators = {host: Emulator(state, host) for host in _hosts(config.env.urls)}
        replicas = {host: Replica(state, host, calls) for host in _hosts(config.policy.urls)}
        lives = 0
        while not self._over:
            stops = state.mishaps["kill"] + state.mishaps["ctrl_c"]
            may_stop = stops < state.scenario.trouble.max_stops
            sim_runtime = SimulatedRuntime(
                state, {**self._emulators, **replicas}, may_stop=may_stop
            )
            calls.sound = set(replicas)
            calls.timed_out.clear()
            await self._live(sim_runtime)
            lives += 1
            patience = 1 if sim_runtime.scope.cancel_called else _USERS_DELAY
            await trio.sleep(0 if self._over else state.chance.uniform(0, patience))
        with closing(sqlite3.connect(self._folder.database)) as db:
            rows = db.execute("SELECT group_id, member, reward, outcome FROM dart_episodes")
            attempts = rows.fetchall()
        return Verdict(
            state.audit.violations,
            state.digest,
            lives,
            trio.current_time(),
            +state.mishaps,
            sum(row[3] == "fault" for row in attempts),
            {row[:2]: row[2] for row in attempts if row[3] == "scored"},
        )

    async def _live(self, sim_runtime: SimulatedRuntime) -> None:
        state = self._state
        audit = self._state.audit
        calm = state.is_calm()
        finished = False
        self._progress = None
        state.published = lambda: 0
        provider = Desktops(state, self._emulators)
        self._warned_of_vms = False
        first_sitting = len(audit.sittings)
        RUNTIME.set(sim_runtime)
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self._keep_time, sim_runtime)
            try:
                with sim_runtime.scope:
                    await run_parts(EnvPlayer(state.config, provider), provider.tasks(), self)
                    finished = True
            except Exception as exception:  # noqa: BLE001 - it is judged
                if not sim_runtime.killed:
                    self._judge_stop(describe(exception), calm)
            nursery.cancel_scope.cancel()
        finished = finished and not sim_runtime.killed
        progress = self._progress() if self._progress else None
        held = provider.slots.statistics().in_use + (progress.model_slots.in_use if progress else 0)
        audit.require(not held, "no leak", f"{held} leases were not given back")
        with closing(sqlite3.connect(self._folder.database)) as db:
            audit.check_rows(db, self._reported())
            if finished:
                audit.check_finished(db, first_sitting)
                if (+state.mishaps).keys() <= MACHINE_CHANCES.keys():
                    audit.check_nothing_given_up(db)
        left = sum(len(emulator.vms()) for emulator in self._emulators.values())
        for emulator in self._emulators.values():
            emulator.client_died()
        state.note("the run finished" if finished else "the process is gone")
        # A run that cannot reach its VMs says so, and leaves them to a resume.
        excused = self._warned_of_vms and not calm
        audit.require(not (finished and left) or excused, "no leak", f"{left} VMs are left")
        if (finished and not left) or audit.violations:
            self._over = True

    def _reported(self) -> list[str]:
        log = self._folder.logs / "dart.jsonl"
        events = map(msgspec.json.decode, log.read_bytes().splitlines() if log.exists() else ())
        return [event["id"] for event in events if event["event"] == "scored"]

    def _judge_stop(self, error: ErrorDict, calm: bool) -> None:
        self.tell(f"stopped. {headline(error)}")
        if calm and error["message"] == _NOTHING_SCORED and self._played_only_the_broken_task():
            self._over = True
            return
        self._state.audit.require(not calm, "the run ends", f"with no trouble: {headline(error)}")
        for one in _leaves(error):
            explained = one["module"].startswith(_FORESEEN) or one["type"] == "OSError"
            foreseen = explained and one["type"] not in _BUGS
            self._state.audit.require(
                foreseen, "the run ends", f"{headline(one)}\n{one['traceback']}"
            )

    def _played_only_the_broken_task(self) -> bool:
        """A sampler that draws at random may choose no other, and then failing is right."""
        with closing(sqlite3.connect(self._folder.database)) as db:
            played = {task for (task,) in db.execute("SELECT task_id FROM dart_groups")}
        return played == {self._state.scenario.trouble.broken_task}

    async def _keep_time(self, sim_runtime: SimulatedRuntime) -> None:
        state = self._state
        limit = self._state.scenario.time_limit
        with trio.move_on_at(limit) as scope:
            while not (self._enough and self._enough(state)):
                await state.progressed.subscribe().wait()
        state.audit.require(not scope.cancelled_caught, "the run ends", f"not in {limit:g} s")
        self._over = True
        sim_runtime.kill()


def _leaves(error: ErrorDict) -> list[ErrorDict]:
    return [leaf for child in error["children"] for leaf in _leaves(child)] or [error]


def _hosts(urls: tuple[str, ...]) -> list[str]:
    return [urlsplit(url).netloc for url in urls]


@cache
def _home(process: int) -> Path:
    """One folder for all of a process's runs, so that compiled statements are kept."""
    home = tempfile.mkdtemp(
        prefix="dart-sim-", dir=_MEMORY if os.access(_MEMORY, os.W_OK) else None
    )
    atexit.register(shutil.rmtree, home, ignore_errors=True)
    return Path(home)


@cache
def _empty_database() -> bytes:
    async def create_tables(path: Path) -> None:
        async with open_database("", path) as database:
            await database.transact(migrate)

    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "empty.db")
        trio.run(create_tables, path)
        with closing(sqlite3.connect(path)) as db:
            db.executescript(WATCH_OUTCOMES + WATCH_GROUPS)
        return path.read_bytes()


@contextmanager
def _seeded_scheduling(seed: int) -> Iterator[None]:
    """trio shuffles the tasks that are ready. It keeps these two hooks for test tools."""
    core = vars(trio._core._run)
    before = core["_ALLOW_DETERMINISTIC_SCHEDULING"], core["_r"].getstate()
    core["_ALLOW_DETERMINISTIC_SCHEDULING"] = True
    core["_r"].seed(seed)
    try:
        yield
    finally:
        core["_ALLOW_DETERMINISTIC_SCHEDULING"] = before[0]
        core["_r"].setstate(before[1])
