"""Supervised training on demonstrations, which makes a run's first versions.

_sources     gathers the demonstrations, through the next two
_episodes    takes them from played episodes: of runs, exports, DART-GUI and the solver
_chats       takes them from chat messages
_training    sends them to the learner, and stores each version
"""

from dart.learn.warmup._sources import Solve, gather_demonstrations, read_sources, require_sources
from dart.learn.warmup._training import warm_up

__all__ = ["Solve", "gather_demonstrations", "read_sources", "require_sources", "warm_up"]
