"""Who runs next, and the playing of one episode."""

from dart.rollout._episode import Runner
from dart.rollout._plan import eval_fingerprint
from dart.rollout._scheduler import Scheduler

__all__ = ["Runner", "Scheduler", "eval_fingerprint"]
