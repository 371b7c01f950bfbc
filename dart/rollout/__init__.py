"""Who runs next, and the playing of one episode."""

from dart.rollout._scheduler import Scheduler

__all__ = ["Scheduler"]
