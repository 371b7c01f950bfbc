"""What a user's own agent and reward look like."""

from collections.abc import Awaitable
from dataclasses import dataclass, field
from typing import Any, Protocol


@dataclass(frozen=True)
class Endpoint:
    """What an OpenAI client needs to reach the policy. It works for one episode."""

    base_url: str
    api_key: str = field(repr=False)


class AgentFunction(Protocol):
    async def __call__(self, task: dict[str, Any], endpoint: Endpoint, /) -> Any:
        """Play one row of the table. Gives the reward, or with `agent.reward` the answer."""


class Reward(Protocol):
    def __call__(self, task: dict[str, Any], answer: Any, /) -> float | Awaitable[float]:
        """Whatever it raises is a fault, so a wrong answer must not make it raise."""
