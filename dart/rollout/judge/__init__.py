"""A model that scores an episode from a rubric.

_prompt    writes the rubric, the transcript and the screenshots as a request
_server    sends it, and tells the kinds of failure apart
_verdict   reads the score in the answer
_judge     asks again after a failure, and waits out an outage
"""

from dart.rollout.judge._judge import Judge
from dart.rollout.judge._server import JudgeUnusable
from dart.rollout.judge._verdict import Verdict

__all__ = ["Judge", "JudgeUnusable", "Verdict"]
