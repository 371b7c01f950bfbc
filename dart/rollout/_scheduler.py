"""Fills each free environment slot with the next episode."""

from collections import Counter
from collections.abc import Sequence
from contextlib import AsyncExitStack, suppress
from functools import partial
from itertools import islice

import anyio
import anyio.lowlevel
from anyio.abc import TaskStatus
from structlog.typing import FilteringBoundLogger

from dart._support.backoff import backoff
from dart._support.runtime import runtime
from dart.actors import Fault, LeasePool, Signal, headline
from dart.config import Config
from dart.policy import Policy, Weights
from dart.records import Counts, Episode
from dart.rollout._admission import Admission
from dart.rollout._episode import Runner
from dart.rollout._groups import GroupTracker, RolloutRequest
from dart.rollout._health import Health
from dart.rollout._machine import MachineWatch, is_machines_fault
from dart.rollout._player import Player
from dart.rollout._recent import RecentEpisodes
from dart.store import Store
from dart.tasks import TaskSplit

_LAST_WRITE_TIMEOUT = 5
_FIRST_RETRY_DELAY = 1.0
_MAX_RETRY_DELAY = 60
_DISK_ERRORS = {
    "OSError",  # such as a full or a read-only disk
    "PermissionError",
    "FileNotFoundError",
    "FileExistsError",
    "IsADirectoryError",
    "NotADirectoryError",
}


class Scheduler:
    """Starts an attempt whenever a slot is free and admission allows, and retries faults."""

    def __init__(
        self,
        config: Config,
        tasks: TaskSplit,
        player: Player,
        policy: Policy,
        store: Store,
        counts: Counts,
        log: FilteringBoundLogger,
    ) -> None:
        self.counts = counts
        """The run's episodes by outcome, including those that the store had at the start."""
        self.recent = RecentEpisodes(config, log)
        self._config = config
        self._tasks = {task.id: task for task in (*tasks.train, *tasks.eval)}
        self._player = player
        self._policy = policy
        self._store = store
        self._log = log
        self.machine = MachineWatch(log)
        self._runner = Runner(player, policy, self.machine, log)
        requests = config.judge.max_concurrent if config.judge else 0
        self._scoring = LeasePool(config.env.max_concurrent + requests)
        """Bounds the played episodes that wait for the judge or `reward.episode`."""
        self._tracker = GroupTracker(store, config.rollout.max_attempts, log)
        self._admission = Admission(config, tasks, store, policy, self._tracker)
        self.sampler = self._admission.sampler.plugin
        checks = {"environment": player.check, "policy": policy.check, "store": self._check_disk}
        checks = {"machine": self.machine.check, **checks}
        self._disk_in_doubt = False
        self._health = Health(checks, config.run.outage_timeout, log)
        self._settled = Signal()
        self._evaluating = Counter[int | None]()
        """The attempts under way, by the version that they evaluate."""
        self._announced: set[tuple[str, str]] = set()

    async def run(self, *, task_status: TaskStatus[None] = anyio.TASK_STATUS_IGNORED) -> None:
        """Play episodes until everything is played, trained on and evaluated."""
        self._tell_of_changes()
        await self._admission.resume()
        task_status.started()
        async with anyio.create_task_group() as attempts:
            while True:
                await self._player.slots.wait_until_free()
                await self._runner.scorer.wait_until_up()
                await self._health.wait_until_up()
                signals = (self._settled, self._store.changes, self._policy.published)
                changes = [signal.subscribe() for signal in signals]
                if request := await self._admission.next_request():
                    await attempts.start(self._attempt, request)
                elif self._admission.finished:
                    break
                else:
                    await _first_of(changes)
        await anyio.lowlevel.checkpoint()
        if not self._admission.finished:
            raise Fault("an episode was cancelled by something other than dart")
        if not self.counts.scored:
            raise self._tracker.stop("no episode could be scored")

    def episodes_left(self) -> int:
        """Estimate how many episodes remain, of future evaluations counting only the last."""
        training = self._admission.groups_left() * self._config.rollout.group_size
        return self._tracker.unsettled() + training + self._admission.last_evaluation

    def evaluating(self) -> tuple[int, ...]:
        """The versions whose evaluations have episodes under way."""
        return tuple(version for version in +self._evaluating if version is not None)

    def given_up(self) -> int:
        """How many episodes the run's groups have ended without."""
        return self._tracker.given_up

    def tasks_set_aside(self) -> int:
        """How many tasks cannot run, or keep faulting and are played no more."""
        return self._admission.unsupported + len(self._tracker.set_aside)

    def _tell_of_changes(self) -> None:
        periods = self._store.periods
        if len(periods) > 1:
            changed = periods[-1].changed
            message = f"Episodes from before the change of {', '.join(changed)} are kept apart."
            self._log.info("changed", changed=changed, message=message)

    async def _attempt(self, request: RolloutRequest, *, task_status: TaskStatus[None]) -> None:
        """Play one attempt in a slot, store it, and tell the tracker how it went."""
        group = request.group
        began = anyio.current_time()
        limit = self._config.rollout.max_steps
        max_steps = min(group.max_steps or limit, limit)
        episode = Episode(
            id=runtime().new_id(),
            task_id=group.task_id,
            split=group.split,
            group_id=group.id,
            member=request.member,
            seed=group.seed,
            started_at=runtime().now(),
        )
        self._evaluating[group.eval_version] += 1
        try:
            async with AsyncExitStack() as scoring, AsyncExitStack() as slot:
                await slot.enter_async_context(self._player.slots.lease())
                task_status.started()
                self.counts.running += 1
                pinned = await self._pinned_weights(group.eval_version)
                await self._store.save_episode(episode)
                task = self._tasks[group.task_id]
                free_slot = partial(self._trade_lease, slot, scoring)
                await self._runner.play(episode, task, pinned, max_steps, on_played=free_slot)
                if episode.fault:  # it keeps its lease, so that failing is no faster than that
                    self._count_and_log(episode)
                    await self._recover(request, episode, began)
                    return
            await self._store.save_episode(episode)
            # Only now, so that no crash loses what was reported as scored.
            self._count_and_log(episode)
        except BaseException:
            if episode.outcome != "running":
                with anyio.move_on_after(_LAST_WRITE_TIMEOUT, shield=True), suppress(Fault):
                    await self._store.save_episode(episode)
            raise
        finally:
            self._evaluating[group.eval_version] -= 1
        await self._tracker.record(request, episode, outage=False)
        self._settled.notify()

    async def _trade_lease(self, slot: AsyncExitStack, scoring: AsyncExitStack) -> None:
        """Free a played episode's slot, once there is room among those that are being scored."""
        await scoring.enter_async_context(self._scoring.lease())
        await slot.aclose()

    async def _recover(self, request: RolloutRequest, episode: Episode, began: float) -> None:
        """After a fault, wait out an outage, or else back off before the next attempt."""
        if episode.fault and episode.fault["type"] in _DISK_ERRORS:
            self._disk_in_doubt = True
        with self._health.in_doubt():
            await self._store.save_episode(episode)
            outage = await self._health.outage_since(began)
        if episode.fault and is_machines_fault(episode.fault):
            outage = True
        outage = outage or await self._policy.servers.standby.lost_one_since(began)
        if not outage and request.faults + 1 < self._config.rollout.max_attempts:
            delays = backoff(_FIRST_RETRY_DELAY, _MAX_RETRY_DELAY)
            await anyio.sleep(next(islice(delays, request.faults, None)))
        await self._tracker.record(request, episode, outage=outage)
        self._settled.notify()

    async def _check_disk(self) -> None:
        if self._disk_in_doubt:
            await runtime().on_disk(self._store.folder.try_writing)
            self._disk_in_doubt = False

    async def _pinned_weights(self, version: int | None) -> Weights | None:
        """The weights that an evaluation is pinned to. Training episodes follow the newest."""
        if version is None:
            return None
        for known in (self._policy.current, self._policy.base):
            if known.version == version:
                return known
        name = (await self._store.version(version)).name
        return self._policy.trained(version, name, self._store.folder.checkpoint(version))

    def _count_and_log(self, episode: Episode) -> None:
        self.counts.running -= 1
        facts = {"id": episode.id, "task": episode.task_id, "split": episode.split}
        if fault := episode.fault:
            self.counts.fault += 1
            cause = (fault["boundary"], fault["type"])
            if cause not in self._announced:  # the user is told of each cause once
                self._announced.add(cause)
                facts["message"] = (
                    f"A fault in the {fault['boundary']}, on {episode.task_id}. {headline(fault)}"
                )
            self._log.warning("fault", **facts, error=fault)
        elif episode.reward is not None:
            self.counts.scored += 1
            self.recent.add(episode, self._tasks[episode.task_id])
            self._log.info("scored", **facts, reward=episode.reward, steps=len(episode.steps))


async def _first_of(events: Sequence[anyio.Event]) -> None:
    """Wait until any of the events is set."""

    async def wait(event: anyio.Event) -> None:
        await event.wait()
        waits.cancel_scope.cancel()

    async with anyio.create_task_group() as waits:
        for event in events:
            waits.start_soon(wait, event)
