"""Who runs next, and the playing of one episode."""

from dart.rollout._plan import exam_of
from dart.rollout._scheduler import Scheduler

__all__ = ["Scheduler", "exam_of"]
