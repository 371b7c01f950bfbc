"""One attempt at one episode, which ends in exactly one way."""

import math
from collections.abc import Callable

import anyio

from dart._support.runtime import runtime
from dart.actors import describe
from dart.agents import Player, RolloutContext, create_agent
from dart.config import Config
from dart.envs import EnvProvider, Provider
from dart.gateway import GatewayPlayer
from dart.policy import Policy, Weights
from dart.records import Episode, Step, Task
from dart.rollout._env_player import EnvPlayer


class Runner:
    def __init__(self, config: Config, provider: Provider, policy: Policy) -> None:
        self._config, self._policy = config, policy
        self._player: Player
        if isinstance(provider, EnvProvider):
            self._player = EnvPlayer(config, provider, create_agent(config))
        else:
            assert isinstance(provider, GatewayPlayer)
            self._player = provider

    async def play(
        self,
        episode: Episode,
        task: Task,
        pinned: Weights | None,
        max_steps: int,
        on_step: Callable[[Step], None] | None = None,
    ) -> list[str]:
        """Fill in `episode`, which has its outcome when this returns or is cancelled.

        Gives the end of a command's output.
        """
        output: list[str] = []
        try:
            async with self._policy.session(pinned) as session:
                rollout = RolloutContext(
                    self._config, episode, task, session, max_steps, on_step, output
                )
                await self._player.play(rollout)
        except (Exception, SystemExit, anyio.get_cancelled_exc_class()) as exception:
            # asyncio code can raise a cancellation of its own, which is just another error.
            stopping = anyio.current_effective_deadline() == -math.inf
            if stopping and not isinstance(exception, Exception):
                raise
            # Failing to close the environment does not undo a score.
            if episode.outcome == "running":
                episode.outcome, episode.fault = "fault", describe(exception, self._player.boundary)
        finally:
            episode.ended_at = runtime().now()
            if episode.outcome == "running":
                episode.outcome = "cancelled"
        return output
