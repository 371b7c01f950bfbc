"""Has `reward.group` score a complete training group."""

from collections.abc import Sequence
from itertools import islice

import anyio
from msgspec.structs import replace
from structlog.typing import FilteringBoundLogger

from dart._support.backoff import backoff
from dart._support.rewards import Score
from dart.actors import describe
from dart.algorithm._reward_function import RewardFunction
from dart.config import Config
from dart.records import Episode, Task

_EPISODE = "episode"
"""The component with the reward that an episode had before its group was scored."""
_FIRST_DELAY = 1.0
_MAX_DELAY = 60


class GroupReward:
    """Calls the function again after a fault, since no episode has to be replayed for that."""

    def __init__(self, config: Config, tasks: Sequence[Task], log: FilteringBoundLogger) -> None:
        self._function = RewardFunction(config, "group")
        self._retries = config.rollout.max_attempts - 1
        self._tasks = {task.id: task for task in tasks}
        self._log = log

    def can_score(self, task_id: str) -> bool:
        """False if the function needs a task that a resume has taken off the list."""
        return task_id in self._tasks or not self._function.takes_task

    async def rescored(self, episodes: Sequence[Episode]) -> list[Episode]:
        """Copies of a group's episodes, with their new rewards. A lasting fault is raised."""
        scores = await self._score(episodes)
        return [_with_score(one, score) for one, score in zip(episodes, scores, strict=True)]

    async def _score(self, episodes: Sequence[Episode]) -> list[Score]:
        first = episodes[0]
        task = self._tasks.get(first.task_id, Task(first.task_id))
        for delay in islice(backoff(_FIRST_DELAY, _MAX_DELAY), self._retries):
            try:
                return await self._function.score_group(episodes, task)
            except Exception as exception:  # noqa: BLE001 - the last attempt's is raised
                error = describe(exception)
            message = f"Scoring a group of {task.id} again. {error['message']}"
            self._log.warning("group_retry", group=first.group_id, error=error, message=message)
            await anyio.sleep(delay)
        return await self._function.score_group(episodes, task)


def _with_score(episode: Episode, score: Score) -> Episode:
    assert episode.reward is not None
    scores = episode.scores | score.scores | {_EPISODE: episode.reward}
    return replace(episode, reward=score.reward, scores=scores, step_rewards=score.step_rewards)
