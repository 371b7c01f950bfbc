"""A user's own agent, which plays whole episodes and reaches the policy through the gateway.

`load_config` reads the needs that are declared here, so the player is imported only when made.
"""

import re
from collections.abc import Iterator
from typing import TYPE_CHECKING

from dart.config import Config, Conflict, Needs, names_code
from dart.config._kinds import is_chat
from dart.gateway._protocols import AgentFunction, Endpoint, Reward
from dart.gateway.chat import create_chat_player

if TYPE_CHECKING:
    from dart.rollout import Player

__all__ = ["AgentFunction", "Endpoint", "Reward", "create_gateway_player"]


def _conflicts(config: Config) -> Iterator[Conflict]:
    reward = config.agent.reward
    if reward and not (names_code(reward) or re.fullmatch(r".+\.py:\w+", reward)):
        yield (
            ("agent.reward",),
            'must look like "package.module:function" or "folder/file.py:function". Correct it.',
        )


@Needs(task_table=True, conflicts=_conflicts, slot_name="agent")
def create_gateway_player(config: Config) -> "Player":
    """Make the player for an agent that has no environment of dart's."""
    if is_chat(config):
        return create_chat_player(config)
    from dart.gateway._player import GatewayPlayer

    return GatewayPlayer(config)
