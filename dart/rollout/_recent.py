"""The newest scored episodes, for the terminal and the metrics sinks."""

from collections import defaultdict, deque
from collections.abc import Hashable

from structlog.typing import FilteringBoundLogger

from dart._support.means import RecentRewards, Rewards, component_means, episode_mean
from dart._support.rewards import Score
from dart.config import Config
from dart.records import Episode, Task
from dart.rollout._trend import Trend
from dart.store import is_success_at_set

_RECENT = 100


class RecentEpisodes:
    """Keeps the last scores, and warns once if the success rate may mislead."""

    def __init__(self, config: Config, log: FilteringBoundLogger) -> None:
        self._config = config
        self._log = log
        self._scores = deque[tuple[Hashable, Score]](maxlen=_RECENT)
        """Each with its instance."""
        self._are_binary = True
        self.trend = Trend()
        """Of training episodes alone, since an evaluation has other tasks and weights."""

    def add(self, episode: Episode, task: Task) -> None:
        """Take a scored episode."""
        assert episode.reward is not None
        instance = (task.id, episode.seed if task.varies else None)
        self._scores.append((instance, Score(episode.reward, episode.scores)))
        if episode.split == "train":
            self.trend.add(episode.reward)
        if self._are_binary and episode.reward not in (0, 1):
            self._are_binary = False
            self._warn_if_success_is_unset(episode.reward)

    def successes(self) -> tuple[bool, ...]:
        """Whether each succeeded."""
        return tuple(score.reward >= self._config.rollout.success_at for _, score in self._scores)

    def is_success_defined(self) -> bool:
        """Whether the rewards or the config say what a success is."""
        return self._are_binary or is_success_at_set(self._config)

    def rewards(self) -> RecentRewards | None:
        """Their mean reward and components, unless none is scored yet."""
        instances = defaultdict(list)
        for instance, score in self._scores:
            instances[instance].append(score.reward)
        if not instances:
            return None
        mean = episode_mean([*map(Rewards.of, instances.values())])
        scores = component_means((score.scores, 1) for _, score in self._scores)
        return RecentRewards(mean, scores, self._are_binary)

    def _warn_if_success_is_unset(self, reward: float) -> None:
        if not is_success_at_set(self._config):
            message = (
                f"An episode earned {reward:g}, so rewards are not all 0 or 1. Only a reward of "
                "at least 1 counts as a success: set rollout.success_at, or read the mean reward."
            )
            self._log.warning("success_at", message=message)
