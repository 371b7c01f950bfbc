"""The settings of what scores an episode after it was played: your functions, and a judge."""

from pathlib import Path
from typing import Annotated, Any

from msgspec import Meta, field

from dart.config._section import Count, Name, NonNegative, Positive, Section


class RewardConfig(Section, frozen=True, kw_only=True):
    episode: str = ""
    """A `module:function` that gets a played episode, and gives its reward."""
    group: str = ""
    """A `module:function` that gets a training group's episodes, and gives a reward for each."""
    timeout: Positive = 300
    """Seconds that one call of either may take."""
    options: dict[str, Any] = field(default_factory=dict)
    """Free-form settings for those of the two that have a parameter called `options`."""


class JudgeConfig(Section, frozen=True, kw_only=True):
    model: Name
    """The name that the judge's server knows it by."""
    url: Name
    """An OpenAI-style address, such as `http://127.0.0.1:8001/v1`."""
    api_key: str = ""
    """The secret for that server."""
    rubric: str = ""
    """What the judge is to reward, in words."""
    rubric_file: Path | None = None
    """A text file in place of `rubric`."""
    max_score: Positive = 10
    """The judge gives from 0 to this, which dart scales to between 0 and 1."""
    weight: NonNegative = 1
    """The judge's part in the reward."""
    score_weight: NonNegative = 0
    """The part of the score that the environment or your agent gave."""
    max_images: Annotated[int, Meta(ge=0, le=1000)] = 5
    """The judge is shown the episode's last screenshots, up to this many."""
    max_tokens: Count = 2000
    """The judge's longest answer."""
    options: dict[str, Any] = field(default_factory=dict)
    """More fields for each request, such as `{ temperature = 0 }`."""
    max_attempts: Count = 10
    """Requests about one episode, with the judge's server up, before that is a fault."""
    max_concurrent: Count = 16
    """Requests at once."""
    timeout: Positive = 300
    """Seconds that one request may take."""
