"""Who runs next, and the playing of one episode. A training group passes through, in order:

_admission   decides that it may begin
_sampler     chooses its task, within one of the `_passes`
_adapt       fits its size and step limit to that task
_groups      queues its members, retries those that fault, and closes it
_scheduler   gives each member a slot, in which `_episode` has a `Player` play it
_scorer      has the `judge` and `reward.episode` score it, if there are any
"""

from dart.rollout._context import RolloutContext
from dart.rollout._env_player import EnvPlayer
from dart.rollout._episode import Runner
from dart.rollout._evaluations import eval_fingerprint
from dart.rollout._machine import Exhausted
from dart.rollout._player import Player
from dart.rollout._sampler import try_sampler
from dart.rollout._scheduler import Scheduler
from dart.rollout._solver import play_solver
from dart.rollout.judge import Judge

__all__ = [
    "EnvPlayer",
    "Exhausted",
    "Judge",
    "Player",
    "RolloutContext",
    "Runner",
    "Scheduler",
    "eval_fingerprint",
    "play_solver",
    "try_sampler",
]
