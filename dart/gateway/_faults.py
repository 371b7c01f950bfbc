"""The ways in which a user's own agent fails. Reports tell faults apart by their type."""

from dart.actors import Fault


class AgentFault(Fault):
    """A failure of the user's own agent."""

    def __init__(self, message: str) -> None:
        super().__init__(message, boundary="agent")


class AgentCrashed(AgentFault):
    """The agent raised, or exited with a code other than 0."""


class AgentKilled(AgentCrashed):
    """The agent got SIGKILL, as when memory runs out. No spent budget explains that."""


class AgentHung(AgentFault):
    """The agent went `agent.timeout` without a model call or an end."""


class NoReward(AgentFault):
    """The agent's reward or answer is missing, or its reward is not finite."""


class NoModelCall(AgentFault):
    """The agent ended without calling the model."""


class CallAbandoned(AgentFault):
    """The agent left a model call before its answer, and did not repeat it."""


class BadRequest(AgentFault):
    """The gateway cannot serve what the agent asked for."""


class ThreadDeclined(BadRequest):
    """The agent asked for a stored thread. Anthropic's client then sends the whole conversation."""
