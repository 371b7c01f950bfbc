"""From stored groups to new weights on the model servers. A group passes through, in order:

_group_filter   drops it if it is not worth training on
teacher/        scores its tokens, if the run has a teacher
_drop_stale     drops it if it is too old
_batches        gathers it with others, read by `_prefetch` and joined by `_pool_members`
_learner        sends the batch to the torch process in `trainer/`, and stores the version
_publisher      carries the version to the model servers
"""

from dart.agents._unsampled import unsampled_step
from dart.learn._learner import Learner, is_plugin_error
from dart.learn._options import require_a_reader
from dart.learn._plugin_trial import try_filter, try_learner_plugins
from dart.learn._publisher import publish_versions
from dart.learn._requests import Load, Trajectory, Update, Updated
from dart.learn._trial import try_training

__all__ = [
    "Learner",
    "Load",
    "Trajectory",
    "Update",
    "Updated",
    "is_plugin_error",
    "publish_versions",
    "require_a_reader",
    "try_filter",
    "try_learner_plugins",
    "try_training",
    "unsampled_step",
]
