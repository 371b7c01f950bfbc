"""On-policy distillation: a teacher scores the tokens of each group that waits for the learner.

_teacher   watches the store, and holds the scores until their group is trained on
_scorer    opens the teacher: a process of dart's, or else `_servers`
_servers   spreads steps over several `_server`s, and waits out their `_outage`
"""

from dart.learn.teacher._scorer import check_teacher
from dart.learn.teacher._teacher import Teacher

__all__ = ["Teacher", "check_teacher"]
