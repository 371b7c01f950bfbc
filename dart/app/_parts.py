"""Everything that can be refused before anything starts."""

from dart.actors import keep_secret
from dart.agents import create_agent
from dart.config import Config, ConfigError, require_extra
from dart.envs import Provider, create_provider
from dart.gateway import GatewayPlayer
from dart.records import Task


def load_parts(config: Config) -> tuple[Provider, list[Task]]:
    keep_secret(config.env.token, config.policy.api_key)
    needs = {"train": config.loads_model, "browser": config.env.kind == "miniwob"}
    needs["calculator"] = config.agent.kind.startswith("dart.calculator:")
    require_extra(*(extra for extra, needed in needs.items() if needed))
    provider = GatewayPlayer(config) if config.uses_gateway else create_provider(config)
    create_agent(config)  # one that cannot be made is refused now
    tasks = provider.tasks()
    if all(task.unsupported for task in tasks):
        why = f" that can run ({tasks[0].id}: {tasks[0].unsupported})" if tasks else ""
        raise ConfigError(f"{config.origin.file}: gave no task{why}. Add at least one.")
    return provider, tasks
