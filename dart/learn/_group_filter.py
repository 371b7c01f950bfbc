"""Asks `data.drop_no_signal` and `data.filter` whether a complete group is worth training on.

`reward.group` scores it first.
"""

import reprlib
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace

import anyio
import structlog
from anyio.abc import TaskStatus
from structlog.typing import FilteringBoundLogger

from dart._support.rewards import Score
from dart.algorithm import rewards_differ
from dart.algorithm._plugins import Plugin
from dart.config import Config
from dart.learn._group_reward import GroupReward
from dart.learn._pool_members import needs_pool, pool_episode, success_chooser
from dart.records import Episode, GroupState, Task
from dart.store import GroupStats, Imported, Store

_RESCORED_AT_ONCE = 16
_DROPPED_TO_WARN = 30
_NO_SIGNAL = (
    f"The last {_DROPPED_TO_WARN} groups each had equal rewards, so no update can be made. The "
    "tasks are now too easy, or still too hard. The run goes on until rollout.passes is used up."
)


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

    def __init__(
        self,
        config: Config,
        store: Store,
        tasks: Sequence[Task] = (),
        log: FilteringBoundLogger | None = None,
    ) -> None:
        self.filters = Filters(config)
        log = log or structlog.wrap_logger(structlog.ReturnLogger())
        self._reward = GroupReward(config, tasks, log) if config.reward.group else None
        self._data = config.data
        self._store = store
        self._log = log
        self._without_signal = 0
        """How many groups in a row had equal rewards."""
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
            to_rescore = []
            for group in await self._store.waiting("complete"):
                if unfit := self._unfit_state(group):
                    by_state[unfit].append(group.id)
                elif self._reward:
                    to_rescore.append(group)
                else:
                    state = await self._classify(group, await self._episodes(group))
                    self._note(state)
                    by_state[state].append(group.id)
            for state, ids in by_state.items():
                await self._store.mark_groups(ids, state)
            if to_rescore:  # each changes the store, so the rest follow in the next round
                async with anyio.create_task_group() as rescoring:
                    for group in to_rescore[:_RESCORED_AT_ONCE]:
                        rescoring.start_soon(self._rescore, group)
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

    def _note(self, state: GroupState) -> None:
        """Say why updates have stalled, since the run looks as busy as ever."""
        self._without_signal = self._without_signal + 1 if state == "no_signal" else 0
        if self._without_signal == _DROPPED_TO_WARN:
            self._log.warning("no_signal", message=_NO_SIGNAL)

    def _unfit_state(self, group: GroupStats) -> GroupState | None:
        """The state of a group that no reward or filter is asked about."""
        if group.pruned:
            return "pruned"
        if group.scored < self._min_scored:
            return "too_small"
        if self._reward and not self._reward.can_score(group.task_id):
            return "rejected"
        return None

    async def _rescore(self, group: GroupStats) -> None:
        """The new rewards and the state that they earn commit together, or not at all."""
        assert self._reward is not None
        episodes = await self._reward.rescored(await self._store.scored_episodes(group.id))
        scores = {
            one.id: Score(one.reward, one.scores, one.step_rewards)
            for one in episodes
            if one.reward is not None
        }
        rewards = [score.reward for score in scores.values()]
        group = replace(group, lowest_reward=min(rewards), highest_reward=max(rewards))
        state = await self._classify(group, episodes)
        self._note(state)
        await self._store.rescore_group(group.id, scores, state)

    async def _classify(self, group: GroupStats, episodes: Sequence[Episode]) -> GroupState:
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
