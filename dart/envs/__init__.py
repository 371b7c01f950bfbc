"""Where episodes are played."""

from dart.envs._base import Check, Environment, EnvProvider, Provider, first_observation
from dart.envs._factory import create_provider
from dart.envs._split import TaskSplit, split_tasks
from dart.envs._table_tasks import table_tasks

__all__ = [
    "Check",
    "EnvProvider",
    "Environment",
    "Provider",
    "TaskSplit",
    "create_provider",
    "first_observation",
    "split_tasks",
    "table_tasks",
]
