"""The seam between a run and whatever plays its episodes."""

from typing import Protocol

from structlog.typing import FilteringBoundLogger

from dart.actors import Child, LeasePool
from dart.config import Config
from dart.envs import Check
from dart.records import Observation, Task
from dart.rollout._context import RolloutContext


class Player(Protocol):
    """Plays episodes against the policy.

    `EnvPlayer` steps an agent through an environment. `GatewayPlayer` lets the user's own agent
    play whole episodes. The scheduler and the commands know only this protocol.
    """

    config: Config
    """The run's config, with the defaults that plug-ins declare."""
    boundary: str
    """The part that is blamed for an error which names none."""

    @property
    def slots(self) -> LeasePool:
        """The bound on episodes at once. The scheduler holds a lease around each `play`."""

    def use_log(self, log: FilteringBoundLogger) -> None:
        """Write to this log from now on. It is called before anything starts."""

    def tasks(self) -> list[Task]:
        """Return the tasks, or raise `ConfigError` for bad input."""

    def services(self) -> list[Child]:
        """Return the parts that must run, under a supervisor, while episodes are played."""

    async def play(self, rollout: RolloutContext) -> None:
        """Play and score one episode, or raise its fault."""

    async def check(self) -> None:
        """Raise while no episode can run. This tells an outage from a broken task."""

    def quick_checks(self) -> list[Check]:
        """Return the checks for `dart doctor` and the start of a run, which spend nothing."""

    def slow_checks(self) -> list[Check]:
        """Return the checks for `dart doctor` alone."""

    async def prepare(self) -> None:
        """Install and download ahead, for `dart prepare`."""

    async def example_observation(self) -> Observation:
        """Return an observation like an episode's, for `dart doctor --train`."""
