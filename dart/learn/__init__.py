"""From stored groups to new weights on the model servers."""

from dart.learn._batches import filter_groups
from dart.learn._learner import Learner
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
    "filter_groups",
    "publish_versions",
    "try_training",
    "unsampled_step",
]
