"""What a user's own agent and reward look like."""

from collections.abc import Awaitable, Mapping
from dataclasses import dataclass, field
from typing import Any, Protocol

_Given = float | Mapping[str, Any]


@dataclass(frozen=True)
class Endpoint:
    """What an OpenAI or Anthropic client needs to reach the policy. It works for one episode."""

    base_url: str
    api_key: str = field(repr=False)


class AgentFunction(Protocol):
    """An agent that plays whole episodes. It may take `agent.options` as further keywords."""

    async def __call__(self, task: dict[str, Any], endpoint: Endpoint, /) -> Any:
        """Play one row of the table. Return the reward, or with `agent.reward` the answer."""


class Reward(Protocol):
    """Scores an agent's answer to one row of the table."""

    def __call__(self, task: dict[str, Any], answer: Any, /) -> _Given | Awaitable[_Given]:
        """Return a number, or a dict with `reward` or `score`, and named components.

        Whatever it raises is a fault, so a wrong answer must not raise.
        """
