"""Model families: what the learner and the embedded server must know of an architecture.

dart's own are in `families/`, one file each. `policy.family` names one from outside.
Importing this package loads torch and transformers.
"""

from dart.models._family import Layout, ModelFamily, VisionFamily

__all__ = ["Layout", "ModelFamily", "VisionFamily"]
