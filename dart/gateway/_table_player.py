"""What the players of a task table share: its rows, the separate reward, and their checks."""

import anyio
import structlog
from anyio.abc import TaskStatus
from msgspec.structs import replace
from structlog.typing import FilteringBoundLogger

from dart._support.rewards import Score
from dart._support.services import running
from dart.actors import Child, LeasePool, deadline
from dart.config import Config
from dart.envs import Check
from dart.gateway._limits import agents_at_once
from dart.gateway.rewards._scorer import Scorer
from dart.records import Task
from dart.rollout import Player
from dart.tasks import Row, table_tasks

_MAX_WARNINGS = 200


class TablePlayer(Player):
    """Plays rows with no environment of dart's. Its `str` tells `dart doctor` what it runs."""

    boundary = "agent"

    def __init__(self, config: Config) -> None:
        self.config = config
        at_once, self._limit_warning = agents_at_once(config)
        self._slots = LeasePool(at_once)
        self._log = structlog.wrap_logger(structlog.ReturnLogger())
        self._warned_of: set[str] = set()
        self._scorer = Scorer(config, self._tell_of_reward) if config.agent.reward else None
        self._table_notes: list[str] = []
        self._tasks = table_tasks(config, self._table_notes.append, self._check_row)

    @property
    def slots(self) -> LeasePool:
        """The bound on how many agents run at once."""
        return self._slots

    def use_log(self, log: FilteringBoundLogger) -> None:
        """Write warnings to this log from now on."""
        self._log = log
        if self._limit_warning:
            log.warning("file_limit", message=self._limit_warning)

    def tasks(self) -> list[Task]:
        """Return the rows of the task table. In a job of verl's, results go by `data_source`."""
        if not self._goes_by_source():
            return self._tasks
        return [_with_source(task) for task in self._tasks]

    def services(self) -> list[Child]:
        """Return the gateway, and the reward's process."""
        scoring = self._scorer.services() if self._scorer else []
        return [Child("gateway", self._start), *scoring]

    async def check(self) -> None:
        """Raise while the reward's process is down."""
        if self._scorer:
            self._scorer.check()

    def quick_checks(self) -> list[Check]:
        """Return no checks, since what is cheap to check was checked when the player was made."""
        return []

    def slow_checks(self) -> list[Check]:
        """Return the check that starts the services once."""
        return [Check("agent", self._try_services)]

    async def prepare(self) -> None:
        """Do nothing, since the user installs what their agent needs."""

    def _check_row(self, row: Row) -> None:
        """Raise `BadRow` unless the row can be played and scored."""
        if self._scorer:
            self._scorer.signature.check_row(row)

    def _goes_by_source(self) -> bool:
        return self._scorer is not None and self._scorer.signature.is_verls

    def _no_score(self) -> Score:
        """The score of an agent that has no reward of its own, and needs none."""
        judge = self.config.judge
        is_unused = judge and not judge.score_weight
        if not (is_unused or self.config.reward.episode):
            self._warn_once("The agent gave no reward of its own. Such episodes get a score of 0.")
        return Score(0.0)

    async def _start(self, *, task_status: TaskStatus[None]) -> None:
        while self._table_notes:
            self._log.info("table", message=self._table_notes.pop(0))
        await self._serve(task_status)

    async def _serve(self, task_status: TaskStatus[None]) -> None:
        """Run what the agent reaches the policy through, if that needs a server."""
        task_status.started()
        await anyio.sleep_forever()

    async def _try_services(self) -> str:
        notes = self._table_notes
        self._table_notes = []  # they go into the finding, and not into the log as well
        with deadline(self.config.agent.timeout, "the agent's set-up"):
            async with running(self.services()):
                pass  # that they start is the check
        advice = f"To play: dart try {self.config.origin.file}"
        scoring = [f"{self._scorer}."] if self._scorer else []
        return " ".join([f"{self}.", *scoring, *notes, advice])

    def _tell_of_reward(self, message: str) -> None:
        self._log.warning("reward_process", message=message)

    def _warn_once(self, message: str, example: str = "") -> None:
        if message not in self._warned_of and len(self._warned_of) < _MAX_WARNINGS:
            self._warned_of.add(message)
            self._log.warning("unenforced", message=message + example)


def _with_source(task: Task) -> Task:
    source = task.data.get("data_source")
    if source is None or source == "":
        return task
    return replace(task, domain=str(source), tags=(str(source),))
