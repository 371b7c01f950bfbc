"""What the gateway's player asks of a way to run the user's agent."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

from dart.actors import Child
from dart.gateway._protocols import Endpoint


class AgentRunner(ABC):
    """Runs the agent once for each episode. Its `str` tells `dart doctor` what it runs."""

    @abstractmethod
    async def run(self, task: dict[str, Any], endpoint: Endpoint, output: list[str]) -> Any:
        """Play one row of the table, and return the agent's reward or answer.

        Raises an `AgentFault` if the agent fails. `output` gets what should be shown with that.
        """

    def services(self, warn: Callable[[str], None]) -> list[Child]:
        """Return the parts that must run while episodes are played. `warn` tells the user."""
        return []

    def check(self) -> None:
        """Raise while the agent cannot be run."""
        return

    def clear(self) -> None:
        """Remove what a crash left. No episode is under way."""
        return
