"""What scores an episode after its player has: the judge, and then `reward.episode`."""

from msgspec.structs import replace
from structlog.typing import FilteringBoundLogger

from dart._support.rewards import require_finite
from dart.algorithm._reward_function import load_reward_functions
from dart.config import Config, JudgeConfig
from dart.records import Episode, Task
from dart.rollout.judge import Judge, Verdict

_ENV = "env"
"""The component with the score that the environment or the user's agent gave."""
_JUDGE = "judge"


class EpisodeScorer:
    """Turns the player's score into the episode's reward."""

    def __init__(self, config: Config, log: FilteringBoundLogger) -> None:
        """Raises `ConfigError` if a function under `[reward]` cannot be used."""
        self._settings = config.judge
        self._judge = Judge(config, log) if config.judge else None
        self._function = load_reward_functions(config).get("episode")
        self.has_work = bool(self._judge or self._function)
        """If not, the player's score is the reward."""

    async def wait_until_up(self) -> None:
        """Wait while the judge is down."""
        if self._judge:
            await self._judge.wait_until_up()

    async def score(self, played: Episode, task: Task) -> Episode:
        """Return a copy of the episode with its final reward, or raise a fault."""
        assert played.reward is not None
        own = {_ENV: played.reward}
        scored = replace(played, scores=played.scores | own)
        if self._judge and self._settings:
            verdict = await self._judge.judge(played)
            own[_JUDGE] = verdict.score
            scored = _with_verdict(scored, verdict, self._settings)
        if self._function:
            score = await self._function.score_episode(scored, task)
            scores = scored.scores | score.scores | own
            scored = replace(
                scored, reward=score.reward, scores=scores, step_rewards=score.step_rewards
            )
        return scored


def _with_verdict(episode: Episode, verdict: Verdict, settings: JudgeConfig) -> Episode:
    weight = settings.score_weight
    return replace(
        episode,
        reward=require_finite(settings.weight * verdict.score + weight * episode.scores[_ENV]),
        scores=episode.scores | {_JUDGE: verdict.score},
        step_rewards=[weight * reward for reward in episode.step_rewards] if weight else [],
        verdict=verdict.text,
    )
