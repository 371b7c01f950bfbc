"""The supervisor tree. Children start from the top down, and stop from the bottom up."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

import anyio
import msgspec
from anyio.abc import TaskStatus
from structlog.typing import FilteringBoundLogger

from dart.actors import Child, ChildSnapshot, Fault, RestartBudget, Supervisor
from dart.app._eval_target import EvalTarget
from dart.app._incidents import Incidents
from dart.app._lag import LoopLag
from dart.app._progress import Observer, Progress
from dart.learn import Learner, is_plugin_error, publish_versions
from dart.metrics import Feed, Rollouts, sinks_of
from dart.policy import Policy, Weights
from dart.records import Counts
from dart.rollout import Player, Scheduler, play_solver
from dart.store import Reader, Store, keep_within_limit
from dart.tasks import TaskSplit

_START_TIMEOUT = 24 * 3600  # a last resort: each part has tighter deadlines of its own
_SERVICE_BUDGET = RestartBudget(restarts=5, window=1800)
# An update can take most of an hour to fail, and then fail the same way again.
_LEARNER_BUDGET = RestartBudget(restarts=2, window=6 * 3600)

_service = partial(Child, start_timeout=_START_TIMEOUT)
_vital = partial(_service, restart="temporary", significant=True)


class Tree:
    """The parts of one run."""

    def __init__(
        self,
        player: Player,
        tasks: TaskSplit,
        store: Store,
        reader: Reader,
        counts: Counts,
        log: FilteringBoundLogger,
        observer: Observer,
        target: EvalTarget | None,
    ) -> None:
        """With a `target`, it only evaluates that."""
        config = player.config
        self._config = config
        self._player = player
        self._store = store
        self._observer = observer
        policy = Policy(config, may_reload=bool(target and target.may_reload), log=log)
        self._policy = policy
        self._restores = bool(target and target.weights and config.policy.urls)
        self._scheduler = Scheduler(config, tasks, player, policy, store, counts, log)
        self.incidents = Incidents(store, log)
        self.lag = LoopLag(self._scheduler.machine.beat, log)
        self._learner: Learner | None = None
        self._is_finished = False

        services = [replace(child, start_timeout=_START_TIMEOUT) for child in player.services()]
        environment = _vital("services", Supervisor(services, budget=_SERVICE_BUDGET))
        servers = _vital("policy", partial(policy.servers.serve, self.incidents.note))
        publishers = []
        teachers = []
        learners = []
        if config.train:
            publishers = [
                _vital("publisher", partial(publish_versions, config, store, policy, log))
            ]
            solve = partial(play_solver, player, policy, tasks.train)
            sampler = self._scheduler.sampler
            learner = Learner(config, tasks, store, log, sampler, solve, policy.servers.shared_gpus)
            self._learner = learner
            if teacher := learner.teacher:
                teaching = [_service("teacher", teacher.run, is_fatal=teacher.is_fatal)]
                teachers = [_vital("teaching", Supervisor(teaching, budget=_SERVICE_BUDGET))]
            learning = [
                _service("learner", learner.run, is_fatal=is_plugin_error),
                _vital("filter", learner.group_filter.run),  # once the pool is full
            ]
            learners = [_vital("learning", Supervisor(learning, budget=_LEARNER_BUDGET))]
        elif target and target.weights:
            publishers = [_vital("publisher", partial(self._serve_only, target.weights))]
        retention = _service("retention", partial(keep_within_limit, config, store, log))
        cleaners = [_vital("cleaning", Supervisor([retention], budget=_SERVICE_BUDGET))]
        sinks = [] if target else sinks_of(config)
        feeds = [
            _service(sink, Feed(sink, config, store, reader, self._episodes, log).run)
            for sink in sinks
        ]
        children = [
            _vital("incidents", self.incidents.serve),
            _vital("lag", self.lag.serve),
            *feeds,
            *(cleaners if config.store.keep_gib else []),
            *teachers,  # early, so that one which does not fit the policy costs nothing
            # Servers that are already running cost nothing to try, so they are tried first.
            *([servers, environment] if config.policy.urls else [environment, servers]),
            *publishers,
            _vital("scheduler", self._schedule),
            *learners,  # last, so that the first evaluation runs while it loads
        ]
        self._root = Supervisor(children, on_event=self.incidents.note)
        log.info("tree", parts=[*_paths(self._root.snapshot())])

    async def run(self) -> None:
        """Return only when the scheduler has done all its work."""
        await self._root()
        if not self._is_finished:
            raise Fault("a part of the run ended before the work was done, and gave no error")

    async def _schedule(self, *, task_status: TaskStatus[None]) -> None:
        self._observer.watch(self._progress)
        await self._scheduler.run(task_status=task_status)
        if self._restores:  # the user's servers are left as they were found
            await self._policy.publish(self._policy.base)
        self._is_finished = True

    async def _serve_only(self, weights: Weights, *, task_status: TaskStatus[None]) -> None:
        await self._policy.publish(weights)
        task_status.started()
        await anyio.sleep_forever()

    def _episodes(self) -> Rollouts:
        scheduler = self._scheduler
        return Rollouts(
            scheduler.counts,
            scheduler.recent.successes(),
            scheduler.given_up(),
            scheduler.tasks_set_aside(),
            scheduler.recent.rewards(),
        )

    def _progress(self) -> Progress:
        counts = self._scheduler.counts
        version = self._policy.current.version
        done = counts.scored / max(counts.scored + self._scheduler.episodes_left(), 1)
        if self._config.train and self._config.train.max_updates:
            updates = version - self._store.warmup.version
            done = max(done, min(updates / self._config.train.max_updates, 0.99))
        return Progress(
            done=done,
            episodes=msgspec.structs.replace(counts),
            recent_successes=self._scheduler.recent.successes(),
            version=version,
            environments=self._player.slots.statistics(),
            model_slots=self._policy.slots.statistics(),
            given_up=self._scheduler.given_up(),
            tasks_set_aside=self._scheduler.tasks_set_aside(),
            recent_rewards=self._scheduler.recent.rewards(),
            warmup=self._store.warmup.share if self._store.is_warming_up else None,
            success_is_defined=self._scheduler.recent.is_success_defined(),
            evaluating=self._scheduler.evaluating(),
            is_updating=self._learner is not None and self._learner.is_updating,
            trend=self._scheduler.recent.trend.means(),
        )


def _paths(parts: Sequence[ChildSnapshot]) -> Iterator[str]:
    for part in parts:
        yield part.name
        yield from (f"{part.name}/{path}" for path in _paths(part.children))
