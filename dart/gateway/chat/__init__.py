"""`agent.kind = "chat"`: one reply to a row's prompt, as in a job of verl's.

`load_config` reads the needs that are declared here, so the player is imported only when made.
"""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from dart.config import Config, Conflict, Needs
from dart.gateway._own_reward import is_reward_optional

if TYPE_CHECKING:
    from dart.rollout import Player


def _conflicts(config: Config) -> Iterator[Conflict]:
    if config.agent.reward:
        return
    if not is_reward_optional(config):
        advice = 'Add reward = "reward.py:compute_score" under [agent].'
        yield ("agent.reward", "agent.kind"), f"is missing, so nothing scores a reply. {advice}"
    elif config.agent.options:
        yield ("agent.options",), "is for agent.reward, which is not set. Remove it."


@Needs(
    plays_alone=True,
    conflicts=_conflicts,
    defaults={"env.max_concurrent": 32, "rollout.max_steps": 1},
)
def create_chat_player(config: Config) -> "Player":
    """Make the player that sends each row's prompt."""
    from dart.gateway.chat._player import ChatPlayer

    return ChatPlayer(config)
