"""One attempt at one episode, which ends in exactly one way."""

import math
from collections.abc import Awaitable, Callable

import anyio
import structlog
from structlog.typing import FilteringBoundLogger

from dart._support.runtime import runtime
from dart.actors import describe
from dart.policy import Policy, Weights
from dart.records import Episode, Step, Task
from dart.rollout._context import RolloutContext
from dart.rollout._machine import MachineWatch, void_score
from dart.rollout._player import Player
from dart.rollout._scorer import EpisodeScorer
from dart.rollout.judge import JudgeUnusable


class Runner:
    """Has the player play an attempt, and turns whatever happens into the episode's outcome."""

    def __init__(
        self,
        player: Player,
        policy: Policy,
        machine: MachineWatch | None = None,
        log: FilteringBoundLogger | None = None,
    ) -> None:
        """Without `machine`, a stall is no fault, so that one can stop at a breakpoint."""
        self._player = player
        self._policy = policy
        self._machine = machine
        log = log or structlog.wrap_logger(structlog.ReturnLogger())
        self.scorer = EpisodeScorer(player.config, log)

    async def play(
        self,
        episode: Episode,
        task: Task,
        pinned: Weights | None,
        max_steps: int,
        on_step: Callable[[Step], None] | None = None,
        on_played: Callable[[], Awaitable[None]] | None = None,
    ) -> list[str]:
        """Fill in `episode`, which has its outcome when this returns or is cancelled.

        `pinned` names the weights of an evaluation. `on_played` is awaited before the judge and
        `reward.episode`, which need no environment. Returns the end of a command's output.
        """
        is_final = not self.scorer.has_work
        try:
            output = await self._play(episode, task, pinned, max_steps, on_step)
            if episode.outcome == "scored" and not is_final:
                if on_played:
                    await on_played()
                await self._score(episode, task)
                is_final = True
        finally:
            if episode.outcome == "scored" and not is_final:  # it has only the player's score
                void_score(episode, "cancelled")
        return output

    async def _score(self, episode: Episode, task: Task) -> None:
        try:
            scored = await self.scorer.score(episode, task)
        except JudgeUnusable:
            raise
        except Exception as exception:  # noqa: BLE001 - it is the episode's outcome
            void_score(episode, "fault")
            episode.fault = describe(exception, "reward")
            return
        episode.reward = scored.reward
        episode.scores = scored.scores
        episode.step_rewards = scored.step_rewards
        episode.verdict = scored.verdict
        episode.marks["rewarded"] = runtime().now()

    async def _play(
        self,
        episode: Episode,
        task: Task,
        pinned: Weights | None,
        max_steps: int,
        on_step: Callable[[Step], None] | None,
    ) -> list[str]:
        output: list[str] = []
        try:
            async with self._policy.session(pinned) as session:
                rollout = RolloutContext(
                    self._player.config, episode, task, session, max_steps, on_step, output
                )
                await self._player.play(rollout)
        except (Exception, SystemExit, anyio.get_cancelled_exc_class()) as exception:
            # asyncio code can raise a cancellation of its own, which is just another error.
            stopping = anyio.current_effective_deadline() == -math.inf
            if stopping and not isinstance(exception, Exception):
                raise
            # Failing to close the environment does not undo a score.
            if episode.outcome == "running":
                episode.outcome = "fault"
                episode.fault = describe(exception, self._player.boundary)
        finally:
            episode.ended_at = runtime().now()
            if episode.outcome == "running":
                episode.outcome = "cancelled"
            elif self._machine:
                self._machine.review(episode)
        return output
