"""Asks `data.drop_no_signal` and `data.filter` whether a complete group is worth training on."""

import reprlib
from collections import defaultdict
from collections.abc import Iterable, Sequence

from anyio.abc import TaskStatus

from dart.algorithm import rewards_differ
from dart.algorithm._plugins import Plugin
from dart.config import Config
from dart.learn._pool_members import needs_pool, pool_episode, success_chooser
from dart.records import Episode, GroupState
from dart.store import GroupStats, Imported, Store


class Filters:
    """The filters that a config turns on: dart's own first, and then the user's."""

    def __init__(self, config: Config) -> None:
        self.plugins: dict[GroupState, Plugin] = {}
        """Each filter, under the state of the groups that it drops."""
        if config.data.drop_no_signal:
            self.plugins["no_signal"] = _load(config, "data.drop_no_signal", "rewards_differ")
        if config.data.filter:
            self.plugins["rejected"] = _load(config, "data.filter", config.data.filter)
        self.read_steps = any(not plugin.is_built_in for plugin in self.plugins.values())
        """dart's own filter reads only rewards, so no step is loaded for it."""

    def judge(self, episodes: Sequence[Episode]) -> GroupState:
        """The state that a group of these episodes deserves."""
        for dropped, plugin in self.plugins.items():
            keep = plugin(tuple(episodes))
            if not _is_bool(keep):
                raise plugin.wrong(reprlib.repr(keep), "True to train on the group, or False")
            if not keep:
                return dropped
        return "ready"


class GroupFilter:
    """Moves each complete group to "ready", or to the state that says why it is dropped."""

    def __init__(self, config: Config, store: Store) -> None:
        self.filters = Filters(config)
        self._data = config.data
        self._store = store
        # A lone survivor is dropped under any method, since an advantage may count on company.
        self._min_scored = min(2, config.rollout.group_size)
        self._passed_alone: set[str] = set()
        """Ready groups that passed without the pool's help, and need not be judged again."""

    async def run(self, *, task_status: TaskStatus[None]) -> None:
        """Runs beside the learner, so that a useless group is replaced during an update."""
        task_status.started()
        while True:
            changed = self._store.changes.subscribe()
            by_state: dict[GroupState, list[str]] = defaultdict(list)
            for group in await self._store.waiting("complete"):
                by_state[await self._classify(group)].append(group.id)
            for state, ids in by_state.items():
                await self._store.mark_groups(ids, state)
            await changed.wait()

    async def classify_without_pool(self, group: GroupStats) -> GroupState:
        """The state of a ready group whose turn has come, and to which the pool adds nothing.

        It may have passed only with a success from the pool, or under an earlier start's config.
        """
        if group.id in self._passed_alone:
            return "ready"
        state = self.filters.judge(await self._episodes(group))
        if state == "ready" or not needs_pool(group, self._data):
            return state
        return "pool_full" if await self._store.history.successes(group.task_id) else state

    async def accepts(self, group: GroupStats, success: Episode | Imported) -> bool:
        """Whether the pool may add this success. A user's filter sees all that is trained on."""
        if not self._data.filter:
            return True
        episodes = await self._episodes(group)
        return self.filters.judge([*episodes, pool_episode(success, beside=episodes)]) == "ready"

    def forget(self, group_ids: Iterable[str]) -> None:
        """Drop what is remembered of groups that are no longer waiting."""
        self._passed_alone.difference_update(group_ids)

    async def _classify(self, group: GroupStats) -> GroupState:
        if group.pruned:
            return "pruned"
        if group.scored < self._min_scored:
            return "too_small"
        episodes = await self._episodes(group)
        state = self.filters.judge(episodes)
        if state == "ready":
            self._passed_alone.add(group.id)
        elif needs_pool(group, self._data):
            success = await self._store.history.peek(
                group.task_id, success_chooser(group), with_steps=self.filters.read_steps
            )
            if success:
                state = self.filters.judge([*episodes, pool_episode(success, beside=episodes)])
        return state

    async def _episodes(self, group: GroupStats) -> list[Episode]:
        if not self.filters.plugins:
            return []
        return await self._store.scored_episodes(group.id, with_steps=self.filters.read_steps)


def _load(config: Config, key: str, reference: str) -> Plugin:
    assert config.train is not None
    built_in = {"rewards_differ": rewards_differ}
    options = config.train.options
    return Plugin(key, reference, built_in, options=options, config_file=config.origin.file)


def _is_bool(value: object) -> bool:
    """Python's own, or the one that a comparison of NumPy's numbers gives."""
    return isinstance(value, bool) or (
        type(value).__module__ == "numpy" and type(value).__name__ in ("bool", "bool_")
    )
