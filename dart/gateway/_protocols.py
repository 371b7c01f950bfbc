"""What a user's own agent and reward look like."""

from collections.abc import Awaitable, Mapping
from dataclasses import dataclass, field
from typing import Any, Protocol

_Given = float | Mapping[str, Any]


@dataclass(frozen=True)
class Endpoint:
    """The address and key with which an OpenAI or Anthropic client reaches the policy.

    They are valid for one episode.
    """

    base_url: str
    api_key: str = field(repr=False)


class AgentFunction(Protocol):
    """Your own agent, as an async function that plays a whole episode. See docs/agents.md.

    It may take the entries of `agent.options` as further keyword arguments.
    """

    async def __call__(self, task: dict[str, Any], endpoint: Endpoint, /) -> Any:
        """Play one row of the task table, and return the reward.

        If `agent.reward` is set, return the answer for that function to score instead.
        """


class Reward(Protocol):
    """A function that scores an agent's answer to one row of the task table: `agent.reward`."""

    def __call__(self, task: dict[str, Any], answer: Any, /) -> _Given | Awaitable[_Given]:
        """Return the reward as a number, or as a dict with `reward` or `score` and components.

        Whatever it raises is a fault, so a wrong answer must not raise.
        """
