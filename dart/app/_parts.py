"""Everything that can be refused before anything starts."""

from dart._support.alarms import allow_alarms_on_threads
from dart._support.environment import bypass_proxy_for_loopback, raise_file_limit
from dart.actors import keep_secret
from dart.config import Config, ConfigError, load_plugins, needs_of, require_extra
from dart.envs import create_provider
from dart.gateway import create_gateway_player
from dart.records import Task
from dart.rollout import EnvPlayer, Player


def load_parts(config: Config) -> tuple[Player, list[Task]]:
    """Make the player and load its tasks. Go on with `player.config`, which has its defaults."""
    _keep_secrets(config)
    if config.uses_gateway:  # first, since the agent's module may make its client on import
        bypass_proxy_for_loopback()
    if config.agent.reward:  # its module may import the functions of `signal` by name
        allow_alarms_on_threads()
    config = load_plugins(config)
    raise_file_limit(config.env.max_concurrent)
    _keep_secrets(config)  # a plug-in's defaults may have set them
    extras = ["train"] if config.loads_model else []
    require_extra(*extras, *needs_of(config).extras)
    player = _create_player(config)
    tasks = player.tasks()
    if all(task.unsupported for task in tasks):
        why = f" that can run ({tasks[0].id}: {tasks[0].unsupported})" if tasks else ""
        raise ConfigError(f"{config.origin.file}: gave no task{why}. Add at least one.")
    return player, tasks


def _keep_secrets(config: Config) -> None:
    servers = (config.policy, config.judge, config.teacher)
    keep_secret(config.env.token, *(server.api_key for server in servers if server))


def _create_player(config: Config) -> Player:
    if config.uses_gateway:
        return create_gateway_player(config)
    return EnvPlayer(config, create_provider(config))
