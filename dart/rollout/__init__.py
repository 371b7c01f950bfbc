"""Who runs next, and the playing of one episode."""

from dart.rollout._context import RolloutContext, as_finite, require_finite
from dart.rollout._env_player import EnvPlayer
from dart.rollout._episode import Runner
from dart.rollout._plan import eval_fingerprint
from dart.rollout._player import Player
from dart.rollout._sampler import try_sampler
from dart.rollout._scheduler import Scheduler

__all__ = [
    "EnvPlayer",
    "Player",
    "RolloutContext",
    "Runner",
    "Scheduler",
    "as_finite",
    "eval_fingerprint",
    "require_finite",
    "try_sampler",
]
