"""The supervisor tree. Children start from the top down, and stop from the bottom up."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import msgspec
from anyio.abc import TaskStatus
from structlog.typing import FilteringBoundLogger

from dart.actors import Child, RestartBudget, Supervisor
from dart.agents import create_agent
from dart.app._incidents import Incidents
from dart.app._progress import Observer, Progress
from dart.config import Config
from dart.envs import EnvProvider
from dart.learn import publish_versions, run_learner, sift_groups
from dart.policy import Policy
from dart.records import Counts, Task
from dart.rollout import Scheduler
from dart.store import Store

_START_TIMEOUT = 24 * 3600  # a last resort: each part has tighter deadlines of its own
_SERVICE_BUDGET = RestartBudget(restarts=5, window=1800)
# An update can take most of an hour to fail, and then fail the same way again.
_LEARNER_BUDGET = RestartBudget(restarts=2, window=6 * 3600)

_service = partial(Child, start_timeout=_START_TIMEOUT)
_vital = partial(_service, restart="temporary", significant=True)


class Tree:
    def __init__(
        self,
        config: Config,
        provider: EnvProvider,
        tasks: Sequence[Task],
        store: Store,
        counts: Counts,
        log: FilteringBoundLogger,
        observer: Observer,
    ) -> None:
        self._config, self._provider, self._observer = config, provider, observer
        self._policy = policy = Policy(config)
        self._scheduler = Scheduler(
            config, tasks, provider, policy, create_agent(config), store, counts, log
        )
        self.incidents = Incidents(store, log)
        services = [replace(child, start_timeout=_START_TIMEOUT) for child in provider.services()]
        environment = _vital("services", Supervisor(services, budget=_SERVICE_BUDGET))
        servers = _vital("policy", partial(policy.servers.serve, self.incidents.note))
        learning = [
            _vital("sifter", partial(sift_groups, store)),
            _service("learner", partial(run_learner, config, store, log)),
        ]
        publisher = _vital("publisher", partial(publish_versions, config, store, policy, log))
        # The learner comes last, so that the first evaluation runs while it loads.
        learner = _vital("learning", Supervisor(learning, budget=_LEARNER_BUDGET))
        children = [
            _vital("incidents", self.incidents.serve),
            # Servers that are already running cost nothing to try, so they are tried first.
            *([servers, environment] if config.policy.urls else [environment, servers]),
            *([publisher] if config.train else []),
            _vital("scheduler", self._schedule),
            *([learner] if config.train else []),
        ]
        self.root = Supervisor(children, on_event=self.incidents.note)

    async def _schedule(self, *, task_status: TaskStatus[None]) -> None:
        self._observer.watch(self._progress)
        await self._scheduler.run(task_status=task_status)

    def _progress(self) -> Progress:
        counts, version = self._scheduler.counts, self._policy.current.version
        done = counts.scored / max(counts.scored + self._scheduler.episodes_left(), 1)
        if self._config.train and self._config.train.max_updates:
            done = max(done, min(version / self._config.train.max_updates, 0.99))
        return Progress(
            done=done,
            episodes=msgspec.structs.replace(counts),
            recent_successes=tuple(self._scheduler.recent_successes),
            version=version,
            environments=self._provider.slots.statistics(),
            model_slots=self._policy.slots.statistics(),
        )
