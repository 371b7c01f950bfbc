"""The ways in which a user's own agent fails. Reports tell faults apart by their type."""

from dart.actors import Fault


class AgentFault(Fault):
    def __init__(self, message: str) -> None:
        super().__init__(message, boundary="agent")


class AgentCrashed(AgentFault):
    pass


class AgentHung(AgentFault):
    pass


class NoReward(AgentFault):
    pass


class NoModelCall(AgentFault):
    pass


class CallAbandoned(AgentFault):
    pass


class BadRequest(AgentFault):
    """The gateway cannot serve what the agent asked for."""
