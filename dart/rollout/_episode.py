"""One attempt at one episode, which ends in exactly one way."""

import math
from collections.abc import Callable

import anyio

from dart._support.runtime import runtime
from dart.actors import describe
from dart.policy import Policy, Weights
from dart.records import Episode, Step, Task
from dart.rollout._context import RolloutContext
from dart.rollout._machine import MachineWatch
from dart.rollout._player import Player


class Runner:
    """Has the player play an attempt, and turns whatever happens into the episode's outcome."""

    def __init__(self, player: Player, policy: Policy, machine: MachineWatch | None = None) -> None:
        """Without `machine`, a stall is no fault, so that one can stop at a breakpoint."""
        self._player = player
        self._policy = policy
        self._machine = machine

    async def play(
        self,
        episode: Episode,
        task: Task,
        pinned: Weights | None,
        max_steps: int,
        on_step: Callable[[Step], None] | None = None,
    ) -> list[str]:
        """Fill in `episode`, which has its outcome when this returns or is cancelled.

        `pinned` names the weights of an evaluation. Returns the end of a command's output.
        """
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
