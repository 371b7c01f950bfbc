"""From stored groups to new weights on the model servers."""

from dart.learn._filter_trial import try_filter
from dart.learn._learner import Learner, is_plugin_error
from dart.learn._options import require_a_reader
from dart.learn._publisher import publish_versions
from dart.learn._recordings import unsampled_step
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
    "try_training",
    "unsampled_step",
]
