"""From stored groups to new weights on the model servers."""

from dart.learn._batches import sift_groups
from dart.learn._learner import run_learner
from dart.learn._publisher import publish_versions

__all__ = ["publish_versions", "run_learner", "sift_groups"]
