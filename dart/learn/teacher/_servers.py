"""Spreads steps over the teacher's servers. When one fails, the others take its share."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import anyio
import httpx
from structlog.typing import FilteringBoundLogger

from dart._support.http import open_client
from dart.actors import Fault, describe, headline
from dart.config import Config
from dart.learn._requests import PolicyTokens, TeacherScore
from dart.learn.teacher._outage import Outage
from dart.learn.teacher._server import TeacherServer
from dart.policy._server_client import Refused
from dart.records import Sample

_REST_SECONDS = 60


@dataclass
class _Member:
    """A server, and how it has fared."""

    server: TeacherServer
    calls: int = 0
    """Those under way."""
    is_examined: bool = False
    failed_at: float | None = None
    """When it last failed, unless it has worked since."""

    def is_resting(self) -> bool:
        """Whether it failed so lately that the others are tried first."""
        return self.failed_at is not None and anyio.current_time() < self.failed_at + _REST_SECONDS


class TeacherServers:
    """The servers at `teacher.urls`."""

    def __init__(
        self,
        config: Config,
        policy: PolicyTokens,
        screen_size: tuple[int, int] | None,
        log: FilteringBoundLogger,
    ) -> None:
        assert config.teacher is not None
        self._teacher = config.teacher
        self._members = [
            _Member(TeacherServer(url, config, policy, screen_size)) for url in config.teacher.urls
        ]
        self._outage = Outage(config.run.outage_timeout, log)
        self._log = log

    async def examine(self) -> list[str]:
        """Give the addresses that work. One must, and none may answer as another model would."""
        faults = []
        async with open_client(self._teacher.urls) as client:
            for member in self._members:
                try:
                    await member.server.examine(client)
                    member.is_examined = True
                except Fault as fault:
                    if not fault.retryable:
                        raise
                    member.failed_at = anyio.current_time()
                    faults.append(fault)
        if len(faults) == len(self._members):
            raise faults[0]
        self._warn_of(faults)
        return [member.server.url for member in self._members if member.is_examined]

    async def score(self, samples: Sequence[Sample]) -> list[TeacherScore]:
        """The logprobs of each sample's reply, or why it has none. It waits out an outage."""
        scores: dict[int, TeacherScore] = {}
        unscored = enumerate(samples)

        async def work() -> None:
            async with open_client(self._teacher.urls) as client:
                for number, sample in unscored:
                    scores[number] = await self._outage.outlast(partial(self._any, client, sample))

        async with anyio.create_task_group() as tasks:
            for _ in range(min(self._teacher.max_concurrent, len(samples))):
                tasks.start_soon(work)
        return [scores[number] for number in range(len(samples))]

    async def _any(self, client: httpx.AsyncClient, sample: Sample) -> TeacherScore:
        """Ask each server in turn, the least busy first, until one answers."""
        faults = []
        newly_lost = []
        for member in sorted(self._members, key=lambda one: (one.is_resting(), one.calls)):
            try:
                score = await self._ask(member, client, sample)
            except Fault as fault:
                faults.append(fault)
                if member.failed_at is None:
                    newly_lost.append(fault)
                member.failed_at = anyio.current_time()
                # One that was out of reach may come back with another model.
                member.is_examined = member.is_examined and isinstance(fault, Refused)
            else:
                member.failed_at = None
                self._warn_of(newly_lost)
                return score
        raise faults[0]

    async def _ask(
        self, member: _Member, client: httpx.AsyncClient, sample: Sample
    ) -> TeacherScore:
        member.calls += 1
        try:
            if not member.is_examined:
                await member.server.examine(client)
                member.is_examined = True
            return await member.server.score(client, sample)
        finally:
            member.calls -= 1

    def _warn_of(self, faults: Sequence[Fault]) -> None:
        for error in map(describe, faults):
            message = f"The teacher's other servers take over. {headline(error)}"
            self._log.warning("teacher_lost", error=error, message=message)
